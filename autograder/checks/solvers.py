"""Expectations for any solver that returns (x, history). solvers.toml lists the shared mistakes."""

from collections.abc import Callable, Iterable

import numpy as np

from checks.problems import data, elastic_net
from proxlab.authoring import Answer, Call, Run

Objective = Callable[[Run], float]
CONVERGED = 1 + 2e-6  # times the optimal value
LESSON_STEP_TOLERANCE = 1e-8
FIRST_STEP = "The first iterate is already wrong: look at the start, the gradient, L and the prox."
INEXACT = (
    "The iterates are nearly right, but not to rounding error. Look for an estimate, an iterative solver, a small "
    "number added for safety, rounding, or single precision."
)
STOPS_EARLY = "history should have one value for each iteration. Look at where the loop ends, and where it records."

# A library's coordinate descent solves this in one sweep, and a gradient method takes thousands of steps.
DIAGONAL = data(np.diag([2.1, 1.3, 0.01]), [5, -8, 9])
# Each step is a little above the lesson's tolerance and gains under 1e-10, yet the optimum is far away.
CREEPING = data([[150, 0], [0, 0.01], [0, 0]], [0, 0.2, 0.6])
# x is large after a few steps. Each later one is under a millionth of it, yet the optimum is far away.
DRIFTING = data([[1, 1], [0, 0.001]], [200, 0.15])


def lasso(run: Run) -> float:
    """Return the lasso objective at the x of `run`."""
    return elastic_net(run.A, run.b, run.lam, 0, run.x)


def expect_progress(answer: Answer, call: Call) -> None:
    """Expect the result of `call` to depend on n_iter, which rejects constants, library calls and closed forms."""
    result_name = call.results[0]
    hint = (
        "n_iter=2 gives the same. Either the loop ignores n_iter, or the result does not come from your own iterations."
    )
    answer.expect(
        call.but(n_iter=4), result_name, differs_from=lambda run: getattr(run.but(n_iter=2), result_name), hint=hint
    )


def expect_history(answer: Answer, calls: Iterable[Call], objective: Objective) -> None:
    """Expect the history of each of `calls` to end with `objective`.

    It is evaluated at the student's iterates, so that an error in the steps is not deducted twice.
    """
    hint = "In history, look at each term of the objective, and at the point at which it is taken."
    for call in calls:
        answer.expect(call, "history[-1]", equals=objective, hint=hint)


def expect_every_entry(answer: Answer, call: Call, objective: Objective) -> None:
    """Expect each entry of the history of `call` to equal `objective` at the student's iterate."""

    def compute_objectives(run: Run) -> list[float]:
        if len(run.history) != run.n_iter:  # the length has a check of its own
            return run.history
        return [objective(run.but(n_iter=k)) for k in range(1, run.n_iter + 1)]

    answer.expect(call, "history", equals=compute_objectives)


def expect_full_history(answer: Answer, calls: list[Call], graded: bool = True) -> None:
    """Expect n_iter values in the history of each of `calls`, on which no right answer has converged."""
    hint = "history has an extra entry. Its first value belongs after the first iteration, and not at the start."
    answer.expect(calls[0], "len(history)", differs_from=calls[0].n_iter + 1, hint=hint, graded=False)
    for call in calls:
        answer.expect(call, "len(history)", equals=call.n_iter, hint=STOPS_EARLY, graded=graded)


def expect_to_stop_only_when_converged(answer: Answer, call: Call, objective: Objective, optimal_value: float) -> None:
    """Expect `call` to run n_iter iterations, unless its step is negligible or `objective` reached `optimal_value`."""

    def get_expected_iterations(run: Run) -> int:
        iteration_count = len(run.history)
        if not 0 < iteration_count < run.n_iter:
            return run.n_iter
        previous_x = run.but(n_iter=iteration_count - 1).x if iteration_count > 1 else 0 * run.x
        step = np.abs(run.x - previous_x).max()
        has_moved = (
            step > 0 or iteration_count > 1 and run.history[-1] == run.history[-2]
        )  # or x is not the last iterate
        is_below_tolerance = has_moved and step < LESSON_STEP_TOLERANCE * (1 + np.abs(previous_x).max())
        return iteration_count if is_below_tolerance or objective(run) <= CONVERGED * optimal_value else run.n_iter

    answer.expect(call, "len(history)", equals=get_expected_iterations, hint=STOPS_EARLY)
