"""List the students of an assignment, and search for them."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sql

from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.roster import get_team_by_member
from proxlab.gradebook.tables import STUDENTS


class StudentSummary(NamedTuple):
    id: str
    name: str
    email: str
    team_id: str | None  # in this assignment

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})" if self.name else self.id


def list_students(repository: AssignmentRepository, student_ids: list[str] | None = None) -> dict[str, StudentSummary]:
    """Return the students and teams of `student_ids` by id, or all of them."""
    team_ids = get_team_by_member(repository.session, repository.assignment_id)
    query = sql.select(*STUDENTS.c["id", "first_name", "last_name", "email"])
    rows = repository.session.execute(query if student_ids is None else query.where(STUDENTS.c.id.in_(student_ids)))
    return {
        student_id: StudentSummary(student_id, " ".join(filter(None, names)), email or "", team_ids.get(student_id))
        for student_id, *names, email in rows
    }


def search_students(repository: AssignmentRepository, query: str) -> list[StudentSummary]:
    """Return the students whose id, name, address or team contain every word of `query`, exact matches first."""
    normalized_query = _normalize_text(query).strip()
    if not (words := normalized_query.split()):
        return []
    ranked_students = []
    for student in list_students(repository).values():
        fields = [_normalize_text(text or "") for text in student]
        searched_text = " ".join(fields)
        if all(word in searched_text for word in words):
            ranked_students.append((normalized_query not in fields[:3], student.id, student))
    return [student for *_, student in sorted(ranked_students)]


@lru_cache(maxsize=50_000)
def _normalize_text(text: str) -> str:
    """Return `text` without letter case, accents and commas."""
    characters = unicodedata.normalize("NFKD", text.casefold().replace(",", " "))
    return "".join(character for character in characters if not unicodedata.combining(character))
