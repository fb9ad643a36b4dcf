"""Parquet, Excel and JSON Lines, rewritten as CSV so that one set of rules reads every table.

Nothing is lost on the way: a float is written in digits that give it back exactly. Each row takes
one line, so a message's line is the workbook's row, the JSON's line or the Parquet file's row.
"""

import csv
import io
import itertools
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pacjax._extras import optional
from pacjax.io._files import ZIP, RefusedError, check_size, check_unpacked, encoding_of, zip_of

# It is a missing value to the reader, so it is refused only in a column that is used.
_NESTED = "#nested values"
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{]|\[[-\d.,eE+ ]+\]\s*\n)')
_NOT_DATA = re.compile(
    r"read ?me|notes?|about|info|instructions|description|legend|metadata|(data )?dictionary", re.I
)
_CELLS_PER_BATCH = 2**16


class Converted(NamedTuple):
    """A table as CSV in UTF-8.

    Attributes:
        headed: It starts with a header, on line 0.
        ordered: The file gave its columns one order, as JSON need not.
    """

    data: bytes
    headed: bool
    ordered: bool = True


def converted(path: Path, data: bytes, notes: list[str]) -> Converted | None:
    """None for a text table."""
    if data.startswith(b"PAR1"):
        return Converted(_as_csv(path, _parquet_rows(path, data)), headed=True)
    if data.startswith(ZIP):
        return Converted(_workbook(path, data, notes), headed=False)
    # Without its zero bytes and its mark, the start of UTF-16 reads as ASCII too.
    if _JSON.match(data[:4096].replace(b"\0", b"").decode("ascii", "ignore")):
        return _json_lines(path, data)
    return None


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bytes):
        # Some programs store text so. Of an image, the start is enough to fill the cell.
        value = value[:256].decode(errors="backslashreplace")
    if isinstance(value, str):
        return value if value.isprintable() else re.sub(r"[\0\r\n]+", " ", value)
    return "" if value is None else _NESTED if isinstance(value, list | dict) else str(value)


def _as_csv(path: Path, rows: Iterable[Iterable[Any]]) -> bytes:
    written = io.BytesIO()
    text = io.TextIOWrapper(written, "utf_8", "backslashreplace", newline="")
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_cell, row))
        check_unpacked(path, written.tell())
    text.flush()
    return written.getvalue()


@contextmanager
def _explaining_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, MemoryError):
        raise
    except Exception as error:  # each library raises many types, from its parsers and its codecs
        raise ValueError(
            f"{path} is a damaged or unfinished {kind} ({str(error).strip():.80}); copy it or "
            "save it again"
        ) from None


