"""Executors for grading jobs: local threads, or the workers of a Dask cluster."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from proxlab.engine import pool
from proxlab.exceptions import UserError

WORKER_TIMEOUT = 30  # seconds


@dataclass
class WorkerPool:
    """An executor and the number of jobs that it runs concurrently."""

    executor: Executor
    size: int
    require_worker: Callable[[], None] = lambda: None  # raises UserError if no worker is left


@contextmanager
def open_local_pool(job_count: int | None) -> Iterator[WorkerPool]:
    """Yield a pool of `job_count` threads, by default one per CPU. Each thread only waits for a worker process."""
    job_count = job_count or os.process_cpu_count() or 1
    executor = ThreadPoolExecutor(job_count)
    try:
        yield WorkerPool(executor, job_count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        pool.interrupt_workers()
        executor.shutdown()
        pool.stop_idle_workers()


@contextmanager
def open_cluster_pool(address: str) -> Iterator[WorkerPool]:
    """Yield a pool of the workers of the Dask scheduler at `address`. Raise UserError if there are none."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs Dask. Install proxlab with its extra `cluster`.") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from None

    def require_worker() -> None:
        deadline = time.monotonic() + WORKER_TIMEOUT
        while not client.nthreads():
            if time.monotonic() > deadline:
                raise UserError(f"The Dask scheduler at {address} has no workers. Start some, and grade again.")
            time.sleep(0.2)

    with client:
        require_worker()
        yield WorkerPool(client.get_executor(pure=False), sum(client.nthreads().values()), require_worker)
        client.run(pool.stop_idle_workers, on_error="ignore")
