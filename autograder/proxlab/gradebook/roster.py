"""The course's students, from the gradebook and from submitted/, and the rules that match an identity to a student."""

import re
from collections import defaultdict

import sqlalchemy as sql
from nbgrader import api
from sqlalchemy.orm import Session, load_only

from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from proxlab.gradebook.student_names import (
    fold_case,
    generate_student_ids,
    normalize_name,
    sanitize_name,
    strip_date,
    to_directory_name,
)
from proxlab.gradebook.tables import MEMBERS, STUDENTS
from proxlab.submissions.origin import Origin, read_origin

IdentityKey = tuple[str, str]  # a kind of identifier, and its value
WITHOUT_SCORES = load_only(*(getattr(api.Student, column.name) for column in STUDENTS.c))  # scores are slow to sum


def get_teams(session: Session, assignment_id: str | None = None) -> dict[str, list[str]]:
    """Return the member ids by the student id that holds the team's submission, in `assignment_id` or in any."""
    query = sql.select(MEMBERS).order_by(MEMBERS.c.student)
    teams = defaultdict(list)
    for row in session.execute(query.filter_by(assignment=assignment_id) if assignment_id else query):
        teams[row.team].append(row.student)
    return dict(teams)


def get_team_by_member(session: Session, assignment_id: str) -> dict[str, str]:
    """Return the student id that holds the team's submission in `assignment_id`, by the id of each member."""
    teams = get_teams(session, assignment_id)
    return {member_id: team_id for team_id, member_ids in teams.items() for member_id in member_ids}


def get_full_name(student: api.Student | None) -> str:
    return " ".join(filter(None, [student.first_name, student.last_name])) if student else ""


def find_missing_details(student: api.Student, origin: Origin) -> dict[str, str]:
    """Return the values that `origin` provides for the empty columns of `student`."""
    details = {}
    if origin.name and not origin.is_anonymous and not get_full_name(student):
        details["last_name"] = sanitize_name(origin.name)
    if origin.platform == "Canvas" and not (origin.is_anonymous or student.lms_user_id):  # Moodle's id changes
        details["lms_user_id"] = origin.id
    return details


def fill_missing_details(student: api.Student, origin: Origin) -> None:
    for column, value in find_missing_details(student, origin).items():
        setattr(student, column, value)


