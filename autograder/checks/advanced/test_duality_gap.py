"""Exercise 1: a certified path for the elastic net."""

import numpy as np

from checks.problems import TINY_DATA, data, draw, elastic_net, optimum, perturb_argument
from proxlab.authoring import Answer, Call, Run, Seeded, points

ROUNDING_TOLERANCE = 1e-10  # times ‖b‖²: the error that cancellation may leave in a gap
PROBLEM = data([[2, 1], [1, 1.5], [0, 0.5]], [-5, 1, 2])
# One entry of Aᵀr is below −lam1, and the other above lam1.
GAP = Call("gap = duality_gap(A, b, lam1, lam2, x)", **PROBLEM, lam1=0.7, lam2=0.3, x=np.array([-1.513, 0.437]))
PATH = Call(
    "xs, gaps, rounds = elastic_net_path(A, b, lams, lam2)", **PROBLEM, lams=[0.5], lam2=0.03, tol=1e-9, max_rounds=1
)
CAPPED = PATH.but(lams=[0.25, 1.0, 0.5], max_rounds=2)
UNCAPPED = PATH.but(lams=[10, 1, 1, 2, 10], tol=0.002, max_rounds=20)  # 10 is above λ_max
SLOW = PATH.but(**data(np.diag([2.1, 0.001]), [5, 90]), lams=[0.005], lam2=1e-6)


def compute_student_gaps(run: Run) -> list[float]:
    """Return the duality gap at each x that the student's `run` returned."""
    gaps = []
    for lam1, x in zip(run.lams, run.xs, strict=True):
        r = run.b - run.A @ x
        excess = np.maximum(np.abs(run.A.T @ r) - lam1, 0)
        bound = r @ run.b - r @ r / 2 - excess @ excess / (2 * run.lam2)
        gaps.append(elastic_net(run.A, run.b, lam1, run.lam2, x) - bound)
    return gaps


@points(2.5)
def test_gap_for_a_large_lam1(answer: Answer, seeded: Seeded) -> None:
    """Where no entry of Aᵀr exceeds lam1 in size, duality_gap is G(x) − d(r)."""
    hint = "The minimum over x is zero here. Look at G(x), at r, and at the terms that d(θ) shares with the lasso's."
    calls = [GAP.but(lam1=12.3), GAP.but(lam1=25.7, lam2=1.7, x=np.array([0.513, -1.037]))]
    answer.expect([perturb_argument(call, "x", seeded) for call in calls], "gap", hint=hint)


@points(5, needs=test_gap_for_a_large_lam1)
def test_gap(answer: Answer, seeded: Seeded) -> None:
    """Elsewhere, d(r) includes the minimum over x, and the gap vanishes at the optimum that cvxpy finds."""
    wide = draw(seeded("duality_gap"), 6, 13, (1, 4), 0.2)
    hidden_call = GAP.but(A=wide["A"], b=wide["b"], lam1=wide["lam"], lam2=2.5, x=wide["A"][0] / 7)
    hint = "Some entries of Aᵀr exceed lam1 in size here. Look at the minimum over x, one entry at a time."
    answer.expect([GAP, GAP.but(lam1=3.1, lam2=1.7, x=np.array([0.0, 0.437])), hidden_call], "gap", hint=hint)
    at_optimum = GAP.but(x=optimum(GAP.A, GAP.b, GAP.lam1, GAP.lam2)[0])
    answer.expect(at_optimum.when("x is optimal"), "gap", equals=0, atol=1e-7)


@points(1, needs=test_gap)
def test_gap_in_other_units(answer: Answer) -> None:
    """duality_gap is right for tiny data too."""
    tiny_data = GAP.but(b=GAP.b / 1e8, lam1=7e-9, x=np.array([-1.5e-8, 4e-9])).when(TINY_DATA)
    answer.expect(tiny_data, "gap", rtol=1e-3)  # the notebook allows an epsilon against division by zero


@points(0.5, needs=test_gap_for_a_large_lam1)
def test_gap_keeps_its_arguments(answer: Answer) -> None:
    """duality_gap leaves A, b and x unmodified."""
    answer.keeps_its_arguments(GAP)


@points(1.5)
def test_path_takes_rounds(answer: Answer, seeded: Seeded) -> None:
    """xs is the result of rounds: more rounds move it further."""
    hint = "Either max_rounds is ignored, or x does not come from your own iterations."
    answer.expect(
        perturb_argument(SLOW.but(max_rounds=3), "b", seeded),
        "xs",
        differs_from=lambda run: run.but(max_rounds=1).xs,
        hint=hint,
    )


@points(3, needs=test_path_takes_rounds)
def test_path_iterates(answer: Answer, seeded: Seeded) -> None:
    """A round is 10 more iterations of (2), and each value starts afresh from the last x."""
    answer.expect(PATH, "xs", hint="The first round is already wrong: look at L, at the prox and at the momentum.")
    hint = "One round is right, and the next is not: look at what is kept from round to round."
    answer.expect([PATH.but(max_rounds=2), SLOW.but(max_rounds=3)], "xs", hint=hint)
    wide = draw(seeded("duality_gap path"), 6, 13, (0.3, 30), 0.05)
    hidden_call = CAPPED.but(A=wide["A"], b=wide["b"], lams=[2 * wide["lam"], wide["lam"]], lam2=0.4)
    answer.expect([CAPPED, hidden_call], "xs", hint="The first value is right: look at how each later one starts.")


@points(1.5, needs=test_path_iterates)
def test_path_stops(answer: Answer) -> None:
    """A value takes rounds only while its gap is above tol, and at most max_rounds of them."""
    hint = "The iterates are right. Look at when the gap is tested, at which point, and at what is counted."
    answer.expect([CAPPED, UNCAPPED], "rounds", "xs", hint=hint)
    answer.expect(PATH.but(b=PATH.b / 1e8, lams=[5e-9], tol=1e-19, max_rounds=20).when(TINY_DATA), "rounds")


@points(1, needs=test_path_takes_rounds)
def test_path_reaches_the_optima(answer: Answer) -> None:
    """Given enough rounds, each row of xs is within tol of the optimal value that cvxpy finds."""
    for row, lam1 in enumerate(UNCAPPED.lams):
        objective = f"lasso_objective(A, b, lams[{row}], xs[{row}]) + lam2 / 2 * np.sum(np.square(xs[{row}]))"
        answer.expect(
            UNCAPPED, objective, at_most=optimum(UNCAPPED.A, UNCAPPED.b, lam1, UNCAPPED.lam2)[1] + UNCAPPED.tol
        )


@points(1, needs=test_path_takes_rounds)
def test_path_gaps(answer: Answer) -> None:
    """Each item of gaps is the gap at the x that is returned with it."""
    answer.expect(
        [PATH, CAPPED, UNCAPPED], "gaps", equals=compute_student_gaps, atol=ROUNDING_TOLERANCE * PATH.b @ PATH.b
    )


@points(0.5, needs=test_path_takes_rounds)
def test_defaults(answer: Answer) -> None:
    """The defaults are tol=1e-6 and max_rounds=100."""
    answer.has_its_defaults([CAPPED.but(max_rounds=20).without("tol"), SLOW.without("max_rounds")], "rounds")


@points(0.5, needs=test_path_takes_rounds)
def test_path_keeps_its_arguments(answer: Answer) -> None:
    """elastic_net_path leaves A, b and lams unmodified, and lams may be an array."""
    answer.keeps_its_arguments(PATH.but(lams=np.array([0.5, 10.0, 1.0])))
