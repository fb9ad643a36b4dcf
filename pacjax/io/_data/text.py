"""A table as rows of cells, and what a cell means: a name, a number or a missing value."""

import csv
import io
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from pacjax.io._data.formats import converted
from pacjax.io._files import check_size, encoding_of

_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d{1,9})?")
_MISSING = re.compile(r"[-?.\u2013\u2014]*|n/?a|<na>|[-+]?(nan|inf(inity)?)|null|none|missing|#.+")
_GAPS = frozenset({"", "na", "n/a", "<na>", "nan"})
_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}\s*")

_TRUTH_VALUES = {"True": "1", "False": "0"}

MAX_LINE = 2**23
# In order of preference: a comma or a space may well be part of a cell.
_DELIMITERS = "\t;|, "


def fold(name: str) -> str:
    """Names are the same whatever their case, their spacing and the encoding of their accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(fold(cell)) is not None


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("\u2212", "-")


def as_decimal(cell: str) -> Decimal:
    """A cell that `is_number`. It is exact, since long codes that differ can round to one float."""
    return Decimal(_plain(cell.strip()))


def whole(cell: str) -> int | None:
    """The whole number that the cell spells, as in 3, 3.0 or 3,0."""
    if not (is_number(cell) and float(_plain(cell)).is_integer()):
        return None
    value = as_decimal(cell)
    return int(value) if value == value.to_integral_value() else None


def shown(cell: str) -> str:
    cell = cell.strip()
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listed(items: Iterable[object]) -> str:
    """The first few items, for a message."""
    texts = [shown(item) if isinstance(item, str) else str(item) for item in items]
    return ", ".join(texts[:8]) + (f" and {len(texts) - 8:,} more" if len(texts) > 8 else "")


def _floats(cells: list[str]) -> np.ndarray | None:
    """None unless every cell is a finite number."""
    text = "".join(cells)
    plain = map(_plain, cells) if "," in text or "\u2212" in text else cells
    try:
        values = np.fromiter(map(float, plain), float, len(cells))
    except ValueError:
        return None
    # Python alone takes 1_0 for ten.
    return values if "_" not in text and np.isfinite(values).all() else None


class Numbers:
    """Collects a file's numbers, which must all have the same decimal mark."""

    def __init__(
        self,
        delimiter: str,
        what: str = "the number that the model is given",
        *,
        thousands: bool = True,
        gaps: bool = False,
    ) -> None:
        """With `gaps`, a cell that is empty, NA or NaN is read as NaN."""
        self._values, self._what, self._gaps = array("d"), what, gaps
        self._first: dict[str, str] = {}
        # Marks that cannot be separating thousands. Software that writes a thousand as 1.000
        # puts semicolons or tabs between columns.
        self._decimal = set() if delimiter in ";\t" else {"."}
        self._decimal |= set() if thousands else {".", ","}

    def extend(self, cells: list[str], place: Callable[[int], str]) -> None:
        """Add cells, where `place` names the file, line and column of one from its index."""
        gaps = [i for i, cell in enumerate(cells) if fold(cell) in _GAPS] if self._gaps else []
        for index in gaps:
            cells[index] = "0"
        values = _floats(cells)
        if values is None:
            index = next(i for i, cell in enumerate(cells) if _floats([cell]) is None)
            raise ValueError(f"{place(index)}: {_complaint(cells[index], self._what)}")
        values[gaps] = np.nan
        self._values.frombytes(values.tobytes())
        text = "".join(cells)
        for mark in filter(text.__contains__, ".,"):
            if mark not in self._first:
                index = next(i for i, cell in enumerate(cells) if mark in cell)
                self._first[mark] = f"{place(index)}: {shown(cells[index])}"
            if mark not in self._decimal and any(
                mark in cell and not _THOUSANDS.fullmatch(cell) for cell in cells
            ):
                self._decimal.add(mark)

    def finish(self) -> np.ndarray:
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
        return np.frombuffer(self._values)


