"""Rows of text as a table, told apart from its titles, its header and its empty rows.

A table of predictions or a sheet has headings that we know. A table of inputs may have any
headings or none, but it has numbers.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median_high, mode

from pacjax.io._data.delimited import Known, opening_of
from pacjax.io._data.layout import LABEL_NAMES, SURE_LABEL_NAMES, Layout
from pacjax.io._data.table import Table, gather
from pacjax.io._data.text import Row, fold, is_missing, is_number, listing, quote, whole

# From the opening rows and the delimiter: how many are titles, and the header if there is one.
FindHeader = Callable[[list[Row], str | None], tuple[int, Row | None]]


def table_below(
    path: Path, rows: Iterator[Row], delimiter: str | None, find: FindHeader, notes: list[str]
) -> Table:
    """The table in the rows of a text file or of a workbook, in one pass."""
    empty: dict[int, int] = {}

    def filled_rows() -> Iterator[Row]:
        for row in rows:
            if any(map(str.strip, row.cells)):
                yield row
            else:
                empty[row.line] = len(row.cells)

    first = opening_of(filled := filled_rows(), lambda row: len(",".join(row.cells)))
    if not (opening := [Row(line, [*map(str.strip, cells)]) for line, cells in first]):
        raise ValueError(f"{path} is empty; give a header, and then one example a line")
    n_titles, header = find(opening, delimiter)
    # Without their words, since the notes go into the certificate.
    notes += [f"{path}: skipped line {row.line} as a title." for row in opening[:n_titles]]
    body = opening[n_titles + (header is not None) :]

    # Only the header may differ in width, by empty cells at its end.
    width = mode(len(row.cells) for row in [*body, header] if row)
    if header and any(header.cells[width:]):
        width = len(header.cells)
    usual = next(row for row in [header, *body] if row and len(row.cells) == width)
    lines, load = gather((_as_wide(path, row, usual) for row in chain(body, filled)), width)
    names = dict(enumerate([*(header.cells if header else ()), *[""] * width][:width]))
    skipped = {line: n for line, n in empty.items() if line > opening[n_titles].line}
    table = Table(path, names, lines, load, delimiter=delimiter, skipped=skipped)

    unnamed = (c for c in names if not names[c] and not any(row.cells[c] for row in body))
    blank = [column for column in unnamed if not any(table.column(column).values)]
    names = {column: names[column] for column in sorted(names.keys() - {*blank})}
    if header and max(names) >= len(header.cells):
        _as_wide(path, body[0], header)
    for what, numbers in ("columns", [c + 1 for c in blank]), ("lines", [*empty]):
        notes += [f"{path}: skipped empty {what}: {listing(numbers)}."] * bool(numbers)
    return replace(table, names=names)


def _as_wide(path: Path, row: Row, usual: Row) -> Row:
    if len(row.cells) != len(usual.cells):
        raise ValueError(
            f"{path}, line {row.line} has a cell count of {len(row.cells)}, but line {usual.line} "
            f"has {len(usual.cells)}; give each line one cell a column, and delete any line that "
            "is not an example"
        )
    return row


def _without_hash(row: Row, delimiter: str | None) -> Row:
    """numpy.savetxt starts its header with a hash and a space."""
    first, *rest = row.cells
    if delimiter == " " and first == "#" and rest:
        return Row(row.line, rest)
    return Row(row.line, [first.removeprefix("# "), *rest])


def header_by_name(
    path: Path, known: Known, rows: list[Row], delimiter: str | None, *, counter: str | None = None
) -> tuple[int, Row]:
    """The row with the most headings that are `known`.

    A row above it that is as full could be an example. If every example has a number under the
    heading `counter`, that tells instead.
    """

    def fit(index: int) -> tuple[bool, int, int]:
        found = known(rows[index].cells)
        return found > 0, min(rows[index].n_filled, rows[-1].n_filled, 2), found

    top = max(range(len(rows)), key=fit)
    header = _without_hash(rows[top], delimiter)
    if not known(header.cells) and any(map(is_number, header.cells)):
        example = f"{counter},label" if counter else "prediction,label,confidence"
        raise ValueError(
            f"{path} has no header; start it with a line that names the columns, such as {example}"
        )
    for row in rows[:top]:
        pairs = zip(header.cells, row.cells, strict=False)
        is_full = len(row.cells) == len(header.cells) and row.n_filled >= header.n_filled > 1
        if any(fold(h) == counter and is_number(c) for h, c in pairs) if counter else is_full:
            raise ValueError(
                f"{path}, line {row.line} is above the header on line {header.line}; move the "
                "header up, or delete the line if it is not an example"
            )
    in_words = not any(is_number(cell) for row in rows[top + 1 :] for cell in row.cells)
    heading = " ".join(header.cells)
    if delimiter == " " and len(header.cells) == 2 and in_words and known([heading]):
        raise ValueError(
            f"{path}: {quote(heading)} could be one heading or two; call a lone column "
            "prediction, or put commas between the columns"
        )
    return top, header


def header_above_numbers(
    path: Path, layout: Layout, notes: list[str], rows: list[Row], delimiter: str | None
) -> tuple[int, Row | None]:
    """That of a model's inputs. A row that might be data stays data, so its faults are reported."""
    numbers = [sum(map(is_number, row.cells)) for row in rows]
    if not any(numbers):
        raise ValueError(
            f"{path} has no rows of numbers near its top; give one example a "
            "line, with commas, semicolons or tabs between its columns"
        )
    usual = median_high(filter(None, numbers))
    first = next(i for i, count in enumerate(numbers) if 2 * count > usual)
    rows = [_without_hash(row, delimiter) for row in rows[:first]] + rows[first:]
    width = mode(len(row.cells) for row in rows[first:])
    filled = max(row.n_filled for row in rows[first:])

    def fit(index: int) -> int:
        return 0 if any(rows[index].cells[width:]) else min(rows[index].n_filled, filled)

    # The first of the fullest rows, so that a second row of words is reported and not skipped.
    top = max(range(first), key=fit, default=first)
    if top < first and rows[top].n_filled < min(2, filled):
        top = first
    header = rows[top] if _is_header(path, rows[top], rows[top + 1 :], layout) else None
    if header is None:
        top = next(i for i, row in enumerate(rows) if i == first or not _is_title(row, rows[i:]))
    elif any(map(is_number, header.cells)):
        notes.append(f"{path}: took line {header.line} as the header, despite its numbers.")
    return top, header


