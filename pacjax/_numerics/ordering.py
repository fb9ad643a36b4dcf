r"""The statistic T that orders the outcomes of a stratified test, and the set on which T <= t.

Two sides have estimated masses $p$ and $1 - p$ from a pool of $N$, and error rates $x_1$ and $x_2$
from $n_1$ and $n_2$ labels. One error weighs $w_1 = p / n_1$ or $w_2 = (1 - p) / n_2$, and $w$ is
the larger. T is an upper quantile of the gamma distribution with

    mean = p x1 + (1 - p) x2 + w
    variance = p w1 x1 (1 - x1) + (1 - p) w2 x2 (1 - x2) + w**2 + p (1 - p) (x2 - x1)**2 / N.

A side with no labels has x = 1 and no weight. With a known mass, N is infinite.

In terms of the scale, variance / mean, T <= t says that mean <= t g(sqrt(scale / t)), for a falling
function g with g(0) = 1. A table of g that depends on delta alone is what defines T here. So T
rises with the mean and with the scale, and lower limits on both give one on T.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics import binomial
from pacjax._numerics.binomial_tables import Rates
from pacjax._numerics.elementary import is_double, negligible

# Beyond this tail, a quantile of a given mean no longer rises with the scale.
LARGEST_TAIL = 0.2
# b times the upper limit from a - 1 events and b others tends to a quantile of Gamma(a).
MANY = 1e14
_TABLE = 1024
# The shape, mean**2 / variance, is never under 1. These have evenly spaced 1 / sqrt(shape).
SHAPES = (_TABLE / np.arange(1, _TABLE + 1)) ** 2


class Sizes(NamedTuple):
    """n1, n2 and N."""

    first: Array
    second: Array
    pool: Array


def _per_label(n: Array) -> Array:
    return jnp.where(n > 0, 1 / jnp.where(n > 0, n, 1), 0)


def error_rate(errors: Array, n: Array) -> Array:
    return jnp.where(n > 0, errors * _per_label(n), 1)


def heavier_weight(mass: Rates, sizes: Sizes) -> Array:
    return jnp.maximum(mass.p * _per_label(sizes.first), mass.q * _per_label(sizes.second))


def moments(x1: Array, x2: Array, mass: Rates, sizes: Sizes) -> tuple[Array, Array]:
    """The mean and the variance."""
    p, q = mass
    w = heavier_weight(mass, sizes)
    variance = p * p * _per_label(sizes.first) * x1 * (1 - x1)
    variance += q * q * _per_label(sizes.second) * x2 * (1 - x2)
    return p * x1 + q * x2 + w, variance + w * w + p * q * (x2 - x1) ** 2 / sizes.pool


def smooth_statistic(x1: Array, x2: Array, mass: Rates, sizes: Sizes, delta: Array) -> Array:
    """T at any delta and without the table, for its derivatives."""
    mean, variance = moments(x1, x2, mass, sizes)
    shape = mean**2 / jnp.maximum(variance, 1e-10 * mean**2)
    events = jnp.where(shape > 1, shape - 1, 0)
    return mean / shape * MANY * binomial.rate_limits(events, jnp.full_like(mean, MANY), delta)[0]


class Threshold(NamedTuple):
    """A value t of the statistic, with g at evenly spaced points from 0 to `extent`."""

    t: Array
    table: Array
    extent: Array

    def largest_mean(self, scale: Array) -> Array:
        """The mean up to which T <= t, at this scale."""
        place = jnp.sqrt(jnp.maximum(scale, 0) * (_TABLE**2 / (self.t * self.extent**2)))
        place = jnp.minimum(place, _TABLE)
        index = jnp.minimum(place.astype(jnp.int32), _TABLE - 1)
        left, right = (self.table.at[i].get(mode="clip") for i in (index, index + 1))
        return self.t * (left + (right - left) * (place - index.astype(place.dtype)))


def threshold(mean: Array, variance: Array, quantiles: Array) -> Threshold:
    """The observed T, raised enough that neither rounding nor the table can lose a tie.

    `quantiles` are those of the gamma distributions of scale 1 and the shapes in `SHAPES`.
    """
    places = jnp.pad(lax.rsqrt(quantiles), (1, 0))
    values = jnp.pad(SHAPES.astype(mean.dtype) / quantiles, (1, 0), constant_values=1)
    even = places[-1] * np.linspace(0, 1, _TABLE + 1, dtype=mean.dtype)
    table = lax.cummin(jnp.interp(even, places, values))

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        t = (ends[0] + ends[1]) / 2
        enough = Threshold(t, table, places[-1]).largest_mean(variance / mean) >= mean
        return jnp.where(enough, ends[0], t), jnp.where(enough, t, ends[1])

    _, t = lax.fori_loop(0, 64, halve, (mean, mean / table[-1]))
    return Threshold(t * (1 + (2e-6 if is_double(t) else 1e-5)), table, places[-1])


def most_errors(
    limit: Threshold, x1: tuple[Array, Array], mass: tuple[Rates, Rates], sizes: Sizes
) -> Array:
    """A count of errors on the second side above which T > t all over a box, or -1.

    T is not monotone in that count, so a search for a crossing proves nothing. A search gives a
    guess, and all counts up to it are let in. The counts above it are then ruled out from the top
    down: the least scale among those that are left caps their mean, and so their number.

    Args:
        limit: The threshold t.
        x1: The least and the greatest error rate on the first side.
        mass: The least and the greatest estimated mass. All four broadcast to the result's shape.
        sizes: n1, n2 and N.
    """
    (a, b), (low, high), n = x1, mass, sizes.second
    least = Rates(low.p, high.q)
    w_least = heavier_weight(least, sizes)
    w_most = heavier_weight(Rates(high.p, low.q), sizes)
    fixed = least.p**2 * _per_label(sizes.first) * jnp.minimum(a * (1 - a), b * (1 - b))
    fixed += w_least**2
    by_labels, by_pool = least.q**2 * _per_label(n), least.p * least.q / sizes.pool
    none = error_rate(jnp.zeros_like(n), n)
    per_mean = [jnp.maximum(n, 1) / jnp.maximum(end.q, negligible(n)) for end in mass]

    def least_scale(errors: Array, anchor: Array) -> Array:
        # The pool's term is convex in x2, so it is replaced by its tangent at `anchor`. This is
        # then a concave function over a convex one, whose least value on an interval is at an end.
        x2, at = error_rate(errors, n), error_rate(anchor, n)
        apart = at - jnp.clip(at, a, b)
        variance = fixed + by_labels * x2 * (1 - x2) + by_pool * apart * (apart + 2 * (x2 - at))
        mean = jnp.maximum(low.p * b + low.q * x2, high.p * b + high.q * x2) + w_most
        return variance / mean

    def count_at(mean: Array) -> Array:
        # Without its last term the mean is linear in the mass, so it is least at an end.
        ends = zip(mass, per_mean, strict=True)
        counts = [(mean - w_least - end.p * a - end.q * none) * per for end, per in ends]
        return jnp.clip(jnp.maximum(*counts), -0.5, n + 0.5)

    def secant(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        steps, x, moved, last = state
        within = jnp.clip(x, 0, n)
        excess = count_at(limit.largest_mean(least_scale(within, within))) - x
        fall = (last - excess) * moved
        step = excess * jnp.where(fall > 0.3 * moved**2, moved**2 / jnp.where(fall > 0, fall, 1), 1)
        return steps + 1, x + step, step, excess

    top = count_at(limit.t)
    _, guess, *_ = lax.while_loop(
        lambda state: (state[0] < 1) | ((state[0] < 12) & (jnp.abs(state[2]).max() > 0.1)),
        secant,
        (jnp.asarray(0), top, jnp.zeros_like(top), jnp.zeros_like(top)),
    )
    admitted = jnp.clip(jnp.floor(guess - 0.1), -1, n)
    bottom = jnp.minimum(admitted + 1, n)

    def rule_out(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, top, _ = state
        ends = bottom, jnp.maximum(top, bottom)
        scale = jnp.minimum(*(least_scale(end, (ends[0] + ends[1]) / 2) for end in ends))
        lowered = jnp.minimum(jnp.floor(count_at(limit.largest_mean(scale))), top)
        return steps + 1, jnp.maximum(lowered, admitted), top

    top = jnp.maximum(jnp.floor(top), admitted)
    return lax.while_loop(
        lambda state: (state[0] < 64) & ((state[1] < state[2]) & (state[1] > admitted)).any(),
        rule_out,
        (jnp.asarray(0), top, top + 1),
    )[1]
