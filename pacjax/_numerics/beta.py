r"""The upper tail of a beta distribution, in logs, at a cost that does not depend on its shape.

On the logit scale t = ln(p / q), q = 1 - p, the Beta(a, b) density is the log-concave function
g = p^a q^b / B(a, b). The tail is g times the integral of g(t + u) / g(t) over u > 0, whose
integrand falls from 1 like a Gaussian, an exponential or something between. One Gauss-Legendre
rule therefore serves every a and b, and its terms are all positive, so nothing cancels.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics.elementary import (
    decay,
    epsilon,
    is_double,
    log,
    log_excess,
    quick_log,
    short_exp_excess,
    stirling_remainder,
)

# A small b makes the tail long. This many exact steps b -> b + 1 come before the quadrature.
_SHIFT = 8
# Nodes per pass over the batch: more would save memory traffic, but compile slowly.
_GROUP = 3
_TERMS = 4  # of the rough continued fraction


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
