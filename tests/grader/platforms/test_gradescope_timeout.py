"""Tests that grading on Gradescope ends before the platform's timeout."""

import json
import shutil
import time

import pytest

from proxlab.platforms import gradescope
from proxlab.sandbox import support
from tests.tools import configure_course, create_notebook

SLOW_ANSWER = "def shrink(v, lam):\n    import time\n    time.sleep(100)\n    return v / (1 + 2 * lam)"


@pytest.mark.slow
def test_slow_notebook_keeps_its_partial_credit(toy, tmp_path, monkeypatch):
    configure_course(toy, step_seconds=200, notebook_seconds=2000)
    root = tmp_path / "autograder"
    course = shutil.copytree(toy, root / "source/course")
    with (course / "nbgrader_config.py").open("a") as config:
        config.write("c.Gradescope.visibility = 'visible'\n")
    (root / "submission").mkdir()
    (root / "submission/toy.ipynb").write_text(json.dumps(create_notebook(toy, "toy", shrink_answer=SLOW_ANSWER)))
    monkeypatch.setattr(gradescope, "GRADING_SECONDS", 40)
    monkeypatch.setattr(gradescope.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(support, "choose_student_isolation", lambda unconfined: support.choose_course_isolation())
    start_time = time.monotonic()
    gradescope.main(root)
    assert time.monotonic() - start_time < 40
    results = json.loads((root / "results/results.json").read_text())
    assert {test["name"]: test["score"] for test in results["tests"]} == {"shrink": 0, "twice": 5}
