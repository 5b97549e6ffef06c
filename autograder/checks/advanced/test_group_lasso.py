"""Exercise 3: the group lasso."""

import cvxpy as cp
import numpy as np
import pytest

from checks import solvers
from checks.problems import NO_PENALTY, TINY_DATA, certified, data, draw, perturb_argument, scaled, solve
from checks.solvers import CONVERGED, DIAGONAL, FIRST_STEP, INEXACT, STOPS_EARLY
from proxlab.authoring import Answer, Call, Run, Seeded, points

EPSILON_TOLERANCE = 2e-12  # the notebook allows an epsilon against division by zero
OBJECTIVE = "lasso_objective(A, b, 0, x) + lam * sum(len(G) ** 0.5 * np.linalg.norm(np.take(x, G)) for G in groups)"
GROUPS = [[3, 0], [2], [5, 1, 4]]

PROX = Call("u = prox_group(v, groups, lam)", v=np.array([3.0, 0.5, -4.0, -4.0, -0.5, 1.0]), groups=GROUPS, lam=0.25)
CONTIGUOUS = PROX.but(v=np.array([-4.0, 3.0, -4.0, 1.0, 0.5, -0.5]), groups=[[0, 1], [2], [3, 4, 5]])
LAM_VALUES = 0.25, 1.5, 1.0, 2.5, 0.68  # at 1, a group lies between lam and its own threshold

TINY = Call(
    "x, history = group_lasso(A, b, groups, lam)",
    **data([[2, 0, 1, 0, 0.5, 0], [0, 1, -1, 1, 0, 0.5], [1, 0, 0, -2, 0, 0.5], [0, 0.5, 2, 0, -1, 0]], [3, -4, 5, 4]),
    groups=GROUPS,
    lam=1.5,
)
TALL = TINY.but(**data([[2, 0, 1], [0, 2, -1], [1, 0, -2], [1, 1, 0]], [3, -4, 1, 2]), groups=[[1], [2, 0]], lam=0.5)
# In iterations 10 and 11 the objective rises. The first group vanishes then, and comes back in iteration 15.
REACTIVATING = TINY.but(
    **data([[1.5, 2, -2, 1.5], [1.5, -0.5, -1.5, 1], [-1.5, -1, 1, 2]], [8, -4, -9]), groups=[[2, 0], [1], [3]], lam=2.0
)
SLOW = TINY.but(**DIAGONAL, groups=[[1, 0], [2]], lam=0.005)
ZERO_SOLUTION = TINY.but(lam=30.0, n_iter=5)  # zero is optimal
STEPS = [*(TINY.but(n_iter=n_iter) for n_iter in (2, 3, 5, 30)), TALL.but(n_iter=10), REACTIVATING.but(n_iter=11)]


@pytest.fixture(scope="session")
def hidden_calls(seeded: Seeded) -> list[Call]:
    """Return calls with array groups: wide, ill-conditioned at a large scale, and unpenalised at a small scale."""
    rng = seeded("group_lasso")
    problems = [draw(rng, 7, 14, (1, 4), 0.2), draw(rng, 15, 11, (0.3, 30), 0.05), draw(rng, 9, 9, (0.02, 0.1), 0)]
    return [
        TINY.but(**problem, groups=np.split(rng.permutation(problem["A"].shape[1]), [3, 4, 8]), n_iter=15)
        for problem in problems
    ]


def evaluate_objective(problem: Run | Call, x: np.ndarray) -> float:
    """Return the objective of `problem` at `x`."""
    penalty = sum(len(group) ** 0.5 * np.linalg.norm(x[group]) for group in problem.groups)
    return 0.5 * np.sum((problem.A @ x - problem.b) ** 2) + problem.lam * penalty


def compute_objective(run: Run) -> float:
    return evaluate_objective(run, run.x)


def compute_optimal_value(call: Call) -> float:
    """Return the certified optimal value of `call`. Any feasible dual θ is a lower bound, without multipliers."""
    x, theta = cp.Variable(call.A.shape[1]), cp.Variable(len(call.b))
    radii = [call.lam * len(group) ** 0.5 for group in call.groups]
    penalty = sum(radius * cp.norm2(x[group]) for radius, group in zip(radii, call.groups, strict=True))
    constraints = [
        cp.norm2(call.A[:, group].T @ theta) <= radius for radius, group in zip(radii, call.groups, strict=True)
    ]
    primal, dual = (
        solve(0.5 * cp.sum_squares(call.A @ x - call.b) + penalty, x),
        solve(cp.sum_squares(theta - call.b), theta, *constraints),
    )
    return certified(evaluate_objective(call, primal), dual @ call.b - 0.5 * dual @ dual)


@points(3)
def test_prox(answer: Answer, seeded: Seeded) -> None:
    """prox_group shrinks each group as a whole, by its own threshold."""
    hint = "Compare with (7): look at the length of a group, at its threshold, and at the two regimes."
    call = perturb_argument(CONTIGUOUS, "v", seeded)
    answer.expect([call.but(lam=lam) for lam in LAM_VALUES], "u", rtol=1e-4, hint=hint)


