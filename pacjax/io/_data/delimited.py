"""Text as rows of cells, split at whichever mark stands between its columns.

Python's reader splits it, since Arrow's passes over a stray quotation mark without a word, takes
the rest of the file into that cell, and does not say on which line a row starts.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import TypeVar

from pacjax.io._data.text import Row, is_number
from pacjax.io._files import MAX_BYTES, encoding_of

MAX_LINE = 2**23
# In order of preference: a comma or a space may well be part of a cell.
_DELIMITERS = "\t;|, "
_OPENING = 200

# How many of a row's cells are headings that the caller expects.
Known = Callable[[list[str]], int]
Item = TypeVar("Item")


def opening_of(items: Iterable[Item], size_of: Callable[[Item], int]) -> list[Item]:
    """The first lines or rows, from which a table's shape is judged. Of long ones, a few do."""
    found, size = [], 0
    for item in items:
        found.append(item)
        size += size_of(item)
        if len(found) >= _OPENING or (len(found) >= 12 and size > 2**17):
            break
    return found


def _lines(path: Path, data: bytes, encoding: str) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(data), encoding)
    not_text = f"{path} is not UTF-8, UTF-16 or Windows text; save it as CSV in UTF-8"
    try:
        while line := stream.readline(MAX_LINE):
            if "\0" in line:
                raise ValueError(not_text)
            if len(line) == MAX_LINE:
                raise ValueError(
                    f"{path} has a line over the limit of {MAX_LINE:,} characters; "
                    "put each example on a line of its own"
                )
            yield line
    except UnicodeError:
        raise ValueError(not_text) from None


@contextmanager
def split_text(
    path: Path, data: bytes, known: Known, notes: list[str]
) -> Iterator[tuple[str, Iterator[Row]]]:
    """The delimiter, and the rows. While they are being read, a cell may be of any length."""
    encoding, usual_limit = encoding_of(data), csv.field_size_limit(MAX_BYTES)
    try:
        opening = opening_of(filter(str.strip, _lines(path, data, encoding)), len)
        delimiter = max(_DELIMITERS, key=lambda mark: _fit(opening, mark, known))
        is_spaced = f"{delimiter} " in next((line for line in opening if delimiter in line), "")
        rows = _rows(path, _lines(path, data, encoding), delimiter, is_spaced)
        if _has_row_names(opening, delimiter):
            notes.append(f"{path}: took the first column, which has no heading, as R's row names.")
            line, cells = next(row for row in rows if row.n_filled)
            rows = chain([Row(line, ["", *cells])], rows)
        yield delimiter, rows
    finally:
        csv.field_size_limit(usual_limit)


def _fit(lines: list[str], delimiter: str, known: Known) -> tuple[int, ...]:
    """The known headings in a row no wider than the table, whether it splits, and its numbers."""
    rows = [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    width = mode([*map(len, rows[len(rows) // 2 :])] or [0])
    headings = max((known(cells) for cells in rows if not any(cells[width:])), default=0)
    return headings, headings and min(width, 2), sum(sum(map(is_number, cells)) for cells in rows)


def _rows(path: Path, lines: Iterable[str], delimiter: str, is_spaced: bool) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, seen = 1, set[str]()
    try:
        for count, cells in enumerate(reader):
            if count < _OPENING:
                seen.update(cell.strip() for cell in cells[:_OPENING] if cell)
            if reader.line_num > line and _hides_a_row(cells, delimiter, is_spaced, seen):
                raise csv.Error("a quoted cell runs over the next row")
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line} cannot be split into cells ({error}); "
            "look there for a stray quotation mark"
        ) from None


def _hides_a_row(cells: list[str], delimiter: str, is_spaced: bool, seen: set[str]) -> bool:
    """Two stray quotation marks in a column of remarks make one cell of the rows between.

    Its first line then ends with the later cells of one row, its last line starts with the earlier
    cells of another, and any other lines are whole rows. Prose may have as many commas. But spaces
    follow them, which tells unless the file too `is_spaced`, and what lies between them is neither
    numbers nor cells that were `seen` in other rows.
    """

    def is_prose(line: str) -> bool:
        return not (is_spaced or re.search(rf"{re.escape(delimiter)}\S", line))

    def count_cells(pieces: list[str]) -> int:
        return sum(is_number(piece) or piece.strip() in seen for piece in pieces)

    for before, cell in ((place, cell) for place, cell in enumerate(cells) if "\n" in cell):
        (first, *middle, last), after = cell.split("\n"), len(cells) - 1 - before
        pieces = first.rsplit(delimiter, after)[1:] + last.split(delimiter, before)[:-1]
        are_words = pieces and is_prose(first) and is_prose(last) and not count_cells(pieces)
        if len(pieces) == len(cells) - 1 and not are_words:
            return True
        split = (
            line.split(delimiter) for line in middle if line[:1].strip() and not is_prose(line)
        )
        rows = [row for row in split if len(row) == len(cells)]
        if rows[1:] or any(2 * count_cells(row) >= len(row) for row in rows):
            return True
    return False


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
