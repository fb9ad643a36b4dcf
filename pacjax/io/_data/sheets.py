"""Labels alone, from a sheet that someone has filled in."""

import re
from pathlib import Path

from pacjax.io._data.cells import fold, is_number, shown, whole
from pacjax.io._data.headers import note_titles
from pacjax.io._data.text import Text, check_width

# A column of the sheet that is written for labelling. It rises with the row numbers.
POOL_LINE = "line in the pool"


def read_filled_labels(
    path: Path, data: bytes, notes: list[str]
) -> tuple[dict[int, int], list[str]]:
    """The line of each number in the column `row`, and the labels in the same order."""
    text = Text(path, data)
    opening = text.opening()
    for top, header in enumerate(opening):
        names = [*map(fold, header.cells)]
        if names.count("row") == names.count("label") == 1:
            note_titles(text, opening[:top], notes)
            break
    else:
        raise ValueError(
            f"{path} has no header with one column 'row' and one column 'label'; "
            "restore the header that the file was written with"
        )
    row_column, label_column = names.index("row"), names.index("label")
    for row in opening[:top]:
        if any(map(is_number, row.cells[row_column : row_column + 1])):
            raise ValueError(f"{path}, line {row.line} is above the header; move the header up")
    lines: dict[int, int] = {}
    places: dict[int, int] = {}
    labels = []
    for row in text.rows(header.line + 1, notes):
        check_width(path, row, header)
        cell = row.cells[row_column].strip()
        # Row 1.000 may be the thousandth.
        number = None if re.search(r"[.,]\d{3}$", cell) else whole(cell)
        if number is None or not 0 <= number < 2**53:
            raise ValueError(
                f"{path}, line {row.line}: the row {shown(cell)} is not a whole number in plain "
                "digits; restore the number that the file was written with"
            )
        if lines.setdefault(number, row.line) != row.line:
            raise ValueError(
                f"{path}, line {row.line}: row {number} is also on line {lines[number]}; "
                "keep one of the two"
            )
        labels.append(row.cells[label_column])
        if POOL_LINE in names and (place := whole(row.cells[names.index(POOL_LINE)].strip())):
            places[number] = place
    if (in_order := [places[number] for number in sorted(places)]) != sorted(in_order):
        raise ValueError(
            f"{path}: the columns 'row' and '{POOL_LINE}' no longer match, as if only some columns "
            "were sorted; put each label back beside its own row"
        )
    if not labels:
        raise ValueError(f"{path} has a header but no rows; restore the rows and label them")
    return lines, labels
