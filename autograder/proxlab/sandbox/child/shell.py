"""An IPython shell that behaves like a Jupyter kernel, and runs each cell one statement at a time."""

import ast
import builtins
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from proxlab.cell_parser import (
    LEADING_BLANK_LINES,
    expand_statement,
    find_bound_names,
    is_stub,
    isolate_syntax_errors,
    parse_cell,
)
from proxlab.course.settings import MB
from proxlab.outputs import Output
from proxlab.sandbox.child import display
from proxlab.sandbox.child.alarm import Alarm, TimeoutInterrupt
from proxlab.sandbox.child.environment import describe_environment_error, format_message
from proxlab.sandbox.child.stand_ins import StandIns
from proxlab.sandbox.child.substitutions import SubstitutionTracker
from proxlab.sandbox.child.tracer import ExecutionTracer
from proxlab.sandbox.messages import (
    INTERNAL_ERROR,
    OUT_OF_MEMORY,
    CellDone,
    ExceptionInfo,
    RunCell,
    SandboxConfig,
    SkipCell,
    Step,
)

ASYNC_KEYWORD = re.compile(r"\b(await|async)\b")
STARTS_TASKS = re.compile(r"\b(create_task|ensure_future|gather|get_running_loop)\(")
RUNS_EVENT_LOOP = re.compile(r"\A%%|\b(run|run_until_complete)\(")


