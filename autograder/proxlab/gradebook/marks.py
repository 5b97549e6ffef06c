"""Students' grades and comments in nbgrader's tables. Automatic grading never changes a manual score."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sql
from nbgrader import api
from sqlalchemy.orm import Session

from proxlab.gradebook.cells import get_cell_id
from proxlab.gradebook.grades import Mark, ScoreChange, compute_score
from proxlab.gradebook.rubrics import get_marked_version, load_rubric, save_marked_cells, set_marked_version
from proxlab.gradebook.scores import log_score_change
from proxlab.gradebook.tables import (
    COMMENTS,
    GRADES,
    MARKINGS,
    NOTEBOOKS,
    STUDENT_PARAMETER,
    STUDENTS,
    SUBMISSIONS,
    fetch_student_rows,
)
from proxlab.gradebook.versions import Versions, hash_answer_version
from proxlab.models import Cell, SubmissionResult
from proxlab.status import RunStatus

# Automatic comments that formgrader displays. They are never read back.
CHANGED_COMMENT = "This answer has changed since it was marked."
NO_RESPONSE_COMMENT = "No response."
GRADER_AUTHOR = "proxlab grade"  # the author of a change to an automatic score
SCORE_TOLERANCE = 0.011
STUDENT_QUERY = sql.select(STUDENTS).where(STUDENTS.c.id == STUDENT_PARAMETER)


class StoredSubmission(NamedTuple):
    """A student's submission in the gradebook."""

    marks: dict[str, Mark]
    id: str
    timestamp: datetime | None
    penalties: dict[str, float | None]  # by the key of each submitted notebook
    lacks_rows: bool  # a cell has been added to the assignment since


def is_pending(auto_score: float | None, manual_score: float | None, is_reopened: bool | None, points: float) -> bool:
    """Return whether a cell needs a marker: it has no score, `is_reopened`, or `manual_score` exceeds `points`.

    A manual score above `points` was given when the cell had more points.
    """
    return auto_score is manual_score is None or bool(is_reopened) or (manual_score or 0) > points + SCORE_TOLERANCE


