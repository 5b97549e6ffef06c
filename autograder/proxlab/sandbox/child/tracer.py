"""Trace execution, through `sys.monitoring`. Each event is disabled once it is recorded, so loops stay fast."""

import dis
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import accumulate, pairwise
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodDescriptorType
from typing import Any

from proxlab.sandbox.messages import Usage

TOOL_ID = 4  # not one of those that Python reserves for debuggers, coverage and profilers
EVENTS, DISABLE = sys.monitoring.events, sys.monitoring.DISABLE
NAMED_CALLABLES = (FunctionType, BuiltinFunctionType, MethodDescriptorType, type)
COLLECTING_OPCODES = ("LIST_APPEND", "SET_ADD", "MAP_ADD")  # each ends the body of a comprehension
COMPARISONS = {"allclose", "isclose", "assert_allclose", "assert_array_almost_equal", "assert_almost_equal", "print"}


class ExecutionTracer:
    """Records the global names that notebook code reads, and which of some watched names the student's code uses."""

    def __init__(self, namespace: dict[str, Any], on_handled_error: Callable[[BaseException], None]) -> None:
        self.namespace, self.on_handled_error = namespace, on_handled_error
        self.course_files: set[str] = set()  # the filenames of the course's cells and modules
        self.directory = os.getcwd()  # holds the modules beside the notebook
        self.is_active = False
        self.key: Hashable = None
        self.watched: dict[str, str] = {}
        self._reset((), {})
        sys.monitoring.use_tool_id(TOOL_ID, "proxlab")
        sys.monitoring.register_callback(TOOL_ID, EVENTS.PY_START, self._record_start)
        sys.monitoring.register_callback(TOOL_ID, EVENTS.CALL, self._record_call)
        sys.monitoring.register_callback(TOOL_ID, EVENTS.JUMP, self._record_jump)
        sys.monitoring.register_callback(TOOL_ID, EVENTS.EXCEPTION_HANDLED, self._record_handled_error)
        sys.monitoring.set_events(TOOL_ID, EVENTS.EXCEPTION_HANDLED)

    @contextmanager
    def trace(self, key: Hashable, watched: dict[str, str], other_answers: Iterable[str] = ()) -> Iterator[None]:
        """Trace the block. Successive blocks with an equal `key` add to one record.

        `watched` maps a function, class or module name to the name under which its use is reported. A use inside
        one of the functions `other_answers` is left out.
        """
        if key != self.key:
            self.key = key
            self._reset(other_answers, watched)
            sys.monitoring.set_events(TOOL_ID, EVENTS.EXCEPTION_HANDLED | EVENTS.PY_START)
            sys.monitoring.restart_events()
        self.started_helpers: set[CodeType] = set()
        was_active, self.is_active = self.is_active, True
        try:
            yield
        finally:
            self.is_active = was_active

    def uninstall(self) -> None:
        sys.monitoring.free_tool_id(TOOL_ID)

    def get_read_names(self) -> set[str]:
        """Return the global names that the traced notebook code loads."""
        return {name for code in list(self.notebook_codes) for name in _find_loaded_globals(code)}

    def _reset(self, other_answers: Iterable[str], watched: dict[str, str]) -> None:
        self.other_answers, self.watched = set(other_answers), watched
        self.notebook_codes: set[CodeType] = set()
        self.usage = Usage()

    def _is_local(self, frame: FrameType) -> bool:
        """Return whether `frame` runs a cell, or a module beside the notebook."""
        return frame.f_globals is self.namespace or frame.f_code.co_filename.startswith(self.directory)

    def _is_student_frame(self, frame: FrameType | None) -> bool:
        return frame is not None and self._is_local(frame) and frame.f_code.co_filename not in self.course_files

    def _record_start(self, code: CodeType, offset: int) -> object:
        """Handle PY_START: record `code` if it belongs to the notebook or matches a watched name."""
        frame = sys._getframe(1)
        if frame.f_globals is self.namespace:
            if not self.is_active:
                return None
            self.notebook_codes.add(code)
        if not self.watched:
            return DISABLE
        if self._is_student_frame(frame):
            return self._record_student_start(frame) if self.is_active else None
        module_name = str(frame.f_globals.get("__name__"))
        matched_names = self.watched.keys() & {*code.co_qualname.split("."), *_split_module_name(module_name)}
        package, caller = module_name.partition(".")[0], frame.f_back
        if matched_names and self._is_student_frame(caller):
            return self._record_use(matched_names, frame)
        if package in matched_names and caller and str(caller.f_globals.get("__name__")).partition(".")[0] != package:
            return self._record_use({package}, frame)  # a package counts through whichever code it is reached
        return None if matched_names - {package} else DISABLE

    def _record_student_start(self, frame: FrameType) -> object:
        """Watch the calls and jumps in `frame`. A helper that starts twice in one call is a loop, as in recursion."""
        code = frame.f_code
        sys.monitoring.set_local_events(TOOL_ID, code, EVENTS.CALL | EVENTS.JUMP)
        if self._is_student_frame(frame.f_back) and code.co_name != "<genexpr>":
            self.usage.has_loop |= code in self.started_helpers
            self.started_helpers.add(code)
        return DISABLE if self.usage.has_loop else None

    def _record_jump(self, code: CodeType, offset: int, destination: int) -> object:
        if not self.is_active:
            return None
        self.usage.has_loop |= destination in _find_loop_starts(code)
        return DISABLE

    def _record_call(self, code: CodeType, offset: int, target: Any, first_argument: object) -> object:
        """Record a call in the student's code. It is the only trace that a compiled function leaves."""
        if not self.is_active:
            return None
        if not (issubclass(type(target), NAMED_CALLABLES) or type(target).__module__ == "numpy"):
            return DISABLE
        name, module_name = getattr(target, "__name__", ""), str(getattr(target, "__module__", ""))
        module_file = str(getattr(sys.modules.get(module_name), "__file__", ""))
        if module_name == "__main__" or module_file.startswith(self.directory):
            return DISABLE
        self.usage.has_loop |= target is range
        self.usage.has_comparison |= name in COMPARISONS
        exporters = [
            watched_name
            for watched_name in self.watched
            if getattr(sys.modules.get(watched_name), "__dict__", {}).get(name) is target
        ]
        matched_names = self.watched.keys() & {name, *_split_module_name(module_name), *exporters}
        return self._record_use(matched_names, sys._getframe(1)) if matched_names else DISABLE

    def _record_use(self, matched_names: set[str], start_frame: FrameType) -> object:
        """Record `matched_names`, unless `start_frame` is part of an import or of another answer."""
        frame: FrameType | None = start_frame
        while frame and self.is_active:
            is_other_answer = frame.f_code.co_qualname in self.other_answers and self._is_local(frame)
            if is_other_answer or frame.f_code.co_filename.startswith("<frozen importlib"):
                return None
            frame = frame.f_back
        if not self.is_active:
            return None
        self.usage.names.update(self.watched[watched_name] for watched_name in matched_names)
        return DISABLE

    def _record_handled_error(self, code: CodeType, offset: int, error: BaseException) -> None:
        if self._is_local(sys._getframe(1)):
            self.on_handled_error(error)


def _split_module_name(module_name: str) -> list[str]:
    """Return the parts and the prefixes of `module_name`: for "a.b", that is "a", "b" and "a.b"."""
    parts = module_name.split(".")
    return [*parts, *accumulate(parts, "{}.{}".format)]


@cache
def _find_loop_starts(code: CodeType) -> frozenset[int]:
    """Return the offsets to which the `for` and `while` statements in `code` jump back. A comprehension is no loop."""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    jumps = [(previous, jump) for previous, jump in pairwise(instructions) if jump.opname == "JUMP_BACKWARD"]
    comprehension_starts = {jump.argval for previous, jump in jumps if previous.opname in COLLECTING_OPCODES}
    return frozenset(() if code.co_name == "<genexpr>" else {jump.argval for _, jump in jumps} - comprehension_starts)


@cache
def _find_loaded_globals(code: CodeType) -> frozenset[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    return frozenset(instruction.argval for instruction in dis.get_instructions(code) if instruction.opname in loads)
