"""Exercise 3: the prox of the sum of the k largest entries, by any method."""

from typing import Any

import numpy as np

from checks.problems import perturb_argument
from checks.projections.optima import solve_largest_prox
from proxlab.authoring import Answer, Call, Seeded, points

TOLERANCE: dict[str, Any] = {"rtol": 0, "atol": 1e-4}
TINY = Call("u = prox_largest(v, gamma, k)", v=np.array([1.3, -5.2, 4.1, 2.05, 0.4, 1.72]), gamma=1.0, k=1)


@points(1.5)
def test_the_maximum(answer: Answer) -> None:
    """For k = 1 and gamma = 1, u is the prox of the largest entry."""
    hint = "The largest entries should be cut to a common level, by a total of 1."
    answer.expect([TINY, TINY.but(v=np.array([0.9, 0.23, -3.0, 0.71, 0.55]))], "u", **TOLERANCE, hint=hint)


@points(1.5)
def test_several_entries(answer: Answer) -> None:
    """For gamma = 1, u is the prox of the sum of the k largest entries."""
    hint = "Look at your set: at the bounds on each entry, at their sum, and at how you scale the projection."
    answer.expect([TINY.but(k=2), TINY.but(k=3)], "u", **TOLERANCE, hint=hint)


@points(6)
def test_is_the_prox(answer: Answer, seeded: Seeded) -> None:
    """For any gamma and k, u is the prox, as cvxpy finds it from the definition."""
    hint = "The entries should fall by gamma·k in all, and none by more than gamma."
    hidden_call = TINY.but(v=seeded("prox_largest").permutation(3 * np.sin(np.arange(40))), gamma=1.7, k=9)
    tiny_call = perturb_argument(TINY, "v", seeded)
    for call in [*(tiny_call.but(gamma=gamma, k=k) for gamma, k in [(2.3, 2), (0.6, 3), (3.7, 1)]), hidden_call]:
        answer.expect(call, "u", equals=solve_largest_prox(call.v, call.gamma, call.k), **TOLERANCE, hint=hint)


@points(4, needs=test_is_the_prox)
def test_corner_cases(answer: Answer) -> None:
    """Negative entries, ties and k = p are handled."""
    calls = [
        TINY.but(v=np.array([-1.2, -0.9, -4.0, -1.45]), gamma=1.3, k=2).when("the largest entries are negative"),
        TINY.but(gamma=9.0, k=3).when("gamma is large, so that entries are pushed below zero"),
        TINY.but(v=np.array([2.0, 5.0, 2.0, 2.0]), gamma=0.6, k=2).when("entries tie"),
        TINY.but(v=np.array([1.0, -2.0, 4.0, 0.5]), gamma=0.5, k=4).when("k is the length of v"),
    ]
    answer.expect(calls, "u", **TOLERANCE)


@points(2.5, needs=test_is_the_prox)
def test_keeps_its_arguments(answer: Answer) -> None:
    """v stays unmodified, and the result is a new array."""
    answer.keeps_its_arguments(TINY)
