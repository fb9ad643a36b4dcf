"""The page of a certificate of some metrics, and its gate."""

import functools
import itertools
from typing import Any

import numpy as np

from pacjax._escaping import printable
from pacjax._outward import rounded
from pacjax.certificates import _base as base
from pacjax.certificates._metrics.record import Limit, MetricCertificate

_MOST_DRAWN, _MOST_GAPS = 30, 45


def outcome(c: MetricCertificate, target: float | None) -> base.Outcome | None:
    """It is met only if every limit meets its own target, or else the one that is given."""
    if not (wanted := [*c._targets(target)]):
        return None
    missed = [one for one in wanted if not one[3]]
    text = "; ".join(f"the {limit.name}, {words}" for limit, words, _, _ in missed or wanted)
    advice = base.in_words(c.advice(target)) * (len(c.labels) < len(c.rows))
    return base.Outcome(not missed, f"{'Missed' if missed else 'Met'}: {text}.", advice)


def _row(c: MetricCertificate, one: Limit) -> tuple[str, ...]:
    has_lower, has_upper = c._sides(one.metric)
    estimate = "none" if one.estimate is None else f"{one.estimate:.4g}"
    lower, upper = rounded(one.lower, up=False), rounded(one.upper, up=True)
    return one.name, lower * has_lower, estimate, upper * has_upper


def _gaps(c: MetricCertificate) -> list[tuple[str, ...]]:
    rows, names = [], [part.slice for part in c.parts if part.slice is not None]
    for metric in c.metrics:
        for a, b in itertools.combinations(names, 2):
            lower, upper = c.gap(a, b, metric)
            name = printable(f"{metric}: {a} less {b}")
            rows.append(
                (-max(lower, -upper), name, rounded(lower, up=False), rounded(upper, up=True))
            )
    return [row[1:] for row in sorted(rows)[:_MOST_GAPS]]


def _evidence(c: MetricCertificate) -> list[tuple[str, str]]:
    units, aside = "Groups" if c.grouped else "Rows", sum(part.n_set_aside for part in c.parts)
    rows = [(f"{units} set aside to plan on", f"{aside:,}")] * bool(aside)
    rows.append((f"{units} that could be counted", f"{sum(part.n_units for part in c.parts):,}"))
    labels = f"{c.n_pool:,}" if c.labelled else f"{len(c.labels):,} of the {len(c.rows):,} planned"
    return [*rows, ("Labels", labels)]


def _draw(c: MetricCertificate, axes: Any) -> None:
    for place, one in enumerate(shown := c.limits[:_MOST_DRAWN]):
        axes.plot([one.lower, one.upper], [place] * 2, "|-", color="C0", ms=10)
        axes.plot(np.nan if one.estimate is None else one.estimate, place, "o", color="k", ms=4)
        ends = [end for end in (one.metric.at_least, one.metric.at_most) if end is not None]
        axes.plot(ends, [place] * len(ends), "x", color="C3")
    axes.set_yticks(range(len(shown)), [one.name[:70] for one in shown], parse_math=False)
    axes.set_ylim(len(shown) - 0.4, -0.6)


def report(c: MetricCertificate, _: np.ndarray | None) -> base.Report:
    summary = (
        "Each row of an unlabelled pool had a guess, and a chance of being labelled. The labels "
        "corrected the guesses. The limits are exact, and assume nothing about the guesses. They "
        "hold wherever the labelling stopped."
    )
    if c.labelled:
        summary = "The model's predictions for labelled test rows were compared with the labels."
    summary += " The threshold is the last that passed, in an order from the safest." * c.searched
    headings = "Metric", "At least", "Estimate", "At most"
    preface = "These all hold at once." * bool(c.limits[1:])
    preface += " Nothing is claimed of a slice that the rows lack." * c.sliced
    caption = "A bar is what is certified, a dot is an estimate, and a cross is a target."
    draw, height = functools.partial(_draw, c), 1 + 0.25 * len(c.limits[:_MOST_DRAWN])
    body: list[base.Section] = [
        summary,
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The limits", headings, [_row(c, one) for one in c.limits], preface),
        base.Table("The evidence", ("Count", "Value"), _evidence(c)),
        base.Figure("The limits, drawn", {"interval": draw}, caption, height=height),
    ]
    if c.parts[1:]:
        preface = f"The clearest come first, up to {_MOST_GAPS}. They hold with the limits."
        body.insert(
            3, base.Table("Gaps between slices", ("Gap", "At least", "At most"), _gaps(c), preface)
        )
    return base.Report(str(c), base.confidence(c), body, {"Seed": c.seed})
