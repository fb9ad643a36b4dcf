r"""The outcomes of a test with an error-free region, and the probability that a bound misses.

An outcome has $m$ points inside the region, $e$ errors and $c = n - m - e$ correct points outside
it. These are multinomial with the chances $(p, R, 1 - p - R)$, which is to say that they are
independent Poisson counts, given their sum:

$$ P(m, e, c) = \pi(m; np) \, \pi(e; nR) \, \pi(c; n(1 - p - R)) / \pi(n; n). $$

So three short tables give every probability. Of the $n^2 / 2$ outcomes, only some hundred times $n$
matter at any one risk. The plane of $(m, e)$ is cut into tiles of one shape, and the bound is
evaluated on a tile only when a ceiling on its probability shows that it could change the sum.

The highest probability over every true risk is found by branch and bound. The risks are cut into
stretches of a few standard deviations. For each in turn, the outcomes that can matter there are
sorted by their bounds, so that those which miss at any risk are the first few.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.stats on first use, which saves every other command half a second
from jax.typing import ArrayLike
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from pacjax._arguments import require
from pacjax._domains import PROBABILITY

Bound = Callable[[np.ndarray, np.ndarray], ArrayLike]
Tile = tuple[int, int]  # its first m, and its first e

_LARGEST_N = 100_000
_SIDE, _KEPT_TILES = 128, 1024  # 128 MiB
# What may be left out of a sum, as a share of it: less than its own rounding.
_NEGLIGIBLE = 2.0**-54
_LARGEST_N_WITH_REGION = 20_000
_TOLERANCE = 1e-9
# What one step may leave out, as a share of the highest probability found so far.
_STEP_SHARE = 1e-3 * _TOLERANCE


def evaluate_bound(bound: Callable[..., ArrayLike], **outcomes: np.ndarray) -> np.ndarray:
    """The bound at every outcome, given as arrays of one shape."""
    shape = np.broadcast(*outcomes.values()).shape
    bounds = np.asarray(bound(*outcomes.values()), np.float64)
    if bounds.shape not in ((), shape):
        raise ValueError(
            f"the bound must return one value per outcome, but has shape {bounds.shape}"
        )
    bounds = np.broadcast_to(bounds, shape)
    require(~np.isnan(bounds), "the bound must not be NaN", **outcomes)
    return bounds


def _poisson(mean: float, n: int) -> np.ndarray:
    """The probability of each count from 0 to n, for a mean of at most n.

    The logs of the ratios of neighbours are summed outwards from the mode, so nothing cancels as
    log-gammas would. By Bernstein's inequality, all beyond `reach` of the mean underflows.
    """
    mode, reach = int(mean), int(40 * math.sqrt(mean)) + 500
    first, last = max(mode - reach, 0), mode + reach
    with np.errstate(divide="ignore"):
        steps = np.log(mean / np.arange(first + 1, last + 1))
    down, up = -np.cumsum(steps[: mode - first][::-1]), np.cumsum(steps[mode - first :])
    shape = np.exp(np.concatenate([down[::-1], [0], up]))
    table = np.zeros(max(n, last) + 1)
    table[first : last + 1] = shape / shape.sum()
    return table[: n + 1]


def _exponent(first: np.ndarray, last: np.ndarray, low: float, high: float) -> np.ndarray:
    """Chernoff's exponent x, for a Poisson count whose mean is anywhere from low to high.

    The count is from first to last with probability at most exp(-x).
    """
    mean = np.clip(first, low, high)
    return special.kl_div(np.clip(mean, first, last), mean)


def _tile(bound: Bound, n: int, shape: tuple[int, int], tile: Tile) -> np.ndarray:
    """The bound over a tile, and NaN where m + e > n. It is only ever given real outcomes."""
    inside, errors = np.indices(shape) + np.reshape(tile, (2, 1, 1))
    outside = np.maximum(n - inside, 0)
    bounds = evaluate_bound(
        bound, errors=np.minimum(errors, outside).ravel(), n_outside=outside.ravel()
    )
    return np.where(inside + errors <= n, bounds.reshape(shape), np.nan)


class Outcomes:
    """A bound's values, found a tile at a time. With no region, one tile holds all of them."""

    def __init__(self, bound: Bound, n: int, mass: float, largest: int = _LARGEST_N) -> None:
        PROBABILITY.check("mass", mass)
        largest = largest if mass > 0 else _LARGEST_N
        rule = f"to be enumerated, n must be a whole number from 1 to {largest:,}"
        require(1 <= n <= largest and n % 1 == 0, rule + " with a region" * bool(mass > 0), it=n)
        self.n, self.mass = int(n), float(mass)
        self.top = 1 - self.mass  # the highest risk
        side = min(_SIDE, self.n + 1)
        self.shape = (side, side) if mass > 0 else (1, self.n + 1)
        self.bounds = functools.lru_cache(_KEPT_TILES)(
            functools.partial(_tile, bound, self.n, self.shape)
        )
        self._ranges: dict[Tile, tuple[float, float]] = {}
        self.inside = _poisson(self.n * self.mass, self.n)
        self._of_sum = _poisson(self.n, self.n)[-1]

    def _mean_correct(self, risk: float) -> float:
        """Near the top, the rounding of 1 - mass would be a large part of what is left."""
        return self.n * max(math.fsum([1, -self.mass, -risk]), 0) if risk < self.top else 0.0

    def range(self, tile: Tile) -> tuple[float, float]:
        """The lowest and the highest bound in a tile. These outlast its values."""
        if tile not in self._ranges:
            self._ranges[tile] = np.nanmin(bounds := self.bounds(tile)), np.nanmax(bounds)
        return self._ranges[tile]

    def likely(self, low: float, high: float) -> list[tuple[Tile, float]]:
        """The tiles, likeliest first, for risks in [low, high].

        With each comes a ceiling on the probability of it and all later ones together. Those whose
        own ceiling underflows are left out.
        """
        n, (height, width) = self.n, self.shape
        m, e = np.arange(0, n + 1 if self.mass else 1, height), np.arange(0, n + 1, width)
        by_row = _exponent(m, m + height - 1, n * self.mass, n * self.mass)
        by_column = _exponent(e, e + width - 1, n * low, n * high)
        # Most rows and columns underflow by themselves.
        rows, columns = np.nonzero((by_row[:, None] + by_column < 760) & (m[:, None] + e <= n))
        most = n - m[rows] - e[columns]
        means = (self._mean_correct(risk) for risk in (high, low))
        by_diagonal = _exponent(np.maximum(most - height - width + 2, 0), most, *means)
        ceilings = np.exp(-math.log(self._of_sum) - by_row[rows] - by_column[columns] - by_diagonal)
        order = np.argsort(ceilings)[(ceilings == 0).sum() :]
        tiles = zip(m[rows[order]].tolist(), e[columns[order]].tolist(), strict=True)
        return [*zip(tiles, np.cumsum(ceilings[order]).tolist(), strict=True)][::-1]

    def probability(self, risk: float, limit: float, negligible: float = 0) -> float:
        """The probability, at this risk, of a bound under `limit`; it may omit `negligible`."""
        n, (height, width) = self.n, self.shape
        # Padded for tiles that overhang. The correct points depend only on m + e, so a tile's
        # table of them is a window that slides by one in each row.
        inside, errors = np.pad(self.inside, (0, height)), np.pad(_poisson(n * risk, n), (0, width))
        by_sum = np.pad(_poisson(self._mean_correct(risk), n)[::-1], (0, height + width))
        correct = sliding_window_view(by_sum, width)
        total = 0.0
        for (m, e), rest in self.likely(risk, risk):
            if rest <= max(negligible, _NEGLIGIBLE * total / self._of_sum):
                break
            least, most = self.range((m, e))
            if least < limit:
                cells = correct[m + e : m + e + height]
                cells = cells if most < limit else cells * (self.bounds((m, e)) < limit)
                total += inside[m : m + height] @ np.einsum("me,e", cells, errors[e : e + width])
        return min(float(total / self._of_sum), 1.0)


