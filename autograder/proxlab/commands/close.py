"""`proxlab close`: freezes an assignment's grades."""

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.closed_assignments import store_closed_grade, store_closed_grades
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository, open_assignment
from proxlab.gradebook.time_parser import get_current_time
from proxlab.lms.grade_table import describe_earlier_attempts
from proxlab.status import GradeStatus, RunStatus


def close_assignment(course: Course, assignment_id: str) -> list[str]:
    """Freeze the grades of `assignment_id`, and return the messages. Outdated grades keep their last scores."""
    with open_assignment(course, assignment_id) as repository:
        if repository.is_closed:
            return [f"'{assignment_id}' is already closed.", *_close_missing_work(repository)]
        messages = repository.messages
        student_grades = []
        outdated_ids = []
        excused_ids = repository.excused_submitter_ids
        repository.excused_submitter_ids = set()  # an excuse may be withdrawn later, so the stored grade has none
        for student_id in repository.list_students():
            student_grade = repository.get_grade(student_id)
            if student_grade.status.requires_regrading:
                if not _has_ungraded_work(repository, student_id):
                    student_grade.result.status = RunStatus.COMPLETED
                    student_grade.is_outdated = False
                    outdated_ids.append(student_id)
                elif student_id in excused_ids:
                    student_grade.result.status = RunStatus.ERROR  # never final
                else:
                    raise UserError(
                        f"The work of {student_id} has not been graded. Run `proxlab grade {assignment_id}` first."
                    )
            repository.store_derived_values(student_grade)
            student_grade.is_excused = student_id in excused_ids
            student_grades.append(student_grade.drop_cells())
        missing_messages = _describe_missing_work(repository, student_grades)
        store_closed_grades(repository.session, assignment_id, repository.points, student_grades)
    if outdated_ids:
        messages.append(f"Kept as last graded, though something has changed since: {', '.join(outdated_ids)}.")
    settled_statuses = (GradeStatus.FINAL, GradeStatus.MISSING, GradeStatus.EXCUSED)
    if pending_ids := [grade.student_id for grade in student_grades if grade.status not in settled_statuses]:
        messages.append(f"Not final: {', '.join(pending_ids)}. Marks that are entered still count.")
    messages += missing_messages + describe_earlier_attempts(assignment_id, student_grades)
    return [*messages, f"Closed '{assignment_id}'."]


def _close_missing_work(repository: AssignmentRepository) -> list[str]:
    """Count as 0 the missing work that the closed `repository` does not count yet, and return the messages."""
    missing_grades = [
        grade
        for grade in map(repository.get_grade, repository.list_students())
        if grade.status is GradeStatus.MISSING
        and not (grade.counts_as_zero or repository.is_archived(grade.student_id))
        and repository.load_submission(grade.student_id).submission.failure_status is RunStatus.MISSING
    ]
    for grade in missing_grades:
        store_closed_grade(repository.session, repository.assignment_id, grade)
    repository.session.commit()
    return _describe_missing_work(repository, missing_grades)


def _describe_missing_work(repository: AssignmentRepository, grades: list[StudentGrade]) -> list[str]:
    """Return the messages about those of `grades` that are missing, and about due dates that have not passed."""
    missing_ids = [grade.student_id for grade in grades if grade.status is GradeStatus.MISSING]
    if not missing_ids:
        return []
    messages = [f"Missing, and counted as 0: {', '.join(missing_ids)}."]
    now = get_current_time()
    due_dates = {student_id: repository.late_policy.get_due_date(student_id) for student_id in missing_ids}
    not_due_ids = [student_id for student_id, due_date in due_dates.items() if due_date and due_date > now]
    if not_due_ids:
        messages.append(
            f"The work of {', '.join(not_due_ids)} is not due yet. "
            f"Run `proxlab reopen {repository.assignment_id}` to accept it."
        )
    return messages


def _has_ungraded_work(repository: AssignmentRepository, student_id: str) -> bool:
    """Return whether the stored scores of `student_id` are incomplete, or may be those of other work."""
    stored_submission = repository.marks.read_submission(student_id)
    if stored_submission is None:
        return True
    marks = stored_submission.marks
    if any(name not in marks or marks[name].auto_score is None for name in repository.release.exercises):
        return True
    last_result = repository.results.load_result(student_id)
    if last_result is None:  # stock nbgrader graded the work
        return False
    if not last_result.is_completed:  # the scores are from an earlier run
        return True
    work_digest = repository.load_submission(student_id).submission.work_digest
    return bool(last_result.work_digest) and last_result.work_digest != work_digest
