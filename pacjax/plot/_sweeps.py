"""Pictures of sweeps.

Axes of length 1 go in the title. Long axes of numbers are thinned, so a large sweep on disk is
never read into memory whole. Names keep their order, are all shown, and are never read as
mathematics.
"""

import textwrap
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.plot._canvas import add_legend, check_axes, finish_texts, texts

_MOST_POINTS, _MOST_LINES, MOST_NAMES = 600, 8, 40
_DASHES, _MARKERS = ("-", "--", ":", "-."), "osD^"


def _is_names(values: Any) -> bool:
    return bool(values.dtype.kind in "UTO")


def _varying_outputs(result: Any, counts: tuple[int, ...]) -> list[Any]:
    """Each output of a sweep, over its varying axes alone, of which there may be so many."""
    outputs = [result]
    if hasattr(result, "data_vars"):
        outputs = [result[name] for name in result.attrs.get("outputs", ()) if name in result]
        if not outputs:
            raise ValueError(f"plot one variable of this sweep: {', '.join(map(repr, result))}")
    elif not hasattr(result, "dims"):
        raise TypeError(f"give the result of a sweep, not a {type(result).__name__}")
    outputs = [output.squeeze() for output in outputs]
    if outputs[0].ndim not in counts:
        raise ValueError(
            f"this plot needs {' or '.join(map(str, counts))} axes with several values, but there "
            f"are {outputs[0].ndim}" + "; fix the others with .sel" * (outputs[0].ndim > 2)
        )
    return outputs


def _thin(result: Any, limits: tuple[int, ...]) -> Any:
    """In memory, with each axis of numbers sorted, and cut down to at most so many values."""
    picks = {}
    for name, limit in zip(result.dims, limits, strict=False):
        if not _is_names(values := result[name].values):
            _, order = np.unique(values, return_index=True)
            picks[name] = order[
                np.unique(np.linspace(0, len(order) - 1, limit).round().astype(int))
            ]
        elif len(values) > MOST_NAMES:
            raise ValueError(
                f"a plot shows at most {MOST_NAMES} names; choose some {name} with .sel"
            )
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


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) else f"{value:g}"


def _panels(ax: Any, count: int) -> tuple[Any, list[Any], dict[Any, str]]:
    """A figure, the axes to draw in, and the texts that the user has there already."""
    if ax is not None:
        panels = check_axes(ax, count)
        return (figure := panels[0].get_figure(root=True)), panels, texts(figure)
    columns = min(count, 2)
    rows = -(-count // columns)
    size = (7, 4.8) if count == 1 else (11, 4 * rows)
    figure = optional("matplotlib.figure").Figure(figsize=size, dpi=130, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)], {}


def _set_title(axes: Any, result: Any) -> None:
    fixed = [f"{k} = {_text(value.item())}" for k, value in result.coords.items() if not value.ndim]
    if fixed:
        axes.set_title(textwrap.fill(", ".join(fixed), 60), parse_math=False)


def _set_axis(axes: Any, side: str, coordinate: Any) -> np.ndarray:
    """Label and scale the "x" or the "y" axis, and return the places of the values along it."""
    axis, values = getattr(axes, f"{side}axis"), coordinate.values
    axis.set_label_text(str(coordinate.name), parse_math=False)
    if not _is_names(values):
        if _is_geometric(values):
            axes.set(**{f"{side}scale": "log"})
        return values
    crowded = side == "x" and len(values) * max(map(len, values)) > 50
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(range(len(values)), values.tolist(), parse_math=False, **slant)
    return np.arange(len(values))


def _edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between neighbours, on the scale that the axis is drawn in."""
    geometric = _is_geometric(centres)
    places = np.log(centres) if geometric else centres.astype(float)
    padded = np.pad(places, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if geometric else edges


def heat_map(result: Any, *, ax: Any = None) -> Any:
    """A sweep over two axes, the first along the bottom. Cells that are not finite are grey.

    Args:
        result: What `sweep` returned, or one variable of it. Fix any other axes with `.sel`.
        ax: The axes to draw in, from which the colour bar takes its room. Named outputs need a
            sequence, with one for each.
    """
    outputs = [_thin(one, (_MOST_POINTS, _MOST_POINTS)) for one in _varying_outputs(result, (2,))]
    figure, panels, before = _panels(ax, len(outputs))
    for axes, output in zip(panels, outputs, strict=True):
        sides = zip("xy", output.dims, strict=True)
        edges = [_edges(_set_axis(axes, side, output[name])) for side, name in sides]
        _set_title(axes, output)
        axes.set_facecolor("0.85")
        norm = "log" if _is_geometric(output.values) else "linear"
        values = np.ma.masked_invalid(output.values.T)
        mesh = axes.pcolormesh(*edges, values, norm=norm, rasterized=True)
        axes.figure.colorbar(mesh, ax=axes).set_label(_label(output), parse_math=False)
    return finish_texts(figure, before)


def _draw_lines(axes: Any, result: Any) -> None:
    across, *others = (result[name] for name in result.dims)
    places = _set_axis(axes, "x", across)
    labels = [*map(_text, others[0].values)] if others else [_label(result)]
    colours = len(optional("matplotlib").rcParams["axes.prop_cycle"])
    drawn = []
    for i, (label, values) in enumerate(zip(labels, np.atleast_2d(result.values.T), strict=True)):
        # Once the colours repeat, the dashes change. Nothing lies between two names.
        turn = i // colours % len(_DASHES)
        style = {"marker": "."} if len(places) <= 30 else {}
        style |= {"linestyle": _DASHES[turn]} if turn else {}
        if _is_names(across):
            style = {"marker": _MARKERS[turn], "linestyle": "none"}
        drawn += axes.plot(places, values, label=label, **style)
    if _is_names(across):
        axes.set_xlim(-0.5, len(places) - 0.5)
    if others:
        add_legend(axes, drawn, str(others[0].name))
    if _is_geometric(result.values):
        axes.set_yscale("log")
    axes.set_ylabel(_label(result), parse_math=False)
    _set_title(axes, result)


def lines(result: Any, *, ax: Any = None) -> Any:
    """A sweep against its first axis, with a line for each of up to eight values of a second.

    If just one of the two is an axis of names, each name gets a line. So does each named output
    of a sweep with one axis.

    Args:
        result: What `sweep` returned, or one variable of it. Fix any other axes with `.sel`.
        ax: The axes to draw in. Named outputs over two axes need a sequence, with one for each.
    """
    outputs = _varying_outputs(result, (1, 2))
    order = sorted(outputs[0].dims, key=lambda name: _is_names(outputs[0][name]))
    outputs = [_thin(one.transpose(*order), (_MOST_POINTS, _MOST_LINES)) for one in outputs]
    if len(order) == 1 and len(outputs) > 1:
        together = optional("xarray").Dataset(
            {one.name: one for one in outputs}, attrs=result.attrs
        )
        outputs = [together.to_dataarray("").transpose()]
    figure, panels, before = _panels(ax, len(outputs))
    for axes, output in zip(panels, outputs, strict=True):
        _draw_lines(axes, output)
        if ax is None:
            axes.grid(alpha=0.3)
    return finish_texts(figure, before)
