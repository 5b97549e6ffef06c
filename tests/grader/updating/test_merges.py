"""Tests of the merges of text and of notebooks, and of private copies."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxlab.course.upstream import read_snapshots, select_shared_files
from proxlab.updating.notebook_merge import merge_notebooks
from proxlab.updating.shared_files import add_private_copies, has_shared_reference, remove_private_copies
from proxlab.updating.text_merge import merge_text
from tests.tools import ROOT

LINES = [f"{letter * 8} = {index}" for index, letter in enumerate("abcdefgh")]
TEXTS = st.text("ab \n\r", max_size=20)


def encode_notebook(cell_ids, **metadata):
    cells = [
        {"id": name, "cell_type": "markdown", "source": name, "metadata": metadata.get(name, {})} for name in cell_ids
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}).encode()


@given(TEXTS, TEXTS)
def test_edit_of_one_side_is_the_result(base, edited):
    for local, shipped in ((base, edited), (edited, base), (edited, edited)):
        assert merge_text(base, local, shipped, "code") == (edited, [])


@given(st.lists(st.sampled_from(["none", "local", "shipped"]), min_size=len(LINES), max_size=len(LINES)))
def test_edits_of_different_lines_merge_even_if_adjacent(editors):
    def apply_edits(*sides):
        return "\n".join(line + "0" * (editor in sides) for line, editor in zip(LINES, editors, strict=True))

    merged = merge_text(apply_edits(), apply_edits("local"), apply_edits("shipped"), "code")
    assert merged == (apply_edits("local", "shipped"), [])


@pytest.mark.parametrize(
    ("syntax", "base", "local", "shipped", "expected"),
    [
        ("markdown", "One fact. Two facts.", "One claim. Two facts.", "One fact. Six facts.", "One claim. Six facts."),
        ("code", "@points(1, needs=a)", "@points(2, needs=a)", "@points(1, needs=b)", "@points(2, needs=b)"),
        ("toml", "a = 1\n", "a = 1\n[[m]]\nb = 1\n", "a = 1\n[[m]]\nc = 1\n", "a = 1\n[[m]]\nb = 1\n[[m]]\nc = 1\n"),
        ("code", "@points(1)", "@points(2)", "@points(3)", None),
        ("code", "a\nb\nc", "a\nedited\nc", "a\nc", None),
        ("code", "a\nb\nc\nd", "a\nx\nd", "a\nb\ny\nd", None),
        ("code", "y = f(x, lam)", "y = f(2 * x, lam)", "y = f(x, lam / 2)", None),
        ("code", "a\ndef f():\n    x\nz", "a\ndef f():\n    x\n    y\nz", "a\nz", None),
    ],
)
def test_edits_of_one_region(syntax, base, local, shipped, expected):
    text, conflict_ranges = merge_text(base, local, shipped, syntax)
    assert (None if conflict_ranges else text) == expected


@given(st.permutations("abcdeXY"), st.sets(st.sampled_from("abcde")), st.integers(0, 4))
def test_moved_added_and_deleted_cells_keep_the_instructors_order(order, deleted_ids, insertion_index):
    local_ids = [name for name in order if name not in deleted_ids]
    shipped_ids = list("abde")
    shipped_ids.insert(insertion_index, "N")
    content, conflicts = merge_notebooks(*map(encode_notebook, ("abcde", local_ids, shipped_ids)))
    merged_ids = [cell["id"] for cell in json.loads(content)["cells"]]
    assert conflicts == []
    assert merged_ids.count("N") == 1
    assert [name for name in merged_ids if name != "N"] == [name for name in local_ids if name != "c"]


def test_cells_that_both_sides_insert_stay_between_their_neighbours():
    content, _ = merge_notebooks(*map(encode_notebook, ("abc", "aXbc", "aNbMc")))
    assert "".join(cell["id"] for cell in json.loads(content)["cells"]) == "aXNbMc"


def test_metadata_merges_by_key_and_different_points_conflict():
    base = encode_notebook("a", a={"nbgrader": {"points": 1, "locked": False}})
    local = encode_notebook("a", a={"nbgrader": {"points": 2, "locked": False}, "tags": ["mine"], "editable": True})
    shipped = encode_notebook("a", a={"nbgrader": {"points": 1, "locked": True}, "editable": False})
    content, conflicts = merge_notebooks(base, local, shipped)
    expected = {"nbgrader": {"points": 2, "locked": True}, "tags": ["mine"], "editable": True}
    assert (json.loads(content)["cells"][0]["metadata"], conflicts) == (expected, [])
    shipped = encode_notebook("a", a={"nbgrader": {"points": 3, "locked": False}})
    assert merge_notebooks(base, local, shipped)[1] == ["cell 'a', points: yours is 2, shipped is 3"]


def test_private_copies_of_shipped_assignments_are_complete_and_reversible():
    for assignment_id, snapshot in read_snapshots(ROOT).items():
        files = add_private_copies(snapshot, assignment_id)
        assert not select_shared_files(files, assignment_id)
        assert not has_shared_reference(files, select_shared_files(snapshot, assignment_id))
        assert remove_private_copies(files, assignment_id) == snapshot
