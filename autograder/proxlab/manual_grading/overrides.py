"""One student's scores, and changes to them with a reason: overrides and extra credit."""

from typing import NamedTuple

from proxlab.exceptions import UserError
from proxlab.filesystem import compute_digest
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.scores import ScoreLogEntry, list_score_changes, set_reason, write_manual_score
from proxlab.gradebook.versions import hash_answer_version
from proxlab.manual_grading.protocol import Decision, OverrideRequest
from proxlab.manual_grading.question_grades import GradeRow, QuestionGrades
from proxlab.manual_grading.questions import GradedQuestion


class StudentScore(NamedTuple):
    grades: QuestionGrades
    row: GradeRow
    version: str  # a digest of the score and of the answer
    history: list[ScoreLogEntry]

    @property
    def underlying_decision(self) -> Decision:
        """What counts once the override is withdrawn: the rubric items, or else the automatic score, or nothing."""
        if item_ids := self.row.decision.item_ids:
            return Decision(item_ids, is_final=True)
        has_auto_score = self.row.auto_score is not None
        return Decision(is_final=has_auto_score, is_automatic=has_auto_score)

    @property
    def is_overridden(self) -> bool:
        decision = self.row.decision
        return self.row.manual_score is not None and bool(decision.adjustment or not decision.item_ids)


def load_student_score(
    repository: AssignmentRepository, question: GradedQuestion, student_id: str
) -> StudentScore | None:
    """Return the score of `student_id` for `question`, or None if none of their work has been graded."""
    grades = QuestionGrades(repository.session, question)
    if not (row := next(iter(grades.list_rows([student_id])), None)):
        return None
    answer_version = hash_answer_version(repository.results.get_column(student_id, "written") or {}, question.id)
    scores = [row.auto_score, row.manual_score, row.extra_credit, grades.max_score]
    version = compute_digest(answer_version, scores, row.decision.is_final, sorted(row.decision.item_ids), row.reason)
    return StudentScore(grades, row, version, list_score_changes(repository.session, row.id))


def apply_override(repository: AssignmentRepository, question: GradedQuestion, request: OverrideRequest) -> None:
    """Validate `request` and write it. Extra credit alone does not settle an answer that awaits a marker."""
    if not (current := load_student_score(repository, question, request.student_id)):
        raise UserError(f"No work of '{request.student_id}' has been graded.")
    if request.version != current.version:
        raise UserError("The score or the answer has changed since you opened it. Check it, and save again.")
    if not (reason := request.reason.strip()):
        raise UserError("A reason is required. The student reads it.")
    row, grades = current.row, current.grades
    if request.extra_credit not in (None, row.extra_credit or 0):
        max_extra_credit = sum(repository.points.values())
        if not 0 <= (request.extra_credit or 0) <= max_extra_credit:
            raise UserError(f"Extra credit must be from 0 to {max_extra_credit:g}, not {request.extra_credit:g}.")
        row = row._replace(extra_credit=request.extra_credit or None)

    if request.withdraws_override:
        if not current.is_overridden:
            raise UserError("This score has no override to withdraw.")
        grades.write_score(row, current.underlying_decision, request.marker, reason)
    elif request.score is not None:
        if not 0 <= request.score <= grades.max_score:
            raise UserError(
                f"The score must be from 0 to {grades.max_score:g}, not {request.score:g}. Give more as extra credit."
            )
        item_ids = row.decision.item_ids
        decision = Decision(item_ids, round(request.score - grades.sum_items(item_ids), 4), is_final=True)
        grades.write_score(row, decision, request.marker, reason)
    elif row != current.row or row.reason:
        write_manual_score(repository.session, row.id, row.manual_score, row.extra_credit, request.marker, reason)
    else:
        raise UserError("Enter a new score or extra credit.")
    is_unmarked = request.withdraws_override and not current.underlying_decision.is_final
    set_reason(repository.session, row.id, None if is_unmarked else reason)  # or else it would explain the next mark
