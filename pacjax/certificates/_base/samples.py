"""Checks that a labelled sample is well formed, and is not the design data over again."""

import csv
import hashlib
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from pacjax._arguments import as_numbers, check_points, require
from pacjax._frames import as_array, check_independent, index_of, is_frame
from pacjax._ids import outcomes_of
from pacjax.certificates._base.classes import as_classes
from pacjax.regions.internal import flat

# Limits on the inputs as a record has them: flat, with one number or one for each feature.
StatedDomain = tuple[tuple[float, ...], tuple[float, ...]] | None


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(self.x[rows], self.y[rows])


def inputs(name: str, x: Any) -> np.ndarray:
    # A frame's columns each have their own type, so whole numbers there are not a choice of one.
    dtype = None if is_frame(x) else getattr(as_array(name, x), "dtype", None)
    if dtype is not None and (np.issubdtype(dtype, np.integer) or dtype == np.bool_):
        # The model is verified on floats. On integers it may wrap around, or scale them first.
        raise ValueError(
            f"{name} inputs have type {dtype}; convert them to the floats that the model is run on"
        )
    return np.asarray(check_points(f"{name} inputs", x))


def unpack(name: str, pair: Any) -> Sample:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (inputs, labels)")
    return Sample(inputs(name, pair[0]), pair[1])


def stated_domain(domain: Any, x: np.ndarray) -> StatedDomain:
    """It must hold these rows. JSON has no infinity, so a very large number stands for that."""
    if domain is None:
        return None
    if not np.iterable(domain) or len(domain := [*domain]) != 2:
        raise ValueError("domain must be a pair (lower, upper)")
    ends = [np.asarray(as_numbers("domain", end), float) for end in domain]
    for end in ends:
        if any(a not in (1, b) for a, b in zip(end.shape[::-1], x.shape[:0:-1], strict=False)):
            raise ValueError(f"domain has the shape {end.shape}, but an input {x.shape[1:]}")
    ends = [np.broadcast_to(end, x.shape[1:]) if end.size > 1 else end.reshape(()) for end in ends]
    require((ends[0] <= x) & (x <= ends[1]), "the inputs must lie in the domain", one=x)
    lower, upper = (tuple(end.clip(-1e150, 1e150).ravel().tolist()) for end in ends)
    return lower, upper


def domain_of(c: Any) -> Any:
    """A record's domain as arrays again, or None."""
    return c.domain and tuple(np.reshape(end, c.input_shape if end[1:] else ()) for end in c.domain)


def digest(*arrays: Any) -> str:
    """The SHA-256 of some numbers, whatever type or file they were stored in."""
    found = hashlib.sha256()
    for array in arrays:
        found.update(f"{np.shape(array)}".encode())
        values = np.ravel(array)
        for start in range(0, len(values), 2**20):
            # Adding 0 gives -0.0 the bytes of 0.0.
            found.update(
                (np.asarray(values[start : start + 2**20], float) + 0.0).astype("<f8").tobytes()
            )
    return found.hexdigest()


def _copies(x: np.ndarray) -> Counter[int]:
    """How often each row stands. In single precision, a copy is known however it was stored."""
    return Counter(hash(row.tobytes()) for row in flat(x.astype(np.float32)))


def check_drawn(name: str, x: Any, y: Any = None) -> None:
    """Refuse a sample that was repeated whole, or whose pandas index shows a row twice."""
    counts = _copies(rows := inputs(name, x)).values()
    # Twins are normal, but chance gives twenty counts a common factor once in a million times.
    if len(counts) >= 20 and (times := math.gcd(*counts)) > 1:
        raise ValueError(
            f"every one of the {name} rows stands {times:,} times over, so they are not "
            "independent draws; give each row once"
        )
    if (index := index_of(x) if y is None or index_of(x) is not None else index_of(y)) is not None:
        labels = None if y is None else as_classes(f"{name} labels", y)
        check_independent(f"the {name} data", index, outcomes_of(rows, labels))


def check_held_out(name: str, design: np.ndarray, test: np.ndarray) -> None:
    """Identical rows are normal in real data, but no commoner between samples than within one."""
    design_rows, test_rows = _copies(design), _copies(test)
    if design_rows == test_rows:
        raise ValueError(
            f"the {name} rows are the design rows; hold out a sample that was never used"
        )
    # The design rows may have been cleared of their twins.
    within = max(
        sum(count for count in rows.values() if count > 1) / rows.total()
        for rows in (design_rows, test_rows)
    )
    sides = (name, test_rows), ("design", design_rows)
    for (own, rows), (other, others) in (sides, sides[::-1]):
        between = sum(count for row, count in rows.items() if row in others) / rows.total()
        # Twice the usual rate, or half as many rows that are new, and more than chance explains.
        chance = 0.01 + 1.5 * (between / rows.total()) ** 0.5
        if between > min(2 * within, (1 + within) / 2) + chance:
            raise ValueError(
                f"{between:.0%} of the {own} rows are also {other} rows, though only {within:.0%} "
                "of either's rows have a twin; hold out a sample that was never used, or if this "
                "is one, leave the rows that they share out of the design data"
            )


def names_in(text: str | None) -> tuple[str, ...] | None:
    """The items of a flag's list. One that holds a comma is in quotation marks, as in CSV."""
    if text is None:
        return None
    items = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True)) or [""]
    return tuple(item.strip() for item in items)


def numbers_in(flag: str, text: str) -> np.ndarray:
    try:
        return np.array(text.split(","), float)
    except ValueError:
        raise ValueError(f"{flag} must be numbers with commas between, but is {text}") from None
