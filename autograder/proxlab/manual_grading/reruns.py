"""Reruns a submission on demand, so that a marker can compare a saved figure with what its code draws."""

import asyncio
from concurrent.futures import Executor, Future
from pathlib import Path

from msgspec.structs import replace

from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.engine.pool import grade_submission
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import UserError
from proxlab.models import SubmissionResult
from proxlab.sandbox import support
from proxlab.submissions.loader import load_directory

CACHE_SIZE = 8  # submissions


class RerunService:
    """Runs submissions in `executor`, in the grading sandbox. It never accesses the gradebook."""

    def __init__(self, course: Course, release: Release, executor: Executor) -> None:
        self.course, self.release, self.executor = course, release, executor
        self.cache: dict[tuple[Path, str], Future[SubmissionResult]] = {}  # least recently used first

    async def get_result(self, directory: Path, work_digest: str) -> SubmissionResult:
        """Return the rerun of the submission in `directory`, which must match `work_digest`. Errors are not cached."""
        key = directory, work_digest
        future = self.cache.pop(key, None)
        if future is None or future.done() and (future.cancelled() or future.exception()):
            future = self.executor.submit(self._run_submission, directory, work_digest)
        self.cache[key] = future
        if len(self.cache) > CACHE_SIZE:
            del self.cache[next(iter(self.cache))]
        return await asyncio.wrap_future(future)

    def _run_submission(self, directory: Path, work_digest: str) -> SubmissionResult:
        course, release = self.course, self.release
        try:
            isolation = support.choose_student_isolation(course.settings.unconfined)
        except UserError:
            raise UserError(
                f"Student code cannot be sandboxed here: {support.find_missing_support()}. To run it with your own "
                "access to files and the network, set c.Proxlab.unconfined = True and restart `proxlab mark`."
            ) from None
        submission = load_directory(directory, release, course.settings)
        if submission.failure_status or submission.work_digest != work_digest:
            raise UserError(
                "The submitted files were changed or removed after grading. "
                f"Run `proxlab grade {release.assignment_id}` if they were changed."
            )
        cells = [replace(cell, outputs=[]) for cell in submission.cells]  # a saved figure suppresses drawing
        spec = GradingSpec.from_course(course, release, isolation)
        result = grade_submission(spec, replace(submission, cells=cells), exercise_id="")
        if not result.is_completed:
            raise UserError(" ".join(result.notes))
        return result
