"""The figures in the report on a quantification."""

from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.certificates import Quantification
from pacjax.distributions import Distribution
from pacjax.io._reports.drawing import start, svg

_PIXELS = 400
_COLOURS = {"safe": "#bcd9ee", "undecided": "#fdd663", "unsafe": "#b2182b", "outside": "#ffffff"}


def closing(q: Quantification) -> bytes:
    boxes, lower, upper = (
        np.array(q.curves[k][1:]) for k in ("boxes", "proved_lower", "proved_upper")
    )
    picture, (left, right) = start(2)
    left.fill_between(boxes, lower, upper, alpha=0.3, label="proved")
    right.plot(boxes, upper - lower)
    if q.draws.n:
        left.plot(
            [boxes[-1]] * 2, [q.risk_lower, q.risk_upper], "_-", color="C3", label="with sampling"
        )
        right.plot(boxes[-1], q.risk_upper - q.risk_lower, "o", color="C3")
    left.set(xscale="log", xlabel="boxes bounded", ylabel="probability of a failure")
    # Linear near 0, which a lower end starts at, and a safe model's upper end reaches.
    left.set_yscale(
        "symlog", linthresh=10 ** np.floor(np.log10(max(upper[upper > 0].min(initial=1), 1e-12)))
    )
    left.set_ylim(0, 1)
    right.set(xscale="log", xlabel="boxes bounded", ylabel="width of the interval")
    right.set_yscale("log" if upper[-1] > lower[-1] else "linear")
    picture.legend(loc="outside lower center", ncols=2, frameon=False)
    return svg(picture)


def plane(q: Quantification) -> tuple[np.ndarray, list[int], np.ndarray]:
    """A point, the two varying features along which the boxes are thinnest, and their limits."""
    inputs = Distribution.from_dict(q.distribution)
    heaviest = inputs.weights.argmax()
    point = inputs.lower[heaviest] / 2 + inputs.upper[heaviest] / 2
    point = np.array(q.counterexamples[0].x) if q.counterexamples else point
    limits = np.stack([inputs.lower.min(axis=0), inputs.upper.max(axis=0)], axis=1)
    boxes = q._partition[np.r_[0, q.regions.box[-1000:]]]
    spans = np.ptp(limits, axis=1)
    order = np.argsort(np.median(boxes["upper"] - boxes["lower"], axis=0) / (spans + (spans == 0)))
    return point, sorted([i for i in order.tolist() if limits[i, 0] < limits[i, 1]][:2]), limits


def partition(q: Quantification) -> bytes:
    point, shown, limits = plane(q)
    pixels = max(min(_PIXELS, int((2**20 / len(point)) ** 0.5)), 8)
    shares = (np.arange(pixels) + 0.5) / pixels
    grid = np.meshgrid(*(limits[i, 0] + shares * np.ptp(limits[i]) for i in shown))
    x = np.tile(point, (grid[0].size, 1))
    x[:, shown] = np.stack([part.ravel() for part in grid], axis=1)
    codes = (q.status(x)[:, None] == np.array([*_COLOURS])).argmax(axis=1).reshape(-1, pixels)

    picture, axes = start(height=4.6 if len(shown) == 2 else 1.8)
    colours: Any = optional("matplotlib.colors").ListedColormap([*_COLOURS.values()])
    extent = [*limits[shown].ravel(), 0, 1][:4]
    style = {
        "origin": "lower",
        "aspect": "auto",
        "interpolation": "none",
        "vmin": -0.5,
        "vmax": 3.5,
    }
    axes.imshow(codes, colours, extent=extent, **style)
    axes.set_xlabel(f"x{shown[0]}")
    axes.set(ylabel=f"x{shown[1]}") if shown[1:] else axes.set(yticks=[])
    patch = optional("matplotlib.patches").Patch
    keys = [patch(color=_COLOURS[name], label=name) for name in ("safe", "undecided", "unsafe")]
    if q.counterexamples:
        keys += axes.plot(*[*point[shown], 0.5][:2], "kx", label="counterexample")
    picture.legend(handles=keys, loc="outside right upper", frameon=False)
    return svg(picture)
