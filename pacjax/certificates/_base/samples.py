"""Checks that a labelled sample is well formed, and is not the design data over again."""

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from pacjax._arguments import as_numbers, check_points, require
from pacjax._frames import check_independent, index_of, is_frame
from pacjax._ids import outcomes_of
from pacjax.certificates._base.classes import as_classes
from pacjax.regions.internal import flat

# Limits on the inputs as a record has them: flat, with one number or one for each feature.
StatedDomain = tuple[tuple[float, ...], tuple[float, ...]] | None


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def select(self, rows: np.ndarray) -> "Sample":
        return Sample(self.x[rows], self.y[rows])


def inputs(name: str, x: Any) -> np.ndarray:
    # A frame's columns each have their own type, so whole numbers there are not a choice of one.
    dtype = None if is_frame(x) else getattr(x, "dtype", None)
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
    ends = [np.asarray(as_numbers("domain", end), float) for end in domain]
    if len(ends) != 2:
        raise ValueError("domain must be a pair (lower, upper)")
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


def check_drawn(name: str, x: Any, y: Any = None) -> None:
    """Refuse inputs or labels whose pandas index shows that a row is in the sample twice."""
    if (index := index_of(x) if y is None or index_of(x) is not None else index_of(y)) is not None:
        labels = None if y is None else as_classes(f"{name} labels", y)
        check_independent(f"the {name} data", index, outcomes_of(inputs(name, x), labels))


def check_held_out(name: str, design: np.ndarray, test: np.ndarray) -> None:
    """Identical rows are normal in real data, but no commoner between samples than within one."""
    design_rows, test_rows = (
        # Single precision, so that a copy is recognised whichever way it was stored.
        Counter(row.tobytes() for row in flat(x.astype(np.float32)))
        for x in (design, test)
    )
    if design_rows == test_rows:
        raise ValueError(
            f"the {name} rows are the design rows; hold out a sample that was never used"
        )
    repeated = sum(count for row, count in test_rows.items() if row in design_rows)
    # The design rows may have been cleared of their twins.
    within = max(
        sum(count for count in rows.values() if count > 1) / rows.total()
        for rows in (design_rows, test_rows)
    )
    between = repeated / len(test)
    # Twice the usual rate, or half as many rows that are new, and more than chance would explain.
    if between > min(2 * within, (1 + within) / 2) + 0.01 + 3 * (between / len(test)) ** 0.5 / 2:
        raise ValueError(
            f"{between:.0%} of the {name} rows are also design rows, though only {within:.0%} of "
            "either's rows have a twin; hold out a sample that was never used, or if this is one, "
            "leave the rows that they share out of the design data"
        )


def numbers_in(flag: str, text: str) -> np.ndarray:
    try:
        return np.array(text.split(","), float)
    except ValueError:
        raise ValueError(f"{flag} must be numbers with commas between, but is {text}") from None
