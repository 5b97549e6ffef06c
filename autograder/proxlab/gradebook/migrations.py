"""The schema version of proxlab's tables, and the migrations between versions.

Versions 1 and 2 stored no version number. A migration names tables, columns and keys by their stored spelling.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sql
from nbgrader.dbutil import ALEMBIC_DIR

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.inputs import hash_course, hash_submission
from proxlab.gradebook.tables import METADATA, SCHEMA
from proxlab.gradebook.versions import compute_versions
from proxlab.models import Cell, Submission, SubmissionResult
from proxlab.submissions.loader import load_directory

UNVERSIONED = 2  # the version assumed for a gradebook without a version number
UNKNOWN_VERSION = "unknown"  # matches no answer
VERSION_1_OUTPUT_KINDS = {"value": "text/plain", "png": "image/png"}
VERSION_2_REOPENED_COMMENT = "This answer has changed since it was marked."


def stamp_new_gradebook(url: str) -> None:
    """Record nbgrader's schema version in the database at `url` if it has no tables.

    nbgrader would run the `alembic` program for that, which takes two seconds and may not be on the path.
    """
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        if not sql.inspect(connection).get_table_names():
            from alembic.migration import MigrationContext
            from alembic.script import ScriptDirectory

            MigrationContext.configure(connection).stamp(ScriptDirectory(ALEMBIC_DIR), "head")


def migrate_gradebook(engine: sql.Engine, course: Course) -> None:
    """Migrate proxlab's tables in `engine` to SCHEMA_VERSION in one transaction. Reject a newer version."""
    with engine.connect() as connection:
        if _read_version(connection) == SCHEMA_VERSION:
            return
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":  # its driver would commit each CREATE and ALTER on its own
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        version = _read_version(connection)
        if version > SCHEMA_VERSION:
            raise UserError(
                f"The gradebook has schema version {version}, and this proxlab reads versions up to {SCHEMA_VERSION}. "
                "Upgrade proxlab."
            )
        METADATA.create_all(connection)
        for target_version in range(version + 1, SCHEMA_VERSION + 1):
            MIGRATIONS[target_version](connection, course)
        connection.execute(sql.delete(SCHEMA))
        connection.execute(sql.insert(SCHEMA).values(version=SCHEMA_VERSION))


def _read_version(connection: sql.Connection) -> int:
    if not sql.inspect(connection).has_table(SCHEMA.name):
        return UNVERSIONED
    return connection.execute(sql.select(SCHEMA.c.version)).scalar_one()


def _add_columns(connection: sql.Connection, table_name: str, *columns: sql.Column) -> sql.Table:
    """Add the `columns` that the table lacks, and return it. A table that was just created has them all."""
    from alembic.migration import MigrationContext  # imported late, since it takes 0.15 s
    from alembic.operations import Operations

    existing_names = {column["name"] for column in sql.inspect(connection).get_columns(table_name)}
    for column in columns:
        if column.name not in existing_names:
            Operations(MigrationContext.configure(connection)).add_column(table_name, column)
    return sql.Table(table_name, sql.MetaData(), autoload_with=connection)


def _migrate_to_version_3(connection: sql.Connection, course: Course) -> None:
    _add_columns(connection, "proxlab_kept", sql.Column("penalty_points", sql.Float))
    _flag_reopened_marks(connection)
    _record_input_digests(connection, course)


def _flag_reopened_marks(connection: sql.Connection) -> None:
    """Set `marked_version` for reopened marks, which earlier versions flagged by a sentence in nbgrader's comment."""
    markings = _add_columns(
        connection, "proxlab_marking", sql.Column("marked_version", sql.String(64)), sql.Column("reason", sql.Text)
    )
    query = sql.text(
        "SELECT grade.id FROM grade JOIN base_cell graded ON graded.id = grade.cell_id"
        " JOIN comment ON comment.notebook_id = grade.notebook_id"
        " JOIN base_cell commented ON commented.id = comment.cell_id AND commented.name = graded.name"
        " WHERE comment.auto_comment = :sentence"
        " UNION SELECT id FROM grade WHERE needs_manual_grade AND auto_score IS NOT NULL AND manual_score IS NOT NULL"
    )
    for grade_id in connection.scalars(query, {"sentence": VERSION_2_REOPENED_COMMENT}).all():
        update = sql.update(markings).filter_by(grade=grade_id).values(marked_version=UNKNOWN_VERSION)
        if not connection.execute(update).rowcount:
            connection.execute(sql.insert(markings).values(grade=grade_id, marked_version=UNKNOWN_VERSION))


