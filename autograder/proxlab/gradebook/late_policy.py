"""The late penalty, recomputed from the current due date, extension and score."""

import math
import os
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from nbgrader import api
from nbgrader.preprocessors import AssignLatePenalties
from sqlalchemy.orm import Session
from traitlets import TraitError

from proxlab.course.config import CONFIG_FILE, extend_import_path
from proxlab.course.directory import Course
from proxlab.course.settings import NO_CUTOFF
from proxlab.exceptions import UserError
from proxlab.gradebook.due_dates import get_extension_dates
from proxlab.gradebook.grades import PenaltyRule, StudentGrade
from proxlab.gradebook.submission_times import SubmissionTimes, read_timestamp

SECONDS_PER_DAY = 86_400
EARLIER_ATTEMPT_NOTE = "This work is past the cut-off and earns 0, but an earlier attempt may have been in time."


class LatePolicy:
    """The due dates and late penalty rules of one assignment."""

    def __init__(
        self, course: Course, session: Session, assignment: api.Assignment, teams: dict[str, list[str]]
    ) -> None:
        self.course, self.assignment, self.teams = course, assignment, teams
        self.submission_times = SubmissionTimes(session, assignment.name)
        try:
            with extend_import_path(course.root):
                self.plugin = AssignLatePenalties(config=course.config).plugin_class(config=course.config)
        except TraitError as error:
            raise UserError(f"The late penalty in {CONFIG_FILE} is not valid: {error}") from None
        self.extension_dates = get_extension_dates(session, assignment)
        self.grace_seconds = course.settings.late_grace_minutes * 60
        self.cutoff_seconds = max(course.settings.late_cutoff_days * SECONDS_PER_DAY, self.grace_seconds)

    @cached_property
    def has_penalty(self) -> bool:
        """True if proxlab's or nbgrader's settings define a late penalty."""
        has_nbgrader_penalty = self.course.config.LateSubmissionPlugin.get("penalty_method", "none") != "none"
        has_custom_plugin = "plugin_class" in self.course.config.AssignLatePenalties
        has_cutoff = self.course.settings.late_cutoff_days < NO_CUTOFF
        has_daily_rate = self.course.settings.late_percent_per_day > 0
        return has_daily_rate or has_cutoff or has_nbgrader_penalty or has_custom_plugin

    def assess_lateness(self, student_grade: StudentGrade, recorded_time: datetime | None, max_score: float) -> None:
        """Set the timestamp, days late and penalty rule of `student_grade`.

        `recorded_time` is the gradebook's timestamp, which is used if the submission directory was removed.
        """
        directory = self.course.get_directory("submitted", self.assignment.name, student_grade.student_id)
        has_directory = os.path.isdir(directory)
        try:
            student_grade.timestamp = read_timestamp(directory, self.course) if has_directory else recorded_time
        except ValueError:
            seconds_late = None
        else:
            seconds_late = self._compute_seconds_late(student_grade, student_grade.timestamp)
        if seconds_late is None:
            student_grade.days_late = None if self.has_penalty or student_grade.origin.late else 0
            student_grade.penalty_rule = None if self.has_penalty else PenaltyRule()
        elif seconds_late > self.grace_seconds:
            student_grade.days_late = math.ceil(seconds_late / SECONDS_PER_DAY)
            if seconds_late > self.cutoff_seconds:
                student_grade.is_past_cutoff = True
                student_grade.penalty_rule = PenaltyRule(share=1)
                student_grade.has_earlier_attempt = self._has_attempt_before_cutoff(student_grade.student_id)
            else:
                student_grade.penalty_rule = self._create_rule(student_grade, seconds_late, max_score)

    def _has_attempt_before_cutoff(self, student_id: str) -> bool:
        """Return whether a recorded or archived attempt of `student_id` met the cut-off, or has no known time."""
        times: list[datetime | None] = [*self.submission_times.list_first_times(student_id)]
        for directory in self.course.get_archive_directory(self.assignment.name, student_id).glob("*"):
            timestamp = None
            with suppress(ValueError):
                timestamp = read_timestamp(directory, self.course)
            times.append(timestamp)
        due_date = self.get_due_date(student_id)
        return any(
            not (time and due_date) or (time - due_date).total_seconds() <= self.cutoff_seconds for time in times
        )

    def _create_rule(self, student_grade: StudentGrade, seconds_late: float, max_score: float) -> PenaltyRule:
        """Return the rule for `seconds_late`, which combines proxlab's rate with nbgrader's plugin.

        The plugin's penalty is a number of points if it ignores the score, and otherwise a share. `max_score` is
        passed to it if `student_grade` has no score yet.
        """

        def call_plugin(score: float) -> float:
            return float(self.plugin.late_submission_penalty(student_grade.student_id, score, seconds_late) or 0)

        share = self.course.settings.late_percent_per_day / 100 * math.ceil(seconds_late / SECONDS_PER_DAY)
        score = student_grade.score or max_score or 1
        if (points := call_plugin(score)) == call_plugin(2 * score):
            return PenaltyRule(share, points)
        return PenaltyRule(max(share, points / score))

    def _compute_seconds_late(self, student_grade: StudentGrade, timestamp: datetime | None) -> float | None:
        """Return how many seconds late the submission of `student_grade` at `timestamp` is, or None if unknown."""
        student_id, origin = student_grade.student_id, student_grade.origin
        first_time = self.submission_times.get_first_time(student_id, student_grade.result.work_digest, timestamp)
        due_date = self.get_due_date(student_id)
        if due_date is None:
            return None
        if origin.was_on_time or first_time is None and origin.platform == "Canvas" and not origin.late:
            return 0
        return (first_time - due_date).total_seconds() if first_time else None

    def get_due_date(self, student_id: str) -> datetime | None:
        """Return the due date of `student_id`. A team has the longest extension of its members."""
        due_date: datetime | None = self.assignment.duedate
        if due_date is None:
            return None
        member_ids = [student_id, *self.teams.get(student_id, [])]
        return max([due_date, *(self.extension_dates.get(member_id, due_date) for member_id in member_ids)])
