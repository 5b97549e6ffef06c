"""Exercise 5: the repair of a solver for matrix completion. Each fault has a check in which it alone shows."""

import numpy as np

from checks.problems import perturb_argument
from checks.projections.optima import solve_completion
from proxlab.authoring import Answer, Call, Seeded, points

B = np.array([[3.0, 1.0, -2.0], [2.0, 0.5, 4.0], [1.0, 0.0, -1.5]])
W = np.array([[1.0, 0.3, 0.6], [0.5, 1.0, 0.0], [0.2, 0.8, 1.0]])
# One step, with L = 1 and no singular value below lam: none of the three faults shows.
TINY = Call("X = complete_matrix(B, W, lam, n_iter)", B=B, W=W, lam=0.05, n_iter=1)
ALL_BUGS = TINY.but(W=2.5 * W, lam=1.6)


@points(2)
def test_first_step(answer: Answer, seeded: Seeded) -> None:
    """What worked still works: the first step from X = 0, with L = 1 and a small penalty."""
    answer.expect(
        perturb_argument(TINY, "B", seeded),
        "X",
        hint="broken_completion gets this call right. Look at what else you have changed.",
    )


@points(4, needs=test_first_step)
def test_large_penalty(answer: Answer) -> None:
    """Symptom 1 is gone: a large penalty lowers the rank, down to X = 0."""
    hint = "Compare what happens to a small singular value with (5)."
    answer.expect([TINY.but(lam=1.1), TINY.but(lam=2.0), TINY.but(lam=9.0)], "X", atol=1e-9, hint=hint)


@points(4, needs=test_first_step)
def test_scale_of_the_weights(answer: Answer) -> None:
    """Symptom 2 is gone: multiplying W and lam by the same number changes nothing."""
    hint = "Look at each place where (11) has L."
    answer.expect([TINY.but(W=3 * W, lam=0.09), TINY.but(W=W / 2, lam=0.025)], "X", hint=hint)


@points(4, needs=test_first_step)
def test_momentum(answer: Answer) -> None:
    """Symptom 3 is gone: the steps have FISTA's momentum."""
    hint = "Print X − X_prev in your loop, and compare t and Y with (11)."
    answer.expect([TINY.but(lam=0.0, n_iter=n_iter) for n_iter in (2, 3, 6)], "X", hint=hint)


@points(3, needs=test_first_step)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """On any problem, X is iterate number n_iter of (11)."""
    rng = seeded("complete_matrix")
    calls = [ALL_BUGS.but(n_iter=4)]
    for shape in [(9, 6), (5, 11)]:
        weights = rng.permutation(np.arange(np.prod(shape)) % 4).reshape(shape) * 1.0
        calls.append(TINY.but(B=rng.standard_normal(shape), W=weights, lam=3.0, n_iter=12))
    answer.expect(calls, "X")


@points(2, needs=test_first_step)
def test_reaches_the_optimum(answer: Answer) -> None:
    """Given enough iterations, X minimises (10), as cvxpy finds it."""
    optimal_value = solve_completion(ALL_BUGS.B, ALL_BUGS.W, ALL_BUGS.lam)
    answer.expect(ALL_BUGS.but(n_iter=80), "completion_objective(B, W, lam, X)", at_most=optimal_value * (1 + 1e-5))


@points(3, needs=test_first_step)
def test_keeps_its_arguments(answer: Answer) -> None:
    """B and W stay unmodified."""
    answer.keeps_its_arguments(TINY)
