"""Files of predictions and filled-in sheets give what is in them, or are refused with the cause."""

import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pacjax
from pacjax.io import load_plan, save_plan
from pacjax.io._data.classes import Classes
from pacjax.io._data.headings import Headings
from pacjax.io._data.predictions import check_same_rows, read_predictions
from pacjax.io._plans import _code, read_labels, write_plan

CLEAN = "prediction,label,confidence\ncafé,café,0.75\nsea lion,café,0.5\nsea lion,sea lion,1\n"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, classes=None, labelled=True, **flags):
    path = Path("file.csv")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    known = Classes.from_flag(classes and classes.split(","))
    return read_predictions(path, Headings(**flags), known, labelled=labelled, scored=True)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "excel": CLEAN.replace(",", ";").replace(".", ",").replace("\n", ";\r\n").encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": f"Predictions of May\n\n{CLEAN},,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "pandas": ",Max Prob,y_true,y_pred\n0,.75,Café,café\n1,.5,Café,sea lion\n2,1,Sea Lion,sea lion",
    "by class": "label,P(café),P(sea lion)\ncafé,.75,.25\ncafé,.49,.5\nsea lion,0,1\n",
    "npz": npz(
        prediction=["café", "sea lion", "sea lion"],
        label=["café", "café", "sea lion"],
        confidence=[0.75, 0.5, 1],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    data = read(FORMS[form])
    assert data.predictions.classes.tolist() == ["café", "sea lion", "sea lion"]
    assert data.labels.tolist() == ["café", "café", "sea lion"]
    assert data.predictions.confidence.tolist() == [0.75, 0.5, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("0.5", "NaN"), "line 3.*'NaN' is not a finite number"),
        (CLEAN.replace("0.5", ""), "line 3.*empty"),
        (CLEAN.replace("café,0.5", ",0.5"), "line 3.*label is empty"),
        (CLEAN + CLEAN, "line 5"),
        (CLEAN + "Total,,2.25\n", "line 5"),
        ("prediction,label\n0.7,1\n0.2,0\n", "not a score"),
        ("label,confidence\n1,0.5\n", "--prediction-column"),
        ("prediction,confidence\n1,0.5\n", "--label"),
        ("1,1,0.5\n0,1,0.5\n", "no header"),
        ("predicted class\ngrade a\ngrade b\n", "one heading or two"),
        (npz(prediction=[0, 1], label=[0, 1], confidence=[1, np.nan]), "row 2.*not a finite"),
        (npz(prediction=[0, 1], label=[0]), "one value for each"),
        (FORMS["gzip"][:-9], "damaged or unfinished"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "flag", "settled", "errors"),
    [
        ("pred,pred_v2,label\n0,1,1\n1,1,1\n", "--prediction-column", {"prediction": "pred"}, 1),
        ("p0,p1,pred_tuned,y\n.6,.4,1,0", "--prediction-column", {"prediction": "pred_tuned"}, 1),
        ("pred,label,human_label\n0,0,1\n1,1,1\n", "--label", {"label": "human_label"}, 1),
        ("prediction,label\n0,dog\n1,dog\n1,cat\n", "--classes", {"classes": "dog,cat"}, 1),
        ("prediction,label\nNone,a\nNone,None\n", "--classes", {"classes": "None,a"}, 1),
        ("p_0,p_1,label\n.2,.3,0\n.5,.5,0", "--probability-columns", {"probabilities": ("p",)}, 1),
        ("pred,label,score\n0,1,.1\n1,1,.8\n", "--confidence-column", {"confidence": "score"}, 1),
    ],
)
def test_two_readings_are_refused_until_a_flag_settles_them(content, flag, settled, errors):
    with pytest.raises(ValueError, match=flag):
        read(content)
    data = read(content, **settled)
    assert (data.predictions.classes != data.labels).sum() == errors


