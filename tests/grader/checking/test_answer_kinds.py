"""Tests of every kind of answer, with the checks that docs/authoring.md shows for it."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests import toy
from tests.conftest import allow_unconfined
from tests.tools import (
    ROOT,
    create_notebook,
    execute_notebook,
    get_feedback,
    get_scores,
    grade_class,
    insert_cells,
    run_program,
    write_submission,
)

LESSON = """import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

DATA = np.array([1.0, 2.0, 4.0])"""
# For each exercise: the part that is given, the rest of the answer, and a wrong edit of it.
ANSWERS = {
    "descend": (
        "def descend(grad, x0, steps):",
        "x = x0\nfor _ in range(steps):\n    x = x - 0.1 * grad(x)\nreturn x",
        "x - 0.1 * grad(x)",
        "x - 0.05 * grad(x) - 0.05 * grad(x)",
    ),
    "make_prox": ("def make_prox(lam):", "return lambda v: v / (1 + 2 * lam)", "2 * lam", "lam"),
    "Mean": (
        "class Mean:",
        "total = count = 0\n\ndef add(self, value):\n    self.total += value\n    self.count += 1",
        "+= value",
        "= value",
    ),
    "spread": ("", "spread = DATA.std()", "std()", "std(ddof=1)"),
    "summary": (
        "def summary(table):",
        "return table.groupby('kind').mean()",
        ".mean()",
        ".mean().reset_index(drop=True)",
    ),
    "identity": ("def identity(n):", "return sparse.eye(n)", "sparse.eye(n)", "2 * sparse.eye(n)"),
    "root": (
        "def root(a):",
        "if a < 0:\n    raise ValueError('negative')\nreturn a**0.5",
        "raise ValueError('negative')",
        "return 0.0",
    ),
    "model": (
        "def model(b, lam):",
        "x = cp.Variable(len(b))\nreturn cp.Problem(cp.Minimize(cp.sum_squares(x - b) / 2 + lam * cp.norm1(x))), x",
        " / 2",
        "",
    ),
}
CHECK_BODIES = re.search(r"# The other kinds\n(.*?)\n```", (ROOT / "docs/authoring.md").read_text(), re.DOTALL)[
    1
].split("\n\n")
HEADER = """import numpy as np
import pandas as pd

from proxlab.authoring import Call, Function, points


