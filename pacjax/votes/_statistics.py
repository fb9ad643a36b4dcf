"""What the bounds need to know of a vote: its ballots, their means, and KL(Q || P).

Weights over voters stand for the distribution that they are proportional to.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_float, float_type, is_traced, require
from pacjax._domains import FINITE, RATE, Domain
from pacjax._formulas import reduction
from pacjax._numerics.elementary import (
    accurate_sum,
    epsilon,
    log_excess,
    round_up,
    smallest,
    with_value,
)

_Condition = dict[str, Callable[[dict[str, Array]], Array]]

_WEIGHT = Domain("in [0, 1e18]", lambda w: (w >= 0) & (w <= 1e18), 1, rounding=+1)
_BALLOTS = ("n", "voters", "classes")
_LABEL = Domain(
    "whole numbers from 0 up", lambda y: (y >= 0) & (y < math.inf) & (y.round() == y), 0, +1
)
_SCALE = Domain("in [1e-18, 1e18]", lambda s: (s >= 1e-18) & (s <= 1e18), 1, rounding=+1)
_FAR = 1e12  # this many prior deviations make any bound vacuous, and still square in float32


def class_ballots(predictions: ArrayLike, classes: int) -> Array:
    """Ballots for voters that each name one class, from 0 to `classes` - 1, on a new last axis.

    Examples:
        >>> print(class_ballots(jnp.array([2, 0]), classes=3))
        [[0. 0. 1.]
         [1. 0. 0.]]
    """
    if not is_traced(predictions):
        known = np.isin(np.asarray(predictions), np.arange(classes))
        require(known, f"predictions must be classes from 0 to {classes - 1}", it=predictions)
    dtype = float_type(predictions)
    named = as_float(predictions, dtype)[..., None]
    ballots = named == lax.broadcasted_iota(dtype, (*named.shape[:-1], classes), named.ndim - 1)
    return jnp.where(ballots.any(-1, keepdims=True), ballots.astype(dtype), jnp.nan)


def sign_ballots(outputs: ArrayLike) -> Array:
    """Ballots for voters with outputs in [-1, 1], whose vote is the sign of their weighted mean.

    Class 0 is the negative one, and class 1 the positive one.

    Examples:
        >>> print(sign_ballots(jnp.array([1.0, -0.5])))
        [[0.   1.  ]
         [0.75 0.25]]
    """
    if not is_traced(outputs):
        require(np.abs(np.asarray(outputs)) <= 1, "outputs must be in [-1, 1]", it=outputs)
    outputs = as_float(outputs, float_type(outputs))
    outputs = jnp.where(jnp.abs(outputs) <= 1, outputs, jnp.nan)
    return jnp.stack([1 - outputs, 1 + outputs], axis=-1) / 2


def _has_weight(name: str) -> _Condition:
    """The condition under which an argument can be normalised."""
    return {f"{name} must have a sum of at least 1e-18": lambda given: given[name].sum() >= 1e-18}


def _sums_to_one(name: str) -> _Condition:
    # The tolerance is wide enough for a softmax in half precision.
    rule = f"{name} must sum to 1 over the classes, the last axis"
    return {rule: lambda given: (jnp.abs(given[name].sum(-1) - 1) <= 0.01).all()}


def _normalise(weights: Array) -> Array:
    return weights / accurate_sum(weights)


class Statistics(NamedTuple):
    """Means over a sample. W is the share of the vote that goes to wrong classes at a point.

    Attributes:
        gibbs_risk: Of W, the chance that a voter drawn from the posterior errs. Rounded up.
        tandem_risk: Of W**2, the chance that two such voters both err. Rounded up.
        disagreement: Of 2 W (1 - W), the chance that just one of the two errs. Rounded down.
        vote_risk: Of the vote's errors, with ties and near-ties within rounding among them. It
            enters no bound.
    """

    gibbs_risk: Array
    tandem_risk: Array
    disagreement: Array
    vote_risk: Array


def _shares(posterior: Array, ballots: Array) -> Array:
    """Each class's share of the vote, of shape (n, classes)."""
    ballots = ballots / ballots.sum(-1, keepdims=True)
    return jnp.einsum("v,nvc->nc", _normalise(posterior), ballots, precision=lax.Precision.HIGHEST)


def _relative_error(ballots: Array) -> float:
    """The worst relative error of a product of two shares. All the terms in it are positive."""
    _, voters, classes = ballots.shape
    return math.expm1((voters + 3 * classes + 16) * epsilon(ballots))