def _complaint(cell: str, what: str) -> str:
    if not cell.strip():
        return f"the cell is empty; fill in {what}"
    if is_missing(cell) or is_number(cell):
        return f"{shown(cell)} is not a finite number; write {what}"
    return (
        f"{shown(cell)} is not a number; write it in digits with no unit or thousands separator, "
        "give --label if it is a label, or delete the line if it is not an example"
    )


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Text:
    """Decodes and splits as it goes, so that only the bytes are held whole.

    The delimiter is the one that finds the most numbers. A table of words has none, so a caller who
    knows what headings to expect gives `known`, which counts them in a row. Those then come first.

    Attributes:
        headed: Whether the format itself names the columns. The header is then line 0, and a row
            of nulls is still a row.
        ordered: Whether the file gives its columns one order.
    """

    def __init__(
        self,
        path: Path,
        data: bytes,
        notes: list[str],
        known: Callable[[list[str]], int] = lambda _: 0,
    ) -> None:
        typed = converted(path, data, notes)
        data, self.headed, self.ordered = typed or (data, False, True)
        self.path, self.size, self._data, self._typed = path, len(data), data, bool(typed)
        self._encoding = "utf_8" if typed else encoding_of(data)
        self.n_lines = max(data.count(b"\n"), data.count(b"\r"))
        check_size(path, self.n_lines - 1, 0)
        opening: list[str] = []
        size = 0
        for line in filter(str.strip, self._lines()):
            opening.append(line)
            size += len(line)
            if len(opening) >= 200 or (len(opening) >= 12 and size > 2**17):
                break
        self._n_opening = len(opening)
        self.delimiter = max("," if typed else _DELIMITERS, key=lambda d: _fit(opening, d, known))
        self._row_names = not typed and _has_row_names(opening, self.delimiter)
        if self._row_names:
            notes.append(f"{path}: took the first column, which has no heading, as R's row names.")

    def numeric(self, cells: list[str]) -> list[str]:
        """Where the format has booleans, as inputs they are 1 and 0."""
        return [*map(_TRUTH_VALUES.get, cells, cells)] if self._typed else cells

    def _lines(self) -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(self._data), self._encoding)
        not_text = f"{self.path} is not UTF-8, UTF-16 or Windows text; save it as CSV in UTF-8"
        try:
            while line := stream.readline(MAX_LINE):
                if "\0" in line:
                    raise ValueError(not_text)
                if len(line) == MAX_LINE:
                    raise ValueError(
                        f"{self.path} has a line over the limit of {MAX_LINE:,} characters; "
                        "put each example on a line of its own"
                    )
                yield line
        except UnicodeError:
            raise ValueError(not_text) from None

    def opening(self) -> list[Row]:
        """The first rows, stripped, from which the table's shape is judged."""
        rows = zip(range(self._n_opening), self.rows(), strict=False)
        return [Row(line, [cell.strip() for cell in cells]) for _, (line, cells) in rows]

    def rows(self, start: int = 0, notes: list[str] | None = None) -> Iterator[Row]:
        """The rows from line `start` that are not empty. The empty ones are noted at the end."""
        lines: Iterable[str] = self._lines()
        if self.delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        first = 0 if self.headed else 1
        line, empty, lacks_a_cell = first, [], self._row_names
        try:
            for cells in reader:
                if reader.line_num + first > line + 1 and self._hides_a_row(cells):
                    raise csv.Error("a quoted cell runs over the next row")
                if not (cells if self.headed else any(map(str.strip, cells))):
                    empty.append(line)
                else:
                    if line >= start:
                        yield Row(line, ["", *cells] if lacks_a_cell else cells)
                    lacks_a_cell = False
                line = reader.line_num + first
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {line} cannot be split into cells ({error}); "
                "look there for a stray quotation mark"
            ) from None
        if empty and notes is not None:
            notes.append(f"{self.path}: skipped empty lines: {listed(empty)}.")

    def note_titles(self, titles: list[Row], notes: list[str]) -> None:
        """Without their words, since the notes go into the certificate."""
        notes += [f"{self.path}: skipped line {row.line} as a title." for row in titles]

    def check_width(self, row: Row, model: Row) -> None:
        if len(row.cells) != len(model.cells):
            raise ValueError(
                f"{self.path}, line {row.line} has a cell count of {len(row.cells)}, but line "
                f"{model.line} has {len(model.cells)}; give each line one cell a column, and "
                "delete any line that is not an example"
            )

    def _hides_a_row(self, cells: list[str]) -> bool:
        """Two stray quotation marks in a column of remarks make one cell of the rows between."""
        return any("\n" in c and c.count(self.delimiter) >= len(cells) - 1 for c in cells)


def _has_row_names(lines: list[str], delimiter: str) -> bool:
    """Whether R's `write.table` wrote them, with no heading for the first column.

    A header that is one short may as well lack its last name. So the first column must show itself
    to be row names: they are in quotes, as the headings are, or else they count from 1.
    """
    try:
        header, *rows = csv.reader(map(str.strip, lines), delimiter=delimiter, strict=True)
    except (csv.Error, ValueError):
        return False
    if {*map(len, rows)} != {len(header) + 1} or not all(header) or any(map(is_number, header)):
        return False
    names = [cells[0] for cells in rows]
    if len(rows) > 2 and names == [str(n + 1) for n in range(len(rows))]:
        return True
    # A program that quotes every cell, numbers too, says nothing by quoting the first.
    cells = (cell for line in lines[1:] for cell in line.split(delimiter)[1:])
    quotes_numbers = not any(map(is_number, cells)) and any(
        is_number(c) for r in rows for c in r[1:]
    )
    quoted = all(line.startswith('"') for line in lines) and not quotes_numbers
    return quoted and len({*names}) == len(names)


def _fit(lines: list[str], delimiter: str, known: Callable[[list[str]], int]) -> tuple[int, ...]:
    """The known headings in a row no wider than the table, whether it splits, and its numbers."""
    rows = []
    for line in lines:
        with suppress(csv.Error):
            rows.append(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    width = mode([*map(len, rows[len(rows) // 2 :])] or [0])
    headings = max((known(cells) for cells in rows if not any(cells[width:])), default=0)
    return headings, headings and min(width, 2), sum(sum(map(is_number, cells)) for cells in rows)
