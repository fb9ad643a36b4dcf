"""A beta distribution's upper tail and quantile, at a cost that does not depend on its shape.

On the logit scale t = ln(p / q), q = 1 - p, the Beta(a, b) density is the log-concave function
g = p^a q^b / B(a, b). The tail is g times the integral of g(t + u) / g(t) over u > 0, whose
integrand falls from 1 like a Gaussian, an exponential or something between. One Gauss-Legendre
rule therefore serves every a and b, and its terms are all positive, so nothing cancels.

The tail is in logs. The quantile is on the logit scale, and never too low. The logit keeps both p
and 1 - p accurate, so one kernel gives both Clopper-Pearson limits.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics.batching import in_chunks
from pacjax._numerics.elementary import (
    decay,
    epsilon,
    exp_excess,
    is_double,
    log,
    log_excess,
    quick_log,
    rough_log,
    short_exp_excess,
    slope,
    smallest,
    stirling_remainder,
    total_tangent,
)

# A small b makes the tail long. This many exact steps b -> b + 1 come before the quadrature.
_SHIFT = 8
# Nodes per pass over the batch: more would save memory traffic, but compile slowly.
_GROUP = 3
_TERMS = 4  # of the rough continued fraction
_MOST_STEPS = 100
_CHUNK = 1 << 15


class Point(NamedTuple):
    """A place in Beta(a, b), a >= 1. Each field is accurate in its own right."""

    a: Array
    b: Array
    p: Array
    q: Array
    slope: Array  # of ln g in t: a - (a + b) p

    def mirror(self, where: Array) -> "Point":
        """The same place seen from the other end, so that the upper tail becomes the lower."""
        other = (self.b, self.a, self.q, self.p, -self.slope)
        return Point(*(jnp.where(where, new, old) for new, old in zip(other, self, strict=True)))

    def shift(self) -> "Point":
        return self._replace(b=self.b + _SHIFT, slope=self.slope - _SHIFT * self.p)

    @property
    def curvature(self) -> Array:
        """Minus the second derivative of ln g in t."""
        return (self.a + self.b) * self.p * self.q


def log_peak(a: Array, b: Array) -> Array:
    """ln g at its mode. Stirling's remainders replace log-gammas, which cancel at large a + b."""
    remainders = stirling_remainder(a + b) - stirling_remainder(a) - stirling_remainder(b)
    return quick_log(b * (a / (a + b)) / (2 * math.pi)) / 2 + remainders


def deviance(at: Point) -> Array:
    """How far ln g lies below its peak."""
    total = at.a + at.b
    successes = at.a * log_excess(-at.slope / at.a, total / at.a * at.p)
    return successes + at.b * log_excess(at.slope / at.b, total / at.b * at.q)


@jax.jit
def _fall(at: Point, u: Array) -> tuple[Array, Array]:
    """ln g(t) - ln g(t + u) and its derivative in u, written about the smaller of p and q."""
    sign = jnp.where(at.p < at.q, 1, -1).astype(u.dtype)
    lesser, total = jnp.where(at.p < at.q, at.p, at.q), at.a + at.b
    excess = short_exp_excess(sign * u)
    y = lesser * (sign * u + excess)
    fall = total * (lesser * excess - log_excess(y, 1 + y)) - at.slope * u
    return fall, total * (1 - lesser) * sign * y / (1 + y) - at.slope


def _reach(at: Point, depth: float) -> Array:
    """A distance u at which ln g has fallen by `depth` or a little more."""
    parabolic = 2 * depth / (jnp.sqrt(at.slope**2 + 2 * depth * at.curvature) - at.slope)
    guess = parabolic / (1 + 0.14 * jnp.maximum(at.q - at.p, 0) * parabolic)
    # The fall is convex, so a Newton step can only overshoot.
    fall, rate = _fall(at, guess)
    return guess + (depth - fall) / rate


