"""The optima of these exercises. Clarabel solves each problem and its dual, and their gap certifies it."""

import cvxpy as cp
import numpy as np

from checks.problems import certified, solve
from proxlab.authoring import Call

FEASIBILITY_TOLERANCE = 1e-9  # the largest accepted violation of a constraint


def require_zero(*violations: np.ndarray) -> None:
    """Raise `RuntimeError` if an entry of `violations` exceeds `FEASIBILITY_TOLERANCE` in magnitude."""
    if max(np.abs(violation).max() for violation in violations) > FEASIBILITY_TOLERANCE:
        raise RuntimeError("The optimum is not certified: a constraint is violated.")


def solve_basis_pursuit(call: Call) -> tuple[np.ndarray, np.ndarray]:
    """Return the primal and dual solutions for `call`."""
    A, b = call.A, call.b
    primal, dual = cp.Variable(A.shape[1]), cp.Variable(len(b))
    x = solve(cp.norm1(primal), primal, A @ primal == b)
    y = solve(-b @ dual, dual, cp.abs(A.T @ dual) <= 1)
    require_zero(A @ x - b)
    certified(np.abs(x).sum(), b @ y / max(1, np.abs(A.T @ y).max()))
    return x, y


def make_difference_matrices(m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertical and horizontal parts of the gradient, as matrices on a flattened `m` by `n` image."""
    vertical, horizontal = (np.diff(np.eye(size), axis=0, append=np.eye(size)[-1:]) for size in (m, n))
    return np.kron(vertical, np.eye(n)), np.kron(np.eye(m), horizontal)


def compute_adjoint(P: np.ndarray) -> np.ndarray:
    """Apply the adjoint of the gradient to `P`, through explicit matrices."""
    return np.reshape(P.ravel() @ np.vstack(make_difference_matrices(*P.shape[1:])), P.shape[1:])


def solve_inpainting(call: Call) -> float:
    """Return the minimum isotropic total variation of an image with the known pixels of `call`."""
    (m, n), known, image = call.image.shape, call.known.ravel(), call.image.ravel()
    vertical, horizontal = make_difference_matrices(m, n)
    primal, dual = cp.Variable(m * n), cp.Variable((2, m * n))
    lengths = cp.norm(cp.vstack([vertical @ primal, horizontal @ primal]), axis=0)
    x = solve(cp.sum(lengths), primal, primal[known] == image[known])
    adjoint = vertical.T @ dual[0] + horizontal.T @ dual[1]
    y = solve(-image[known] @ adjoint[known], dual, adjoint[~known] == 0, cp.norm(dual, axis=0) <= 1)
    Kty = (vertical.T @ y[0] + horizontal.T @ y[1]) / max(1, np.hypot(*y).max())
    require_zero((x - image)[known], Kty[~known])
    return certified(np.hypot(vertical @ x, horizontal @ x).sum(), image[known] @ Kty[known])


def solve_trend(call: Call) -> np.ndarray:
    """Return the optimal trend for `call`."""
    b, lam, limit = call.b, call.lam, call.limit
    slopes = np.diff(np.eye(len(b)), axis=0) / np.diff(call.t)[:, None]
    slope_changes = np.diff(slopes, axis=0)
    primal, dual = cp.Variable(len(b)), cp.Variable(len(slopes) + len(slope_changes))
    x = solve(
        cp.sum_squares(primal - b) / 2 + lam * cp.norm1(slope_changes @ primal),
        primal,
        cp.abs(slopes @ primal) <= limit,
    )
    K, slope_count = np.vstack([slopes, slope_changes]), len(slopes)
    loss = cp.sum_squares(K.T @ dual) / 2 - K @ b @ dual + limit * cp.norm1(dual[:slope_count])
    y = solve(loss, dual, cp.abs(dual[slope_count:]) <= lam)
    require_zero(np.maximum(np.abs(slopes @ x) - limit, 0), np.maximum(np.abs(y[slope_count:]) - lam, 0))
    lower_bound = K @ b @ y - np.sum((K.T @ y) ** 2) / 2 - limit * np.abs(y[:slope_count]).sum()
    certified(np.sum((x - b) ** 2) / 2 + lam * np.abs(slope_changes @ x).sum(), lower_bound)
    return x


def solve_quantile_regression(call: Call) -> float:
    """Return the minimum quantile loss under the constraints of `call`."""
    A, b, q, G, h = call.A, call.b, call.q, call.G, call.h
    primal, dual, n = cp.Variable(A.shape[1]), cp.Variable(len(b) + len(h)), len(b)
    x = solve(cp.sum(cp.maximum(q * (b - A @ primal), (q - 1) * (b - A @ primal))), primal, G @ primal <= h)
    K, c = np.vstack([A, G]), np.append(b, h)
    y = solve(c @ dual, dual, K.T @ dual == 0, dual[:n] >= -q, dual[:n] <= 1 - q, dual[n:] >= 0)
    require_zero(np.maximum(G @ x - h, 0), K.T @ y, y[:n] - np.clip(y[:n], -q, 1 - q), np.minimum(y[n:], 0))
    return certified(np.maximum(q * (b - A @ x), (q - 1) * (b - A @ x)).sum(), -c @ y)
