"""What every plot shares: the axes that it is given, its legend, and users' text."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pacjax._extras import optional

# It has a box for every character. Matplotlib warns at each use of it, unless a text asks for it.
_LAST_RESORT = "Last Resort High-Efficiency"
_SAME_IN_TEX = re.compile(r"[A-Za-z0-9 .,:;=()'+-]*")


def check_axes(ax: Any, count: int) -> list[Any]:
    """The user's axes as a list, if there are as many as the plot has panels."""
    given = [*np.ravel(ax)]
    if not all(isinstance(axes, optional("matplotlib.axes").Axes) for axes in given):
        raise TypeError(f"ax must be Matplotlib axes, as from plt.subplots(), but is {ax!r:.60}")
    if len(given) != count:
        raise ValueError(f"ax must be one Axes for each panel, {count} here, but has {len(given)}")
    return given


def add_legend(axes: Any, also: Sequence[Any] = (), title: str | None = None) -> None:
    """Of all that has a label, and of `also` even if a label starts with an underscore."""
    handles = [*(h for h in axes.get_legend_handles_labels()[0] if h not in also), *also]
    if handles:
        legend = axes.legend(handles=handles, title=title, ncols=-(-len(handles) // 12))
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)


def texts(figure: Any) -> dict[Any, str]:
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


def finish_texts(figure: Any, before: dict[Any, str]) -> Any:
    """The figure, with one warning now in place of Matplotlib's for each missing glyph and draw.

    Only the texts that differ from `before` are touched, so the user's own are left alone. None
    that TeX would misread is given to it.
    """
    missing: list[str] = []
    for text, words in texts(figure).items():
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
