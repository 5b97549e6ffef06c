"""An assignment's page on a platform, and what has been pulled from and pushed to it for each user."""

from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.exceptions import UserError
from proxlab.gradebook.tables import CONNECTIONS, REMOTE_STUDENTS, upsert_row


def save_connection(session: Session, assignment_id: str, url: str) -> None:
    """Connect `assignment_id` to `url`. What was exchanged with another page no longer applies."""
    for row in session.execute(sql.select(CONNECTIONS)).all():
        if row.url == url and row.assignment != assignment_id:
            raise UserError(f"'{row.assignment}' is already connected to {url}. Connect it to its own page first.")
        if row.url != url and row.assignment == assignment_id:
            for table in (CONNECTIONS, REMOTE_STUDENTS):
                session.execute(sql.delete(table).filter_by(assignment=assignment_id))
    upsert_row(session, CONNECTIONS, {"assignment": assignment_id}, {"url": url})
    session.commit()


class ConnectionStore:
    """The connection of `assignment_id`, and its rows by the platform's user id. The caller commits."""

    def __init__(self, session: Session, assignment_id: str) -> None:
        self.session, self.assignment_id = session, assignment_id
        if not (row := session.execute(sql.select(CONNECTIONS).filter_by(assignment=assignment_id)).first()):
            raise UserError(f"'{assignment_id}' is not connected. Run `proxlab connect {assignment_id} URL`.")
        self.url = row.url
        self.site = urlsplit(row.url).netloc
        self.due_date = row.due_date

    def get_rows(self) -> dict[str, sql.Row[Any]]:
        rows = self.session.execute(sql.select(REMOTE_STUDENTS).filter_by(assignment=self.assignment_id))
        return {row.user_id: row for row in rows}

    def get_known_students(self) -> dict[str, str]:
        """Return the student id of each user of this site whom any assignment has named."""
        rows = self.session.execute(sql.select(REMOTE_STUDENTS).filter_by(site=self.site, is_anonymous=False))
        return {row.user_id: row.student for row in rows}

    def update_row(self, user_id: str, **values: Any) -> None:
        key = {"assignment": self.assignment_id, "user_id": user_id}
        upsert_row(self.session, REMOTE_STUDENTS, key, values | {"site": self.site})

    def replace_anonymous_id(self, student_id: str, user_id: str) -> None:
        """Give the anonymous row of `student_id`, if there is one, to `user_id`, so that what was pushed is known."""
        key = {"assignment": self.assignment_id, "student": student_id, "is_anonymous": True}
        self.session.execute(sql.update(REMOTE_STUDENTS).filter_by(**key).values(user_id=user_id))

    def update_connection(self, **values: Any) -> None:
        upsert_row(self.session, CONNECTIONS, {"assignment": self.assignment_id}, values)
