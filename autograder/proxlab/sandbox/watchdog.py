"""Enforce a child's limits from outside its process, where its code cannot interfere."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from proxlab.course.settings import MB, Limits
from proxlab.exceptions import InfrastructureError
from proxlab.sandbox.launcher import ChildProcess, kill_process_group
from proxlab.sandbox.messages import TIMEOUT_SIGNAL

POLL_SECONDS = 0.05
GRACE_SECONDS = 0.25  # for an interrupted step to stop
WALL_TIME_FACTOR = 100  # hard limit: a step may take this many times its limit on a busy machine
MAX_THREADS = 100
BLOCK_BYTES = 4096
MIN_FREE_BYTES = 16 * BLOCK_BYTES
WAITING_STATUSES = (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED, psutil.STATUS_IDLE)


class ExecutionStopped(Exception):
    """Student code was ended. The message completes a sentence about it."""


class LimitExceeded(ExecutionStopped):
    """Student code exceeded a resource limit."""


class ProcessExited(ExecutionStopped):
    """The student's code ended its own process, as it would end a kernel."""


class TimeLimitExceeded(LimitExceeded):
    """A step exceeded its timeout."""


class Watchdog:
    """Enforces `limits` on `child`. It counts CPU time and sleep, but not time spent waiting for a processor."""

    def __init__(self, child: ChildProcess, limits: Limits) -> None:
        self.child, self.limits = child, limits
        self.process = psutil.Process(child.pid)
        self.max_memory = self.process.memory_info().rss + limits.memory_mb * MB
        self.cpu_seconds = self._read_cpu_seconds(default=0)
        self.timeout: float | None = None
        self.used_seconds, self.poll_count = 0.0, 0
        self.timeout_error: TimeLimitExceeded | None = None
        self.kill_reason: ExecutionStopped | InfrastructureError | None = None  # why the child was killed
        self.lock = threading.Lock()
        self.stop_event = threading.Event()
        self.thread = threading.Thread(target=self._poll_child, daemon=True)
        self.thread.start()

    def begin_step(self, seconds: float) -> None:
        with self.lock:
            self.timeout, self.poll_count, self.timeout_error = seconds, 0, None

    def end_step(self) -> tuple[float, TimeLimitExceeded | None]:
        """End the step. Return the seconds that it used, and its timeout error if it was interrupted."""
        with self.lock:
            self._charge_cpu_time()
            outcome = self.used_seconds, self.timeout_error
            self.timeout, self.used_seconds, self.timeout_error = None, 0.0, None
        return outcome

    def wait_for_exit(self) -> None:
        """Wait until the child exits or times out. Call this only during a step."""
        self.thread.join()

    def stop(self) -> None:
        self.stop_event.set()
        self.thread.join()

    def check_disk(self) -> None:
        """Raise LimitExceeded if the child's files exceed the limit, or InfrastructureError if the disk is full."""
        if _exceeds_disk_limit(self.child.directory, self.limits.disk_mb * MB, self.limits.nesting):
            raise LimitExceeded(
                f"wrote more than {self.limits.disk_mb} MB of files, or directories that cannot be measured"
            )
        if shutil.disk_usage(self.child.directory.parent).free < MIN_FREE_BYTES:
            raise InfrastructureError(f"The disk that holds {self.child.directory.parents[1]} is full.")

    def _poll_child(self) -> None:
        """Check the limits until stopped. Kill the child's process group if it exceeds one or exits."""
        try:
            while not self.stop_event.wait(POLL_SECONDS):
                if self.process.status() == psutil.STATUS_ZOMBIE:
                    break
                with self.lock:
                    self._check_time()
                self._check_resources()
            else:
                return
        except (ExecutionStopped, InfrastructureError) as error:
            self.kill_reason = error
        except psutil.Error, OSError:
            pass
        kill_process_group(self.child.pid)

    def _check_time(self) -> None:
        """Signal the child when its step times out, and raise the timeout error after GRACE_SECONDS."""
        if self.timeout is None:
            return
        busy_seconds = self._charge_cpu_time()
        if busy_seconds < POLL_SECONDS and self._is_asleep():
            self.used_seconds += POLL_SECONDS - busy_seconds
        self.poll_count += 1
        if self.timeout_error and self.used_seconds > self.deadline:
            raise self.timeout_error
        if not self.timeout_error and self.used_seconds > self.timeout:
            self.timeout_error = TimeLimitExceeded(f"did not finish within the time limit of {self.timeout:g} s")
            self.deadline: float = self.used_seconds + GRACE_SECONDS
            self.process.send_signal(TIMEOUT_SIGNAL)
        if self.poll_count * POLL_SECONDS > (self.timeout + GRACE_SECONDS) * WALL_TIME_FACTOR:
            raise InfrastructureError("The machine is too busy to run student code.")

    def _check_resources(self) -> None:
        if self.process.memory_info().rss > self.max_memory:
            raise create_memory_error(self.limits)
        if self.process.num_threads() > MAX_THREADS:
            raise LimitExceeded(f"started more than {MAX_THREADS} threads")
        self.check_disk()

    def _is_asleep(self) -> bool:
        """Return whether all threads sleep. One thread may be waiting for another that is waiting for a processor."""
        for thread in self.process.threads() if psutil.LINUX else []:
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(thread.id).status() not in WAITING_STATUSES:
                    return False
        return bool(self.process.status() in WAITING_STATUSES)

    def _charge_cpu_time(self) -> float:
        """Add the CPU seconds since the previous call to `used_seconds`, and return them."""
        previous_seconds, self.cpu_seconds = self.cpu_seconds, self._read_cpu_seconds(default=self.cpu_seconds)
        self.used_seconds += self.cpu_seconds - previous_seconds
        return self.cpu_seconds - previous_seconds

    def _read_cpu_seconds(self, default: float) -> float:
        try:
            return float(sum(self.process.cpu_times()[:2]))
        except psutil.Error:
            return default


def create_memory_error(limits: Limits) -> ExecutionStopped:
    return LimitExceeded(f"needed more than {limits.memory_mb} MB of memory")


def _exceeds_disk_limit(directory: Path, remaining_bytes: int, max_depth: int) -> bool:
    """Return whether `directory` fills `remaining_bytes`, is deeper than `max_depth` or is unreadable."""
    pending = [(str(directory), 0)]
    while pending and remaining_bytes > 0:
        path, depth = pending.pop()
        try:
            for entry in os.scandir(path):
                remaining_bytes -= max(entry.stat(follow_symlinks=False).st_size, BLOCK_BYTES)
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, depth + 1))
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError:
            return True
        if depth > max_depth:
            return True
    return remaining_bytes <= 0
