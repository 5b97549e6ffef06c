"""The saved outputs of the answer cells that experiment with a student's functions, such as a plot or a table."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from benchmarks.processes import ROOT
from proxlab.course.directory import Course
from proxlab.course.release import CourseCell
from proxlab.engine.pool import grade_submission, stop_idle_workers
from proxlab.engine.spec import GradingSpec
from proxlab.models import Cell, Submission
from proxlab.outputs import has_error
from proxlab.reports.notebook import convert_outputs
from proxlab.sandbox.support import choose_course_isolation
from proxlab.submissions.reader import read_cell

Answers = tuple[tuple[str, str], ...]  # the id and the source of each answer cell
OutputsById = dict[str, list[dict[str, Any]]]


def run_experiments(assignment_id: str, answers_by_student: list[dict[str, str]]) -> list[OutputsById]:
    """Return, for each student, the outputs of the answer cells by id, or nothing if no reference answer has any.

    A kernel would take hours, so the cells run in proxlab's sandbox. The figures are still the reference's.
    """
    cells = _read_code_answers(assignment_id)
    if not any(cell.raw["outputs"] for cell in cells.values()):
        return [{} for _ in answers_by_student]
    keys = [tuple((cell_id, answers[cell_id]) for cell_id in cells) for answers in answers_by_student]
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        outputs = list(executor.map(partial(_run_answers, assignment_id), keys))
    stop_idle_workers()
    return outputs


@cache
def _read_code_answers(assignment_id: str) -> dict[str, CourseCell]:
    cells = Course(ROOT).read_cells("solution", assignment_id)
    return {cell.id: cell for cell in cells if cell.role == "answer" and cell.kind == "code"}


@cache
def _create_spec(assignment_id: str) -> GradingSpec:
    course = Course(ROOT)
    return GradingSpec.from_course(course, course.load_release(assignment_id), choose_course_isolation())


@cache
def _run_answers(assignment_id: str, answers: Answers) -> OutputsById:
    solution_cells = _read_code_answers(assignment_id)
    cells = [
        Cell("code", source, cell_id, outputs=read_cell(solution_cells[cell_id].raw).outputs)
        for cell_id, source in answers
    ]
    outputs_by_id = {}
    for cell in grade_submission(_create_spec(assignment_id), Submission(cells), exercise_id="").cells:
        outputs = cell.outputs
        if cell.rerun is not None:
            outputs = cell.rerun + ([] if has_error(cell.rerun) else cell.figures)
        outputs_by_id[cell.cell_id] = convert_outputs(Cell("code", "", "", outputs=outputs), for_jupyter=True)
    return outputs_by_id
