"""The course's code, which runs in the worker: the whole lesson, then the reference answers."""

import ast
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from proxlab.cell_parser import extract_sources, parse_cell
from proxlab.checking.call import Function, copy_generators, parse_source
from proxlab.checking.call_recorder import CallRecorder
from proxlab.checking.candidate import Run
from proxlab.checking.loop_counter import COUNTER_NAME, add_loop_counters, compile_with_loop_counter

CONSTANT_NAME = re.compile(r"C\d")  # the name of a mutation's constant


class IterationLimitExceeded(BaseException):
    """Raised when the course's code runs more loop iterations than allowed."""


class CourseNamespace:
    """The global names that the lesson's `cells` define, and the sources of the reference `answers`."""

    def __init__(
        self, cells: list[str], answers: list[str], directory: Path, lesson_names: dict[str, Any] | None = None
    ) -> None:
        """Run `cells`, in the namespace `lesson_names` of a shell that has run the lesson if there is one."""
        self.directory = directory  # holds the assignment's data files
        self.sources = {name: source for cell in answers for name, source in extract_sources(cell).items()}
        self.scope: dict[str, Any] = lesson_names or {}
        self.scope.setdefault("np", np)
        self.scope[COUNTER_NAME] = self._count_iteration
        if lesson_names:
            add_loop_counters(lesson_names)
        self.iteration_count, self.max_iterations = 0, np.inf
        self._run_cells(cells)

    def run_sources(self, *sources: str, names: dict[str, Any], max_iterations: float = np.inf) -> dict[str, Any]:
        """Run `sources` in order in a copy of the namespace, within `max_iterations`, and return that copy.

        Only the last source sees `names`, except for the constants of mutations.
        """
        code_objects = list(map(_compile_source, sources))
        scope = self.scope | {name: value for name, value in names.items() if CONSTANT_NAME.fullmatch(name)}
        with self.prepare_execution(max_iterations):
            for code in code_objects[:-1]:
                exec(code, scope)
            exec(code_objects[-1], scope := scope | names)
        return scope

    def wrap_callbacks(self, callbacks: dict[str, Any]) -> dict[str, CallRecorder]:
        """Return each of `callbacks` wrapped in a `CallRecorder`."""
        functions = {
            name: self.run_sources(f"f = {callback.source}", names=copy_generators(callback.names))["f"]
            if isinstance(callback, Function)
            else callback
            for name, callback in callbacks.items()
        }
        return {name: CallRecorder(function) for name, function in functions.items()}

    def compile_quantity(self, source: str) -> Callable[[Run], Any]:
        """Return a function that evaluates `source` on a run's arguments and results, and the lesson's names."""
        code = compile(parse_source(source, "A quantity", "eval"), "<quantity>", "eval")
        read_names = parse_cell(source)[0].read_names

        def measure(run: Run) -> Any:
            run.require_results(read_names)
            return eval(
                code,
                self.scope
                | run.names
                | {name: getattr(run, name) for name in run.call.generator_names & run.names.keys()},
            )

        return measure

    @contextmanager
    def prepare_execution(self, max_iterations: float = np.inf) -> Iterator[None]:
        """Enter the assignment's directory, silence stdout and NumPy, and limit loops to `max_iterations`."""
        self.iteration_count, self.max_iterations = 0, max_iterations
        try:
            with chdir(self.directory), np.errstate(all="ignore"), redirect_stdout(io.StringIO()):
                yield
        finally:
            self.max_iterations = np.inf

    def _run_cells(self, cells: list[str]) -> None:
        """Run each statement of `cells`. One that fails, as a magic does, matters only if a reference answer fails."""
        os.environ["MPLBACKEND"] = "agg"  # so that `plt.show()` opens no window
        nodes = [statement.node for source in cells for statement in parse_cell(source) if statement.node]
        with self.prepare_execution(), warnings.catch_warnings(action="ignore"):
            for node in nodes:
                with suppress(Exception):
                    exec(compile_with_loop_counter([deepcopy(node)]), self.scope)
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")

    def _count_iteration(self) -> None:
        self.iteration_count += 1
        if self.iteration_count > self.max_iterations:
            raise IterationLimitExceeded


@lru_cache(maxsize=4096)
def _compile_source(source: str) -> CodeType:
    return compile_with_loop_counter(ast.parse(source).body)
