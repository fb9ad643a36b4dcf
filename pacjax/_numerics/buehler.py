r"""Buehler's upper limit on R = p q1 + (1 - p) q2, from binomial counts of all three.

It is the largest R at which P(T <= t) exceeds a level, with p inside its own limits. `ordering` has
T. Every approximation here raises the result:

1. The set {T <= t} grows to {e2 <= K(m, e1)}, where K is constant on bins of the hits m and of the
   errors e1, and falls with e1. Its probability P then falls with q1 and with q2.
2. P is summed over windows of the counts, at the nodes of a grid in (p, q1, q2). What the windows
   leave out is added.
3. Between the nodes, `binomial_tables.slack` puts ln P and R under their chords.

T depends on the sizes and on delta alone. The bins, the grid and the order of the sides follow the
observed counts, which is safe: they only choose how the one supremum is bounded from above.

T is studentised, so P is nearly constant on a surface of equal R, and all of that surface must be
searched. The grid follows it in tiles: a few nodes of q2, and the range of q1 that puts R near t.
Shapes are fixed, and the loops' lengths depend on the counts. All functions are for one case.
"""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics import binomial, ordering
from pacjax._numerics.binomial_tables import (
    Rates,
    Slack,
    at_angles,
    bin_probabilities,
    slack,
    window,
)
from pacjax._numerics.elementary import epsilon, log, negligible, round_up
from pacjax._numerics.ordering import Sizes, Threshold

# The share of delta that the two limits on an estimated mass take together.
MASS_SHARE = 0.01
# The share of delta that may lie beyond one end of a window. Five ends are charged.
_TAIL_SHARE = 2e-4
# A tile's nodes in p, q1 and q2, and the largest spacing of the last in standard deviations.
_MASSES, _FIRSTS, _SECONDS, _SPACING = 28, 64, 16, 0.36
_LEAST_TILES = 4
# Bins of e1 and of m in one block, the most blocks of m, and the bins of e2 in a tile.
_ROWS, _COLUMNS, _MOST_BLOCKS, _LEVELS = 64, 32, 32, 1024


class _Problem(NamedTuple):
    """What all tiles share. The second side is the one whose rate matters less."""

    sizes: Sizes
    masses: Rates  # the nodes in p: one, if it is known
    mass_slack: Slack
    limit: Threshold
    estimate: Array
    ceiling: Array  # a guess at an R above the result; a wrong one costs tightness alone
    depth: Array  # -ln of the probability beyond one end of a window
    level: Array

    @property
    def is_mass_known(self) -> bool:
        return len(self.masses.p) == 1


def _product(subscripts: str, *operands: Array | np.ndarray) -> Array:
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def _linspace(start: Array, stop: Array, count: int) -> Array:
    return start + (stop - start) * np.linspace(0, 1, count, dtype=start.dtype)


def _angle(rate: Array) -> Array:
    rate = jnp.clip(rate, 0, 1)
    return Rates(rate, 1 - rate).angle


def _whole_up(x: Array) -> Array:
    return jnp.ceil(x).astype(jnp.int32)


def _second_cdf(problem: _Problem, seconds: Rates) -> tuple[Array, Array, Array]:
    """P(e2 < start + j width) at each node, of shape (_LEVELS + 2, nodes); start; and width.

    The last row is 1. Row 0 stands for all counts under the window, whose chance is charged apart.
    """
    n = problem.sizes.second
    start, last = window(n, seconds, problem.depth)
    width = jnp.floor((last - start) / _LEVELS) + 1
    bins = bin_probabilities(start + width * jnp.arange(_LEVELS, dtype=n.dtype), width, n, seconds)
    # A running sum by two small products, which a CPU does far faster than `cumsum`.
    bins = bins.reshape(32, -1, _SECONDS)
    within = _product("ij,bjk->bik", np.tri(bins.shape[1], dtype=n.dtype), bins)
    earlier = _product("ab,bk->ak", np.tri(32, k=-1, dtype=n.dtype), within[:, -1])
    cdf = jnp.minimum(within + earlier[:, None], 1).reshape(_LEVELS, _SECONDS)
    return jnp.concatenate([jnp.zeros_like(cdf[:1]), cdf, jnp.ones_like(cdf[:1])]), start, width


