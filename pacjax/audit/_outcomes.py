r"""The outcomes of a test with an error-free region, and the probability that a bound misses.

An outcome has $m$ points inside the region, $e$ errors and $c = n - m - e$ correct points outside
it. These are multinomial with the chances $(p, R, 1 - p - R)$, which is to say that they are
independent Poisson counts, given their sum:

$$ P(m, e, c) = \pi(m; np) \, \pi(e; nR) \, \pi(c; n(1 - p - R)) / \pi(n; n). $$

So three short tables give every probability. Of the $n^2 / 2$ outcomes, only some hundred times $n$
matter at any one risk. The plane of $(m, e)$ is cut into tiles of one shape, and the bound is
evaluated on a tile only when a ceiling on its probability shows that it could change the sum.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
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
