"""The notebooks released to students, and the role of each cell."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from proxlab.cell_parser import find_definitions
from proxlab.course.history import Manifest, hash_source
from proxlab.exceptions import UserError
from proxlab.filesystem import read_tree

# Code below the first answer or test cell that is neither an answer nor graded is given. The lesson is all the rest.
Role = Literal["lesson", "answer", "self-check", "given"]
HEADING = re.compile(r"^#{1,6}[ \t]+(.+?)[ \t#]*$", re.MULTILINE)
POINTS_SUFFIX = re.compile(r"\s*\([\d.]+ (points?|marks?)\b[^()]*\)$")


@dataclass(frozen=True)
class CourseCell:
    """A cell of a course notebook, with its role and points."""

    id: str  # its label, after the name of its notebook if there are several
    kind: Literal["code", "markdown"]
    source: str
    role: Role
    points: float | None
    raw: dict[str, Any]

    @classmethod
    def from_json(cls, raw: dict[str, Any], index: int, prefix: str) -> CourseCell:
        """Parse `raw`, the JSON of the cell at `index`, and prepend `prefix` to its id."""
        metadata = raw["metadata"].get("nbgrader", {})
        is_test = metadata.get("grade") and raw["cell_type"] == "code"  # nbgrader leaves graded Markdown to a person
        role: Role = "answer" if metadata.get("solution") else "self-check" if is_test else "lesson"
        points = float(metadata["points"]) if metadata.get("grade") or metadata.get("task") else None
        label = metadata.get("grade_id") or raw.get("id", f"cell-{index}")
        return cls(prefix + label, raw["cell_type"], "".join(raw["source"]), role, points, raw)

    @property
    def label(self) -> str:
        return self.id.rpartition(":")[2]

    @property
    def saved_source(self) -> str:
        """The source as in the file, without the default delimiters that `Course.read_cells` adds."""
        return "".join(self.raw["source"])

    @property
    def is_locked(self) -> bool:
        metadata = self.raw["metadata"].get("nbgrader", {})
        return self.role != "answer" and bool(metadata.get("locked") or metadata.get("grade"))

    @property
    def heading(self) -> str:
        """The last heading of a Markdown cell that is not an answer, without a points suffix."""
        is_text = self.kind == "markdown" and self.role != "answer"
        headings = HEADING.findall(re.sub(r"(?s)```.*?```", "", self.source)) if is_text else []
        return POINTS_SUFFIX.sub("", headings[-1]) if headings else ""

    @property
    def is_manually_graded(self) -> bool:
        return self.points is not None and self.role != "self-check"

    @cached_property
    def functions(self) -> dict[str, list[str]]:
        """The functions and classes of an answer cell, with the names of a function's parameters."""
        if self.role != "answer" or self.kind != "code":
            return {}
        return {
            name: [parameter.arg for parameter in stub.args.args] if isinstance(stub, ast.FunctionDef) else []
            for name, stub in find_definitions(self.source).items()
        }


def get_id_prefix(path: Path, paths: Sequence[Path]) -> str:
    """Return the prefix of cell ids in the notebook `path`, which is empty if `paths` has only one notebook."""
    return f"{path.stem}:" if paths[1:] else ""


