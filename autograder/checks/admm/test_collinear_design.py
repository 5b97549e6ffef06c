"""Exercise 2: a design with two nearly equal columns, and a study of ADMM on it.

Any generator is right, so the design is graded by its statistics.
"""

import numpy as np

from checks.admm.sweeps import PROBLEM, Y, format_column, make_hidden_calls, make_order_variants
from checks.problems import perturb_argument
from proxlab.authoring import Answer, Call, Seeded, points

MAX_Z_SCORE = 6.5  # each test has a false-alarm rate below 1e-9, and there are fewer than 100
ONE_SIGMA_FRACTION = 0.6827  # the fraction of a normal sample within one standard deviation
INDEPENDENT_COLUMNS, OFFSET, NOISE = "np.delete(X, 1, axis=1)", "np.diff(X)[:, 0]", "(y - np.dot(X, beta_true))"

DESIGN = Call("X, beta_true, y = collinear_design()", n=6, p=10, eps=0.5, seed=0)
SMALL_EPS, LARGE_EPS = DESIGN.but(n=2000, eps=0.004, seed=7), DESIGN.but(n=2000, eps=1.5, seed=8)
# Many seeds, since a support that is drawn at random is wrong only now and then.
SMALL_DESIGNS = [DESIGN.but(n=3, p=p, seed=seed) for seed, p in enumerate([4, 5, 6, 7, 4, 5, 4, 4, 4, 4, 11], start=8)]
STUDY = Call("runs = collinear_study(X, y, lam, rhos)", **PROBLEM)


def expect_normal(answer: Answer, call: Call, sample: str, size: int, scale: float, label: str) -> None:
    """Expect the expression `sample` to hold `size` normal draws with deviation `scale`. Hints call it `label`."""
    margin = MAX_Z_SCORE / np.sqrt(size)
    hint = "The design has entries that are not finite. eps may be any size."
    answer.expect(call, f"np.isfinite({sample}).all()", hint=hint)
    hint = f"{label} is missing, or is one number for all entries: draw a whole vector."
    answer.expect(call, f"np.std({sample})", at_least=1e-9 * scale, hint=hint)
    hint = f"{label} is not centred on zero: is it uniform, and not normal?"
    answer.expect(call, f"abs(np.mean({sample})) / np.std({sample})", at_most=margin, hint=hint)
    hint = f"{label} is centred or rescaled after it is drawn, which ties its entries."
    answer.expect(call, f"abs(np.mean({sample})) / np.std({sample})", at_least=1e-13, hint=hint)
    answer.expect(
        call,
        f"np.std({sample})",
        equals=scale,
        rtol=margin / 2**0.5,
        hint=f"{label} has the wrong scale. It must be normal, with the standard deviation in the statement.",
    )
    hint = f"{label} is not drawn from a normal distribution."
    answer.expect(call, f"np.mean(abs({sample}) < {scale})", equals=ONE_SIGMA_FRACTION, rtol=0.75 * margin, hint=hint)


def expect_distinct_draws(answer: Answer, call: Call, draws: str, other_draws: str) -> None:
    """Expect the expression `draws` not to repeat the random numbers of `other_draws`."""
    hint = "The same random numbers are used twice: make one generator from the seed, and draw everything from it."
    answer.expect(call, f"np.isin(np.round({draws}, 7)[:50], np.round({other_draws}, 7)).sum()", at_most=9, hint=hint)


@points(2)
def test_is_random(answer: Answer, seeded: Seeded) -> None:
    """collinear_design returns a random X."""
    call = DESIGN.but(seed=int(seeded("collinear_design").integers(10**5)))
    answer.expect(call, f"np.ptp({INDEPENDENT_COLUMNS})", at_least=1e-9, hint="X is not random.")


@points(1, needs=test_is_random)
def test_shapes(answer: Answer) -> None:
    """X, beta_true and y have the shapes (n, p), (p,) and (n,), also for one row and for the largest seed."""
    for call in [DESIGN, DESIGN.but(n=1, p=4), DESIGN.but(n=2, p=4, seed=2**32 - 1)]:
        answer.expect(call, "[np.shape(X), np.shape(beta_true), np.shape(y)]", "np.isfinite(y).all()")


