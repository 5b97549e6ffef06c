"""Exercise 3: FISTA for the elastic net. Many answers are right, so these checks state properties."""

from collections.abc import Callable

import numpy as np

from checks import solvers
from checks.problems import TINY_DATA, data, disguised, draw, elastic_net, optimum, perturb_argument
from checks.solvers import CONVERGED, CREEPING, DIAGONAL, DRIFTING, FIRST_STEP
from proxlab.authoring import Answer, Call, Run, Seeded, points

OBJECTIVE = "lasso_objective(A, b, lam1, x) + lam2 / 2 * np.dot(x, x)"
L_RATIO_BOUNDS = 0.98, 2.001  # on L: power iteration approaches it from below
MIN_PROGRESS_RATIO = (
    2.9  # twice the iterations give 2 times the progress without acceleration, and nearly 4 times with it
)
BOUND_FACTOR = 10  # times FISTA's bound: 2 for a margin on L, and the rest for slowly rising weights

# Well conditioned, with one dominant singular value and a Frobenius norm that is much too large.
TINY = Call(
    "x, history = fista_elastic_net(A, b)", **data(2 * np.eye(6) + 0.25, [9, -7, 4, -3, 0.1, -5.5]), lam1=0.3, lam2=0.7
)
LARGE_RIDGE = TINY.but(lam2=30.0)
ZERO_SOLUTION = TINY.but(lam1=30.0)  # the first step goes nowhere
# The objective falls at each early step, so no monotone safeguard acts. The last entry of x appears and vanishes
# again, which tells x from y: while no sign changes, the two obey the same kind of recurrence.
MONOTONE = TINY.but(
    **data([[5, 1, 0.5, 1], [0, 2, -0.5, 0], [0.5, 0, 0.75, 0], [0, 0.5, 0.5, 0.25]], [2, 3, -9, -4]),
    lam1=0.4,
    lam2=0.9,
)
# So flat that no method gets far: too little momentum shows here.
LOW_CURVATURE = TINY.but(**data(np.diag([1, 0.0004]), [0, 500]), lam1=0.01, lam2=1e-9)
# Not strongly convex, and crossed several times: too much momentum shows here.
OSCILLATING = TINY.but(**data([[1, 0, 0.5], [0, 0.07, 0]], [0, 7]), lam1=0.01, lam2=0.0, n_iter=300)


def make_hidden_calls(rng: np.random.Generator, make_problem: Callable) -> list[Call]:
    """Return calls from `make_problem`: wide, ill-conditioned and large, small, a lasso, and a ridge regression."""
    calls = []
    for n, p, singular, l1, l2 in [
        (7, 16, (1, 4), 0.1, 0.5),
        (14, 9, (0.03, 30), 0.05, 2),
        (8, 8, (0.05, 0.1), 0.2, 0.3),
        (15, 7, (1.7, 3), 0.3, 0.0),
        (7, 12, (1, 3), 0, 0.5),
    ]:
        lasso = make_problem(rng, n, p, singular, l1)
        calls.append(TINY.but(A=lasso["A"], b=lasso["b"], lam1=lasso["lam"], lam2=l2 * singular[1] ** 2))
    return calls


def compute_objective(run: Run) -> float:
    return elastic_net(run.A, run.b, run.lam1, run.lam2, run.x)


def compute_optimal_value(call: Call) -> float:
    return optimum(call.A, call.b, call.lam1, call.lam2)[1]


def compute_lipschitz(run: Run | Call) -> float:
    return np.linalg.norm(run.A, 2) ** 2 + run.lam2


def take_step(run: Run, y: np.ndarray, L: float) -> np.ndarray:
    """Return the proximal gradient step from `y` with step size 1/`L`. Every splitting gives it, for some `L`."""
    v = y - (run.A.T @ (run.A @ y - run.b) + run.lam2 * y) / L
    return np.sign(v) * np.maximum(np.abs(v) - run.lam1 / L, 0)


def infer_student_L(run: Run) -> float:
    """Return the L implied by the first iterate of `run` if the statement allows it, or else the smallest valid L."""
    first_x = run.but(n_iter=1).x
    direction, min_L = take_step(run, np.zeros(run.A.shape[1]), 1), compute_lipschitz(run)
    L = direction @ direction / (direction @ first_x)
    return L if L_RATIO_BOUNDS[0] <= L / min_L <= L_RATIO_BOUNDS[1] else min_L


def compute_first_step(run: Run) -> np.ndarray:
    return take_step(run, np.zeros(run.A.shape[1]), infer_student_L(run))


def compute_nearest_step(run: Run) -> np.ndarray:
    """Return the step nearest to the x of `run`, among those from the line through the previous two iterates."""
    L, previous_x = infer_student_L(run), run.but(n_iter=run.n_iter - 1).x
    displacement = previous_x - (run.but(n_iter=run.n_iter - 2).x if run.n_iter > 2 else 0)
    # On its nonzero entries, the step is linear in the weight.
    start, slope = (y - (run.A.T @ (run.A @ y) + run.lam2 * y) / L for y in (previous_x, displacement))
    remainder = run.x - start - (run.A.T @ run.b - run.lam1 * np.sign(run.x)) / L
    slope = slope * (run.x != 0)
    weight = np.nan_to_num(remainder @ slope / (slope @ slope))
    return take_step(run, previous_x + weight * displacement, L)


