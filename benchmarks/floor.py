"""Measures the floor of grading: the CPU time of the students' own code alone.

One unconfined process runs the lesson and collects the calls that the checks make of a right answer. That is not timed.
For each student, it then executes their answers and added cells once, in a copy of the lesson's namespace, and each
of those calls once. Only these `exec` calls are timed, so there is no sandbox, serialization, comparison, diagnosis or
page. No figure is drawn, and the course's cells that try an answer out are not run. Code that exceeds the course's
`step_seconds` counts for that long, and the rest of that student's calls of that function are skipped.
"""

import multiprocessing
import os
import resource
import signal
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import psutil
import pytest

from benchmarks.classes import has_mistake
from proxlab.checking.call import Call, Function
from proxlab.checking.candidate import CallError
from proxlab.course.directory import Course
from proxlab.course.settings import MB
from proxlab.engine.plugin import GradingPlugin
from proxlab.sandbox.launcher import SINGLE_THREAD_VARIABLES
from proxlab.submissions.loader import load_directory


class StepTimeout(BaseException):
    """Raised in a student's code that has exceeded the time limit."""


class CallCollector:
    """A pytest plugin that keeps the lesson's namespace and the checks' calls, after a run on the reference answers."""

    scope: dict[str, Any]
    calls: list[Call]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        [plugin] = [item for item in session.config.pluginmanager.get_plugins() if isinstance(item, GradingPlugin)]
        self.scope, self.calls = plugin.namespace.scope, []
        for checker in plugin.checkers.values():
            for function, checks in checker.group_checks_by_function().items():
                candidate = plugin.get_reference(function).clone()
                for expectation in (expectation for check in checks for expectation in check.expectations):
                    expectation.observe(candidate)
                outcomes = candidate.outcomes.items()
                self.calls += [call for call, outcome in outcomes if not isinstance(outcome, CallError)]


class CodeTimer:
    """Executes code within `timeout_seconds` for each step, and adds up its CPU time in `seconds`."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds, self.seconds = timeout_seconds, 0.0
        signal.signal(signal.SIGPROF, self._raise_timeout)

    def execute_source(self, source: str, scope: dict[str, Any]) -> BaseException | None:
        """Execute `source` in `scope`, and return the exception that it raised, or None."""
        start = time.process_time()
        try:
            signal.setitimer(signal.ITIMER_PROF, self.timeout_seconds)
            exec(source, scope)
        except (Exception, SystemExit, StepTimeout) as error:
            return error
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.seconds += time.process_time() - start
        return None

    def _raise_timeout(self, *arguments: object) -> None:
        raise StepTimeout


def measure_floor(course: Course, assignment_id: str) -> float:
    """Return the CPU seconds of the code in all submissions of `assignment_id`, which must have checks."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, SINGLE_THREAD_VARIABLES), ProcessPoolExecutor(1, context) as executor:
        return executor.submit(_time_class, course.root, assignment_id).result()


def _time_class(root: Path, assignment_id: str) -> float:
    """Do the work of `measure_floor`. This changes the limits and the signal handlers of the process."""
    course, collector = Course(root), CallCollector()
    release = course.load_release(assignment_id)
    with open(os.devnull, "w") as null_file, redirect_stdout(null_file), chdir(root):
        if pytest.main([str(course.checks_directory / assignment_id)], plugins=[collector]):
            raise click.ClickException(f"The reference answers of '{assignment_id}' fail their checks.")
        import matplotlib.pyplot as plt  # the lesson has selected the backend

        warnings.simplefilter("ignore")
        max_bytes = psutil.Process().memory_info().vms + course.settings.memory_mb * MB
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
        timer = CodeTimer(course.settings.step_seconds)
        for index, student_id in enumerate(course.list_students(assignment_id)):
            directory = course.get_directory("submitted", assignment_id, student_id)
            cells = load_directory(directory, release, course.settings).cells
            sources = [cell.source for cell in cells if cell.kind == "code" and cell.origin != "course"]
            errors = _execute_student(timer, sources, collector.calls, dict(collector.scope))
            if errors and not has_mistake(index):
                click.echo(f"The floor omits code of {student_id}, which raised {errors[0]}.", err=True)
            plt.close("all")
    return timer.seconds


def _execute_student(timer: CodeTimer, sources: list[str], calls: list[Call], scope: dict[str, Any]) -> list[str]:
    """Execute the cells `sources` and then `calls` in `scope`. Return the exceptions that they raised, as text."""
    errors = [repr(error) for source in sources if (error := timer.execute_source(source, scope))]
    timed_out_functions = set()
    for call in calls:
        if call.function in timed_out_functions:
            continue
        arguments = {
            name: eval(value.source, scope | deepcopy(value.names)) if isinstance(value, Function) else deepcopy(value)
            for name, value in call.arguments.items()
        }
        if error := timer.execute_source(call.code, scope | arguments):
            errors.append(repr(error))
        if isinstance(error, StepTimeout):
            timed_out_functions.add(call.function)
    return errors
