"""Examples from a table, told apart from its titles, header and footer."""

import functools
import re
import sys
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_high, mode

import numpy as np

from pacjax.io._data.ambiguity import AmbiguousError, check_columns
from pacjax.io._data.layout import (
    LABEL_NAMES,
    SURE_LABEL_NAMES,
    Examples,
    Layout,
    choose_columns,
    column_name,
)
from pacjax.io._data.spare import Collector, spare_names
from pacjax.io._data.text import (
    Numbers,
    Row,
    Text,
    fold,
    is_missing,
    is_number,
    listed,
    shown,
    whole,
)
from pacjax.io._files import check_size

CELLS_PER_BATCH = 4096
_ALL_MISSING = "has no inputs; write NaN in their cells if it is an example, or else delete it"
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum(me)?|gesamt|mean|average|avg|median|count):?")


def read_table(
    path: Path, data: bytes, layout: Layout, labelled: bool, notes: list[str]
) -> Examples:
    if layout.transpose is not None:
        raise ValueError(f"{path} is a table, whose examples have no axes; leave out --transpose")
    text = Text(path, data, notes)
    if not text.ordered and layout.features is None:
        raise AmbiguousError(
            f"{path} has other keys, or another order of them, on some lines, so it does not show "
            "the order of the model's inputs; give it with --features"
        )
    # A value takes two bytes at least, so a run of empty lines does not count against the limit.
    most = min(text.n_lines - 1, text.size // (2 * layout.n_features))
    check_size(path, most, most * layout.n_features)
    header, opening = _split_top(text, layout, notes)
    model = usual_row(text, header, opening)
    names = column_names(text, header, opening, labelled, notes)
    columns = choose_columns(path, names, layout, labelled, notes)

    numbers = Numbers(text.delimiter, gaps=layout.imputed is not None)
    lines, labels = array("q"), []
    last: deque[Row] = deque(maxlen=5)
    features, label = columns.features, columns.label
    # With no label to mark it as an example, a row with no inputs could be a gap or a remark.
    unmarked = layout.imputed is not None and (label is None or not labelled)
    spare = Collector(spare_names(names, {*features, label}, opening))
    rows = text.rows(opening[0].line, notes)
    while batch := list(islice(rows, 1 + CELLS_PER_BATCH // len(model.cells))):
        for row in batch:
            text.check_width(row, model)
            if unmarked and not any(row.cells[column].strip() for column in features):
                raise ValueError(f"{path}, line {row.line} {_ALL_MISSING}")

        def place(index: int, batch: list[Row] = batch) -> str:
            row, feature = divmod(index, len(features))
            return f"{path}, line {batch[row].line}, {column_name(names, features[feature])}"

        numbers.extend(text.numeric([cells[c] for _, cells in batch for c in features]), place)
        lines.extend([row.line for row in batch])
        if label is not None:
            labels += [sys.intern(cells[label]) for _, cells in batch]
        spare.extend(batch)
        last.extend(batch)

    x = numbers.finish().reshape(len(lines), len(features))
    check_footer(path, opening, last, layout.classes or (), np.nan_to_num(x))
    x = layout.filled(x, str(path), notes)
    if unmarked and label is None and (steps := np.diff(lines) > 1).any():
        raise ValueError(f"{path}, line {lines[steps.argmax()] + 1} {_ALL_MISSING}")
    where = "" if label is None else f", {column_name(names, label)}"

    def cells_in(wanted: Sequence[int]) -> Iterator[list[str]]:
        rows = text.rows(opening[0].line)
        return (text.numeric([cells[c].strip() for c in wanted]) for _, cells in rows)

    def place_label(index: int) -> str:
        return f"{path}, line {lines[index]}{where}"

    check = functools.partial(check_columns, path, names, columns, x, cells_in, layout, labelled)
    examples = Examples(x, labels, np.array(lines), place_label, columns.layout, check)
    if label is not None:
        _check_label_column(examples, names[label], labelled, text.delimiter)
    return examples._replace(spare=[*spare.columns().values()])


def usual_row(text: Text, header: Row | None, opening: list[Row]) -> Row:
    """A row as wide as all must be. Only the header may differ, by empty cells at its end."""
    width = mode(len(row.cells) for row in [*opening, header] if row)
    if header and any(header.cells[width:]):
        width = len(header.cells)
    model = next(row for row in [header, *opening] if row and len(row.cells) == width)
    for row in opening:
        text.check_width(row, model)
    return model


def column_names(
    text: Text, header: Row | None, opening: list[Row], labelled: bool, notes: list[str]
) -> dict[int, str]:
    """The heading of each column, by position, leaving out those with nothing in them at all."""
    width = len(opening[0].cells)
    names = dict(enumerate([*(header.cells if header else ()), *[""] * width][:width]))
    blank = {column for column, name in names.items() if not name}
    rows = text.rows(opening[0].line)
    while blank and (row := next(rows, None)):
        blank -= {column for column in blank if "".join(row.cells[column : column + 1]).strip()}
    if not header and not labelled:
        # Were an input's column empty, the label would make up the count and pass for an input.
        end = max(names.keys() - blank)
        blank = {column for column in blank if column > end}
    if blank:
        notes.append(f"{text.path}: skipped empty columns: {listed(c + 1 for c in sorted(blank))}.")
    names = {column: name for column, name in names.items() if column not in blank}
    if header and max(names) >= len(header.cells):
        text.check_width(opening[0], header)
    return names


def check_footer(
    path: Path, opening: list[Row], last: deque[Row], classes: Iterable[str], x: np.ndarray
) -> None:
    """Totals can pass for an example when their caption is in a column that is not read."""
    ordinary = {*map(fold, classes)}
    ordinary |= {fold(cell) for row in opening if row.line < last[0].line for cell in row.cells}
    for row in last:
        for cell in row.cells:
            if _SUMMARY.fullmatch(fold(cell)) and fold(cell) not in ordinary:
                raise ValueError(
                    f"{path}, line {row.line}: {shown(cell)} marks a summary of other rows; "
                    "delete the line, or list the word in --classes if it is a class"
                )
    with np.errstate(all="ignore"):
        summed = np.allclose(x[:-1].sum(axis=0), x[-1], rtol=1e-9, atol=0)
    # A sum of a few small whole numbers can equal the next row by chance.
    if summed and len(x) > 3 and np.count_nonzero(x[:-1]) > 4 and x[-1].any():
        raise ValueError(
            f"{path}, line {last[-1].line} is the sum of the rows above it; delete the line, or "
            "move it up if it is an example"
        )


def _check_label_column(examples: Examples, heading: str, labelled: bool, delimiter: str) -> None:
    """Later rows can show that the header was an example, or the label's column a feature."""
    layout = examples.layout
    for label in dict.fromkeys(examples.labels):
        if heading and fold(label) == fold(heading):
            problem = "is also the heading; rename the column, or add a header if there is none"
        elif labelled or layout.label or not is_number(label):
            continue
        elif whole(label) is None:
            problem = "is no label; name the inputs with --features, or this column with --label"
        elif not heading and layout.n_features == 1 and delimiter in ", ":
            problem = "could be a label or the end of a number; use decimal points, or give --label"
        else:
            continue
        raise ValueError(
            f"{examples.place(examples.labels.index(label))}: {shown(label)} {problem}"
        )


def _split_top(text: Text, layout: Layout, notes: list[str]) -> tuple[Row | None, list[Row]]:
    """The header if there is one, and the opening rows of data.

    A row that might be data stays data, so that a fault in it is reported.
    """
    rows = text.opening()
    if text.headed and rows[1:]:
        return rows[0], rows[1:]
    numbers = [sum(map(is_number, row.cells)) for row in rows]
    if not any(numbers):
        raise ValueError(
            f"{text.path} is empty, or has no rows of numbers near its top; give one example a "
            "line, with commas, semicolons or tabs between its columns"
        )
    usual = median_high(filter(None, numbers))
    first = next(i for i, count in enumerate(numbers) if 2 * count > usual)
    rows[: first + 1] = [uncommented(row, text.delimiter) for row in rows[:first]] + [rows[first]]
    width = mode(len(row.cells) for row in rows[first:])
    filled = max(len(row.filled) for row in rows[first:])

    def fit(index: int) -> int:
        return 0 if any(rows[index].cells[width:]) else min(len(rows[index].filled), filled)

    # The first of the fullest rows, so that a second row of words is reported and not skipped.
    top = max(range(first), key=fit, default=first)
    if top < first and len(rows[top].filled) < min(2, filled):
        top = first
    header = rows[top] if _is_header(text.path, rows[top], rows[top + 1 :], layout) else None
    if header is None:
        top = next(i for i, row in enumerate(rows) if i == first or not _is_title(row, rows[i:]))
    elif any(map(is_number, header.cells)):
        notes.append(f"{text.path}: took line {header.line} as the header, despite its numbers.")
    text.note_titles(rows[:top], notes)
    data = rows[top + (header is not None) :]
    if not data:
        raise ValueError(f"{text.path} has a header but no rows; add the examples")
    return header, data


def uncommented(row: Row, delimiter: str) -> Row:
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
