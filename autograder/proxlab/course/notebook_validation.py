"""Find the errors of a source notebook that need neither nbgrader nor a run of its code."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from traitlets.config import Config

from proxlab.cell_parser import parse_cell
from proxlab.course.leaks import REGIONS
from proxlab.course.release import CourseCell


class CellSchema(Struct):
    cell_type: Literal["code", "markdown", "raw"]
    metadata: dict[str, Any]
    source: str | list[str]


class NotebookSchema(Struct):
    cells: list[CellSchema]
    metadata: dict[str, Any]
    nbformat: Literal[4]
    nbformat_minor: int


class MetadataSchema(Struct, forbid_unknown_fields=True):
    """Version 3 of nbgrader's cell metadata."""

    schema_version: int
    grade: bool = False
    solution: bool = False
    locked: bool = False
    task: bool = False
    grade_id: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]*$")] = ""
    points: Annotated[float, Meta(ge=0)] | None = None
    checksum: str = ""
    cell_type: str = ""


def find_format_errors(path: Path) -> Iterator[str]:
    """Yield a message for each violation of the notebook format, or of nbgrader's, in the file `path`."""
    try:
        notebook = msgspec.json.decode(path.read_bytes(), type=NotebookSchema)
    except (OSError, ValueError) as error:
        yield f"{path} is not a valid nbgrader notebook: {error}. Repair the file, or restore it from a backup."
        return
    grade_ids = []
    for number, cell in enumerate(notebook.cells, 1):
        if not (raw_metadata := cell.metadata.get("nbgrader")):
            continue
        if isinstance(raw_metadata, dict) and raw_metadata.get("schema_version", 0) in (0, 1, 2):
            yield f"{path.name} has the metadata of an older nbgrader. Run `nbgrader update {path}`."
            return
        location = f"In {path.name}, cell {number}"
        try:
            metadata = msgspec.convert(raw_metadata, MetadataSchema, strict=False)
        except msgspec.ValidationError as error:
            yield f"{location} has invalid nbgrader metadata: {error}. Correct it in the Create Assignment panel."
            continue
        if metadata.grade or metadata.solution or metadata.locked:
            grade_ids.append(metadata.grade_id)
            if not metadata.grade_id:
                yield f"{location} has no nbgrader id. Give it one in the Create Assignment panel."
        if (metadata.grade or metadata.task) and metadata.points is None:
            yield f"{location} ('{metadata.grade_id}') has no points. Enter them in the Create Assignment panel."
        if cell.cell_type == "markdown" and not metadata.task and metadata.grade != metadata.solution:
            yield f"{location} ('{metadata.grade_id}') is Markdown. Make it a code cell, or a manually graded answer."
    for grade_id, count in Counter(filter(None, grade_ids)).items():
        if count > 1:
            yield f"In {path.name}, {count} cells have the id '{grade_id}'. Give each its own id, or delete the copy."


def find_marker_errors(cell: CourseCell, config: Config) -> Iterator[str]:
    """Yield a message for each region of `cell` whose markers do not pair up, or that its type does not allow."""
    for region in REGIONS:
        markers = re.findall(rf"(?m)^.*?(BEGIN|END) {region}", cell.source)
        if markers != ["BEGIN", "END"] * (len(markers) // 2):
            yield (
                f"The cell '{cell.id}' has unpaired markers. "
                f"Follow each line with BEGIN {region} by exactly one with END {region}."
            )
    allows_solution = cell.role == "answer" or not config.ClearSolutions.get("enforce_metadata", True)
    if "BEGIN SOLUTION" in cell.source and not allows_solution:
        yield f"The cell '{cell.id}' has a solution region. Make it an answer cell, or remove the markers."
    allows_hidden_tests = cell.points is not None or not config.ClearHiddenTests.get("enforce_metadata", True)
    if "BEGIN HIDDEN TESTS" in cell.source and not allows_hidden_tests:
        yield f"The cell '{cell.id}' has hidden tests. Make it an Autograder tests cell, or remove them."


def find_syntax_errors(cell: CourseCell) -> Iterator[str]:
    """Yield a message if IPython cannot parse the code `cell`."""
    if cell.kind == "code" and not all(statement.node for statement in parse_cell(cell.source)):
        try:
            ast.parse(re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", cell.source), "<cell>")
        except SyntaxError as error:
            yield f"The cell '{cell.id}' has a syntax error: {error.msg}. Correct its line {error.lineno}."
