"""Compares values, and locates and formats their differences."""

import math
import sys
from fractions import Fraction
from typing import Any

import numpy as np

from proxlab.checking.literals import format_literal, has_many_digits
from proxlab.checking.tables import is_table, split_table
from proxlab.plain_values import Opaque, is_pandas_table

DIVERGENCE_THRESHOLD = 1e60  # past this a float counts as diverged, in diagnosis only
MAX_EXACT_INTEGER = 2**53  # floats represent every integer up to this
MAX_SHOWN_INTEGER = 10**80
MAX_SHOWN_ENTRIES = 12


def to_numeric_array(value: Any) -> np.ndarray | None:
    """Return `value` as a float or complex array, or None. Integers beyond the range of floats saturate."""
    if type(value) not in (np.ndarray, float, list) and is_table(value):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype == object and all(isinstance(entry, int | float | complex | np.number) for entry in array.flat):
        array = np.reshape([_saturate_integer(entry) for entry in array.flat], array.shape)
    if array.dtype.kind not in "biufc":
        return None
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def _saturate_integer(number: Any) -> Any:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max))) if isinstance(number, int) else number


def to_real_array(value: Any) -> np.ndarray | None:
    """Return `value` as a float array, or None unless it consists of real numbers."""
    numbers = to_numeric_array(value)
    return None if numbers is None or numbers.dtype.kind == "c" else numbers


def to_real_scalar(value: Any) -> int | float | None:
    """Return `value` as a Python number without rounding an integer, or None unless it is one real number."""
    numbers = to_numeric_array(value)
    if numbers is None or numbers.ndim or numbers.imag:
        return None
    number = np.asarray(value).item()
    return number if isinstance(number, int) else float(numbers.real)


