"""A data file gives the rows that were written in it, or a message that names the cause."""

import gzip
import hashlib
import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from pacjax.io import _files
from pacjax.io._data.datasets import Layout, read_dataset
from sheets import read_labels

X = [[1.5, -2.25], [0.125, 1200.0], [7.0, 0.001]]
Y = [1, 0, 1]
BODY = "1.5,-2.25,1\n0.125,1200,0\n7,1e-3,1\n"
CLEAN = "a,b,label\n" + BODY
NAMED = "1.5,-2.25,thé\n0.125,1200,café\n7,1e-3,thé\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LAYOUT = Layout(n_features=2, n_classes=2)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def header_only(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header)


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table.keys())


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, layout=LAYOUT, labelled=True, **options):
        return read_dataset(write(content), replace(layout, **options), labelled=labelled)

    return read


TABLE = np.column_stack([X, Y])
SAME = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line end": CLEAN.strip(),
    "decimal commas": EUROPEAN,
    "decimal commas and no header": EUROPEAN.partition("\n")[2],
    "quoted decimal commas": '"1,5","-2,25",1\n"0,125",1200,0\n7,"0,001","1,0"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", " , "),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "savetxt": saved(np.savetxt, TABLE, header="a b label"),
    "byte-order mark": BODY.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": NAMED.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "titles": "Trial 7, final\nExported,2024\n\n" + CLEAN,
    "padded title": "Trial 7;;\n;;\n" + EUROPEAN,
    "title and no header": "Trial of May 2024\n" + BODY,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "trailing commas below the header": "a,b,label\n" + BODY.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-2", "\u22122"),
    "class names and no header": NAMED,
    "accents in two encodings": NAMED.replace("thé", " the\u0301", 1),
    "label first": " Class ,a,b\n1,1.5,-2.25\n0,0.125,1200\n1.0,7,0.001\n",
    "coordinates": "x,y,label\n" + BODY,
    "sodium": "Na,Mg,type\n" + BODY,
    "numbered columns": "0,1,target\n" + BODY,
    "wavelengths": "400,410.5,label\n" + BODY,
    "index": ",a,b,label\n0,1.5,-2.25,1\n1,0.125,1200,0\n2,7,0.001,1\n",
    "npy": saved(np.save, TABLE),
    "npy by columns": saved(np.save, np.asfortranarray(TABLE.astype(">f8"))),
    "npz": saved(np.savez, X=X, Labels=Y, ids=[4, 5, 6]),
    "npz of names": saved(np.savez_compressed, x_test=X, y_test=["dog", "cat", "dog"]),
    "npz of images": saved(np.savez, x=np.reshape(X, (3, 1, 2)), y=np.array([Y], bool).T),
}


@cases("content", SAME)
def test_every_form_gives_the_clean_rows(read, content):
    data = read(content)
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)
    assert (data.x.dtype, data.y.dtype) == (np.float64, np.int64)

    stored = Layout.from_dict(json.loads(json.dumps(data.layout.to_dict())))
    again = read(content, stored)
    assert (again.x.tolist(), again.y.tolist(), again.layout) == (X, Y, data.layout)

    pool = read(content, labelled=False)
    assert (pool.x.tolist(), pool.y) == (X, None)


