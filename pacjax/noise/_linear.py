"""Gaussian noise on a linear vote: the chance of a flip at one input, and a bound on its mean."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._arguments import as_float, as_numbers, check_finite, float_type, is_traced
from pacjax._domains import AMOUNT, CONFIDENCE, PROBABILITY, Domain
from pacjax._numerics.elementary import epsilon, log1p, smallest, with_value
from pacjax._numerics.roots import bisect
from pacjax.verify import Interval
from pacjax.verify.internal import competing_classes

# Beyond this many deviations, the normal tail underflows in either precision.
_FAR = 40
_BLOCK = 32


class Vote(NamedTuple):
    """A row of weights and a bias for each class. A binary vote gets a first row of zeros."""

    weights: Array
    bias: Array


class Margins(NamedTuple):
    """With an element for each class that competes with the one that seems to win.

    Attributes:
        margin: Bounds on the winner's margin. A lower bound of 0 or less leaves it in doubt.
        std: Bounds on the standard deviation of the noise in it; exactly 0 only if there is
            none. Both are NaN if an argument was bad.
    """

    margin: Interval
    std: Interval


def _check_covariance(covariance: Array) -> None:
    matrix = np.asarray(covariance, np.float64)
    slack = 4 * len(matrix) * epsilon(covariance) * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise ValueError("covariance must be symmetric and positive semidefinite")


def _prepare(
    weights: Any, bias: Any, x: Any, sigma: Any, covariance: Any, *, stacked: bool
) -> tuple[Vote, Array, Array]:
    """The vote, the input, and the noise as a vector of deviations or a covariance matrix."""
    if (sigma is None) == (covariance is None):
        raise TypeError("give either sigma or covariance")
    name, given = ("sigma", sigma) if covariance is None else ("covariance", covariance)
    dtype = float_type(weights, bias, x, given)
    check_finite(weights=weights, bias=bias, x=x, **{name: given})
    if covariance is None and not is_traced(sigma):
        AMOUNT.check("sigma", sigma)
    w, b, x, noise = (as_float(value, dtype) for value in (weights, bias, x, given))
    if w.ndim not in (1, 2) or w.size == 0 or (w.ndim == 2 and len(w) < 2):
        raise ValueError(
            f"weights must be a vector, or a row for each of two or more classes, not {w.shape}"
        )
    size = w.shape[-1]
    if x.ndim != 1 + stacked or x.shape[-1] != size or x.size == 0:
        wanted = f"(points, {size})" if stacked else f"({size},); batch with vmap"
        raise ValueError(f"x has shape {x.shape}, but must have shape {wanted}")
    noise_shapes = [(), (size,)] if covariance is None else [(size, size)]
    for what, shape, allowed in (
        ("bias", b.shape, [(), w.shape[:-1]]),
        (name, noise.shape, noise_shapes),
    ):
        if shape not in allowed:
            shapes = " or ".join(map(str, dict.fromkeys(allowed)))
            raise ValueError(f"{what} must have shape {shapes}, not {shape}")
    if covariance is None:
        noise = jnp.broadcast_to(noise, (size,))
    elif not is_traced(noise):
        _check_covariance(noise)
    if w.ndim == 1:
        w, b = jnp.stack([jnp.zeros_like(w), w]), jnp.stack([jnp.zeros_like(b), b])
    return Vote(w, jnp.broadcast_to(b, w.shape[:1])), x, noise


def _dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _root(square: Array) -> Array:
    """With a slope of 0 at 0, and not an infinite one."""
    return jnp.where(square <= 0, 0, jnp.sqrt(jnp.where(square <= 0, 1, square)))


def _norms(rows: Array) -> Array:
    """Scaled, so that squares neither overflow nor vanish."""
    scale = lax.stop_gradient(jnp.abs(rows).max(axis=-1))
    # XLA may multiply by the reciprocal, which must not be subnormal.
    scale = jnp.where(scale == 0, 1, jnp.minimum(scale, 0.25 / jnp.finfo(scale.dtype).tiny))
    return scale * _root(((rows / scale[:, None]) ** 2).sum(axis=-1))


def _noise_std(direction: Array, size: Array, noise: Array, slack: float) -> Interval:
    """Bounds on the noise along each row of `direction`, whose terms have magnitudes `size`."""
    tiny = smallest(noise)
    if noise.ndim == 1:
        deviation = _norms(direction * noise[None])
        error = slack * _norms(size * noise[None]) + tiny * (1 + size + noise[None]).sum(axis=-1)
        error = lax.stop_gradient(error)
        limits, valid = (jnp.maximum(deviation - error, 0), deviation + error), (noise >= 0).all()
        noisy = noise != 0
    else:
        variance = (_dot(direction, noise) * direction).sum(axis=-1)
        error = 2 * slack * (_dot(size, jnp.abs(noise)) * size).sum(axis=-1)
        error += (1 + size).sum(axis=-1) * tiny * (1 + size).sum(axis=-1)
        error = lax.stop_gradient(error)
        limits, valid = (_root(variance - error), _root(variance + error)), variance >= -error
        noisy = (noise != 0).any(axis=0)
    reached = ((size != 0) & noisy[None]).any(axis=-1)
    valid &= jnp.isfinite(limits[1])
    return Interval(*(jnp.where(valid, jnp.where(reached, end, 0), jnp.nan) for end in limits))


def margins(vote: Vote, x: Array, noise: Array) -> Margins:
    r"""Bounds on the winner's margins at one input, and on the noise in them.

    For the winner $c$, a competing class $k$ and $v = w_c - w_k$, the margin is
    $v \cdot x + b_c - b_k$, and its noise has the standard deviation $\sqrt{v^T \Sigma v}$. A dot
    product of length $d$ has a forward error of at most about $d u \, |w| \cdot |x|$ in any order
    of summation, for the unit roundoff $u$. Both are widened by such a term, and for underflow.

    Args:
        vote: Weights of shape (classes, d).
        x: Shape (d,).
        noise: Standard deviations of shape (d,), or a covariance of shape (d, d).

    References:
        Higham (2002), Accuracy and Stability of Numerical Algorithms, section 3.1.
    """
    w, b = vote
    scores = _dot(w, x) + b
    winner = scores.argmax()
    competing = competing_classes(winner, len(w))
    # Twice the worst relative error of a sum of this many products, whose factors were rounded too.
    slack, tiny = (len(x) + 8) * epsilon(x), smallest(x)
    size = jnp.abs(w[winner])[None] + jnp.abs(w[competing])
    error = slack * (_dot(size, jnp.abs(x)) + jnp.abs(b[winner]) + jnp.abs(b[competing]))
    error = lax.stop_gradient(error + 4 * tiny * (2 + size + jnp.abs(x)[None]).sum(axis=-1))
    margin = scores[winner] - scores[competing]
    std = _noise_std(w[winner][None] - w[competing], size, noise, slack)
    valid = jnp.isfinite(margin + error).all() & (slack < 0.25)
    std = Interval(*(jnp.where(valid, end, jnp.nan) for end in std))
    return Margins(Interval(margin - error, margin + error), std)


def _tail(margin: Array, std: Array, direction: int) -> Array:
    """Phi(-margin / std) for margin >= 0, rounded up (+1) or down (-1)."""
    eps, floor = epsilon(margin), 64 * smallest(margin)
    far = margin >= _FAR * std
    z = jnp.where(far, _FAR, jnp.where(far, 0, margin) / jnp.where(far, 1, std))
    # The error of erfc grows as z squared, and so does the effect of this change in z.
    tail = lax.erfc(z * (1 - direction * 8 * eps) / math.sqrt(2)) / 2
    return with_value(tail, jnp.maximum(tail * (1 + direction * 32 * eps) + direction * floor, 0))


def ceiling(classes: int) -> float:
    """The most that a linear vote's flip probability can be."""
    return 0.5 if classes == 2 else 1.0


