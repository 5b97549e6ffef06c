"""Exercise 3: the student's cvxpy model of a trend, graded by its solution."""

import numpy as np

from checks.problems import perturb_argument
from checks.splitting import optima
from proxlab.authoring import Answer, Call, Seeded, points

INACTIVE_LIMIT = 50.0  # a limit that no slope comes near
MODEL_CODE = "problem, x = trend_model(t, b, lam, limit)\n"
REORDER_CODE = "problem, x = (x, problem) if hasattr(x, 'solve') else (problem, x)\n"  # test_order deducts for it
EVEN = Call(
    MODEL_CODE + REORDER_CODE + "problem.solve(solver='CLARABEL'); trend = x.value",
    t=np.arange(7.0),
    b=np.array([0.31, 2.17, 2.93, 1.12, -1.57, -1.24, 0.46]),
    lam=0.21,  # with more, several mistakes all give a straight line
    limit=INACTIVE_LIMIT,
)
UNEVEN = EVEN.but(t=np.array([1, 1.7, 4, 4.6, 6, 9, 10.3]))


def expect_optimum(answer: Answer, call: Call, hint: str) -> None:
    """Expect the trend of `call` to be the optimal one, with `hint` on failure."""
    answer.expect(call, "trend", equals=optima.solve_trend(call), atol=1e-3, hint=hint)


@points(1)
def test_fits(answer: Answer, seeded: Seeded) -> None:
    """With lam = 0 and a loose limit, the trend is b. With a larger lam, it is not."""
    uneven, even = (perturb_argument(call, "b", seeded) for call in (UNEVEN, EVEN))
    answer.expect(uneven.but(lam=0.0), "trend", equals=uneven.b, atol=1e-3, hint="Look at the term that holds b.")
    answer.expect(even, "trend", differs_from=even.b, atol=1e-3, hint="lam has no effect: is the penalty missing?")


@points(3, needs=test_fits)
def test_even_times(answer: Answer) -> None:
    """At times 0, 1, 2, … and with a loose limit, the trend is the optimal one."""
    expect_optimum(answer, EVEN, "Look at the two terms of the objective, and at their factors.")


@points(2, needs=test_even_times)
def test_uneven_times(answer: Answer) -> None:
    """At uneven times, the penalty is on the changes in slope."""
    expect_optimum(answer, UNEVEN, "Look at how the gaps between the times enter the penalty.")


@points(4, needs=test_fits)
def test_limit(answer: Answer) -> None:
    """With lam = 0, the trend is the nearest one that neither rises nor falls faster than the limit."""
    expect_optimum(answer, UNEVEN.but(lam=0.0, limit=0.8), "Look at the constraint on the slopes.")


@points(1, needs=test_uneven_times)
def test_everything_together(answer: Answer, seeded: Seeded) -> None:
    """With uneven times, a penalty and a tight limit, the trend is the optimal one."""
    rng = seeded("trend_model")
    t = np.cumsum(rng.uniform(0.4, 2.5, 12))
    call = EVEN.but(t=t, b=3 * np.sin(t / 2) + rng.normal(0, 0.5, 12), lam=0.6, limit=0.7)
    expect_optimum(answer, call, "If the other checks pass, look at what depends on the number of observations.")


@points(1, needs=test_fits)
def test_order(answer: Answer) -> None:
    """The problem comes first, and the trend second."""
    call = Call(MODEL_CODE + "problem_is_first = hasattr(problem, 'solve')", **EVEN.arguments)
    answer.expect(call, "problem_is_first", equals=True, hint="The results are in the wrong order.")


@points(1, needs=test_fits)
def test_keeps_its_arguments(answer: Answer) -> None:
    """t and b stay unmodified."""
    answer.keeps_its_arguments(UNEVEN)
