"""The student's functions, which run in the sandbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from proxlab.cell_parser import NameGraph, classify_defined_names, find_answered_names
from proxlab.checking.call import Call
from proxlab.checking.callback_server import CallbackServer, FailedCall, format_shapes
from proxlab.checking.candidate import CallError, CallOutcome, Candidate
from proxlab.checking.literals import mask_numbers
from proxlab.checking.mutant import Reference
from proxlab.models import ExerciseResult
from proxlab.sandbox import messages
from proxlab.sandbox.serializer import deserialize
from proxlab.sandbox.session import SandboxSession
from proxlab.sandbox.watchdog import ExecutionStopped, LimitExceeded, ProcessExited, TimeLimitExceeded

ENDLESS_LOOP_MESSAGE = (
    "Even a tiny input takes too long: look for a loop whose exit test can never pass, or for needless work."
)
# No line of the student's follows this text if the check's own line calls the result.
NONE_CALLED_TEXT = "TypeError: 'NoneType' object is not callable"
NONE_CALLED_MESSAGE = "{} returned None where a function is expected: is a `return` missing?"
TIMEOUT_DIVISOR = 20  # divides the time limit of a function that has timed out
MAX_TIMEOUT_COUNT = 15  # timeouts after which a function is no longer called
MAX_TRIVIAL_COST = 300  # a call up to this cost exceeds a limit only through a mistake
MAX_CODE_LENGTH = 10_000  # characters
# The exceptions that a missing definition, a file or a setting of the process can cause on any input.
CONTEXT_ERRORS = frozenset(
    {"NameError", "AttributeError", "ImportError", "OSError", "Warning", "FloatingPointError", "RecursionError"}
)


class StudentNotebook:
    """A student's notebook at one checkpoint, and what the calls to it have revealed."""

    def __init__(self, session: SandboxSession) -> None:
        self.session = session
        self.unanswered_functions: set[str] = set()
        self.review_reason: str | None = None  # a substitution or a use of a library that needs manual review
        self.limit_reason: str | None = None  # a limit that a correct but slow answer may have exceeded
        self.has_timed_out = False
        self.has_context_error = False  # a call raised one of CONTEXT_ERRORS
        self.last_usage = messages.Usage()

    @cached_property
    def graph(self) -> NameGraph:
        return NameGraph(cell.source for cell in self.session.cells if cell.submission_index is not None)

    def get_review_reason(self, exercise: ExerciseResult) -> str | None:
        """Return why the deductions of `exercise` are not final. A limit does not count if a mistake explains it."""
        mistakes = {deduction.failure.mistake for deduction in exercise.deductions}
        is_explained = mistakes.isdisjoint({None, ENDLESS_LOOP_MESSAGE})
        return self.review_reason or (None if is_explained else self.limit_reason)

    def find_defining_source(self, function: str) -> str | None:
        """Return the truncated source of the last executed cell that answers `function`, or None."""
        executed_cells = self.session.cells[: self.session.checkpoint.cell_count + 1]
        return next(
            (
                cell.source[:MAX_CODE_LENGTH]
                for cell in reversed(executed_cells)
                if function in find_answered_names(cell.source)
            ),
            None,
        )

    def may_use(self, function: str, name: str) -> bool:
        """Return whether the source of `function` depends on `name`, directly or indirectly."""
        return name in self.graph.find_dependencies({function})

    @contextmanager
    def preserve_status(self) -> Iterator[None]:
        """Keep calls that only improve the feedback from holding the score or marking the notebook as timed out."""
        status = self.review_reason, self.limit_reason, self.has_timed_out
        try:
            yield
        finally:
            self.review_reason, self.limit_reason, self.has_timed_out = status

    def call_function(
        self,
        call: messages.RunCall,
        is_tiny: bool,
        timeout_divisor: float = 1,
        callback_handler: Callable[[messages.RunCall], bytes | None] | None = None,
        is_trivial: bool = True,
    ) -> CallOutcome:
        """Run `call` in the sandbox and return its outcome. Raise `CallError` if it has no result.

        Unless `is_tiny`, numbers in an exception's message are masked. The time limit is divided by `timeout_divisor`.
        `callback_handler` serves calls to the course's functions. Unless `is_trivial`, an exceeded limit is recorded
        for review.
        """
        function = call.function
        try:
            reply = self.session.run_call(call, timeout_divisor, callback_handler)
        except ExecutionStopped as reason:
            self.has_timed_out |= isinstance(reason, TimeLimitExceeded)
            if not isinstance(reason, LimitExceeded | ProcessExited):
                self.review_reason = f"{function} {reason}."
            elif isinstance(reason, LimitExceeded) and not is_trivial:
                self.limit_reason = f"{function} {reason}, on a large input."
            raise CallError(
                "endless" if isinstance(reason, TimeLimitExceeded) else "raised", f"{function} {reason}."
            ) from None
        self.last_usage = reply.usage
        if substitution := reply.substitution:
            subject = f"it may depend on `{substitution.source[:100]}`, which" if substitution.source else function
            self.review_reason = self.review_reason or mask_numbers(f"{subject} {substitution.reason[:200]}.")
        if isinstance(reply, messages.CallFailed) and reply.exception:
            self.has_context_error |= not CONTEXT_ERRORS.isdisjoint(reply.exception.class_names)
            if str(reply.exception) == NONE_CALLED_TEXT:
                raise CallError("raised", NONE_CALLED_MESSAGE.format(function), reply.exception.class_names)
            exception_text = str(reply.exception) if is_tiny else mask_numbers(str(reply.exception)[:400])
            raise CallError("raised", f"{function} raised {exception_text}", reply.exception.class_names)
        if isinstance(reply, messages.CallFailed):
            self.unanswered_functions.add(function)
            raise CallError("undefined", self._explain_undefined(function))
        try:
            return CallOutcome(deserialize(reply.value), reply.modified_names[:20], reply.aliased_paths[:20])
        except ValueError:
            self.review_reason = f"the result of {function} could not be read."
            raise CallError("raised", f"{function} returned something that is not plain data.") from None

    def _explain_undefined(self, function: str) -> str:
        """Return a message that says why `function` is undefined: its cell failed, or it is not answered."""
        for index, outputs in reversed(self.session.outputs.items()):
            errors = [output.text[:2000] for output in outputs if output.kind == "error"]
            if errors and function in classify_defined_names(self.session.cells[index].source):
                return f"{function} is not defined, because its cell failed with {errors[0]}"
        return f"{function} is not answered: it is still the stub, or has another name."


