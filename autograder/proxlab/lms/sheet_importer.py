"""Imports what a sheet has and a download lacks: identities, teams, times and extensions."""

import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from proxlab.gradebook.due_dates import grant_extension
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.gradebook.submission_times import TIMESTAMP_FILE, write_timestamp
from proxlab.gradebook.time_parser import format_time
from proxlab.lms.models import RowMatch, SubmissionTime
from proxlab.lms.registry import ParsedSheet
from proxlab.lms.row_matcher import RowMatcher


def match_sheet(repository: AssignmentRepository, parsed: ParsedSheet) -> tuple[list[RowMatch], list[str]]:
    """Record the identities and teams in `parsed`. Return a match for each row, and the lines of a report."""
    matcher = RowMatcher(repository.roster, repository.assignment_id)
    matches = parsed.platform.match_rows(matcher, parsed.rows)
    matcher.reconcile_roster(reports_ambiguities=True)
    return matches, matcher.messages


def import_sheet(
    repository: AssignmentRepository, parsed: ParsedSheet, times: list[SubmissionTime], replace_times: bool
) -> Iterator[str]:
    """Record `times`, one for each row of `parsed`, and yield the lines of a report."""
    matches, messages = match_sheet(repository, parsed)
    yield from messages
    times_by_student = defaultdict(list)
    for match, time in zip(matches, times, strict=True):
        if match.student_id and os.path.isdir(repository.get_directory("submitted", match.student_id)):
            times_by_student[match.student_id].append(time)
        elif match.review_reason or time.submitted_at and not time.is_draft:
            reason = match.review_reason or "has a time, and no work of theirs was collected"
            yield f"Not used: {match.row.label} {reason}."

    timed_count = 0
    for student_id, student_times in times_by_student.items():
        if extensions := [time.extended_until for time in student_times if time.extended_until]:
            if repository.assignment_row.duedate is None:
                yield (
                    f"{student_id} has an extension, so their time waits. "
                    "Set the due date, and collect the sheet again."
                )
                continue
            yield from _record_extension(repository, student_id, max(extensions))
        if timestamps := [time.submitted_at for time in student_times if time.submitted_at and not time.is_draft]:
            timed_count += 1
            yield from record_timestamp(repository, student_id, max(timestamps), replace_times)
        elif any(time.is_draft for time in student_times):
            (repository.get_directory("submitted", student_id) / TIMESTAMP_FILE).unlink(missing_ok=True)
            yield f"{student_id}: the work is a draft that was never submitted, so it has no time."
    repository.session.commit()
    yield f"The sheet's rows belong to {len(times_by_student)} submissions, and give a time for {timed_count}."


def _record_extension(repository: AssignmentRepository, student_id: str, extended_until: datetime) -> Iterator[str]:
    due_date = repository.late_policy.get_due_date(student_id)
    if due_date and extended_until > due_date:
        student = repository.roster.get_or_create_student(student_id)
        grant_extension(repository.session, repository.assignment_row, student.id, extended_until)
        yield f"{student_id} has an extension until {format_time(extended_until)}."


def record_timestamp(
    repository: AssignmentRepository, student_id: str, timestamp: datetime, replace_times: bool
) -> Iterator[str]:
    """Record `timestamp` as the time of the work of `student_id`, and yield any message about it."""
    submission_times = repository.late_policy.submission_times
    if replace_times:
        submission_times.delete_times(student_id)
    work_digest = repository.load_submission(student_id).submission.work_digest
    if submission_times.belongs_to_other_version(student_id, work_digest, timestamp):
        yield (
            f"Not used: the time of {student_id} is that of their earlier work. Get a newer sheet, or --replace-times."
        )
        return
    write_timestamp(repository.get_directory("submitted", student_id), timestamp)
    submission_times.record_time(student_id, work_digest, timestamp)
    first_time = submission_times.get_first_time(student_id, work_digest, timestamp)
    if first_time and first_time < timestamp:
        yield (
            f"{student_id} submitted the same work on {format_time(first_time)}, which counts. "
            "If not, pass --replace-times."
        )
