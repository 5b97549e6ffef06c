"""Calls to an answer: a line of code and the arguments that it runs on."""

import ast
import builtins
import zlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from proxlab.cell_parser import find_bound_names
from proxlab.checking.comparison import contains_opaque
from proxlab.checking.literals import MAX_TINY_NUMBERS, is_tiny
from proxlab.sandbox.serializer import deserialize, serialize

__tracebackhide__ = True  # pytest reports an invalid call at the line of the check file
RESULT_VARIABLE = "result"  # what the line assigns to when it runs


class Function:
    """A function to pass as an argument of a `Call`, written as source so that feedback can show it.

    For example, `Function("lambda x: A.T @ (A @ x - b)", A=A, b=b)`. It runs in the grading worker, outside the
    sandbox. In a quantity it has the attributes of a `unittest.mock.Mock`, such as `call_count` and
    `call_args_list`.

    Args:
        source: An expression that evaluates to a function. It may use `names`, `np` and the lesson's names.
        **names: The values that `source` uses. A quantity may read them too.

    Raises:
        ValueError: `source` is not a Python expression.
    """

    def __init__(self, source: str, /, **names: Any) -> None:
        parse_source(source, "The source of a Function", "eval")
        self.source, self.names = source, copy_generators(names)


@dataclass(frozen=True)
class ParsedCall:
    """The names that the line of a `Call` uses and assigns."""

    function_name: str  # the answer that it uses
    result_names: list[str]  # what its last statement assigns
    read_names: set[str]
    shared_names: set[str]  # the arguments that can pass from one use of the answer to another


