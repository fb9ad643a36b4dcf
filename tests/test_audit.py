import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from pacjax import audit, bounds, published


def erratic(errors, n_outside):
    """Monotone in neither argument."""
    return (np.sin(7.0 * errors + 3.0 * n_outside) + 1) * 0.4


def test_against_listing_every_sample():
    n, mass, risk = 6, 0.3, 0.4
    chances = {"inside": mass, "wrong": risk, "right": 1 - mass - risk}
    expected = sum(
        math.prod(chances[point] for point in sample)
        for sample in itertools.product(chances, repeat=n)
        if erratic(sample.count("wrong"), n - sample.count("inside")) < risk
    )
    np.testing.assert_allclose(audit.miss_probability(erratic, n, risk, mass=mass), expected)


@pytest.mark.parametrize("mass", [0, 0.3])
def test_the_worst_case_is_attained_and_never_exceeded(mass):
    worst = audit.worst_case(erratic, 12, mass=mass)
    jumps = erratic(*np.triu_indices(13)) + 1e-13
    risks = np.r_[np.linspace(0, 1 - mass, 500), jumps[jumps < 1 - mass], worst.risk]
    found = audit.miss_probability(erratic, 12, risks, mass=mass)
    np.testing.assert_allclose(found.max(), worst.probability, rtol=1e-9)


def enumerated(bound, n, risks, mass, side=np.less):
    errors, outside = np.triu_indices(n + 1)
    values, weights = bound(errors, outside), stats.binom.pmf(n - outside, n, mass)
    missing = (side(values, risk) for risk in risks)
    return [
        weights[which] @ stats.binom.pmf(errors[which], outside[which], risk / (1 - mass))
        for risk, which in zip(risks, missing, strict=True)
    ]


def sparse(errors, n_outside):
    """It misses only here and there, mostly far out in the tails."""
    return np.where((31 * errors + 17 * n_outside) % 9973 == 0, 0.0, 1.0)


