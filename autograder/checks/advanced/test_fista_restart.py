"""Exercise 2: FISTA with gradient restart."""

import numpy as np

from checks import solvers
from checks.problems import NO_PENALTY, TINY_DATA, data, disguised, optimum, perturb_argument, scaled
from checks.solvers import CONVERGED, DIAGONAL, FIRST_STEP, INEXACT, STOPS_EARLY, lasso
from proxlab.authoring import Answer, Call, Seeded, points

EPSILON_TOLERANCE = 1e-10  # the notebook allows an epsilon against division by zero

# It first restarts after the fifth iteration, and every listed rule parts from (5) within 30.
TINY = Call(
    "x, history = fista_restart(A, b, lam)",
    **data([[1, 0.5, 0], [0, 1, -1], [0.5, 0, 1.5], [1, 1, 0]], [3, -4, 1, 2]),
    lam=0.7,
)
# Its restarts come close together, by narrow margins, and once from an entry that has just vanished.
CLOSE_RESTARTS = TINY.but(**data([[-2, 2, 1.5], [-1, -2, 1]], [2, 1]), lam=0.5)
# Its objective rises in iterations 27 and 28, although (5) holds in only one of them.
NON_MONOTONE = TINY.but(**data([[-1, -1.5, 1.5], [-0.5, 0, 0.5]], [5, 9]), lam=2.0)
ZERO_SOLUTION = TINY.but(lam=20.0, n_iter=5)  # above λ_max
FIRST_STEPS = [*(TINY.but(n_iter=n_iter) for n_iter in (2, 3, 5)), CLOSE_RESTARTS.but(n_iter=3)]


@points(4)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(TINY.but(**DIAGONAL, lam=0.005), "b", seeded))


@points(3, needs=test_iterates)
def test_starts_as_fista(answer: Answer) -> None:
    """Until the first restart, the iterates are those of FISTA from x = 0."""
    answer.expect(TINY.but(n_iter=1), "x", rtol=1e-4, hint=FIRST_STEP)
    hint = "The first iterate is right and a later one is not: look at the momentum, and at when your test fires."
    answer.expect(FIRST_STEPS, "x", rtol=1e-4, hint=hint)


@points(1, needs=test_starts_as_fista)
def test_is_exact(answer: Answer) -> None:
    """Those iterates are right to rounding error, at any scale."""
    answer.expect(FIRST_STEPS, "x", atol=EPSILON_TOLERANCE, hint=INEXACT)
    tiny = [scaled(TINY, matrix=1e-3).but(n_iter=3), scaled(TINY, solution=1e-8).but(n_iter=5)]
    answer.expect([call.when(TINY_DATA) for call in tiny], "x", atol=EPSILON_TOLERANCE)


@points(4, needs=test_starts_as_fista)
def test_restarts(answer: Answer, seeded: Seeded) -> None:
    """Whenever (5) holds, t is replaced by 1 before the momentum step, and nothing else is reset."""
    rng = seeded("fista_restart")
    shapes = [(15, 7, (1.7, 3), 0.2), (7, 16, (1, 4), 0.1), (14, 9, (0.3, 30), 0.02), (9, 8, (0.02, 0.1), 0)]
    calls = [
        *(TINY.but(n_iter=n_iter) for n_iter in (8, 18, 30)),
        *(CLOSE_RESTARTS.but(n_iter=n_iter) for n_iter in (18, 29)),
        *(NON_MONOTONE.but(n_iter=n_iter) for n_iter in (27, 30)),
        *(TINY.but(**disguised(rng, *shape), n_iter=30) for shape in shapes),
        TINY.but(**data(np.diag([1, 0.02]), [1, 5]), lam=0.01, n_iter=120).when("no restart is due for a long time"),
        TINY.but(lam=0.0, n_iter=30).when(NO_PENALTY),
        scaled(TINY, solution=1e-3).but(n_iter=30).when(TINY_DATA),
    ]
    hint = "The first iterates are right. Compare your restart test with (5), and what follows it with steps 2 and 3."
    answer.expect(calls, "x", atol=EPSILON_TOLERANCE, hint=hint)


@points(2, needs=test_iterates)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, x minimises the lasso objective."""
    hidden_call = TINY.but(**disguised(seeded("fista_restart optimum"), 15, 7, (1.7, 3), 0.2), n_iter=60)
    for call in [TINY.but(n_iter=300), ZERO_SOLUTION, hidden_call]:
        answer.expect(call, "lasso_objective(A, b, lam, x)", at_most=CONVERGED * optimum(call.A, call.b, call.lam)[1])
    optimal_value = optimum(TINY.A, TINY.b, TINY.lam)[1]
    answer.plot("Gap to the cvxpy optimum", TINY.but(n_iter=30), lambda run: np.subtract(run.history, optimal_value))


@points(3, needs=test_iterates)
def test_history(answer: Answer) -> None:
    """history holds the full objective at x after each iteration."""
    solvers.expect_history(
        answer, [TINY.but(n_iter=1), *FIRST_STEPS, NON_MONOTONE.but(n_iter=27), ZERO_SOLUTION], lasso
    )
    solvers.expect_every_entry(answer, TINY.but(n_iter=8), lasso)


@points(1, needs=test_iterates)
def test_never_stops_early(answer: Answer) -> None:
    """history has n_iter values, also after a restart and once x has converged."""
    answer.expect([TINY.but(n_iter=30), TINY.but(n_iter=300), ZERO_SOLUTION], "len(history)", hint=STOPS_EARLY)


@points(1, needs=test_iterates)
def test_default(answer: Answer) -> None:
    """The default is n_iter=300."""
    answer.has_its_defaults(TINY.but(**DIAGONAL, lam=0.005), "x")


@points(1, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and b stay unmodified."""
    answer.keeps_its_arguments(FIRST_STEPS)
