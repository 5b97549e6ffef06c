"""`proxlab push`: sends final grades and feedback, or practice feedback, through the platform's API."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from proxlab.commands.practice import grade_practice, record_practice, render_practice_page
from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.connections import ConnectionStore
from proxlab.gradebook.repository import AssignmentRepository, open_assignment
from proxlab.lms.client import RemoteStudent
from proxlab.lms.connection import create_transfer_error, open_client, run_transfers
from proxlab.lms.deliveries import Delivery, DeliveryPlanner, is_same_grade


def push_assignment(
    course: Course, assignment_id: str, is_practice: bool, print_lines: Callable[..., None], confirm: Callable[[], bool]
) -> None:
    """List the changes with `print_lines`, and send them if `confirm` agrees. Failures are raised after the rest."""
    with (
        open_assignment(course, assignment_id) as repository,
        tempfile.TemporaryDirectory(dir=course.root / ".proxlab") as directory,
    ):
        pusher = AssignmentPusher(repository, Path(directory), print_lines, confirm)
        sent_count = pusher.push_practice() if is_practice else pusher.push_grades()
    print_lines(f"Sent to {sent_count} students." if sent_count else "Nothing was sent.")
    if pusher.errors:
        raise create_transfer_error([(delivery.student_id, message) for delivery, message in pusher.errors])


class AssignmentPusher:
    """Sends what the platform lacks of `repository`. Each step is recorded, so that a repeat sends nothing twice."""

    def __init__(
        self,
        repository: AssignmentRepository,
        directory: Path,
        print_lines: Callable[..., None],
        confirm: Callable[[], bool],
    ) -> None:
        self.repository, self.print_lines, self.confirm = repository, print_lines, confirm
        self.store = ConnectionStore(repository.session, repository.assignment_id)
        if not self.store.get_rows():
            raise UserError(f"Nobody has been pulled yet. Run `proxlab pull {repository.assignment_id}` first.")
        self.client = open_client(self.store.url)
        self.planner = DeliveryPlanner(repository, self.store, self.client.fetch_assignment(), directory)
        self.errors: list[tuple[Delivery, str]] = []

    def push_grades(self) -> int:
        """Send the final grades and their feedback, read the grades back, and return the number of students served."""
        planned_deliveries = [self.planner.plan_grade(user, row) for user, row in self.planner.list_pulled_users()]
        deliveries = self._confirm_deliveries([delivery for delivery in planned_deliveries if delivery])
        for delivery in (delivery for delivery in deliveries if delivery.grade is not None):
            self.store.update_row(delivery.user.user_id, confirmed_grade=delivery.user.grade, sent_grade=delivery.grade)
        self.repository.session.commit()
        sent_deliveries = []
        for delivery in self._send_deliveries(deliveries):
            sent_deliveries.append(delivery)
            if delivery.feedback_path:
                self.store.update_row(delivery.user.user_id, feedback_name=delivery.feedback_path.name)
                self.repository.session.commit()
        return self._verify_deliveries(sent_deliveries) if sent_deliveries else 0

    def push_practice(self) -> int:
        """Send practice feedback on the new work, and return the number of students served."""
        users_by_submitter = defaultdict(list)
        for user, row in self.planner.list_pulled_users():
            if row.work_version:
                users_by_submitter[self.repository.get_submitter_id(row.student)].append((user, row.student))
        grades, messages = grade_practice(self.repository, list(users_by_submitter))
        self.repository.messages += messages
        pending_deliveries = defaultdict(set)
        grade_by_delivery = {}
        for grade in grades:
            path = self.planner.write_feedback("practice", render_practice_page(self.repository, grade))
            for user, student_id in users_by_submitter[grade.student_id]:
                delivery = Delivery(user, student_id, feedback_path=path)
                pending_deliveries[grade.student_id].add(delivery)
                grade_by_delivery[delivery] = grade
        sent_count = 0
        for delivery in self._send_deliveries(self._confirm_deliveries(list(grade_by_delivery))):
            sent_count += 1
            grade = grade_by_delivery[delivery]
            pending_deliveries[grade.student_id].remove(delivery)
            if not pending_deliveries[grade.student_id]:
                record_practice(self.repository, grade)
        return sent_count

    def _confirm_deliveries(self, deliveries: list[Delivery]) -> list[Delivery]:
        """List `deliveries` and ask. Return those whose grade and work have not changed on the platform meanwhile."""
        notes = [f"{note}: {', '.join(student_ids)}." for note, student_ids in self.planner.notes.items()]
        heading = [f"To send to '{self.planner.remote.title}' at {self.store.site}:"] if deliveries else []
        if lines := [*self.repository.messages, *notes, *heading, *map(str, deliveries)]:
            self.print_lines(*lines)
        if not (deliveries and self.confirm()):
            return []
        users = self._fetch_users()
        unchanged_deliveries = []
        for delivery in deliveries:
            states = [
                user and (user.grade, user.is_excused, user.work and user.work.version)
                for user in (delivery.user, users.get(delivery.user.user_id))
            ]
            if states[0] == states[1]:
                unchanged_deliveries.append(delivery)
            else:
                message = "Not sent, since the grade or the work has just changed on the platform."
                self.errors.append((delivery, message))
        return unchanged_deliveries

    def _fetch_users(self) -> dict[str, RemoteStudent]:
        """Return the students as the platform has them now, by user id."""
        return {user.user_id: user for user in self.client.fetch_assignment().students}

    def _send_deliveries(self, deliveries: list[Delivery]) -> Iterator[Delivery]:
        return (delivery for delivery, _ in run_transfers(self._send_delivery, deliveries, "push", self.errors))

    def _send_delivery(self, delivery: Delivery) -> None:
        """Send `delivery`, without a file that the user already has from a push that was cut off."""
        user, path = delivery.user, delivery.feedback_path
        if delivery.is_excuse:
            self.client.send_excuse(user)
        elif path and path.name not in self.client.list_feedback_names(user):
            self.client.send_feedback(user, delivery.grade, path.name, path.read_bytes())
        elif delivery.grade is not None:
            self.client.send_feedback(user, delivery.grade, "", None)

    def _verify_deliveries(self, deliveries: list[Delivery]) -> int:
        """Record which of `deliveries` the platform has saved, and return their number."""
        users = self._fetch_users()
        saved_count = 0
        for delivery in deliveries:
            user = users.get(delivery.user.user_id)
            has_grade = user and (delivery.grade is None or is_same_grade(user.grade, delivery.grade))
            if user and has_grade and user.is_excused == delivery.is_excuse:
                saved_count += 1
                self.store.update_row(user.user_id, confirmed_grade=user.grade, is_excused=user.is_excused)
            else:
                self.errors.append((delivery, "The platform did not save the grade. Is it locked or overridden there?"))
        self.repository.session.commit()
        return saved_count
