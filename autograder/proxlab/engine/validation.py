"""Validate an assignment without running its code. This module must not import nbgrader, which takes over a second."""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from proxlab.cell_parser import ANY_NAME, extract_sources, find_read_names, parse_cell
from proxlab.checking.mistakes import list_mutations, read_mistake_lists
from proxlab.course.answers import read_reference_answers
from proxlab.course.config import CONFIG_FILE
from proxlab.course.directory import Course
from proxlab.course.graded_cells import (
    find_unused_check_files,
    get_check_path,
    require_check_files,
    require_current_checks,
)
from proxlab.course.leaks import find_source_leaks
from proxlab.course.mark_scheme import compute_rubric_scale, sum_guide
from proxlab.course.notebook_validation import find_format_errors, find_marker_errors, find_syntax_errors
from proxlab.course.release import CourseCell, Release, read_cells
from proxlab.course.stated_points import PointsCorrector
from proxlab.exceptions import UserError
from proxlab.filesystem import walk_files


@dataclass
class Validation:
    """The outcome of `validate_assignment`."""

    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    corrections: dict[str, dict[int, str]] = field(default_factory=dict)  # Markdown by notebook name and cell index
    input_digest: str = ""  # of the files that were validated


def validate_assignment(course: Course, assignment_id: str) -> Validation:
    """Return the authoring errors of `assignment_id`, and the corrections that the points in its prose need."""
    validation = Validation()
    problems = validation.problems
    try:
        paths = course.list_notebooks("source", assignment_id)
        problems += _find_check_file_errors(course, assignment_id)
        format_errors = [
            error for path in [*course.included_notebooks.values(), *paths] for error in find_format_errors(path)
        ]
        problems += format_errors
        try:
            cells = course.read_cells("source", assignment_id)
        except UserError:
            if format_errors:
                return validation
            raise
        release = Release(assignment_id, paths, has_checks=(course.checks_directory / assignment_id).is_dir())
        marker_errors = [error for cell in cells for error in find_marker_errors(cell, course.config)]
        problems += marker_errors or find_source_leaks(course, assignment_id)
        _correct_points(course, release, validation)
        if release.has_checks:
            _validate_exercises(course, release, cells, validation)
        require_check_files(course, release)
    except UserError as error:
        problems.append(str(error))
    validation.problems = list(dict.fromkeys(problems))
    return validation


def create_build_error(assignment_id: str, problems: list[str]) -> UserError:
    return UserError("\n".join([f"'{assignment_id}' was not built, and nothing was replaced.", *problems]))


def _correct_points(course: Course, release: Release, validation: Validation) -> None:
    """Add to `validation` the corrections of the prose of `release`, and the contradictions that have none."""
    included_cells = {name: read_cells(path)[0] for name, path in course.included_notebooks.items()}
    header, footer = included_cells.get("header", []), included_cells.get("footer", [])
    total = sum(cell.points or 0 for cell in course.read_cells("source", release.assignment_id))
    for notebook in release.notebooks:
        corrector = PointsCorrector([*header, *notebook.cells, *footer], total)
        sources = {index - len(header): text for index, text in corrector.sources.items()}
        if any(index not in range(len(notebook.cells)) for index in sources):
            validation.problems.append("The header or footer states points that the cells contradict. Remove them.")
        validation.corrections[notebook.path.name] = sources
        # An nbgrader course may give points in prose for work that is marked elsewhere.
        messages = validation.problems if release.has_checks else validation.notices
        messages.extend(corrector.contradictions)
        validation.notices += corrector.changes
    for heading_cell, cell in ((cells[0], cells[-1]) for cells in release.cells_by_graded_id.values()):
        if (scale := compute_rubric_scale(cell, heading_cell)) != 1:
            validation.notices.append(f"The rubric of '{cell.id}' is scaled by {scale:g}, to {cell.points:g} points.")
        elif cell.is_manually_graded and round(sum_guide(cell), 4) not in (0, cell.points):
            validation.notices.append(
                f"The rubric of '{cell.id}' sums to {sum_guide(cell):g} of {cell.points:g} points."
            )


