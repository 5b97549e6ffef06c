"""`proxlab due`: sets or shows the due date and the extensions."""

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.due_dates import describe_due_dates, grant_extension, set_due_date
from proxlab.gradebook.repository import open_assignment
from proxlab.gradebook.time_parser import AmbiguousTimeError, format_time, parse_time, to_naive_utc


def set_or_show_due_date(course: Course, assignment_id: str, date_text: str, student_id: str | None) -> list[str]:
    """Set the due date of `assignment_id` to `date_text`, or describe it if that is empty. Return the messages.

    With `student_id`, which may also be a name, grant that student an extension instead.
    """
    try:
        due_date = parse_time(date_text) if date_text else None
    except AmbiguousTimeError as error:
        raise UserError(f"'{date_text}' {error}.") from None
    with open_assignment(course, assignment_id) as repository:
        if due_date is None:
            return describe_due_dates(repository.session, repository.assignment_row)
        repository.require_open()
        if student_id:
            student_id = repository.roster.resolve_student_id(student_id)
            grant_extension(repository.session, repository.assignment_row, student_id, to_naive_utc(due_date))
        else:
            set_due_date(repository.session, repository.assignment_row, to_naive_utc(due_date))
        repository.session.commit()
    return [
        *repository.messages,
        f"'{assignment_id}' is due{f' for {student_id}' if student_id else ''} on {format_time(due_date)}.",
    ]
