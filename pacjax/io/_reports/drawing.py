"""A report's figure, from blank axes to SVG. It needs the `plot` extra."""

import io
import warnings
from typing import Any

import numpy as np

from pacjax._extras import optional


def start(columns: int = 1, height: float = 3.2) -> tuple[Any, Any]:
    figure = optional("matplotlib.figure").Figure(figsize=(8, height), layout="constrained")
    for axes in np.ravel(panels := figure.subplots(1, columns)):
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def svg(figure: Any) -> bytes:
    file = io.BytesIO()
    # The browser draws the text, so it has the letters that Matplotlib's font lacks.
    style = {"svg.fonttype": "none", "svg.hashsalt": "pacjax"}
    with optional("matplotlib").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
