"""Builds the file that a platform imports grades from.

An import writes back every cell that it reads, including those that have changed on the platform since the download.
So an upload has only the rows with a final grade or an excuse, and only the columns that identify them and
hold that grade.
"""

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.lms.models import GradeColumn, RowMatch, StudentRow
from proxlab.lms.registry import ParsedSheet
from proxlab.lms.sheet import escape_formula, parse_number
from proxlab.status import GradeStatus

READ_ONLY_CELLS = {"EX": "is excused", "N/A": "cannot be given a grade in this assignment"}


def build_upload(
    parsed: ParsedSheet,
    column: GradeColumn,
    matches: list[RowMatch],
    grades: list[StudentGrade],
    excused_ids: set[str],
    max_score: float,
) -> tuple[bytes, list[str]]:
    """Return the upload of the final `grades`, scaled from `max_score` to `column`, and the lines of a report.

    `excused_ids` includes the excused members of teams, who have no entry of their own in `grades`.
    """
    if not max_score:
        raise UserError("The assignment has no points, so it has no grades to upload.")
    sheet, platform = parsed.sheet, parsed.platform
    grade_by_student = {
        grade.student_id: grade for grade in grades if grade.status is not GradeStatus.MISSING or grade.counts_as_zero
    }
    submitter_ids = {grade.student_id for grade in grades if grade.work_status is not GradeStatus.MISSING}
    matched_ids = {match.student_id for match in matches}
    if not matched_ids & (submitter_ids or set(grade_by_student)) and not any(match.review_reason for match in matches):
        advice = "Is it of this course and assignment?"
        if any(grade.origin.is_anonymous for grade in grades):
            advice = "Collect the download again, now with names."
        raise UserError(f"No id in {sheet.name} belongs to a submission. {advice}")

    upload_columns = platform.select_upload_columns(sheet, parsed.rows, column)
    indexes = sorted({*upload_columns.names, *upload_columns.identifiers, column.index})
    table = [[sheet.raw_header[index] for index in indexes]]
    graded_rows: list[tuple[StudentRow, StudentGrade]] = []
    messages = []
    maximum = parse_number(column.maximum) or max_score
    for match in matches:
        row = match.row
        grade = grade_by_student.get(match.student_id or "")
        old_value = sheet.get_cell(row.cells, column.index)
        prefix = f"Left as {old_value}: {row.label}" if old_value else f"Left blank: {row.label}"
        if reason := READ_ONLY_CELLS.get(old_value.upper()) or match.review_reason:
            messages.append(f"{prefix} {reason}.")
            continue
        if (match.member_id or match.student_id) in excused_ids or grade and grade.is_excused:
            text = platform.excused_cell
            advice = f" A blank may not erase the {old_value} in {platform.name}." if old_value and not text else ""
            messages.append(f"Excused: {row.label}.{advice}")
        elif grade and grade.counts_as_zero and parse_number(old_value):
            messages.append(f"{prefix} submitted nothing here, so that grade was given on {platform.name}.")
            continue
        elif grade and grade.final_total is not None:
            value = grade.final_total * maximum / max_score
            if value > maximum and not platform.allows_extra_credit:
                messages.append(
                    f"Capped: {row.label} has {value:.2f}, and {platform.name} skips a grade above the maximum."
                )
                value = maximum
            text = sheet.format_number(value, example=column.maximum)
            graded_rows.append((row, grade))
        else:
            status = grade.status if grade else GradeStatus.MISSING
            messages.append(f"{prefix} ({match.student_id or row.platform_id}) is {status}, as {status.description}.")
            continue
        cells = dict(enumerate(row.cells))
        cells |= {index: escape_formula(cells.get(index, "")) for index in upload_columns.names}
        cells[column.index] = text
        table.append([cells.get(index, "") for index in indexes])

    messages += [f"Not in the sheet: {student_id}." for student_id in grade_by_student if student_id not in matched_ids]
    if not parse_number(column.maximum):
        messages.append(f"The sheet gives no maximum, so the grades are out of {max_score:g}.")
    messages += platform.list_upload_warnings(sheet, graded_rows)
    messages.append(f"Filled in {len(table) - 1} of {len(matches)} rows of '{sheet.header[column.index]}'.")
    return sheet.encode_rows(table), messages
