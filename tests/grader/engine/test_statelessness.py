"""Which answers are graded without the further runs."""

import pytest

from proxlab.cell_parser import NameGraph
from proxlab.engine.statelessness import is_stateless

LESSON = """import numpy as np
from collections.abc import Callable
Map = Callable[[np.ndarray], float]
TOLERANCE = -1e-6 / 2
A = np.eye(2)
ROW = A[0]
def helper(x, bounds=(0, np.inf), *, name): return x"""


def check_stateless(*sources):
    return is_stateless(NameGraph([LESSON, *sources]), ["solve"], sources)


@pytest.mark.parametrize(
    "sources",
    [
        ["def solve(f: Map, A):\n    return helper(A @ f(TOLERANCE))"],
        ["def solve(x):\n    from scipy.linalg import norm\n    x[0] = norm(x)", "print(A, solve.__name__)"],
        ["class solve:\n    'A model.'\n    size = 3\n    def __init__(self, x):\n        self.x = x"],
        ["def solve():\n    raise NotImplementedError()", "import os\nA[0] = 1"],
    ],
)
def test_plain_definitions_are_stateless(sources):
    assert check_stateless(*sources)


def test_long_constant_does_not_exceed_the_recursion_limit():
    lengths = range(700, 1000, 3)  # the parser gives up somewhere between
    verdicts = [check_stateless(f"K = {'+'.join('1' * length)}", "def solve(): return K") for length in lengths]
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(
    "expression",
    ["A", "ROW", "globals()['A']", "open('a').read()", "np.loadtxt('a')", "helper.__globals__", "__import__('os')"],
)
def test_answer_that_can_read_state_is_not_stateless(expression):
    assert not check_stateless(f"def solve():\n    return {expression}")


@pytest.mark.parametrize(
    "source",
    [
        "def compute(cache={}): pass",
        "import functools\n@functools.cache\ndef compute(): pass",
        "def compute():\n    import __main__",
        "from helpers import compute",
        "from numpy import load as compute",
        "from numpy import *",
        "class compute:\n    history = []",
        "if A.any():\n    def compute(): pass",
        "compute = helper\nnp.linalg.norm = abs",
        "compute = helper\nsetattr(helper, 'size', 1)",
        "compute = helper\ndef patch(target): target.size = 1",
        "compute = 1\ndef patch():\n    global compute",
        "compute = 1\nvars(np)['pi'] = 3",
        "def compute(:",
        "compute = _",  # the shell binds it
        "[compute := helper for _ in range(2)]",
    ],
)
def test_definition_that_has_state_or_can_be_modified_is_not_stateless(source):
    assert not check_stateless(source, "def solve():\n    return compute()")
