"""Serialization, aliasing and comparison of arbitrary values."""

import itertools
import math
import warnings
from collections import deque, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from msgspec import msgpack
from scipy import sparse

from proxlab.checking.comparison import (
    are_close,
    format_value,
    is_different,
    is_same_outcome,
    locate_difference,
    satisfies_relation,
)
from proxlab.checking.literals import format_literal, is_tiny
from proxlab.checking.result_parser import parse_result
from proxlab.sandbox.serializer import Opaque, deserialize, find_aliased_paths, is_required_path, serialize

LARGE_INT = math.factorial(25)
Pair = namedtuple("Pair", "first second")


@dataclass(slots=True)
class Fit:
    x: object


def raise_error(*arguments, **keywords):
    raise SystemExit("two\nlines \ud800")


def create_broken_object(method, base=object):
    return type("Broken", (base,), {method: raise_error, "__hash__": object.__hash__})()


METHODS = ["__getattr__", "__getattribute__", "__array__", "__len__", "__eq__", "__repr__", "__iter__"]
BROKEN = st.builds(create_broken_object, st.sampled_from(METHODS), st.sampled_from([object, list, dict, str, int]))
NUMBERS = (
    st.integers() | st.floats() | st.complex_numbers() | st.sampled_from([LARGE_INT, -(10**400), 2**63, 2**53 + 1])
)
KEYS = NUMBERS | st.text(st.characters(), max_size=3) | st.binary(max_size=3) | BROKEN | st.just("\ud800")
UNUSUAL_VALUES = [None, len, int, range(3), {1, "a"}, Enum("Color", "RED").RED, np.ma.masked, np.eye(2).view(np.matrix)]
TABLES = [sparse.eye(2), pd.DataFrame({"a": [LARGE_INT, 1], 2: [1j, None], "c": "x"}), pd.Series([((1,), 2)])]
LEAVES = KEYS | st.fractions() | st.decimals() | st.sampled_from(UNUSUAL_VALUES + TABLES)
VALUES = st.recursive(
    LEAVES | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from([list, tuple, deque, iter]), st.lists(inner, max_size=3)).map(lambda p: p[0](p[1])),
        st.builds(lambda key, value: {key: value}, KEYS, inner),
        st.builds(Fit, inner),
        st.builds(Pair, inner, inner),
    ),
    max_leaves=6,
)


@given(st.data(), st.booleans(), st.booleans())
def test_any_value_serializes_without_affecting_siblings(data, exact, tables):
    value = data.draw(VALUES.map(lambda value: lambda: value))()
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        content = serialize({"x": 1.5, "extra": value}, exact=exact, tables=tables)
        assert find_aliased_paths(value, [np.ones(2)]) == []
    assert deserialize(content, exact)["x"] == 1.5


def test_only_exceptions_are_reported_as_errors():
    errors = []
    cycle = [1]
    cycle.append(cycle)
    result = deserialize(serialize([len, cycle, itertools.count(), {1, "a"}, Fit(2), {"1": 3, 1: 4}], errors=errors))
    assert isinstance(result[2], Opaque)
    assert result[4:] == [{"x": 2}, {"1": 3}]
    assert errors == []
    assert deserialize(serialize([create_broken_object("__array__"), 1], errors=errors))[1] == 1
    assert errors == ["converting a Broken raised SystemExit: two lines \\ud800"]


@given(NUMBERS, st.booleans())
def test_numbers_round_trip_exactly(number, exact):
    assert repr(deserialize(serialize([number], exact=exact), exact)) == repr([number])
    assert are_close(eval(format_literal(number)), number, 0, 0)
    assert is_tiny([number]) in (True, False)


@given(st.integers(0, 10), st.binary(max_size=20))
def test_malformed_extensions_raise_only_value_error(code, content):
    with suppress(ValueError):
        deserialize(msgpack.encode(msgpack.Ext(code, content)))


