r"""The sum F behind the paper's bound (1), and its root, at a cost that does not depend on n.

With j of n points outside a region of mass p, and i = n - j inside,

    F(s) = sum over j = 1..n of Binomial(j; n, 1 - p) exp(-2 n (r i / j + s)**2).

The terms are log-concave in j, so only those near one mode count. When that peak is wide, every
h-th term, weighted by h, gives the same sum to 1e-12: the error falls as exp(-2 (pi sigma / h)**2).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._numerics.batching import in_chunks
from pacjax._numerics.elementary import (
    epsilon,
    is_double,
    log,
    log_excess,
    negligible,
    nudge_into,
    smallest,
    total_tangent,
    whole_stirling_remainder,
    with_value,
)
from pacjax._numerics.roots import Bracket, accelerated_root

_MODE_STEPS = 22
_CHUNK = 1 << 12


class _Counts(NamedTuple):
    """A split of the sample. Each field is held apart, since n may exceed the precision."""

    inside: Array
    outside: Array
    surplus: Array  # of the points outside, over their expected number

    def move(self, by: Array) -> "_Counts":
        inside, outside, surplus = (jnp.broadcast_to(x, by.shape) for x in self)
        return _Counts(inside - by, outside + by, surplus + by)


class _Sample(NamedTuple):
    risk: Array
    n: Array
    p: Array
    q: Array

    @staticmethod
    def of(risk: Array, n: Array, mass: Array) -> "_Sample":
        p, q = (nudge_into(x, negligible(x), 1) for x in (mass, 1 - mass))
        return _Sample(risk, n, p, q)

    @property
    def mean_counts(self) -> _Counts:
        return _Counts(self.n * self.p, self.n * self.q, jnp.zeros_like(self.n))

    def offset(self, at: _Counts) -> Array:
        """r i / j, which the paper adds to the gap."""
        return self.risk * (at.inside / at.outside)

    def deviance(self, at: _Counts) -> Array:
        def part(count: Array, surplus: Array, mean: Array) -> Array:
            inverse = 1 / count
            return count * log_excess(-surplus * inverse, mean * inverse)

        empty = at.inside <= 0
        inside = part(jnp.where(empty, 1, at.inside), -at.surplus, self.n * self.p)
        return part(at.outside, at.surplus, self.n * self.q) + jnp.where(empty, at.surplus, inside)

    def log_probability(self, at: _Counts) -> Array:
        inside, outside = jnp.maximum(at.inside, 1), at.outside
        remainders = sum(
            sign * whole_stirling_remainder(count)
            for sign, count in ((1, self.n), (-1, inside), (-1, outside))
        )
        peak = remainders - log(2 * math.pi / self.n * inside * outside) / 2
        return jnp.where(at.inside <= 0, 0, peak) - self.deviance(at)


def _mode(sample: _Sample, level: Callable[[_Counts], Array]) -> _Counts:
    """Where the terms peak, if r i / j + s is `level` there. It is never below the mean of j."""
    mean = sample.mean_counts

    def counts_at(log_distance: Array) -> _Counts:
        distance = jnp.maximum(jnp.exp(log_distance) - 1, 1 - mean.outside)
        return mean.move(jnp.minimum(distance, mean.inside))

    def halve(_: int, bracket: Bracket) -> Bracket:
        at = counts_at(bracket.middle)
        odds = (at.inside + 0.5) * sample.q / ((at.outside + 0.5) * sample.p)
        tilt = 4 * level(at) * sample.risk * (sample.n / at.outside) ** 2
        return bracket.cut(bracket.middle, log(odds) + tilt > 0)

    start = Bracket(jnp.zeros_like(sample.n), log(1 + mean.inside))
    return counts_at(lax.fori_loop(0, _MODE_STEPS, halve, start).middle)


def _window(sample: _Sample, mode: _Counts, level: Array) -> tuple[_Sample, _Counts, Array]:
    """The sample and the splits to sum over, along a new first axis, and their log weights."""
    terms = 72 if is_double(level) else 40
    pull = sample.risk * (sample.n / mode.outside) / mode.outside
    curvature = 1 / (mode.inside + 0.5) + 1 / (mode.outside + 0.5)
    curvature += 4 * sample.n * pull * (pull + 2 * level / mode.outside)
    stride = lax.stop_gradient(jnp.maximum(jnp.floor(lax.rsqrt(curvature) * (28 / terms)), 1))

    # Start from whole counts, through the smaller one, and slide the window inside 1 <= j <= n.
    inside, outside = (lax.stop_gradient(jnp.round(count)) for count in mode[:2])
    few_inside = inside < outside
    inside, outside = (
        jnp.where(few_inside, inside, sample.n - outside),
        jnp.where(few_inside, sample.n - inside, outside),
    )
    surplus = jnp.where(sample.p < 0.5, sample.n * sample.p - inside, outside - sample.n * sample.q)
    first = jnp.minimum(jnp.floor(inside / stride) - (terms - 1), -terms // 2)
    first = jnp.maximum(first, jnp.ceil((1 - outside) / stride))
    steps = lax.broadcasted_iota(stride.dtype, (terms, *stride.shape), 0)
    at = _Counts(inside, outside, surplus).move((first[None] + steps) * stride[None])

    sample = _Sample(*(x[None] for x in sample))
    exists = at.inside >= 0
    at = at._replace(inside=jnp.maximum(at.inside, 0))
    return sample, at, jnp.where(exists, sample.log_probability(at) + log(stride)[None], -jnp.inf)


def _log_sum_and_slopes(gap: Array, risk: Array, n: Array, mass: Array) -> tuple[Array, ...]:
    """ln F, and its derivatives in the gap, the risk and the mass."""
    sample = _Sample.of(risk, n, mass)
    fixed, fixed_gap = lax.stop_gradient((sample, gap))
    mode = _mode(fixed, lambda at: fixed.offset(at) + fixed_gap)
    wide, at, log_weights = _window(sample, mode, fixed.offset(mode) + fixed_gap)
    level = wide.offset(at) + gap[None]
    log_terms = log_weights - 2 * wide.n * level**2
    largest = lax.stop_gradient(log_terms.max(axis=0))
    terms = jnp.exp(log_terms - largest[None])

    # More mass moves a point inside, so each term is traded for its neighbour at j - 1. Unlike
    # the derivative of the binomial weight, this does not cancel, and it holds at p = 0 and 1.
    rise = wide.risk * wide.n / (at.outside * jnp.maximum(at.outside - 1, 1))
    trade = jnp.where(at.outside > 1, jnp.expm1(-2 * wide.n * rise * (2 * level + rise)), -1)
    total = terms.sum(axis=0)
    by_gap, by_risk, by_mass = (
        (terms * factor).sum(axis=0) / total
        for factor in (level, level * at.inside / at.outside, trade * at.outside)
    )
    return largest + log(total), -4 * n * by_gap, -4 * n * by_risk, by_mass / sample.q


@jax.custom_jvp
def _chunked_log_sum_and_slopes(*arguments: Array) -> tuple[Array, ...]:
    return in_chunks(_log_sum_and_slopes, _CHUNK)(*arguments)


_chunked_log_sum_and_slopes.defjvp(lambda *pair: jax.jvp(_log_sum_and_slopes, *pair))


def _linearise(gap: Array, risk: Array, n: Array, mass: Array) -> tuple[Array, list[Callable]]:
    """ln F, and for each argument a function that gives the slope in it."""
    value, by_gap, by_risk, by_mass = _chunked_log_sum_and_slopes(gap, risk, n, mass)

    def by_n() -> Array:
        # F exists at whole n only, so this is a secant, as short as the precision allows.
        step = lax.stop_gradient(jnp.ceil(n * math.sqrt(epsilon(n))))
        return (log_sum(gap, risk, n + step, mass) - value) / step

    return value, [lambda: by_gap, lambda: by_risk, by_n, lambda: by_mass]


@jax.custom_jvp
def log_sum(gap: Array, risk: Array, n: Array, mass: Array) -> Array:
    """ln F(gap), for arrays of one shape. A mass of 1 is taken as just under it."""
    return in_chunks(lambda *x: _log_sum_and_slopes(*x)[0], _CHUNK)(gap, risk, n, mass)


def _log_sum_jvp(primals: tuple[Array, ...], tangents: tuple) -> tuple[Array, Array]:
    value, slopes = _linearise(*primals)
    return value, total_tangent(slopes, tangents)


log_sum.defjvp(_log_sum_jvp, symbolic_zeros=True)


def _solve(risk: Array, n: Array, mass: Array, delta: Array) -> Array:
    sample, depth = _Sample.of(risk, n, mass), -log(delta)

    def level_at_root(at: _Counts) -> Array:
        # At the root, the peak term and its neighbours make up delta.
        left = jnp.maximum(depth - sample.deviance(at), 0)
        return jnp.maximum(jnp.sqrt(left / (2 * n)), sample.offset(at))

    mode = _mode(sample, level_at_root)
    wide, at, log_weights = _window(sample, mode, level_at_root(mode))
    # In units of 1 / sqrt(2 n), and relative to delta, so that the sum at the root is 1.
    scale = jnp.sqrt(2 * n)
    offsets, log_weights = wide.offset(at) * scale[None], log_weights + depth[None]

    def value_and_step(x: Array) -> tuple[Array, Array]:
        level = offsets + x[None]
        terms = jnp.exp(log_weights - level**2)
        total, first, second = ((terms * level**k).sum(axis=0) for k in range(3))
        value, mean = log(jnp.maximum(total, smallest(x))), first / total
        # The root of ln F's Taylor parabola, which is ln F itself at r = 0 or p = 0.
        bend = 1 - 2 * (second / total - mean**2)
        return value, value / (mean + jnp.sqrt(jnp.maximum(mean**2 + bend * value, 0)))

    positive = (jnp.exp(log_weights - offsets**2).sum(axis=0) > 1) & (mass < 1)
    # F(s) <= exp(-2 n s**2), with equality at r = 0: a step to that root must not be refused.
    hoeffding = 1.001 * jnp.sqrt(depth)
    root = accelerated_root(
        value_and_step,
        Bracket(jnp.zeros_like(n), hoeffding),
        guess=(level_at_root(mode) - sample.offset(mode)) * scale,
        tolerance=hoeffding * (1e-5 if is_double(n) else 1e-3),
        active=positive,
    )
    return jnp.where(positive, root / scale, 0)


@jax.custom_jvp
def least_gap(risk: Array, n: Array, mass: Array, delta: Array) -> Array:
    """The least s >= 0 with F(s) <= delta, for arrays of one shape."""
    return in_chunks(_solve, _CHUNK)(risk, n, mass, delta)


def _least_gap_jvp(primals: tuple[Array, ...], tangents: tuple) -> tuple[Array, Array]:
    gap = least_gap(*primals)
    _, (by_gap, *slopes) = _linearise(gap, *primals[:3])
    excess = total_tangent([*slopes, lambda: -1 / primals[3]], tangents)
    return gap, excess * jnp.where(gap > 0, -1 / jnp.where(gap > 0, by_gap(), 1), 0)


least_gap.defjvp(_least_gap_jvp, symbolic_zeros=True)


def total(gap: Array, risk: Array, n: Array, mass: Array) -> Array:
    """F(gap), which is 0 at a mass of 1 but has a slope there."""
    value = jnp.exp(log_sum(gap, risk, n, mass))
    return with_value(value, jnp.where(mass < 1, value, 0))