def _hit_bins(problem: _Problem, firsts: Rates, seconds: Rates) -> tuple[Array, Array, Array]:
    """The start and width of the bins of m, and their number of blocks.

    A bin counts at its most favourable end, which moves R by half its width times R's slope in p.
    The width keeps that under 0.4% of the gap.
    """
    masses, n = problem.masses, problem.sizes.pool
    start, last = window(n, masses, problem.depth)
    gap, variance = problem.limit.t - problem.estimate, (masses.p * masses.q).min()
    apart = jnp.maximum(firsts.p[-1] - seconds.p[0], seconds.p[-1] - firsts.p[0])
    width = jnp.minimum(0.008 * gap * n / (apart + 2 * gap / variance), jnp.sqrt(n * variance) / 2)
    # Half a count keeps the rounding of a quotient away from the whole numbers.
    span = last - start + 0.5
    blocks = jnp.minimum(jnp.floor(span / (jnp.floor(1 + width) * _COLUMNS)) + 1, _MOST_BLOCKS)
    return start, jnp.floor(span / (blocks * _COLUMNS)) + 1, _whole_up(blocks)


def _probabilities(problem: _Problem, firsts: Rates, seconds: Rates) -> Array:
    """Upper limits on P at a tile's nodes, of shape (p, q2, q1).

        P = sum over e1 of P(e1 | q1) sum over m of P(m | p) P(e2 <= K(m, e1) | q2)

    The rows e1 go from the top down, so that K can be raised to its greatest value above.
    """
    sizes, masses, limit = problem.sizes, problem.masses, problem.limit
    n, dtype = sizes.first, limit.t.dtype
    cdf, cdf_start, cdf_width = _second_cdf(problem, seconds)

    start, last = window(n, firsts, problem.depth)
    width = jnp.floor(1 + jnp.sqrt(n * (firsts.p * firsts.q).min()) / 60)
    # Above the window only T >= mean is used, so it ends where that no longer matters.
    weight = ordering.heavier_weight(masses, sizes).max() + 1 / sizes.pool
    beyond = (limit.t - limit.largest_mean(weight)) / jnp.maximum(masses.p[0], negligible(n))
    last = jnp.minimum(jnp.maximum(last, n * (firsts.p[-1] + beyond)), n)
    row_blocks = jnp.floor((last - start + 0.5) / (width * _ROWS)) + 1
    end = start + row_blocks * width * _ROWS

    if problem.is_mass_known:
        column_blocks: Array | int = 1
        ends: tuple[Rates, ...] = (Rates(masses.p[None], masses.q[None]),) * 2
    else:
        first_hit, hit_width, column_blocks = _hit_bins(problem, firsts, seconds)
        hits = first_hit + hit_width * jnp.arange(_MOST_BLOCKS * _COLUMNS, dtype=dtype)
        hits = hits.reshape(_MOST_BLOCKS, _COLUMNS)
        counts = (jnp.minimum(m, sizes.pool) for m in (hits, hits + (hit_width - 1)))
        ends = tuple(Rates(m / sizes.pool, (sizes.pool - m) / sizes.pool) for m in counts)

    # K for the rows from `end` on, for every bin of m: shape (blocks, columns).
    room = [(limit.t - x.p * end / n) / jnp.maximum(x.q, negligible(n)) for x in ends]
    above = jnp.floor(jnp.clip(jnp.maximum(*room) * jnp.maximum(sizes.second, 1), -1, sizes.second))
    above = jnp.where(end > n, -1, above)

    def add_rows(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, above = state
        rows = end - width * ((i + 1) * _ROWS - jnp.arange(_ROWS)).astype(dtype)
        least, most = (jnp.minimum(e, n)[:, None] / n for e in (rows, rows + (width - 1)))

        def add_columns(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            given_row, above = state
            low, high = (Rates(x.p[j][None], x.q[j][None]) for x in ends)
            table = ordering.most_errors(limit, (least, most), (low, high), sizes)
            _, table = lax.scan(
                lambda a, b: (jnp.maximum(a, b),) * 2, above[j], table, reverse=True
            )
            level = jnp.clip(jnp.floor((table - cdf_start + 0.5) / cdf_width) + 1, 0, _LEVELS + 1)
            given_both = cdf.at[level.astype(jnp.int32).T].get(mode="clip")  # (m, e1, q2)
            if problem.is_mass_known:
                chances = jnp.ones((1, 1), dtype)
            else:
                chances = bin_probabilities(hits[j], hit_width, sizes.pool, masses)
            given_row += _product("mek,mp->ekp", given_both, chances)
            return given_row, above.at[j].set(table[0])

        given_row = jnp.zeros((_ROWS, _SECONDS, len(masses.p)), dtype)
        given_row, above = lax.fori_loop(0, column_blocks, add_columns, (given_row, above))
        chances = bin_probabilities(rows, width, n, firsts)
        return total + _product("ekp,ej->pkj", given_row, chances), above

    total = jnp.zeros((len(masses.p), _SECONDS, _FIRSTS), dtype)
    total, _ = lax.fori_loop(0, _whole_up(row_blocks), add_rows, (total, above))
    return total + 5 * jnp.exp(-problem.depth)


def _largest_risk(risk: Array, excess: Array) -> Array:
    """The largest mean of `risk` over a cell's corners, by weights that give `excess` a mean > 0.

    This linear programme has one constraint, so its optimum uses at most two corners: it is a node
    with an excess, or the point where the excess changes sign between two neighbours, diagonal ones
    included. It moves continuously with its arguments.
    """
    steps = itertools.product(*((0, 1, 2) if size > 1 else (1,) for size in risk.shape))
    offsets = jnp.asarray([step for step in steps if step >= (1, 1, 1)], jnp.int32)
    padded = [jnp.pad(x, 1, "edge") for x in (risk, excess)]

    def along(i: Array, best: Array) -> Array:
        other_risk, other = (lax.dynamic_slice(x, tuple(offsets[i]), risk.shape) for x in padded)
        crosses = (excess > 0) != (other > 0)
        crossing = risk + (other_risk - risk) * (excess / jnp.where(crosses, excess - other, 1))
        return jnp.maximum(best, jnp.where(crosses, crossing, 0))

    return lax.fori_loop(1, len(offsets), along, jnp.where(excess > 0, risk, 0)).max()


def _search_tile(problem: _Problem, angles: Array, from_zero: Array, open_ended: Array) -> Array:
    """The limit over every p and q1, and the q2 between these angles.

    It also covers every smaller q2 if `from_zero`, and every larger one if `open_ended`.
    """
    sizes, masses, depth = problem.sizes, problem.masses, problem.depth
    seconds = at_angles(angles, sizes.second)
    heavy = jnp.maximum(masses.p, negligible(depth))
    bottom = jnp.where(open_ended, 0, ((problem.estimate - masses.q * seconds.p[-1]) / heavy).min())
    top = ((problem.ceiling - masses.q * seconds.p[0]) / heavy).max()
    firsts = at_angles(_linspace(_angle(bottom), _angle(top), _FIRSTS), sizes.first)

    one, two = slack(sizes.first, firsts, depth), slack(sizes.second, seconds, depth)
    excess = log(_probabilities(problem, firsts, seconds) / problem.level)
    excess += one.log_probability[None, None] + two.log_probability[None, :, None]
    excess += problem.mass_slack.log_probability[:, None, None]

    # P falls with q1 and q2, so the last nodes' P also serves for one more node, at a rate of 1.
    excess = jnp.pad(excess, ((0, 0), (0, 1), (0, 1)), "edge")
    q1, q2 = firsts.p + one.above, seconds.p + two.above
    q1 = jnp.append(q1, jnp.maximum(q1[-1], 1))[None, None]
    q2 = jnp.append(q2, jnp.maximum(q2[-1], open_ended))[None, :, None]
    p, q, _, above, below = (x[:, None, None] for x in (*masses, *problem.mass_slack))
    risk = p * q1 + q * q2 + jnp.maximum(above * (q1 - q2), below * (q2 - q1))
    # Nothing is known of P under the first nodes, but R is smaller there: about the estimate.
    under = jnp.where(bottom > 0, risk[..., 0].max(), 0), jnp.where(from_zero, risk[:, 0].max(), 0)
    return jnp.maximum(_largest_risk(risk, excess), jnp.maximum(*under))


def _set_up(
    errors: tuple[Array, Array], sizes: Sizes, mass: Rates, hits: Rates | None, delta: Array
) -> _Problem:
    """Find t and the nodes in p. `hits` has the pool's counts on each side, if there is a pool."""
    eps, shapes = epsilon(delta), ordering.SHAPES.astype(delta.dtype)
    depth = -jnp.log(delta * _TAIL_SHARE)
    # The gamma quantiles and the limits on the mass share one compiled kernel.
    columns = [shapes - 1, jnp.full_like(shapes, ordering.MANY)]
    columns.append(jnp.full_like(shapes, jnp.minimum(delta, ordering.LARGEST_TAIL)))
    if hits is not None:
        extra = (hits, hits[::-1], (delta * (MASS_SHARE / 2),) * 2)
        columns = [jnp.append(x, jnp.stack(y)) for x, y in zip(columns, extra, strict=True)]
    upper, lower = binomial.rate_limits(*columns)

    if hits is None:
        masses, level = Rates(mass.p[None], mass.q[None]), delta
        # The mass may have been narrowed to this precision.
        moved = 2 * eps * jnp.maximum(masses.p, masses.q)
        mass_slack = Slack(jnp.zeros_like(moved), moved, moved)
    else:
        least, most = Rates(lower[-1], upper[-1]).angle, Rates(upper[-2], lower[-2]).angle
        angles = _linspace(least * (1 - 4 * eps), most * (1 + 4 * eps), _MASSES)
        masses, level = at_angles(angles, sizes.pool), delta * (1 - MASS_SHARE)
        mass_slack = slack(sizes.pool, masses, depth)

    x1, x2 = (
        ordering.error_rate(errors[0], sizes.first),
        ordering.error_rate(errors[1], sizes.second),
    )
    quantiles = ordering.MANY * upper[: len(shapes)]
    limit = ordering.threshold(*ordering.moments(x1, x2, mass, sizes), quantiles)
    estimate = mass.p * x1 + mass.q * x2
    # The limit is t but for skewness, which is worth a few errors of the largest weight.
    weight = ordering.heavier_weight(masses, sizes).max() + 1 / sizes.pool
    ceiling = limit.t + (limit.t - estimate) / 2 + (2 - jnp.log(delta)) * weight
    return _Problem(sizes, masses, mass_slack, limit, estimate, ceiling, depth, level)


def upper_limit(
    errors_inside: Array,
    n_inside: Array,
    errors_outside: Array,
    n_outside: Array,
    share: Array,
    n_pool: Array | None,
    delta: Array,
) -> Array:
    """The limit for one case. `share` is the hits in `n_pool`, or with no pool the exact mass."""
    labelled = (n_inside >= 1) | (n_outside >= 1)
    if n_pool is None:
        pool, parts = jnp.full_like(delta, jnp.inf), Rates(share, 1 - share)
        whole = jnp.ones_like(delta)
    else:
        pool = whole = jnp.floor(n_pool)
        parts = Rates(jnp.minimum(share, pool), jnp.maximum(pool - share, 0))

    # T treats the sides alike. The second must be the one with the smaller effect on R, so that a
    # tile spans few deviations of q1. The odd factor keeps equal sides away from the switch.
    sides = jnp.stack([errors_inside, n_inside, parts.p, errors_outside, n_outside, parts.q])
    sides = sides.reshape(2, 3)
    counts = jnp.floor(sides[:, 1])
    effects = jnp.where(counts > 0, sides[:, 2] * lax.rsqrt(jnp.maximum(counts, 1)), -1)
    (e1, n1, part1), (e2, n2, part2) = jnp.where(
        effects[1] > (1 + math.pi / 100) * effects[0], sides[::-1], sides
    )
    sizes = Sizes(jnp.maximum(jnp.floor(n1), 1), jnp.floor(n2), pool)
    errors = jnp.minimum(e1, sizes.first), jnp.minimum(e2, sizes.second)
    hits = None if n_pool is None else Rates(part1, part2)
    problem = _set_up(errors, sizes, Rates(part1 / whole, part2 / whole), hits, delta)

    # Under this range of q2, R is below the estimate. Over it, R is above the ceiling.
    lightest = jnp.maximum(problem.masses.q[-1], negligible(delta))
    lowest, highest = 1 - (1 - problem.estimate) / lightest, problem.ceiling / lightest
    start, span = _angle(lowest), _angle(highest) - _angle(lowest)
    cells = span * 2 * jnp.sqrt(sizes.second) / _SPACING
    tiles = jnp.maximum(_whole_up(cells / (_SECONDS - 1)), _LEAST_TILES)
    # A little more, so that rounding cannot stop the last node short of a rate of 1.
    step = (span + 4 * epsilon(span) * (start + span)) / (tiles * (_SECONDS - 1)).astype(
        delta.dtype
    )

    def search(i: Array, best: Array) -> Array:
        angles = start + step * (i * (_SECONDS - 1) + jnp.arange(_SECONDS)).astype(delta.dtype)
        ends = (i == 0) & (lowest > 0), (i == tiles - 1) & (highest < 1)
        return jnp.maximum(best, _search_tile(problem, angles, *ends))

    best = lax.fori_loop(0, tiles, search, problem.estimate)
    return jnp.where(labelled, round_up(best, 1), 1)
