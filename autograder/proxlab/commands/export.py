"""`proxlab export`: writes grades as CSV."""

import os
from pathlib import Path

from nbgrader import api
from nbgrader.exchange.default import Exchange

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.filesystem import write_file
from proxlab.gradebook.closed_assignments import get_closed_points
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository, load_assignment, open_assignment, open_course
from proxlab.gradebook.roster import Roster
from proxlab.gradebook.term_totals import TermPolicy
from proxlab.lms.grade_table import (
    describe_earlier_attempts,
    describe_pending_grades,
    format_assignment_table,
    format_term_table,
)
from proxlab.lms.grade_upload import build_upload
from proxlab.lms.registry import parse_sheet
from proxlab.lms.sheet_importer import match_sheet
from proxlab.reports.page_writer import PageWriter
from proxlab.status import GradeStatus


def export_table(course: Course, assignment_id: str, output_path: Path) -> list[str]:
    """Write the grades of `assignment_id` to `output_path`, with the points of each exercise."""
    course.require_safe_output(output_path)
    with open_assignment(course, assignment_id) as repository:
        grades = repository.expand_teams(_refresh_grades(repository))
    write_file(output_path, format_assignment_table(repository.points, grades))
    return [*repository.messages, *_describe_blank_totals("No total", grades), f"Wrote {output_path}"]


def export_upload(
    course: Course, assignment_id: str, output_path: Path, sheet_path: Path, column_title: str | None
) -> list[str]:
    """Write the final grades to `output_path`, for the platform that `sheet_path` was downloaded from."""
    course.require_safe_output(output_path)
    course.load_release(assignment_id)  # raises for an unknown assignment before the sheet is searched for it
    parsed = parse_sheet(sheet_path)
    other_ids = [other_id for other_id in course.assignment_ids if other_id != assignment_id]
    column = parsed.platform.find_grade_column(parsed.sheet, parsed.rows, assignment_id, other_ids, column_title)
    with open_assignment(course, assignment_id, reports_ambiguities=False) as repository:
        matches, messages = match_sheet(repository, parsed)
        repository.messages += messages
        grades = _refresh_grades(repository)
        excused_ids = {grade.student_id for grade in repository.expand_teams(grades) if grade.is_excused}
    content, messages = build_upload(parsed, column, matches, grades, excused_ids, sum(repository.points.values()))
    write_file(output_path, content)
    return [*repository.messages, *messages, f"Wrote {output_path}", *parsed.platform.upload_instructions]


def export_term(course: Course, output_path: Path, weights: dict[str, float], drop_count: int) -> list[str]:
    """Write the totals of each assignment that was handed out, and of the term, to `output_path`.

    `weights` by assignment id and `drop_count` are those of `TermPolicy`.
    """
    course.require_safe_output(output_path)
    if unknown_ids := sorted(weights.keys() - set(course.assignment_ids)):
        raise UserError(
            f"--weight names '{unknown_ids[0]}', which is no assignment. "
            f"This course has: {', '.join(course.assignment_ids)}."
        )
    grades_by_assignment: dict[str, list[StudentGrade]] = {}
    max_scores = {}
    with open_course(course) as (roster, messages):
        graded_ids = {assignment_id for origins in roster.origins.values() for assignment_id in origins}
        if removed_ids := sorted(graded_ids - set(course.assignment_ids)):
            messages.append(
                f"Left out, since they were graded but have no directory in source/: {', '.join(removed_ids)}."
            )
        for assignment_id in course.assignment_ids:
            if not _was_handed_out(roster, assignment_id):
                continue
            try:
                repository = load_assignment(roster, course.load_release(assignment_id))
                grades = [repository.get_grade(student_id).drop_cells() for student_id in repository.list_students()]
                grades = repository.expand_teams(grades)
            except UserError as error:
                raise UserError(f"The term's totals need the grades of '{assignment_id}'. {error}") from None
            grades_by_assignment[assignment_id] = grades
            max_scores[assignment_id] = sum(repository.points.values())
            messages += _describe_blank_totals(f"No total in '{assignment_id}'", grades)
            messages += describe_earlier_attempts(assignment_id, grades)
            if any(grade.status is GradeStatus.MISSING and not grade.counts_as_zero for grade in grades):
                messages.append(f"`proxlab close {assignment_id}` counts its missing work as 0.")
    if omitted_ids := sorted({*course.released_ids, *weights} - max_scores.keys()):
        messages.append(
            f"Left out, with no due date, submission or sign of being handed out: {', '.join(omitted_ids)}."
        )
    if not any(grades_by_assignment.values()):
        summary = "There is nothing to export: no assignment was handed out, or it has no students."
        raise UserError(" ".join([summary, *messages]))
    write_file(output_path, format_term_table(grades_by_assignment, TermPolicy(max_scores, weights, drop_count)))
    return [*messages, f"Wrote {output_path}"]


def _was_handed_out(roster: Roster, assignment_id: str) -> bool:
    """Return whether `assignment_id` has a due date or a submission, is closed, or is in nbgrader's exchange."""
    course, session = roster.course, roster.session
    exchange_root = course.root / course.config.Exchange.get("root", Exchange.root.default_value)
    return bool(
        roster.get_origins(assignment_id)
        or session.query(api.Assignment.duedate).filter_by(name=assignment_id).scalar()
        or get_closed_points(session, assignment_id) is not None
        or os.path.isdir(exchange_root / course.course_id / "outbound" / assignment_id)
    )


def _describe_blank_totals(prefix: str, grades: list[StudentGrade]) -> list[str]:
    return describe_pending_grades(prefix, [grade for grade in grades if grade.final_total is None])


def _refresh_grades(repository: AssignmentRepository) -> list[StudentGrade]:
    """Update the pages of `repository`, append any warnings to its messages, and return its grades."""
    page_writer = PageWriter(repository)
    if not repository.list_students():
        raise UserError(f"There is nothing to export: nobody has submitted '{repository.assignment_id}'.")
    grades = page_writer.refresh_pages()
    repository.messages += page_writer.write_errors + describe_earlier_attempts(repository.assignment_id, grades)
    if repository.graded_by_other_software:
        repository.messages.append(
            f"Grades from before an upgrade, exported as they stood: {len(repository.graded_by_other_software)}. "
            f"`proxlab grade {repository.assignment_id}` reruns them and prints what moved."
        )
    return grades
