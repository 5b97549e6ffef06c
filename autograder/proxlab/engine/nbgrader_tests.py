"""Run nbgrader's test cells in the student's process, and score them as nbgrader does."""

import ast
import re
from contextlib import closing, suppress

from proxlab.cell_parser import parse_cell
from proxlab.engine.spec import GradingSpec
from proxlab.models import CheckResult, Deduction, ExerciseResult, Failure
from proxlab.sandbox.launcher import Launcher
from proxlab.sandbox.messages import CellCompletion
from proxlab.sandbox.session import PlannedCell, SandboxSession

DEFAULT_TITLE = "The tests in this cell pass."
MAX_MESSAGE_LENGTH = 2000  # characters of a visible test's output in the feedback


def run_tests(
    spec: GradingSpec, tests: dict[str, str], launcher: Launcher, plan: list[PlannedCell], files: dict[str, bytes]
) -> SandboxSession:
    """Run `plan` with the sources `tests` in the test cells, and return the closed session."""
    with closing(SandboxSession(launcher, _insert_tests(spec, tests, plan), files)) as session:
        session.run_cells()
    return session


def score_tests(
    spec: GradingSpec, session: SandboxSession, visible_session: SandboxSession
) -> dict[str, ExerciseResult]:
    """Score each test cell by `session`. Messages come only from `visible_session`, which ran no hidden test."""
    indexes = {code.cell_id: index for index, code in enumerate(session.cells) if code.is_test}
    exercises = {cell_id: _score_test(spec, cell_id, session, indexes[cell_id]) for cell_id in spec.test_cells}
    for cell_id, exercise in exercises.items():
        outputs = visible_session.outputs.get(indexes[cell_id], [])
        message = "\n".join(output.text.strip() for output in outputs if output.kind in ("stdout", "stderr", "error"))
        for deduction in exercise.deductions if message else []:
            deduction.failure.detail += f"\nThe visible tests gave this output:\n{message[-MAX_MESSAGE_LENGTH:]}"
    return exercises


def score_missing_notebook(max_score: float) -> ExerciseResult:
    return _create_exercise(DEFAULT_TITLE, max_score, 0, "This notebook was not submitted.")


def _insert_tests(spec: GradingSpec, tests: dict[str, str], plan: list[PlannedCell]) -> list[PlannedCell]:
    """Put each of `tests` in place of its cell. A blank answer's cell runs too, since others may need its code."""
    order = {cell_id: index for index, cell_id in enumerate(spec.cell_ids)}
    plan = list(plan)

    def insert_cell(new_cell: PlannedCell) -> None:
        preceding_indexes = [
            index for index, code in enumerate(plan) if order.get(code.cell_id, -1) < order[new_cell.cell_id]
        ]
        plan.insert(max(preceding_indexes, default=-1) + 1, new_cell)

    for cell_id in spec.cell_ids:
        indexes = [index for index, code in enumerate(plan) if code.cell_id == cell_id]
        if cell_id in spec.stub_cells and not indexes:
            insert_cell(PlannedCell(spec.stub_cells[cell_id], cell_id, only_adds_names=True))
        elif cell_id in tests:
            test = PlannedCell(tests[cell_id], cell_id, is_test=True)
            if unedited := [index for index in indexes if plan[index].submission_index is None]:
                plan[unedited[0]] = test
            else:
                insert_cell(test)
    return plan


def _score_test(spec: GradingSpec, cell_id: str, session: SandboxSession, index: int) -> ExerciseResult:
    """Return the result of the test cell `cell_id`, which ran at `index` in `session`."""
    source, visible_source, max_score = spec.test_cells[cell_id], spec.given_cells[cell_id], spec.exercises[cell_id]
    reply = session.replies.get(index)
    if reply is None or reply.completion is None or session.stopped_steps[index]:
        stopped_result = _create_exercise(
            _read_title(visible_source), max_score, 0, "The tests were stopped by one of the grader's limits."
        )
        stopped_result.review_reason = "its tests were stopped by one of the grader's limits."
        return stopped_result
    stderr_texts = [output.text for output in session.outputs[index] if output.kind == "stderr"]
    if spec.ignored_stderr and all(re.search(spec.ignored_stderr, text) for text in stderr_texts):
        reply.completion.wrote_to_stderr = False
    score, detail = _read_score(reply.completion, source, visible_source, max_score)
    exercise = _create_exercise(_read_title(visible_source), max_score, score if score <= max_score else 0, detail)
    if score > max_score:
        exercise.review_reason = f"its last line gives more than the cell's {max_score:g} points."
    elif score < max_score and reply.substitution:
        exercise.review_reason = "it may depend on code that the grader could not run."
    return exercise


def _read_score(completion: CellCompletion, source: str, visible_source: str, max_score: float) -> tuple[float, str]:
    """Return the score for `completion`, and a failure message that quotes only `visible_source`."""
    if completion.error:
        error = (
            completion.error
            if re.fullmatch(r"\w{0,30}(Error|Exception|Exit|Warning)", completion.error)
            else "an exception"
        )
        statement = _get_statement_source(source, completion.line)
        if statement and statement in visible_source:
            return 0, f"This test raised {error}:\n{statement}"
        return 0, f"A hidden test raised {error}."
    if completion.wrote_to_stderr:
        return 0, "Something was written to stderr, such as a warning, which fails the tests."
    with suppress(ValueError):
        if (score := float(completion.value)) >= 0:
            return score, "" if score == max_score else f"The tests gave {score:g} of {max_score:g} points."
    return max_score, ""


def _get_statement_source(source: str, line: int) -> str:
    """Return the top-level statement of `source` that contains `line`, or an empty string."""
    nodes = [statement.node for statement in parse_cell(source) if statement.node]
    node = next((node for node in nodes if node.lineno <= line <= (node.end_lineno or 0)), None)
    return "\n".join(source.lstrip().split("\n")[node.lineno - 1 : node.end_lineno]) if node else ""


def _read_title(visible_source: str) -> str:
    """Return the docstring of `visible_source`, or else DEFAULT_TITLE."""
    nodes = [statement.node for statement in parse_cell(visible_source) if statement.node]
    return " ".join((ast.get_docstring(ast.Module(nodes, [])) or DEFAULT_TITLE).split())


def _create_exercise(title: str, max_score: float, score: float, detail: str) -> ExerciseResult:
    """Return a result with one check named `title`, which has passed if `detail` is empty."""
    passed = not detail
    deductions = [] if passed else [Deduction(Failure(detail), [title], max_score - score)]
    return ExerciseResult(max_score, [CheckResult(title, max_score, passed)], deductions=deductions, decimals=9)
