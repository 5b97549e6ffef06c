"""The web server of `proxlab mark`. It serves its routes and no file of the course."""

import asyncio
import errno
import gc
import hmac
import logging
import os
import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec
from sqlalchemy.exc import DatabaseError
from tornado import httpserver, netutil, web

from proxlab.course.directory import Course
from proxlab.engine.executors import open_local_pool
from proxlab.exceptions import InfrastructureError, UserError
from proxlab.filesystem import compute_digest
from proxlab.gradebook.repository import read_assignment
from proxlab.manual_grading import views
from proxlab.manual_grading.protocol import ApiRequest
from proxlab.manual_grading.reruns import RerunService
from proxlab.manual_grading.service import ManualGradingService
from proxlab.reports.feedback import render_feedback_page
from proxlab.reports.page_writer import PageWriter

DEFAULT_PORTS = range(8877, 8897)
MAX_REQUEST_BYTES = 1_000_000
SECURITY_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",  # and each page's own
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AuthenticatedHandler(web.RequestHandler):
    """Exchanges the token in the URL for a cookie. No other site can read a reply, or send JSON."""

    def initialize(self, service: ManualGradingService, reruns: RerunService, token: str) -> None:
        self.service = service
        self.repository = service.repository
        self.reruns = reruns
        self.token = token
        # A browser sends a cookie to every port, so each course needs its own name.
        self.cookie_name = f"proxlab-{compute_digest(token)[:12]}"

    def set_default_headers(self) -> None:
        for name, value in SECURITY_HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        url_token = self.get_query_argument("token", None)
        origin = self.request.headers.get("Origin")
        if not hmac.compare_digest((url_token or self.get_cookie(self.cookie_name, "")).encode(), self.token.encode()):
            self.send_error_text(403, "Open the link that `proxlab mark` printed, with its token.")
        elif origin and urlsplit(origin).netloc != self.request.host:
            self.send_error_text(403, "Requests from other sites are refused.")
        elif url_token and self.request.method == "GET":
            self.set_cookie(self.cookie_name, self.token, httponly=True, samesite="Lax", expires_days=30)
            self.redirect("/" + self.request.path.lstrip("/\\"))

    def send_error_text(self, status: int, message: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=UTF-8")
        self.finish(message)


class IndexHandler(AuthenticatedHandler):
    def get(self) -> None:
        self.write(views.render_index(self.repository, self.service.questions.values(), self.cookie_name))


class ScriptHandler(AuthenticatedHandler):
    def get(self, name: str) -> None:
        self.set_header("Content-Type", "text/javascript; charset=UTF-8")
        self.write((files("proxlab.manual_grading") / "static" / name).read_bytes())


class ApiHandler(AuthenticatedHandler):
    def post(self) -> None:
        if self.request.headers.get("Content-Type") != "application/json":
            self.send_error_text(415, "Send JSON.")
            return
        try:
            response = self.service.handle_request(msgspec.json.decode(self.request.body, type=ApiRequest))
        except msgspec.DecodeError as error:
            self.send_error_text(400, f"{error}.")
        except UserError as error:
            self.send_error_text(409, str(error))
        except DatabaseError as error:
            self.send_error_text(503, f"The gradebook cannot be used: {error.orig}.")
        else:
            self.set_header("Content-Type", "application/json")
            self.write(msgspec.json.encode(response))


class NotebookHandler(AuthenticatedHandler):
    def get(self, grade_id: str, file_index: str) -> None:
        """Respond with the notebook of `grade_id`, or with its submitted file at `file_index` as a download."""
        student_id = self.repository.marks.find_student(grade_id)
        paths = views.list_submitted_files(self.repository, student_id) if student_id else []
        if not student_id or file_index and int(file_index) >= len(paths):
            self.send_error_text(404, "There is no such answer or file.")
        elif file_index:
            path = paths[int(file_index)]
            self.set_header("Content-Type", "application/octet-stream")
            self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(os.fsencode(path.name))}")
            self.write(path.read_bytes())
        else:
            result = self.repository.load_recorded_result(student_id)
            self.write(views.render_notebook(self.repository, student_id, result))


class RerunHandler(AuthenticatedHandler):
    async def post(self, grade_id: str, question_id: str) -> None:
        """Respond with the outputs that an answer's code produces now, as an HTML fragment."""
        student_id = self.repository.marks.find_student(grade_id)
        question = self.service.questions.get(question_id)
        if not student_id or not question:
            self.send_error_text(404, "There is no such answer or question.")
            return
        work_digest = self.repository.load_recorded_result(student_id).work_digest
        try:
            rerun = await self.reruns.get_result(self.repository.get_directory("submitted", student_id), work_digest)
        except (UserError, InfrastructureError, OSError) as error:
            self.send_error_text(503, f"The code could not be run. {error}")
        except asyncio.CancelledError:  # the server is shutting down
            self.send_error_text(503, "The code could not be run. The server was stopped.")
        else:
            self.write(views.render_rerun(self.repository, question, rerun))


