"""Problems for the checks: written by hand or drawn from the seed, with optima from cvxpy that are certified."""

from typing import Any

import cvxpy as cp
import numpy as np

from proxlab.authoring import Call, Seeded

TOLERANCE = 1e-11
MAX_RELATIVE_GAP = 1e-8  # the largest duality gap accepted, as a fraction of the optimal value
TINY_DATA = "the data are tiny. Look for an epsilon, floor, margin, cut-off or rounding of a fixed size"
NO_PENALTY = "lam is zero. Look for a shortcut, a floor, or a test such as `or` that takes 0 for a missing value"
TRANSPOSED = "the array is laid out in memory as a transpose. Look at how you flatten and reshape"


def data(A: Any, b: Any) -> dict[str, np.ndarray]:
    """Return `A` and `b` as float arrays, keyed as arguments of a call."""
    return {"A": np.array(A, float), "b": np.array(b, float)}


def scaled(call: Call, matrix: float = 1, solution: float = 1) -> Call:
    """Return the lasso `call` in other units: A is multiplied by `matrix`, and every x by `solution`."""
    round_digits = np.vectorize(lambda number: float(f"{number:.12g}"))  # so that the numbers can still be shown
    A, b = round_digits(matrix * call.A), round_digits(matrix * solution * call.b)
    return call.but(A=A, b=b, lam=float(round_digits(matrix**2 * solution * call.lam)))


def perturb_argument(call: Call, name: str, seeded: Seeded) -> Call:
    """Return `call` with each entry of the argument `name` changed by up to 2%, depending on the course's seed.

    The self-checks disclose fixed calls. So the check that a function's other checks need has only seeded calls, on all
    of which a lookup table fails. The entries keep five digits, so that feedback can still show the call.
    """
    value = np.asarray(call.arguments[name], float)
    perturbed = value * seeded(f"{call.function} {name}").uniform(0.98, 1.02, value.shape)
    rounded = np.vectorize(lambda number: float(f"{number:.5g}"))(perturbed)
    return call.but(**{name: rounded if value.ndim else float(rounded)})


def draw(rng: np.random.Generator, n: int, p: int, singular: tuple[float, float], lam_ratio: float) -> dict[str, Any]:
    """Return a random `n` by `p` lasso with singular values in the range `singular`, and lam = `lam_ratio`·λ_max."""
    (low, high), rank = singular, min(n, p)
    values = np.append(high, np.geomspace(0.6 * high, low, rank - 1))  # the gap lets power iteration converge
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (n, p))
    A, b = left * values @ right.T, rng.standard_normal(n)
    return {"A": A, "b": b, "lam": lam_ratio * float(np.abs(A.T @ b).max())}


def disguised(
    rng: np.random.Generator, n: int, p: int, singular: tuple[float, float], lam_ratio: float
) -> dict[str, Any]:
    """Return a lasso as `draw` does, but use `rng` only to rotate the rows and permute the columns of a fixed one.

    A wrong solver's distance from the optimum varies between random problems. Here it is the same for every seed.
    """
    base_problem = draw(np.random.default_rng([n, p]), n, p, singular, lam_ratio)
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    return base_problem | {"A": rotation @ base_problem["A"][:, rng.permutation(p)], "b": rotation @ base_problem["b"]}


def solve(objective: Any, variable: cp.Variable, *constraints: Any) -> np.ndarray:
    """Minimise `objective` subject to `constraints` with Clarabel, and return the value of `variable`."""
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=TOLERANCE, tol_gap_rel=TOLERANCE, tol_feas=TOLERANCE)
    if problem.status != cp.OPTIMAL:
        raise RuntimeError(f"Clarabel ended with status {problem.status}.")
    return np.asarray(variable.value)


def certified(value: float, lower_bound: float) -> float:
    """Return `value`, or raise `RuntimeError` if its relative gap to `lower_bound` exceeds `MAX_RELATIVE_GAP`."""
    if not value - lower_bound <= MAX_RELATIVE_GAP * value:
        raise RuntimeError(f"The optimum {value:g} is not certified: its duality gap is {value - lower_bound:g}.")
    return value


def elastic_net(A: np.ndarray, b: np.ndarray, l1: float, l2: float, x: np.ndarray) -> float:
    """Return ½‖Ax − b‖² + l1·‖x‖₁ + (l2/2)·‖x‖². The lasso has `l2` = 0, and ridge regression has `l1` = 0."""
    residual = A @ x - b
    return float(0.5 * residual @ residual + l1 * np.abs(x).sum() + 0.5 * l2 * x @ x)


def optimum(A: np.ndarray, b: np.ndarray, l1: float, l2: float = 0) -> tuple[np.ndarray, float]:
    """Return the minimiser of the elastic net with penalties `l1` and `l2`, and its certified value."""
    variable, scale = cp.Variable(A.shape[1]), min(1.0, np.abs(b).max()) or 1.0  # Clarabel has absolute tolerances
    loss = cp.sum_squares(A @ variable - b / scale)
    terms = [(0.5, loss), (l1 / scale, cp.norm1(variable)), (l2 / 2, cp.sum_squares(variable))]
    x = scale * solve(sum(weight * term for weight, term in terms if weight), variable)
    dual, excess = b - A @ x, 0.0
    if l2 > 0:
        excess = np.sum(np.maximum(np.abs(A.T @ dual) - l1, 0) ** 2) / (2 * l2)
    elif l1 > 0:
        dual = dual / max(1.0, np.abs(A.T @ dual).max() / l1)
    else:
        dual = dual - A @ np.linalg.lstsq(A, dual)[0]
    return x, certified(elastic_net(A, b, l1, l2, x), dual @ b - 0.5 * dual @ dual - excess)
