"""Tests of generators as arguments, with the stochastic proximal gradient exercise of docs/authoring.md."""

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from proxlab.authoring import Call
from proxlab.checking.scorer import NONDETERMINISTIC_MESSAGE
from proxlab.sandbox.serializer import deserialize
from tests import toy
from tests.conftest import allow_unconfined
from tests.tools import create_notebook, get_feedback, get_scores, grade_class, run_proxlab, write_submission

ANSWER = toy.GUIDE_EXAMPLES["randomised answer"]
LOOP = "for _ in range(n_iter):\n        i = rng.integers(n)"
DRAWS = {
    "integers": LOOP,
    "choice": "for _ in range(n_iter):\n        i = rng.choice(n)",
    "advance": "for i in rng.integers(0, n, size=n_iter):",
    "uniform": "for _ in range(n_iter):\n        i = int(n * rng.random())",
}
# For each variant: the edit of the loop's draw, the edit of the rest, the score and part of the feedback.
VARIANTS = {
    "right": (("", ""), ("", ""), 40, ""),
    "threshold": (("", ""), ("step * lam", "lam"), 28, "The threshold is"),
    "row": (("", ""), ("n, x = len(b)", "n, x = len(b) - 1"), 32, "The last row is never drawn."),
    "global": (("rng.", "np.random."), ("random.integers", "random.randint"), 32, "NumPy's global generator"),
}


def create_answer(draw, draw_edit=("", ""), edit=("", "")):
    return ANSWER.replace(LOOP, DRAWS[draw].replace(*draw_edit)).replace(*edit)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    directory = tmp_path_factory.mktemp("randomised")
    toy.write_course(directory)
    allow_unconfined(directory)
    cells = [
        toy.create_nbgrader_cell(new_code_cell, "lesson", "import numpy as np"),
        toy.create_nbgrader_cell(new_code_cell, "prox_sgd_answer", ANSWER, solution=True),
        toy.create_nbgrader_cell(new_code_cell, "prox_sgd", "", points=40),
    ]
    metadata = nbformat.read(directory / "source/toy/toy.ipynb", 4).metadata
    (directory / "source/sgd").mkdir()
    nbformat.write(new_notebook(cells=cells, metadata=metadata), directory / "source/sgd/sgd.ipynb")
    (checks_directory := directory / "autograder/checks/sgd").mkdir()
    (checks_directory / "test_prox_sgd.py").write_text(toy.GUIDE_EXAMPLES["randomised check file"])
    (checks_directory / "prox_sgd.toml").write_text(toy.GUIDE_EXAMPLES["randomised list of mistakes"])
    run_proxlab(directory, "build", "sgd")
    return directory


@pytest.fixture(scope="module")
def entries(course):
    answers = {f"{name}-{draw}": create_answer(draw, *VARIANTS[name][:2]) for name in VARIANTS for draw in DRAWS}
    answers["unseeded"] = create_answer("integers", ("rng.", "np.random.default_rng()."))
    for student_id, answer in answers.items():
        write_submission(course, "sgd", student_id, create_notebook(course, "sgd", prox_sgd_answer=answer))
    return grade_class(course, "sgd")


@pytest.mark.parametrize("variant", VARIANTS)
def test_ways_of_drawing_get_equal_marks(entries, variant):
    *_, score, sentence = VARIANTS[variant]
    for draw in DRAWS:
        assert get_scores(entries[f"{variant}-{draw}"]) == {"prox_sgd": pytest.approx(score)}, draw
        assert sentence in get_feedback(entries[f"{variant}-{draw}"]), draw


def test_unseeded_generator_is_reported_as_nondeterministic(entries):
    assert NONDETERMINISTIC_MESSAGE in get_feedback(entries["unseeded"])


def test_example_shows_the_generator(entries):
    assert "rng = np.random.default_rng(0)" in get_feedback(entries["threshold-choice"])


def test_self_check_accepts_each_draw_and_names_a_mistake(course):
    def run_cells(answer):
        notebook, namespace = create_notebook(course, "sgd", prox_sgd_answer=answer), {}
        for cell in notebook["cells"]:
            exec("".join(cell["source"]), namespace)

    for draw in DRAWS:
        run_cells(create_answer(draw))
    with pytest.raises(AssertionError, match=r"(?s)The threshold is.*rng = np.random.default_rng\(0\)"):
        run_cells(create_answer("choice", *VARIANTS["threshold"][:2]))


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_call_keeps_the_state_of_its_generator(bit_generator):
    rng = np.random.Generator(bit_generator(5))
    rng.integers(9)
    call = Call("x = draw(rng)", rng=rng)
    expected = rng.integers(99, size=9).tolist(), rng.spawn(1)[0].random()
    for copy in (call.rng, call.rng, deserialize(call.serialized_arguments, exact=True)[1]["rng"]):
        assert (copy.integers(99, size=9).tolist(), copy.spawn(1)[0].random()) == expected
    assert not call.is_tiny
