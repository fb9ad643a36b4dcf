"""The share of a box in a half-space, against exact rationals, quadrature and sampling."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, stats

from pacjax.distributions import normal, truncated_normal, uniform
from pacjax.distributions._boxes import _inclusion_exclusion, shares_below


def bound(inputs, lower, upper, base, slopes):
    box = (np.broadcast_to(end, (1, len(slopes))).astype(float) for end in (lower, upper))
    space = np.array([[base]], float), np.array([[slopes]], float)
    return float(shares_below(inputs, np.zeros(1, int), *box, *space)[0, 0])


def of_a_cube(base, slopes):
    return bound(uniform(np.zeros(len(slopes)), 1), 0, 1, base, slopes)


def exact(base, slopes):
    """By integrating once for each feature, with the slopes' own signs."""
    slopes = [Fraction(a) for a in slopes if a]
    terms = (
        (-1) ** size * max(-Fraction(base) - sum(subset), 0) ** len(slopes)
        for size in range(len(slopes) + 1)
        for subset in itertools.combinations(slopes, size)
    )
    return sum(terms) / (math.factorial(len(slopes)) * math.prod(slopes))


def test_known_volumes():
    assert of_a_cube(-1, [1, 1, 1]) == pytest.approx(1 / 6, abs=1e-9)
    assert of_a_cube(0, [1, -1, 0]) == pytest.approx(1 / 2, abs=1e-9)
    assert of_a_cube(-0.01, [1] * 5) == pytest.approx(1e-10 / 120, rel=1e-7)
    # A tie is in the half-space.
    assert [of_a_cube(base, [0, 0]) for base in (-1, 0, 1)] == [1, 1, 0]


@pytest.mark.parametrize(("decades", "excess"), [(0.5, 1e-8), (4, 0.02), (30, 0.02)])
def test_it_is_never_below_the_exact_volume_and_seldom_far_above(decades, excess):
    rng = np.random.default_rng(0)
    for _ in range(60):
        n, scale = rng.integers(1, 8), 10 ** rng.uniform(-200, 200)
        slopes = scale * rng.choice([-1, 1], n) * 10 ** rng.uniform(-decades, 0, n)
        base = -slopes @ rng.beta(0.2, 0.2, n)  # often near a corner
        # Features too slight for the closed form cost up to their share of the slopes.
        assert 0 <= Fraction(of_a_cube(base, slopes)) - exact(base, slopes) <= excess


def test_the_closed_form_covers_its_own_cancellation():
    rng = np.random.default_rng(0)
    w = np.floor(2 ** np.c_[np.full(100, 40), rng.uniform(20, 36, (100, 4))])
    s = np.floor(w.sum(axis=1) * rng.random(100))
    for found, weights, limit in zip(_inclusion_exclusion(w, s), w, s, strict=True):
        assert Fraction(found) >= exact(-limit, weights)


@pytest.mark.parametrize("centre", [0, 1.5, -6])
@pytest.mark.parametrize("width", [0.01, 1, 8])
def test_normal_features_against_quadrature(centre, width):
    low, high = centre - width / 3, centre + 2 * width / 3
    whole = stats.norm.cdf(high) - stats.norm.cdf(low)
    t = np.linspace(0, 1, 4001)
    density = stats.norm.pdf(low + width * t) * width / whole
    for base, a, b in [(-0.2, 1, 0.5), (-0.9, 1, 0.5), (0.7, -1, 0.3), (0.1, -1, 2)]:
        second = stats.norm.cdf(low + width * ((-base - a * t) / b).clip(0, 1))
        truth = integrate.simpson(density * (second - stats.norm.cdf(low)) / whole, x=t)
        # From the truth to the volume to the bound, the odds twice grow by the densities' ratio.
        most = truth / (truth + (1 - truth) * (density.min() / density.max()) ** 4)
        assert truth <= bound(normal([0, 0], 1), low, high, base, [a, b]) <= most + 1e-9


def test_many_inputs_get_chernoff_s_bound():
    # Six deviations below the mean, for boxes that cut nothing to speak of from the normal.
    found = bound(normal(np.zeros(400), 0.01), -0.5, 0.5, -200 + 6 * 0.2, np.ones(400))
    assert stats.norm.sf(6) < found == pytest.approx(np.exp(-18), rel=1e-5)
    found = of_a_cube(-150 + 3 * 5, np.ones(300))
    assert stats.irwinhall(300).cdf(135) < found == pytest.approx(np.exp(-4.5), rel=1e-5)


def test_normals_that_are_cut_on_one_side_against_sampling():
    rng = np.random.default_rng(0)
    mean, slopes = rng.choice([-0.1, 0, 0.05, 0.5, 1], 40), rng.normal(size=40)
    law = stats.truncnorm(-mean / 0.1, (1 - mean) / 0.1, mean, 0.1)
    values = law.rvs((2000, 40), random_state=rng) @ slopes
    inputs = truncated_normal(mean, 0.1, lower=0, upper=1)
    for sign, share in itertools.product([1, -1], [0.005, 0.1, 0.5]):
        limit = np.quantile(sign * values, share)
        assert bound(inputs, 0, 1, -limit, sign * slopes) >= share