class MarkStore:
    """Access to the grades and comments of one assignment's notebooks."""

    def __init__(self, session: Session, notebooks: list[api.Notebook]) -> None:
        self.session = session
        self.notebook = notebooks[0]
        self.graded_cell_ids: dict[str, dict[str, str]] = {}  # by notebook key and cell key
        self.commented_cell_ids: dict[str, dict[str, str]] = {}
        self.points: dict[str, float] = {}
        self._load_rubric = cache(partial(load_rubric, session))
        for notebook in notebooks:
            graded_cells = [*notebook.grade_cells, *notebook.task_cells]
            commented_cells = [*notebook.solution_cells, *notebook.task_cells]
            self.graded_cell_ids[notebook.id] = {cell.id: get_cell_id(notebook, cell.name) for cell in graded_cells}
            self.commented_cell_ids[notebook.id] = {
                cell.id: get_cell_id(notebook, cell.name) for cell in commented_cells
            }
            self.points |= {get_cell_id(notebook, cell.name): cell.max_score for cell in graded_cells}
        self.cell_ids = {
            key: cell_id
            for cell_ids in [*self.graded_cell_ids.values(), *self.commented_cell_ids.values()]
            for key, cell_id in cell_ids.items()
        }
        self._prepare_queries()

    def find_student(self, grade_id: str) -> str | None:
        """Return the id of the student who owns `grade_id`, or None if it is not a grade of this assignment."""
        grade = self.session.get(api.Grade, grade_id)
        return grade.student.id if grade and grade.notebook.notebook_id in self.graded_cell_ids else None

    def read_submission(self, student_id: str) -> StoredSubmission | None:
        """Return the stored submission of `student_id`, or None if none has been graded."""
        notebooks = fetch_student_rows(self.session, self._notebook_query, student_id)
        first_notebook = next((notebook for notebook in notebooks if notebook.notebook_id == self.notebook.id), None)
        if not first_notebook:
            return None
        grades = self._fetch_rows_by_cell(self._grade_query, student_id)
        comments = self._fetch_rows_by_cell(self._comment_query, student_id)
        lacks_rows = len(grades) < len(self.points) or len(comments) < sum(map(len, self.commented_cell_ids.values()))
        marks = {}
        for cell_id in self.points:
            if cell_id in grades:
                marks[cell_id] = self._create_mark(cell_id, grades[cell_id], cell_id in comments)
            else:
                marks[cell_id] = Mark(is_pending=True)
        for cell_id, comment in comments.items():
            marks.setdefault(cell_id, Mark()).comment = comment.manual_comment
        penalties = {notebook.id: notebook.late_submission_penalty for notebook in [first_notebook, *notebooks]}
        return StoredSubmission(marks, first_notebook.assignment_id, first_notebook.timestamp, penalties, lacks_rows)

    def _fetch_rows_by_cell(self, query: sql.Select, student_id: str) -> dict[str, sql.Row]:
        return {self.cell_ids[row.cell_id]: row for row in fetch_student_rows(self.session, query, student_id)}

    def add_missing_rows(self, student_id: str) -> None:
        """Insert a grade and a comment for each cell that was added after `student_id` was graded."""
        if submission := self._find_submission(student_id):
            self._get_or_create_entries(submission)

    def set_timestamp(self, stored_submission: StoredSubmission, timestamp: datetime | None) -> None:
        if timestamp != stored_submission.timestamp:
            self.session.execute(sql.update(SUBMISSIONS).filter_by(id=stored_submission.id).values(timestamp=timestamp))

    def set_penalty(self, stored_submission: StoredSubmission, penalty: float | None) -> None:
        """Store `penalty` in the first notebook of `stored_submission`.

        Clear the other notebooks' penalties, which nbgrader may have set and adds to the total.
        """
        for index, (key, old_penalty) in enumerate(stored_submission.penalties.items()):
            new_penalty = penalty if index == 0 and penalty else None
            if new_penalty != old_penalty:
                update = sql.update(NOTEBOOKS).filter_by(id=key)
                self.session.execute(update.values(late_submission_penalty=new_penalty))

    def write_result(
        self,
        student_id: str,
        result: SubmissionResult,
        old_versions: Versions,
        versions: Versions,
        load_old_cells: Callable[[str], list[Cell]],
    ) -> list[ScoreChange]:
        """Record `result` for `student_id`, reopen marks of changed answers, and return the automatic score changes.

        `old_versions` are those of the previous result. `load_old_cells` returns that result's cells for a cell id.
        """
        if not fetch_student_rows(self.session, STUDENT_QUERY, student_id):
            self.session.add(api.Student(id=student_id))
        submission = self._find_submission(student_id)
        if not result.is_completed:
            if submission and result.status is not RunStatus.ERROR:  # the scores were of a removed file
                for grade in self._get_or_create_rows(api.Grade, self.graded_cell_ids, submission).values():
                    self._set_auto_score(grade, None)
                    grade.needs_manual_grade |= grade.manual_score is None
            return []
        grades, comments = self._get_or_create_entries(submission or self._create_submission(student_id))
        old_versions = versions | old_versions
        score_changes = []
        for cell_id, grade in grades.items():
            exercise = result.exercises.get(cell_id)
            if grade.manual_score is not None:
                self._reopen_changed_answer(grade, cell_id, old_versions, versions, load_old_cells)
            elif exercise and exercise.review_reason:
                # A review remains valid only if the marker accepted this exact result.
                hold_key = f"{cell_id}/held"
                is_same_hold = grade.auto_score is not None and old_versions[hold_key] == versions[hold_key]
                grade.needs_manual_grade = grade.needs_manual_grade or not is_same_hold
            else:
                grade.needs_manual_grade = not exercise and result.answer_digests.get(cell_id, "a task") is not None
            if exercise:
                if grade.auto_score is not None and abs(grade.auto_score - exercise.score) > SCORE_TOLERANCE:
                    score_changes.append(
                        ScoreChange(student_id, cell_id, grade.auto_score, exercise.score, grade.manual_score)
                    )
                self._set_auto_score(grade, exercise.score)
            elif cell_id in result.answer_digests:
                is_blank = not result.answer_digests[cell_id]
                self._set_auto_score(grade, 0 if is_blank else None)
                if grade.manual_score is not None and grade.needs_manual_grade:
                    comments[cell_id].auto_comment = CHANGED_COMMENT
                else:
                    comments[cell_id].auto_comment = NO_RESPONSE_COMMENT if is_blank else None
        return score_changes

    def _reopen_changed_answer(
        self,
        grade: api.Grade,
        cell_id: str,
        old_versions: Versions,
        versions: Versions,
        load_old_cells: Callable[[str], list[Cell]],
    ) -> None:
        """Reopen the manual score in `grade` if and only if the answer in `versions` differs from the marked one."""
        reopened_version = get_marked_version(self.session, grade.id) if grade.needs_manual_grade else None
        marked_version = hash_answer_version(old_versions, cell_id) if reopened_version is None else reopened_version
        grade.needs_manual_grade = marked_version != hash_answer_version(versions, cell_id)
        if grade.needs_manual_grade and reopened_version is None:
            save_marked_cells(self.session, grade.id, load_old_cells(cell_id))
        set_marked_version(self.session, grade.id, marked_version if grade.needs_manual_grade else None)

    def _set_auto_score(self, grade: api.Grade, auto_score: float | None) -> None:
        """Set `auto_score`, and log it if it replaces a score that counted."""
        if grade.manual_score is None and grade.auto_score not in (None, auto_score):
            old_score = compute_score(grade.auto_score, None, grade.extra_credit)
            new_score = compute_score(auto_score, None, grade.extra_credit)
            log_score_change(self.session, grade.id, old_score, new_score, GRADER_AUTHOR)
        grade.auto_score = auto_score

    def _create_mark(self, cell_id: str, row: sql.Row, has_comment: bool) -> Mark:
        """Return the mark of `cell_id` in `row`. `has_comment` is false only for an exercise."""
        is_reopened = row.needs_manual_grade and (not has_comment or row.marked_version is not None)
        mark = Mark(row.auto_score, row.manual_score, row.extra_credit, reason=row.reason)
        mark.is_pending = is_pending(row.auto_score, row.manual_score, is_reopened, self.points[cell_id])
        if row.chosen is not None and row.manual_score is not None:
            rubric = self._load_rubric(row.cell_id) or []
            mark.items = [item for item in rubric if item.id in row.chosen]
            is_by_rubric = mark.items or not row.manual_score
            if is_by_rubric and row.manual_score < self.points[cell_id]:
                mark.missed_items = [item for item in rubric if item.points > 0 and item.id not in row.chosen]
        return mark

    def _prepare_queries(self) -> None:
        """Build the per-student queries. They list the notebook and cell keys in order to use nbgrader's indexes."""

        def select_for_student(*columns: sql.ColumnElement | sql.Table) -> sql.Select:
            query = sql.select(*columns).select_from(SUBMISSIONS.join(NOTEBOOKS))
            query = query.where(SUBMISSIONS.c.assignment_id == self.notebook.assignment_id)
            return query.where(
                SUBMISSIONS.c.student_id == STUDENT_PARAMETER,
                _build_in_clause(NOTEBOOKS.c.notebook_id, self.graded_cell_ids),
            )

        def select_for_cells(
            table: sql.Table, cell_ids_by_notebook: dict[str, dict[str, str]], *columns: str
        ) -> sql.Select:
            query = select_for_student(*table.c["cell_id", *columns]).join(table, table.c.notebook_id == NOTEBOOKS.c.id)
            cell_keys = [key for cell_ids in cell_ids_by_notebook.values() for key in cell_ids]
            return query.where(_build_in_clause(table.c.cell_id, cell_keys))

        self._notebook_query = select_for_student(NOTEBOOKS, SUBMISSIONS.c.timestamp)
        grade_columns = ("auto_score", "manual_score", "extra_credit", "needs_manual_grade")
        grade_query = select_for_cells(GRADES, self.graded_cell_ids, *grade_columns)
        grade_query = grade_query.add_columns(*MARKINGS.c["chosen", "marked_version", "reason"])
        self._grade_query = grade_query.outerjoin(MARKINGS, MARKINGS.c.grade == GRADES.c.id)
        self._comment_query = select_for_cells(COMMENTS, self.commented_cell_ids, "manual_comment")

    def _find_submission(self, student_id: str) -> api.SubmittedNotebook | None:
        """Return the submission of the first notebook by `student_id`, or None."""
        keys = [
            notebook.id
            for notebook in fetch_student_rows(self.session, self._notebook_query, student_id)
            if notebook.notebook_id == self.notebook.id
        ]
        return self.session.get(api.SubmittedNotebook, keys[0]) if keys else None

    def _get_or_create_entries(
        self, submission: api.SubmittedNotebook
    ) -> tuple[dict[str, api.Grade], dict[str, api.Comment]]:
        """Return the grades and the comments of `submission` by cell id, creating missing rows."""
        grades = self._get_or_create_rows(api.Grade, self.graded_cell_ids, submission)
        comments = self._get_or_create_rows(api.Comment, self.commented_cell_ids, submission)
        return grades, comments

    def _create_submission(self, student_id: str) -> api.SubmittedNotebook:
        """Insert and return a submission of the first notebook for `student_id`."""
        key = {"assignment_id": self.notebook.assignment_id, "student_id": student_id}
        assignment = self.session.query(api.SubmittedAssignment).filter_by(**key).one_or_none()
        submission = api.SubmittedNotebook(
            id=api.new_uuid(), notebook_id=self.notebook.id, assignment=assignment or api.SubmittedAssignment(**key)
        )
        self.session.add(submission)
        return submission

    def _get_or_create_rows(
        self,
        model: type[api.Grade | api.Comment],
        cell_ids_by_notebook: dict[str, dict[str, str]],
        first_notebook: api.SubmittedNotebook,
    ) -> dict[str, Any]:
        """Return a row of `model` by cell id for each cell in `cell_ids_by_notebook`, creating missing rows.

        The query lists the cell keys in order to use nbgrader's index.
        """
        rows: dict[str, Any] = {}
        for notebook_key, cell_ids in cell_ids_by_notebook.items():
            if notebook_key == self.notebook.id:
                key = first_notebook.id
            else:
                key = self._get_or_create_sibling(first_notebook, notebook_key).id
            query = self.session.query(model).filter(model.cell_id.in_(cell_ids), model.notebook_id == key)
            existing_rows = {row.cell_id: row for row in query}
            rows |= {
                cell_id: existing_rows.get(cell_key) or model(cell_id=cell_key, notebook_id=key)
                for cell_key, cell_id in cell_ids.items()
            }
        self.session.add_all(rows.values())
        return rows

    def _get_or_create_sibling(self, first_notebook: api.SubmittedNotebook, notebook_key: str) -> api.SubmittedNotebook:
        """Return the submission of `notebook_key` by the student who submitted `first_notebook`."""
        assignment = first_notebook.assignment
        sibling = next((notebook for notebook in assignment.notebooks if notebook.notebook_id == notebook_key), None)
        sibling = sibling or api.SubmittedNotebook(id=api.new_uuid(), notebook_id=notebook_key, assignment=assignment)
        self.session.add(sibling)
        return sibling


def _build_in_clause(column: sql.Column, keys: Iterable[str]) -> sql.ColumnElement[bool]:
    """Return `column IN keys` with literals, since a plain list would be expanded on every execution."""
    return column.in_([sql.literal(key) for key in keys])
