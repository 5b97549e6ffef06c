"""Turns the expectations on small fixed calls into the probes of a self-check."""

import math
from typing import Any

import numpy as np

from proxlab.cell_parser import parse_cell
from proxlab.checking.answer import Check
from proxlab.checking.call import Call
from proxlab.checking.candidate import CallError
from proxlab.checking.comparison import contains_opaque, to_numeric_array
from proxlab.checking.expectation import Expectation
from proxlab.checking.literals import format_literal
from proxlab.checking.mutant import Reference
from proxlab.checking.tables import is_table
from proxlab.self_checks.probes import Example, Probe
from proxlab.self_checks.target_reads import Read, find_target_reads

MAX_ARGUMENT_NUMBERS = 300
MAX_TOTAL_COST = 6000  # of one function's examples, in the units of `Reference.measure_cost`
MAX_LITERAL_LENGTH = 4000  # characters of an expected value
PRECONDITION_RTOL = 1e-10
WRONG_DEFAULT_HINT = "Compare the default values in your signature with those in the statement."


class ProbeBuilder:
    """Builds the probes of `checks` that use only `public_calls`, cheapest first, within MAX_TOTAL_COST.

    A target that is computed from the student's own results may hold part of a solution, so its code is never
    released. Its value for `reference` becomes a constant, with the precondition that the student's results, as far as
    the target reads them, are those of `reference`.
    """

    def __init__(self, checks: list[Check], reference: Reference, public_calls: set[Call], has_hints: bool) -> None:
        self.reference, self.has_hints = reference, has_hints
        self.examples: dict[Call, Example] = {}
        self.probes: list[Probe] = []
        self.expectations: dict[int, Expectation] = {}  # by the index of their probe
        self.relative_expectations: set[Expectation] = set()  # their target is another result of the same answer
        titles = {
            expectation: check.title
            for check in checks
            for expectation in check.all_expectations
            if expectation.call in public_calls and expectation.observe(reference).holds
        }
        reads = {expectation: self._find_reads(expectation) for expectation in titles}
        supported_reads = {expectation: read for expectation, read in reads.items() if read is not None}
        for expectation in self._select_within_budget(supported_reads):
            self._add_expectation(expectation, titles[expectation], supported_reads[expectation])

    def _find_reads(self, expectation: Expectation) -> list[Read] | None:
        """Return the calls and quantities that the target of `expectation` reads, or None if it cannot be a probe."""
        call = expectation.call
        if expectation.relation == "raises" or expectation.rule == "arguments":
            return []
        if expectation.rule == "defaults":
            reads = [(call.but(**self.reference.defaults | call.arguments), expectation.quantity)]
        elif found := find_target_reads(expectation, self.reference):
            reads, target = found
            if len(reads) == 1 and isinstance(target, np.ndarray | list) and target is self._measure(*reads[0]):
                self.relative_expectations.add(expectation)
        else:
            return None
        values = [expectation.observe(self.reference).expected, *(self._measure(*read) for read in reads)]
        is_portable = all(map(_has_short_literal, values))
        return reads if is_portable and all(call.can_be_shown(MAX_ARGUMENT_NUMBERS) for call, _ in reads) else None

    def _select_within_budget(self, reads: dict[Expectation, list[Read]]) -> list[Expectation]:
        """Return the cheapest keys of `reads` whose calls fit MAX_TOTAL_COST together, in their original order."""
        calls = {expectation: {expectation.call, *(call for call, _ in read)} for expectation, read in reads.items()}
        selected_calls: set[Call] = set()
        for expectation in sorted(calls, key=lambda expectation: self._sum_costs(calls[expectation])):
            if self._sum_costs(selected_calls | calls[expectation]) <= MAX_TOTAL_COST:
                selected_calls |= calls[expectation]
        return [expectation for expectation in reads if calls[expectation] <= selected_calls]

    def _sum_costs(self, calls: set[Call]) -> int:
        return sum(round(self.reference.measure_cost(call)) for call in calls)

    def _add_expectation(self, expectation: Expectation, title: str, reads: list[Read]) -> None:
        call = expectation.call
        example_index = self._add_example(call)
        if expectation.rule == "arguments":
            self.examples[call].protected_arguments = [
                name for name in call.arguments if name not in {*call.callbacks, *call.generator_names}
            ]
            self.examples[call].forbids_aliases = not self.reference.get_outcome(call).aliased_paths
            return
        if expectation.relation == "raises":
            self.probes.append(Probe(example_index, "", "among", repr([expectation.quantity]), 0, 0, 1, title))
            return
        preconditions = [self._add_precondition(*read) for read in reads]
        observation = expectation.observe(self.reference)
        hint = WRONG_DEFAULT_HINT if expectation.rule == "defaults" else expectation.hint
        hint = f"In this case, {call.corner}." if call.corner else hint
        self.expectations[len(self.probes)] = expectation
        self.probes.append(
            Probe(
                example_index,
                expectation.quantity,
                expectation.relation,
                format_literal(observation.expected),
                expectation.rtol,
                expectation.atol,
                _compute_scale([observation.actual, observation.expected, expectation.atol]),
                title,
                hint if self.has_hints else None,
                preconditions,
                expectation in self.relative_expectations,
            )
        )

    def _add_precondition(self, call: Call, quantity: str) -> int:
        """Return the index of a probe that holds if `quantity` of `call` is the reference answer's."""
        value = self._measure(call, quantity)
        expected, scale = format_literal(value), _compute_scale([value])
        probe = Probe(self._add_example(call), quantity, "equals", expected, PRECONDITION_RTOL, 0, scale)
        if probe not in self.probes:
            self.probes.append(probe)
        return self.probes.index(probe)

    def _add_example(self, call: Call) -> int:
        """Return the index of the example for `call`, which is added if it is new."""
        if call not in self.examples:
            try:
                template = _format_template(self.reference.get_outcome(call).value)
            except CallError:
                template = "None"
            values = {name: value for name, value in call.arguments.items() if name not in call.callbacks}
            self.examples[call] = Example(
                call.function,
                {name: format_literal(value) for name, value in (call.enclosed | values).items()},
                {name: callback.source for name, callback in call.callbacks.items()},  # type: ignore[union-attr]
                {name: format_literal(value) for name, value in self.reference.defaults.items() if _is_literal(value)},
                call.code,
                call.format_source(call.results, {name: name for name in call.keywords}),
                call.results,
                template,
                self.reference.returns_table(call),
            )
        return list(self.examples).index(call)

    def _measure(self, call: Call, quantity: str) -> Any:
        return self.reference.namespace.compile_quantity(quantity)(self.reference.get_run(call))


