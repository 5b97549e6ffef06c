"""The fork server's main loop. When unconfined, its process is the child itself."""

import gc
import os
import random
import shutil
import sys
import threading
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import TYPE_CHECKING

from proxlab.sandbox.child.display import preload_renderer
from proxlab.sandbox.child.request_loop import serve_requests
from proxlab.sandbox.child.shell import NotebookShell
from proxlab.sandbox.messages import Ready, SandboxConfig, StartChild, receive_message, send_message

if TYPE_CHECKING:
    from proxlab.sandbox.child.restrictions import Sandbox

# Libraries create these in the home directory.
IGNORE_CONFIG_DIRECTORIES = shutil.ignore_patterns(".ipython", ".config")


def serve_forks(worker: Connection, shell: NotebookShell, setup: SandboxConfig) -> None:
    """Fork a child of `shell` for each request of `worker` or, when unconfined, serve the requests directly.

    `shell` has run the lesson. If that failed, report it and return.
    """
    if shell.lesson_error:
        send_message(worker, Ready(f"The released lesson fails with {shell.lesson_error}"))
        return
    preload_renderer()
    send_message(worker, Ready())
    if setup.isolation == "unconfined":
        receive_message(worker, StartChild)
        threading.Thread(target=exit_with_parent, args=[os.getppid()], daemon=True).start()
        serve_requests(worker, shell, setup)
    sandbox = prepare_sandbox(setup)
    while True:
        fork_child(worker, shell, sandbox, Path(receive_message(worker, StartChild).directory))


def prepare_sandbox(setup: SandboxConfig) -> Sandbox:
    """Prepare this process for forking, and return the sandbox for `setup` that each child enters."""
    from proxlab.sandbox.child.restrictions import Sandbox

    gc.freeze()  # or each child's collections would copy the fork server's memory
    return Sandbox(setup)


def fork_child(worker: Connection, shell: NotebookShell, sandbox: Sandbox, scratch_directory: Path) -> None:
    """Fork a child that enters `sandbox` in `scratch_directory`, and send its pid and exit status to `worker`.

    The child serves a socket that `worker` passes, so that no submission passes through the fork server.
    """
    handle, lesson_state = recv_handle(worker), random.getstate()
    shutil.copytree(Path.cwd(), scratch_directory, ignore=IGNORE_CONFIG_DIRECTORIES, dirs_exist_ok=True)
    if (pid := os.fork()) == 0:
        random.setstate(lesson_state)  # a fork reseeds it
        worker.close()
        worker = Connection(handle)
        try:
            sandbox.enter(scratch_directory)
        except Exception as error:
            send_message(worker, Ready(f"Student code could not be confined, so it was not run: {error!r}"))
            sys.exit()
        serve_requests(worker, shell, sandbox.setup)
    os.close(handle)
    send_message(worker, pid)
    worker.recv_bytes()  # the pid stays reserved until the worker releases it
    send_message(worker, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def exit_with_parent(parent_pid: int) -> None:
    """Kill this process group once the process `parent_pid` has exited."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os.killpg(0, 9)
