"""A text file as rows of cells, each with its line number."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pacjax.io._data.cells import is_number, listed
from pacjax.io._files import check_size, encoding_of

MAX_LINE = 2**23
# In order of preference: a comma or a space may well be part of a cell.
_DELIMITERS = "\t;|, "


class Row(NamedTuple):
    line: int
    cells: list[str]


class Text:
    """Decodes and splits as it goes, so that only the bytes are held whole."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._data, self._encoding = path, data, encoding_of(data)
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
        self.delimiter = max(_DELIMITERS, key=lambda mark: _count_numbers(opening, mark))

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

    def rows(self, start: int = 1, notes: list[str] | None = None) -> Iterator[Row]:
        """The rows from line `start` that are not empty. The empty ones are noted at the end."""
        lines: Iterable[str] = self._lines()
        if self.delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line, empty = 1, []
        try:
            for cells in reader:
                if reader.line_num > line and self._hides_a_row(cells):
                    raise csv.Error("a quoted cell runs over the next row")
                if not any(map(str.strip, cells)):
                    empty.append(line)
                elif line >= start:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {line} cannot be split into cells ({error}); "
                "look there for a stray quotation mark"
            ) from None
        if empty and notes is not None:
            notes.append(f"{self.path}: skipped empty lines: {listed(empty)}.")

    def _hides_a_row(self, cells: list[str]) -> bool:
        """Two stray quotation marks in a column of remarks make one cell of the rows between."""
        return any("\n" in c and c.count(self.delimiter) >= len(cells) - 1 for c in cells)


def _count_numbers(lines: list[str], delimiter: str) -> int:
    count = 0
    for line in lines:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            count += sum(map(is_number, cells))
    return count


def check_width(path: Path, row: Row, model: Row) -> None:
    if len(row.cells) != len(model.cells):
        raise ValueError(
            f"{path}, line {row.line} has a cell count of {len(row.cells)}, but line {model.line} "
            f"has {len(model.cells)}; give each line one cell a column, and delete any line that "
            "is not an example"
        )
