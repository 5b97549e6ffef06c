"""A stateful stand-in for Canvas on loopback, modelled on its source, with a file host on a second port."""

import itertools
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

TOKEN = "1770~Zx8kQ2mWv5TnB7rLp4YcH9dFs3GaJ6uE"
DUE_AT = "2027-01-04T12:00:00Z"
ON_TIME = "2027-01-04T11:00:00Z"
ASSIGNMENT_PATH = "/api/v1/courses/1/assignments/2"


@dataclass
class Submission:
    user_id: int
    sortable_name: str
    login_id: str
    group: tuple = (None, None)  # the id and the name
    cached_due_date: str | None = DUE_AT
    submitted_at: str | None = None
    submission_type: str | None = None
    attachment_ids: list = field(default_factory=list)
    entered_score: float | None = None
    grader_id: int | None = None
    excused: bool | None = None
    late_policy_status: str | None = None
    is_active: bool = True
    comments: list = field(default_factory=list)  # each is a list of attachment ids

    @property
    def anonymous_id(self):
        return f"aZ{self.user_id * 7:x}"

    @property
    def days_late(self):
        if not (self.submitted_at and self.cached_due_date) or self.late_policy_status == "none":
            return 0
        delay = datetime.fromisoformat(self.submitted_at) - datetime.fromisoformat(self.cached_due_date)
        return max(0, math.ceil(delay.total_seconds() / 86400))


@dataclass
class Fault:
    """Replaces the response to the next `count` requests whose "METHOD path" matches `pattern`."""

    pattern: str
    status: int | None = None  # None closes the connection without a response
    body: str = ""
    count: int = 1
    is_processed: bool = False  # the request takes effect first
    delay_seconds: float = 0


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        canvas, url = self.server.canvas, urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.route = f"{self.command} {url.path}"
        self.parameters = parse_qs(url.query)
        if self.headers.get_content_type() == "application/x-www-form-urlencoded":
            self.parameters |= parse_qs(self.body.decode())
        time.sleep(canvas.latency_seconds)
        with canvas.lock:
            canvas.requests.append(self.route)
            fault = next((item for item in canvas.faults if item.count and re.search(item.pattern, self.route)), None)
            if not fault or fault.is_processed:
                status, body, headers = self.server.respond(self)
            if fault:
                fault.count -= 1
                status, body, headers = fault.status, fault.body.encode(), {}
        time.sleep(fault.delay_seconds if fault else 0)
        if status is None:
            self.close_connection = True
            return
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *arguments):
        pass


