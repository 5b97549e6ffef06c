"""Splits a result into its named parts, even if they are packed differently from the reference answer's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from proxlab.checking.comparison import format_value, to_numeric_array
from proxlab.checking.tables import convert_tables, is_table

MAX_PERMUTED_PARTS = 5  # the most parts for which other orders are tried
MAX_SIZE_RATIO = 100  # times the expected number of entries: a check's arithmetic is not risked on more
# The grader and the self-checks give these same messages. The first field is the function's name.
NO_RETURN_MESSAGE = "{} returns None: is a `return` missing?"
MODIFIED_ARGUMENT_MESSAGE = "{} modifies its argument {}. Look for an in-place operation, such as -=, x[...] = or sort."
ALIASED_ARGUMENT_MESSAGE = "{} returns its argument, or a view of it, instead of a new array."


@dataclass
class ShapeMismatch:
    """A difference between the structure of a result and the required one."""

    message: str
    quantity: str
    actual: str
    expected: str


@dataclass
class ParsedResult:
    """The parts of a result by name, and any mismatch in their structure."""

    names: list[str]  # in the order in which they were returned
    parts: dict[str, Any] = field(default_factory=dict)
    shape_mismatch: ShapeMismatch | None = None


def parse_result(value: Any, expected: Any, names: list[str], previous_order: list[str]) -> ParsedResult:
    """Split `value` into the parts `names`, shaped like those of `expected`. Raise ValueError if nothing matches.

    `previous_order` is the order of this function's last result, which breaks a tie.
    """
    expected_parts = dict(zip(names, expected if names[1:] else [expected], strict=True))
    parsed_result = (
        _split_result(value, expected_parts, previous_order) if names[1:] else ParsedResult(names, {names[0]: value})
    )
    for name, part in parsed_result.parts.items():
        parsed_result.parts[name] = _reshape_part(
            convert_tables(part, expected_parts[name]), expected_parts[name], name, parsed_result
        )
    return parsed_result


def _split_result(value: Any, expected_parts: dict[str, Any], previous_order: list[str]) -> ParsedResult:
    """Return the split of `value` in which the most parts have the sizes of `expected_parts`."""
    names, form = list(expected_parts), f"({', '.join(expected_parts)})"

    def count_matching_parts(parsed_result: ParsedResult) -> int:
        return sum(
            _count_entries(convert_tables(part, expected_parts[name])) == _count_entries(expected_parts[name])
            for name, part in parsed_result.parts.items()
        )

    def create_mismatch(message: str) -> ShapeMismatch:
        return ShapeMismatch(message, "result", format_value(value), format_value(tuple(expected_parts.values())))

    candidates = []
    if isinstance(value, list) and len(value) == len(names):
        other_orders = map(list, permutations(names)) if len(names) <= MAX_PERMUTED_PARTS else []
        for order in (
            [previous_order, names, *other_orders]
            if sorted(previous_order) == sorted(names)
            else [names, *other_orders]
        ):
            candidates.append(ParsedResult(order, dict(zip(order, value, strict=True))))
            if order != names:
                message, shapes = (
                    f"The results come in the wrong order. Return {form}.",
                    [_format_shapes(value), _format_shapes(expected_parts.values())],
                )
                candidates[-1].shape_mismatch = ShapeMismatch(message, "[np.shape(part) for part in result]", *shapes)
            if count_matching_parts(candidates[-1]) == len(names):
                return candidates[-1]
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    for parts in (items[: len(names)], [value]):
        if parts and _count_entries(parts[0]) == _count_entries(expected_parts[names[0]]):
            named_parts = dict(zip(names, parts, strict=False))
            candidates.append(
                ParsedResult(list(named_parts), named_parts, create_mismatch(f"The result is not of the form {form}."))
            )
    if not candidates:
        raise ValueError(f"the result is {format_value(value)}, and not {form}")
    return max(candidates, key=count_matching_parts)


def _reshape_part(part: Any, expected: Any, source: str, parsed_result: ParsedResult) -> Any:
    """Return `part` in the shape of `expected`, and record a mismatch of `source` in `parsed_result`."""
    if isinstance(part, dict) and isinstance(expected, dict):
        return part | {
            key: _reshape_part(part[key], expected[key], f"{source}[{key!r}]", parsed_result)
            for key in expected & part.keys()
        }
    if _count_entries(part) > MAX_SIZE_RATIO * (_count_entries(expected) + MAX_SIZE_RATIO):
        raise ValueError(f"{source} has {_count_entries(part)} entries")
    numbers = to_numeric_array(part)
    if numbers is None or not isinstance(expected, np.ndarray):
        return part
    is_flat_or_padded = numbers.ndim == 1 or numbers.squeeze().shape == expected.squeeze().shape
    if numbers.shape != expected.shape and numbers.size == expected.size and is_flat_or_padded:
        message = (
            f"{source} has the right number of entries in the wrong shape. Look for a ravel, a squeeze or a column."
        )
        parsed_result.shape_mismatch = parsed_result.shape_mismatch or ShapeMismatch(
            message, f"np.shape({source})", *map(str, [numbers.shape, expected.shape])
        )
        return np.reshape(part, expected.shape)
    return np.asarray(part)


def _format_shapes(parts: Iterable[Any]) -> str:
    return str([getattr(to_numeric_array(part), "shape", ()) for part in parts])


def _count_entries(value: Any) -> int:
    """Return the number of entries in `value`, or -1 if it is neither numeric nor a table."""
    if (numbers := to_numeric_array(value)) is not None:
        return numbers.size
    return math.prod(value.shape) if is_table(value) else -1
