"""Seeded property tests of submission loading and of the messages between the worker and the sandbox."""

import ast
import json
from contextlib import suppress

import msgspec
import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from proxlab.cell_parser import isolate_syntax_errors
from proxlab.checking.callback_server import CallbackServer
from proxlab.checking.comparison import are_close, format_value, locate_difference
from proxlab.checking.course_namespace import CourseNamespace
from proxlab.checking.result_parser import parse_result
from proxlab.course.answers import fill_notebook, read_reference_answers
from proxlab.course.directory import Course
from proxlab.sandbox.messages import RunCall
from proxlab.sandbox.serializer import deserialize, serialize
from proxlab.submissions.assembler import assemble_submission
from proxlab.submissions.attachments import Attachments
from proxlab.submissions.matcher import NotebookMatcher
from proxlab.submissions.reader import UnreadableNotebookError, read_notebook
from tests.tools import ROOT, create_code_cell, create_markdown_cell

COURSE = Course(ROOT)
RELEASE, ANSWERS = COURSE.load_release("admm"), read_reference_answers(COURSE, "admm")


def create_nested_strategy(leaves, keys=st.text(max_size=5)):  # noqa: B008
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4))


SCALARS = st.none() | st.booleans() | st.integers(-(2**63) + 1, 2**63 - 1) | st.floats() | st.text(max_size=9)
DTYPES = st.sampled_from([bool, np.uint8, np.int64, np.float32, float, complex])
PLAIN_VALUES = create_nested_strategy(
    SCALARS | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
)
OUTPUT_FIELDS = ["outputs", "output_type", "data", "text", "image/png", "text/html"]
FIELDS = st.sampled_from(
    ["cell_type", "source", "metadata", "nbgrader", "grade_id", "id", "attachments", "tags"] + OUTPUT_FIELDS
)
MALFORMED_CELLS = create_nested_strategy(
    SCALARS | st.sampled_from(["code", "admm_ridge_answer", "imports", "stream", "\ud800"]), FIELDS
)


def assemble_notebook(notebook):
    matcher = NotebookMatcher(read_notebook(json.dumps(notebook).encode()), RELEASE)
    return assemble_submission(matcher, Attachments(ROOT, [], ROOT, 0), [], COURSE.settings)


@given(st.randoms(), st.booleans(), st.booleans())
def test_answers_are_found_when_other_cells_are_deleted_duplicated_or_shuffled(random, strips_metadata, shuffled):
    cells = []
    for cell in json.loads(fill_notebook(RELEASE, ANSWERS))["cells"]:
        cells += [cell] * (1 if cell["id"] in ANSWERS else random.randrange(3))
    cells += [cell.raw for cell in RELEASE.answers if random.random() < 0.3]
    if shuffled:
        random.shuffle(cells)
    expected = [cell["source"] for cell in cells if cell["source"] == ANSWERS.get(cell["id"])]
    if strips_metadata:
        cells = [
            (create_code_cell if cell["cell_type"] == "code" else create_markdown_cell)(cell["source"])
            for cell in cells
        ]
    result = assemble_notebook({"cells": cells})
    assert [cell.source for cell in result.cells if cell.origin != "course"] == expected
    assert all(result.answer_digests.values())


@given(st.lists(MALFORMED_CELLS, max_size=5))
def test_malformed_cells_do_not_raise_or_replace_answers(malformed_cells):
    result = assemble_notebook({"cells": malformed_cells + json.loads(fill_notebook(RELEASE, ANSWERS))["cells"]})
    assert set(ANSWERS.values()) <= {cell.source for cell in result.cells}
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(result), type=type(result)) == result


@given(st.binary() | MALFORMED_CELLS.map(lambda malformed_cells: json.dumps({"cells": malformed_cells}).encode()))
def test_unrelated_file_is_unreadable(content):
    with suppress(UnreadableNotebookError):
        NotebookMatcher(read_notebook(content), RELEASE)
        raise AssertionError("taken for the assignment")