def miss_probability(bound: Bound, n: int, risk: ArrayLike, *, mass: float = 0.0) -> np.ndarray:
    """The exact probability that `bound` is below the true `risk`, for each risk given.

    An outcome is left out only if all such are proved to add less than the sum's own rounding. So a
    tiny result is as accurate as a large one, to a relative 1e-11, until it underflows near 1e-300.

    Args:
        bound: Maps arrays (errors, n_outside) to upper bounds on the risk, element by element. It
            may be called many times, always with one shape, and only where it matters.
        n: The number of test points, at most 100,000.
        risk: True risks, from 0 to 1 - mass.
        mass: The probability of the error-free region.

    Examples:
        >>> print(f"{miss_probability(lambda errors, n: errors / n, n=10, risk=0.05):.4f}")
        0.5987
    """
    outcomes, risks = Outcomes(bound, n, mass), np.asarray(risk, np.float64)
    require((risks >= 0) & (risks + mass <= 1), "risk must be in [0, 1 - mass]", it=risks)
    # In rising order, each risk finds most of its tiles kept from the last.
    distinct, places = np.unique(risks, return_inverse=True)
    totals = np.array([outcomes.probability(r, limit=r) for r in distinct.tolist()])
    return totals[places].reshape(risks.shape)[()]


class WorstCase(NamedTuple):
    """The highest probability of a miss, and the true risk at which, or just above which, it is."""

    probability: float
    risk: float


