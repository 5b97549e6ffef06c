"""Decide whether an answer's results can depend on anything in the notebook but its own definitions.

Each test accepts only plain code. Any doubt counts as state, which costs further runs and no points.
"""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from proxlab.cell_parser import ANY_NAME, NAMESPACE_ACCESSORS, NameGraph, Statement, parse_cell

REFLECTIVE_NAMES = NAMESPACE_ACCESSORS | {"locals", "__import__", "__builtins__"}
REFLECTIVE_ATTRIBUTE = re.compile(r"__(?!name__|init__)\w+__")
# Functions that change an object or the settings of a library.
SETTER_NAMES = frozenset(
    {"setattr", "delattr", "reload"}
    | {"seterr", "set_config", "set_option", "set_printoptions", "simplefilter", "filterwarnings"}
)
STATELESS_BUILTINS = frozenset(name for name in vars(builtins) if name not in ("_", "open", "input", "get_ipython"))
INPUT_ATTRIBUTE = re.compile(r"load\w*|read\w*|\w*from(file|txt)|memmap|open")
IMMUTABLE_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.UnaryOp, ast.BinOp),
    *(ast.expr_context, ast.unaryop, ast.operator),
)
STATELESS_PACKAGES = frozenset(
    {"numpy", "scipy", "cvxpy", "sklearn", "pandas"}
    | {"bisect", "collections", "copy", "functools", "heapq", "itertools", "math", "numbers", "operator"}
    | {"random", "typing", "warnings"}  # each call seeds `random`
)


def is_stateless(graph: NameGraph, functions: Iterable[str], sources: Iterable[str]) -> bool:
    """Return whether `functions` reach only plain definitions in `graph`, which no code in `sources` can modify."""
    names = graph.find_dependencies(functions)
    if names - graph.binders.keys() - STATELESS_BUILTINS or ANY_NAME in graph.binders:
        return False
    if not all(_is_plain_definition(statement.node) for statement in _iterate_binders(graph, names)):
        return False
    statements = [statement for source in sources for statement in parse_cell(source)]
    reachable_names = graph.find_dependencies(name for statement in statements for name in statement.read_names)
    statements += _iterate_binders(graph, names | reachable_names)
    return not any(statement.read_names & REFLECTIVE_NAMES or _may_patch(statement.node) for statement in statements)


def _iterate_binders(graph: NameGraph, names: set[str]) -> Iterator[Statement]:
    return (statement for name in names for statement in graph.binders.get(name, []))


@lru_cache(maxsize=512)
def _is_plain_definition(node: ast.stmt | None) -> bool:
    """Return whether `node` defines only immutable values, and functions and classes that load nothing from outside."""
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Pass():
            pass
        case ast.FunctionDef(args=arguments, decorator_list=[]):
            if not all(map(_is_immutable, filter(None, [*arguments.defaults, *arguments.kw_defaults]))):
                return False
        case ast.ClassDef(body=body, decorator_list=[]):
            return all(map(_is_plain_definition, body))
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.Expr(value=value):
            return _is_immutable(value)
        case _:
            return False
    return not any(map(_loads_state, ast.walk(node)))


def _is_immutable(node: ast.expr) -> bool:
    """Return whether the value of `node` is immutable, provided that the names in it are."""
    is_type_alias = isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)
    allowed_types = (*IMMUTABLE_NODES, ast.Subscript, ast.List) if is_type_alias else IMMUTABLE_NODES
    return all(isinstance(child, allowed_types) and not _loads_state(child) for child in ast.walk(node))


def _loads_state(node: ast.AST) -> bool:
    """Return whether `node` may read a file, or imports a package that may have state."""
    match node:
        case ast.Import(names=aliases):
            return any(alias.name.partition(".")[0] not in STATELESS_PACKAGES for alias in aliases)
        case ast.ImportFrom(module=module):
            return (module or "").partition(".")[0] not in STATELESS_PACKAGES
        case ast.Attribute(attr=name) | ast.alias(name=name):
            return bool(INPUT_ATTRIBUTE.fullmatch(name))
    return False


@lru_cache(maxsize=512)
def _may_patch(node: ast.stmt | None) -> bool:
    """Return whether `node` may rebind a global name from a function, or modify a function, a class or a library."""
    if node is None:
        return True
    for child in ast.walk(node):
        match child:
            case ast.Global():
                return True
            case ast.Attribute(attr=name) | ast.Name(id=name) | ast.alias(name=name) if name in SETTER_NAMES:
                return True
            case ast.Attribute(attr=name) if REFLECTIVE_ATTRIBUTE.fullmatch(name):
                return True
            case ast.Attribute(value=ast.Name("self")):
                pass
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return True
    return False