@points(2, needs=test_is_random)
def test_standard_normal(answer: Answer) -> None:
    """Apart from column 1, the entries of X are independent and standard normal."""
    hint = "The columns of X are centred or rescaled."
    answer.expect(
        SMALL_EPS,
        f"np.ptp(np.linalg.norm({INDEPENDENT_COLUMNS}, axis=0))",
        f"np.ptp(np.std({INDEPENDENT_COLUMNS}, 0))",
        at_least=1e-9,
        hint=hint,
    )
    expect_normal(answer, SMALL_EPS, INDEPENDENT_COLUMNS, 9 * 2000, 1.0, "X")
    hint = "The near copy is in the wrong place, so column 1 is not made from column 0, or other columns are related."
    answer.expect(
        SMALL_EPS,
        f"abs(np.triu(np.corrcoef({INDEPENDENT_COLUMNS}.T), 1)).max()",
        at_most=MAX_Z_SCORE / 2000**0.5,
        hint=hint,
    )


@points(2.5, needs=test_standard_normal)
def test_near_copy(answer: Answer) -> None:
    """Column 1 is column 0 plus eps times fresh standard normal noise."""
    answer.expect(
        SMALL_EPS, "np.corrcoef(np.transpose(X))[0, 1]", at_least=0.2, hint="Column 1 is not made from column 0."
    )
    for call in (SMALL_EPS, LARGE_EPS):
        expect_normal(answer, call, OFFSET, 2000, call.eps, "The noise that separates column 1 from column 0")
        hint = "The noise in column 1 depends on another column."
        correlation = f"abs(np.corrcoef({OFFSET}, {INDEPENDENT_COLUMNS}.T)[0, 1:]).max()"
        answer.expect(call, correlation, at_most=MAX_Z_SCORE / 2000**0.5, hint=hint)
        expect_distinct_draws(answer, call, f"{OFFSET} / eps", INDEPENDENT_COLUMNS)
    answer.expect(DESIGN.but(eps=0.0), f"abs({OFFSET}).max()", at_most=1e-12, hint="eps = 0 is not respected.")


