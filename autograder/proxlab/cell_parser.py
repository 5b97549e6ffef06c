"""Parse notebook cells, and find the global names that each statement binds and reads.

These names are read from the text, so they are approximate. They choose what the grader tries and where an answer is
shown, and never decide a deduction.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal

ANY_NAME = "*"  # stands for the names that `import *`, %run and an unknown cell magic may bind
NAMESPACE_ACCESSORS = frozenset({"globals", "vars", "eval", "exec"})  # reach global names without naming them
FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
COMPREHENSION_NODES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
WRAPPING_MAGICS = ("time", "timeit", "prun", "capture")  # their argument or body is Python
IMPORTING_MAGICS = ("run", "store", "load")
SHELL_MAGICS = ("bash", "sh", "script", "writefile")
MAGIC_OPTIONS = re.compile(r"\s*(-\w+( +\d+)? +)*")
LEADING_BLANK_LINES = re.compile(r"\A\s*\n")  # IPython does not count them
IPYTHON_SYNTAX = re.compile(r"^[ \t]*(?:%|!(?!\[)|\?|>>>|In \[)|= *[%!]|^[ \t]*[\w.*]+\?+[ \t]*$|\A[ \t]", re.MULTILINE)
DEFINITION_START = re.compile(r"^(?:(?:def|class) +(?P<function>\w+) *[(:]|(?P<value>\w+) *=)", re.MULTILINE)
STATEMENT_START = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#)\]}]")
MAX_SOURCE_LENGTH = 500_000  # characters; longer code is not parsed
MAX_TRANSFORM_LENGTH = 2_000_000  # characters in all passes: IPython tokenizes a cell again after each magic
MAX_STATEMENT_STARTS = 50  # unindented lines that one statement may span

DefinitionKind = Literal["function", "stub", "value"]

warnings.filterwarnings("ignore", module="<cell>")  # the parser's warnings about a student's text


@dataclass(frozen=True)
class Statement:
    """A top-level statement. `node` is None for code that is not Python or does not parse."""

    bound_names: set[str]
    read_names: set[str]  # now, or when a function that it defines is called
    node: ast.stmt | None = None

    @property
    def is_definition(self) -> bool:
        """True for an import, and for a function or class without decorators."""
        if isinstance(self.node, DEFINITION_NODES):
            return not self.node.decorator_list
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def line(self) -> int:
        return self.node.lineno if self.node else 0

    def may_bind(self, names: set[str]) -> bool:
        """Return whether the statement may bind one of `names`. Either side may hold ANY_NAME."""
        if ANY_NAME in names:
            return bool(self.bound_names)
        return ANY_NAME in self.bound_names or not self.bound_names.isdisjoint(names)


@lru_cache(maxsize=512)
def parse_cell(source: str) -> list[Statement]:
    """Return the statements that IPython runs for `source`, or one statement without a node if it does not parse."""
    try:
        nodes = _parse_ipython(LEADING_BLANK_LINES.sub("", source))
        return [statement for node in nodes for statement in expand_statement(node)]
    except SyntaxError, RecursionError:
        words = set(re.findall(r"\w+", source))
        return [Statement(words, words)]


def expand_statement(node: ast.stmt) -> list[Statement]:
    """Describe `node`, which IPython has transformed. A magic that wraps Python gives the statements inside it."""
    bound_names, read_names = find_bound_names(node), find_read_names(node)
    for call in ast.walk(node) if "get_ipython" in read_names else ():
        match call:
            case ast.Call(ast.Attribute(attr="run_cell_magic"), [ast.Constant(name), _, ast.Constant(str(body))]):
                if name in WRAPPING_MAGICS:
                    return _parse_magic_body(body, node.lineno)
                bound_names |= set() if name in SHELL_MAGICS else {ANY_NAME}
            case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant(name), ast.Constant(str(line))]):
                if name in IMPORTING_MAGICS:
                    bound_names.add(ANY_NAME)
                elif name in WRAPPING_MAGICS:
                    statements = _parse_magic_body(MAGIC_OPTIONS.sub("", line, count=1), node.lineno - 1)
                    if isinstance(node, ast.Expr) and node.value is call:
                        return statements
                    bound_names.update(*(statement.bound_names for statement in statements))
                    read_names.update(*(statement.read_names for statement in statements))
    return [Statement(bound_names, read_names, node)]


def isolate_syntax_errors(source: str) -> str:
    """Replace each statement of `source` that does not parse with one that raises its error. Line numbers stay."""
    if not _find_syntax_error(source):
        return source
    lines = source.split("\n")
    starts = sorted({0, len(lines)} | {index for index, line in enumerate(lines) if STATEMENT_START.match(line)})
    start = 0
    while start < len(lines):
        ends = [end for end in starts if end > start][:MAX_STATEMENT_STARTS]
        end = next((end for end in ends if not _find_syntax_error("\n".join(lines[start:end]))), None)
        if end is None:
            end = ends[0]
            error = _find_syntax_error("\n".join(lines[start:end]))
            assert error
            index = min(start + (error.lineno or 1), end) - 1
            text = lines[index].strip()
            lines[start:end] = [""] * (end - start)
            lines[index] = f"raise SyntaxError({error.msg!r}, (None, {index + 1}, None, {text!r}))"
        start = end
    return "\n".join(lines)


def _parse_ipython(source: str) -> list[ast.stmt]:
    """Parse `source` as Python, or else through IPython's transformer, which is slow to import. Raise SyntaxError."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise SyntaxError(f"the cell has more than {MAX_SOURCE_LENGTH:,} characters")
    try:
        with suppress(SyntaxError):
            return ast.parse(source, "<cell>").body
        if 0 < len(IPYTHON_SYNTAX.findall(source)) * len(source) <= MAX_TRANSFORM_LENGTH:
            from IPython.core.inputtransformer2 import TransformerManager

            source = TransformerManager().transform_cell(source)
        return ast.parse(source, "<cell>").body
    except SyntaxError:
        raise
    except Exception as error:  # such as a null byte, or nesting too deep for the parser
        raise SyntaxError(str(error)) from None