def _mean(values: Array, error: float, at_most: float = 1) -> Array:
    mean = accurate_sum(values) / max(len(values), 1)
    return with_value(mean, jnp.clip(mean * (1 + error), 0, at_most))


@reduction(
    {"posterior": ("voters",), "ballots": _BALLOTS, "labels": ("n",)},
    {
        **_has_weight("posterior"),
        **_sums_to_one("ballots"),
        "labels must be under the number of classes, the last axis of ballots": (
            lambda values: (values["labels"] < values["ballots"].shape[-1]).all()
        ),
    },
    posterior=_WEIGHT,
    ballots=RATE,
    labels=_LABEL,
)
def statistics(posterior: Array, ballots: Array, labels: Array) -> Statistics:
    """The empirical quantities behind `gibbs_bound`, `tandem_bound` and `c_bound`.

    The cost is linear in the number of voters, also for the means over pairs of them.

    Args:
        posterior: Weights, of shape (..., voters).
        ballots: Shape (..., n, voters, classes), from `class_ballots`, `sign_ballots` or a softmax.
        labels: The true classes, counted from 0, of shape (..., n).

    Examples:
        >>> ballots = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]
        >>> found = statistics([1, 1], ballots, labels=[0, 0])
        >>> print(*(f"{value:.3f}" for value in found))
        0.250 0.125 0.250 0.500
    """
    shares, error = _shares(posterior, ballots), _relative_error(ballots)
    is_label = labels[:, None] == jnp.arange(shares.shape[1])[None, :]
    right, competing = jnp.where(is_label, shares, 0).sum(1), jnp.where(is_label, 0, shares)
    wrong, lost = competing.sum(1), right <= competing.max(1) * (1 + error)
    return Statistics(
        gibbs_risk=_mean(wrong, error),
        tandem_risk=_mean(wrong**2, error),
        disagreement=_mean(2 * wrong * right, -error, at_most=0.5),
        vote_risk=_mean(lost.astype(shares.dtype), 0),
    )


@reduction(
    {"posterior": ("voters",), "ballots": _BALLOTS, "noisy_ballots": _BALLOTS},
    _has_weight("posterior") | _sums_to_one("ballots") | _sums_to_one("noisy_ballots"),
    posterior=_WEIGHT,
    ballots=RATE,
    noisy_ballots=RATE,
)
def paired_flip_rate(posterior: Array, ballots: Array, noisy_ballots: Array) -> Array:
    r"""How often one voter on an input differs from another on its noisy copy, rounded up.

    This is $\hat g$ for `flip_bound`. For outputs in $[-1, 1]$ with weighted mean $a$, it is the
    mean of $(1 - a(x) a(x + \text{noise})) / 2$. It needs no labels.

    Args:
        posterior: Weights, of shape (..., voters).
        ballots: Shape (..., n, voters, classes).
        noisy_ballots: The same for one independent noisy copy of each point. Several copies of one
            point do not count as several points.

    Examples:
        >>> ballots = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]
        >>> print(f"{paired_flip_rate([1, 1], ballots, ballots):.3f}")
        0.250
    """
    clean, noisy = _shares(posterior, ballots), _shares(posterior, noisy_ballots)
    # One minus the agreement would cancel.
    others = 1 - jnp.eye(clean.shape[1], dtype=clean.dtype)
    elsewhere = jnp.matmul(noisy, others, precision=lax.Precision.HIGHEST)
    return _mean((clean * elsewhere).sum(1), _relative_error(ballots))


@reduction(
    {"posterior": ("voters",), "prior": ("voters",)},
    _has_weight("posterior") | _has_weight("prior"),
    posterior=_WEIGHT,
    prior=_WEIGHT,
)
def categorical_divergence(posterior: Array, prior: Array | float = 1.0) -> Array:
    r"""$\sum_i q_i \ln(q_i / p_i)$, which is infinite if $Q$ weighs a voter that $P$ does not.

    Args:
        posterior: Weights, of shape (..., voters). At a weight of 0 the true slope is infinite,
            and the gradient leaves that term out.
        prior: Weights of that shape, or one number for the uniform prior.

    Examples:
        >>> print(f"{categorical_divergence([0.5, 0.5, 0, 0], prior=[1, 1, 1, 1]):.4f}")
        0.6931
    """
    q, p = _normalise(posterior), _normalise(jnp.asarray(prior))
    used, possible = q >= smallest(q), p >= smallest(p)
    log_q, log_p = (jnp.log(jnp.where(used & possible, x, 1)) for x in (q, p))
    terms = q * (log_q - log_p)
    margin = 8 * epsilon(q) * q * (1 + jnp.abs(log_q) + jnp.abs(log_p))
    total = accurate_sum(with_value(terms, terms + margin))
    return jnp.where(((posterior > 0) & ~possible).any(), jnp.inf, total)


