"""The records of one assignment. `get_` and `inspect_` methods only read, and the commands decide when to write."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql
from msgspec.structs import replace
from nbgrader import api
from sqlalchemy.orm import Session, load_only

from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import UserError
from proxlab.filesystem import collect_file_stats, compute_digest
from proxlab.gradebook.cells import open_gradebook, register_release
from proxlab.gradebook.closed_assignments import get_closed_grade, get_closed_points, require_open, restore_closed_grade
from proxlab.gradebook.due_dates import synchronize_extensions
from proxlab.gradebook.excuses import get_excused_ids, get_excused_submitter_ids
from proxlab.gradebook.grades import ScoreChange, StudentGrade, remove_settled_holds
from proxlab.gradebook.inputs import InputDigests, hash_course, hash_submission
from proxlab.gradebook.late_policy import EARLIER_ATTEMPT_NOTE, LatePolicy
from proxlab.gradebook.marks import STUDENT_QUERY, MarkStore, StoredSubmission
from proxlab.gradebook.results import ResultStore
from proxlab.gradebook.roster import (
    Roster,
    fill_missing_details,
    find_missing_details,
    get_full_name,
    get_team_by_member,
    get_teams,
)
from proxlab.gradebook.student_merge import merge_duplicate_students
from proxlab.gradebook.tables import fetch_student_rows
from proxlab.gradebook.versions import Versions, compute_versions
from proxlab.models import Cell, Deduction, ExerciseResult, Failure, Submission, SubmissionResult
from proxlab.status import RunStatus
from proxlab.submissions.loader import load_directory
from proxlab.submissions.origin import read_origin


class LoadedSubmission(NamedTuple):
    """A submission that was loaded from its directory, with its digests."""

    submission: Submission
    fingerprint: str  # a digest of everything that the grade depends on
    file_stats_digest: str | None  # the fingerprint is valid while this digest is unchanged
    inputs: InputDigests


class Inspection(NamedTuple):
    """A student's current grade, and whether the submission needs grading."""

    student_grade: StudentGrade
    loaded_submission: LoadedSubmission | None = None  # if the student's files had to be read
    needs_grading: bool = False


@contextmanager
def open_course(course: Course, reports_ambiguities: bool = True) -> Iterator[tuple[Roster, list[str]]]:
    """Lock `course`, migrate its gradebook and merge duplicate students. Every command that writes starts here.

    Yield the roster, which holds the database session, and the messages of the merge. The messages include the
    ambiguous matches if `reports_ambiguities` is true.
    """
    with course.acquire_lock(), open_gradebook(course) as gradebook:
        session = gradebook.db()
        session.expire_on_commit = False
        _synchronize_extensions(session)
        roster = Roster(course, session)
        yield roster, merge_duplicate_students(roster, reports_ambiguities)
        _synchronize_extensions(session)


@contextmanager
def open_assignment(
    course: Course, assignment_id: str, reports_ambiguities: bool = True
) -> Iterator[AssignmentRepository]:
    """Call `open_course`, and yield the repository of `assignment_id` with the merge's messages in `messages`."""
    release = course.load_release(assignment_id)
    with open_course(course, reports_ambiguities) as (roster, messages):
        repository = load_assignment(roster, release)
        repository.messages += messages
        yield repository


def load_assignment(roster: Roster, release: Release) -> AssignmentRepository:
    """Register the cells of `release` unless it is closed, and return its repository.

    `roster` comes from `open_course`.
    """
    is_closed = get_closed_points(roster.session, release.assignment_id) is not None
    messages = [] if is_closed else register_release(roster.session, roster.course, release)
    repository = AssignmentRepository(roster.course, release, roster.session)
    repository.roster, repository.messages = roster, messages
    return repository


@contextmanager
def read_assignment(course: Course, release: Release) -> Iterator[AssignmentRepository]:
    """Yield the repository of `release` without locking `course`, for a server that runs alongside commands."""
    with open_gradebook(course) as gradebook:
        session = gradebook.db()
        session.expire_on_commit = False
        yield AssignmentRepository(course, release, session)


def _synchronize_extensions(session: Session) -> None:
    for assignment_row in session.query(api.Assignment).options(load_only(api.Assignment.name, api.Assignment.duedate)):
        synchronize_extensions(session, assignment_row)
    session.commit()


