"""Closed assignments, whose scores and penalties are not recomputed. Only a manual mark can still change."""

from collections.abc import Iterable

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import PenaltyRule, StudentGrade
from proxlab.gradebook.tables import CLOSED_ASSIGNMENTS, CLOSED_GRADES, upsert_row
from proxlab.status import RunStatus


def get_closed_points(session: Session, assignment_id: str) -> dict[str, float] | None:
    """Return the points by cell id at the time `assignment_id` was closed, or None if it is open."""
    pairs = session.scalar(sql.select(CLOSED_ASSIGNMENTS.c.points).filter_by(assignment=assignment_id))
    return None if pairs is None else dict(pairs)


def require_open(session: Session, assignment_id: str) -> None:
    """Raise UserError if `assignment_id` is closed."""
    if get_closed_points(session, assignment_id) is not None:
        raise UserError(f"'{assignment_id}' is closed. Run `proxlab reopen {assignment_id}` first.")


def store_closed_grades(
    session: Session, assignment_id: str, points: dict[str, float], student_grades: Iterable[StudentGrade]
) -> None:
    """Close `assignment_id`: store its `points` and the status and penalty of each of `student_grades`."""
    for student_grade in student_grades:
        store_closed_grade(session, assignment_id, student_grade)
    session.execute(sql.insert(CLOSED_ASSIGNMENTS).values(assignment=assignment_id, points=list(points.items())))
    session.commit()


def store_closed_grade(session: Session, assignment_id: str, student_grade: StudentGrade) -> None:
    """Store the status and penalty of `student_grade`. Missing work counts as 0 from now on."""
    rule = student_grade.penalty_rule
    columns = {
        "status": student_grade.result.status,
        "days_late": student_grade.days_late,
        "penalty_share": rule.share if rule else None,
        "penalty_points": rule.points if rule else None,
        "past_cutoff": student_grade.is_past_cutoff,
        "earlier_attempt": student_grade.has_earlier_attempt,
        "counts_as_zero": student_grade.result.status is RunStatus.MISSING,
    }
    upsert_row(session, CLOSED_GRADES, {"assignment": assignment_id, "student": student_grade.student_id}, columns)


def restore_closed_grade(session: Session, assignment_id: str, student_grade: StudentGrade) -> None:
    """Set the lateness of `student_grade`, and whether it counts as 0, to what `store_closed_grade` stored."""
    if row := get_closed_grade(session, assignment_id, student_grade.student_id):
        student_grade.days_late = row.days_late
        student_grade.counts_as_zero = bool(row.counts_as_zero)
        student_grade.is_past_cutoff = bool(row.past_cutoff)
        student_grade.has_earlier_attempt = bool(row.earlier_attempt)
        if row.penalty_share is None:
            student_grade.penalty_rule = None
        else:
            student_grade.penalty_rule = PenaltyRule(row.penalty_share, row.penalty_points or 0)


def delete_closed_grades(session: Session, assignment_id: str) -> None:
    """Reopen `assignment_id` by deleting the rows that `store_closed_grades` stored."""
    for table in (CLOSED_GRADES, CLOSED_ASSIGNMENTS):
        session.execute(sql.delete(table).filter_by(assignment=assignment_id))
    session.commit()


def get_closed_grade(session: Session, assignment_id: str, student_id: str) -> sql.Row | None:
    """Return the CLOSED_GRADES row of `student_id` in `assignment_id`, or None."""
    return session.execute(sql.select(CLOSED_GRADES).filter_by(assignment=assignment_id, student=student_id)).first()
