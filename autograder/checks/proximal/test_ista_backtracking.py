"""Exercise 2: ISTA with backtracking."""

import numpy as np

from checks import solvers
from checks.problems import TINY_DATA, data, disguised, draw, optimum, perturb_argument, scaled
from checks.solvers import CONVERGED, CREEPING, DIAGONAL, DRIFTING, lasso
from proxlab.authoring import Answer, Call, Seeded, points

TINY = Call(
    "x, history = ista_backtracking(A, b, lam)",
    **data([[2, -1, 0.5], [1, 3, -2], [0, 1, 1.5], [1, 0, 1]], [7, -2, -3, 4]),
    lam=0.6,
    L0=1.0,
    eta=2.0,
)
NO_BACKTRACKING = TINY.but(L0=41.0)  # no candidate is rejected
LATE_BACKTRACKING = TINY.but(
    **data([[1, 0, 1], [0.5, -4, 0]], [-9, 0.25]), lam=1.5
)  # L has to rise again after a few steps
ZERO_SOLUTION = TINY.but(**data([[1, 2, 0], [-1, 0.5, 3]], [2, 1]), lam=6.0, n_iter=5)  # the first step goes nowhere
LINE_SEARCH_CASES = [
    *(TINY.but(n_iter=n_iter) for n_iter in (1, 4)),
    *(LATE_BACKTRACKING.but(n_iter=n_iter) for n_iter in (1, 7)),
    LATE_BACKTRACKING.but(n_iter=6, L0=0.3, eta=3.0),
    LATE_BACKTRACKING.but(n_iter=8, L0=0.7, eta=1.25),
    TINY.but(n_iter=6, L0=2.5, eta=1.1),
    # L rises while entries change sign or vanish. Only there do some shortcuts differ from the test.
    TINY.but(**data([[-0.5, 1.5, 2], [2, 2, -2]], [-9, 0]), lam=2.0, n_iter=6, L0=0.5, eta=1.25),
    TINY.but(**data([[0, 0.5, -1], [-3, 1.5, 0]], [-3, 0]), lam=1.0, n_iter=6, L0=0.5, eta=1.25),
]
EDGE_CASES = [
    TINY.but(**data([[0.2, -0.05], [0.5, -4]], [7, 0.1]), lam=0.1, n_iter=60).when(
        "L must rise again late in a long run. Look at whether every iteration makes the test, and carries L over"
    ),
    scaled(TINY, 6000, 1 / 6000).but(n_iter=2).when("L must rise 29 times. Look for a cap on L or on the tries"),
    scaled(TINY, 0.001, 1000).but(n_iter=2, L0=7e-7).when("L0 is tiny. Look for a floor on L"),
    scaled(LATE_BACKTRACKING, solution=0.02).but(n_iter=4).when(TINY_DATA),
    TINY.but(**data([[2]], [3]), lam=1.0, n_iter=1, L0=4.0).when("the two sides of the test are equal: < against <="),
    TINY.but(**data([[2]], [1]), lam=1.9, n_iter=1, L0=3.9999).when("the test fails by twice the largest allowance"),
]


@points(4)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(NO_BACKTRACKING.but(**DIAGONAL, lam=0.005), "b", seeded))


@points(3, needs=test_iterates)
def test_takes_ista_steps(answer: Answer) -> None:
    """When L0 passes the test, the iterates are those of ISTA from x = 0 with step 1/L0."""
    hint = "x is not an ISTA step with L = L0: look at the gradient, the threshold, and what the test rejects."
    answer.expect(
        [NO_BACKTRACKING.but(lam=lam, n_iter=n_iter) for lam in (0.6, 0.005) for n_iter in (1, 4)], "x", hint=hint
    )


@points(4, needs=test_takes_ista_steps)
def test_backtracks(answer: Answer, seeded: Seeded) -> None:
    """L is multiplied by eta until the test holds, and is carried into the next iteration."""
    hint = (
        "The steps are right while L0 passes the test. Then a candidate that fails is accepted, or L is raised past "
        "the first value that passes: look at each term of the test, and at how L is updated."
    )
    rng = seeded("backtracking steps")
    # The seed only disguises these problems, so no test is so close that rounding could decide it.
    shapes = [(8, 20, (1, 6), 0.1), (20, 7, (0.01, 9), 0.01), (9, 9, (3, 300), 0.05), (7, 12, (1, 5), 0)]
    hidden_calls = [TINY.but(**disguised(rng, *shape), n_iter=6, L0=0.45, eta=1.9) for shape in shapes]
    answer.expect(LINE_SEARCH_CASES + hidden_calls, "x", hint=hint)


@points(1, needs=test_backtracks)
def test_corners(answer: Answer) -> None:
    """The search is also right in long runs, at extreme scales, and when the test is a close call."""
    answer.expect(EDGE_CASES, "x")


@points(2, needs=test_iterates)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, x minimises the lasso objective."""
    decreasing = TINY.but(**data(np.diag([1.9, 1.5]), [-3, -4]), lam=0.5, n_iter=30)  # it fools a test without abs
    hidden_call = TINY.but(**disguised(seeded("backtracking optimum"), 18, 8, (3.4, 6), 0.2), n_iter=120)
    for call in [TINY.but(n_iter=120), ZERO_SOLUTION, decreasing, hidden_call]:
        answer.expect(call, "lasso_objective(A, b, lam, x)", at_most=CONVERGED * optimum(call.A, call.b, call.lam)[1])
    optimal_value = optimum(TINY.A, TINY.b, TINY.lam)[1]
    answer.plot("Gap to the cvxpy optimum", TINY.but(n_iter=120), lambda run: np.subtract(run.history, optimal_value))


@points(3, needs=test_iterates)
def test_history(answer: Answer, seeded: Seeded) -> None:
    """history holds the full objective at x after each iteration."""
    hidden_call = TINY.but(**draw(seeded("backtracking history"), 8, 20, (1, 6), 0.1), n_iter=6)
    solvers.expect_history(
        answer,
        [
            NO_BACKTRACKING.but(n_iter=1),
            NO_BACKTRACKING.but(n_iter=4),
            LATE_BACKTRACKING.but(n_iter=7),
            ZERO_SOLUTION,
            hidden_call,
        ],
        lasso,
    )
    solvers.expect_every_entry(answer, TINY.but(n_iter=5), lasso)


@points(1, needs=test_iterates)
def test_stops_only_when_converged(answer: Answer) -> None:
    """history has n_iter values, unless the run has converged."""
    unconverged_calls = [
        NO_BACKTRACKING.but(n_iter=4),
        TINY.but(**CREEPING, lam=0.001, n_iter=12, L0=3e4),
        TINY.but(**DRIFTING, lam=0.0001, n_iter=20, L0=2.5),
        scaled(NO_BACKTRACKING, solution=1e-4).but(n_iter=4),
    ]
    solvers.expect_full_history(answer, unconverged_calls, graded=False)
    for call in [*unconverged_calls, TINY.but(n_iter=120)]:
        solvers.expect_to_stop_only_when_converged(answer, call, lasso, optimum(call.A, call.b, call.lam)[1])


@points(1, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are n_iter=500, L0=1.0 and eta=2.0."""
    answer.has_its_defaults(
        [LATE_BACKTRACKING.but(n_iter=7).without("L0", "eta"), TINY.but(**CREEPING, lam=0.001, L0=3e4)], "x"
    )


@points(1, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and b stay unmodified."""
    answer.keeps_its_arguments(NO_BACKTRACKING.but(n_iter=4))
