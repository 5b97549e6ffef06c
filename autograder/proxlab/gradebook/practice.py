"""The work on which each student has had practice feedback."""

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.gradebook.tables import PRACTICE, upsert_row

UNREADABLE_PREFIX = "unreadable:"  # of the digest of files that have no work digest


def get_practice_digests(session: Session, assignment_id: str, student_id: str) -> list[str]:
    """Return the digests of the work of `student_id` that has had practice feedback, oldest first."""
    query = sql.select(PRACTICE.c.work_digests).filter_by(assignment=assignment_id, student=student_id)
    return session.scalar(query) or []


def add_practice_digest(session: Session, assignment_id: str, student_id: str, work_digest: str) -> None:
    """Record that `work_digest` has had practice feedback. Repeating the call changes nothing."""
    if work_digest not in (digests := get_practice_digests(session, assignment_id, student_id)):
        key = {"assignment": assignment_id, "student": student_id}
        upsert_row(session, PRACTICE, key, {"work_digests": [*digests, work_digest]})


def count_attempts(work_digests: list[str]) -> int:
    """Return the number of attempts that `work_digests` use. Unreadable work uses none."""
    return len({digest for digest in work_digests if not digest.startswith(UNREADABLE_PREFIX)})
