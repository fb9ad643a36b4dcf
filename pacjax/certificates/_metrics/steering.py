"""A guess at each row's terms, and each unit's chance of being labelled.

A unit that is labelled with the chance p has the estimate guess + (truth - guess) / p, and any
other its guess. That is unbiased whatever the guess, so a poor plan only widens the bound. One
thing here does bear on soundness: `chances` keeps every possible unit's estimate under the caps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy
from scipy import special

from pacjax._numerics import ratio
from pacjax.metrics import Metric
from pacjax.regions.internal import guessed_errors

# The combinations of (a, b) that have caps.
_DIRECTIONS = np.array([*([1, -m] for m in ratio.KNOTS), *([-1, 1 - m] for m in ratio.KNOTS)])
# How much the chances may follow a unit's deviation, against its room for a surprise.
_LEANS, _LEAN_WITHOUT_LABELS = (0.0, 0.3, 0.5, 0.8, 1.2, 2.0), 0.6
# In the forecast of a gap, the weight of the cap beside the variance.
_SKEW = 1.1
_KNOTS = special.expit(np.linspace(-7, 7, 57))


class Rows(NamedTuple):
    """What the model said, the score to guess by, and what an old model said or else the same."""

    said: np.ndarray
    score: np.ndarray
    old: np.ndarray

    def select(self, rows: np.ndarray) -> "Rows":
        return Rows(*(column[rows] for column in self))


class Series(NamedTuple):
    """One ratio to bet on, and whether it gets a lower and an upper limit."""

    metric: Metric
    of: Literal["new", "old", "difference"]
    sides: tuple[bool, bool]

    def terms(self, rows: Rows, labels: np.ndarray) -> np.ndarray:
        found = [self.metric._terms(said, labels) for said in self._models(rows)]
        return _difference(*found) if found[1:] else found[0]

    def ends(self, rows: Rows) -> np.ndarray:
        found = [self.metric._ends(said) for said in self._models(rows)]
        if not found[1:]:
            return found[0]
        new, old = found
        if self.metric.of_class is None:
            # One model may be at its best where the other is at its worst, unless they agree.
            old = np.where(rows.said == rows.old, old, old[::-1])
        return np.stack([*map(_difference, new, old)])

    def _models(self, rows: Rows) -> list[np.ndarray]:
        return {"new": [rows.said], "old": [rows.old], "difference": [rows.said, rows.old]}[self.of]


def _difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Of two models' terms with the same b, scaled to lie from 0 to b."""
    return np.stack([(new[0] - old[0] + new[1]) / 2, new[1]])


class Units(NamedTuple):
    """Some rows, the unit that each is in, and its weight there. Units are numbered in turn."""

    rows: np.ndarray
    unit: np.ndarray
    weight: np.ndarray

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(self.unit, self.weight * one) for one in values])


@dataclass(frozen=True)
class Guide:
    """The plan for one series.

    Attributes:
        scores: For the rows that are not predicted to be of the metric's class and then for those
            that are, the knots at which `means` and `deviations` are given.
        means: Where a row's terms should lie between their two ends, from 0 to 1.
        centre: The metric's planned value, from 0 to 1.
        by_deviation: With `by_room`, the factors that give a unit's chance.
        worth: How many labels on random rows should do as well.

    The other attributes are those of `pacjax._numerics.ratio.Game`.
    """

    scores: tuple[tuple[float, ...], ...]
    means: tuple[tuple[float, ...], ...]
    deviations: tuple[tuple[float, ...], ...]
    centre: float = 0.5
    by_deviation: float = 0.0
    by_room: float = 0.0
    caps: tuple[float, ...] = ratio.TRUE_CAPS
    prior: tuple[float, ...] = ratio.NO_PRIOR
    gap: float = 0.0
    worth: float = 0.0


NO_GUIDE = Guide(((0.0,),) * 2, ((0.5,),) * 2, ((0.5,),) * 2)


class View(NamedTuple):
    """For each unit: its guessed terms, their part from open rows, and their deviation.

    `rooms` has the most by which the truth can exceed the guess, in each direction that is bet on.
    """

    guess: np.ndarray
    of_open_rows: np.ndarray
    deviation: np.ndarray
    rooms: np.ndarray


def open_rows(series: Sequence[Series], rows: Rows) -> np.ndarray:
    """Those whose terms depend on their label. The others are known, and cost none."""
    return np.any([np.not_equal(*one.ends(rows)).any(axis=0) for one in series], axis=0)