@pytest.mark.parametrize("mass", [1e-9, 0.3, 0.97])
@pytest.mark.parametrize("bound", [erratic, sparse])
def test_against_every_outcome_of_many_tiles(bound, mass):
    risks = (1 - mass) * np.array([0.5, 0, 1e-9, 0.02, 0.9, 1, 0.5])
    found = audit.miss_probability(bound, 400, risks, mass=mass)
    np.testing.assert_allclose(found, enumerated(bound, 400, risks, mass), rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize(
    ("n", "mass", "missed"),
    [
        (10_000, 0.4, [(2000, 6000)]),
        (10_000, 0.4, [(1560, 6000), (2440, 6000), (2000, 5470)]),  # about 1e-30 each
        (10_000, 0.4, [(1500, 7100)]),
        (100_000, 0, [(16_000, 100_000)]),
    ],
)
def test_lone_outcomes_against_mpmath(n, mass, missed):
    shapes = set()

    def bound(errors, n_outside):
        assert ((errors >= 0) & (errors <= n_outside) & (n_outside <= n)).all()
        shapes.add(errors.shape)
        return 1.0 - sum((errors == e) & (n_outside == k) for e, k in missed)

    with mpmath.workdps(40):
        p, r, choose = mpmath.mpf(mass), mpmath.mpf(0.2), mpmath.binomial
        expected = sum(
            choose(n, k) * choose(k, e) * p ** (n - k) * r**e * (1 - p - r) ** (k - e)
            for e, k in missed
        )
    found = audit.miss_probability(bound, n, 0.2, mass=mass)
    assert found > 0
    np.testing.assert_allclose(found, float(expected), rtol=1e-11)
    assert len(shapes) == 1


def test_a_large_test_evaluates_few_outcomes():
    """The errors alone are binomial, whatever the region."""
    calls, risks = [], np.array([[0.1], [0.3]])

    def bound(errors, _):
        calls.append(errors.size)
        return errors / 10_000 + 0.01005

    found = audit.miss_probability(bound, 10_000, risks, mass=0.5)
    np.testing.assert_allclose(found, stats.binom.cdf([[899], [2899]], 10_000, risks), rtol=1e-11)
    assert sum(calls) < 0.05 * 10_000**2 / 2
    with pytest.raises(ValueError, match="1 to 20,000 with a region"):
        audit.worst_case(bound, 20_001, mass=0.5)


@pytest.mark.parametrize("margin", [0.05, 0.3])
def test_the_worst_case_of_many_tiles_is_the_highest_of_the_jumps(margin):
    """This bound rises with the errors, so the probability falls between its values."""

    def bound(errors, n_outside):
        return np.ceil(40 * (0.7 * errors / np.maximum(n_outside, 1) + margin)) / 40

    jumps = np.arange(28) / 40
    expected = enumerated(bound, 300, jumps, 0.3, np.less_equal)
    worst = audit.worst_case(bound, 300, mass=0.3)
    np.testing.assert_allclose(worst, (max(expected), jumps[np.argmax(expected)]), rtol=1e-9)


def test_a_peak_between_the_jumps():
    worst = audit.worst_case(lambda errors, _: np.where(errors == 7, 0.01, 1), 23)
    np.testing.assert_allclose(worst.probability, stats.binom.pmf(7, 23, 7 / 23), rtol=1e-9)
    np.testing.assert_allclose(worst.risk, 7 / 23, rtol=1e-4)


def test_a_probability_that_does_not_depend_on_the_risk():
    worst = audit.worst_case(lambda _, k: np.where(k < 200, 0, 1), 300, mass=0.3)
    np.testing.assert_allclose(worst.probability, stats.binom.cdf(199, 300, 0.7), rtol=1e-9)


def test_constant_bounds():
    assert audit.worst_case(lambda *_: 0.7, 20, mass=0.3).probability == 0
    assert audit.worst_case(lambda *_: 0.69, 20, mass=0.3).probability == pytest.approx(1)
    assert audit.worst_case(lambda *_: 0.0, 20, mass=1).probability == 0


def test_bound_1_misses_nine_times_too_often():
    def claim(errors, _):
        return errors / 100 + published.implicit_gap(errors / 100, 100, 0.3423, 0.05)

    at_example, at_quarter = audit.miss_probability(claim, 100, [0.05, 0.25], mass=0.3423)
    assert at_example <= 0.05
    assert at_quarter == pytest.approx(0.4617, abs=5e-5)


def test_theorem_2_fails_at_a_small_delta():
    gap = float(published.closed_form_gap(1000, 0.5, 1e-6))
    found = audit.miss_probability(lambda errors, _: errors / 1000 + gap, 1000, 0.5, mass=0.5)
    assert found == pytest.approx(9.546e-6, abs=5e-10)


def test_theorem_3_misses_while_claiming_near_certainty():
    def claim(errors, _):
        sure = published.failure_probability(errors / 100, 100, 0.5, 0.05) < 1e-9
        return np.where(sure, bounds.hoeffding(errors / 100, 100, 0.05), 1)

    assert audit.miss_probability(claim, 100, 0.5, mass=0.5) == pytest.approx(0.0060, abs=5e-5)


@pytest.mark.parametrize(
    ("bound", "arguments", "message"),
    [
        (erratic, {"n": 0}, "whole number"),
        (erratic, {"n": 2.5}, "whole number"),
        (erratic, {"n": 200_000, "mass": 0.5}, "1 to 100,000"),
        (erratic, {"mass": np.nan}, "mass must"),
        (erratic, {"mass": 0.8}, "risk must"),
        (lambda errors, _: np.where(errors == 3, np.nan, 1), {}, "NaN, but errors is 3"),
        (lambda *_: np.ones(2), {}, "one value per outcome"),
    ],
)
def test_bad_input(bound, arguments, message):
    with pytest.raises(ValueError, match=message):
        audit.miss_probability(bound, **({"n": 10, "risk": 0.3} | arguments))


def wavy(*counts):
    return (np.sin(sum((3.0 + 4 * i) * count for i, count in enumerate(counts))) + 1) / 2


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("n_pool", [None, 2])
def test_strata_against_listing_every_sample(n_pool, lower):
    chances, risk, expected = [0.6] * 2 + [0.1] * 3 + [0.7] * (n_pool or 0), 0.45, 0
    for sample in itertools.product([0, 1], repeat=len(chances)):
        bound = wavy(sum(sample[:2]), sum(sample[2:5]), sum(sample[5:]))
        chance = math.prod(p if x else 1 - p for x, p in zip(sample, chances, strict=True))
        expected += chance * (bound > risk if lower else bound < risk)
    options = {"mass": 0.7, "n_pool": n_pool, "lower": lower}
    found = audit.stratified_miss_probability(wavy, 2, 3, 0.6, 0.1, **options)
    np.testing.assert_allclose(found, expected)


def test_a_difference_against_listing_every_sample():
    chances, expected = {"worse": 0.7, "better": 0.1, "tied": 0.2}, 0
    for d in range(5):
        for sample in itertools.product(chances, repeat=min(d, 3)):
            missed = wavy(sample.count("worse"), sample.count("better"), len(sample), d) < 0.36
            expected += missed * stats.binom.pmf(d, 4, 0.6) * math.prod(map(chances.get, sample))
    found = audit.difference_miss_probability(wavy, 3, 0.7, 0.1, disagreement=0.6, n_pool=4)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("lower", [False, True])
def test_the_search_over_two_rates_finds_a_known_worst_case(lower):
    """Where all the mass is on one side, Clopper-Pearson spends exactly its delta."""

    def bound(errors, _):
        events = 8 - errors if lower else errors
        upper = np.where(events < 8, stats.beta.isf(0.1, events + 1, np.maximum(8 - events, 1)), 1)
        return 1 - upper if lower else upper

    worst = audit.stratified_worst_case(bound, 8, 2, mass=1, lower=lower)
    np.testing.assert_allclose(worst.probability, 0.1, rtol=1e-9)


def test_the_search_over_two_rates_beats_a_grid():
    rates = np.linspace(0, 1, 21)
    grid = audit.stratified_miss_probability(wavy, 4, 3, rates[:, None], rates, mass=0.3, n_pool=3)
    worst = audit.stratified_worst_case(wavy, 4, 3, mass=0.3, n_pool=3)
    assert worst.probability >= grid.max() - 1e-12

    def estimate(worse, better, n, disagreements):
        return disagreements / 6 * (worse - better) / np.maximum(n, 1) + 0.2

    options = {"disagreement": 0.5, "n_pool": 6}
    grid = audit.difference_miss_probability(estimate, 4, rates, 1 - rates, **options)
    assert audit.difference_worst_case(estimate, 4, **options).probability >= grid.max() > 0.1


def test_bad_input_with_two_rates():
    with pytest.raises(ValueError, match="n_inside must be a whole number"):
        audit.stratified_worst_case(wavy, 2.5, 3, mass=0.5)
    with pytest.raises(ValueError, match="risk_outside must"):
        audit.stratified_miss_probability(wavy, 2, 3, 0.1, 1.1, mass=0.5)
    with pytest.raises(ValueError, match="must not exceed 1"):
        audit.difference_miss_probability(wavy, 2, 0.6, 0.6, disagreement=0.5, n_pool=3)
    with pytest.raises(ValueError, match="at most 5,000 outcomes"):
        audit.difference_worst_case(wavy, 50, disagreement=0.5, n_pool=50)
