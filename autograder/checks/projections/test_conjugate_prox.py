"""Exercise 2: Moreau's identity with a step size, from a function to a function."""

import cvxpy as cp
import numpy as np

from checks.problems import certified, perturb_argument, solve
from proxlab.authoring import Answer, Call, Function, Seeded, points

L1 = Function("lambda v, gamma: prox_l1(v, gamma)")
# g(x) = ‖x‖₁ + 0.7·Σx + ‖x‖² is neither homogeneous nor even, so that no wrong formula is right by luck.
SKEWED = Function("lambda v, gamma: prox_l1(v - 0.7 * gamma, gamma) / (1 + 2 * gamma)")
ORTHANT = Function("lambda v, gamma: np.maximum(v, 0)")

V = np.array([3.1, -0.2, -4.3, 1.9])
TINY = Call("y = conjugate_prox(prox)(v, gamma)", prox=SKEWED, v=V, gamma=2.3)
BICONJUGATE = Call("y = conjugate_prox(conjugate_prox(prox))(v, gamma)", prox=SKEWED, v=V, gamma=2.3)
INTERLEAVED = Call(
    "first = conjugate_prox(prox); second = conjugate_prox(other); "
    "y = [first(v.copy(), 2.3), second(v.copy(), 2.3), first(v.copy(), 0.6)]",
    prox=SKEWED,
    other=L1,
    v=V,
)


def solve_conjugate_prox(v: np.ndarray, gamma: float) -> np.ndarray:
    """Return the prox at `v` of `gamma`·g* for the skewed g, whose conjugate is Σ max(|y − 0.7| − 1, 0)² / 4."""
    variable = cp.Variable(v.size)
    conjugate = cp.sum_squares(cp.pos(cp.abs(variable - 0.7) - 1)) / 4
    y = solve(gamma * conjugate + cp.sum_squares(variable - v) / 2, variable)
    x = (v - y) / gamma
    dual = gamma * (x @ v - np.abs(x).sum() - 0.7 * x.sum() - x @ x) - gamma**2 * x @ x / 2
    certified(gamma * np.sum(np.maximum(np.abs(y - 0.7) - 1, 0) ** 2) / 4 + np.sum((y - v) ** 2) / 2, dual)
    return y


@points(3)
def test_unit_step(answer: Answer, seeded: Seeded) -> None:
    """The result is a function of (v, gamma), which satisfies (7) for gamma = 1."""
    hint = "For gamma = 1, your function and prox should add up to v."
    call = perturb_argument(TINY, "v", seeded)
    answer.expect([call.but(prox=prox, gamma=1.0) for prox in (SKEWED, L1)], "y", hint=hint)


@points(3, needs=test_unit_step)
def test_sets(answer: Answer) -> None:
    """For a norm or a cone, it is a projection, whatever gamma is."""
    hint = "It is right for gamma = 1. Look at the point and the step that prox is given, and at the factor in front."
    answer.expect([TINY.but(prox=L1), TINY.but(prox=L1, gamma=0.3), TINY.but(prox=ORTHANT)], "y", hint=hint)


@points(5, needs=test_unit_step)
def test_any_function(answer: Answer, seeded: Seeded) -> None:
    """For any g and gamma, it is the prox of gamma·g*, as cvxpy finds it from the definition."""
    hint = "It is right for gamma = 1. Look at the point and the step that prox is given, and at the factor in front."
    answer.expect([TINY, TINY.but(gamma=0.3), TINY.but(gamma=1e-3), TINY.but(gamma=700.0)], "y", hint=hint)
    hidden_call = TINY.but(v=seeded("conjugate_prox").permutation(5 * np.sin(np.arange(20))))
    answer.expect(hidden_call, "y", equals=solve_conjugate_prox(hidden_call.v, hidden_call.gamma), rtol=1e-4, hint=hint)
    answer.expect(TINY.but(v=V.reshape(2, 2)).when("v is a matrix"), "y")


@points(3, needs=test_any_function)
def test_can_be_reused(answer: Answer) -> None:
    """Each result keeps its own prox, and conjugating twice gives the first prox back."""
    hint = "One call is right. Look for something that is kept between calls, such as a global variable."
    answer.expect([INTERLEAVED, BICONJUGATE], "y", hint=hint)


@points(3, needs=test_unit_step)
def test_keeps_its_arguments(answer: Answer) -> None:
    """v stays unmodified."""
    answer.keeps_its_arguments(TINY)
