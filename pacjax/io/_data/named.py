"""A table or an NPZ file as named columns: some as text, some as numbers, and the spare ones."""

import functools
import sys
from array import array
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacjax.io._data.arrays import Archive, as_text
from pacjax.io._data.layout import column_name
from pacjax.io._data.spare import Collector, Column, spare_names
from pacjax.io._data.tables import (
    CELLS_PER_BATCH,
    check_footer,
    column_names,
    uncommented,
    usual_row,
)
from pacjax.io._data.text import Numbers, Row, Text, fold, is_number, shown
from pacjax.io._files import NPY, check_size, is_npz

# A wider array holds inputs, not a score for each class.
_MOST_CLASSES = 50_000


class Cells(NamedTuple):
    """Some columns as text, and others as finite numbers of shape (rows, columns).

    `spare` has those of the rest that could be classes or ids, and those that were asked for.
    """

    texts: dict[int, list[str]]
    numbers: np.ndarray
    lines: np.ndarray
    spare: dict[int, Column]


class Table:
    """A table with a header, which is the row with the most headings that are `known`."""

    def __init__(
        self, path: Path, data: bytes, known: Callable[[list[str]], int], notes: list[str]
    ) -> None:
        self._path, self._notes, self._text = path, notes, (text := Text(path, data, notes, known))
        if not (rows := text.opening()):
            raise ValueError(f"{path} is empty; give a header, and then one example a line")
        width = len(rows[-1].filled)

        def fit(index: int) -> tuple[bool, int, int]:
            found = known(rows[index].cells)
            return found > 0, min(len(rows[index].filled), width, 2), found

        top = 0 if text.headed else max(range(len(rows)), key=fit)
        header, self._opening = uncommented(rows[top], text.delimiter), rows[top + 1 :]
        if not (text.headed or known(header.cells)) and any(map(is_number, header.cells)):
            raise ValueError(
                f"{path} has no header; start it with a line that names the columns, such as "
                "prediction,label,confidence"
            )
        for row in rows[:top]:
            if len(row.cells) == len(header.cells) and len(row.filled) >= len(header.filled) > 1:
                raise ValueError(
                    f"{path}, line {row.line} is above the header on line {header.line}; move the "
                    "header up, or delete the line if it is not an example"
                )
        if not self._opening:
            raise ValueError(f"{path} has a header but no rows; add the examples")
        in_words = not any(is_number(cell) for row in self._opening for cell in row.cells)
        heading = " ".join(header.cells)
        if text.delimiter == " " and len(header.cells) == 2 and in_words and known([heading]):
            raise ValueError(
                f"{path}: {shown(heading)} could be one heading or two; call a lone column "
                "prediction, or put commas between the columns"
            )
        text.note_titles(rows[:top], notes)
        self._model = usual_row(text, header, self._opening)
        self.names = column_names(text, header, self._opening, True, notes)
        self._lines = array("q")

    def place(self, column: int | None, index: int) -> str:
        line = f"{self._path}, line {self._lines[index]}"
        return line if column is None else f"{line}, {column_name(self.names, column)}"

    def read(
        self,
        words: Sequence[int],
        scores: Sequence[int],
        kept: Sequence[int],
        classes: Sequence[str],
    ) -> Cells:
        text, path, lines = self._text, self._path, self._lines
        check_size(path, text.n_lines - 1, (text.n_lines - 1) * len(scores))
        # A model's scores have no thousands, so 0.5 and 1.000 both have a decimal mark.
        numbers = Numbers(text.delimiter, "the model's score", thousands=False)
        texts: dict[int, list[str]] = {column: [] for column in words}
        unused = spare_names(self.names, {*words, *scores}, self._opening)
        spare = Collector(unused | {column: self.names[column] for column in kept})
        last: deque[Row] = deque(maxlen=5)
        rows = text.rows(self._opening[0].line, self._notes)

        def place(start: int, index: int) -> str:
            return self.place(scores[index % len(scores)], start + index // len(scores))

        while batch := list(islice(rows, 1 + CELLS_PER_BATCH // len(self._model.cells))):
            for row in batch:
                text.check_width(row, self._model)
            where = functools.partial(place, len(lines))
            lines.extend([row.line for row in batch])
            numbers.extend([cells[column] for _, cells in batch for column in scores], where)
            for column, found in texts.items():
                found += [sys.intern(cells[column].strip()) for _, cells in batch]
            spare.extend(batch)
            last.extend(batch)

        values = numbers.finish().reshape(len(lines), len(scores))
        common = [*classes]
        for column, found in texts.items():
            counts, heading = Counter(found), fold(self.names[column])
            common += [cell for cell, count in counts.items() if count > len(last)]
            for cell in (cell for cell in counts if heading and fold(cell) == heading):
                raise ValueError(
                    f"{self.place(column, found.index(cell))}: {shown(cell)} is also the heading; "
                    "delete the line if it repeats the header, or else rename the column"
                )
        check_footer(path, self._opening, last, common, values)
        return Cells(texts, values, np.array(lines), spare.columns())


class Arrays:
    """An NPZ file. An array `a` of shape (rows, k) has the columns `a_0` to `a_{k-1}`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self._archive = path, (archive := Archive(path, data))
        self._load = functools.cache(archive.load)
        self._columns: list[tuple[str, int | None]] = []
        for key in archive.keys:
            shape = archive.shape(key)
            is_wide = len(shape) == 2 and 1 < shape[1] <= _MOST_CLASSES
            self._columns += [(key, i) for i in range(shape[1])] if is_wide else [(key, None)]
        self.names = {
            column: key if i is None else f"{key}_{i}"
            for column, (key, i) in enumerate(self._columns)
        }

    def place(self, column: int | None, index: int) -> str:
        array = "" if column is None else f", array {shown(self._columns[column][0])}"
        return f"{self._path}{array}, row {index + 1}"

    def read(
        self,
        words: Sequence[int],
        scores: Sequence[int],
        kept: Sequence[int],
        classes: Sequence[str],
    ) -> Cells:
        found: dict[int, np.ndarray] = {}
        n = len(self._load(self._columns[(*words, *scores)[0]][0]))
        for column in (*words, *scores):
            key, i = self._columns[column]
            values = self._load(key) if i is None else self._load(key)[:, i]
            if values.shape not in ((n,), (n, 1)):
                raise ValueError(
                    f"{self._path}, array {shown(key)} has shape {self._load(key).shape}, but "
                    f"there are {n:,} rows; save one value for each"
                )
            found[column] = values.ravel()
        numbers = np.zeros((n, len(scores)))
        for place, column in enumerate(scores):
            is_text = found[column].dtype.kind in "US"
            numbers[:, place] = np.nan if is_text else found[column]
            for row in np.flatnonzero(~np.isfinite(numbers[:, place]))[:1]:
                raise ValueError(
                    f"{self.place(column, row)}: {shown(str(found[column][row]))} is not a finite "
                    "number; save the model's score"
                )
        spare = {}
        for column, (key, i) in enumerate(self._columns):
            if column in kept and i is not None and len(self._load(key)) == n:
                spare[column] = Column.of_array(self.names[column], self._load(key)[:, i])
            elif i is None and (column in kept or column not in found):
                spare.update(zip([column], self._archive.columns([key], n), strict=False))
        return Cells({c: as_text(found[c]) for c in words}, numbers, np.arange(1, n + 1), spare)


def named_columns(
    path: Path, data: bytes, known: Callable[[list[str]], int], notes: list[str]
) -> Table | Arrays:
    if data.startswith(NPY):
        raise ValueError(
            f"{path} is one array with no names; use numpy.savez(path, prediction=..., label=..., "
            "confidence=...)"
        )
    return Arrays(path, data) if is_npz(path, data) else Table(path, data, known, notes)
