"""A stand-in for Moodle on loopback. It fills in the records of moodle_replies.json, recorded from Moodle 5.0.8."""

import copy
import email.parser
import email.policy
import html
import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

REPLIES = json.loads(Path(__file__).with_name("moodle_replies.json").read_text(encoding="utf-8"))
TOKEN = "5f1c0de0a9b84d7e93c2b6a1d4e7f809"
DUE_DATE = REPLIES["assignment"]["duedate"]
DAY = 86400


@dataclass
class User:
    """A student with their grade and feedback. `grade` is None while Moodle has no row for it."""

    id: int
    name: str
    group: tuple[int, str] | None = None
    override: int | None = None
    extension: int = 0
    grade: float | None = None
    comment: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    workflow_state: str = ""
    is_locked: bool = False


class MoodleServer:
    """Use as a context manager. `faults` maps a function or script to the (status, body) of its next replies."""

    def __init__(self):
        self.settings, self.module = copy.deepcopy(REPLIES["assignment"]), copy.deepcopy(REPLIES["module"])
        self.users, self.attempts, self.contents, self.draft_areas = {}, {}, {}, {}
        self.requests, self.faults, self.latency_seconds = [], {}, 0
        self.token, self.allows_mappings = TOKEN, True
        self.lock, self.ids = threading.Lock(), itertools.count(1)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.server.moodle = self
        self.root = self.file_root = f"http://127.0.0.1:{self.server.server_port}/moodle"
        self.url = f"{self.root}/mod/assign/view.php?id=1&action=grading"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()

    def enroll_student(self, user_id, name, **fields):
        self.users[user_id] = User(user_id, name, **fields)

    def submit_files(self, user_id, files, status="submitted", timestamp=DUE_DATE - DAY, is_new_attempt=False):
        """Replace the latest attempt of `user_id`, or of their team, or add one if `is_new_attempt`."""
        key = self._get_submission_key(self.users[user_id])
        attempts = self.attempts.setdefault(key, [])
        attempts[:] = attempts if is_new_attempt else attempts[:-1]
        row = {"id": next(self.ids), "userid": key[0], "groupid": key[1], "status": status, "timemodified": timestamp}
        attempts.append(row | {"attemptnumber": len(attempts), "files": files})

    def get_scores(self):
        return {user_id: user.grade for user_id, user in self.users.items()}

    def respond(self, name, path, fields):
        """Return the reply to the function or script `name`: bytes for a file, and otherwise a JSON value."""
        if fields.get("wstoken", fields.get("token")) != self.token:
            return REPLIES["invalid_token" if "wstoken" in fields else "invalid_file_token"]
        if name == "pluginfile.php":
            return self.contents[path.rpartition("/")[2]]
        if name == "upload.php":
            draft_id, (file_name, content) = int(fields["itemid"]) or next(self.ids), fields["file"]
            self.draft_areas.setdefault(draft_id, {})[fields["filepath"][1:] + file_name] = content
            return [REPLIES["upload"] | {"itemid": draft_id, "filename": file_name}]
        return getattr(self, "_" + name.removeprefix("mod_assign_").removeprefix("core_course_"))(fields)

    def _get_submission_key(self, user):
        return (0, user.group[0] if user.group else 0) if self.settings["teamsubmission"] else (user.id, 0)

    def _is_anonymous(self):
        return self.settings["blindmarking"] and not self.settings["revealidentities"]

    def _describe_files(self, plugin, files, timestamp):
        rows = []
        for path, content in files.items():
            directory, _, name = f"/{path}".rpartition("/")
            self.contents[file_id := str(next(self.ids))] = content.encode() if isinstance(content, str) else content
            row = {"filename": name, "filepath": f"{directory}/", "filesize": len(self.contents[file_id])}
            row |= {"fileurl": f"{self.file_root}/webservice/pluginfile.php/{file_id}", "timemodified": timestamp}
            rows.append(plugin["fileareas"][0]["files"][0] | row)
        return plugin | {"fileareas": [plugin["fileareas"][0] | {"files": rows}]}

    def _describe_attempt(self, attempt):
        file_plugin, comments_plugin = REPLIES["submission"]["plugins"]
        plugins = [self._describe_files(file_plugin, attempt["files"], attempt["timemodified"]), comments_plugin]
        return REPLIES["submission"] | {key: attempt[key] for key in attempt if key != "files"} | {"plugins": plugins}

    def _describe_grade(self, user):
        return REPLIES["grade"] | {"userid": user.id, "grade": f"{user.grade:.5f}"}

    def _wrap_rows(self, key, rows):
        return {"assignments": [{"assignmentid": 1, key: rows}], "warnings": []} if rows else REPLIES["no_grades"]

    def _get_course_module(self, fields):
        return {"cm": self.module, "warnings": []} if fields["cmid"] == "1" else REPLIES["unknown_id"]

    def _get_assignments(self, fields):
        return {"courses": [{"id": 2, "assignments": [self.settings]}], "warnings": []}

    def _list_participants(self, fields):
        rows = []
        for user in self.users.values():
            first_name, last_name = user.name.split()
            row = REPLIES["user"] | {"firstname": first_name, "lastname": last_name, "fullname": user.name}
            row |= {"email": f"s{user.id}@example.org"}
            row = {"fullname": f"Participant {user.id + 1000}", "recordid": -1} if self._is_anonymous() else row
            if self.settings["teamsubmission"] and user.group:
                row |= {"groupid": user.group[0], "groupname": html.escape(user.group[1])}
            rows.append(row | {"id": user.id})
        return rows

    def _get_participant(self, fields):
        user = self.users[int(fields["userid"])]
        due_date = self.settings["duedate"] if user.override is None else user.override
        return REPLIES["participant"] | {"id": user.id, "duedate": due_date}

    def _get_submissions(self, fields):
        return self._wrap_rows("submissions", [self._describe_attempt(rows[-1]) for rows in self.attempts.values()])

    def _get_user_mappings(self, fields):
        rows = [{"id": user_id + 1000, "userid": user_id} for user_id in self.users]
        return self._wrap_rows("mappings", rows) if self.allows_mappings else REPLIES["denied_mappings"]

    def _get_user_flags(self, fields):
        rows = [{"userid": user.id, "extensionduedate": user.extension} for user in self.users.values()]
        return self._wrap_rows("userflags", [REPLIES["flags"] | row for row in rows if row["extensionduedate"]])

    def _get_grades(self, fields):
        """Omit the members of teams who have no submission row of their own, as Moodle does."""
        users = [user for user in self.users.values() if user.grade is not None]
        if self.settings["teamsubmission"]:
            users = [user for user in users if (user.id, 0) in self.attempts]
        return self._wrap_rows("grades", [self._describe_grade(user) for user in users])

    def _get_submission_status(self, fields):
        user = self.users[int(fields["userid"])]
        status = {"lastattempt": {"gradingstatus": user.workflow_state or "notmarked"}, "warnings": []}
        for attempt in reversed(self.attempts.get(self._get_submission_key(user), [])[:-1]):
            row = {"attemptnumber": attempt["attemptnumber"], "submission": self._describe_attempt(attempt)}
            status.setdefault("previousattempts", []).append(row)
        is_in_gradebook = user.grade is not None and user.grade >= 0 and not self._is_anonymous()
        is_released = not self.settings["markingworkflow"] or user.workflow_state == "released"
        if is_released and (is_in_gradebook or user.comment or user.files):
            comments_plugin, file_plugin = copy.deepcopy(REPLIES["feedback"]["plugins"])
            is_raw = (fields.get("moodlewssettingraw"), fields.get("moodlewssettingfileurl")) == ("1", "0")
            comments_plugin["editorfields"][0]["text"] = user.comment if is_raw else f"<div>{user.comment}</div>"
            plugins = [comments_plugin, self._describe_files(file_plugin, user.files, DUE_DATE)]
            status["feedback"] = REPLIES["feedback"] | {"grade": self._describe_grade(user), "plugins": plugins}
        return status

    def _save_grade(self, fields):
        """Replace everything, and answer a refused grade like a saved one."""
        user, grade = self.users[int(fields["userid"])], float(fields["grade"])
        assert (fields["applytoall"], fields["addattempt"], fields["attemptnumber"]) == ("0", "0", "-1")
        if not user.is_locked and grade <= self.settings["grade"]:
            user.grade, user.workflow_state = grade, fields["workflowstate"]
        user.comment = fields.get("plugindata[assignfeedbackcomments_editor][text]", "")
        if draft_id := fields.get("plugindata[files_filemanager]"):
            user.files = self.draft_areas[int(draft_id)]


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        moodle, fields = self.server.moodle, self._read_fields()
        name = fields.get("wsfunction") or self.path.removeprefix("/moodle/webservice/").split("/")[0]
        time.sleep(moodle.latency_seconds)
        with moodle.lock:
            moodle.requests.append(name)
            faults = moodle.faults.get(name)
            status, reply = faults.pop(0) if faults else (200, moodle.respond(name, self.path, fields))
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 307:
            self.send_header("Location", reply)
        if isinstance(reply, bytes):
            self.send_header("Content-Disposition", "attachment")
        self.end_headers()
        self.wfile.write(body)

    def _read_fields(self):
        body, content_type = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
        if not content_type.startswith("multipart/"):
            return dict(parse_qsl(body.decode(), keep_blank_values=True))
        parser, fields = email.parser.BytesParser(policy=email.policy.HTTP), {}
        for part in parser.parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body).iter_parts():
            name, content = part.get_param("name", header="Content-Disposition"), part.get_payload(decode=True)
            fields[name] = (part.get_filename(), content) if part.get_filename() else content.decode()
        return fields

    def log_message(self, *arguments):
        pass
