"""Exercise 1: the projection on the capped simplex, by any method."""

from typing import Any

import numpy as np

from checks.projections.optima import solve_capped_projection
from proxlab.authoring import Answer, Call, Seeded, points

LOOSE_TOLERANCE: dict[str, Any] = {"rtol": 0, "atol": 1e-4}
TINY = Call("x = project_capped(v, cap)", v=np.array([0.52, 1.3, -0.4, 0.71, 0.43, 0.6]), cap=0.37)
INACTIVE_CAP = TINY.but(cap=1.0)
# The multiplier is negative. In the second it is below every entry, and in the third more than 1 below zero.
NEGATIVE_MULTIPLIERS = [
    TINY.but(v=np.array([0.03, -0.9, 0.4, -0.11, 0.07])),
    TINY.but(v=np.array([0.21, 0.02, 0.07, 0.13]), cap=0.31),
    TINY.but(v=np.array([-3.1, -2.2, -3.03, -2.95, -7.0])),
]
ROUNDED_CAP = "the cap is 1/p, and rounding leaves the sum of p caps just below 1"
LARGE = TINY.but(v=np.array([950.2, -800, 950.43, 12, 950.31, 999]))


def shuffle_entries(call: Call, seeded: Seeded) -> Call:
    """Return `call` with v in a seeded order, which leaves the error of an inexact search the same for every seed."""
    return call.but(v=seeded("project_capped order").permutation(call.v))


@points(2)
def test_is_feasible(answer: Answer) -> None:
    """The entries add up to 1, a very large one stops at the cap, and a very small one at 0."""
    hint = "Look at the equation for the multiplier, and at whether the result uses the same formula."
    answer.expect([TINY, INACTIVE_CAP], "np.sum(x)", equals=1, **LOOSE_TOLERANCE, hint=hint)
    answer.expect(TINY, "np.max(x)", equals=TINY.cap, **LOOSE_TOLERANCE, hint=hint)
    answer.expect([TINY, INACTIVE_CAP], "x[2]", equals=0, **LOOSE_TOLERANCE, hint=hint)


@points(4)
def test_idle_cap(answer: Answer, seeded: Seeded) -> None:
    """With a cap that does not bind, x is the projection on the simplex."""
    hint = "Every entry between the bounds should have moved by the same amount."
    calls = [INACTIVE_CAP, TINY.but(v=np.array([2.3, 2.61, 1.2, 2.47, 0.8, -1.5]), cap=2.5)]
    answer.expect([shuffle_entries(call, seeded) for call in calls], "x", **LOOSE_TOLERANCE, hint=hint)


@points(5)
def test_is_the_projection(answer: Answer, seeded: Seeded) -> None:
    """With a cap that binds, x is the nearest feasible point, as cvxpy finds it."""
    hint = "What an entry loses at the cap must go to the others, and that changes the multiplier."
    hidden_call = TINY.but(v=1 + 0.1 * seeded("project_capped").permutation(np.sin(np.arange(50))), cap=0.06)
    tiny_call = shuffle_entries(TINY, seeded)
    for call in [tiny_call, tiny_call.but(cap=0.23), hidden_call]:
        answer.expect(call, "x", equals=solve_capped_projection(call.v, call.cap), **LOOSE_TOLERANCE, hint=hint)


@points(4, needs=test_is_the_projection)
def test_any_multiplier(answer: Answer) -> None:
    """It is also right when the entries must be raised, or are large."""
    hint = "The multiplier can have either sign, and any size. Look at the range in which you search for it."
    answer.expect(NEGATIVE_MULTIPLIERS, "x", **LOOSE_TOLERANCE, hint=hint)
    answer.expect(LARGE, "x", rtol=0, atol=1e-2, hint=hint)  # a coarse search is deducted by test_is_accurate


@points(3, needs=test_is_the_projection)
def test_corner_cases(answer: Answer) -> None:
    """Ties, a point of the set, and a set with one point are handled."""
    calls = [
        TINY.but(v=np.array([0.7, 0.7, 2.0, 0.7, 0.0]), cap=0.4).when("entries tie"),
        TINY.but(v=np.array([0.25, 0.5, 0.0, 0.25]), cap=0.5).when("v is in the set already"),
        TINY.but(v=np.array([3.0, -1.0, 5.0]), cap=0.5).when("every entry of the projection is at a bound"),
        TINY.but(v=np.array([0.5, -1.0, 2.0, 0.25]), cap=0.25).when("the cap is 1/p, so that the set is one point"),
        # For these p, the sum of p caps is below 1 in floating point.
        *(TINY.but(v=np.linspace(-1, 2, p), cap=1 / p).when(ROUNDED_CAP) for p in (6, 7)),
        TINY.but(v=np.array([-2.0]), cap=1.5).when("v has one entry"),
    ]
    answer.expect(calls, "x", **LOOSE_TOLERANCE)


@points(2, needs=test_any_multiplier)
def test_is_accurate(answer: Answer) -> None:
    """Each entry is within 1e-6 of the projection."""
    hint = "The result is nearly right. Look at when your search stops, and at any rounding."
    answer.expect([TINY, TINY.but(cap=0.23), LARGE], "x", rtol=0, atol=1e-6, hint=hint)


@points(2, needs=test_idle_cap)
def test_keeps_its_arguments(answer: Answer) -> None:
    """v stays unmodified, and the result is a new array."""
    answer.keeps_its_arguments(TINY)