REFUSED = {
    "first row with a word": ("abc,2,cat\n" + NAMED, "line 1, column 1: 'abc' is not a number"),
    "first row of words": ("abc,def,thé\n" + NAMED, "line 1, column 1: 'abc'"),
    "first row missing": ("NA,?,cat\n" + NAMED, "line 1, column 1: 'NA'"),
    "first row with units": ("1cm,$2,cat\n" + NAMED, "line 1, column 1: '1cm'"),
    "first row a label alone": (",,cat\n" + NAMED, "line 1, column 1: the cell is empty"),
    "first row a number alone": ("1.5\n" + BODY, "line 1 has a cell count of 1"),
    "first row split otherwise": ("cat;1;2\n" + NAMED, "line 1 has a cell count of 1"),
    "first row below a header": ("a,b,label\nNA,NA,cat\n" + NAMED, "line 2, column 1"),
    "first row too long": ("a,b,label\n1,5,2,0\n" + BODY, "line 2 has a cell count of 4"),
    "units": ("a,b,label\ncm,kg,none\n" + BODY, "line 2, column 1 .* 'cm'"),
    "column numbers": ("0,1,2\n" + BODY, "line 1: '0,1,2' could be column numbers"),
    "joined column numbers": ("0,1,0\n" + BODY, "line 1: '0,1,0' could be column numbers"),
    "column numbers and index": (",0,1,2\n0,1.5,2,1\n1,3,4,0\n", "could be column numbers"),
    "second header": (CLEAN + CLEAN, "line 5, column 1 .* 'a'"),
    "short header": ("a,b\n" + BODY, "line 2 has a cell count of 3, but line 1 has 2"),
    "long header": ("a,b,c,label\n" + BODY, "line 1 has"),
    "short row": (CLEAN + "1,0\n", "line 5 has a cell count of 2"),
    "late short row": (CLEAN + BODY * 500 + "1,0\n", "line 1505 has a cell count of 2"),
    "late value": (BODY.replace("\n", ",\n") * 100 + "1,2,0,1\n", "the file has 3"),
    "empty cell": (CLEAN + "1,,0\n", r"line 5, column 2 \('b'\): the cell is empty"),
    "late nan": (CLEAN + BODY * 500 + "1,nan,0\n", "line 1505, column 2 .* not a finite"),
    "overflow": (CLEAN + "1e999,1,0\n", "'1e999' is not a finite"),
    "underscore": (CLEAN + "1_0,1,0\n", "'1_0' is not a number"),
    "thousands comma": ('a,b,y\n"1,234",5,0\n', "line 2, column 1 .* thousands"),
    "thousands point": ("a;b;y\n7;5;1\n1.234;5;0\n", "line 3, column 1 .* thousands"),
    "two marks": (EUROPEAN + "1.234;5;0\n", "line 2.* has a comma.* line 5"),
    "totals": (CLEAN + "Total,1197.751,\n", "line 5, column 1 .* 'Total'"),
    "totals in the index": (",a,b,y\n0,1,2,0\n1,3,5,1\nTotal,4,7,1\n", "line 4: 'Total' marks"),
    "bare totals": (CLEAN + "8.625,1197.751,1\n", "line 5 is the sum"),
    "open quote": (CLEAN + '1,"2,0\n3,4,1\n', "line 5 .* quotation mark"),
    "row inside quotes": (',a,b,y\n"p,1,2,0\nq",3,4,1\n', "line 2 .* quotation mark"),
    "extra column": ("id,a,b,y\n9,1,2,0\n", "takes 2 inputs.* 'id', 'a', 'b'.* --features"),
    "same heading": ("a,A,y\n" + BODY, "column 2 .* no name of its own"),
    "two labels": ("label,x,y\n1,2,0\n", "any of 'label', 'y'.* --label"),
    "empty label": (CLEAN + "1,2,\n", "line 5, column 3 .* label is empty"),
    "label too large": (
        CLEAN + "1,2,2\n",
        "line 5.* '2' is not one of the classes 0, 1.* --classes",
    ),
    "negative label": (CLEAN + "1,2,-1\n", "'-1' is not one of the classes"),
    "fractional label": (CLEAN + "1,2,0.5\n", "'0.5' is no name, nor a whole number"),
    "misspelt class": (NAMED + "1,2,cafe\n", "line 4.* number 3 .* --classes"),
    "one class": ("1,2,cat\n3,4,cat\n", "number 1 .* --classes"),
    "missing class": ("1,2,cat\n3,4,?\n", r"line 2.* '\?' is no class name"),
    "order set by case": ("1,2,cat\n3,4,Dog\n5,6,dog\n", "line 3.* one class or two"),
    "empty": ("", "is empty"),
    "byte-order mark alone": ("".encode("utf-8-sig"), "is empty"),
    "header alone": ("a,b,label\n", "no rows"),
    "binary": (CLEAN.encode("utf-16-le"), "save it as CSV in UTF-8"),
    "no encoding": (CLEAN.encode() + b"\x81", "save it as CSV in UTF-8"),
    "two encodings": (CLEAN.encode("utf-8-sig") + b"\xe9", "save it as CSV in UTF-8"),
    "gzip": (gzip.compress(gzip.compress(CLEAN.encode(), mtime=0), mtime=0), "unpack it"),
    "parquet": (b"PAR1\x15\x04", "Parquet"),
    "workbook": (zipped("[Content_Types].xml", ""), "not .xlsx"),
    "pickle": (pickle.dumps(X), "pickle"),
    "object array": (saved(np.save, TABLE.astype(object)), "pickle"),
    "object labels": (saved(np.savez, x=X, y=np.array(Y, object)), "'y' holds Python objects"),
    "complex": (saved(np.save, TABLE + 1j), "complex128"),
    "array without labels": (saved(np.save, X), "needs 3 columns"),
    "array cut short": (saved(np.save, TABLE)[:-8], "cut short"),
    "archive cut short": (saved(np.savez, x=X, y=Y)[:-30], "cut short"),
    "arrays appended": (saved(np.save, TABLE) * 2, "goes on after its first array"),
    "array with nan": (saved(np.savez, x=[[1, 2], [3, np.nan]], y=[0, 1]), "row 2, input 2: nan"),
    "large integer": (saved(np.savez, x=[[1, 2**53 + 1]], y=[0]), "9007199254740993"),
    "largest integer": (saved(np.savez, x=[[1, 2**63 - 1]], y=[0]), "9223372036854775807"),
    "too few labels": (saved(np.savez, x=X, y=[0, 1]), "there are 3 inputs"),
    "one-hot": (saved(np.savez, x=X, y=np.eye(2)[Y]), "argmax"),
    "unnamed arrays": (saved(np.savez, X, Y), "'arr_0', 'arr_1'.* --label"),
    "two samples": (saved(np.savez, x_train=X, x_test=X, y=Y), "one sample to a file"),
    "huge array": (header_only((10**12, 3)), "over the limit"),
    "huge archive": (zipped("x.npy", header_only((10**6, 99))), "unpacks to over 512 MiB"),
}


