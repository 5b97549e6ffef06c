"""`proxlab grade`: sends each outdated submission to a worker, and updates the gradebook, feedback and report."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING

from tqdm import tqdm

from proxlab.course.directory import Course
from proxlab.course.graded_cells import require_current_checks
from proxlab.engine.executors import WorkerPool, open_cluster_pool, open_local_pool
from proxlab.engine.pool import grade_submission, start_idle_worker
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import InfrastructureError, UserError
from proxlab.gradebook.grades import ScoreChange, StudentGrade
from proxlab.models import SubmissionResult
from proxlab.reports.batch_result import BatchResult
from proxlab.sandbox.messages import Isolation
from proxlab.status import RunStatus

if TYPE_CHECKING:
    from proxlab.gradebook.repository import AssignmentRepository, LoadedSubmission
    from proxlab.reports.page_writer import PageWriter

WORKER_CHECK_SECONDS = 5  # seconds without a result before checking that a worker is alive
StudentFilter = Callable[["AssignmentRepository", str], bool]  # filters the students who match a pattern


def grade_assignment(
    course: Course,
    assignment_id: str,
    isolation: Isolation,
    student: str = "*",
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    student_filter: StudentFilter | None = None,
) -> BatchResult:
    """Grade the submissions of `assignment_id` that match the pattern `student` and `student_filter`.

    `isolation` selects the sandbox mode, and `force` also regrades unchanged submissions. Grading uses `jobs` local
    workers, or the Dask cluster at the address `scheduler`.
    """
    release = course.load_release(assignment_id)
    require_current_checks(course, assignment_id)
    spec = GradingSpec.from_course(course, release, isolation)
    if not (student_ids := course.list_students(assignment_id)):
        raise UserError(
            f"There is nothing to grade: no directory matches {course.get_directory('submitted', assignment_id, '*')}."
        )

    with open_cluster_pool(scheduler) if scheduler else open_local_pool(jobs) as worker_pool:
        feedback_directories = (course.get_directory("feedback", assignment_id, name) for name in student_ids)
        if not scheduler and (force or not all(map(os.path.isdir, feedback_directories))):
            start_idle_worker(spec)  # a worker will be needed, and can start while nbgrader is imported
        from proxlab.gradebook.repository import open_assignment
        from proxlab.reports.page_writer import PageWriter

        with open_assignment(course, assignment_id) as repository:
            batch = GradingBatch(PageWriter(repository), spec, worker_pool)
            batch_result = batch.grade_students(
                select_students(repository, student, student_filter), force, max_pending=2 * worker_pool.size
            )
            batch_result.messages = repository.messages + _list_reminders(repository, batch_result)
            batch.page_writer.write_report(batch.grades)
    return batch_result


def select_students(repository: AssignmentRepository, pattern: str, student_filter: StudentFilter | None) -> list[str]:
    """Return the ids of the submitters who match `pattern`, as a glob or a name, and whom `student_filter` accepts."""
    course, assignment_id = repository.course, repository.assignment_id
    matching_ids = course.list_students(assignment_id, pattern)
    if not matching_ids:
        matching_ids = sorted(repository.roster.find_students(pattern) & set(course.list_students(assignment_id)))
    if not matching_ids:
        raise UserError(f"No student matching '{pattern}' has submitted '{repository.assignment_id}'.")
    return [student_id for student_id in matching_ids if not student_filter or student_filter(repository, student_id)]


def _list_reminders(repository: AssignmentRepository, batch_result: BatchResult) -> list[str]:
    """Return the messages that explain why `batch_result` has no new grades, or no final ones."""
    assignment_id = repository.assignment_id
    unknown_penalty_count = sum(grade.penalty is None and not grade.is_excused for grade in batch_result.grades)
    if repository.is_closed:
        return [f"'{assignment_id}' is closed, so nothing was graded. `proxlab reopen {assignment_id}` opens it."]
    if unknown_penalty_count and repository.assignment_row.duedate is None:
        return [
            f"A late penalty is set and '{assignment_id}' has no due date, so no grade is final. Run `proxlab due`."
        ]
    if unknown_penalty_count:
        return [
            f"Submissions without a known time, and so without a final grade: {unknown_penalty_count}. "
            "Collect a sheet of times."
        ]
    return []


class GradingBatch:
    """One grading run, which schedules submissions on a worker pool and records their results."""

    def __init__(self, page_writer: PageWriter, spec: GradingSpec, worker_pool: WorkerPool) -> None:
        self.page_writer, self.repository = page_writer, page_writer.repository
        self.spec, self.worker_pool = spec, worker_pool
        self.pending_jobs: dict[Future[SubmissionResult], tuple[str, LoadedSubmission]] = {}
        self.grades: dict[str, StudentGrade] = {}
        self.score_changes: list[ScoreChange] = []
        self.graded_count = 0

    def grade_students(self, student_ids: list[str], force: bool, max_pending: int) -> BatchResult:
        """Grade `student_ids`. `max_pending` bounds the queued jobs, so that memory does not grow with the class."""
        with tqdm(total=len(student_ids), desc=self.spec.assignment_id, unit="student", disable=None) as self.progress:
            for student_id in student_ids:
                self._schedule_student(student_id, force)
                self._collect_results(max_pending=max_pending)
            self._collect_results(max_pending=0)
        student_grades = [self.grades[student_id] for student_id in student_ids]
        score_changes = sorted(self.score_changes, key=lambda change: change.student_id)
        return BatchResult(
            self.spec.assignment_id,
            self.spec.exercises,
            student_grades,
            self.graded_count,
            score_changes,
            [],
            self.page_writer.write_errors,
        )

    def _schedule_student(self, student_id: str, force: bool) -> None:
        """Submit a job for `student_id`, or publish the stored grade if no grading is needed."""
        student_grade, loaded_submission, needs_grading = self.repository.inspect_student(student_id, force)
        if loaded_submission and needs_grading:
            future = self.worker_pool.executor.submit(grade_submission, self.spec, loaded_submission.submission)
            self.pending_jobs[future] = student_id, loaded_submission
            return
        if loaded_submission:
            self.repository.record_inputs(student_id, loaded_submission)
        self._publish_grade(student_grade)

    def _collect_results(self, max_pending: int) -> None:
        """Record and publish results until at most `max_pending` jobs remain."""
        while len(self.pending_jobs) > max_pending:
            completed_futures = wait(self.pending_jobs, WORKER_CHECK_SECONDS, FIRST_COMPLETED).done
            if not completed_futures:
                self.worker_pool.require_worker()
            for future in completed_futures:
                student_id, loaded_submission = self.pending_jobs.pop(future)
                if error := future.exception():  # an infrastructure error, which is not stored
                    cause = error if isinstance(error, InfrastructureError) else f"The worker failed: {error!r}."
                    result = SubmissionResult(RunStatus.ERROR, [f"{cause} Nothing was recorded. Grade again."])
                else:
                    result = future.result()
                    self.score_changes += self.repository.record_result(student_id, loaded_submission, result)
                self.graded_count += 1
                self._publish_grade(self.repository.get_grade_for_result(student_id, result))

    def _publish_grade(self, student_grade: StudentGrade) -> None:
        """Write the pages of `student_grade`, keep it for the report, and advance the progress bar."""
        self.page_writer.publish_grade(student_grade)
        self.grades[student_grade.student_id] = student_grade.drop_cells()
        self.progress.update()