def read_cells(path: Path, prefix: str = "") -> tuple[list[CourseCell], dict[str, Any]]:
    """Return the cells and metadata of the course notebook `path`, with `prefix` prepended to cell ids."""
    try:
        notebook = json.loads(path.read_bytes())
        cells = [CourseCell.from_json(raw, index, prefix) for index, raw in enumerate(notebook["cells"])]
        metadata = notebook["metadata"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a valid nbgrader notebook: {error!r}.") from None
    if not cells:
        raise UserError(f"{path} has no cells.")
    lesson_end = next((index for index, cell in enumerate(cells) if cell.role != "lesson"), len(cells))
    if prefix:  # several notebooks cannot share one run of a lesson, so all their code is given
        lesson_end = -1
    for index, cell in enumerate(cells):
        if index > lesson_end and cell.role == "lesson" and cell.kind == "code":
            cells[index] = replace(cell, role="given")
    return cells, metadata


class Release:
    """The released notebooks of an assignment. Each item of `notebooks` is itself a single-notebook release."""

    def __init__(
        self,
        assignment_id: str,
        paths: Sequence[Path],
        earlier_manifests: Sequence[Manifest] = (),
        other_paths: Sequence[Path] = (),
        prefix: str = "",
        has_checks: bool = True,
    ) -> None:
        self.has_checks = has_checks
        self.assignment_id = assignment_id
        self.path = paths[0]
        self.prefix = prefix
        self.notebooks = [self]
        if paths[1:]:
            self.notebooks = [
                Release(assignment_id, [path], earlier_manifests, other_paths, get_id_prefix(path, paths), has_checks)
                for path in paths
            ]
            self.cells: list[CourseCell] = [cell for notebook in self.notebooks for cell in notebook.cells]
            self.metadata: dict[str, Any] = self.notebooks[0].metadata
        else:
            self.cells, self.metadata = read_cells(self.path, prefix)
        self.manifest = {hash_source(cell.source): cell.id for cell in self.cells}
        matching_manifests = [
            manifest for manifest in earlier_manifests if all(name.startswith(prefix) for name in manifest.values())
        ]
        self.manifests = [*matching_manifests, self.manifest]
        self._other_paths = other_paths
        self.lesson = [cell.source for cell in self.cells if cell.role == "lesson" and cell.kind == "code"]
        self.answers = [cell for cell in self.cells if cell.role == "answer"]
        self.questions = {cell.id: cell for cell in self.answers if cell.is_manually_graded}
        self.functions = {name: parameters for cell in self.answers for name, parameters in cell.functions.items()}
        self.points = {cell.id: cell.points for cell in self.cells if cell.points is not None}
        self.exercises = {cell.id: self.points[cell.id] for cell in self.cells if cell.role == "self-check"}

    def read_data_files(self) -> dict[str, bytes]:
        """Return the released files other than the notebooks, by relative path."""
        notebook_names = {notebook.path.name for notebook in self.notebooks}
        return {name: data for name, data in read_tree(self.path.parent).items() if name not in notebook_names}

    @cached_property
    def cells_by_graded_id(self) -> dict[str, list[CourseCell]]:
        """The cells from the heading above the first answer through the graded cell, by the graded cell's id."""
        cells_by_graded_id = {}
        cells: list[CourseCell] = []
        for cell in self.cells:
            if cell.heading and all(previous.role != "answer" for previous in cells):
                cells = []
            cells.append(cell)
            if cell.points is not None:
                cells_by_graded_id[cell.id] = cells
                cells = []
        return cells_by_graded_id

    def get_section_cell_ids(self, cell_id: str) -> set[str]:
        """Return the ids of the cells that are displayed under the graded cell `cell_id`."""
        return self._section_cell_ids[cell_id]

    @cached_property
    def _section_cell_ids(self) -> dict[str, set[str]]:
        """Partition each notebook, from its first section on, so that trial cells stay with the exercise above them."""
        sections: dict[str, set[str]] = {}
        for notebook in self.notebooks:
            cell_ids = [cell.id for cell in notebook.cells]
            starts = [cell_ids.index(cells[0].id) for cells in notebook.cells_by_graded_id.values()][:1]
            starts += [notebook._find_section_end(cell_ids.index(cell_id)) for cell_id in notebook.cells_by_graded_id]
            for index, cell_id in enumerate(notebook.cells_by_graded_id):
                sections[cell_id] = set(cell_ids[starts[index] : starts[index + 1]])
        return sections

    def _find_section_end(self, graded_index: int) -> int:
        """Return the index of the first heading after `graded_index`, or else of the next exercise's first text."""
        following_indices = range(graded_index + 1, len(self.cells))
        following_cells = enumerate(self.cells[following_indices.start :], following_indices.start)
        end = next((index for index, cell in following_cells if cell.role == "answer" or cell.points is not None), None)
        candidates = following_indices if end is None else range(following_indices.start, end + 1)
        heading_indices = [index for index in candidates if self.cells[index].heading]
        if end is None:
            return min(heading_indices, default=len(self.cells))
        markdown_indices = [index for index in candidates if self.cells[index].kind == "markdown"]
        return min(heading_indices or markdown_indices, default=following_indices.start)

    @cached_property
    def titles(self) -> dict[str, str]:
        """The Markdown title of each graded cell: the heading of its section, or else its id."""
        return {cell_id: cells[0].heading or f"`{cell_id}`" for cell_id, cells in self.cells_by_graded_id.items()}

    def get_display_name(self, cell: CourseCell) -> str:
        """Return the heading under which students see `cell`, as plain text, or else its id."""
        heading = next((cells[0].heading for cells in self.cells_by_graded_id.values() if cell in cells), "")
        return re.sub(r"[$\\`*]", "", heading) or cell.id

    @cached_property
    def other_releases(self) -> list[Release]:
        """The releases of the course's other assignments."""
        releases = []
        for path in self._other_paths:
            with suppress(UserError):
                releases.append(Release(path.parent.name, [path]))
        return releases
