"""Worker processes behind `grade_submission`, which local threads, Dask, nbgrader and Gradescope all call."""

import atexit
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from proxlab.course.settings import TOKEN_VARIABLE
from proxlab.engine.jobs import BuildJob, ExerciseBuild, GradingJob, Job, WorkerConfig
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import InfrastructureError
from proxlab.models import Submission, SubmissionResult
from proxlab.sandbox.launcher import SINGLE_THREAD_VARIABLES, create_clean_environment, kill_process_group, start_python
from proxlab.sandbox.messages import receive_message, send_message

MAX_ATTEMPTS = 3
MAX_OTHER_IDLE_WORKERS = 1  # so that two assignments can alternate on a cluster. Each holds its lesson in memory.


class WorkerProcess:
    """Handle of a subprocess that grades submissions against `spec`."""

    def __init__(self, spec: GradingSpec) -> None:
        self.spec = spec
        self.was_interrupted = False
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process, self.connection = start_python(
            "proxlab.worker_process", create_clean_environment(spec.setup), stdout=subprocess.DEVNULL, stderr=self.log
        )
        self.is_configured = False
        with suppress(OSError):  # `run_job` reports the failure
            send_message(self.connection, spec.setup)

    def run_job[Reply](self, job: Job, reply_type: type[Reply]) -> Reply:
        """Return the worker's reply to `job`. Close the worker and raise InfrastructureError if it fails."""
        try:
            if not self.is_configured:  # not sooner, since sending blocks until the worker has run the lesson
                send_message(self.connection, WorkerConfig(self.spec, _get_worker_environment()))
                self.is_configured = True
            send_message(self.connection, job)
            reply: Reply | str = receive_message(self.connection, reply_type | str)
        except EOFError, OSError:
            self.log.seek(0)
            last_log_line = self.log.read()[-1000:].decode(errors="replace").strip().rpartition("\n")[2]
            reply = f"The worker process exited, through no fault of the student. {last_log_line}".strip()
        if isinstance(reply, str):
            self.close()
            raise InfrastructureError(reply)
        return reply

    def close(self) -> None:
        """Disconnect from the worker, and kill it if it does not exit in time."""
        self.connection.close()
        self.log.close()
        if not self.is_configured:  # it may be in the lesson, where it does not watch the connection
            self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            kill_process_group(self.process.pid)


def _get_worker_environment() -> dict[bytes, bytes]:
    """Return the environment variables that checks see: this process's, without the token and pytest's own."""
    return {
        os.fsencode(name): os.fsencode(value)
        for name, value in (os.environ | SINGLE_THREAD_VARIABLES).items()
        if not name.startswith(("PYTEST_", TOKEN_VARIABLE))
    }


_idle_workers: list[WorkerProcess] = []
_busy_workers: set[WorkerProcess] = set()
_lock = threading.Lock()


def grade_submission(spec: GradingSpec, submission: Submission, exercise_id: str | None = None) -> SubmissionResult:
    """Run the checks of `spec` on `submission`, or only those of the exercise with the id `exercise_id`.

    Raise InfrastructureError if no attempt succeeds.
    """
    if submission.failure_status:
        return SubmissionResult(submission.failure_status, submission.notes)
    return _run_with_retries(spec, GradingJob(submission, exercise_id), SubmissionResult)


def build_exercise(spec: GradingSpec, exercise_id: str, has_hints: bool) -> ExerciseBuild:
    """Verify the listed mistakes of `exercise_id`, and generate its self-check with or without hints."""
    return _run_with_retries(spec, BuildJob(exercise_id, has_hints), ExerciseBuild)


def _run_with_retries[Reply](spec: GradingSpec, job: Job, reply_type: type[Reply]) -> Reply:
    """Run `job` on a worker for `spec`, up to MAX_ATTEMPTS times if it raises InfrastructureError."""
    stop_idle_workers(retained_spec=spec, retained_count=MAX_OTHER_IDLE_WORKERS)
    attempt_count = 0
    while True:
        with _acquire_worker(spec) as process:
            try:
                return process.run_job(job, reply_type)
            except InfrastructureError:
                attempt_count += 1
                if attempt_count == MAX_ATTEMPTS or process.was_interrupted:
                    raise


@contextmanager
def _acquire_worker(spec: GradingSpec) -> Iterator[WorkerProcess]:
    """Yield an idle or new worker for `spec`. Unless it was closed, it is kept for the next submission."""
    with _lock:
        if process := next((idle for idle in reversed(_idle_workers) if idle.spec == spec), None):
            _idle_workers.remove(process)
        else:
            process = WorkerProcess(spec)
        _busy_workers.add(process)
    try:
        yield process
    finally:
        with _lock:
            _busy_workers.remove(process)
            if not process.connection.closed:
                _idle_workers.append(process)


def start_idle_worker(spec: GradingSpec) -> None:
    """Start a worker for `spec` ahead of its first submission, unless one is idle."""
    with _lock:
        if not any(process.spec == spec for process in _idle_workers):
            _idle_workers.append(WorkerProcess(spec))


def interrupt_workers() -> None:
    """Send SIGINT to the busy workers. Their jobs are not retried."""
    with _lock:
        for process in _busy_workers:
            process.was_interrupted = True
            process.process.send_signal(signal.SIGINT)


@atexit.register
def stop_idle_workers(retained_spec: GradingSpec | None = None, retained_count: int = 0) -> None:
    """Stop the idle workers, except those for `retained_spec` and the `retained_count` others that were used last."""
    with _lock:
        stopped_workers = [process for process in reversed(_idle_workers) if process.spec != retained_spec]
        del stopped_workers[:retained_count]
        _idle_workers[:] = [process for process in _idle_workers if process not in stopped_workers]
    for process in stopped_workers:
        process.close()
