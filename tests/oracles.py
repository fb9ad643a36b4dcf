"""Reference values that share no code or method with pacjax."""

import mpmath as mp
import numpy as np
from scipy import optimize, special, stats

mp.mp.dps = 60


def exact(*values):
    return [mp.mpf(float(value)) for value in values]


def _lower_beta_fraction(a, b, x):
    """I_x(a, b) by the continued fraction DLMF 8.17.22; `mp.betainc` is too slow at large a + b."""
    value, c, d = mp.mpf(1), mp.mpf(1), mp.mpf(0)
    for k in range(1, 10**7):
        m = k // 2
        numerator = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        term = numerator * x / ((a + k - 1) * (a + k))
        c, d = 1 + term / c, 1 / (1 + term * d)
        value *= c * d
        if abs(c * d - 1) < 1e-35:
            break
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    return mp.exp(a * mp.log(x) + b * mp.log1p(-x) - log_beta) / (a * value)


def beta_cdf(a, b, x):
    if x <= 0 or x >= 1:
        return mp.mpf(x >= 1)
    if x < (a + 1) / (a + b + 2):
        return _lower_beta_fraction(a, b, x)
    return 1 - _lower_beta_fraction(b, a, 1 - x)


def binomial_cdf(errors, n, rate):
    return mp.mpf(1) if errors == n else beta_cdf(n - errors, errors + 1, 1 - rate)


def root_near(f, x):
    """The root of a smooth `f`, from an estimate that is already good to a few digits."""
    a, b = x, x * (1 - mp.mpf(10) ** -20)
    fa = f(a)
    for _ in range(40):
        fb = f(b)
        a, b, fa = b, min(b - fb * (b - a) / (fb - fa), (1 + b) / 2), fb
        if abs(b / a - 1) < 1e-22:
            return b
    raise ArithmeticError(f"no root near {x}")


def divergence(q, p):
    if p >= 1:
        return mp.inf if q < 1 else mp.mpf(0)
    return (q * mp.log(q / p) if q else 0) + (1 - q) * (mp.log1p(-q) - mp.log1p(-p))


def kl_inverse(q, budget):
    low, high = q, mp.mpf(1)
    for _ in range(170):
        middle = (low + high) / 2
        low, high = (middle, high) if divergence(q, middle) <= budget else (low, middle)
    return low


def xi(n):
    """By its defining sum, the incomplete gamma function, or at large n Ramanujan's series."""
    if n > 10_000:
        theta = mp.mpf(1) / 3 + 4 / (135 * n) - 8 / (2835 * n**2) - 16 / (8505 * n**3)
        return 1 + mp.exp(mp.loggamma(n + 1) + n - n * mp.log(n)) / 2 - theta
    if n % 1 or n > 200:
        return 1 + mp.exp(n) * n ** (1 - n) * mp.gammainc(n, n)
    terms = (mp.binomial(n, k) * (k / n) ** k * (1 - k / n) ** (n - k) for k in range(int(n) + 1))
    return mp.fsum(terms)


def pac_bayes_kl(risk, kl, n, delta):
    return kl_inverse(risk, (kl + mp.log(xi(n) / delta)) / n)


def tail_sum(gap, risk, n, mass):
    """The paper's F, term by term."""
    return mp.fsum(
        mp.binomial(n, j)
        * mass ** (n - j)
        * (1 - mass) ** j
        * mp.exp(-2 * n * ((n - j) * risk / j + gap) ** 2)
        for j in range(1, n + 1)
    )


def implicit_gap(risk, n, mass, delta):
    """Bound (1) from every term that does not underflow, with SciPy."""
    j = np.arange(1, n + 1)
    weights = stats.binom.pmf(n - j, n, mass)  # unlike logpmf, accurate at large n
    j, log_weights = j[weights > 0], np.log(weights[weights > 0])

    def excess(gap):
        log_terms = log_weights - 2 * n * ((n - j) * risk / j + gap) ** 2
        return special.logsumexp(log_terms) - np.log(delta)

    if not len(j) or excess(0) <= 0:
        return 0.0
    return optimize.brentq(excess, 0, 30, xtol=1e-18, rtol=1e-15)
