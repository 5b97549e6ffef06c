"""Optima from cvxpy for the Huber and logistic losses, each certified by a duality gap."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, expit

from checks.problems import certified, solve


def scale_to_feasible(A: Any, lam: float, theta: np.ndarray) -> np.ndarray:
    """Return `theta` scaled down until ‖Aᵀθ‖∞ ≤ `lam`."""
    return theta / max(1.0, np.abs(A.T @ theta).max() / lam)


def solve_huber_lasso(A: Any, b: np.ndarray, lam: float, delta: float) -> float:
    """Return the optimal value of the Huber lasso. `A` may be sparse."""
    x, theta = cp.Variable(A.shape[1]), cp.Variable(len(b))
    objective = cp.sum(cp.huber(b - A @ x, delta)) / 2 + lam * cp.norm1(x)
    solve(objective, x)
    dual = solve(cp.sum_squares(theta) / 2 - b @ theta, theta, cp.abs(A.T @ theta) <= lam, cp.abs(theta) <= delta)
    dual = scale_to_feasible(A, lam, np.clip(dual, -delta, delta))
    return certified(float(objective.value), dual @ b - dual @ dual / 2)


def solve_sparse_logistic(A: np.ndarray, b: np.ndarray, lam: float, intercept: bool) -> tuple[np.ndarray, float]:
    """Return the optimal coefficients and value of sparse logistic regression, with or without an `intercept`."""
    design = np.column_stack([A, np.ones(len(b))]) if intercept else A
    weights = np.where(np.arange(design.shape[1]) < A.shape[1], lam, 0.0)
    variable = cp.Variable(design.shape[1])
    loss = cp.sum(cp.logistic(-cp.multiply(b, design @ variable)))
    problem = cp.Problem(cp.Minimize(loss + weights @ cp.abs(variable)))
    problem.solve(solver=cp.CLARABEL, max_step_fraction=0.8)  # longer steps can stall near the optimum
    if problem.status != cp.OPTIMAL:
        raise RuntimeError(f"Clarabel ended with status {problem.status}.")

    # Exponential cones leave too few digits for a certificate. Newton's method on the support supplies the rest.
    w = np.array(variable.value)
    w[np.abs(w) < 1e-5] = 0
    support = (w != 0) | (weights == 0)
    for _ in range(3):
        error_probability, columns = expit(-b * (design @ w)), design[:, support]
        gradient = (weights * np.sign(w))[support] - columns.T @ (b * error_probability)
        w[support] -= np.linalg.solve(columns.T * (error_probability * (1 - error_probability)) @ columns, gradient)

    theta = scale_to_feasible(A, lam, b * expit(-b * (design @ w)))
    if intercept and abs(theta.sum()) > 1e-12:
        raise RuntimeError("The dual point does not sum to zero, so it certifies nothing.")
    value = np.logaddexp(0, -b * (design @ w)).sum() + weights @ np.abs(w)
    return w[: A.shape[1]], certified(float(value), np.sum(entr(b * theta) + entr(1 - b * theta)))


def draw_classification_data(rng: np.random.Generator, n: int, p: int) -> dict[str, np.ndarray]:
    """Return `n` uncentred samples of two unequal classes, with `p` features.

    `rng` only permutes one fixed problem and flips the signs of its columns.
    """
    fixed_rng = np.random.default_rng([n, p])
    A = 0.7 * fixed_rng.standard_normal((n, p)) + 0.2
    b = np.where(A[:, 0] - A[:, 1] + fixed_rng.logistic(size=n) > 0.7, 1.0, -1.0)
    rows = rng.permutation(n)
    return {"A": A[rows][:, rng.permutation(p)] * rng.choice([-1, 1], p), "b": b[rows]}
