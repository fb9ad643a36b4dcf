"""What a kind of certificate tells the rest of pacjax: how to save, check and report it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax._extras import optional
from pacjax._outward import rounded
from pacjax.certificates._base.findings import Finding
from pacjax.certificates._base.record import Record


class Bullets(NamedTuple):
    title: str
    items: Iterable[str]
    preface: str = ""


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Iterable[Sequence[str]]
    preface: str = ""


class Figure(NamedTuple):
    """Some panels side by side, with one legend.

    Attributes:
        title: Its heading in the report.
        panels: Functions that each draw in the Matplotlib axes they are given, and nowhere else.
            They may import Matplotlib. Their names are public, through `pacjax.plot`.
        caption: What the report says below it.
        height: In inches.
        legend: Where the legend of all that the panels label goes, outside them.
    """

    title: str
    panels: dict[str, Callable[[Any], None]]
    caption: str
    height: float = 3.2
    legend: Literal["lower center", "right upper"] = "lower center"

    def drawn(self) -> Any:
        """A new Matplotlib figure, 8 inches wide."""
        figure = optional("matplotlib.figure").Figure((8, self.height), layout="constrained")
        row = figure.subplots(1, len(self.panels), squeeze=False)[0]
        for draw, axes in zip(self.panels.values(), row, strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes)
        if keys := [label for axes in row for label in axes.get_legend_handles_labels()[1]]:
            # One row holds about 100 letters, and a key with its gaps takes 9.
            across = len(keys) if sum(len(key) + 9 for key in keys) <= 100 else 1 + len(row)
            columns = 1 if self.legend == "right upper" else across
            place = {"loc": f"outside {self.legend}", "ncols": columns, "frameon": False}
            for text in figure.legend(**place).get_texts():
                text.set_parse_math(False)
        return figure


Section = str | Bullets | Table | Figure


class Report(NamedTuple):
    """What a certificate's page says, all as plain text. `io` lays it out, with what all share.

    Attributes:
        claim: The headline.
        standing: How sure that is.
        body: Its sections, among which a string is a paragraph.
        settings: Names and values for the small print.
        arguments: What `check` takes after the certificate, unless that is a model and samples.
        scope: What it does not say.
    """

    claim: str
    standing: str
    body: Sequence[Section]
    settings: dict[str, object]
    arguments: str | None = None
    scope: str = (
        "The certificate says nothing of inputs from another distribution, or of any one input."
    )


def confidence(certificate: Record, claim: str = "this claim") -> str:
    """The standing of a claim that rests on a sample."""
    return (
        f"That confidence means that the procedure behind {claim} gives a false one with "
        f"probability at most δ = {rounded(certificate.delta, up=True)}, over the draw of its "
        "samples."
    )


INTERVALS = "A dot is an estimate. A bar is what is certified, and an arrow a side with no bound."


def draw_intervals(axes: Any, rows: Sequence[tuple[str, float | None, float, float]]) -> None:
    """Each row has a name, a lower bound if there is one, an estimate and an upper bound."""
    for place, (_, lower, estimate, upper) in enumerate(rows):
        start = min(2 * estimate - upper, -abs(upper) / 4) if lower is None else lower
        axes.plot([start, upper], [place] * 2, color="C0", linewidth=2)
        axes.plot(start, place, "<" if lower is None else "|", upper, place, "|", color="C0", ms=10)
        axes.plot(estimate, place, "o", color="black", ms=4)
    axes.set_yticks(range(len(rows)), [row[0][:30] for row in rows], parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)


def against_target(what: str, bound: float, target: float | None) -> str:
    if target is None:
        return "None was stated."
    return f"{'Met' if bound <= target else 'Missed'}: {what} of at most {target:.15g}."


class Kind(NamedTuple):
    """One kind of certificate. Each function takes such a certificate first.

    Attributes:
        record: Its class.
        methods: What its `method` can be.
        concluded: Works out its bounds and its sentences afresh, from its counts.
        samples: Which of "test", "design" and "pool" it rests on, and whether on their labels.
        checks: The names of the findings that a check of it must have.
        check: Also takes the model, and by keyword `progress` and any of those samples.
        report: Also takes some inputs to draw, or None.
        regions: The named tuple of arrays in its field `regions`, if it has one.
        other_figures: Those that `pacjax.plot` offers and the report leaves out.
        target: Also takes any target that was stated on saving, and says whether it was met.
        own_target: Whether it was made for a target, so that no other can be stated.
    """

    record: type[Record]
    methods: tuple[str, ...]
    concluded: Callable[[Any], Record]
    samples: Callable[[Any], dict[str, bool]]
    checks: Callable[[Any], list[str]]
    check: Callable[..., list[Finding]]
    report: Callable[[Any, np.ndarray | None], Report]
    regions: Any = None
    other_figures: Callable[[Any], list[Figure]] = lambda _: []
    target: Callable[[Any, float | None], str] = lambda c, target: against_target(
        "a bound", c.risk_upper, target
    )
    own_target: bool = False
