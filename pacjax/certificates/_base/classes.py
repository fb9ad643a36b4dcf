"""Classes as users give them: all whole numbers or all names, in any kind of array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pacjax._arguments import require
from pacjax._frames import is_frame

Class = int | str

# What stands where a model gave no class. No label can be either, so such a row is an error.
_NO_NAME, _NO_NUMBER = "", np.iinfo(np.int64).min
GAPS = ("", "nan", "NaN", "<NA>")
# Evaluation harnesses log it for an answer that they cannot parse, so it is never a label.
_INVALID = "[invalid]"
# In NumPy's strings every row takes the room of the longest. Beyond this, rows share Python's.
_MOST_CHARACTERS = 2**24


def are_names(classes: np.ndarray) -> bool:
    return classes.dtype.kind in "UO"


def has_class(classes: np.ndarray) -> np.ndarray:
    """The rows for which a model gave one."""
    return classes != (_NO_NAME if are_names(classes) else _NO_NUMBER)


def as_classes(name: str, values: Any, *, gaps: bool = False) -> np.ndarray:
    """One class for each row, all whole numbers or all names. With `gaps`, some may lack one."""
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
        found = _from_objects(name, found.tolist(), gaps)
    elif found.dtype.kind in "US":
        found = np.char.strip(found.astype(str))
    if are_names(found):
        is_missing = np.isin(found, GAPS if gaps else (*GAPS, _INVALID))
        if is_missing.any() and not gaps:
            raise ValueError(
                f"{name} has no class at index {is_missing.argmax()}; fill in every row"
            )
        found[is_missing] = _NO_NAME
        return found
    with np.errstate(invalid="ignore"):
        whole = np.where(np.isnan(found), _NO_NUMBER, found.astype(np.int64))
    holds = (whole == found) | np.isnan(found) if gaps else (whole == found) & has_class(whole)
    rule = "whole numbers or names" + ", with none missing" * (not gaps)
    require(holds, f"{name} must be {rule}", one=found)
    return whole


def _from_objects(name: str, items: list[Any], gaps: bool) -> np.ndarray:
    items = [item.item() if getattr(item, "ndim", 1) == 0 else item for item in items]
    any_name = any(isinstance(item, str) and item.strip() for item in items)
    for row, item in enumerate(items):
        if gaps and (item is None or str(item).strip() in GAPS):
            items[row] = _NO_NAME if any_name else _NO_NUMBER
        elif not isinstance(item, str if any_name else int | float):
            kind = "a name, as others are" if any_name else "a class"
            raise ValueError(f"{name} has {item!r:.40} at index {row}, which is not {kind}")
    if not any_name:
        if (numbers := np.array(items)).dtype.kind == "O":
            raise ValueError(f"{name} has a number beyond 64 bits; give it as a name")
        return numbers
    names = [item.strip() for item in items]
    return np.array(names, object if len(names) * max(map(len, names)) > _MOST_CHARACTERS else str)


def as_names(names: Any) -> np.ndarray:
    """A list of all the classes."""
    if len(np.unique(known := as_classes("names", names))) < len(known):
        raise ValueError("names must list each class once")
    return known


def among(name: str, found: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each as one of all the classes. If those are names, a number is a place in their list."""
    given = has_class(found)
    if are_names(names) and not are_names(found):
        is_a_place = ~given | ((found >= 0) & (found < len(names)))
        require(
            is_a_place, f"{name} must be names, or places from 0 to {len(names) - 1}", one=found
        )
        return np.append(names, _NO_NAME)[np.where(given, found, -1)]
    if strangers := sorted({*found[given].tolist()} - {*names.tolist()}):
        raise ValueError(
            f"{name} has {strangers[0]!r}, which is none of the {len(names):,} classes"
        )
    return found


def require_names(name: str, labels: Any, names: Sequence[Class] | None) -> None:
    """Refuse numbers as the labels of classes that have names. Nothing shows how they are meant."""
    if names is None or not isinstance(names[0], str) or not np.size(labels):
        return
    if not are_names(found := as_classes(name, labels)):
        raise ValueError(
            f"{name} are numbers such as {found[0]}, but the classes are names: "
            f"{[*map(str, names)]!r:.100}. If the numbers are places in that list, give "
            "np.take(names, labels); if they are codes of your own, give each one's name"
        )
