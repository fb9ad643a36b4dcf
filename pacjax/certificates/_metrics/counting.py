"""From a pool's rows to each part's steps, and the rows to label. A check repeats all of this."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pacjax._numerics import ratio
from pacjax._random import stream, uniform
from pacjax.certificates import _base as base
from pacjax.certificates._base import Predictions
from pacjax.certificates._metrics import steering
from pacjax.certificates._metrics.record import MetricCertificate, Part
from pacjax.certificates._metrics.steering import NO_GUIDE, Rows, Units

_MOST_SLICES, _BLOCK = 100, 2**15
# Rows that are all labelled are bet on in so many steps.
_STEPS = 1000


class Pool(NamedTuple):
    """The rows, each one's group as a number from 0 if there are groups, and the slices' rows."""

    rows: Rows
    groups: np.ndarray | None
    slices: dict[Any, np.ndarray]


def as_classifier(said: Predictions) -> Predictions:
    """Bare scores are probabilities of class 1, which is predicted from a half."""
    if not base.are_values(said):
        return said
    scores = base.values_of(said)
    if scores.min() < 0 or scores.max() > 1:
        raise ValueError(
            "for this metric the predictions must be classes, or probabilities of class 1; give "
            "other scores as the confidence beside the classes"
        )
    return Predictions(scores >= 0.5, np.maximum(scores, 1 - scores), names=[0, 1])


def rows_of(on_numbers: bool, new: Predictions, old: Predictions | None = None) -> Rows:
    if on_numbers:
        said = score = base.values_of(new)
        return Rows(said, score, said if old is None else base.values_of(old))
    new = as_classifier(new)
    score = np.zeros(len(new)) if new.confidence is None else new.confidence
    return Rows(new.classes, score, new.classes if old is None else as_classifier(old).classes)


def pool_of(c: MetricCertificate, given: base.Given) -> Pool:
    said = given["new" if c.compared else "predictions" if c.labelled else "pool"]
    rows, groups = rows_of(c._on_numbers, said, given.get("old")), None
    for role in given.keys() & {"old", "groups", "slices", "labels"}:
        if len(given[role]) != len(said):
            raise ValueError(f"{role} has {len(given[role]):,} rows, but must have {len(said):,}")
    if c.grouped:
        _, groups, sizes = np.unique(given["groups"], return_inverse=True, return_counts=True)
        if sizes.max() > (c.largest_group or np.inf):
            raise ValueError(f"a group has {sizes.max():,} rows, over the stated largest size")
    if not c.sliced:
        return Pool(rows, groups, {None: np.arange(len(said))})
    names, codes = np.unique(base.as_classes("slices", given["slices"]), return_inverse=True)
    if len(names) > _MOST_SLICES:
        raise ValueError(f"there are {len(names):,} slices; join them into {_MOST_SLICES} or fewer")
    if groups is not None and len(np.unique(groups * len(names) + codes)) > groups.max() + 1:
        raise ValueError("a group has rows in several slices; give slices of whole groups")
    return Pool(
        rows, groups, {name: np.flatnonzero(codes == i) for i, name in enumerate(names.tolist())}
    )


def shuffle(c: MetricCertificate, pool: Pool) -> Iterator[Units]:
    """Each slice's units in random order, with a group's rows together and in random order too."""
    keys = stream(c.seed, "order of the rows").random_raw(len(pool.rows.said))
    turns = stream(c.seed, "order of the groups").random_raw(len(keys) * c.grouped)
    for rows in pool.slices.values():
        rows = rows[np.argsort(keys[rows])]
        if pool.groups is None:
            yield Units(rows, np.arange(len(rows)), np.ones(len(rows)))
            continue
        _, unit, sizes = np.unique(
            turns[pool.groups[rows]], return_inverse=True, return_counts=True
        )
        order = np.argsort(unit, kind="stable")
        weight = 1 / np.maximum(sizes, c.largest_group or 0)[unit[order]]
        yield Units(rows[order], unit[order], weight)


def split(units: Units, n_aside: int) -> tuple[Units, Units]:
    """The first units, to plan on, and the others, to count."""
    at = units.unit.searchsorted(n_aside)
    rest = Units(units.rows[at:], units.unit[at:] - n_aside, units.weight[at:])
    return Units(*(column[:at] for column in units)), rest


def thin(c: MetricCertificate, rows: Rows, units: Units, most: int) -> Units:
    """Keep at most so many open rows of a group. They take on the weight of the others."""
    if not c.grouped:
        return units
    is_open = steering.open_rows(c._series, rows.select(units.rows))
    counts = np.bincount(units.unit, is_open)
    rank = is_open.cumsum() - (counts.cumsum() - counts)[units.unit]
    weight = units.weight * np.where(is_open, np.maximum(counts / most, 1)[units.unit], 1)
    return Units(*(column[~is_open | (rank <= most)] for column in (*units[:2], weight)))


def most_in_a_group(part: Part) -> int:
    return max(part.budget // part.n_units, 1)


def _columns(steps: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return (*map(tuple, steps.T.tolist()),)


def _guesses(c: MetricCertificate, part: Part, rows: Rows, units: Units) -> Iterator[tuple]:
    """For a block of units at a time: the open rows, the chances, and each series' two guesses."""
    guides = part.guides or [NO_GUIDE] * len(c._series)
    starts = units.unit.searchsorted(np.arange(0, units.unit[-1] + 1 + _BLOCK, _BLOCK))
    for start, stop in itertools.pairwise(starts):
        own, unit, weight = (column[start:stop] for column in units)
        block, some = Units(own, unit - unit[0], weight), rows.select(own)
        is_open, pairs = steering.open_rows(c._series, some), zip(c._series, guides, strict=True)
        views = [steering.view(series, guide, some, is_open, block) for series, guide in pairs]
        chance = steering.chances(guides, views) if part.guides else np.ones(block.unit[-1] + 1)
        yield is_open, chance, np.array([(seen.guess, seen.of_open_rows) for seen in views])


