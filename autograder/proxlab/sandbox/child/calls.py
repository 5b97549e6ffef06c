"""Run one call of a check on the student's function. An exception in the surrounding code is never the student's."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from multiprocessing.connection import Connection
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from proxlab.course.settings import MB, Limits
from proxlab.sandbox.child.display import close_figures
from proxlab.sandbox.child.environment import INTERNAL_FAILURE, CallbackError
from proxlab.sandbox.child.shell import NotebookShell
from proxlab.sandbox.messages import (
    OUT_OF_MEMORY,
    CallFailed,
    ExceptionInfo,
    Returned,
    RunCall,
    receive_message,
    send_message,
)
from proxlab.sandbox.random_state import seed_global_generators
from proxlab.sandbox.serializer import deserialize, find_aliased_paths, serialize

DEFAULT_RECURSION_LIMIT = sys.getrecursionlimit()


def run_call(worker: Connection, shell: NotebookShell, call: RunCall, limits: Limits) -> Returned | CallFailed:
    """Run `call` in `shell`. The reply also has what the call used, and any substitution that may have affected it."""
    shell.substitutions.begin()
    shell.substitutions.record_reads([call.function])
    if call.function not in shell.user_ns:
        return CallFailed(None, substitution=shell.substitutions.current)
    try:
        reply = _call_function(worker, shell, call, limits)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    if shell.substitutions.has_taints:
        shell.substitutions.record_reads(shell.tracer.get_read_names())
    reply.substitution = shell.substitutions.current
    if call.watched_names:
        reply.usage = shell.tracer.usage
    return reply


def _call_function(worker: Connection, shell: NotebookShell, call: RunCall, limits: Limits) -> Returned | CallFailed:
    """Execute `call.code` in `shell`, and return its exception or its serialized result within `limits`."""
    with _use_default_settings():
        seed_global_generators(call.global_seed)
        _, arguments = deserialize(call.arguments, exact=True)
        snapshots = {key: serialize(argument, tables=True) for key, argument in arguments.items()}
    with _inject_references(worker, shell, call.injected_names):
        answers = {name: shell.user_ns[name] for name in [call.function, *call.other_answers] if name in shell.user_ns}
        callbacks = {name: _create_proxy(worker, shell, name) for name in call.callbacks}
        scope = shell.user_ns | shell.protected_names | {"np": np} | answers | arguments | callbacks
        try:
            with _trace_call(shell, call), shell.alarm.set_armed():
                exec(_compile_call(call.code), scope)
        except MemoryError:
            raise
        except BaseException as error:
            with _use_default_settings():
                shell.record_environment_error(error)
                return CallFailed(None if _is_raised_by_stub(error, call.function) else shell.describe_error(error))
        finally:
            close_figures()
    with _use_default_settings():
        errors: list[str] = []
        serialized_result = serialize(scope["result"], limits.nesting, tables=call.keeps_tables, errors=errors)
        modified = [key for key, argument in arguments.items() if serialize(argument, tables=True) != snapshots[key]]
        aliased_paths = find_aliased_paths(scope["result"], list(arguments.values()))
    if errors:
        shell.substitutions.record(f"returned a value that {INTERNAL_FAILURE}")
    if len(serialized_result) > limits.result_mb * MB:
        shell.substitutions.record(f"returned more than the limit of {limits.result_mb} MB")
        return CallFailed(ExceptionInfo("TooLarge", f"the result takes more than {limits.result_mb} MB"))
    return Returned(serialized_result, modified, aliased_paths)


@cache
def _compile_call(source: str) -> CodeType:
    return compile(source, "<string>", "exec")


def _trace_call(shell: NotebookShell, call: RunCall) -> AbstractContextManager[None]:
    """Return a context that traces `call` if needed. A module alias of the lesson, such as `cp`, is resolved."""
    if not (call.watched_names or shell.substitutions.has_taints):
        return nullcontext()
    watched = {}
    for name in call.watched_names:
        module = shell.protected_names.get(name)
        watched[module.__name__ if isinstance(module, ModuleType) else name] = name
    return shell.tracer.trace((call.function, *call.injected_names), watched, call.other_answers)


def _is_raised_by_stub(error: BaseException, function_name: str) -> bool:
    """Return whether `error` comes from the function `function_name`, and raising it is all that the function does."""
    code = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    return code.co_name == function_name and code.co_names == ("NotImplementedError",) and not error.args


@contextmanager
def _use_default_settings() -> Iterator[None]:
    """Suspend the student's warning filters, floating-point error handling and recursion limit."""
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(recursion_limit, DEFAULT_RECURSION_LIMIT))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    finally:
        sys.setrecursionlimit(recursion_limit)


def _create_proxy(worker: Connection, shell: NotebookShell, function_name: str) -> Callable[..., Any]:
    """Return a function whose calls the worker answers. The code of `function_name` never enters this process."""

    def call_worker(*args: Any, **kwargs: Any) -> Any:
        with shell.alarm.set_armed(False):
            send_message(worker, RunCall(function_name, serialize([args, kwargs], tables=True)))
            result = receive_message(worker, bytes | None)
        if result is None:
            raise CallbackError(f"{function_name} cannot be called with these arguments, or so often")
        return deserialize(result, exact=True)

    return call_worker


@contextmanager
def _inject_references(worker: Connection, shell: NotebookShell, function_names: list[str]) -> Iterator[None]:
    """Replace the student's functions `function_names` with proxies of the reference answers, within the block."""
    student_functions = {name: shell.user_ns.pop(name) for name in function_names if name in shell.user_ns}
    shell.user_ns.update({name: _create_proxy(worker, shell, name) for name in function_names})
    try:
        yield
    finally:
        for name in function_names:
            shell.user_ns.pop(name, None)
        shell.user_ns.update(student_functions)
