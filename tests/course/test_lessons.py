"""Tests that the committed notebooks are up to date, run cleanly in a plain kernel, and match their prose."""

import ast
import base64
import re
import zlib
from functools import cache

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from nbgrader.converters import GenerateAssignment, GenerateSolution

from proxlab.commands.draft_course import create_draft_course, run_converter
from proxlab.commands.gradescope import GRADING_LIBRARIES
from proxlab.course.leaks import find_leaks
from proxlab.engine.validation import validate_assignment
from proxlab.self_checks.cells import RUNTIME_CELL_ID, bundle_runtime, insert_self_checks
from tests.course.corpus import COURSE

BOLD_NUMBER = re.compile(r"\*\*(-?\d[\d.e+-]*)\*\*")
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?")
# "Relative gap" could be the suboptimality or the duality gap. The others have a standard term, such as "vertex".
NONSTANDARD_TERM = re.compile(r"\b(?:relative\s+gap|corner|smear|spoil|the\s+bill\b|better\s+buy)", re.IGNORECASE)
REFERENCE_NUMBERS = {
    "proximal": "0.012465 7.0591 6.4702 0.36064506 0.1316 91 28 788 209 1074 714 0.0353 63 44 0.2213 0.0813 93",
    "admm": "81.83 115.2719 158.8905 0.8456 351 178 74 40 90 7.61e-04 9.61e-04 14 48 16.4 398",
    "advanced": "377 52 67 299 395 144 95 172 296",
}
# Run after the solution notebook: its solvers against scikit-learn's, on the diabetes data.
DIABETES = """
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, Lasso, Ridge

data, target = load_diabetes(return_X_y=True)
target, rows, exact = target - target.mean(), len(target), dict(fit_intercept=False, tol=1e-14, max_iter=10**6)
lasso = Lasso(alpha=50 / rows, **exact).fit(data, target).coef_
net = ElasticNet(alpha=50.5 / rows, l1_ratio=50 / 50.5, **exact).fit(data, target).coef_
ridge = Ridge(alpha=0.5, fit_intercept=False).fit(data, target).coef_
tight = dict(max_iter=10**4, eps_abs=1e-9, eps_rel=1e-9)
"""
EXPECTED_SOLUTIONS = {
    "proximal": {
        "ista_backtracking(data, target, 50, n_iter=3000)[0]": "lasso",
        "fista_elastic_net(data, target, 50, 0.5, n_iter=1000)[0]": "net",
    },
    "admm": {
        "admm_lasso(data, target, 50, 1, **tight)['z']": "lasso",
        "admm_ridge(data, target, 0.25, 1, **tight)['z']": "ridge",
    },
    "advanced": {"elastic_net_path(data, target, [50], 0.5, tol=1e-8)[0][0]": "net"},
}

pytestmark = pytest.mark.parametrize("assignment_id", COURSE.assignment_ids)


def read_notebook(course, step, assignment_id):
    return nbformat.read(course.get_first_notebook(step, assignment_id), 4)


@cache
def execute_solution(assignment_id):
    """Run the solution of `assignment_id`, followed by a comparison with scikit-learn, and return the notebook."""
    notebook = read_notebook(COURSE, "solution", assignment_id)
    pairs = EXPECTED_SOLUTIONS.get(assignment_id, {}).items()
    assertions = [f"np.testing.assert_allclose({actual}, {expected}, atol=1e-3)" for actual, expected in pairs]
    notebook.cells.append(nbformat.v4.new_code_cell("\n".join([DIABETES, *assertions])))
    return NotebookClient(
        notebook, resources={"metadata": {"path": COURSE.get_directory("solution", assignment_id)}}
    ).execute()


def extract_printed_numbers(notebook):
    cells = [cell for cell in notebook.cells if "timing" not in cell.metadata.get("tags", [])]
    return set(NUMBER.findall("".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))))


