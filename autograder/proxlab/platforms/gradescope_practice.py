"""Practice feedback on a Gradescope upload, as visible tests that have no score."""

import time
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from proxlab.engine.pool import grade_submission
from proxlab.engine.practice import (
    PRACTICE_NOTICE,
    create_practice_result,
    create_practice_spec,
    describe_remaining_attempts,
)
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import InfrastructureError
from proxlab.models import ExerciseResult, Submission
from proxlab.status import RunStatus

PRACTICE_SECONDS = 150  # the part of GRADING_SECONDS that the practice run may use
SUMMARY_NAME = "Practice feedback (not a grade)"
EXERCISE_PREFIX = "Practice: "
GRADER_ERROR_TEXT = "The practice checks failed through no fault of yours. No attempt was used."
AwareDatetime = Annotated[datetime, Meta(tz=True)]


class AssignmentDates(Struct):
    due_date: AwareDatetime | None = None


class User(Struct):
    assignment: AssignmentDates | None = None  # with this student's extension


class PreviousTest(Struct):
    name: str | None = None
    extra_data: dict[str, Any] | None = None


class PreviousResults(Struct):
    tests: list[PreviousTest] | None = None


class PreviousSubmission(Struct):
    results: PreviousResults | None = None


class SubmissionMetadata(Struct):
    """The fields of submission_metadata.json that limit practice."""

    created_at: AwareDatetime
    assignment: AssignmentDates
    previous_submissions: list[PreviousSubmission]
    users: list[User] = []

    @property
    def is_past_due(self) -> bool:
        """True if the upload is later than the due date of each of `users`."""
        due_dates = [user.assignment and user.assignment.due_date or self.assignment.due_date for user in self.users]
        return all(due_date and self.created_at > due_date for due_date in due_dates or [self.assignment.due_date])

    @property
    def attempt_digests(self) -> set[str]:
        """The work digests of the uploads that had practice feedback. The index replaces a digest that is absent."""
        return {
            str((test.extra_data or {}).get("work_digest", index))
            for index, submission in enumerate(self.previous_submissions)
            for test in submission.results and submission.results.tests or []
            if (test.name or "").startswith(EXERCISE_PREFIX)
        }


def run_practice(
    spec: GradingSpec, submission: Submission, metadata_path: Path, attempt_limit: int
) -> list[dict[str, object]]:
    """Return the tests of results.json that give practice feedback on `submission`, or the reason for giving none.

    `spec` is the real spec. Work that already had an attempt gets its feedback again, and uses no other.
    """
    if submission.failure_status or not spec.exercises:
        return []
    try:
        metadata = msgspec.json.decode(metadata_path.read_bytes(), type=SubmissionMetadata)
    except (OSError, msgspec.DecodeError) as error:
        return [_create_test(SUMMARY_NAME, f"{GRADER_ERROR_TEXT} {metadata_path.name} cannot be read: {error}")]
    if metadata.is_past_due:
        return [_create_test(SUMMARY_NAME, "The due date has passed, so this upload has no practice feedback.")]
    attempt_count = len(metadata.attempt_digests | {submission.work_digest})
    if attempt_count > attempt_limit:
        return [_create_test(SUMMARY_NAME, "No practice attempts remain. This upload is still graded.")]
    setup = replace(spec.setup, deadline=time.time() + PRACTICE_SECONDS)
    try:
        result = grade_submission(replace(create_practice_spec(spec), setup=setup), submission)
    except InfrastructureError:
        result = None
    if result is None or result.status is RunStatus.ERROR:
        return [_create_test(SUMMARY_NAME, GRADER_ERROR_TEXT)]
    result = create_practice_result(spec, result)
    attempts_text = describe_remaining_attempts(attempt_limit - attempt_count, attempt_limit)
    tests = [_create_test(SUMMARY_NAME, "\n".join([PRACTICE_NOTICE, attempts_text, *result.notes]))]
    for exercise_id, exercise in result.exercises.items():
        test = _create_test(f"{EXERCISE_PREFIX}{exercise_id}", _describe_findings(exercise))
        test["status"] = "failed" if exercise.deductions else "passed"
        test["extra_data"] = {"work_digest": submission.work_digest}
        tests.append(test)
    return tests


def _create_test(name: str, output: str) -> dict[str, object]:
    return {"name": name, "output": output, "output_format": "text", "visibility": "visible"}


def _describe_findings(exercise: ExerciseResult) -> str:
    caveats = [f"These findings are uncertain, since {exercise.review_reason}"] if exercise.review_reason else []
    return "\n\n".join([*caveats, exercise.format_findings()])
