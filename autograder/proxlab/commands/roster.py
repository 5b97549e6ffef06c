"""`proxlab roster`: imports the list of students."""

import re
from collections import Counter
from pathlib import Path

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.cells import open_gradebook
from proxlab.gradebook.roster import Roster
from proxlab.gradebook.student_merge import merge_duplicate_students
from proxlab.gradebook.student_names import fold_case, sanitize_email, sanitize_name
from proxlab.lms.models import StudentRow
from proxlab.lms.registry import parse_sheet
from proxlab.lms.sheet import Sheet

VALID_STUDENT_ID = re.compile(r"\w[\w.@-]{0,99}")  # as a directory's name, and in nbgrader's globs


def import_roster(course: Course, sheet_path: Path) -> list[str]:
    """Add or update the students in `sheet_path`. Nobody is removed, and an empty cell erases nothing."""
    parsed = parse_sheet(sheet_path)
    sheet, rows = parsed.sheet, parsed.rows
    if not any(row.logins for row in rows):
        raise UserError(f"{sheet.name} has no column of student ids. Head one with id, login or SIS Login ID.")
    valid_rows = [row for row in rows if row.logins and VALID_STUDENT_ID.fullmatch(row.logins[0])]
    id_counts = Counter(fold_case(row.logins[0]) for row in valid_rows)
    if duplicates := [student_id for student_id, count in id_counts.items() if count > 1]:
        raise UserError(f"{sheet.name} has the id '{duplicates[0]}' more than once.")
    with course.acquire_lock(), open_gradebook(course) as gradebook:
        roster = Roster(course, gradebook.db())
        for row in valid_rows:
            enrolled_ids = sorted(filter(roster.is_enrolled, roster.index["id", fold_case(row.logins[0])]))
            student = roster.get_or_create_student(enrolled_ids[0] if len(enrolled_ids) == 1 else row.logins[0])
            for column, value in _read_student_fields(sheet, row).items():
                setattr(student, column, value or getattr(student, column))
            roster.reindex_student(student.id)
        messages = merge_duplicate_students(roster)
    for row in rows:
        if row not in valid_rows:
            messages.append(f"Left out: {row.label}, whose id is missing or is not a valid directory name.")
    if not sheet.encoding.startswith("utf"):
        messages.append(f"{sheet.name} was read as {sheet.encoding}. If a name looks wrong, save it as CSV UTF-8.")
    return [*messages, f"Entered {len(valid_rows)} students."]


def _read_student_fields(sheet: Sheet, row: StudentRow) -> dict[str, str]:
    """Return the values of nbgrader's student columns for `row` of `sheet`."""
    first_name = sheet.get_cell_by_title(row.cells, "first name", "firstname")
    last_name = sheet.get_cell_by_title(row.cells, "last name", "lastname")
    if not (first_name or last_name):
        last_name, comma, first_name = row.name.partition(",")
        if not comma:
            first_name, _, last_name = row.name.rpartition(" ")
    names = {"first_name": sanitize_name(first_name), "last_name": sanitize_name(last_name)}
    return names | {"email": sanitize_email(row.email), "lms_user_id": row.platform_id}
