"""Exercise 1: a sweep over ρ, and two ways to choose from it."""

import numpy as np

from checks.admm.sweeps import PROBLEM, format_column, make_hidden_calls, make_order_variants
from checks.problems import perturb_argument
from proxlab.authoring import Answer, Call, Seeded, points

SWEEP = Call("runs = rho_sweep(X, y, lam, rhos)", **PROBLEM)
FASTEST, BALANCED = Call("rho = fastest_rho(sweep)"), Call("rho = balanced_rho(sweep)")


def make_run(rho: float, iterations: int, r_prim: float, r_dual: float, converged: bool | np.bool_ = True) -> dict:
    """Return a run that ends with `r_prim` and `r_dual`. Earlier entries vary with `rho`, and favour other runs."""
    objective = [float(round(9 + 7 * rho % 5))] * iterations
    return {
        "rho": rho,
        "iterations": iterations,
        "converged": converged,
        "objective": objective,
        "objective_z": objective,
        "r_prim": [float(round(2 + 3 * rho % 7))] * (iterations - 1) + [r_prim],
        "r_dual": [1.5] * (iterations - 1) + [r_dual],
    }


def make_sweep(*runs: tuple) -> list[dict]:
    """Return a sweep with a run for each tuple of `make_run` arguments in `runs`."""
    return [make_run(*run) for run in runs]


# The selected run is never the longest run here, and the residuals are small, so that no guess at convergence matters.
ALL_CONVERGED = [
    make_sweep((4.0, 4, 1e-7, 8e-7), (2.5, 2, 9e-6, 1e-6), (0.5, 3, 6e-5, 2e-5)),
    make_sweep((1.0, 3, 3e-5, 2e-5), (8.0, 4, 1e-6, 1.8e-6), (6.5, 2, 5e-7, 1e-7)),
    make_sweep((9.0, 2, 1e-7, 9e-7), (3.5, 3, 2e-5, 3e-5), (0.25, 4, 1.6e-6, 1e-6)),
    make_sweep((0.75, 2, 1e-5, 7e-5), (12.0, 4, 2e-6, 1e-7), (2.0, 3, 5e-6, 4e-6)),
    make_sweep((2.0, 2, 2e-5, 1e-5), (6.0, 3, 1e-5, 3e-5), (2.0, 4, 5e-5, 1e-5)),  # a repeated ρ, better the first time
    make_sweep((3.0, 2, 2.00002e-5, 1e-5), (0.5, 4, 2e-5, 1e-5), (8.0, 3, 2.00001e-5, 1e-5)),  # nearly a tie
    # The residuals were smaller before the end.
    [
        make_run(1.5, 3, 0, 0) | {"r_prim": [0.1, 1e-6, 9e-6], "r_dual": [0.1, 1e-6, 1e-6]},
        make_run(4.0, 2, 0, 0) | {"r_prim": [1e-7, 2e-6], "r_dual": [0.1, 1e-6]},
    ],
]
TIE = make_sweep((7.0, 4, 9e-6, 1e-6), (5.0, 2, 2e-5, 1e-5), (1.5, 2, 1e-5, 2e-5))
SOME_CONVERGED = [
    make_sweep((1.0, 2, 1e-5, 1e-5, False), (5.0, 4, 9e-5, 1e-5), (2.5, 3, 2e-5, 1e-5)),
    make_sweep((0.5, 3, 0.2, 0.2, False), (7.0, 3, 1.0, 0.5), (2.0, 4, 0.4, 0.01)),
    make_sweep((3.0, 3, 4e-5, 1e-5, np.True_), (9.0, 2, 2e-5, 2e-5, np.False_), (6.0, 4, 1e-5, 8e-5, np.True_)),
    make_sweep((4.0, 500, 3e-5, 1e-5)),
    make_sweep((2.0, 1001, 3e-5, 1e-5)),
]
NONE_CONVERGED = [make_sweep((1.5, 2, 0.3, 0.2, False), (6.0, 3, 1e-5, 1e-5, False)), make_sweep()]
# Rounding can leave residuals this small. A guard against zero that is far smaller still changes no choice.
ZEROS = [
    make_sweep((1.0, 2, 1e-5, 0.0), (2.5, 2, 1e-5, 1e-9), (7.0, 2, 0.0, 1e-5)),
    make_sweep((3.0, 2, 0.0, 1e-5), (0.5, 2, 1e-9, 1e-5)),
    make_sweep((4.0, 2, 1.1e-5, 1e-5), (1.5, 2, 0.0, 0.0), (6.0, 2, 1e-5, 0.0)),
    make_sweep((0.5, 2, 0.1, 0.1, False), (8.0, 2, 2e-5, 0.0)),
    make_sweep((9.0, 2, 1e-17, 0.0), (3.5, 2, 1e-5, 1e-14)),
    make_sweep((2.0, 2, 1e-5, 0.0), (5.0, 2, 3e-5, 1e-5)),
    *(make_sweep((1.0, 2, *small), (3.0, 2, 9e-3, 2e-5)) for small in [(2e-7, 5e-9), (2e-11, 5e-13), (2e-13, 5e-15)]),
]


def make_calls(call: Call, sweeps: list[list[dict]]) -> list[Call]:
    """Return a variant of `call` for each of `sweeps`."""
    return [call.but(sweep=runs) for runs in sweeps]


