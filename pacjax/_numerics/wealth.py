"""Upper limits on the mean of losses in [0, 1], by betting. `docs/proofs/bounds.md` has the proofs.

Against each candidate mean m, a bettor multiplies their wealth by 1 + rate * (m - loss) at every
point. The limit is the least m at which it has grown by a factor 1 / delta. Wealth rises with m,
and is rounded down at every step, so a win that is seen at m is a true win at every larger m.

All functions take one sequence. `counted` is True for the losses that belong to it.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics.elementary import (
    Pair,
    accurate_sum,
    add_pairs,
    epsilon,
    log,
    log_excess,
    negligible,
    with_value,
)
from pacjax._numerics.roots import Bracket, first_root

_MOST_AT_RISK = 0.9  # the share of the wealth that one loss can take
_GOAL = 0.9  # the wealth that wins, as a share of the wealth that the bets aim at
_BOLDNESS = 0.9  # brings the stake close to the one that is best for Gaussian losses
_SHARES = _MOST_AT_RISK / 2 ** np.arange(16)


def _log_growth(gain: Array) -> Array:
    """ln(1 + gain), rounded down by enough to cover the making of `gain` and the summing."""
    gain = with_value(gain, gain - 16 * epsilon(gain) * jnp.abs(gain))
    large = gain > 1
    growth = jnp.where(large, log(1 + gain), gain - log_excess(gain, 1 + gain))
    return with_value(growth, growth - 8 * epsilon(gain) * jnp.abs(growth))


def _least_winner(shortfall: Callable[[Array], Array], like: Array) -> Array:
    """The least candidate whose shortfall in log wealth is at most 0, or 1 if there is none."""
    # The ends keep the candidate off 0 and 1, also where the gradient is then discarded.
    top = jnp.asarray(1 - epsilon(like), like.dtype)
    root = first_root(shortfall, Bracket(jnp.asarray(negligible(like), like.dtype), top))
    return jnp.where(root < top, root, 1)


def _sum_before(x: Array) -> Array:
    """Sums of the earlier terms. Not even their rounding depends on the present one."""
    return jnp.cumsum(jnp.concatenate([jnp.zeros(1, x.dtype), x[:-1]]))


def _paces(losses: Array, counted: Array) -> Array:
    """Boldness over the standard deviation of the sum still to come, judged by earlier losses."""
    before = _sum_before(counted.astype(jnp.int32))
    turn = (before + 1).astype(losses.dtype)
    left = jnp.maximum(counted.sum() - before, 1).astype(losses.dtype)
    mean = (0.5 + _sum_before(jnp.where(counted, losses, 0))) / turn
    variance = (0.25 + _sum_before(jnp.where(counted, (losses - mean) ** 2, 0))) / turn
    return _BOLDNESS / jnp.sqrt(variance * left)


def fixed_size_limit(losses: Array, counted: Array, delta: Array) -> Array:
    """The limit from bets that aim to win by the last loss, and stop once they have."""
    paces, goal, eps = _paces(losses, counted), math.log(_GOAL), epsilon(delta)
    start = (jnp.log(delta) + goal) * (1 + 4 * eps)

    def shortfall(candidate: Array) -> Array:
        def bet(log_wealth: Pair, point: tuple[Array, Array, Array]) -> tuple[Pair, None]:
            (level, _), (loss, pace, counts) = log_wealth, point
            playing = counts & (level < goal)
            level = jnp.where(playing, level, goal)
            room = -jnp.expm1(level)
            rate = pace * room * jnp.sqrt(-2 * (level + log(room)))
            rate = jnp.minimum(rate, _MOST_AT_RISK / (1 - candidate))
            growth = _log_growth(rate * (candidate - loss))
            # The second part covers what even a pair of floats drops.
            step = jnp.where(playing, growth, 0), jnp.where(playing, eps**2 * level, 0)
            return add_pairs(log_wealth, step), None

        (level, _), _ = lax.scan(bet, (start, jnp.zeros_like(start)), (losses, paces, counted))
        return goal - level

    return _least_winner(shortfall, delta)


def anytime_limit(losses: Array, counted: Array, delta: Array) -> Array:
    """The limit from the mean wealth of bettors who each risk a constant share of theirs."""
    shares = jnp.asarray(_SHARES, losses.dtype)[:, None]
    needed = (math.log(len(_SHARES)) - jnp.log(delta)) * (1 + 16 * epsilon(delta))

    def shortfall(candidate: Array) -> Array:
        odds = jnp.where(counted, (candidate - losses) / (1 - candidate), 0)
        log_wealth = accurate_sum(_log_growth(shares * odds[None, :]))
        most = lax.stop_gradient(log_wealth.max())
        return needed - most - jnp.log(jnp.exp(log_wealth - most).sum())

    return _least_winner(shortfall, delta)
