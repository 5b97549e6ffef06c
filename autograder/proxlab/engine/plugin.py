"""The pytest plugin that gives checks their fixtures and turns their outcomes into a result."""

import traceback
import zlib
from collections import defaultdict
from collections.abc import Callable, Generator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from _pytest.runner import runtestprotocol
from msgspec.structs import replace

from proxlab.checking.answer import Answer, Check
from proxlab.checking.course_namespace import CourseNamespace
from proxlab.checking.exercise_checker import ExerciseChecker
from proxlab.checking.mutant import Reference
from proxlab.engine.evaluator import NotebookEvaluator
from proxlab.engine.plans import flag_trials
from proxlab.engine.spec import GradingSpec
from proxlab.exceptions import UserError
from proxlab.filesystem import write_tree
from proxlab.models import Submission, SubmissionResult
from proxlab.sandbox.launcher import Launcher
from proxlab.sandbox.session import PlannedCell
from proxlab.self_checks.generator import generate_payload
from proxlab.status import RunStatus

Seeded = Callable[[str], np.random.Generator]
SEED = pytest.StashKey[int]()


def points(weight: float, needs: Callable[..., None] | None = None) -> pytest.MarkDecorator:
    """Return a decorator that marks a test function as a check.

    `weight` is the check's share of the exercise's points, relative to the weights of the exercise's other checks. It
    must be positive, or ValueError is raised.

    `needs` is an earlier check function of the same exercise. While that check has failed for an unknown reason, this
    check earns no points.
    """
    if not weight > 0:
        raise ValueError("A check's points must be positive.")
    return pytest.mark.points(weight=weight, needs=needs and needs.__name__)


