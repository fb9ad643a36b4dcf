"""Tells a title and a header from the first example, which must never be lost to either."""

import re
from pathlib import Path
from statistics import median_high, mode

from pacjax.io._data.cells import fold, is_missing, is_number, shown, whole
from pacjax.io._data.layout import LABEL_NAMES, SURE_LABEL_NAMES, Layout
from pacjax.io._data.text import Row, Text


def split_top(text: Text, layout: Layout, notes: list[str]) -> tuple[Row | None, list[Row]]:
    """The header if there is one, and the opening rows of data.

    A row that might be data stays data, so that a fault in it is reported.
    """
    rows = text.opening()
    numbers = [sum(map(is_number, row.cells)) for row in rows]
    if not any(numbers):
        raise ValueError(
            f"{text.path} is empty, or has no rows of numbers near its top; give one example a "
            "line, with commas, semicolons or tabs between its columns"
        )
    usual = median_high(filter(None, numbers))
    first = next(i for i, count in enumerate(numbers) if 2 * count > usual)
    rows[: first + 1] = [_uncommented(row, text.delimiter) for row in rows[:first]] + [rows[first]]
    width = mode(len(row.cells) for row in rows[first:])
    filled = max(len(_filled(row)) for row in rows[first:])

    def fit(index: int) -> int:
        return 0 if any(rows[index].cells[width:]) else min(len(_filled(rows[index])), filled)

    # The first of the fullest rows, so that a second row of words is reported and not skipped.
    top = max(range(first), key=fit, default=first)
    if top < first and len(_filled(rows[top])) < min(2, filled):
        top = first
    header = rows[top] if _is_header(text.path, rows[top], rows[top + 1 :], layout) else None
    if header is None:
        top = next(i for i, row in enumerate(rows) if i == first or not _is_title(row, rows[i:]))
    elif any(map(is_number, header.cells)):
        notes.append(f"{text.path}: took line {header.line} as the header, despite its numbers.")
    note_titles(text, rows[:top], notes)
    data = rows[top + (header is not None) :]
    if not data:
        raise ValueError(f"{text.path} has a header but no rows; add the examples")
    return header, data


def note_titles(text: Text, titles: list[Row], notes: list[str]) -> None:
    for row in titles:
        title = shown(text.delimiter.join(_filled(row)))
        notes.append(f"{text.path}: skipped line {row.line} as a title, {title}.")


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _uncommented(row: Row, delimiter: str) -> Row:
    """numpy.savetxt starts its header with a hash and a space."""
    first, *rest = row.cells
    if delimiter == " " and first == "#" and rest:
        return Row(row.line, rest)
    return Row(row.line, [first.removeprefix("# "), *rest])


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
            f"{path}, line {row.line}: {shown(','.join(row.cells))} could be column numbers or "
            "an example; start the file with a header of names, in place of that line or above it"
        )
    return not numbers and any(map(_is_word, over_numbers))
