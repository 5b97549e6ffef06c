"""Work from no platform: directories and files that are named after students, and lists of the class."""

import re
from pathlib import Path, PurePosixPath

from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import get_teams
from proxlab.gradebook.student_names import normalize_name, strip_date
from proxlab.gradebook.time_parser import TIME_OF_DAY
from proxlab.lms.base import Platform
from proxlab.lms.models import KnownIdentifiers, RowMatch, StudentRow, SubmissionTime, SubmittedFile
from proxlab.lms.row_matcher import RowMatcher, create_match
from proxlab.lms.sheet import GROUP_TITLES, LOGIN_TITLES, NAME_TITLES, STATUS_TITLES, Sheet, find_email
from proxlab.lms.submission_times import DRAFT_STATES, TimeParser, split_status
from proxlab.reports.feedback_renderer import FeedbackRenderer
from proxlab.submissions.origin import Origin

NOTEBOOK_SUFFIX = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)  # a browser may add the second suffix
TIME_KEYWORDS = ("time", "submi", "date", "handed")


class PlainFiles(Platform):
    name = ""

    def parse_download(
        self, files: dict[str, Path], assignment_id: str, known: KnownIdentifiers
    ) -> dict[str, SubmittedFile]:
        """Take each notebook or directory in `files` as a student's, also inside one directory that wraps them all."""
        notebooks = [PurePosixPath(name).parts for name in files if _is_submission(name)]
        inner_ids = {_parse_student_id(parts[1], assignment_id) for parts in notebooks if parts[1:]}
        is_wrapped = len({parts[0] for parts in notebooks}) == 1 and len(inner_ids) > 1 and "" not in inner_ids
        identified = {}
        for name, path in files.items():
            top_name, *parts = PurePosixPath(name).parts[is_wrapped:] or [""]
            student_id = _parse_student_id(top_name, assignment_id)
            if student_id and (parts or _is_submission(top_name)):
                parts = parts[1:] if parts[1:] and parts[0] == assignment_id else parts
                origin = strip_date(Origin(name=student_id))
                identified[name] = SubmittedFile(path, "/".join(parts) or top_name, origin)
        return identified

    def parse_rows(self, sheet: Sheet) -> list[StudentRow] | None:
        rows = [
            StudentRow(
                cells,
                name=sheet.get_cell_by_title(cells, *NAME_TITLES),
                platform_id=sheet.get_cell_by_title(cells, "canvas user id", "lms user id").removesuffix(".0"),
                logins=sheet.get_cells(cells, sheet.find_columns(*LOGIN_TITLES)),
                email=find_email(cells),
                groups=sheet.get_cells(cells, sheet.find_columns(*GROUP_TITLES)),
            )
            for cells in sheet.body
        ]
        return [row for row in rows if row.label] or None

    def read_times(
        self, sheet: Sheet, rows: list[StudentRow], zone: str | None, column_title: str | None
    ) -> list[SubmissionTime]:
        titles = [title.casefold() for title in sheet.header]
        by_content = [
            column
            for column in sheet.columns
            if any(TIME_OF_DAY.search(sheet.get_cell(row.cells, column)) for row in rows)
        ]
        by_title = [column for column in sheet.columns if any(word in titles[column] for word in TIME_KEYWORDS)]
        if not (by_content or by_title or column_title):
            return super().read_times(sheet, rows, zone, column_title)
        candidates = [column for column in by_content if "submi" in titles[column]] or by_content or by_title
        column = sheet.select_column(candidates, sheet.columns, column_title, "the time of submission")
        parser = TimeParser(sheet, rows, column, zone)
        has_status = bool(sheet.find_columns(*STATUS_TITLES))
        return [
            SubmissionTime(parser.parse_row(row), has_status and split_status(sheet, row)[0].startswith(DRAFT_STATES))
            for row in rows
        ]

    def match_rows(self, matcher: RowMatcher, rows: list[StudentRow]) -> list[RowMatch]:
        matcher.reconcile_roster()
        return matcher.resolve_teams([create_match(row, _find_students(matcher, row)) for row in rows])

    def package_feedback(self, repository: AssignmentRepository, renderer: FeedbackRenderer) -> dict[str, bytes]:
        student_id, page = renderer.grade.student_id, renderer.render_page()
        members = get_teams(repository.session, repository.assignment_id).get(student_id, [student_id])
        return {f"{member}.html": page for member in members}


def _find_students(matcher: RowMatcher, row: StudentRow) -> set[str]:
    """Return the students with the most reliable identifier of `row` that anyone has."""
    roster = matcher.roster
    candidates = [
        roster.index["Canvas", row.platform_id],
        *map(roster.find_students, [*row.logins, row.email, row.name]),
        roster.index[f"name in {matcher.assignment_id}", normalize_name(row.name or row.label)],
    ]
    return next(filter(None, candidates), set())


def _is_submission(name: str) -> bool:
    return bool(NOTEBOOK_SUFFIX.search(name)) or name.lower().endswith(".zip")


def _parse_student_id(name: str, assignment_id: str) -> str:
    """Return the file `name` without its suffix, its copy number and `assignment_id`."""
    stem = re.sub(r" ?\(\d+\)$", "", re.sub(r"(?i)\.zip$", "", NOTEBOOK_SUFFIX.sub("", name)))
    word = re.escape(assignment_id)
    return re.sub(rf"^{word}([ _-]+|$)|[ _-]+{word}(?=$|[ _-]+20\d\d-)", "", stem, flags=re.IGNORECASE)