def _union_bound(margin: Array, std: Array) -> Array:
    """The union bound, the sum of Phi(-margin / std) over the competing classes, rounded up.

    They lie along the last axis, with a lower bound on each margin and an upper bound on each std.
    """
    competing = margin.shape[-1]
    most = ceiling(competing + 1)
    total = jnp.where(std == 0, 0, _tail(jnp.maximum(margin, 0), std, +1)).sum(axis=-1)
    total = jnp.minimum(total * (1 + competing * epsilon(total)), most)
    doubtful = ~(margin > 0).all(axis=-1) & (std != 0).any(axis=-1)
    return jnp.where(jnp.isnan(std).any(axis=-1), jnp.nan, jnp.where(doubtful, most, total))


@jax.jit
def _upper(vote: Vote, x: Array, noise: Array) -> Array:
    margin, std = margins(vote, x, noise)
    return _union_bound(margin.lower, std.upper)


@jax.jit
def _limits(vote: Vote, x: Array, noise: Array) -> Interval:
    margin, std = margins(vote, x, noise)
    upper = _union_bound(margin.lower, std.upper)
    lower = jnp.where((margin.lower > 0).all(), _tail(margin.upper, std.lower, -1).max(), 0)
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
        formula (2), as corrected in `docs/published.md`.

    Examples:
        >>> print(f"{flip_probability([0.62, -0.14], 0.0, [1.0, 0.5], sigma=0.5):.5f}")
        0.04176
    """
    if as_numbers("weights", weights).ndim != 1:
        raise ValueError("weights must be a vector; for a row for each class, use flip_limits")
    return _upper(*_prepare(weights, bias, x, sigma, covariance, stacked=False))


def flip_limits(
    weights: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    covariance: ArrayLike | None = None,
) -> Interval:
    r"""Limits on the probability that Gaussian noise changes which of $Wx + b$ is highest.

    If class $k$ overtakes the winner with probability $p_k$, they are $\max p_k$ and
    $\min(1, \sum p_k)$, rounded outward. `weights` has a row, and `bias` an element, for each
    class. The other arguments are those of `flip_probability`. Where the winner's margin is within
    rounding of 0, the limits are 0 and 1, or 0 and 1/2 for two classes.

    Examples:
        >>> weights = [[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]]
        >>> print(*(f"{end:.5f}" for end in flip_limits(weights, 0.0, [1.0, 0.5], sigma=0.5)))
        0.23975 0.25242
    """
    return _limits(*_prepare(weights, bias, x, sigma, covariance, stacked=False))


def mean_flip_probability(margin: Array, std: Array) -> Array:
    """Rounded up. Each argument has a row for each point and a column per competing class."""
    terms, (n, competing) = _union_bound(margin, std), margin.shape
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


# The names of compiled functions are part of the fingerprint of a sweep from 0.2.0.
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
    margin, std = _worst_leads(*_prepare(weights, bias, x, sigma, covariance, stacked=True))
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
    margin, std = _worst_leads(*_prepare(weights, bias, x, unit, covariance, stacked=True))
    return largest_multiple(
        margin,
        std,
        _number("target", target, PROBABILITY, margin.dtype),
        _number("delta", delta, CONFIDENCE, margin.dtype),
        _number("max_sigma", max_sigma, AMOUNT, margin.dtype),
    )
