"""Grades the one submission in Gradescope's container. A fault of the grader writes no results, and so no zero."""

import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from proxlab.course.directory import Course
from proxlab.engine.pool import grade_submission
from proxlab.engine.spec import GradingSpec
from proxlab.filesystem import write_file
from proxlab.models import SubmissionResult
from proxlab.platforms.gradescope_practice import run_practice
from proxlab.sandbox import support
from proxlab.status import RunStatus
from proxlab.submissions.loader import load_directory

# Gradescope's default timeout is 600 s on half a CPU, and scores 0. The rest is for start-up and for the results.
GRADING_SECONDS = 500


def format_results(
    result: SubmissionResult, visibility: str, practice_tests: Sequence[dict[str, object]] = ()
) -> dict[str, object]:
    """Return `result` as Gradescope's results.json, with `visibility` on each exercise, after `practice_tests`."""
    tests = [
        {
            "name": name,
            "score": exercise.score,
            "max_score": exercise.max_score,
            "status": "failed" if exercise.deductions else "passed",
            "output": str(exercise),
            "output_format": "text",
            "visibility": visibility,
        }
        for name, exercise in result.exercises.items()
    ]
    opening = "Your notebook was read and graded." if tests else f"Your submission is {result.status}. Submit it again."
    if any(exercise.review_reason for exercise in result.exercises.values()):
        opening += " The score is not final: ask your instructor to look at what the grader could not run."
    summary = {
        "output": "\n".join([opening, *result.all_notes]),
        "output_format": "text",
        "stdout_visibility": "hidden",
    }
    return summary | {"score": result.score, "tests": [*practice_tests, *tests]}


def main(root: Path) -> None:
    deadline = time.time() + GRADING_SECONDS
    course = Course(root / "source" / "course")
    release = course.load_release(course.assignment_ids[0])
    isolation = "other-user" if os.geteuid() == 0 else support.choose_student_isolation(unconfined=False)
    spec = GradingSpec.from_course(course, release, isolation)
    spec.setup.deadline = deadline
    submission = load_directory(root / "submission", release, course.settings)
    practice_tests = []
    if course.config.Gradescope.get("practice"):
        # Practice runs first. Without Landlock, student code could otherwise save the real inputs and print them there.
        metadata_path = root / "submission_metadata.json"
        practice_tests = run_practice(spec, submission, metadata_path, course.settings.practice_attempts)
    result = grade_submission(spec, submission)
    if result.status is RunStatus.ERROR:
        sys.exit("\n".join(result.notes))
    document = format_results(result, course.config.Gradescope.visibility, practice_tests)
    write_file(root / "results" / "results.json", json.dumps(document, indent=1).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