def draw_sweep(seeded: Seeded) -> list[dict]:
    """Return five random converged runs, and a sixth that is the longest and the least balanced."""
    rng = seeded("sweeps")
    columns = rng.uniform(0.1, 50, 5), rng.permutation(5) + 2, *10 ** rng.uniform(-7, -5, (2, 5))
    return make_sweep(*zip(*(values.tolist() for values in columns), strict=True), (60.0, 8, 9e-5, 1e-8))


@points(3)
def test_histories(answer: Answer, seeded: Seeded) -> None:
    """rho_sweep gives both objectives and both residuals, with one entry for each iteration."""
    answer.expect(SWEEP, format_column("objective", "[0]"))
    quantities = map(format_column, ["objective", "objective_z", "r_prim", "r_dual"])
    answer.expect([SWEEP, *make_hidden_calls(SWEEP, seeded("rho_sweep"))], *quantities, atol=1e-12)


@points(3)
def test_counts(answer: Answer, seeded: Seeded) -> None:
    """rho_sweep gives iterations and converged as admm_lasso reports them."""
    answer.expect(perturb_argument(SWEEP, "lam", seeded), format_column("iterations"), format_column("converged"))


@points(2, needs=test_counts)
def test_order(answer: Answer) -> None:
    """rho_sweep gives one run for each ρ in the order given, whether rhos is unsorted, repeated, an array or empty."""
    answer.expect([SWEEP, *make_order_variants(SWEEP)], format_column("rho"), format_column("iterations"))


@points(2, needs=test_counts)
def test_limit(answer: Answer) -> None:
    """rho_sweep obeys max_iter, which is 500 by default, and keeps the runs that do not converge."""
    at_limit = SWEEP.but(rhos=[0.05, 3.5, 40.0], max_iter=12)  # the second converges in iteration 12
    slow = SWEEP.but(rhos=[600.0])  # it needs 503
    answer.expect([at_limit, slow.but(max_iter=510)], format_column("iterations"), format_column("converged"))
    answer.has_its_defaults(slow, format_column("iterations"))


@points(1, needs=test_counts)
def test_sweep_keeps_its_arguments(answer: Answer) -> None:
    """rho_sweep leaves its arguments as they were."""
    answer.keeps_its_arguments(SWEEP)


@points(0.5)
def test_fastest(answer: Answer) -> None:
    """fastest_rho gives the ρ of the run with the fewest iterations."""
    answer.expect(make_calls(FASTEST, ALL_CONVERGED), "rho")
    answer.expect(FASTEST.but(sweep=TIE), "rho", among=[5.0, 1.5])


@points(2, needs=test_fastest)
def test_fastest_on_hidden_sweep(answer: Answer, seeded: Seeded) -> None:
    """fastest_rho is also right on a random sweep."""
    answer.expect(FASTEST.but(sweep=draw_sweep(seeded)), "rho")


@points(2, needs=test_fastest_on_hidden_sweep)
def test_fastest_converged(answer: Answer) -> None:
    """fastest_rho counts a run exactly when its key converged is true."""
    answer.expect(make_calls(FASTEST, [*SOME_CONVERGED, ZEROS[3]]), "rho")


@points(1, needs=test_fastest_on_hidden_sweep)
def test_fastest_none(answer: Answer) -> None:
    """fastest_rho gives None if no run converged."""
    answer.expect(make_calls(FASTEST, NONE_CONVERGED), "rho")


@points(0.5, needs=test_fastest_on_hidden_sweep)
def test_fastest_keeps_its_argument(answer: Answer) -> None:
    """fastest_rho leaves the sweep as it was."""
    answer.keeps_its_arguments(make_calls(FASTEST, ALL_CONVERGED))


@points(0.5)
def test_balanced(answer: Answer) -> None:
    """balanced_rho gives the ρ of the run with the smallest final imbalance."""
    answer.expect(
        make_calls(BALANCED, ALL_CONVERGED),
        "rho",
        hint="Compare your imbalance with the statement's.",
    )
    answer.expect(BALANCED.but(sweep=TIE), "rho", among=[5.0, 1.5])


@points(2.5, needs=test_balanced)
def test_balanced_on_hidden_sweep(answer: Answer, seeded: Seeded) -> None:
    """balanced_rho is also right on a random sweep."""
    answer.expect(BALANCED.but(sweep=draw_sweep(seeded)), "rho")


@points(1.5, needs=test_balanced_on_hidden_sweep)
def test_balanced_converged(answer: Answer) -> None:
    """balanced_rho counts a run exactly when its key converged is true."""
    answer.expect(make_calls(BALANCED, SOME_CONVERGED), "rho")


@points(1, needs=test_balanced_on_hidden_sweep)
def test_balanced_none(answer: Answer) -> None:
    """balanced_rho gives None if no run converged."""
    answer.expect(make_calls(BALANCED, NONE_CONVERGED), "rho")


@points(2, needs=test_balanced_on_hidden_sweep)
def test_balanced_zeros(answer: Answer) -> None:
    """For balanced_rho, one zero residual is an infinite imbalance, and two are none."""
    answer.expect(
        make_calls(BALANCED, ZEROS), "rho", hint="Look at the cases in which a residual is zero, or merely small."
    )
    answer.expect(BALANCED.but(sweep=make_sweep((5.0, 2, 0.0, 2e-5), (2.0, 2, 3e-5, 0.0))), "rho", among=[5.0, 2.0])


@points(0.5, needs=test_balanced_on_hidden_sweep)
def test_balanced_keeps_its_argument(answer: Answer) -> None:
    """balanced_rho leaves the sweep as it was."""
    answer.keeps_its_arguments(make_calls(BALANCED, ALL_CONVERGED))
