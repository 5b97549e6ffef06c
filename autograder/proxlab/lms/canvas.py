"""Canvas: its download of submissions, its gradebook CSV, and Re-Upload Submissions."""

import filecmp
import io
import re
import unicodedata
import zipfile
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from proxlab.exceptions import UserError
from proxlab.gradebook.grades import StudentGrade
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import Roster
from proxlab.gradebook.student_names import fold_case, normalize_name
from proxlab.lms.base import Platform
from proxlab.lms.models import GradeColumn, KnownIdentifiers, RowMatch, StudentRow, SubmittedFile, UploadColumns
from proxlab.lms.row_matcher import RowMatcher, create_match
from proxlab.lms.sheet import TITLE_WITH_ID, Sheet, parse_number
from proxlab.reports.feedback_renderer import FeedbackRenderer
from proxlab.submissions.origin import Origin, read_origin

ATTACHMENT = r"_(?:(?P<attempt>[1-9]\d*)_(?P<file>.+)|(?P<page>(?:text|link)\.html))"
FILE_NAME = re.compile(rf"(?P<name>[\w\x80-\U0010ffff]*?)(?P<late>_LATE)?_(?P<id>\d+){ATTACHMENT}")
ANONYMOUS_FILE_NAME = re.compile(rf"(?P<late>LATE_)?(?P<name>anon)_(?P<id>[A-Za-z0-9]+){ATTACHMENT}")
IDENTITY_TITLES = ("sis user id", "sis login id", "integration id", "root account", "section")
TEST_STUDENT_NAMES = ("student, test", "test student")
TEST_STUDENT_LOGIN = re.compile(r"[0-9a-f]{40}")


