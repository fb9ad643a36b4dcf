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
from pacjax.io._files import sha256_of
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
    for damaged in (*cut, *flipped, bytes(len(second)), bytes(len(second)) + second * 2):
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
    said = read_predictions(path, Headings(), Classes(), labelled=False).predictions
    assert (said.classes == [1, 0, 0]).tolist() == [True, False, True]


SAID = pd.DataFrame({"prediction": [0, 1, 1, 0] * 30, "label": [0, 1, 0, 0] * 30})
UNUSED = {
    "a long text": "word " * 30_000,
    "indented JSON": '{\n "stop": [\n  1,\n  2\n ],\n "user": "a"\n}',
    "prose": 'Well, yes, he said, "no".\n\nThen, later, we left, and so on.',
    "a sum": "The factors are\n1, 2, 3, 6\nand so it is 12",
}


@pytest.mark.parametrize("form", ["gzip", "parquet", "json lines"])
@pytest.mark.parametrize("case", UNUSED)
def test_an_unused_column_may_hold_any_text_in_any_place(case, form, file):
    for place in range(3):
        (frame := SAID[:20].copy()).insert(place, "text", UNUSED[case])
        found = predictions(path := file(FORMS[form](frame)))
        assert (found.predictions.classes != found.labels).tolist() == [0, 0, 1, 0] * 5
        data = read_dataset(path, Layout(1, 2, features=("prediction",), label="label"))
        assert data.x.ravel().tolist() == [0, 1, 1, 0] * 5


@pytest.mark.parametrize(
    "rows",
    [
        '0,1,"he said, well\n1,1,5 inch"',
        '0,1,"he said, well\n\n0,0,x\n1,1, 5 inch"',
        'a,b,"he said, well\nb,a,5 inch"',
        'a,b,"he said\nc,d,5 inch"',
        '"0,\n1,1,x\n0",0,x',
        'a, b, "he said\nb, b, 5 inch"',
    ],
)
def test_two_stray_quotation_marks_hide_no_row(rows, file):
    with pytest.raises(ValueError, match=r"line 2 .* stray quotation"):
        predictions(file(f"prediction,label,remark\n{rows}\n".encode()))


@pytest.mark.parametrize(
    "content", [b'prediction\n"a\nb"\na\n', b'prediction, "note\na, x"\nb, y\n']
)
def test_nor_do_they_in_a_lone_column_or_a_header(content, file):
    with pytest.raises(ValueError, match="stray quotation"):
        read_predictions(file(content), Headings(), Classes(), labelled=False)


def test_a_fault_in_json_matters_only_in_a_column_that_is_used(file):
    line = '{{"prediction": 0, "label": 1, "t": 1, "t": "\\ud800", "words": {{"w{}": 1}}}}\n'.format
    content = "".join(map(line, range(150))) + '{"prediction": 0, "label": 0, "s": "\\ud800"}'
    assert predictions(file(content.encode())).labels.sum() == 150
    for value, cause in (('0, "prediction": 1', "twice"), ("[[0]]", "nested")):
        with pytest.raises(ValueError, match=f"line 1 .*{cause}"):
            predictions(file(f'{{"label": 0, "prediction": {value}}}'.encode()))


def test_columns_of_any_type_or_shape_may_go_unused(file):
    kinds = [pa.null(), pa.uuid(), pa.binary_view(), pa.string_view(), pa.decimal128(5, 2)]
    kinds += [pa.float16(), pa.map_(pa.string(), pa.int8()), pa.list_(pa.int8()), pa.time64("ns")]
    others = {f"c{n}": pa.nulls(len(SAID), kind) for n, kind in enumerate(kinds)}
    arrays = {"meta": np.array({}), "z": np.ones(len(SAID), complex), "w": np.ones((3, 2, 2))}
    for content in (
        parquet(**others, **SAID),
        saved(lambda file: np.savez(file, **arrays, **SAID)),
    ):
        found = predictions(file(content))
        assert (found.predictions.classes != found.labels).sum() == 30


def test_a_folder_of_parts_is_one_table_with_one_hash(tmp_path):
    rows = SAID.assign(label=np.arange(len(SAID)))
    for name in ("_SUCCESS", ".part-0.parquet.crc"):
        (tmp_path / name).write_bytes(b"crc")
    for n in range(12):
        rows[10 * n : 10 * n + 10].to_parquet(tmp_path / f"part-{n}.parquet", index=False)
    found = predictions(tmp_path)
    assert found.labels.tolist() == [*range(len(SAID))]
    parts = [tmp_path / f"part-{n}.parquet" for n in range(12)]
    listing = "".join(f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.name}\n" for p in parts)
    assert found.sha256 == sha256_of(tmp_path) == hashlib.sha256(listing.encode()).hexdigest()


def test_a_column_that_names_the_folders_is_read_from_them(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["label"], index=False)
    data = read_dataset(tmp_path, LAYOUT)
    assert (data.x.tolist(), data.y.tolist()) == (X[[1, 2, 0, 3]].tolist(), [0, 1, 2, 2])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.csv", b"prediction,label\n0,1\n", "no Parquet file"),
        ("b.parquet", b"", "no Parquet file"),
        ("b.parquet", parquet(**SAID)[:-9], "b.parquet is a damaged"),
        ("b.parquet", parquet(label=[0]), "different columns"),
        ("b.parquet", parquet(prediction=["x"], label=[0]), "different columns"),
        ("_delta_log", b"", "old rows"),
        ("_temporary", b"", "still being written"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_that_is_not_just_one_table_is_refused(name, content, cause, tmp_path):
    (tmp_path / "a.parquet").write_bytes(parquet(**SAID))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        predictions(tmp_path)


def test_an_oversized_parquet_file_is_refused_before_a_row_is_read(file, monkeypatch):
    path = file(parquet(prediction=np.zeros(9000), label=np.zeros(9000)))
    monkeypatch.setattr("pacjax.io._files.MAX_BYTES", 100_000)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(ValueError, match="unpacks to over"):
        predictions(path)


def test_a_missing_library_names_its_extra(file, monkeypatch):
    path = file(FORMS["excel"](FRAME))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match="'excel' extra"):
        read_dataset(path, LAYOUT)