class Call:
    """A line of code that uses an answer, and the arguments that it runs on.

    For example, `Call("x, history = ista(A, b, lam)", A=..., b=..., lam=0.5, n_iter=3)`. Each argument is readable as
    an attribute, as in `call.lam`. An unknown name raises AttributeError.

    Args:
        line: Code that runs in the sandbox with the student's. It starts with the answer under test, and ends by
            assigning the results.
        **arguments: Plain data, functions or NumPy generators. Those that `line` does not name are passed to the answer
            by keyword. Each execution gets a copy of a generator, in the state that it has now.

    Attributes:
        function: The name of the answer under test.
        arguments: The arguments by name.
        results: The names that the last statement of `line` assigns.

    Raises:
        ValueError: `line` is not valid Python, uses no answer, or does not end with an assignment to names.
    """

    def __init__(self, line: str, /, **arguments: Any) -> None:
        self.line, self.arguments = line, copy_generators(arguments)
        parsed = _parse_call(line)
        self.function, self.results, self.read_names = parsed.function_name, parsed.result_names, parsed.read_names
        self.corner: str | None = None

    def but(self, **changes: Any) -> Call:
        """Return a new call with the same line and no corner case label.

        Args:
            **changes: The arguments to replace or add.
        """
        return Call(self.line, **self.arguments | changes)

    def without(self, *names: str) -> Call:
        """Return a new call with the same line and no corner case label, without some arguments.

        Args:
            *names: The arguments to leave to their defaults. A name that the call lacks is ignored.
        """
        return Call(self.line, **{name: value for name, value in self.arguments.items() if name not in names})

    def when(self, corner: str) -> Call:
        """Return a copy of this call that is labelled as a corner case.

        A fault that shows only in labelled calls costs at most 0.2 of the exercise's points.

        Args:
            corner: A clause that completes "The result is wrong when …", such as `"lam is zero"`.
        """
        labelled_call = self.but()
        labelled_call.corner = corner
        return labelled_call

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("arguments", {}):
            raise AttributeError(f"This call has no argument '{name}'.")
        return copy_generators(self.arguments[name])

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that the line does not name, which are passed by keyword."""
        return {name: value for name, value in self.arguments.items() if name not in self.read_names}

    @property
    def shared_names(self) -> set[str]:
        """The arguments through which one use of the answer in the line can affect another, by modifying them."""
        return _parse_call(self.line).shared_names

    @cached_property
    def callbacks(self) -> dict[str, Function | Callable[..., Any]]:
        """The function arguments. They stay in the worker, which serves the sandbox's calls to them."""
        return {
            name: argument
            for name, argument in self.arguments.items()
            if isinstance(argument, Function) or callable(argument)
        }

    @cached_property
    def enclosed(self) -> dict[str, Any]:
        """The values that the `Function` arguments use. A quantity may read them without changing a call count."""
        return {
            name: value
            for callback in self.callbacks.values()
            for name, value in _get_enclosed_values(callback).items()
        }

    @cached_property
    def serialized_arguments(self) -> bytes:
        """The arguments other than callbacks, serialized for the sandbox."""
        plain_arguments = {name: self.arguments[name] for name in sorted(self.arguments.keys() - self.callbacks.keys())}
        return serialize([(), plain_arguments], exact=True)

    @cached_property
    def checksum(self) -> int:
        """A checksum of the line and the arguments that is the same in every process."""
        return zlib.crc32(self.serialized_arguments, zlib.crc32(self.line.encode()))

    @cached_property
    def generator_names(self) -> set[str]:
        """The arguments and enclosed values that are or contain random generators."""
        return {name for name, value in (self.enclosed | self.arguments).items() if contains_generator(value)}

    def validate_arguments(self) -> None:
        """Raise TypeError if an argument cannot be sent to the sandbox. Otherwise return None."""
        for name, value in self.arguments.items():
            if name not in self.callbacks and contains_opaque(deserialize(serialize(value, exact=True), exact=True)):
                raise TypeError(
                    f"The argument {name} ({type(value).__name__}) of {self.line!r} cannot be serialized. Pass plain "
                    "data, a function or a np.random.Generator, or create the object in the call's line."
                )

    @cached_property
    def code(self) -> str:
        """The source to execute, which assigns the results to `RESULT_VARIABLE`."""
        return self.format_source([RESULT_VARIABLE], {name: name for name in self.keywords})

    def format_source(self, results: list[str], keywords: dict[str, str]) -> str:
        """Return the line's source with other result names and explicit keyword arguments.

        Args:
            results: The names that the last statement assigns.
            keywords: The source of each keyword argument, by parameter name.
        """
        return _format_call_source(self.line, tuple(results), tuple(keywords.items()))

    @cached_property
    def is_tiny(self) -> bool:
        """True if feedback may show the arguments."""
        return self.can_be_shown(MAX_TINY_NUMBERS)

    def can_be_shown(self, max_count: int) -> bool:
        """Return whether the arguments are at most `max_count` short numbers, and each callback is a `Function`."""
        if not all(isinstance(argument, Function) for argument in self.callbacks.values()):
            return False
        return is_tiny(
            [
                getattr(argument, "names", argument) if name in self.callbacks else argument
                for name, argument in self.arguments.items()
            ],
            max_count,
        )

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        return self.line, self.serialized_arguments, *sorted(self.callbacks.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def contains_generator(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(contains_generator, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.random.Generator)


def copy_generators(value: Any) -> Any:
    """Return `value` with a copy of each random generator in it, so that drawing from one does not affect the other."""
    if not contains_generator(value):
        return value
    return {key: copy_generators(item) for key, item in value.items()} if isinstance(value, dict) else deepcopy(value)


def parse_source(source: str, description: str, mode: str = "exec") -> Any:
    """Return the syntax tree of `source`. Raise ValueError, with `description` as its subject, if there is none."""
    if not isinstance(source, str):
        raise ValueError(f"{description} must be Python source in a string, and is a {type(source).__name__}.")
    try:
        return ast.parse(source.lstrip(" \t") if mode == "eval" else source, mode=mode)
    except SyntaxError as error:
        raise ValueError(f"{description} is not valid Python ({error.msg}): {source!r}") from None


def _get_enclosed_values(callback: Function | Callable[..., Any]) -> dict[str, Any]:
    return callback.names if isinstance(callback, Function) else {}


@lru_cache
def _parse_call(line: str) -> ParsedCall:
    """Parse `line`. Raise ValueError unless it uses an answer and ends by assigning its results."""
    tree = parse_source(line, "The line of a Call")
    last_statement = tree.body[-1] if tree.body else None
    names = sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.Name)), key=lambda node: (node.lineno, node.col_offset)
    )
    read_names = [name.id for name in names if isinstance(name.ctx, ast.Load)]
    function_name = next((name for name in read_names if name != "np" and not hasattr(builtins, name)), None)
    if not (
        function_name
        and isinstance(last_statement, ast.Assign)
        and all(isinstance(target, ast.Name | ast.Tuple) for target in last_statement.targets)
    ):
        raise ValueError(f"A call uses an answer and assigns its results, like 'x = solve(A, b)'. It is not {line!r}.")
    results = [
        name.id
        for name in names
        if name in ast.walk(last_statement.targets[0]) and name.id in find_bound_names(last_statement)
    ]
    return ParsedCall(function_name, results, set(read_names), _find_shared_names(tree, function_name))


def _find_shared_names(tree: ast.Module, function_name: str) -> set[str]:
    """Return the names that `tree` passes uncopied to several calls, or to any if it nests uses of `function_name`."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    uses = [call for call in calls if getattr(call.func, "id", None) == function_name]
    is_nested = any(inner is not outer and inner in ast.walk(outer) for inner in uses for outer in uses)
    passed = [argument.id for call in calls for argument in call.args if isinstance(argument, ast.Name)]
    return {name for name in passed if is_nested or len(uses) > 1 and passed.count(name) > 1}


@lru_cache(maxsize=1024)
def _format_call_source(line: str, results: tuple[str, ...], keywords: tuple[tuple[str, str], ...]) -> str:
    """Return `line` with its last statement assigning `results`, and `keywords` added to the answer's call."""
    *earlier_statements, last_statement = ast.parse(line).body
    assert isinstance(last_statement, ast.Assign)
    calls = (
        node
        for statement in [*earlier_statements, last_statement]
        for node in ast.walk(statement)
        if isinstance(node, ast.Call)
    )
    function_call = next(
        (node for node in calls if getattr(node.func, "id", None) == _parse_call(line).function_name), None
    )
    if function_call:
        function_call.keywords += [ast.keyword(name, ast.Name(source)) for name, source in keywords]
    return "\n".join(
        [*map(ast.unparse, earlier_statements), f"{', '.join(results)} = {ast.unparse(last_statement.value)}"]
    )
