"""Exercise 4: a certified solution of the Huber lasso, within a budget of products."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import huber

from checks.losses.optima import solve_huber_lasso
from proxlab.authoring import Answer, Call, Function, Seeded, points

ROUNDING_FACTOR = 1 + 2e-9
MISTAKE_RTOL = 1e-4  # methods stop at different points, so a listed mistake need only reproduce a value this closely
BLUR_KERNEL = [0.4, 0.25, 0.15, 0.1, 0.06, 0.04]
OBJECTIVE = "huber_objective(A, b, lam, delta, x)"
GAP = f"{OBJECTIVE} - (theta @ b - theta @ theta / 2)"
PRODUCT_COUNT = "matvec.call_count + rmatvec.call_count"
OVER_BUDGET_HINT = (
    "There are more products than the budget. Count each call, those for the gap and for finding p included."
)
LARGE_GAP_HINT = "The gap is above tol. Check F and D, and stop only when their difference is at most tol itself."
SLOW_CONVERGENCE_HINT = (
    "The gap is still above tol. If products are left, your test stops too soon. If not, the steps are too short: "
    "use momentum, keep it when you compute the gap, and spend no product twice."
)


def make_operators(A: Any) -> dict[str, Function]:
    """Return the matvec and rmatvec arguments for the matrix `A`."""
    return {"matvec": Function("lambda x: A @ x", A=A), "rmatvec": Function("lambda v: A.T @ v", A=A)}


# Two of its records are outliers, and both constraints of the dual are active.
TINY = Call(
    "x, theta = certified_huber(matvec, rmatvec, b, lam, delta, L, tol, budget)",
    **make_operators(np.array([[2, 0.5], [0, 2], [1, -1], [1, 1], [-1, 0.5]])),
    b=np.array([-2.3, -1.1, 6, -1.4, -5]),
    lam=0.3,
    delta=0.5,
    L=8.0,
    tol=1e-5,
    budget=1000,
)
ABOVE_LAMBDA_MAX = TINY.but(lam=9.0)
LARGE_L = TINY.but(**make_operators(100 * TINY.enclosed["A"]), lam=30.0, L=80000.0)
# Two columns are almost equal. The gap is soon small, but x never settles, so theta is feasible only if it is shrunk.
COLLINEAR = TINY.but(**make_operators(np.outer([2, 0, 1, 1, -1], [1, 1.0001])), L=15.0, tol=0.01)


def make_deconvolution_call(rng: np.random.Generator, weights: list[float], p: int, **overrides: float) -> Call:
    """Return a call like the lesson's spike_problem, with the kernel `weights` and `p` unknowns.

    `rng` only permutes the rows and columns and flips their signs.
    """
    fixed_rng, n = np.random.default_rng(1), p + len(weights) - 1
    A = sparse.diags_array(weights, offsets=-np.arange(len(weights)), shape=(n, p), format="csr")
    spikes = np.zeros(p)
    spikes[50::100] = fixed_rng.uniform(2, 4, p // 100)
    b = A @ spikes + 0.01 * fixed_rng.standard_normal(n)
    b[fixed_rng.choice(n, 40, replace=False)] += fixed_rng.choice([-2, 2], 40)
    rows, columns = (sparse.diags_array(rng.choice([-1.0, 1.0], k), format="csr")[rng.permutation(k)] for k in (n, p))
    return TINY.but(**make_operators(rows @ A @ columns), b=rows @ b, L=1.0, tol=0.01, **overrides)


@cache
def make_small_hard_call() -> Call:
    """Return a call with one spike among 8 unknowns, which the self-check can show.

    FISTA needs about 120 iterations, and unaccelerated steps exceed the budget.
    """
    A = sparse.diags_array(BLUR_KERNEL, offsets=-np.arange(6), shape=(13, 8)).toarray()
    b = np.round(8 * A[:, 2] + 0.01 * np.sin(3.0 * np.arange(13) ** 2), 3)
    b[-2] += 2  # an outlier
    return TINY.but(**make_operators(A), b=b, lam=0.012, delta=0.02, L=1.0, tol=0.01, budget=2000)


def compute_optimal_value(call: Call) -> float:
    return solve_huber_lasso(call.enclosed["A"], call.b, call.lam, call.delta)


def expect_descent(answer: Answer, call: Call, hint: str) -> None:
    """Expect `call` to cover a tenth of the distance from F(0) to the optimum, as one correct step does."""
    bound = 0.9 * np.sum(huber(call.delta, call.b)) + 0.1 * compute_optimal_value(call)
    answer.expect(
        call, OBJECTIVE, at_most=bound, rtol=MISTAKE_RTOL, hint=f"x is hardly better than zero, or worse. {hint}"
    )


def expect_feasible(answer: Answer, call: Call) -> None:
    """Expect the theta of `call` to satisfy both dual constraints."""
    hint = "theta breaks a constraint of (10), so it proves nothing. Clip it, and then shrink it as in (9)."
    answer.expect(call, "np.abs(theta).max()", at_most=ROUNDING_FACTOR * call.delta, rtol=MISTAKE_RTOL, hint=hint)
    answer.expect(call, "np.abs(A.T @ theta).max()", at_most=ROUNDING_FACTOR * call.lam, rtol=MISTAKE_RTOL, hint=hint)


@cache  # the checks share one call
def make_easy_call(seeded: Seeded) -> Call:
    """Return a call that unaccelerated steps solve within its budget, which is too small to reconstruct A."""
    return make_deconvolution_call(seeded("certified_huber easy"), [0.9, 0.1], 600, lam=0.3, delta=0.8, budget=500)


@cache
def make_hard_call(seeded: Seeded) -> Call:
    """Return a call that needs about 170 iterations of FISTA, or over 1500 unaccelerated steps."""
    return make_deconvolution_call(seeded("certified_huber"), BLUR_KERNEL, 2100, lam=0.012, delta=0.02, budget=2000)


@points(2)
def test_descends_from_products(answer: Answer, seeded: Seeded) -> None:
    """On a large, easy problem, steps made of products take F from F(0) towards the optimum."""
    call = make_easy_call(seeded)
    hint = "One product is used far more than the other, as in rebuilding A. Use them for steps."
    answer.expect(call, "abs(matvec.call_count - rmatvec.call_count)", at_most=call.budget, hint=hint)
    hint = "There are too few products for a step and its gap. Look at when your loop ends."
    answer.expect(call, "min(matvec.call_count, rmatvec.call_count)", at_least=2, hint=hint)
    expect_descent(answer, call, "Look at the gradient, the threshold, and when you stop.")


@points(2, needs=test_descends_from_products)
def test_scales_its_steps(answer: Answer) -> None:
    """The steps also descend when A is large."""
    expect_descent(answer, LARGE_L, "Here L is large. Both the gradient and the threshold lam are divided by L.")


@points(2, needs=test_descends_from_products)
def test_offers_a_dual_point(answer: Answer, seeded: Seeded) -> None:
    """theta is more than a placeholder."""
    call = make_easy_call(seeded)
    hint = "theta is zero or nearly so, and proves nothing. Build it from the clipped residual, as in (9)."
    answer.expect(call, "abs(theta @ b)", at_least=0.01 * compute_optimal_value(call), hint=hint)


@points(1)
def test_solves_easy_problems(answer: Answer, seeded: Seeded) -> None:
    """On easy problems, F(x) is within tol of the optimum."""
    hint = "x is not within tol of the optimum. Look at the gradient, the threshold, and the gap on which you stop."
    for call in [TINY, ABOVE_LAMBDA_MAX, LARGE_L, make_easy_call(seeded)]:
        answer.expect(
            call,
            OBJECTIVE,
            at_most=ROUNDING_FACTOR * compute_optimal_value(call) + call.tol,
            rtol=MISTAKE_RTOL,
            hint=hint,
        )


@points(6, needs=test_descends_from_products)
def test_is_feasible(answer: Answer, seeded: Seeded) -> None:
    """On easy problems, theta meets both constraints."""
    for call in [TINY, ABOVE_LAMBDA_MAX, COLLINEAR, make_easy_call(seeded)]:
        expect_feasible(answer, call)


@points(2, needs=test_descends_from_products)
def test_closes_the_gap(answer: Answer, seeded: Seeded) -> None:
    """On easy problems, F(x) − D(theta) is at most tol."""
    for call in [TINY, ABOVE_LAMBDA_MAX, make_easy_call(seeded)]:
        answer.expect(call, GAP, at_most=ROUNDING_FACTOR * call.tol, rtol=MISTAKE_RTOL, hint=LARGE_GAP_HINT)


@points(6, needs=test_offers_a_dual_point)
def test_counts_its_products(answer: Answer, seeded: Seeded) -> None:
    """The budget is never exceeded."""
    for call in [make_small_hard_call(), make_easy_call(seeded), make_hard_call(seeded)]:
        answer.expect(call, PRODUCT_COUNT, at_most=call.budget, hint=OVER_BUDGET_HINT)


@points(3, needs=test_descends_from_products)
def test_keeps_its_arguments(answer: Answer) -> None:
    """b stays unmodified."""
    answer.keeps_its_arguments(TINY)


@points(10, needs=test_descends_from_products)
def test_is_fast(answer: Answer, seeded: Seeded) -> None:
    """The problem of section 8 and a small one like it are certified, with at most a slight miscount of the budget."""
    hint = "This is far over the budget. Stop when the gap is below tol, and use momentum to get there in time."
    for call in [make_small_hard_call(), make_hard_call(seeded)]:
        expect_feasible(answer, call)
        answer.expect(call, GAP, at_most=ROUNDING_FACTOR * call.tol, rtol=MISTAKE_RTOL, hint=SLOW_CONVERGENCE_HINT)
        answer.expect(call, PRODUCT_COUNT, at_most=1.05 * call.budget, hint=hint)