class _Sorted(NamedTuple):
    """Outcomes in rising order of their bounds. Each trial is an error at a common rate."""

    bounds: np.ndarray
    errors: np.ndarray
    correct: np.ndarray
    log_factors: np.ndarray  # the part of the log probability that does not depend on the risk

    def select(self, which: slice | np.ndarray) -> "_Sorted":
        return _Sorted(*(column[which] for column in self))

    def below(self, limit: float) -> "_Sorted":
        return self.select(slice(np.searchsorted(self.bounds, limit)))

    def tangents(self, rate: float, end: float) -> np.ndarray:
        """At the rate `end`, each outcome's tangent at `rate` to its log probability."""
        rate = min(max(rate, 1e-300), 1 - 2.0**-53)  # there is none at 0 or 1
        step = end - rate
        error, correct = math.log(rate) + step / rate, math.log1p(-rate) - step / (1 - rate)
        return self.log_factors + error * self.errors + correct * self.correct


def _missing_outcomes(
    outcomes: Outcomes, low: float, high: float, negligible: float
) -> tuple[_Sorted, float, np.ndarray]:
    """The outcomes that miss at a risk in [low, high], but for a negligible probability.

    Returns them, the risk at which their rate is 1, and the probability of each number of trials.
    """
    n, width = outcomes.n, outcomes.shape[1]
    tiles = [tile for tile, rest in outcomes.likely(low, high) if rest > negligible]
    found = [np.zeros((3, 0))]
    least, most = np.full((2, n + width + 1), np.nan)  # of the bounds, for each count of errors
    for m, e in tiles:
        bounds, columns = outcomes.bounds((m, e)), slice(e, e + width)
        least[columns] = np.fmin(least[columns], np.fmin.reduce(bounds))
        most[columns] = np.fmax(most[columns], np.fmax.reduce(bounds))
        inside, errors = np.nonzero(bounds < high)
        found.append(np.stack([bounds[inside, errors], errors + e, n - m - inside]))

    if np.array_equal(least, most, equal_nan=True):
        # The bound ignores where the points fell, and the errors alone are Binomial(n, R).
        errors = np.flatnonzero(least < high)
        bounds, trials = least[errors], np.full(len(errors), n)
        weights, scale = 1.0 * (np.arange(n + 1) == n), 1.0
    else:
        bounds, errors, trials = np.concatenate(found, axis=1)
        scale, trials = outcomes.top, trials.astype(int)
        weights = scipy.stats.binom.pmf(n - np.arange(n + 1), n, outcomes.mass)
    correct = trials - errors
    with np.errstate(divide="ignore"):
        log_factors = np.log(weights / np.arange(1, n + 2))[trials]
    log_factors -= special.betaln(errors + 1, correct + 1)
    listed = _Sorted(bounds, errors.astype(float), correct.astype(float), log_factors)
    return listed.select(np.argsort(bounds)), scale, weights