class AssignmentRepository:
    """Access to the submissions, results, marks and late penalties of one assignment."""

    def __init__(self, course: Course, release: Release, session: Session) -> None:
        self.course = course
        self.release = release
        self.assignment_id = release.assignment_id
        self.session = session
        self.messages: list[str] = []  # for the instructor, from opening the course
        self.graded_by_other_software: set[str] = set()  # the student ids found so far
        closed_points = get_closed_points(session, self.assignment_id)
        self.is_closed = closed_points is not None
        self.points = closed_points or release.points
        assignment_row = session.query(api.Assignment).filter_by(name=self.assignment_id).one_or_none()
        if not (assignment_row and assignment_row.notebooks):
            raise UserError(
                f"The gradebook has no assignment '{self.assignment_id}'. Run `proxlab grade {self.assignment_id}`."
            )
        self.assignment_row: api.Assignment = assignment_row
        notebooks = sorted(assignment_row.notebooks, key=lambda notebook: -notebook.num_submissions)
        self.marks = MarkStore(session, notebooks)
        self.results = ResultStore(session, self.assignment_id)

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.course, self.session)

    @cached_property
    def late_policy(self) -> LatePolicy:
        return LatePolicy(self.course, self.session, self.assignment_row, get_teams(self.session, self.assignment_id))

    @cached_property
    def team_by_member(self) -> dict[str, str]:
        return get_team_by_member(self.session, self.assignment_id)

    @cached_property
    def excused_submitter_ids(self) -> set[str]:
        return get_excused_submitter_ids(self.session, self.assignment_id)

    @cached_property
    def spec_digest(self) -> str:
        """The digest of the grading spec and of the released notebooks."""
        return compute_digest(
            GradingSpec.from_course(self.course, self.release, "confined").digest,
            [notebook.path.read_bytes() for notebook in self.release.notebooks],
        )

    @cached_property
    def course_digest(self) -> str:
        return hash_course(self.course, self.release)

    def require_open(self) -> None:
        require_open(self.session, self.assignment_id)

    def list_students(self) -> list[str]:
        """Return the ids of the students who are on the roster or have submitted. A team replaces its members."""
        submitted_ids = set(self.course.list_students(self.assignment_id))
        roster_ids = {student_id for (student_id,) in self.session.query(api.Student.id)}
        member_ids = get_team_by_member(self.session, self.assignment_id).keys()
        team_ids = {team_id for team_id, members in get_teams(self.session).items() if team_id not in members}
        excluded_ids = roster_ids & (member_ids | team_ids)
        archived_ids = set(filter(self.is_archived, excluded_ids))
        return sorted(submitted_ids | (roster_ids - excluded_ids) | archived_ids)

    def expand_teams(self, student_grades: Iterable[StudentGrade]) -> list[StudentGrade]:
        """Return `student_grades` with each team's grade copied to the members who have no individual grade.

        An excuse applies only to the member who has it.
        """
        teams = get_teams(self.session, self.assignment_id)
        grades_by_id = {student_grade.student_id: student_grade for student_grade in student_grades}
        expanded_grades = {
            student_id: student_grade
            for student_id, student_grade in grades_by_id.items()
            if student_id not in teams or student_id in teams[student_id]
        }
        for team in teams.keys() & grades_by_id.keys():
            for member in set(teams[team]) - grades_by_id.keys():
                student = self.session.get(api.Student, member)
                details = {"name": get_full_name(student), "platform_id": student and student.lms_user_id or ""}
                expanded_grades[member] = replace(grades_by_id[team], student_id=member, **details)
        for student_id in get_excused_ids(self.session, self.assignment_id) & expanded_grades.keys():
            expanded_grades[student_id] = replace(expanded_grades[student_id], is_excused=True)
        return [expanded_grades[student_id] for student_id in sorted(expanded_grades)]

    def load_submission(self, student_id: str) -> LoadedSubmission:
        """Load the submitted files of `student_id`, and compute their digests."""
        # Hash before reading, so that the next run detects a concurrent change.
        file_stats_digest = self._hash_file_stats(student_id)
        directory = self.get_directory("submitted", student_id)
        inputs = InputDigests(hash_submission(directory, self.course.settings), self.course_digest)
        submission = load_directory(directory, self.release, self.course.settings)
        return LoadedSubmission(submission, compute_digest(self.spec_digest, submission), file_stats_digest, inputs)

    def record_result(self, student_id: str, loaded: LoadedSubmission, result: SubmissionResult) -> list[ScoreChange]:
        """Store `result` for the `loaded` submission of `student_id`, and return the automatic score changes."""

        def load_old_cells(cell_id: str) -> list[Cell]:
            old_result = self.results.load_result(student_id)
            return old_result.select_student_cells(self.release.get_section_cell_ids(cell_id)) if old_result else []

        versions = compute_versions(self.release, result, loaded.submission.files)
        old_versions = self._get_old_versions(student_id, loaded, versions)
        score_changes = self.marks.write_result(student_id, result, old_versions, versions, load_old_cells)
        self.results.save_result(student_id, loaded.fingerprint, result, versions)
        self.record_inputs(student_id, loaded)
        return score_changes

    def record_inputs(self, student_id: str, loaded: LoadedSubmission) -> None:
        """Store the digests of `loaded` with the result of `student_id`, so that the files are not read again."""
        self.results.set_inputs(student_id, loaded.inputs)
        self.results.set_file_stamp(student_id, compute_digest(loaded.fingerprint, loaded.file_stats_digest))
        self.session.commit()

    def _get_old_versions(self, student_id: str, loaded: LoadedSubmission, versions: Versions) -> Versions:
        """Return the versions of the answers in the previous result, for comparison with `versions`.

        Other software or checks may parse the same files differently. That changes no answer, so it reopens no mark.
        """
        old_versions: Versions = self.results.get_column(student_id, "written") or {}
        old_inputs = self.results.get_inputs(student_id)
        if old_inputs.submission != loaded.inputs.submission:
            return old_versions
        for key, version in versions.items():
            if not key.endswith("/held") or old_inputs.course == loaded.inputs.course and old_versions.get(key):
                old_versions[key] = version
        return old_versions

    def get_grade(self, student_id: str) -> StudentGrade:
        """Return the current grade of `student_id`, without grading."""
        return self.inspect_student(student_id).student_grade

    def inspect_student(self, student_id: str, force: bool = False) -> Inspection:
        """Return the grade of `student_id`, and the submission if it needs grading, as it always does with `force`."""
        stored_submission = self.marks.read_submission(student_id)
        if self.is_closed:
            closed_grade = get_closed_grade(self.session, self.assignment_id, student_id)
            status = RunStatus(closed_grade.status) if closed_grade else RunStatus.MISSING
            result = self.load_recorded_result(student_id, status)
            return Inspection(self._create_grade(student_id, result, stored_submission))
        if stored_submission and not self.has_submission_directory(student_id):
            result = SubmissionResult(RunStatus.COMPLETED, ["The submitted directory is gone. The grades were kept."])
            return Inspection(self._create_grade(student_id, result, stored_submission))
        stored_result, fingerprint, stamp = self.results.load_entry(student_id)
        if stored_result and not _has_matching_scores(stored_submission, stored_result):
            stored_result = None
        force = force or stored_result is not None and stored_result.status is RunStatus.ERROR
        if stored_result and not force:
            file_stats_digest = self._hash_file_stats(student_id)
            if file_stats_digest and stamp == compute_digest(fingerprint, file_stats_digest):
                return Inspection(self._create_grade(student_id, stored_result, stored_submission))
        loaded = self.load_submission(student_id)
        if stored_result and loaded.fingerprint == fingerprint:
            return Inspection(self._create_grade(student_id, stored_result, stored_submission), loaded, force)
        if stored_result and loaded.inputs == self.results.get_inputs(student_id):
            self.graded_by_other_software.add(student_id)
            return Inspection(self._create_grade(student_id, stored_result, stored_submission), loaded, True)
        submission = loaded.submission
        status = submission.failure_status or RunStatus.COMPLETED
        result = SubmissionResult(status, submission.notes, work_digest=submission.work_digest)
        is_outdated = not submission.failure_status
        student_grade = self._create_grade(student_id, result, stored_submission, is_outdated)
        return Inspection(student_grade, loaded, needs_grading=True)

    def get_grade_for_result(self, student_id: str, result: SubmissionResult) -> StudentGrade:
        """Return the grade of `student_id`: `result` with the stored marks and the late penalty."""
        return self._create_grade(student_id, result, self.marks.read_submission(student_id))

    def _create_grade(
        self,
        student_id: str,
        result: SubmissionResult,
        stored_submission: StoredSubmission | None,
        is_outdated: bool = False,
    ) -> StudentGrade:
        """Combine `result` with the marks in `stored_submission` and the late penalty of `student_id`."""
        marks = stored_submission.marks if stored_submission else {}
        origin = read_origin(self.get_directory("submitted", student_id))
        student_grade = StudentGrade(
            student_id, remove_settled_holds(result, marks), origin, marks, is_outdated=is_outdated
        )
        student = self._find_student_row(student_id)
        has_roster_name = student and student.first_name
        student_grade.name = get_full_name(student) if has_roster_name else origin.name or get_full_name(student)
        student_grade.platform_id = origin.id or student and student.lms_user_id or ""
        student_grade.is_excused = student_id in self.excused_submitter_ids
        if self.is_closed:
            restore_closed_grade(self.session, self.assignment_id, student_grade)
        elif stored_submission:
            self.late_policy.assess_lateness(student_grade, stored_submission.timestamp, sum(self.points.values()))
        if student_grade.has_earlier_attempt:
            student_grade.result = replace(student_grade.result, notes=[*result.notes, EARLIER_ATTEMPT_NOTE])
        if student_grade.is_excused and student_grade.work_status.requires_regrading:
            # Nothing waits for this work to be graded, and without a work digest it gets no new pages.
            student_grade.result = SubmissionResult(RunStatus.COMPLETED, result.notes)
            student_grade.is_outdated = True
        return student_grade

    def _find_student_row(self, student_id: str) -> sql.Row | None:
        return next(iter(fetch_student_rows(self.session, STUDENT_QUERY, student_id)), None)

    def store_derived_values(self, student_grade: StudentGrade) -> None:
        """Write the name, timestamp and penalty of `student_grade` to nbgrader's tables, and record its time."""
        student_id = student_grade.student_id
        student = self._find_student_row(student_id)
        if student and find_missing_details(student, student_grade.origin):
            fill_missing_details(self.session.get(api.Student, student_id), student_grade.origin)
        if stored_submission := self.marks.read_submission(student_id):
            if stored_submission.lacks_rows:
                self.marks.add_missing_rows(student_id)
            self.marks.set_penalty(stored_submission, student_grade.penalty)
            if not self.is_closed:
                self.late_policy.submission_times.record_time(
                    student_id, student_grade.result.work_digest, student_grade.timestamp
                )
            if not (self.is_closed or student_grade.is_outdated):
                self.marks.set_timestamp(stored_submission, student_grade.timestamp)
        self.session.commit()

    def _hash_file_stats(self, student_id: str) -> str | None:
        """Return a digest of the fingerprint's inputs for `student_id` without reading the files, or None on error."""
        try:
            file_stats = collect_file_stats(self.get_directory("submitted", student_id), self.course.settings.nesting)
            return compute_digest(self._loader_digest, file_stats)
        except OSError:
            return None

    @cached_property
    def _loader_digest(self) -> str:
        """The digest of the course's inputs to loading and grading a submission."""
        releases = [self.release, *self.release.other_releases]
        return compute_digest(
            self.spec_digest, self.course.settings, [(release.assignment_id, release.manifests) for release in releases]
        )

    def load_recorded_result(self, student_id: str, status: RunStatus = RunStatus.COMPLETED) -> SubmissionResult:
        """Return the last result of `student_id` with `status`, even if its inputs have changed since.

        If it cannot be decoded, rebuild it from the scores in the gradebook.
        """
        if (result := self.results.load_result(student_id)) and result.status == status:
            return result
        stored_submission = self.marks.read_submission(student_id) if status is RunStatus.COMPLETED else None
        marks = stored_submission.marks if stored_submission else {}
        title = "The checks, when it was last graded"
        exercises = {}
        for cell_id in (cell_id for cell_id in marks if cell_id in self.release.exercises):
            lost_points = self.points[cell_id] - (marks[cell_id].auto_score or 0)
            deductions = [Deduction(Failure("Only the score was kept."), [title], lost_points)] if lost_points else []
            exercises[cell_id] = ExerciseResult(self.points[cell_id], [], deductions=deductions, decimals=9)
        return SubmissionResult(status, exercises=exercises)

    def is_archived(self, student_id: str) -> bool:
        """Return whether `student_id` has grades although the submission directory was removed."""
        return not self.has_submission_directory(student_id) and self.marks.read_submission(student_id) is not None

    def get_submitter_id(self, student_id: str) -> str:
        """Return the id whose work counts for `student_id`: their own, even if it is archived, or else their team's."""
        has_own_work = self.has_submission_directory(student_id) or self.is_archived(student_id)
        return student_id if has_own_work else self.team_by_member.get(student_id, student_id)

    def has_submission_directory(self, student_id: str) -> bool:
        """Return whether the submission directory of `student_id` exists. An inaccessible one counts as existing."""
        try:
            return self.get_directory("submitted", student_id).is_dir()
        except PermissionError:
            return True

    def get_directory(self, step: str, student_id: str) -> Path:
        return self.course.get_directory(step, self.assignment_id, student_id)


def _has_matching_scores(stored_submission: StoredSubmission | None, result: SubmissionResult) -> bool:
    """Return whether the automatic scores in `stored_submission` equal those in `result`."""
    marks = stored_submission.marks if stored_submission else {}
    return all(
        cell_id in marks and marks[cell_id].auto_score == exercise.score
        for cell_id, exercise in result.exercises.items()
    )
