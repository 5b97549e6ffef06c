"""Decides what `push` sends to each user, and why it sends nothing to the others."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from msgspec.structs import replace

from proxlab.filesystem import compute_digest
from proxlab.gradebook.connections import ConnectionStore
from proxlab.gradebook.excuses import get_excused_ids
from proxlab.gradebook.grades import PenaltyRule
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.lms.client import RemoteAssignment, RemoteStudent
from proxlab.lms.registry import get_platform
from proxlab.reports.feedback import render_feedback_page
from proxlab.reports.page_writer import PageWriter


@dataclass(eq=False)
class Delivery:
    """A new grade, feedback file or excuse for `user`."""

    user: RemoteStudent
    student_id: str
    grade: float | None = None
    feedback_path: Path | None = None
    is_excuse: bool = False

    def __str__(self) -> str:
        old_grade = "no grade" if self.user.grade is None else f"{self.user.grade:g}"
        changes = [f"{old_grade} -> {self.grade:g}"] if self.grade is not None else []
        if self.feedback_path:
            changes.append("feedback")
        if self.is_excuse:
            changes.append(f"{old_grade} -> excused")
        return f"  {self.student_id}: {', '.join(changes)}"


def is_same_grade(first: float | None, second: float | None) -> bool:
    """Return whether `first` and `second` are both None, or are equal to two decimals."""
    if first is None or second is None:
        return first is second
    return abs(first - second) < 0.005


class DeliveryPlanner:
    """Compares `repository` with `remote`. Feedback files are written to `directory`, to keep them out of memory."""

    def __init__(
        self, repository: AssignmentRepository, store: ConnectionStore, remote: RemoteAssignment, directory: Path
    ) -> None:
        self.repository = repository
        self.store = store
        self.remote = remote
        self.directory = directory
        self.notes: dict[str, list[str]] = defaultdict(list)  # student ids by what there is to say about them
        self.excused_ids = get_excused_ids(repository.session, repository.assignment_id)
        self.page_writer = PageWriter(repository)

    def list_pulled_users(self) -> list[tuple[RemoteStudent, sql.Row[Any]]]:
        """Return the users, with their rows, whose work on the platform is the one that was pulled."""
        rows = self.store.get_rows()
        users = []
        for user in self.remote.students:
            row = rows.get(user.user_id)
            version = user.work.version if user.work and user.work.files else None
            if row and row.work_version == version and row.is_anonymous == user.origin.is_anonymous:
                users.append((user, row))
            elif row or version:
                label = row.student if row else user.origin.name
                self.notes["Not sent, since the work on the platform is not the one that was pulled"].append(label)
        return sorted(users, key=lambda pair: pair[1].student)

    def write_feedback(self, kind: str, page: bytes) -> Path:
        """Save `page` under a name that changes with its content, by which a repeated push recognises it."""
        path = self.directory / f"{self.repository.assignment_id}-{kind}-{compute_digest(page)[:12]}.html"
        path.write_bytes(page)
        return path

    def plan_grade(self, user: RemoteStudent, row: sql.Row[Any]) -> Delivery | None:
        """Return what `user` lacks of their final grade and feedback, or None."""
        repository = self.repository
        student_id = row.student
        platform = get_platform(user.origin.platform)
        was_sent = row.sent_grade is not None and is_same_grade(user.grade, row.sent_grade)
        can_overwrite = was_sent or is_same_grade(user.grade, row.confirmed_grade)
        if user.is_excused and student_id in self.excused_ids:
            return None
        if user.is_excused:
            return self._skip_delivery("excused on the platform", student_id)
        if student_id in self.excused_ids:
            if can_overwrite and platform.excused_cell:
                return Delivery(user, student_id, is_excuse=True)
            return self._skip_delivery(f"excused, which you must enter on {platform.name}", student_id)
        grade = replace(repository.get_grade(repository.get_submitter_id(student_id)), is_excused=False)
        if grade.final_total is None or grade.counts_as_zero and user.work:
            return self._skip_delivery(f"{grade.status}: {grade.status.description}", student_id)
        if self.remote.deducts_for_lateness and grade.penalty and not grade.is_past_cutoff:
            self.notes[f"Without proxlab's late penalty, since {platform.name} takes its own"].append(student_id)
            grade = replace(grade, penalty_rule=PenaltyRule())
        value = round((grade.final_total or 0) * self.remote.max_grade / (sum(repository.points.values()) or 1), 2)
        if value > self.remote.max_grade and not platform.allows_extra_credit:
            self.notes[f"Capped at {self.remote.max_grade:g}, the most that {platform.name} accepts"].append(student_id)
            value = self.remote.max_grade
        if is_same_grade(user.grade, value):
            self.store.update_row(user.user_id, confirmed_grade=value, sent_grade=value)
        elif not can_overwrite:
            label = f"{student_id} ({value:g} here)"
            return self._skip_delivery(f"the grade was set on {platform.name}, and stays", label)
        delivery = Delivery(user, student_id, None if is_same_grade(user.grade, value) else value)
        if grade.status.is_final and self.page_writer.can_show(grade):
            path = self.write_feedback("feedback", render_feedback_page(repository.release, grade).encode())
            delivery.feedback_path = path if path.name != row.feedback_name else None
        return delivery if delivery.grade is not None or delivery.feedback_path else None

    def _skip_delivery(self, reason: str, label: str) -> Delivery | None:
        self.notes[f"Not sent ({reason})"].append(label)
        return None