@points(1.5, needs=test_prox)
def test_prox_on_any_groups(answer: Answer, hidden_calls: list[Call]) -> None:
    """Groups may be scattered, of any sizes, and arrays, and every entry keeps its position."""
    hint = "The result is right only if the groups are consecutive slices in order. Use the indices that they hold."
    scattered = [GROUPS, [[1, 4], [0], [3, 5, 2]], [[1, 0, 3], [5, 2], [4]], [[2, 5, 4], [1], [0, 3]]]
    calls = [
        CONTIGUOUS.but(groups=[[*range(6)]], lam=1.0).when("there is just one group"),
        CONTIGUOUS.but(groups=[[0], [1, 2], [3, 4, 5]]).when(
            "a group is [0]. Look for a test of its indices for truth"
        ),
        CONTIGUOUS.but(v=np.array([3.0, -3, -4, 1, 0.5, 2])).when("the entries of a group add up to zero"),
        CONTIGUOUS.but(v=np.array([3.0, 0, -4, 0, -2, 1])).when("a group has both zero and nonzero entries"),
        *(PROX.but(groups=groups) for groups in scattered),
        PROX.but(lam=1.5),
        PROX.but(groups=[[0, 4], [5, 1], [2, 3]], lam=0.5).when("every group has the same size"),
        PROX.but(groups=[*map(np.array, GROUPS)]).when("the groups are arrays"),
        *(PROX.but(v=call.A.T @ call.b, groups=[*map(list, call.groups)], lam=call.lam) for call in hidden_calls),
    ]
    answer.expect(calls, "u", rtol=1e-4, hint=hint)


@points(0.75, needs=test_prox)
def test_prox_is_exact(answer: Answer) -> None:
    """prox_group is right to rounding error, for short vectors as for long ones."""
    tiny_data = [CONTIGUOUS.but(v=CONTIGUOUS.v / scale, lam=lam) for scale, lam in [(1000, 0.0015), (1e11, 2.5e-12)]]
    answer.expect([*(call.when(TINY_DATA) for call in tiny_data), CONTIGUOUS], "u", atol=EPSILON_TOLERANCE)


@points(1.25, needs=test_prox)
def test_prox_zeros(answer: Answer) -> None:
    """A group that is removed is exactly zero, and a zero group stays zero, even when lam is zero."""
    zero_group = CONTIGUOUS.but(v=np.array([0.0, 0, -2, 1, 2, 2]))
    condition = "a group is zero. Decide which regime it is in before it is divided by its own length"
    answer.expect([zero_group.but(lam=lam).when(condition) for lam in (0.5, 0.0)], "u", rtol=1e-4)
    # Some of these entries change when they are divided by the length of their group, and multiplied by it again.
    inexact = PROX.but(v=np.arange(1, 25) / 10, groups=np.arange(24).reshape(8, 3).tolist(), lam=4.0)
    hint = (
        "A removed group comes from a subtraction or a guarded division, which leaves rounding error. Set it to zero."
    )
    answer.expect([CONTIGUOUS.but(lam=1.5), inexact], "np.count_nonzero(u)", hint=hint)


@points(0.75, needs=test_prox)
def test_prox_keeps_its_arguments(answer: Answer) -> None:
    """prox_group returns a new vector, and v and groups stay unmodified."""
    answer.keeps_its_arguments([PROX, PROX.but(lam=0.0)])


@points(2.25)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """group_lasso's x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(SLOW, "b", seeded))


@points(3, needs=test_iterates)
def test_is_fista(answer: Answer, hidden_calls: list[Call]) -> None:
    """The iterates are those of (2), from x = 0 and with no restart."""
    answer.expect(TINY.but(n_iter=1), "x", rtol=1e-4, hint=FIRST_STEP)
    hint = (
        "The first iterate is right, but a later one is not: look at the momentum, and at where the gradient is taken."
    )
    answer.expect(STEPS + hidden_calls, "x", rtol=1e-4, hint=hint)


@points(1, needs=test_is_fista)
def test_is_exact(answer: Answer) -> None:
    """The iterates are right to rounding error, in long runs and at any scale."""
    edge_cases = [
        REACTIVATING.but(n_iter=20).when("a group vanishes and later comes back. Look for groups that are dropped"),
        SLOW.but(n_iter=120).when("the run is long"),
        TALL.but(lam=0.0, n_iter=10).when(NO_PENALTY),
        scaled(TALL, matrix=1e-3).but(n_iter=3).when(TINY_DATA),
        scaled(TALL, solution=1e-8).but(n_iter=5).when(TINY_DATA),
    ]
    answer.expect(STEPS + edge_cases, "x", atol=1e-10, hint=INEXACT)


@points(1.25, needs=test_iterates)
def test_reaches_the_optimum(answer: Answer) -> None:
    """Given enough iterations, x minimises the group lasso objective."""
    for call in [TINY.but(n_iter=100), TALL.but(n_iter=50), ZERO_SOLUTION]:
        answer.expect(call, OBJECTIVE, at_most=CONVERGED * compute_optimal_value(call))
    optimal_value = compute_optimal_value(TINY)
    answer.plot("Gap to the cvxpy optimum", TINY.but(n_iter=30), lambda run: np.subtract(run.history, optimal_value))


@points(1.5, needs=test_iterates)
def test_history(answer: Answer) -> None:
    """history holds the group lasso's full objective at x after each iteration."""
    tiny_data = scaled(TALL, solution=1e-8).but(n_iter=5).when(TINY_DATA)
    solvers.expect_history(answer, [TINY.but(n_iter=1), *STEPS, ZERO_SOLUTION, tiny_data], compute_objective)
    solvers.expect_every_entry(answer, TINY.but(n_iter=5), compute_objective)


@points(0.65, needs=test_iterates)
def test_length(answer: Answer) -> None:
    """history has n_iter values, also once x has converged."""
    answer.expect([TINY.but(n_iter=5), ZERO_SOLUTION, TALL.but(n_iter=200)], "len(history)", hint=STOPS_EARLY)


@points(0.5, needs=test_iterates)
def test_default(answer: Answer) -> None:
    """The default is n_iter=300."""
    answer.has_its_defaults(SLOW, "x")


@points(0.6, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """group_lasso leaves A, b and groups unmodified."""
    answer.keeps_its_arguments(STEPS)