@points(1)
def test_it(answer):
"""
MISTAKES = {
    "make_prox": "The factor 2 is lost.",
    "Mean": "The total is overwritten.",
    "spread": "This divides by n - 1.",
    "root": "No error.",
}


def create_answer_source(name, is_correct=True, has_delimiters=False):
    """Return the answer to the exercise `name`, with its wrong edit applied unless `is_correct`."""
    signature, body, old, new = ANSWERS[name]
    body = body if is_correct else body.replace(old, new)
    body = f"### BEGIN SOLUTION\n{body}\n### END SOLUTION" if has_delimiters else body
    return f"{signature}\n    " + body.replace("\n", "\n    ") if signature else body


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kinds")
    toy.write_course(directory)
    allow_unconfined(directory)
    checks_directory, cells = (
        directory / "autograder/checks/kinds",
        [toy.create_nbgrader_cell(new_code_cell, "lesson", LESSON)],
    )
    checks_directory.mkdir()
    for name, check_body in zip(ANSWERS, CHECK_BODIES, strict=True):
        cells.append(
            toy.create_nbgrader_cell(
                new_code_cell, f"{name}_answer", create_answer_source(name, has_delimiters=True), solution=True
            )
        )
        cells.append(toy.create_nbgrader_cell(new_code_cell, name, "", points=10))
        (checks_directory / f"test_{name}.py").write_text(HEADER + "    " + check_body.replace("\n", "\n    "))
        if name in MISTAKES:
            edits = '[{{ "{}" = "{}" }}]'.format(*ANSWERS[name][2:])
            (checks_directory / f"{name}.toml").write_text(
                f'[[{name}.mistake]]\nsays = "{MISTAKES[name]}"\ncosts = 0.3\nedits = {edits}'
            )
    (directory / "source/kinds").mkdir()
    notebook = new_notebook(cells=cells, metadata=nbformat.read(directory / "source/toy/toy.ipynb", 4).metadata)
    nbformat.write(notebook, directory / "source/kinds/kinds.ipynb")
    run_program(directory, "proxlab", "build", "kinds")
    return directory


def grade_answers(course, student_id, **answers):
    notebook = create_notebook(course, "kinds", **{f"{name}_answer": code for name, code in answers.items()})
    write_submission(course, "kinds", student_id, notebook)
    return notebook, grade_class(course, "kinds", "--student", student_id)[student_id]


def test_correct_answers_earn_full_score(course):
    assert set(get_scores(grade_answers(course, "right")[1]).values()) == {10}


def test_wrong_answers_get_diagnosis_and_reproducing_example(course, tmp_path):
    notebook, entry = grade_answers(
        course, "wrong", **{name: create_answer_source(name, is_correct=False) for name in ANSWERS}
    )
    assert get_scores(entry) == {name: 7 if name in MISTAKES else 0 for name in ANSWERS}
    assert all(message in get_feedback(entry) for message in MISTAKES.values())
    examples = re.findall(r"def see_it.*?\nsee_it\(\)", get_feedback(entry), re.DOTALL)
    printed = [
        cell.outputs[0].text
        for cell in execute_notebook(insert_cells(notebook, None, *examples), tmp_path).cells[-len(ANSWERS) :]
    ]
    assert printed[0] == "expected: at most 5\ngot:      10\n"
    assert printed[4] == "expected: ['a', 'b']\ngot:      [0, 1]\n"
    assert printed[6] == "expected: ValueError\ngot:      no exception\n"
    assert all(re.fullmatch(r"expected: .+\ngot: (.+\n)+", text) for text in printed)


CALLBACK_MISUSES = {
    "a flood of calls": "while True:\n        grad(np.zeros(10**5)[:2] + x0); grad(x0, np.zeros(10**6))",
    "a huge argument": "return grad(np.zeros((10**5, 1, 1)) + np.zeros((1, 1)))[0]",
    "a look at its code": "return grad.__closure__[1].cell_contents.A",
    "a kept callback": "global kept\n    if 'kept' not in globals():\n        kept = grad\n    return kept(x0)",
}


def test_callback_misuse_leaks_nothing_and_fails_only_its_exercise(course):
    for index, body in enumerate(CALLBACK_MISUSES.values()):
        notebook = create_notebook(course, "kinds", descend_answer=f"def descend(grad, x0, steps):\n    {body}")
        write_submission(course, "kinds", f"abuse{index}", notebook)
    for entry in grade_class(course, "kinds", "--student", "abuse*").values():
        assert get_scores(entry) == dict.fromkeys(ANSWERS, 10) | {"descend": 0}


@pytest.mark.slow
def test_forbidden_library_is_penalized_only_if_called(toy):
    rule = '[[shrink.mistake]]\nsays = "This calls a solver."\ncosts = 0.85\nforbids = ["minimize", "clarabel", "dot"]'
    (toy / "autograder/checks/toy/shrink.toml").write_text(rule)
    header, result = "from scipy.optimize import minimize\ndef shrink(v, lam):\n    ", "return v / (1 + 2 * lam)\n"
    solver_answer = f"{header}minimize(np.linalg.norm, [0.0])\n    {result}"
    penalized, held, allowed = (1.5, False), (1.5, True), (10, False)
    answers = {
        "calls": (solver_answer, penalized),
        "calls-compiled": (f"{header}np.ones(2).dot([1, 1])\n    {result}", penalized),
        "calls-compiled-package": (f"from clarabel import *\n{header}DefaultSettings()\n    {result}", penalized),
        "calls-in-module": ("from mine import shrink\nshrink?", penalized),
        "calls-renamed": (
            solver_answer.replace("import minimize", "import minimize as f").replace("minimize(", "f("),
            penalized,
        ),
        "calls-in-loop": (f"{header}for _ in [1]:\n        minimize(np.linalg.norm, [0.0])\n    {result}", held),
        "cross-checks": (f"{header}assert np.isclose(minimize(lambda x: x @ x, [0.0]).fun, 0)\n    {result}", held),
        "dead-branch": (f"{header}if lam < 0:\n        minimize(sum, v)\n    {result}", allowed),
        "imports-inside": (f"{header}import clarabel\n    {result}", allowed),
        "overwritten-draft": (f"{solver_answer}shrink(np.ones(1), 1)\n{header}{result}", allowed),
        "own-function": (f"def minimize(v, lam): {result}def shrink(v, lam): return minimize(v, lam)", allowed),
    }
    for student_id, (answer, _) in answers.items():
        write_submission(toy, "toy", student_id, create_notebook(toy, "toy", shrink_answer=answer))
    write_submission(toy, "toy", "calls-in-module", f"import numpy as np\n{solver_answer}".encode(), "mine.py")
    exercises = {student_id: entry["exercises"]["shrink"] for student_id, entry in grade_class(toy, "toy").items()}
    actual = {student_id: (exercise["score"], "held" in exercise) for student_id, exercise in exercises.items()}
    assert actual == {student_id: expected for student_id, (_, expected) in answers.items()}
