"""nbgrader's tables, and those that proxlab adds to its gradebook."""

from typing import Any, cast

import sqlalchemy as sql
from nbgrader import api
from sqlalchemy.orm import Session

GRADES = api.Grade.__table__
COMMENTS = api.Comment.__table__
STUDENTS = api.Student.__table__
NOTEBOOKS = api.SubmittedNotebook.__table__
SUBMISSIONS = api.SubmittedAssignment.__table__
# A bound parameter lets a query be built only once. Building a query takes longer than executing it.
STUDENT_PARAMETER: sql.BindParameter[str] = sql.bindparam("queried_student_id")
METADATA = sql.MetaData()


def _define_student_table(name: str, *columns: sql.Column) -> sql.Table:
    """Define the table `name` with `columns` and a primary key of assignment and student."""
    key_columns = [
        sql.Column(column_name, sql.String(128), primary_key=True) for column_name in ("assignment", "student")
    ]
    return sql.Table(name, METADATA, *key_columns, *columns)


SCHEMA = sql.Table("proxlab_schema", METADATA, sql.Column("version", sql.Integer, nullable=False))  # has one row
RESULTS = _define_student_table(
    "proxlab_result",
    sql.Column("fingerprint", sql.String(64)),  # a digest of the submission and of the grading spec
    sql.Column("written", sql.JSON),  # the answer versions that the marks refer to
    sql.Column("pages", sql.String(64)),  # a digest of what autograded/ and feedback/ show
    sql.Column("result", sql.LargeBinary),  # a `SubmissionResult` in MessagePack
    # Digests of the result's inputs. Unlike the fingerprint, they are the same in every version of proxlab.
    sql.Column("submission_digest", sql.String(64)),
    sql.Column("course_digest", sql.String(64)),
)
FILE_STAMPS = _define_student_table(
    "proxlab_files",
    sql.Column("stamp", sql.String(64)),  # a digest of a fingerprint and of the files' sizes and times
)
SUBMISSION_TIMES = _define_student_table(
    "proxlab_handed_in",
    sql.Column("work", sql.String(64), primary_key=True),  # a digest of the student's own cells and files
    sql.Column("first", sql.DateTime),
    sql.Column("last", sql.DateTime),
)
# The `team` is the student id whose submission counts for the student.
MEMBERS = _define_student_table("proxlab_member", sql.Column("team", sql.String(128)))
CLOSED_GRADES = _define_student_table(
    "proxlab_kept",  # the state of each grade when the assignment was closed
    sql.Column("status", sql.String(16)),
    sql.Column("days_late", sql.Integer),
    sql.Column("penalty_share", sql.Float),
    sql.Column("penalty_points", sql.Float),
    # These are null in rows from before schema version 4.
    sql.Column("past_cutoff", sql.Boolean),
    sql.Column("earlier_attempt", sql.Boolean),  # one that may have met the cut-off
    sql.Column("counts_as_zero", sql.Boolean),  # for missing work
)
EXCUSES = _define_student_table("proxlab_excuse")
CONNECTIONS = sql.Table(
    "proxlab_connection",
    METADATA,
    sql.Column("assignment", sql.String(128), primary_key=True),
    sql.Column("url", sql.Text, nullable=False),
    sql.Column("due_date", sql.DateTime),  # the platform's, at the last pull
)
# What the last pull read and the last push wrote for each student.
REMOTE_STUDENTS = sql.Table(
    "proxlab_remote_student",
    METADATA,
    sql.Column("assignment", sql.String(128), primary_key=True),
    sql.Column("user_id", sql.String(128), primary_key=True),
    sql.Column("site", sql.String(256)),  # the platform's host
    sql.Column("student", sql.String(128)),  # for an anonymous member of a team, the team
    sql.Column("is_anonymous", sql.Boolean),
    sql.Column("work_version", sql.String(64)),
    sql.Column("extension", sql.DateTime),
    sql.Column("is_excused", sql.Boolean),
    sql.Column("sent_grade", sql.Float),  # recorded before it is sent
    sql.Column("confirmed_grade", sql.Float),  # recorded once it has been read back
    sql.Column("feedback_name", sql.String(256)),
)
# The work digests on which a student has been given practice feedback, as a list.
PRACTICE = _define_student_table("proxlab_practice", sql.Column("work_digests", sql.JSON))
EXTENSIONS = _define_student_table(
    "proxlab_extension",
    sql.Column("due_date", sql.DateTime),  # as it was granted, in UTC
    sql.Column("offset_seconds", sql.Double),  # nbgrader's `extension`, as proxlab last wrote it
)
CLOSED_ASSIGNMENTS = sql.Table(
    "proxlab_closed",
    METADATA,
    sql.Column("assignment", sql.String(128), primary_key=True),
    sql.Column("points", sql.JSON),  # pairs of a cell's id and its points, in the notebook's order
)
RUBRICS = sql.Table(
    "proxlab_rubric",
    METADATA,
    sql.Column("cell", sql.String(32), primary_key=True),  # nbgrader's key of the graded cell
    sql.Column("rubric", sql.JSON),  # each item's points, description and id
)
MARKINGS = sql.Table(
    "proxlab_marking",
    METADATA,
    sql.Column("grade", sql.String(32), primary_key=True),  # nbgrader's key of the grade
    sql.Column("chosen", sql.JSON),  # the ids of the items that apply
    sql.Column("adjustment", sql.Float),
    sql.Column("marker", sql.String(64)),
    sql.Column("marked_cells", sql.LargeBinary),  # the answer as it was marked, if it has changed since
    sql.Column("marked_version", sql.String(64)),  # and a digest of it, which is null until the answer changes
    sql.Column("reason", sql.Text),  # for an override or extra credit, which the student reads
)
SCORE_CHANGES = sql.Table(
    "proxlab_score_change",
    METADATA,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("grade", sql.String(32), index=True),  # nbgrader's key of the grade
    sql.Column("timestamp", sql.DateTime),  # in UTC
    sql.Column("author", sql.String(128)),
    sql.Column("old_score", sql.Float),  # with extra credit, or null if there was none
    sql.Column("new_score", sql.Float),
    sql.Column("reason", sql.Text),
)
LEASES = sql.Table(
    "proxlab_claim",
    METADATA,
    sql.Column("seat", sql.String(64), primary_key=True),
    sql.Column("marker", sql.String(64)),
    sql.Column("cell", sql.String(32)),
    sql.Column("answer", sql.String(32)),
    sql.Column("until", sql.Double),
)


def fetch_student_rows(session: Session, query: sql.Select, student_id: str) -> list[sql.Row]:
    """Execute `query` with STUDENT_PARAMETER bound to `student_id`, and return its rows."""
    return list(session.connection().execute(query, {STUDENT_PARAMETER.key: student_id}).all())


def upsert_row(session: Session, table: sql.Table, key: dict[str, str], values: dict[str, Any]) -> None:
    """Set `values` in the row of `table` with the primary key `key`, inserting the row if it does not exist."""
    if not cast(sql.CursorResult, session.execute(sql.update(table).filter_by(**key).values(values))).rowcount:
        session.execute(sql.insert(table).values(key | values))
