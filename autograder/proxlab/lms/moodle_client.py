"""Moodle's web services, as its mobile service offers them to a teacher."""

import html
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

import requests

from proxlab.exceptions import UserError
from proxlab.lms.client import PlatformClient, RemoteAssignment, RemoteFile, RemoteStudent, RemoteWork
from proxlab.lms.transport import THREAD_COUNT, configure_session, create_network_error
from proxlab.submissions.origin import Origin

type Record = dict[str, Any]

PAGE_PATH = "/mod/assign/view.php"
FEEDBACK_NAME = re.compile(r"(?P<assignment>.+)-(?P<kind>feedback|practice)(?:-[0-9a-f]+)?\.html")
ERROR_MESSAGES = {
    "invalidtoken": "Moodle does not accept the token. It may have expired, so create a new one.",
    "accessexception": "Moodle denies the token access. It may have expired, or not be for the mobile web service.",
    "invalidrecordunknown": "Moodle has no assignment with the id in that URL.",
    "nopermission": "The token's user may not grade this assignment on Moodle.",
    "userisfilteredout": "Moodle hides students behind your filters. Clear them on the assignment's Submissions page.",
}


class MoodleClient(PlatformClient):
    """Call `fetch_assignment` first, since the other methods use the `settings` that it stores."""

    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, token)
        self.root, _, self.module_id = url.rpartition(f"{PAGE_PATH}?id=")
        self.read_session = configure_session(requests.Session(), idempotent_methods=("POST",))
        self.write_session = configure_session(requests.Session())
        self.settings: Record = {}

    @staticmethod
    def parse_url(url: str) -> str | None:
        parts = urlsplit(url)
        module_id = parse_qs(parts.query).get("id", [""])[-1]
        if not (parts.path.endswith(PAGE_PATH) and re.fullmatch("[0-9]+", module_id)):
            return None
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path}?id={int(module_id)}"

    def fetch_assignment(self, needs_due_dates: bool = False) -> RemoteAssignment:
        settings = self.settings = self._fetch_settings()
        options = {"groupid": 0, "filter": "", "includeenrolments": 0}
        users = self._call_function("mod_assign_list_participants", assignid=settings["id"], **options)
        submissions = {(row["userid"], row["groupid"]): row for row in self._fetch_rows("submissions", "submissions")}
        mappings = {row["userid"]: row["id"] for row in self._fetch_rows("user_mappings", "mappings")}
        flags = self._fetch_by_user("user_flags", "userflags")
        grades = self._fetch_by_user("grades", "grades")
        works: dict[int, RemoteWork] = {}  # by submission id, so that a team shares one

        def fetch_student(user: Record) -> RemoteStudent:
            user_id = user["id"]
            is_team = bool(settings["teamsubmission"])
            student = _create_student(user, mappings, settings["blindmarking"] and not settings["revealidentities"])
            if needs_due_dates:
                dates = self._call_function(
                    "mod_assign_get_participant", assignid=settings["id"], userid=user_id, embeduser=0
                )
                extension = flags.get(user_id, {}).get("extensionduedate") or 0
                student.due_date = _parse_time(max(dates["duedate"], extension)) if dates["duedate"] else None
            latest = submissions.get((0, user.get("groupid", 0)) if is_team else (user_id, 0), {})
            # The bulk calls omit earlier attempts, and the grade of a team's member who has no row of their own.
            is_incomplete = latest.get("attemptnumber") or is_team and (user_id, 0) not in submissions
            status = self._fetch_status(student) if is_incomplete else {}
            student.grade = _find_grade(grades.get(user_id), status)
            student.has_draft = latest.get("status") == "draft" and bool(_list_files(latest))
            attempts = [latest, *(attempt.get("submission", {}) for attempt in _list_previous_attempts(status))]
            if attempt := next((row for row in attempts if row.get("status") == "submitted"), None):
                origin = _create_team_origin(user) if is_team else student.origin
                work = RemoteWork(origin, _list_files(attempt), _parse_time(attempt["timemodified"]), is_team)
                student.work = works.setdefault(attempt["id"], work)
            return student

        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            students = list(executor.map(fetch_student, users))
        due_date = _parse_time(settings["duedate"]) if settings["duedate"] else None
        has_penalty = bool(settings.get("gradepenalty") and due_date)
        return RemoteAssignment(html.unescape(settings["name"]), settings["grade"], due_date, has_penalty, students)

    def download_file(self, file: RemoteFile) -> Iterator[bytes]:
        with self._post_form(self.read_session, file.url, {"token": self.token}, stream=True) as response:
            if "Content-Disposition" not in response.headers:  # an error is JSON with HTTP 200, like a notebook
                self._parse_reply(response)
                raise UserError(f"Moodle did not send the file {file.name!r}.")
            yield from response.iter_content(2**16)

    def list_feedback_names(self, student: RemoteStudent) -> set[str]:
        status = self._fetch_status(student)  # saving a grade may have opened a new attempt
        earlier = [{"plugins": attempt.get("feedbackplugins", [])} for attempt in _list_previous_attempts(status)]
        return {file.name for feedback in (status.get("feedback", {}), *earlier) for file in _list_files(feedback)}

    def send_feedback(self, student: RemoteStudent, grade: float | None, name: str, content: bytes | None) -> None:
        """Moodle replaces the grade, the workflow state, the comment and all files at once, so resend what stays."""
        plugins = {row["plugin"] for row in self.settings["configs"] if row["subtype"] == "assignfeedback"}
        if content is not None and "file" not in plugins:
            raise UserError("Moodle accepts no feedback file. Tick 'Feedback files' in the assignment's settings.")
        if self.settings["has_rubric"]:
            raise UserError("Moodle accepts no plain grade. Set the grading method to 'Simple direct grading'.")
        user_id = int(student.user_id)
        has_workflow = self.settings["markingworkflow"]
        status = self._fetch_status(student)
        row = status.get("feedback", {}).get("grade")
        if not row and (grade is None or has_workflow):  # the only other source lists the whole class
            row = self._fetch_by_user("grades", "grades").get(user_id)
        state = status["lastattempt"]["gradingstatus"] if has_workflow else ""
        was_edited = row and (row["grader"] > 0 or row["timemodified"] > row["timecreated"])
        if has_workflow and state != "released" and was_edited and "feedback" not in status:
            raise UserError("Not sent, since it could erase feedback that Moodle hides until its state is 'Released'.")
        feedback = status.get("feedback", {})
        if grade is None:
            grade = _find_grade(row, status)
        fields: Record = {"assignmentid": self.settings["id"], "userid": user_id, "workflowstate": state}
        fields |= {"grade": -1 if grade is None else grade, "attemptnumber": -1, "addattempt": 0, "applytoall": 0}
        if "comments" in plugins:
            comment = next(iter(_list_plugin_items(feedback, "comments", "editorfields")), {"text": "", "format": 1})
            fields |= {f"plugindata[assignfeedbackcomments_editor][{key}]": comment[key] for key in ("text", "format")}
        if content is not None:
            draft_id = self._upload_file(0, name, content)
            for file in (file for file in _list_files(feedback) if not _is_superseded(file.name, name)):
                self._upload_file(draft_id, file.name, b"".join(self.download_file(file)))
            fields["plugindata[files_filemanager]"] = draft_id
        self._call_function("mod_assign_save_grade", self.write_session, **fields)

    def _fetch_settings(self) -> Record:
        module = self._call_function("core_course_get_course_module", cmid=self.module_id)["cm"]
        options: Record = {"courseids[0]": module["course"], "includenotenrolledcourses": 1}
        courses = self._call_function("mod_assign_get_assignments", **options)["courses"]
        rows = [row for course in courses for row in course["assignments"] if row["cmid"] == module["id"]]
        if not rows:
            raise UserError(ERROR_MESSAGES["invalidrecordunknown"])
        if rows[0]["grade"] <= 0:  # a negative number is the id of a scale
            raise UserError("The assignment is not graded in points on Moodle. Set its grade's type to 'Point'.")
        return {**rows[0], "has_rubric": any(area.get("method") for area in module.get("advancedgrading", []))}

    def _fetch_rows(self, subject: str, key: str) -> list[Record]:
        """Return the list `key` from mod_assign_get_`subject`. Only the participant ids may be denied."""
        options: Record = {"assignmentids[0]": self.settings["id"]}
        reply = self._call_function(f"mod_assign_get_{subject}", **options)
        if key != "mappings" and any(warning["warningcode"] == "1" for warning in reply["warnings"]):
            raise UserError(ERROR_MESSAGES["nopermission"])
        return [row for assignment in reply["assignments"] for row in assignment[key]]

    def _fetch_by_user(self, subject: str, key: str) -> dict[int, Record]:
        return {row["userid"]: row for row in self._fetch_rows(subject, key)}

    def _fetch_status(self, student: RemoteStudent) -> Any:
        """Return the attempts and the feedback of `student`, with the comment as it is stored."""
        options: Record = {"userid": student.user_id, "moodlewssettingraw": 1, "moodlewssettingfileurl": 0}
        return self._call_function("mod_assign_get_submission_status", assignid=self.settings["id"], **options)

    def _upload_file(self, draft_id: int, path: str, content: bytes) -> int:
        """Add `content` as `path` to the draft area `draft_id`, or to a new one if that is 0. Return the area's id."""
        directory, _, name = f"/{path}".rpartition("/")
        fields = {"token": self.token, "itemid": draft_id, "filepath": f"{directory}/"}
        url = f"{self.root}/webservice/upload.php"
        reply = self._parse_reply(self._post_form(self.write_session, url, fields, files={"file": (name, content)}))
        if not (reply and "itemid" in reply[0]):
            raise UserError(f"Moodle refused the upload of {name!r}. It may exceed the site's size limit.")
        return int(reply[0]["itemid"])

    def _call_function(self, function: str, session: requests.Session | None = None, /, **fields: Any) -> Any:
        fields |= {"wstoken": self.token, "wsfunction": function, "moodlewsrestformat": "json"}
        url = f"{self.root}/webservice/rest/server.php"
        return self._parse_reply(self._post_form(session or self.read_session, url, fields))

    def _post_form(self, session: requests.Session, url: str, fields: Record, **options: Any) -> requests.Response:
        """Post `fields`, which hold the token, to `url` if that is on the configured site. Follow no redirect."""
        if not url.startswith(f"{self.root}/"):
            raise UserError(f"Moodle names a file outside {self.root}, where proxlab does not send the token.")
        try:
            response = session.post(url, fields, allow_redirects=False, **options)
        except requests.RequestException as error:
            raise create_network_error(url, error) from None
        if response.status_code != 200:
            response.close()
            is_temporary = response.status_code in (429, 500, 502, 503, 504)
            advice = "Run the command again." if is_temporary else "Check the URL and the web service."
            raise UserError(f"{self.root} answered with HTTP {response.status_code}. {advice}")
        return response

    def _parse_reply(self, response: requests.Response) -> Any:
        try:
            reply = response.json()
        except ValueError:
            raise UserError(f"{self.root} did not answer with JSON. Is Moodle's mobile web service on?") from None
        if isinstance(reply, dict) and "errorcode" in reply:
            detail = f"{reply.get('message') or reply.get('error')} ({reply['errorcode']})".replace(self.token, "TOKEN")
            raise UserError(ERROR_MESSAGES.get(reply["errorcode"], f"Moodle refused: {' '.join(detail.split())}"))
        return reply