class NotebookShell(InteractiveShell):
    """Runs cells, captures their outputs, and asks the worker before each top-level statement."""

    collector: display.OutputCollector
    lesson_error: ExceptionInfo | None
    kernel = None  # pandas formats tables for a notebook if the shell has this attribute

    @classmethod
    def start(cls, setup: SandboxConfig) -> NotebookShell:
        """Create the process's shell, and run the lesson of `setup` in it."""
        # IPython formats each traceback for its history. In the default mode, that reads and highlights every frame.
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"xmode": "Minimal"}})
        shell = cls.instance(
            config=config, display_pub_class=display.CapturingPublisher, displayhook_class=display.CapturingDisplayHook
        )
        shell.collector = display.OutputCollector(setup.limits.output_mb * MB)
        sys.stdout = display.CapturedStream("stdout", shell.collector)
        sys.stderr = display.CapturedStream("stderr", shell.collector)
        sys.path.insert(0, "")
        shell.stand_ins.install()
        np.random.seed(0)  # so that a regrade draws the same figures
        formatter: Any = shell.display_formatter
        formatter.ipython_display_formatter.for_type("matplotlib.figure.Figure", shell.collector.add_figure)
        shell.lesson_error = shell._run_lesson(setup)
        return shell

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.substitutions = SubstitutionTracker(self.user_ns)
        self.stand_ins = StandIns(self.substitutions)
        self.tracer = ExecutionTracer(self.user_ns, self.record_environment_error)
        self.alarm = Alarm(lambda: self.substitutions.record("did not finish within the time limit"))
        self.request_step: Callable[[Step], str | None] = lambda step: None  # returns why a step is skipped
        self.is_in_lesson = True
        self.cell_files: set[str] = set()  # of the cells after the lesson
        self.stub_names: set[str] = set()
        self.protected_names: dict[str, Any] = {}  # the builtins and the lesson's modules, for the code of a call
        self.request: RunCell | None = None
        self.sources: list[str] = []  # of the running cell, and of those that its magics are running
        self.last_error: ExceptionInfo | None = None

    def _run_lesson(self, setup: SandboxConfig) -> ExceptionInfo | None:
        """Run the whole lesson. Return its first exception, unless `setup` allows errors."""
        self.enable_matplotlib()
        self.tracer.course_files.update(map(os.path.abspath, setup.files))
        for source in setup.lesson:
            self.run_notebook_cell(RunCell(source, False, True, False, False, False, "none", ""))
            if self.first_error and not setup.allows_lesson_errors:
                return self.first_error
        self.is_in_lesson = False
        self.protected_names = {name: value for name, value in vars(builtins).items() if name not in self.user_ns}
        self.protected_names |= {name: value for name, value in self.user_ns.items() if type(value) is ModuleType}
        return None

    def enter_directory(self, setup: SandboxConfig) -> None:
        """Register the working directory as the location of the student's files and of `setup.files`."""
        self.tracer.directory = os.getcwd()
        self.tracer.course_files.update(map(os.path.abspath, setup.files))

    def run_notebook_cell(self, request: RunCell) -> CellDone:
        """Run the cell in `request`, and return its outputs and completion."""
        previous_values = dict(self.user_ns) if request.only_adds_names else {}
        self.collector.start_cell(request.is_quiet, request.draws_figures)
        self.request, self.reply = request, CellDone([])
        self.first_error: ExceptionInfo | None = None
        self.stand_ins.saved_stdout = request.saved_stdout
        self.run_cell(request.source, store_history=True)
        self.request = self.tracer.key = None
        if request.only_adds_names:
            self.reply.bound_names = _find_changed_names(previous_values, self.user_ns)
        self.user_ns.update(previous_values)
        self.reply.outputs, self.reply.completion = self.collector.outputs.items, self.collector.completion
        self.collector.start_cell(quiet=True)
        return self.reply

    def skip_cell(self, request: SkipCell) -> None:
        """Record that the cell in `request` was not run, and taint what it may have changed."""
        self.substitutions.begin(request.source)
        self.substitutions.record(request.reason)
        self.substitutions.taint(parse_cell(request.source))

    def run_cell(self, raw_cell: str, *args: Any, **options: Any) -> Any:
        """Run `raw_cell`. If all repairs are enabled, a statement with a syntax error fails alone."""
        source = LEADING_BLANK_LINES.sub("", raw_cell)
        self.sources.append(source)
        try:
            with self.alarm.set_armed(False):
                if self.request and self.request.repairs == "all":
                    source = isolate_syntax_errors(source)
                    self.reply.was_repaired |= source != self.sources[-1]
                return super().run_cell(source, *args, **options)
        finally:
            self.sources.pop()

    def should_run_async(self, raw_cell: str, **options: Any) -> bool:
        """Return whether `raw_cell` needs the event loop.

        In a kernel the loop is always running, so a cell without `await` can start a task.
        """
        starts_tasks = STARTS_TASKS.search(raw_cell) and not RUNS_EVENT_LOOP.search(raw_cell)
        return bool(starts_tasks or ASYNC_KEYWORD.search(raw_cell) and super().should_run_async(raw_cell, **options))

    async def run_ast_nodes(  # type: ignore[override]
        self, nodelist: list[ast.stmt], cell_name: str, interactivity: str = "last_expr", **options: Any
    ) -> bool:
        """Run the statements `nodelist`, and return whether one raised an exception of its own."""
        if not self.request:
            return bool(await super().run_ast_nodes(nodelist, cell_name, interactivity, **options))
        if not self.is_in_lesson:
            self.cell_files.add(cell_name)
        if not self.request.is_student_code:
            self.tracer.course_files.add(cell_name)
        depth, lines = len(self.sources), self.sources[-1].split("\n")
        has_failed = False
        try:
            for index, node in enumerate(nodelist):
                if self._should_run(node, has_failed):
                    line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                    source = "\n".join(lines[line - 1 : node.end_lineno] if nodelist[1:] else lines)
                    step = Step((depth, index), "this statement", line, source)
                    node_interactivity = interactivity if node is nodelist[-1] else "none"
                    has_failed |= await self._run_statement(node, step, cell_name, node_interactivity, options)
            if self.request_step(Step((depth, len(nodelist)), "drawing the figures")) is not None:
                display.close_figures()
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        except Exception:  # IPython has caught the student's, and would attribute this one to the student too
            os._exit(INTERNAL_ERROR)
        self.substitutions.begin()  # the statement of an enclosing cell magic is not affected as a whole
        return has_failed

    async def _run_statement(
        self, node: ast.stmt, step: Step, cell_name: str, interactivity: str, options: dict[str, Any]
    ) -> bool:
        """Run `node`, and return whether it raised an exception that ends the cell in the student's kernel too."""
        assert self.request
        substitutions = self.substitutions
        substitutions.begin(step.source)
        if (skip_reason := self.request_step(step)) is not None:
            if skip_reason:
                substitutions.record(skip_reason)
                substitutions.taint(expand_statement(node))
            return False
        self.last_error, is_traced = None, substitutions.has_taints
        is_interruptible = "await " not in self.sources[-1]  # an interrupt would leave the rest in asyncio's loop
        with self.tracer.trace(object(), {}) if is_traced else nullcontext(), self.alarm.set_armed(is_interruptible):
            has_raised = await super().run_ast_nodes([node], cell_name, interactivity, **options)
        if is_traced:
            substitutions.record_reads(self.tracer.get_read_names())
        substitutions.finish_statement(node, is_complete=not has_raised)
        self.reply.substitution = self.reply.substitution or substitutions.current
        if not has_raised:
            names = find_bound_names(node)
            self.stub_names = self.stub_names | names if is_stub(node) else self.stub_names - names
            return False
        if self.request.is_test:
            self.collector.completion.error = self.last_error.name if self.last_error else "Error"
            self.collector.completion.line = step.line
        return self.request.is_test or not substitutions.current

    def _should_run(self, node: ast.stmt, has_failed: bool) -> bool:
        """Return whether to run `node`. A decision that differs from a kernel's is a repair."""
        assert self.request
        if self.request.repairs == "none" or self.request.is_test:
            return not has_failed
        if is_stub(node):
            should_run = self._binds_only_new_names(node)
        elif not has_failed or isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
            should_run = True
        else:
            should_run = self._binds_only_new_names(node) and not isinstance(node, ast.For | ast.While)
        self.reply.was_repaired |= should_run == has_failed
        return should_run

    def _binds_only_new_names(self, node: ast.stmt) -> bool:
        names = find_bound_names(node)
        return bool(names) and all(name not in self.user_ns or name in self.stub_names for name in names)

    def record_environment_error(self, error: BaseException) -> None:
        if reason := describe_environment_error(error, self.user_ns):
            self.substitutions.record(reason)

    def describe_error(self, error: BaseException) -> ExceptionInfo:
        """Return `error` with the innermost line of the notebook's cells in its traceback."""
        if isinstance(error, SyntaxError):
            line = f"in line {error.lineno} of its cell: {error.text or ''}".strip()
            return ExceptionInfo("SyntaxError", str(error.msg), line)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in self.cell_files]
        line = f"in line {frames[-1].lineno} of its cell: {frames[-1].line}" if frames else ""
        class_names = [error_type.__name__ for error_type in type(error).__mro__]
        return ExceptionInfo(class_names[0], format_message(error)[:1000], line, class_names)

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        """Record the exception in `exc_tuple`, or the current exception, as an output of the cell."""
        error = (exc_tuple[1] if exc_tuple else sys.exception()) or RuntimeError()
        if isinstance(error, MemoryError):
            os._exit(OUT_OF_MEMORY)  # a new child frees what the statement still holds
        if isinstance(error, TimeoutInterrupt):  # the worker reports the timeout
            return
        self.record_environment_error(error)
        self.last_error = self.describe_error(error)
        self.first_error = self.first_error or self.last_error
        self.collector.add_output(Output.from_text("error", str(self.last_error)))

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self.showtraceback()
        self.collector.completion.error = "SyntaxError"

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        """Run a timed cell statement by statement like any other, so that one statement can be stopped alone."""
        if magic_name in ("time", "prun"):
            self.run_cell(cell)
            return None
        if magic_name in ("bash", "sh", "script") and not self.is_in_lesson:
            return self.system(cell)
        line = self.stand_ins.shorten_timeit(line) if magic_name == "timeit" else line
        return super().run_cell_magic(magic_name, line, cell)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        line = self.stand_ins.shorten_timeit(line) if magic_name == "timeit" else line
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def enable_gui(self, gui: object = None) -> None:
        pass

    def enable_matplotlib(self, gui: object = None) -> Any:
        return super().enable_matplotlib("inline")

    def system(self, cmd: str) -> None:
        """Run the lesson's shell commands, and no others."""
        if self.is_in_lesson:
            self.system_piped(cmd)
        else:
            self.substitutions.record_shell_command()
            print("Shell commands are not run in grading.")

    def getoutput(self, cmd: str, *args: Any, **kwargs: Any) -> Any:
        if self.is_in_lesson:
            return super().getoutput(cmd, *args, **kwargs)
        self.substitutions.record_shell_command()
        return SList()


def _find_changed_names(before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """Return the names that only one of the namespaces `before` and `after` has, or whose objects differ."""
    names = before.keys() ^ after.keys()
    names |= {name for name in before.keys() & after.keys() if before[name] is not after[name]}
    return {name for name in names if type(name) is str and name.isidentifier()}
