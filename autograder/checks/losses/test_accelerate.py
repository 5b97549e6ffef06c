"""Exercise 1: FISTA with backtracking, for any grad and prox."""

import numpy as np

from checks.losses.optima import solve_huber_lasso
from checks.problems import disguised, perturb_argument
from proxlab.authoring import Answer, Call, Function, Seeded, points

A, b = np.array([[1, 0.5, 0], [0, 1, -1], [0.5, 0, 1.5], [1, 1, 0]]), np.array([3.0, -4, 1, 2])
HUBER = "lambda x: -A.T @ np.clip(b - A @ x, -1, 1)"

# A Huber lasso. With this L, the test always passes.
VALID_L = Call(
    "x = accelerate(grad, prox, x0, L, n_iter)",
    grad=Function(HUBER, A=A, b=b),
    prox=Function("lambda v, step: prox_l1(v, lam * step)", lam=0.3),
    x0=np.array([0.5, -1.0, 2.0]),
    L=11.0,
    n_iter=1,
)
SMALL_L = VALID_L.but(L=0.07)
# It starts where the loss is straight, so L must grow later, when there is momentum.
LATE_BACKTRACKING = VALID_L.but(x0=np.array([20.0, -30.0, 25.0]), L=0.3)
# The curvature falls along the way, so a smaller L would pass later.
DECREASING_CURVATURE = VALID_L.but(grad=Function("lambda x: np.exp(x) - 0.5"), x0=np.array([3.0, 1.0]), L=1.3, n_iter=5)
MATRIX = VALID_L.but(
    grad=Function("lambda x: W * (x - 2)", W=np.array([[1, 7, 0.5], [3, 0.2, 2]])),
    prox=Function("lambda v, step: np.clip(v, -1, 1.9)"),
    x0=np.array([[0, 1.5, -1], [0.5, 0, 1]]),
    L=0.7,
    n_iter=4,
)


@points(4)
def test_starts_right(answer: Answer, seeded: Seeded) -> None:
    """While the test passes, the first two iterates are steps (3) from x0."""
    hint = "Even without momentum or backtracking, x is wrong. Look at the start, the step and what prox is given."
    small_penalty = VALID_L.but(
        prox=Function("lambda v, step: prox_l1(v, lam * step)", lam=0.01)
    )  # no step makes this x zero
    calls = [VALID_L, small_penalty, VALID_L.but(n_iter=2)]
    answer.expect([perturb_argument(call, "x0", seeded) for call in calls], "x", hint=hint)


@points(5, needs=test_starts_right)
def test_has_momentum(answer: Answer) -> None:
    """Later iterates are those of FISTA."""
    hint = "The first two iterates are right. Look at t, at y, and at the point where the gradient is taken."
    answer.expect([VALID_L.but(n_iter=3), VALID_L.but(n_iter=12)], "x", hint=hint)


@points(6, needs=test_starts_right)
def test_backtracks(answer: Answer) -> None:
    """L is doubled until (7) holds at y, and carried into the next iteration."""
    calls = [
        SMALL_L,
        SMALL_L.but(L=0.1),
        SMALL_L.but(L=1.7),
        SMALL_L.but(n_iter=2),
        DECREASING_CURVATURE,
        LATE_BACKTRACKING.but(n_iter=14),
    ]
    hint = "x is wrong when the guess is too small. Compare your test with (7), and look at what is done when it fails."
    answer.expect(calls, "x", hint=hint)
    answer.expect(SMALL_L.but(L=1e-9).when("the guess is far too small"), "x")
    stationary = VALID_L.but(prox=Function("lambda v, step: prox_l1(v, 50 * step)"), x0=np.zeros(3), n_iter=2)
    answer.expect(stationary.when("x0 is a minimiser, so that both sides of (7) are zero"), "x")


@points(2, needs=test_starts_right)
def test_takes_a_matrix(answer: Answer) -> None:
    """The unknown may be a matrix."""
    condition = "x0 is a matrix. The inner product and the norm in (7) run over all its entries"
    answer.expect([MATRIX.when(condition), MATRIX.but(L=0.9, n_iter=2).when(condition)], "x")
    rotating = MATRIX.but(grad=Function("lambda x: x - W", W=np.array([[0, 1], [-1, 0.1]])), x0=np.zeros((2, 2)))
    answer.expect(rotating.but(L=1.1, n_iter=1).when(condition), "x")


@points(2, needs=test_starts_right)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, x minimises f + g."""
    A, b, lam = disguised(seeded("accelerate"), 12, 4, (2, 3), 0.2).values()
    grad, prox = Function(HUBER, A=A, b=b), Function("lambda v, step: prox_l1(v, lam * step)", lam=lam)
    call = VALID_L.but(grad=grad, prox=prox, x0=np.zeros(4), L=1.0, n_iter=50)
    answer.expect(call, "huber_objective(A, b, lam, 1, x)", at_most=(1 + 1e-4) * solve_huber_lasso(A, b, lam, 1))


@points(3, needs=test_starts_right)
def test_keeps_its_arguments(answer: Answer) -> None:
    """x0 stays unmodified."""
    answer.keeps_its_arguments(VALID_L)
