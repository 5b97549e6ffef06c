"""`proxlab excuse`: excuses a student from an assignment, withdraws an excuse, or lists the excuses."""

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.excuses import get_excused_ids, set_excused
from proxlab.gradebook.repository import open_assignment


def list_excuses(course: Course, assignment_id: str) -> list[str]:
    """Return the messages that list the students who are excused from `assignment_id`."""
    with open_assignment(course, assignment_id) as repository:
        excused_ids = sorted(get_excused_ids(repository.session, assignment_id))
    return [*repository.messages, f"Excused from '{assignment_id}': {', '.join(excused_ids) or 'nobody'}."]


def change_excuse(course: Course, assignment_id: str, student: str, is_excused: bool) -> list[str]:
    """Set or clear the excuse of `student`, an id or a name, in `assignment_id`. Return the messages."""
    with open_assignment(course, assignment_id) as repository:
        student_id = repository.roster.resolve_student_id(student)
        if not is_excused and student_id not in get_excused_ids(repository.session, assignment_id):
            raise UserError(f"{student_id} has no excuse for '{assignment_id}'.")
        if not is_excused and repository.get_grade(student_id).work_status.requires_regrading:
            repository.require_open()  # the work was not graded before the assignment was closed
        set_excused(repository.session, assignment_id, student_id, is_excused)
        repository.session.commit()
    return [
        *repository.messages,
        f"{student_id} is {'' if is_excused else 'no longer '}excused from '{assignment_id}'.",
    ]
