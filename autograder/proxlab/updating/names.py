"""Find the names that a merge without overlapping edits leaves undefined, as when the shipped code renames a helper."""

import ast
import builtins
import symtable
from contextlib import suppress


def find_bound_names(sources: list[str]) -> set[str]:
    """Return the global names that `sources` define. A source that is not valid Python is ignored."""
    return {
        symbol.get_name()
        for table in _build_tables(sources)
        for symbol in table.get_symbols()
        if symbol.is_assigned() or symbol.is_imported()
    }


def find_undefined_names(sources: list[str]) -> set[str]:
    """Return the global names that `sources`, which share one namespace, read and never define."""
    tables = _build_tables(sources)
    names = set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names - find_bound_names(sources) - set(dir(builtins))


def find_broken_imports(source: str, modules: dict[str, str]) -> set[str]:
    """Return the names that `source` imports from one of `modules`, a source by module name, which lacks them."""
    with suppress(SyntaxError):
        return {
            name
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.ImportFrom) and node.module in modules
            for name in {alias.name for alias in node.names} - find_bound_names([modules[node.module]]) - {"*"}
        }
    return set()


def _build_tables(sources: list[str]) -> list[symtable.SymbolTable]:
    tables = []
    for source in sources:
        with suppress(SyntaxError):
            tables.append(symtable.symtable(source, "<merge>", "exec"))
    return tables
