"""Formgrader's behaviour in a proxlab course. nbgrader_patches.py passes each replacement the `stock` function."""

import getpass
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sql
from nbgrader import api
from nbgrader.converters.base import NbGraderException
from nbgrader.exchange import ExchangeError
from nbgrader.server_extensions.formgrader.base import BaseApiHandler, BaseHandler, check_notebook_dir, check_xsrf
from nbgrader.utils import parse_utc
from sqlalchemy.orm import Session
from tornado import web

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.filesystem import compute_digest
from proxlab.gradebook.cells import get_cell_id, open_gradebook
from proxlab.gradebook.closed_assignments import require_open
from proxlab.gradebook.due_dates import set_due_date
from proxlab.gradebook.repository import open_course
from proxlab.gradebook.results import ResultStore
from proxlab.gradebook.scores import reopen_grade, settle_grade, write_manual_score
from proxlab.gradebook.versions import Versions

StockFunction = Callable[..., Any]
SCRIPT = Path(__file__).with_name("formgrader.js").read_text("utf-8")
# Earlier releases embedded the script in autograded/, and a closed assignment's notebooks are not written again.
EMBEDDED_SCRIPT = re.compile(r'<script src="data:text/javascript;base64,[\w+/=]*"></script>')


class PageState(msgspec.Struct):
    """What formgrader.js adds to a write: the page's answer version, and the row as the server last sent it."""

    answer_version: str | None = None
    expected: dict[str, Any] = {}


class PageExporter:
    """Renders a submission's page with formgrader.js and the version of the answers that it shows."""

    def __init__(self, handler: BaseHandler, stock: StockFunction) -> None:
        self.course, self.stock_exporter = _get_course(handler), stock(handler)

    def from_filename(self, filename: str, resources: dict[str, Any]) -> tuple[str, Any]:
        with open_gradebook(self.course) as gradebook:  # first, so that a regrade during rendering makes the page stale
            versions = _get_versions(gradebook.db(), resources["assignment_id"], resources["student"])
        html, resources = self.stock_exporter.from_filename(filename, resources=resources)
        return _insert_script(EMBEDDED_SCRIPT.sub("", html), compute_digest(versions)), resources


def render_page(handler: BaseHandler, stock: StockFunction, name: str, **context: Any) -> str:
    """Render the template `name` with formgrader.js."""
    return _insert_script(stock(handler, name, **context))


def expire_cached_rows(handler: BaseHandler, stock: StockFunction) -> None:
    """Make the next request read current values, since formgrader keeps one database session for all requests."""
    if gradebook := handler.settings["nbgrader_gradebook"]:
        gradebook.db.expire_all()
    stock(handler)


def capture_log(app: Any, stock: StockFunction) -> dict[str, Any]:
    """Run `app` for one of formgrader's buttons, and omit the traceback of an expected error that is in the log."""
    stock_start = app.start
    error_messages = []

    def start_and_record_error() -> None:
        try:
            stock_start()
        except (NbGraderException, ExchangeError) as error:
            error_messages.append(str(error))
            raise

    app.start = start_and_record_error
    result: dict[str, Any] = stock(app)
    if error_messages:
        del result["error"]
        result.setdefault("log", error_messages[0])
    return result


def create_write_method(save: Callable[[BaseApiHandler, StockFunction, str], None]) -> Callable[..., Any]:
    """Return `save` with formgrader's access checks. A UserError becomes status 409 with a JSON `message`."""

    @web.authenticated
    @check_xsrf
    @check_notebook_dir
    def handle_write(handler: BaseApiHandler, stock: StockFunction, row_id: str) -> None:
        try:
            save(handler, stock, row_id)
        except UserError as error:
            handler.set_status(409)
            handler.write({"message": str(error)})

    return handle_write


def save_grade(handler: BaseApiHandler, _stock: StockFunction, grade_id: str) -> None:
    """Store and log the request's manual score and extra credit for `grade_id`, unless its page is stale."""
    with _edit_row(handler, api.Grade, grade_id, ["manual_score", "extra_credit"]) as (session, grade, versions):
        body = handler.get_json_body()
        manual_score = _parse_score(body.get("manual_score"), grade.max_score)
        extra_credit = _parse_score(body.get("extra_credit"), math.inf)
        is_held = versions.get(f"{get_cell_id(grade.notebook.notebook, grade.name)}/held")
        is_pending = manual_score is None and (grade.auto_score is None or is_held and grade.manual_score is not None)
        write_manual_score(session, grade_id, manual_score, extra_credit, f"formgrader ({_get_user_name(handler)})")
        if is_pending:
            reopen_grade(session, grade_id)
        else:
            settle_grade(session, grade_id)


