"""Moodle: its download of submissions, its grading worksheet in any language, and its zip of feedback files."""

import html
import re
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import fill_missing_details
from proxlab.gradebook.student_merge import move_submission
from proxlab.gradebook.student_names import fold_case, generate_student_ids, normalize_name, sanitize_email
from proxlab.gradebook.time_parser import TIME_OF_DAY
from proxlab.lms.base import Platform
from proxlab.lms.models import (
    GradeColumn,
    KnownIdentifiers,
    RowMatch,
    StudentRow,
    SubmissionTime,
    SubmittedFile,
    UploadColumns,
)
from proxlab.lms.row_matcher import RowMatcher, create_match
from proxlab.lms.sheet import GROUP_TITLES, LOGIN_TITLES, NAME_TITLES, STATUS_TITLES, Sheet, find_email, parse_number
from proxlab.lms.submission_times import DASHES, DRAFT_STATES, TimeParser, split_status
from proxlab.reports.feedback_renderer import FeedbackRenderer
from proxlab.submissions.origin import Origin, write_origin

# The default group has no id.
FILE_NAME = re.compile(
    r"(?:.*/)?(?P<name>[^/]+?)(?:_(?P<id>\d+))?_assignsubmission_(?:file|onlinetext)(?:_?/|_)(?P<file>.+)"
)
PARTICIPANT = re.compile(r"([^\d@]+)(\d+)")
ROSTER_TITLES = ("first name", "firstname", "last name", "lastname", "lms user id")
SUBMITTED_STATES = ("submitted for grading", "zur bewertung abgegeben")
SUBMISSION_TIME_TITLE = "last modified (submission)"
GRADE_TIME_TITLE = "last modified (grade)"
ENGLISH_LATENESS = re.compile(r"(?:(\d+) secs? )?late\b")


