"""The sheet on which a person labels some rows of a pool: writing it, and reading it back."""

import csv
import functools
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Context, Decimal, localcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacjax._escaping import as_cell
from pacjax.certificates.internal import Class
from pacjax.io._data.datasets import Dataset
from pacjax.io._data.formats import read_table
from pacjax.io._data.headers import header_by_name
from pacjax.io._data.predictions import PredictionFile
from pacjax.io._data.table import Table
from pacjax.io._data.text import as_decimal, fold, is_number, quote, whole
from pacjax.io._files import NPY, is_npz, read_contents

SHEET = "labels.csv"
# Two of its columns. The first rises with the row numbers, and the second is the same in every row.
POOL_LINE, _PLAN = "line in the pool", "plan code"
_MOST_INPUTS_SHOWN = 100

# By heading, the ids or the inputs that a sheet shows of the rows drawn.
Shown = dict[str, list[str]]


def shown_of(rows: np.ndarray, pool: Dataset | PredictionFile | None) -> Shown:
    """Nothing that a model said, nor why a row was drawn, so as not to sway a label."""
    # With a word in front, no heading is taken for another column's.
    if isinstance(pool, PredictionFile):
        return {
            _one_line(f"pool {name}"): [_one_line(ids[row]) for row in rows]
            for name, ids in pool.ids.items()
        }
    if pool is None or pool.x.shape[1] > _MOST_INPUTS_SHOWN:
        return {}
    names = pool.layout.features or range(1, pool.x.shape[1] + 1)
    pairs = zip(names, pool.x[rows].T.tolist(), strict=True)
    return {_one_line(f"input {name}"): [*map(repr, values)] for name, values in pairs}


def _one_line(text: str) -> str:
    return as_cell(" ".join(text.split()))


