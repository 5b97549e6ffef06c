"""`proxlab collect`: imports submissions, submission times and teams."""

from collections.abc import Sequence
from pathlib import Path

from proxlab.course.directory import Course
from proxlab.gradebook.repository import open_assignment
from proxlab.gradebook.roster import Roster, get_teams
from proxlab.gradebook.student_merge import merge_duplicate_students
from proxlab.gradebook.student_names import normalize_name
from proxlab.lms.importer import import_download
from proxlab.lms.models import KnownIdentifiers
from proxlab.lms.registry import parse_sheet
from proxlab.lms.sheet_importer import import_sheet

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


def collect_downloads(
    course: Course,
    assignment_id: str,
    downloads: Sequence[Path],
    zone: str | None,
    column: str | None,
    replace_times: bool,
) -> list[str]:
    """Import `downloads`. Sheets are parsed first, so that an invalid one changes nothing, and applied last."""
    sheets = {path: parse_sheet(path) for path in downloads if path.suffix.lower() in SHEET_SUFFIXES}
    times = {
        path: parsed.platform.read_times(parsed.sheet, parsed.rows, zone, column) for path, parsed in sheets.items()
    }
    with open_assignment(course, assignment_id, reports_ambiguities=False) as repository:
        repository.require_open()
        roster, messages = repository.roster, repository.messages
        rows = [row for parsed in sheets.values() for row in parsed.rows]
        user_ids = {row.platform_id for row in rows}.union(*map(roster.get_canvas_ids, roster.identity_keys))
        known_identifiers = KnownIdentifiers(user_ids, {normalize_name(group) for row in rows for group in row.groups})
        for path in downloads:
            if path not in sheets:
                messages += import_download(roster, repository.release, path, known_identifiers)
        for path, parsed in sheets.items():
            messages += import_sheet(repository, parsed, times[path], replace_times)
        messages += merge_duplicate_students(roster) + _describe_unenrolled(roster, assignment_id)
    return list(dict.fromkeys(messages))


def _describe_unenrolled(roster: Roster, assignment_id: str) -> list[str]:
    """Return a message that lists the submitters of `assignment_id` who are not on `roster`, if any."""
    teams = get_teams(roster.session, assignment_id)
    named_ids = [
        student_id for student_id, origin in roster.get_origins(assignment_id).items() if not origin.is_anonymous
    ]
    unenrolled_ids = sorted(
        student_id for student_id in named_ids if not roster.is_enrolled(student_id) and student_id not in teams
    )
    has_roster = any(map(roster.is_enrolled, roster.students))
    return [f"Not on the roster: {', '.join(unenrolled_ids)}."] if has_roster and unenrolled_ids else []
