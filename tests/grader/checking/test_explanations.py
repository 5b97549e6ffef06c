"""Tests of what a wrong answer to a shipped exercise is told and charged. The answers are model-written."""

import pytest
from msgspec.structs import replace

from tests.course import corpus
from tests.course.test_marks import ASSIGNMENT_IDS, edit_reference, get_score_share

LEAST_NORM = "def basis_pursuit(A, b, gamma=1.0, n_iter=200):\n    return np.linalg.pinv(A) @ b, b.copy()"


def grade_code(exercise_id, code):
    return corpus.grade_answer(corpus.get_spec(ASSIGNMENT_IDS[exercise_id]), exercise_id, code)


def grade_edits(exercise_id, *edits):
    return grade_code(exercise_id, edit_reference(exercise_id, *edits))


def test_degenerate_mutant_explains_nothing():
    """Without the listed mistake that describes LEAST_NORM, only a degenerate mutant reproduces its results."""
    spec, path = corpus.get_spec("splitting"), "splitting/basis_pursuit.toml"
    entries = spec.check_files[path].split(b"\n\n")
    mistake_list = b"\n\n".join(entry for entry in entries if b"least Euclidean norm" not in entry)
    spec = replace(spec, check_files=spec.check_files | {path: mistake_list})
    result = corpus.grade_answer(spec, "basis_pursuit", LEAST_NORM)
    [deduction] = result.deductions
    assert deduction.failure.mistake is None
    assert "x should change with n_iter=2, but it stays [0.23829525," in deduction.failure.detail
    assert result.score == 0


def test_missing_conversion_adds_no_charge():
    result = grade_code("prox_l1_2d", "def prox_l1_2d(X, lam):\n    return np.maximum(X - lam, 0.0)")
    [deduction] = result.deductions
    assert "every negative entry to zero" in deduction.failure.mistake
    assert get_score_share(result) == 0.5


def test_modified_argument_is_charged_once():
    code = """def conjugate_prox(prox):
    def conjugate(v, gamma):
        v /= gamma
        return gamma * (v - prox(v, 1 / gamma))
    return conjugate"""
    result = grade_code("conjugate_prox", code)
    [deduction] = result.deductions
    [check] = [check for check in result.check_results if check.title == "v stays unmodified."]
    assert "modifies its argument v" in deduction.failure.mistake
    assert (deduction.cost, len(deduction.titles)) == (pytest.approx(check.points), 2)


def test_listed_mistake_does_not_hide_unlisted_one():
    half_step = ["gap / np", "0.5 * gap / np"]
    assert get_score_share(grade_edits("frank_wolfe", half_step)) == 0.65
    result = grade_edits("frank_wolfe", half_step, ["x + step * (s - x)", "np.sin(x) + step * (s - x)"])
    listed, unlisted = result.deductions[:2]
    assert "wrong curvature" in listed.failure.mistake
    assert unlisted.titles[0].startswith("Each later step")
    assert "right one" not in unlisted.failure.detail
    assert get_score_share(result) <= 0.5


def test_missing_return_of_function_is_named():
    [deduction] = grade_edits("conjugate_prox", ["return lambda", "conjugate = lambda"]).deductions
    assert deduction.failure.detail.startswith("conjugate_prox returned None where a function is expected")


def test_callback_error_gives_expected_shape():
    result = grade_edits("certified_huber", ["np.zeros_like(rmatvec(b))", "np.zeros_like(b)"])
    detail = result.deductions[0].failure.detail
    assert "passed matvec an array of shape (601,), but the expected shape is (600,)" in detail


def test_ordinary_case_is_not_called_right_when_it_fails():
    result = grade_code(
        "project_capped", "def project_capped(v, cap):\n    return project_box(project_l1(v, 1), 0, cap)"
    )
    assert result.deductions[-1].failure.hint == "The result is also wrong when v has one entry."


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        ("np.sin(w) * (_ == 2)", "agrees with a right one in x up to iteration 2. At iteration 3, x differs."),
        ("np.sin(w)", "already differs from a right one at iteration 1, in x."),
    ],
)
def test_first_wrong_iteration_is_reported(fault, summary):
    code = edit_reference("basis_pursuit", ["z + w - x", f"z + w - x + {fault}"])
    result = grade_code("basis_pursuit", code)
    assert summary in result.deductions[0].failure.detail
    answer = corpus.CorpusAnswer("splitting", "basis_pursuit", "unlisted", code, right=False)
    assert not list(corpus.find_misleading_examples(answer, result))


def test_error_in_extra_call_changes_nothing():
    fault = ["z + w - x", "z + w - x + np.sin(w) * (_ == 2)"]
    exits = [
        "    inverse =",
        "    if n_iter == 3 and len(A[0]) == 4 and gamma == 0.7:\n        import os; os._exit(1)\n    inverse =",
    ]
    result = grade_edits("basis_pursuit", fault, exits)
    assert "right one" not in result.deductions[0].failure.detail
    assert result.score == grade_edits("basis_pursuit", fault).score


def test_free_method_has_no_first_wrong_iteration():
    code = "def quantile_fit(A, b, q, G, h, n_iter=1000):\n    return np.full(A.shape[1], np.sin(n_iter))"
    assert "right one" not in str(grade_code("quantile_fit", code))