def _has_big_integer(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype.kind in "iu" and bool(((value > MAX_EXACT_INTEGER) | (value < -MAX_EXACT_INTEGER)).any())
    if isinstance(value, np.ndarray):
        return _has_big_integer(value.tolist())
    if isinstance(value, list | tuple):
        return any(map(_has_big_integer, value))
    return isinstance(value, int | np.integer) and abs(int(value)) > MAX_EXACT_INTEGER


def contains_opaque(value: Any) -> bool:
    if is_pandas_table(value):
        value = split_table(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    return any(map(contains_opaque, value)) if isinstance(value, list | tuple) else isinstance(value, Opaque)


def is_finite(value: Any) -> bool:
    """Return whether `value` is a table, or consists of numbers below `DIVERGENCE_THRESHOLD`."""
    numbers = to_numeric_array(value)
    return is_table(value) or numbers is not None and bool((np.abs(numbers) < DIVERGENCE_THRESHOLD).all())


def has_diverged(value: Any) -> bool:
    return to_numeric_array(value) is not None and not is_finite(value) and not _has_big_integer(value)


def is_zero(value: Any) -> bool:
    numbers = to_numeric_array(value)
    return is_sequence(value) and all(map(is_zero, value)) if numbers is None else not numbers.any()


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or isinstance(value, np.ndarray) and value.ndim > 0


def are_close(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    """Return whether no entry of `actual` is off by more than atol + rtol·max|expected|, over the finite entries.

    An infinity or NaN matches only the same value at the same index. If an integer exceeds MAX_EXACT_INTEGER, entries
    are compared individually, and `rtol` does not apply to a pair of integers. An `Opaque` matches nothing.
    """
    return _compare_values(actual, expected, rtol, atol, is_outcome=False)


def is_same_outcome(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    """Return whether two runs behaved alike. Use this for diagnosis, and never to decide an expectation.

    Unlike in `are_close`, any two diverged results match, and so do two `Opaque` values of the same name.
    """
    return _compare_values(actual, expected, rtol, atol, is_outcome=True)


def is_different(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    """Return whether `actual` differs from `expected` and is a table, finite numbers, or text like `expected`."""
    numbers = to_numeric_array(actual)
    if numbers is None:
        is_valid = is_table(actual) or isinstance(actual, str) and isinstance(expected, str)
    else:
        is_valid = bool(np.isfinite(numbers).all())
    return is_valid and not contains_opaque([actual, expected]) and not are_close(actual, expected, rtol, atol)


def satisfies_relation(relation: str, actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    """Return whether `relation`, a keyword of `Answer.expect`, holds between `actual` and `expected`."""
    if relation == "equals":
        return are_close(actual, expected, rtol, atol)
    if relation == "among":
        return any(are_close(actual, allowed, rtol, atol) for allowed in expected)
    if relation == "differs_from":
        return is_different(actual, expected, rtol, atol)
    number = to_real_scalar(actual)
    if number is None:
        return False
    bound = expected.item() if isinstance(expected, np.generic | np.ndarray) else expected
    return bool(number <= bound if relation == "at_most" else number >= bound)


def _compare_values(actual: Any, expected: Any, rtol: float, atol: float, is_outcome: bool) -> bool:
    """Compare `actual` with `expected` recursively: as `is_same_outcome` if `is_outcome`, else as `are_close`."""

    def compare_parts(actual_part: Any, expected_part: Any) -> bool:
        return _compare_values(actual_part, expected_part, rtol, atol, is_outcome)

    actual_numbers, expected_numbers = to_numeric_array(actual), to_numeric_array(expected)
    if actual_numbers is not None and expected_numbers is not None:
        if actual_numbers.shape != expected_numbers.shape:
            return False
        with np.errstate(all="ignore"):
            scale = np.abs(expected_numbers).max(initial=0)
            if scale < MAX_EXACT_INTEGER:  # the common case, which excludes NaN
                return bool((np.abs(actual_numbers - expected_numbers) <= atol + rtol * scale).all())
            if is_outcome and has_diverged(expected):
                return not is_finite(actual_numbers)
            return not _find_mismatches(actual, expected, rtol, atol).any()
    if is_table(actual) or is_table(expected):
        return is_table(actual) and is_table(expected) and compare_parts(split_table(actual), split_table(expected))
    if is_sequence(actual) and is_sequence(expected):
        return len(actual) == len(expected) and all(map(compare_parts, actual, expected))
    if isinstance(actual, dict) and isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(compare_parts(actual[key], expected[key]) for key in actual)
    if isinstance(actual, Opaque) and isinstance(expected, Opaque):
        return is_outcome and actual.name == expected.name
    return type(actual) is type(expected) and bool(actual == expected)


@np.errstate(all="ignore")
def _find_mismatches(actual: Any, expected: Any, rtol: float, atol: float) -> np.ndarray:
    """Return a mask of the entries that do not agree. `actual` and `expected` are numeric, and of the same shape."""
    actual_numbers, expected_numbers = to_numeric_array(actual), to_numeric_array(expected)
    assert actual_numbers is not None and expected_numbers is not None
    is_finite_entry = np.isfinite(expected_numbers)
    has_big_integer = _has_big_integer(actual) or _has_big_integer(expected)
    magnitudes = np.where(is_finite_entry, np.minimum(np.abs(expected_numbers), sys.float_info.max), 0)
    scale = magnitudes if has_big_integer else magnitudes.max(initial=0)
    is_close = np.isfinite(actual_numbers) & (np.abs(actual_numbers - expected_numbers) <= atol + rtol * scale)
    is_identical = np.isnan(actual_numbers) & np.isnan(expected_numbers) | (actual_numbers == expected_numbers)
    matches = np.where(is_finite_entry, is_close, is_identical)
    if has_big_integer:
        pairs = zip(np.asarray(actual, object).flat, np.asarray(expected, object).flat, strict=True)
        for index, pair in enumerate(pairs):
            actual_entry, expected_entry = map(to_real_scalar, pair)
            if actual_entry is None or expected_entry is None:
                continue
            if isinstance(actual_entry, int) and isinstance(expected_entry, int):
                matches.flat[index] = abs(actual_entry - expected_entry) <= float(atol)
            elif abs(actual_entry) < math.inf and abs(expected_entry) < math.inf:  # fractions do not overflow
                excess = abs(Fraction(actual_entry) - Fraction(expected_entry))
                matches.flat[index] = excess - Fraction(rtol) * abs(Fraction(expected_entry)) <= float(atol)
    return ~matches


def is_distinctive(value: Any) -> bool:
    """Return whether `value` has so many digits that two computations are unlikely to match by coincidence."""
    numbers = to_numeric_array(value)
    if numbers is None:
        value = list(split_table(value).values())[::-1] if is_table(value) else value
        return is_sequence(value) and any(map(is_distinctive, value[:MAX_SHOWN_ENTRIES]))
    components = (component for number in numbers.flat[:MAX_SHOWN_ENTRIES] for component in (number.real, number.imag))
    return is_finite(numbers) and any(has_many_digits(float(f"{component:.12g}")) for component in components)


def locate_difference(
    source: str, actual: Any, expected: Any, show_all: bool, rtol: float, atol: float
) -> tuple[str, Any, Any]:
    """Return the source, actual value and expected value of the part of `source` that shows a difference.

    That is the whole quantity if it is short and `show_all` is true, or else one entry.
    """
    if is_table(expected) and not (is_table(actual) and [*split_table(actual)][0] == [*split_table(expected)][0]):
        return f"type({source}).__name__", type(actual).__name__, type(expected).__name__
    if is_table(expected):
        actual_components = split_table(actual)
        component_source, expected_component = next(
            (key, item)
            for key, item in split_table(expected).items()
            if not are_close(actual_components.get(key), item, rtol, atol)
        )
        return locate_difference(
            component_source.format(source),
            actual_components.get(component_source),
            expected_component,
            show_all,
            rtol,
            atol,
        )
    if not (is_sequence(actual) and is_sequence(expected)):
        return source, actual, expected
    expected_numbers, actual_numbers = to_numeric_array(expected), to_numeric_array(actual)
    if (
        show_all
        and max(len(actual), len(expected)) <= MAX_SHOWN_ENTRIES
        and all(isinstance(item, str) for item in expected)
        and len(expected)
    ):
        return source, actual, expected
    if expected_numbers is None or actual_numbers is None:
        if len(actual) != len(expected):
            return f"len({source})", len(actual), len(expected)
        differing = (index for index in range(len(actual)) if not are_close(actual[index], expected[index], rtol, atol))
        index = next(differing, 0)
        return locate_difference(f"{source}[{index}]", actual[index], expected[index], show_all, rtol, atol)
    if (
        show_all
        and max(expected_numbers.size, actual_numbers.size) <= MAX_SHOWN_ENTRIES
        and format_value(actual) != format_value(expected)
    ):
        return source, actual, expected
    if expected_numbers.shape != actual_numbers.shape:
        return f"np.shape({source})", actual_numbers.shape, expected_numbers.shape
    if not expected_numbers.size:
        return source, actual, expected
    mismatches = _find_mismatches(actual, expected, rtol, atol)
    with np.errstate(all="ignore"):
        errors = np.where(mismatches | ~mismatches.any(), np.abs(actual_numbers - expected_numbers), -1)
    worst_index = np.unravel_index(np.argmax(errors), expected_numbers.shape)
    if _has_big_integer(actual) or _has_big_integer(expected):
        actual_numbers, expected_numbers = np.asarray(actual, object), np.asarray(expected, object)
    return (
        source + "".join(f"[{index}]" for index in worst_index),
        actual_numbers[worst_index],
        expected_numbers[worst_index],
    )


def format_value(value: Any, digits: int = 8) -> str:
    """Return short text for `value`, with `digits` significant digits. A long value is described by its size."""
    if is_table(value):
        return f"a {type(value).__name__} of shape {value.shape}"
    if isinstance(value, Opaque):
        return f"a {value.name}"
    if isinstance(value, np.ndarray):
        return (
            format_value(value.tolist(), digits)
            if value.size <= MAX_SHOWN_ENTRIES
            else f"an array of shape {value.shape}"
        )
    if isinstance(value, dict):
        return f"a dict with the keys {format_literal(list(value))[:200]}"
    if isinstance(value, list | tuple):
        if len(value) > MAX_SHOWN_ENTRIES:
            return f"a list of {len(value)} items"
        items = ", ".join(format_value(item, digits) for item in value)[:400]
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.{digits}g}"
    if isinstance(value, complex | np.complexfloating):
        return f"({value.real + 0.0:.{digits}g}{value.imag + 0.0:+.{digits}g}j)"
    if isinstance(value, int) and abs(value) >= MAX_SHOWN_INTEGER:  # repr raises above 4300 digits
        article = "a negative" if value < 0 else "an"
        return f"{article} integer of {value.bit_length()} bits that ends in {abs(value) % 10**digits:0{digits}}"
    return repr(value.item() if isinstance(value, np.generic) else value)[:80]
