"""Test that each layer of the package imports only from lower layers."""

import ast

from tests.tools import ROOT

PACKAGE = ROOT / "autograder/proxlab"
LAYERS = """
    exceptions status garbage_collection filesystem transaction cell_parser plain_values outputs models course updating
    submissions sandbox checking self_checks engine worker_process authoring gradebook reports lms manual_grading
    commands platforms cli __main__ __init__
""".split()  # noqa: SIM905


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_module_imports_from_higher_layer():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        layer_index = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        internal_names = [name for name in iter_imported_names(path) if name.startswith("proxlab.")]
        violations += [(path, name) for name in internal_names if LAYERS.index(name.split(".")[1]) > layer_index]
    assert violations == []
