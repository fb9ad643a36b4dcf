"""The report on a noise certificate."""

import functools
from typing import Any

import numpy as np

from pacjax._outward import confidence_level, rounded
from pacjax.certificates import _base as base
from pacjax.certificates._noise.record import (
    Claim,
    NoiseCertificate,
    is_stated,
    rests_on_chance,
    what_changes,
)

_ORIGINS = {
    "domain": "as stated",
    "design": "from the design data, widened by a quarter on each side",
    "set aside": "from the rows set aside, widened by a quarter on each side",
}
_ESTIMATES = {"uniform_bits": "A uniform quantiser", "gaussian_bits": "An ideal Gaussian code"}
ESTIMATES_TITLE = "Estimates of the rate at the certified sigma, which certify no codec"
_CURVES = (
    "Dots are the flip rates on the counted points, and lines are their bounds. Each bound holds "
    "for a level picked beforehand. For the marked level, what is certified is the target."
)


def evidence(c: NoiseCertificate) -> list[tuple[str, str]]:
    """The counts, each with what it counts."""
    whose = base.of_the_class(c)
    rows = [(f"Points counted{whose}", f"{c.n:,}")]
    if c.n_set_aside:
        rows.append(("Rows set aside at random", f"{c.n_set_aside:,}"))
    if c.range_from is not None:
        ends = f"{c.lower[0]:.4g} to {c.upper[0]:.4g}" if len(c.lower) == 1 else "for each feature"
        rows.append(("Range", f"{ends}, {_ORIGINS[c.range_from]}"))
        rows.append(("Points outside the range", f"{c.n_overloaded:,}"))
    if c.errors is not None:
        rows.append((f"Errors on clean input{whose}", f"{c.errors:,}"))
    for claim in c.claims:
        at = claim.levels.index(claim.certified) if claim.certified is not None else 0
        level = f"{'sigma' if claim.name == 'sigma' else 'rate'} {claim.levels[at]:.6g}"
        kind = "Points not proved" if claim.name == "verified" else "Flips"
        count = f"{claim.flips[at]:,.0f}"
        if claim.name == "sigma" and c.closed_form:
            kind, count = "Expected flips", f"{claim.flips[at]:,.2f}"
        rows.append((f"{kind} under {what_changes(c, claim)}", f"{count}, at {level}"))
    return [*rows, ("Delta for each claim", rounded(c.delta_each, up=False))]


def estimates(c: NoiseCertificate) -> list[tuple[str, str]]:
    known = (name for name in _ESTIMATES if name in c.estimates)
    return [(_ESTIMATES[name], f"about {c.estimates[name]:.1f}") for name in known]


def _draw(c: NoiseCertificate, claims: list[Claim], axes: Any) -> None:
    for index, claim in enumerate(claims):
        colour, what = f"C{index}", what_changes(c, claim)[:60]
        axes.plot(claim.levels, claim.bounds, color=colour, label=f"bound, {what}")
        kind = "not proved" if claim.name == "verified" else "flip rate"
        axes.plot(claim.levels, np.divide(claim.flips, c.n), ".", color=colour, label=kind)
        if claim.certified is not None:
            label = f"certified: {claim.certified:.6g}"
            axes.axvline(claim.certified, color=colour, linestyle="--", linewidth=1, label=label)
    axes.axhline(c.target, color="0.3", linestyle=":", label="target")
    # Linear near 0, so that a level with no flips can be drawn.
    axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(min(c.target, 0.1) / 2)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(ylabel="flip rate", xlabel="rate" if c.codec else "bits a feature")
    axes.set_ylim(0, 1.1)
    if claims[0].name == "sigma":
        axes.set(xscale="log", xlabel="noise σ")  # noqa: RUF001
    else:
        axes.xaxis.get_major_locator().set_params(integer=True)


def outcome(c: NoiseCertificate, _: float) -> base.Outcome:
    """By the first claim, and then any other that differs. Stated noise is first, at full size."""

    def holds(one: Claim) -> bool:
        least = is_stated(c) and one.name == "sigma"
        return one.certified is not None and one.certified >= least

    first = min(c.claims, key=lambda one: is_stated(c) and one.name != "sigma")
    met = holds(first)
    others = [what_changes(c, one) for one in c.claims if holds(one) != met]
    rest = f" It was {'missed' if met else 'met'} under {' and '.join(others)}." * bool(others)
    wanted = f"a flip rate of at most {c.target:.15g} under {what_changes(c, first)}"
    return base.Outcome(met, f"{'Met' if met else 'Missed'}: {wanted}.{rest}")


def report(c: NoiseCertificate, _: np.ndarray | None) -> base.Report:
    search = "Levels were tested from the mildest, up to the first whose bound missed the target."
    if c.closed_form:
        search += " The model is a linear vote, so sigma was found in closed form, by bisection."
    headline, *others = c.sentences()
    together = f"All hold at once, with {confidence_level(c.delta)}." * rests_on_chance(c)
    body: list[base.Section] = [
        *[base.Bullets("Its other claims", others, together)] * bool(others),
        f"A flip is a change in the model's decision. {search}",
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), evidence(c)),
    ]
    for title, noisy in (("Flips against noise", True), ("Flips against the bit rate", False)):
        if claims := [claim for claim in c.claims if (claim.name == "sigma") == noisy]:
            name, draw = "noise" if noisy else "rate", functools.partial(_draw, c, claims)
            body.append(base.Figure(title, {name: draw}, _CURVES, height=3.6))
    if c.estimates:
        body.append(base.Table(ESTIMATES_TITLE, ("Code", "Bits a feature"), estimates(c)))
    if rows := [(o.name, rounded(o.risk_upper, up=True), o.note) for o in c.comparisons]:
        headings = ("Figure", "Flip rate", "Standing")
        body.append(base.Table("Other figures at the certified levels", headings, rows))
    standing = base.confidence(c, "these claims") * rests_on_chance(c)
    if c.claims[0].certified is not None:
        headline = f"With {confidence_level(c.delta)}, {headline[0].lower()}{headline[1:]}"
    return base.Report(headline, standing, body, {"Verifier": c.verifier, "Seed": c.seed})
