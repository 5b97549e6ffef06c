"""Fingerprints of a student's answers that ignore comments, formatting and the student's own names."""

import ast
import re
from collections.abc import Iterator

from proxlab.cell_parser import (
    COMPREHENSION_NODES,
    DEFINITION_NODES,
    FUNCTION_NODES,
    Statement,
    find_bound_names,
    is_stub,
    parse_cell,
)
from proxlab.course.release import Release
from proxlab.filesystem import compute_digest
from proxlab.models import Cell, Fingerprint

IGNORED_FIELDS = frozenset({"ctx", "annotation", "returns", "type_comment", "type_params", "kind"})
TOKENS_PER_WORD = 6  # independent sentences agree much less often than independent code
Scope = dict[str, int | None]  # the number of each name that the scope binds, once it has occurred


def compute_fingerprints(cells: list[Cell], release: Release) -> dict[str, Fingerprint]:
    """Return the fingerprints of the answers in `cells`: each function by name, and any other answer by cell id."""
    student_cells = [cell for cell in cells if cell.origin != "course"]
    statements = _parse_statements(student_cells)
    definitions = {name: statement for statement in statements for name in statement.bound_names}
    helpers = {name: statement for name, statement in definitions.items() if name not in release.functions}
    tokens = {}
    for name in release.functions.keys() & definitions.keys():
        tokens[name] = Tokenizer(helpers).list_tokens([definitions[name]])
    for answer in (answer for answer in release.answers if not answer.functions):
        answer_cells = [cell for cell in student_cells if cell.cell_id == answer.id]
        if answer.kind == "code":
            tokens[answer.id] = Tokenizer({}).list_tokens(_parse_statements(answer_cells), renames_globals=True)
        else:
            text = re.sub(r"(?s)<!--.*?-->", "", " ".join(cell.source for cell in answer_cells))
            tokens[answer.id] = re.findall(r"\w+", text.casefold()) * TOKENS_PER_WORD
    return {
        key: Fingerprint(compute_digest(tokens[key])[:16], len(tokens[key])) for key in sorted(tokens) if tokens[key]
    }


def _parse_statements(cells: list[Cell]) -> list[Statement]:
    """Return the statements of the code in `cells`, except imports and stubs."""
    return [
        statement
        for cell in cells
        if cell.kind == "code"
        for statement in parse_cell(cell.source)
        if statement.node
        and not isinstance(statement.node, ast.Import | ast.ImportFrom)
        and not is_stub(statement.node)
    ]


class Tokenizer:
    """Lists the syntax of statements, with each name of the student's replaced by its order of appearance.

    The statements that define the `helpers` which they use, directly or not, are appended.
    """

    def __init__(self, helpers: dict[str, Statement]) -> None:
        self.helpers = helpers
        self.name_count = 0
        self.pending: list[Statement] = []

    def list_tokens(self, statements: list[Statement], renames_globals: bool = False) -> list[str]:
        """Return the tokens of `statements`. With `renames_globals`, the names that they bind are numbered too."""
        bound_names = [name for statement in statements for name in statement.bound_names] if renames_globals else []
        self.pending = list(statements)
        global_scope = Scope.fromkeys([*self.helpers, *bound_names])
        try:
            return [token for statement in self.pending for token in self._visit_node(statement.node, [global_scope])]
        except RecursionError:
            return []

    def _visit_node(self, node: object, scopes: list[Scope]) -> Iterator[str]:
        if isinstance(node, list):
            for item in node:
                yield from self._visit_node(item, scopes)
        elif isinstance(node, ast.Name):
            yield self._normalize_name(node.id, scopes)
        elif isinstance(node, ast.arg):
            yield self._normalize_name(node.arg, scopes)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            yield from (self._normalize_name(name, scopes) for name in node.names)
        elif isinstance(node, ast.Constant):
            yield hex(node.value) if isinstance(node.value, int) else repr(node.value)  # repr refuses huge integers
        elif isinstance(node, ast.AnnAssign):
            yield from self._visit_node(node.value and ast.Assign([node.target], node.value), scopes)
        elif isinstance(node, ast.AST) and not _is_noop(node):
            yield from self._visit_fields(node, scopes)
        elif isinstance(node, str):
            yield node

    def _visit_fields(self, node: ast.AST, scopes: list[Scope]) -> Iterator[str]:
        yield type(node).__name__
        is_named = isinstance(node, (*DEFINITION_NODES, ast.ExceptHandler))
        if isinstance(node, DEFINITION_NODES):
            yield self._normalize_name(node.name, scopes)
        local_names = _find_local_names(node)
        inner_scopes = [*scopes, Scope.fromkeys(local_names)] if local_names else scopes
        for field, value in ast.iter_fields(node):
            if field not in IGNORED_FIELDS and not (is_named and field == "name"):
                yield from self._visit_node(value, inner_scopes)
                if field == "body" and isinstance(value, list):
                    yield "end"

    def _normalize_name(self, name: str, scopes: list[Scope]) -> str:
        """Return the number of `name` in the innermost of `scopes` that binds it, or else `name` itself."""
        scope = next((scope for scope in reversed(scopes) if name in scope), None)
        if scope is None:
            return name
        if scope[name] is None:
            scope[name] = self.name_count
            self.name_count += 1
            if scope is scopes[0] and name in self.helpers:
                self.pending.append(self.helpers[name])
        return f"${scope[name]}"


def _find_local_names(node: ast.AST) -> set[str]:
    """Return the names that `node` binds in a scope of its own."""
    if isinstance(node, COMPREHENSION_NODES):
        return {name for generator in node.generators for name in find_bound_names(generator.target)}
    if isinstance(node, ast.ExceptHandler) and node.name:
        return {node.name}
    if not isinstance(node, FUNCTION_NODES):
        return set()
    body = node.body if isinstance(node.body, list) else [node.body]
    parameters = {child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)}
    outer_names = {name for child in body if isinstance(child, ast.Global | ast.Nonlocal) for name in child.names}
    return parameters | {name for child in body for name in find_bound_names(child)} - outer_names


def _is_noop(node: ast.AST) -> bool:
    """Return whether `node` is a docstring, `pass` or a print, none of which changes a result."""
    match node:
        case ast.Pass() | ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
            return True
    return False
