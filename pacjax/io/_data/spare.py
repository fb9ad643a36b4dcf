"""The columns that no role was found for. Their values can still show that a reading is wrong.

One may be the true label or the real prediction, under a heading that no rule knows. One may be an
id, which shows that rows are repeated, or that two files are in different orders.
"""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pacjax._ids import repeated_id
from pacjax.io._data.text import Row, is_missing, is_number, shown, whole


def distinct_texts(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each different value as text, and the place of each row's among those."""
    distinct, places = np.unique(values.ravel(), return_inverse=True)
    texts = [v.decode(errors="replace") if type(v) is bytes else str(v) for v in distinct.tolist()]
    return texts, places


class Column(NamedTuple):
    """Each different cell once, and for each row the place of its own; -1 where it is missing."""

    heading: str
    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, heading: str, values: Sequence[str], codes: np.ndarray) -> "Column":
        """From values that need not all occur, and of which some may mark a missing one."""
        used, codes = np.unique(codes, return_inverse=True)
        found = [values[code] for code in used.tolist()]
        is_there = np.array([len(value) > 9 or not is_missing(value) for value in found])
        places = np.where(is_there, is_there.cumsum() - 1, -1).astype(np.int32)
        return cls(heading, [*itertools.compress(found, is_there)], places[codes])

    @classmethod
    def of_array(cls, heading: str, values: np.ndarray) -> "Column":
        return cls.of(heading, *distinct_texts(values))

    def cells(self) -> list[str]:
        return [*map([*self.values, ""].__getitem__, self.codes.tolist())]


def spare_names(
    names: Mapping[int, str], used: Container[int | None], opening: Sequence[Row]
) -> dict[int, str]:
    """The other columns, but for those that start with fractions, as no classes or ids do."""

    def has_fractions(column: int) -> bool:
        cells = (row.cells[column] for row in opening[:20])
        return any(is_number(cell) and whole(cell) is None for cell in cells)

    return {c: name for c, name in names.items() if c not in used and not has_fractions(c)}


class Collector:
    """Gathers some of a table's columns as its rows go by, at four bytes a cell."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names, self._codes = names, array("I")
        self._places: dict[str, int] = defaultdict(itertools.count().__next__)

    def extend(self, rows: Iterable[Row]) -> None:
        cells = [cells[column].strip() for _, cells in rows for column in self._names]
        self._codes.extend(map(self._places.__getitem__, cells))

    def columns(self) -> dict[int, Column]:
        values, codes, width = [*self._places], np.asarray(self._codes), len(self._names)
        return {
            column: Column.of(heading, values, codes[place::width])
            for place, (column, heading) in enumerate(self._names.items())
        }


def check_independent(
    columns: Iterable[Column],
    outcomes: np.ndarray,
    place: Callable[[int], str],
    stated: Container[str] = (),
) -> None:
    """Refuse a sample in which an id is repeated.

    Args:
        columns: Any that could be ids.
        outcomes: Each row's label, or something else that copies of a row would share.
        place: Names a row, from its index.
        stated: The headings that the user says are of ids.
    """
    outcomes = np.unique(outcomes, return_inverse=True)[1]
    for heading, values, codes in columns:
        if rows := repeated_id("id" if heading in stated else heading, codes, outcomes):
            name = shown(heading) if heading else "the index"
            raise ValueError(
                f"{place(rows[1])}: {name} is {shown(values[codes[rows[0]]])}, as in an earlier "
                "row, and rows that share an id are not independent draws; keep one row for each, "
                "picked at random, or remove the column if it is no id"
            )
