"""The corpus and the lists of mistakes on one seed, and a sample of the mutants. `fairness.py` runs them all."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.datasets import load_diabetes

from checks import problems
from proxlab.engine.verification import verify_release
from tests.course import corpus, corruption, mutants
from tests.course.fairness import check_corpus, check_lists


@pytest.fixture(scope="module", params=corpus.COURSE.assignment_ids)
def assignment_id(request):
    """Return each assignment id. The tests of one assignment run consecutively, so they share a worker."""
    return request.param


@pytest.mark.slow
def test_corrupted_results_lose_points_without_check_errors(assignment_id):
    for exercise_id in corpus.COURSE.load_release(assignment_id).exercises:
        for seed in range(3):
            exercise_result = corpus.grade_answer(
                corpus.get_spec(assignment_id),
                exercise_id,
                corruption.create_corrupted_answer(assignment_id, exercise_id, seed),
            )
            assert exercise_result.score < exercise_result.max_score, (exercise_id, seed)


@pytest.mark.slow
def test_corpus_has_no_violations(assignment_id):
    exercises = corpus.COURSE.load_release(assignment_id).exercises
    answers = [answer for exercise_id in exercises for answer in corpus.load_answers(assignment_id, exercise_id)]
    counts = defaultdict(Counter)
    assert list(check_corpus(answers, seeds=0, counts=counts, self_check_stride=4)) == []
    totals = sum(counts.values(), Counter())
    assert totals["warned"] >= 0.9 * totals["self-checked"] > 0


@pytest.mark.slow
def test_sampled_mutants_survive_only_if_listed(assignment_id):
    for exercise_id in corpus.COURSE.load_release(assignment_id).exercises:
        tried_lines, surviving_lines = mutants.find_survivors(assignment_id, exercise_id, stride=12)
        assert tried_lines
        assert surviving_lines == tried_lines & mutants.get_listed_survivors(assignment_id, exercise_id), exercise_id


@pytest.mark.slow
def test_build_verification_passes(assignment_id):
    verification = verify_release(corpus.COURSE, corpus.COURSE.load_release(assignment_id))
    assert verification.problems == verification.warnings == []


@pytest.mark.slow
def test_mistakes_are_distinguished_when_hidden_call_gives_both_a_straight_line():
    assert list(check_lists([("splitting", "trend_model")], seeds=[11])) == []


@pytest.mark.slow
def test_seed_changes_hidden_instances():
    code = corpus.get_reference_source("admm", "admm_ridge").replace("Xty = X.T @ y", "Xty = X.T @ y + (len(y) > 9)")
    default_result, reseeded_result = (
        corpus.grade_answer(corpus.get_spec("admm", seed), "admm_ridge", code) for seed in (None, 7)
    )
    assert default_result.score == reseeded_result.score < default_result.max_score
    assert default_result.deductions[0].failure.detail != reseeded_result.deductions[0].failure.detail


SOLVER_OPTIONS = {"fit_intercept": False, "tol": 1e-14, "max_iter": 10**6}
ROW_COUNT = 442
MODELS = {
    (50, 0): linear_model.Lasso(alpha=50 / ROW_COUNT, **SOLVER_OPTIONS),
    (0, 0.5): linear_model.Ridge(alpha=0.5, fit_intercept=False),
    (50, 0.5): linear_model.ElasticNet(alpha=50.5 / ROW_COUNT, l1_ratio=50 / 50.5, **SOLVER_OPTIONS),
}


@pytest.mark.parametrize("penalties", MODELS)
def test_optima_match_scikit_learn(penalties):
    data, target = load_diabetes(return_X_y=True)
    solution, _ = problems.optimum(data, (target - target.mean()) / 100, penalties[0] / 100, penalties[1])
    np.testing.assert_allclose(100 * solution, MODELS[penalties].fit(data, target - target.mean()).coef_, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-8, 1e-4, 1e3])
def test_optima_are_certified_at_any_scale(unit):
    A, b, lam = problems.draw(np.random.default_rng(0), 6, 4, (1, 3), 0.2).values()
    expected = unit**2 * problems.optimum(A, b, lam)[1]
    assert problems.optimum(A, unit * b, unit * lam)[1] == pytest.approx(expected, 1e-8, 0)


def test_disguised_problem_has_new_data_and_same_solution():
    first, second = (problems.disguised(np.random.default_rng(seed), 9, 6, (1, 3), 0.1) for seed in (1, 2))
    assert not np.isclose(first["A"], second["A"]).any()
    np.testing.assert_allclose(*(np.sort(problems.optimum(*lasso.values())[0]) for lasso in (first, second)), atol=1e-8)


def test_inaccurate_optimum_is_not_certified(monkeypatch):
    monkeypatch.setattr(problems, "TOLERANCE", 1e-2)
    with pytest.raises(RuntimeError, match="not certified"):
        problems.optimum(*load_diabetes(return_X_y=True), 50)