def list_cell_contents(notebook):
    """Return the contents of the cells of `notebook`, except the self-checks' data, which vary in their last digits."""
    cells = [cell for cell in notebook.cells if cell.id != RUNTIME_CELL_ID]
    return [(cell.cell_type, cell.source, cell.metadata, cell.get("attachments")) for cell in cells]


@pytest.fixture(scope="module")
def draft_course(tmp_path_factory):
    course = create_draft_course(COURSE, tmp_path_factory.mktemp("draft"))
    course.config.GenerateSolution.preprocessors.remove("nbgrader.preprocessors.Execute")
    return course


def test_release_and_solutions_are_up_to_date(assignment_id, draft_course):
    insert_self_checks(draft_course, assignment_id)
    for step, converter in (("release", GenerateAssignment), ("solution", GenerateSolution)):
        run_converter(converter, draft_course, assignment_id)
        committed, generated = (read_notebook(course, step, assignment_id) for course in (COURSE, draft_course))
        assert list_cell_contents(committed) == list_cell_contents(generated), "Run `proxlab build`."
    [runtime] = [cell.source for cell in COURSE.load_release(assignment_id).cells if cell.id == RUNTIME_CELL_ID]
    compressed_runtime = ast.parse(runtime).body[1].value.args[0].value
    assert zlib.decompress(base64.b64decode(compressed_runtime)).decode() == bundle_runtime(), "Run `proxlab build`."
    assert list(find_leaks(COURSE, COURSE.load_release(assignment_id))) == []


def test_source_is_valid_and_its_prose_states_the_true_points(assignment_id):
    validation = validate_assignment(COURSE, assignment_id)
    assert (validation.problems, validation.notices) == ([], [])


def test_points_total_100_with_at_least_75_autograded(assignment_id):
    release = COURSE.load_release(assignment_id)
    assert sum(release.points.values()) == 100
    assert sum(release.exercises.values()) >= 75


def test_source_has_no_outputs_and_does_not_use_proxlab(assignment_id):
    cells = read_notebook(COURSE, "source", assignment_id).cells
    assert not any(cell.get("outputs") or "proxlab" in cell.source for cell in cells)


@pytest.mark.slow
def test_solution_runs_without_stderr_and_matches_scikit_learn(assignment_id):
    outputs = [output for cell in execute_solution(assignment_id).cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


@pytest.mark.slow
def test_every_number_in_prose_is_printed(assignment_id):
    prose = "\n".join(cell.source for cell in execute_solution(assignment_id).cells if cell.cell_type == "markdown")
    numbers = {*BOLD_NUMBER.findall(prose), *REFERENCE_NUMBERS.get(assignment_id, "").split()}
    assert len(numbers) > 10
    assert numbers - extract_printed_numbers(execute_solution(assignment_id)) == set()
    assert numbers - extract_printed_numbers(read_notebook(COURSE, "solution", assignment_id)) == set()


def test_released_prose_uses_standard_terms(assignment_id):
    cells = read_notebook(COURSE, "release", assignment_id).cells
    assert NONSTANDARD_TERM.findall("\n".join(cell.source for cell in cells if cell.cell_type == "markdown")) == []


def test_rules_name_installed_packages(assignment_id):
    [rules] = [cell.source.lower() for cell in COURSE.load_release(assignment_id).cells if cell.id == "rules"]
    package_names = re.split(r", | and ", re.search(r"the grader has (.*?), and can", rules)[1])
    assert {"pandas", "seaborn"} <= set(package_names) <= set(GRADING_LIBRARIES)


@pytest.mark.parametrize("step", ["source", "release", "solution"])
def test_syntax_is_valid_on_python_3_11(assignment_id, step):
    """`feature_version` accepts the f-strings of 3.12. Ruff rejects those in source/, with its target py311."""
    for cell in read_notebook(COURSE, step, assignment_id).cells:
        if cell.cell_type == "code":
            ast.parse(TransformerManager().transform_cell(cell.source), feature_version=(3, 11))
