"""The time at which each version of a student's work was first submitted. Resubmitting it does not make it late."""

from datetime import datetime
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.course.directory import Course
from proxlab.filesystem import write_file
from proxlab.gradebook.tables import STUDENT_PARAMETER, SUBMISSION_TIMES, fetch_student_rows, upsert_row
from proxlab.gradebook.time_parser import parse_time, to_naive_utc

TIMESTAMP_FILE = "timestamp.txt"


def read_timestamp(directory: Path, course: Course) -> datetime | None:
    """Return the UTC time in the timestamp file of `directory`, or None if the file does not exist.

    Raise ValueError if the file cannot be read or parsed.
    """
    try:
        text = (directory / TIMESTAMP_FILE).read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(error) from None
    exchange_zone = course.config.Exchange.get("timezone", "UTC")
    return to_naive_utc(parse_time(text, "UTC", is_machine_generated=True, preferred_zone=exchange_zone))


def write_timestamp(directory: Path, timestamp: datetime) -> None:
    write_file(directory / TIMESTAMP_FILE, f"{timestamp:%Y-%m-%d %H:%M:%S} UTC".encode())


class SubmissionTimes:
    """Access to the first and last submission time of each work digest in one assignment."""

    def __init__(self, session: Session, assignment_id: str) -> None:
        self.session, self.assignment_id = session, assignment_id
        self.query = sql.select(SUBMISSION_TIMES).filter_by(assignment=assignment_id, student=STUDENT_PARAMETER)

    def get_first_time(self, student_id: str, work_digest: str, timestamp: datetime | None) -> datetime | None:
        """Return the earliest time at which `student_id` submitted `work_digest`, including `timestamp`.

        If the files were removed, `work_digest` is empty, and the row is found by its last time.
        """
        rows = fetch_student_rows(self.session, self.query, student_id)
        row = next((row for row in rows if (row.work == work_digest if work_digest else row.last == timestamp)), None)
        return min((time for time in (timestamp, row and row.first) if time), default=None)

    def list_first_times(self, student_id: str) -> list[datetime]:
        """Return the time at which `student_id` first submitted each version of their work."""
        return [row.first for row in fetch_student_rows(self.session, self.query, student_id)]

    def record_time(self, student_id: str, work_digest: str, timestamp: datetime | None) -> None:
        """Record that `student_id` submitted `work_digest` at `timestamp`."""
        if not (work_digest and timestamp):
            return
        rows = fetch_student_rows(self.session, self.query, student_id)
        row = next((row for row in rows if row.work == work_digest), None)
        if not (row and row.first <= timestamp <= row.last):
            times = [timestamp, row.first, row.last] if row else [timestamp]
            key = {"assignment": self.assignment_id, "student": student_id, "work": work_digest}
            upsert_row(self.session, SUBMISSION_TIMES, key, {"first": min(times), "last": max(times)})

    def belongs_to_other_version(self, student_id: str, work_digest: str, timestamp: datetime) -> bool:
        """Return whether `timestamp` is the first time of other work of `student_id`, and not of `work_digest`."""
        query = sql.select(SUBMISSION_TIMES.c.work).filter_by(
            assignment=self.assignment_id, student=student_id, first=timestamp
        )
        work_digests = self.session.scalars(query).all()
        return bool(work_digests) and work_digest not in work_digests

    def delete_times(self, student_id: str) -> None:
        self.session.execute(sql.delete(SUBMISSION_TIMES).filter_by(assignment=self.assignment_id, student=student_id))
