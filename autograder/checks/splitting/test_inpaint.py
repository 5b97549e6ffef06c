"""Exercise 2: the adjoint of the gradient, and inpainting by Chambolle–Pock."""

import numpy as np

from checks import solvers
from checks.problems import perturb_argument
from checks.splitting import optima
from proxlab.authoring import Answer, Call, Seeded, points

FIELD = np.array([[[1.5, -2, 4], [0.5, 3, -1], [2, 7, -3]], [[-1, 2.5, 6], [4, 0.5, 1], [-2, 5, 8]]])
ADJOINT = Call("X = gradient_adjoint(P)", P=FIELD)
INTERIOR = ADJOINT.but(P=FIELD * [[[1], [1], [0]]] * [[[1, 1, 0]]])  # zero in the last row and the last column

KNOWN = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [1, 0, 0, 1]], bool)
IMAGE = np.array([[0.9, 0.3, 0.1, -0.4], [0.6, 1.6, 0.5, 0.2], [0.2, 0.7, 0.8, 1.3]])
TINY = Call("x = inpaint(image, known)", image=IMAGE * KNOWN, known=KNOWN, tau=0.2)
FIRST_STEPS = [TINY.but(n_iter=n_iter) for n_iter in (2, 3, 4, 9)]


@points(2.5)
def test_adjoint_inside(answer: Answer, seeded: Seeded) -> None:
    """gradient_adjoint is right for a P that is zero in its last row and its last column."""
    hint = "Each difference gives its entry of P to one pixel, and takes it from another. Look at which, on each axis."
    answer.expect(perturb_argument(INTERIOR, "P", seeded), "X", hint=hint)


@points(3, needs=test_adjoint_inside)
def test_adjoint(answer: Answer, seeded: Seeded) -> None:
    """⟨∇X, P⟩ = ⟨X, gradient_adjoint(P)⟩ for all X and P, and P stays unmodified."""
    rng = seeded("gradient_adjoint")
    hint = "Look at the border, and at images that are not square."
    for call in [ADJOINT, *(ADJOINT.but(P=rng.standard_normal((2, *shape))) for shape in [(2, 5), (6, 4)])]:
        answer.expect(call, "X", equals=optima.compute_adjoint(call.P), hint=hint)
    answer.keeps_its_arguments(ADJOINT)


@points(4)
def test_iterates(answer: Answer, seeded: Seeded) -> None:
    """x is the result of n_iter iterations: more iterations move it further."""
    solvers.expect_progress(answer, perturb_argument(TINY, "image", seeded))


@points(3, needs=test_iterates)
def test_is_feasible(answer: Answer) -> None:
    """x equals the image at the known pixels, however few iterations are taken."""
    hint = "The prox of f must put the known pixels back in every iteration."
    answer.expect(FIRST_STEPS, "x[known]", equals=IMAGE[KNOWN], hint=hint)


@points(6, needs=test_iterates)
def test_steps(answer: Answer, seeded: Seeded) -> None:
    """The iterates are those of (9), with extrapolation and σ = 1/(8τ), from the stated start."""
    rng = seeded("inpaint")
    known = rng.permutation(30).reshape(6, 5) < 12
    calls = [
        *FIRST_STEPS,
        TINY.but(tau=0.03, n_iter=4),
        TINY.but(image=known * rng.normal(0, 2, (6, 5)), known=known, tau=0.5, n_iter=12),
        TINY.but(image=IMAGE, n_iter=3).when("the unknown pixels of image are not zero"),
    ]
    answer.expect(calls, "x", hint="Compare your loop with (9): look at σ, at the extrapolation and at the prox of g*.")


@points(2, needs=test_steps)
def test_reaches_the_optimum(answer: Answer) -> None:
    """Given enough iterations, x has the least total variation that cvxpy finds."""
    answer.expect(TINY, "total_variation(x)", equals=optima.solve_inpainting(TINY), rtol=1e-4)


@points(1, needs=test_iterates)
def test_defaults(answer: Answer) -> None:
    """The defaults are tau=0.1 and n_iter=200."""
    answer.has_its_defaults([TINY.but(n_iter=4).without("tau"), TINY.but(tau=0.001)], "x")


@points(1, needs=test_iterates)
def test_keeps_its_arguments(answer: Answer) -> None:
    """image and known stay unmodified."""
    answer.keeps_its_arguments(FIRST_STEPS)