def _find_syntax_error(source: str) -> SyntaxError | None:
    try:
        _parse_ipython(source)
    except SyntaxError as error:
        return error
    return None


def _parse_magic_body(body: str, line_offset: int) -> list[Statement]:
    """Return the statements in a magic's `body`, with line numbers shifted by `line_offset`."""
    try:
        nodes = _parse_ipython(LEADING_BLANK_LINES.sub("", body))
    except SyntaxError:
        return parse_cell(body)
    return [statement for node in nodes for statement in expand_statement(ast.increment_lineno(node, line_offset))]


@lru_cache(maxsize=512)
def classify_defined_names(source: str) -> dict[str, DefinitionKind]:
    """Return the kind of each name that `source` defines. Code that does not parse is split at its definitions."""
    if nodes := _get_nodes(source):
        return _classify_definitions(nodes)
    kinds_by_name: dict[str, DefinitionKind] = {}
    for start, next_start in pairwise([*DEFINITION_START.finditer(source), None]):
        assert start
        part = source[start.start() : next_start and next_start.start()]
        if not ("NotImplementedError" in part and any(map(is_stub, _get_nodes(part)))):
            kinds_by_name[start["function"] or start["value"]] = "function" if start["function"] else "value"
        elif start["function"]:
            kinds_by_name.setdefault(start["function"], "stub")
    return kinds_by_name


def find_answered_names(source: str) -> set[str]:
    """Return the names that `source` defines as something other than a stub."""
    return {name for name, kind in classify_defined_names(source).items() if kind != "stub"}


