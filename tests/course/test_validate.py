"""Tests of nbgrader's Validate with its default settings."""

import json

import pytest
from nbgrader.validator import Validator

from proxlab.course.answers import read_reference_answers
from tests.course.corpus import COURSE
from tests.tools import find_cell


def create_minimal_notebook(plot):
    """Return the release of admm with the source `plot`, reduced to the cells that its last self-check needs."""
    notebook = json.loads(COURSE.load_release("admm").path.read_bytes())
    find_cell(notebook, "rho_sweep_plot")["source"] = plot
    find_cell(notebook, "admm_ridge_answer")["source"] = read_reference_answers(COURSE, "admm")["admm_ridge_answer"]
    cell_ids = ["imports", "self_check_runtime", "rho_sweep_plot", "admm_ridge_answer", "admm_ridge"]
    return notebook | {"cells": [find_cell(notebook, cell_id) for cell_id in cell_ids]}


def validate_notebook(notebook, directory):
    (path := directory / "admm.ipynb").write_text(json.dumps(notebook))
    return Validator().validate(str(path))


@pytest.mark.slow
def test_validate_reports_error_in_plot_cell(tmp_path):
    [failure] = validate_notebook(create_minimal_notebook("plt.plot(swep)"), tmp_path)["failed"]
    assert "name 'swep' is not defined" in failure["raw_error"]