def view(series: Series, guide: Guide, rows: Rows, is_open: np.ndarray, units: Units) -> View:
    (low, high), picked = series.ends(rows), rows.said == series.metric.of_class
    place, spread = (
        np.where(picked, *(np.interp(rows.score, guide.scores[i], table[i]) for i in (1, 0)))
        for table in (guide.means, guide.deviations)
    )
    guess, reach = low + place.clip(1e-6, 1 - 1e-6) * (high - low), high - low
    rooms = np.maximum(_DIRECTIONS @ (low - guess), _DIRECTIONS @ (high - guess))
    rooms *= np.repeat(series.sides[::-1], len(ratio.KNOTS))[:, None]
    return View(*map(units.total, (guess, guess * is_open, spread * reach, rooms)))


def _wishes(guide: Guide, seen: View) -> tuple[np.ndarray, np.ndarray]:
    return abs(seen.deviation[0] - guide.centre * seen.deviation[1]), seen.rooms.max(axis=0)


def chances(guides: Sequence[Guide], views: Sequence[View]) -> np.ndarray:
    """As planned, and then raised until guess + room / chance is under each cap.

    A chance of 1 always does that, since no cap is under what the truth itself can be.
    """
    found = np.zeros(views[0].guess.shape[1])
    for guide, seen in zip(guides, views, strict=True):
        deviation, room = _wishes(guide, seen)
        free = np.maximum(guide.caps, ratio.TRUE_CAPS)[:, None] - _DIRECTIONS @ seen.guess
        needed = (seen.rooms / np.maximum(free, 1e-300)).max(axis=0)
        wished = np.maximum(guide.by_deviation * deviation, guide.by_room * room)
        found = np.maximum(found, np.maximum(wished, needed))
    return np.minimum(found, 1)


