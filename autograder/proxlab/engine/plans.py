"""Execution plans: the lists of cells by which one notebook can be run, from the quickest to the most faithful."""

from dataclasses import replace

from proxlab.cell_parser import NameGraph, Statement, parse_cell
from proxlab.course.graded_cells import SELF_CHECK_FUNCTION
from proxlab.engine.spec import GradingSpec
from proxlab.models import Cell, Submission
from proxlab.sandbox.messages import Repairs
from proxlab.sandbox.session import PlannedCell


def plan_repaired_run(spec: GradingSpec, submission: Submission) -> list[PlannedCell]:
    """Return the course's own given cells with the student's cells among them, to run after the course's lesson.

    A student's cell inside the lesson, an edit of a course cell and a restored given cell only add new names.
    """
    order = {cell_id: index for index, cell_id in enumerate(spec.cell_ids)}
    cells = _enumerate_code_cells(submission)
    present_ids = {cell.cell_id for _, cell in cells if cell.origin != "own"}
    deleted_ids = [
        cell_id for cell_id in spec.given_cells if cell_id not in present_ids and cell_id not in spec.exercises
    ]
    restored = [PlannedCell(spec.given_cells[cell_id], cell_id, only_adds_names=True) for cell_id in deleted_ids]
    plan = []
    for index, cell in cells:
        while restored and order[restored[0].cell_id] <= order.get(cell.cell_id, -1):
            plan.append(restored.pop(0))
        if cell.origin != "own" and cell.cell_id in spec.given_cells:
            plan.append(PlannedCell(spec.given_cells[cell.cell_id], cell.cell_id))
        if cell.origin != "course":
            only_adds_names = cell.origin == "edited" or _is_inside_lesson(spec, cell)
            plan.append(replace(_plan_student_cell(submission, index), only_adds_names=only_adds_names))
    plan = flag_trials(spec, plan + restored)
    return [code for code in plan if not (code.is_trial and code.only_adds_names and not spec.test_cells)]


def plan_saved_run(spec: GradingSpec, submission: Submission) -> list[PlannedCell]:
    """Return the notebook exactly as it was saved. An unchanged lesson is left out, since it has already run."""
    runs_lesson = _changes_lesson(spec, submission)
    plan = [
        PlannedCell(cell.source, cell.cell_id) if cell.origin == "course" else _plan_student_cell(submission, index)
        for index, cell in _enumerate_code_cells(submission)
        if runs_lesson or cell.origin != "course" or cell.cell_id in spec.given_cells
    ]
    return set_repairs(flag_trials(spec, plan), "none")


def plan_nbgrader_run(spec: GradingSpec, submission: Submission) -> list[PlannedCell]:
    """Return the saved notebook with the course's locked cells restored. An edit of one only adds new names."""
    plan = []
    for code in plan_saved_run(spec, submission):
        is_added = code.submission_index is not None and submission.cells[code.submission_index].origin == "own"
        if is_added or code.cell_id not in spec.locked_cells:
            plan.append(code)
            continue
        plan.append(PlannedCell(spec.locked_cells[code.cell_id], code.cell_id, repairs="none"))
        if code.submission_index is not None:
            plan.append(replace(code, only_adds_names=True))
    return plan


def set_repairs(plan: list[PlannedCell], repairs: Repairs) -> list[PlannedCell]:
    """Return a copy of `plan` in which every cell allows `repairs`."""
    return [replace(code, repairs=repairs) for code in plan]


def create_name_graph(spec: GradingSpec, plan: list[PlannedCell]) -> NameGraph:
    return NameGraph([*spec.setup.lesson, *(code.source for code in plan)])


def list_effective_statements(code: PlannedCell) -> list[Statement]:
    """Return the statements of `code`, except for the call of a generated self-check, which does nothing in grading."""
    return [statement for statement in parse_cell(code.source) if statement.read_names != {SELF_CHECK_FUNCTION}]


def flag_trials(spec: GradingSpec, plan: list[PlannedCell]) -> list[PlannedCell]:
    """Flag each given cell in `plan` that calls an answer, unless an answer or a later cell seems to need it."""
    graph = create_name_graph(spec, plan)
    needed_names = graph.find_dependencies(spec.functions)
    flagged = []
    for code in reversed(plan):
        statements = list_effective_statements(code)
        calls_answer = code.submission_index is None and any(
            statement.read_names & spec.functions.keys() for statement in statements
        )
        is_trial = calls_answer and not any(statement.may_bind(needed_names) for statement in statements)
        if not is_trial:
            needed_names |= graph.find_dependencies(name for statement in statements for name in statement.read_names)
        flagged.append(replace(code, is_trial=is_trial))
    return flagged[::-1]


def changes_course(spec: GradingSpec, submission: Submission) -> bool:
    """Return whether the saved notebook has other course cells or files than the release, as after an edit."""
    return _changes_lesson(spec, submission) or any(
        cell.origin == "edited"
        or cell.origin == "course"
        and cell.source.strip() != spec.given_cells.get(cell.cell_id, cell.source).strip()
        for _, cell in _enumerate_code_cells(submission)
    )


def only_inserts_cells(spec: GradingSpec, submission: Submission) -> bool:
    """Return whether `submission` has no attachments, and differs from the course only by cells inside the lesson."""
    other_cells = [cell for cell in submission.cells if cell.origin != "own" or not _is_inside_lesson(spec, cell)]
    return not submission.files and not changes_course(spec, Submission(other_cells))


def _changes_lesson(spec: GradingSpec, submission: Submission) -> bool:
    """Return whether `submission` edits the lesson, adds a cell inside it or replaces a course file."""
    cells = [cell for _, cell in _enumerate_code_cells(submission)]
    lesson = [cell.source.strip() for cell in cells if cell.origin == "course" and cell.cell_id not in spec.given_cells]
    if lesson and lesson != [source.strip() for source in spec.setup.lesson]:
        return True
    replaces_files = not submission.files.keys().isdisjoint(spec.setup.files)
    return replaces_files or any(_is_inside_lesson(spec, cell) for cell in cells if cell.origin != "course")


def _enumerate_code_cells(submission: Submission) -> list[tuple[int, Cell]]:
    return [(index, cell) for index, cell in enumerate(submission.cells) if cell.kind == "code"]


def _is_inside_lesson(spec: GradingSpec, cell: Cell) -> bool:
    return cell.cell_id in spec.cell_ids[: spec.lesson_end_index]


def _plan_student_cell(submission: Submission, index: int) -> PlannedCell:
    """Return the planned cell for the cell at `index` in `submission`."""
    cell = submission.cells[index]
    question_id = cell.cell_id if cell.cell_id in submission.answer_digests else None
    stdout = (
        "".join(output.text for output in cell.outputs if output.kind == "stdout") if "input" in cell.source else ""
    )
    return PlannedCell(
        cell.source, cell.cell_id, index, draws_figures=not cell.figures, question_id=question_id, saved_stdout=stdout
    )