def _record_input_digests(connection: sql.Connection, course: Course) -> None:
    """Give each stored result the digests of the current files, if the student's work is still what was graded.

    An earlier version's fingerprint includes its software, so it cannot tell whether the checks have changed since.
    """
    new_columns = [sql.Column(name, sql.String(64)) for name in ("submission_digest", "course_digest")]
    results = _add_columns(connection, "proxlab_result", *new_columns)
    get_release = cache(course.load_release)
    get_course_digest = cache(lambda assignment_id: hash_course(course, get_release(assignment_id)))
    for assignment_id, student_id in connection.execute(sql.select(results.c.assignment, results.c.student)).all():
        row_filter = (results.c.assignment == assignment_id) & (results.c.student == student_id)
        directory = course.get_directory("submitted", assignment_id, student_id)
        try:
            result = _decode_result(connection.scalar(sql.select(results.c.result).where(row_filter)) or b"")
            submission = load_directory(directory, get_release(assignment_id), course.settings)
            course_digest = get_course_digest(assignment_id)
        except ValueError, UserError:  # the result is damaged, or the assignment has no release
            continue
        values: dict[str, object] = {}
        if _is_result_of(result, submission):
            result.work_digest = submission.work_digest
            values = {"submission_digest": hash_submission(directory, course.settings), "course_digest": course_digest}
        if result.is_completed:  # marks on exercises had no version
            versions = compute_versions(get_release(assignment_id), result, submission.files)
            stored_versions = connection.scalar(sql.select(results.c.written).where(row_filter)) or {}
            values["written"] = {key: versions[key] for key in versions if key.endswith("/answer")} | stored_versions
        values["result"] = msgspec.msgpack.encode(result)
        connection.execute(sql.update(results).where(row_filter).values(values))


def _decode_result(content: bytes) -> SubmissionResult:
    """Decode `content`, a stored result of version 1 or 2."""
    fields: dict[str, Any] = msgspec.msgpack.decode(content, type=dict)
    for cell in fields.get("cells", []):
        if cell.get("only_gaps"):
            cell["origin"] = "edited"
        for output in cell.get("outputs", []):
            output["kind"] = VERSION_1_OUTPUT_KINDS.get(output["kind"], output["kind"])
    for exercise in fields.get("exercises", {}).values():
        if exercise.get("deductions") is None:
            exercise["deductions"] = _convert_check_results(exercise["verdicts"], exercise["max_score"])
    result = msgspec.convert(fields, SubmissionResult)
    misplaced_notes = [note for note in result.notes if "A marker will look for it in" in note]
    result.review_notes = dict(zip(result.misplaced_ids, misplaced_notes, strict=False))
    for exercise_id in result.exercises:
        prefix = f"The score of '{exercise_id}' waits for a person"
        if hold_note := next((note for note in result.notes if note.startswith(prefix)), None):
            result.review_notes[exercise_id] = hold_note
    result.notes = [note for note in result.notes if note not in result.review_notes.values()]
    return result


def _convert_check_results(check_results: list[dict[str, Any]], max_score: float) -> list[dict[str, Any]]:
    """Return deductions from `max_score` that give the version 1 score: the points of the passed `check_results`."""
    deductions: dict[str, dict[str, Any]] = {}  # by the title of each check that failed
    for check_result in check_results:
        if failure := check_result.get("failure"):
            deductions[check_result["title"]] = {"failure": failure, "titles": [], "cost": 0.0}
        if not check_result["passed"]:
            title = check_result["title"]
            deduction = deductions.setdefault(title, deductions[check_result["waits_for"] or title])
            deduction["titles"].append(title)
            deduction["cost"] += check_result["points"]
    distinct_deductions = list({id(deduction): deduction for deduction in deductions.values()}.values())
    if distinct_deductions:  # so that rounding cannot change the score
        score = round(sum(check_result["points"] for check_result in check_results if check_result["passed"]), 2)
        other_costs = sum(deduction["cost"] for deduction in distinct_deductions[1:])
        distinct_deductions[0]["cost"] = max_score - score - other_costs
    return distinct_deductions


def _is_result_of(result: SubmissionResult, submission: Submission) -> bool:
    """Return whether `result` was computed from the work in `submission`. Version 1 stored no digest of the work."""
    if submission.failure_status or not result.is_completed:
        return submission.failure_status == result.status
    graded_cells, current_cells = _select_student_cells(result.cells), _select_student_cells(submission.cells)
    if [cell.source.strip() for cell in graded_cells] != [cell.source.strip() for cell in current_cells]:
        return False
    if not result.work_digest:
        return True
    has_same_figures = all(
        figure in graded_cell.figures
        for graded_cell, current_cell in zip(graded_cells, current_cells, strict=True)
        for figure in current_cell.figures
    )
    return result.work_digest == submission.work_digest and has_same_figures


def _select_student_cells(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.origin != "course" and cell.cell_id]


def _migrate_to_version_4(connection: sql.Connection, course: Course) -> None:
    """Add null flags to the closed grades, so that none of them changes. `create_all` has added the new tables."""
    names = ("past_cutoff", "earlier_attempt", "counts_as_zero")
    _add_columns(connection, "proxlab_kept", *(sql.Column(name, sql.Boolean) for name in names))


# By the version that each one produces.
MIGRATIONS: dict[int, Callable[[sql.Connection, Course], None]] = {3: _migrate_to_version_3, 4: _migrate_to_version_4}
SCHEMA_VERSION = max(MIGRATIONS)
