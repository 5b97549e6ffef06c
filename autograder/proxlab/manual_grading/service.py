"""Handles the page's requests. Each is one transaction, and a write applies only to the state that its marker saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proxlab.exceptions import UserError
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.manual_grading import leases, views
from proxlab.manual_grading.answers import AnswerIndex
from proxlab.manual_grading.overrides import apply_override, load_student_score
from proxlab.manual_grading.protocol import (
    ApiRequest,
    ChangeItemRequest,
    Decision,
    OpenAnswerRequest,
    OverrideRequest,
    OverviewRequest,
    ProgressRequest,
    QuestionRequest,
    ReleaseLeaseRequest,
    SaveDecisionRequest,
    SearchRequest,
    StudentRequest,
)
from proxlab.manual_grading.question_grades import GradeRow, QuestionGrades
from proxlab.manual_grading.questions import GradedQuestion, load_questions
from proxlab.manual_grading.students import list_students, search_students

JsonResponse = dict[str, Any]


class ManualGradingService:
    def __init__(self, repository: AssignmentRepository) -> None:
        self.repository, self.session = repository, repository.session
        self.all_questions = load_questions(repository)
        released_questions = [
            question for question in self.all_questions.values() if question.id in repository.release.cells_by_graded_id
        ]
        released_questions.sort(key=lambda question: question.is_exercise)
        self.questions = {question.id: question for question in released_questions}  # those that have a tab
        self.answer_index = AnswerIndex(repository, released_questions)
        self.answer_index.refresh_answers()

    def handle_request(self, request: ApiRequest) -> JsonResponse:
        """Return the response to `request`, or raise UserError and change nothing."""
        match request:
            case SearchRequest():
                return {"html": views.render_search_results(search_students(self.repository, request.query))}
            case StudentRequest():
                return self._describe_student(request.student_id)
            case OverrideRequest():
                with self._open_transaction():
                    apply_override(self.repository, _get_question(self.all_questions, request.question_id), request)
                return self._describe_student(request.student_id)
        with self._open_transaction():
            self.answer_index.refresh_answers()
            leases.renew_lease(self.session, request.client_id)
            grades = QuestionGrades(self.session, _get_question(self.questions, request.question_id))
            response = self._handle_question_request(grades, request)
        return response | views.describe_rubric(grades)

    def _handle_question_request(self, grades: QuestionGrades, request: QuestionRequest) -> JsonResponse:
        match request:
            case OpenAnswerRequest():
                return self._open_answer(grades, request)
            case SaveDecisionRequest():
                return self._save_decision(grades, request)
            case ProgressRequest():
                progress = {
                    question_id: views.describe_progress(self._list_rows(QuestionGrades(self.session, question)))
                    for question_id, question in self.questions.items()
                }
                return {"progress": progress}
            case OverviewRequest():
                answers = self.answer_index.by_question[request.question_id]
                groups = self._group_rows(grades)
                return {"html": views.render_overview(self.repository, grades, groups, answers, request.shows_names)}
            case ChangeItemRequest():
                grades.change_item(request.before, request.after, request.marker)
            case ReleaseLeaseRequest():
                leases.set_lease(self.session, request.client_id, request.marker, grades.question.cell_key, None)
        return {}

    @contextmanager
    def _open_transaction(self) -> Iterator[None]:
        try:
            leases.delete_expired_leases(self.session)  # a first write takes SQLite's lock, so later reads stay valid
            yield
            self.session.commit()
        finally:
            self.session.rollback()

    def _list_rows(self, grades: QuestionGrades) -> list[GradeRow]:
        """Return the rows of `grades` that its tab lists."""
        answers = self.answer_index.by_question[grades.question.id]
        if grades.question.is_exercise:
            held_student_ids = [student_id for student_id, answer in answers.items() if answer.requires_review]
            rows = grades.list_manual_rows(held_student_ids)
        else:
            rows = grades.list_rows()
        return [row for row in rows if row.student_id in answers]

    def _group_rows(self, grades: QuestionGrades) -> list[list[GradeRow]]:
        """Group the identical answers in `grades` by decision, in an order that does not reveal their authors."""
        answers = self.answer_index.by_question[grades.question.id]
        groups: dict[tuple[str, Decision], list[GradeRow]] = {}
        for row in sorted(self._list_rows(grades), key=lambda row: (answers[row.student_id].key, row.id)):
            groups.setdefault((answers[row.student_id].key, row.decision), []).append(row)
        return list(groups.values())

    def _open_answer(self, grades: QuestionGrades, request: OpenAnswerRequest) -> JsonResponse:
        answers = self.answer_index.by_question[request.question_id]
        cell_key = grades.question.cell_key
        rows = self._list_rows(grades)
        lease_holders = leases.get_lease_holders(self.session, cell_key, request.client_id)
        opened_row = next((row for row in rows if row.id == request.grade_id), None)
        if not opened_row:
            pending_rows = {answers[row.student_id].key: row for row in rows if not row.decision.is_final}
            if free_keys := pending_rows.keys() - lease_holders.keys():
                opened_row = pending_rows[min(free_keys, key=lambda key: (key <= request.previous_key, key))]
        answer_key = answers[opened_row.student_id].key if opened_row else None
        leases.set_lease(self.session, request.client_id, request.marker, cell_key, answer_key)
        response: JsonResponse = {"answer": None, "progress": {request.question_id: views.describe_progress(rows)}}
        if opened_row and answer_key:
            identical_rows = [row for row in rows if answers[row.student_id].key == answer_key]
            lease_holder = lease_holders.get(answer_key)
            description = views.describe_answer(
                self.repository, grades, opened_row, identical_rows, lease_holder, request.shows_names
            )
            response["answer"] = {"key": answer_key} | description
        return response

    def _save_decision(self, grades: QuestionGrades, request: SaveDecisionRequest) -> JsonResponse:
        answers = self.answer_index.by_question[request.question_id]
        student_ids = [student_id for student_id, answer in answers.items() if answer.key == request.answer_key]
        rows = {row.id: row for row in grades.list_rows(student_ids) if row.id in request.grade_ids}
        if not (first_row := rows.get(request.grade_ids[0])):
            raise UserError("The answer has changed since you opened it.")
        before, after = map(grades.drop_removed_items, (request.before, request.after))
        if not first_row.decision.merge_change(before, after):
            raise UserError(f"The mark was changed meanwhile, by {first_row.marker or 'another marker'}.")
        grades.validate_change(request.before, request.after)
        for row in rows.values():
            if decision := row.decision.merge_change(before, after):
                grades.save_decision(row, decision, request.marker)
        [saved_row] = grades.list_rows([first_row.student_id])
        return {"decision": saved_row.decision, "score": saved_row.score}

    def _describe_student(self, student_id: str) -> JsonResponse:
        self.session.expire_all()  # other commands may have changed due dates, or closed the assignment
        repository = AssignmentRepository(self.repository.course, self.repository.release, self.session)
        if not list_students(repository, [student_id]):
            raise UserError(f"There is no student '{student_id}'.")
        submitter_id = repository.get_submitter_id(student_id)
        questions = self.all_questions.values()
        scores = [score for question in questions if (score := load_student_score(repository, question, submitter_id))]
        return {
            "student_id": submitter_id,
            "versions": {score.grades.question.id: score.version for score in scores},
            "html": views.render_student(repository, submitter_id, scores),
        }


def _get_question(questions: dict[str, GradedQuestion], question_id: str) -> GradedQuestion:
    if question_id not in questions:
        raise UserError(f"There is no question '{question_id}'.")
    return questions[question_id]
