"""Formats a failure as a message, with example code that reproduces it."""

import ast
from typing import Any

import numpy as np

from proxlab.cell_parser import parse_cell
from proxlab.checking.call import Call, Function
from proxlab.checking.candidate import Candidate, Run
from proxlab.checking.comparison import are_close, format_value, is_finite, is_sequence, locate_difference
from proxlab.checking.divergence import Divergence
from proxlab.checking.expectation import Observation, UnmeasurableValue
from proxlab.checking.literals import describe_hidden_input, format_literal, mask_numbers
from proxlab.checking.result_parser import ALIASED_ARGUMENT_MESSAGE, MODIFIED_ARGUMENT_MESSAGE
from proxlab.models import Failure
from proxlab.sandbox.serializer import serialize

RELATION_PREFIXES = {
    "equals": "",
    "at_most": "at most ",
    "at_least": "at least ",
    "among": "",
}
EXAMPLE_IMPORTS = {
    "Mock(": "from unittest.mock import Mock",
    "pd.": "import pandas as pd",
    "sparse.": "from scipy import sparse",
}
NOISE_RTOL = 1e-14  # an entry below this share of the largest is shown as 0
MAX_MATRIX_TEXT_LENGTH = 120  # for the actual and the expected matrix together. Beyond it, one entry is shown.
WRONG_DEFAULT_MESSAGE = "A default value in the signature differs from the one in the statement."


def format_failure(observation: Observation, student: Candidate) -> Failure:
    """Return the `Failure` for `student`'s `observation`. It names a cause only if a built-in rule is violated."""
    expectation, call = observation.expectation, observation.expectation.call
    if expectation.relation == "raises":
        return _format_missing_exception(observation)
    if observation.call_error:
        return _format_call_error(observation, student)
    if expectation.rule == "arguments" and not isinstance(observation.actual, UnmeasurableValue):
        return _format_argument_failure(student.get_run(call), observation.actual[0])
    names = student.runs[call].parsed_result.names if call in student.runs else call.results
    if isinstance(observation.actual, UnmeasurableValue):
        quantity = expectation.quantity or call.results[0]
        reason = observation.actual.reason if call.is_tiny else mask_numbers(observation.actual.reason)
        detail = f"{quantity} cannot be taken from your result: {reason}."
        expected = format_value(expectation.observe(student.reference).actual)
        return Failure(_prefix_with_input(call, detail), None, _format_example(call, names, quantity, expected))
    if expectation.relation == "differs_from" and is_finite(observation.actual):
        return _format_unchanged_value(observation, student.get_run(call))
    quantity, actual, expected = _format_difference(observation)
    failure = Failure(_prefix_with_input(call, f"{quantity}: expected {expected}, got {actual}."))
    failure.example = _format_example(call, names, quantity, expected)
    failure.mistake = WRONG_DEFAULT_MESSAGE if expectation.rule == "defaults" else None
    return failure


def format_divergence(divergence: Divergence, student: Candidate) -> Failure:
    """Return the `Failure` that shows the first iteration at which `student` differs from the reference answer."""
    failure = format_failure(divergence.observation, student)
    unit = "round" if "round" in divergence.parameter else "iteration"
    quantity, iteration = divergence.observation.expectation.quantity, divergence.iteration
    summary = (
        f"On this input, your run agrees with a right one in {', '.join(divergence.quantities)} up to {unit} "
        f"{iteration - 1}. At {unit} {iteration}, {quantity} differs."
        if iteration > 1
        else f"On this input, your run already differs from a right one at {unit} 1, in {quantity}."
    )
    failure.detail = f"{summary} {failure.detail}"
    return failure


def format_shape_failure(run: Run) -> Failure:
    """Return the `Failure` for a `run` whose result has the wrong structure or shape."""
    mismatch = run.parsed_result.shape_mismatch
    assert mismatch
    names = ["result"] if "result" in parse_cell(mismatch.quantity)[0].read_names else run.parsed_result.names
    detail = f"{mismatch.quantity}: expected {mismatch.expected}, got {mismatch.actual}."
    if mismatch.quantity == "result" and not run.call.is_tiny:
        detail = f"The result is not ({', '.join(run.call.results)})."
    return Failure(
        _prefix_with_input(run.call, detail),
        mismatch.message,
        _format_example(run.call, names, mismatch.quantity, mismatch.expected),
    )


