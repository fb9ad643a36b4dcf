"""The probability that Gaussian noise changes a linear vote's decision at one input."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers
from pacjax._numerics.elementary import epsilon, smallest, with_value
from pacjax.noise._leads import Vote, leads, prepare
from pacjax.verify import Interval

# Beyond this many deviations, the normal tail underflows in either precision.
_FAR = 40


def _tail(gap: Array, spread: Array, direction: int) -> Array:
    """Phi(-gap / spread) for gap >= 0, rounded up (+1) or down (-1)."""
    eps, floor = epsilon(gap), 64 * smallest(gap)
    far = gap >= _FAR * spread
    z = jnp.where(far, _FAR, jnp.where(far, 0, gap) / jnp.where(far, 1, spread))
    # The error of erfc grows as z squared, and so does the effect of this change in z.
    tail = lax.erfc(z * (1 - direction * 8 * eps) / math.sqrt(2)) / 2
    return with_value(tail, jnp.maximum(tail * (1 + direction * 32 * eps) + direction * floor, 0))


def ceiling(classes: int) -> float:
    """The most that a linear vote's flip probability can be."""
    return 0.5 if classes == 2 else 1.0


def upper_limit(gap: Array, spread: Array) -> Array:
    """From each rival's least gap and greatest spread, along the last axis."""
    rivals = gap.shape[-1]
    most = ceiling(rivals + 1)
    total = jnp.where(spread == 0, 0, _tail(jnp.maximum(gap, 0), spread, +1)).sum(axis=-1)
    total = jnp.minimum(total * (1 + rivals * epsilon(total)), most)
    doubtful = ~(gap > 0).all(axis=-1) & (spread != 0).any(axis=-1)
    return jnp.where(jnp.isnan(spread).any(axis=-1), jnp.nan, jnp.where(doubtful, most, total))


@jax.jit
def _upper(vote: Vote, x: Array, noise: Array) -> Array:
    gap, spread = leads(vote, x, noise)
    return upper_limit(gap.lower, spread.upper)


@jax.jit
def _limits(vote: Vote, x: Array, noise: Array) -> Interval:
    gap, spread = leads(vote, x, noise)
    upper = upper_limit(gap.lower, spread.upper)
    lower = jnp.where((gap.lower > 0).all(), _tail(gap.upper, spread.lower, -1).max(), 0)
    return Interval(jnp.where(jnp.isnan(upper), jnp.nan, lower), upper)


def flip_probability(
    weights: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    covariance: ArrayLike | None = None,
) -> Array:
    r"""The probability that noise $n \sim N(0, \Sigma)$ changes the sign of $w \cdot x + b$.

    It is $\Phi(-|w \cdot x + b| / \sqrt{w^T \Sigma w})$, and 0 if no noise reaches the vote.

    Args:
        weights: $w$, a vector. For a majority vote of real-valued linear voters, their mean.
        bias: $b$.
        x: One example. Batch with `vmap`.
        sigma: The noise's standard deviation: one number, or one for each feature.
        covariance: $\Sigma$ in full, in place of `sigma`.

    Returns:
        The probability, rounded up, and never above 1/2. It is NaN if a traced argument is bad.

    References:
        Abbas and Andreopoulos (2022), PAC-Bayesian Bounds on Rate-Efficient Machines, slides,
        formula (2), as corrected in `docs/noise.md`.

    Examples:
        >>> print(f"{flip_probability([0.62, -0.14], 0.0, [1.0, 0.5], sigma=0.5):.5f}")
        0.04176
    """
    if as_numbers("weights", weights).ndim != 1:
        raise ValueError("weights must be a vector; for a row for each class, use flip_limits")
    return _upper(*prepare(weights, bias, x, sigma, covariance, stacked=False))


def flip_limits(
    weights: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    covariance: ArrayLike | None = None,
) -> Interval:
    r"""Limits on the probability that Gaussian noise changes which of $Wx + b$ is highest.

    If rival $k$ overtakes the winner with probability $p_k$, they are $\max p_k$ and
    $\min(1, \sum p_k)$, rounded outward. `weights` has a row, and `bias` an element, for each
    class. The other arguments are those of `flip_probability`. Where the winner's lead is within
    rounding of 0, the limits are 0 and 1, or 0 and 1/2 for two classes.

    Examples:
        >>> weights = [[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]]
        >>> print(*(f"{end:.5f}" for end in flip_limits(weights, 0.0, [1.0, 0.5], sigma=0.5)))
        0.23975 0.25242
    """
    return _limits(*prepare(weights, bias, x, sigma, covariance, stacked=False))
