"""Exercise 5: consensus ADMM."""

import numpy as np
import pytest

from checks import solvers
from checks.problems import NO_PENALTY, TINY_DATA, optimum, perturb_argument
from checks.solvers import CONVERGED, INEXACT, STOPS_EARLY
from proxlab.authoring import Answer, Call, Run, Seeded, points


def split_blocks(A: np.ndarray, b: np.ndarray, row_counts: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split `A` and `b` into consecutive blocks with `row_counts` rows."""
    boundaries = np.cumsum(row_counts)[:-1]
    return list(zip(np.split(A, boundaries), np.split(b, boundaries), strict=True))


A = np.array([[2.0, -1.0], [1.0, 1.0], [0.0, 2.0], [1.0, 0.0], [-1.0, 1.0], [1.0, 2.0]])
B = np.array([6.0, 1.0, -3.0, 2.0, -1.0, 2.5])
TINY = Call("z, history = consensus_admm(blocks, lam)", blocks=split_blocks(A, B, [1, 2, 3]), lam=1.4, rho=1.7)
SHORT = TINY.but(n_iter=3)
SLOW = TINY.but(rho=60.0, n_iter=60)  # far from converged
STEPS = [
    *(TINY.but(n_iter=n_iter) for n_iter in (2, 3, 4)),
    TINY.but(rho=0.2, n_iter=5),  # the objective rises in the last iteration
    SHORT.but(blocks=split_blocks(A[::-1].copy(), B, [3, 2, 1])),
]
EDGE_CASES = [
    SLOW.when("the run is long. Look for something, such as rho, that changes on the way"),
    TINY.but(lam=12.0, rho=0.5, n_iter=12).when("z waits at zero for some iterations. Look for an early stop"),
    SHORT.but(blocks=split_blocks(A, B, [6])).when("there is just one block"),
    SHORT.but(blocks=split_blocks(A, B, [2, 2, 2])).when(
        "blocks have the same shape. Look for something stored by shape"
    ),
    SHORT.but(blocks=split_blocks(A, B, [1, 1, 2, 1, 1])).when(
        "there are more than three blocks. Look for a fixed count"
    ),
    SHORT.but(blocks=split_blocks(A.reshape(4, 3), B[:4], [2, 2])).when(
        "a block has several rows and even more columns"
    ),
    SHORT.but(blocks=[*TINY.blocks, (np.array([[1.0, 2.0], [2.0, 4.0]]), B[:2])]).when("a block is rank-deficient"),
    SHORT.but(blocks=[*TINY.blocks, (np.zeros((1, 2)), B[:1])]).when("a block is zero. It still counts, also in N"),
    SHORT.but(lam=0.0).when(NO_PENALTY),
    SHORT.but(lam=50.0).when("lam is so large that zero is optimal"),
]
OBJECTIVE = "sum(lasso_objective(A, b, 0, z) for A, b in blocks) + lam * np.abs(z).sum()"


@pytest.fixture(scope="session")
def hidden_calls(seeded: Seeded) -> list[Call]:
    """Return calls on random blocks of several shapes and scales."""
    rng, calls = seeded("consensus_admm"), []
    for row_counts, p, lam_ratio, rho, scale in [
        ([9], 4, 0.1, 2.5, 1),
        ([2, 1, 5, 3, 1], 14, 0.03, 0.8, 1),
        ([6, 6], 6, 0, 0.3, 1),
        ([12, 2], 7, 0.02, 30.0, 10),
        ([3, 4], 1, 0.1, 4.0, 1),
    ]:
        matrix, b = scale * rng.standard_normal((sum(row_counts), p)), rng.standard_normal(sum(row_counts))
        calls.append(
            TINY.but(
                blocks=split_blocks(matrix, b, row_counts), lam=lam_ratio * abs(matrix.T @ b).max(), rho=rho, n_iter=5
            )
        )
    return calls


def compute_objective(run: Run) -> float:
    return sum(0.5 * np.sum((matrix @ run.z - b) ** 2) for matrix, b in run.blocks) + run.lam * np.abs(run.z).sum()


@points(4)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """z is the result of n_iter iterations: more iterations move it further."""
    diagonal = solvers.DIAGONAL
    solvers.expect_progress(
        answer,
        perturb_argument(TINY.but(blocks=split_blocks(diagonal["A"], diagonal["b"], [1, 2]), lam=0.005), "lam", seeded),
    )


@points(5, needs=test_iterates)
def test_updates(answer: Answer) -> None:
    """z follows the updates (10) from z = 0 and every u = 0."""
    hint = "The first iterate, in which u plays no part, is already wrong: look at the x-update and the z-update."
    answer.expect(TINY.but(n_iter=1), "z", rtol=1e-4, hint=hint)
    hint = "The first iterate is right and the next ones are not: look at what is carried from one to the next."
    answer.expect(STEPS, "z", rtol=1e-4, hint=hint)


@points(3, needs=test_updates)
def test_other_blocks(answer: Answer, hidden_calls: list[Call]) -> None:
    """z follows (10) to rounding error, for one block or many, tall, wide or zero, and for any lam and rho."""
    answer.expect(EDGE_CASES, "z", rtol=1e-4)
    answer.expect(STEPS + [call.but() for call in EDGE_CASES] + hidden_calls, "z", rtol=1e-8, atol=1e-10, hint=INEXACT)
    answer.expect(SHORT.but(blocks=[(A, B / 1e8)], lam=1.4e-8).when(TINY_DATA), "z", atol=1e-10)


@points(2, needs=test_iterates)
def test_optimum(answer: Answer) -> None:
    """A long run reaches the optimum that cvxpy finds on the pooled data."""
    long_run, optimal_value = TINY.but(n_iter=200), optimum(A, B, TINY.lam)[1]
    answer.expect(long_run, OBJECTIVE, at_most=CONVERGED * optimal_value)
    answer.plot("Gap to the cvxpy optimum", long_run, lambda run: np.subtract(run.history, optimal_value))


@points(3, needs=test_iterates)
def test_history(answer: Answer, hidden_calls: list[Call]) -> None:
    """history holds the objective of the whole data at z after each iteration."""
    solvers.expect_history(answer, [TINY.but(n_iter=1), *STEPS, *EDGE_CASES, *hidden_calls], compute_objective)
    solvers.expect_every_entry(answer, TINY.but(n_iter=4), compute_objective)


@points(1, needs=test_iterates)
def test_length(answer: Answer) -> None:
    """history has n_iter values, also once z has converged."""
    answer.expect([SHORT, SHORT.but(lam=50.0), TINY.but(n_iter=200)], "len(history)", hint=STOPS_EARLY)


@points(1, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are rho=1.0 and n_iter=200."""
    answer.has_its_defaults([SHORT.without("rho"), SLOW.without("n_iter")], "z")


@points(1, needs=test_iterates)
def test_keeps_its_argument(answer: Answer) -> None:
    """The blocks are left as they were."""
    answer.keeps_its_arguments(SHORT)