def _parse_time(timestamp: int) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


def _clean_name(name: str) -> str:
    """Return `name` as Moodle spells it in a download."""
    return re.sub(r"""[\x00-\x1f\x7f&<>"`|':\\/]""", "", name.replace("_", " "))


def _create_student(user: Record, mappings: dict[int, int], is_anonymous: bool) -> RemoteStudent:
    """Return `user` without work. An anonymous `fullname` is "Participant 7", translated, and may add the name."""
    if is_anonymous:
        return RemoteStudent(str(user["id"]), Origin("Moodle", re.findall(r"\d+", user["fullname"])[0], "Participant"))
    participant_id = mappings.get(user["id"]) or user.get("recordid", -1)
    origin = Origin("Moodle", str(participant_id) if participant_id > 0 else "", _clean_name(user["fullname"]))
    details = [user.get(key, "") for key in ("firstname", "lastname", "email")]
    logins = [user["username"]] if user.get("username") else []  # not `idnumber`, which a student may edit
    return RemoteStudent(str(user["id"]), origin, details[0], details[1], details[2], logins)


def _create_team_origin(user: Record) -> Origin:
    """Return the team of `user`. Moodle puts a user with no group, or with several, in the default group."""
    return Origin("Moodle", str(user.get("groupid", "")), _clean_name(user.get("groupname", "Default group")))


