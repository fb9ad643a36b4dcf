"""Signed relative errors of the kernels against mpmath, on seeded inputs. Positive is safe."""

import mpmath as mp
import numpy as np

import oracles
from pacjax import bounds

TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}
LARGEST_N = {np.float64: 1e9, np.float32: 1e7}


def draw(seed, size, dtype):
    """Counts, sample sizes and deltas: whole and real, at both ends and in the middle."""
    rng = np.random.default_rng(seed)

    def either(*options):
        return np.choose(rng.integers(len(options), size=size), options)

    def log_uniform(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    n = either(log_uniform(1, 100), log_uniform(1, LARGEST_N[dtype]))
    few = np.minimum(log_uniform(0.1, 2000), n * rng.random(size))
    count = either(few, n - few, n * rng.random(size))
    whole = rng.random(size) < 0.6
    n, count = (np.where(whole, np.floor(x), x) for x in (n, count))
    delta = either(log_uniform(1e-30, 0.5), log_uniform(1e-3, 0.5), rng.random(size))
    return rng, *(x.astype(dtype) for x in (count, n, delta))


def _rows(function, *columns):
    values = np.asarray(function(*columns))
    assert values.dtype == columns[0].dtype
    return [oracles.exact(*row) for row in zip(values, *columns, strict=True)]


def clopper_pearson(seed, size, dtype):
    def error(value, errors, n, delta):
        def excess(rate):
            return mp.log(oracles.binomial_cdf(errors, n, rate) / delta)

        start = min(value, 1 - mp.mpf(TOLERANCE[dtype]) / 100)
        if value == 1 and excess(start) >= 0:
            return 0
        return value / oracles.root_near(excess, start) - 1

    return [error(*row) for row in _rows(bounds.clopper_pearson, *draw(seed, size, dtype)[1:])]


def mass_lower(seed, size, dtype):
    def error(value, hits, n, alpha):
        def excess(mass):
            return mp.log(oracles.beta_cdf(hits, n - hits + 1, mass) / alpha)

        if value == 0:
            return 0 if hits == 0 or excess(mp.mpf(4 * float(np.finfo(dtype).tiny))) >= 0 else 1
        # The limit is about alpha ** (1 / hits), which magnifies every rounding by 1 / hits.
        return (1 - value / oracles.root_near(excess, value)) * min(hits, 1)

    return [error(*row) for row in _rows(bounds.mass_lower, *draw(seed, size, dtype)[1:])]


def verified_p_value(seed, size, dtype):
    def error(value, target, errors, n, mass):
        truth = oracles.binomial_cdf(errors, n, target / (1 - mass)) if target < 1 - mass else 0
        return (value >= truth) - 1 if truth < 1e-30 else value / truth - 1

    rng, errors, n, _ = draw(seed, size, dtype)
    spread = np.sqrt(1 / (errors + 1.0) + 1 / (n - errors + 1.0))
    odds = (errors + 1.0) / (n - errors + 1.0) * np.exp(spread * rng.uniform(-4, 12, size))
    mass = rng.random(size) * rng.integers(2, size=size)
    target = (odds / (1 + odds) * (1 - mass)).astype(dtype)
    columns = target, errors, n, mass.astype(dtype)
    return [error(*row) for row in _rows(bounds.verified_p_value, *columns)]


def kl_inverse(seed, size, dtype):
    _, errors, n, delta = draw(seed, size, dtype)
    rows = _rows(bounds.kl_inverse, errors / n, -np.log(delta) / n)
    return [value / oracles.kl_inverse(q, budget) - 1 for value, q, budget in rows]


def pac_bayes_kl(seed, size, dtype):
    rng, errors, n, delta = draw(seed, size, dtype)
    divergence = (10 ** rng.uniform(-3, 3, size) * rng.integers(2, size=size)).astype(dtype)
    rows = _rows(bounds.pac_bayes_kl, errors / n, divergence, n, delta)
    return [value / oracles.pac_bayes_kl(*arguments) - 1 for value, *arguments in rows]


KERNELS = (clopper_pearson, mass_lower, verified_p_value, kl_inverse)