@pytest.mark.parametrize(
    ("header", "rows", "flag", "expected"),
    [
        ("pred,score", ["0,.1", "1,.8"], "score", [0.9, 0.8]),
        ("pred,logit", ["0,-2", "1,0"], "logit", [1 / (1 + np.exp(-2)), 0.5]),
        ("s_a,s_b", [".25,.75", "3,1"], "s", [0.75, 1 / (1 + np.exp(-2))]),
    ],
)
def test_a_confidence_depends_on_its_own_row_alone(header, rows, flag, expected):
    for part in (slice(2), slice(1), slice(1, 2)):
        data = read("\n".join([header, *rows[part]]), labelled=False, probabilities=(flag,))
        assert data.predictions.confidence == pytest.approx(expected[part])


@pytest.mark.parametrize(
    ("yes", "no", "expected"), [("True", "False", [1, 0, 1]), ("Y", "N", ["Y", "N", "Y"])]
)
def test_classes_that_look_like_headings_are_classes(yes, no, expected):
    data = read(f"a,b\n{yes},{yes}\n{no},{yes}\n{yes},{no}\n", labelled=False, prediction="a")
    assert data.predictions.classes.tolist() == expected


@pytest.mark.parametrize("start", [".pred_", "pred_"])
def test_a_score_for_one_class_is_no_rival_of_the_prediction(start):
    data = read(f"{start}class,{start}yes,{start}no,truth\nno,.75,.25,yes\nno,.5,.5,no")
    assert data.predictions.classes.tolist() == ["no", "no"]
    assert data.predictions.confidence.tolist() == [0.75, 0.5]


def test_the_headings_of_tidymodels_name_the_classes_in_full():
    data = read(".pred_Class1,.pred_Class2,truth\n.75,.25,Class1\n0,1,Class1")
    assert data.predictions.classes.tolist() == ["Class1", "Class2"]


