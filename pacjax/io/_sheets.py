"""The sheet on which a person labels some rows of a pool: writing it, and reading it back."""

import csv
import io
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax.io._data.datasets import Dataset, Layout, class_indices
from pacjax.io._data.predictions import PredictionFile
from pacjax.io._data.text import Text, fold, is_number, shown, whole
from pacjax.io._files import NPY, is_npz, read_bytes, unpacked

SHEET = "labels.csv"
# Two of its columns. The first rises with the row numbers, and the second is the same in every row.
POOL_LINE, _PLAN = "line in the pool", "plan code"
_MOST_INPUTS_SHOWN = 100


def _as_text(cell: str) -> str:
    """On one line, and never what a spreadsheet would run as a formula."""
    cell = " ".join(cell.split())
    return "'" * cell.startswith(("=", "+", "-", "@")) + cell


def blank_sheet(
    rows: np.ndarray, pool: Dataset | PredictionFile | None, code: str | None = None
) -> bytes:
    """It shows nothing that a model said, nor why a row was drawn, so as not to sway a label."""
    columns: dict[str, list] = {"row": (rows + 1).tolist(), "label": [""] * len(rows)}
    if pool is not None:
        columns[POOL_LINE] = pool.lines[rows].tolist()
    # With a word in front, no name is taken for a formula or for another column.
    if isinstance(pool, PredictionFile):
        for name, ids in pool.ids.items():
            columns[_as_text(f"pool {name}")] = [_as_text(ids[row]) for row in rows]
    elif pool is not None and pool.x.shape[1] <= _MOST_INPUTS_SHOWN:
        names = pool.layout.features or range(1, pool.x.shape[1] + 1)
        columns |= {
            f"input {name}": x.tolist() for name, x in zip(names, pool.x[rows].T, strict=True)
        }
    if code is not None:
        columns[_PLAN] = [code] * len(rows)
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode("utf-8-sig")


def in_order(path: Path, found: np.ndarray, drawn: np.ndarray, whose: str) -> np.ndarray:
    """What sorts a sheet's rows, which count from 1, into those drawn, which count from 0."""
    if len(extra := np.setdiff1d(found, drawn + 1)):
        raise ValueError(
            f"{path} has row {extra[0]}, which this {whose} did not draw; use the sheet that was "
            "written with it"
        )
    if len(missing := np.setdiff1d(drawn + 1, found)):
        raise ValueError(
            f"{path} lacks {len(missing)} of the rows drawn, such as row {missing[0]}; label them "
            "all, since leaving out the hard ones would void the bound"
        )
    return found.argsort()


def read_labels(
    path: str | PathLike[str], layout: Layout
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Read the columns `row` and `label` of a table that a person has filled in.

    Class names must be in the layout: among a few typed labels, a slip could pass for a class.

    Returns:
        The row numbers and their class indices, both in the file's order, and the notes.
    """
    notes: list[str] = []
    rows, labels, place = typed_labels(Path(path), notes)
    y, _ = class_indices(Path(path), labels, place, layout, notes, may_sort=False)
    return rows, y, tuple(notes)


def typed_labels(
    path: Path, notes: list[str], code: str | None = None
) -> tuple[np.ndarray, list[str], Callable[[int], str]]:
    """A sheet's row numbers, its labels as they were typed, and the place of each in words.

    If the sheet still has the column for it, each row must bear the plan's `code`.
    """
    data = unpacked(path, read_bytes(path, packed=True))
    if data.startswith(NPY) or is_npz(path, data):
        raise ValueError(f"{path} holds arrays; save the labels as CSV")
    text = Text(path, data, notes, lambda cells: {"row", "label"} <= {*map(fold, cells)})
    opening = text.opening()
    for top, header in enumerate(opening):
        names = [*map(fold, header.cells)]
        if names.count("row") == names.count("label") == 1:
            text.note_titles(opening[:top], notes)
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
        text.check_width(row, header)
        if code and _PLAN in names and fold(row.cells[names.index(_PLAN)]) not in (code, ""):
            raise ValueError(
                f"{path}, line {row.line} is from another plan, since its {_PLAN} is not {code}; "
                "use the sheet that was written with this plan, or give --plan"
            )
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
        if POOL_LINE in names and (line := whole(row.cells[names.index(POOL_LINE)].strip())):
            places[number] = line
    if (in_order := [places[number] for number in sorted(places)]) != sorted(in_order):
        raise ValueError(
            f"{path}: the columns 'row' and '{POOL_LINE}' no longer match, as if only some columns "
            "were sorted; put each label back beside its own row"
        )
    if not labels:
        raise ValueError(f"{path} has a header but no rows; restore the rows and label them")

    def place(index: int) -> str:
        return f"{path}, line {[*lines.values()][index]}"

    return np.array([*lines], np.int64), labels, place