def save_comment(handler: BaseApiHandler, _stock: StockFunction, comment_id: str) -> None:
    """Store the request's text for `comment_id`, unless its page is stale."""
    with _edit_row(handler, api.Comment, comment_id, ["manual_comment"]) as (_, comment, _):
        comment.manual_comment = handler.get_json_body().get("manual_comment")


def save_assignment(handler: BaseApiHandler, stock: StockFunction, assignment_id: str) -> None:
    """Set the due date of `assignment_id` as `proxlab due` does. `stock` creates a new assignment, and responds."""
    body, name = handler.get_json_body(), assignment_id.strip()
    date = body.get("duedate_notimezone")
    text = f"{date} {body.get('duedate_timezone') or ''}".strip() if date else None
    try:
        due_date = parse_utc(text)
    except ValueError, OverflowError:
        raise UserError(f"'{text}' is not a date with a UTC offset such as +0100.") from None
    with open_course(_get_course(handler), reports_ambiguities=False) as (roster, _):
        require_open(roster.session, name)
        if assignment := roster.session.query(api.Assignment).filter_by(name=name).one_or_none():
            set_due_date(roster.session, assignment, due_date)
        roster.session.commit()
        stock(handler, assignment_id)


@contextmanager
def _edit_row(
    handler: BaseApiHandler, model: Any, row_id: str, columns: list[str]
) -> Iterator[tuple[Session, Any, Versions]]:
    """Lock and yield the row `row_id` of `model`, then commit and respond with it.

    Raise UserError if the student's answers or the row's `columns` differ from what the page shows.
    """
    try:
        page = msgspec.json.decode(handler.request.body, type=PageState)
    except msgspec.DecodeError as error:
        raise web.HTTPError(400, "Invalid request body: %s", error) from None
    if page.answer_version is None:
        raise UserError("This page is out of date. Reload it.")
    with open_gradebook(_get_course(handler)) as gradebook:
        session, table = gradebook.db(), model.__table__
        # The no-op update takes the write lock, so that the comparison and the write are atomic.
        session.execute(sql.update(table).filter_by(id=row_id).values(cell_id=table.c.cell_id))
        if not (row := session.get(model, row_id)):
            raise UserError("This cell is no longer in the gradebook. Reload the page.")
        versions = _get_versions(session, row.assignment.name, row.student.id)
        if page.answer_version != compute_digest(versions):
            raise UserError("This submission was graded again, and its answers or results changed. Reload the page.")
        for column in columns:
            if getattr(row, column) != page.expected.get(column):
                label = column.removeprefix("manual_").replace("_", " ")
                raise UserError(f"The {label} of '{row.name}' was changed elsewhere. Reload the page to see it.")
        yield session, row, versions
        session.commit()
        handler.write(json.dumps(row.to_dict()))


def _parse_score(value: Any, max_score: float) -> float | None:
    if value is None:
        return None
    try:
        score = float(value)
    except TypeError, ValueError:
        score = math.nan
    if not (math.isfinite(score) and 0 <= score <= max_score):
        raise UserError(f"{value!r} is not a number from 0 to {max_score:g}.")
    return score


def _get_versions(session: Session, assignment_id: str, student_id: str) -> Versions:
    return ResultStore(session, assignment_id).get_column(student_id, "written") or {}


def _get_course(handler: BaseHandler) -> Course:
    return Course(Path(handler.coursedir.root), handler.coursedir.parent.config)


def _get_user_name(handler: BaseHandler) -> str:
    """Return Jupyter's user, or the server's Unix account if Jupyter made up a name for a token or a password."""
    name: str = handler.current_user.name
    return getpass.getuser() if name.startswith("Anonymous ") else name


def _insert_script(html: str, answer_version: str = "") -> str:
    return html.replace("</head>", f'<script data-answer-version="{answer_version}">{SCRIPT}</script></head>', 1)
