"""Finds the first iteration at which a student's run of a fixed recurrence differs from the reference answer's."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from proxlab.checking.call import Call
from proxlab.checking.candidate import Candidate
from proxlab.checking.expectation import Expectation, Observation, UnmeasurableValue

COUNT_PARAMETER = re.compile(r"(?:n_|num_|max_?)?(?:iters?|iterations|steps|rounds|epochs)")
MAX_TRACED_ITERATIONS = 16  # also the maximum number of extra calls for one deduction


@dataclass(frozen=True)
class Divergence:
    """The first failed `observation` of a run, which has `iteration` as the value of its count `parameter`."""

    parameter: str
    iteration: int
    observation: Observation
    quantities: list[str]  # all that were compared


def find_divergence(
    mismatches: list[Observation], expectations: list[Expectation], student: Candidate
) -> Divergence | None:
    """Return where the run of one of `mismatches` first differs from the reference answer's, or None.

    `expectations` are all those of the function. The recurrence counts as fixed if they compare the mismatched quantity
    with the reference answer's after two or more small iteration counts. Only a call that feedback may show is traced.
    """
    comparisons = [expectation for expectation in expectations if _find_count_parameter(expectation)]
    iterates = _list_iterates(comparisons, student)
    for mismatch in mismatches:
        failed = mismatch.expectation
        parameter = _find_count_parameter(failed)
        if parameter and failed.call.is_tiny and failed.quantity in iterates:
            traced = {
                expectation.quantity: expectation
                for expectation in comparisons
                if expectation.call == failed.call and expectation.quantity in iterates
            }
            return _trace_run((traced | {failed.quantity: failed}).values(), parameter, student)
    return None


def _find_count_parameter(expectation: Expectation) -> str | None:
    """Return the name of the iteration count if `expectation` compares a short run with the reference answer's."""
    names = (
        name
        for name, value in expectation.call.arguments.items()
        if COUNT_PARAMETER.fullmatch(name) and isinstance(value, int) and 0 < value <= MAX_TRACED_ITERATIONS
    )
    return next(names, None) if expectation.targets_reference else None


def _list_iterates(comparisons: list[Expectation], student: Candidate) -> set[str]:
    """Return the quantities, other than counts and flags, that `comparisons` cover at several iteration counts."""
    counts: dict[str, set[int]] = {}
    for expectation in comparisons:
        if not isinstance(expectation.observe(student.reference).actual, int | np.integer | np.bool_):
            parameter = _find_count_parameter(expectation)
            counts.setdefault(expectation.quantity, set()).add(expectation.call.arguments[str(parameter)])
    return {quantity for quantity, values in counts.items() if len(values) > 1}


def _trace_run(expectations: Iterable[Expectation], parameter: str, student: Candidate) -> Divergence | None:
    """Evaluate `expectations`, which share a call, with `parameter` = 1, 2, … and return the first mismatch.

    Return None if a shorter run has no measurable result, since nothing is then known about that iteration.
    """
    traced = list(expectations)
    for iteration in range(1, traced[0].call.arguments[parameter] + 1):
        call = traced[0].call.but(**{parameter: iteration})
        for expectation in traced:
            observation = _replace_call(expectation, call, student.reference).observe(student)
            if observation.call_error or isinstance(observation.actual, UnmeasurableValue):
                return None
            if not observation.holds:
                return Divergence(parameter, iteration, observation, [item.quantity for item in traced])
    return None


def _replace_call(expectation: Expectation, call: Call, reference: Candidate) -> Expectation:
    """Return a copy of `expectation` that compares the result of `call` with that of `reference`."""
    return replace(expectation, call=call, target=lambda run: expectation.measure(reference.get_run(call)))
