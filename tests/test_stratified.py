"""The bounds that read a mass from a pool: their values, their coverage and their manners.

A stratified bound is slow to compile, so most tests call it on single numbers, which share one
program for each precision and each kind of mass.
"""

import functools
import itertools
import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

import buehler_reference
from pacjax import audit, bounds

slow = pytest.mark.slow


@functools.cache
def limit(e1, n1, e2, n2, share, n_pool, delta, *, lower=False):
    """`share` is the hits, or the exact mass if `n_pool` is None."""
    if n_pool is None:
        function = bounds.verified_stratified_lower if lower else bounds.verified_stratified
        return float(function(e1, n1, e2, n2, share, delta))
    function = bounds.stratified_lower if lower else bounds.stratified
    return float(function(e1, n1, e2, n2, share, n_pool, delta))


@functools.cache
def reference(e1, n1, e2, n2, *others, lower=False):
    if lower:
        return 1 - reference(n1 - e1, n1, n2 - e2, n2, *others)
    return buehler_reference.upper_limit(e1, n1, e2, n2, *others, masses=17, rates=60)


def excess(found, case, lower=False):
    """How much wider than the reference a bound is, as a share of the gap to the estimate."""
    e1, n1, e2, n2, share, n_pool, _ = case
    mass, exact = share / (n_pool or 1), reference(*case, lower=lower)
    return (found - exact) / (exact - mass * e1 / n1 - (1 - mass) * e2 / n2)


ORDINARY = [
    (0, 20, 3, 20, 150, 200, 0.05),
    (2, 500, 150, 500, 0.8, None, 0.05),
    (150, 500, 2, 500, 0.8, None, 0.05),
    (2, 500, 150, 500, 8000, 10_000, 0.05),
    (60, 200, 2, 100, 7000, 10_000, 0.01),
    (20, 5000, 1500, 5000, 0.8, None, 0.05),
    (20, 5000, 1500, 5000, 8e6, 1e7, 0.05),
]


@pytest.mark.parametrize("lower", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize(
    "case", ORDINARY[:2] + [pytest.param(case, marks=slow) for case in ORDINARY[2:]], ids=str
)
def test_never_under_the_reference_and_within_a_fiftieth_of_the_gap(case, lower):
    assert 0 <= excess(limit(*case, lower=lower), case, lower) <= 0.02


@slow
@pytest.mark.parametrize(
    "case",
    [
        (0, 0, 3, 20, 5, 50, 0.05),  # an empty side
        (3, 20, 0, 0, 0.9, None, 0.05),
        (1, 10, 3, 20, 0, 50, 0.05),  # no hits, and all
        (1, 10, 3, 20, 50, 50, 0.05),
        (0, 1, 0, 1, 1, 1, 0.05),
        (10, 10, 0, 20, 10, 50, 0.05),  # a side that is all errors
        (0, 10, 20, 20, 0.99, None, 0.05),
        (2, 60, 9, 40, 70, 100, 1e-9),
        (2, 300, 9, 200, 0.7, None, 1e-25),
        (2, 30, 9, 20, 70, 100, 0.5),
        (2, 30, 9, 20, 0.7, None, 0.99),
    ],
    ids=str,
)
def test_edges_in_both_precisions(case):
    for lower, sign in ((False, 1), (True, -1)):
        with jax.enable_x64(False):
            single = limit.__wrapped__(*case, lower=lower)
        for found in (limit(*case, lower=lower), single):
            assert 0 <= found <= 1
            assert 0 <= sign * (found - reference(*case, lower=lower)) <= 0.01


@slow
@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_single_precision_is_safe(case):
    for lower in (False, True):
        with jax.enable_x64(False):
            found = limit.__wrapped__(*case, lower=lower)
        # It allows 1e-5 of the limit for rounding, and a lower bound is 1 less a limit near 1.
        assert 0 <= excess(found, case, lower) <= 0.03


@pytest.mark.parametrize("pool", [(0.8, None), (80, 100)])
def test_what_says_nothing_gives_the_whole_range(pool):
    assert limit(5, 5, 7, 7, *pool, 0.05) == limit(0, 0, 0, 0, *pool, 0.05) == 1
    assert limit(0, 5, 0, 7, *pool, 0.05, lower=True) == 0
    assert limit(0, 0, 0, 0, *pool, 0.05, lower=True) == 0


@pytest.mark.parametrize(("mass", "errors", "n"), [(1, 4, 100), (0, 30, 200)])
def test_one_side_alone_gives_clopper_pearson(mass, errors, n):
    exact = stats.beta.isf(0.05, errors + 1, n - errors)
    assert 0 <= limit(4, 100, 30, 200, mass, None, 0.05) - exact <= 0.02 * (exact - errors / n)


def test_the_sides_are_treated_alike():
    swapped = limit(3, 20, 0, 20, 50, 200, 0.05)
    np.testing.assert_allclose(swapped, limit(*ORDINARY[0]), rtol=1e-12)


@pytest.mark.parametrize("case", [ORDINARY[0], ORDINARY[1], (5, 100, 5, 100, 500, 1000, 0.05)])
def test_rounding_does_not_move_the_value(case):
    """A check recomputes it on another machine, so round numbers must not sit on a step."""
    for factor in (1 - 1e-13, 1 + 1e-13):
        moved = limit(*case[:4], case[4] * factor, case[5], case[6] * factor)
        np.testing.assert_allclose(moved, limit(*case), rtol=1e-10)


def claim(n1, n2, mass, n_pool, delta, lower):
    def one(e1, e2, share=mass):
        return limit(e1, n1, e2, n2, share, n_pool, delta, lower=lower)

    return np.vectorize(one, otypes=[float])


@slow
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("n1", "n2", "masses", "n_pool", "delta"),
    [
        (9, 6, [0.8], None, 0.05),
        (4, 4, [0.5], None, 0.3),
        (3, 4, [0, 0.02, 0.2, 0.5, 0.7, 0.9, 1], 6, 0.2),
    ],
)
def test_misses_stay_within_delta(n1, n2, masses, n_pool, delta, lower):
    """The search covers all pairs of rates, so also those with more errors inside than outside."""
    worst = [
        audit.stratified_worst_case(
            claim(n1, n2, mass, n_pool, delta, lower), n1, n2, mass=mass, n_pool=n_pool, lower=lower
        ).probability
        for mass in masses
    ]
    assert 0.9 * delta <= max(worst) <= delta