def _draw(
    c: MetricCertificate, part: Part, rows: Rows, units: Units, coins: np.ndarray
) -> tuple[Part, np.ndarray, np.ndarray, np.ndarray]:
    """The part with its steps, and its rows to label with each one's step and factor."""
    units = thin(c, rows, units, most_in_a_group(part))
    blocks = zip(*_guesses(c, part, rows, units), strict=True)
    is_open, chance, guesses = (np.concatenate(block, axis=-1) for block in blocks)
    cost = np.bincount(units.unit, is_open)
    drawn = np.flatnonzero((coins[: len(cost)] < chance) & (cost > 0))
    fits = cost[drawn].cumsum() <= part.budget
    drawn, end = drawn[fits], len(cost) if fits.all() else drawn[fits][-1] + 1
    cuts, factor = ratio.cut(len(cost), drawn, end), np.zeros(len(cost))
    factor[drawn] = 1 / chance[drawn]
    steps = []
    for guess, of_open_rows in guesses:
        last = guess[:, cuts] - factor[cuts][None] * of_open_rows[:, cuts]
        spent = cost[cuts] * (factor[cuts] > 0)
        steps.append(_columns(np.c_[ratio.runs(guess, cuts), last.T, spent]))
    wanted = is_open & (factor[units.unit] > 0)
    unit = units.unit[wanted]
    part = replace(part, n_units=len(cost), steps=(*steps,))
    return part, units.rows[wanted], cuts.searchsorted(unit), units.weight[wanted] * factor[unit]


def with_the_pool(c: MetricCertificate, pool: Pool, shuffled: list[Units]) -> MetricCertificate:
    """Go through each part's units, and toss a coin for each, until its budget is spent."""
    if [part.slice for part in c.parts] != [*pool.slices]:
        raise ValueError("its slices are not those that were planned")
    coins, parts, drawn = stream(c.seed, "rows to label"), [], []
    for p, (part, units) in enumerate(zip(c.parts, shuffled, strict=True)):
        if not 0 <= part.n_set_aside <= units.unit[-1] or min(part.budget, part.n_units) < 1:
            raise ValueError("its sizes do not fit the plan")
        units = split(units, part.n_set_aside)[1]
        part, rows, steps, weights = _draw(
            c, part, pool.rows, units, uniform(coins, units.unit.shape)
        )
        parts.append(part)
        # The parts take turns, so that a sheet which is half done has half of each.
        turn = (np.arange(len(rows)) + 0.5) / max(len(rows), 1)
        drawn.append((turn, rows, np.full(len(rows), p), steps, weights))
    turns, *columns = map(np.concatenate, zip(*drawn, strict=True))
    rows, part_of, step_of, weights = (one[np.argsort(turns, kind="stable")] for one in columns)
    found = {"rows": rows, "part_of": part_of, "step_of": step_of, "weights": weights}
    found |= {
        "picks": pool.rows.said[rows],
        "old_picks": pool.rows.old[rows][: len(rows) * c.compared],
    }
    fields: dict[str, Any] = {name: (*column.tolist(),) for name, column in found.items()}
    return replace(c, n_pool=len(pool.rows.said), parts=(*parts,), **fields)


def with_every_label(c: MetricCertificate, pool: Pool, labels: np.ndarray) -> MetricCertificate:
    """Counts where a metric is binomial, and otherwise the steps of a bet."""
    parts = []
    for name, units in zip(pool.slices, shuffle(c, pool), strict=True):
        rows, n = pool.rows.select(units.rows), int(units.unit[-1]) + 1
        steps, counts = list[tuple](), list[tuple]()
        for series in c._series:
            series.ends(rows)  # it refuses predictions outside their range
            terms = units.total(series.terms(rows, labels[units.rows]))
            is_a_rate = series.metric.of_class is not None or series.metric.name == "error-rate"
            if is_a_rate and not c.grouped:
                steps.append(())
                counts.append((*(terms > 0).sum(axis=1).tolist(),))
            else:
                cuts = ratio.cut(n, np.zeros(0), n, _STEPS)
                own = np.c_[ratio.runs(terms, cuts), terms[:, cuts].T, np.diff(cuts, prepend=-1)]
                steps.append(_columns(own))
                counts.append(())
        parts.append(Part(name, n, budget=n, steps=(*steps,), counts=(*counts,)))
    return replace(c, n_pool=len(labels), parts=(*parts,))
