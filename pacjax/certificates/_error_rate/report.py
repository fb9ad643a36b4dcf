"""An error rate's certificate for people: its words and rows, and its figures."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pacjax._outward import rounded
from pacjax._precision import double_precision
from pacjax.certificates import _base as base
from pacjax.certificates._error_rate.certify import protocol_of
from pacjax.certificates._error_rate.record import Certificate
from pacjax.regions.internal import flat

_MOST_BOXES, _MOST_POINTS, _MOST_CLASSES = 300, 1500, 10


def report(c: Certificate, points: np.ndarray | None) -> base.Report:
    preface = "These are for comparison. Picking the lowest would void the stated confidence. "
    if any(other.name.startswith("Published") for other in c.comparisons):
        preface += "The published ones are Walker and Lomuscio's."
    own = (f"Certificate ({c.method})", c.risk_upper, protocol_of(c).standing)
    others = ((other.name, other.risk_upper, other.note) for other in c.comparisons)
    rows = [(name, rounded(value, up=True), note) for name, value, note in (own, *others)]
    body: tuple[base.Section, ...] = (
        protocol_of(c).summary,
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), protocol_of(c).evidence()),
        base.Table("Other bounds", ("Bound", "At most", "Standing"), rows, preface),
        *_figures(c, points),
    )
    standing = base.confidence(c) if c.risk_upper < 1 else ""
    return base.Report(str(c), standing, body, protocol_of(c).settings())


def _figures(c: Certificate, points: np.ndarray | None) -> Iterator[base.Figure]:
    if "radius" in c.curves:
        caption = (
            "Each region is cut down to within ε of its centre, in every feature, and the bound is "
            "worked out again. The curves explain the certificate; no point but the last is one."
        ) + protocol_of(c).curve_caveat
        mass, bound = functools.partial(_draw_mass, c), functools.partial(_draw_bound, c)
        yield base.Figure("The bound against the radius", {"mass": mass, "bound": bound}, caption)
    if c.curves.get("step"):
        caption = (
            "Counted on the design data, which overstates the mass. The certificate never uses it."
        )
        if c.of_class is not None:
            caption += " The points and the regions here are those of every class."
        draw = functools.partial(_draw_fitting, c)
        yield base.Figure("Fitting the regions", {"fitting": draw}, caption, height=2.6)
    if len(c.regions.labels):
        caption = "At most 300 regions are drawn. The model's decision is proved throughout each."
        if (size := math.prod(c.input_shape)) > 2:
            caption += (
                f" This shows 2 of {size} features, so regions can seem to overlap, and to hold "
                "points that lie outside them in another feature."
            )
        draw, height = functools.partial(_draw_regions, c, points), 4.6 if size > 1 else 2.2
        yield base.Figure("The regions", {"regions": draw}, caption, height, "right upper")


def other_figures(c: Certificate) -> list[base.Figure]:
    rows = [(f"certificate ({c.method})", c.risk_upper)]
    rows += [(other.name, other.risk_upper) for other in c.comparisons if other.sound]

    def draw(axes: Any) -> None:
        base.draw_intervals(axes, [(name, 0.0, np.nan, upper) for name, upper in rows])
        axes.set_xlabel("error rate" if c.of_class is None else "miss rate")

    caption = "The first bar is what is certified." + " The rest are for comparison." * bool(
        rows[1:]
    )
    return [base.Figure("The bound", {"interval": draw}, caption, height=1 + 0.3 * len(rows))]


def _against_the_radius(axes: Any, **settings: Any) -> None:
    axes.set(xscale="log", xlabel="radius ε", **settings)
    # Within a decade or so, Matplotlib would label more minor ticks than there is room for.
    is_short = np.ptp(np.log10(axes.get_xlim())) < 2.5
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if is_short and f"{x:e}"[0] == "3" else "")


def _draw_mass(c: Certificate, axes: Any) -> None:
    with double_precision():
        mass, curves = protocol_of(c).against_radius()
    axes.plot(c.curves["radius"], curves["mass"])
    _against_the_radius(axes, ylabel=f"{mass},\nat least", ylim=(0, 1))


def _draw_bound(c: Certificate, axes: Any) -> None:
    with double_precision():
        _, curves = protocol_of(c).against_radius()
    radii = c.curves["radius"]
    (line,) = axes.plot(radii, curves["certificate"], label="this protocol")
    axes.plot(radii[-1], c.risk_upper, "o", color=line.get_color(), label="the certificate")
    if "hoeffding" in curves:
        axes.plot(radii, curves["hoeffding"], label="Hoeffding, with the regions")
    for other in c.comparisons:
        if other.name == "Clopper-Pearson":
            axes.axhline(
                other.risk_upper, color="0.3", linestyle=":", label="plain Clopper-Pearson"
            )
    _against_the_radius(axes, ylabel="upper bound")
    axes.set_ylim(0, 1.08 * axes.dataLim.y1)


def _draw_fitting(c: Certificate, axes: Any) -> None:
    axes.plot(c.curves["step"], c.curves["design_mass"], marker=".")
    axes.set(xlabel="step", ylabel="share of design points held", ylim=(0, 1.02))


def _telling_features(centres: np.ndarray, labels: np.ndarray) -> list[int]:
    """The two along which the classes' regions lie furthest apart, or else those that vary."""
    std = centres.std(axis=0)
    means = np.stack([centres[labels == label].mean(axis=0) for label in np.unique(labels)])
    apart = means.std(axis=0) / np.where(std > 0, std, 1)
    first = np.lexsort((-std, -apart))[0]
    # A second feature that follows the first would put everything on a line.
    scaled = (centres - centres.mean(axis=0)) / np.where(std > 0, std, 1)
    new = (scaled - scaled[:, [first]] * (scaled * scaled[:, [first]]).mean(axis=0)).std(axis=0)
    others = [i for i in np.lexsort((-std, -apart * new)).tolist() if i != first]
    return sorted([int(first), *others[:1]])


