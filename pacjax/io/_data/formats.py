"""A file of any format as one `Table`. Its contents show which format it is."""

import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pacjax._extras import optional
from pacjax.io._data.delimited import Known, split_text
from pacjax.io._data.headers import FindHeader, table_below
from pacjax.io._data.table import Table, gather
from pacjax.io._data.text import Row, as_one_line, quote
from pacjax.io._files import (
    PARQUET,
    ZIP,
    Contents,
    RefusedError,
    check_compression,
    check_size,
    check_unpacked,
    encoding_of,
    explaining_damage,
    zip_of,
)

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{]|\[[-\d.,eE+ ]+\]\s*\n)')
_NOT_DATA = re.compile(
    r"read ?me|notes?|about|info|instructions|description|legend|metadata|(data )?dictionary", re.I
)
_NESTED = "holds nested values; save one number or one name in each cell"
# Stands for the value of a key that a JSON object has twice.
_REPEATED = object()


def read_table(
    path: Path, data: Contents, find: FindHeader, known: Known, notes: list[str], n_inputs: int = 1
) -> Table:
    """Read text, a workbook, JSON Lines, or one or more Parquet files.

    Args:
        path: The file or the folder.
        data: What it holds.
        find: Finds the header, where the format does not name the columns itself.
        known: Counts the expected headings in a row of text, which can show its delimiter.
        notes: Gains a sentence for each decision.
        n_inputs: How many numbers a row must have, so that too many rows are refused unread.
    """
    if not isinstance(data, bytes):
        notes.append(
            f"{path}: joined its Parquet parts ({len(data):,}) in the order of their names."
        )
        return _read_parquet(path, data)
    if data.startswith(PARQUET):
        return _read_parquet(path, {"": data})
    if data.startswith(ZIP):
        return table_below(path, _workbook_rows(path, data, notes), None, find, notes)
    n_rows = max(data.count(b"\n"), data.count(b"\r")) - 1
    check_size(path, n_rows, 0)
    # Without its zero bytes and its mark, the start of UTF-16 reads as ASCII too.
    if _JSON.match(data[:4096].replace(b"\0", b"").decode("ascii", "ignore")):
        return _read_json_lines(path, data)
    # A value takes two bytes at least, so a run of empty lines does not count against the limit.
    n_rows = min(n_rows, len(data) // (2 * n_inputs))
    check_size(path, n_rows, n_rows * n_inputs)
    with split_text(path, data, known, notes) as (delimiter, rows):
        return table_below(path, rows, delimiter, find, notes)


def _read_parquet(path: Path, parts: Mapping[str, bytes]) -> Table:
    """The rows of the parts, which are given by their paths in the folder."""
    files, tables, size = {}, [], 0
    for name, data in parts.items():
        with explaining_damage(path / name, "Parquet file"):
            files[name] = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    with explaining_damage(path, "Parquet file"):
        batch_size = _batch_size(path, [*files.values()])
    for name, file in files.items():
        with explaining_damage(path / name, "Parquet file"):
            batches = []
            for batch in file.iter_batches(batch_size, use_threads=False):
                check_unpacked(path, size := size + batch.nbytes)
                batch.validate(full=True)
                batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
        # Spark and pandas move a column into the folders' names, as in label=cat/part-0.parquet.
        for key, value in re.findall(r"([^/=]+)=([^/]*)/", name):
            cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            if unquote(key) not in table.column_names:
                table = table.append_column(unquote(key), pa.repeat(cell, len(table)))
        tables.append(table)
    try:
        if len({frozenset(table.column_names) for table in tables}) > 1:
            raise pa.ArrowInvalid("their names differ")
        joined = pa.concat_tables(tables, promote_options="permissive") if tables[1:] else table
    except pa.ArrowException as error:
        raise ValueError(
            f"{path} has parts with different columns ({error!s:.80}); keep one table in it"
        ) from None

    # pandas stores its index last. It goes first, as in pandas' CSV, where it is no label.
    with explaining_damage(path, "Parquet file"):
        index = (joined.schema.pandas_metadata or {}).get("index_columns", [])
        pairs = zip(joined.column_names, joined.columns, strict=True)
        leaves = [
            leaf
            for name, column in sorted(pairs, key=lambda pair: pair[0] not in index)
            for leaf in _leaves(re.sub(r"^__index_level_\d+__$", "", name), column.combine_chunks())
        ]
    names = {c: as_one_line(name).strip() for c, (name, _) in enumerate(leaves)}
    faults = {
        column: f"{path}, column {quote(name)} {_NESTED}"
        for column, (name, array) in enumerate(leaves)
        if array is None
    }
    return Table(path, names, np.arange(1, len(joined) + 1), lambda c: leaves[c][1], faults)


def _batch_size(path: Path, files: list[pq.ParquetFile]) -> int:
    """How many rows to unpack at a time, once the sizes that the files state are found to fit."""
    chunks, size = list[pq.ColumnChunkMetaData](), 0
    for file in files:
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            chunks += map(group.column, range(group.num_columns))
        widths = (kind.bit_width for kind in file.schema_arrow.types if pa.types.is_primitive(kind))
        size += file.metadata.num_rows * sum(widths) // 8
    n_rows = sum(file.metadata.num_rows for file in files)
    check_size(path, max(n_rows, 1), sum(chunk.num_values for chunk in chunks))
    check_unpacked(path, max(size, sum(chunk.total_uncompressed_size for chunk in chunks)))
    # A page holds a repeated string once, but a batch holds every copy. So batches are counted as
    # they come, and are short if a string could be long.
    strings = [c.total_uncompressed_size for c in chunks if "ARRAY" in c.physical_type]
    return min(max(2**29 // max([1, *strings]), 16), 2**16)


def _leaves(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array | None]]:
    """A struct `p` has the columns `p_cat` and so on, and lists of one length have `p_0`, `p_1`.

    Any other nested column is None.
    """
    kind, types = column.type, pa.types
    if types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _leaves(f"{name}_{field.name}", part)
    elif types.is_nested(getattr(kind, "storage_type", kind)):
        is_flat = types.is_nested(kind) and not types.is_map(kind)
        is_flat = is_flat and not types.is_nested(kind.value_type)
        lengths = pc.list_value_length(column).drop_null().unique().to_pylist() if is_flat else []
        if len(lengths) != 1:
            yield name, None
        for i in range(lengths[0] if len(lengths) == 1 else 0):
            yield from _leaves(f"{name}_{i}", pc.list_element(column, i))
    elif types.is_duration(kind):
        yield name, pa.repeat("#duration", len(column))
    elif types.is_temporal(kind):
        # Python's own dates have no nanoseconds.
        yield name, column.cast(pa.string())
    elif types.is_dictionary(kind):
        yield name, column.cast(pa.dictionary(pa.int32(), kind.value_type))
    elif kind in (pa.string(), pa.large_string()) or types.is_integer(kind) or kind == pa.bool_():
        yield name, column
    elif types.is_floating(kind):
        yield name, column.cast(pa.float64()) if kind == pa.float16() else column
    else:
        yield name, pa.array(map(as_one_line, column.to_pylist()), pa.large_string())


def _workbook_rows(path: Path, data: bytes, notes: list[str]) -> Iterator[Row]:
    """Those of the one visible sheet that is not empty, or by its name only a commentary."""
    archive = zip_of(path, data)
    if "xl/workbook.xml" not in archive.namelist():
        raise ValueError(f"{path} is a workbook or document, but not .xlsx; save it as that or CSV")
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    check_compression(path, archive.infolist(), "save it again from a spreadsheet")
    load = optional("openpyxl").load_workbook
    with explaining_damage(path, "workbook"), warnings.catch_warnings():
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
            starts = {t: next(dropwhile(lambda r: not r.cells, sheets[t]), None) for t in sheets}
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
            rows, width, size = [], 0, 0
            for row in filter(None, chain([starts[filled[0]]], sheets[filled[0]])):
                if row.cells:
                    rows.append(row)
                    # A workbook holds a repeated string once, and no empty cell at all.
                    check_size(path, row.line, row.line * (width := max(width, len(row.cells))))
                    check_unpacked(path, size := size + sum(map(len, row.cells)))
    found = dict(rows)
    lines = range(1, rows[-1].line + 1)
    return (Row(line, [*found.get(line, ()), *[""] * width][:width]) for line in lines)


def _sheet_rows(path: Path, written: Any, computed: Any, stale: bool) -> Iterator[Row]:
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
        yield Row(number + 1, [*map(as_one_line, values)])


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        found |= {key: _REPEATED for key, n in Counter(key for key, _ in pairs).items() if n > 1}
    return found


def _records(path: Path, data: bytes, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number of each line that is not blank, and its object."""
    decode = json.JSONDecoder(object_pairs_hook=_once_each).decode
    remedy = "write one object a line, as pandas' to_json(orient='records', lines=True) does"
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), 1):
        if not line.strip():
            continue
        if not line.lstrip().startswith("{"):
            raise ValueError(f"{path}, line {number} is not an object in JSON; {remedy}")
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            raise ValueError(f"{path}, line {number} is not complete JSON; {remedy}") from None
        # That is a whole table by columns, and its row numbers would pass for classes.
        is_alone = number == 1 and b"\n" not in data.strip(b"\r\n \0")
        if is_alone and record and all(isinstance(v, list | dict) for v in record.values()):
            raise ValueError(f"{path} is one JSON object of columns; {remedy}")
        yield number, record


def _flat(value: Any, depth: int = 4) -> dict[tuple[str, ...], Any]:
    """The values in an object or a list, by the keys that lead to each. Nulls are left out."""
    if isinstance(value, dict) and depth:
        parts = ((key, _flat(item, depth - 1)) for key, item in value.items())
        return {(key, *rest): leaf for key, part in parts for rest, leaf in part.items()}
    # Lists of lists stay whole: flattening an image could scramble its axes.
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return {(str(i),): item for i, item in enumerate(value)}
    return {} if value is None else {(): value}


def _read_json_lines(path: Path, data: bytes) -> Table:
    """Read twice: for the columns, and then for the rows. A key that is left out is a null."""
    encoding, n_rows = encoding_of(data), 0
    fullest: dict[str, Any] = {}
    orders: set[tuple[str, ...]] = set()
    under: dict[str, Counter[tuple[str, ...]]] = {}
    try:
        for _, record in _records(path, data, encoding):
            n_rows, fullest = n_rows + 1, max(fullest, record, key=len)
            orders.add(tuple(record))
            for key, value in record.items():
                under.setdefault(key, Counter()).update(_flat(value).keys())
    except UnicodeError:
        raise ValueError(f"{path} starts as JSON, but is not text; save it in UTF-8") from None
    # An object with other keys on every line, such as counts of words, is no set of columns.
    sparse = {k for k, n in under.items() if len(n) > max(100, 10 * n.total() / n_rows)}
    # In the order of the first line that has the most keys, since others cannot show it.
    keys = [
        (key, *rest)
        for key in {**fullest, **under}
        for rest in ([()] if key in sparse or not under[key] else under[key])
    ]
    check_size(path, n_rows, n_rows * len(keys))
    names = {column: as_one_line("_".join(key)).strip() for column, key in enumerate(keys)}
    faults = {c: f"{path}, {quote(names[c])} {_NESTED}" for c in names if keys[c][0] in sparse}

    def row_of(line: int, record: dict[str, Any]) -> Row:
        values = [*map(_flat(record, 5).get, keys)]
        for column, value in enumerate(values):
            if value is _REPEATED or isinstance(value, list | dict):
                twice = f"has the key {quote(keys[column][-1])} twice; keep one"
                fault = twice if value is _REPEATED else f"at {quote(names[column])} {_NESTED}"
                faults.setdefault(column, f"{path}, line {line} {fault}")
                values[column] = None
        return Row(line, [*map(as_one_line, values)])

    lines, load = gather((row_of(*pair) for pair in _records(path, data, encoding)), len(keys))
    places = {key: place for place, key in enumerate(fullest)}
    is_ordered = len(fullest) == len(under) and all(
        [*order] == sorted(order, key=places.__getitem__) for order in orders
    )
    return Table(path, names, lines, load, faults, is_ordered=is_ordered)
