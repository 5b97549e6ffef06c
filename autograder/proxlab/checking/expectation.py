"""What a check expects of one call, and what was observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from proxlab.checking.call import Call
from proxlab.checking.candidate import CallError, Candidate, Run
from proxlab.checking.comparison import contains_opaque, is_distinctive, is_same_outcome, satisfies_relation
from proxlab.exceptions import InfrastructureError, UserError

Relation = Literal["equals", "at_most", "at_least", "among", "differs_from", "raises"]
MAX_EVIDENCE_RTOL = 1e-4  # the largest relative tolerance at which agreement is evidence of a mistake


@dataclass(frozen=True)
class UnmeasurableValue:
    """A placeholder for a quantity that cannot be computed from a result."""

    reason: str


@dataclass(frozen=True, eq=False)
class Expectation:
    """A `relation` that must hold between a `quantity` of one `call` and a `target`."""

    call: Call
    quantity: str  # Python source, as the student is shown it
    measure: Callable[[Run], Any]
    relation: Relation
    target: Callable[[Run], Any]
    rtol: float = 1e-6
    atol: float = 0
    hint: str | None = None
    rule: Literal["defaults", "arguments"] | None = None  # a built-in rule, with its own failure message
    targets_reference: bool = False  # whether `target` is the reference answer's value of `quantity`

    def observe(self, candidate: Candidate) -> Observation:
        """Return the cached observation of this expectation on `candidate`."""
        if self not in candidate.observations:
            candidate.observations[self] = self._compute_observation(candidate)
        observation: Observation = candidate.observations[self]
        return observation

    def _compute_observation(self, candidate: Candidate) -> Observation:
        """Evaluate `candidate`. An error in the check's arithmetic is the result's fault if the reference has none."""
        try:
            if self.relation == "raises":
                return self._observe_exception(candidate)
            with np.errstate(all="ignore"):
                run = candidate.get_run(self.call)
                compared_calls: list[Call] = []
                run.derived_calls = compared_calls
                actual, expected = self.measure(run), self.target(run)
                holds = satisfies_relation(self.relation, actual, expected, self.rtol, self.atol)
                return Observation(self, holds, actual, expected, None, compared_calls)
        except CallError as call_error:
            return Observation(self, False, call_error=call_error)
        except InfrastructureError, UserError:
            raise
        except Exception as error:
            return Observation(self, False, UnmeasurableValue(f"{type(error).__name__}: {error}"[:300]))

    def _observe_exception(self, candidate: Candidate) -> Observation:
        """Observe whether `candidate` raises the exception that `quantity` names."""
        try:
            candidate.get_outcome(self.call)
        except CallError as call_error:
            if self.quantity not in call_error.class_names:
                raise
            return Observation(self, True)
        return Observation(self, False, "no exception", self.quantity)


@dataclass(frozen=True, eq=False)
class Observation:
    """The outcome of evaluating one expectation on one candidate."""

    expectation: Expectation
    holds: bool
    actual: Any = None
    expected: Any = None
    call_error: CallError | None = None
    compared_calls: Sequence[Call] = ()  # the other calls from which `expected` was computed

    @property
    def error_kind(self) -> str | None:
        """The reason why the call has no result, or None if it has one."""
        return self.call_error.kind if self.call_error else None

    @cached_property
    def is_distinctive(self) -> bool:
        return self.expectation.rtol <= MAX_EVIDENCE_RTOL and is_distinctive(self.actual)

    def is_reproduced_by(self, candidate: Candidate) -> bool:
        """Return whether `candidate` also meets the expectation, or fails it with the same value."""
        expectation = self.expectation
        other = expectation.observe(candidate)
        if self.holds or other.holds or other.call_error:
            return self.holds and other.holds
        if expectation.relation == "differs_from" and not self.is_distinctive:  # a constant
            return False
        is_same = is_same_outcome(self.actual, other.actual, expectation.rtol, expectation.atol)
        return is_same and not contains_opaque(self.actual)
