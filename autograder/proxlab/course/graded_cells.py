"""Distinguish nbgrader test cells from self-check cells, which have a check file."""

import ast
import re
from pathlib import Path

from proxlab.cell_parser import find_definitions, parse_cell
from proxlab.course.directory import Course
from proxlab.course.release import CourseCell, Release
from proxlab.exceptions import UserError
from proxlab.filesystem import is_ignored_name

GUARD_CONDITION = "os.environ.get('NBGRADER_EXECUTION') != 'autograde'"
HIDDEN_REGION = re.compile(r"BEGIN HIDDEN TESTS.*\n((?:.*\n)*?).*END HIDDEN TESTS")
SELF_CHECK_FUNCTION = "run_self_check"
GENERATED_CALL = re.compile(rf"^{SELF_CHECK_FUNCTION}\(", re.MULTILINE)
CHECK_DEFINITION = re.compile(rb"^\s*def test", re.MULTILINE)
AUTOTEST = re.compile(r"^\s*###\s*(HASHED\s+)?AUTOTEST", re.MULTILINE)


def get_check_path(course: Course, assignment_id: str, cell: CourseCell) -> Path:
    return course.checks_directory / assignment_id / f"test_{cell.label}.py"


def find_unused_check_files(course: Course, release: Release) -> list[Path]:
    """Return the files with checks that belong to no graded cell of `release`, as after an exercise was dropped."""
    used_paths = {
        get_check_path(course, release.assignment_id, cell) for cell in release.cells if cell.role == "self-check"
    }
    paths = sorted((course.checks_directory / release.assignment_id).rglob("*.py"))
    return [
        path
        for path in paths
        if path not in used_paths
        and not any(map(is_ignored_name, path.relative_to(course.checks_directory).parts))
        and CHECK_DEFINITION.search(path.read_bytes())
    ]


def format_generated_call(label: str) -> str:
    """Return the line that runs the generated self-check of the cell `label`."""
    return f'{SELF_CHECK_FUNCTION}("{label}")'


def has_generated_call(source: str) -> bool:
    return bool(GENERATED_CALL.search(source))


def has_code(source: str) -> bool:
    """Return whether `source` has more than comments and whitespace."""
    return bool(re.sub("#.*", "", source).strip())


def require_current_checks(course: Course, assignment_id: str) -> None:
    """Refuse checks that take the fixture `student`, which proxlab no longer provides."""
    for path in sorted((course.checks_directory / assignment_id).glob("test_*.py")):
        functions = find_definitions(path.read_text("utf-8", errors="replace")).values()
        checks = [node for node in functions if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
        if any(parameter.arg == "student" for check in checks for parameter in check.args.args):
            raise UserError(
                f'{path.name} takes the fixture `student`, which has been removed. Follow "Replace checks that take '
                "`student`\" in proxlab's CHANGELOG.md. Stored grades still export."
            )


def require_check_files(course: Course, release: Release) -> None:
    """Refuse each graded cell of `release` that has neither a check file nor tests of its own."""
    test_cells = read_test_cells(course, release)
    messages = []
    for cell in release.cells:
        path = get_check_path(course, release.assignment_id, cell)
        if cell.role == "self-check" and cell.id not in test_cells and not path.exists():
            messages.append(
                f"The exercise '{cell.id}' has no checks in {path.name}. "
                "Create that file, or delete the exercise's cells."
            )
    if messages:
        raise UserError("\n".join(messages))


def read_test_cells(course: Course, release: Release) -> dict[str, str]:
    """Return the source, with hidden tests, of each graded cell in `release` that has no check file."""
    sources = {cell.id: cell.source for cell in course.read_cells("source", release.assignment_id)}
    graded_cells = [cell for cell in release.cells if cell.role == "self-check"]
    test_sources = {}
    for cell in graded_cells:
        check_path = get_check_path(course, release.assignment_id, cell)
        source = sources.get(cell.id)
        if check_path.exists() and [other_cell.label for other_cell in graded_cells].count(cell.label) > 1:
            raise UserError(
                f"Several notebooks have a cell '{cell.label}', so {check_path.name} is ambiguous. Rename one."
            )
        hidden_statements = _parse_hidden_statements(source or "")
        is_empty = release.has_checks and source is not None and not has_code(source)
        needs_checks = is_empty or has_generated_call(cell.source) or any(map(_is_guard, hidden_statements))
        has_hidden_tests = not all(_is_guard(node) or isinstance(node, ast.Import) for node in hidden_statements)
        if check_path.exists() and has_hidden_tests:
            raise UserError(f"'{cell.id}' has both hidden tests and {check_path.name}. Move the tests into that file.")
        if check_path.exists() or needs_checks:
            continue
        if source is None:
            raise UserError(
                f"The cell '{cell.id}' is no longer in source/. Run `proxlab build {release.assignment_id}`."
            )
        if AUTOTEST.search(source):
            raise UserError(f"The cell '{cell.id}' uses AUTOTEST, which proxlab cannot run. Write its tests out.")
        test_sources[cell.id] = source
    if test_sources and (unused_paths := find_unused_check_files(course, release)):
        cell_id = next(iter(test_sources))
        raise UserError(
            f"{unused_paths[0].name} matches no graded cell, while '{cell_id}' has no check file. Rename it to "
            f"test_{cell_id.rpartition(':')[2]}.py if it holds that cell's checks. Otherwise delete it."
        )
    return test_sources


def _parse_hidden_statements(source: str) -> list[ast.stmt | None]:
    """Return the top-level statements in the hidden regions of `source`, with None for code that does not parse."""
    return [statement.node for region in HIDDEN_REGION.findall(source) for statement in parse_cell(region)]


def _is_guard(node: ast.stmt | None) -> bool:
    """Return whether `node` is the assertion that makes a self-check fail under stock `nbgrader autograde`."""
    return isinstance(node, ast.Assert) and ast.unparse(node.test) == GUARD_CONDITION