def _validate_exercises(course: Course, release: Release, cells: list[CourseCell], validation: Validation) -> None:
    """Add to `validation` what is wrong between the source `cells` of `release` and its check files."""
    problems, assignment_id = validation.problems, release.assignment_id
    if course.settings.seed is None:
        problems.append(f"Checks need c.Proxlab.seed in {CONFIG_FILE}. Run `proxlab init .` to add one.")
    runnable_cells = [cell for cell in cells if "raises-exception" not in cell.raw["metadata"].get("tags", [])]
    problems += [error for cell in runnable_cells for error in find_syntax_errors(cell)]
    answers = read_reference_answers(course, assignment_id)
    code_answers = [answers[cell.id] for cell in release.answers if cell.kind == "code" and not cell.is_manually_graded]
    sources: dict[str, str | None] = {}
    for answer in code_answers:
        is_parsable = all(statement.node for statement in parse_cell(answer))
        sources |= {name: source if is_parsable else None for name, source in extract_sources(answer).items()}
    for cell in release.cells:
        if cell.role == "self-check" and (path := get_check_path(course, assignment_id, cell)).exists():
            problems += _find_mistake_errors(path.with_name(f"{cell.label}.toml"), sources)
    for path in find_unused_check_files(course, release):
        label = path.stem.removeprefix("test_")
        if any(cell.label == f"{label}_answer" for cell in release.answers):
            problems.append(
                f"{path.name} matches no graded cell, but '{label}_answer' remains. "
                f"Add a self-check cell with the id '{label}', or delete the answer cell to drop the exercise."
            )
        problems += _find_dropped_uses(path, cells)
        validation.notices.append(f"{path.name} is unused, since '{assignment_id}' has no graded cell '{label}'.")


def _find_dropped_uses(check_path: Path, cells: list[CourseCell]) -> Iterator[str]:
    """Yield a message for each of `cells` that reads a name which the unused `check_path` tests and no cell binds."""
    statements = [(cell, statement) for cell in cells if cell.kind == "code" for statement in parse_cell(cell.source)]
    bound_names = set(dir(builtins)).union(*(statement.bound_names for _, statement in statements))
    if ANY_NAME in bound_names:
        return
    call_lines = re.findall(r"""Call\(\s*f?(["'])(.*?)\1""", check_path.read_text("utf-8", errors="replace"))
    dropped_names = {name for _, line in call_lines for name in re.findall(r"(?<![.\w])(\w+)\(", line)} - bound_names
    for cell, statement in statements:
        for name in sorted(statement.read_names & dropped_names):
            remedy = "Delete that cell too" if cell.role == "given" else "Rewrite it without that function"
            yield (
                f"The cell '{cell.id}' uses `{name}`, which was dropped with its exercise. "
                f"{remedy}, or define `{name}` in a read-only cell above it."
            )


def _find_mistake_errors(path: Path, sources: dict[str, str | None]) -> Iterator[str]:
    """Yield the errors in the lists of mistakes at `path`. `sources` has None for an answer that does not parse."""
    try:
        mistake_lists = read_mistake_lists(path)
    except UserError as error:
        yield f'{error}. Correct it, following "List the mistakes" in docs/authoring.md.'
        return
    for function, mistake_list in mistake_lists.items():
        if function not in sources:
            yield (
                f"{path.name} lists mistakes of '{function}', which no answer cell defines. "
                "Use the function's name in the names of its tables, or delete them."
            )
        elif source := sources[function]:
            try:
                list_mutations(mistake_list, source, path)
            except UserError as error:
                yield f"{error}\nChange such an edit to match `{function}` as it is now, or delete it."


def _find_check_file_errors(course: Course, assignment_id: str) -> Iterator[str]:
    """Yield the syntax errors in the Python files of the checks, and the errors in the signatures of the checks."""
    directory = course.checks_directory / assignment_id
    if not directory.is_dir():
        return
    try:
        require_current_checks(course, assignment_id)
    except UserError as error:
        yield str(error)
        return
    for path in [*walk_files(course.checks_directory, depth=0), *walk_files(directory)]:
        if path.suffix != ".py":
            continue
        try:
            module = ast.parse(path.read_bytes(), "<cell>")
        except SyntaxError as error:
            yield f"{path.name} has a syntax error: {error.msg}. Correct its line {error.lineno}."
            continue
        for node in module.body if path.name.startswith("test_") else []:
            if not isinstance(node, ast.FunctionDef):
                continue
            location = f"The check {path.name}::{node.name}"
            has_points = any("points" in find_read_names(decorator) for decorator in node.decorator_list)
            if has_points and not node.name.startswith("test"):
                yield f"{location} would never run. Start its name with `test_`."
            elif node.name.startswith("test") and not node.decorator_list:
                yield f"{location} has no @points. Add a line such as `@points(1)` above it."
            elif has_points and not node.args.args:
                yield f"{location} does not take the fixture `answer`. Add that parameter."
