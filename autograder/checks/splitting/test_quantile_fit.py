"""Exercise 4: constrained quantile regression by any method, graded on the loss and on feasibility alone.

On each problem, ADMM with ρ = 0.1, 1 or 10 and Chambolle–Pock with τ/σ = 0.01, 1 or 100 meet the tolerances within 200
of the 1000 iterations. Try a new problem with several methods before you add it.

One error can make every limit point wrong. So half of the points go to what such an answer still does, unlike an
arbitrary one: it iterates, and its result depends on all of the data.
"""

from typing import Any

import numpy as np

from checks.problems import perturb_argument
from checks.splitting import optima
from proxlab.authoring import Answer, Call, Seeded, points

LOSS = "np.maximum(q * (b - A @ x), (q - 1) * (b - A @ x)).sum()"
MAX_RELATIVE_EXCESS = 0.01  # of the loss, as a fraction of the optimum
MAX_VIOLATION = 0.01


def make_call(columns: Any, b: Any, q: float, G: Any, h: Any) -> Call:
    """Return a call whose A is a column of ones followed by `columns`."""
    A = np.column_stack([np.ones(len(b)), *columns])
    return Call("x = quantile_fit(A, b, q, G, h)", A=A, b=np.array(b), q=q, G=np.array(G, float), h=np.array(h))


# The constraints of the first two are slack at the solution. A listed mistake gives the same x by ADMM as by
# Chambolle–Pock, which it would not if its problem had several solutions.
MEDIAN = make_call(
    [[1.0, -0.3, -0.2, -1.3, 0.6, 0.1, 1.1]], [0.4, 2.8, 0.7, -0.7, 0.8, 2.7, -0.2], 0.5, [[0.6, -0.9]], [1.4]
)
UPPER_QUANTILE = make_call(
    [[0.5, -0.1, 0.0, 1.0, 1.5, 1.5, -0.6]], [-1.2, 0.5, -0.4, 0.0, 0.4, -2.1, 1.4], 0.8, [[-0.4, 0.8]], [0.2]
)
ACTIVE_CONSTRAINTS = make_call(
    [[1.5, 0.7, 1.5, -0.7, -1.0, 0.9, -0.4]],
    [1.1, -2.0, 2.5, -0.7, -1.7, -0.7, 0.0],
    0.25,
    [[1.1, 0.6], [0.7, -1.0]],
    [1.1, -1.8],
)
# x = (1, 1) fits both problems exactly, under any loss. Their constrained solutions are (1, −0.5) and (−0.5, 1).
SWAPPED_COLUMNS = Call(
    "x, other = quantile_fit(A, b, q, G, h), quantile_fit(A[:, ::-1].copy(), b, q, G, h)",
    A=np.array([[2, 0], [0, 1], [1, 0.2]]),
    b=np.array([2, 1, 1.2]),
    q=0.4,
    G=np.array([[1.0, 1.0], [-1.0, -1.0]]),
    h=np.array([0.5, 2.0]),
)
THREE_UNKNOWNS = make_call(
    [
        [-1.9, 1.3, -1.1, -1.0, 0.3, 0.2, 1.0, 0.9, 0.6, 1.8, 0.5],
        [-1.2, -0.1, 0.8, 0.1, 0.4, -0.9, -0.8, 0.0, 0.9, 0.6, -0.5],
    ],
    [3.5, 2.2, 0.3, 1.0, 2.4, 3.5, 2.2, 0.6, 0.2, -0.5, 0.0],
    0.7,
    [[0.9, -1.1, -0.2], [-0.4, 0.4, -0.9], [-1.1, -0.9, 0.8]],
    [-0.5, 0.7, 0.8],
)


def make_hidden_call(seeded: Seeded) -> Call:
    """Return a call whose seed rotates the unknowns and permutes the rows, preserving the convergence rate."""
    rng = seeded("quantile_fit")
    rotation, order = np.linalg.qr(rng.standard_normal((3, 3)))[0], rng.permutation(len(THREE_UNKNOWNS.b))
    return THREE_UNKNOWNS.but(
        A=THREE_UNKNOWNS.A[order] @ rotation, b=THREE_UNKNOWNS.b[order], G=THREE_UNKNOWNS.G @ rotation
    )


def expect_minimum_loss(answer: Answer, call: Call, hint: str) -> None:
    """Expect the loss of `call` to be within `MAX_RELATIVE_EXCESS` of the optimum."""
    answer.expect(
        call,
        LOSS,
        at_most=(1 + MAX_RELATIVE_EXCESS) * optima.solve_quantile_regression(call),
        rtol=MAX_RELATIVE_EXCESS,
        hint=hint,
    )