class Moodle(Platform):
    name = "Moodle"
    upload_instructions = (
        "Upload the grading worksheet to Moodle first, and the feedback zip second. After the zip, Moodle skips "
        "every grade in a worksheet that was downloaded before it.",
    )
    allows_extra_credit = False

    def parse_download(
        self, files: dict[str, Path], assignment_id: str, known: KnownIdentifiers
    ) -> dict[str, SubmittedFile] | None:
        identified = {}
        for name, path in files.items():
            if match := FILE_NAME.fullmatch(name):
                origin = Origin(self.name, match["id"] or "", match["name"])
                identified[name] = SubmittedFile(path, match["file"], origin)
        return identified or None

    def parse_rows(self, sheet: Sheet) -> list[StudentRow] | None:
        """Return the participants' rows of `sheet`, or None if it is not a grading worksheet."""
        id_column, name_columns = _find_id_column(sheet), _find_name_columns(sheet)
        matches = [
            (cells, match) for cells in sheet.body if (match := PARTICIPANT.fullmatch(sheet.get_cell(cells, id_column)))
        ]
        if not (sheet.find_columns("identifier") or _is_translated_worksheet(sheet, matches)):
            return None
        other_columns = [column for column in sheet.columns if column not in (id_column, *name_columns)]
        rows = [
            StudentRow(
                cells,
                name="".join(sheet.get_cells(cells, name_columns)),
                platform_id=match[2],
                identifier=match[0],
                email=find_email(cells),
                groups=sheet.get_cells(cells, sheet.find_columns(*GROUP_TITLES) or other_columns),
            )
            for cells, match in matches
        ]
        email_counts = Counter(row.email.casefold() for row in rows)
        for row in rows:
            row.email = row.email if email_counts[row.email.casefold()] == 1 else ""  # a shared one identifies nobody
        return rows or None

    def read_times(
        self, sheet: Sheet, rows: list[StudentRow], zone: str | None, column_title: str | None
    ) -> list[SubmissionTime]:
        candidates = sheet.find_columns(SUBMISSION_TIME_TITLE)
        if not (candidates or column_title):
            columns = _find_time_columns(sheet, rows, _find_grade_column(sheet, rows, None))
            if set(columns) <= set(sheet.find_columns(GRADE_TIME_TITLE)):
                return super().read_times(sheet, rows, zone, column_title)
            candidates = columns[:-1]  # a lone one may be the grade's
        column = sheet.select_column(candidates, sheet.columns, column_title, "the time of submission")
        parser = TimeParser(sheet, rows, column, zone)
        times = [SubmissionTime(parser.parse_row(row)) for row in rows]
        statuses = [split_status(sheet, row) for row in rows]
        timed_states = {state for (state, _), time in zip(statuses, times, strict=True) if time.submitted_at}
        submitted_state = _find_submitted_state(sheet, timed_states)
        for row, (state, details), time in zip(rows, statuses, times, strict=True):
            if time.submitted_at:
                time.is_draft = state != submitted_state
                time.submitted_at += timedelta(seconds=_get_omitted_seconds(state, details))
            dates = [
                part.partition(": ")[2] or re.sub(r"^\D*", "", part) for part in details if TIME_OF_DAY.search(part)
            ]
            dates += sheet.get_cells(row.cells, sheet.find_columns("due date"))
            time.extended_until = max(filter(None, (parser.parse_text(row, date) for date in dates)), default=None)
        return times

    def match_rows(self, matcher: RowMatcher, rows: list[StudentRow]) -> list[RowMatch]:
        """Require a name beside each id in `rows`, since group ids and participant ids are different series."""
        matcher.reconcile_roster()
        roster = matcher.roster
        all_origins = roster.get_origins(matcher.assignment_id)
        origins = {student_id: origin for student_id, origin in all_origins.items() if origin.platform == self.name}
        by_id = defaultdict(set)
        for student_id, origin in origins.items():
            by_id[origin.id].add(student_id)
        teams_by_row = _find_teams(origins, rows)
        all_teams = set().union(*teams_by_row)
        name_counts = Counter(normalize_name(row.name) for row in rows)
        matches, team_by_member = [], {}
        for row, teams in zip(rows, teams_by_row, strict=True):
            same_id = by_id[row.platform_id] - all_teams
            student_ids = same_id & roster.index["email", fold_case(row.email)]
            student_ids = student_ids or {student_id for student_id in same_id if _has_name(origins[student_id], row)}
            match = create_match(row, student_ids or teams)
            matches.append(match)
            has_namesake = name_counts[normalize_name(row.name)] > 1
            if same_id and not (student_ids or teams or row.groups and all_teams):
                match.review_reason = f"has the number of {min(same_id)}'s work, but another name"
            elif match.student_id and row.name:
                student_id = _resolve_student(matcher, row, match.student_id if student_ids else None, has_namesake)
                if student_ids:
                    match.student_id = _reassign_submission(matcher, match.student_id, student_id, row)
                elif matcher.teams_are_frozen and matcher.team_by_member.get(student_id) != match.student_id:
                    match.review_reason = "is in another team than when the assignment was closed"
                    match.student_id = None
                else:
                    team_by_member[student_id] = match.student_id
                    match.member_id = student_id
            elif not (match.student_id or match.review_reason):
                match.student_id = _find_absent_student(matcher, row, has_namesake)
        matcher.save_teams(team_by_member)
        return matches

    def find_grade_column(
        self,
        sheet: Sheet,
        rows: list[StudentRow],
        assignment_id: str,
        other_assignment_ids: list[str],
        column_title: str | None,
    ) -> GradeColumn:
        return _find_grade_column(sheet, rows, column_title)

    def select_upload_columns(self, sheet: Sheet, rows: list[StudentRow], grade_column: GradeColumn) -> UploadColumns:
        """Omit the comments, which the import would overwrite. It requires the time of the grade's last change."""
        time_columns = sheet.find_columns(GRADE_TIME_TITLE) or _find_time_columns(sheet, rows, grade_column)
        return UploadColumns(_find_name_columns(sheet), [_find_id_column(sheet), *time_columns])

    def list_upload_warnings(self, sheet: Sheet, graded_rows: list[tuple[StudentRow, StudentGrade]]) -> list[str]:
        return [
            f"Filled in without a penalty: {row.label}, whom the sheet shows as late."
            for row, grade in graded_rows
            if not grade.days_late and ENGLISH_LATENESS.search(sheet.get_cell_by_title(row.cells, *STATUS_TITLES))
        ]

    def find_feedback_exclusions(self, repository: AssignmentRepository) -> dict[str, str]:
        return {
            student_id: "Moodle assigns feedback files by id, and the default group has none"
            for student_id, origin in repository.roster.get_origins(repository.assignment_id).items()
            if origin.platform == self.name and not origin.id
        }

    def package_feedback(self, repository: AssignmentRepository, renderer: FeedbackRenderer) -> dict[str, bytes]:
        origin = renderer.grade.origin
        name = re.sub(r"[_/\\]", " ", origin.name)
        path = f"{name}_{origin.id}_assignsubmission_file/{repository.assignment_id}-{renderer.file_label}.html"
        return {path: renderer.render_page()}


