"""Pictures of sweeps. They need the `plot` extra.

Each function takes an `xarray.DataArray` and returns a Matplotlib figure. Axes of length 1 go in
the title; fix any others first, with `.sel`. Long axes are thinned, so a large sweep on disk is
never read into memory whole.
"""

import textwrap
from typing import Any

import numpy as np

from pacjax._extras import optional

__all__ = ["heat_map", "lines"]

_MOST_POINTS, _MOST_LINES = 600, 8


def _thinned(result: Any, limits: tuple[int, ...], fewest: int) -> Any:
    """The result over its varying axes alone, sorted, with at most so many values on each."""
    if not hasattr(result, "dtype"):
        raise ValueError("plot one variable of a sweep with gradients, such as result['value']")
    result = result.squeeze()
    if not fewest <= result.ndim <= len(limits):
        raise ValueError(
            f"this plot needs {' or '.join(map(str, sorted({fewest, len(limits)})))} axes with "
            f"several values, but there are {result.ndim}"
        )
    picks = {}
    for name, limit in zip(result.dims, limits, strict=False):
        _, order = np.unique(result[name].values, return_index=True)
        picks[name] = order[np.unique(np.linspace(0, len(order) - 1, limit).round().astype(int))]
    return result.isel(picks).load()


def _is_geometric(values: np.ndarray) -> bool:
    """Whether the values are spread more evenly on a log scale, over a factor of 30 or more."""
    values = np.sort(values[np.isfinite(values)].astype(float))
    if not len(values) or not values[0] > 0 or values[-1] < 30 * values[0]:
        return False
    return bool(np.median(values) < (values[0] + values[-1]) / 4)


def _label(result: Any) -> str:
    function = result.attrs.get("function", "value")
    return function if result.name in (None, "value") else str(result.name)


def _start(result: Any) -> tuple[Any, Any]:
    """A figure with the first axis along the bottom. Names are never read as mathematics."""
    figure = optional("matplotlib.figure").Figure(figsize=(7, 4.8), dpi=130, layout="constrained")
    axes, across = figure.subplots(), result[result.dims[0]]
    axes.set_xscale("log" if _is_geometric(across.values) else "linear")
    axes.set_xlabel(str(across.name), parse_math=False)
    fixed = [
        f"{name} = {value.item():g}" for name, value in result.coords.items() if not value.ndim
    ]
    axes.set_title(textwrap.fill(", ".join(fixed), 70), parse_math=False)
    return figure, axes


def _edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between neighbours, on the scale that the axis is drawn in."""
    geometric = _is_geometric(centres)
    places = np.log(centres) if geometric else centres.astype(float)
    padded = np.pad(places, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if geometric else edges


def heat_map(result: Any) -> Any:
    """A sweep over two axes, the first along the bottom. Cells that are not finite are grey."""
    result = _thinned(result, (_MOST_POINTS, _MOST_POINTS), fewest=2)
    figure, axes = _start(result)
    across, up = (result[name].values for name in result.dims)
    axes.set_yscale("log" if _is_geometric(up) else "linear")
    axes.set_ylabel(str(result.dims[1]), parse_math=False)
    axes.set_facecolor("0.85")
    norm = "log" if _is_geometric(result.values) else "linear"
    values = np.ma.masked_invalid(result.values.T)
    mesh = axes.pcolormesh(_edges(across), _edges(up), values, norm=norm, rasterized=True)
    figure.colorbar(mesh).set_label(_label(result), parse_math=False)
    return figure


def lines(result: Any) -> Any:
    """A sweep against its first axis, with a line for each of up to eight values of a second."""
    result = _thinned(result, (_MOST_POINTS, _MOST_LINES), fewest=1)
    figure, axes = _start(result)
    across = result[result.dims[0]].values
    drawn = axes.plot(across, result.values, marker="." if len(across) <= 30 else None)
    if result.ndim == 2:
        legend = axes.legend(drawn, [f"{value:g}" for value in result[result.dims[1]].values])
        legend.set_title(str(result.dims[1]))
        legend.get_title().set_parse_math(False)
    axes.set_yscale("log" if _is_geometric(result.values) else "linear")
    axes.set_ylabel(_label(result), parse_math=False)
    axes.grid(alpha=0.3)
    return figure
