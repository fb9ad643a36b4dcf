"""scikit-learn's exports, against its own predictions. scripts/make_onnx_exports.py made both."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_graphs import graph, node, save
from pacjax import load_onnx, verify

DATA = Path(__file__).parent / "data"
with np.load(DATA / "estimator_predictions.npz") as file:
    RECORDED = dict(file)
NAMES = sorted({key.partition("/")[0] for key in RECORDED})
CLASSIFIERS = [name for name in NAMES if not name.startswith("regressor")]


def estimator(name):
    return (
        load_onnx(DATA / f"estimator_{name}.onnx"),
        RECORDED[f"{name}/x"],
        RECORDED[f"{name}/said"],
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_highest_score_is_scikit_learns_class(name):
    model, x, said = estimator(name)
    scores = np.asarray(jax.vmap(model)(x))
    assert np.unique(said)[scores.argmax(axis=1)].tolist() == said.tolist()
    if f"{name}/probabilities" in RECORDED:
        # Most of the files keep their weights in float32.
        np.testing.assert_allclose(scores, RECORDED[f"{name}/probabilities"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_scikit_learns_class_is_proved_near_a_row_and_no_other_is(name):
    model, x, said = estimator(name)
    row, label = x[1], np.unique(said).tolist().index(said[1])
    labels = range(model.output_size)
    margins = [verify.margin(model, row - 1e-3, row + 1e-3, k, method="ibp") for k in labels]
    assert [bool(margin > 0) for margin in margins] == [k == label for k in labels]


@pytest.mark.parametrize("name", ["regressor", "regressor_64"])
def test_a_regressor_gives_scikit_learns_values(name):
    model, x, said = estimator(name)
    np.testing.assert_allclose(jax.vmap(model)(x), said.reshape(len(x), -1), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("tree", "decision trees.*--predictions"),
        ("svm", "support vectors.*--predictions"),
        ("votes", "one-vs-one.*--predictions"),
        ("labels", "multi-label.*--predictions"),
        ("rest", "0.5 where scikit-learn's does at 0"),
    ],
)
def test_what_cannot_be_read_is_refused_for_its_true_cause(name, cause):
    with pytest.raises(ValueError, match=cause):
        load_onnx(DATA / f"estimator_refused_{name}.onnx")


def test_a_probability_that_stands_for_a_raw_score_is_refused(tmp_path):
    nodes = [
        node("Sigmoid", "x", "p"),
        node("Mul", "minus,p", "q"),
        node("Concat", "q,p", "scores", axis=1),
        node("ArgMax", "scores", "label", axis=1),
    ]
    with pytest.raises(ValueError, match=r"always gives the second class.*raw_scores"):
        load_onnx(save(graph(nodes, [1, 1], {"minus": -1.0}, outputs="label,scores"), tmp_path))


def test_more_scores_than_classes_are_refused():
    with pytest.raises(ValueError, match=r"6 scores for 3 classes.*raw_scores"):
        load_onnx(DATA / "estimator_doubled.onnx")


@pytest.mark.parametrize("name", ["labels", "binary", "linear"])
def test_a_default_scikit_learn_export_gives_its_probabilities(name):
    path = DATA / f"sklearn_{name}.onnx"
    x = np.random.default_rng(0).normal(1, 2, (20, 3)).astype(np.float32)
    labels, maps = onnxruntime.InferenceSession(path).run(None, {"X": x})
    model = load_onnx(path)
    scores = np.array([model(row) for row in x])

    np.testing.assert_allclose(scores, [[*row.values()] for row in maps], atol=1e-6)
    assert np.array([*maps[0]])[scores.argmax(axis=1)].tolist() == list(labels)
    assert verify.margin(model, x[0], x[0], scores[0].argmax()) > 0
    assert model.outputs == {"output_probability": (1, len(maps[0]))}
    np.testing.assert_allclose(
        load_onnx(path, output="output_probability")(x[0]), scores[0], atol=1e-6
    )


def test_a_label_that_is_not_the_highest_score_is_not_dropped(tmp_path):
    model = onnx.load(DATA / "sklearn_labels.onnx")
    next(node for node in model.graph.node if node.op_type == "ArgMax").input[0] = "X"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ValueError, match=r"ArgMax.*scores as the only output"):
        load_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["labels", "binary"])
def test_classes_in_another_order_are_not_dropped(name, tmp_path):
    model = onnx.load(DATA / f"sklearn_{name}.onnx")
    if name == "labels":
        table = next(tensor for tensor in model.graph.initializer if tensor.name == "classes")
        table.CopyFrom(onnx.numpy_helper.from_array(np.int32([2, 1, 0]), "classes"))
    else:
        node = next(node for node in model.graph.node if node.op_type == "LinearClassifier")
        next(a for a in node.attribute if a.name == "classlabels_ints").ints[:] = [1, 0]
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="not in sorted order"):
        load_onnx(tmp_path / "model.onnx")


def test_a_linear_classifier_with_another_transform_is_refused(tmp_path):
    model = onnx.load(DATA / "sklearn_linear.onnx")
    node = next(node for node in model.graph.node if node.op_type == "LinearClassifier")
    next(a for a in node.attribute if a.name == "post_transform").s = b"PROBIT"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="LinearClassifier"):
        load_onnx(tmp_path / "model.onnx")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in NAMES:
        shutil.copy(DATA / f"estimator_{name}.onnx", tmp_path / f"{name}.onnx")
    monkeypatch.chdir(tmp_path)


def save_table(path, x, labels=None, gap=""):
    rows = [[gap if np.isnan(value) else str(value) for value in row] for row in x]
    table = [["a", "b", "c"], *rows]
    if labels is not None:
        table = [[*row, label] for row, label in zip(table, ["label", *labels], strict=True)]
    Path(path).write_text("".join(",".join(row) + "\n" for row in table))


@pytest.mark.slow
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", ["logistic_binary_64", "svc_binary", "rest", "rest_svc"])
def test_certify_counts_scikit_learns_errors(name, run):
    _, x, said = estimator(name)
    labels = np.roll(said, 1)
    save_table("test.csv", x, labels)
    record = json.loads(run(f"certify {name}.onnx --test test.csv --json")[1])
    assert record["errors"] == (labels != said).sum()


@pytest.mark.usefixtures("folder")
def test_missing_inputs_are_filled_in_as_the_imputer_does(run):
    _, x, said = estimator("imputer")
    save_table("empty.csv", x, said)
    save_table("named.csv", x, said, gap="NA")
    np.savez("arrays.npz", x=x, y=said)
    for number, test in enumerate(["empty.csv", "named.csv", "arrays.npz"]):
        record = json.loads(run(f"certify imputer.onnx --test {test} --json --out {number}")[1])
        assert (record["n"], record["errors"]) == (len(x), 0)
        assert f"missing inputs ({np.isnan(x).sum()})" in " ".join(record["source"]["notes"])
    assert run("check 0 --strict")[0] == 0


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("certify logistic_64.onnx --test gaps.csv", "the cell is empty"),
        ("certify imputer.onnx --test infinite.csv", "not a finite number"),
        ("compare imputer.onnx imputer_64.onnx --pool gaps.csv --out o", "the cell is empty"),
        ("compare imputer.onnx copy.onnx --pool void.csv --out o", "line 3 has no inputs"),
    ],
)
def test_missing_inputs_are_refused_where_no_one_value_stands_for_them(line, cause, run):
    _, x, said = estimator("imputer")
    save_table("gaps.csv", x, said)
    save_table("infinite.csv", x, said, gap="inf")
    save_table("void.csv", np.insert(x, 1, np.nan, axis=0))
    shutil.copy("imputer.onnx", "copy.onnx")
    status, _, err = run(line + " --budget 5" * line.startswith("compare"))
    assert status == 2
    assert cause in " ".join(err.split())


@pytest.mark.slow
@pytest.mark.usefixtures("folder")
def test_a_regressor_is_quantified(run):
    """Its output is w·x + b, so on a box it passes its value at the centre half of the time."""
    _, x, said = estimator("regressor")
    lines = [f"(declare-const {name} Real)" for name in ("X_0", "X_1", "X_2", "Y_0", "Y_1")]
    lines += [
        f"(assert (>= X_{i} {v - 1})) (assert (<= X_{i} {v + 1}))" for i, v in enumerate(x[0])
    ]
    Path("half.vnnlib").write_text("\n".join([*lines, f"(assert (>= Y_0 {said[0, 0]}))"]))
    line = "quantify regressor.onnx half.vnnlib --boxes 200 --samples 2000 --delta 1e-6 --json"
    record = json.loads(run(f"{line} --seed 0")[1])
    assert 0.4 < record["risk_lower"] <= 0.5 <= record["risk_upper"] < 0.6