def _is_translated_worksheet(sheet: Sheet, matches: list[tuple[list[str], re.Match[str]]]) -> bool:
    """Return whether `sheet` has identifiers of one word and a number, and grades before a constant maximum.

    `matches` has each row whose identifier matches PARTICIPANT. A list with ids such as s01 matches too, and is told
    apart by its English titles.
    """
    id_titles = [title for title in LOGIN_TITLES if title != "id"]  # German worksheets have "ID"
    if _find_id_column(sheet) in sheet.find_columns(*id_titles) or sheet.find_columns(*ROSTER_TITLES):
        return False
    table = [cells for cells, _ in matches]
    identifier_words = {match[1] for _, match in matches}
    return len(identifier_words) == 1 and any(_precedes_maximum(sheet, table, column) for column in sheet.columns)


def _precedes_maximum(sheet: Sheet, table: list[list[str]], column: int) -> bool:
    """Return whether `column` of `table` has only numbers and blanks, and the next column has a constant number."""
    is_numeric = all(parse_number(text) is not None for cells in table for text in sheet.get_cells(cells, [column]))
    return is_numeric and sheet.has_constant_number(table, column + 1)


def _find_id_column(sheet: Sheet) -> int:
    return (sheet.find_columns("identifier") or [index for index, title in enumerate(sheet.header) if title])[0]


def _find_name_columns(sheet: Sheet) -> list[int]:
    """Return the column of names in `sheet`, which follows the identifier unless grading is anonymous."""
    next_column = _find_id_column(sheet) + 1
    is_anonymous = next_column in sheet.find_columns(*STATUS_TITLES, *GROUP_TITLES, "grade")
    return sheet.find_columns(*NAME_TITLES)[:1] or ([] if is_anonymous else [next_column])


def _find_grade_column(sheet: Sheet, rows: list[StudentRow], column_title: str | None) -> GradeColumn:
    """Find the grade by its title, or as the column before the maximum, which is the same in all `rows`."""
    table = [row.cells for row in rows]

    def is_grade(column: int) -> bool:
        return _precedes_maximum(sheet, table, column) and not sheet.has_constant_number(table, column + 2)

    allowed = [column for column in sheet.columns if column != _find_id_column(sheet)]
    candidates = sheet.find_columns("grade") or list(filter(is_grade, sheet.columns))
    column = sheet.select_column(candidates, allowed, column_title)
    maximum_columns = sheet.find_columns("maximum grade") or sheet.columns[column + 1 :]
    for index in maximum_columns:
        if sheet.has_constant_number(table, index):
            return GradeColumn(column, sheet.get_cell(table[0], index))
    message = f"{sheet.name} does not give every student the same number as the maximum grade."
    if maximum_columns:
        texts = list(dict.fromkeys(sheet.get_cell(cells, maximum_columns[0]) for cells in table))
        message += f" The column '{sheet.header[maximum_columns[0]]}' has {', '.join(map(repr, texts[:5]))}."
    raise UserError(message)


def _find_time_columns(sheet: Sheet, rows: list[StudentRow], grade_column: GradeColumn) -> list[int]:
    """Return the first two columns of times after `grade_column`: the submission's, and then the grade's.

    Their positions vary, since marking workflow and online text insert columns.
    """

    def has_times(column: int) -> bool:
        texts = [sheet.get_cell(row.cells, column) for row in rows]
        return 2 * sum(text in DASHES or bool(TIME_OF_DAY.search(text)) for text in texts) > len(texts)

    return list(filter(has_times, sheet.columns[grade_column.index + 1 :]))[:2]


def _find_submitted_state(sheet: Sheet, states: set[str]) -> str | None:
    """Return the one of `states` that means submitted. In an unknown language, all timed rows must share it."""
    candidates = states.intersection(SUBMITTED_STATES) or {text for text in states if not text.startswith(DRAFT_STATES)}
    if len(candidates) > 1:
        listed = " and ".join(map(repr, sorted(candidates)))
        raise UserError(f"{sheet.name} has the states {listed}, and one may mean a draft. Download it in English.")
    return min(candidates, default=None)


def _get_omitted_seconds(state: str, details: list[str]) -> int:
    """Return the seconds that the worksheet's time omits, from the lateness in a status's `details`.

    Due dates are whole minutes, so the lateness has the same seconds as the time. In a translated status, a duration
    is the lateness, and the submission counts from the end of its minute.
    """
    durations = [part for part in details if re.search(r"\d", part) and not TIME_OF_DAY.search(part)]
    if state == SUBMITTED_STATES[0]:
        return next((int(match[1] or 0) for part in durations if (match := ENGLISH_LATENESS.search(part))), 0)
    return 59 if durations else 0


