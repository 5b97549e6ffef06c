"""Exercise 3: ADMM for ridge regression."""

from collections.abc import Callable

import numpy as np
import pytest

from checks.problems import NO_PENALTY, TINY_DATA, disguised, elastic_net, optimum, perturb_argument
from proxlab.authoring import Answer, Call, Run, Seeded, points

X, Y = np.array([[2.0, 1.0], [0.0, 1.0], [1.0, -1.0]]), np.array([1.0, 2.0, 4.0])
TINY = Call("fit = admm_ridge(X, y, lam, rho)", X=X, y=Y, lam=0.9, rho=2.5, max_iter=60, eps_abs=1e-4, eps_rel=1e-4)
FAST_CONVERGING = TINY.but(eps_abs=0.02, eps_rel=0.02)  # it converges in a few iterations
SHORT = TINY.but(max_iter=4)
WIDE = SHORT.but(X=np.array([[1.0, -2.0, 0.5, 1.0, 0.0], [2.0, 1.0, 0.0, -1.0, 3.0]]), y=np.array([-3.0, 5.0]))
IS_WIDE = "X has more columns than rows"
EDGE_CASES = [
    WIDE.but(lam=12.0, rho=0.4).when(IS_WIDE),
    SHORT.but(lam=0.0, rho=7).when(NO_PENALTY),
    SHORT.but(X=X[:, :1], lam=3, rho=2.0).when("X has one column and lam is an integer"),
    SHORT.but(X=X / 50, lam=0.00036, rho=0.001).when(TINY_DATA),
]

# In each pair, the second iteration passes the test by 1% and fails it by 1%, with one tolerance alone.
# The dual residual decides where rho is large, and the primal one where lam is.
ZERO_TOLERANCE = TINY.but(max_iter=9, eps_abs=0.0, eps_rel=0.0)
STOPPING_CASES = [
    TINY,
    *(ZERO_TOLERANCE.but(lam=1.5, rho=9.0, eps_abs=eps) for eps in (1.29, 1.27)),
    *(ZERO_TOLERANCE.but(lam=1.5, rho=9.0, eps_rel=eps) for eps in (1.13, 1.1)),
    *(ZERO_TOLERANCE.but(lam=9.0, rho=1.5, eps_abs=eps) for eps in (0.483, 0.474)),
    *(ZERO_TOLERANCE.but(lam=9.0, rho=1.5, eps_rel=eps) for eps in (0.837, 0.821)),
    *(ZERO_TOLERANCE.but(X=WIDE.X, y=WIDE.y, lam=0.5, rho=9.0, eps_abs=eps).when(IS_WIDE) for eps in (1.5, 1.47)),
    TINY.but(lam=0.8, rho=15.0, eps_abs=0.0, eps_rel=0.1),
    TINY.but(lam=30.0, rho=0.2, eps_abs=0.0, eps_rel=0.9),
    TINY.but(y=20 * Y, lam=6.0, rho=3.0, eps_abs=0.05, eps_rel=0.005),  # both parts of each tolerance count
    TINY.but(lam=0.0, rho=2.0, eps_abs=0.01, eps_rel=0.2),
]
ITERATION_LIMIT_CASES = [
    *(TINY.but(max_iter=max_iter) for max_iter in (14, 13, 12, 1)),  # it converges in iteration 13
    TINY.but(y=0 * Y, max_iter=3),
    ZERO_TOLERANCE.but(y=0 * Y, max_iter=3),
    ZERO_TOLERANCE.but(y=Y / 1e14, max_iter=3),
    ZERO_TOLERANCE.but(max_iter=18),
    ZERO_TOLERANCE.but(lam=0.0, max_iter=3),
]


@pytest.fixture(scope="session")
def hidden_calls(seeded: Seeded) -> list[Call]:
    """Return calls on a tall and badly scaled, a nearly singular, and a wide design."""
    rng = seeded("admm_ridge")
    tall, wide, collinear = rng.standard_normal((14, 5)), rng.standard_normal((5, 9)), rng.standard_normal((10, 4))
    collinear[:, 1] = collinear[:, 0] + 1e-4 * collinear[:, 1]
    designs = [tall * np.logspace(-1, 1.5, 5), collinear, wide]
    return [SHORT.but(X=A, y=3 * rng.standard_normal(len(A)), lam=2.4, rho=5.0) for A in designs]


def compute_ridge_objective(run: Run, key: str) -> float:
    return elastic_net(run.X, run.y, 0, 2 * run.lam, run.fit[key])


def compute_dual_residual(run: Run) -> float:
    previous_z = run.but(max_iter=run.max_iter - 1).fit["z"] if run.max_iter > 1 else 0
    return run.rho * np.linalg.norm(run.fit["z"] - previous_z)


def expect_recorded(answer: Answer, calls: list[Call], key: str, compute_value: Callable, hint: str) -> None:
    """Expect the history under `key` to equal `compute_value` after each iteration of `calls`.

    It is evaluated at the student's iterates, so that an error in the updates is not deducted twice.
    """

    def compute_expected_values(run: Run) -> list[float]:
        if len(run.but(max_iter=1).fit["history"][key]) != 1:  # the length has a check of its own
            return run.fit["history"][key]
        return [compute_value(run.but(max_iter=k + 1)) for k in range(min(len(run.fit["history"][key]), run.max_iter))]

    answer.expect(calls, f"fit['history']['{key}']", equals=compute_expected_values, atol=1e-12, hint=hint)
    if key != "r_dual":
        answer.expect(calls[0], f"fit['history']['{key}'][-1]", equals=compute_value, hint=hint)