@points(2)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x comes from your own iterations: 20 of them give another result than one."""
    hint = "n_iter=1 gives the same. Either n_iter is ignored, or the result does not come from your own iterations."
    call = perturb_argument(ACTIVE_CONSTRAINTS.but(n_iter=20), "b", seeded)
    answer.expect(call, "x", differs_from=lambda run: run.but(n_iter=1).x, hint=hint)


@points(1, needs=test_iterates)
def test_fits_under_constraints(answer: Answer) -> None:
    """The constraints take part in the fit, and are neither ignored nor applied afterwards."""
    hint = (
        "These two problems have the same unconstrained fit, and constrained fits that are far apart. Your results are "
        "close, so the constraints are ignored or applied after the fit. They belong in each iteration."
    )
    are_close = "bool(np.abs(np.subtract(x, other)).max() < 0.3 and np.abs(x).max() < 100)"  # and neither diverges
    answer.expect(SWAPPED_COLUMNS, are_close, equals=False, hint=hint)


@points(5, needs=test_fits_under_constraints)
def test_uses_the_data(answer: Answer) -> None:
    """x comes from the data: it changes with b, with q and with h, and not by chance."""
    for name, changed_arguments in [("b", "-b, q, G, h"), ("q", "b, 0.01, G, h"), ("h", "b, q, G, h - 4")]:
        call_line = (
            f"x, other = quantile_fit(A, b, q, G, h, n_iter=50), quantile_fit(A, {changed_arguments}, n_iter=50)"
        )
        hint = f"{name} has no effect on x. Look at where it should enter a prox."
        answer.expect(Call(call_line, **MEDIAN.arguments), "np.array_equal(x, other)", equals=False, hint=hint)
    hint = "The same call gives another x each time. A random start is fine, but the iterations must forget it."
    # Any two points that meet the tolerances of this call are within 0.09 in each entry.
    answer.expect(ACTIVE_CONSTRAINTS, "x", equals=lambda run: run.again().x, atol=0.1, hint=hint)


@points(1, needs=test_fits_under_constraints)
def test_stays_bounded(answer: Answer, seeded: Seeded) -> None:
    """The iterates do not blow up."""
    hint = "Look for a wrong sign, for steps that are too long, or for a linear system that leaves out A or G."
    calls = [ACTIVE_CONSTRAINTS, ACTIVE_CONSTRAINTS.but(n_iter=300), make_hidden_call(seeded)]
    answer.expect(calls, "bool(np.abs(x).max() < 1e6)", equals=True, hint=hint)


@points(4, needs=test_stays_bounded)
def test_is_feasible(answer: Answer, seeded: Seeded) -> None:
    """No entry of Gx − h exceeds 0.01."""
    hint = "Look at the part of your split that holds Gx ≤ h, at its prox, and at which variable you return."
    calls = [ACTIVE_CONSTRAINTS, MEDIAN, UPPER_QUANTILE, THREE_UNKNOWNS, make_hidden_call(seeded)]
    answer.expect(calls, "np.max(G @ x - h)", at_most=MAX_VIOLATION, atol=MAX_VIOLATION, hint=hint)


@points(2, needs=test_stays_bounded)
def test_median(answer: Answer) -> None:
    """With q = 0.5 and slack constraints, the loss is within 1% of the optimum."""
    hint = "The simplest case fails. Look at the signs, at where b enters the prox, and at the condition on your steps."
    expect_minimum_loss(answer, MEDIAN, hint)


@points(2, needs=test_median)
def test_quantile(answer: Answer) -> None:
    """With another q and slack constraints, the loss is within 1% of the optimum."""
    expect_minimum_loss(answer, UPPER_QUANTILE, "Look at where q and 1 − q enter the prox of the loss.")


@points(3, needs=test_quantile)
def test_constrained(answer: Answer, seeded: Seeded) -> None:
    """Where the constraints bind, the loss is within 1% of the constrained optimum."""
    hint = "Look at how the constraints take part in the iterations. Repairing x afterwards is not enough."
    for call in [ACTIVE_CONSTRAINTS, make_hidden_call(seeded)]:
        expect_minimum_loss(answer, call, hint)


@points(2, needs=test_fits_under_constraints)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A, b, G and h stay unmodified."""
    answer.keeps_its_arguments(ACTIVE_CONSTRAINTS)
