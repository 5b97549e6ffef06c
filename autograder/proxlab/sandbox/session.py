"""Run a notebook in a child. A stopped step is skipped, and if the child has exited a new child replays the rest."""

import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from proxlab.course.settings import MB
from proxlab.exceptions import InfrastructureError
from proxlab.outputs import Output, OutputBudget, has_error
from proxlab.sandbox.launcher import ChildProcess, Launcher
from proxlab.sandbox.messages import (
    EXTERNAL_SIGNALS,
    INTERNAL_ERROR,
    OUT_OF_MEMORY,
    CallFailed,
    CallMessage,
    CellDone,
    Ready,
    Repairs,
    Returned,
    RunCall,
    RunCell,
    SkipCell,
    Step,
    WriteFiles,
    receive_message,
    send_message,
)
from proxlab.sandbox.time_budget import TimeBudget
from proxlab.sandbox.watchdog import ExecutionStopped, ProcessExited, Watchdog, create_memory_error

WHOLE_CELL = (0, 0)  # the step before a cell's first statement


@dataclass(frozen=True)
class PlannedCell:
    """A cell to run."""

    source: str
    cell_id: str
    submission_index: int | None = None  # its index in the submission, or None for the course's code
    only_adds_names: bool = False
    draws_figures: bool = False
    question_id: str | None = None  # if it is graded manually
    is_test: bool = False  # an nbgrader test cell
    is_trial: bool = False  # a given cell that calls an answer, and that no later code seems to need
    repairs: Repairs = "all"
    skip_reason: str | None = None
    saved_stdout: str = ""


class Checkpoint(NamedTuple):
    """The position after `cell_count` cells, and after the next cell's statements above `line`."""

    cell_count: int
    line: int = 0


class ReplayBudgetExceeded(ExecutionStopped):
    """The replay budget is exhausted, so the student's functions can no longer be called."""