def find_definitions(source: str) -> dict[str, ast.FunctionDef | ast.ClassDef]:
    """Return the top-level functions and classes of `source`, by name."""
    return {node.name: node for node in _get_nodes(source) if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def extract_sources(cell: str) -> dict[str, str]:
    """Return the source to mutate for each name in the answer `cell`: its definition, or else the whole cell."""
    sources, lines = dict.fromkeys(classify_defined_names(cell), cell), cell.lstrip().split("\n")
    for name, node in find_definitions(cell).items():
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        sources[name] = "\n".join(lines[first_line - 1 : node.end_lineno]) + "\n"
    return sources


def find_imported_modules(sources: Iterable[str]) -> set[str]:
    """Return the modules that `sources` import by an absolute name, at any depth."""
    nodes = [node for source in sources for statement in _get_nodes(source) for node in ast.walk(statement)]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return modules | {
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    }


def is_stub(node: ast.stmt) -> bool:
    """Return whether `node` is an undecorated function with only a docstring and `raise NotImplementedError()`."""
    if not isinstance(node, ast.FunctionDef) or node.decorator_list:
        return False
    body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return len(body) == 1 and isinstance(body[0], ast.Raise) and "NotImplementedError" in find_read_names(body[0])


def _get_nodes(source: str) -> list[ast.stmt]:
    return [statement.node for statement in parse_cell(source) if statement.node]


def _classify_definitions(nodes: list[ast.stmt]) -> dict[str, DefinitionKind]:
    """Return the kind of each name that `nodes` bind. As in the sandbox, a stub does not replace an answer."""
    kinds_by_name: dict[str, DefinitionKind] = {}
    for node in nodes:
        for name in find_bound_names(node):
            if is_stub(node):
                kinds_by_name.setdefault(name, "stub")
            elif kinds_by_name.get(name) != "function":
                kinds_by_name[name] = "function" if isinstance(node, DEFINITION_NODES) else "value"
    return kinds_by_name


def find_bound_names(node: ast.AST) -> set[str]:
    """Return the names that `node` binds or deletes in its enclosing scope."""
    if isinstance(node, DEFINITION_NODES):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, (ast.Lambda, *COMPREHENSION_NODES)):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in find_bound_names(child)}


def find_read_names(node: ast.AST) -> set[str]:
    """Return the global names that `node` reads, at once or in the body of a function."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, ast.For) and not node.orelse:
        body_names = _find_free_names(node.body) - find_bound_names(node.target)
        return find_read_names(node.iter) | find_read_names(node.target) | body_names
    names = {name for child in ast.iter_child_nodes(node) for name in find_read_names(child)}
    if isinstance(node, ast.AugAssign):
        return names | find_bound_names(node.target)
    if isinstance(node, COMPREHENSION_NODES):
        targets = {name for loop in node.generators for name in find_bound_names(loop.target)}
        return names - targets | find_read_names(node.generators[0].iter)
    if isinstance(node, FUNCTION_NODES):
        body = node.body if isinstance(node.body, list) else [node.body]
        local_names = {child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)}
        local_names |= {name for child in body for name in find_bound_names(child)}
        global_names = {name for child in body if isinstance(child, ast.Global) for name in child.names}
        return names - local_names | global_names | find_read_names(node.args)
    return names


def _find_free_names(nodes: list[ast.stmt]) -> set[str]:
    """Return the names that `nodes` read before one of them has certainly bound the name."""
    free_names, bound_names = set[str](), set[str]()
    for node in nodes:
        free_names |= find_read_names(node) - bound_names
        if isinstance(node, (*DEFINITION_NODES, ast.Import, ast.ImportFrom, ast.Assign)):
            bound_names |= find_bound_names(node)
    return free_names


class NameGraph:
    """The dependencies between the global names of a notebook."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self.binders: dict[str, list[Statement]] = defaultdict(list)
        for source in sources:
            self.add_statements(parse_cell(source))

    def add_statements(self, statements: Iterable[Statement]) -> None:
        """Index `statements` by the names that they bind."""
        for statement in statements:
            for name in statement.bound_names:
                self.binders[name].append(statement)

    def find_dependencies(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all that their statements read, transitively. With `globals()`, that is ANY_NAME too."""
        dependencies, visited_ids = set(names), set()
        pending = list(dependencies)
        while pending:
            for statement in self.binders.get(pending.pop(), []):
                if id(statement) not in visited_ids:
                    visited_ids.add(id(statement))
                    pending += statement.read_names - dependencies
                    dependencies |= statement.read_names
        return dependencies | {ANY_NAME} if dependencies & NAMESPACE_ACCESSORS else dependencies
