"""One table for every format. Its columns stay in Arrow until one is needed as text or numbers."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacjax._ids import repeated_id
from pacjax.io._data.text import (
    Row,
    as_one_line,
    as_text,
    fold,
    is_missing,
    is_number,
    quote,
    whole,
)
from pacjax.io._files import check_size

CELLS_PER_BATCH = 2**16
# Patterns for Arrow, which does not match a whole cell unless it is told to.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_THOUSANDS = "^[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_GAP = r"(?i)^(|na|n/a|<na>|nan)$"
_TRUTH_VALUES = {"True": "1", "False": "0"}
_SUMMARIES = {"sum", "summe", "gesamt", "mean", "average", "avg", "median", "count"} | {
    f"{kind}total{plural}" for kind in ("", "sub", "grand ") for plural in ("", "s")
}
FOOTER_ROWS = 5


class Column(NamedTuple):
    """Each different cell once, and for each row the place of its own; -1 where it is missing."""

    heading: str
    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, heading: str, array: pa.Array, write: Callable[[object], str]) -> "Column":
        """Only the different values become text, which `write` gives for each."""
        encoded = array.dictionary_encode()
        used, codes = np.unique(encoded.indices.fill_null(-1).to_numpy(), return_inverse=True)
        distinct = encoded.dictionary.take(pa.array(used, mask=used < 0)).to_pylist()
        texts = [write(value).strip() for value in distinct]
        # Values that differ may be the same text, as a null and a blank are.
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return cls(heading, [*places], np.array([*map(places.get, texts)], np.int32)[codes])

    def cells(self) -> list[str]:
        return np.array([*self.values, ""], object)[self.codes].tolist()

    def without_missing(self) -> "Column":
        is_there = np.array([len(value) > 9 or not is_missing(value) for value in self.values])
        places = np.where(is_there, is_there.cumsum() - 1, -1).astype(np.int32)
        return Column(self.heading, [*compress(self.values, is_there)], places[self.codes])


def column_name(names: Mapping[int, str], column: int) -> str:
    return f"column {column + 1}" + (f" ({quote(names[column])})" if names[column] else "")


@dataclass(frozen=True, eq=False)
class Table:
    """The rows below a file's header.

    Attributes:
        path: The file.
        names: Each column's heading, by its position from 0. All are empty if there is no header.
        lines: Each row's line in a text file or a workbook, or else its number from 1.
        load: Gives a column, by its position.
        faults: Why some columns cannot be read. That matters only if they are used.
        delimiter: What stands between the cells, if the file is text.
        skipped: The number of cells in each empty row below the header, by its line. It is None
            if the format itself names the columns, and so has no titles, gaps or footers.
        is_ordered: Whether the file gives its columns one order, as JSON need not.
        arrays: The array that each column is from, if the file is NPZ.
    """

    path: Path
    names: dict[int, str]
    lines: np.ndarray
    load: Callable[[int], pa.Array]
    faults: Mapping[int, str] = field(default_factory=dict)
    delimiter: str | None = None
    skipped: Mapping[int, int] | None = None
    is_ordered: bool = True
    arrays: Sequence[str] = ()

    def name(self, column: int) -> str:
        """A column or its array, for a message."""
        if self.arrays:
            return f"array {quote(self.arrays[column])}"
        return column_name(self.names, column)

    def place(self, column: int | None, row: int) -> str:
        """The file, the line and the column of a cell, for a message."""
        name = "" if column is None else f", {self.name(column)}"
        if self.arrays:
            return f"{self.path}{name}, row {row + 1}"
        return f"{self.path}, line {self.lines[row]}{name}"

    def column(self, column: int, rows: slice = slice(None), *, as_input: bool = False) -> Column:
        """A column as text, which is blank if it has a fault. As inputs, booleans are 1 and 0."""
        array = pa.nulls(len(self.lines), pa.int8()) if column in self.faults else self.load(column)
        write = as_text if self.delimiter else _as_input if as_input else as_one_line
        return Column.of(self.names[column], array[rows], write)

    def texts(self, column: int) -> list[str]:
        """The cells of a column that is used."""
        self._require(column)
        return self.column(column).cells()

    def _require(self, column: int) -> None:
        if column in self.faults:
            raise ValueError(self.faults[column])

    def numbers(
        self,
        columns: Sequence[int],
        what: str,
        *,
        gaps: bool | np.ndarray = False,
        thousands: bool = True,
    ) -> np.ndarray:
        """Finite numbers of shape (rows, columns), which must all have the same decimal mark.

        Args:
            columns: Their positions.
            what: What a cell should hold, for a message.
            gaps: Whether a cell that is empty, NA or NaN is read as NaN; or in which rows it is.
            thousands: Whether the numbers could be large enough for 1.234 to be a whole one.
        """
        n, written = len(self.lines), list[int]()
        check_size(self.path, n, n * len(columns))
        values = np.empty((n, len(columns)))
        for place, column in enumerate(columns):
            self._require(column)
            if self.delimiter is None and pa.types.is_primitive((array := self.load(column)).type):
                values[:, place] = array.cast(pa.float64(), safe=False).to_numpy(False)
            else:
                written.append(place)
        marks = _DecimalMarks(self.delimiter, thousands)
        # Several columns at a time, since a table of images has very many short ones.
        step = 1 + CELLS_PER_BATCH // n
        for places in (written[start : start + step] for start in range(0, len(written), step)):
            batch = [columns[place] for place in places]
            cells = pc.utf8_trim_whitespace(pa.concat_arrays([*map(self._strings, batch)]))
            values[:, places] = _parse(cells).reshape(len(places), n).T
            marks.add(cells, lambda index, batch=batch: self.place(batch[index // n], index % n))
        is_bad = np.isinf(values) | (np.isnan(values) & ~np.reshape(gaps, (-1, 1)))
        if is_bad.any():
            row, place = divmod(int(is_bad.argmax()), len(columns))
            [cell] = self.column(columns[place], slice(row, row + 1)).values
            raise ValueError(f"{self.place(columns[place], row)}: {_complaint(cell, what)}")
        marks.check()
        return values

    def _strings(self, column: int) -> pa.Array:
        if self.delimiter is not None:
            return self.load(column)
        _, values, codes = self.column(column, as_input=True)
        return pa.array(values, pa.large_string()).take(codes)

    def has_fractions(self, column: int, n_rows: int) -> bool:
        """Whether any is in its first rows, which shows that it holds no classes and no ids."""
        cells = self.column(column, slice(n_rows)).values
        return any(is_number(cell) and whole(cell) is None for cell in cells)

    def spare(self, used: Container[int | None]) -> dict[int, Column]:
        """The other columns, whose values can show that a reading is wrong.

        One may be the true label, or an id which shows that rows are repeated. Those that start
        with fractions are neither, and nor are the columns of a wide array.
        """
        narrow = (c for c in self.names if not self.arrays or self.arrays[c] == self.names[c])
        others = (c for c in narrow if c not in used and not self.has_fractions(c, 20))
        return {c: self.column(c).without_missing() for c in others}

    def check_footer(self, numeric: Collection[int], x: np.ndarray, classes: Iterable[str]) -> None:
        """Totals can pass for an example when their caption is in a column that is not read.

        `x` holds the columns `numeric`. A word that is among `classes` is no caption.
        """
        start, ordinary = max(len(x) - FOOTER_ROWS, 0), {*map(fold, classes)}
        for column in sorted(self.names.keys() - {*numeric}):
            for row, cell in enumerate(self.column(column, slice(start, None)).cells(), start):
                if fold(cell).removesuffix(":") in _SUMMARIES and fold(cell) not in ordinary:
                    if fold(cell) in map(fold, self.column(column, slice(min(start, 200))).values):
                        continue
                    raise ValueError(
                        f"{self.place(None, row)}: {quote(cell)} marks a summary of other rows; "
                        "delete the line, or list the word in --classes if it is a class"
                    )
        with np.errstate(all="ignore"):
            summed = np.allclose(x[:-1].sum(axis=0), x[-1], rtol=1e-9, atol=0)
        # A sum of a few small whole numbers can equal the next row by chance.
        if summed and len(x) > 3 and np.count_nonzero(x[:-1]) > 4 and x[-1].any():
            raise ValueError(
                f"{self.place(None, -1)} is the sum of the rows above it; delete the line, or "
                "move it up if it is an example"
            )

    def check_heading(self, column: int, cells: list[str]) -> None:
        """A cell like its heading shows that the header is repeated, or was itself an example."""
        heading = fold(self.names[column])
        for cell in (cell for cell in dict.fromkeys(cells) if heading and fold(cell) == heading):
            raise ValueError(
                f"{self.place(column, cells.index(cell))}: {quote(cell)} is also the heading; "
                "delete the line if it repeats the header, add a header if there is none, or else "
                "rename the column"
            )


def _as_input(value: object) -> str:
    return _TRUTH_VALUES.get(text := as_one_line(value), text)


def _parse(cells: pa.Array) -> np.ndarray:
    """The number in each cell: NaN for a gap, and infinity for anything else that is none."""
    with suppress(pa.ArrowInvalid):  # most files need no more, and it is several times quicker
        if np.isfinite(values := cells.cast(pa.float64()).to_numpy()).all():
            return values
    plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
    are_numbers = pc.match_substring_regex(plain, _NUMBER)
    values = pc.if_else(are_numbers, plain, pa.scalar("inf", plain.type)).cast(pa.float64())
    return pc.if_else(pc.match_substring_regex(cells, _GAP), np.nan, values).to_numpy()


def _complaint(cell: str, what: str) -> str:
    if not cell:
        return f"the cell is empty; fill in {what}"
    if is_missing(cell) or is_number(cell):
        return f"{quote(cell)} is not a finite number; write {what}"
    return (
        f"{quote(cell)} is not a number; write it in digits with no unit or thousands separator, "
        "give --label if it is a label, or delete the line if it is not an example"
    )


class _DecimalMarks:
    """The points and the commas in a file's numbers, and whether they could separate thousands."""

    def __init__(self, delimiter: str | None, thousands: bool) -> None:
        self._first: dict[str, str] = {}
        # Software that writes a thousand as 1.000 puts semicolons or tabs between columns.
        self._decimal = set() if delimiter in (";", "\t") else {"."}
        self._decimal |= set() if thousands else {".", ","}

    def add(self, cells: pa.Array, place: Callable[..., str]) -> None:
        for mark in ".,":
            if (index := pc.index(has_it := pc.match_substring(cells, mark), True).as_py()) < 0:
                continue
            self._first.setdefault(mark, f"{place(index)}: {quote(cells[index].as_py())}")
            if mark not in self._decimal:
                could_be_thousands = pc.match_substring_regex(cells.filter(has_it), _THOUSANDS)
                self._decimal |= set() if pc.all(could_be_thousands).as_py() else {mark}

    def check(self) -> None:
        if len(self._first) == 2:
            raise ValueError(
                f"{self._first[',']} has a comma, but there is a point in {self._first['.']}; "
                "use one decimal mark, and no thousands separator"
            )
        for mark in self._first.keys() - self._decimal:
            raise ValueError(
                f"{self._first[mark]} could have a decimal mark or a thousands separator; "
                "save the numbers with four decimal places, and no thousands separator"
            )


