"""Limits on a ratio of means, E a / E b, by betting. `docs/proofs/metrics.md` has the proof.

Units come in random order, each with an unbiased estimate (a, b) of its terms. Against a candidate
m, a bettor's capital is multiplied by 1 - stake (a - m b). If the ratio is at least m, that is a
supermartingale, so it ever reaches 1 / delta with a probability of at most delta.

The stake changes only between *steps*. A step is a run of units that is known by its sums, and then
one unit that is known exactly. So neither the time nor the record grows with the pool.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

# The main bettor aims to end with all or nothing, and so is slow to win early. A second one has
# this share of the capital, and a stake that suits this share of the units.
_EARLY_CAPITAL, _EARLY_UNITS = 0.03, 1 / 8
# The main one aims a little beyond the goal, and allows for the skew of rare large values.
_AIM, _SKEW = 0.97, 0.45
# No unit can take more of the capital than this.
_MOST_LOST = 0.99
_MOST_POINTS = 2**18

# The candidates m at which a unit's a - m b is capped, and then its (b - a) - m b. The most of
# either is convex in m, so the lines between the caps hold too. The true terms keep to 1 - m.
KNOTS = np.linspace(0, 1, 5)
TRUE_CAPS = (*(1 - KNOTS).tolist(),) * 2

# What a bettor with no plan starts from: a fraction of one unit that is 0 or 1 by a coin.
NO_PRIOR = tuple(0.3 * x for x in (1, 0.5, 1, 0.5, 0.5, 1, 1))


class Game(NamedTuple):
    """One sequence of bets. All but `steps` is fixed before any unit is seen.

    Attributes:
        steps: A row for each. Its run's count and sums of a, b, aa, ab and bb; then its last
            unit's a and b, and the labels that that unit took.
        n_units: How many there are in all, and `budget` how many labels.
        prior: Made-up units to start from: the same six sums, and their labels.
        caps: At the `KNOTS`, for the upper limit and then the lower, for any possible unit.
        gap: About how far the limit should lie from the estimate, or 0 if that is not known.
    """

    steps: np.ndarray
    n_units: int
    budget: int
    prior: tuple[float, ...] = NO_PRIOR
    caps: tuple[float, ...] = TRUE_CAPS
    gap: float = 0.0


def cut(n_units: int, labelled: np.ndarray, end: int, count: int = 200) -> np.ndarray:
    """The units before `end` that close a step: the labelled ones, and some fixed ones."""
    even = np.arange(1, count + 1) * n_units // count
    fixed = np.concatenate([even, 2 ** np.arange(n_units.bit_length()), [end]]) - 1
    return np.union1d(labelled, fixed[(fixed >= 0) & (fixed < end)]).astype(int)


def moments(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(a), a, b, a * a, a * b, b * b])


def runs(terms: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The six sums over the units between these, from each unit's (a, b)."""
    each = moments(*terms[:, : cuts[-1] + 1])
    each[:, cuts] = 0
    return np.add.reduceat(each, np.r_[0, cuts[:-1] + 1], axis=1).T


def _totals(steps: np.ndarray) -> np.ndarray:
    return np.c_[steps[:, :6] + moments(*steps[:, 6:8].T).T, steps[:, 8]]


def _squares(sums: np.ndarray, m: np.ndarray | float) -> np.ndarray:
    return sums[3] + m * (m * sums[5] - 2 * sums[4])


def estimate(steps: np.ndarray) -> tuple[float | None, float]:
    """The ratio, unless no denominator was seen, and its standard error."""
    if (sums := _totals(steps).sum(axis=0))[2] <= 1e-9:
        return None, 1.0
    found = float(np.clip(sums[1] / sums[2], 0, 1))
    return found, math.sqrt(max(float(_squares(sums, found)), 0)) / sums[2]