class GradingPlugin:
    """Collects the checks of `spec`, and runs them on submissions in child processes from `launcher`."""

    shows_outputs = True  # whether the cells' outputs are displayed

    def __init__(
        self, spec: GradingSpec, launcher: Launcher, scratch_directory: Path, lesson_names: dict[str, Any] | None = None
    ) -> None:
        """Run the course's code in `scratch_directory`. With `lesson_names`, the lesson has run there already."""
        self.spec, self.launcher = spec, launcher
        self.notebook_specs = spec.split_by_notebook()
        self.weights: dict[str, float] = defaultdict(float)
        self.collection_errors: list[str] = []  # errors of the check files as a whole
        self.check_errors: list[str] = []
        if lesson_names is None:
            write_tree(scratch_directory, spec.setup.files)
        cells = (spec.setup.lesson if lesson_names is None else []) + _select_reference_cells(spec)
        self.namespace = CourseNamespace(
            cells if spec.check_files else [], list(spec.reference_answers.values()), scratch_directory, lesson_names
        )
        self.get_reference = cache(lambda function: Reference(self.namespace, function))
        self.checkers: dict[str, ExerciseChecker] = {}
        self.reports: dict[str, list[pytest.TestReport]] = {}  # of the checks of each exercise

    def grade_submission(self, submission: Submission, items: list[pytest.Item]) -> SubmissionResult:
        """Return the result of the checks `items` on `submission`."""
        if self.collection_errors:
            return SubmissionResult(RunStatus.ERROR, list(dict.fromkeys(self.collection_errors)))
        self.items, self.check_errors = items, []
        result = SubmissionResult(
            RunStatus.COMPLETED,
            list(submission.notes),
            [],
            submission.answer_digests,
            {},
            list(submission.review_notes),
        )
        result.review_notes = dict(submission.review_notes)
        result.work_digest, result.fingerprints = submission.work_digest, submission.fingerprints
        selected_ids = set(map(self.get_exercise_id, items))
        try:
            for notebook_index, spec in enumerate(self.notebook_specs):
                notebook_submission = replace(
                    submission, cells=[cell for cell in submission.cells if cell.notebook_index == notebook_index]
                )
                evaluator = NotebookEvaluator(
                    spec, self.launcher, notebook_submission, self._get_checker, self.shows_outputs
                )
                notebook_result = evaluator.evaluate_notebook(
                    [exercise_id for exercise_id in spec.exercises if exercise_id in selected_ids]
                )
                result.notes += [note for note in dict.fromkeys(notebook_result.notes) if note not in result.notes]
                result.review_notes |= notebook_result.review_notes
                result.cells += notebook_result.cells
                result.exercises |= {
                    exercise_id: notebook_result.exercises[exercise_id]
                    for exercise_id in spec.exercises
                    if exercise_id in notebook_result.exercises
                }
        except UserError as error:
            self.check_errors.append(str(error))
        if self.check_errors:
            return SubmissionResult(RunStatus.ERROR, list(dict.fromkeys(self.check_errors)))
        return result

    def get_exercise_id(self, item: pytest.Item) -> str:
        """Return the id of the exercise that `item` checks, from the name of its file."""
        label = item.path.stem.removeprefix("test_")
        return next(
            (exercise_id for exercise_id in self.spec.exercises if exercise_id.rpartition(":")[2] == label), label
        )

    def verify_mistakes(self, items: list[pytest.Item]) -> list[str]:
        """Return the problems with the listed mistakes of the exercises that `items` check."""
        self.items, self.check_errors = items, []
        try:
            exercise_ids = dict.fromkeys(map(self.get_exercise_id, items))
            return self.collection_errors or [
                problem for exercise_id in exercise_ids for problem in self._get_checker(exercise_id).verify_mistakes()
            ]
        except UserError as error:
            return [str(error)]

    def generate_self_check(self, items: list[pytest.Item], has_hints: bool) -> str:
        """Return the payload of the self-check of the exercise that `items` check."""
        self.items, self.check_errors = items, []
        exercise_id = self.get_exercise_id(items[0])
        checker = self._get_checker(exercise_id)
        self._set_seed(self.spec.seed + 1)
        try:
            other_checker = self._create_checker(exercise_id)
        finally:
            self._set_seed(self.spec.seed)
        return generate_payload(checker, other_checker, has_hints)

    def _set_seed(self, seed: int) -> None:
        """Use `seed` from now on, and tear down the fixtures, which may hold draws from the previous one."""
        item = self.items[-1]
        item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
        item.config.stash[SEED] = seed

    def _get_checker(self, exercise_id: str) -> ExerciseChecker:
        """Return the checker of `exercise_id`. Checks only declare expectations, so they run once."""
        if exercise_id not in self.checkers:
            self.checkers[exercise_id] = self._create_checker(exercise_id)
        return self.checkers[exercise_id]

    def _create_checker(self, exercise_id: str) -> ExerciseChecker:
        """Run the checks of `exercise_id`, and return a checker of their expectations."""
        path = next(item.path for item in self.items if self.get_exercise_id(item) == exercise_id)
        path = path.with_name(f"{exercise_id.rpartition(':')[2]}.toml")
        self.checker = ExerciseChecker(
            path, self.spec.exercises[exercise_id], list(self.namespace.sources), self.get_reference
        )
        self.checks_by_name: dict[str, Check] = {}
        self._run_items(exercise_id)
        if self.check_errors:
            raise UserError(self.check_errors[0])
        return self.checker

    def _run_items(self, exercise_id: str) -> None:
        """Run the pytest items of `exercise_id`, and store their reports."""
        self.reports[exercise_id] = []
        items = [item for item in self.items if self.get_exercise_id(item) == exercise_id]
        # With pytest's session as the last item's successor, session fixtures persist across submissions.
        for item, successor in zip(items, [*items[1:], items[0].session], strict=True):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=successor)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item) -> bool:
        """Run `item` and store its reports without logging them, since only the best attempt counts."""
        self.reports[self.get_exercise_id(item)] += runtestprotocol(item, log=False, nextitem=nextitem)
        return True

    @pytest.fixture
    def answer(self, request: pytest.FixtureRequest) -> Answer:
        """Return the `Answer` on which the requesting check declares its expectations."""
        item = request.node
        needs = self.checks_by_name.get(item.get_closest_marker("points").kwargs["needs"])
        self.check = self.checks_by_name[item.originalname] = Check(
            _format_title(item), self._compute_points(item), needs
        )
        return Answer(self.check, self.checker.checks, self.namespace, self.get_reference)

    @pytest.fixture(scope="session")
    @staticmethod
    def seeded(pytestconfig: pytest.Config) -> Seeded:
        """Return a function that creates a random generator from a name and the course's seed."""
        return lambda name: np.random.default_rng([pytestconfig.stash[SEED], zlib.crc32(name.encode())])

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "points: what a check is worth")
        config.stash[SEED] = self.spec.seed

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Skip the check file of a dropped exercise. `read_test_cells` has refused one that may be misnamed."""
        labels = {exercise_id.rpartition(":")[2] for exercise_id in self.spec.exercises}
        is_unused = collection_path.match("test_*.py") and collection_path.stem.removeprefix("test_") not in labels
        return is_unused or None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.collection_errors.append(
                f"The checks in {report.nodeid} could not be loaded:\n{report.longreprtext[-1000:]}"
            )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Add the weight of `item` to its exercise's total, or record why it is not a valid check."""
        if not (mark := item.get_closest_marker("points")):
            self.collection_errors.append(f"The check {item.nodeid} has no @points.")
        elif self.get_exercise_id(item) not in self.spec.exercises:
            self.collection_errors.append(
                f"{item.path.name} is unused, since no graded cell has its id. Add that cell, or delete the file."
            )
        elif "answer" not in getattr(item, "fixturenames", ()):
            self.collection_errors.append(f"The check {item.nodeid} does not take the fixture `answer`.")
        else:
            self.weights[self.get_exercise_id(item)] += mark.kwargs["weight"]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function, call: pytest.CallInfo
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Register the check that `item` declared, or record an error if `call` raised or expects nothing."""
        if call.excinfo:
            location = _format_check_error(call.excinfo.value, checks_directory=item.path.parents[1])
            self.check_errors.append(f"The check {item.nodeid} is at fault, not the student:\n{location}")
        elif call.when == "call" and self.check.expectations:
            self.checker.checks.append(self.check)
        elif call.when == "call":
            self.check_errors.append(f"The check {item.nodeid} expects nothing.")
        return (yield)

    def _compute_points(self, item: pytest.Item) -> float:
        """Return the share of its exercise's points that `item` is worth."""
        mark, exercise_id = item.get_closest_marker("points"), self.get_exercise_id(item)
        assert mark
        return float(mark.kwargs["weight"] * self.spec.exercises[exercise_id] / self.weights[exercise_id])


def _select_reference_cells(spec: GradingSpec) -> list[str]:
    """Return the reference answers and the given cells but for trials, in the notebook's order."""
    sources = spec.given_cells | spec.reference_answers
    cell_ids = [cell_id for cell_id in spec.cell_ids if cell_id in sources and cell_id not in spec.exercises]
    plan = [
        PlannedCell(sources[cell_id], cell_id, submission_index=0 if cell_id in spec.reference_answers else None)
        for cell_id in cell_ids
    ]
    return [code.source for code in flag_trials(spec, plan) if not code.is_trial]


def _format_check_error(error: BaseException, checks_directory: Path) -> str:
    """Return `error` below its innermost frame in `checks_directory`, or its innermost frame if none is there."""
    frames = traceback.extract_tb(error.__traceback__)
    check_frames = [frame for frame in frames if Path(frame.filename).is_relative_to(checks_directory)]
    lines = [*traceback.format_list((check_frames or frames)[-1:]), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()


def _format_title(item: pytest.Function) -> str:
    """Return the first paragraph of the docstring of `item`, or its name, followed by its parameter id."""
    title = " ".join((item.function.__doc__ or item.originalname).split("\n\n")[0].split())
    return title + item.name.removeprefix(item.originalname).replace("[", " [", 1)
