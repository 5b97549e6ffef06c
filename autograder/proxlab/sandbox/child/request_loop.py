"""The child's main loop, which serves the worker's requests until it disconnects."""

import importlib
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from proxlab.filesystem import write_file
from proxlab.sandbox.child.calls import run_call
from proxlab.sandbox.child.shell import NotebookShell
from proxlab.sandbox.messages import (
    CellDone,
    ChildRequest,
    Ready,
    RunCall,
    SandboxConfig,
    SkipCell,
    Step,
    WriteFiles,
    receive_message,
    send_message,
)


def serve_requests(worker: Connection, shell: NotebookShell, setup: SandboxConfig) -> NoReturn:
    """Run each request from `worker` in `shell`, within the limits of `setup`, and send the reply."""

    def request_step(step: Step) -> str | None:
        send_message(worker, step)
        return receive_message(worker, str | None)

    shell.request_step = request_step
    shell.enter_directory(setup)
    shell.alarm.install_handler()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or an interrupt from outside would be the student's exception
    send_message(worker, Ready())
    while True:
        match request := receive_message(worker, ChildRequest):
            case RunCall():
                send_message(worker, run_call(worker, shell, request, setup.limits))
            case WriteFiles():
                _write_files(request.files)
                send_message(worker, Ready())
            case SkipCell():
                shell.skip_cell(request)
                send_message(worker, CellDone([]))
            case _:
                send_message(worker, shell.run_notebook_cell(request))


def _write_files(files: dict[str, bytes]) -> None:
    """Write `files` into the working directory, and unload the modules that they replace."""
    for name, content in files.items():
        path = Path(name)
        module = ".".join(path.with_suffix("").parts)
        if path.suffix == ".py" and os.path.exists(path):  # an edit of a module that the lesson has imported
            sys.modules.pop(module, None)
        with suppress(OSError):  # the worker detects a full disk
            write_file(path, content)
    importlib.invalidate_caches()
