"""Times the self-checks in a real kernel, below the reference answers and below wrong answers of the corpus."""

from datetime import datetime
from random import Random

import click
import nbformat

from benchmarks.notebooks import execute_cells, read_solution_notebooks
from benchmarks.tables import Row, format_seconds
from tests.course.corpus import COURSE, load_answers

WRONG_ANSWER_COUNT = 3  # of each exercise
type SelfCheckCell = tuple[str, nbformat.NotebookNode]  # with the id of its exercise


def measure_self_checks(assignment_id: str) -> Row:
    """Return the times of the slowest self-checks of `assignment_id`."""
    [solution], random = read_solution_notebooks(COURSE, assignment_id), Random(0)
    cells = []
    right_cells: list[SelfCheckCell] = []
    wrong_cells: list[SelfCheckCell] = []
    for cell in solution.cells:
        if cell.role == "self-check":
            reference, *answers = load_answers(assignment_id, cell.id)
            for answer in [*random.sample([item for item in answers if not item.right], WRONG_ANSWER_COUNT), reference]:
                tags = [] if answer.right else ["raises-exception"]
                cells += [
                    nbformat.v4.new_code_cell(source, metadata={"tags": tags}) for source in (answer.code, cell.source)
                ]
                (right_cells if answer.right else wrong_cells).append((cell.id, cells[-1]))
        elif cell.kind == "code" and not cell.id.endswith("_trial"):
            cells.append(nbformat.v4.new_code_cell(cell.source))
    execute_cells(solution, cells)
    if not all(cell.outputs for _, cell in right_cells):
        raise click.ClickException(f"A self-check of '{assignment_id}' printed nothing, so it did not run.")
    return {
        "Assignment": f"`{assignment_id}`",
        "Slowest self-check, reference answer": _format_slowest(right_cells),
        f"Slowest of {WRONG_ANSWER_COUNT} wrong answers to each exercise": _format_slowest(wrong_cells),
    }


def _format_slowest(cells: list[SelfCheckCell]) -> str:
    seconds, exercise_id = max((_get_seconds(cell), exercise_id) for exercise_id, cell in cells)
    return f"{format_seconds(seconds)} (`{exercise_id}`)"


def _get_seconds(cell: nbformat.NotebookNode) -> float:
    start, end = (datetime.fromisoformat(cell.metadata.execution[f"iopub.status.{name}"]) for name in ("busy", "idle"))
    return (end - start).total_seconds()
