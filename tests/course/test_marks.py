"""Tests that partial credit on the shipped exercises matches a marker's. The answers are model-written."""

import pytest

from proxlab.course.answers import apply_edits
from proxlab.engine.pool import grade_submission
from proxlab.models import Cell, Submission
from tests.course import corpus

pytestmark = pytest.mark.slow
ASSIGNMENT_IDS = {exercise_id: assignment_id for assignment_id, exercise_id in corpus.EXERCISES}


def edit_reference(exercise_id, *edits):
    return apply_edits(corpus.get_reference_source(ASSIGNMENT_IDS[exercise_id], exercise_id), edits)


def grade_sources(exercise_id, *sources):
    cells = [Cell("code", source, f"{exercise_id}_answer") for source in sources]
    return grade_submission(
        corpus.get_spec(ASSIGNMENT_IDS[exercise_id]), Submission(cells), exercise_id=exercise_id
    ).exercises[exercise_id]


def get_score_share(result):
    return round(result.score / result.max_score, 2)


def list_failed_titles(result):
    return [check_result.title for check_result in result.check_results if not check_result.passed]


@pytest.mark.parametrize(
    "body",
    ["ista(A, b, lam)", "ista(A, b, lam, n_iter=n_iter, L=L0 + np.sum(A**2))", "fista(A, b, lam, n_iter=n_iter)[0]"],
)
def test_wrapping_lesson_solver_earns_minimal_credit(body):
    wrapper = f"def ista_backtracking(A, b, lam, n_iter=500, L0=1.0, eta=2.0):\n    return {body}"
    assert get_score_share(grade_sources("ista_backtracking", wrapper)) == 0.15


def test_two_mistakes_are_each_diagnosed_and_deducted_once():
    early_stop = "\n        if abs(x - x_prev).max() < 1e-4:\n            break\n    return x"
    result = grade_sources(
        "fista_elastic_net", edit_reference("fista_elastic_net", ["lam1 / L", "lam1"], ["\n    return x", early_stop])
    )
    assert [deduction.failure.mistake[:21] for deduction in result.deductions] == [
        "The threshold does no",
        "The loop stops early,",
    ]
    assert get_score_share(result) == 0.45


def test_step_mistake_does_not_fail_history_checks():
    result = grade_sources("ista_backtracking", edit_reference("ista_backtracking", ["lam / L", "lam / (L + 3)"]))
    assert not any("history" in title or "unmodified" in title for title in list_failed_titles(result))
    assert get_score_share(result) >= 0.5


def test_infinite_line_search_keeps_step_points():
    result = grade_sources("ista_backtracking", edit_reference("ista_backtracking", ["L = L * eta", "M = L * eta"]))
    [deduction] = result.deductions
    assert "exit test can never pass" in deduction.failure.mistake
    assert not any("When L0 passes" in title for title in list_failed_titles(result))
    assert 0.3 < get_score_share(result) < 0.8


def test_study_is_graded_with_reference_sweep():
    wrong_sweep = edit_reference("rho_sweep", ["y, lam, rho, max", "y, 2 * lam, rho, max"])
    reuse = (
        "[run] = rho_sweep(X, y, lam, [rho])\n        run['history'], run['z'] = run, admm_lasso(X, y, lam, rho)['z']"
    )
    study = edit_reference("collinear_design", ["run = admm_lasso(X, y, lam, rho)", reuse])
    assert (
        get_score_share(grade_sources("collinear_design", wrong_sweep, study))
        == get_score_share(grade_sources("collinear_design", study))
        == 1
    )


def test_wrong_matrix_keeps_solver_points():
    result = grade_sources("tv_denoise", edit_reference("tv_denoise", ["k=1", "k=2"]))
    assert [title[:2] for title in list_failed_titles(result)] == ["D ", "D "]
    assert result.score == 14.5


def test_solver_and_prox_mistakes_are_diagnosed_separately():
    result = grade_sources(
        "group_lasso", edit_reference("group_lasso", ["length > tau", "length > 0"], ["lam / L", "lam"])
    )
    prox, solver = (deduction.failure for deduction in result.deductions)
    assert "overshoots" in prox.mistake
    assert "does not scale" in solver.mistake
    assert solver.detail.startswith("Given a right prox_group.")


def test_function_cannot_use_its_own_injected_reference():
    global_assignment = "\n    global kept\n    kept = prox_group\n    L ="
    solver = edit_reference("group_lasso", ["\n    L =", global_assignment])
    via_solver = "def prox_group(v, groups, lam):\n    return group_lasso(np.eye(len(v)), v, groups, lam, 1)[0]"
    via_saved_reference = "def prox_group(v, groups, lam):\n    return kept(v, groups, lam)"
    for prox in (via_solver, via_saved_reference):
        result = grade_sources("group_lasso", f"{solver[solver.index('def group_lasso') :]}\n{prox}", "x = 1")
        assert sum(check_result.passed for check_result in result.check_results[:5]) == 0


@pytest.mark.parametrize("size", ["10**5, 10**5", "'m', None"])
def test_invalid_arguments_to_injected_reference_do_not_break_worker(size):
    invalid_size_answer = edit_reference("tv_denoise", ["k=1", "k=2"], ["*image.shape", size])
    result = grade_sources("tv_denoise", invalid_size_answer)
    assert result.score == 0
    assert get_score_share(grade_sources("tv_denoise", edit_reference("tv_denoise"))) == 1
