"""The panels of a certificate's figures, one at a time."""

from typing import Any

import numpy as np

from pacjax.certificates import Record
from pacjax.certificates.internal import Figure, kind_of
from pacjax.plot._canvas import add_legend, check_axes, finish_texts, texts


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
        return finish_texts(figures[name].drawn(), {})
    (axes,) = check_axes(ax, 1)
    before = texts(figure := axes.get_figure(root=True))
    figures[name].panels[name](axes)
    add_legend(axes)
    return finish_texts(figure, before)
