"""Tests of the generated self-checks, in a real kernel and through `proxlab build`."""

import ast
import json
from collections import Counter, deque
from dataclasses import make_dataclass
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from proxlab.checking.comparison import is_same_outcome
from proxlab.sandbox.serializer import deserialize, serialize
from proxlab.self_checks.cells import bundle_runtime
from proxlab.self_checks.execution import convert_result
from proxlab.self_checks.runtime import SelfCheckError, SelfChecks
from tests.tools import (
    configure_course,
    create_notebook,
    execute_notebook,
    find_cell,
    insert_cells,
    read_self_check_data,
    run_proxlab,
)

RELEASE_PATH = "release/toy/toy.ipynb"
SENTENCE = "has a factor 2"
CACHED_SEEDED_CHECK = """
import pytest

@pytest.fixture(scope="session")
def small_call(seeded):
    return TINY.but(v=seeded("small").integers(1000, 9000, 3) / 1)

@points(1)
def test_small_seeded_call(answer, small_call):
    answer.expect(small_call, "z")
"""
# The body of `shrink`, and text of the report on it.
REPORTS = {
    "print(v); plt.plot(v); plt.show(); return tuple(v / (1 + 2 * lam))": "shrink: passed on 2 small inputs",
    "return v / (1 + lam)": "Likely mistake: The gradient of λ‖z‖² has a factor 2.",
    "return v / (1 + 5 * lam)": "expected: [0.25, -1]\n  got:      [0.117647, -0.470588]",
    "v /= 1 + 2 * lam; return v + 0": "shrink modifies its argument v.",
    "return v / (1 + 2 * lam) if lam else v": "returns its argument, or a view of it",
    "return (v / (1 + 2 * lam))[:, None]": "in the wrong shape",
    "v / (1 + 2 * lam)": "shrink returns None",
    "return v[7]": "It raises IndexError",
    "raise NotImplementedError()": "shrink is not written yet",
    "while True: pass": "Look for a loop that never ends.",
}


def test_self_check_reports_each_kind_of_failure_without_proxlab(toy):
    setup = "import sys\nsys.modules['proxlab'] = None"
    notebook = insert_cells(create_notebook(toy, "toy"), "lesson", setup)
    trials = [f"def shrink(v, lam):\n    {body}\nrun_self_check('shrink')" for body in REPORTS]
    insert_cells(notebook, None, "sys.modules['self_check_runtime'].TIMEOUT_SECONDS = 2", *trials)
    assert "".join(find_cell(notebook, "shrink")["source"]) == 'run_self_check("shrink")'
    cells = execute_notebook(notebook, toy).cells
    assert not any(
        output.output_type == "error" for cell in cells[: -len(trials)] for output in cell.get("outputs", [])
    )
    for cell, expected in zip(cells[-len(trials) :], REPORTS.values(), strict=True):
        [output] = cell.outputs
        report = output.get("text") or "\n".join(output.traceback)
        assert expected in report
        assert ("Likely mistake" in report) == ("Likely mistake" in expected)


def test_release_holds_no_readable_mistake_and_no_seeded_call(toy):
    with (toy / "autograder/checks/toy/test_shrink.py").open("a") as check_file:
        check_file.write(CACHED_SEEDED_CHECK)
    configure_course(toy, assignments_without_hints=["toy"])
    [data] = read_self_check_data(toy / RELEASE_PATH)["shrink"]
    assert len(data["sentences"]) == 4  # two are listed, and two say that an argument is ignored
    assert SENTENCE not in json.dumps(data) + (toy / RELEASE_PATH).read_text()

    run_proxlab(toy, "build")
    [data] = read_self_check_data(toy / RELEASE_PATH)["shrink"]
    assert {example["values"]["v"] for example in data["examples"]} == {"np.array([1.0, -4.0])"}
    assert data["sentences"] == data["matches"] == []
    assert [probe["hint"] for probe in data["probes"]] == [None, None]


def test_empty_self_check_cell_without_check_file_is_refused(toy):
    (toy / "autograder/checks/toy/test_shrink.py").unlink()
    assert "no checks in test_shrink.py" in run_proxlab(toy, "build", ok=False)


def test_self_check_fails_under_stock_autograde(monkeypatch):
    monkeypatch.setenv("NBGRADER_EXECUTION", "autograde")
    with pytest.raises(SelfCheckError, match="nbgrader_config.py"):
        SelfChecks({}, {}).run_self_check("shrink")


def test_helper_prints_aligned_plain_numbers(capsys):
    SelfChecks.self_check("a matrix", np.array([[1, -2], [3, 4]]), [[1, -2], [3, 4]])
    assert capsys.readouterr().out.splitlines() == [
        "ok    a matrix",
        "      expected: [[ 1, -2],",
        "                 [ 3,  4]]",
        "      got:      [[ 1, -2],",
        "                 [ 3,  4]]",
    ]
    for wrong_value in (None, "text", {"x": 1}, (np.ones(2), [1.0]), np.ones((2, 2))):
        with pytest.raises(AssertionError, match="WRONG"):
            SelfChecks.self_check("a list", wrong_value, [0.5, 2])


def test_runtime_modules_share_no_name_and_parse_on_python_3_11():
    statements = ast.parse(bundle_runtime(), feature_version=(3, 11)).body
    names = [statement.name for statement in statements if isinstance(statement, ast.FunctionDef | ast.ClassDef)]
    names += [
        target.id for statement in statements if isinstance(statement, ast.Assign) for target in statement.targets
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []


NUMBERS = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=4)
FORMS = [list, tuple, set, deque, np.array, pd.Series, pd.DataFrame, sparse.csr_array, lambda items: object()]
FORMS += [lambda items: np.float32(items[0]), lambda items: Fraction(items[0]), lambda items: np.array(items, object)]
CONTAINERS = [list, tuple, lambda items: dict(enumerate(items)), lambda items: SimpleNamespace(x=items[0])]
CONTAINERS.append(make_dataclass("Result", ["parts"], slots=True))


def apply_forms(forms, values):
    return st.builds(lambda form, value: form(value), st.sampled_from(forms), values)


@given(st.recursive(apply_forms(FORMS, NUMBERS), lambda parts: apply_forms(CONTAINERS, st.lists(parts, min_size=1))))
def test_self_check_converts_results_as_the_sandbox_does(value):
    assert is_same_outcome(convert_result(value, keeps_tables=False), deserialize(serialize(value)), 0, 0)
