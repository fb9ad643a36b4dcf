"""Audits of small tests with two unknown rates: stratified labels, and a difference of risks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.stats on first use, which saves every other command half a second
from jax.typing import ArrayLike
from scipy import special

from pacjax._arguments import require
from pacjax._domains import PROBABILITY
from pacjax.audit._outcomes import WorstCase, evaluate_bound

# The most outcomes, and the pairs of rates tried for each true value.
_MOST_OUTCOMES, _PLACES = 5_000, 65


class _Experiment(NamedTuple):
    """A test whose outcomes depend on two unknown rates, of which the truth is a linear function.

    An outcome's probability is its weight times the product of `cells(rates) ** counts`.
    """

    bounds: np.ndarray  # (outcomes,)
    counts: np.ndarray  # (outcomes, cells)
    log_weights: np.ndarray  # (outcomes,)
    cells: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    slopes: tuple[float, float]  # of the truth in the two rates
    corners: tuple[tuple[int, int], ...]  # of the polygon of possible rates, in order
    sign: int  # -1 for a lower bound

    def total(self, which: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The probability of those outcomes, at rates of shape (points,)."""
        logs = np.log(np.maximum(self.cells(first, second), 1e-300))
        return np.exp(self.log_weights[which, None] + self.counts[which] @ logs).sum(axis=0)

    def miss_probability(self, first: ArrayLike, second: ArrayLike) -> np.ndarray:
        x, y = np.broadcast_arrays(np.asarray(first, np.float64), np.asarray(second, np.float64))
        truths = (self.slopes[0] * x + self.slopes[1] * y).ravel()
        totals = [
            self.total(self.sign * self.bounds < self.sign * truth, a, b)
            for truth, a, b in zip(truths, x.reshape(-1, 1), y.reshape(-1, 1), strict=True)
        ]
        return np.minimum(np.reshape(totals, x.shape), 1)[()]

    def worst_case(self) -> WorstCase:
        # In these terms every bound is an upper one.
        bounds, corners = self.sign * self.bounds, np.array(self.corners, float)
        heights = self.sign * corners @ self.slopes
        sides = np.roll(corners, -1, axis=0) - corners
        rises = np.roll(heights, -1) - heights
        places = np.sin(np.linspace(0, np.pi / 2, _PLACES))[:, None] ** 2
        truths = np.unique(np.r_[bounds, np.linspace(heights.min(), heights.max(), _PLACES)])

        best = WorstCase(0.0, 0.0)
        for truth in truths[(truths >= heights.min()) & (truths < heights.max())]:
            # The rates with a truth just over this one lie between two sides of the polygon.
            crossed = (heights > truth) != np.roll(heights > truth, -1)
            shares = (truth - heights[crossed]) / rises[crossed]
            start, stop = corners[crossed] + shares[:, None] * sides[crossed]
            rates = start + places * (stop - start)
            probability = self.total(bounds <= truth, rates[:, 0], rates[:, 1]).max()
            if probability > best.probability:
                best = WorstCase(min(float(probability), 1.0), float(self.sign * truth))
        return best


def _check_sizes(least: int, **sizes: float) -> list[int]:
    for name, size in sizes.items():
        rule = f"to be enumerated, {name} must be a whole number from {least} to {_MOST_OUTCOMES:,}"
        require(least <= size <= _MOST_OUTCOMES and size % 1 == 0, rule, it=size)
    return [int(size) for size in sizes.values()]


def _check_outcomes(count: int) -> None:
    rule = f"to be enumerated, the sizes must give at most {_MOST_OUTCOMES:,} outcomes"
    require(count <= _MOST_OUTCOMES, rule, **{"their number": count})


def _log_multinomial(*counts: np.ndarray) -> np.ndarray:
    """The logarithm of the multinomial coefficient."""
    return special.gammaln(sum(counts) + 1) - sum(special.gammaln(k + 1) for k in counts)


