r"""How often a bound for 0-1 loss is really wrong, by enumerating every outcome of the test.

Of $n$ test points, $k \sim \mathrm{Binomial}(n, 1 - p)$ fall outside an error-free region of mass
$p$, and $e \sim \mathrm{Binomial}(k, R / (1 - p))$ of those are errors. A bound misses when it is
below the true risk $R$, so the probability of a miss is a finite sum.

A bound is audited as a function `bound(errors, n_outside)` that maps two integer arrays to an array
of upper bounds on $R$. With no region, `n_outside` is $n$. It need not be monotone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.stats on first use, which saves every other command half a second
from jax.typing import ArrayLike
from scipy import special

from pacjax._arguments import require
from pacjax._domains import PROBABILITY

__all__ = ["WorstCase", "miss_probability", "worst_case"]

Bound = Callable[[np.ndarray, np.ndarray], ArrayLike]

_LARGEST_N, _LARGEST_N_WITH_REGION = 100_000, 2_000
_TOLERANCE = 1e-9


class WorstCase(NamedTuple):
    """The highest probability of a miss, and the true risk at which, or just above which, it is."""

    probability: float
    risk: float


class _Outcomes(NamedTuple):
    """Results of the test, in rising order of the bound that they give."""

    bounds: np.ndarray
    errors: np.ndarray
    correct: np.ndarray
    weights: np.ndarray  # the probability of that many points outside the region
    log_factors: np.ndarray  # the part of the log probability that does not depend on the risk

    def select(self, which: slice | np.ndarray) -> "_Outcomes":
        return _Outcomes(*(column[which] for column in self))

    def below(self, risk: float, *, inclusive: bool = False) -> "_Outcomes":
        return self.select(
            slice(np.searchsorted(self.bounds, risk, "right" if inclusive else "left"))
        )

    def log_probabilities(self, rate: float | np.ndarray) -> np.ndarray:
        if np.ndim(rate) == 0 and 0 < rate < 1:
            return self.log_factors + self.errors * np.log(rate) + self.correct * np.log1p(-rate)
        return (
            self.log_factors
            + special.xlogy(self.errors, rate)
            + special.xlog1py(self.correct, -rate)
        )

    def total(self, rate: float) -> float:
        """Their probability. Slower than the logs, which lose digits at large n."""
        return float(
            self.weights @ scipy.stats.binom.pmf(self.errors, self.errors + self.correct, rate)
        )


def _enumerate(bound: Bound, n: int, mass: float) -> tuple[_Outcomes, float]:
    """Every outcome, and the risk at which each of its trials would be an error."""
    PROBABILITY.check("mass", mass)
    largest = _LARGEST_N_WITH_REGION if mass > 0 else _LARGEST_N
    rule = f"to be enumerated, n must be a whole number from 1 to {largest:,} at this mass"
    require(1 <= n <= largest and n % 1 == 0, rule, it=n)
    n = int(n)

    everywhere = np.arange(n + 1), np.full(n + 1, n)
    errors, outside = np.triu_indices(n + 1) if mass > 0 else everywhere
    bounds = np.asarray(bound(errors, outside), np.float64)
    if bounds.shape not in ((), errors.shape):
        raise ValueError(
            f"the bound must return one value per outcome, but has shape {bounds.shape}"
        )
    bounds = np.broadcast_to(bounds, errors.shape)
    require(~np.isnan(bounds), "the bound must not be NaN", errors=errors, n_outside=outside)

    by_errors = bounds[outside == n]
    if np.array_equal(bounds, by_errors[errors]):
        # The bound ignores where the points fell, and the errors alone are Binomial(n, R).
        (errors, outside), bounds, weights, scale = everywhere, by_errors, np.ones(n + 1), 1.0
    else:
        weights, scale = scipy.stats.binom.pmf(n - np.arange(n + 1), n, mass)[outside], 1 - mass
    correct = outside - errors
    with np.errstate(divide="ignore"):
        log_factors = np.log(weights / (outside + 1)) - special.betaln(errors + 1, correct + 1)
    outcomes = _Outcomes(bounds, errors.astype(float), correct.astype(float), weights, log_factors)
    return outcomes.select(np.argsort(bounds, kind="stable")), scale or 1.0


def miss_probability(bound: Bound, n: int, risk: ArrayLike, *, mass: float = 0.0) -> np.ndarray:
    """The exact probability that `bound` is below the true `risk`, for each risk given.

    Args:
        bound: Maps arrays (errors, n_outside) to upper bounds on the risk.
        n: The number of test points: at most 100,000, or 2,000 with a region.
        risk: True risks, from 0 to 1 - mass.
        mass: The probability of the error-free region.

    Examples:
        >>> print(f"{miss_probability(lambda errors, n: errors / n, n=10, risk=0.05):.4f}")
        0.5987
    """
    outcomes, scale = _enumerate(bound, n, mass)
    risks = np.asarray(risk, np.float64)
    require((risks >= 0) & (risks + mass <= 1), "risk must be in [0, 1 - mass]", it=risks)
    totals = [outcomes.below(r).total(min(r / scale, 1)) for r in risks.ravel()]
    return np.reshape(totals, risks.shape)[()]


def _ceiling(outcomes: _Outcomes, low: float, high: float) -> float:
    """An upper limit on the outcomes' probability over an interval of error rates.

    Each log probability is concave in the rate, so it lies under its tangent. The exponentials of
    the tangents have a convex sum, which is largest at an end. That closes in slowly where the
    probability is flat, as it is when all outcomes of some sample sizes miss; their weight caps it.
    """
    rate = low if low > 0 else high / 2
    logs = outcomes.log_probabilities(rate)
    with np.errstate(all="ignore"):
        slopes = outcomes.errors / rate - outcomes.correct / np.float64(1 - rate)
        tangents = max(np.exp(logs + slopes * (end - rate)).sum() for end in (high, low))
    sizes = (outcomes.errors + outcomes.correct).astype(int)
    weights = np.zeros(sizes.max(initial=0) + 1)
    weights[sizes] = outcomes.weights
    return min(weights.sum(), tangents)


def worst_case(bound: Bound, n: int, *, mass: float = 0.0) -> WorstCase:
    """The supremum of `miss_probability` over every true risk, to a relative 1e-9.

    The probability jumps up as the risk passes each value of the bound, so a grid would miss its
    peaks. This search splits the range of risks at those values, and drops an interval only when
    it is proved to hold nothing worse than what has been found. A bound is sound at confidence
    1 - delta exactly if the result is at most delta.

    Examples:
        The normal approximation says 0 when it sees no errors:

        >>> wald = lambda errors, n: (errors + 1.645 * np.sqrt(errors * (1 - errors / n))) / n
        >>> worst_case(wald, n=100)
        WorstCase(probability=1.0, risk=0.0)
    """
    everything, scale = _enumerate(bound, n, mass)
    top = 1 - mass

    def missing(outcomes: _Outcomes, risk: float) -> _Outcomes:
        # Counting the bounds equal to the risk gives the limit from above, if there is room.
        return outcomes.below(risk, inclusive=risk < top)

    def attempt(outcomes: _Outcomes, risk: float) -> WorstCase:
        logs = missing(outcomes, risk).log_probabilities(risk / scale)
        return WorstCase(np.exp(logs).sum(), risk)

    best = max(attempt(everything, risk) for risk in np.linspace(0, top, 17))
    pending = [(0.0, top, everything)]
    while pending:
        low, high, outcomes = pending.pop()
        outcomes = outcomes.below(high)
        if low == high or _ceiling(outcomes, low / scale, high / scale) <= best.probability * (
            1 + _TOLERANCE
        ):
            continue
        # An outcome is likeliest at its own error rate. Most stay negligible on a short interval.
        own_rates = outcomes.errors / np.maximum(outcomes.errors + outcomes.correct, 1)
        peaks = np.exp(outcomes.log_probabilities(np.clip(own_rates, low / scale, high / scale)))
        outcomes = outcomes.select(peaks * len(peaks) > best.probability * _TOLERANCE * 1e-3)
        jumps = outcomes.bounds[np.searchsorted(outcomes.bounds, low, "right") :]
        split = jumps[len(jumps) // 2] if len(jumps) else (low + high) / 2
        if low < split < high and peaks.sum() > best.probability * (1 + _TOLERANCE):
            best = max(best, attempt(outcomes, split))
            pending += [(low, split, outcomes), (split, high, outcomes)]
    probability = missing(everything, best.risk).total(best.risk / scale)
    return WorstCase(min(probability, 1.0), float(best.risk))
