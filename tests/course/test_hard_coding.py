"""The self-checks disclose the checks' fixed calls and their values, so a lookup table of them must earn little."""

import importlib
import inspect
import zlib
from functools import cache

import numpy as np
import pytest

from proxlab.checking.answer import Answer, Check
from proxlab.checking.candidate import CallError, CallOutcome
from proxlab.checking.mutant import Mutant
from proxlab.checking.scorer import FunctionScorer
from proxlab.engine.plugin import GradingPlugin
from proxlab.sandbox.serializer import serialize
from tests.course import corpus

MAX_SHARE = 0.2


def zero_numbers(value):
    if isinstance(value, dict):
        return {key: zero_numbers(entry) for key, entry in value.items()}
    return list(map(zero_numbers, value)) if isinstance(value, list | tuple) else 0 * value


def raise_key_error(value):
    raise CallError("raised", "The lookup raised KeyError.")


FALLBACKS = {"exception": raise_key_error, "None": lambda value: None, "zeros": zero_numbers}


class LookupTable(Mutant):
    """An answer that is right on `known_calls`, and applies `fallback` to the right result of any other call."""

    def __init__(self, reference, known_calls, fallback):
        super().__init__(reference, ())
        self.known_calls, self.fallback = known_calls, fallback

    def clone(self, restart=False):
        return LookupTable(self.reference, self.known_calls, self.fallback)

    def _execute_call(self, call):
        outcome = self.reference.get_outcome(call)
        if call in self.known_calls:
            return outcome
        return CallOutcome(self.fallback(outcome.value), callbacks=outcome.callbacks)


@pytest.fixture(scope="module")
def get_plugin(tmp_path_factory, pytestconfig):
    """Return a function that runs the lesson of an assignment once, and returns its `GradingPlugin`."""
    pytestconfig.addinivalue_line("markers", "points: the weight of a check")
    return cache(lambda name: GradingPlugin(corpus.get_spec(name), None, tmp_path_factory.mktemp(name)))


def declare_checks(plugin, exercise_id, seed):
    """Return the checks of `exercise_id` for `seed`, with their weights as points."""

    def seeded(name):
        return np.random.default_rng([seed, zlib.crc32(name.encode())])

    module = importlib.import_module(f"checks.{plugin.spec.assignment_id}.test_{exercise_id}")
    fixtures, checks = {"seeded": seeded}, {}
    if hasattr(module, "hidden_calls"):
        fixtures["hidden_calls"] = inspect.unwrap(module.hidden_calls)(seeded)
    for name, function in vars(module).items():
        if name.startswith("test_"):
            [mark] = function.pytestmark
            check = Check(name, mark.kwargs["weight"], checks.get(mark.kwargs["needs"]))
            fixtures["answer"] = Answer(check, list(checks.values()), plugin.namespace, plugin.get_reference)
            function(*(fixtures[parameter] for parameter in inspect.signature(function).parameters))
            checks[name] = check
    return list(checks.values())


def serialize_call(call):
    return call.line, call.serialized_arguments, serialize(call.enclosed)


def list_fixed_expectations(checks, reseeded_checks):
    """Return the expectations of `checks` whose calls are also made by `reseeded_checks`."""
    reseeded_calls = {serialize_call(item.call) for check in reseeded_checks for item in check.expectations}
    return [item for check in checks for item in check.expectations if serialize_call(item.call) in reseeded_calls]


def score_lookup_table(reference, checks, fixed_expectations, fallback, max_score):
    """Return the points of `checks` for an answer that is right only on the calls of `fixed_expectations`."""
    recorder = Mutant(reference, ())
    for expectation in fixed_expectations:
        if expectation.call.function == reference.function:
            expectation.observe(recorder)
    scorer = FunctionScorer(checks, LookupTable(reference, set(recorder.outcomes), fallback), max_score)
    scorer.compute_deductions(reference, [], [])
    return sum(check.points for check in checks) - sum(deduction.cost for deduction in scorer.deductions)


@pytest.mark.slow
@pytest.mark.parametrize(("assignment_id", "exercise_id"), corpus.EXERCISES)
def test_lookup_table_of_fixed_calls_earns_minimal_credit(get_plugin, assignment_id, exercise_id):
    plugin = get_plugin(assignment_id)
    checks = declare_checks(plugin, exercise_id, seed=1)
    fixed_expectations = list_fixed_expectations(checks, declare_checks(plugin, exercise_id, seed=2))
    max_score = sum(check.points for check in checks)
    shares = dict.fromkeys(FALLBACKS, 0)
    for function in {check.function for check in checks}:
        reference, own_checks = (
            plugin.get_reference(function),
            [check for check in checks if check.function == function],
        )
        for name, fallback in FALLBACKS.items():
            shares[name] += (
                score_lookup_table(reference, own_checks, fixed_expectations, fallback, max_score) / max_score
            )
    assert round(max(shares.values()), 3) <= MAX_SHARE, shares
