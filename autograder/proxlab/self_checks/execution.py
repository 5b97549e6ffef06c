"""Runs an example on a student's answer as the sandbox would. This module runs in students' notebooks."""

from __future__ import annotations

import _thread
import io
import numbers
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence, Set, ValuesView
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from decimal import Decimal
from inspect import ismodule
from itertools import islice
from types import FrameType
from typing import Any
from unittest.mock import Mock

import numpy as np
from scipy import sparse

from proxlab.checking.comparison import are_close
from proxlab.checking.result_parser import (
    ALIASED_ARGUMENT_MESSAGE,
    MODIFIED_ARGUMENT_MESSAGE,
    NO_RETURN_MESSAGE,
    parse_result,
)
from proxlab.checking.tables import is_table
from proxlab.plain_values import FrameArray, FrameRows, Opaque, get_mapping, is_pandas_table
from proxlab.self_checks.probes import Example

TIMEOUT_SECONDS = 10
MAX_DEPTH = 30
MAX_ITEM_COUNT = 200_000


class ExampleRun:
    """The outcome of `example` on the answer in `namespace`. `lesson` has the lesson's names as they were defined."""

    def __init__(self, example: Example, namespace: dict[str, Any], lesson: dict[str, Any]) -> None:
        self.example = example
        self.error: Exception | None = None  # raised by the answer
        self.form_error: str | None = None
        self.usage_errors: list[str] = []
        values = {name: evaluate_literal(source) for name, source in example.values.items()}
        defaults = {name: evaluate_literal(source) for name, source in example.defaults.items()}
        mocks = {
            name: Mock(wraps=eval(source, lesson | deepcopy(values))) for name, source in example.callbacks.items()
        }
        self.names = defaults | values | mocks
        arguments = deepcopy(values)
        scope = namespace | {"np": np} | arguments | {name: _copy_arguments(mock) for name, mock in mocks.items()}
        try:
            exec(example.code, scope)
        except Exception as error:
            self.error = error
            return
        template = evaluate_literal(example.template)
        self._inspect_arguments(arguments, values, scope["result"], template)
        result = convert_result(scope["result"], example.keeps_tables)
        try:
            parsed_result = parse_result(result, template, example.result_names, [])
            self.names |= parsed_result.parts
            self.form_error = parsed_result.shape_mismatch.message if parsed_result.shape_mismatch else None
        except ValueError as error:
            self.form_error = f"The result cannot be used: {error}."
        if result is None and template is not None and (self.form_error or np.ndim(template)):
            self.form_error = NO_RETURN_MESSAGE.format(example.function)

    def _inspect_arguments(self, arguments: dict[str, Any], values: dict[str, Any], result: Any, template: Any) -> None:
        """Record in `usage_errors` whether `arguments` differ from `values`, or share memory with `result`."""
        function = self.example.function
        for name in self.example.protected_arguments:
            if not are_close(arguments[name], values[name], 0, 0):
                self.usage_errors.append(MODIFIED_ARGUMENT_MESSAGE.format(function, name))
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        parts = _list_required_arrays(result, template) if self.example.forbids_aliases else []
        if any(np.shares_memory(part, array) for part in parts for array in arrays):
            self.usage_errors.append(ALIASED_ARGUMENT_MESSAGE.format(function))


def evaluate_literal(source: str) -> Any:
    """Return the value of `source`, which `format_literal` wrote."""
    return eval(source, {"np": np, "sparse": sparse, "pd": __import__("pandas") if "pd." in source else None})


def convert_result(value: Any, keeps_tables: bool, depth: int = 0) -> Any:
    """Return `value` as the plain data that a check would receive from the sandbox."""

    def convert_part(part: Any) -> Any:
        return convert_result(part, keeps_tables, depth + 1)

    if value is None or isinstance(value, str) or keeps_tables and is_table(value):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)
    if depth >= MAX_DEPTH or isinstance(value, type | io.IOBase):
        return Opaque(type(value).__name__)
    if hasattr(type(value), "toarray") or hasattr(type(value), "__array__"):
        array = np.array(value.toarray() if hasattr(type(value), "toarray") else np.asarray(value))
        entries = array if array.dtype.kind in "biufc" else convert_part(array.tolist())
        if is_pandas_table(value) and value.ndim == 2:
            frame: Any = entries.view(FrameArray) if isinstance(entries, np.ndarray) else FrameRows(entries)
            frame.column_names = list(map(str, value.columns))
            return frame
        return entries
    if (mapping := get_mapping(value)) is not None:
        return {
            key if isinstance(key, str) else ascii(convert_part(key)): convert_part(mapping[key]) for key in mapping
        }
    if isinstance(value, Set):
        value = sorted(value) if all(isinstance(item, numbers.Real) for item in value) else sorted(value, key=str)
    if isinstance(value, Sequence | ValuesView | Iterator):
        return list(map(convert_part, islice(value, MAX_ITEM_COUNT)))
    return Opaque(type(value).__name__)


@contextmanager
def suppress_output() -> Iterator[None]:
    """Discard the prints, warnings, displays and figures of the block."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    figure_numbers = set(pyplot.get_fignums()) if pyplot else set()
    with ExitStack() as stack:
        if capture := sys.modules.get("IPython.utils.capture"):
            stack.enter_context(capture.capture_output())
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        try:
            yield
        finally:
            if pyplot:
                for number in set(pyplot.get_fignums()) - figure_numbers:
                    pyplot.close(number)


@contextmanager
def record_usage(names: list[str], namespace: dict[str, Any]) -> Iterator[set[str]]:
    """Yield a set that collects those of `names` that the block uses.

    A name is a package, an alias of one in `namespace`, or a function or class that code of `namespace` calls.
    """
    used_names: set[str] = set()
    watched_names = {namespace[name].__name__ if ismodule(namespace.get(name)) else name for name in names}

    def record_call(frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            is_direct = frame.f_back and frame.f_back.f_globals is namespace and frame.f_globals is not namespace
            called_names = frame.f_code.co_qualname.split(".") if is_direct else []
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            used_names.update(watched_names.intersection([package, *called_names]))

    previous_profiler = sys.getprofile()
    if names:
        sys.setprofile(record_call)
    try:
        yield used_names
    finally:
        if names:
            sys.setprofile(previous_profiler)


@contextmanager
def limit_time() -> Iterator[None]:
    """Raise TimeoutError if the block takes over TIMEOUT_SECONDS. Only the main thread can be interrupted."""
    has_expired = threading.Event()

    def interrupt_block() -> None:
        has_expired.set()
        _thread.interrupt_main()

    timer = threading.Timer(TIMEOUT_SECONDS, interrupt_block)
    if threading.current_thread() is threading.main_thread():
        timer.start()
    try:
        yield
    except KeyboardInterrupt:
        if has_expired.is_set():
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


def _copy_arguments(function: Mock) -> Callable[..., Any]:
    """Return a wrapper of `function` that shares no memory with its caller, like a callback of the sandbox."""
    return lambda *args, **kwargs: deepcopy(function(*deepcopy(args), **deepcopy(kwargs)))


def _list_required_arrays(result: Any, template: Any) -> list[np.ndarray]:
    """Return the arrays in `result` at positions that `template` has too."""
    if isinstance(template, dict) and isinstance(result, dict):
        pairs = [(result[key], template[key]) for key in template if key in result]
    elif isinstance(template, list) and isinstance(result, list | tuple):
        pairs = list(zip(result, template, strict=False))
    else:
        return [result] if isinstance(result, np.ndarray) and isinstance(template, np.ndarray | list) else []
    return [array for part, template_part in pairs for array in _list_required_arrays(part, template_part)]