def _stratified_experiment(
    bound: Callable[..., ArrayLike],
    n_inside: int,
    n_outside: int,
    mass: float,
    n_pool: int | None,
    lower: bool,
) -> _Experiment:
    PROBABILITY.check("mass", mass)
    n1, n2 = _check_sizes(0, n_inside=n_inside, n_outside=n_outside)
    (pool,) = [0] if n_pool is None else _check_sizes(1, n_pool=n_pool)
    _check_outcomes((n1 + 1) * (n2 + 1) * (pool + 1))
    e1, e2, hits = np.indices((n1 + 1, n2 + 1, pool + 1)).reshape(3, -1)
    outcomes = {"errors_inside": e1, "errors_outside": e2} | ({"hits": hits} if pool else {})
    log_weights = _log_multinomial(e1, n1 - e1) + _log_multinomial(e2, n2 - e2)
    return _Experiment(
        evaluate_bound(bound, **outcomes),
        np.stack([e1, n1 - e1, e2, n2 - e2], axis=1).astype(float),
        log_weights + scipy.stats.binom.logpmf(hits, pool, mass),
        cells=lambda q1, q2: [q1, 1 - q1, q2, 1 - q2],
        slopes=(mass, 1 - mass),
        corners=((0, 0), (1, 0), (1, 1), (0, 1)),
        sign=-1 if lower else 1,
    )


def stratified_miss_probability(
    bound: Callable[..., ArrayLike],
    n_inside: int,
    n_outside: int,
    risk_inside: ArrayLike,
    risk_outside: ArrayLike,
    *,
    mass: float,
    n_pool: int | None = None,
    lower: bool = False,
) -> np.ndarray:
    """The exact probability that a bound from labels on both sides of a region misses the risk.

    There may be at most 5,000 outcomes: (n_inside + 1)(n_outside + 1)(n_pool + 1).

    Args:
        bound: Maps arrays (errors_inside, errors_outside) to bounds on the risk. With a pool, it
            takes the hits as a third array.
        n_inside: The number of labels inside the region.
        n_outside: The number outside it.
        risk_inside: True error rates inside the region.
        risk_outside: Those outside it. The two broadcast.
        mass: The true probability of the region.
        n_pool: The size of the pool, if the bound estimates the mass from one.
        lower: Whether it is a lower bound, which misses when it is above the risk.

    Examples:
        >>> estimate = lambda inside, outside: 0.8 * inside / 5 + 0.2 * outside / 5
        >>> print(f"{stratified_miss_probability(estimate, 5, 5, 0.01, 0.1, mass=0.8):.4f}")
        0.5616
    """
    PROBABILITY.check("risk_inside", risk_inside)
    PROBABILITY.check("risk_outside", risk_outside)
    experiment = _stratified_experiment(bound, n_inside, n_outside, mass, n_pool, lower)
    return experiment.miss_probability(risk_inside, risk_outside)


def stratified_worst_case(
    bound: Callable[..., ArrayLike],
    n_inside: int,
    n_outside: int,
    *,
    mass: float,
    n_pool: int | None = None,
    lower: bool = False,
) -> WorstCase:
    """The highest `stratified_miss_probability` that a search over both error rates finds.

    The probability jumps as the risk passes each value of the bound. The search goes just past
    every one, and tries 65 ways to share that risk between the sides. So the result is the exact
    probability of a real case, but it is not proved to be the supremum.
    """
    return _stratified_experiment(bound, n_inside, n_outside, mass, n_pool, lower).worst_case()