@pytest.mark.parametrize(
    ("classes", "answer", "listed"),
    [
        *((("A", "B"), answer, None) for answer in ("", "NaN", "None", "[invalid]", "x" * 300)),
        *((("0", "1"), answer, None) for answer in ("", "NA", "?", "[invalid]")),
        (("0.0", "1.0"), "[invalid]", None),
        (("0", "1"), "I cannot tell", "0,1,2"),
        (("0", "1"), "-1", "0,1"),
        (("A", "B"), "Both", "A,B"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_prediction_that_is_no_class_is_an_error(classes, answer, listed):
    a, b = classes
    data = read(f"pred,label\n{a},{a}\n{answer},{a}\n{b},{b}\n{answer},{b}\n{b},{b}\n", listed)
    assert (data.predictions.classes != data.labels).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("content", "listed", "cause"),
    [
        ("pred,label\na,a\n,\t\n,a\nb,\n", None, "line 5.*label is empty"),
        ("pred,label\na,a\n[invalid],[invalid]\n", None, "line 3.*label .invalid. is no class"),
        ("pred,label\n,a\nNaN,b\n", None, "no class, and nor is any other"),
        ("pred,label,conf\n,a,\na,a,\n", None, "line 3.*empty"),
        ("pred\n1\n2\n3\n", "0,1,2", "'3' is not one of the classes"),
        ("pred\ncat\ncat\nhound\n", "cat,dog", "'hound' is not one of the classes"),
        ("pred\n+\n-\n", None, "--classes"),
        ("pred\na\n\nb\n", None, "line 3 has no prediction"),
        ('pred\na\nb\n""\n', None, "line 4 has no prediction"),
        ("pred,conf\na,.9\n,\nb,.8\n", None, "line 3 has no prediction"),
        ("pred,conf\na,.9\nb,.8\nAccuracy,.5\n", "a,b", "line 4 has no prediction"),
        ("id,pred\n1,a\n2,b\nMade in May,\n", None, "line 4 has no prediction"),
    ],
)
def test_what_may_be_no_mistake_of_the_models_is_not_counted_as_one(content, listed, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, listed, labelled="label" in content)


@pytest.mark.parametrize("classes", [("0", "1"), ("cat", "dog")])
def test_rows_with_no_class_are_errors_in_every_certificate(classes):
    a, b = classes
    rows = [f"{a},{a},.9", f"{b},{b},.8", f",{a},", f",{b},.6"] * 5
    data = read("\n".join(["pred,label,conf", *rows]))
    said, labels = data.predictions, data.labels
    with pytest.warns(UserWarning, match="no class for 10"):
        found = pacjax.certify_predictions(said, labels)
    assert (found.errors, found.n) == (10, 20)
    pacjax.save_certificate(found, "out", bundle={"predictions": said, "labels": labels})

    save_plan(pacjax.stratify(said, n_labels=20, seed=0), "plan")
    with pytest.warns(UserWarning, match="no class for 10"):
        found = load_plan("plan").certify(labels)
    assert found.errors_inside + found.errors_outside == 10
    assert [*map(str, found.classes)] == [a, b]

    plan = pacjax.compare(pacjax.Predictions(labels), said, n_labels=20, seed=0)
    found = plan.certify(labels[plan.rows])
    assert (found.disagreements, found.worse, found.better) == (10, 10, 0)


@pytest.mark.parametrize("gap", [None, np.nan, "", pd.NA])
@pytest.mark.parametrize(("given", "names"), [(1, None), ("b", None), (1, ["a", "b"])])
def test_in_python_no_label_matches_a_missing_prediction(gap, given, names):
    def model(x):
        return np.array([given if row < 2 else gap for row in x[:, 0]], object)

    x, label = np.arange(4)[:, None], "b" if names else given
    for said in (
        pacjax.Predictions(pd.Series(model(x)), [1, 1, np.nan, 0], names=names),
        pacjax.predict(model, x, batched=True, batch_size=2, names=names),
    ):
        assert (said[1:].classes == label).tolist() == [True, False, False]
        with pytest.raises(ValueError, match="index 2"):
            pacjax.certify_predictions(said, said.classes)
        with pytest.raises(ValueError, match="no class for any row"):
            pacjax.certify_predictions(said[2:], [label] * 2)


def test_one_long_name_does_not_take_its_room_in_every_row(monkeypatch):
    monkeypatch.setattr("pacjax.certificates._base.classes._MOST_CHARACTERS", 10_000)
    name, n = "c" * 200, 10_000
    content = "pred,label\n" + "a,a\nb,b\n" * (n // 2) + f"{name},a\na,{name}\n"
    pacjax.certify_predictions(pacjax.Predictions(["a"]), ["a"])  # so that nothing is left to load
    tracemalloc.start()
    data = read(content)
    found = pacjax.certify_predictions(data.predictions, data.labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.errors, found.n) == (2, n + 2)
    assert peak < 4 * len(name) * n  # what one array of NumPy's strings would take
    monkeypatch.undo()
    assert pacjax.certify_predictions(data.predictions[:], data.labels).hashes == found.hashes


def test_two_models_must_have_the_same_rows():
    def both(new):
        files = (read(text, labelled=False) for text in ("id,pred\na,0\nb,1\n", new))
        return check_same_rows(*files, (Path("old"), Path("new")))

    assert both("pred,id\n1,a\n1,b\n") == "id"
    assert both("pred\n1\n1\n") is None
    for new in ("id,pred\nb,1\na,0\n", "file,pred\nb,1\na,0\n", "id,pred\na,0\n"):
        with pytest.raises(ValueError, match="same rows in the same order"):
            both(new)


def planned(classes=("cat", "dog"), folder="plan"):
    """The models disagree on the first, third and fourth rows, so all three are drawn."""
    old, new = (np.array(classes)[picks] for picks in ([0, 0, 1, 1, -1], [1, 0, 0, 0, -1]))
    plan = pacjax.compare(pacjax.Predictions(old), pacjax.Predictions(new), n_labels=9, seed=19)
    save_plan(plan, folder)
    return plan


def sheet(*labels, rows=(1, 3, 4)):
    lines = ["row,label", *(f"{row},{label}" for row, label in zip(rows, labels, strict=True))]
    Path("sheet.csv").write_text("\n".join(lines))
    return Path("sheet.csv")


def test_a_plan_opens_as_it_was_saved_and_is_no_certificate():
    plan = planned()
    assert load_plan("plan").draft == plan.draft
    with pytest.raises(ValueError, match="already holds"):
        save_plan(plan, "plan")
    with pytest.raises(ValueError, match="waits for labels"):
        pacjax.load_certificate("plan/plan.json")
    with pytest.raises(ValueError, match="waits for labels"):
        pacjax.save_certificate(plan.draft, "out")
    path = Path("plan/plan.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"n_pool": 50}))
    with pytest.raises(ValueError, match="was changed"):
        load_plan("plan")


@pytest.mark.parametrize(
    ("classes", "typed", "listed", "expected"),
    [
        (("cat", "dog"), ["dog", " Cat", "cat"], ["cat", "dog"], ["cat", "cat", "dog"]),
        (("cat", "dog"), ["owl", "cat", "cat"], ["owl"], ["cat", "cat", "owl"]),
        (("cat", "dog"), [0, 1, 1], ["0=dog", "1=cat"], ["cat", "cat", "dog"]),
        ((0, 5, 2), ["3.0", "5.0", "0.0"], None, [5, 0, 3]),
        ((0, 1), [7, 1, 0], ["7"], [1, 0, 7]),
        ((0, 1), ["yes", "no", "no"], ["no", "yes"], [0, 0, 1]),
    ],
)
def test_a_sheet_in_any_order_gives_each_row_its_label(classes, typed, listed, expected):
    path, listed = sheet(*typed, rows=(4, 1, 3)), listed and ",".join(listed)
    labels, *_ = read_labels(path, planned(classes), {}, listed)
    assert labels.tolist() == expected


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ((1, 3, 4), (0, "", 1), "line 3 has no label"),
        ((1, 3, 4), (0, "?", 1), "missing value"),
        ((1, 3, 4), (0, 11, 1), "'11' is not one of the classes"),
        ((1, 3, 4), (0, "cat", 1), "--classes"),
        ((1, 3), (0, 1), "lacks 1 of the rows drawn, such as row 4"),
        ((1, 3, 4, 3), (0, 1, 1, 1), "row 3 is also on line 3"),
        ((1, 3, 4, 5), (0, 1, 1, 1), "row 5, which this plan did not draw"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_cause(rows, labels, cause):
    with pytest.raises(ValueError, match=cause):
        read_labels(sheet(*labels, rows=rows), planned((0, 1)), {})


def test_another_plans_sheet_is_refused_though_it_has_the_same_rows():
    ours, theirs, path = planned((0, 1)), planned((1, 0), "other"), Path("other/labels.csv")
    path.write_bytes(path.read_bytes().replace(b",,", b",1,"))
    assert ours.rows.tolist() == theirs.rows.tolist()
    assert read_labels(path, theirs, {}, code=_code(theirs))[0].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="from another plan"):
        read_labels(path, ours, {}, code=_code(ours))


def test_a_sheet_shows_ids_as_text_and_nothing_that_the_model_said():
    rows = ["=1+1,0,cat,.6", "b,0,cat,.7", "@c,1,dog,.8", '"d,""e",1,dog,.9', "f,1,dog,.9"]
    text = "\n".join(["id,prediction,name,confidence", *rows])
    write_plan(planned(), Path("out"), read(text, labelled=False))
    header, *lines = csv.reader(Path("out/labels.csv").read_text("utf-8-sig").splitlines())
    assert header == ["row", "label", "line in the pool", "pool id", "plan code"]
    assert [line[:4] for line in lines] == [
        ["1", "", "2", "'=1+1"],
        ["3", "", "4", "'@c"],
        ["4", "", "5", 'd,"e'],
    ]
    for column in ("name", "confidence", "prediction"):
        with pytest.raises(ValueError, match="would show"):
            read(text, labelled=False, id=column)
