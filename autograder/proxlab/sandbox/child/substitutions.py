"""Track where the sandbox deviated from a kernel, and which values that may have changed.

A statement that was substituted, or that read a tainted name, taints what it binds and the objects that it can mutate.
A call or a test cell that reads a tainted name reports the substitution, and then a deduction needs manual review.
"""

import ast
import os
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

from proxlab.cell_parser import ANY_NAME, NAMESPACE_ACCESSORS, NameGraph, Statement, expand_statement, find_read_names
from proxlab.sandbox.messages import Substitution

# A statement that only mentions a value of these types does not change it.
INERT_TYPES = (NoneType, int, float, complex, str, bytes, range, ModuleType, FunctionType, BuiltinFunctionType)
MAX_SOURCE_LENGTH = 100  # characters of a statement in a message


class SubstitutionTracker:
    """Records substitutions, and propagates their taint through the names and objects of `namespace`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.current: Substitution | None = None  # affects the running statement or call
        self.source = ""  # of the running statement
        self.tainted_names: dict[str, Substitution] = {}
        self.tainted_objects: dict[int, tuple[object, Substitution]] = {}  # the reference keeps the id in use
        self.file_substitution: Substitution | None = None
        self.graph = NameGraph()
        self.unindexed_nodes: list[ast.stmt] = []  # have run, and are added to the graph when it is next needed

    @property
    def has_taints(self) -> bool:
        return bool(self.tainted_names or self.tainted_objects)

    def begin(self, source: str = "") -> None:
        """Start a statement with this `source`, or a call."""
        self.current, self.source = None, source.strip().partition("\n")[0][:MAX_SOURCE_LENGTH]

    def record(self, reason: str) -> None:
        """Record that the running statement or call does not behave as in a kernel. `reason` is a clause about it."""
        self.current = self.current or Substitution(reason, self.source)

    def record_shell_command(self) -> None:
        """Record a command that was not run. It may have changed any file in the working directory."""
        self.record("is a shell command, which grading does not run")
        if not self.file_substitution:
            self.file_substitution = self.current
            sys.addaudithook(self._record_opened_file)

    def record_reads(self, names: Iterable[str]) -> None:
        """Make the running statement or call depend on the substitutions that taint `names`."""
        for name in names:
            self.current = self.current or self._find_taint(name)

    def finish_statement(self, node: ast.stmt, is_complete: bool) -> None:
        """Propagate taint through `node`, which has run, to its end if `is_complete`."""
        self.unindexed_nodes.append(node)
        if self.current:
            self.taint(expand_statement(node))
        elif is_complete and self.has_taints and isinstance(node, ast.Assign | ast.FunctionDef | ast.Import):
            for name in expand_statement(node)[0].bound_names - {ANY_NAME}:
                self.tainted_names.pop(name, None)

    def taint(self, statements: list[Statement]) -> None:
        """Taint all that `statements` may bind or mutate, themselves or through the functions that they name."""
        assert self.current
        while self.unindexed_nodes:
            self.graph.add_statements(expand_statement(self.unindexed_nodes.pop()))
        actions = [statement for statement in statements if not statement.is_definition]
        reachable = self.graph.find_dependencies(name for statement in actions for name in statement.read_names)
        functions = [
            binder for name in reachable for binder in self.graph.binders.get(name, []) if binder.is_definition
        ]
        names = {name for statement in statements for name in statement.bound_names} | reachable & {ANY_NAME}
        names.update(*(_find_assigned_globals(statement.node) for statement in actions + functions if statement.node))
        for name in names:
            self.tainted_names.setdefault(name, self.current)
        for value in map(self.namespace.get, reachable):
            if _is_mutable(value):
                self.tainted_objects.setdefault(id(value), (value, self.current))

    def _find_taint(self, name: str) -> Substitution | None:
        """Return a substitution that taints `name` or its value, or None."""
        if name in NAMESPACE_ACCESSORS:
            substitutions = [*self.tainted_names.values(), *(taint for _, taint in self.tainted_objects.values())]
            return next(iter(substitutions), None)
        _, by_object = self.tainted_objects.get(id(self.namespace.get(name)), (None, None))
        return self.tainted_names.get(name) or by_object or self.tainted_names.get(ANY_NAME)

    def _record_opened_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Handle an audit `event`: opening a file in the home directory depends on the skipped shell command."""
        is_path = event == "open" and isinstance(arguments[0], str | os.PathLike)
        if is_path and os.path.abspath(os.fsdecode(arguments[0])).startswith(os.environ.get("HOME", "/")):
            self.current = self.current or self.file_substitution


def _is_mutable(value: object) -> bool:
    """Return whether code that mentions `value` may change it. Of classes, only the notebook's own count."""
    value_type = value if issubclass(type(value), type) else type(value)
    module_name = str(value_type.__module__)
    if value_type is value:
        return module_name == "__main__"
    return not issubclass(type(value), INERT_TYPES) and module_name not in ("typing", "types", "collections.abc")


def _find_assigned_globals(node: ast.stmt) -> set[str]:
    """Return the names that `node` declares global, or whose attribute it assigns, at any depth."""
    names: set[str] = set()
    for child in ast.walk(node):
        if isinstance(child, ast.Global):
            names.update(child.names)
        elif isinstance(child, ast.Attribute) and isinstance(child.ctx, ast.Store):
            names |= find_read_names(child.value) & find_read_names(node)
    return names