def _as_csv(columns: Mapping[str, Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode("utf-8-sig")


def blank_sheet(
    rows: np.ndarray, pool: Dataset | PredictionFile | None, code: str | None = None
) -> bytes:
    columns: dict[str, list] = {"row": (rows + 1).tolist(), "label": [""] * len(rows)}
    if (np.diff(rows) < 0).any():  # so that a sheet which was sorted can be put back
        columns["turn"] = [*range(1, len(rows) + 1)]
    if pool is not None:
        columns[POOL_LINE] = pool.lines[rows].tolist()
    columns |= shown_of(rows, pool)
    if code is not None:
        columns[_PLAN] = [code] * len(rows)
    return _as_csv(columns)


def _cell(label: Class) -> str:
    return as_cell(label) if isinstance(label, str) else str(label)


def bare_sheet(rows: np.ndarray, labels: Sequence[Class]) -> bytes:
    """One that is filled in, with nothing but what a claim rests on."""
    cells = [*map(_cell, labels), *[""] * (len(rows) - len(labels))]
    return _as_csv({"row": (rows + 1).tolist(), "label": cells})


class Sheet(NamedTuple):
    """The labels as they were typed, in the order of the rows drawn, and the place of each.

    `numbers` reads them as numbers, with NaN for a blank.
    """

    labels: list[str]
    place: Callable[[int], str]
    numbers: Callable[[], np.ndarray]


def _is_still(cell: str, written: str) -> bool:
    """A spreadsheet drops an apostrophe or leading zeros, and saves a number as it shows it."""
    cell, written = (fold(text).replace("'", "") for text in (cell, written))
    if not (is_number(cell) and is_number(written)):
        return cell in ("", written)
    with localcontext(Context(traps=[])):  # an id such as 12e3456789 overflows
        ours, theirs = as_decimal(written), as_decimal(cell)
        _, digits, exponent = theirs.as_tuple()
        # It keeps fifteen digits of a longer whole number, and makes the others 0.
        lost = 0 if any(digits[15:]) else len(digits[15:])
        last_digit = Decimal(10) ** int(exponent)
        return abs(ours - theirs) <= (last_digit * 10**lost if lost else last_digit / 2)


def read_sheet(
    path: Path, drawn: np.ndarray, shown: Shown, notes: list[str], code: str | None = None
) -> Sheet:
    """Read the columns `row` and `label` of a table that a person has filled in.

    Args:
        path: The sheet.
        drawn: The rows that it must have, from 0.
        shown: What it showed of them. Those columns that it still has must be beside their rows.
        notes: Gains a sentence for each decision.
        code: The plan's, which each row must bear if the sheet still has the column for it.
    """
    table = _read_columns(path, notes)

    def cells(heading: str) -> list[str]:
        at = [column for column, name in table.names.items() if fold(name) == fold(heading)]
        return table.texts(at[0]) if at else []

    found = _places(table, cells("row"))
    for row, cell in enumerate(cells(_PLAN) if code else ()):
        if fold(cell) not in (code, ""):
            raise ValueError(
                f"{table.place(None, row)} is from another plan, since its {_PLAN} is not {code}; "
                "use the sheet that was written with this plan, or give --plan"
            )
    wanted = (drawn + 1).tolist()
    if extra := found.keys() - {*wanted}:
        raise ValueError(
            f"{path} has row {min(extra)}, which this plan did not draw; use the sheet that was "
            "written with it"
        )
    if missing := {*wanted} - found.keys():
        raise ValueError(
            f"{path} lacks {len(missing)} of the rows drawn, such as row {min(missing)}; label "
            "them all, since leaving out the hard ones would void the bound"
        )
    rows = [found[number] for number in wanted]

    def column(heading: str) -> list[str]:
        own = cells(heading)
        return [own[row] for row in rows if own]

    apart = "as if only some columns were sorted; put each label back beside its own row"
    by_row = (line for _, line in sorted(zip(wanted, column(POOL_LINE), strict=False)))
    if (lines := [line for line in map(whole, by_row) if line]) != sorted(lines):
        raise ValueError(f"{path}: the columns 'row' and '{POOL_LINE}' no longer match, {apart}")
    for heading, written in shown.items():
        for row, number, cell, own in zip(rows, wanted, column(heading), written, strict=False):
            if not _is_still(cell, own):
                raise ValueError(
                    f"{table.place(None, row)}: the {heading} of row {number} is {quote(own)}, "
                    f"but the sheet has {quote(cell)}, {apart}, or delete that column if a "
                    "spreadsheet has only rewritten it"
                )
    at = [column for column, name in table.names.items() if fold(name) == "label"]
    return Sheet(
        column("label"),
        lambda index: table.place(None, rows[index]),
        lambda: table.numbers(at, "the true value", gaps=True)[rows, 0],
    )


def _read_columns(path: Path, notes: list[str]) -> Table:
    def known(cells: Iterable[str]) -> int:
        names = [*map(fold, cells)]
        return names.count("row") == names.count("label") == 1

    data, _ = read_contents(path)
    if isinstance(data, bytes) and (data.startswith(NPY) or is_npz(path, data)):
        raise ValueError(f"{path} holds arrays; save the labels as CSV")
    find = functools.partial(header_by_name, path, known, counter="row")
    table = read_table(path, data, find, known, notes)
    if not known(table.names.values()):
        raise ValueError(
            f"{path} has no header with one column 'row' and one column 'label'; "
            "restore the header that the file was written with"
        )
    return table


def _places(table: Table, cells: list[str]) -> dict[int, int]:
    """Where each number stands in the column `row`."""
    found: dict[int, int] = {}
    for row, cell in enumerate(cells):
        # Row 1.000 may be the thousandth.
        number = None if re.search(r"[.,]\d{3}$", cell) else whole(cell)
        if number is None:
            raise ValueError(
                f"{table.place(None, row)}: the row {quote(cell)} is not a whole number in plain "
                "digits; restore the number that the file was written with"
            )
        if found.setdefault(number, row) != row:
            raise ValueError(
                f"{table.place(None, row)}: row {number} is also on line "
                f"{table.lines[found[number]]}; keep one of the two"
            )
    return found
