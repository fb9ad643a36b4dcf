r"""Buehler's upper limit on R = u + (1 - u) q, the risk of two parts in series.

Of N rows, k ~ Binomial(N, u) are lost. Of n labels among the others, e ~ Binomial(n, q) are errors.
`statistic` is the T that orders these outcomes, and the limit is the largest R at which an outcome
as good as the observed one has a probability P over delta. Every approximation here raises it:

1. The outcomes as good are {k <= K(e)}. A bisection on T <= t finds K, which is then raised until
   it falls with e. So P falls with both u and q.
2. P is summed over a window of e, in bins. What the window leaves out is added.
3. A cell of the grid in (u, q) has P at its lowest corner, and R at its highest.

A share of delta may go on Clopper-Pearson's limits on u, to which the search then keeps.

T need not be monotone in k. The bisection always probes in one order, so its result still rises
with t, and the sets are nested, which is all that Buehler's argument needs.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics import binomial
from pacjax._numerics.binomial_tables import Rates, bin_probabilities, window
from pacjax._numerics.elementary import epsilon, is_double, round_up

# A tile's cells in u and its nodes in q; the cells to the gap between t and the estimate; and the
# bins of e in one block.
_CELLS, _NODES, _PER_GAP, _ROWS = 128, 512, 100, 64
# The share of delta that may lie beyond one end of a window.
_TAIL_SHARE = 1e-4
# No node has an expected count under this, of errors or of the others. P changes by less there.
_LEAST_COUNT = 1e-4
# A bisection ends within so many steps, for any pool.
_PROBES = 41


def _room(count: Array, n: Array, delta: Array) -> Array:
    """How far Clopper-Pearson's upper limit is above the observed rate."""
    room = (
        binomial.rate_limits(count, n - count, jnp.broadcast_to(delta, count.shape))[0] - count / n
    )
    return jnp.maximum(room, 0)


def _combine(u: Array, u_room: Array, q: Array, q_room: Array) -> Array:
    parts = (1 - u) * q_room, (1 - q) * u_room
    # With no room on either side, the root would have no slope.
    return u + (1 - u) * q + jnp.hypot(parts[0], parts[1] + jnp.finfo(u.dtype).tiny)


def statistic(errors: Array, n: Array, lost: Array, n_pool: Array, delta: Array) -> Array:
    """The estimate of R, plus the two sides' own distances to their limits in quadrature."""
    errors, n, lost, n_pool, delta = jnp.broadcast_arrays(errors, n, lost, n_pool, delta)
    rooms = _room(jnp.stack([lost, errors]), jnp.stack([n_pool, n]), delta[None])
    return _combine(lost / n_pool, rooms[0], errors / n, rooms[1])


def _middle(low: Array, high: Array) -> Array:
    return low + jnp.floor((high - low) / 2)


