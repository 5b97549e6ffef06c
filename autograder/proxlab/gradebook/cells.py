"""Synchronize the gradebook's cells with a release. Unlike in nbgrader, this also works once there are submissions."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbformat import from_dict
from nbgrader import api
from nbgrader.utils import compute_checksum, is_locked
from sqlalchemy import make_url
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from proxlab.course.directory import Course
from proxlab.course.graded_cells import has_generated_call
from proxlab.course.release import Release
from proxlab.exceptions import UserError
from proxlab.gradebook.grades import compute_score
from proxlab.gradebook.migrations import migrate_gradebook, stamp_new_gradebook
from proxlab.gradebook.rubrics import rescale_rubric
from proxlab.gradebook.scores import log_score_change

CellRows = dict[tuple[type, str], dict[str, Any]]
DAMAGED_ADVICE = "Restore it from a backup. If you move it away, grading makes a new one without the markers' work."
MISSING_COLUMN = re.compile(r"no such column|has no column|Unknown column|column .* does not exist")
OUTDATED_ADVICE = "If an older nbgrader created it, run `nbgrader db upgrade`."
ADVICE_BY_ERROR_CODE = {
    sqlite3.SQLITE_BUSY: "Close the program that is writing to it, and run the command again.",
    sqlite3.SQLITE_FULL: "Free some space, and run the command again.",
    sqlite3.SQLITE_CORRUPT: DAMAGED_ADVICE,
    sqlite3.SQLITE_NOTADB: DAMAGED_ADVICE,
}


@contextmanager
def open_gradebook(course: Course) -> Iterator[api.Gradebook]:
    """Open and migrate the gradebook of `course`. Convert any DatabaseError while it is open to a UserError."""
    try:
        stamp_new_gradebook(course.db_url)
        with api.Gradebook(course.db_url, course.course_id) as gradebook:
            migrate_gradebook(gradebook.engine, course)
            yield gradebook
    except DatabaseError as error:
        cause = str(error.orig).partition("\n")[0]
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        default_advice = OUTDATED_ADVICE if MISSING_COLUMN.search(cause) else ""
        advice = ADVICE_BY_ERROR_CODE.get(primary_code, default_advice)
        database_name = make_url(course.db_url).database
        raise UserError(f"The gradebook {database_name} cannot be used: {cause}. {advice}".strip()) from None


def register_release(session: Session, course: Course, release: Release) -> list[str]:
    """Update the notebooks and cells in the gradebook to match `release`, and return messages for the instructor."""
    assignment_row = session.query(api.Assignment).filter_by(name=release.assignment_id).one_or_none()
    assignment_row = assignment_row or api.Assignment(release.assignment_id, course_id=course.course_id)
    session.add(assignment_row)
    notebooks_by_name = {notebook.name: notebook for notebook in assignment_row.notebooks}
    released_names = {released_notebook.path.stem for released_notebook in release.notebooks}
    removed_notebooks = [notebooks_by_name[name] for name in notebooks_by_name.keys() - released_names]
    sources = {cell.id: cell.saved_source for cell in course.read_cells("source", release.assignment_id)}
    messages = []
    for released_notebook in release.notebooks:
        notebook = notebooks_by_name.get(released_notebook.path.stem)
        if notebook is None:
            was_renamed = len(removed_notebooks) == 1 and len(notebooks_by_name) == len(release.notebooks)
            notebook = removed_notebooks.pop() if was_renamed else api.Notebook(assignment=assignment_row)
        notebook.name = released_notebook.path.stem
        notebook.kernelspec = json.dumps(released_notebook.metadata.get("kernelspec", {}))
        session.add(notebook)
        messages += _register_cells(session, notebook, _build_cell_rows(released_notebook, sources))
    for notebook in removed_notebooks:
        _register_cells(session, notebook, {})
        for row in [*notebook.submissions, notebook]:
            session.delete(row)
        session.flush()
        session.expire(assignment_row, ["notebooks"])
    session.commit()
    return messages


def get_cell_id(notebook: api.Notebook, cell_name: str) -> str:
    """Return the id that the cell `cell_name` of `notebook` has in a release."""
    return f"{notebook.name}:{cell_name}" if len(notebook.assignment.notebooks) > 1 else cell_name


def _register_cells(session: Session, notebook: api.Notebook, rows: CellRows) -> list[str]:
    """Insert, update and delete the cells of `notebook` to match `rows`, and return messages for the instructor."""
    messages = []
    existing_rows = [*notebook.grade_cells, *notebook.solution_cells, *notebook.task_cells, *notebook.source_cells]
    unused_rows = {(type(row), row.name): row for row in existing_rows}
    for (cell_class, name), columns in rows.items():
        row = unused_rows.pop((cell_class, name), None) or cell_class(name=name, notebook=notebook)
        if "max_score" in columns and row.max_score not in (None, columns["max_score"]):
            messages += _rescale_scores(session, row, columns["max_score"])
        for column, value in columns.items():
            setattr(row, column, value)
        session.add(row)
    for row in unused_rows.values():
        _delete_cell(session, row)
    return messages


def _build_cell_rows(release: Release, full_sources: dict[str, str]) -> CellRows:
    """Return the rows that nbgrader's SaveCells would store for `release`.

    Test cells keep their hidden region from `full_sources`. A generated self-check needs none: under nbgrader's
    unpatched autograde, it fails by itself.
    """
    rows: CellRows = {}
    for cell in release.cells:
        metadata = cell.raw["metadata"].get("nbgrader", {})
        if "grade_id" not in metadata:
            continue
        is_test_cell = cell.role == "self-check" and not has_generated_call(cell.source)
        source = full_sources.get(cell.id, cell.source) if is_test_cell else cell.source
        node = from_dict(cell.raw | {"source": source})
        columns = {"source": source, "locked": is_locked(node), "checksum": compute_checksum(node)}
        rows[api.SourceCell, cell.label] = columns | {"cell_type": cell.kind}
        if cell.role == "answer":
            rows[api.SolutionCell, cell.label] = {}
        if cell.points is not None:
            cell_class = api.TaskCell if metadata.get("task") else api.GradeCell
            rows[cell_class, cell.label] = {"max_score": cell.points, "cell_type": cell.kind}
    return rows


def _rescale_scores(session: Session, cell: api.GradeCell | api.TaskCell, points: float) -> list[str]:
    """Scale the scores of `cell` to a maximum of `points`, and return messages for the instructor.

    A manual score of 0 out of 0 cannot be scaled, so it is cleared for marking again.
    """
    grades = session.query(api.Grade).filter_by(cell_id=cell.id).all()
    if cell.max_score:
        rescale_rubric(session, cell.id, points / cell.max_score)
    marked_count = sum(grade.manual_score is not None for grade in grades)
    for grade in grades:
        old_score = compute_score(grade.auto_score, grade.manual_score, grade.extra_credit)
        for column in ("auto_score", "manual_score"):
            if cell.max_score and (score := getattr(grade, column)):
                setattr(grade, column, round(score * points / cell.max_score, 4))
        if (new_score := compute_score(grade.auto_score, grade.manual_score, grade.extra_credit)) != old_score:
            log_score_change(session, grade.id, old_score, new_score, "proxlab build", "The points changed.")
        if not cell.max_score and grade.manual_score == 0:
            grade.manual_score = None
            grade.needs_manual_grade = grade.auto_score is None
    change = f"'{cell.name}' went from {cell.max_score:g} to {points:g} points"
    return [f"{change}, and its marks ({marked_count}) were rescaled."] if marked_count else []


def _delete_cell(session: Session, row: api.BaseCell | api.SourceCell) -> None:
    """Delete the cell `row` with its grades and comments. Raise UserError if a marker entered any of them."""
    grades = session.query(api.Grade).filter_by(cell_id=row.id).all()
    comments = session.query(api.Comment).filter_by(cell_id=row.id).all()
    has_marks = any(grade.manual_score is not None or grade.extra_credit for grade in grades)
    if has_marks or any(comment.manual_comment for comment in comments):
        raise UserError(f"The cell '{row.name}' has marks or comments that would be lost. Put it back, or clear them.")
    for obsolete_row in [*grades, *comments, row]:
        session.delete(obsolete_row)
