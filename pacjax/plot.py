"""Pictures of sweeps, and the figures of certificates. They need the `plot` extra.

Each function draws in the Matplotlib axes `ax`, or else in a new figure, and returns the figure. It
follows Matplotlib's current style, and the figure's `savefig` writes any format.

A sweep's axes of length 1 go in the title. Long axes of numbers are thinned, so a large sweep on
disk is never read into memory whole. Names keep their order, are all shown, and are never read as
mathematics.
"""

import contextlib
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.certificates import Record
from pacjax.certificates.internal import Figure, kind_of

__all__ = ["captions", "certificate", "heat_map", "lines"]

# It has a box for every character. Matplotlib warns at each use of it, unless a text asks for it.
_LAST_RESORT = "Last Resort High-Efficiency"
_SAME_IN_TEX = re.compile(r"[A-Za-z0-9 .,:;=()'+-]*")
_MOST_POINTS, _MOST_LINES, MOST_NAMES = 600, 8, 40
_DASHES, _MARKERS = ("-", "--", ":", "-."), "osD^"


def _check_axes(ax: Any, count: int) -> list[Any]:
    """The user's axes as a list, if there are as many as the plot has panels."""
    given = [*np.ravel(ax)]
    if not all(isinstance(axes, optional("matplotlib.axes").Axes) for axes in given):
        raise TypeError(f"ax must be Matplotlib axes, as from plt.subplots(), but is {ax!r:.60}")
    if len(given) != count:
        raise ValueError(f"ax must be one Axes for each panel, {count} here, but has {len(given)}")
    return given


def _add_legend(axes: Any, also: Sequence[Any] = (), title: str | None = None) -> None:
    """Of all that has a label, and of `also` even if a label starts with an underscore."""
    handles = [*(h for h in axes.get_legend_handles_labels()[0] if h not in also), *also]
    if handles:
        legend = axes.legend(handles=handles, title=title, ncols=-(-len(handles) // 12))
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)


def _texts(figure: Any) -> dict[Any, str]:
    return {text: text.get_text() for text in figure.findobj(optional("matplotlib.text").Text)}


def _missing_glyphs(text: Any) -> list[str]:
    """The characters of a text that none of its fonts has."""
    fonts, files = optional("matplotlib.font_manager"), []
    for family in text.get_fontfamily():
        (wanted := text.get_fontproperties().copy()).set_family(family)
        with contextlib.suppress(ValueError):  # as Matplotlib passes over a font that is absent
            files.append(fonts.findfont(wanted, fallback_to_default=False))
    files = files or [fonts.findfont(text.get_fontproperties())]
    known = [fonts.get_font(file).get_charmap() for file in files]
    return [c for c in text.get_text() if c != "\n" and not any(ord(c) in font for font in known)]


def _finish_texts(figure: Any, before: dict[Any, str]) -> Any:
    """The figure, with one warning now in place of Matplotlib's for each missing glyph and draw.

    Only the texts that differ from `before` are touched, so the user's own are left alone. None
    that TeX would misread is given to it.
    """
    missing: list[str] = []
    for text, words in _texts(figure).items():
        if words == before.get(text, "") or (text.get_parse_math() and words.isascii()):
            continue
        if not _SAME_IN_TEX.fullmatch(words):
            text.set_usetex(False)
        if not text.get_usetex() and (lacking := _missing_glyphs(text)):
            text.set_fontfamily([*text.get_fontfamily(), _LAST_RESORT])
            missing += lacking
    if letters := "".join(dict.fromkeys(missing)):
        warnings.warn(
            f"The plot's font lacks {letters[:20]!r}{' and more' * (len(letters) > 20)}, so boxes "
            "are drawn instead. Add a font that has them to Matplotlib's font.family setting.",
            stacklevel=3,
        )
    return figure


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
        panels = _check_axes(ax, count)
        return (figure := panels[0].get_figure(root=True)), panels, _texts(figure)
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
    return _finish_texts(figure, before)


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
        _add_legend(axes, drawn, str(others[0].name))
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
    return _finish_texts(figure, before)


def _figures(certificate: Record, points: np.ndarray | None) -> dict[str, Figure]:
    """Each panel as a figure of its own."""
    kind = kind_of(certificate)
    if kind.regions and vars(certificate)["regions"][0].shape[1:] == (0,):
        raise ValueError("the regions were not saved with this JSON; open a certificate's folder")
    parts = [*kind.other_figures(certificate), *kind.report(certificate, points).body]
    return {
        name: part._replace(panels={name: draw})
        for part in parts
        if isinstance(part, Figure)
        for name, draw in part.panels.items()
    }


def captions(certificate: Record) -> dict[str, str]:
    """The name of each figure that a certificate has, with a caption that says what it claims."""
    return {name: f"{f.title}. {f.caption}" for name, f in _figures(certificate, None).items()}


def certificate(
    certificate: Record, name: str | None = None, *, ax: Any = None, points: Any = None
) -> Any:
    """Draw one of a certificate's figures, as its report does.

    Args:
        certificate: Of any kind, just made or loaded from its folder.
        name: One of those that `captions` lists; by default, the first.
        ax: The axes to draw in. The legend is then inside them, and `ax.legend` can move it.
        points: Inputs to draw among the boxes of "regions".

    Examples:
        >>> import pacjax
        >>> made = pacjax.certify_predictions(pacjax.Predictions([0, 1] * 50), [0, 1] * 50)
        >>> list(captions(made))
        ['interval']
        >>> figure = certificate(made, "interval")
    """
    figures = _figures(certificate, None if points is None else np.asarray(points, float))
    name = next(iter(figures), "") if name is None else name
    if name not in figures:
        raise ValueError(
            f"this certificate has no figure {name!r}; it has {', '.join(figures) or 'none'}"
        )
    if ax is None:
        return _finish_texts(figures[name].draw(), {})
    (axes,) = _check_axes(ax, 1)
    before = _texts(figure := axes.get_figure(root=True))
    figures[name].panels[name](axes)
    _add_legend(axes)
    return _finish_texts(figure, before)