def test_nested_aliases_are_found():
    x, options, table, matrix = np.arange(6.0), [1], pd.DataFrame({"a": [1.0]}), sparse.eye(2, format="csr")
    arguments = {"x": x[::2], "options": options, "table": table, "matrix": matrix}
    assert find_aliased_paths((x[1::2], x[:0], x.copy(), table[["a"]], 2 * matrix), arguments) == []
    paths = find_aliased_paths((Fit(x), {"history": [x[:1]], "extra": options}, table, matrix.T), arguments)
    assert paths == [(2,), (3,), (0, "x"), (1, "extra"), (1, "history", 0)]
    expected = [{"x": x}, {"history": [x]}, table, matrix]
    assert [path for path in paths if not is_required_path(path, expected)] == [(1, "extra")]


@pytest.mark.parametrize(
    ("actual", "relation", "expected", "holds"),
    [
        (LARGE_INT, "equals", LARGE_INT, True),
        (LARGE_INT + 1, "equals", LARGE_INT, False),
        (float(LARGE_INT), "equals", LARGE_INT, True),
        ([2, LARGE_INT], "equals", [1, LARGE_INT], False),
        (np.array([2**62 + 1]), "equals", [2**62], False),
        (1e308, "equals", 10**400, False),
        (99j, "equals", 2j, False),
        (np.array([1j + 1e-12, 2]), "equals", np.array([1j, 2]), True),
        ([5, np.nan], "equals", [np.inf, 0], False),
        ([np.inf, 1], "equals", [np.inf, 2], False),
        ([np.inf, np.nan, 1 + 1e-9], "equals", [np.inf, np.nan, 1], True),
        (-np.inf, "among", [np.inf, 1e70], False),
        (2e70, "equals", 1e70, False),
        (2e70, "differs_from", 1e70, True),
        (np.nan, "differs_from", 1, False),
        (LARGE_INT + 1, "at_most", LARGE_INT, False),
        (10**400, "at_least", np.float64(1), True),
        (1j, "at_most", 5, False),
        (np.nan, "at_least", -np.inf, False),
    ],
    ids=lambda value: format_value(value)[:20],
)
def test_relation_is_evaluated_correctly(actual, relation, expected, holds):
    assert satisfies_relation(relation, actual, expected, 1e-6, 0) is holds


def test_opaque_values_and_diverged_results_match_only_as_outcomes():
    opaque = Opaque("function")
    assert not are_close([opaque], [opaque], 1, 1)
    assert not is_different(opaque, 1, 0, 0) and not is_different(1, opaque, 0, 0)
    assert is_same_outcome([opaque, [np.nan]], [opaque, [1e99]], 0, 0)
    assert not is_same_outcome(10**70, 10**71, 0, 0)


def test_messages_name_the_mismatched_entry():
    assert locate_difference("x", [LARGE_INT, LARGE_INT + 1], [LARGE_INT, LARGE_INT], False, 1e-6, 0) == (
        "x[1]",
        LARGE_INT + 1,
        LARGE_INT,
    )
    assert locate_difference("x", [np.inf, 1j], [np.inf, 2j], False, 1e-6, 0) == ("x[1]", 1j, 2j)
    assert format_value(10**5000 + 1) == "an integer of 16610 bits that ends in 00000001"


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize("extra", [{}, {"note": "text"}])
def test_dataframe_is_read_as_the_expected_dict(tables, extra):
    history = {"objective": [2.0, 1.0]}
    value = deserialize(serialize((pd.Series([1.0, 3.0]), pd.DataFrame(history | extra)), tables=tables))
    parsed_result = parse_result(value, [np.array([1.0, 3.0]), history], ["x", "history"], [])
    assert parsed_result.shape_mismatch is None
    assert parsed_result.parts["x"].tolist() == [1.0, 3.0]
    assert parsed_result.parts["history"]["objective"] == history["objective"]