@cases(("content", "message"), REFUSED)
def test_a_doubtful_file_is_refused_with_its_name_and_the_cause(read, tmp_path, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(content)
    assert str(caught.value).startswith(str(tmp_path / "data"))
    assert "\n" not in str(caught.value)


def test_lines_hash_and_notes_account_for_the_whole_file(read):
    content = 'Trial\n\nid,a,b,kind\n"p\nq",1,2,dog\n,,,\nr,3,4,cat\n'
    data = read(content, features=("B", "a"))
    assert (data.x.tolist(), data.y.tolist()) == ([[2, 1], [4, 3]], [1, 0])
    assert data.lines.tolist() == [4, 7]
    assert data.sha256 == hashlib.sha256(content.encode()).hexdigest()
    for fact in (
        "line 1 as a title",
        "lines: 2, 6",
        "('kind') as the label",
        "'id'",
        "'cat', 'dog'",
    ):
        assert fact in " ".join(data.notes)


def test_the_first_file_settles_columns_and_classes_for_the_next(read):
    first = read("a,b,kind\n1,2,Zebra\n3,4,ant\n")
    assert first.layout.classes == ("Zebra", "ant")
    assert "inputs to be 'a', 'b', in that order" in " ".join(first.notes)
    second = read("KIND; B ;A;fold\nant;6;5;0\n", first.layout)
    assert (second.x.tolist(), second.y.tolist()) == ([[5, 6]], [1])
    with pytest.raises(ValueError, match="no columns named 'b'"):
        read("a,c,kind\n1,2,ant\n", first.layout)
    with pytest.raises(ValueError, match="'bee' is not one of the classes"):
        read("a,b,kind\n1,2,bee\n", first.layout)


def test_positions_are_not_trusted_where_the_other_file_has_another_order(read):
    with pytest.raises(ValueError, match="has no header"):
        read("1,1,0\n", read("label,a,b\n1,1,0\n").layout)
    with pytest.raises(ValueError, match="matches a feature"):
        read("a,b,kind\n1,1,0\n", read("kind,a,b\n1,1,0\n", label="1").layout)


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("Kind,a,y\n1,5,0\n", " KIND"),
        ("1,5,0\n", "1"),
        (saved(np.save, [[1, 5, 0]]), "1"),
        (saved(np.savez, [[5, 0]], [1]), "ARR_1"),
    ],
    ids=["name", "number", "npy", "npz"],
)
def test_label_option_chooses_the_column(read, content, label):
    data = read(content, label=label)
    assert (data.x.tolist(), data.y.tolist()) == ([[5, 0]], [1])
    with pytest.raises(ValueError, match="--label"):
        read(content, label="other")


def test_classes_option_orders_names_and_numbers(read):
    assert read(NAMED, classes=("THÉ", "café")).y.tolist() == [0, 1, 0]
    assert read("1,2,+1\n3,4,-1.0\n", classes=("-1", "1")).y.tolist() == [1, 0]
    assert read(BODY, classes=("1", "0")).y.tolist() == [0, 1, 0]
    assert read(BODY, classes=("dog", "cat"), codes=(1, 0)).y.tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="as --classes 0=dog,1=cat"):
        read(BODY, classes=("dog", "cat"))
    flags = saved(np.savez, x=X, y=np.array(Y, bool))
    assert read(flags, classes=("true", "false")).y.tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="2 different names"):
        Layout(2, 2, classes=("a", "a "))


def test_a_mark_before_three_digits_is_decimal_when_the_file_shows_it(read):
    assert read("1.234,5,0\n").x.tolist() == [[1.234, 5]]
    assert read("1,234;5;0\n" * 2000 + "0,5;5;1\n").x[0].tolist() == [1.234, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "€", "m²", "\xd7", "½", "São_João", "coding: cp1252 é"])
@pytest.mark.parametrize("before", [1, 500])
def test_a_few_symbols_are_read_as_written(read, encoding, name, before):
    content = "1.5|95|a\n" * before + f"-4.4|76|{name}"
    assert {*read(content.encode(encoding)).layout.classes} == {"a", name}


