"""The executed notebooks that a simulated student starts from, and the pool of cells that a student may add."""

import json
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from nbclient import NotebookClient

from benchmarks.courses import copy_built_course
from proxlab.course.directory import Course
from proxlab.course.release import CourseCell, get_id_prefix, read_cells

OWN_CELLS_PATH = Path(__file__).with_name("own_cells.toml")


@dataclass(frozen=True)
class SolutionNotebook:
    """A notebook of solutions/, with its saved outputs."""

    path: Path
    cells: list[CourseCell]
    fields: dict[str, Any]  # the notebook's JSON, without its cells


@dataclass(frozen=True)
class OwnCell:
    """A cell of own_cells.toml, with the JSON that a kernel saved for it."""

    below: str
    raw: dict[str, Any]


def read_solution_notebooks(course: Course, assignment_id: str) -> list[SolutionNotebook]:
    paths = course.list_notebooks("solution", assignment_id)
    return [
        SolutionNotebook(
            path, read_cells(path, get_id_prefix(path, paths))[0], json.loads(path.read_bytes()) | {"cells": []}
        )
        for path in paths
    ]


def execute_cells(solution: SolutionNotebook, cells: list[nbformat.NotebookNode]) -> None:
    """Run `cells` in a kernel in the directory of `solution`, and store their outputs and timestamps in them."""
    notebook = nbformat.v4.new_notebook(metadata=solution.fields["metadata"])
    notebook.cells = cells
    client = NotebookClient(notebook, coalesce_streams=True, resources={"metadata": {"path": solution.path.parent}})
    client.extra_arguments = ["--log-level=ERROR"]
    client.execute()


@cache
def execute_own_cells(assignment_id: str) -> list[OwnCell]:
    """Run the own cells of `assignment_id` in a kernel, each at its position in the checkout's first solution."""
    entries = tomllib.loads(OWN_CELLS_PATH.read_text("utf-8"))[assignment_id]
    with TemporaryDirectory() as directory:
        solution = read_solution_notebooks(copy_built_course(Path(directory), assignment_id), assignment_id)[0]
        cells, own_cells = [], []
        for cell in solution.cells:
            if cell.kind == "code" and cell.role != "self-check":
                cells.append(nbformat.v4.new_code_cell(cell.source))
            for index, entry in enumerate(entries):
                if entry["below"] == cell.id:
                    cells.append(nbformat.v4.new_code_cell(entry["source"], id=f"own-{index}"))
                    own_cells.append(OwnCell(cell.id, cells[-1]))
        if len(own_cells) < len(entries):
            raise ValueError(f"A `below` of '{assignment_id}' in {OWN_CELLS_PATH} is not a cell id in {solution.path}.")
        execute_cells(solution, cells)
    for own_cell in own_cells:
        del own_cell.raw["metadata"]["execution"]  # timestamps, which would differ between runs
        if solution.fields["nbformat_minor"] < 5:
            del own_cell.raw["id"]
    return own_cells
