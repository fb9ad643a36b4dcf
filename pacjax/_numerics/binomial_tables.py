r"""Binomial probabilities on a grid of rates, and what can happen between its nodes.

For any set $S$ of outcomes, $\ln P(S) = \ln \sum_{k \in S} \binom{n}{k} e^{k \eta} - A(\eta)$,
where $\eta$ is the logit of the rate and $A = n \ln(1 + e^\eta)$. The first term is convex. So
between two nodes $\ln P(S)$ exceeds its chord in $\eta$ by no more than $A$ falls short of its own.
With nodes $h$ standard deviations apart that is about $h^2 / 8$, whatever $S$ is. The same holds
for several independent binomials at once, and their shortfalls add.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import epsilon, log, log1p, log_excess, whole_stirling_remainder

# No node has an expected count under this, of events or of the others, so every logit is finite.
_LEAST_COUNT = 1e-4


class Rates(NamedTuple):
    """Rates and their complements, each accurate in its own right."""

    p: Array
    q: Array

    @property
    def angle(self) -> Array:
        """arcsin(sqrt(p)), on which scale n trials have deviation 1 / (2 sqrt(n)) at any rate."""
        return jnp.arctan2(jnp.sqrt(self.p), jnp.sqrt(self.q))


def at_angles(angles: Array, n: Array) -> Rates:
    """The nodes of a grid for n trials, moved just inside (0, 1)."""
    edge = jnp.sqrt(_LEAST_COUNT / jnp.maximum(n, 1))
    angles = jnp.clip(angles, edge, math.pi / 2 - edge)
    return Rates(jnp.sin(angles) ** 2, jnp.cos(angles) ** 2)


def window(n: Array, rates: Rates, depth: Array) -> tuple[Array, Array]:
    """The first and last count, beyond each of which no rate puts more than exp(-depth).

    This is Bernstein's inequality. `rates` has shape (nodes,).
    """
    reach = depth / 3 + jnp.sqrt(depth**2 / 9 + 2 * depth * n * rates.p * rates.q)
    first, last = jnp.floor((n * rates.p - reach).min()), jnp.ceil((n * rates.p + reach).max())
    return jnp.maximum(first, 0), jnp.minimum(last, n)


def _deviance(k: Array, n: Array, rates: Rates) -> Array:
    """n kl(k / n, p), as two terms that are never negative."""
    surplus = jnp.where(rates.p < rates.q, k - n * rates.p, n * rates.q - (n - k))

    def term(count: Array, surplus: Array, rate: Array) -> Array:
        inverse = 1 / jnp.where(count > 0, count, 1)
        expected = n * rate
        excess = log_excess(-surplus * inverse, jnp.where(n > 0, expected * inverse, 1))
        return jnp.where(count > 0, count * excess, expected)

    return term(k, surplus, rates.p) + term(n - k, -surplus, rates.q)


def bin_probabilities(starts: Array, width: Array, n: Array, rates: Rates) -> Array:
    """Upper limits on P(start <= Binomial(n, p) < start + width), of shape (bins, nodes).

    The log probability is concave in the count, so it lies under the line through its values at a
    bin's middle count and the next. The bin is then a geometric sum. That is exact for a width of
    1, and too large by about (width / deviation)**2 / 24 otherwise. Bins beyond n have 0.
    """
    count = jnp.clip(n + 1 - starts, 0, width)[:, None]
    before = jnp.floor(jnp.maximum(count - 1, 0) / 2)
    k = jnp.minimum(starts[:, None] + before, n)
    rates = Rates(rates.p[None], rates.q[None])

    # Stirling's form of the binomial coefficient, which does not cancel at large n.
    total, some, rest = (jnp.maximum(x, 1) for x in (n, k, n - k))
    remainder = whole_stirling_remainder
    peak = log(total / (2 * math.pi * some * rest)) / 2
    peak += remainder(total) - remainder(some) - remainder(rest)
    middle = jnp.where((k > 0) & (k < n), peak, 0) - _deviance(k, n, rates)

    # The sum runs down from its largest term, so that it cannot overflow.
    slope = log(rest / (k + 1)) + log(rates.p / rates.q)
    largest = middle + jnp.maximum(-before * slope, (count - 1 - before) * slope)
    # sum(exp(-|slope| j), j < count) = count exp(-|slope| (count - 1) / 2) times a ratio of two
    # sinh(x) / x, whose logarithm is at most slope**2 (count**2 - 1) / 24.
    spread = slope * slope * (count * count - 1) / 24 - jnp.abs(slope) * (count - 1) / 2
    return jnp.minimum(count * jnp.exp(largest + jnp.minimum(spread, 0)), 1)


class Slack(NamedTuple):
    """What to allow at each node, so that chords in the logit cover the cells on both sides."""

    log_probability: Array  # ln P(S) is at most the chord plus this
    above: Array  # the rate is at most the chord plus this
    below: Array  # and at least the chord less this


def slack(n: Array, rates: Rates, depth: Array) -> Slack:
    """The allowances for rising nodes of shape (nodes,).

    They also cover the rates that `at_angles` cuts off, and the rounding of `bin_probabilities`
    down to exp(-depth).
    """
    # A cell is mirrored into the lower half, where its width is accurate.
    mirrored = rates.p[:-1] + rates.p[1:] > 1
    ends = (
        jnp.where(mirrored, rates.q[1:], rates.p[:-1]),
        jnp.where(mirrored, rates.q[:-1], rates.p[1:]),
    )
    low, high = jnp.minimum(*ends), jnp.maximum(*ends)
    rise = log1p((high - low) / (1 - high))
    step = rise + log1p((high - low) / low)
    # A is furthest from its chord at the rate `touch`, by n kl(touch, either end). The larger of
    # the two is enough even if `touch` is inexact, since one rises with it and the other falls.
    touch = jnp.clip(rise / jnp.where(step > 0, step, 1), low, high)
    both = jnp.stack([low, high])
    shortfall = n * _deviance(touch[None], jnp.ones_like(n), Rates(both, 1 - both)).max(axis=0)
    # The slope of the rate in the logit varies by at most a factor exp(step) over a cell. The rate
    # is convex under 1/2 and concave over it, so it strays from its chord to one side.
    stray = (high - low) * jnp.minimum(step / 4, 1)

    def at_nodes(cells: Array) -> Array:
        return jnp.maximum(jnp.pad(cells, (1, 0)), jnp.pad(cells, (0, 1)))

    # Rounding n p moves a count by a few ulps, against a log probability of slope z / deviation.
    deviation = jnp.sqrt(n * jnp.minimum(rates.p, rates.q))
    rounding = 8 * epsilon(n) * (32 + 4 * depth + deviation * jnp.sqrt(2 * depth))
    cut = 2 * _LEAST_COUNT / jnp.maximum(n, 1)
    return Slack(
        at_nodes(shortfall) + rounding + 2 * _LEAST_COUNT,
        at_nodes(jnp.where(rates.p[1:] > 0.5, stray, 0)) + cut,
        at_nodes(jnp.where(rates.p[:-1] < 0.5, stray, 0)) + cut,
    )