class CanvasServer:
    """Use as a context manager. `requests` logs both ports, and `file_host_saw_token` is set by a leak."""

    def __init__(self):
        self.assignment = {"name": "Toy", "points_possible": 20.0, "grading_type": "points", "due_at": DUE_AT}
        self.late_policy = None
        self.submissions, self.files, self.faults, self.requests = {}, {}, [], []
        self.token, self.latency_seconds, self.max_page_size = TOKEN, 0, 100
        self.upload_status = 201  # as Instructure's file service. S3 redirects with 303.
        self.file_host_saw_token = False
        self.lock, self.file_ids = threading.Lock(), itertools.count(9001)
        self.servers = [self._start_server(self._respond_as_canvas), self._start_server(self._respond_as_file_host)]
        self.origin, self.file_origin = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        self.link_origin, self.url = self.origin, f"{self.origin}/courses/1/assignments/2"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def enroll_student(self, user_id, sortable_name, login_id=None, **fields):
        self.submissions[user_id] = Submission(user_id, sortable_name, login_id or f"u{user_id}", **fields)

    def submit_files(self, user_id, files, submitted_at=ON_TIME, submission_type="online_upload"):
        """Submit `files`, a dict of contents by name, for `user_id` and their group. Return the attachment ids."""
        attachment_ids = [self._store_file(name, content) for name, content in files.items()]
        for member in self._list_members(self.submissions[user_id]):
            member.attachment_ids, member.submitted_at = attachment_ids, submitted_at
            member.submission_type = submission_type
        return attachment_ids

    def get_scores(self):
        """Return the scores that the students see, after the late policy, by user id."""
        rows = [self._serialize_submission(submission, {}) for submission in self.submissions.values()]
        return {row["user_id"]: "EX" if row["excused"] else row["score"] for row in rows}

    def get_comment_counts(self):
        return {user_id: len(submission.comments) for user_id, submission in self.submissions.items()}

    def count_requests(self, pattern):
        return sum(bool(re.search(pattern, route)) for route in self.requests)

    def _start_server(self, respond):
        server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        server.canvas, server.respond = self, respond
        server.handle_error = self._record_error
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def _record_error(self, request, address):
        """Log a failed handler without output, since a client may close the connection in mid-response."""
        self.requests.append("ERROR")

    def _store_file(self, name, content):
        file_id = next(self.file_ids)
        self.files[file_id] = {"name": name, "content": content.encode() if isinstance(content, str) else content}
        return file_id

    def _list_members(self, submission):
        members = [item for _, item in sorted(self.submissions.items()) if item.group == submission.group]
        return members if submission.group[0] else [submission]

    def _respond_as_file_host(self, request):
        self.file_host_saw_token |= "Authorization" in request.headers or TOKEN in f"{request.path}{request.body}"
        if match := re.fullmatch(r"GET /blobs/(\d+)", request.route):
            return 200, self.files[int(match[1])]["content"], {}
        if request.route != "POST /upload":
            return 404, {}, {}
        form = message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
        parts = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        if list(parts) != ["filename", "file"]:
            return 400, {}, {}
        file_id = self._store_file(parts["filename"].decode(), parts["file"])
        body = self._serialize_file(file_id) if self.upload_status == 201 else b""
        return self.upload_status, body, {"Location": f"{self.origin}/api/v1/files/{file_id}/create_success"}

    def _respond_as_canvas(self, request):
        route, parameters = request.route.replace(ASSIGNMENT_PATH, "A"), request.parameters
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"errors": [{"message": "Invalid access token."}]}, {"WWW-Authenticate": "Bearer"}
        if route == "GET A":
            return 200, self.assignment, {}
        if route == "GET /api/v1/courses/1/late_policy" and self.late_policy:
            return 200, {"late_policy": self.late_policy}, {}
        if route == "GET A/submissions":
            return self._list_submissions(parameters)
        if match := re.fullmatch(r"GET /files/(\d+)/download", route):
            return 302, b"", {"Location": f"{self.file_origin}/blobs/{match[1]}"}
        if match := re.fullmatch(r"GET /api/v1/files/(\d+)/create_success", route):
            return 200, self._serialize_file(int(match[1])), {}
        match = re.fullmatch(r"POST A/submissions/(\d+)/comments/files", route)
        if match and int(match[1]) in self.submissions:
            upload_parameters = {"filename": parameters["name"][0]}
            return 200, {"upload_url": f"{self.file_origin}/upload", "upload_params": upload_parameters}, {}
        match = re.fullmatch(r"(GET|PUT) A/(anonymous_)?submissions/(\w+)", route)
        for submission in self.submissions.values() if match else ():
            if match[3] == (submission.anonymous_id if match[2] else str(submission.user_id)):
                if match[1] == "PUT":
                    self._update_submission(submission, parameters)
                return 200, self._serialize_submission(submission, parameters), {}
        return 404, {"errors": [{"message": "The specified resource does not exist."}]}, {}

    def _list_submissions(self, parameters):
        page = int(parameters.get("page", [1])[0])
        page_size = min(int(parameters.get("per_page", [10])[0]), self.max_page_size)
        submissions = [submission for _, submission in sorted(self.submissions.items()) if submission.is_active]
        pages = {"current": page} | ({"next": page + 1} if page * page_size < len(submissions) else {})
        base_url = f"{self.link_origin}{ASSIGNMENT_PATH}/submissions"
        links = [
            f'<{base_url}?{urlencode(parameters | {"page": number}, doseq=True)}>; rel="{relation}"'
            for relation, number in pages.items()
        ]
        rows = [
            self._serialize_submission(item, parameters) for item in submissions[(page - 1) * page_size :][:page_size]
        ]
        return 200, rows, {"Link": ",".join(links)}

    def _update_submission(self, submission, parameters):
        """A group's grade goes to every member who is not excused, and a comment in that request to the first one."""
        targets = [submission]
        if "submission[excuse]" in parameters:
            submission.excused, submission.entered_score, submission.grader_id = True, None, 1
        elif "submission[posted_grade]" in parameters:
            if not self.assignment.get("grade_group_students_individually"):
                targets = [item for item in self._list_members(submission) if item is submission or not item.excused]
            for target in targets:
                target.entered_score = float(parameters["submission[posted_grade]"][0])
                target.excused, target.grader_id = False, 1
        if "comment[text_comment]" in parameters:
            for recipient in self._list_members(submission) if "comment[group_comment]" in parameters else targets[:1]:
                recipient.comments.append(list(map(int, parameters.get("comment[file_ids][]", []))))

    def _serialize_file(self, file_id):
        file, url = self.files[file_id], f"{self.origin}/files/{file_id}/download?download_frd=1"
        return {"id": file_id, "display_name": file["name"], "size": file.get("size", len(file["content"])), "url": url}

    def _serialize_submission(self, submission, parameters):
        """A teacher gets `anonymous_id` only in place of `user_id`, and no `user` during anonymous grading."""
        includes, policy, score = parameters.get("include[]", []), self.late_policy or {}, submission.entered_score
        names = "cached_due_date submitted_at submission_type entered_score grader_id excused late_policy_status"
        row = {name: getattr(submission, name) for name in names.split()}
        identifier = "anonymous_id" if "anonymize_user_id" in parameters else "user_id"
        row |= {identifier: getattr(submission, identifier), "late": submission.days_late > 0, "score": score}
        if score is not None and row["late"] and policy.get("late_submission_deduction_enabled"):
            percent = submission.days_late * policy["late_submission_deduction"]
            row["points_deducted"] = min(score, self.assignment["points_possible"] * percent / 100)
            row["score"] = score - row["points_deducted"]
        if submission.attachment_ids:
            row["attachments"] = list(map(self._serialize_file, submission.attachment_ids))
        if "user" in includes and not self.assignment.get("anonymize_students"):
            name = " ".join(reversed(submission.sortable_name.split(", ")))
            row["user"] = {"name": name, "sortable_name": submission.sortable_name, "login_id": submission.login_id}
        if "group" in includes:
            row["group"] = dict(zip(("id", "name"), submission.group, strict=True))
        if "submission_comments" in includes:
            row["submission_comments"] = [
                {"attachments": list(map(self._serialize_file, file_ids))} for file_ids in submission.comments
            ]
        return row
