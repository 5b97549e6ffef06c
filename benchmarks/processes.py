"""Runs commands, and measures their time and memory."""

import os
import statistics
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import psutil

from proxlab.course.settings import MB

ROOT = Path(__file__).parents[1]
SAMPLING_SECONDS = 0.5


def create_environment(checkout: Path = ROOT) -> dict[str, str]:
    """Return the environment in which the `proxlab` command runs the code of `checkout`."""
    return os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "PYTHONPATH": str(checkout / "autograder"),
    }


def time_command(
    directory: Path, *command: str, checkout: Path = ROOT, variables: dict[str, str] | None = None
) -> float:
    """Run `command` in `directory` with the environment `variables`, and return its wall-clock time in seconds."""
    environment = create_environment(checkout) | (variables or {})
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.run(command, cwd=directory, env=environment, stdout=log, stderr=log)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise click.ClickException(f"{' '.join(command)} failed:\n{log.read()[-2000:].decode(errors='replace')}")
    return seconds


def measure_median(measure_seconds: Callable[[int], float]) -> float:
    """Return the median of `measure_seconds` at 0, 1 and 2, since the times of short commands vary widely."""
    return statistics.median(map(measure_seconds, range(3)))


@contextmanager
def sample_memory() -> Iterator[list[float]]:
    """Yield a list that receives samples of the MB by which this process tree has grown. This needs Linux."""
    initial_mb, samples, stop_event = _measure_tree_mb(), [0.0], threading.Event()

    def record_samples() -> None:
        while not stop_event.wait(SAMPLING_SECONDS):
            samples.append(_measure_tree_mb() - initial_mb)

    thread = threading.Thread(target=record_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def _measure_tree_mb() -> float:
    """Return the proportional set size of this process and its descendants."""
    root, byte_count = psutil.Process(), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):  # it has exited
            byte_count += process.memory_full_info().pss
    return byte_count / MB
