"""What a certificate says to people, as plain text and figures: on its page, and the terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pacjax._extras import optional
from pacjax._outward import rounded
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

    def draw(self) -> Any:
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
        scope: What it does not say.
    """

    claim: str
    standing: str
    body: Sequence[Section]
    settings: Mapping[str, object]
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


def numbers(values: Sequence[float], most: int = 12, digits: int = 9) -> str:
    shown = ", ".join(f"{value:.{digits}g}" for value in values[:most])
    return shown + f", and {len(values) - most:,} more" * (len(values) > most)


def domain_in_words(c: Any) -> dict[str, object]:
    """For a report's settings."""
    if not c.domain:
        return {}
    if c.domain[0][1:] or c.domain[1][1:]:
        return {"Domain": 'for each feature, in the JSON\'s "domain"'}
    return {"Domain": "{:.15g} to {:.15g}".format(*(end[0] for end in c.domain))}