class SandboxSession:
    """Runs `cells` and calls in children from `launcher`, with `files` in their working directory."""

    def __init__(self, launcher: Launcher, cells: list[PlannedCell], files: dict[str, bytes]) -> None:
        self.launcher, self.limits = launcher, launcher.setup.limits
        self.cells, self.files = cells, files
        self.time_budget = TimeBudget(self.limits, launcher.setup.deadline)
        self.output_budget = OutputBudget(self.limits.output_mb * MB)
        self.outputs: dict[int, list[Output]] = {}  # of each cell's first complete run
        self.replies: dict[int, CellDone] = {}  # of each cell's first complete run
        self.skip_reasons: dict[tuple[int, tuple[int, int]], str] = {}  # by cell and step
        self.stopped_steps: dict[int, dict[tuple[int, int], Output]] = defaultdict(dict)
        self.child: ChildProcess | None = None
        self.position = Checkpoint(0)  # how far the child has run
        self.checkpoint = Checkpoint(len(cells))  # how far it must have run before a call

    @property
    def was_repaired(self) -> bool:
        return any(reply.was_repaired for reply in self.replies.values())

    def may_bind(self, index: int, names: set[str]) -> bool:
        """Return whether the cell at `index`, which only adds names, bound one of `names` or did not run in full."""
        reply = self.replies.get(index)
        if reply is None or reply.substitution or has_error(self.outputs[index]):
            return True
        return not names.isdisjoint(reply.bound_names)

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Make later calls run at `checkpoint`. Close the child if it cannot continue to that position."""
        if self.position > checkpoint or self.position.line:
            self.close()
        self.checkpoint = checkpoint

    def run_cells(self) -> None:
        """Run the cells up to the checkpoint, restarting the child as needed, while the replay budget lasts."""
        while (self.child is None or self.position < self.checkpoint) and not self.time_budget.is_replay_exhausted:
            if self.child is None:
                self._start_child()
                continue
            try:
                self._run_cell(self.position.cell_count)
                self.position = min(Checkpoint(self.position.cell_count + 1), self.checkpoint)
            except ExecutionStopped as reason:
                self._skip_step(self.index, self.step, reason)

    def run_call(
        self,
        call: RunCall,
        timeout_divisor: float = 1,
        callback_handler: Callable[[RunCall], bytes | None] | None = None,
    ) -> Returned | CallFailed:
        """Run `call` at the checkpoint, with the step timeout divided by `timeout_divisor`.

        `callback_handler` serves the child's calls to injected functions. Raise ExecutionStopped if the call is
        stopped.
        """
        self.run_cells()
        if self.time_budget.is_past_deadline:
            raise ReplayBudgetExceeded("could not be called, since the platform's time limit was reached")
        if self.child is None or self.position < self.checkpoint:
            raise ReplayBudgetExceeded(
                "could not be called, since the notebook takes too long to run again after each stop"
            )
        with self._supervise_step(self.limits.step_seconds / timeout_divisor):
            send_message(self.child.connection, call)
            reply: CallMessage
            while isinstance(reply := receive_message(self.child.connection, CallMessage, self._max_bytes), RunCall):
                send_message(self.child.connection, callback_handler(reply) if callback_handler else None)
            self.watchdog.check_disk()
        if timeout_error := self.watchdog.end_step()[1]:
            raise timeout_error
        return reply

    def close(self) -> int:
        """Terminate the child and return its exit status, or 0 if there is no child."""
        child, self.child, self.position = self.child, None, Checkpoint(0)
        if child is None:
            return 0
        self.watchdog.stop()
        return child.terminate()

    @property
    def _max_bytes(self) -> int:
        return (max(self.limits.result_mb, self.limits.output_mb) + 1) * MB

    def _start_child(self) -> None:
        """Launch a child and its watchdog, and send it the files."""
        self.child = self.launcher.launch_child()
        self.watchdog = Watchdog(self.child, self.limits)
        self.time_budget.charge_start()
        if self.files:
            try:
                send_message(self.child.connection, WriteFiles(self.files))
                receive_message(self.child.connection, Ready)
            except EOFError, OSError:
                raise InfrastructureError("The process for student code ended before it ran any.") from None

    def _run_cell(self, index: int) -> None:
        """Run or skip the cell at `index`, and store the outputs of its first run."""
        cell, is_first_run = self.cells[index], index not in self.outputs
        self.index, self.step = index, Step(WHOLE_CELL, source=cell.source)
        if (
            cell.source
            and is_first_run
            and self.time_budget.is_exhausted
            and WHOLE_CELL not in self.stopped_steps[index]
        ):
            self._skip_step(index, self.step, ExecutionStopped("was not run, since the notebook's time was used up"))
        reply = CellDone([])
        if skip_reason := cell.skip_reason or self.skip_reasons.get((index, WHOLE_CELL)):
            self._run_steps(SkipCell(cell.source, skip_reason))
        elif cell.source:
            request = RunCell(
                source=cell.source,
                only_adds_names=cell.only_adds_names,
                is_quiet=not is_first_run or cell.submission_index is None and not cell.is_test,
                draws_figures=cell.draws_figures,
                is_test=cell.is_test,
                is_student_code=cell.submission_index is not None,
                repairs=cell.repairs,
                saved_stdout=cell.saved_stdout,
            )
            reply = self._run_steps(request)
        if is_first_run:
            self.replies[index] = replace(reply, outputs=[])
            self.outputs[index] = self.output_budget.truncate_outputs(
                [*reply.outputs, *self.stopped_steps[index].values()], cell.question_id
            )

    def _run_steps(self, request: RunCell | SkipCell) -> CellDone:
        """Send `request`, then allow or skip each step that the child announces, until the cell is done."""
        assert self.child
        message: RunCell | SkipCell | str | None = request
        cell = self.cells[self.index]
        is_student_code = cell.submission_index is not None and isinstance(request, RunCell)
        while True:
            key = self.index, self.step.position
            try:
                with self._supervise_step(self.time_budget.get_timeout(key, is_student_code)):
                    send_message(self.child.connection, message)
                    reply: Step | CellDone = receive_message(self.child.connection, Step | CellDone, self._max_bytes)
                    self.watchdog.check_disk()
            finally:
                seconds, timeout_error = self.watchdog.end_step()
                self.time_budget.charge_step(key, is_student_code, seconds)
            if timeout_error:
                self._skip_step(self.index, self.step, timeout_error)
            if isinstance(reply, CellDone):
                return reply
            self.step = reply
            if not self.time_budget.may_begin((self.index, reply.position), is_student_code):
                self.close()
                self.step = Step(WHOLE_CELL, source=request.source)
                raise ExecutionStopped("was ended, since the notebook's time was used up")
            line = reply.line + reply.position[0] - 1  # each cell magic around it has a line of its own
            is_past_end = (
                Checkpoint(self.index, line) >= self.checkpoint or cell.is_test and self.stopped_steps[self.index]
            )
            message = "" if is_past_end else self.skip_reasons.get((self.index, reply.position))

    def _skip_step(self, index: int, step: Step, reason: ExecutionStopped) -> None:
        """Record that `step` of the cell at `index` was stopped for `reason`, so that replays skip it."""
        if step.position in self.stopped_steps[index]:  # stopped twice, so the cause is elsewhere in the cell
            step = Step(WHOLE_CELL, source=self.cells[index].source)
        first_line = step.source.partition("\n")[0][:200]
        line = f"\nin line {step.line} of its cell: {first_line}" if step.line else ""
        self.stopped_steps[index][step.position] = Output.from_text(
            "error", f"Stopped: {step.description[:40]} {reason}{line}"
        )
        self.skip_reasons[index, step.position] = str(reason)

    @contextmanager
    def _supervise_step(self, seconds: float) -> Iterator[None]:
        """Begin a step with a timeout of `seconds`.

        A failure in the block terminates the child, and raises ExecutionStopped if the student caused it, or else
        InfrastructureError.
        """
        self.watchdog.begin_step(self.time_budget.cap_timeout(seconds))
        try:
            yield
        except ExecutionStopped, InfrastructureError:
            self.close()
            raise
        except EOFError, OSError:
            self.watchdog.wait_for_exit()  # otherwise the kill in `close` would look like an external signal
            exit_status = self.close()
            raise self.watchdog.kill_reason or self._create_exit_error(exit_status) from None
        except ValueError, RecursionError:
            self.close()
            raise ExecutionStopped("wrote to the grader's own channel") from None

    def _create_exit_error(self, exit_status: int) -> ExecutionStopped | InfrastructureError:
        """Return the exception that describes the child's `exit_status`."""
        if exit_status == OUT_OF_MEMORY:
            return create_memory_error(self.limits)
        if exit_status == INTERNAL_ERROR:
            return ExecutionStopped("made the grader's own code fail")
        if exit_status >= 0:
            return ProcessExited(f"ended the Python process with exit status {exit_status}")
        if -exit_status in EXTERNAL_SIGNALS:
            return InfrastructureError(
                f"The process for student code was ended from outside ({signal.strsignal(-exit_status)})."
            )
        return ExecutionStopped(f"crashed the Python process ({signal.strsignal(-exit_status)})")
