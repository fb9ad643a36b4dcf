"""The report on a quantification."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pacjax._outward import confidence_level, rounded
from pacjax.certificates import _base as base
from pacjax.certificates._base import numbers
from pacjax.certificates._quantify.record import (
    Counterexample,
    Quantification,
    interval_ends,
    masses_of,
    rests_on_chance,
)
from pacjax.distributions import Distribution
from pacjax.properties import Property
from pacjax.properties.internal import in_general

_PIXELS = 400
_COLOURS = {"safe": "#bcd9ee", "undecided": "#fdd663", "unsafe": "#b2182b", "outside": "#ffffff"}
_MOST_LISTED = 12


def evidence(q: Quantification) -> list[tuple[str, str]]:
    if q.all_safe:
        return [
            ("Mass left undecided", "0"),
            ("Proved safe by", "one alpha-CROWN call on each box"),
        ]
    rows = [
        ("Boxes bounded", f"{len(q.regions.box):,}"),
        ("Mass proved unsafe", rounded(q.mass_unsafe, up=False)),
        (
            "Mass left undecided" + " by boxes" * bool(q.polytope_z),
            rounded(q.mass_undecided, up=True),
        ),
    ]
    if (q.share_lower, q.share_upper) != (0, 1):
        shares = " to ".join(interval_ends(q.share_lower, q.share_upper))
        rows.append(("Share of it that fails, for certain", shares))
    if q.draws.n:
        rows.append(("Draws from it that fail", f"{q.draws.sure:,} of {q.draws.n:,}"))
    if q.polytope_z:
        rows.append(("Bound from the polytope", interval_ends(0, q.polytope_upper)[1]))
    if (hits := q.outside_draws).n:
        rows.append(("Mass of its sampled faces", interval_ends(0, q.outside_upper)[1]))
        rows.append(("Draws beyond them that count as failures", f"{hits.sure:,} of {hits.n:,}"))
    if doubtful := q.draws.possible - q.draws.sure + hits.possible - hits.sure:
        rows.append(("Draws too close to call, or NaN", f"{doubtful:,}"))
    return rows


def intervals(q: Quantification) -> list[tuple[str, ...]]:
    rows = [("Proved", q.proved_lower, q.proved_upper, "certain")]
    level = f"with {confidence_level(q.delta)}"
    if rests_on_chance(q):
        rows.append(("Proved and sampled", q.risk_lower, q.risk_upper, f"sound, {level}"))
    rows += [(c.name, c.risk_lower, c.risk_upper, f"{c.note}, {level}") for c in q.comparisons]
    return [(name, *interval_ends(lower, upper), note) for name, lower, upper, note in rows]


def _conditions(unsafe: Property) -> list[str]:
    def name(k: int) -> str:
        return f"y{k}" if k < unsafe.n_outputs else f"x{k - unsafe.n_outputs}"

    def side(weights: np.ndarray, constant: float = 0) -> str:
        terms = [f"{weights[k]:.9g} {name(k)}".removeprefix("1 ") for k in np.where(weights > 0)[0]]
        return " + ".join(terms + [f"{constant:.9g}"] * bool(constant)).replace("+ -", "- ") or "0"

    def inequality(outputs: np.ndarray, limit: float, inputs: np.ndarray, strict: bool) -> str:
        row, (below, above) = np.r_[outputs, inputs], "<>" if strict else "≤≥"
        return (
            f"{side(row)} {below} {side(-row, limit)}"
            if (row > 0).any()
            else f"{side(-row)} {above} {0 - limit:.9g}"
        )

    lines = [
        (f"In input box {i}: " if len(unsafe.cases) > 1 else "")
        + (" and ".join(map(inequality, *in_general(clause, unsafe.n_inputs))) or "any output")
        for i, case in enumerate(unsafe.cases, start=1)
        for clause in case.clauses
    ]
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"and {more:,} more"] * (more > 0)


def names_of(unsafe: Property, **given: Sequence[str] | None) -> dict[str, Any]:
    """A record's `source`, with any names for the property's features and outputs."""
    names = {key: [*map(str, listed)] for key, listed in given.items() if listed is not None}
    for key, count in {"features": unsafe.n_inputs, "outputs": unsafe.n_outputs}.items():
        if key in names and (isinstance(given[key], str) or len({*names[key]} - {""}) != count):
            raise ValueError(
                f"{key} must list {count:,} different names, but is {given[key]!r:.80}"
            )
        if len(names.get(key, ())) > count:
            raise ValueError(f"{key} has a name twice")
    return {"names": names} if names else {}


def named(c: Any, text: str) -> str:
    """One of pacjax's own sentences, with the user's names in place of x0, y0 and so on."""
    names = c.source.get("names", {})

    def name(found: re.Match) -> str:
        listed = names.get("features" if found[1] == "x" else "outputs")
        return str(listed[int(found[2])]) if listed else found[0]

    return re.sub(r"\b([xy])(\d+)\b", name, text)


def examples_table(c: Any, examples: Sequence[Counterexample], preface: str) -> base.Table:
    """A row for each of the first few inputs and outputs, and a column for each example."""
    rows = [
        (named(c, f"{side}{k}"), *(f"{value:.9g}" for value in values))
        for side in "xy"
        for k, values in zip(
            range(_MOST_LISTED),
            zip(*(getattr(e, side) for e in examples), strict=True),
            strict=False,
        )
    ]
    headings = "Value", *(f"Example {i}" for i in range(1, len(examples) + 1))
    return base.Table(
        "Counterexamples", headings, rows, f"{preface} The JSON has every number in full."
    )


def property_sections(c: Any) -> list[base.Section]:
    """The input boxes and the conditions of a record that has a property."""
    unsafe = Property.from_dict(c.unsafe)
    boxes = [
        (*[str(i)] * (len(unsafe.cases) > 1), named(c, f"x{k}"), f"{low:.9g}", f"{high:.9g}")
        for i, case in enumerate(unsafe.cases[:_MOST_LISTED], start=1)
        for k, (low, high) in enumerate(zip(case.lower, case.upper, strict=True))
    ]
    headings, total = ("Box", "Input", "From", "To"), len(unsafe.cases) * unsafe.n_inputs
    shown = boxes if total <= 2 * _MOST_LISTED else boxes[:_MOST_LISTED]
    widest = max(float((case.upper - case.lower).max()) for case in unsafe.cases)
    some = f"These are the first of {total:,} ranges. The widest is {widest:.9g} across."
    failure = "An input x in the property's boxes that, with its outputs y, meets any of these:"
    return [
        base.Table("The inputs", headings[-len(boxes[0]) :], shown, some * (len(shown) < total)),
        base.Bullets("What is a failure", [named(c, one) for one in _conditions(unsafe)], failure),
        'The key "unsafe" of the JSON has the boxes, and every condition.',
        base.Bullets("What it assumes", [named(c, one) for one in c.assumptions]),
    ]


def report(q: Quantification, _: np.ndarray | None) -> base.Report:
    method = "Regions of inputs were proved safe or unsafe, which gives the certain interval."
    if q.proved_upper == q.polytope_upper < 1:
        method = (
            "A polytope of inputs was proved safe. The mass beyond its faces is the upper end of "
            "the certain interval."
        )
    standing = "This claim is proved, and rests on no sample."
    if rests_on_chance(q):
        where = "outside the polytope" if q.outside_draws.n else "the boxes left undecided"
        method += f" Points drawn from {where} narrow it."
        standing = base.confidence(q, "the sampled interval")
    body: list[base.Section] = [
        method,
        *property_sections(q),
        base.Table("The evidence", ("Count", "Value"), evidence(q)),
        base.Table("Intervals", ("Interval", "From", "To", "Standing"), intervals(q)),
    ]
    if q.counterexamples:
        proved = "Each is proved to fail, and did so when run."
        body.append(examples_table(q, q.counterexamples, proved))
    # The figures show the splitting alone, and would belie a bound that does not come from it.
    if q.proved_upper < masses_of(q).proved[1]:
        return base.Report(str(q), standing, body, {"Seed": q.seed})
    if len(q.curves.get("boxes", ())) > 2:
        closing, width = partial(_draw_closing, q), partial(_draw_width, q)
        caption = "The proved interval holds at every stage."
        body.append(
            base.Figure("The interval closing", {"closing": closing, "width": width}, caption)
        )
    point, shown, _ = (np.zeros(0), [], None) if "factor" in q.distribution else _slice(q)
    if shown:
        caption = "What is proved at each input."
        if len(point) > len(shown):
            caption = f"One slice, through ({numbers(point.tolist())})."
        draw, height = partial(_draw_partition, q), 4.6 if len(shown) == 2 else 1.8
        body.append(
            base.Figure("The partition", {"partition": draw}, caption, height, "right upper")
        )
    return base.Report(str(q), standing, body, {"Seed": q.seed})


def other_figures(q: Quantification) -> list[base.Figure]:
    rows = [("proved", q.proved_lower, np.nan, q.proved_upper)]
    rows += [("proved and sampled", q.risk_lower, np.nan, q.risk_upper)] * rests_on_chance(q)

    def draw(axes: Any) -> None:
        base.draw_intervals(axes, rows)
        axes.set_xlabel("probability of a failure")

    caption = "What is proved is certain."
    caption += f" The other holds with {confidence_level(q.delta)}." * rests_on_chance(q)
    return [base.Figure("The interval", {"interval": draw}, caption, height=1.6)]


def _stages(q: Quantification) -> list[np.ndarray]:
    return [np.array(q.curves[name][1:]) for name in ("boxes", "proved_lower", "proved_upper")]


def _draw_closing(q: Quantification, axes: Any) -> None:
    boxes, lower, upper = _stages(q)
    axes.fill_between(boxes, lower, upper, alpha=0.3, label="proved")
    if q.draws.n:
        axes.plot(
            [boxes[-1]] * 2, [q.risk_lower, q.risk_upper], "_-", color="C3", label="with sampling"
        )
    axes.set(xscale="log", xlabel="boxes bounded", ylabel="probability of a failure")
    # Linear near 0, which a lower end starts at, and a safe model's upper end reaches.
    axes.set_yscale(
        "symlog", linthresh=10 ** np.floor(np.log10(max(upper[upper > 0].min(initial=1), 1e-12)))
    )
    axes.set_ylim(0, 1)


def _draw_width(q: Quantification, axes: Any) -> None:
    boxes, lower, upper = _stages(q)
    axes.plot(boxes, upper - lower)
    if q.draws.n:
        width = q.risk_upper - q.risk_lower
        axes.plot(boxes[-1], width, "o", color="C3", label="width with sampling")
    axes.set(xscale="log", xlabel="boxes bounded", ylabel="width of the interval")
    axes.set_yscale("log" if upper[-1] > lower[-1] else "linear")


def _slice(q: Quantification) -> tuple[np.ndarray, list[int], np.ndarray]:
    """A point, the two varying features along which the boxes are thinnest, and their limits."""
    inputs = Distribution.from_dict(q.distribution)
    # Where the distribution has no limit, the property's boxes give one.
    cells, heaviest = q._partition[np.arange(q._partition.n_roots)], inputs.weights.argmax()
    lower = np.where(np.isinf(inputs.lower), cells["lower"].min(axis=0)[None], inputs.lower)
    upper = np.where(np.isinf(inputs.upper), cells["upper"].max(axis=0)[None], inputs.upper)
    point = lower[heaviest] / 2 + upper[heaviest] / 2
    point = np.array(q.counterexamples[0].x) if q.counterexamples else point
    limits = np.stack([lower.min(axis=0), upper.max(axis=0)], axis=1)
    boxes = q._partition[np.r_[0, q.regions.box[-1000:]]]
    spans = np.ptp(limits, axis=1)
    order = np.argsort(np.median(boxes["upper"] - boxes["lower"], axis=0) / (spans + (spans == 0)))
    return point, sorted([i for i in order.tolist() if limits[i, 0] < limits[i, 1]][:2]), limits


def _draw_partition(q: Quantification, axes: Any) -> None:
    from matplotlib.colors import ListedColormap

    point, shown, limits = _slice(q)
    pixels = max(min(_PIXELS, int((2**20 / len(point)) ** 0.5)), 8)
    shares = (np.arange(pixels) + 0.5) / pixels
    grid = np.meshgrid(*(limits[i, 0] + shares * np.ptp(limits[i]) for i in shown))
    x = np.tile(point, (grid[0].size, 1))
    x[:, shown] = np.stack([part.ravel() for part in grid], axis=1)
    codes = (q.status(x)[:, None] == np.array([*_COLOURS])).argmax(axis=1).reshape(-1, pixels)

    extent = [*limits[shown].ravel(), 0, 1][:4]
    style = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
    axes.imshow(
        codes, ListedColormap([*_COLOURS.values()]), extent=extent, vmin=-0.5, vmax=3.5, **style
    )
    for label, feature in zip((axes.set_xlabel, axes.set_ylabel), shown, strict=False):
        label(named(q, f"x{feature}"), parse_math=False)
    if not shown[1:]:
        axes.set(yticks=[])
    for name in ("safe", "undecided", "unsafe"):
        axes.fill([], [], color=_COLOURS[name], label=name)
    if q.counterexamples:
        axes.plot(*[*point[shown], 0.5][:2], "kx", label="counterexample")