@slow
def test_the_lower_limit_on_the_mass_is_inside_the_same_delta():
    n1, n2, pool, delta = 3, 4, 6, 0.2
    least = np.asarray(bounds.mass_lower(np.arange(pool + 1), pool, delta / 200))
    # Just under each limit, where it is the likeliest to be too high.
    for mass in least[1:] * (1 - 1e-9):

        def both(e1, e2, hits, mass=mass):
            upper = claim(n1, n2, mass, pool, delta, False)(e1, e2, hits)
            return np.where(least[hits] > mass, -1, upper)

        assert (
            audit.stratified_worst_case(both, n1, n2, mass=mass, n_pool=pool).probability <= delta
        )


@slow
def test_traced_counts_under_jit_and_vmap():
    rows = np.array([case[:6] for case in ORDINARY if case[5] and case[6] == 0.05][:2])
    bad = [(21, 20, 3, 20, 150, 200), (0, 20, 3, 20, 201, 200), (0, 20, np.nan, 20, 150, 200)]
    batched = jax.jit(jax.vmap(lambda row: bounds.stratified(*row, 0.05)))
    found = batched(jnp.asarray(np.r_[rows, bad]))
    np.testing.assert_allclose(found[:2], [limit(*row, 0.05) for row in rows], rtol=1e-9)
    assert np.isnan(found[2:]).all()