class Canvas(Platform):
    name = "Canvas"
    excused_cell = "EX"

    def parse_download(
        self, files: dict[str, Path], assignment_id: str, known: KnownIdentifiers
    ) -> dict[str, SubmittedFile] | None:
        """Tell Canvas's ids from dates and student numbers: they name most `files`, and repeat only in a group."""
        identified = {name: file for name, path in files.items() if (file := _parse_file_name(name, path, known))}
        matching_names = identified.keys() | {name for name in files if FILE_NAME.fullmatch(PurePosixPath(name).name)}
        other_count = sum(name.lower().endswith(".ipynb") for name in files.keys() - matching_names)
        paths_by_attachment = defaultdict(list)
        for file in identified.values():
            paths_by_attachment[file.origin.attempt].append(file.path)
        paths_by_attachment.pop(0, None)
        users = {(file.origin.id, file.origin.name) for file in identified.values()}
        has_unique_ids = all(map(_are_identical, paths_by_attachment.values())) and len(dict(users)) == len(users)
        return identified if len(matching_names) >= max(other_count, 1) and has_unique_ids else None

    def parse_rows(self, sheet: Sheet) -> list[StudentRow] | None:
        """Return the students' rows of `sheet`, without the Test Student."""
        if not _find_assignment_columns(sheet):
            return None
        name_columns, id_column = _find_name_columns(sheet), _find_id_column(sheet)
        login_columns = sheet.find_columns("sis login id", "sis user id")
        rows = [
            StudentRow(
                cells,
                name=", ".join(sheet.get_cells(cells, name_columns)),
                platform_id=user_id,
                logins=sheet.get_cells(cells, login_columns),
            )
            for cells in sheet.body
            if (user_id := sheet.get_cell(cells, id_column).removesuffix(".0"))
        ]
        if not any(row.platform_id[0].isdigit() for row in rows):  # a list with a title such as "Group (2027)"
            return None
        return [row for row in rows if not is_test_student(row.name, row.logins)]

    def match_rows(self, matcher: RowMatcher, rows: list[StudentRow]) -> list[RowMatch]:
        _record_user_ids(matcher.roster, rows)
        matcher.reconcile_roster()
        return matcher.resolve_teams([create_match(row, _find_students(matcher, row)) for row in rows])

    def find_grade_column(
        self,
        sheet: Sheet,
        rows: list[StudentRow],
        assignment_id: str,
        other_assignment_ids: list[str],
        column_title: str | None,
    ) -> GradeColumn:
        """Require the exact title `assignment_id` of a column with grades. An empty one need only mention it."""
        titles = {index: _normalize_title(title) for index, title in _find_assignment_columns(sheet).items()}

        def is_mentioned(name: str, column: int) -> bool:
            return f" {_normalize_title(name)} " in f" {titles[column]} "

        exact_matches = [column for column, title in titles.items() if title == _normalize_title(assignment_id)]
        candidates = [column for column in titles if is_mentioned(assignment_id, column)] or list(titles)
        has_grades = any(sheet.get_cell(row.cells, candidates[0]) not in ("", "N/A") for row in rows)
        is_in_use = has_grades or any(is_mentioned(name, candidates[0]) for name in other_assignment_ids)
        if len(exact_matches) == 1:
            candidates = exact_matches
        elif len(candidates) == 1 and is_in_use:
            candidates = []
        column = sheet.select_column(candidates, list(titles), column_title)
        id_column = _find_id_column(sheet)
        maxima = [sheet.get_cell(cells, column) for cells in sheet.body if not sheet.get_cell(cells, id_column)]
        maxima = [text for text in maxima if text]  # one may be a posting policy, which precedes the maximum
        maximum = next((text for text in maxima if parse_number(text) is not None), "")
        if maxima and not maximum:
            raise UserError(
                f"In {sheet.name}, the points possible of '{sheet.header[column]}' must be a number, "
                f"not '{maxima[-1]}'. Correct it, or download the gradebook again."
            )
        return GradeColumn(column, maximum)

    def select_upload_columns(self, sheet: Sheet, rows: list[StudentRow], grade_column: GradeColumn) -> UploadColumns:
        """Keep the identity columns of `sheet`. With translated titles, they are those before the first assignment."""
        if sheet.find_columns("section"):
            identifiers = sheet.find_columns(*IDENTITY_TITLES)
        else:
            identifiers = sheet.columns[: min(_find_assignment_columns(sheet))]
        return UploadColumns(_find_name_columns(sheet), [_find_id_column(sheet), *identifiers])

    def list_upload_warnings(self, sheet: Sheet, graded_rows: list[tuple[StudentRow, StudentGrade]]) -> list[str]:
        if any(grade.penalty for _, grade in graded_rows):
            return ["These grades include late penalties. Canvas's own late policy would deduct them again."]
        return []

    def find_feedback_exclusions(self, repository: AssignmentRepository) -> dict[str, str]:
        """Exclude the members of a group that is graded individually, who are known by a shared attachment."""
        students_by_attachment = defaultdict(set)
        for student_id in repository.course.list_students(repository.assignment_id):
            for origin in _list_attempts(repository, student_id):
                if origin.platform == self.name and origin.attempt:
                    students_by_attachment[origin.attempt].add(student_id)
        reason = "Canvas would show the file to the whole group, whose members are graded individually"
        return {member: reason for group in students_by_attachment.values() if len(group) > 1 for member in group}

    def package_feedback(self, repository: AssignmentRepository, renderer: FeedbackRenderer) -> dict[str, bytes]:
        """Name the file by the user id and an attachment id of the latest attempt, which Canvas reads from it."""
        origin = max(_list_attempts(repository, renderer.grade.student_id), key=lambda origin: origin.attempt)
        prefix = origin.name if origin.is_anonymous else f"{origin.name}-{repository.assignment_id}".replace("_", "")
        stem = f"{prefix}_{origin.id}_{origin.attempt}_{renderer.file_label}"
        notebook = renderer.render_notebook()
        if not origin.upload.lower().endswith(".zip"):  # the student sees the file under their attachment's name
            return {f"{stem}.ipynb": notebook}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(f"{repository.assignment_id}-{renderer.file_label}.ipynb", notebook)
            archive.writestr(f"{repository.assignment_id}-{renderer.file_label}.html", renderer.render_page())
        return {f"{stem}.zip": buffer.getvalue()}


