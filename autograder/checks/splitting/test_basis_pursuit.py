"""Exercise 1: basis pursuit by Douglas–Rachford, and the solution of its dual."""

import numpy as np

from checks import solvers
from checks.problems import data, perturb_argument
from checks.splitting import optima
from proxlab.authoring import Answer, Call, Seeded, points

TINY = Call("x, y = basis_pursuit(A, b)", **data([[1, 0.5, -2, 0.3], [0.4, 2, 1, -1]], [3, -4]), gamma=0.7)
SQUARE = TINY.but(**data([[2, 1], [0.5, -1]], [1, 3]), n_iter=3).when("A is square")
# With so short a step, x is still moving after the default number of iterations.
SLOW = TINY.but(gamma=0.002)
FIRST_STEPS = [TINY.but(n_iter=n_iter) for n_iter in (1, 2, 4)]


def make_hidden_call(seeded: Seeded) -> Call:
    """Return a call whose seed mixes the equations and permutes the unknowns, preserving the convergence rate."""
    fixed_rng, rng = np.random.default_rng(3), seeded("basis_pursuit")
    A, b = fixed_rng.standard_normal((3, 7)), fixed_rng.standard_normal(3)
    mixing = np.linalg.qr(rng.standard_normal((3, 3)))[0] * [0.5, 1, 3]
    return TINY.but(A=mixing @ A[:, rng.permutation(7)], b=mixing @ b, gamma=0.3)


@points(3)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(TINY, "b", seeded))


@points(1, needs=test_iterates)
def test_takes_the_step(answer: Answer) -> None:
    """The iterates depend on gamma, as those of (6) do."""
    hint = "gamma=2.5 gives the same. Either the prox of g leaves gamma out, or this is another method than (6)."
    answer.expect(TINY.but(n_iter=4), "x", differs_from=lambda run: run.but(gamma=2.5).x, hint=hint)


@points(4, needs=test_takes_the_step)
def test_is_feasible(answer: Answer, seeded: Seeded) -> None:
    """Ax = b, however few iterations are taken."""
    hint = "x should be the projection of the last z on the solutions of Ax = b. Test that projection by itself."
    for call in [*FIRST_STEPS, make_hidden_call(seeded).but(n_iter=7), SQUARE]:
        answer.expect(call, "A @ x", equals=call.b, hint=hint)


@points(5, needs=test_takes_the_step)
def test_steps(answer: Answer, seeded: Seeded) -> None:
    """The iterates are those of (6) from z = 0, with the constraint as f."""
    calls = [*FIRST_STEPS, TINY.but(gamma=2.5, n_iter=4), make_hidden_call(seeded).but(n_iter=7)]
    answer.expect(calls, "x", hint="Compare each line of your loop with (6), and look at where gamma enters.")


@points(1, needs=test_takes_the_step)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, x is the solution that cvxpy finds."""
    for call in [TINY, make_hidden_call(seeded).but(n_iter=400)]:
        answer.expect(call, "x", equals=optima.solve_basis_pursuit(call)[0], rtol=1e-4)


@points(4, needs=test_takes_the_step)
def test_solves_the_dual(answer: Answer, seeded: Seeded) -> None:
    """Given enough iterations, y is the solution of the dual that cvxpy finds."""
    hint = "At the solution, A.T @ y must be a subgradient of the ℓ1 norm at x. Which one does a fixed point z hold?"
    for call in [TINY, make_hidden_call(seeded).but(n_iter=400)]:
        answer.expect(call, "y", equals=optima.solve_basis_pursuit(call)[1], rtol=1e-4, hint=hint)


@points(1, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are gamma=1.0 and n_iter=200."""
    answer.has_its_defaults([TINY.but(n_iter=4).without("gamma"), SLOW], "x")


@points(1, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and b stay unmodified."""
    answer.keeps_its_arguments(FIRST_STEPS)
