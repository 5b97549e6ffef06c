"""The spec and the result of a practice run, which disclose neither the real instances nor a score."""

import hashlib

from msgspec.structs import replace

from proxlab.course.directory import Course
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import UserError
from proxlab.models import ExerciseResult, SubmissionResult

HIDDEN_TESTS_NOTE = "Only the visible tests of the test cells were run. Grading also runs hidden tests."


def require_practice_allowed(course: Course, assignment_id: str) -> None:
    """Raise UserError if `assignment_id` is an exam."""
    if assignment_id in course.settings.assignments_without_hints:
        raise UserError(f"'{assignment_id}' is in c.Proxlab.assignments_without_hints, so it has no practice feedback.")


def derive_practice_seed(seed: int) -> int:
    """Return a one-way hash of `seed`. It is at least 2**63, and so differs from every valid c.Proxlab.seed."""
    return int.from_bytes(hashlib.sha256(f"proxlab practice {seed}".encode()).digest()[:8]) | 2**63


def create_practice_spec(spec: GradingSpec) -> GradingSpec:
    """Return `spec` with the practice seed, and without nbgrader's hidden tests, which no seed varies."""
    visible_tests = {cell_id: spec.given_cells[cell_id] for cell_id in spec.test_cells}
    return replace(spec, seed=derive_practice_seed(spec.seed), test_cells=visible_tests)


def create_practice_result(spec: GradingSpec, result: SubmissionResult) -> SubmissionResult:
    """Return the findings of the practice run `result`, without points or cells. `spec` is the real spec."""
    exercises = {
        exercise_id: ExerciseResult(
            max_score=0,
            check_results=[replace(check_result, points=0) for check_result in exercise.check_results],
            charts=exercise.charts,
            review_reason=exercise.review_reason,
            deductions=[replace(deduction, cost=0) for deduction in exercise.deductions],
        )
        for exercise_id, exercise in result.exercises.items()
    }
    has_hidden_tests = any(spec.given_cells[cell_id] != source for cell_id, source in spec.test_cells.items())
    notes = [*result.notes, HIDDEN_TESTS_NOTE] if exercises and has_hidden_tests else result.notes
    return SubmissionResult(result.status, notes, exercises=exercises)


def describe_remaining_attempts(remaining_count: int, attempt_limit: int) -> str:
    return f"Practice attempts remaining: {remaining_count} of {attempt_limit}."
