"""Makes the course's code count its loop iterations, which measure a call's cost alike on every machine."""

import ast
import gc
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType
from typing import Any

COUNTER_NAME = "_count_iteration"  # the global function that each iteration calls
COUNTER_STATEMENT = ast.parse(f"{COUNTER_NAME}()").body[0]
BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")  # of the statements that contain others


def compile_with_loop_counter(nodes: list[ast.stmt]) -> CodeType:
    """Compile `nodes`, after inserting COUNTER_STATEMENT at the start of each loop body."""
    pending: list[ast.AST] = list(nodes)
    while pending:  # `ast.walk` would also visit the expressions, which are most of the tree
        node = pending.pop()
        pending += [child for name in BLOCK_FIELDS for child in getattr(node, name, [])]
        if isinstance(node, ast.For | ast.While):
            node.body.insert(0, COUNTER_STATEMENT)
    return compile(ast.Module(nodes, []), "<course>", "exec")


def add_loop_counters(namespace: dict[str, Any]) -> None:
    """Replace the code of each function that a shell has defined in `namespace` with code that counts iterations."""
    compile_cell = cache(_compile_functions)
    for function in gc.get_referrers(namespace):  # closures and decorated functions have no global name
        if type(function) is FunctionType and function.__globals__ is namespace:
            code = function.__code__
            if code.co_name not in ("<lambda>", "__annotate__"):  # these have no loop, and may share a line
                function.__code__ = compile_cell(code.co_filename).get((code.co_qualname, code.co_firstlineno), code)


def _compile_functions(filename: str) -> dict[tuple[str, int], CodeType]:
    """Return the counting code of the functions in the shell's cell `filename`, by qualified name and first line."""
    codes: dict[tuple[str, int], CodeType] = {}
    for node in ast.parse("".join(linecache.getlines(filename))).body:
        with suppress(SyntaxError):  # a top-level `await`
            codes |= {
                (code.co_qualname, code.co_firstlineno): code for code in _walk_codes(compile_with_loop_counter([node]))
            }
    return codes


def _walk_codes(code: CodeType) -> Iterator[CodeType]:
    """Yield the code objects that are nested in `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _walk_codes(constant)
