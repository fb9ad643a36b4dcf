"""What the text of a cell means: a name, a number, or a mark for a missing value."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable

import numpy as np

_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?")
_MISSING = re.compile(r"[-?.\u2013\u2014]*|n/?a|<na>|[-+]?(nan|inf(inity)?)|null|none|missing|#.+")
_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}\s*")


def fold(name: str) -> str:
    """Names are the same whatever their case, their spacing and the encoding of their accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(fold(cell)) is not None


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("\u2212", "-")


def whole(cell: str) -> int | None:
    """The whole number that the cell spells, as in 3, 3.0 or 3,0."""
    if not is_number(cell):
        return None
    value = float(_plain(cell))
    return int(value) if value.is_integer() else None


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

    def __init__(self, delimiter: str) -> None:
        self._values = array("d")
        self._first: dict[str, str] = {}
        # Marks that cannot be separating thousands. Software that writes a thousand as 1.000
        # puts semicolons or tabs between columns.
        self._decimal = set() if delimiter in ";\t" else {"."}

    def extend(self, cells: list[str], place: Callable[[int], str]) -> None:
        """Add cells, where `place` names the file, line and column of one from its index."""
        values = _floats(cells)
        if values is None:
            index = next(i for i, cell in enumerate(cells) if _floats([cell]) is None)
            raise ValueError(f"{place(index)}: {_complaint(cells[index])}")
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


def _complaint(cell: str) -> str:
    if not cell.strip():
        return "the cell is empty; fill in the number that the model is given"
    if is_missing(cell) or is_number(cell):
        return f"{shown(cell)} is not a finite number; write the number that the model is given"
    return (
        f"{shown(cell)} is not a number; write it in digits with no unit or thousands separator, "
        "give --label if it is a label, or delete the line if it is not an example"
    )