def _difference_experiment(
    bound: Callable[..., ArrayLike], n: int, n_pool: int, disagreement: float
) -> _Experiment:
    PROBABILITY.check("disagreement", disagreement)
    (n,), (pool,) = _check_sizes(0, n=n), _check_sizes(1, n_pool=n_pool)
    sizes = np.minimum(np.arange(pool + 1), n)
    _check_outcomes(((sizes + 1) * (sizes + 2) // 2).sum())
    a, b, d = np.array(
        [(a, b, d) for d, k in enumerate(sizes) for a in range(k + 1) for b in range(k + 1 - a)]
    ).T
    counts = a, b, sizes[d] - a - b
    return _Experiment(
        evaluate_bound(bound, worse=a, better=b, n=sizes[d], disagreements=d),
        np.stack(counts, axis=1).astype(float),
        _log_multinomial(*counts) + scipy.stats.binom.logpmf(d, pool, disagreement),
        cells=lambda worse, better: [worse, better, 1 - worse - better],
        slopes=(disagreement, -disagreement),
        corners=((0, 0), (1, 0), (0, 1)),
        sign=1,
    )


def difference_miss_probability(
    bound: Callable[..., ArrayLike],
    n: int,
    worse: ArrayLike,
    better: ArrayLike,
    *,
    disagreement: float,
    n_pool: int,
) -> np.ndarray:
    """The exact probability that a bound on the difference of two models' risks is too low.

    The difference is disagreement * (worse - better). There may be at most 5,000 outcomes.

    Args:
        bound: Maps arrays of counts (worse, better, n, disagreements) to upper bounds.
        n: The number of disagreements to label, or all of them if the pool has fewer.
        worse: True probabilities that only the old model is right, given a disagreement.
        better: Those that only the new one is. The two broadcast, and sum to at most 1.
        disagreement: The true probability that the models disagree.
        n_pool: The size of the pool.
    """
    PROBABILITY.check("worse", worse)
    PROBABILITY.check("better", better)
    total = np.add(worse, better)
    require(total <= 1, "worse + better must not exceed 1", it=total)
    return _difference_experiment(bound, n, n_pool, disagreement).miss_probability(worse, better)


def difference_worst_case(
    bound: Callable[..., ArrayLike], n: int, *, disagreement: float, n_pool: int
) -> WorstCase:
    """The highest `difference_miss_probability` found, by `stratified_worst_case`'s search.

    Its `risk` is the true difference.
    """
    return _difference_experiment(bound, n, n_pool, disagreement).worst_case()


def _robust_outcomes(bound: Callable[..., ArrayLike], n: int, n_pool: int) -> np.ndarray:
    """The bound for each number of errors, and of hits."""
    n, n_pool = _check_sizes(1, n_inside=n, n_pool=n_pool)
    _check_outcomes((n + 1) * (n_pool + 1))
    errors, hits = np.indices((n + 1, n_pool + 1))
    return evaluate_bound(bound, errors_inside=errors, hits=hits)


def _robust_total(missing: np.ndarray, mass: np.ndarray, risk_inside: np.ndarray) -> np.ndarray:
    by_errors, by_hits = (
        scipy.stats.binom.pmf(np.arange(size), size - 1, np.asarray(rate)[..., None])
        for size, rate in zip(missing.shape[-2:], (risk_inside, mass), strict=True)
    )
    return np.minimum(np.einsum("...e,...em,...m", by_errors, missing, by_hits), 1)


def robust_miss_probability(
    bound: Callable[..., ArrayLike],
    n_inside: int,
    risk_inside: ArrayLike,
    *,
    mass: ArrayLike,
    n_pool: int,
) -> np.ndarray:
    """The exact probability that a bound is under the robust risk 1 - mass (1 - risk_inside).

    There may be at most 5,000 outcomes: (n_inside + 1)(n_pool + 1).

    Args:
        bound: Maps arrays (errors_inside, hits) to upper bounds.
        n_inside: The number of labels, which are all inside the region.
        risk_inside: True error rates there.
        mass: True probabilities of the region. The two broadcast.
        n_pool: The size of the pool.
    """
    PROBABILITY.check("risk_inside", risk_inside)
    PROBABILITY.check("mass", mass)
    p, q = np.broadcast_arrays(np.asarray(mass, float), np.asarray(risk_inside, float))
    missing = _robust_outcomes(bound, n_inside, n_pool) < (1 - p * (1 - q))[..., None, None]
    return _robust_total(missing, p, q)[()]


def robust_worst_case(bound: Callable[..., ArrayLike], n_inside: int, *, n_pool: int) -> WorstCase:
    """The highest `robust_miss_probability` found, by a search like `stratified_worst_case`'s."""
    bounds = _robust_outcomes(bound, n_inside, n_pool)
    shares = np.sin(np.linspace(0, np.pi / 2, _PLACES)) ** 2
    risks = np.unique(np.r_[0, bounds.clip(0, 1).ravel()])

    def just_over(risk: float) -> WorstCase:
        mass = np.minimum((1 - risk) / (1 - risk * shares), 1)
        return WorstCase(float(_robust_total(bounds <= risk, mass, risk * shares).max()), risk)

    return max(map(just_over, risks[risks < 1].tolist()))
