"""Renders the parts of the page. Whatever a student supplied goes through the templates' escaping and filters."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from proxlab.course.release import Release
from proxlab.filesystem import get_relative_name, walk_files
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import get_teams
from proxlab.gradebook.rubrics import load_marked_cells
from proxlab.manual_grading.answers import IndexedAnswer, depends_on_notebook
from proxlab.manual_grading.diffs import diff_sources, have_different_outputs
from proxlab.manual_grading.overrides import StudentScore
from proxlab.manual_grading.protocol import Decision
from proxlab.manual_grading.question_grades import SCORE_TOLERANCE, GradeRow, QuestionGrades
from proxlab.manual_grading.questions import GradedQuestion
from proxlab.manual_grading.students import StudentSummary, list_students
from proxlab.models import Cell, SubmissionResult
from proxlab.reports import markdown
from proxlab.reports.cells import select_cells
from proxlab.reports.environment import template_environment

NAME_ASSIGNMENT = re.compile(r"^(NAME|COLLABORATORS) *=", re.MULTILINE)  # in nbgrader's usual header
MAX_SEARCH_RESULTS = 20
_environment = template_environment.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader(f"proxlab.{name}") for name in ("manual_grading", "reports")])
)


def render_index(repository: AssignmentRepository, questions: Iterable[GradedQuestion], course_key: str) -> str:
    """Render the page. `course_key` separates this course's outbox from others in a browser's storage."""
    return _render_template(
        "index", assignment_id=repository.assignment_id, questions=list(questions), course_key=course_key
    )


def describe_rubric(grades: QuestionGrades) -> dict[str, Any]:
    """Return the items of `grades` with their HTML, and a warning if they do not add up to the question's points."""
    item_total = sum(item.points for item in grades.rubric if item.points > 0)
    warning = ""
    if abs(item_total - grades.max_score) > SCORE_TOLERANCE and (item_total or not grades.question.is_exercise):
        warning = f"The items add up to {item_total:g}, but the question is worth {grades.max_score:g}."
    rubric = [
        {"item": item, "html": str(markdown.render_markdown(item.description, html=False, inline=True))}
        for item in grades.rubric
    ]
    return {"rubric": rubric, "max_score": grades.max_score, "rubric_warning": warning}


def describe_progress(rows: list[GradeRow]) -> dict[str, Any]:
    """Return how many of `rows` are final, and each marker's count and mean."""
    scores_by_marker = defaultdict(list)
    for row in rows:
        if row.decision.is_final and row.marker:
            scores_by_marker[row.marker].append(row.score or 0)
    means = [
        (marker, len(scores), round(statistics.fmean(scores), 2)) for marker, scores in sorted(scores_by_marker.items())
    ]
    return {"final_count": sum(row.decision.is_final for row in rows), "total_count": len(rows), "means": means}


