"""Code that answers an exercise: a student's, the reference answer, or that answer with a listed mistake."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from proxlab.checking.call import Call, copy_generators
from proxlab.checking.result_parser import ParsedResult, parse_result
from proxlab.sandbox.serializer import ValuePath, is_required_path


class CallError(Exception):
    """Raised when a call produces no result to evaluate."""

    def __init__(
        self,
        kind: Literal["undefined", "raised", "endless", "untried", "incomplete"],
        detail: str,
        class_names: Sequence[str] = (),
    ) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail
        self.class_names = class_names  # the names of the exception's class and of its bases
        self.call: Call | None = None


@dataclass
class CallOutcome:
    """The value that a call returned, and its side effects on the arguments."""

    value: Any
    modified: list[str] = field(default_factory=list)  # the arguments that changed
    aliased_paths: list[ValuePath] = field(default_factory=list)  # the parts that share memory with an argument
    callbacks: dict[str, Any] = field(default_factory=dict)  # with a record of the calls to each


class Run:
    """A call and its results. A function that is given as an expected value, or to `Answer.plot`, receives one.

    Its attributes are the call's arguments, the reference answer's defaults, the values that `Function` arguments use,
    and the results, as in `run.A` and `run.x`. An unknown name raises AttributeError, and a result that was not
    returned raises `CallError`. A check need not catch either: the expectation fails.
    """

    def __init__(self, candidate: Candidate, call: Call, outcome: CallOutcome, parsed_result: ParsedResult) -> None:
        self._candidate, self.call, self.outcome, self.parsed_result = candidate, call, outcome, parsed_result
        self.derived_calls: list[Call] = []  # those made through `but` and `again` for the current expectation
        self.names = call.enclosed | candidate.defaults | call.arguments | outcome.callbacks | parsed_result.parts

    def __getattr__(self, name: str) -> Any:
        self.require_results({name})
        if name not in self.names:
            raise AttributeError(f"This call has no argument or result '{name}'.")
        return copy_generators(self.names[name]) if name in self.call.generator_names else self.names[name]

    def require_results(self, names: set[str]) -> None:
        """Raise `CallError` if any of `names` is a result of the call that was not returned. Otherwise return None."""
        if missing := names.intersection(self.call.results) - self.parsed_result.parts.keys():
            raise CallError("incomplete", f"{min(missing)} is not returned.")

    def find_aliases(self) -> list[ValuePath]:
        """Return the paths of the parts of the result that share memory with an argument.

        Extra keys, and parts that are aliases in the reference answer too, are excluded.
        """
        expected = self._candidate.reference.get_outcome(self.call)
        paths = [path for path in self.outcome.aliased_paths if path not in expected.aliased_paths]
        return [path for path in paths if is_required_path(path, expected.value)]

    def but(self, **changes: Any) -> Run:
        """Return the `Run` of the same code on other arguments. An equal call that was already made is not repeated.

        Args:
            **changes: The arguments to replace or add, as in `Call.but`.

        Raises:
            CallError: The call has no result, for example because it raises or times out.
            ValueError: The result cannot be split into the parts that the call assigns.
        """
        self.derived_calls.append(call := self.call.but(**changes))
        return self._candidate.get_run(call)

    def again(self) -> Run:
        """Execute the same call again, bypassing the cache, and return the new `Run`.

        Raises:
            CallError: The call has no result, for example because it raises or times out.
            ValueError: The result cannot be split into the parts that the call assigns.
        """
        self.derived_calls.append(self.call)
        return self._candidate.clone().get_run(self.call)


class Candidate(ABC):
    """An implementation of one function. Outcomes are cached, so equal calls run once."""

    reference: Candidate
    defaults: dict[str, Any]

    def __init__(self) -> None:
        self.outcomes: dict[Call, CallOutcome | CallError] = {}
        self.runs: dict[Call, Run] = {}
        self.observations: dict[Any, Any] = {}
        self.result_order: list[str] = []
        self.repeat_count = 0  # a clone has a higher one than its original

    @abstractmethod
    def _execute_call(self, call: Call) -> CallOutcome: ...

    @abstractmethod
    def clone(self, restart: bool = False) -> Candidate:
        """Return the same code with empty caches. With `restart`, also discard any state that earlier calls left."""

    def compute_global_seed(self, call: Call) -> int:
        """Return the seed of `random` and `np.random` for `call`.

        It is the same for all candidates, so a mutant can reproduce a student's draws. It changes with the arguments
        and in a clone, so a repeated call still reveals a use of the global generators.
        """
        return (call.checksum + self.repeat_count) % 2**32

    def only_wraps(self, name: str) -> bool:
        """Return whether the calls so far ran the function `name`, and no loop of the candidate's own."""
        return False

    def uses_name(self, name: str) -> bool:
        """Return whether the calls so far ran the function, class or package `name`, outside any other answer."""
        return False

    def get_outcome(self, call: Call) -> CallOutcome:
        """Return the cached outcome of `call`, or raise its cached `CallError`."""
        if call not in self.outcomes:
            try:
                self.outcomes[call] = self._execute_call(call)
            except CallError as error:
                error.call = call
                self.outcomes[call] = error
        outcome = self.outcomes[call]
        if isinstance(outcome, CallError):
            raise outcome.with_traceback(None)
        return outcome

    def get_run(self, call: Call) -> Run:
        """Return the cached `Run` of `call`, with its result split into named parts."""
        if call not in self.runs:
            outcome = self.get_outcome(call)
            parsed_result = parse_result(
                outcome.value, self.reference.get_outcome(call).value, call.results, self.result_order
            )
            self.result_order = parsed_result.names
            self.runs[call] = Run(self, call, outcome, parsed_result)
        return self.runs[call]
