"""Classes as users give them: all whole numbers or all names, in any kind of array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pacjax._arguments import require
from pacjax._frames import is_frame

Class = int | str


def as_classes(name: str, values: Any) -> np.ndarray:
    """One class for each row, all whole numbers or all names. A missing one is an error."""
    if np.ma.is_masked(values):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; fill those entries")
    # NumPy would turn a NaN among names into the name "nan", and Polars a null into "None".
    values = values.to_numpy() if is_frame(values) else values
    found = np.asarray(values, object if isinstance(values, list | tuple) else None)
    found = found[:, 0] if found.shape[1:] == (1,) else found
    if found.ndim != 1:
        raise ValueError(f"{name} must be one class for each row, but has the shape {found.shape}")
    if found.dtype.kind in "mM":
        raise ValueError(f"{name} must be whole numbers or names, but has the type {found.dtype}")
    if found.dtype.kind not in "biufUS":
        items = [item.item() if getattr(item, "ndim", 1) == 0 else item for item in found.tolist()]
        are_names = any(isinstance(item, str) for item in items)
        for row, item in enumerate(items):
            if not isinstance(item, str if are_names else int | float):
                kind = "a name, as others are" if are_names else "a class"
                raise ValueError(f"{name} has {item!r:.40} at index {row}, which is not {kind}")
        found = np.array(items, str if are_names else None)
    if found.dtype.kind in "US":
        found = np.char.strip(found.astype(str))
        if len(blank := np.flatnonzero(np.isin(found, ["", "nan", "NaN", "<NA>"]))):
            raise ValueError(f"{name} has no class at index {blank[0]}; fill in every row")
        return found
    with np.errstate(invalid="ignore"):
        whole = found.astype(np.int64)
    require(whole == found, f"{name} must be whole numbers or names, with none missing", one=found)
    return whole


def as_names(names: Any) -> np.ndarray:
    """A list of all the classes."""
    if len(np.unique(known := as_classes("names", names))) < len(known):
        raise ValueError("names must list each class once")
    return known


def among(name: str, found: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each as one of all the classes. If those are names, a number is a place in their list."""
    if names.dtype.kind == "U" and found.dtype.kind != "U":
        is_a_place = (found >= 0) & (found < len(names))
        require(
            is_a_place, f"{name} must be names, or places from 0 to {len(names) - 1}", one=found
        )
        return names[found]
    if strangers := sorted({*np.unique(found).tolist()} - {*names.tolist()}):
        raise ValueError(
            f"{name} has {strangers[0]!r}, which is none of the {len(names):,} classes"
        )
    return found


def require_names(name: str, labels: Any, names: Sequence[Class] | None) -> None:
    """Refuse numbers as the labels of classes that have names. Nothing shows how they are meant."""
    if names is None or not isinstance(names[0], str) or not np.size(labels):
        return
    if (found := as_classes(name, labels)).dtype.kind != "U":
        raise ValueError(
            f"{name} are numbers such as {found[0]}, but the classes are names: "
            f"{[*map(str, names)]!r:.100}. If the numbers are places in that list, give "
            "np.take(names, labels); if they are codes of your own, give each one's name"
        )