@points(1.5, needs=test_is_random)
def test_sparse(answer: Answer) -> None:
    """For any p ≥ 4, at most half of beta_true is nonzero, and entry 0 is."""
    hint = "beta_true has too many nonzero entries: the limit is half of p, for small and odd p too."
    for call in [*SMALL_DESIGNS, DESIGN, SMALL_EPS, LARGE_EPS]:
        answer.expect(call, "beta_true[0] != 0", equals=True, hint="Entry 0 is not always in the support.")
        answer.expect(call, "np.count_nonzero(beta_true)", at_most=call.p // 2, hint=hint)


@points(2, needs=test_is_random)
def test_response(answer: Answer) -> None:
    """y is X @ beta_true plus independent normal noise with standard deviation 0.1."""
    stale_hint = "y is not made from the X and beta_true that are returned: finish them first."
    for call in (SMALL_EPS, LARGE_EPS):
        correlation = f"abs(np.corrcoef({NOISE}, np.transpose(X))[0, 1:]).max() if np.std({NOISE}) > 0.11 else 0"
        answer.expect(call, correlation, at_most=MAX_Z_SCORE / 2000**0.5, hint=stale_hint)
        expect_normal(answer, call, NOISE, 2000, 0.1, "The noise in y")
        expect_distinct_draws(answer, call, f"{NOISE} / 0.1", f"np.append(X, {OFFSET} / eps)")
    answer.expect(SMALL_DESIGNS, f"abs({NOISE}).max()", at_most=0.7, hint=stale_hint)


@points(1.5, needs=test_is_random)
def test_seed(answer: Answer) -> None:
    """The same arguments give the same data, and another seed gives another X and other noise."""
    hint = "The argument seed is ignored, for some or all of the random numbers."
    for call in (DESIGN, DESIGN.but(p=11, seed=5)):
        answer.expect(call, "y", equals=lambda run: run.again().y)
        answer.expect(call, "np.asarray(X)[:, 0]", differs_from=lambda run: run.but(seed=1).X[:, 0], hint=hint)
        for noise, get_noise in [
            (OFFSET, lambda run: np.diff(run.X)[:, 0]),
            (NOISE, lambda run: run.y - run.X @ run.beta_true),
        ]:
            # Noise that is missing is deducted elsewhere.
            answer.expect(
                call,
                noise,
                differs_from=lambda run, get_noise=get_noise: (
                    get_noise(run.but(seed=1)) + (abs(get_noise(run)).max() < 1e-9)
                ),
                hint=hint,
            )


@points(0.5, needs=test_seed)
def test_defaults(answer: Answer) -> None:
    """The defaults are n=80, p=10, eps=1e-3 and seed=0."""
    answer.has_its_defaults(DESIGN.without("n", "p", "eps", "seed"), "X")


@points(0.5)
def test_returns_runs(answer: Answer, seeded: Seeded) -> None:
    """collinear_study returns runs for any y."""
    answer.expect(perturb_argument(STUDY, "y", seeded), "len(runs) > 0", equals=True)


@points(2, needs=test_returns_runs)
def test_residuals(answer: Answer, seeded: Seeded) -> None:
    """collinear_study gives the final r_prim and r_dual."""
    answer.expect(
        [STUDY, *make_hidden_calls(STUDY, seeded("collinear_study"))],
        format_column("r_prim"),
        format_column("r_dual"),
        atol=1e-12,
    )


@points(2.5, needs=test_returns_runs)
def test_objective(answer: Answer, seeded: Seeded) -> None:
    """collinear_study gives the lasso objective at the final z."""
    non_monotone = STUDY.but(
        y=np.array([0.002, -0.001, 0.004, 0.005]), lam=0.003, rhos=[2.0]
    )  # the last is not the lowest
    answer.expect(
        [STUDY, non_monotone, *make_hidden_calls(STUDY, seeded("collinear_study"))],
        format_column("objective"),
        rtol=1e-9,
    )


@points(3, needs=test_returns_runs)
def test_support(answer: Answer, seeded: Seeded) -> None:
    """collinear_study gives the indices at which z exceeds 1e-6 in magnitude, as ascending integers."""
    # One iteration leaves z at 5e-9, 7e-7, −1.5e-6, 5e-6 and 0.
    near_threshold = STUDY.but(X=np.eye(5), y=np.array([2.01e-6, 3.4e-6, -5e-6, 1.2e-5, 0.0]), lam=1e-6, rhos=[1.0])
    edge_cases = [
        near_threshold.when("entries of z are near the threshold 1e-6"),
        STUDY.but(lam=20.0, rhos=[9.0]).when("the support is empty"),
        STUDY.but(X=STUDY.X[:, :1], rhos=[9.0]).when("the support has one index. Look for a squeeze"),
        STUDY.but(X=np.eye(2, 60, 58), y=Y[:2], lam=0.5, rhos=[1.0]).when(
            "X has many columns. Look for the lesson's p"
        ),
    ]
    answer.expect([STUDY, *edge_cases, *make_hidden_calls(STUDY, seeded("collinear_study"))], format_column("support"))
    is_integer = "np.issubdtype(np.asarray(runs[0]['support']).dtype, np.integer)"
    answer.expect(STUDY, is_integer, hint="The indices are not integers.")


@points(2, needs=test_returns_runs)
def test_counts(answer: Answer) -> None:
    """collinear_study gives iterations and converged as admm_lasso reports them, converged or not."""
    slow = STUDY.but(rhos=[0.001, 596.0])  # one run never leaves zero, and one converges in its 500th iteration
    answer.expect([STUDY, slow], format_column("iterations"), format_column("converged"))


@points(1.5, needs=test_counts)
def test_order(answer: Answer) -> None:
    """collinear_study gives one run for each ρ in the order given."""
    answer.expect([STUDY, *make_order_variants(STUDY)], format_column("rho"), format_column("iterations"))


@points(0.5, needs=test_counts)
def test_keeps_its_arguments(answer: Answer) -> None:
    """collinear_study leaves its arguments as they were."""
    answer.keeps_its_arguments(STUDY)