def _view(values: np.ndarray) -> tuple[float, float]:
    """A range that holds nearly all the values: a few outliers would squash the rest."""
    low, high = np.quantile(values, [0.01, 0.99])
    margin = 0.1 * (high - low) or max(abs(high), 1)
    return low - margin, high + margin


def _draw_regions(c: Certificate, points: np.ndarray | None, axes: Any) -> None:
    from matplotlib.patches import Rectangle

    boxes = c.regions.select(slice(None, None, -(-len(c.regions.labels) // _MOST_BOXES)))
    lower, upper, labels = flat(boxes.lower), flat(boxes.upper), np.asarray(boxes.labels)
    shown = _telling_features(lower / 2 + upper / 2, labels)
    lower, upper = lower[:, shown], upper[:, shown]
    if len(shown) == 1:
        lower, upper = np.c_[lower, np.zeros(len(lower))], np.c_[upper, np.ones(len(upper))]
        axes.set_yticks([])
    for low, high, label in zip(lower, upper, labels.tolist(), strict=True):
        colour = f"C{label % _MOST_CLASSES}"
        style: Any = {"facecolor": (colour, min(0.2, 3 / len(labels))), "edgecolor": (colour, 0.7)}
        axes.add_patch(Rectangle(low, *(high - low), linewidth=0.7, **style))
    for label in np.unique(labels)[:_MOST_CLASSES].tolist():
        colour, name = f"C{label % _MOST_CLASSES}", f"proved {base.class_name(c, label)}"[:40]
        axes.fill([], [], facecolor=(colour, 0.3), edgecolor=colour, label=name)

    seen = np.r_[lower, upper]
    if points is not None and len(points):
        points = points[:: -(-len(points) // _MOST_POINTS)]
        held, seen = c.regions.contains(points), flat(points)[:, shown]
        if len(shown) == 1:
            seen = np.c_[seen, np.random.default_rng(0).random(len(seen))]
        axes.scatter(*seen[held].T, s=4, color="0.3", linewidths=0, label="input in a region")
        crosses: Any = {"s": 14, "color": "black", "marker": "x", "linewidths": 0.7}
        axes.scatter(*seen[~held].T, label="input outside them", **crosses)
    axes.set(xlim=_view(seen[:, 0]), ylim=_view(seen[:, 1]))
    features = base.Naming.of_record(c).features
    for set_label, feature in zip((axes.set_xlabel, axes.set_ylabel), shown, strict=False):
        set_label(
            features[feature][:60] if features else f"feature {feature + 1}", parse_math=False
        )