def _parquet_rows(path: Path, data: bytes) -> Iterator[Iterable[Any]]:
    arrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")
    with _explaining_damage(path, "Parquet file"):
        file = parquet.ParquetFile(arrow.BufferReader(data), page_checksum_verification=True)
        groups = [*map(file.metadata.row_group, range(file.num_row_groups))]
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        check_size(path, max(file.metadata.num_rows, 1), sum(c.num_values for c in chunks))
        check_unpacked(path, sum(c.total_uncompressed_size for c in chunks))

        # A page holds a repeated string once, but a batch holds every copy. So batches are counted
        # as they come, and are short if a string could be long.
        strings = [c.total_uncompressed_size for c in chunks if "ARRAY" in c.physical_type]
        batches, size = [], 0
        for batch in file.iter_batches(min(max(2**29 // max([1, *strings]), 16), 2**16)):
            check_unpacked(path, size := size + batch.nbytes)
            batches.append(batch)
        table = arrow.Table.from_batches(batches, file.schema_arrow).combine_chunks()

        # pandas stores its index last. It goes first, as in pandas' CSV, where it is no label.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        pairs = zip(table.column_names, table.columns, strict=True)
        leaves = [
            leaf
            for name, column in sorted(pairs, key=lambda pair: pair[0] not in index)
            for leaf in _leaves(re.sub(r"^__index_level_\d+__$", "", name), column)
        ]
        yield [name for name, _ in leaves]
        step = 1 + _CELLS_PER_BATCH // max(len(leaves), 1)
        for start in range(0, len(table), step):
            parts = (column.slice(start, step).to_pylist() for _, column in leaves)
            yield from zip(*parts, strict=True)


def _leaves(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """A struct `p` has the columns `p_cat` and so on, and lists of one length have `p_0`, `p_1`."""
    arrow, compute = optional("pyarrow"), optional("pyarrow.compute")
    kind, types = column.type, arrow.types
    if types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _leaves(f"{name}_{field.name}", part)
    elif types.is_nested(kind):
        is_flat = not types.is_map(kind) and not types.is_nested(kind.value_type)
        lengths = compute.list_value_length(column).drop_null().unique() if is_flat else []
        if len(lengths) == 1:
            for i in range(lengths[0].as_py()):
                yield from _leaves(f"{name}_{i}", compute.list_element(column, i))
        else:
            yield name, arrow.repeat(_NESTED, len(column))
    elif types.is_duration(kind):
        yield name, arrow.repeat("#duration", len(column))
    else:
        # Python's own dates have no nanoseconds.
        yield name, column.cast("string") if types.is_temporal(kind) else column


def _workbook(path: Path, data: bytes, notes: list[str]) -> bytes:
    """The one visible sheet that is not empty, or by its name only a commentary."""
    archive = zip_of(path, data)
    if "xl/workbook.xml" not in archive.namelist():
        raise ValueError(f"{path} is a workbook or document, but not .xlsx; save it as that or CSV")
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    if {m.compress_type for m in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError(f"{path} has an unusual compression; save it again from a spreadsheet")
    load = optional("openpyxl").load_workbook
    with _explaining_damage(path, "workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and the like, which it would lose on saving
        written, computed = (
            load(io.BytesIO(data), read_only=True, data_only=only, keep_links=False)
            for only in (False, True)
        )
        # A program that cannot calculate may store 0 for each formula, and ask for this.
        stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
        with closing(written), closing(computed):
            sheets = {
                sheet.title: _sheet_rows(path, sheet, computed[sheet.title], stale)
                for sheet in written.worksheets
                if sheet.sheet_state == "visible"
            }
            # Up to its first row that has anything in it.
            starts = {title: _through_first(rows) for title, rows in sheets.items()}
            filled = [title for title, start in starts.items() if start]
            filled = [title for title in filled if not _NOT_DATA.fullmatch(title)] or filled
            if len(filled) != 1:
                raise RefusedError(
                    f"{path} has data on {len(filled)} visible sheets among "
                    f"{', '.join(map(repr, written.sheetnames))}; keep one, and hide or delete the "
                    "others"
                )
            if len(written.sheetnames) > 1:
                notes.append(f"{path}: took the sheet {filled[0]!r}, of {len(written.sheetnames)}.")
            return _padded(path, itertools.chain(starts[filled[0]], sheets[filled[0]]))


def _through_first(rows: Iterator[list[Any]]) -> list[list[Any]]:
    return next(([*[[]] * n, row] for n, row in enumerate(rows) if row), [])


def _sheet_rows(path: Path, written: Any, computed: Any, stale: bool) -> Iterator[list[Any]]:
    """Each row's values, up to its last. A formula's is the one that the spreadsheet stored."""
    # Some programs state a smaller size than the sheet has, and rows would be dropped.
    written.reset_dimensions()
    computed.reset_dimensions()
    # This second reading only goes as far as the last formula.
    results = enumerate(computed.iter_rows())
    for number, cells in enumerate(written.iter_rows()):
        values = [cell.value for cell in cells]
        if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
            stored = next(row for n, row in results if n == number)
            for i in formulas:
                values[i] = stored[i].value
                if (values[i] is None and stored[i].data_type != "str") or (
                    stale and not values[i]
                ):
                    raise RefusedError(
                        f"{path}, cell {cells[i].coordinate} of {written.title!r} has a formula "
                        "that was never calculated; open the workbook in a spreadsheet and save it"
                    )
        while values and values[-1] is None:
            values.pop()
        yield values


def _padded(path: Path, rows: Iterable[list[Any]]) -> bytes:
    """As CSV, in which every row that is not empty is as wide as the widest."""
    widths: list[int] = []

    def measured() -> Iterator[list[Any]]:
        for row in rows:
            widths.append(len(row))
            yield row

    lines = _as_csv(path, measured()).split(b"\n")
    while not widths[-1]:
        widths.pop()
    width = max(widths)
    check_size(path, len(widths), len(widths) * width)
    pairs = zip(lines, widths, strict=False)
    return b"".join(line + b"," * (own and width - own) + b"\n" for line, own in pairs)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RefusedError(f"has the key {key!r:.60} twice; keep one")
    return found


def _records(path: Path, data: bytes, encoding: str) -> Iterator[dict[str, Any] | None]:
    """The object on each line, or None if the line is blank."""
    decode = json.JSONDecoder(object_pairs_hook=_once_each).decode
    remedy = "write one object a line, as pandas' to_json(orient='records', lines=True) does"
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), 1):
        if line.lstrip().startswith("["):
            raise ValueError(f"{path}, line {number} starts a JSON array, not an object; {remedy}")
        try:
            record = decode(line) if line.strip() else None
        except RefusedError as error:
            raise ValueError(f"{path}, line {number} {error}") from None
        except (ValueError, RecursionError):
            raise ValueError(f"{path}, line {number} is not complete JSON; {remedy}") from None
        if line.strip() and not isinstance(record, dict):
            raise ValueError(f"{path}, line {number} is JSON, but not an object; {remedy}")
        # That is a whole table by columns, and its row numbers would pass for classes.
        is_alone = number == 1 and b"\n" not in data.strip(b"\r\n \0")
        if is_alone and record and all(isinstance(v, list | dict) for v in record.values()):
            raise ValueError(f"{path} is one JSON object of columns; {remedy}")
        yield record


def _flat(value: Any, depth: int = 4) -> dict[tuple[str, ...], Any]:
    """The values in an object or a list, by the keys that lead to each. Nulls are left out."""
    if isinstance(value, dict) and depth:
        parts = ((key, _flat(item, depth - 1)) for key, item in value.items())
        return {(key, *rest): leaf for key, part in parts for rest, leaf in part.items()}
    # Lists of lists stay whole: flattening an image could scramble its axes.
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return {(str(i),): item for i, item in enumerate(value)}
    return {} if value is None else {(): value}


def _json_lines(path: Path, data: bytes) -> Converted:
    """Read twice: for the columns, and then for the rows. A key that is left out is a null."""
    encoding, n_rows = encoding_of(data), 0
    check_size(path, data.count(b"\n"), 0)
    fullest: dict[str, Any] = {}
    orders: set[tuple[str, ...]] = set()
    under: dict[str, dict[tuple[str, ...], None]] = {}
    try:
        for record in _records(path, data, encoding):
            n_rows += record is not None
            fullest = max(fullest, record or {}, key=len)
            orders.add(tuple(record or ()))
            for key, value in (record or {}).items():
                under.setdefault(key, {}).update(dict.fromkeys(_flat(value)))
    except UnicodeError:
        raise ValueError(f"{path} starts as JSON, but is not text; save it in UTF-8") from None
    # In the order of the first line that has the most keys, since others cannot show it.
    columns = [(key, *rest) for key in {**fullest, **under} for rest in under[key] or [()]]
    check_size(path, n_rows, n_rows * len(columns))
    rows = (
        () if record is None else map(_flat(record, 5).get, columns)
        for record in _records(path, data, encoding)
    )
    places = {key: place for place, key in enumerate(fullest)}
    ordered = len(fullest) == len(under) and all(
        [*order] == sorted(order, key=places.__getitem__) for order in orders
    )
    table = _as_csv(path, itertools.chain([map("_".join, columns)], rows))
    return Converted(table, headed=True, ordered=ordered)
