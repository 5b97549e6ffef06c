"""Adds the cells of the generated self-checks to a notebook."""

import ast
from functools import cache
from pathlib import Path

import nbformat
from nbgrader.utils import compute_checksum

import proxlab
from proxlab.cell_parser import classify_defined_names, parse_cell
from proxlab.course.directory import Course
from proxlab.course.graded_cells import format_generated_call, get_check_path, has_code, has_generated_call
from proxlab.course.release import Release
from proxlab.self_checks.generator import compress_text

RUNTIME_CELL_ID = "self_check_runtime"
# The modules that run in a notebook, in dependency order. They must work on Python 3.11 with NumPy and SciPy alone.
RUNTIME_MODULES = (
    "plain_values.py",
    "checking/literals.py",
    "checking/tables.py",
    "checking/comparison.py",
    "checking/result_parser.py",
    "self_checks/probes.py",
    "self_checks/execution.py",
    "self_checks/runtime.py",
)
# Colab shows the title in place of the code.
RUNTIME_CELL = """\
# @title Run this cell to load the self-checks. It is generated, and you need not read it.
def load_self_checks(runtime, payloads):
    import base64, sys, types, zlib

    module = sys.modules["self_check_runtime"] = types.ModuleType("self_check_runtime")
    exec(zlib.decompress(base64.b64decode(runtime)), vars(module))
    return module.SelfChecks(globals(), payloads)


_self_checks = load_self_checks({runtime!r}, {payloads!r})
run_self_check = _self_checks.run_self_check"""
HELPER_LINE = "\nself_check = _self_checks.self_check"
FOLDED_METADATA = {"jupyter": {"source_hidden": True}, "cellView": "form"}  # JupyterLab and VS Code, and Colab
READ_ONLY_METADATA = {"grade": False, "locked": True, "schema_version": 3, "solution": False, "task": False}


def insert_self_checks(course: Course, assignment_id: str) -> None:
    """Add the runtime, and a call of each self-check, to the source of `assignment_id` in the draft `course`."""
    for path in course.list_notebooks("source", assignment_id):
        notebook, release = nbformat.read(path, 4), Release(assignment_id, [path])
        checked_indexes = [
            index
            for index, cell in enumerate(release.cells)
            if cell.role == "self-check" and get_check_path(course, assignment_id, cell).exists()
        ]
        if not checked_indexes or any(cell.label == RUNTIME_CELL_ID for cell in release.cells):
            continue
        for index in checked_indexes:
            cell = notebook.cells[index]
            if not has_generated_call(cell.source):
                own_code = cell.source if has_code(cell.source) else ""
                cell.source = f"{format_generated_call(release.cells[index].label)}\n\n{own_code}".rstrip()
        sources = [cell.source for cell in release.cells if cell.kind == "code"]
        uses_helper = any("self_check" in statement.read_names for text in sources for statement in parse_cell(text))
        defines_helper = any("self_check" in classify_defined_names(text) for text in sources)
        source = RUNTIME_CELL.format(runtime=compress_text(bundle_runtime()), payloads={})
        metadata = FOLDED_METADATA | {"nbgrader": READ_ONLY_METADATA | {"grade_id": RUNTIME_CELL_ID}}
        runtime_cell = nbformat.v4.new_code_cell(
            source + HELPER_LINE * (uses_helper and not defines_helper), id=RUNTIME_CELL_ID, metadata=metadata
        )
        if notebook.nbformat_minor < 5:
            del runtime_cell["id"]
        first_section = next(iter(release.cells_by_graded_id.values()))
        notebook.cells.insert(release.cells.index(first_section[0]), runtime_cell)
        nbformat.write(notebook, path)


def insert_payloads(path: Path, payloads: dict[str, str]) -> None:
    """Put those of `payloads`, by exercise id, that the generated notebook `path` calls into its runtime cell."""
    notebook = nbformat.read(path, 4)
    cells = {cell.metadata.get("nbgrader", {}).get("grade_id"): cell for cell in notebook.cells}
    if cell := cells.get(RUNTIME_CELL_ID):
        own_payloads = {name: payload for name, payload in payloads.items() if name in cells}
        cell.source = cell.source.replace(", {})\n", f", {own_payloads!r})\n")
        if "checksum" in cell.metadata.nbgrader:
            cell.metadata.nbgrader.checksum = compute_checksum(cell)
        nbformat.write(notebook, path)


@cache
def bundle_runtime() -> str:
    """Return RUNTIME_MODULES as the source of one module, without their imports of each other."""
    statements = [
        statement
        for name in RUNTIME_MODULES
        for statement in ast.parse((Path(proxlab.__file__).parent / name).read_bytes()).body
        if not (isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(("proxlab", "__future__")))
    ]
    return "from __future__ import annotations\n" + ast.unparse(ast.Module(statements, []))