def gather(rows: Iterable[Row], width: int) -> tuple[np.ndarray, Callable[[int], pa.Array]]:
    """A table's `lines` and `load`, from rows of text that are all this wide."""
    lines, batches, batch = [], [], list[str]()
    for line, cells in rows:
        lines.append(line)
        batch += cells
        if len(batch) >= CELLS_PER_BATCH:
            batches.append(pa.array(batch, pa.string()))
            batch.clear()
    by_row = pa.concat_arrays([*batches, pa.array(batch, pa.string())])
    return np.array(lines, np.int64), lambda c: by_row.take(np.arange(c, len(by_row), width))


def check_independent(
    columns: Sequence[Column],
    outcomes: Sequence[np.ndarray],
    place: Callable[[int], str],
    stated: Container[str] = (),
) -> None:
    """Refuse a sample in which an id is repeated, as `repeated_id` judges from the `outcomes`.

    `place` names a row from its index, and `stated` has the headings that the user says are of ids.
    """
    ids = [("row id" if name in stated else name, codes) for name, _, codes in columns]
    if found := repeated_id(ids, *outcomes):
        (heading, values, codes), row = columns[found[0]], found[2]
        raise ValueError(
            f"{place(row)}: {quote(heading) if heading else 'the index'} is "
            f"{quote(values[codes[row]])}, as in an earlier row, and rows that share an id are not "
            "independent draws; keep one row for each, picked at random, or for predictions name "
            "the column with --group; or remove it if it is no id"
        )
