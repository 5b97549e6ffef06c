"""Generate the drafts of assignments, verify them concurrently, and install those that pass."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from nbgrader.converters import GenerateAssignment, GenerateSolution

from proxlab.commands.build_record import record_build
from proxlab.commands.draft_course import apply_corrections, create_draft_course, run_converter
from proxlab.course.config import extend_import_path
from proxlab.course.directory import Course
from proxlab.course.history import record_manifest
from proxlab.course.leaks import find_leaks
from proxlab.course.release import Release
from proxlab.engine.executors import open_local_pool
from proxlab.engine.validation import Validation, create_build_error
from proxlab.engine.verification import Verification, find_solution_errors, verify_release
from proxlab.exceptions import UserError
from proxlab.filesystem import replace_directory
from proxlab.gradebook.cells import open_gradebook, register_release
from proxlab.gradebook.closed_assignments import get_closed_points, require_open
from proxlab.sandbox.launcher import SINGLE_THREAD_VARIABLES
from proxlab.self_checks.cells import insert_payloads, insert_self_checks


@dataclass
class Draft:
    """An assignment that was generated in the temporary `course`."""

    course: Course
    assignment_id: str
    validation: Validation
    verification: Future[Verification]


def list_closed_assignments(course: Course) -> list[str]:
    with course.acquire_lock(), open_gradebook(course) as gradebook:
        return [name for name in course.assignment_ids if get_closed_points(gradebook.db, name) is not None]


def install_assignments(
    course: Course, validations: dict[str, Validation | None], print_lines: Callable[..., None]
) -> list[str]:
    """Build the assignments in `validations`, pass the messages to `print_lines`, and return the errors.

    An assignment whose validation is None is up to date, and is only entered in the gradebook. nbgrader changes the
    working directory, so it generates one draft at a time, while the workers verify the earlier ones.
    """
    errors: list[str] = []
    drafts: deque[Draft] = deque()
    draft_count = sum(validation is not None for validation in validations.values())

    def install_next_draft() -> None:
        with _collect_user_error(errors):
            print_lines(*_install_draft(course, drafts.popleft()))

    with (
        course.acquire_lock(),
        tempfile.TemporaryDirectory(dir=course.root / ".proxlab") as directory,
        extend_import_path(course.root),  # for preprocessors that the configuration names
        patch.dict(os.environ, SINGLE_THREAD_VARIABLES),  # the kernel shares the cores with the workers
        open_local_pool(None) as pool,
    ):
        for assignment_id, validation in validations.items():
            with _collect_user_error(errors):
                with open_gradebook(course) as gradebook:
                    require_open(gradebook.db, assignment_id)
                if validation:
                    draft_course = create_draft_course(course, Path(directory, assignment_id))
                    worker_count = max(1, pool.size // draft_count)
                    drafts.append(_generate_draft(draft_course, assignment_id, validation, pool.executor, worker_count))
                else:
                    messages = _register_release(course, course.load_release(assignment_id))
                    print_lines(*messages, f"'{assignment_id}' is up to date. --force builds it again.")
            while drafts and drafts[0].verification.done():
                install_next_draft()
        while drafts:
            install_next_draft()
    return errors


@contextmanager
def _collect_user_error(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        errors.append(str(error))


def _generate_draft(
    course: Course, assignment_id: str, validation: Validation, executor: Executor, worker_count: int
) -> Draft:
    """Generate `assignment_id` in the draft `course`, and have `executor` verify it on `worker_count` workers."""
    apply_corrections(course.get_directory("source", assignment_id), validation.corrections)
    insert_self_checks(course, assignment_id)
    run_converter(GenerateAssignment, course, assignment_id)
    release = course.load_release(assignment_id)
    if leaks := list(find_leaks(course, release)):
        raise create_build_error(assignment_id, leaks)
    verification = executor.submit(verify_release, course, release, worker_count)
    run_converter(GenerateSolution, course, assignment_id)
    return Draft(course, assignment_id, validation, verification)


def _install_draft(course: Course, draft: Draft) -> list[str]:
    """Wait for the verification of `draft`, and install it in `course`. Return the messages, or raise UserError."""
    assignment_id = draft.assignment_id
    warnings = _finish_draft(draft)
    release = draft.course.load_release(assignment_id)
    messages = _register_release(course, release)
    with suppress(UserError):  # the outgoing release may be older than the history
        _record_manifests(course, course.load_release(assignment_id))
    _record_manifests(course, release)
    directories = {step: course.get_directory(step, assignment_id) for step in ("release", "solution")}
    for step, directory in directories.items():
        replace_directory(draft.course.get_directory(step, assignment_id), directory, draft.course.root / "old" / step)
    record_build(course, assignment_id, draft.validation.input_digest)
    summary = f"Built {directories['release']} and {directories['solution']}"
    return [*draft.validation.notices, *warnings, *messages, summary]


def _finish_draft(draft: Draft) -> list[str]:
    """Insert the self-checks into `draft` and return its warnings, or raise UserError with its problems.

    nbgrader requires less of its test cells than proxlab requires of checks, so their defects are only warnings.
    """
    course, assignment_id, verification = draft.course, draft.assignment_id, draft.verification.result()
    messages = verification.problems if course.read_check_files(assignment_id) else verification.warnings
    messages += find_solution_errors(course, assignment_id)
    if verification.problems:
        raise create_build_error(assignment_id, verification.problems)
    for step in ("release", "solution"):
        for path in course.list_notebooks(step, assignment_id):
            insert_payloads(path, verification.payloads)
    return verification.warnings


def _register_release(course: Course, release: Release) -> list[str]:
    with open_gradebook(course) as gradebook:
        return register_release(gradebook.db(), course, release)


def _record_manifests(course: Course, release: Release) -> None:
    """Add the manifest of each notebook of `release` to the history of `course`."""
    for notebook in release.notebooks:
        record_manifest(course.get_history_path(release.assignment_id), notebook.manifest)
