"""Tables as pandas, Polars, R and spreadsheets save them: the clean CSV's rows, or the cause."""

import bz2
import contextlib
import datetime
import gzip
import hashlib
import io
import lzma
import re
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pacjax.io._data.classes import Classes
from pacjax.io._data.datasets import Layout, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.predictions import read_predictions
from sheets import read_labels

X = np.array([[0.1, -2.0], [1e-7, 0.333333333333333], [1234.5, 7.0], [-0.25, 1.234]])
NAMES = ["dog", "cat", "chaton é", "dog"]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": NAMES})
LAYOUT = Layout(2, 3)


def saved(write, **options):
    write(file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(members, **options):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, **options) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(*rows, change=lambda book: None, edits=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    archive = zipfile.ZipFile(io.BytesIO(saved(book.save)))
    members = {name: archive.read(name) for name in archive.namelist()}
    for old, new in edits:
        assert any(re.search(old, content) for content in members.values())
        members = {name: re.sub(old, new, content) for name, content in members.items()}
    return zipped(members)


def parquet(**columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


def csv(frame):
    return saved(frame.to_csv, index=False)


def as_r(frame, mark=" ", quote='"'):
    def cells(values):
        return mark.join(f"{quote}{v}{quote}" if isinstance(v, str) else str(v) for v in values)

    rows = [cells([str(n), *row]) for n, row in enumerate(frame.values.tolist(), 1)]
    return "\n".join([cells(frame.columns), *rows, ""]).encode()


FORMS = {
    "gzip": lambda f: gzip.compress(csv(f)),
    "bzip2": lambda f: bz2.compress(csv(f)),
    "xz": lambda f: lzma.compress(csv(f)),
    "zstd": lambda f: pa.compress(csv(f), "zstd", asbytes=True),
    "zip": lambda f: zipped({"d/": "", "d/t.csv": csv(f), "__MACOSX/d/._t.csv": "\0"}),
    "parquet": lambda f: saved(f.to_parquet, row_group_size=len(f) - 1),
    "parquet with an index": lambda f: saved(f.set_axis([7, 2, 9, 4]).to_parquet),
    "parquet of categories": lambda f: saved(f.astype({"label": "category"}).to_parquet),
    "parquet from polars": lambda f: saved(pl.from_pandas(f).write_parquet),
    "excel": lambda f: saved(f.to_excel, index=False),
    "excel off the corner": lambda f: saved(f.to_excel, startrow=2, startcol=1, index=False),
    "excel with an index": lambda f: saved(f.to_excel),
    "zipped excel": lambda f: zipped({"t.xlsx": saved(f.to_excel)}),
    "json lines": lambda f: saved(pl.from_pandas(f).write_ndjson),
    "gzipped json lines": lambda f: gzip.compress(saved(pl.from_pandas(f).write_ndjson)),
    "json lines in UTF-16": lambda f: pl.from_pandas(f).write_ndjson().encode("utf-16"),
    "R": as_r,
    "R with tabs and no quotes": lambda f: as_r(f, "\t", ""),
}


@pytest.fixture
def file(tmp_path):
    def written(content):
        (path := tmp_path / "table").write_bytes(content)
        return path

    return written


def predictions(path, **options):
    return read_predictions(path, Headings(), Classes(), labelled=True, **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_rows_that_were_saved(form, file):
    data = read_dataset(file(content := FORMS[form](FRAME)), LAYOUT)
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), [2, 0, 1, 2])
    assert data.layout.features == ("a", "b")
    assert data.sha256 == hashlib.sha256(content).hexdigest()

    said = pd.DataFrame({"prediction": NAMES[::-1], "label": NAMES, "confidence": X[:, 1]})
    for columns in (said, said[["prediction", "label"]]):
        found = predictions(file(FORMS[form](columns)))
        assert (found.predictions.classes.tolist(), found.labels.tolist()) == (NAMES[::-1], NAMES)
    found = predictions(file(FORMS[form](said)), scored=True)
    assert found.predictions.confidence.tolist() == X[:, 1].tolist()

    sheet = pd.DataFrame({"row": [9, 1000, 3, 4], "label": NAMES})
    assert read_labels(file(FORMS[form](sheet)), data.layout, [3, 4, 9, 1000])[0] == [1, 2, 2, 0]


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zstd", "zip", "parquet", "excel"])
def test_a_file_that_is_cut_short_is_refused(form, file):
    content = FORMS[form](FRAME)
    for end in (len(content) // 2, len(content) - 3):
        with pytest.raises(ValueError, match="damaged"):
            read_dataset(file(content[:end]), LAYOUT)


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", PACKERS)
def test_no_damage_to_a_later_stream_loses_its_rows(form, file):
    first, second = map(PACKERS[form], (b"prediction,label\n0,0\n1,1\n", b"0,1\n1,0\n" * 9))
    assert len(predictions(file(first + second)).labels) == 20
    cut = [second[:end] for end in range(1, len(second))]
    flipped = [second[:i] + bytes([255 - b]) + second[i + 1 :] for i, b in enumerate(second)]
    for damaged in cut + flipped:
        with contextlib.suppress(ValueError):
            assert len(predictions(file(first + damaged)).labels) == 20


@pytest.mark.parametrize("form", ["bzip2", "xz", "zstd", "zip", "parquet", "excel"])
def test_the_limit_on_size_holds_once_unpacked(form, file, monkeypatch):
    content = FORMS[form](pd.concat([FRAME] * 100).assign(label="long" * 50))
    monkeypatch.setattr("pacjax.io._files.MAX_BYTES", 50_000)
    with pytest.raises(ValueError, match="unpacks to over"):
        read_dataset(file(content), LAYOUT)


@pytest.mark.parametrize("form", ["parquet", "excel", "json lines"])
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_VALUES"])
def test_the_limits_on_rows_and_values_hold(form, limit, file, monkeypatch):
    monkeypatch.setattr(f"pacjax.io._files.{limit}", 3)
    with pytest.raises(ValueError, match="over the limit of 3"):
        read_dataset(file(FORMS[form](FRAME)), LAYOUT)


HEAD = ["a", "b", "label"]
CALCULATED = (rb' fullCalcOnLoad="1"', b"")
NO_VALUE = rb"<v ?/>|<v></v>"
DAY = datetime.datetime(2024, 1, 2)
REFUSED = {
    "two sheets": (
        workbook(HEAD, [1, 2, 0], change=lambda b: b.create_sheet("Train").append([1])),
        "2 visible sheets among 'Sheet', 'Train'",
    ),
    "an empty workbook": (workbook(), "0 visible sheets"),
    "a formula with no value": (
        workbook(HEAD, [1, 2, 0], ["=A2", "=B2", "=C2"], edits=[CALCULATED]),
        "cell A3 .* never calculated",
    ),
    "a formula with a stand-in value": (
        workbook(HEAD, [1, "=A2", 0], edits=[(NO_VALUE, b"<v>0</v>")]),
        "cell B2 .* never calculated",
    ),
    "an error in a cell": (workbook(HEAD, [1, 2, 0], [1, "#DIV/0!", 0]), "line 3.*#DIV/0!"),
    "a date in a cell": (workbook(HEAD, [1, 2, 0], [DAY, 2, 0]), "line 3.*2024-01-02"),
    "a stray cell": (
        workbook(HEAD, [1, 2, 0], change=lambda b: b.active.cell(9000, 16000, "x")),
        "over the limit",
    ),
    "xls or a password": (b"\xd0\xcf\x11\xe0\xa1\xb1", "has a password"),
    "ods": (zipped({"mimetype": "application/vnd.oasis"}), "not .xlsx"),
    "encrypted parquet": (b"PARE\x2e\0\0\0", "encrypted"),
    "a null": (parquet(a=[1.5, None], b=[2, 3], label=[0, 1]), r"line 2, column 1 \('a'\).*empty"),
    "a row of nulls": (parquet(a=[1.5, None], b=[2, None], label=[0, None]), "line 2.*empty"),
    "a date": (parquet(a=[DAY], b=[2], label=[0]), "2024-01-02"),
    "a duration": (parquet(a=[DAY - DAY], b=[2], label=[0]), "duration"),
    "ragged lists": (parquet(a=[[1], [1, 2]], b=[2, 3], label=[0, 1]), "nested"),
    "an image": (b'{"a": [[1], [2]], "b": 1, "label": 0}', "nested"),
    "no rows": (saved(FRAME[:0].to_parquet), "empty|no rows"),
    "a key twice": (b'{"a":1,"b":2,"label":0}\n{"a":1,"a":2}', "line 2 has the key 'a' twice"),
    "a missing key": (b'{"a":1.5,"b":2,"label":0}\n\n{"a":1,"label":0}', "line 3.*'b'.*empty"),
    "half a line": (b'{"a":1,"b":2,"label":0}\n{"a":1,"b', "line 2 is not complete JSON"),
    "a JSON array": (saved(FRAME.to_json, orient="records"), "not an object"),
    "JSON by columns": (saved(FRAME.to_json), "object of columns"),
    "a boolean that may be an input": (
        parquet(outcome=[0, 1, 1], age=[3.5, 4, 5], smoker=[True, True, False]),
        "the label could be",
    ),
    "two files": (zipped({"a.csv": "", "b.csv": ""}), "2 files .'a.csv', 'b.csv'"),
    "a ZIP in a ZIP": (zipped({"a.zip": FORMS["zip"](FRAME)}), "holds a ZIP"),
    "a ZIP with a password": (
        re.sub(rb"(?s)(PK\x01\x02....)\0", b"\\1\x01", zipped({"a.csv": "1"})),
        "password",
    ),
    "tar": (gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "tar"),
    "a header that lacks its last name": (b"a b c\n5 0.5 1.5 0\n7 2.5 1 1\n6 2 1 1\n", "count"),
    "the same, all in quotes": (b'"a","b","c"\n"5","1","1","0"\n"7","2","1","1"\n', "count"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause(case, file):
    content, cause = REFUSED[case]
    with pytest.raises(ValueError, match=cause):
        read_dataset(file(content), LAYOUT)


def hidden(book):
    book.create_sheet("Empty")
    (sheet := book.create_sheet("Old")).append([9, 9, 1])
    sheet.sheet_state = "hidden"


ROWS = [HEAD, [0.5, 1, 0], [1.5, 0, 1]]
READ = {
    "other sheets that are empty or hidden": workbook(*ROWS, change=hidden),
    "a title": workbook(["Results, 2024"], [], *ROWS),
    "a size that is understated": workbook(*ROWS, edits=[(b'ref="A1:C3"', b'ref="A1:C2"')]),
    "a calculated formula": workbook(
        *ROWS[:2], [1.5, "=C2", 1], edits=[CALCULATED, (NO_VALUE, b"<v>0</v>")]
    ),
    "booleans": parquet(a=[0.5, 1.5], b=[True, False], label=[False, True]),
    "a list": parquet(x=[[0.5, 1], [1.5, 0]], label=[0, 1]),
    "a struct": parquet(x=[{"p": 0.5, "q": 1}, {"p": 1.5, "q": 0}], label=[b"no", b"yes"]),
    "numbered columns": saved(pd.DataFrame(ROWS[1:], columns=[*"012"]).to_parquet),
    "a sheet of remarks": workbook(
        *ROWS, change=lambda b: b.create_sheet("Read me", 0).append([1])
    ),
    "a JSON list": b'{"x":[0.5,1],"y":false}\n{"x":[1.5,0],"y":true}\n',
    "R's own row names": b'"a" "b" "label"\n"Fiat 128" 0.5 1 0\n"Volvo" 1.5 0 1\n',
}


@pytest.mark.parametrize("case", READ)
def test_what_has_one_reading_is_read(case, file):
    data = read_dataset(file(READ[case]), Layout(2, 2))
    assert (data.x.tolist(), data.y.tolist()) == ([[0.5, 1], [1.5, 0]], [0, 1])


def test_single_precision_is_read_exactly_and_unused_columns_may_hold_anything(file):
    others = {"when": [DAY] * 4, "tags": [[], ["a\nb"], None, []], "png": [b"\x89\0"] * 4}
    x = X.astype(np.float32)
    path = file(parquet(b=x[:, 1], a=x[:, 0], label=NAMES, **others))
    data = read_dataset(path, Layout(2, 3, features=("a", "b"), label="label"))
    assert (data.x.tolist(), data.lines.tolist()) == (x.tolist(), [1, 2, 3, 4])


def test_keys_in_several_orders_need_the_inputs_named(file):
    path = file(b'{"a":0.5,"b":1,"label":0}\r\n\r\n{"label":1,"b":0,"a":1.5}')
    assert read_dataset(path, Layout(2, 2, features=("b", "a"))).x.tolist() == [[1, 0.5], [0, 1.5]]
    with pytest.raises(ValueError, match="--features"):
        read_dataset(path, Layout(2, 2))


def test_a_first_line_that_lacks_a_key_does_not_reorder_the_inputs(file):
    path = file(b'{"b":2.5,"label":0}\n{"a":1.5,"b":3,"label":1}\n')
    assert read_dataset(path, Layout(2, 2, imputed=(7, 8))).x.tolist() == [[7, 2.5], [1.5, 3]]


def test_nested_probabilities_are_columns_and_a_null_prediction_is_not_skipped(file):
    line = '{{"label": "cat", "probs": {{"cat": {}, "dog": {}}}}}\n'.format
    found = predictions(file((line(0.2, 0.8) + line(0.9, 0.1)).encode())).predictions
    assert (found.classes.tolist(), found.confidence.tolist()) == (["dog", "cat"], [0.8, 0.9])
    path = file(parquet(prediction=[1, None, 0]))
    with pytest.raises(ValueError, match=r"line 2.*empty"):
        read_predictions(path, Headings(), Classes(), labelled=False)


def test_a_missing_library_names_its_extra(file, monkeypatch):
    path = file(FORMS["excel"](FRAME))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match="'excel' extra"):
        read_dataset(path, LAYOUT)