@reduction(
    dict.fromkeys(("mean", "scale", "prior_mean", "prior_scale"), ("dimensions",)),
    mean=FINITE,
    scale=_SCALE,
    prior_mean=FINITE,
    prior_scale=_SCALE,
)
def _diagonal_divergence(mean: Array, scale: Array, prior_mean: Array, prior_scale: Array) -> Array:
    eps = epsilon(mean)
    # The rounding margins allow for arguments that lost digits before they were subtracted.
    blur = eps * jnp.abs(mean) + eps * jnp.abs(prior_mean) + 2 * smallest(mean)
    far = (jnp.abs(mean - prior_mean) + blur > _FAR * prior_scale) | (scale > _FAR * prior_scale)
    shift, blur = (jnp.where(far, 0, x) / prior_scale for x in (mean - prior_mean, blur))
    scale = jnp.where(far, prior_scale, scale)
    growth, ratio = (scale - prior_scale) / prior_scale, scale / prior_scale
    terms = (shift**2 + growth**2) / 2 + log_excess(growth, ratio)
    margin = blur * (jnp.abs(shift) + blur) + 4 * eps * (jnp.abs(growth) * (1 + ratio) + eps)
    total = round_up(accurate_sum(with_value(terms, terms + margin)), jnp.inf)
    return jnp.where(far.any(), jnp.inf, total)


def _is_a_tree(value: Any) -> bool:
    """A list is an array, if its items could be stacked."""
    if not isinstance(value, list | tuple) or hasattr(value, "_fields"):
        return not jax.tree_util.all_leaves([value])
    shapes = {tuple(map(np.shape, jax.tree.leaves(item))) for item in value}
    return len(shapes) > 1 or any(map(_is_a_tree, value))


def gaussian_divergence(mean: Any, scale: Any, prior_mean: Any, prior_scale: Any) -> Array:
    r"""The divergence of $N(\mu, \mathrm{diag}\, s^2)$ from $N(\mu_0, \mathrm{diag}\, s_0^2)$.

    $$\sum_i \frac{(\mu_i - \mu_{0i})^2 + s_i^2}{2 s_{0i}^2} - \frac12 - \ln\frac{s_i}{s_{0i}}$$

    The scales are standard deviations. `mean` has shape (..., dimensions), and each other argument
    has that shape or is one number. `prior_scale` belongs to the prior: to pick it from $J$ values
    after seeing the sample, divide $\delta$ by $J$. A divergence over 5e23 may come out infinite.

    `mean` may instead be a pytree of arrays, such as a network's weights, which is then one vector.
    Each other argument is one number, or a like pytree, whose leaves may be single numbers.

    Examples:
        >>> print(f"{gaussian_divergence([3, 4], [1, 1], [0, 0], [1, 1]):.4f}")
        12.5000
        >>> print(f"{gaussian_divergence({'w': jnp.full((1, 1), 3), 'b': 4}, 1, 0, 1):.4f}")
        12.5000
    """
    if not _is_a_tree(mean):
        return _diagonal_divergence(mean, scale, prior_mean, prior_scale)

    def flat(name: str, tree: Any) -> Any:
        try:
            whole = jax.tree.leaves(jax.tree.broadcast(tree, mean))
            pairs = [*zip(whole, map(np.shape, jax.tree.leaves(mean)), strict=True)]
            if any(np.shape(part) not in ((), shape) for part, shape in pairs):
                raise ValueError("a leaf has another shape")
        except ValueError as error:
            raise ValueError(f"{name} must be one number, or a pytree like mean: {error}") from None
        # NumPy keeps the digits of what is on the host, until they are rounded the safe way.
        xp = jnp if any(isinstance(part, Array) for part in whole) else np
        if jax.tree_util.all_leaves([tree]) and not np.ndim(tree):
            return tree
        return xp.concatenate([xp.broadcast_to(*pair).ravel() for pair in pairs])

    given = {"mean": mean, "scale": scale, "prior_mean": prior_mean, "prior_scale": prior_scale}
    return _diagonal_divergence(*(flat(name, tree) for name, tree in given.items()))
