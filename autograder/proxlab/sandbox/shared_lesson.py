"""Runs the lesson once for both a worker and its fork server, which is forked off before any secret arrives."""

import os
import random
import shutil
import sys
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from proxlab.sandbox.child.fork_server import serve_forks
from proxlab.sandbox.child.shell import NotebookShell
from proxlab.sandbox.launcher import ForkServer, Launcher
from proxlab.sandbox.messages import INTERNAL_ERROR, SandboxConfig


def run_shared_lesson(launcher: Launcher, command: Connection, files_directory: Path) -> dict[str, Any]:
    """Run the lesson in this process, give `launcher` a fork of it as its fork server, and return the lesson's names.

    This process must have the variables of `create_clean_environment`, and must have read nothing but the sandbox's
    configuration from `command`. `files_directory` receives a copy of the lesson's files.
    """
    directory = launcher.create_lesson_directory()
    os.environ["HOME"] = str(directory)
    # The fork never leaves this block, so only this process gets its own settings back.
    with (
        chdir(directory),
        redirect_stdout(sys.stdout),
        redirect_stderr(sys.stderr),
        warnings.catch_warnings(),
        np.errstate(),
    ):
        shell = NotebookShell.start(launcher.setup)
        connection, server_connection = Pipe()
        shutil.copytree(directory, files_directory, symlinks=True)
        lesson_state = random.getstate()
        if (pid := os.fork()) == 0:
            random.setstate(lesson_state)  # a fork reseeds it
            _become_fork_server(server_connection, shell, launcher.setup, [command, connection])
    server_connection.close()
    launcher.fork_server = ForkServer(
        directory, pid, connection, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    )
    shell.tracer.uninstall()
    sys.path[:] = [path for path in sys.path if path]  # the shell imports from the working directory
    return shell.user_ns


def _become_fork_server(
    worker: Connection, shell: NotebookShell, setup: SandboxConfig, private_connections: list[Connection]
) -> NoReturn:
    """Close `private_connections` and the worker's log, and serve forks of `shell` in a new session."""
    try:
        os.setsid()
        for connection in private_connections:
            connection.close()
        os.dup2(1, 2)  # stdout is the null device
        serve_forks(worker, shell, setup)
    finally:
        os._exit(INTERNAL_ERROR)
