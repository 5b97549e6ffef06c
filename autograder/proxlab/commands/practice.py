"""Practice feedback: the checks' findings before the due date, from another seed and without a grade."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from proxlab.course.graded_cells import require_current_checks
from proxlab.engine.executors import open_local_pool
from proxlab.engine.pool import grade_submission
from proxlab.engine.practice import (
    create_practice_result,
    create_practice_spec,
    describe_remaining_attempts,
    require_practice_allowed,
)
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import InfrastructureError
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.practice import UNREADABLE_PREFIX, add_practice_digest, count_attempts, get_practice_digests
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.time_parser import get_current_time
from proxlab.models import Submission, SubmissionResult
from proxlab.reports.feedback_renderer import PracticeRenderer
from proxlab.sandbox.support import choose_student_isolation
from proxlab.status import RunStatus
from proxlab.submissions.origin import read_origin


class PracticeJob(NamedTuple):
    """A submission that is eligible for practice feedback."""

    student_id: str
    work_digest: str
    submission: Submission


def grade_practice(repository: AssignmentRepository, student_ids: list[str]) -> tuple[list[StudentGrade], list[str]]:
    """Run the practice checks on the eligible work of `student_ids`, and return the grades to show, and messages.

    Nothing is stored. The grades hold no points, and `result.work_digest` identifies the work, even if unreadable.
    """
    course = repository.course
    repository.require_open()
    require_practice_allowed(course, repository.assignment_id)
    require_current_checks(course, repository.assignment_id)
    spec = GradingSpec.from_course(course, repository.release, choose_student_isolation(course.settings.unconfined))
    grades: list[StudentGrade] = []
    skipped_counts: Counter[str] = Counter()

    def generate_jobs() -> Iterator[PracticeJob]:
        for student_id in tqdm(student_ids, desc=repository.assignment_id, unit="student", disable=None):
            if isinstance(job := _load_job(repository, student_id), PracticeJob):
                yield job
            else:
                skipped_counts[job] += 1

    with open_local_pool(None) as pool:
        run_job = partial(_run_job, create_practice_spec(spec))
        for job, result in pool.executor.map(run_job, generate_jobs(), buffersize=2 * pool.size):
            if result.status is RunStatus.ERROR:
                skipped_counts[f"the grader failed, so no attempt was used: {' '.join(result.notes).rstrip('.')}"] += 1
            else:
                grades.append(_create_grade(repository, job, create_practice_result(spec, result)))
    return grades, [f"Submissions left out ({reason}): {count}." for reason, count in skipped_counts.items()]


def create_practice_renderer(repository: AssignmentRepository, grade: StudentGrade) -> PracticeRenderer:
    """Return the renderer of `grade` from `grade_practice`. Its output is the same after `record_practice`."""
    digests = get_practice_digests(repository.session, repository.assignment_id, grade.student_id)
    attempt_limit = repository.course.settings.practice_attempts
    remaining_count = max(attempt_limit - count_attempts([*digests, grade.result.work_digest]), 0)
    return PracticeRenderer(repository.release, grade, describe_remaining_attempts(remaining_count, attempt_limit))


def render_practice_page(repository: AssignmentRepository, grade: StudentGrade) -> bytes:
    """Render `grade` from `grade_practice` as an HTML page."""
    return create_practice_renderer(repository, grade).render_page()


def record_practice(repository: AssignmentRepository, grade: StudentGrade) -> None:
    """Use up the attempt of `grade` from `grade_practice`, and commit. Call it after the feedback is delivered."""
    add_practice_digest(repository.session, repository.assignment_id, grade.student_id, grade.result.work_digest)
    repository.session.commit()


def _load_job(repository: AssignmentRepository, student_id: str) -> PracticeJob | str:
    """Return the job for the current work of `student_id`, or the reason why it gets no practice feedback."""
    if _is_past_due(repository, student_id):
        return "the due date has passed"
    loaded = repository.load_submission(student_id)
    if loaded.submission.failure_status is RunStatus.MISSING:
        return "no notebook was submitted"
    work_digest = loaded.submission.work_digest or f"{UNREADABLE_PREFIX}{loaded.inputs.submission}"
    digests = get_practice_digests(repository.session, repository.assignment_id, student_id)
    if work_digest in digests:
        return "this work already had practice feedback"
    if count_attempts(digests) >= repository.course.settings.practice_attempts:
        return "no practice attempts remain"
    return PracticeJob(student_id, work_digest, loaded.submission)


def _is_past_due(repository: AssignmentRepository, student_id: str) -> bool:
    """Compare the current time with the due date of `student_id`. Without one, use the platform's late flag."""
    if due_date := repository.late_policy.get_due_date(student_id):
        return get_current_time() > due_date
    return bool(read_origin(repository.get_directory("submitted", student_id)).late)


def _run_job(spec: GradingSpec, job: PracticeJob) -> tuple[PracticeJob, SubmissionResult]:
    try:
        return job, grade_submission(spec, job.submission)
    except InfrastructureError as error:
        return job, SubmissionResult(RunStatus.ERROR, [str(error)])


def _create_grade(repository: AssignmentRepository, job: PracticeJob, result: SubmissionResult) -> StudentGrade:
    """Return `result` with the student's identity and no marks. `is_outdated` keeps `final_total` at None."""
    result.work_digest = job.work_digest
    grade = repository.get_grade_for_result(job.student_id, result)
    return StudentGrade(
        job.student_id, result, grade.origin, is_outdated=True, name=grade.name, platform_id=grade.platform_id
    )