@slow
def test_a_sweep_with_the_gradient_in_the_mass(run):
    counts = "errors-inside=2,600 n-inside=500 errors-outside=150 n-outside=500"
    line = f"sweep verified-stratified {counts} mass=0,0.75,0.8,0.85,1 delta=0.05 --gradient mass"
    record = json.loads(run(f"{line} --json")[1])
    values, slopes = (np.array(record[key], float).squeeze() for key in ("value", "d_mass"))
    assert np.isnan(values[1]).all()
    assert np.isfinite(slopes[0]).all()
    np.testing.assert_allclose(values[0, 2], limit(*ORDINARY[1]), rtol=1e-9)

    ends = [buehler_reference.statistic(2, 500, 150, 500, p, np.inf, 0.05) for p in (0.8, 0.800001)]
    np.testing.assert_allclose(slopes[0, 2], (ends[1] - ends[0]) / 1e-6, rtol=1e-5)
    # The bound itself has small steps, so it follows that slope only over a distance.
    np.testing.assert_allclose(slopes[0, 2], (values[0, 3] - values[0, 1]) / 0.1, rtol=0.03)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (bounds.stratified, (6, 5, 0, 5, 1, 9, 0.05), "errors_inside must not exceed n_inside"),
        (bounds.stratified_lower, (0, 5, 0, 5, 10, 9, 0.05), "hits must not exceed n_pool"),
        (bounds.stratified, (0, 5, 0, 5, 0, 0, 0.05), "n_pool must be in"),
        (bounds.verified_stratified, (0, 5, 0, 2e7, 0.5, 0.05), "n_outside must be in"),
        (bounds.verified_stratified_lower, (0, 5, 0, 5, 0.5, 1e-295), "delta must be in"),
        (bounds.risk_difference, (6, 5, 10, 20, 99, 0.05), r"worse \+ better must not exceed n"),
        (bounds.risk_difference, (1, 1, 30, 20, 99, 0.05), "n must not exceed disagreements"),
        (bounds.risk_difference, (1, 1, 5, 20, 10, 0.05), "disagreements must not exceed n_pool"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def exact_difference(a, b, n, d, n_pool, delta):
    def upper(events, total, tail):
        return stats.beta.isf(tail, events + 1, total - events) if events < total else 1.0

    def lower(events, total, tail):
        return stats.beta.ppf(tail, events, total - events + 1) if events else 0.0

    h = 2 * upper(a, a + b, 0.9 * delta) - 1
    side = upper if h > 0 else lower
    return h * side(d, n_pool, delta / 20) * side(a + b, n, delta / 20)


@pytest.mark.parametrize(
    ("counts", "expected"), [((40, 45), 0.00981894693560), ((20, 70), -0.0189898882883)]
)
def test_risk_difference_has_its_reference_values(counts, expected):
    found = bounds.risk_difference(*counts, 100, 700, 10_000, 0.05)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_models_that_never_disagree_need_no_labels():
    exact = -mpmath.expm1(mpmath.log(mpmath.mpf(0.05) / 20) / 10_000)
    assert exact <= float(bounds.risk_difference(0, 0, 0, 0, 10_000, 0.05)) <= exact * (1 + 1e-9)


@slow
@pytest.mark.parametrize(("dtype", "allowed"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_risk_difference_against_scipy(dtype, allowed):
    counts = [(0, 0, 0), (0, 0, 50), (50, 0, 50), (0, 50, 50), (3, 9, 20), (4000, 5000, 10_000)]
    pools = [(10_000, 10_000), (10_000, 1e7)]
    cases = itertools.product(counts, pools, [(0.9,), (0.05,), (1e-20,)])
    rows = np.array([sum(case, ()) for case in cases], dtype)
    found = jax.jit(jax.vmap(lambda row: bounds.risk_difference(*row)))(rows)
    assert found.dtype == dtype
    over = np.asarray(found, float) - [exact_difference(*row) for row in rows.astype(float)]
    # 2 theta - 1 can cancel, so the error is relative to the rate of disagreement.
    assert (over >= 0).all()
    assert (over <= allowed * rows[:, 3] / rows[:, 4]).all()


@slow
@pytest.mark.parametrize("disagreement", [0.05, 0.5, 1])
def test_risk_difference_misses_within_delta(disagreement):
    bound = functools.partial(bounds.risk_difference, n_pool=15, delta=0.2)
    worst = audit.difference_worst_case(bound, 9, disagreement=disagreement, n_pool=15)
    assert worst.probability <= 0.2
    assert worst.probability >= 0.15 or disagreement < 1


def test_the_command_names_each_quantity(run):
    counts = "--errors-inside 0 --n-inside 20 --errors-outside 3 --n-outside 20"
    record = json.loads(run(f"bound stratified {counts} --hits 150 --n-pool 200 --json")[1])
    assert record["risk_upper"] == limit(*ORDINARY[0])
    assert "risk_lower = " in run(f"bound stratified-lower {counts} --hits 150 --n-pool 200")[1]
    assert "risk_lower = " in run(f"bound verified-stratified-lower {counts} --mass 0.7")[1]
    assert run(f"bound verified-stratified {counts} --mass 0.7 --target 0.01")[0] == 1

    line = "bound risk-difference --better 70 --n 100 --disagreements 700 --n-pool 1e4 --worse"
    status, out, _ = run(f"{line} 20 --target=-0.01")
    assert (status, out.split()[:3]) == (0, ["difference_upper", "=", "-0.0189898"])
    assert run(f"{line} 20 --target=-0.02")[0] == 1
    assert "--worse is a count" in run(f"{line} 0.2")[2]
    assert "--target is a difference" in run(f"{line} 20 --target 5")[2]


@slow
def test_the_audit_command(run):
    line = "audit --n-inside 1 --n-outside 2 --n-pool 3 --delta 0.3"
    (case,) = json.loads(run(f"{line} --json")[1])["cases"]
    assert [row["holds"] for row in case["bounds"]] == [True] * 6
    assert all(row["worst_miss"] > 0.1 for row in case["bounds"][:4])
    assert run(line)[1].count("holds") == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--n-pool 1000", "at most 5,000 outcomes"), ("--n-pool 5 --n 9", "do not go with")],
)
def test_the_audit_command_refuses(run, flags, message):
    status, _, err = run(f"audit {flags}")
    assert status == 2
    assert message in err