class ReportHandler(AuthenticatedHandler):
    async def get(self, student_id: str | None = None) -> None:
        """Respond with the current class report, or with the feedback page of `student_id`."""
        try:
            self.write(await asyncio.to_thread(self._render_page, student_id))
        except UserError as error:
            self.send_error_text(404, str(error))

    def _render_page(self, student_id: str | None) -> str:
        with read_assignment(self.repository.course, self.repository.release) as repository:
            page_writer = PageWriter(repository)
            if student_id is None:
                return page_writer.render_report({})
            if student_id in repository.list_students() and page_writer.can_show(
                grade := repository.get_grade(student_id)
            ):
                return render_feedback_page(repository.release, grade)
        raise UserError(
            f"There is no current feedback for this student. Run `proxlab grade {repository.assignment_id}`."
        )


def run_server(course: Course, assignment_id: str, ip: str, port: int | None, announce: Callable[[str], None]) -> None:
    """Serve `assignment_id` on `ip` and `port` until interrupted. Call `announce` with the URL once it is ready."""
    with (
        read_assignment(course, course.load_release(assignment_id)) as repository,
        open_local_pool(1) as worker_pool,
    ):
        if not repository.assignment_row.num_submissions:
            raise UserError(f"No work in '{assignment_id}' has been graded. Run `proxlab grade {assignment_id}`.")
        service = ManualGradingService(repository)
        token = _load_or_create_token(course)
        assignment_pattern = re.escape(quote(assignment_id))
        routes = [
            ("/", IndexHandler),
            (r"/((?:dom|figures|mark|outbox|students)\.js)", ScriptHandler),
            ("/api", ApiHandler),
            (r"/notebook/(\w+)/(\d{0,6})", NotebookHandler),
            (r"/rerun/(\w+)/([^/]+)", RerunHandler),
            (rf"/reports/{assignment_pattern}\.html", ReportHandler),
            (rf"/(?:.+/)?([^/]+)/{assignment_pattern}/[^/]+\.html", ReportHandler),
        ]
        arguments = {
            "service": service,
            "reruns": RerunService(course, repository.release, worker_pool.executor),
            "token": token,
        }
        application = web.Application([(path, handler, arguments) for path, handler in routes])
        logging.getLogger("tornado.access").disabled = True  # it would print the token
        gc.freeze()  # or else each full collection blocks a request for a tenth of a second
        sockets = _bind_sockets(ip, port)

        async def serve_forever() -> None:
            httpserver.HTTPServer(application, max_body_size=MAX_REQUEST_BYTES).add_sockets(sockets)
            announce(f"http://{_format_host(ip)}:{sockets[0].getsockname()[1]}/?token={token}")
            await asyncio.Event().wait()

        with suppress(KeyboardInterrupt):
            asyncio.run(serve_forever())


def open_in_browser(course: Course, url: str) -> None:
    """Open `url` through a private file, since every user of a machine can read a command's arguments."""
    path = _create_private_file(course, "mark.html")
    path.write_text(f'<meta http-equiv="refresh" content="0;url={url}">')
    os.environ.pop("TERM", None)  # or else a text browser would take the terminal over
    threading.Thread(target=webbrowser.open, args=[path.as_uri()], daemon=True).start()


def _create_private_file(course: Course, name: str) -> Path:
    path = course.root / ".proxlab" / name
    path.parent.mkdir(exist_ok=True)
    path.touch(0o600)
    return path


def _load_or_create_token(course: Course) -> str:
    """Return the token of `course`. It persists across restarts, so that open pages can deliver their outboxes."""
    path = _create_private_file(course, "mark-token")
    if not path.read_text().strip():
        path.write_text(secrets.token_hex(24))
    return path.read_text().strip()


def _format_host(ip: str) -> str:
    """Return the host of a URL that reaches a server which listens on `ip`."""
    if ip in ("0.0.0.0", "::"):
        return "127.0.0.1"
    return f"[{ip}]" if ":" in ip else ip


def _bind_sockets(ip: str, port: int | None) -> list[socket.socket]:
    for candidate_port in DEFAULT_PORTS if port is None else [port]:
        try:
            return netutil.bind_sockets(candidate_port, ip)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise UserError(f"Port {candidate_port} is in use. Choose another with --port.")