def _are_identical(paths: list[Path]) -> bool:
    return all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:])


def _parse_file_name(name: str, path: Path, known: KnownIdentifiers) -> SubmittedFile | None:
    """Parse `name`. `known` decides whether `team_12_101_9001_a.ipynb` is from the group team_12 or the user 12."""
    name = unicodedata.normalize("NFC", PurePosixPath(name).name)
    if not (first := ANONYMOUS_FILE_NAME.fullmatch(name) or FILE_NAME.fullmatch(name)):
        return None
    candidates = [_create_file(first, first["name"], path)]
    if not first["late"] and first["name"] != "anon" and (second := FILE_NAME.fullmatch(name, first.end("id"))):
        candidates += [] if second["name"] else [_create_file(second, name[: first.end("id")], path)]
    by_group = [file for file in candidates if normalize_name(file.origin.name) in known.group_names]
    candidates = by_group or [file for file in candidates if file.origin.id in known.user_ids] or candidates[:1]
    return candidates[0] if len(candidates) == 1 else None


def _create_file(match: re.Match[str], submitter_name: str, path: Path) -> SubmittedFile:
    origin = Origin(Canvas.name, match["id"], submitter_name, bool(match["late"]), int(match["attempt"] or 0))
    return SubmittedFile(path, match["file"] or match["page"], origin)


def _list_attempts(repository: AssignmentRepository, student_id: str) -> list[Origin]:
    """Return the origin of the submission of `student_id`, and those of the same user's superseded ones."""
    current = read_origin(repository.get_directory("submitted", student_id))
    archive_directory = repository.course.get_archive_directory(repository.assignment_id, student_id)
    superseded = map(read_origin, archive_directory.glob("*"))
    return [current, *(origin for origin in superseded if origin.id == current.id)]


def _find_assignment_columns(sheet: Sheet) -> dict[int, str]:
    """Return the title of each assignment in `sheet`, by column."""
    return {index: match[1] for index, title in enumerate(sheet.header) if (match := TITLE_WITH_ID.fullmatch(title))}


def _find_name_columns(sheet: Sheet) -> list[int]:
    return sheet.find_columns("lastname", "firstname") or sheet.find_columns("student")[:1] or [0]


def _find_id_column(sheet: Sheet) -> int:
    return next(iter(sheet.find_columns("id")), 1)


def is_test_student(name: str, logins: list[str]) -> bool:
    """Return whether `name` and `logins` are those of Student View's account, whose only login is a digest."""
    return name.casefold() in TEST_STUDENT_NAMES and all(map(TEST_STUDENT_LOGIN.fullmatch, logins))


def _normalize_title(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _record_user_ids(roster: Roster, rows: list[StudentRow]) -> None:
    """Store the Canvas id of each student in `roster` whose id is a login of exactly one of `rows`."""
    login_counts = Counter(login for row in rows for login in {*map(fold_case, row.logins), row.platform_id})
    for row in rows:
        student_ids = _find_by_login(roster, [login for login in row.logins if login_counts[fold_case(login)] == 1])
        if len(student_ids) == 1 and not roster.get_canvas_ids(student_id := student_ids.pop()):
            roster.get_or_create_student(student_id).lms_user_id = row.platform_id
            roster.reindex_student(student_id)


def _find_students(matcher: RowMatcher, row: StudentRow) -> set[str]:
    """Return the students that `row` may be. A student id counts as a Canvas id, unless that is known to differ."""
    roster, user_id = matcher.roster, row.platform_id
    student_ids = roster.index["Canvas", user_id] | _find_by_login(roster, row.logins) or roster.index["id", user_id]
    student_ids = {
        student_id for student_id in student_ids if user_id in (roster.get_canvas_ids(student_id) or {user_id})
    }
    submitter_ids = {student_id for student_id in student_ids if matcher.assignment_id in roster.origins[student_id]}
    return submitter_ids or student_ids


def _find_by_login(roster: Roster, logins: list[str]) -> set[str]:
    return {student_id for login in logins for student_id in roster.index["id", fold_case(login)]}
