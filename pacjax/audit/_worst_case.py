"""The highest probability of a miss over every true risk, by branch and bound.

The risks are cut into stretches of a few standard deviations. For each in turn, the outcomes that
can matter there are sorted by their bounds, so that those which miss at any risk are the first few.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.stats on first use, which saves every other command half a second
from scipy import special

from pacjax.audit._outcomes import Bound, Outcomes

_LARGEST_N_WITH_REGION = 20_000
_TOLERANCE = 1e-9
# What one step may leave out, as a share of the highest probability found so far.
_NEGLIGIBLE = 1e-3 * _TOLERANCE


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
    listed, scale, weights = _missing_outcomes(outcomes, low, high, best.probability * _NEGLIGIBLE)
    pending = [(low, high, listed)]
    while pending:
        low, high, listed = pending.pop()
        listed = listed.below(high)
        ceiling, peaks = _ceiling(listed, low, high, scale)
        enough = max(best.probability * (1 + _TOLERANCE), 1e-300)
        if ceiling <= enough:
            continue
        listed = listed.select(peaks * len(peaks) > best.probability * _NEGLIGIBLE)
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
        best = max(best, attempt(risk, best.probability * _NEGLIGIBLE))
    for low, high in itertools.pairwise(risks):
        best = _search(outcomes, low, high, best)
    return attempt(best.risk)
