"""Matches the users that a platform's API lists to the course's students."""

from collections import Counter

from msgspec.structs import replace

from proxlab.gradebook.connections import ConnectionStore
from proxlab.gradebook.roster import Roster, fill_missing_details, get_teams
from proxlab.gradebook.student_merge import format_merge_message, move_submission
from proxlab.gradebook.student_names import (
    fold_case,
    generate_student_ids,
    normalize_name,
    sanitize_email,
    sanitize_name,
)
from proxlab.lms.client import RemoteStudent


class UserMatcher:
    """Records in `store` which student of `roster` each of `users` is. A new one gets the id that `collect` gives."""

    def __init__(self, roster: Roster, store: ConnectionStore, users: list[RemoteStudent]) -> None:
        self.roster = roster
        self.store = store
        self.users = users
        self.assignment_id = store.assignment_id
        self.assignment_ids = roster.course.assignment_ids
        known_ids = store.get_known_students()  # by user id
        self.known_ids = {
            user_id: student_id for user_id, student_id in known_ids.items() if student_id in roster.students
        }
        teams = get_teams(roster.session)
        member_ids = {member_id for members in teams.values() for member_id in members}
        self.claimed_ids = set(self.known_ids.values()) | (teams.keys() - member_ids)
        self.key_counts = Counter(key for user in users for key in self._list_keys(user))
        self.holder_ids = {
            (origin.platform, origin.id): student_id
            for student_id, origin in roster.get_origins(self.assignment_id).items()
            if origin.id
        }

    def match_users(self) -> list[str]:
        """Match every user, except an anonymous one without work of their own. Return messages for the instructor."""
        messages = []
        rows = self.store.get_rows()
        for user in self.users:
            is_individual_work = bool(user.work and not user.work.is_team_work)
            row = rows.get(user.user_id)
            holder_id = row.student if row and row.is_anonymous else self._find_holder(user)
            holder_id = holder_id if is_individual_work else None
            if user.origin.is_anonymous and not is_individual_work:
                continue
            if user.origin.is_anonymous:
                student_id = holder_id or self._generate_id(user)
            else:
                student_id = self._find_student(user, holder_id) or self._generate_id(user)
                self._enroll_student(user, student_id)
            if holder_id and holder_id != student_id and self.assignment_id in self.roster.origins[holder_id]:
                if move_submission(self.roster, self.assignment_id, holder_id, student_id):
                    messages.append(format_merge_message(holder_id, student_id))
                else:
                    student_id = holder_id
            if holder_id and not row and not user.origin.is_anonymous:
                self.store.replace_anonymous_id(student_id, user.user_id)
            self.claimed_ids.add(student_id)
            self.roster.get_or_create_student(student_id)
            self.store.update_row(user.user_id, student=student_id, is_anonymous=user.origin.is_anonymous)
        self.roster.session.commit()
        return messages

    def _list_keys(self, user: RemoteStudent) -> list[tuple[str, str]]:
        """Return the keys of the roster's index that may identify `user`, the most certain first."""
        keys = [("Canvas", user.user_id)] if user.origin.platform == "Canvas" else []
        keys += [*(("id", fold_case(login)) for login in user.logins), ("email", fold_case(user.email))]
        if user.origin.platform == "Moodle":  # its downloads give nothing but the name
            keys.append(("name", normalize_name(user.origin.name)))
        return [key for key in dict.fromkeys(keys) if key[1]]

    def _find_holder(self, user: RemoteStudent) -> str | None:
        """Return the id under which the work of `user` is filed, by the platform's id or by an attachment's."""
        if holder_id := self.holder_ids.get((user.origin.platform, user.origin.id)):
            return holder_id
        attempt = str(user.work.origin.attempt or "") if user.work else ""
        holder_ids = self.roster.index[f"attachment in {self.assignment_id}", attempt]
        if len(holder_ids) != 1:
            return None
        [holder_id] = holder_ids
        return holder_id if self.roster.origins[holder_id][self.assignment_id].is_anonymous else None

    def _find_student(self, user: RemoteStudent, holder_id: str | None) -> str | None:
        """Return the one student who is `user`, or None. A key that two users share identifies nobody."""
        if user.user_id in self.known_ids:
            return self.known_ids[user.user_id]
        for key in self._list_keys(user):
            student_ids = {
                student_id
                for student_id in self._find_ids_by_key(key)
                if self._is_possible_match(student_id, user, compares_email=key[0] == "name")
            }
            student_ids = set(filter(self.roster.is_enrolled, student_ids)) or student_ids
            if len(student_ids) == 1 and self.key_counts[key] == 1:
                return student_ids.pop()
        holder_origin = self.roster.origins[holder_id].get(self.assignment_id) if holder_id else None
        return holder_id if holder_origin and not holder_origin.is_anonymous else None

    def _find_ids_by_key(self, key: tuple[str, str]) -> set[str]:
        """Return the ids with `key`. Until it is graded, collected work has its student's name only in its origin."""
        kind, value = key
        kinds = [kind]
        if kind == "name":
            kinds += [f"name in {assignment_id}" for assignment_id in self.assignment_ids]
        return {student_id for index_kind in kinds for student_id in self.roster.index[index_kind, value]}

    def _is_possible_match(self, student_id: str, user: RemoteStudent, compares_email: bool) -> bool:
        """Return whether nothing shows that `student_id` is someone other than `user`."""
        student = self.roster.students.get(student_id)
        canvas_ids = self.roster.get_canvas_ids(student_id)
        if user.origin.platform == "Canvas" and canvas_ids:
            return user.user_id in canvas_ids
        emails = {fold_case(email) for email in (student and student.email, user.email) if email}
        return student_id not in self.claimed_ids and not (compares_email and len(emails) > 1)

    def _generate_id(self, user: RemoteStudent) -> str:
        plain_id, numbered_id = generate_student_ids(replace(user.origin, id=user.origin.id or user.user_id))
        has_namesake = self.key_counts["name", normalize_name(user.origin.name)] > 1
        is_taken = has_namesake or user.origin.is_anonymous or self.roster.index["id", fold_case(plain_id)]
        return numbered_id if user.origin.platform == "Canvas" or is_taken else plain_id

    def _enroll_student(self, user: RemoteStudent, student_id: str) -> None:
        """Fill in the empty columns of `student_id` from `user`.

        The whole name goes into `last_name`, since a first name marks a row that the instructor entered.
        """
        student = self.roster.get_or_create_student(student_id)
        if user.origin.platform == "Canvas" and not (student.first_name or student.last_name):
            student.last_name = sanitize_name(f"{user.first_name} {user.last_name}") or None
        fill_missing_details(student, user.origin)
        if self.key_counts["email", fold_case(user.email)] == 1:
            student.email = student.email or sanitize_email(user.email) or None
        self.roster.reindex_student(student_id)
