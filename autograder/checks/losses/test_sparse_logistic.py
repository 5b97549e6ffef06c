"""Exercise 2: sparse logistic regression with a free intercept, as an estimator."""

import numpy as np
from scipy.special import expit

from checks.losses.optima import draw_classification_data, solve_sparse_logistic
from checks.problems import data, perturb_argument
from proxlab.authoring import Answer, Call, Run, Seeded, points

FIT_CODE = "model.fit(A, b); x, c = np.ravel(model.coef_), np.sum(model.intercept_)"
DATA = data(
    [[1, 0.5], [2, -1], [-1, 1], [0.5, 2], [0, -1.5], [1.5, 1], [-0.5, 0], [1, -1]], [1, 1, -1, -1, -1, -1, -1, -1]
)
TINY = Call(f"model = SparseLogistic(lam); {FIT_CODE}", **DATA, lam=0.2)
SHORT = TINY.but(lam=0.02, n_iter=6)
# Its solver takes a number of steps of its own, whatever n_iter is, and they are k times shorter.
CUSTOM_SOLVER = Call(
    "model = SparseLogistic(lam, lambda grad, prox, x0, L, n_iter: proximal_gradient(grad, prox, x0, k * L, steps)); "
    + FIT_CODE,
    **SHORT.arguments,
    steps=1,
    k=1,
)
# The last two rows have scores in the thousands.
NEW_SAMPLES = np.array([[3, -2], [0, 0], [-1, 2], [1, -0.5], [1.5, -0.5], [2, -0.5], [-20000, 20000], [20000, -20000]])
PREDICTION = Call(
    f"model = SparseLogistic(lam); {FIT_CODE}; "
    "x, c, proba, predicted = x, c, model.predict_proba(new), model.predict(new)",
    **SHORT.arguments | {"b": 5 + 2 * TINY.b, "n_iter": 30},
    new=NEW_SAMPLES,
)


def expect_optimum(answer: Answer, call: Call, hint: str) -> None:
    """Expect the fit of `call` to reach the optimal value, with `hint` on failure."""
    optimal_value = solve_sparse_logistic(call.A, call.b, call.lam, intercept=True)[1]
    answer.expect(call, "logistic_objective(A, b, lam, x, c)", at_most=(1 + 1e-5) * optimal_value, hint=hint)


def compute_scores(run: Run) -> np.ndarray:
    """Return the linear scores of the new samples under the model of `run`."""
    return run.new @ run.x + run.c


@points(3)
def test_uses_the_solver(answer: Answer, seeded: Seeded) -> None:
    """The fit comes from self.solver."""
    hint = "A solver that takes three steps gives the same fit. Hand the problem to self.solver, and keep its result."
    answer.expect(
        perturb_argument(CUSTOM_SOLVER, "lam", seeded),
        "x",
        differs_from=lambda run: run.but(steps=3).x,
        rtol=1e-4,
        hint=hint,
    )


@points(9, needs=test_uses_the_solver)
def test_reaches_the_optimum(answer: Answer, seeded: Seeded) -> None:
    """coef_ and intercept_ minimise (6)."""
    hint = (
        "The fit is not the minimiser of (6). Look at the gradient, at what prox does to the intercept, and at L. "
        "If you centre or scale A, convert coef_ and intercept_ back."
    )
    for call in [TINY, TINY.but(**draw_classification_data(seeded("sparse_logistic"), 30, 5), lam=0.1)]:
        expect_optimum(answer, call, hint)


@points(3, needs=test_uses_the_solver)
def test_has_a_valid_step(answer: Answer) -> None:
    """L is valid whether the columns of A are small or large."""
    hint = "The fit is wrong when A is very small or large. L must hold for the gradient in x and c together."
    expect_optimum(answer, TINY.but(A=TINY.A / 100, n_iter=300), hint)
    # At the optimum the intercept is zero and the margins are small, so the curvature is close to its bound.
    expect_optimum(answer, TINY.but(**data([[40], [-40]] * 3, [1, -1, 1, -1, -1, 1]), lam=2.0, n_iter=300), hint)


@points(1, needs=test_uses_the_solver)
def test_any_step(answer: Answer) -> None:
    """prox serves whatever step the solver takes."""
    hint = "From zero, half the step should give half the x. Look at how prox uses its second argument."
    answer.expect(CUSTOM_SOLVER.but(k=2), "x", equals=lambda run: run.but(k=1).x / 2, hint=hint)


@points(3, needs=test_uses_the_solver)
def test_takes_any_two_labels(answer: Answer) -> None:
    """The larger label plays the part of +1, and classes_ holds both in order."""
    hint = "The fit changes when the labels −1 and +1 are renamed. Turn the labels into −1 and +1 first."
    for labels in [(TINY.b + 1) / 2, 5 + 2 * TINY.b]:
        answer.expect(SHORT.but(b=labels), "x", equals=lambda run: run.but(b=TINY.b).x, hint=hint)
    classes_call = Call("model = SparseLogistic(lam); model.fit(A, b); classes = model.classes_", **SHORT.arguments)
    answer.expect(
        classes_call.but(b=5 + 2 * TINY.b), "classes", hint="classes_ holds the two labels, the smaller first."
    )


@points(2.5)
def test_probabilities(answer: Answer) -> None:
    """predict_proba gives the probabilities of both classes under the fitted model."""
    hint = "In predict_proba, look at the intercept, at the order of the columns, and at very large scores."
    answer.expect(PREDICTION, "proba", equals=lambda run: expit(np.outer(compute_scores(run), [-1, 1])), hint=hint)


@points(1.5)
def test_predictions(answer: Answer) -> None:
    """predict gives the more probable of the two labels."""
    hint = "predict should return entries of classes_: the larger where the score, with its intercept, is positive."
    answer.expect(PREDICTION, "predicted", equals=lambda run: np.where(compute_scores(run) > 0, 7, 3), hint=hint)


@points(2, needs=test_uses_the_solver)
def test_conventions(answer: Answer) -> None:
    """fit returns self, and gives the solver zeros for x0, and n_iter."""
    fit_call = Call("model = SparseLogistic(lam); is_self = model.fit(A, b) is model", **SHORT.arguments)
    answer.expect(fit_call, "is_self", hint="fit should end with `return self`.")
    answer.expect(CUSTOM_SOLVER.but(steps=0), "np.append(x, c)", atol=1e-12, hint="The solver should start from zeros.")
    hint = "n_iter=2 gives the same fit. Pass self.n_iter to the solver."
    answer.expect(SHORT, "x", differs_from=lambda run: run.but(n_iter=2).x, hint=hint)


@points(3, needs=test_uses_the_solver)
def test_keeps_its_arguments(answer: Answer) -> None:
    """A and the labels stay unmodified."""
    answer.keeps_its_arguments(SHORT)
