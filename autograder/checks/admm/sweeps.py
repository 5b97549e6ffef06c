"""The calls that rho_sweep and collinear_study share. sweeps.toml lists the mistakes that they share."""

import numpy as np

from proxlab.authoring import Call

# Runs are short on this problem, whose solution has a positive, a zero and a negative entry.
X = np.array([[1.0, 1.0, 1.0], [2.0, -2.0, -2.0], [1.0, 0.0, 2.0], [-2.0, 1.0, 2.0]])
Y = np.array([1.0, 3.0, -2.0, -4.0])
PROBLEM = {"X": X, "y": Y, "lam": 1.5, "rhos": [2.0, 3.5, 6.00005]}  # ascending, distinct, and all converge


def format_column(key: str, entry: str = "") -> str:
    """Return the expression that lists `key` of every run, each followed by the subscript `entry`."""
    return f"[run['{key}']{entry} for run in runs]"


def make_order_variants(call: Call) -> list[Call]:
    """Return variants of `call` whose rhos is unsorted, an integer array, or empty."""
    return [
        call.but(rhos=[6.0, 2.0, 3.5, 2.0]).when("rhos is unsorted, and has a value twice"),
        call.but(rhos=np.array([4, 3])).when("rhos is an array of integers"),
        call.but(rhos=[]).when("rhos is empty"),
    ]


def make_hidden_calls(call: Call, rng: np.random.Generator) -> list[Call]:
    """Return variants of `call` on problems from `rng`: a tall one, and a wide one with λ above λ_max."""
    calls = []
    for n, p, lam_ratio in [(16, 5, 0.2), (4, 7, 1.5)]:
        A, b = rng.standard_normal((n, p)), rng.standard_normal(n)
        calls.append(call.but(X=A, y=b, lam=lam_ratio * np.abs(A.T @ b).max(), rhos=[rng.uniform(8, 12)]))
    return calls