def test_a_class_may_be_called_average(read):
    assert read("1,2,average\n3,4,good\n" * 4).y.tolist() == [0, 1] * 4


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n3,4\n",
        "1,2,\n3,4,9\n",
        "B,label,A\n2,,1\n4,?,3\n",
        saved(np.save, [[[1, 2]], [[3, 4]]]),
    ],
    ids=["bare", "some labels", "reordered", "array"],
)
def test_a_pool_needs_no_labels(read, content):
    assert read(content, labelled=False, features=("a", "b")).x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "n_features", "message"),
    [
        ("a,label\n1,0\n", 2, "the file has 1 besides the label"),
        ("id,a,b\n1,2,3.5\n", 2, "'3.5' is no label"),
        ("1,,0\n2,,1\n", 2, "line 1, column 2: the cell is empty"),
        ("1,5\n2,25\n", 1, "the end of a number"),
    ],
)
def test_a_pool_does_not_confuse_inputs_and_labels(read, content, n_features, message):
    with pytest.raises(ValueError, match=message):
        read(content, labelled=False, n_features=n_features)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_VALUES"])
def test_a_file_over_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(_files, limit, 2)
    with pytest.raises(ValueError, match="over the limit"):
        read(CLEAN)


def test_too_many_values_are_not_blamed_on_the_rows(read, monkeypatch):
    monkeypatch.setattr(_files, "MAX_VALUES", 4)
    with pytest.raises(ValueError, match=r"has 6 values, over the limit of 4;.* at most 2 rows"):
        read(CLEAN)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv cannot be read"):
        read_dataset(tmp_path / "absent.csv", LAYOUT)


def test_labels_come_back_from_a_spreadsheet(write):
    content = "To do;;\r\nLabel;a;ROW\r\nTHÉ ;1,5;12\r\n;;\r\ncafé;x;1,0\r\n".encode("cp1252")
    y, notes = read_labels(write(content), replace(LAYOUT, classes=("café", "thé")), [1, 12])
    assert (y, len(notes)) == ([0, 1], 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("row,label\n1,0\n2,\n", "line 3: the label is empty"),
        ("row,label\n1,cat\n2,cta\n", "line 2: the label 'cat' .* --classes"),
        ("row,label\n1,0\n1.0,1\n", "line 3: row 1 is also on line 2"),
        ("row;label\n1.000;0\n", "line 2: the row '1.000'"),
        ("row,label\n1.5,0\n", "line 2: the row '1.5'"),
        ("1,0\nrow,label\n2,1\n", "line 1 is above the header"),
        ("row,label\n1\n2,0\n", "line 2 has a cell count of 1"),
        ("row,a\n1,0\n", "no header"),
    ],
)
def test_a_faulty_sheet_of_labels_is_refused(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_labels(write(content), LAYOUT, [1, 2])


def test_numbers_are_a_header_if_another_file_gave_the_inputs_those_names(read):
    layout = read("1,2,label\n" + BODY).layout
    pool = read("1,2\n1.5,-2.25\n7,0.5\n", layout, labelled=False)
    assert pool.x.tolist() == [[1.5, -2.25], [7, 0.5]]
    for doubtful in ("1,2\n3,4\n", "2,1\n0.5,0.25\n"):
        with pytest.raises(ValueError, match="column numbers or an example"):
            read(doubtful, layout, labelled=False)
    assert read("2,1,1\n" + BODY, layout).x.tolist() == [[2, 1], *X]
    assert read("b,a\n3,4\n", read(CLEAN).layout, labelled=False).x.tolist() == [[4, 3]]


def test_whole_numbers_above_nothing_but_fractions_are_doubted(read):
    fractions = "0.25,0.5\n" * 10
    with pytest.raises(ValueError, match="column numbers or an example"):
        read("400,410\n" + fractions, labelled=False)
    assert len(read("0,0\n" + fractions, labelled=False).x) == 11
    assert len(read("400,410\n" + fractions + "0.5,3\n", labelled=False).x) == 12


def test_a_column_called_index_is_no_input_unless_it_is_named_as_one(read):
    numbered = "".join(f"{i},{line}\n" for i, line in enumerate(BODY.split(), start=5))
    assert read("index,a,b,label\n" + numbered).x.tolist() == X
    assert read("index,a,b\n7,0.5,1\n8,2.5,0\n", labelled=False).x.tolist() == [[0.5, 1], [2.5, 0]]
    assert read("index,b,label\n" + BODY, features=("index", "b")).x.tolist() == X
    for doubtful in ("index,b,label\n" + BODY, "id,index,b,label\n" + numbered):
        with pytest.raises(ValueError, match="--features"):
            read(doubtful)
