"""Canvas's REST API, for `pull` and `push`."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

import requests
from canvasapi.exceptions import CanvasException, InvalidAccessToken, ResourceDoesNotExist
from canvasapi.paginated_list import PaginatedList
from canvasapi.requester import Requester
from canvasapi.util import combine_kwargs

from proxlab.exceptions import UserError
from proxlab.gradebook.time_parser import to_naive_utc
from proxlab.lms.canvas import Canvas, is_test_student
from proxlab.lms.client import PlatformClient, RemoteAssignment, RemoteFile, RemoteStudent, RemoteWork
from proxlab.lms.transport import BearerAdapter, configure_session, create_network_error
from proxlab.submissions.origin import Origin

PAGE_PATH = re.compile(r"/courses/([\d~]+)/(?:assignments/([\d~]+)(?:/.*)?|gradebook/speed_grader/?)")
NUMERIC_GRADING_TYPES = ("points", "percent", "letter_grade", "gpa_scale")  # all read a posted number as points
STATUS_HINTS = {
    401: "The token's user may not grade this assignment, or not at present.",
    403: "The token's user may not grade this assignment, or not at present.",
    404: "Check the URL that was given to `proxlab connect`.",
    429: "It is throttling this token. Run the command again in a few minutes.",
}
type Json = dict[str, Any]


class CanvasClient(PlatformClient):
    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, token)
        logging.getLogger("canvasapi.requester").disabled = True  # it logs response bodies and signed URLs
        base_url, _, self.path = url.partition("/courses/")
        self.path = f"courses/{self.path}"
        self.requester = Requester(base_url, "")  # only the adapter has the token
        self.session = configure_session(self.requester._session, adapter=BearerAdapter(url, token))
        self.is_anonymous = self.is_graded_by_team = False
        self.upload_user_id = ""
        self.students: list[RemoteStudent] = []  # as last fetched

    @staticmethod
    def parse_url(url: str) -> str | None:
        parts = urlsplit(url)
        match = PAGE_PATH.fullmatch(parts.path)
        assignment_id = match and (match[2] or parse_qs(parts.query).get("assignment_id", [""])[0])
        if not (match and re.fullmatch(r"[\d~]+", assignment_id or "")):
            return None
        host = parts.netloc.rpartition("@")[2].lower()
        return f"{parts.scheme}://{host}/courses/{match[1]}/assignments/{assignment_id}"

    def fetch_assignment(self, needs_due_dates: bool = False) -> RemoteAssignment:
        with self._translate_errors():
            assignment = self._send_request("GET", self.path, override_assignment_dates=False)
            title, max_grade = assignment["name"], assignment.get("points_possible")
            if assignment.get("grading_type", "points") not in NUMERIC_GRADING_TYPES or not max_grade:
                raise UserError(f"{title!r} is not graded in points on Canvas. Set its points and its grade display.")
            self.is_anonymous = bool(assignment.get("anonymize_students"))
            is_individual = assignment.get("grade_group_students_individually")
            self.is_graded_by_team = bool(assignment.get("group_category_id")) and not is_individual
            policy = self._fetch_late_policy()
            due_date = assignment.get("due_at")
            rows = [{"cached_due_date": due_date} | row for row in self._fetch_submissions()]
            students = [_create_student(row, self.is_anonymous, policy) for row in rows]
            if self.is_graded_by_team:
                _share_team_work(rows, students)
            self.students = students
            deducts_for_lateness = (
                policy.get("late_submission_deduction_enabled") and policy.get("late_submission_deduction") != 0
            )
            return RemoteAssignment(
                title, float(max_grade), _parse_time(due_date), bool(deducts_for_lateness), students
            )

    def download_file(self, file: RemoteFile) -> Iterator[bytes]:
        with self._translate_errors(), self.session.get(file.url, stream=True) as response:
            _require_success(response)
            byte_count = 0
            for chunk in response.iter_content(2**16):
                byte_count += len(chunk)
                yield chunk
            if file.size and byte_count != file.size:  # such as a login page, which comes with HTTP 200
                raise UserError("A download does not have the size that Canvas lists. Run the command again.")

    def list_feedback_names(self, student: RemoteStudent) -> set[str]:
        with self._translate_errors():
            row = self._send_request("GET", self._get_submission_path(student), include=["submission_comments"])
            comments = row.get("submission_comments") or []
            return {file["display_name"] for comment in comments for file in comment.get("attachments") or []}

    def send_feedback(self, student: RemoteStudent, grade: float | None, name: str, content: bytes | None) -> None:
        """Use two requests in a team: Canvas gives a comment that comes with the team's grade to its first member."""
        with self._translate_errors():
            updates: list[Json] = []
            if grade is not None:
                self._require_shared_grade(student, grade)
                updates.append({"submission": {"posted_grade": f"{grade:f}"}, "prefer_points_over_scheme": True})
            if content is not None:
                file_id = self._upload_file(self.upload_user_id or student.user_id, name, content)
                updates.append({"comment": {"text_comment": "Your feedback is attached.", "file_ids": [file_id]}})
            if len(updates) == 2 and not self.is_graded_by_team:
                updates = [updates[0] | updates[1]]
            for update in updates:
                self._send_request("PUT", self._get_submission_path(student), **update)

    def send_excuse(self, student: RemoteStudent) -> None:
        with self._translate_errors():
            self._send_request("PUT", self._get_submission_path(student), submission={"excuse": True})

    def _require_shared_grade(self, student: RemoteStudent, grade: float) -> None:
        """Raise UserError if `grade`, which Canvas copies to the whole team, would replace another member's own."""
        if not (student.work and student.work.is_team_work):
            return
        grades = {other.grade for other in self.students if other.work and other.work.origin == student.work.origin}
        if grades - {None, student.grade, grade}:
            raise UserError("Not sent, since Canvas would also replace the different grade of another team member.")

    def _fetch_late_policy(self) -> Json:
        try:
            return self._send_request("GET", f"{self.path.partition('/assignments/')[0]}/late_policy")["late_policy"]
        except ResourceDoesNotExist:
            return {}

    def _fetch_submissions(self) -> list[Json]:
        """Return a row for each student but the Test Student. Canvas omits inactive and concluded enrolments."""
        path = f"{self.path}/submissions"
        options: Json = {"anonymize_user_id": True} if self.is_anonymous else {"include": ["user", "group"]}
        rows = list(PaginatedList(lambda _, row: row, self.requester, "GET", path, _kwargs=combine_kwargs(**options)))
        # The upload endpoint has no anonymous form. It accepts any student's id, and binds the file to no student.
        self.upload_user_id = (
            self._send_request("GET", path, per_page=1)[0]["user_id"] if self.is_anonymous and rows else ""
        )
        return [row for row in rows if not _is_test_student(row.get("user") or {})]

    def _upload_file(self, user_id: str, name: str, content: bytes) -> int:
        path = f"{self.path}/submissions/{user_id}/comments/files"
        target = self._send_request("POST", path, name=name, size=len(content))
        response = self.session.post(target["upload_url"], target.get("upload_params"), files={"file": (name, content)})
        if response.status_code == 201 and "Location" in response.headers and b'"id"' not in response.content:
            response = self.session.get(response.headers["Location"])
        _require_success(response)
        return response.json()["id"]

    def _get_submission_path(self, student: RemoteStudent) -> str:
        return f"{self.path}/{'anonymous_' if self.is_anonymous else ''}submissions/{student.user_id}"

    def _send_request(self, method: str, path: str, **parameters: Any) -> Any:
        return self.requester.request(method, path, _kwargs=combine_kwargs(**parameters)).json()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise a UserError in place of any failure. It quotes no response, since that may echo the token."""
        try:
            yield
        except InvalidAccessToken:
            raise UserError("Canvas refused the token: it is invalid or has expired. Create a new one.") from None
        except CanvasException as error:
            hint = STATUS_HINTS.get(error.status_code, "Run the command again.")
            raise UserError(f"Canvas answered with HTTP {error.status_code}. {hint}") from None
        except ValueError, LookupError, TypeError, AttributeError:  # the last is canvasapi's, for a foreign `Link`
            raise UserError(f"The response from {urlsplit(self.url).hostname} is not that of Canvas's API.") from None
        except requests.RequestException as error:
            raise create_network_error(self.url, error) from None


def _require_success(response: requests.Response) -> None:
    if not response.ok:
        raise UserError(f"A file transfer failed with HTTP {response.status_code}. Run the command again.")


def _create_student(row: Json, is_anonymous: bool, policy: Json) -> RemoteStudent:
    user = row.get("user") or {}
    user_id = str(row["anonymous_id" if is_anonymous else "user_id"])
    last_name, _, first_name = _get_sortable_name(row).partition(", ")
    origin = Origin(Canvas.name, user_id, "anon" if is_anonymous else _format_name(_get_sortable_name(row)))
    student = RemoteStudent(user_id, origin, first_name, last_name, user.get("email") or "", _get_logins(user))
    student.work = _create_work(row, origin.id, origin.name)
    student.is_excused = bool(row.get("excused"))
    student.due_date = _parse_time(row["cached_due_date"])
    if student.work and student.due_date and row.get("late_policy_status") in ("none", "extended"):
        student.due_date = max(student.due_date, student.work.submitted_at)  # a teacher has marked it as not late
    is_automatic = policy.get("missing_submission_deduction_enabled") and row.get("grader_id", 0) is None
    if row.get("score") is not None and not is_automatic:
        student.grade = round(row.get("entered_score", row["score"] + (row.get("points_deducted") or 0)), 6)
    return student


def _create_work(row: Json, user_id: str, name: str) -> RemoteWork | None:
    """Name the files as a download does. A text or link has none: a link's attachment is Canvas's screenshot."""
    if not (submitted_at := _parse_time(row.get("submitted_at"))):
        return None
    is_upload = row.get("submission_type", "online_upload") == "online_upload"
    attachments = sorted(filter(None, is_upload and row.get("attachments") or []), key=lambda file: file["id"])
    files = []
    for attachment in attachments:
        file_name = re.sub(r'[\0/\\:*?"<>|]+', "_", attachment["display_name"])
        files.append(RemoteFile(file_name, attachment.get("size") or 0, str(attachment["id"]), attachment["url"]))
    main_files = [file for file in files if file.name.lower().endswith((".ipynb", ".zip"))] or files
    attempt = int(main_files[-1].version) if files else 0
    return RemoteWork(Origin(Canvas.name, user_id, name, bool(row.get("late")), attempt), files, submitted_at)


def _share_team_work(rows: list[Json], students: list[RemoteStudent]) -> None:
    """Give each group the work of the member that a download names. It spells a student in no group `firstlast`."""
    teams = defaultdict(list)
    for row, student in zip(rows, students, strict=True):
        teams[(row.get("group") or {}).get("id")].append((row, student))
    for row, student in teams.pop(None, []):
        if teams and student.work and "name" in (row.get("user") or {}):
            student.work.origin.name = _format_name(row["user"]["name"])
    for members in teams.values():
        members.sort(key=lambda member: (member[1].is_excused, _get_sortable_name(member[0]), member[0].get("user_id")))
        if works := [student.work for _, student in members if student.work]:
            work = next((work for work in works if work.files), works[0])
            work.origin.id = works[0].origin.id
            work.is_team_work = True
            work.origin.name = _format_name(members[0][0]["group"].get("name") or "")
            for _, student in members:
                student.work = work


def _format_name(name: str) -> str:
    """Return `name` as a download spells it: in lower case, with only the characters of Ruby's word class."""
    name = "".join(map(str.lower, re.sub(r"_(\d+)_", r"\1", name)))
    word_characters = [char for char in name if re.match("L|M|Nd|Nl|Pc", unicodedata.category(char))]
    return unicodedata.normalize("NFC", "".join(word_characters))


def _get_sortable_name(row: Json) -> str:
    user = row.get("user") or {}
    return user.get("sortable_name") or user.get("name") or ""


def _get_logins(user: Json) -> list[str]:
    return [user[key] for key in ("login_id", "sis_user_id") if user.get(key)]


def _is_test_student(user: Json) -> bool:
    return is_test_student(user.get("name") or "", _get_logins(user))


def _parse_time(text: str | None) -> datetime | None:
    return to_naive_utc(datetime.fromisoformat(text)) if text else None
