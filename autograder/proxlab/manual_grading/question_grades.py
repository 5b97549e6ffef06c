"""One question's rubric and its grades across the class, read from the gradebook and written to it."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sql
from msgspec.structs import replace
from nbgrader import api
from sqlalchemy.orm import Session

from proxlab.course.mark_scheme import RubricItem
from proxlab.exceptions import UserError
from proxlab.gradebook.grades import sum_items
from proxlab.gradebook.marks import CHANGED_COMMENT, NO_RESPONSE_COMMENT, is_pending
from proxlab.gradebook.rubrics import load_rubric, save_rubric
from proxlab.gradebook.scores import reopen_grade, set_reason, settle_grade, write_manual_score
from proxlab.gradebook.tables import COMMENTS, GRADES, MARKINGS, NOTEBOOKS, SUBMISSIONS, upsert_row
from proxlab.manual_grading.protocol import Decision
from proxlab.manual_grading.questions import GradedQuestion

EXTERNAL_MARKER = "formgrader"  # the marker of any manual score that was not entered here
SCORE_TOLERANCE = 0.005
MAX_ITEM_LENGTH = 1000  # characters


class GradeRow(NamedTuple):
    id: str  # of nbgrader's grade
    student_id: str
    decision: Decision
    auto_score: float | None
    manual_score: float | None
    extra_credit: float | None
    marker: str | None  # None if no person has decided
    reason: str | None
    comment_id: str | None

    @property
    def score(self) -> float | None:
        """The score without extra credit."""
        return self.auto_score if self.manual_score is None else self.manual_score


class QuestionGrades:
    def __init__(self, session: Session, question: GradedQuestion) -> None:
        self.session, self.question = session, question
        max_scores = (
            session.scalar(sql.select(cell_type.max_score).where(cell_type.id == question.cell_key))
            for cell_type in (api.GradeCell, api.TaskCell)
        )
        self.max_score: float = next(filter(None, max_scores), 0)
        stored_rubric = load_rubric(session, question.cell_key)
        self.rubric = question.guide_items if stored_rubric is None else stored_rubric

    def list_rows(self, student_ids: Collection[str] | None = None) -> list[GradeRow]:
        """Return the grades of `student_ids`, or of the whole class."""
        return self._select_rows(sql.true() if student_ids is None else SUBMISSIONS.c.student_id.in_(student_ids))

    def list_manual_rows(self, held_student_ids: Collection[str]) -> list[GradeRow]:
        """Return the grades of an exercise that a person has decided or must decide, or of `held_student_ids`."""
        is_decided = GRADES.c.manual_score.is_not(None) | MARKINGS.c.marker.is_not(None)
        is_held = SUBMISSIONS.c.student_id.in_(held_student_ids)
        return self._select_rows(is_decided | is_held | GRADES.c.needs_manual_grade)

    def sum_items(self, item_ids: Collection[str]) -> float:
        return sum_items([item for item in self.rubric if item.id in item_ids], self.max_score)

    def drop_removed_items(self, decision: Decision) -> Decision:
        return replace(decision, item_ids=decision.item_ids & {item.id for item in self.rubric})

    def validate_change(self, before: Decision, after: Decision) -> None:
        """Raise UserError if `after` chooses a removed item, or adjusts the score out of range."""
        if after.item_ids - before.item_ids - {item.id for item in self.rubric}:
            raise UserError("Another marker has removed one of these items.")
        score = self.sum_items(after.item_ids) + after.adjustment
        is_adjusted = after.adjustment != before.adjustment and not after.is_automatic
        if is_adjusted and not -SCORE_TOLERANCE <= score <= self.max_score + SCORE_TOLERANCE:
            raise UserError(f"With that adjustment the score would be {score:g} of {self.max_score:g}.")

    def save_decision(self, row: GradeRow, decision: Decision, marker: str) -> None:
        """Store the comment of `decision` in `row`, and its score if that differs. See `write_score`."""
        comment_update = sql.update(COMMENTS).filter_by(id=row.comment_id)
        self.session.execute(comment_update.values(manual_comment=decision.comment or None))
        if decision.without_comment == row.decision.without_comment or not (decision.is_final or row.decision.is_final):
            return
        if self._compute_manual_score(decision) != row.manual_score and not row.extra_credit:
            set_reason(self.session, row.id, None)  # it explained the previous score
        self.write_score(row, decision, marker)

    def write_score(self, row: GradeRow, decision: Decision, marker: str, reason: str | None = None) -> None:
        """Settle `row` with `decision`, and log the change with `marker` and `reason`.

        A `decision` that is not final removes the manual score. The answer then returns to the markers if it is an
        exercise or has no automatic score.
        """
        if decision.is_automatic and row.auto_score is None:
            raise UserError("This answer has no automatic score.")
        self._store_decision(row, decision, marker if decision.is_final else None, marker, reason)
        settle_grade(self.session, row.id)
        if not decision.is_final and (self.question.is_exercise or row.auto_score is None):
            reopen_grade(self.session, row.id)
        if decision.is_final and self.rubric:
            save_rubric(self.session, self.question.cell_key, self.rubric)
        if not self.question.is_exercise:
            auto_comment = None if row.auto_score is None else NO_RESPONSE_COMMENT
            comment_update = sql.update(COMMENTS).filter_by(id=row.comment_id, auto_comment=CHANGED_COMMENT)
            self.session.execute(comment_update.values(auto_comment=auto_comment))

    def change_item(self, before: RubricItem | None, after: RubricItem | None, marker: str) -> None:
        """Replace `before` with `after` in the rubric, idempotently, and rescore every answer that has the item."""
        if after and not self._is_valid_item(after):
            raise UserError(
                f"An item needs up to {MAX_ITEM_LENGTH:,} characters, "
                f"and points from -{self.max_score:g} to {self.max_score:g}."
            )
        item_ids = {item.id for item in (before, after) if item}
        current_item = next((item for item in self.rubric if item.id in item_ids), None)
        if current_item == after:
            return
        if current_item != before:
            raise UserError("Another marker has changed this item meanwhile.")
        affected_rows = [row for row in self.list_rows() if item_ids & row.decision.item_ids]
        items = [after if item == before else item for item in self.rubric] if before else [*self.rubric, after]
        self.rubric = [item for item in items if item]
        save_rubric(self.session, self.question.cell_key, self.rubric)
        for row in affected_rows:
            decision = replace(self.drop_removed_items(row.decision), is_final=True)
            self._store_decision(row, decision, row.marker, marker, "A rubric item was changed.")

    def _is_valid_item(self, item: RubricItem) -> bool:
        has_valid_text = bool(item.description.strip()) and len(item.description) <= MAX_ITEM_LENGTH
        return has_valid_text and abs(item.points) <= self.max_score

    def _store_decision(
        self, row: GradeRow, decision: Decision, marker: str | None, author: str, reason: str | None
    ) -> None:
        """Write the score and items of `decision`, which `marker` made. `author` and `reason` go into the log."""
        manual_score = self._compute_manual_score(decision)
        write_manual_score(self.session, row.id, manual_score, row.extra_credit, author, reason)
        values: dict[str, object] = {"chosen": None, "adjustment": None, "marker": marker}
        if manual_score is not None:
            values |= {"chosen": sorted(decision.item_ids), "adjustment": decision.adjustment}
        upsert_row(self.session, MARKINGS, {"grade": row.id}, values)

    def _compute_manual_score(self, decision: Decision) -> float | None:
        if decision.is_automatic or not decision.is_final:
            return None
        return self._compute_total(decision.item_ids, decision.adjustment)

    def _compute_total(self, item_ids: Collection[str], adjustment: float) -> float:
        return round(min(max(self.sum_items(item_ids) + adjustment, 0), self.max_score), 4)

    def _select_rows(self, condition: sql.ColumnElement[bool]) -> list[GradeRow]:
        is_same_notebook = COMMENTS.c.notebook_id == GRADES.c.notebook_id
        query = (
            sql.select(
                *GRADES.c["id", "auto_score", "manual_score", "extra_credit", "needs_manual_grade"],
                SUBMISSIONS.c.student_id,
                *COMMENTS.c["id", "manual_comment"],
                *MARKINGS.c["chosen", "adjustment", "marker", "marked_version", "reason"],
            )
            .select_from(GRADES.join(NOTEBOOKS).join(SUBMISSIONS))
            .outerjoin(COMMENTS, is_same_notebook & (COMMENTS.c.cell_id == self.question.comment_cell_key))
            .outerjoin(MARKINGS, MARKINGS.c.grade == GRADES.c.id)
            .where(GRADES.c.cell_id == self.question.cell_key, condition)
        )
        return [self._create_row(columns) for columns in self.session.execute(query).all()]

    def _create_row(self, columns: sql.Row) -> GradeRow:
        """Convert `columns`. Points that the items do not explain, as after formgrader, become the adjustment."""
        grade_id, auto_score, manual_score, extra_credit, needs_manual_grade, student_id, comment_id = columns[:7]
        comment, stored_item_ids, adjustment, marker, marked_version, reason = columns[7:]
        is_reopened = needs_manual_grade and (self.question.is_exercise or marked_version is not None)
        is_final = not is_pending(auto_score, manual_score, is_reopened, self.max_score)
        if manual_score is None:
            decision = Decision(frozenset(), auto_score or 0, comment or "", is_final, is_automatic=is_final)
            marker = marker if is_final else None
        else:
            item_ids = frozenset(item.id for item in self.rubric if item.id in (stored_item_ids or ()))
            if abs(self._compute_total(item_ids, adjustment or 0) - manual_score) > SCORE_TOLERANCE:
                adjustment = round(manual_score - self.sum_items(item_ids), 4)
                marker = None
            decision = Decision(item_ids, adjustment or 0, comment or "", is_final)
            marker = marker or EXTERNAL_MARKER
        return GradeRow(
            grade_id, student_id, decision, auto_score, manual_score, extra_credit, marker, reason, comment_id
        )