def _is_word(cell: str) -> bool:
    """Neither a missing value nor an attempt at a number, such as $5 or 1.5cm."""
    return not is_missing(cell) and not re.match(r"\W*\d", cell)


def _is_title(row: Row, rows: list[Row]) -> bool:
    """Above a table with no header, only a lone phrase is surely not a damaged example."""
    phrase, *others = row.cells
    return (
        not any(others)
        and _is_word(phrase.lstrip("#"))
        and not any(map(is_number, re.split(r"[\t;|,]", phrase)))
        and not any(fold(phrase) in map(fold, other.cells) for other in rows[1:])
    )


def _is_all_digits(row: Row) -> bool:
    return all(cell.isdecimal() for cell in row.cells)


def _is_header(path: Path, row: Row, below: list[Row], layout: Layout) -> bool:
    # A header that is repeated further down is reported there.
    below = [other for other in below if other.cells != row.cells]
    words = {column: fold(cell) for column, cell in enumerate(row.cells) if not is_number(cell)}
    classes = {*map(fold, layout.classes or ())}
    over_numbers = []
    for column, word in words.items():
        under = [cell for other in below for cell in other.cells[column : column + 1] if cell]
        if any(map(is_number, under)):
            over_numbers.append(word)
        elif word and (word in classes or word in map(fold, under)):
            return False

    numbers = [cell for cell in row.cells if is_number(cell)]
    count = [str(i) for i in range(len(numbers))]
    # pandas numbers unnamed columns from 0, and starts again for a label joined on to them.
    counting = bool(numbers) and numbers in (count, [*count[:-1], "0"] if count[2:] else count)
    names = (LABEL_NAMES if counting else SURE_LABEL_NAMES) | {fold(layout.label or "label")}
    if (names - classes) & {*words.values()}:
        return True
    # Numbers may be the names that another file gave the inputs, or stand out above fractions.
    cells, features = [*map(fold, row.cells)], [*map(fold, layout.features or ())]
    known = len(cells) > 1 and sorted(cells) == sorted(features)
    if known and (words or (cells == features and not any(map(_is_all_digits, below)))):
        return True
    distinct = len({*row.cells}) == len(row.cells) > 1
    fractions = all(is_number(cell) and whole(cell) is None for r in below for cell in r.cells)
    stands_out = _is_all_digits(row) and distinct and fractions and len(below) >= 10
    if counting or known or stands_out:
        raise ValueError(
            f"{path}, line {row.line}: {quote(','.join(row.cells))} could be column numbers or "
            "an example; start the file with a header of names, in place of that line or above it"
        )
    return not numbers and any(map(_is_word, over_numbers))