@given(PLAIN_VALUES)
def test_plain_data_round_trips(value):
    np.testing.assert_equal(deserialize(serialize(value)), value)


def test_arguments_preserve_type_and_memory_layout():
    args, flag, matrix = deserialize(
        serialize([(1, 2.5), np.True_, np.arange(6).reshape(2, 3).T], exact=True), exact=True
    )
    assert args == (1, 2.5)
    assert flag is np.True_
    assert matrix.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert matrix.flags.f_contiguous and not matrix.flags.c_contiguous


@given(PLAIN_VALUES, st.data())
def test_corrupted_message_raises_or_yields_plain_data(value, data):
    content = bytearray(serialize(value))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with suppress(ValueError):
        received = deserialize(bytes(content))
        assert not isinstance(received, np.ndarray) or received.dtype.kind in "biufc"


@given(st.integers(1, 5), st.integers(1, 5), st.data())
def test_sparse_matrix_round_trips_and_is_validated(row_count, column_count, data):
    matrix = sparse.random(row_count, column_count, 0.5, "csc", random_state=row_count)
    content = bytearray(serialize(matrix, tables=True))
    assert (deserialize(bytes(content)) != matrix).nnz == 0
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with suppress(ValueError):
        received = deserialize(bytes(content))
        assert not sparse.issparse(received) or (received.row < received.shape[0]).all()


@given(st.dictionaries(st.text(max_size=3), st.tuples(st.floats(), st.text(max_size=3)), min_size=1), st.data())
def test_dataframe_round_trips_and_corruption_raises_only_value_error(rows, data):
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["size", "kind"])
    content = bytearray(serialize(table, tables=True))
    pd.testing.assert_frame_equal(deserialize(bytes(content)), table)
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with suppress(ValueError):
        deserialize(bytes(content))


@given(
    st.sampled_from(["grad", "open", "__import__"]),
    st.binary() | PLAIN_VALUES.map(lambda value: serialize([[value], {}])),
)
def test_callback_server_calls_only_registered_callbacks(function, arguments):
    callback_server = CallbackServer(
        CourseNamespace([], [], ROOT), {}, {"grad": lambda value: 1.5}, COURSE.settings.limits
    )
    assert callback_server.handle_call(RunCall(function, arguments)) in (
        {None, serialize(1.5)} if function == "grad" else {None}
    )


@given(PLAIN_VALUES, PLAIN_VALUES)
def test_any_two_values_can_be_compared_and_difference_located(actual, expected):
    with np.errstate(all="ignore"):
        assert are_close(actual, actual, 0, 0)
        if not are_close(actual, expected, 1e-6, 0):
            source, part, _ = locate_difference("actual", actual, expected, False, 1e-6, 0)
            assert format_value(eval(source)) == format_value(part) or are_close(eval(source), part, 0, 0)


@given(st.permutations(["x", "history", "count"]))
def test_results_are_parsed_in_any_order(order):
    parts = {"x": np.ones(3), "history": [1.0, 2.0], "count": 5}
    parsed_result = parse_result([parts[name] for name in order], list(parts.values()), list(parts), [])
    np.testing.assert_equal(parsed_result.parts, parts)
    assert bool(parsed_result.shape_mismatch) == (order != list(parts))


LINES = ["x = 1", "def f():", "    return (", "if x:", "else:", "    pass", ")", "'''", "@g", "print('a'", "\0", "  y"]


@given(st.lists(st.sampled_from(LINES), max_size=8))
def test_function_is_preserved_despite_later_syntax_errors(lines):
    source = "\n".join(["def mine():", "    return 1", "done = True", *lines])
    repaired = isolate_syntax_errors(source)
    assert ast.unparse(ast.parse(repaired).body[0]) == "def mine():\n    return 1"
    assert repaired.count("\n") == source.count("\n")