def _observed(errors: Array, n: Array, lost: Array, n_pool: Array, delta: Array) -> Array:
    """A t at which the bisection lets this outcome in: T's most at the probes that must pass."""

    def probe(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        at = _middle(*ends)
        low = jnp.where(at <= lost, at, ends[0])
        return (low, jnp.where(at <= lost, ends[1], at)), jnp.maximum(low, 0)

    _, passing = lax.scan(probe, (-jnp.ones_like(n), n_pool + 1), length=_PROBES)
    t = statistic(errors, n, jnp.append(passing, lost), n_pool, delta).max()
    return t * (1 + (1e-9 if is_double(t) else 3e-4))  # for the error in the two limits


def _most_lost(first: Array, last: Array, t: Array, n: Array, n_pool: Array, delta: Array) -> Array:
    """For bins of e from `first` to `last`, a k that is at least K(e) throughout each; or -1.

    With a and b the two terms under the root, T = 1 - (1 - q)(1 - CP(k)) + hypot(a, b) - b. That
    rises with a and q, and falls with b, so it is no less than at the first e with the least a.
    """
    q_room = jnp.maximum(_room(first, n, delta) - (last - first) / n, 0)

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        at = _middle(*ends)
        k = jnp.maximum(at, 0)
        passes = (at == ends[0]) | (
            _combine(k / n_pool, _room(k, n_pool, delta), first / n, q_room) <= t
        )
        return jnp.where(passes, at, ends[0]), jnp.where(passes, ends[1], at)

    start = jnp.full_like(first, -1), jnp.full_like(first, n_pool + 1)
    return lax.while_loop(lambda ends: (ends[1] - ends[0] > 1).any(), halve, start)[0]


def _probabilities(u: Array, q: Rates, t: Array, n: Array, n_pool: Array, delta: Array) -> Array:
    """Upper limits on P, of shape (u, q). The bins go from the top down, to raise K as they go."""
    depth = -jnp.log(delta * _TAIL_SHARE)
    start, stop = window(n, q, depth)
    width = jnp.floor(1 + jnp.sqrt(n * (q.p * q.q).min()) / 40)
    # One more bin, at the top, stands for every e beyond the window.
    blocks = jnp.floor((stop - start + width + 0.5) / (width * _ROWS)) + 1

    def add_block(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, above = state
        firsts = start + width * (
            (blocks - 1 - i.astype(n.dtype)) * _ROWS + np.arange(_ROWS, dtype=n.dtype)
        )
        lasts = jnp.where((i == 0) & (np.arange(_ROWS) == _ROWS - 1), n, firsts + (width - 1))
        most = _most_lost(jnp.minimum(firsts, n), jnp.minimum(lasts, n), t, n, n_pool, delta)
        most = jnp.maximum(lax.cummax(jnp.where(firsts > n, -1, most), reverse=True), above)
        cases = jnp.broadcast_arrays(jnp.maximum(most, 0)[None], n_pool, u[:, None], 0 * n)
        given_errors = jnp.where(most[None] < 0, 0, binomial.cdf_outside(*cases))
        chances = bin_probabilities(firsts, width, n, q)
        return total + jnp.matmul(given_errors, chances, precision=lax.Precision.HIGHEST), most[0]

    nothing = jnp.zeros((len(u), len(q.p)), n.dtype), -jnp.ones_like(n)
    total, _ = lax.fori_loop(0, blocks.astype(jnp.int32), add_block, nothing)
    # Rounding n q moves a count by a few ulps, against a log probability of slope z / deviation.
    rounding = 8 * epsilon(n) * (32 + 4 * depth + jnp.sqrt(2 * depth * n * (q.p * q.q).max()))
    return total * jnp.exp(rounding + 2 * _LEAST_COUNT) + 2 * jnp.exp(-depth)


def upper_limit(
    errors: Array, n: Array, hits: Array, n_pool: Array, delta: Array, share: Array
) -> Array:
    """The limit for one case, where `hits` of the pool are not lost.

    It follows the edge of the rates that are not ruled out, in tiles from the least u. The q at
    which that edge lies falls with u, so the last one found starts the next tile. A tile of no
    width comes first, to find where it starts.
    """
    errors, lost = jnp.ceil(errors), jnp.ceil(n_pool - hits)
    has_labels, n, n_pool = n >= 1, jnp.maximum(jnp.floor(n), 1), jnp.floor(n_pool)
    errors, lost = jnp.minimum(errors, n), jnp.clip(lost, 0, n_pool)
    t = _observed(errors, n, lost, n_pool, delta)
    estimate = lost / n_pool + (1 - lost / n_pool) * errors / n
    step, least = jnp.maximum(t - estimate, t / 1000) / _PER_GAP, _LEAST_COUNT / n

    counts, tail = jnp.stack([lost, n_pool - lost]), jnp.where(share > 0, share, 0.5) * delta / 2
    upper, lower = binomial.rate_limits(counts, counts[::-1], jnp.stack([tail, tail]))
    first, last = jnp.where(share > 0, lower[1], 0), jnp.where(share > 0, upper[0], 1)
    level = delta * (1 - share) * (1 - 4 * epsilon(delta))

    def search(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tile, highest, best = state
        u = first + step * (tile * _CELLS + np.arange(_CELLS + 1, dtype=t.dtype))
        u = jnp.clip(u, first, last)
        # Below this q, R is under the estimate, which the result is never below.
        lowest = jnp.clip((estimate - u[-1]) / jnp.maximum(1 - u[-1], epsilon(t)), 0, highest)
        q = lowest + (highest - lowest) * np.linspace(0, 1, _NODES, dtype=t.dtype)
        q = jnp.clip(q, least, jnp.minimum(1 - least, 1 - epsilon(t)))
        ruled_out = _probabilities(u[:-1], Rates(q, 1 - q), t, n, n_pool, delta) <= level
        edge = jnp.where(ruled_out, q[None], highest).min(axis=1)
        is_out = ruled_out[:, 0] & (lowest == 0)
        best = jnp.maximum(
            best, jnp.where(is_out | (tile < 0), 0, u[1:] + (1 - u[1:]) * edge).max()
        )
        is_done = is_out.any() | ((u[-1] == last) & (tile >= 0))
        return tile + 1, jnp.where(is_done, -1, edge.min()), best

    # T is at least e / n, and by Chernoff's bound that is seldom under t from this q on.
    depth = -jnp.log(level) / n
    highest = round_up(t + jnp.sqrt(2 * t * depth) + 2 * depth, 1)
    is_informative = has_labels & (t < 1)
    start = -jnp.ones_like(t), jnp.where(is_informative, highest, -1), estimate
    *_, best = lax.while_loop(lambda state: state[1] >= 0, search, start)
    return jnp.where(is_informative, round_up(best, 1), 1)