def _ceiling(listed: _Sorted, low: float, high: float, scale: float) -> tuple[float, np.ndarray]:
    """Upper limits, over the risks from low to high, on a miss and on each outcome's probability.

    A log probability is concave in the rate, so it lies under its tangent. The tangent's
    exponential is convex, so it lies under its chord. Between two neighbouring bounds the outcomes
    that miss are fixed, and the sum of their chords is a line, which is highest at an end. Running
    sums give all those lines at once, so the error is of second order in high - low, however many
    jumps lie between.
    """
    first = np.searchsorted(listed.bounds, low, "right")
    # Past the last jump the highest is mostly at low, so the tangent should be exact there.
    rate = (low if low > 0 and first == len(listed.bounds) else (low + high) / 2) / scale
    # Capped at far more than any probability, so that the sums stay finite.
    ends = [np.exp(np.minimum(listed.tangents(rate, end / scale), 600)) for end in (low, high)]
    start, stop = (np.cumsum(np.r_[end[:first].sum(), end[first:]]) for end in ends)
    shares = (np.r_[low, listed.bounds[first:], high] - low) / (high - low)
    ceiling = max((start * (1 - s) + stop * s).max() for s in (shares[:-1], shares[1:]))
    return ceiling, np.maximum(*ends)


def _search(outcomes: Outcomes, low: float, high: float, best: WorstCase) -> WorstCase:
    """The worse of `best` and all between two risks, which have been tried themselves."""
    listed, scale, weights = _missing_outcomes(outcomes, low, high, best.probability * _STEP_SHARE)
    pending = [(low, high, listed)]
    while pending:
        low, high, listed = pending.pop()
        listed = listed.below(high)
        ceiling, peaks = _ceiling(listed, low, high, scale)
        enough = max(best.probability * (1 + _TOLERANCE), 1e-300)
        if ceiling <= enough:
            continue
        listed = listed.select(peaks * len(peaks) > best.probability * _STEP_SHARE)
        # The ceiling closes in slowly where the probability is flat, as it is when every outcome
        # misses for some numbers of trials. The chance of those numbers caps it.
        trials = np.bincount((listed.errors + listed.correct).astype(int), minlength=len(weights))
        if weights[trials > 0].sum() <= enough:
            continue
        jumps = listed.bounds[np.searchsorted(listed.bounds, low, "right") :]
        split = float(jumps[len(jumps) // 2]) if len(jumps) else (low + high) / 2
        if low < split < high:
            logs = listed.below(math.nextafter(split, 2)).tangents(split / scale, split / scale)
            best = max(best, WorstCase(float(np.exp(logs).sum()), split))
            pending += [(low, split, listed), (split, high, listed)]
    return best


def worst_case(bound: Bound, n: int, *, mass: float = 0.0) -> WorstCase:
    """The supremum of `miss_probability` over every true risk, to a relative 1e-9.

    The probability jumps up as the risk passes each value of the bound, so a grid would miss its
    peaks. This search splits the range of risks at those values, and drops an interval only when
    it is proved to hold nothing worse than what has been found. A bound is sound at confidence
    1 - delta exactly if the result is at most delta.

    n may be up to 100,000, or 20,000 with a region.

    Examples:
        The normal approximation says 0 when it sees no errors:

        >>> wald = lambda errors, n: (errors + 1.645 * np.sqrt(errors * (1 - errors / n))) / n
        >>> worst_case(wald, n=100)
        WorstCase(probability=1.0, risk=0.0)
    """
    outcomes = Outcomes(bound, n, mass, _LARGEST_N_WITH_REGION)

    def attempt(risk: float, negligible: float = 0) -> WorstCase:
        # Counting the bounds equal to the risk gives the limit from above, if there is room.
        limit = math.nextafter(risk, 2) if risk < outcomes.top else risk
        return WorstCase(outcomes.probability(risk, limit, negligible), risk)

    # Evenly spaced in the arcsine, where an error rate's standard deviation is constant.
    angles = np.linspace(0, np.pi / 2, 2 + int(math.sqrt(outcomes.n * outcomes.top)))
    risks = np.unique(outcomes.top * np.sin(angles) ** 2).tolist()
    best = WorstCase(0.0, 0.0)
    for risk in risks:
        best = max(best, attempt(risk, best.probability * _STEP_SHARE))
    for low, high in itertools.pairwise(risks):
        best = _search(outcomes, low, high, best)
    return attempt(best.risk)