def _clean_name(name: str) -> str:
    """Return `name` as Moodle writes it in a file name, case-folded."""
    return " ".join(re.sub(r"""[&<>"`|':\\/]""", "", fold_case(name).replace("_", " ")).split())


def _find_teams(origins: dict[str, Origin], rows: list[StudentRow]) -> list[set[str]]:
    """Return the submissions in `origins` that are named after a group of each of `rows`.

    Moodle escapes a group's name as HTML before it cleans it, so `A & B` becomes `A amp; B`. The unescaped spelling
    counts too, unless it is another group's.
    """
    by_name = defaultdict(set)
    for student_id, origin in origins.items():
        by_name[_clean_name(origin.name)].add(student_id)
    escaped = {name: _clean_name(html.escape(html.unescape(name), quote=False)) for row in rows for name in row.groups}
    escaped_names = set(escaped.values())

    def find_submissions(name: str) -> set[str]:
        return by_name[escaped[name]] or (set() if _clean_name(name) in escaped_names else by_name[_clean_name(name)])

    return [set().union(*map(find_submissions, row.groups)) for row in rows]


def _has_name(origin: Origin, row: StudentRow) -> bool:
    """Return whether `origin` has the name in `row`. A download of one group has the group's name as a prefix."""
    anonymous_names = (row.identifier, row.identifier.removesuffix(row.platform_id))
    if normalize_name(origin.name) in map(normalize_name, anonymous_names):
        return True
    file_name, row_name = _clean_name(origin.name), _clean_name(row.name)
    return bool(row_name) and (file_name == row_name or file_name.endswith(f"-{row_name}"))


def _find_absent_student(matcher: RowMatcher, row: StudentRow, has_namesake: bool) -> str | None:
    """Return the student in `row` if they have no submission. A unique name serves unless both have an address."""
    roster = matcher.roster
    student_ids = roster.index["email", fold_case(row.email)]
    if not (student_ids or has_namesake):
        student_ids = roster.index["name", normalize_name(row.name)]
        if row.email and any(roster.students[student_id].email for student_id in student_ids):
            return None
    if len(student_ids) != 1:
        return None
    [student_id] = student_ids
    return None if matcher.assignment_id in roster.origins[student_id] else student_id


def _resolve_student(matcher: RowMatcher, row: StudentRow, current_id: str | None, has_namesake: bool) -> str:
    """Return the student in `row`, by email or else by a unique name. `current_id` holds their submission."""
    roster = matcher.roster
    origin = Origin(Moodle.name, row.platform_id, row.name)
    by_email = roster.index["email", fold_case(row.email)]
    if current_id and current_id in by_email:
        return current_id
    if len(by_email) == 1:
        return min(by_email)
    plain_id, numbered_id = generate_student_ids(origin)
    if current_id and not roster.origins[current_id][matcher.assignment_id].is_anonymous:
        candidate_ids = {current_id}
    else:
        candidate_ids = roster.index["name", normalize_name(row.name)] or {plain_id}
    student_id, *other_ids = sorted(candidate_ids)
    student = roster.students.get(student_id)
    has_other_email = student and student.email and row.email
    if has_other_email and roster.is_enrolled(student_id) and not (other_ids or has_namesake):
        matcher.messages.append(
            f"{student_id} is taken for {row.name} by name alone: Moodle has the address {row.email}."
        )
        return student_id
    has_history = roster.is_enrolled(student_id) or roster.origins[student_id].keys() - {matcher.assignment_id}
    if other_ids or has_other_email or has_namesake and (has_history or not current_id or student_id == plain_id):
        student_id = numbered_id
    student = roster.get_or_create_student(student_id)
    fill_missing_details(student, origin)
    student.email = student.email or sanitize_email(row.email) or None
    roster.reindex_student(student_id)
    return student_id


def _reassign_submission(matcher: RowMatcher, current_id: str, student_id: str, row: StudentRow) -> str:
    """Move the submission under `current_id` to `student_id` if possible, and return the id that holds it."""
    roster, assignment_id = matcher.roster, matcher.assignment_id
    if student_id != current_id:
        student = roster.students.get(current_id)
        has_history = roster.is_enrolled(current_id) or bool(student and student.email)
        if not move_submission(roster, assignment_id, current_id, student_id, same_person=not has_history):
            return current_id
        matcher.messages.append(
            f"By the worksheet, the work under {current_id} is that of {student_id}, and is now filed there."
        )
    if (origin := roster.origins[student_id][assignment_id]).is_anonymous:
        origin.name = row.name
        write_origin(roster.course.get_directory("submitted", assignment_id, student_id), origin)
    return student_id
