"""The upper quantile of a beta distribution, on the logit scale and never too low.

The logit keeps both p and 1 - p accurate, so one kernel gives both Clopper-Pearson limits.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._numerics import beta
from pacjax._numerics.batching import in_chunks
from pacjax._numerics.elementary import (
    epsilon,
    exp_excess,
    is_double,
    log,
    quick_log,
    rough_log,
    slope,
    smallest,
    total_tangent,
)

_MOST_STEPS = 100
_CHUNK = 1 << 14


def largest_logit(like: Array) -> float:
    """Beyond this, 1 - p is too near underflow to be told from 0."""
    return -math.log(smallest(like)) - 1


def point_at(a: Array, b: Array, logit: Array) -> beta.Point:
    odds = jnp.exp(jnp.where(logit < 0, logit, -logit))
    p, q = jnp.where(logit < 0, odds, 1) / (1 + odds), jnp.where(logit < 0, 1, odds) / (1 + odds)
    return beta.Point(a, b, p, q, slope=a * q - b * p)


def _first_guess(a: Array, b: Array, delta: Array) -> Array:
    """Take -ln(1 - p), or -ln p if a > b, to be a gamma variable of its own mean and variance."""
    depth = jnp.maximum(-rough_log(4 * delta * (1 - delta)), 0)
    z = jnp.sign(0.5 - delta) * jnp.sqrt(depth * (2 - 0.43 / (1 + 0.06 * depth)))
    mirror = (a > b) & (b > 0.5)
    a, b, z = jnp.where(mirror, b, a), jnp.where(mirror, a, b), jnp.where(mirror, -z, z)
    # In units of 1 / b and its square. Both are exact at a = 1.
    growth = (a - 1) / (b + 0.5)
    mean = 1 + b * (log(1 + growth) if is_double(a) else jnp.log1p(growth))  # noqa: TID251 (a guess)
    variance = 1 + (a - 1) * (b / (b + 0.5)) * (b / (a + b - 0.5))
    spread = jnp.sqrt(variance) / mean
    # The quantile is about exp(u) times the mean, where exp(u) - 1 - u = w**2 / 2.
    w = (z - spread / 3) * spread
    rising = 1 + w + w * w * (1 / 3 + w / (36 + 6 * abs(w)))
    falling = jnp.exp(w - w * w * (1 / 6 - w / (30 + 3 * abs(w))))
    y = jnp.clip(mean / b * jnp.where(w > 0, rising, falling), smallest(a), largest_logit(a))
    logit = y + log(y - exp_excess(-y))
    return jnp.where(mirror, -logit, logit)


def _step(at: beta.Point, ratio: Array, x: Array) -> tuple[Array, Array]:
    """The change in the logit that lowers the log tail by x, and a measure of its roughness.

    `ratio` is tail / density, the derivative of the logit in x. The tail's differential equation
    gives the higher derivatives free, and they make a step of the fifth order. Far from the root
    it gives way to Newton's, which cannot fail because the log tail is concave.
    """
    k, w = 1 + at.slope * ratio, at.curvature * ratio * ratio
    dk, dw = k * (1 - k) - w, w * ((at.q - at.p) * ratio - 2 * k)
    third = k * k - dk
    fourth = (4 * k - 1) * dk + dw - k * third
    series = 1 + x * (-k / 2 + x * (third / 6 + x * fourth / 24))
    roughness = jnp.abs(x) * (jnp.abs(k) + jnp.sqrt(w))
    trusted = (roughness < 1) & (jnp.abs(series - 1) < 0.6)
    step = ratio * x * jnp.where(trusted, series, 1)
    roughness = jnp.maximum(roughness, jnp.maximum(jnp.abs(x), jnp.abs(step)) / 2)
    # Overshoot by more than the first term that the series leaves out.
    return step + jnp.abs(step) * jnp.minimum(roughness, 0.1) ** 4 / 2, roughness


def _solve(a: Array, b: Array, delta: Array) -> Array:
    peak, log_delta, cap, eps = beta.log_peak(a, b), quick_log(delta), largest_logit(a), epsilon(a)
    tolerance = 0.01 if is_double(a) else 0.08

    # Where the density is almost 0, Newton's step is vast. This is about the length of the tail.
    longest = (2 - log_delta) * (1 / b + lax.rsqrt(b) + lax.rsqrt(a))

    def advance(logit: Array, at: beta.Point, ratio: Array, log_tail: Array) -> tuple[Array, Array]:
        step, roughness = _step(at, ratio, log_tail - log_delta)
        return jnp.clip(logit + jnp.minimum(step, longest), -cap, cap), roughness

    # One cheap step leaves so little that a single quadrature mostly ends the search.
    guess = jnp.clip(_first_guess(a, b, delta), -cap, cap)
    at = point_at(a, b, guess)
    ratio = beta.rough_ratio(at)
    better, _ = advance(guess, at, ratio, peak - beta.deviance(at) + rough_log(ratio))
    # Near a tail of 1, the fraction's error exceeds all that is left of it, and the step is wild.
    trusted = (at.slope < 1) & (delta < 0.9) & (ratio > 0) & jnp.isfinite(better)
    start = jnp.where(trusted, better, guess)

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, logit, done = state
        at = point_at(a, b, logit)
        log_density = peak - beta.deviance(at)
        log_tail = beta.log_upper_tail(at, log_density)
        ratio = jnp.exp(jnp.minimum(log_tail - log_density, cap))
        moved, roughness = advance(logit, at, ratio, log_tail)
        stalled = jnp.abs(moved - logit) <= 2 * eps * (1 + jnp.abs(logit))
        converged = (roughness < tolerance) | stalled
        return count + 1, jnp.where(done, logit, moved), done | converged

    _, logit, done = lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & ~state[2].all(),
        refine,
        (jnp.asarray(0), start, jnp.zeros_like(a, bool)),
    )
    # With delta within rounding of 1 the search may not settle. The cap is always safe.
    return jnp.where(done, logit + eps * (16 + 3 * jnp.abs(logit)), cap)


@jax.custom_jvp
def upper_logit(a: Array, b: Array, delta: Array) -> Array:
    """logit(p) such that P(X > p) = delta for X ~ Beta(a, b), with a >= 1 and equal shapes."""
    return in_chunks(_solve, _CHUNK)(a, b, delta)


def _upper_logit_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    """The implicit function theorem. Only a shape parameter's derivative needs a quadrature."""
    a, b, delta = primals
    logit = upper_logit(a, b, delta)

    def log_density(a: Array, b: Array) -> Array:
        return beta.log_peak(a, b) - beta.deviance(point_at(a, b, logit))

    def log_tail(a: Array, b: Array) -> Array:
        return beta.log_upper_tail(point_at(a, b, logit), log_density(a, b))

    slopes = (
        lambda: slope(lambda a: log_tail(a, b), a),
        lambda: slope(lambda b: log_tail(a, b), b),
        lambda: -1 / delta,
    )
    free = logit < largest_logit(logit)
    ratio = jnp.where(free, jnp.exp(jnp.where(free, jnp.log(delta) - log_density(a, b), 0)), 0)
    return logit, ratio * total_tangent(slopes, tangents)


upper_logit.defjvp(_upper_logit_jvp, symbolic_zeros=True)
