"""What a cell means: a name, a number or a missing value."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d{1,9})?")
_MISSING = re.compile(r"[-?.\u2013\u2014]*|n/?a|<na>|[-+]?(nan|inf(inity)?)|null|none|missing|#.+")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


def as_text(value: object) -> str:
    """A typed value as a cell. A float is written in digits that give it back exactly."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bytes):
        # Some programs store text so. Of an image, the start is enough to fill the cell.
        value = value[:256].decode(errors="backslashreplace")
    return "" if value is None else str(value)


def as_one_line(value: object) -> str:
    """JSON can also spell half of a character, which Arrow does not take."""
    if (text := as_text(value)).isprintable():
        return text
    return re.sub(r"[\0\r\n]+", " ", text).encode(errors="backslashreplace").decode()


def fold(name: str) -> str:
    """Names are the same whatever their case, their spacing and the encoding of their accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(fold(cell)) is not None


def as_decimal(cell: str) -> Decimal:
    """A cell that `is_number`. It is exact, since long codes that differ can round to one float."""
    return Decimal(cell.strip().replace(",", ".").replace("\u2212", "-"))


def whole(cell: str) -> int | None:
    """The whole number that the cell spells, as in 3, 3.0 or 3,0."""
    if not (is_number(cell) and float(value := as_decimal(cell)).is_integer()):
        return None
    return int(value) if value == value.to_integral_value() else None


def quote(cell: str) -> str:
    cell = cell.strip()
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listing(items: Iterable[object]) -> str:
    """The first few items, for a message."""
    texts = [quote(item) if isinstance(item, str) else str(item) for item in items]
    return ", ".join(texts[:8]) + (f" and {len(texts) - 8:,} more" if len(texts) > 8 else "")
