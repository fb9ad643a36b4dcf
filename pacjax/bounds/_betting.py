"""Bounds that read every loss, and so gain from a small variance."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._domains import CONFIDENCE, LOSS_RANGE, PROBABILITY, RISK, Domain
from pacjax._formulas import reduction
from pacjax._numerics import wealth
from pacjax._numerics.elementary import accurate_sum, nudge_into, round_up
from pacjax._numerics.kl import kl_inverse
from pacjax.bounds._classical import over_region

_GOLDEN = np.uint32(2654435769)  # 2**32 over the golden ratio
_FLAG = Domain("True or False", lambda flag: (flag == 0) | (flag == 1), 1, rounding=+1)
_COMMON = {"delta": CONFIDENCE, "loss_range": LOSS_RANGE, "where": _FLAG}
_plain = reduction({"losses": ("n",), "where": ("n",)}, losses=RISK, **_COMMON)
_verified = reduction(
    {"losses_outside": ("n",), "where": ("n",)},
    losses_outside=RISK,
    mass=PROBABILITY,
    risk_inside=RISK,
    **_COMMON,
)


def _mean_and_count(losses: Array, counted: Array) -> tuple[Array, Array]:
    n = jnp.maximum(counted.sum(), 1).astype(losses.dtype)
    return accurate_sum(losses) / n, n


def _is_sorted(losses: Array, counted: Array) -> Array:
    """Whether the counted losses never fall or never rise, and are not all equal."""
    both = lax.stop_gradient(jnp.stack([losses, -losses]))
    peaks = lax.cummax(jnp.where(counted[None], both, -1), axis=1)
    rises, falls = ((both == peaks) | ~counted[None]).all(axis=1)
    return rises != falls


def _fixed_size_limit(losses: Array, counted: Array, delta: Array) -> Array:
    """The bets' limit, raised where the order of the losses may have misled them.

    If the partial sums stray, the bets are also made in an order that spreads every run of losses
    evenly: by the fractional part of the i-th loss's i over the golden ratio. Sorted losses get at
    least `kl`. Raising a limit cannot break it, so these tests cost no confidence.
    """
    mean, n = _mean_and_count(losses, counted)
    deviations = jnp.where(counted, losses - mean, 0)
    strays = (jnp.cumsum(deviations) ** 2).max() > (deviations**2).sum()
    mixed = jnp.argsort(jnp.cumsum(counted, dtype=jnp.uint32) * _GOLDEN)

    def play(game: tuple[Array, Array]) -> Array:
        is_due, order = game
        points = losses[order], counted[order], delta
        return lax.cond(is_due, wealth.fixed_size_limit, lambda *_: 0 * delta, *points)

    games = jnp.array([True, strays]), jnp.stack([jnp.arange(len(mixed)), mixed])
    order_free = kl_inverse(round_up(mean, 1), round_up(-jnp.log(delta) / n, jnp.inf))
    floor = jnp.where(_is_sorted(losses, counted), order_free, 0)
    return jnp.maximum(lax.map(play, games).max(), floor)


def _limit(
    strategy: Callable[[Array, Array, Array], Array],
    losses: Array,
    where: Array | bool,
    delta: Array,
    loss_range: Array | float,
) -> Array:
    """The strategy's limit in the units of the losses, and never under their mean."""
    if not losses.size:
        return jnp.asarray(loss_range)
    counted = jnp.asarray(where, bool)
    scaled = jnp.where(counted, nudge_into(losses / loss_range, 0, 1), 0)
    (mean, _), limit = _mean_and_count(scaled, counted), strategy(scaled, counted, delta)
    return round_up(loss_range * jnp.where(limit < mean, mean, limit), loss_range)


@_plain
def betting(
    losses: Array, delta: Array, *, loss_range: Array | float = 1.0, where: Array | bool = True
) -> Array:
    r"""A betting bound for losses in $[0, C]$, from a sample whose size was fixed beforehand.

    Its gap follows the standard deviation of the losses, where that of `kl` follows the largest
    one that their mean allows. It is raised if they look grouped, and on sorted losses it is at
    least `kl`. `docs/proofs/bounds.md` covers each order. Another order gives a slightly
    different value, so the least over several shuffles is not a bound.

    Args:
        losses: Shape (..., n). Leading axes broadcast with the other arguments.
        delta: The probability that the bound fails.
        loss_range: $C$. With no losses, the bound is $C$.
        where: Shape (..., n). False skips a loss, such as padding, which must still lie in
            $[0, C]$. It must not be chosen by looking at the losses.

    Examples:
        >>> import numpy as np
        >>> losses = np.random.default_rng(0).random(1000)
        >>> print(f"{betting(losses, delta=0.05) - losses.mean():.3f}")
        0.015
    """
    return _limit(_fixed_size_limit, losses, where, delta, loss_range)


@_plain
def anytime_betting(
    losses: Array, delta: Array, *, loss_range: Array | float = 1.0, where: Array | bool = True
) -> Array:
    r"""A betting bound that holds after every loss at once, so that testing may stop at will.

    Call it with all the losses so far, as often as you like: the chance that any call is too low is
    at most `delta`. It takes the arguments of `betting`. To compile once, keep the losses in a
    buffer and pass `where=arange(size) < count`; here the count may depend on the losses.

    Their order has no effect, but they must be all that were drawn so far: the start of a sorted
    list is not a random sample.
    """
    return _limit(wealth.anytime_limit, losses, where, delta, loss_range)


@_verified
def verified_betting(
    losses_outside: Array,
    mass: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
    risk_inside: Array | float = 0.0,
    where: Array | bool = True,
) -> Array:
    r"""$(1 - p)$ times `betting` on the losses outside a verified region.

    Pass those losses alone, or all of them with `where` True for the points outside. The other
    arguments are those of `verified_hoeffding`.
    """
    limit = _limit(_fixed_size_limit, losses_outside, where, delta, loss_range)
    return over_region(limit, mass, risk_inside, loss_range)


@_verified
def verified_anytime_betting(
    losses_outside: Array,
    mass: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
    risk_inside: Array | float = 0.0,
    where: Array | bool = True,
) -> Array:
    r"""$(1 - p)$ times `anytime_betting` on the losses so far outside a verified region.

    It takes the arguments of `verified_betting`. An estimated `mass` must come from a number of
    points that was fixed beforehand, since `mass_lower` is not valid at a chosen stopping time.
    """
    limit = _limit(wealth.anytime_limit, losses_outside, where, delta, loss_range)
    return over_region(limit, mass, risk_inside, loss_range)
