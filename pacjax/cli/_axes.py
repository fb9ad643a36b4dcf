"""The axes of `pacjax sweep`, from its command line."""

import numpy as np

_MOST_VALUES = 10**7
_FORMS = "NAME=1,2,3 or NAME=START:STOP:COUNT or NAME=START:STOP:COUNT:log"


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
