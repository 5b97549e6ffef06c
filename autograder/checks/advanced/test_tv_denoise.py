"""Exercise 4: total-variation denoising."""

import cvxpy as cp
import numpy as np
import pytest

from checks import solvers
from checks.problems import NO_PENALTY, TINY_DATA, TRANSPOSED, certified, perturb_argument, solve
from checks.solvers import CONVERGED, INEXACT, STOPS_EARLY
from proxlab.authoring import Answer, Call, Run, Seeded, points

SHAPES = [(3, 2), (2, 2), (2, 5), (5, 5), (7, 4)]
MATRICES = [Call("D = difference_matrix(m, n)", m=m, n=n) for m, n in SHAPES]
DIFFERENCES = "sparse.csr_matrix(D) @ np.sqrt(np.arange(m * n))"  # of an image whose differences are all distinct

IMAGE = np.array([[4.0, -3.0], [3.5, 1.0], [-2.0, 7.0]])
TINY = Call("X, history = tv_denoise(image, lam)", image=IMAGE, lam=0.9, rho=1.5)
SHORT = TINY.but(n_iter=3)
NON_MONOTONE = TINY.but(rho=0.1, n_iter=4)  # the objective rises in the last iteration
SLOW = TINY.but(rho=20.0, n_iter=60)  # far from converged
STEPS = [*(TINY.but(n_iter=n_iter) for n_iter in (2, 3, 4)), NON_MONOTONE, SHORT.but(image=abs(IMAGE) / 10, lam=0.05)]
EDGE_CASES = [
    SLOW.when("the run is long. Look for something, such as rho, that changes on the way"),
    SHORT.but(image=IMAGE.T.copy()).when("the image is wide. Look for m and n in each other's place"),
    SHORT.but(image=IMAGE @ IMAGE.T).when("a pixel has four neighbours. Look for a slip in DᵀD"),
    TINY.but(image=4 * np.tri(3), lam=0.03, rho=2.0, n_iter=10).when("X leaves the range of the image. Is it clipped"),
    SHORT.but(image=IMAGE.T).when(TRANSPOSED),
    SHORT.but(lam=0.0).when(NO_PENALTY),
    SHORT.but(lam=50.0).when("lam is very large"),
]
OBJECTIVE = "0.5 * np.sum((X - image) ** 2) + lam * sum(abs(np.diff(X, axis=axis)).sum() for axis in (0, 1))"


@pytest.fixture(scope="session")
def hidden_calls(seeded: Seeded) -> list[Call]:
    """Return calls on random images of several shapes and scales."""
    rng = seeded("tv_denoise")
    settings = [(1, 0.2, 0.7), (1, 0.0, 4.0), (255, 40.0, 0.3), (1e-3, 4e-4, 5.0), (1, 0.5, 2.5)]
    return [
        TINY.but(image=scale * rng.standard_normal(shape), lam=lam, rho=rho, n_iter=5)
        for shape, (scale, lam, rho) in zip(SHAPES, settings, strict=True)
    ]


def evaluate_objective(problem: Run | Call, X: np.ndarray) -> float:
    """Return the objective of `problem` at `X`."""
    return 0.5 * np.sum((X - problem.image) ** 2) + problem.lam * sum(abs(np.diff(X, axis=k)).sum() for k in (0, 1))


def compute_objective(run: Run) -> float:
    return evaluate_objective(run, run.X)


def compute_optimal_value(call: Call) -> float:
    """Return the certified optimal value of `call`. The dual solution w also gives the image, b − Dᵀw."""
    pixels = np.eye(call.image.size).reshape(*call.image.shape, -1)
    D, b = np.vstack([np.diff(pixels, axis=k).reshape(-1, call.image.size) for k in (1, 0)]), call.image.ravel()
    w = cp.Variable(len(D))
    x = b - D.T @ solve(cp.sum_squares(b - D.T @ w), w, cp.abs(w) <= call.lam).clip(-call.lam, call.lam)
    return certified(evaluate_objective(call, x.reshape(call.image.shape)), 0.5 * (b @ b - x @ x))


