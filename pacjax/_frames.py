"""pandas' and Polars' frames and series as arrays, without importing either library.

Rows and columns are always taken by position. Their names serve only to refuse two objects that
pandas would have lined up in another way, and a sample that has a row twice.
"""

import sys
from decimal import Decimal
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from pacjax._ids import repeated_id

_BY_POSITION = "or to match them by position, give .to_numpy()"


def is_frame(value: Any) -> bool:
    """Whether it is a frame, a series or another of the two libraries' arrays, or a subclass."""
    if isinstance(value, np.ndarray) or not hasattr(value, "to_numpy"):
        return False
    return any(c.__module__.partition(".")[0] in ("pandas", "polars") for c in type(value).__mro__)


def _is_a_table(value: Any) -> bool:
    return is_frame(value) and len(value.shape) == 2


def as_array(name: str, value: Any) -> Any:
    """A frame, a series or a PyTorch tensor as NumPy numbers; anything else as it is.

    A missing number becomes NaN.
    """
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return value.numpy(force=True)
    if not is_frame(value):
        return value
    if not _is_a_table(value):
        return _numbers(name, value)
    # One by one, since among other columns Polars would make a date into a number.
    pairs = value.items() if hasattr(value, "iloc") else zip(value.columns, value, strict=True)
    columns = [_numbers(f"the column {heading!r} of {name}", column) for heading, column in pairs]
    return np.column_stack(columns) if columns else np.zeros(value.shape)


def _numbers(name: str, series: Any) -> np.ndarray:
    values = series.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind != "O":
        raise TypeError(f"{name} must be real numbers, but has the type {series.dtype}")
    # Decimals, booleans with a null among them, and lists.
    missing = np.asarray(series.isna() if hasattr(series, "isna") else series.is_null())
    for row in np.flatnonzero(~missing):
        if not isinstance(values[row], Real | Decimal | np.bool_):
            raise TypeError(f"{name} must be real numbers, but row {row} is {values[row]!r:.60}")
    return np.where(missing, np.nan, values).astype(np.float64)


def columns_of(value: Any) -> tuple[str, ...] | None:
    return tuple(map(str, value.columns)) if _is_a_table(value) else None


def are_numbered(columns: tuple[str, ...]) -> bool:
    """Whether they are only what either library calls columns that have no names."""
    return all(name in (str(i), f"column_{i}") for i, name in enumerate(columns))


def in_order_of(columns: tuple[str, ...] | None, value: Any) -> Any:
    """A frame with those same columns, put in their order. Anything else stays as it is."""
    own = columns_of(value)
    if not (own and columns) or sorted(own) != sorted(columns) or len({*own}) < len(own):
        return value
    return getattr(value, "iloc", value)[:, [own.index(name) for name in columns]]


def check_columns(found: dict[str, tuple[str, ...] | None]) -> tuple[str, ...] | None:
    """The names of a model's inputs, which all that name them must give in one order."""
    named = [(whose, columns) for whose, columns in found.items() if columns]
    named.sort(key=lambda pair: are_numbered(pair[1]))
    if not named:
        return None
    first, ours = named[0]
    for other, theirs in named[1:]:
        if ours == theirs or len(ours) != len(theirs):  # the shapes will be refused
            continue
        if not are_numbered(theirs) or {*ours} == {*theirs}:
            place = next(i for i, name in enumerate(ours) if name != theirs[i])
            raise ValueError(
                f"column {place} is {ours[place]!r} in {first}, but {theirs[place]!r} in {other}; "
                f"select the same columns of both in the model's order, {_BY_POSITION}"
            )
    return None if are_numbered(ours) else ours


def index_of(value: Any) -> Any:
    """A pandas object's index. Polars has none."""
    return value.index if hasattr(value, "iloc") and is_frame(value) else None


def check_indexes(**indexes: Any) -> None:
    """Refuse two that have the same entries in different orders. Any may be None.

    Other differences are usual, as when one was numbered afresh, and say nothing of the order.
    """
    given = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, ours), (other, theirs) in combinations(given, 2):
        if len(ours) == len(theirs) and not ours.equals(theirs) and {*ours} == {*theirs}:
            raise ValueError(
                f"{first} and {other} have the same pandas index in different orders; line them "
                f"up with .loc, {_BY_POSITION}"
            )


def check_independent(name: str, index: Any, *outcomes: np.ndarray) -> None:
    """Refuse a sample whose pandas index, if it has one, repeats an id. See `repeated_id`."""
    if index is None or any(len(one) != len(index) for one in outcomes):
        return
    levels = [*map(index.get_level_values, range(index.nlevels))]
    if found := repeated_id([(str(i.name or ""), i.factorize()[0]) for i in levels], *outcomes):
        level, first, again = found
        raise ValueError(
            f"rows {first} and {again} of {name} both have the pandas index "
            f"{levels[level][first]!s:.60}, and rows that share an id are not independent draws; "
            "keep one row for each, picked at random, or for predictions give the ids as groups=; "
            "or give .to_numpy() if that is no id"
        )


def check_aligned(**values: Any) -> None:
    """Refuse arguments that go together entry by entry, if their names show that they do not."""
    check_indexes(**{name: index_of(value) for name, value in values.items()})


def check_taken(index: Any, rows: np.ndarray, labels: Any) -> None:
    """Refuse labels that were looked up in a pool's `index`, where `rows` are positions."""
    if index is None or (given := index_of(labels)) is None:
        return
    if not given.equals(index[rows]) and np.array_equal(given, rows):
        raise ValueError(
            "the labels' pandas index is the rows drawn, but those are positions, and the pool has "
            f"another index; take the labels with .iloc[rows], {_BY_POSITION}"
        )
    check_indexes(**{"the rows drawn": index[rows], "the labels": given})
