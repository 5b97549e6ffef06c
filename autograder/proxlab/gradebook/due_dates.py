"""The class's due date, and extensions. proxlab stores an extension as a date, and nbgrader as an offset."""

from datetime import datetime, timedelta

import sqlalchemy as sql
from nbgrader import api
from sqlalchemy.orm import Session

from proxlab.exceptions import UserError
from proxlab.gradebook.tables import EXTENSIONS, SUBMISSIONS
from proxlab.gradebook.time_parser import format_time


def get_extension_dates(session: Session, assignment: api.Assignment) -> dict[str, datetime]:
    """Return the extended due dates in `assignment` by student id. A change in nbgrader takes precedence."""
    offsets = _get_offsets(session, assignment)
    dates = {student_id: assignment.duedate + offset for student_id, offset in offsets.items() if assignment.duedate}
    for row in session.execute(sql.select(EXTENSIONS).filter_by(assignment=assignment.name)):
        if offsets.get(row.student, timedelta()).total_seconds() == row.offset_seconds:
            dates[row.student] = row.due_date
    return dates


def synchronize_extensions(session: Session, assignment: api.Assignment) -> None:
    """Reconcile proxlab's dates and nbgrader's offsets for `assignment`, after nbgrader has changed either."""
    _store_extensions(session, assignment, get_extension_dates(session, assignment))


def set_due_date(session: Session, assignment: api.Assignment, due_date: datetime | None) -> None:
    """Set the `due_date` of `assignment`. An extension keeps its date, even while `due_date` is later."""
    dates = get_extension_dates(session, assignment)
    synchronize_extensions(session, assignment)
    assignment.duedate = due_date
    _store_extensions(session, assignment, dates)


def grant_extension(session: Session, assignment: api.Assignment, student_id: str, due_date: datetime) -> None:
    """Extend `assignment` to `due_date` for `student_id`. The class's due date withdraws the extension."""
    if assignment.duedate is None:
        raise UserError(f"An extension needs the class's due date. Set it with `proxlab due {assignment.name} DATE`.")
    if due_date < assignment.duedate:
        raise UserError(f"That is before the class's due date, {format_time(assignment.duedate)}.")
    dates = get_extension_dates(session, assignment) | {student_id: due_date}
    if due_date == assignment.duedate:  # withdraw the extension
        del dates[student_id]
    _store_extensions(session, assignment, dates)


def describe_due_dates(session: Session, assignment: api.Assignment) -> list[str]:
    """Return lines that list the due date and the extensions of `assignment`."""
    if assignment.duedate is None:
        return [f"'{assignment.name}' has no due date."]
    dates = sorted(get_extension_dates(session, assignment).items())
    lines = [
        f"  {student_id} has until {format_time(date)}." for student_id, date in dates if date > assignment.duedate
    ]
    return [f"'{assignment.name}' is due on {format_time(assignment.duedate)}.", *lines]


def _get_offsets(session: Session, assignment: api.Assignment) -> dict[str, timedelta]:
    """Return nbgrader's nonzero extension offsets in `assignment`, by student id."""
    session.flush()
    query = sql.select(*SUBMISSIONS.c["student_id", "extension"]).filter_by(assignment_id=assignment.id)
    rows = session.execute(query.where(SUBMISSIONS.c.extension.is_not(None)))
    return {student_id: offset for student_id, offset in rows if offset}


def _store_extensions(session: Session, assignment: api.Assignment, dates: dict[str, datetime]) -> None:
    """Store `dates` as the extensions of `assignment` in both tables. Do nothing if it has no due date."""
    if assignment.duedate is None:
        return
    old_offsets = _get_offsets(session, assignment)
    offsets = {student_id: date - assignment.duedate for student_id, date in dates.items()}
    for student_id in old_offsets.keys() | offsets.keys():
        offset = offsets.get(student_id) or None
        if offset != old_offsets.get(student_id):
            key = {"assignment_id": assignment.id, "student_id": student_id}
            submission = session.query(api.SubmittedAssignment).filter_by(**key).one_or_none()
            submission = submission or api.SubmittedAssignment(**key)
            submission.extension = offset
            session.add(submission)
    rows = {
        (assignment.name, student_id, date, offsets[student_id].total_seconds()) for student_id, date in dates.items()
    }
    if rows != set(map(tuple, session.execute(sql.select(EXTENSIONS).filter_by(assignment=assignment.name)))):
        session.execute(sql.delete(EXTENSIONS).filter_by(assignment=assignment.name))
        for row in rows:
            session.execute(sql.insert(EXTENSIONS).values(row))
