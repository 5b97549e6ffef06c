"""A marker's actions on the assignment `toy`, through the service of `proxlab mark` and without a browser."""

from contextlib import contextmanager

from msgspec.structs import replace

from proxlab.course.directory import Course
from proxlab.gradebook.repository import read_assignment
from proxlab.manual_grading.protocol import (
    ChangeItemRequest,
    Decision,
    OpenAnswerRequest,
    OverrideRequest,
    SaveDecisionRequest,
    StudentRequest,
)
from proxlab.manual_grading.question_grades import QuestionGrades
from proxlab.manual_grading.service import ManualGradingService

SENDER = {"marker": "marker-1", "client_id": "client-1"}


@contextmanager
def open_service(course_directory):
    course = Course(course_directory)
    with read_assignment(course, course.load_release("toy")) as repository:
        yield ManualGradingService(repository)


def load_grades(service, question_id):
    return QuestionGrades(service.session, service.questions[question_id])


def save_decision(course_directory, question_id, student_id, create_decision):
    """Open the answer of `student_id`, and save the result of `create_decision(answer, rubric)` for that student."""
    with open_service(course_directory) as service:
        grades = load_grades(service, question_id)
        [row] = grades.list_rows([student_id])
        fields = SENDER | {"question_id": question_id}
        answer = service.handle_request(OpenAnswerRequest(row.id, **fields))["answer"]
        assert answer and answer["id"] == row.id, f"The tab '{question_id}' does not list {student_id}."
        decision = replace(create_decision(answer, grades.rubric), is_final=True)
        service.handle_request(SaveDecisionRequest([row.id], answer["key"], answer["decision"], decision, **fields))


def choose_rubric_items(course_directory, question_id, student_id, indexes):
    def create_decision(answer, rubric):
        return Decision(frozenset(rubric[index].id for index in indexes))

    save_decision(course_directory, question_id, student_id, create_decision)


def keep_mark(course_directory, question_id, student_id):
    """Do what the key K does."""
    save_decision(course_directory, question_id, student_id, lambda answer, rubric: answer["keep_decision"])


def set_item_points(course_directory, question_id, index, points):
    with open_service(course_directory) as service:
        item = load_grades(service, question_id).rubric[index]
        service.handle_request(ChangeItemRequest(item, replace(item, points=points), question_id=question_id, **SENDER))


def override_score(course_directory, question_id, student_id, reason="A regrade.", **changes):
    """Apply `changes`: `score`, `extra_credit` or `withdraws_override`."""
    with open_service(course_directory) as service:
        student_view = service.handle_request(StudentRequest(student_id, **SENDER))
        version = student_view["versions"][question_id]
        service.handle_request(
            OverrideRequest(student_view["student_id"], question_id, version, reason, **changes, **SENDER)
        )
