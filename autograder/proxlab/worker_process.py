"""Entry point of a worker process. It cleans up and exits when its parent disconnects or dies."""

import os
import signal
import sys
import tempfile
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from proxlab.garbage_collection import reduce_garbage_collection
from proxlab.sandbox.launcher import Launcher
from proxlab.sandbox.messages import SandboxConfig, receive_message
from proxlab.sandbox.shared_lesson import run_shared_lesson


def main() -> None:
    """Receive a `SandboxConfig` on the file descriptor in `sys.argv[1]`, run its lesson, and then run jobs."""
    signal.signal(signal.SIGINT, handle_interrupt)
    reduce_garbage_collection()
    if sys.platform == "linux":  # the worker and its child alternate, and should not preempt each other
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    connection = Connection(int(sys.argv[1]))
    setup = receive_message(connection, SandboxConfig)
    with tempfile.TemporaryDirectory(prefix="proxlab-") as name, closing(Launcher(setup)) as launcher:
        directory, lesson_names = Path(name), None
        if setup.isolation == "unconfined":  # perhaps on macOS, where a process with the libraries cannot fork safely
            launcher.start_fork_server()
        else:
            lesson_names = run_shared_lesson(launcher, connection, directory / "files")
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # the shell has caught the interrupt
            return
        from proxlab.engine.worker import run_worker  # late, so that no child inherits the engine or pytest

        run_worker(connection, launcher, directory, lesson_names)


def handle_interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # nothing interrupts the cleanup
    raise KeyboardInterrupt


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, EOFError):
        main()
    os._exit(0)
