"""One component of a mixture, as a user writes it in JSON."""

from numbers import Real
from typing import Any

import numpy as np

_KEYS = "weight", "lower", "upper", "mean", "std"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _column(key: str, value: Any) -> np.ndarray:
    optional = key in ("mean", "std")
    if value is None and not optional:
        raise ValueError(f"{key} is missing, and there is no single input box to take it from")
    column = np.array(value, object, ndmin=1)
    if column.ndim > 1 or not all(_is_number(x) or (optional and x is None) for x in column):
        raise ValueError(f"{key} must be a number or a list of numbers, but is {value!r:.60}")
    return column


def read_component(
    part: dict[str, Any], limits: tuple[Any, Any], features: int | None
) -> tuple[float, dict[str, np.ndarray]]:
    """The component's weight, and its arguments for `truncated_normal`."""
    if unknown := [key for key in part if key not in _KEYS]:
        raise ValueError(f"it has the key {unknown[0]!r}; use {', '.join(_KEYS)}")
    given: dict[str, Any] = dict(zip(_KEYS, (1, *limits, None, None), strict=True)) | part
    weight = given.pop("weight")
    if not (_is_number(weight) and weight > 0):
        raise ValueError(f"weight must be one positive number, but is {weight!r:.60}")

    columns = {key: _column(key, value) for key, value in given.items()}
    features = features or max(map(len, columns.values()))
    for key, column in columns.items():
        if len(column) not in (1, features):
            raise ValueError(
                f"{key} has {len(column)} numbers; give one, or one for each of {features} features"
            )
        columns[key] = np.broadcast_to(column, features)

    no_mean, no_std = (np.equal(columns[key], np.array(None)) for key in ("mean", "std"))
    if (no_mean != no_std).any():
        raise ValueError("a std needs a mean too, and a mean needs a std too")
    columns["mean"] = np.where(no_mean, 0, columns["mean"])
    columns["std"] = np.where(no_std, np.inf, columns["std"])
    return float(weight), {key: column.astype(np.float64) for key, column in columns.items()}
