"""Each student's last result, and the digests of its inputs."""

from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.gradebook.inputs import InputDigests
from proxlab.gradebook.tables import FILE_STAMPS, RESULTS, STUDENT_PARAMETER, fetch_student_rows, upsert_row
from proxlab.gradebook.versions import Versions
from proxlab.models import SubmissionResult


class ResultStore:
    """Access to the rows of RESULTS and FILE_STAMPS for one assignment."""

    def __init__(self, session: Session, assignment_id: str) -> None:
        self.session, self.assignment_id = session, assignment_id

    def get_column(self, student_id: str, column: str) -> Any:
        """Return the value of `column` for `student_id`, or None if there is no row."""
        rows = fetch_student_rows(self.session, _build_query(self.assignment_id, column), student_id)
        return rows[0][0] if rows else None

    def set_columns(self, student_id: str, **columns: Any) -> None:
        upsert_row(self.session, RESULTS, {"assignment": self.assignment_id, "student": student_id}, columns)

    def set_file_stamp(self, student_id: str, stamp: str) -> None:
        key = {"assignment": self.assignment_id, "student": student_id}
        upsert_row(self.session, FILE_STAMPS, key, {"stamp": stamp})

    def get_fingerprints(self) -> dict[str, str | None]:
        """Return the fingerprint of each stored result, by student id."""
        query = sql.select(RESULTS.c.student, RESULTS.c.fingerprint).filter_by(assignment=self.assignment_id)
        return dict(self.session.execute(query).all())

    def load_entry(self, student_id: str) -> tuple[SubmissionResult | None, str | None, str | None]:
        """Return the result, fingerprint and file stamp of `student_id`. A missing or unreadable result is None."""
        query = _build_query(self.assignment_id, "result", "fingerprint", "stamp")
        rows = fetch_student_rows(self.session, query, student_id)
        content, fingerprint, stamp = rows[0] if rows else (None, None, None)
        try:
            result = msgspec.msgpack.decode(content or b"", type=SubmissionResult)
        except ValueError:
            return None, None, None
        return result if result.work_digest or not result.is_completed else None, fingerprint, stamp

    def load_result(self, student_id: str) -> SubmissionResult | None:
        return self.load_entry(student_id)[0]

    def get_inputs(self, student_id: str) -> InputDigests:
        """Return the digests of the files from which the stored result of `student_id` was computed."""
        return InputDigests(
            self.get_column(student_id, "submission_digest"), self.get_column(student_id, "course_digest")
        )

    def set_inputs(self, student_id: str, inputs: InputDigests) -> None:
        self.set_columns(student_id, submission_digest=inputs.submission, course_digest=inputs.course)

    def save_result(self, student_id: str, fingerprint: str, result: SubmissionResult, versions: Versions) -> None:
        """Store `result` and `fingerprint` for `student_id`, and `versions` if the run completed."""
        version_columns = {"written": versions} if result.is_completed else {}
        self.set_columns(
            student_id, fingerprint=fingerprint, pages=None, result=msgspec.msgpack.encode(result), **version_columns
        )


@cache
def _build_query(assignment_id: str, *columns: str) -> sql.Select:
    """Return a cached query for `columns` in `assignment_id`, with the student id as a bound parameter."""
    join_condition = (FILE_STAMPS.c.assignment == RESULTS.c.assignment) & (FILE_STAMPS.c.student == RESULTS.c.student)
    query = sql.select(*(FILE_STAMPS.c.stamp if name == "stamp" else RESULTS.c[name] for name in columns))
    query = query.select_from(RESULTS.outerjoin(FILE_STAMPS, join_condition))
    return query.where(RESULTS.c.assignment == assignment_id, RESULTS.c.student == STUDENT_PARAMETER)