class StudentFunction(Candidate):
    """A student's function, which calls `injected_references` in place of the student's answers of those names."""

    reference: Reference

    def __init__(
        self,
        notebook: StudentNotebook,
        reference: Reference,
        injected_references: list[Reference],
        watched_names: list[str],
    ) -> None:
        super().__init__()
        self.notebook, self.reference, self.defaults = notebook, reference, reference.defaults
        self.injected_functions = {injected.function: injected.value for injected in injected_references}
        self.injected_references = injected_references
        self.watched_names, self.usage = watched_names, messages.Usage()
        self.timeout_count = 0

    def clone(self, restart: bool = False) -> StudentFunction:
        if restart:
            self.notebook.session.close()
        clone = StudentFunction(self.notebook, self.reference, self.injected_references, self.watched_names)
        clone.timeout_count, clone.repeat_count = self.timeout_count, self.repeat_count + 1 + restart
        return clone

    def only_wraps(self, name: str) -> bool:
        return name in self.usage.names and not self.usage.has_loop

    def uses_name(self, name: str) -> bool:
        if name not in self.usage.names:
            return False
        if self.usage.has_loop or self.usage.has_comparison:
            function = self.reference.function
            self.notebook.review_reason = f"{function} uses {name} beside steps of its own, perhaps only to check them."
        return True

    def _execute_call(self, call: Call) -> CallOutcome:
        """Run `call` in the sandbox, with a shorter time limit after a timeout."""
        untried_error = CallError("untried", f"{call.function} had already run out of time.")
        if self.timeout_count >= MAX_TIMEOUT_COUNT:
            raise untried_error
        callbacks = self.reference.namespace.wrap_callbacks(call.callbacks)
        returns_table = self.reference.returns_table(call)
        request = messages.RunCall(
            call.function,
            call.serialized_arguments,
            call.code,
            list(self.injected_functions),
            list(callbacks),
            returns_table,
        )
        request.global_seed = self.compute_global_seed(call)
        request.watched_names = self.watched_names
        request.other_answers = [name for name in self.reference.namespace.sources if name != call.function]
        is_trivial = bool(self.timeout_count) or self.reference.measure_cost(call) <= MAX_TRIVIAL_COST
        self.notebook.last_usage = messages.Usage()
        try:
            with CallbackServer(
                self.reference.namespace, self.injected_functions, callbacks, self.notebook.session.limits
            ) as callback_server:
                outcome = self.notebook.call_function(
                    request,
                    call.is_tiny,
                    TIMEOUT_DIVISOR if self.timeout_count else 1,
                    callback_server.handle_call,
                    is_trivial,
                )
        except CallError as error:
            if "CallbackError" in error.class_names:
                error.detail = self._describe_shape_error(call, callback_server.failed_call) or error.detail
            self.timeout_count += error.kind == "endless"
            raise untried_error if error.kind == "endless" and self.timeout_count > 1 else error from None
        finally:
            self._add_usage(self.notebook.last_usage)
        return replace(outcome, callbacks=callbacks)

    def _describe_shape_error(self, call: Call, failed_call: FailedCall | None) -> str | None:
        """Describe `failed_call` if the reference answer passes that callback other shapes during `call`."""
        if not failed_call or isinstance(outcome := self.reference.outcomes[call], CallError):
            return None
        callback = outcome.callbacks.get(failed_call.function)
        expected = {format_shapes(record.args) for record in callback.call_args_list} if callback else set()
        if len(expected) != 1 or failed_call.shapes in expected or not all([failed_call.shapes, *expected]):
            return None
        return (
            f"{call.function} passed {failed_call.function} an array of shape {failed_call.shapes}, "
            f"but the expected shape is {expected.pop()}."
        )

    def _add_usage(self, usage: messages.Usage) -> None:
        self.usage.names |= usage.names.intersection(self.watched_names)
        self.usage.has_loop |= usage.has_loop
        self.usage.has_comparison |= usage.has_comparison
