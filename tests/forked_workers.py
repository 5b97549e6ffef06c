"""Forks the grading workers of in-process commands from a process that has imported the libraries.

That saves over a second for each. A command that runs as a program starts its workers as it does for users.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from types import SimpleNamespace
from unittest.mock import patch

from proxlab.sandbox.launcher import SINGLE_THREAD_VARIABLES, create_clean_environment

PRELOADED_MODULES = ["IPython", "matplotlib.pyplot", "pytest", "scipy.optimize", "proxlab.sandbox.shared_lesson"]
CONTEXT = multiprocessing.get_context("forkserver")


class ForkedProcess(CONTEXT.Process):
    """A process with the methods of `subprocess.Popen` that the pool uses."""

    def send_signal(self, signal_number):
        if self.is_alive():
            os.kill(self.pid, signal_number)

    def wait(self, timeout):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)


def start_server():
    """Start the process that imports the libraries, in a worker's environment."""
    environment = create_clean_environment(SimpleNamespace(environment={}))
    CONTEXT.set_forkserver_preload(PRELOADED_MODULES)
    with patch.dict(os.environ, environment | SINGLE_THREAD_VARIABLES, clear=True):
        forkserver.ensure_running()


def fork_worker(module, environment, stdout, stderr):
    """Replace `start_python` for `proxlab.worker_process`."""
    connection, worker_connection = multiprocessing.Pipe()
    with worker_connection, Connection(os.dup(stderr.fileno())) as log:
        process = ForkedProcess(target=run_module, args=[module, environment, worker_connection, log])
        process.start()
    return process, connection


def run_module(module, environment, connection, log):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment | SINGLE_THREAD_VARIABLES)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(log.fileno(), 2)
    log.close()
    sys.argv = [module, str(os.dup(connection.fileno()))]
    connection.close()
    runpy.run_module(module, run_name="__main__")
