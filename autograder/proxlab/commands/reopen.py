"""`proxlab reopen`: lets a closed assignment be graded again."""

from proxlab.course.directory import Course
from proxlab.gradebook.closed_assignments import delete_closed_grades
from proxlab.gradebook.repository import open_assignment


def reopen_assignment(course: Course, assignment_id: str) -> list[str]:
    """Delete the frozen grades of `assignment_id`, and return the messages."""
    with open_assignment(course, assignment_id) as repository:
        delete_closed_grades(repository.session, assignment_id)
    return [
        f"'{assignment_id}' is open. `proxlab grade {assignment_id}` applies the checks and settings as they are now."
    ]