class Roster:
    """An index of the students by id, email address, name and platform id."""

    def __init__(self, course: Course, session: Session) -> None:
        self.course, self.session = course, session
        self.students: dict[str, api.Student] = {
            student.id: student for student in session.query(api.Student).options(WITHOUT_SCORES)
        }
        self.origins: dict[str, dict[str, Origin]] = defaultdict(dict)  # by student id and assignment id
        self.index: dict[IdentityKey, set[str]] = defaultdict(set)
        self.identity_keys: dict[str, set[IdentityKey]] = {}
        self.warnings: list[str] = []
        graded_query = session.query(api.SubmittedAssignment.student_id, api.Assignment.name).join(api.Assignment)
        for student_id, assignment_id in graded_query.filter(api.SubmittedAssignment.notebooks.any()):
            self.origins[student_id][assignment_id] = Origin()
        for student_id, assignment_ids in course.list_submitted_assignments().items():
            for assignment_id in assignment_ids:
                directory = course.get_directory("submitted", assignment_id, student_id)
                self.origins[student_id][assignment_id] = read_origin(directory)
        for student_id in {*self.students, *self.origins}:
            self.reindex_student(student_id)

    def reindex_student(self, student_id: str) -> None:
        """Rebuild the index entries of `student_id` after a change to their row or their submissions."""
        for key in self.identity_keys.pop(student_id, ()):
            self.index[key].discard(student_id)
        student = self.students.get(student_id)
        origins = self.origins.get(student_id, {})
        if not (student or origins):
            return
        keys = {("id", fold_case(student_id))}
        if student:
            keys |= {("email", fold_case(student.email or "")), ("Canvas", (student.lms_user_id or "").strip())}
            names = [student.first_name or "", student.last_name or ""]
            keys |= {("name", normalize_name("".join(names))), ("name", normalize_name("".join(reversed(names))))}
        for assignment_id, origin in origins.items():
            keys.add(("generated", generate_student_ids(origin)[1] if origin.id else ""))
            keys.add((f"name in {assignment_id}", normalize_name(origin.name) if origin.platform else ""))
            if origin.platform == "Canvas":
                keys.add((f"attachment in {assignment_id}", str(origin.attempt or "")))
                keys.add(("Canvas", "" if origin.is_anonymous else origin.id))
        self.identity_keys[student_id] = {key for key in keys if key[1]}
        for key in self.identity_keys[student_id]:
            self.index[key].add(student_id)

    def get_or_create_student(self, student_id: str) -> api.Student:
        """Return the gradebook row of `student_id`, inserting it if it does not exist."""
        if student_id not in self.students:
            self.students[student_id] = api.Student(id=student_id)
            self.session.add(self.students[student_id])
            self.session.flush()
            self.reindex_student(student_id)
        return self.students[student_id]

    def is_enrolled(self, student_id: str) -> bool:
        """Return whether an instructor added `student_id` to the roster, rather than proxlab for a submission."""
        if not (student := self.students.get(student_id)):
            return False
        if student.first_name:
            return True
        if self._has_generated_id(student):
            return False
        origins = self.origins.get(student_id, {}).values()
        name = normalize_name(student.last_name or "")
        has_roster_name = name and all(normalize_name(origin.name) != name for origin in origins)
        return bool(has_roster_name or student.email or student.lms_user_id or not origins)

    def _has_generated_id(self, student: api.Student) -> bool:
        """Return whether proxlab generated the id of `student` from a name or a platform id."""
        origins = self.origins.get(student.id, {}).values()
        if any(student.id in generate_student_ids(origin) for origin in origins if origin.platform):
            return True
        name = student.last_name or student.id
        stem = re.sub(r"_\d+$", "", student.id)
        has_name_as_stem = normalize_name(to_directory_name(name)) == normalize_name(stem)
        is_derived_from_name = has_name_as_stem and name.casefold() != student.id.casefold()
        return bool(is_derived_from_name or student.id.endswith(f"_{student.lms_user_id}"))

    def get_origins(self, assignment_id: str) -> dict[str, Origin]:
        """Return the origin of each submission to `assignment_id`, by student id."""
        return {
            student_id: origins[assignment_id]
            for student_id, origins in self.origins.items()
            if assignment_id in origins
        }

    def get_canvas_ids(self, student_id: str) -> set[str]:
        return {value for kind, value in self.identity_keys.get(student_id, ()) if kind == "Canvas"}

    def find_students(self, text: str) -> set[str]:
        """Return the ids of the students whose id, Canvas id, email address or, failing those, name is `text`."""
        id_matches = {text} if text in self.identity_keys else self.index["id", fold_case(text)]
        exact_matches = id_matches | self.index["Canvas", text] | self.index["email", fold_case(text)]
        return exact_matches or self.index["generated", text] or self.index["name", normalize_name(text)]

    def resolve_student_id(self, name: str) -> str:
        """Return the id of the only student who matches `name`. An empty roster accepts any valid id."""
        is_student_id = name in self.identity_keys or not self.identity_keys and to_directory_name(name) == name
        matching_ids = {name} if is_student_id else self.find_students(name)
        if len(matching_ids) > 1:
            raise UserError(f"'{name}' may be {' or '.join(sorted(matching_ids))}. Give the student's id.")
        if not matching_ids:
            raise UserError(f"Nobody is called '{name}'. Enter them with `proxlab roster`, or collect their work.")
        return str(self.get_or_create_student(min(matching_ids)).id)

    def find_owner(
        self, origin: Origin, assignment_id: str, current_id: str = "", has_namesake: bool = False
    ) -> str | None:
        """Return the id of the student who submitted `origin`, or None. An ambiguous match adds a warning.

        `current_id` is the id that the submission is stored under, if any. `has_namesake` is true if another student
        has the same name.
        """
        undated_origin = strip_date(origin)
        candidates = self._find_candidates(undated_origin, assignment_id, current_id, has_namesake) - {current_id}
        if not candidates and undated_origin is not origin:
            return generate_student_ids(undated_origin)[0]
        if len(candidates) == 1:
            return candidates.pop()
        self._warn_ambiguous_match(origin, candidates)
        return None

    def _find_candidates(self, origin: Origin, assignment_id: str, current_id: str, has_namesake: bool) -> set[str]:
        """Return the ids of the students who may have submitted `origin`. See `find_owner` for the parameters."""
        if origin.is_anonymous:
            id_matches = self.index[f"attachment in {assignment_id}", str(origin.attempt)] - {current_id}
            has_named_match = any(not self.origins[student_id][assignment_id].is_anonymous for student_id in id_matches)
            return id_matches if has_named_match else set()
        if not origin.platform:
            return self._find_by_id(origin.name or current_id, current_id)
        student = self.students.get(current_id)
        email = fold_case(student.email or "") if student else ""
        id_matches = self.index["Canvas", origin.id] if origin.platform == "Canvas" else self.index["email", email]
        if enrolled_ids := self._filter_enrolled(id_matches):
            return enrolled_ids
        name_matches = self._filter_enrolled(self.index["name", normalize_name(origin.name)])
        if origin.platform == "Canvas":  # Canvas has stable ids, so a name is not sufficient
            candidates = {student_id for student_id in name_matches if not self.get_canvas_ids(student_id)}
            self._warn_ambiguous_match(origin, candidates)
        else:
            candidates = {student_id for student_id in name_matches if not (email and self.students[student_id].email)}
            namesakes = self.index[f"name in {assignment_id}", normalize_name(origin.name)] - {current_id}
            has_namesake |= current_id not in ("", generate_student_ids(origin)[0])  # the id has a suffix
            if candidates and not has_namesake:
                platform_ids = {self.origins[namesake][assignment_id].id for namesake in namesakes}
                if platform_ids <= {origin.id}:
                    return candidates
            self._warn_ambiguous_match(origin, candidates)
        return {min(id_matches)} if id_matches else set()

    def _find_by_id(self, name: str, current_id: str) -> set[str]:
        """Return the ids of the students other than `current_id` that `name` may identify.

        Two ids that differ only in letter case are one student, unless both already have submissions.
        """
        if name != current_id and name in self.identity_keys:
            return {name}
        matches = self.index["id", fold_case(name)] | self.index["Canvas", name] | self.index["email", fold_case(name)]
        candidates = {student_id for student_id in matches if student_id in self.students and student_id != current_id}
        candidates = candidates or self._filter_enrolled(self.index["name", normalize_name(name)])
        if current_id in self.students and candidates and not self._filter_enrolled(candidates):
            self._warn_ambiguous_match(Origin(name=name), candidates)
            return set()
        return self._filter_enrolled(candidates) or candidates

    def _filter_enrolled(self, student_ids: set[str]) -> set[str]:
        return set(filter(self.is_enrolled, student_ids))

    def _warn_ambiguous_match(self, origin: Origin, student_ids: set[str]) -> None:
        """Add a warning that `origin` may belong to any of `student_ids`, unless that is empty."""
        label = f"{origin.name} ({origin.platform} {origin.id})" if origin.platform else origin.name
        if student_ids:
            self.warnings.append(f"Not matched: {label} may be {' or '.join(sorted(student_ids))}.")
