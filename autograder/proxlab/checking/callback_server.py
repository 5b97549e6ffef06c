"""Runs the course's functions for student code. That code chooses the arguments, so the work is bounded."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from resource import RLIMIT_AS, getrlimit, setrlimit
from typing import Any

import numpy as np
import psutil

from proxlab.checking.course_namespace import CourseNamespace, IterationLimitExceeded
from proxlab.course.settings import MB, Limits
from proxlab.sandbox.messages import RunCall
from proxlab.sandbox.serializer import deserialize, serialize

MAX_ITERATIONS = 100_000
CALL_RECORD_BYTES = 2000  # bytes that the record of a call takes besides its arguments


@dataclass(frozen=True)
class FailedCall:
    """A call to a course's `function` that raised an exception, with the `shapes` of its array arguments."""

    function: str
    shapes: str


class CallbackServer(ExitStack):
    """Serves callbacks and injected references during one student call, which may make thousands of requests."""

    def __init__(
        self, namespace: CourseNamespace, answers: dict[str, Any], callbacks: dict[str, Any], limits: Limits
    ) -> None:
        super().__init__()
        self.namespace, self.functions, self.callbacks, self.limits = namespace, answers | callbacks, callbacks, limits
        self.has_started = False
        self.failed_call: FailedCall | None = None  # the last request, if it raised
        self.remaining_bytes = limits.memory_mb * MB // 16  # for the records of the callbacks

    def handle_call(self, call: RunCall) -> bytes | None:
        """Return the serialized result of `call`, or None if the function fails or exceeds a limit."""
        self.failed_call = None
        if call.function in self.callbacks:
            self.remaining_bytes -= len(call.arguments) + CALL_RECORD_BYTES
        if self.remaining_bytes < 0:
            return None
        if not self.has_started:
            self.has_started = True
            self.enter_context(self.namespace.prepare_execution(MAX_ITERATIONS))
            self.enter_context(_limit_memory(self.limits.memory_mb * MB // 4))
        args: Any = ()
        try:
            self.namespace.iteration_count = 0
            args, kwargs = deserialize(call.arguments)
            result = serialize(self.functions[call.function](*args, **kwargs), exact=True)
        except Exception, IterationLimitExceeded:
            self.failed_call = FailedCall(call.function, format_shapes(args) if isinstance(args, list) else "")
            return None
        return result if len(result) <= self.limits.result_mb * MB else None


def format_shapes(arguments: Iterable[Any]) -> str:
    """Return the shapes of the arrays among `arguments`."""
    return " and ".join(str(argument.shape) for argument in arguments if isinstance(argument, np.ndarray))


@contextmanager
def _limit_memory(extra_bytes: int) -> Iterator[None]:
    """Limit the growth of this process's address space to `extra_bytes`.

    Only Linux enforces this limit, and only there is student code sandboxed.
    """
    if not psutil.LINUX:
        yield
        return
    soft_limit, hard_limit = getrlimit(RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + extra_bytes
    setrlimit(RLIMIT_AS, (limit if soft_limit < 0 else min(limit, soft_limit), hard_limit))
    try:
        yield
    finally:
        setrlimit(RLIMIT_AS, (soft_limit, hard_limit))
