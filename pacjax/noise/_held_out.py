"""From a linear vote's flip probabilities at held-out points, to a bound on its flip rate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._arguments import as_float, is_traced
from pacjax._domains import AMOUNT, CONFIDENCE, PROBABILITY, Domain
from pacjax._numerics.elementary import epsilon, log1p, smallest, with_value
from pacjax._numerics.roots import bisect
from pacjax.noise._flips import Vote, ceiling, margins, prepare, union_bound

_BLOCK = 32


def mean_flip_probability(margin: Array, std: Array) -> Array:
    """Rounded up. Each argument has a row for each point and a column per competing class."""
    terms, (n, competing) = union_bound(margin, std), margin.shape
    # Summed in blocks, so that the rounding grows with log n and stays small in float32.
    roundings = 4
    while len(terms) > 1:
        terms = jnp.pad(terms, (0, -len(terms) % _BLOCK)).reshape(-1, _BLOCK).sum(axis=1)
        roundings += _BLOCK // 2
    mean = terms[0] / n
    raised = mean * (1 + roundings * epsilon(mean))
    return with_value(mean, jnp.minimum(raised, ceiling(competing + 1)))


@jax.jit
def _bound(margin: Array, std: Array, delta: Array) -> Array:
    most = ceiling(margin.shape[1] + 1)
    return bounds.kl(mean_flip_probability(margin, std), len(margin), delta, loss_range=most)


def _shortfall(q: Array, p: Array, budget: Array) -> Array:
    """budget - kl(min(q, p) || p), rounded up, so at most 0 only if kl_inverse(q, budget) <= p.

    It rises with q, and needs no inner search.
    """
    eps, certain = epsilon(q), p >= 1
    # A little under p, so that the bound still meets it after its own rounding.
    p = jnp.clip(p * (1 - 256 * eps), smallest(p), 1 - eps)
    q = jnp.clip(q, smallest(q), p)
    terms = jnp.stack([q * jnp.log(q / p), (1 - q) * log1p(-q), (q - 1) * log1p(-p)])
    error = 16 * eps * (jnp.abs(terms).sum() + q + budget)
    return jnp.where(certain & ~jnp.isnan(q), -1, budget + error - terms.sum())


@jax.jit
def largest_multiple(margin: Array, std: Array, target: Array, delta: Array, most: Array) -> Array:
    """The largest factor on `std`, up to `most`, at which the bound meets the target; or 0."""
    top, budget = ceiling(margin.shape[1] + 1), -jnp.log(delta) / len(margin)

    def excess(factor: Array) -> Array:
        scaled = factor * std * (1 + 2 * epsilon(std))
        # A product that underflows must not pass for no noise.
        floor = jnp.where((factor > 0) & (std > 0), smallest(std), 0)
        mean = mean_flip_probability(margin, jnp.where(scaled < floor, floor, scaled))
        return _shortfall(mean / top, target / top, budget)

    # Ties make the bound jump at 0, where it has no slope, so the search starts just above.
    least = jnp.minimum(smallest(most), most)
    ends = jax.vmap(excess)(jnp.stack([least, most]))
    root = bisect(excess, least, most, side="lower")
    found = jnp.where(ends[1] <= 0, most, jnp.where(ends[0] >= 0, 0, root))
    valid = ~jnp.isnan(ends).any() & PROBABILITY.contains(target) & AMOUNT.contains(most)
    return jnp.where(valid & CONFIDENCE.contains(delta), found, jnp.nan)


# The names of compiled functions are part of a saved sweep's fingerprint.
@jax.jit
def _worst_leads(vote: Vote, x: Array, noise: Array) -> tuple[Array, Array]:
    margin, std = jax.vmap(margins, (None, 0, None))(vote, x, noise)
    return margin.lower, std.upper


def _number(name: str, value: Any, domain: Domain, dtype: np.dtype) -> Array:
    """A scalar that it is safe to lower, which it is if it must lose digits."""
    if not is_traced(value):
        domain.check(name, value)
    number = as_float(value, dtype)
    if number.ndim:
        raise ValueError(f"{name} must be one number, not shape {number.shape}; batch with vmap")
    exact = dtype == jnp.float64 or getattr(value, "dtype", None) == dtype
    if exact or (not is_traced(value, number) and float(number) <= value):
        return number
    return number * (1 - epsilon(number))


def flip_rate_bound(
    weights: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    *,
    covariance: ArrayLike | None = None,
) -> Array:
    r"""An upper bound on how often Gaussian noise changes a linear vote's decision.

    With $\bar f$ the mean flip probability at $N$ points, it is
    $\frac12 \mathrm{kl}^{-1}(2 \bar f, \ln(1 / \delta) / N)$. With more than two classes, $f$ is
    the upper of `flip_limits`, and both factors go. The vote and the noise are given as for that
    function, or for `flip_probability`.

    Args:
        x: A row for each point. They need no labels, but must be independent draws that had no
            part in choosing the vote or the noise.
        delta: The probability that the bound fails.

    Examples:
        >>> x = jnp.linspace(1, 2, 200)[:, None]
        >>> print(f"{flip_rate_bound([1.0], 0.0, x, sigma=0.5, delta=0.05):.4f}")
        0.0176
    """
    margin, std = _worst_leads(*prepare(weights, bias, x, sigma, covariance, stacked=True))
    return _bound(margin, std, _number("delta", delta, CONFIDENCE, margin.dtype))


def largest_sigma(
    weights: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    target: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    max_sigma: ArrayLike,
    covariance: ArrayLike | None = None,
) -> Array:
    r"""The largest $\sigma$ at which `flip_rate_bound` is at most `target`.

    With probability at least $1 - \delta$, the flip rate is at most `target` at this $\sigma$ and
    at every smaller one. The search costs no confidence, because a linear vote's flip rate rises
    with $\sigma$. The other arguments are those of `flip_rate_bound`.

    Args:
        target: The flip rate to certify, fixed before the points are seen.
        max_sigma: Where the search ends.
        covariance: If given, the noise has $\sigma^2$ times this covariance.

    Returns:
        $\sigma$, from below, with the gradients of the root. It is 0 if no noise can be certified,
        `max_sigma` if that much can, and NaN if a traced argument is bad.

    Examples:
        >>> x = jnp.linspace(1, 2, 200)[:, None]
        >>> print(f"{largest_sigma([1.0], 0.0, x, target=0.0176, max_sigma=10):.2f}")
        0.50
    """
    unit = 1 if covariance is None else None
    margin, std = _worst_leads(*prepare(weights, bias, x, unit, covariance, stacked=True))
    return largest_multiple(
        margin,
        std,
        _number("target", target, PROBABILITY, margin.dtype),
        _number("delta", delta, CONFIDENCE, margin.dtype),
        _number("max_sigma", max_sigma, AMOUNT, margin.dtype),
    )