@points(6)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """z is the result of iterations: a longer run moves it further."""
    hint = "z does not come from ADMM's iterations. The closed form is not an answer."
    long_run_options = {"max_iter": 400, "eps_abs": 1e-6, "eps_rel": 1e-6}
    answer.expect(
        perturb_argument(FAST_CONVERGING.but(max_iter=12), "y", seeded),
        "fit['z']",
        differs_from=lambda run: run.but(**long_run_options).fit["z"],
        hint=hint,
    )


@points(6, needs=test_iterates)
def test_updates(answer: Answer, hidden_calls: list[Call]) -> None:
    """beta, z and u follow the scaled ADMM updates for the ridge penalty, from z = u = 0."""
    first_iteration = TINY.but(max_iter=1)
    answer.expect(
        first_iteration, "fit['beta']", hint="The first β is already wrong: look at the start, and at the β-update."
    )
    answer.expect(
        first_iteration, "fit['z']", hint="The first β is right and the first z is not: look at the z-update."
    )
    answer.expect(
        first_iteration, "fit['u']", hint="The first β and z are right and the first u is not: look at the u-update."
    )
    hint = "The first iteration is right and a later one is not: look at where u and z enter each update."
    answer.expect([TINY.but(max_iter=2), SHORT, hidden_calls[0]], "fit['beta']", "fit['z']", "fit['u']", hint=hint)
    hint = (
        "The iterates are right until the run converges: look at the stopping test, and at what is returned after it."
    )
    answer.expect(FAST_CONVERGING, "fit['beta']", "fit['z']", "fit['u']", hint=hint)


@points(1.5, needs=test_updates)
def test_other_problems(answer: Answer, hidden_calls: list[Call]) -> None:
    """The iterates are also right when X is wide, narrow, tiny or nearly singular, and when λ is zero."""
    answer.expect(
        [*EDGE_CASES, *hidden_calls[1:], FAST_CONVERGING.but(lam=3.0)],
        "fit['beta']",
        "fit['z']",
        "fit['u']",
        atol=1e-12,
    )


@points(3, needs=test_iterates)
def test_optimum(answer: Answer, seeded: Seeded) -> None:
    """With tight tolerances, z reaches the ridge optimum that cvxpy finds."""
    tight, wide = TINY.but(max_iter=200, eps_abs=1e-6, eps_rel=1e-6), disguised(seeded("admm_ridge"), 5, 9, (1, 5), 0)
    for call in [tight, tight.but(X=wide["A"], y=wide["b"], lam=2.4, rho=5.0)]:
        answer.expect(call, "fit['z']", equals=optimum(call.X, call.y, 0, 2 * call.lam)[0], rtol=1e-2)
    optimal_value = optimum(X, Y, 0, 2 * tight.lam)[1]
    answer.plot(
        "Gap to the cvxpy optimum", tight, lambda run: np.subtract(run.fit["history"]["objective_z"], optimal_value)
    )


@points(3, needs=test_other_problems)
def test_stops(answer: Answer) -> None:
    """The run stops after the first iteration that passes the test (6), or after max_iter, and says which."""
    hint = "The iterates are right, so look at each term of the test (6), and at the counting."
    answer.expect(STOPPING_CASES + ITERATION_LIMIT_CASES, "fit['iterations']", "fit['converged']", hint=hint)


@points(1.5, needs=test_iterates)
def test_history_length(answer: Answer) -> None:
    """Each of the four lists in history has as many entries as `iterations` says."""
    lengths = "[len(fit['history'][key]) for key in ('objective', 'objective_z', 'r_prim', 'r_dual')]"
    answer.expect([SHORT, FAST_CONVERGING], lengths, equals=lambda run: [run.fit["iterations"]] * 4)


@points(2.5, needs=test_iterates)
def test_objectives(answer: Answer, hidden_calls: list[Call]) -> None:
    """objective and objective_z hold the ridge objective at β and at z."""
    hint = "In history, look at each term of the objective, and at the point at which it is taken."
    expect_recorded(
        answer,
        [SHORT, FAST_CONVERGING, hidden_calls[0]],
        "objective",
        lambda run: compute_ridge_objective(run, "beta"),
        hint,
    )
    expect_recorded(
        answer,
        [SHORT, FAST_CONVERGING, hidden_calls[0]],
        "objective_z",
        lambda run: compute_ridge_objective(run, "z"),
        hint,
    )


@points(2, needs=test_iterates)
def test_residuals(answer: Answer, hidden_calls: list[Call]) -> None:
    """r_prim and r_dual hold the primal and dual residuals."""
    calls, hint = (
        [SHORT, FAST_CONVERGING, hidden_calls[0]],
        "Compare the residual in history with its definition in Section 3.",
    )
    expect_recorded(answer, calls, "r_prim", lambda run: np.linalg.norm(run.fit["beta"] - run.fit["z"]), hint)
    expect_recorded(answer, calls, "r_dual", compute_dual_residual, hint)


@points(1.5, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are max_iter=500 and eps_abs=eps_rel=1e-4."""
    default_call = TINY.without("max_iter", "eps_abs", "eps_rel").but(rho=6.0)
    answer.has_its_defaults(
        [default_call.but(y=Y / 100), default_call.but(y=100 * Y), default_call.but(rho=2000.0)], "fit['iterations']"
    )


@points(1.5, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """X and y are left as they were."""
    answer.keeps_its_arguments(SHORT)
