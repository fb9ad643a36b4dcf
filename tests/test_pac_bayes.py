"""xi, the PAC-Bayes bounds as functions of numbers, and the slides' formulas."""

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import kernel_errors
import oracles
from pacjax import bounds, published, votes
from pacjax._numerics.pac_bayes import xi


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-13), (np.float32, 4e-6)])
def test_xi_is_close_and_never_too_small(dtype, tolerance):
    n = np.array([1, 1.5, 2, 3, 7.25, 10, 100, 1000, 10_001, 1e6, 1e9, 1e12], dtype)
    for size, found in zip(oracles.exact(*n), oracles.exact(*jax.jit(xi)(n)), strict=True):
        assert 0 <= found / oracles.xi(size) - 1 <= tolerance  # twice the margin


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_bound_is_close_and_never_optimistic(dtype):
    errors = np.array(kernel_errors.pac_bayes_kl(seed=1, size=20, dtype=dtype), float)
    assert errors.min() >= 0
    assert errors.max() <= kernel_errors.TOLERANCE[dtype]


def exact_vote_bounds(risk, apart, kl, n, delta, mass):
    single, paired = (oracles.pac_bayes_kl(risk, k * kl, n, delta) for k in (1, 2))
    gibbs = oracles.pac_bayes_kl(risk, kl, n, delta / 2)
    apart = 1 - oracles.pac_bayes_kl(1 - apart, 2 * kl, n, delta / 2)
    c = 1 - (1 - 2 * gibbs) ** 2 / (1 - 2 * apart) if gibbs < 0.5 else 1
    outside = [single, min(1, 2 * single), min(1, 4 * paired), c]
    return [(1 - mass) * limit for limit in outside] + [min(1, 2 * paired), paired]


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_vote_bounds_are_close_and_never_optimistic(dtype):
    rows = [
        (0.05, 0.04, 5, 1000, 0.05, 0),
        (0, 0, 0, 1e7, 1e-30, 0.9),
        (0.3, 0.4, 1, 1e5, 0.05, 0.3),
        (0.01, 0.001, 300, 5e4, 0.9, 0),
        (0.45, 0.2, 2, 20, 0.05, 0.5),
    ]
    for row in np.array(rows, dtype):
        risk, apart, kl, n, delta, mass = row
        found = [
            bounds.verified_pac_bayes_kl(risk, kl, n, mass, delta),
            votes.gibbs_bound(risk, kl, n, delta, mass=mass),
            votes.tandem_bound(risk, kl, n, delta, mass=mass),
            votes.c_bound(risk, apart, kl, n, delta, mass=mass),
            votes.flip_bound(risk, kl, n, delta),
            published.flip_rate_bound(risk, kl, n, delta),
        ]
        for value, expected in zip(found, exact_vote_bounds(*oracles.exact(*row)), strict=True):
            assert value.dtype == dtype
            assert 0 <= mp.mpf(float(value)) / expected - 1 <= kernel_errors.TOLERANCE[dtype]


def test_vacuous_cases_are_one():
    for arguments in [(0, 0, 0), (0, 0, 0.5), (0, np.inf, 100), (1, 0, 100)]:
        assert bounds.pac_bayes_kl(*arguments, 0.05) == 1
    assert votes.c_bound(0.01, 0.4, 0, 1e6, 0.05) == 1  # no sample has these statistics


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "point"),
    [(bounds.pac_bayes_kl, (0.1, 3, 200, 0.05)), (votes.c_bound, (0.2, 0.25, 3, 5000, 0.05))],
)
def test_gradients(function, point):
    point, gradient = np.array(point), jax.jit(jax.grad(lambda x: function(*x)))
    steps = np.diag(point) * 1e-5
    expected = [(function(*point + h) - function(*point - h)) / (2 * h.sum()) for h in steps]
    np.testing.assert_allclose(gradient(point), expected, rtol=1e-6)
    point[-3] = np.inf
    np.testing.assert_array_equal(gradient(point), 0)


def test_the_best_of_many_models_is_covered_only_by_paying_its_divergence():
    n, models, delta = 50, 1000, 0.05

    def worst_miss(divergence):
        # The models have one risk and independent errors. The miss is likeliest just over a limit.
        limits = [float(bounds.pac_bayes_kl(e / n, divergence, n, delta)) for e in range(n)]
        return (1 - stats.binom.sf(np.arange(n), n, limits) ** models).max()

    assert worst_miss(np.log(models)) <= delta < worst_miss(0)


def test_the_best_of_many_models_is_covered_over_a_region():
    n, models, mass, delta = 24, 100, 0.4, 0.05
    risks, miss = np.linspace(0.01, 0.99, 99), 0  # outside the region, where the errors are
    for k in range(1, n + 1):
        limits = [
            float(bounds.verified_pac_bayes_kl(e / k, np.log(models), k, mass, delta))
            for e in range(k + 1)
        ]
        most_errors = np.searchsorted(limits, (1 - mass) * risks) - 1
        chance = 1 - stats.binom.sf(most_errors, k, risks) ** models
        miss += stats.binom.pmf(k, n, 1 - mass) * chance
    assert 0 < miss.max() <= delta


def test_slide_2_as_printed_is_not_the_flip_probability():
    weights, labels = np.array([0.5, 0.3, 0.2]), np.array([1, -1, 1])
    voters, x, sigma = np.array([[1, 0], [0, 1], [0.6, 0.8]]), np.array([1, 0.5]), 0.5
    w, omega = (weights * labels) @ voters, weights @ voters @ voters.T @ weights
    noise = sigma * np.random.default_rng(0).normal(size=(200_000, 2))
    flips = np.mean((x + noise) @ w <= 0)

    printed = published.flip_probability(w @ x, omega, sigma)
    np.testing.assert_allclose(printed, float(mp.ncdf(0.55 / (0.596 * sigma))))
    assert printed > 20 * flips
    repaired = published.flip_probability(-abs(w @ x), np.linalg.norm(w), sigma)
    np.testing.assert_allclose(repaired, flips, atol=0.0015)  # 3.3 standard errors


def test_slide_3_fails_with_fixed_voters():
    size, n, sigma = 100_000, 1000, 1e-3
    seen = np.random.default_rng(0).integers(size, size=n)
    tilt = np.full(size, 1e-8)
    tilt[seen] = 0.01
    posterior = np.concatenate([1 + tilt, 1 - tilt]) / (2 * size)  # on e_k, then on -e_k
    divergence = special.rel_entr(posterior, 1 / (2 * size)).sum()
    w = tilt / size
    flips = special.ndtr(-w / (sigma * np.linalg.norm(w)))  # at each basis vector

    claimed = published.flip_rate_bound(flips[seen].mean(), divergence, n, 0.05)
    np.testing.assert_allclose([claimed, flips.mean()], [0.0067, 0.495], rtol=0.005)


def test_slide_3_fails_with_training_points_as_voters():
    dimensions, n, sigma = 20_000, 100, 0.02
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, dimensions))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    w = rng.choice([-1, 1], n) @ x / n
    seen = special.ndtr(-np.abs(x @ w) / (sigma * np.linalg.norm(w))).mean()
    # On the sphere, the cosine with any w is a rescaled beta variable.
    cosine = stats.beta((dimensions - 1) / 2, (dimensions - 1) / 2, loc=-1, scale=2)
    truth = special.ndtr(-np.abs(cosine.ppf((np.arange(1000) + 0.5) / 1000)) / sigma).mean()

    claimed = published.flip_rate_bound(seen, 0, n, 0.05)
    np.testing.assert_allclose([claimed, truth], [0.054, 0.392], rtol=0.01)