def _format_unchanged_value(observation: Observation, run: Run) -> Failure:
    """Return the `Failure` for an `observation` whose value equals the one from which it should differ."""
    call, names, quantity = run.call, run.parsed_result.names, observation.expectation.quantity
    value = _format_redacted(observation.actual, call)
    if not observation.compared_calls:
        detail = f"{quantity} has a value that this check rules out: {value}."
    elif changes := _format_changed_arguments(call, observation.compared_calls[-1]):
        detail = f"{quantity} should change with {changes}, but it stays {value}."
    else:
        detail = f"{quantity} should change when the call is repeated, but it stays {value}."
    return Failure(
        _prefix_with_input(call, detail), None, _format_example(call, names, quantity, f"anything but {value}")
    )


def _format_changed_arguments(call: Call, other: Call) -> str:
    """Return the arguments of `other` that differ from those of `call`. Only a number of a tiny call is shown."""
    return " and ".join(
        f"{name}={format_literal(value)}" if other.is_tiny and isinstance(value, int | float) else f"another {name}"
        for name, value in other.arguments.items()
        if value is not call.arguments.get(name)
        and not (
            name in call.generator_names and serialize(value, exact=True) == serialize(getattr(call, name), exact=True)
        )
    )


def _remove_rounding_noise(value: Any) -> Any:
    """Return `value` with zeros for the entries of a float array that are negligible beside its largest."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f" and is_finite(value)):
        return value
    return np.where(np.abs(value) < NOISE_RTOL * np.abs(value).max(initial=0), 0, value)


def _format_difference(observation: Observation) -> tuple[str, str, str]:
    """Return the text of the quantity in `observation` or of its wrong part, its actual and its expected value."""
    expectation = observation.expectation
    quantity, actual, expected = expectation.quantity, observation.actual, observation.expected
    if expectation.relation == "among":
        return quantity, _format_redacted(actual, expectation.call), " or ".join(map(format_value, expected))
    if expectation.relation == "differs_from":
        return quantity, _format_redacted(actual, expectation.call), "a finite result that varies with the input"
    if expectation.relation == "equals":
        denoised = _remove_rounding_noise(actual), _remove_rounding_noise(expected)
        if not are_close(*denoised, expectation.rtol, expectation.atol):
            actual, expected = denoised
        is_long_matrix = (
            getattr(expected, "ndim", 0) > 1 and len(format_value((actual, expected))) > MAX_MATRIX_TEXT_LENGTH
        )
        show_all = expectation.call.is_tiny and not is_long_matrix
        quantity, actual, expected = locate_difference(
            f"({quantity})", actual, expected, show_all, expectation.rtol, expectation.atol
        )
    digits = 17 if format_value(actual) == format_value(expected) else 8
    texts = [_format_redacted(value, expectation.call, digits) for value in (actual, expected)]
    prefix = (
        "about "
        if expectation.relation == "equals" and expectation.rtol > 1e-2
        else RELATION_PREFIXES[expectation.relation]
    )
    if (expectation.relation, texts[1]) in (("at_most", "-inf"), ("at_least", "inf")):
        prefix = ""
    return ast.unparse(ast.parse(quantity)), texts[0], prefix + texts[1]


def _format_redacted(value: object, call: Call, digits: int = 8) -> str:
    """Format `value`, showing at most one number if `call` is a hidden instance."""
    has_many_values = is_sequence(value) and not isinstance(value, tuple)
    return "several numbers" if has_many_values and not call.is_tiny else format_value(value, digits)


def _format_missing_exception(observation: Observation) -> Failure:
    """Return the `Failure` for an `observation` in which the expected exception was not raised."""
    call, error_name = observation.expectation.call, observation.expectation.quantity
    if observation.call_error and observation.call_error.kind == "undefined":
        return Failure(observation.call_error.detail)
    detail = (
        f"Expected {error_name}, and {observation.call_error.detail}"
        if observation.call_error
        else f"Expected {error_name}, got no exception."
    )
    return Failure(
        _prefix_with_input(call, detail), None, _format_example(call, call.results, "'no exception'", error_name)
    )


def _format_call_error(observation: Observation, student: Candidate) -> Failure:
    """Return the `Failure` for an `observation` whose call has no result."""
    assert observation.call_error
    call, expectation = observation.call_error.call or observation.expectation.call, observation.expectation
    if observation.call_error.kind == "undefined":
        return Failure(observation.call_error.detail)
    quantity = expectation.quantity or call.results[0]
    reference_observation = expectation.observe(student.reference)
    expected = (
        format_value(reference_observation.actual)
        if expectation.quantity and call == expectation.call and reference_observation.holds
        else "a result"
    )
    detail = observation.call_error.detail if call.is_tiny else _prefix_with_input(call, observation.call_error.detail)
    return Failure(detail, None, _format_example(call, call.results, quantity, expected))


def _format_argument_failure(run: Run, name: str | None) -> Failure:
    """Return the `Failure` for a `run` that modified the argument `name`, or returned an alias if it is None."""
    call, results = run.call, run.parsed_result.names
    if name is None:
        arrays = ", ".join(name for name, value in call.arguments.items() if hasattr(value, "shape"))
        path, part = run.find_aliases()[0], results[0]
        if results[1:] and path and path[0] in range(len(results)):
            path, part = path[1:], results[int(path[0])]
        part += "".join(f"[{step!r}]" for step in path)
        quantity = f"any(np.shares_memory({part}, given) for given in [{arrays}])"
        detail = "Expected a new array, got one that shares memory with an argument."
        return Failure(
            _prefix_with_input(call, detail),
            ALIASED_ARGUMENT_MESSAGE.format(call.function),
            _format_example(call, results, quantity, "False"),
        )
    detail = f"Expected {name} to be the same after the call, and it had changed."
    example = (
        _format_example(call, results, name, format_literal(call.arguments[name])) if name in call.arguments else None
    )
    return Failure(_prefix_with_input(call, detail), MODIFIED_ARGUMENT_MESSAGE.format(call.function, name), example)


def _prefix_with_input(call: Call, detail: str) -> str:
    """Prefix `detail` with the keyword arguments of `call`, or with a description of its hidden input."""
    if not call.is_tiny:
        return f"{describe_hidden_input(call.arguments.values())}: {detail}"
    options = ", ".join(
        f"{name}={format_literal(value)}" for name, value in call.keywords.items() if name not in call.callbacks
    )
    return f"With {options}: {detail}" if 0 < len(options) < 80 else detail


def _format_example(call: Call, results: list[str], quantity: str, expected: str) -> str | None:
    """Return code that runs `call` and prints `quantity` beside `expected`, or None if the call is hidden.

    The code is wrapped in a function, so that it leaves the notebook's variables unchanged.
    """
    if not call.is_tiny:
        return None
    read_names = parse_cell(quantity)[0].read_names | call.callbacks.keys()
    inline_arguments = {name: format_literal(value) for name, value in call.keywords.items() if name not in read_names}
    lines = []
    for name, value in call.arguments.items():
        if isinstance(value, Function):
            lines += [
                f"{enclosed_name} = {format_literal(enclosed_value)}"
                for enclosed_name, enclosed_value in value.names.items()
            ]
            lines.append(
                f"{name} = Mock(wraps={value.source})"
                if name in parse_cell(quantity)[0].read_names
                else f"{name} = {value.source}"
            )
        elif name not in inline_arguments:
            lines.append(f"{name} = {format_literal(value)}")
    lines = list(dict.fromkeys(lines))
    lines += call.format_source(results, {name: inline_arguments.get(name, name) for name in call.keywords}).split("\n")
    lines += [f"print({f'expected: {expected}'!r})", f"print('got:     ', {quantity})"]
    imports = [statement for marker, statement in EXAMPLE_IMPORTS.items() if any(marker in line for line in lines)]
    return "\n    ".join(["def see_it():", *imports, *lines]) + "\n\nsee_it()"
