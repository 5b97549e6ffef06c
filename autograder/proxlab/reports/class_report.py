"""The class report: one HTML page on an assignment, for the instructor."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from proxlab.course.release import Release
from proxlab.gradebook.grades import StudentGrade
from proxlab.models import CheckResult, Deduction
from proxlab.reports.copies import CopyReport
from proxlab.reports.environment import template_environment
from proxlab.status import GradeStatus

BIN_COUNT = 10
MAX_LISTED_ITEMS = 5  # of each kind, for one graded cell


class ClassGrades(NamedTuple):
    """The grades of one assignment."""

    by_submission: list[StudentGrade]  # a team has one
    by_person: list[StudentGrade]  # as `proxlab export` lists them, with a team's members instead of the team
    teams: dict[str, list[str]]
    max_scores: dict[str, float]  # by the id of each graded cell


class CellStatistics(NamedTuple):
    """Statistics of the final marks of one question or exercise. Each list has texts and counts, largest first."""

    cell_id: str
    max_score: float
    mark_count: int
    mean_score: float | None
    missed_items: list[tuple[str, int]]  # Markdown
    deduction_items: list[tuple[str, int]]  # Markdown
    failed_checks: list[tuple[str, int]]  # titles of the checks that cost points


def render_class_report(
    release: Release,
    grades: ClassGrades,
    copies: CopyReport,
    report_path: Path,
    get_feedback_path: Callable[[str], Path],
) -> str:
    """Render the report on `grades`, with links relative to `report_path`.

    Totals and statuses are counted by person. Marks and the results of checks are counted by submission.
    """
    checked_grades = [grade for grade in grades.by_submission if grade.result.exercises and not grade.is_excused]
    max_score = sum(grades.max_scores.get(name, 0) for name in release.exercises)
    scores = [grade.result.score for grade in checked_grades]
    bin_counts = Counter(min(int(BIN_COUNT * score / (max_score or 1)), BIN_COUNT - 1) for score in scores)

    check_outcomes: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    mistakes: dict[tuple[str, str], list[str]] = defaultdict(list)
    undiagnosed_findings: dict[tuple[str, str], dict[str, Deduction]] = defaultdict(dict)
    for grade in checked_grades:
        for name, exercise in grade.result.exercises.items():
            for check_result in exercise.check_results:
                check_outcomes[name][check_result.title][_get_outcome(check_result)] += 1
            for deduction in exercise.deductions:
                if deduction.failure.mistake:
                    mistakes[name, deduction.failure.mistake].append(grade.student_id)
                elif deduction.failure.behaviour_digest:
                    undiagnosed_findings[name, deduction.failure.behaviour_digest][grade.student_id] = deduction

    submitter_ids = {grade.student_id for grade in grades.by_submission}
    team_by_member = {
        member: team
        for team in grades.teams.keys() & submitter_ids
        for member in grades.teams[team]
        if member not in submitter_ids
    }
    full_names = {grade.student_id: grade.name for grade in grades.by_submission + grades.by_person}
    feedback_paths = {student: get_feedback_path(team_by_member.get(student, student)) for student in full_names}
    totals = [grade.final_total for grade in grades.by_person if grade.final_total is not None]
    counted_grades = [grade for grade in grades.by_person if not grade.is_excused]
    pending_grades = [grade for grade in counted_grades if grade.final_total is None]
    return template_environment.get_template("report.html").render(
        release=release,
        timestamp=datetime.now().astimezone(),
        grades=grades.by_person,
        team_by_member=team_by_member,
        full_names=full_names,
        counted_count=len(counted_grades),
        final_count=len(totals),
        median_total=statistics.median(totals or [0]),
        max_total=sum(grades.max_scores.values()),
        checked_count=len(checked_grades),
        median_score=statistics.median(scores or [0]),
        max_score=max_score,
        bins=[(index * max_score / BIN_COUNT, bin_counts[index]) for index in range(BIN_COUNT)],
        cell_statistics=[
            _compute_cell_statistics(grades.by_submission, cell_id, grades.max_scores[cell_id])
            for cell_id in release.points | grades.max_scores  # in the notebook's order
            if cell_id in grades.max_scores
        ],
        check_outcomes=check_outcomes,
        mistakes=sorted(mistakes.items(), key=lambda item: -len(item[1])),
        undiagnosed_findings=sorted(undiagnosed_findings.items(), key=lambda item: -len(item[1])),
        pending_grades={
            status: group
            for status in reversed(GradeStatus)
            if (group := [grade for grade in pending_grades if grade.status is status])
        },
        students_without_points=[grade.student_id for grade in counted_grades if _has_no_points(grade)],
        copies=copies,
        feedback_urls={
            student: quote(os.path.relpath(path, report_path.parent))
            for student, path in feedback_paths.items()
            if os.path.exists(path)
        },
    )


def _get_outcome(check_result: CheckResult) -> str:
    if check_result.passed:
        return "passed"
    return "skipped" if check_result.blocking_title else "failed"


def _compute_cell_statistics(grades: list[StudentGrade], cell_id: str, max_score: float) -> CellStatistics:
    """Summarize the marks of `cell_id` in `grades`, except those that are pending or outdated."""
    scores = []
    missed_items = Counter[str]()
    deduction_items = Counter[str]()
    failed_checks = Counter[str]()
    for grade in grades:
        mark = grade.marks.get(cell_id)
        if grade.is_excused or not grade.has_scores or mark is None or mark.is_pending:
            continue
        scores.append(mark.score)
        missed_items.update({item.description: 1 for item in mark.missed_items})
        deduction_items.update({item.description: 1 for item in mark.items if item.points < 0})
        if (exercise := grade.result.exercises.get(cell_id)) and mark.base_score < max_score:
            failed_checks.update(
                {deduction.titles[0]: 1 for deduction in exercise.deductions if round(deduction.cost, 2)}
            )
    return CellStatistics(
        cell_id,
        max_score,
        len(scores),
        statistics.fmean(scores) if scores else None,
        *(counts.most_common(MAX_LISTED_ITEMS) for counts in (missed_items, deduction_items, failed_checks)),
    )


def _has_no_points(grade: StudentGrade) -> bool:
    """Return True if `grade` has a final total of 0, or 0 in every exercise that has checks."""
    exercise_scores = [mark.score for name, mark in grade.marks.items() if name in grade.result.exercises]
    return grade.status.is_final and not grade.total or bool(exercise_scores) and not any(exercise_scores)
