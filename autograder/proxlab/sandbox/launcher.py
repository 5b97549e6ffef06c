"""Start and stop child processes: forks of a fork server or, when unconfined, a new interpreter each time."""

import os
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

from proxlab.exceptions import InfrastructureError, UserError
from proxlab.filesystem import write_tree
from proxlab.plain_values import SANDBOX_VARIABLE
from proxlab.sandbox.messages import Ready, SandboxConfig, StartChild, receive_message, send_message

SINGLE_THREAD_VARIABLES = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "RAYON")}
INHERITED_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "TMPDIR")


def start_python(module: str, environment: dict[str, str], **options: object) -> tuple[subprocess.Popen, Connection]:
    """Run `module` with `environment` in a new session, and return the process and a connection to it.

    The module's argument is the file descriptor of the other end. `options` are passed to `subprocess.Popen`.
    """
    parent_connection, child_connection = Pipe()
    with child_connection:
        process = subprocess.Popen(  # type: ignore[call-overload]
            [sys.executable, "-P", "-m", module, str(child_connection.fileno())],
            env=environment | SINGLE_THREAD_VARIABLES,
            pass_fds=[child_connection.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **options,
        )
    return process, parent_connection


def kill_process_group(pid: int) -> None:
    """Kill the process `pid` and the process group that it leads."""
    for send_signal in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            send_signal(pid, signal.SIGKILL)


def remove_directory(directory: Path) -> None:
    """Remove `directory` recursively, even if student code made it too deep or inaccessible for shutil."""
    try:
        directory.rmdir()
    except OSError:
        subprocess.run(["/bin/chmod", "-R", "u+rwx", directory], check=False)
        subprocess.run(["/bin/rm", "-rf", directory], check=True)


def create_clean_environment(setup: SandboxConfig) -> dict[str, str]:
    """Return the environment variables, other than HOME, of a process from which student code is forked."""
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    return {
        **inherited,
        **setup.environment,
        SANDBOX_VARIABLE: "1",
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONBREAKPOINT": "0",
        "JOBLIB_MULTIPROCESSING": "0",  # so that scikit-learn's n_jobs needs no new process
        "PYTHONHASHSEED": "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),  # the list of fonts
        "MALLOC_ARENA_MAX": "1",  # or each thread's arena counts against the memory limit
    }


@dataclass
class ForkServer:
    """Handle of a process with the state of the lesson, whose `directory` has the assignment's data files."""

    directory: Path
    pid: int
    connection: Connection
    wait_for_exit: Callable[[], int]  # returns the exit status
    has_run_lesson: bool = False

    @classmethod
    def spawn(cls, setup: SandboxConfig, directory: Path) -> ForkServer:
        """Start a new interpreter that runs the lesson of `setup` in `directory`."""
        process, connection = start_python(
            "proxlab.sandbox.child",
            create_clean_environment(setup) | {"HOME": str(directory)},
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        send_message(connection, setup)
        return cls(directory, process.pid, connection, process.wait)

    def await_lesson(self) -> None:
        if not self.has_run_lesson:
            _await_ready(self)
            self.has_run_lesson = True

    def terminate(self) -> int:
        """Kill the process, remove its directory and return its exit status."""
        kill_process_group(self.pid)
        self.connection.close()
        exit_status = self.wait_for_exit()
        remove_directory(self.directory)
        return exit_status


class ForkedChild:
    """A sandboxed fork of `fork_server`."""

    def __init__(self, fork_server: ForkServer) -> None:
        self.server_connection = fork_server.connection
        with _translate_connection_errors():
            self.directory = Path(tempfile.mkdtemp(dir=fork_server.directory.parent))
            self.connection, child_connection = Pipe()
            send_message(self.server_connection, StartChild(str(self.directory)))
            with child_connection:
                send_handle(self.server_connection, child_connection.fileno(), fork_server.pid)
            self.pid: int = receive_message(self.server_connection, int)

    def terminate(self) -> int:
        """Kill the process, remove its directory and return its exit status."""
        kill_process_group(self.pid)
        self.connection.close()
        with _translate_connection_errors():
            send_message(self.server_connection, None)
            exit_status: int = receive_message(self.server_connection, int)
        remove_directory(self.directory)
        return exit_status


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    """Raise InfrastructureError if the connection to the fork server fails within the block."""
    try:
        yield
    except (EOFError, OSError) as error:
        raise InfrastructureError(f"The process that starts student code has failed. {error}".strip()) from None


ChildProcess = ForkServer | ForkedChild


class Launcher:
    """Launches children for `setup`."""

    def __init__(self, setup: SandboxConfig) -> None:
        self.setup = setup
        self.scratch_directory = Path(tempfile.mkdtemp(prefix="proxlab-"))
        self.scratch_directory.chmod(0o711)  # a child may be another user
        self.fork_server: ForkServer | None = None

    def create_lesson_directory(self) -> Path:
        """Return a new directory with the assignment's data files."""
        directory = Path(tempfile.mkdtemp(dir=self.scratch_directory))
        write_tree(directory, self.setup.files)
        return directory

    def start_fork_server(self) -> ForkServer:
        """Return the fork server, which is spawned if there is none. It may still be running the lesson."""
        self.fork_server = self.fork_server or ForkServer.spawn(self.setup, self.create_lesson_directory())
        return self.fork_server

    def launch_child(self) -> ChildProcess:
        """Return a new child that has run the lesson and is ready for requests."""
        fork_server, self.fork_server = self.start_fork_server(), None
        fork_server.await_lesson()
        if self.setup.isolation == "unconfined":
            with _translate_connection_errors():
                send_message(fork_server.connection, StartChild(str(fork_server.directory)))
            child: ChildProcess = fork_server
        else:
            self.fork_server = fork_server
            child = ForkedChild(fork_server)
        _await_ready(child)
        return child

    def close(self) -> None:
        if self.fork_server:
            self.fork_server.terminate()
        remove_directory(self.scratch_directory)


def _await_ready(child: ChildProcess) -> None:
    """Wait for `Ready` from `child`. Terminate `child` and raise if it reports an error or disconnects."""
    try:
        if error := receive_message(child.connection, Ready).error:
            raise UserError(error)
    except BaseException as exception:
        exit_status = child.terminate()
        if isinstance(exception, EOFError | ConnectionError):
            raise InfrastructureError(
                f"The process for student code could not start (exit status {exit_status})."
            ) from None
        raise
