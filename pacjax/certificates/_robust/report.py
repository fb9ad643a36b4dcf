"""A robust certificate's page."""

import functools
import math
from typing import Any

import numpy as np

from pacjax._outward import rounded
from pacjax.certificates import _base as base
from pacjax.certificates._robust.record import Attack, RobustCertificate


def _evidence(c: RobustCertificate) -> list[tuple[str, str]]:
    def share(count: int) -> str:
        return f"{count:,} of {c.n_pool:,}"

    rows = [("Rows set aside to plan on", f"{c.n_set_aside:,}")] * bool(c.n_set_aside)
    rows += [
        (f"Rows proved {'right throughout their ball' if c.labelled else 'stable'}", share(c.hits)),
        ("Rows that an attack breaks", share(c.broken)),
        ("Rows left undecided, which count as lost", share(c.n_pool - c.hits - c.broken)),
    ]
    if not c.labelled:
        rows.append(("Errors among the stable rows", f"{c.errors:,} in {len(c.rows):,} labels"))
    if c.comparisons:
        rows.append(("Random labels that a plain test would need", f"about {c.worth:,}"))
    return rows


def _bounds(c: RobustCertificate) -> list[tuple[str, str, str]]:
    own = [("Certificate", c.risk_upper, "sound")]
    rows = own + [(other.name, other.risk_upper, other.note) for other in c.comparisons]
    return [(name, rounded(value, up=True), note) for name, value, note in rows]


def _draw_bound(c: RobustCertificate, axes: Any) -> None:
    if c.curves:
        axes.plot(c.curves["radius"], c.curves["expected"], color="0.5", label="bound foreseen")
    if c.target is not None:
        axes.axhline(c.target, color="0.3", linestyle=":", label="target")
    axes.plot([c.radius] * 2, [c.risk_lower, c.risk_upper], color="C0")
    axes.plot(c.radius, c.risk_upper, "v", color="C0", label="certified at most")
    axes.plot(c.radius, c.risk_lower, "^", color="C3", label="at least, by attacks")
    axes.set(xlim=(0, 2 * c.radius), ylim=0, xlabel="radius", ylabel="robust error rate")


def _as_image(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """(height, width) or (height, width, 3), if the input looks like a picture."""
    if x.size >= 64 and math.prod(shape) == max(shape):
        sides = ((channels, math.isqrt(x.size // channels)) for channels in (1, 3))
        shape = next(((n, side, side) for n, side in sides if n * side * side == x.size), shape)
    x = x.reshape(shape).squeeze()
    x = x.transpose(1, 2, 0) if x.ndim == 3 and len(x) == 3 else x
    return x if x.ndim > 1 and x.shape[2:] in ((), (3,)) and min(x.shape[:2]) > 3 else None


def _draw_attack(c: RobustCertificate, attack: Attack, axes: Any) -> None:
    both = np.array([attack.x, attack.changed])
    images = [_as_image(x, c.input_shape) for x in (both - both.min()) / (np.ptp(both) or 1)]
    if images[0] is not None and images[1] is not None:
        axes.imshow(np.hstack([images[0], 1 + 0 * images[0][:, :1], images[1]]), cmap="gray")
        axes.set_axis_off()
    else:
        axes.plot(both[0], "o", color="C0", ms=4)
        axes.plot(both[1], "x", color="C3", ms=4)
        axes.set_xlabel("feature")
    names = (
        base.class_name(c, label).removeprefix("class ")[:14]
        for label in (attack.before, attack.after)
    )
    axes.set_title(" to ".join(names), fontsize="medium", parse_math=False)


def report(c: RobustCertificate, _: np.ndarray | None) -> base.Report:
    summary = "A verifier tried to prove that each row's class cannot change within the radius. "
    if not c.labelled:
        summary += "The other rows count as lost without a label, and labels measured the rest. "
    summary += (
        "An attack gives the lower limit. If that is near the upper one, only a better network can "
        "lower the bound; if not, a better proof may."
    )
    caption = "The two marks are claims." + bool(c.curves) * (
        " The curve is what the plan foresaw from other rows. Its gradient chose the radius."
    )
    body: list[base.Section] = [
        summary,
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), _evidence(c)),
        base.Table("Bounds", ("Bound", "At most", "Standing"), _bounds(c)),
        base.Figure("Against the radius", {"radius": functools.partial(_draw_bound, c)}, caption),
    ]
    if c.attacks:
        draws = (functools.partial(_draw_attack, c, attack) for attack in c.attacks)
        caption = (
            "Rows of the data, each with a change within the radius that gives it another class: "
            "on the right of a picture, or as crosses."
        )
        panels: Any = {f"attack {i}": draw for i, draw in enumerate(draws, 1)}
        body.append(base.Figure("Some attacks", panels, caption, height=1.8))
    settings = {
        "Norm": f"L{c.norm}",
        "Classes, in the order of the outputs": ", ".join(map(str, c.classes)),
        "Verifier": c.verifier,
        "Seed": None if c.labelled else c.seed,
    }
    return base.Report(str(c), base.confidence(c), body, settings | base.domain_in_words(c))
