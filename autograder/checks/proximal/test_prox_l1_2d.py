"""Exercise 1: soft-thresholding a matrix."""

import numpy as np

from checks.problems import NO_PENALTY, TINY_DATA, TRANSPOSED, perturb_argument
from proxlab.authoring import Answer, Call, Seeded, points

X = np.array([[9.0, -0.25, 2.51234, -6.5], [-4.0, 0.75, -1.75, 3.25]])
TINY = Call("Y = prox_l1_2d(X, lam)", X=X, lam=1.5)
BOUNDARY_VALUES = TINY.but(X=np.array([[0.0, 2.0, -0.5], [-2.0, 5.0, -7.0]]))


@points(3)
def test_does_something(answer: Answer, seeded: Seeded) -> None:
    """Each entry of the result depends on that entry of X, and on no other."""
    call = perturb_argument(TINY, "X", seeded)
    answer.expect(call, "Y", differs_from=lambda run: run.but(X=-3 * run.X - 1).Y)
    others_changed = np.where(call.X[0, 0] == call.X, call.X, 2 * call.X + 1)
    hint = "The entries affect each other, but each is thresholded on its own."
    answer.expect(call, "Y[0][0]", equals=lambda run: run.but(X=others_changed).Y[0][0], hint=hint)


@points(7, needs=test_does_something)
def test_soft_thresholds(answer: Answer, seeded: Seeded) -> None:
    """Every entry is soft-thresholded at lam."""
    hidden_matrix = seeded("prox_l1_2d").standard_normal((13, 7))
    answer.expect(
        [TINY, TINY.but(X=X.T.copy(), lam=2), TINY.but(X=X[:, 1:].copy()), TINY.but(X=hidden_matrix, lam=0.6)], "Y"
    )


@points(4, needs=test_soft_thresholds)
def test_edge_cases(answer: Answer) -> None:
    """The result is right for any shape and layout, for zeros, for entries at the threshold, and for lam = 0."""
    for submatrix in (X[:1], X[:, :1], X[:1, :1], X[:, :2]):
        answer.expect(TINY.but(X=submatrix, lam=2.0).when("X has another shape. Look at the rows and columns"), "Y")
    for row in ([0.5, -7.0], [-0.5, 7.0]):
        answer.expect(TINY.but(X=np.array([row])).when("all large entries have one sign. Look for a missing abs"), "Y")
    answer.expect(TINY.but(X=X.T).when(TRANSPOSED), "Y")
    answer.expect(BOUNDARY_VALUES.but(lam=2.0).when("an entry is zero or equals the threshold"), "Y")
    answer.expect(BOUNDARY_VALUES.but(lam=0.0).when(NO_PENALTY), "Y")
    answer.expect(BOUNDARY_VALUES.but(lam=50.0).when("every entry is below the threshold"), "Y")


@points(2, needs=test_soft_thresholds)
def test_keeps_every_digit(answer: Answer, seeded: Seeded) -> None:
    """No digits are lost, at any scale."""
    hint = "The result loses digits: it is rounded, or passes through a less precise type."
    for row in ([0.3, -1.1], [1.23457, -98765.4]):
        answer.expect(TINY.but(X=np.array([row]), lam=0.1), "Y", rtol=1e-12, hint=hint)
    answer.expect(TINY.but(X=1e9 * seeded("prox_l1_2d").standard_normal((4, 7)), lam=5e8), "Y", rtol=1e-12, hint=hint)
    answer.expect(TINY.but(X=np.array([[3.21987e-13, -1e-14, -7.65432e-13]]), lam=2e-13).when(TINY_DATA), "Y")


@points(4, needs=test_does_something)
def test_returns_a_new_array(answer: Answer) -> None:
    """X stays unmodified and shares no memory with the result, even when lam = 0."""
    answer.keeps_its_arguments(TINY.but(X=matrix, lam=lam) for matrix in (X, X.T) for lam in (1.5, 0.0, 50.0))
