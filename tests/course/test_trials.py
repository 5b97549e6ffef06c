"""Tests that grading can skip the cells that try an answer out on the lesson's data."""

import pytest

from proxlab.engine.plans import plan_repaired_run
from proxlab.submissions.loader import load_notebook
from tests.course import corpus


@pytest.mark.parametrize("assignment_id", ["advanced", "losses", "projections", "splitting"])
def test_trial_cells_are_recognised(assignment_id):
    course = corpus.COURSE
    path = course.get_first_notebook("solution", assignment_id)
    submission = load_notebook(path, course.load_release(assignment_id), course.settings)
    plan = plan_repaired_run(corpus.get_spec(assignment_id), submission)
    assert {code.is_trial for code in plan if code.cell_id.endswith("_trial")} == {True}
