"""Exercise 4: Frank–Wolfe on an ℓ1 ball, with an exact line search and a certificate."""

import numpy as np

from checks.problems import data, disguised, perturb_argument
from checks.projections.optima import solve_l1_ball
from proxlab.authoring import Answer, Call, Run, Seeded, points

# Its first steps end inside the ball, and head for vertices of both signs. No two vertices tie on the way.
TINY = Call(
    "x, gaps = frank_wolfe(A, b, radius, tol, max_iter)",
    **data([[1, 0.5, 0], [0, 1, -1], [0.5, 0, 1.5], [1, 1.3, 0]], [3, -4, 0.6, 2]),
    radius=3.7,
    tol=1e-9,
    max_iter=1,
)
NEGATED = TINY.but(b=-TINY.b)
SMALL_BALL = TINY.but(radius=0.2, max_iter=5)  # the first step is cut short at a vertex, which is the solution
STOPS_ON_GAP = TINY.but(tol=0.5, max_iter=200)


def compute_gap(run: Run) -> float:
    """Return the Frank–Wolfe gap at the x of `run`."""
    gradient = run.A.T @ (run.A @ run.x - run.b)
    return float(gradient @ run.x + run.radius * np.abs(gradient).max())


@points(5)
def test_first_step(answer: Answer, seeded: Seeded) -> None:
    """The first step leads from 0 towards the oracle's vertex, as far as f falls."""
    hint = "The first step is already wrong: look at the vertex's index and sign, and at the step size."
    answer.expect([perturb_argument(call, "b", seeded) for call in (TINY, NEGATED)], "x", hint=hint)


@points(5, needs=test_first_step)
def test_later_steps(answer: Answer, seeded: Seeded) -> None:
    """Each later step is (8), with the best step size in [0, 1]."""
    wide = disguised(seeded("frank_wolfe"), 7, 16, (1, 4), 0)
    calls = [
        *(TINY.but(max_iter=steps) for steps in (2, 3, 6)),
        NEGATED.but(max_iter=2),
        TINY.but(radius=2.6, max_iter=3),
        TINY.but(A=wide["A"], b=wide["b"], radius=1.2, max_iter=8),
    ]
    answer.expect(calls, "x", hint="The first step is right. From then on x is not 0: look at where s − x belongs.")
    # With both signs of b, an oracle that ignores the sign finds the right vertex once, so a missing limit still shows.
    for call in [SMALL_BALL, SMALL_BALL.but(b=-TINY.b)]:
        answer.expect(call.when("the lowest point of the line lies outside the ball"), "x")


@points(4)
def test_gaps(answer: Answer) -> None:
    """gaps holds the gap (9) at every iterate, from x = 0 to the x that is returned."""
    hint = "Compare your gap with (9), and look at which iterate it is taken at."
    answer.expect([TINY, TINY.but(max_iter=3), STOPS_ON_GAP], "gaps[-1]", equals=compute_gap, atol=1e-9, hint=hint)
    answer.expect(TINY.but(max_iter=3), "gaps[0]", hint=hint)
    answer.expect(TINY.but(max_iter=3), "gaps[-2]", equals=lambda run: compute_gap(run.but(max_iter=2)), hint=hint)


@points(3, needs=test_first_step)
def test_stops(answer: Answer) -> None:
    """It stops at the first gap that is at most tol, or after max_iter steps."""
    hint = "Look at the stopping test, and at where the gap is recorded."
    answer.expect([TINY, TINY.but(max_iter=3)], "len(gaps)", hint=hint)
    answer.expect(STOPS_ON_GAP, "gaps[-1]", at_most=STOPS_ON_GAP.tol, hint=hint)
    answer.expect(STOPS_ON_GAP, "min(gaps[:-1])", at_least=STOPS_ON_GAP.tol, hint=hint)
    immediate_stops = [
        TINY.but(tol=50.0, max_iter=5).when("the gap at x = 0 is already small enough"),
        TINY.but(b=np.zeros(4), max_iter=5).when("the gap at x = 0 is zero"),
    ]
    answer.expect(immediate_stops, "x", "gaps", atol=1e-9)


@points(2, needs=test_first_step)
def test_reaches_the_optimum(answer: Answer) -> None:
    """When it stops on its gap, x is in the ball, and within tol of the cvxpy optimum."""
    optimal_value = solve_l1_ball(TINY.A, TINY.b, TINY.radius)
    answer.expect(STOPS_ON_GAP, "least_squares(A, b, x)", at_most=optimal_value + STOPS_ON_GAP.tol)
    answer.expect(STOPS_ON_GAP, "np.abs(x).sum()", at_most=TINY.radius + 1e-9)
    answer.plot("The Frank–Wolfe gap", STOPS_ON_GAP, lambda run: run.gaps)


@points(3, needs=test_first_step)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and b stay unmodified."""
    answer.keeps_its_arguments(TINY)