def describe_answer(
    repository: AssignmentRepository,
    grades: QuestionGrades,
    row: GradeRow,
    identical_rows: list[GradeRow],
    lease_holder: str | None,
    shows_names: bool,
) -> dict[str, Any]:
    """Return the answer of `row` as HTML, with its decision and those that the keys K and T would make.

    `identical_rows` have the same answer, and `lease_holder` is another marker who has it open.
    """
    question = grades.question
    result = repository.load_recorded_result(row.student_id)
    group = [row, *(other for other in identical_rows if other.decision == row.decision and other is not row)]
    student_cells = result.select_student_cells(repository.release.get_section_cell_ids(question.id))
    exercise = result.exercises.get(question.id)
    is_pending = not row.decision.is_final
    exceeds_max_score = is_pending and (row.score or 0) > grades.max_score
    is_reopened = is_pending and row.manual_score is not None and not exceeds_max_score
    marked_duplicate = None
    if is_pending and not (is_reopened and question.is_exercise):
        marked_duplicate = next((other for other in identical_rows if other.decision.is_final), None)
    old_cells = load_marked_cells(repository.session, row.id) if is_reopened else []
    shows_notebook = depends_on_notebook(question, result)
    answer_cells = select_cells(repository.release, result, question.id)
    other_cells = [cell for cell in result.cells if shows_notebook and cell.origin != "course"]
    html = _render_template(
        "answer",
        row=row,
        max_score=grades.max_score,
        group_size=len(group),
        students=list_students(repository, [member.student_id for member in group]).values() if shows_names else [],
        lease_holder=lease_holder,
        marked_duplicate=marked_duplicate,
        is_reopened=is_reopened,
        exceeds_max_score=exceeds_max_score,
        extra_credit=max(member.extra_credit or 0 for member in group),
        old_cells=old_cells,
        student_cells=student_cells,
        source_changes=list(diff_sources(old_cells, student_cells)) if old_cells else [],
        has_changed_outputs=bool(old_cells) and have_different_outputs(old_cells, student_cells),
        cells=sorted(answer_cells, key=lambda cell: cell.cell_id != question.id),
        other_cells=[
            cell
            for cell in other_cells
            if cell not in student_cells and (shows_names or not NAME_ASSIGNMENT.search(cell.source))
        ],
        notes=result.all_notes if shows_notebook else [],
        exercise=exercise,
        is_blank=question.id in result.answer_digests and not result.answer_digests[question.id],
    )
    automatic_decision = None
    if question.is_exercise and row.auto_score is not None:
        automatic_decision = Decision(adjustment=row.auto_score, is_final=True, is_automatic=True)
    kept_row = marked_duplicate or (row if is_reopened else None)
    return {
        "id": row.id,
        "grade_ids": [member.id for member in group],
        "html": html,
        "decision": row.decision,
        "score": row.score,
        "keep_decision": kept_row.decision if kept_row else automatic_decision,
        "keep_score": kept_row.score if kept_row else row.auto_score,
        "automatic_decision": automatic_decision,
        "is_final_without_mark": row.auto_score is not None and question.id not in result.review_ids,
    }


def render_overview(
    repository: AssignmentRepository,
    grades: QuestionGrades,
    groups: list[list[GradeRow]],
    answers: dict[str, IndexedAnswer],
    shows_names: bool,
) -> str:
    """Render a table with a line for each of `groups`. `answers` are keyed by student id."""
    students = list_students(repository) if shows_names else {}
    return _render_template("overview", grades=grades, groups=groups, answers=answers, students=students)


def render_search_results(students: list[StudentSummary]) -> str:
    return _render_template("search_results", students=students[:MAX_SEARCH_RESULTS], match_count=len(students))


def render_student(repository: AssignmentRepository, student_id: str, scores: list[StudentScore]) -> str:
    """Render the grade of `student_id`, with a form and a history for each of `scores`."""
    release = repository.release
    result = repository.load_recorded_result(student_id)
    member_ids = get_teams(repository.session, repository.assignment_id).get(student_id, [])
    return _render_template(
        "student",
        grade=repository.get_grade(student_id),
        members=list_students(repository, member_ids).values(),
        max_total=sum(repository.points.values()),
        is_closed=repository.is_closed,
        scores=scores,
        exercises=result.exercises,
        cells=_select_cells_by_question(release, result),
    )


def render_notebook(repository: AssignmentRepository, student_id: str, result: SubmissionResult) -> str:
    """Render all that `student_id` wrote in `result`, under the questions' titles and with the checks' results."""
    release = repository.release
    directory = repository.get_directory("submitted", student_id)
    return _render_template(
        "notebook",
        release=release,
        result=result,
        sections=_select_cells_by_question(release, result),
        other_cells=select_cells(release, result, None),
        file_names=[get_relative_name(path, directory) for path in list_submitted_files(repository, student_id)],
    )


def render_rerun(repository: AssignmentRepository, question: GradedQuestion, rerun: SubmissionResult) -> str:
    """Render the outputs in `rerun` of the code that the marker sees as the answer to `question`."""
    cells = rerun.cells
    if not depends_on_notebook(question, rerun):
        cells = select_cells(repository.release, rerun, question.id)
    return _render_template("rerun", cells=[cell for cell in cells if cell.kind == "code" and cell.origin != "course"])


def list_submitted_files(repository: AssignmentRepository, student_id: str) -> list[Path]:
    if not repository.has_submission_directory(student_id):
        return []
    return list(walk_files(repository.get_directory("submitted", student_id)))


def _select_cells_by_question(release: Release, result: SubmissionResult) -> dict[str, list[Cell]]:
    return {question_id: select_cells(release, result, question_id) for question_id in release.cells_by_graded_id}


def _render_template(template_name: str, **context: object) -> str:
    return _environment.get_template(f"{template_name}.html").render(context)