def _legendre_rule(count: int) -> np.ndarray:
    """Nodes on [0, 1] with their weights, in groups: shape (count / _GROUP, _GROUP, 2)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.stack([nodes + 1, weights], axis=1).reshape(-1, _GROUP, 2) / 2


def _integral(at: Point) -> Array:
    """The integral of g(t + u) / g(t) over u > 0, within `_error_limit`."""
    count, depth = (18, 26.0) if is_double(at.p) else (12, 16.0)
    table = jnp.asarray(_legendre_rule(count), at.p.dtype)
    reach = _reach(lax.stop_gradient(at), depth)

    def add_group(i: int, total: Array) -> Array:
        return total + sum(w * decay(_fall(at, node * reach)[0]) for node, w in table[i])

    return reach * lax.fori_loop(0, len(table), add_group, jnp.zeros_like(reach))


def rough_ratio(at: Point) -> Array:
    """The upper tail over g, to about 1e-3 from the mode on, with no elementary function.

    It is the start of DiDonato and Morris's continued fraction, 1 / (d0 + n1 / (d1 + n2 / ...)),
    from ACM Algorithm 708 (1992). The rest is taken to repeat, which makes it a quadratic's root.
    """
    # Single precision is enough, and divides three times as fast.
    a, b, p, q, slope = (x.astype(jnp.float32) for x in at)
    excess = jnp.maximum(1 - slope, 0)

    def numerator(n: float) -> Array:
        share = q / (b + (2 * n - 1))
        return (n * (a - n) * share) * ((a + b + (n - 1)) * share) * (b + (n - 1))

    def denominator(n: float) -> Array:
        rising = n + n * (a - n) * q / (b + (2 * n - 1))
        return rising + (b + n) / (b + (2 * n + 1)) * (excess + n * (1 + p))

    last = denominator(_TERMS)
    rest = (last + jnp.sqrt(jnp.maximum(last * last + 4 * numerator(_TERMS + 0.5), 0))) / 2
    for n in range(_TERMS, 1, -1):
        rest = denominator(n - 1) + numerator(n) / rest
    first = excess / (b + 1) + (a - 1) * (a + b) * (q / (b + 1)) ** 2 / rest
    return 1 / (at.b * first.astype(at.b.dtype))


def _error_limit(log_tail: Array, integrated: Array) -> Array:
    """What a log tail may be short by, when a share `integrated` of it came from the quadrature.

    The constants are measured: `benchmarks/accuracy.py` checks that they are enough.
    """
    if is_double(log_tail):
        return 3e-11 * integrated + 2e-13 + 32 * epsilon(log_tail) * jnp.abs(log_tail)
    return epsilon(log_tail) * (80 + 5 * jnp.abs(log_tail))


def log_upper_tail(at: Point, log_density: Array) -> Array:
    """ln P(X > p) for X ~ Beta(a, b), rounded up, given ln g at the point."""
    # Left of the median the lower tail is the short one, and 1 minus it loses nothing.
    mirror = at.slope - at.p > 0.4
    at = at.mirror(mirror)
    # tail(a, b) = g / b + tail(a, b + 1), unrolled as g / b times a nested sum.
    total = at.a + at.b
    nested = 1 + at.q * (total + (_SHIFT - 1)) * _integral(at.shift())
    for k in reversed(range(1, _SHIFT)):
        nested = 1 + at.q * (total + (k - 1)) / (at.b + k) * nested
    near = log_density + log(nested / at.b)
    error = lax.stop_gradient(_error_limit(near, 1 - 1 / nested))
    other = jnp.exp(jnp.minimum(near - error, -0.01))
    return jnp.where(mirror, -other - log_excess(-other, 1 - other), near + error)


def largest_logit(like: Array) -> float:
    """Beyond this, 1 - p is too near underflow to be told from 0."""
    return -math.log(smallest(like)) - 1


def point_at(a: Array, b: Array, logit: Array) -> Point:
    odds = jnp.exp(jnp.where(logit < 0, logit, -logit))
    p, q = jnp.where(logit < 0, odds, 1) / (1 + odds), jnp.where(logit < 0, 1, odds) / (1 + odds)
    return Point(a, b, p, q, slope=a * q - b * p)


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


def _step(at: Point, ratio: Array, x: Array) -> tuple[Array, Array]:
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
    peak, log_delta, cap, eps = log_peak(a, b), quick_log(delta), largest_logit(a), epsilon(a)
    tolerance = 0.01 if is_double(a) else 0.08

    # Where the density is almost 0, Newton's step is vast. This is about the length of the tail.
    longest = (2 - log_delta) * (1 / b + lax.rsqrt(b) + lax.rsqrt(a))

    def advance(logit: Array, at: Point, ratio: Array, log_tail: Array) -> tuple[Array, Array]:
        step, roughness = _step(at, ratio, log_tail - log_delta)
        return jnp.clip(logit + jnp.minimum(step, longest), -cap, cap), roughness

    # One cheap step leaves so little that a single quadrature mostly ends the search.
    guess = jnp.clip(_first_guess(a, b, delta), -cap, cap)
    at = point_at(a, b, guess)
    ratio = rough_ratio(at)
    better, _ = advance(guess, at, ratio, peak - deviance(at) + rough_log(ratio))
    # Near a tail of 1, the fraction's error exceeds all that is left of it, and the step is wild.
    trusted = (at.slope < 1) & (delta < 0.9) & (ratio > 0) & jnp.isfinite(better)
    start = jnp.where(trusted, better, guess)

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, logit, done = state
        at = point_at(a, b, logit)
        log_density = peak - deviance(at)
        log_tail = log_upper_tail(at, log_density)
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
        return log_peak(a, b) - deviance(point_at(a, b, logit))

    def log_tail(a: Array, b: Array) -> Array:
        return log_upper_tail(point_at(a, b, logit), log_density(a, b))

    slopes = (
        lambda: slope(lambda a: log_tail(a, b), a),
        lambda: slope(lambda b: log_tail(a, b), b),
        lambda: -1 / delta,
    )
    free = logit < largest_logit(logit)
    ratio = jnp.where(free, jnp.exp(jnp.where(free, jnp.log(delta) - log_density(a, b), 0)), 0)
    return logit, ratio * total_tangent(slopes, tangents)


upper_logit.defjvp(_upper_logit_jvp, symbolic_zeros=True)
