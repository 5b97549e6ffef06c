"""Verify a release and its worked notebook before they replace the previous versions."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from proxlab.course.answers import read_reference_answers
from proxlab.course.directory import Course
from proxlab.course.release import Release
from proxlab.engine.jobs import ExerciseBuild
from proxlab.engine.pool import build_exercise, grade_submission
from proxlab.engine.spec import GradingSpec
from proxlab.sandbox import support
from proxlab.submissions.assembler import create_submission

SERIAL_SECONDS = 2  # about what it costs to start a worker


@dataclass
class Verification:
    """The outcome of `verify_release`."""

    problems: list[str]  # with the checks
    warnings: list[str]  # about nbgrader's test cells
    payloads: dict[str, str] = field(default_factory=dict)  # of the self-checks, by the label of their cell


def verify_release(course: Course, release: Release, worker_count: int = 1) -> Verification:
    """Grade the reference answers and the untouched `release`, verify the listed mistakes and generate self-checks.

    Up to `worker_count` exercises are built concurrently.
    """
    spec = GradingSpec.from_course(course, release, support.choose_course_isolation(), answers_step="source")
    problems: list[str] = []
    warnings: list[str] = []
    for answers in (read_reference_answers(course, release.assignment_id), {}):
        submission = create_submission(release, answers, course.settings)
        result = grade_submission(spec, submission)
        if not result.is_completed:
            return Verification(result.notes, warnings)
        for cell in result.cells:
            for error in (output.text for output in cell.outputs if output.kind == "error"):
                failure = f"In grading, the reference answer '{cell.cell_id}' fails with {error}"
                (problems if spec.check_files else warnings).append(failure)
        for exercise_id, exercise in result.exercises.items():
            score = f"{exercise.score:g} of {exercise.max_score:g} points"
            messages = warnings if exercise_id in spec.test_cells else problems
            if answers and exercise.deductions:
                messages.append(f"The reference answer to '{exercise_id}' earns {score}.\n{exercise.deductions[0]}")
            if not answers and exercise.score:
                messages.append(f"The untouched release earns {score} for '{exercise_id}'.")
    if problems:
        return Verification(problems, warnings)
    checked_ids = [exercise_id for exercise_id in spec.exercises if exercise_id not in spec.test_cells]
    has_hints = release.assignment_id not in course.settings.assignments_without_hints
    builds = _build_exercises(spec, checked_ids, has_hints, worker_count)
    payloads = {name.rpartition(":")[2]: build.payload for name, build in zip(checked_ids, builds, strict=True)}
    return Verification([problem for build in builds for problem in build.problems], warnings, payloads)


def _build_exercises(
    spec: GradingSpec, exercise_ids: list[str], has_hints: bool, worker_count: int
) -> list[ExerciseBuild]:
    """Build `exercise_ids` on the idle worker. After SERIAL_SECONDS, use `worker_count` for the remaining ones."""
    build = partial(build_exercise, spec, has_hints=has_hints)
    builds: list[ExerciseBuild] = []
    deadline = time.monotonic() + SERIAL_SECONDS
    while len(builds) < len(exercise_ids) and time.monotonic() < deadline:
        builds.append(build(exercise_ids[len(builds)]))
    with ThreadPoolExecutor(worker_count) as executor:
        return [*builds, *executor.map(build, exercise_ids[len(builds) :])]


def find_solution_errors(course: Course, assignment_id: str) -> Iterator[str]:
    """Yield a message for each exception or stderr output in the worked notebook of `assignment_id`."""
    for cell in course.read_cells("solution", assignment_id):
        for output in cell.raw.get("outputs", []):
            if output["output_type"] == "error":
                yield f"In the worked notebook, the cell '{cell.id}' raises {output['ename']}: {output['evalue']}"
            elif output.get("name") == "stderr":
                yield f"In the worked notebook, the cell '{cell.id}' writes to stderr: {''.join(output['text'])[:200]}"