def _gain(stake: np.ndarray, step: np.ndarray, m: np.ndarray) -> np.ndarray:
    """A lower limit on the logarithm of the factor that one step gives.

    ln(1 - x) >= -x - x² (-ln(1 - c) - c) / c² for all x <= c < 1, and no x of the run is over the
    root of their sum of squares.
    """
    found = np.log1p(stake * (m * step[7] - step[6]))
    if not step[0]:
        return found
    squares = stake**2 * (_squares(step, m) + 1e-14 * (step[3] + step[5]))
    most = np.sqrt(squares.clip(1e-4, _MOST_LOST**2 + 1e-6))
    return found + stake * (m * step[2] - step[1]) + squares * (np.log1p(-most) + most) / most**2


def upper_limit(game: Game, delta: float) -> float:
    """The least point of a fixed grid from which all are rejected, and not under the estimate."""
    if (start := estimate(game.steps)[0]) is None:
        return 1.0
    size = math.ceil(min(80 / game.gap if game.gap else 256 * game.n_units**0.5, _MOST_POINTS))
    least = min(math.ceil(start * size), size)
    m = np.arange(least, size) / size
    # Each bettor's capital, as a share of the goal. The grid keeps the points not yet rejected.
    capital = np.log([[1 - _EARLY_CAPITAL], [_EARLY_CAPITAL]]) + math.log(delta) + 0 * m[None]
    early = math.sqrt(-2 * math.log(_EARLY_CAPITAL * delta) / _EARLY_UNITS)
    past, seen = np.array(game.prior), np.zeros(7)
    for step, added in zip(game.steps, _totals(game.steps), strict=True):
        if not len(m):
            break
        sums = past + seen
        rate = sums[6] / sums[0]
        horizon = min(game.n_units, game.budget / rate)
        left = max(min(game.n_units - seen[0], (game.budget - seen[6]) / rate), 1)
        mean, cap = (sums[1] - m * sums[2]) / sums[0], np.interp(m, KNOTS, game.caps[: len(KNOTS)])
        variance = _squares(sums, m) / sums[0] - mean**2 + _SKEW * cap * np.maximum(-mean, 0)
        share = _AIM * np.exp(np.maximum(capital[0], -700))
        # The stake that makes a Brownian capital end at the goal with just this probability.
        aimed = np.exp(-(special.ndtri(share) ** 2) / 2) / share / math.sqrt(2 * math.pi * left)
        stakes = np.stack([aimed, np.full_like(m, early / math.sqrt(horizon))])
        stakes = np.minimum(stakes / np.sqrt(np.maximum(variance, 1e-16)), _MOST_LOST / cap)
        capital += _gain(stakes, step, m)
        seen += added
        if (won := np.exp(capital.clip(max=1)).sum(axis=0) >= 1 + 1e-7).any():
            m, capital = m[~won], capital[:, ~won]
    return (round(m[-1] * size) + 1 if len(m) else least) / size


def lower_limit(game: Game, delta: float) -> float:
    """By the same bets on (b - a, b)."""

    def mirror(sums: np.ndarray) -> np.ndarray:
        n, a, b, aa, ab, bb, *rest = sums
        return np.array([n, b - a, b, bb - 2 * ab + aa, bb - ab, bb, *rest])

    steps = mirror(game.steps.T).T
    steps[:, 6] = steps[:, 7] - steps[:, 6]
    other = game._replace(
        steps=steps, prior=(*mirror(np.array(game.prior)),), caps=game.caps[len(KNOTS) :]
    )
    return 1 - upper_limit(other, delta)


def advice(margin: float, error: float, labels: int, budget: int, delta: float) -> str:
    """For a target that is not yet met, and that the estimate beats by `margin`.

    It is a forecast, in the normal approximation, and no bound rests on it.
    """
    if labels >= budget:
        return "give up"
    done = labels / budget
    needed = -special.ndtri(delta) * error * math.sqrt(done)
    is_hopeless = labels >= 30 and margin - needed < -2 * error * math.sqrt(1 - done)
    return "give up" if is_hopeless else "go on"