@points(3)
def test_matrix(answer: Answer) -> None:
    """D lists the horizontal differences and then the vertical ones, each row by row."""
    hint = "D has extra rows or too few, or the wrong number of columns. Nothing wraps round the border."
    answer.expect(MATRICES, "np.shape(D)", hint=hint)
    hint = "D takes differences between the wrong pixels. Row by row, pixel (i, j) has the index i * n + j."
    answer.expect(MATRICES, f"np.sort(abs({DIFFERENCES}))", hint=hint)
    hint = "D has the right rows in the wrong order, or with the wrong signs."
    answer.expect(MATRICES, DIFFERENCES, "sparse.csr_matrix(D).toarray()", hint=hint)


@points(0.5, needs=test_matrix)
def test_matrix_is_sparse(answer: Answer) -> None:
    """D is a SciPy sparse matrix or array."""
    answer.expect(MATRICES[0], "sparse.issparse(D)", hint="D is stored densely.")


@points(3)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """X is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(
        answer, perturb_argument(TINY.but(image=abs(IMAGE) / 10, lam=0.05, rho=400.0), "image", seeded)
    )


@points(3.5, needs=test_iterates)
def test_updates(answer: Answer) -> None:
    """X follows the updates (9) from z = u = 0."""
    hint = "The first iterate, in which u plays no part, is already wrong: look at the x-update and at the reshaping."
    answer.expect(TINY.but(n_iter=1), "X", rtol=1e-4, hint=hint)
    hint = "The first iterate is right and the next ones are not: look at z and u, and at what else is carried over."
    answer.expect(STEPS, "X", rtol=1e-4, hint=hint)


@points(1.5, needs=test_updates)
def test_other_images(answer: Answer, hidden_calls: list[Call]) -> None:
    """X follows (9) to rounding error, in long runs, and for other shapes, layouts and scales."""
    answer.expect(EDGE_CASES, "X", rtol=1e-4)
    answer.expect(STEPS + [call.but() for call in EDGE_CASES] + hidden_calls, "X", rtol=1e-8, atol=1e-10, hint=INEXACT)
    answer.expect(SHORT.but(image=IMAGE / 1e8, lam=9e-9).when(TINY_DATA), "X", atol=1e-10)


@points(1, needs=test_iterates)
def test_optimum(answer: Answer) -> None:
    """A long run reaches the optimum of (8) that cvxpy finds."""
    long_run, optimal_value = TINY.but(n_iter=200), compute_optimal_value(TINY)
    answer.expect(long_run, OBJECTIVE, at_most=CONVERGED * optimal_value)
    answer.plot("Gap to the cvxpy optimum", long_run, lambda run: np.subtract(run.history, optimal_value))


@points(2, needs=test_iterates)
def test_history(answer: Answer, hidden_calls: list[Call]) -> None:
    """history holds the objective (8) at X after each iteration."""
    solvers.expect_history(answer, [TINY.but(n_iter=1), *STEPS, *EDGE_CASES, *hidden_calls], compute_objective)
    solvers.expect_every_entry(answer, TINY.but(n_iter=4), compute_objective)


@points(0.8, needs=test_iterates)
def test_length(answer: Answer) -> None:
    """history has n_iter values, also once X has converged."""
    answer.expect([SHORT, SHORT.but(lam=0.0), TINY.but(n_iter=200)], "len(history)", hint=STOPS_EARLY)


@points(0.6, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are rho=2.0 and n_iter=60."""
    answer.has_its_defaults([SHORT.without("rho"), SLOW.without("n_iter")], "X")


@points(0.6, needs=test_iterates)
def test_keeps_its_argument(answer: Answer) -> None:
    """The image is left as it was."""
    answer.keeps_its_arguments(SHORT)


@points(1.5, needs=test_iterates)
def test_stays_sparse(answer: Answer, seeded: Seeded) -> None:
    """The matrices stay sparse, so an image the size of the lesson's is no trouble."""
    large = TINY.but(image=seeded("tv_denoise, large").random((96, 128)), lam=0.1, n_iter=2)
    condition = "the image is large. Look for a matrix that is stored densely, or an inverse"
    answer.expect(large.when(condition), "np.size(X)")
