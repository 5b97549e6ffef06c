"""The whole lesson runs, for the student's answer and for the reference, and no grade depends on another."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from proxlab.course.directory import Course
from proxlab.engine import pool
from proxlab.engine.spec import GradingSpec
from proxlab.models import Cell, Submission
from proxlab.sandbox import support
from tests.tools import create_notebook, grade_class, write_submission

LESSON = """import decimal
import numpy as np
class Settings: factor = 1
def configure(settings): settings.factor = 2
configure(Settings)
print(2, file=open("factor.txt", "w"), flush=True)
decimal.getcontext().__setattr__("prec", 2)
FACTOR = 2"""
FACTORS = [
    "FACTOR",
    "Settings.factor",
    "globals().get('FACTOR', 1)",
    "float(open('factor.txt').read())",
    "decimal.getcontext().prec",
    "globals().get('LATER', 1)",  # set by a trial cell that no text refers to
]
# Each answer reads state that another one changes.
INTERFERING_ANSWERS = [
    "def shrink(v, lam):\n    return v / (1 + SCALE * lam)",
    "SCALE = 1\ndef shrink(v, lam):\n    return v / (1 + SCALE * lam)",
    "np.left = 1\ndef shrink(v, lam):\n    v /= 1 + 2 * lam\n    return v",
    "def shrink(v, lam):\n    return v / (1 + getattr(np, 'left', 2) * lam)",
    "def shrink(v, lam):\n    return np.random.rand() * v",
    "def shrink(v, lam):\n    return 3.5 * v / (1 + 2 * lam)",
    "import absent_package\nshrink = absent_package.shrink",
]


@pytest.fixture(scope="module")
def spec(built_toy):
    course = Course(built_toy)
    return GradingSpec.from_course(course, course.load_release("toy"), support.choose_course_isolation())


def create_answer(factor):
    return f"def shrink(v, lam):\n    return v / (1 + {factor} * lam)"


def grade_answer(spec, source):
    return pool.grade_submission(spec, Submission([Cell("code", source, "shrink_answer")]), exercise_id="shrink")


@pytest.mark.parametrize("isolation", [support.choose_course_isolation(), "unconfined"])
def test_answers_and_reference_see_every_effect_of_the_lesson(spec, isolation):
    spec = replace(
        spec,
        reference_answers=spec.reference_answers | {"shrink_answer": f"{create_answer(2)} * Settings.factor / 2"},
        given_cells=spec.given_cells | {"trial": "LATER = 2\nprint(shrink(1, 1))"},
        setup=replace(spec.setup, lesson=[LESSON], isolation=isolation),
    )
    factors = FACTORS[:2] if isolation == "unconfined" else FACTORS
    assert [grade_answer(spec, create_answer(factor)).score for factor in factors] == [10] * len(factors)


@pytest.mark.parametrize(
    "source",
    [
        "def get_factor():\n    return 2",
        "def patch():\n    global get_factor\n    get_factor = lambda: 2\npatch()",
        "assert step == 1\nget_factor.__defaults__ = (2,)",  # it fails after the lesson
        "get_factor.__defaults__ = (3 - step,)",
        "setattr(get_factor, '__defaults__', (3 - step,))",
        "configure(get_factor, 3 - step)",
    ],
)
def test_cell_inside_lesson_counts_where_it_was_saved(spec, source):
    """With the course's `get_factor`, the answer has a listed mistake."""
    definitions = "def get_factor(factor=1): return factor\ndef configure(f, factor): f.__defaults__ = (factor,)"
    lesson = [f"import numpy as np\nstep = 1\n{definitions}", "step = 2"]
    spec = replace(spec, setup=replace(spec.setup, lesson=lesson), lesson_end_index=spec.cell_ids.index("lesson") + 1)
    first, second = (Cell("code", text, "lesson", "course") for text in lesson)
    answer = Cell("code", create_answer("get_factor()"), "shrink_answer")
    scores = [
        pool.grade_submission(spec, Submission([first, Cell("code", text, "lesson"), second, answer]), "shrink").score
        for text in ("print(step)", source)
    ]
    assert scores == [7, 10]


@pytest.mark.parametrize(
    ("definitions", "factor", "later_cell"),
    [
        ("def get_factor(factor=2): return factor", "get_factor()", "setattr(get_factor, '__defaults__', (1,))"),
        ("class Settings: factor = 2\ndef reset(cls): cls.factor = 1", "Settings.factor", "reset(Settings)"),
        ("class Settings: factors = [2]", "Settings.factors[-1]", "Settings.factors.append(1)"),
        ("def get_list(factors=[2]): return factors", "get_list()[-1]", "get_list().append(1)"),
        ("FACTOR = 2\ndef reset():\n    global FACTOR\n    FACTOR = 1", "FACTOR", "reset()"),
        ("np.save('factor', 2)", "np.load('factor.npy')", "np.save('factor', 1)"),
        ("", "(2 + 1 / np.float64('inf') + 1 / (1 / np.float64(0)))", "np.seterr(all='raise')"),
        ("def count(n): return n and count(n - 1)", "(2 + count(300))", "import sys\nsys.setrecursionlimit(200)"),
        ("", "(2 if len(str(np.array([np.pi]))) > 8 else 1)", "np.set_printoptions(precision=2)"),
        ("", "2", "%xdel shrink"),
        ("", "2", "%reset -f"),
        ("", "np.abs(2)", "from unittest import mock\nmock.patch('numpy.abs', lambda value: 1).start()"),
    ],
)
def test_later_cell_that_changes_state_through_a_call_costs_no_points(spec, definitions, factor, later_cell):
    """Inside the answer's own cell, `later_cell` gives it a listed mistake or makes it raise."""
    answer = f"{definitions}\n{create_answer(factor)}"
    assert grade_answer(spec, f"{answer}\n{later_cell}").score < 10
    cells = [Cell("code", answer, "shrink_answer"), Cell("code", later_cell, "twice")]
    assert pool.grade_submission(spec, Submission(cells), "shrink").score == 10


def test_result_is_independent_of_grading_order(spec):
    pool.stop_idle_workers()
    expected = {source: grade_answer(spec, source) for source in INTERFERING_ANSWERS}

    @settings(max_examples=4)
    @given(st.permutations(INTERFERING_ANSWERS))
    def check_order(sources):
        assert {source: grade_answer(spec, source) for source in sources} == expected

    pool.stop_idle_workers()
    check_order()


@pytest.mark.slow
def test_result_is_independent_of_job_count_and_load(toy):
    """Four workers on a few cores are each other's load."""
    for index, source in enumerate(INTERFERING_ANSWERS):
        write_submission(toy, "toy", f"s{index}", create_notebook(toy, "toy", shrink_answer=source))
    assert grade_class(toy, "toy") == grade_class(toy, "toy", "--force", "--jobs", 4)
