"""One pytest session that checks successive submissions, so that problem instances are created once."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import pytest

from proxlab.engine.jobs import ExerciseBuild, GradingJob, Job, WorkerConfig
from proxlab.engine.plugin import GradingPlugin
from proxlab.engine.spec import GradingSpec, hash_software
from proxlab.exceptions import InfrastructureError, UserError
from proxlab.filesystem import write_tree
from proxlab.models import SubmissionResult
from proxlab.sandbox.launcher import Launcher
from proxlab.sandbox.messages import receive_message, send_message

PYTEST_OPTIONS = ["-q", "--tb=line", "--assert=plain", "--capture=no", "--disable-plugin-autoload"]
UNUSED_PLUGINS = ("cacheprovider", "logging", "faulthandler", "unraisableexception", "threadexception")


def run_worker(
    connection: Connection, launcher: Launcher, directory: Path, lesson_names: dict[str, Any] | None
) -> None:
    """Receive a `WorkerConfig` from `connection`, and run its jobs in `directory` until the process is interrupted."""
    config = receive_message(connection, WorkerConfig)
    jobs: SimpleQueue[Job] = SimpleQueue()
    threading.Thread(target=_receive_jobs, args=[connection, jobs], daemon=True).start()
    if config.spec.software_digest != hash_software():
        sys.exit("This worker has other versions of proxlab, Python or the libraries than the grader.")
    os.environb.update(config.environment)
    GradingWorker(config.spec, launcher, directory, lesson_names, jobs, connection).run_session()


def _receive_jobs(connection: Connection, jobs: SimpleQueue[Job]) -> None:
    """Put each job from `connection` into `jobs`. Interrupt the main thread when `connection` closes."""
    with suppress(EOFError, OSError):
        while True:
            jobs.put(receive_message(connection, Job))
    signal.pthread_kill(threading.main_thread().ident or os.getpid(), signal.SIGINT)


class GradingWorker(GradingPlugin):
    """Runs the jobs from the queue `jobs`, and sends each result over `connection`."""

    def __init__(
        self,
        spec: GradingSpec,
        launcher: Launcher,
        directory: Path,
        lesson_names: dict[str, Any] | None,
        jobs: SimpleQueue[Job],
        connection: Connection,
    ) -> None:
        super().__init__(spec, launcher, directory / "files", lesson_names)
        self.directory, self.jobs, self.connection = directory, jobs, connection

    def run_session(self) -> None:
        """Run pytest on the assignment's checks, with this object as a plugin."""
        # Warnings are ignored, except for the pytest filters in PROXLAB_WARNING_FILTERS, which the test suite sets.
        filters = ["ignore", *os.environ.get("PROXLAB_WARNING_FILTERS", "").splitlines()]
        (self.directory / "pytest.ini").write_text("\n    ".join(["[pytest]\nfilterwarnings =", *filters]))
        write_tree(self.directory / "checks", self.spec.check_files)
        (self.directory / "checks" / self.spec.assignment_id).mkdir(parents=True, exist_ok=True)
        disable_options = [option for name in UNUSED_PLUGINS for option in ("-p", f"no:{name}")]
        pytest.main(
            [str(self.directory / "checks" / self.spec.assignment_id), *PYTEST_OPTIONS, *disable_options],
            plugins=[self],
        )

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # It would keep every report of every student.
        session.config.pluginmanager.unregister(name="terminalreporter")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Run jobs with the items of `session` until the process is interrupted."""
        if not self.collection_errors:
            unchecked_ids = [name for name in self.spec.exercises if name not in (*self.weights, *self.spec.test_cells)]
            self.collection_errors = [
                f"The exercise '{name}' has no checks in test_{name}.py." for name in unchecked_ids
            ]
        while True:
            job = self.jobs.get()
            items = [item for item in session.items if job.exercise_id in (None, self.get_exercise_id(item))]
            try:
                send_message(self.connection, self._run_job(job, items))
            except InfrastructureError as error:
                send_message(self.connection, str(error))

    def _run_job(self, job: Job, items: list[pytest.Item]) -> SubmissionResult | ExerciseBuild:
        if isinstance(job, GradingJob):
            return self.grade_submission(job.submission, items)
        if problems := self.verify_mistakes(items):
            return ExerciseBuild(problems)
        try:
            return ExerciseBuild([], self.generate_self_check(items, job.has_hints))
        except UserError as error:
            return ExerciseBuild([str(error)])