def _regress(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Logistic regression of targets in [0, 1], by Newton's steps under a light ridge."""
    x, y = np.r_[features, features.mean(axis=0)[None]], np.r_[targets, 0.5]
    # With no event among the rows, the made-up last one keeps the rate above 0.
    noise = max(np.var(y) / (y.mean() * (1 - y.mean())), 0.01)
    ridge = np.diag([1e-6, *[noise] * (x.shape[1] - 1)])
    weights = np.r_[special.logit(y.mean()), np.zeros(x.shape[1] - 1)]
    for _ in range(25):
        p = special.expit(x @ weights)
        move = np.linalg.solve(
            x.T * (p * (1 - p))[None] @ x + ridge, x.T @ (y - p) - ridge @ weights
        )
        weights += move / max(abs(move).max(), 1)
        if abs(move).max() < 1e-4:
            break
    return weights


def _curve(scores: np.ndarray, places: np.ndarray, noise: float | None) -> tuple:
    """Knots, with the mean and the deviation of the places at each. With no `noise`, it is fit."""
    if not len(scores):
        return (0.0,), (0.5,), (0.5,)
    ordered, knots = np.sort(scores), np.unique(np.quantile(scores, _KNOTS, method="nearest"))
    every = np.r_[scores, knots]
    rank = (ordered.searchsorted(every) + ordered.searchsorted(every, "right")) / 2 / len(scores)
    is_a_probability = ordered[0] >= 0 and ordered[-1] <= 1
    own = special.logit(every.clip(1e-6, 1 - 1e-6)) if is_a_probability else every
    features = np.c_[own, rank, special.logit(rank)]
    features = (features - features.mean(axis=0)[None]) / (features.std(axis=0)[None] + 1e-12)
    x, at = np.split(np.c_[np.ones(len(every)), features], [len(scores)])
    means = special.expit(at @ _regress(x, places))
    variances = means * (1 - means)
    if noise is not None:
        variances *= noise
    elif (places % 1).any():
        squares = (places - np.interp(scores, knots, means)) ** 2
        scale = squares.max() + 1e-12
        variances = scale * special.expit(at @ _regress(x, squares / scale))
    return (*knots.tolist(),), (*means.tolist(),), (*np.sqrt(variances).tolist(),)


def guess(series: Series, rows: Rows, labels: np.ndarray | None) -> Guide:
    """Calibrate the score on labelled rows. With no labels, go cautiously by the score itself."""
    metric, (low, high), noise = series.metric, series.ends(rows), None
    picked = rows.said == metric.of_class
    if labels is not None:
        reach = high - low
        places = ((series.terms(rows, labels) - low) * reach).sum(axis=0)
        places = (places / np.maximum((reach**2).sum(axis=0), 1e-300)).clip(0, 1)
    elif metric.name == "mean":
        places, noise = metric._scaled(rows.said)[0], 0.2
    elif metric.label_span or metric.name == "custom" or not np.ptp(rows.score):
        places, noise = np.where(picked | (metric.name == "custom"), 0.5, 0.1), 1.0
    else:
        doubt = guessed_errors(rows.score, may_be_probabilities=True)
        places, noise = np.where(picked, 1 - doubt, doubt), 1.0
    curves = (_curve(rows.score[side], places[side], noise) for side in (~picked, picked))
    scores, means, deviations = zip(*curves, strict=True)
    return Guide(scores, means, deviations)


def _forecast(
    series: Series, guide: Guide, seen: View, chance: np.ndarray, n_units: int, z: float
) -> Guide:
    """With the caps that these chances give, and the gap to expect of the worse side."""
    chance, centre = np.maximum(chance, 1e-300), guide.centre
    reached = _DIRECTIONS @ seen.guess + seen.rooms / chance[None]
    caps = np.maximum(reached.max(axis=1), ratio.TRUE_CAPS)
    own, noise = ratio.moments(*seen.guess), ratio.moments(*seen.deviation)
    noise[:3] = 0
    sums, plain = ((own + noise / p).mean(axis=1) for p in (chance[None], 1))
    variance, plain_variance = (
        max(s[3:] @ [1, -2 * centre, centre**2], 1e-12) for s in (sums, plain)
    )
    by_side = [
        (np.interp(m, ratio.KNOTS, own), 1 - m)
        for m, own, wanted in zip(
            (centre, 1 - centre), caps.reshape(2, -1), series.sides[::-1], strict=True
        )
        if wanted
    ]
    cap, plain_cap = max(by_side)
    # The gap x, times the mean denominator, solves x² = z² (variance + skew cap x) / n.
    half = z * z * _SKEW * cap / n_units / 2
    x = half + math.sqrt(half**2 + z * z * variance / n_units)
    worth = z * z * (plain_variance + _SKEW * plain_cap * x) / x**2
    gap = min(x / max(sums[2], 1e-12), 1.0)
    return replace(guide, caps=(*caps.tolist(),), prior=(*sums.tolist(),), gap=gap, worth=worth)


def plan(
    series: Sequence[Series],
    guides: Sequence[Guide],
    rows: Rows,
    units: Units,
    *,
    n_units: int,
    budget: int,
    delta: float,
    is_calibrated: bool,
) -> tuple[Guide, ...]:
    """Set the chances on some planning units, so that `n_units` like them spend the budget."""
    is_open, z = open_rows(series, rows), -special.ndtri(min(delta, 0.3))
    views = [view(*pair, rows, is_open, units) for pair in zip(series, guides, strict=True)]
    centres = (seen.guess[0].sum() / max(seen.guess[1].sum(), 1e-300) for seen in views)
    guides = [replace(g, centre=float(c)) for g, c in zip(guides, centres, strict=True)]
    wishes = np.array([*map(_wishes, guides, views)])
    means, cost = wishes.mean(axis=2) + 1e-12, np.bincount(units.unit, is_open)
    # A little is overspent, since labels that are left over cost more than rows that are.
    rate = (budget + math.sqrt(budget)) / n_units

    def attempt(lean: float, shares: np.ndarray) -> list[Guide]:
        factors = np.outer(shares, [lean, 1]) / means
        shape = (factors[..., None] * wishes).max(axis=(0, 1))

        def excess(log_scale: float) -> float:
            return float((np.minimum(math.exp(log_scale) * shape, 1) * cost).mean() - rate)

        scale = math.exp(
            30 if excess(30) <= 0 else scipy.optimize.brentq(excess, -40, 30, xtol=1e-3)
        )
        chance, found = np.minimum(scale * shape, 1), []
        for one, guide, seen, own in zip(series, guides, views, scale * factors, strict=True):
            guide = _forecast(one, guide, seen, chance, n_units, z)
            # A guess that no label has tested counts for less, beside what the bettor will see.
            weight = n_units * (1 if is_calibrated else 0.05)
            prior = weight * np.r_[guide.prior, max((chance * cost).mean(), 1e-12)]
            worth = float(guide.worth * len(units.rows) / len(cost))
            more: dict[str, Any] = {
                "by_deviation": float(own[0]),
                "by_room": float(own[1]),
                "worth": worth,
            }
            found.append(replace(guide, prior=(*prior.tolist(),), gap=float(guide.gap), **more))
        return found

    # Of several series, the one with the widest gap gets the most labels.
    shares = np.ones(len(series))
    for _ in range(3 if series[1:] else 0):
        gaps = [guide.gap for guide in attempt(_LEAN_WITHOUT_LABELS, shares)]
        shares = np.sqrt(shares * np.divide(gaps, max(gaps)))
    tried = (
        attempt(lean, shares) for lean in (_LEANS if is_calibrated else [_LEAN_WITHOUT_LABELS])
    )
    return (*min(tried, key=lambda found: sum(guide.gap for guide in found)),)
