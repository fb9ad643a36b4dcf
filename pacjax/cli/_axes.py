"""What `pacjax sweep` reads from its command line: a function and the axes."""

import importlib
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np

from pacjax import bounds, planning, published

_BUILT_IN = {
    f"{prefix}{name}".replace("_", "-"): getattr(module, name)
    for prefix, module in (("", bounds), ("", planning), ("published-", published))
    for name in module.__all__
    if not name.endswith("betting")  # they need every loss, which an axis cannot carry
}
_MOST_VALUES = 10**7
_FORMS = "NAME=1,2,3 or NAME=START:STOP:COUNT or NAME=START:STOP:COUNT:log"


def load_function(text: str) -> Callable[..., Any]:
    """A name of ours, or the user's own `file.py:function` or `module:function`."""
    if ":" not in text:
        if text.replace("_", "-") not in _BUILT_IN:
            raise ValueError(
                f"there is no bound {text!r}; give FILE.py:FUNCTION or one of "
                + ", ".join(_BUILT_IN)
            )
        return _BUILT_IN[text.replace("_", "-")]
    source, _, name = text.rpartition(":")
    try:
        names = (
            runpy.run_path(source)
            if source.endswith(".py")
            else vars(importlib.import_module(source))
        )
    except (ImportError, OSError, SyntaxError) as error:
        raise ValueError(f"cannot load {source}: {error}") from error
    if not callable(names.get(name)):
        raise ValueError(f"{source} has no function {name!r}")
    return names[name]


def _values(name: str, text: str) -> np.ndarray:
    if ":" not in text:
        return np.array([float(value) for value in text.split(",")])
    parts = text.removesuffix(":log").split(":")
    start, stop, count = map(float, parts)
    if not (1 <= count <= _MOST_VALUES and count % 1 == 0 and np.isfinite([start, stop]).all()):
        raise ValueError(f"the ends must be finite, and COUNT whole, from 1 to {_MOST_VALUES:,}")
    if text.endswith(":log") and min(start, stop) <= 0:
        raise ValueError("a log range must be positive")
    values = (np.geomspace if text.endswith(":log") else np.linspace)(start, stop, int(count))
    # Sample sizes are whole, and the published sums exist for no others.
    return np.unique(values.round()) if name in ("n", "n_outside", "n_mass") else values


def parse_axes(specifications: list[str]) -> dict[str, np.ndarray]:
    axes = {}
    for specification in specifications:
        name, _, text = specification.partition("=")
        name = name.strip().replace("-", "_")
        if name in axes:
            raise ValueError(f"the axis {name} is given twice")
        try:
            axes[name] = _values(name, text)
        except ValueError as error:
            raise ValueError(
                f"cannot read the axis {specification!r} ({error}); write {_FORMS}"
            ) from None
    return axes
