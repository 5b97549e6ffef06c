"""An in-memory index of each student's answer to each question, which follows the stored results."""

from collections.abc import Iterable
from typing import NamedTuple

from proxlab.filesystem import compute_digest
from proxlab.gradebook.excuses import get_excused_submitter_ids
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.manual_grading.questions import GradedQuestion
from proxlab.models import SubmissionResult
from proxlab.reports.cells import select_cells


class IndexedAnswer(NamedTuple):
    key: str  # equal for identical answers
    preview: str
    requires_review: bool  # the grader could not score it


class AnswerIndex:
    def __init__(self, repository: AssignmentRepository, questions: Iterable[GradedQuestion]) -> None:
        self.repository, self.questions = repository, list(questions)
        self.fingerprints: dict[str, str | None] = {}
        self.by_question: dict[str, dict[str, IndexedAnswer]] = {question.id: {} for question in self.questions}

    def refresh_answers(self) -> None:
        """Reindex the students whose result or excuse has changed since the last call. Excused ones are left out."""
        fingerprints = self.repository.results.get_fingerprints()
        for student_id in get_excused_submitter_ids(self.repository.session, self.repository.assignment_id):
            fingerprints.pop(student_id, None)
        for student_id in {student_id for student_id, _ in fingerprints.items() ^ self.fingerprints.items()}:
            result = self.repository.results.load_result(student_id) if student_id in fingerprints else None
            for question in self.questions:
                self.by_question[question.id].pop(student_id, None)
                if result and result.is_completed:
                    self.by_question[question.id][student_id] = self._index_answer(question, result)
        self.fingerprints = fingerprints

    def _index_answer(self, question: GradedQuestion, result: SubmissionResult) -> IndexedAnswer:
        release = self.repository.release
        if depends_on_notebook(question, result):
            key = compute_digest(result.work_digest, result.manual_versions.get(f"{question.id}/held"))
        elif exercise := result.exercises.get(question.id):
            key = compute_digest(result.work_digest, exercise.score)
        else:
            cells = select_cells(release, result, question.id)
            key = compute_digest([(cell.source.strip(), cell.images, cell.outputs, cell.rerun) for cell in cells])
        student_cells = result.select_student_cells(release.get_section_cell_ids(question.id))
        preview = " ".join(student_cells[-1].source[:300].split())[:90] if student_cells else ""
        return IndexedAnswer(key[:32], preview, question.id in result.review_ids)


def depends_on_notebook(question: GradedQuestion, result: SubmissionResult) -> bool:
    """Return True if the mark for `question` may depend on cells of `result` outside the answer."""
    return question.is_task or question.id in result.review_ids
