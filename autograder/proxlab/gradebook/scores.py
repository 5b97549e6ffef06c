"""Every change to a cell's score goes through here, and is logged with its author, time and previous value."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.gradebook.grades import compute_score
from proxlab.gradebook.tables import GRADES, MARKINGS, SCORE_CHANGES, upsert_row
from proxlab.gradebook.time_parser import get_current_time


class ScoreLogEntry(NamedTuple):
    """One logged change to a cell's score."""

    timestamp: datetime  # in UTC
    author: str
    old_score: float | None
    new_score: float | None
    reason: str | None


def write_manual_score(
    session: Session,
    grade_id: str,
    manual_score: float | None,
    extra_credit: float | None,
    author: str,
    reason: str | None = None,
) -> None:
    """Set the manual score and the extra credit of `grade_id`, and log the change. `reason` is only logged.

    Whether the cell still waits for a marker does not change: see `settle_grade` and `reopen_grade`.
    """
    query = sql.select(*GRADES.c["auto_score", "manual_score", "extra_credit"]).filter_by(id=grade_id)
    auto_score, old_manual_score, old_extra_credit = session.execute(query).one()
    if (old_manual_score, old_extra_credit or 0) == (manual_score, extra_credit or 0):
        return
    session.execute(
        sql.update(GRADES).filter_by(id=grade_id).values(manual_score=manual_score, extra_credit=extra_credit)
    )
    old_score = compute_score(auto_score, old_manual_score, old_extra_credit)
    new_score = compute_score(auto_score, manual_score, extra_credit)
    log_score_change(session, grade_id, old_score, new_score, author, reason)


def settle_grade(session: Session, grade_id: str) -> None:
    """Record that a marker reviewed the current answer of `grade_id`. This accepts its score, manual or automatic."""
    session.execute(sql.update(GRADES).filter_by(id=grade_id).values(needs_manual_grade=False))
    session.execute(sql.update(MARKINGS).filter_by(grade=grade_id).values(marked_version=None))


def reopen_grade(session: Session, grade_id: str) -> None:
    """Flag `grade_id` as needing manual grading."""
    session.execute(sql.update(GRADES).filter_by(id=grade_id).values(needs_manual_grade=True))


def set_reason(session: Session, grade_id: str, reason: str | None) -> None:
    """Set the `reason` for an override or extra credit that the student reads."""
    upsert_row(session, MARKINGS, {"grade": grade_id}, {"reason": reason or None})


def log_score_change(
    session: Session,
    grade_id: str,
    old_score: float | None,
    new_score: float | None,
    author: str,
    reason: str | None = None,
) -> None:
    """Log that `author` changed the score of `grade_id` from `old_score` to `new_score`."""
    entry = ScoreLogEntry(get_current_time(), author, old_score, new_score, reason or None)
    session.execute(sql.insert(SCORE_CHANGES).values(grade=grade_id, **entry._asdict()))


def list_score_changes(session: Session, grade_id: str) -> list[ScoreLogEntry]:
    """Return the changes to the score of `grade_id`, oldest first."""
    query = sql.select(*SCORE_CHANGES.c[ScoreLogEntry._fields]).filter_by(grade=grade_id).order_by(SCORE_CHANGES.c.id)
    return [ScoreLogEntry(*row) for row in session.execute(query)]
