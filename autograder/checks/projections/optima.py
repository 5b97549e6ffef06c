"""Minimisers from cvxpy, each certified by a duality gap that is computed without it."""

import cvxpy as cp
import numpy as np

from checks.problems import certified, solve


def solve_capped_projection(v: np.ndarray, cap: float, total: float = 1) -> np.ndarray:
    """Return the point nearest to `v` in {0 ≤ x ≤ `cap`, Σx = `total`}."""
    variable = cp.Variable(v.size)
    x = solve(cp.sum_squares(variable - v) / 2, variable, variable >= 0, variable <= cap, cp.sum(variable) == total)
    vertex = np.clip(total - cap * np.arange(v.size), 0, cap)  # the linear oracle fills the best entries first
    value, gap = np.sum((x - v) ** 2) / 2, np.sort(v - x)[::-1] @ vertex - (v - x) @ x
    certified(value, value - gap)
    return x


def solve_largest_prox(v: np.ndarray, gamma: float, k: int) -> np.ndarray:
    """Return the prox at `v` of `gamma` times the sum of the `k` largest entries, from its definition."""
    variable = cp.Variable(v.size)
    u = solve(gamma * cp.sum_largest(variable, k) + cp.sum_squares(variable - v) / 2, variable)
    y = solve_capped_projection(v, gamma, gamma * k)
    shift = v @ v / 2 + gamma * np.abs(v).sum()  # makes both values positive
    certified(shift + gamma * np.sort(u)[-k:].sum() + np.sum((u - v) ** 2) / 2, shift + y @ v - y @ y / 2)
    return u


def solve_l1_ball(A: np.ndarray, b: np.ndarray, radius: float) -> float:
    """Return the minimum of ½‖Ax − b‖² subject to ‖x‖₁ ≤ `radius`."""
    variable = cp.Variable(A.shape[1])
    residual = b - A @ solve(cp.sum_squares(A @ variable - b) / 2, variable, cp.norm1(variable) <= radius)
    value = residual @ residual / 2
    return certified(value, residual @ b - value - radius * np.abs(A.T @ residual).max())


def solve_completion(B: np.ndarray, W: np.ndarray, lam: float) -> float:
    """Return the minimum of ½ΣW(X − B)² + `lam`·‖X‖_*."""
    variable = cp.Variable(B.shape)
    loss = cp.sum_squares(cp.multiply(np.sqrt(W), variable - B)) / 2
    X = solve(loss + lam * cp.normNuc(variable), variable)
    residual = (B - X) * min(1, lam / np.linalg.norm(W * (B - X), 2))  # W * residual is dual feasible
    value = np.sum(W * (X - B) ** 2) / 2 + lam * np.linalg.norm(X, "nuc")
    return certified(value, np.sum(W * residual * (B - residual / 2)))