def compute_min_progress(run: Run) -> float:
    """Return the decrease that `run` must reach. On a nearly linear objective it grows like k², for any L."""
    return MIN_PROGRESS_RATIO * max(0.5 * run.b @ run.b - compute_objective(run.but(n_iter=run.n_iter // 2)), 1e-9)


@points(4)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(TINY.but(**DIAGONAL, lam1=0.005, lam2=1e-5), "b", seeded))


@points(2, needs=test_iterates)
def test_first_step(answer: Answer, seeded: Seeded) -> None:
    """The first iterate is a proximal gradient step from x = 0, with L at most twice the Lipschitz constant."""
    ordinary = [call.but(n_iter=1) for call in [TINY, LARGE_RIDGE, MONOTONE]]
    edge_cases = [
        TINY.but(**data([[2, -1, 0.5], [1, 1, 3]], [-5, 4]), n_iter=1).when("A has more columns than rows"),
        TINY.but(lam1=0.0, lam2=0.0, n_iter=1).when("a penalty is zero"),
        TINY.but(**data(TINY.A / 100, TINY.b / 100), lam1=3e-5, lam2=7e-5, n_iter=1).when(TINY_DATA),
    ]
    random_calls = [call.but(n_iter=1) for call in make_hidden_calls(seeded("fista_elastic_net"), draw)]
    answer.expect(ordinary + edge_cases + random_calls, "x", equals=compute_first_step, hint=FIRST_STEP)


@points(2, needs=test_iterates)
def test_later_steps(answer: Answer) -> None:
    """Each later iterate is the same step, taken from a point on the line through the last two iterates."""
    hint = (
        "A later iterate is not such a step, for any weight. Look at the gradient, and at the point where it is taken."
    )
    answer.expect([MONOTONE.but(n_iter=n_iter) for n_iter in (2, 3, 4, 5)], "x", equals=compute_nearest_step, hint=hint)


@points(3, needs=test_iterates)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, x minimises the elastic net objective, also when a penalty is zero or large."""
    calls = [TINY, TINY.but(lam1=0.02, lam2=0.0), LARGE_RIDGE, TINY.but(lam1=4.0), ZERO_SOLUTION]
    for call in calls + make_hidden_calls(seeded("fista_elastic_net optimum"), disguised):
        n_iter = 50 if call.lam2 > compute_lipschitz(call) / 5 else 100
        answer.expect(call.but(n_iter=n_iter), OBJECTIVE, at_most=CONVERGED * compute_optimal_value(call))


@points(3, needs=test_iterates)
def test_rate(answer: Answer) -> None:
    """The gap to the optimum falls at FISTA's rate, O(1/k²)."""
    hint = "The momentum weights do not keep FISTA's rate. Look at the update of t, and at any cap or restart."
    # The first is long enough to show a cap of 0.99 on the weights. An answer may choose others when lam2 = 0.
    for call in [LOW_CURVATURE.but(n_iter=1000), LOW_CURVATURE.but(lam2=0.0, n_iter=300)]:
        answer.expect(call, f"0.5 * b @ b - ({OBJECTIVE})", at_least=compute_min_progress, hint=hint)
    # At several counts, because a single iterate can cross the optimum by luck.
    for call in [OSCILLATING.but(lam2=lam2, n_iter=n_iter) for lam2 in (0.0, 1e-4) for n_iter in (230, 300)]:
        x, value = optimum(call.A, call.b, call.lam1, call.lam2)
        bound = 2 * compute_lipschitz(call) * x @ x / (call.n_iter + 1) ** 2
        answer.expect(call, OBJECTIVE, at_most=value + BOUND_FACTOR * bound, hint=hint)
    optimal_value = compute_optimal_value(OSCILLATING)
    answer.plot("Gap to the cvxpy optimum", OSCILLATING, lambda run: np.subtract(run.history, optimal_value))


@points(1.5, needs=test_iterates)
def test_history_ends_at_x(answer: Answer) -> None:
    """history ends with the full objective at x."""
    solvers.expect_history(
        answer, [TINY.but(n_iter=100), LARGE_RIDGE.but(n_iter=50), ZERO_SOLUTION.but(n_iter=50)], compute_objective
    )


@points(1.5, needs=test_history_ends_at_x)
def test_history(answer: Answer, seeded: Seeded) -> None:
    """history holds the full objective at x after each iteration."""
    random_call = make_hidden_calls(seeded("fista_elastic_net"), draw)[0].but(n_iter=1)
    solvers.expect_history(
        answer, [MONOTONE.but(n_iter=1), MONOTONE.but(n_iter=4), random_call, OSCILLATING], compute_objective
    )
    solvers.expect_every_entry(answer, MONOTONE.but(n_iter=5), compute_objective)


@points(1, needs=test_iterates)
def test_stops_only_when_converged(answer: Answer) -> None:
    """history has n_iter values, unless the run has converged."""
    small_steps = TINY.but(**CREEPING, lam1=0.001, lam2=0.0, n_iter=12)
    # With any allowed L, these runs end far from the optimum, and no step is below the lesson's tolerance.
    solvers.expect_full_history(
        answer, [MONOTONE.but(n_iter=4), small_steps, small_steps.but(**DRIFTING, lam1=0.0001, n_iter=20)]
    )
    solvers.expect_to_stop_only_when_converged(
        answer, OSCILLATING, compute_objective, compute_optimal_value(OSCILLATING)
    )


@points(1, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are lam1=0.1, lam2=0.5 and n_iter=300."""
    answer.has_its_defaults([MONOTONE.but(n_iter=2).without("lam1", "lam2"), LOW_CURVATURE], "x")


@points(1, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and b stay unmodified."""
    answer.keeps_its_arguments(MONOTONE.but(n_iter=4))