def _list_plugin_items(record: Record, plugin_type: str, key: str) -> list[Record]:
    return [item for row in record.get("plugins", []) if row["type"] == plugin_type for item in row.get(key, [])]


def _list_files(record: Record) -> list[RemoteFile]:
    """Return the files of `record`, which is a submission or a feedback."""
    return [
        RemoteFile(row["filepath"][1:] + row["filename"], row["filesize"], str(row["timemodified"]), row["fileurl"])
        for area in _list_plugin_items(record, "file", "fileareas")
        for row in area.get("files", [])
    ]


def _list_previous_attempts(status: Record) -> list[Record]:
    return sorted(status.get("previousattempts", []), key=lambda attempt: -attempt["attemptnumber"])


def _find_grade(row: Record | None, status: Record) -> float | None:
    """Return the grade in `row`, or else that of the latest graded attempt in `status`. Moodle stores none as -1."""
    rows = [row, *(attempt.get("grade") for attempt in [status.get("feedback", {}), *_list_previous_attempts(status)])]
    grades = [float(row["grade"]) for row in rows if row and row.get("grade")]
    return next((grade for grade in grades if grade >= 0), None)


def _is_superseded(old_name: str, new_name: str) -> bool:
    """Return whether the file `new_name` replaces `old_name`. Practice feedback never replaces the final one."""
    old, new = FEEDBACK_NAME.fullmatch(old_name), FEEDBACK_NAME.fullmatch(new_name)
    is_earlier = old and new and old["assignment"] == new["assignment"] and old["kind"] in ("practice", new["kind"])
    return old_name == new_name or bool(is_earlier)
