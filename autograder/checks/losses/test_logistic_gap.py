"""Exercise 3: the dual of sparse logistic regression, and its gap."""

import numpy as np

from checks.losses.optima import draw_classification_data, solve_sparse_logistic
from checks.problems import data
from proxlab.authoring import Answer, Call, Seeded, points

ATOL = 1e-8
DUAL = Call("D = logistic_dual(b, theta)", b=np.array([1.0, -1.0, 1.0]), theta=np.array([0.2, -0.7, 0.4]))
GAP = Call(
    "gap = logistic_gap(A, b, lam, x)",
    **data([[1, 0.5], [2, -1], [-1, 1], [0.5, 2]], [1, -1, -1, 1]),
    lam=0.4,
    x=np.array([0.3, -0.6]),
)


@points(1.5)
def test_dual_inside(answer: Answer) -> None:
    """logistic_dual gives D(θ) where every conjugate is finite."""
    hint = "Check your conjugate on one sample: at s = ℓ'(z) it must equal sz − ℓ(z). Then mind both signs in (8)."
    answer.expect([DUAL, DUAL.but(b=np.ones(2), theta=np.array([0.1, 0.95]))], "D", hint=hint)


@points(2, needs=test_dual_inside)
def test_dual_by_definition(answer: Answer, seeded: Seeded) -> None:
    """At the slopes of random scores, D(θ) agrees with the definition of the conjugate."""
    # By the definition: where −θ is the slope of the loss at z, the conjugate is −θz minus the loss.
    rng = seeded("logistic_dual")
    b, z = rng.permutation([1.0, -1.0] * 5), rng.normal(0, 2, 10)
    theta = b / (1 + np.exp(b * z))
    answer.expect(DUAL.but(b=b, theta=theta), "D", equals=np.sum(theta * z + np.logaddexp(0, -b * z)))


@points(4, needs=test_dual_by_definition)
def test_dual_at_the_ends(answer: Answer) -> None:
    """At the ends of its interval, a conjugate takes its limit."""
    calls = [DUAL.but(theta=np.array(theta)) for theta in ([0, -0.7, 0.4], [0.2, -1, 1])]
    answer.expect(
        calls, "D", atol=ATOL, hint="The conjugate is finite at both ends. What is the limit of u log u at 0?"
    )


@points(4, needs=test_dual_by_definition)
def test_dual_outside(answer: Answer) -> None:
    """D(θ) is −∞ if one conjugate is infinite."""
    calls = [DUAL.but(theta=np.array(theta)) for theta in ([0.2, 0.01, 0.4], [1.01, -0.7, 0.4], -DUAL.theta)]
    hint = "A conjugate is infinite at each slope that its loss neither has nor approaches. These depend on the label."
    answer.expect(calls, "D", at_most=-np.inf, hint=hint)


@points(1.5)
def test_gap(answer: Answer) -> None:
    """logistic_gap gives F(x) − D(θ(x)), with θ shrunk only as far as it must be."""
    calls = [GAP, GAP.but(lam=9.0), GAP.but(A=-GAP.A, x=-GAP.x)]
    answer.expect(
        calls, "gap", hint="Compare your θ with (9): its sign, its shrinking, and then both terms of the gap."
    )


@points(2, needs=test_gap)
def test_gap_on_hidden_data(answer: Answer, seeded: Seeded) -> None:
    """The gap is also right on a random problem with more features than samples."""
    rng = seeded("logistic_gap")
    answer.expect(GAP.but(**draw_classification_data(rng, 8, 12), x=rng.normal(0, 0.5, 12)), "gap")


@points(1.5, needs=test_gap_on_hidden_data)
def test_gap_closes(answer: Answer, seeded: Seeded) -> None:
    """The gap is zero at the minimiser."""
    call = GAP.but(**draw_classification_data(seeded("logistic_gap optimum"), 30, 5), lam=1.3)
    minimiser = solve_sparse_logistic(call.A, call.b, call.lam, intercept=False)[0]
    answer.expect(call.but(x=minimiser), "gap", equals=0, atol=ATOL)


@points(3.5, needs=test_gap_on_hidden_data)
def test_gap_far_away(answer: Answer) -> None:
    """The gap is right when margins are in the thousands."""
    large_margins = GAP.but(x=np.array([3000.0, -1000.0]))
    condition = "margins are in the thousands. Look for an exponential that overflows, or for 0 times log 0"
    answer.expect([large_margins.when(condition), large_margins.but(lam=9.0).when(condition)], "gap")


@points(2, needs=test_gap_on_hidden_data)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A, b and x stay unmodified."""
    answer.keeps_its_arguments(GAP)
