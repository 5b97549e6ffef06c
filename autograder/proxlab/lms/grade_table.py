"""proxlab's CSV tables of grades. A blank is a score that does not exist yet, and a 0 is a real one."""

import csv
import io
from collections import defaultdict

from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.term_totals import TermPolicy
from proxlab.lms.sheet import escape_formula
from proxlab.status import GradeStatus


def format_assignment_table(points: dict[str, float], grades: list[StudentGrade]) -> bytes:
    """Return a row for each of `grades`, with a column for each cell in `points`."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["student", "name", "platform_id", "status", *points, "days_late", "penalty", "total", "max"])
    for grade in grades:
        marks = [grade.marks.get(cell_id) if grade.has_scores else None for cell_id in points]
        scores = [None if mark is None or mark.is_pending else mark.score for mark in marks]
        final_values = [grade.penalty if grade.status.is_final else None, grade.final_total]
        identifiers = map(escape_formula, [grade.student_id, grade.name, grade.platform_id])
        totals = map(_format_number, [*final_values, sum(points.values())])
        writer.writerow([*identifiers, grade.status, *map(_format_number, scores), _format_days_late(grade), *totals])
    return table.getvalue().encode(errors="replace")


def format_term_table(grades_by_assignment: dict[str, list[StudentGrade]], policy: TermPolicy) -> bytes:
    """Return a row per student: a total and a status for each of `grades_by_assignment`, and the total by `policy`."""
    grades_by_student: dict[str, dict[str, StudentGrade]] = defaultdict(dict)
    for assignment_id, grades in grades_by_assignment.items():
        for grade in grades:
            grades_by_student[grade.student_id][assignment_id] = grade
    table = io.StringIO()
    writer = csv.writer(table)
    titles = [f"{assignment_id}_{suffix}" for assignment_id in grades_by_assignment for suffix in ("total", "status")]
    writer.writerow(["student", "name", *titles, "term_percent", "term_note"])
    for student_id, student_grades in sorted(grades_by_student.items()):
        name = next((grade.name for grade in student_grades.values() if grade.name), "")
        row = [escape_formula(student_id), escape_formula(name)]
        for assignment_id in grades_by_assignment:
            entry = student_grades.get(assignment_id)
            row += [_format_number(entry.final_total), entry.status] if entry else ["", GradeStatus.MISSING]
        term_total = policy.compute_total(student_grades)
        writer.writerow([*row, _format_number(term_total.percent), term_total.note])
    return table.getvalue().encode(errors="replace")


def describe_pending_grades(prefix: str, grades: list[StudentGrade]) -> list[str]:
    """Return a line that starts with `prefix` for each status of `grades` that is not final."""
    ids_by_status = defaultdict(list)
    for grade in grades:
        if not grade.status.is_final:
            ids_by_status[grade.status].append(grade.student_id)
    return [f"{prefix} ({status}: {status.description}): {', '.join(ids)}." for status, ids in ids_by_status.items()]


def describe_earlier_attempts(assignment_id: str, grades: list[StudentGrade]) -> list[str]:
    """Return a warning about the `grades` that are past the cut-off and replaced an attempt that may have met it."""
    student_ids = [grade.student_id for grade in grades if grade.has_earlier_attempt and not grade.is_excused]
    if not student_ids:
        return []
    return [
        f"Past the cut-off of '{assignment_id}', with an earlier attempt that may have been in time: "
        f"{', '.join(student_ids)}. They get 0 unless you restore it from submitted/STUDENT/earlier/ or the exchange."
    ]


def _format_days_late(grade: StudentGrade) -> str:
    if grade.days_late is None:
        return "unknown"
    return str(grade.days_late) if grade.has_scores else ""


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 2):.12g}"