def _has_short_literal(value: Any) -> bool:
    """Return whether `value` can be written in fewer than MAX_LITERAL_LENGTH characters."""
    # The entries are counted first, since `format_literal` makes a sparse matrix dense.
    if contains_opaque(value) or _count_entries(value) >= MAX_LITERAL_LENGTH:
        return False
    return len(format_literal(value)) < MAX_LITERAL_LENGTH


def _count_entries(value: Any) -> int:
    """Return the number of scalars in `value`, including the zeros that a sparse matrix does not store."""
    if isinstance(value, dict | list | tuple):
        return sum(map(_count_entries, value.values() if isinstance(value, dict) else value))
    return math.prod(getattr(value, "shape", ()))


def _is_literal(value: Any) -> bool:
    """Return whether `format_literal` gives source for `value` that needs no name but those of libraries."""
    statement = parse_cell(format_literal(value))[0]
    return statement.node is not None and statement.read_names <= {"np", "pd", "sparse"}


def _format_template(value: Any) -> str:
    """Return source for a value with the structure of `value` that discloses none of its numbers or text."""
    if isinstance(value, np.ndarray):
        return f"np.zeros({value.shape})"
    if is_table(value):
        return f"sparse.coo_matrix({(*value.shape, 1)[:2]})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_format_template(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        items = list(map(_format_template, value))
        return f"[{items[0]}] * {len(items)}" if len(set(items)) == 1 else f"[{', '.join(items)}]"
    return repr(type(value)()) if isinstance(value, int | float | complex | str) else "None"


def _compute_scale(values: list[Any]) -> float:
    """Return the largest finite magnitude in `values` to one significant digit, or 1 if there is none."""
    arrays = [numbers for value in values if (numbers := to_numeric_array(value)) is not None]
    largest = max((np.abs(numbers[np.isfinite(numbers)]).max(initial=0) for numbers in arrays), default=0)
    return float(f"{largest:.1g}") or 1.0
