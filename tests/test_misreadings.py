"""Files and defaults that could give a false certificate give the right one, or are refused."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacjax
from onnx_graphs import graph, node, save
from pacjax import Predictions
from pacjax._ids import association, repeated_id
from pacjax.io._data.classes import Classes
from pacjax.io._data.datasets import Layout, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.predictions import read_predictions

RANDOM, N = np.random.default_rng(0), 600
CHANCE = RANDOM.random(N)
TRUTH, LIKELIER, TUNED = 1 * (RANDOM.random(N) < CHANCE), 1 * (CHANCE > 0.5), 1 * (CHANCE > 0.1)
SCORES, WORDS = {"p_0": 1 - CHANCE, "p_1": CHANCE}, np.array(["no", "yes"])
COIN, FIVE = RANDOM.integers(0, 2, N), RANDOM.integers(0, 5, N)
IDS = np.array([f"S{number}" for number in RANDOM.permutation(N)])


def mostly(values, share):
    return np.where(RANDOM.random(N) < share, values, RANDOM.permutation(values))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(columns, name="file.csv"):
    pd.DataFrame(columns).to_csv(name, index=False)
    return Path(name)


def errors(columns, classes=None, **flags):
    known = Classes.from_flag(classes and classes.split(","))
    data = read_predictions(written(columns), Headings(**flags), known, labelled=True)
    return (data.predictions.classes != data.labels).sum()


GOOD, BETTER = mostly(FIVE, 0.7), mostly(FIVE, 0.9)
RIVALS = {
    "the label is the likelier class": (SCORES | {"label": LIKELIER, "churn": TRUTH}, "label"),
    "the label is thresholded": (SCORES | {"class": TUNED, "churn": TRUTH}, "label"),
    "the model is useless": ({"pred": LIKELIER, "label": LIKELIER, "churn": COIN}, "label"),
    "the label was corrected": ({"pred": GOOD, "label": BETTER, "churn": FIVE}, "label"),
    "a threshold": (SCORES | {"y_true": TRUTH, "flagged": TUNED}, "prediction"),
    "beside a prediction": (
        {"pred": LIKELIER, "score": CHANCE.round(2), "y_true": TRUTH, "flagged": TUNED},
        "prediction",
    ),
    "beside a confidence": (
        {"pred": LIKELIER, "conf": abs(CHANCE - 0.5), "y_true": TRUTH, "flagged": TUNED},
        "prediction",
    ),
    "a threshold for each group": (
        SCORES | {"y_true": TRUTH, "flagged": 1 * (CHANCE > 0.3 + 0.3 * COIN)},
        "prediction",
    ),
    "among many classes": (
        {"pred": GOOD, "y_true": FIVE, "flagged": mostly(GOOD, 0.9)},
        "prediction",
    ),
}


@pytest.mark.parametrize("case", RIVALS)
def test_a_column_that_could_be_the_truth_or_the_prediction_needs_its_flag(case):
    columns, role = RIVALS[case]
    with pytest.raises(ValueError, match=f"the {role} could be.* --{role}"):
        errors(columns)
    if role == "prediction":
        expected = (columns["flagged"] != columns["y_true"]).sum()
        assert errors(columns, prediction="flagged") == expected
    else:
        said = "pred" if "pred" in columns else [*columns][2]
        assert errors(columns, label="churn", prediction=said) == (
            (columns[said] != columns["churn"]).sum()
        )


def test_a_models_own_class_is_no_label_though_nothing_else_could_be():
    for own in (LIKELIER, TUNED):
        with pytest.raises(ValueError, match="could be the model's own class"):
            errors(SCORES | {"label": own})
    with pytest.raises(ValueError, match="--prediction-column"):
        read_predictions(written(SCORES | {"label": TUNED}), Headings(), Classes(), labelled=False)


@pytest.mark.parametrize("said", [SCORES, {"pred": LIKELIER, "conf": abs(CHANCE - 0.5)}])
def test_a_file_with_one_plain_reading_needs_no_flag(said):
    others = {
        "correct": LIKELIER == TRUTH,
        "in_words": WORDS[TRUTH],
        "is_sure": abs(CHANCE - 0.5) > 0.3,
        "weekend": COIN,
        "smoker": mostly(TRUTH, 0.25),
        "fold": np.arange(N) % 2,
        "batch": np.arange(N) // 8,
        "store_id": FIVE,
        "age": RANDOM.integers(18, 90, N),
        "text": RANDOM.zipf(1.3, N).astype(str),
        "id": IDS,
    }
    columns = said | others | {"label": TRUTH}
    assert errors(columns) == (LIKELIER != TRUTH).sum()
    assert errors({"pred": TRUTH, "label": TRUTH, "id": IDS}) == 0


def test_a_data_files_label_is_doubted_if_it_is_the_prediction_again():
    columns = {"a": CHANCE, "churn": COIN, "label": LIKELIER, "prediction": LIKELIER}
    with pytest.raises(ValueError, match=r"could be.*'churn'"):
        read_dataset(written(columns), Layout(1, 2, features=("a",)))


@pytest.mark.parametrize(
    ("said", "truth", "classes", "expected"),
    [
        ("0389 389 389", "0389 389 0389", None, 1),
        ("o O x", "O O x", None, 1),
        ("0 1 A", "0 A A", None, 1),
        ("0 1 1", "0.0 1.0 0.0", None, 1),
        ("0 1 1", "0,000 1,000 0,000", None, 1),
        ("-1 1 1", "-1 +1 -1", None, 1),
        ("0 1 1", "False True False", None, 1),
        ("cat dog dog", "Cat Dog Cat", None, 1),
        (f"{2**53} {2**53 + 1}", f"{2**53 + 1} {2**53 + 1}", None, 1),
        ("o x x", "O x x", "o,x", 0),
        ("o x x", "O x x", "o,O,x", 1),
        ("yes no no", "1 0 1", "1=yes,0=no", 1),
        ("0 1 1", "yes no yes", "yes,no", 1),
        ("o x x", "O x x", None, "could be the class 'o' or another"),
        ("389 4019", "0389 4019", None, "could be the class '389' or another"),
        ("1 2 2", "1 2 2.0", None, "could be the class '2' or another"),
        ("5 2", "5,000 2,000", None, "could be the class '5' or another"),
        ("5 2", "5,000 2", "2,5", "could be the class '5' or another"),
        ("yes no no", "1 0 1", None, "which number is which"),
        ("yes no no", "1 0 1", "yes,no", "which number is which"),
    ],
)
def test_two_spellings_are_one_class_only_where_that_is_shown(said, truth, classes, expected):
    columns = {"prediction": said.split(), "label": truth.split()}
    if isinstance(expected, int):
        assert errors(columns, classes) == expected
    else:
        with pytest.raises(ValueError, match=expected):
            errors(columns, classes)


def test_a_models_classes_may_differ_only_in_their_capitals():
    path = written({"a": [0.5] * 3, "label": ["o", "O", "x"]})
    assert read_dataset(path, Layout(1, 3, classes=("x", "o", "O"))).y.tolist() == [1, 2, 0]
    for n_classes in (2, 3):
        with pytest.raises(ValueError, match="one class or two"):
            read_dataset(path, Layout(1, n_classes))


def test_numbers_beside_named_classes_are_refused_in_python():
    said = Predictions.from_probabilities(pd.DataFrame({"yes": CHANCE, "no": 1 - CHANCE}))
    plan = pacjax.compare(said, Predictions(WORDS[TUNED], names=said.names), n_labels=5)
    for call in (
        lambda: pacjax.certify_predictions(said, TRUTH),
        lambda: plan.certify(TRUTH[plan.rows]),
        lambda: pacjax.stratify(said[:300], n_labels=5, design=(said[300:], TRUTH[300:] > 0)),
        lambda: pacjax.certify(lambda x: x, (np.c_[CHANCE, CHANCE], TRUTH), names=said.names),
    ):
        with pytest.raises(ValueError, match=r"places in that list.*codes of your own"):
            call()
    assert pacjax.certify_predictions(said, WORDS[TRUTH]).errors == (LIKELIER != TRUTH).sum()


def test_the_association_is_the_squared_correlation_and_owes_nothing_to_small_groups():
    assert association(LIKELIER, TRUTH) == pytest.approx(
        stats.pearsonr(LIKELIER, TRUTH)[0] ** 2, abs=2 / N
    )
    assert association(np.arange(N) // 2, COIN) == 0


TWICE, RESUMED = np.tile(np.arange(N // 2), 2), np.r_[0:400, 200:400]


@pytest.mark.parametrize(
    ("heading", "rows"),
    [
        ("doc_id", TWICE),
        ("id", np.r_[0 : N - 1, 7]),
        ("patient_id", np.arange(N) % 4),
        ("utterance_id", RESUMED),
        ("path", RESUMED),
        ("Aufgabe", TWICE),
        ("", RESUMED),
    ],
)
def test_a_repeated_id_is_refused_in_a_sample(heading, rows):
    columns = {heading: IDS[rows], "a": CHANCE[rows], "pred": LIKELIER[rows], "y_true": TRUTH[rows]}
    path, layout = written(columns), Layout(1, 2, features=("a",))
    frame = pd.DataFrame(columns).set_index(heading)
    said = Predictions(frame["pred"], frame["a"])
    for call in (
        lambda: errors(columns),
        lambda: read_predictions(path, Headings(), Classes(), labelled=False),
        lambda: read_dataset(path, layout, independent=True),
        lambda: read_dataset(path, layout, independent=True, labelled=False),
        lambda: pacjax.certify_predictions(said, TRUTH[rows]),
        lambda: pacjax.stratify(said, n_labels=9),
        lambda: pacjax.compare(said, said, n_labels=9),
        lambda: pacjax.certify(lambda x: x, (frame[["a", "a"]], frame["y_true"])),
    ):
        with pytest.raises(ValueError, match="not independent draws"):
            call()
    assert len(read_dataset(path, layout).x) == N  # design rows need not be independent


def test_the_index_of_joined_tables_is_no_id():
    labels = pd.concat([pd.Series(half) for half in np.split(TRUTH, 2)])
    assert pacjax.certify_predictions(Predictions(LIKELIER), labels).n == N


def test_values_that_repeat_in_independent_rows_are_not_taken_for_ids():
    for seed in range(300):
        draw = np.random.default_rng(seed)
        n, size = (10 ** draw.uniform([1.5, 0.5], 4)).astype(int)
        values = draw.choice(size, n, p=draw.dirichlet(np.full(size, 10 ** draw.uniform(-1, 3))))
        assert repeated_id([("question", values)], values % 3) is None


def two_files(old_rows, new_rows, *headings):
    new = LIKELIER ^ (np.arange(N) % 10 == 0)
    for name, said, rows in (("old.csv", LIKELIER, old_rows), ("new.csv", new, new_rows)):
        written({"pred": said[rows]} | dict.fromkeys(headings, IDS[rows]), name)
    return new


def test_two_files_in_different_orders_are_refused(run):
    line, in_order = "compare old.csv new.csv --out plan --json", np.arange(N)
    new = two_files(in_order, np.r_[1, 0, 2:N], "Probe")
    assert "has the Probe" in run(line)[2]
    two_files(LIKELIER.argsort(), new.argsort())
    assert "sorted by its own predictions" in run(line)[2]
    two_files(in_order, in_order[::-1])
    assert "than by chance" in run(line)[2]
    # Ids show that even a model which only guesses has its rows in the right order.
    two_files(in_order, in_order, "Probe")
    written({"Probe": IDS, "pred": COIN}, "new.csv")
    assert json.loads(run(line)[1])["n_rows"] == (LIKELIER != COIN).sum()


def test_in_python_the_inputs_or_an_index_show_that_rows_line_up():
    x, guess = np.c_[LIKELIER, COIN], lambda x: x[:, 1]
    with pytest.raises(ValueError, match="than by chance"):
        pacjax.compare(Predictions(LIKELIER), Predictions(COIN), n_labels=N)
    for both in (
        [Predictions(pd.Series(one, IDS)) for one in x.T],
        [pacjax.predict(model, x, batched=True) for model in (lambda x: x[:, 0], guess)],
    ):
        assert len(pacjax.compare(*both, n_labels=N).rows) == (LIKELIER != COIN).sum()


def test_a_sheet_whose_ids_or_inputs_left_their_rows_is_refused(run):
    save(graph([node("MatMul", "x,w")], [1, 2], {"w": np.eye(2)}), Path())
    written({"a": CHANCE * 1e3, "b": CHANCE[::-1] * 1e3}, "inputs.csv")
    written({"id": [f"{n:04}" for n in range(N)], "pred": LIKELIER}, "said.csv")
    for pool, shown in (("said.csv", "pool id"), ("inputs.csv --model model.onnx", "input a")):
        assert run(f"stratify {pool} --budget {N} --out {shown[0]}")[0] == 0
        Path(pool.split()[0]).unlink()
        # As a spreadsheet saves it: with no leading zeros, and in fewer digits.
        sheet = pd.read_csv(path := f"{shown[0]}/labels.csv").assign(label=TRUTH).round(2)[::-1]
        sheet.assign(**{shown: np.roll(sheet[shown], 1)}).to_csv(path, index=False)
        assert f"the {shown} of row 1 is" in run(f"stratify --labels {path}")[2]
        sheet.to_csv(path, index=False)
        assert run(f"stratify --labels {path}")[0] == 0


def test_by_default_each_draw_has_a_fresh_seed_that_repeats_it(run, monkeypatch):
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
    old, new = Predictions(LIKELIER), Predictions(two_files(slice(N), slice(N)))
    for make in (
        lambda **seed: pacjax.compare(old, new, n_labels=20, **seed),
        lambda **seed: pacjax.stratify(
            Predictions(LIKELIER[:21], CHANCE[:21]), n_labels=19, **seed
        ),
    ):
        first, second = make(), make()
        assert first.rows.tolist() != second.rows.tolist()
        assert make(seed=first.draft.seed).rows.tolist() == first.rows.tolist()
    for out in "ab":
        run(f"compare old.csv new.csv --budget 20 --out {out}")
    seed = pacjax.io.load_plan("a").draft.seed
    run(f"compare old.csv new.csv --budget 20 --out c --seed {seed}")
    a, b, c = (Path(out, "labels.csv").read_bytes() for out in "abc")
    assert b != a == c


def test_every_guarantee_over_a_draw_defaults_to_a_fresh_seed():
    made = pacjax.stratify, pacjax.compare, pacjax.screen, pacjax.certify_noise, pacjax.quantify
    assert {f.__kwdefaults__["seed"] for f in (*made, pacjax.noise.failure_interval)} == {None}


def test_a_model_with_two_outputs_is_certified_and_checked_on_the_one_named(run):
    nodes = [node("Neg", "x", "embedding"), node("Identity", "x", "logits")]
    proto = graph(nodes, [1, 2], {})
    proto.graph.output.add().CopyFrom(proto.graph.output[0])
    proto.graph.output[0].name, proto.graph.output[1].name = "embedding", "logits"
    save(proto, Path())
    np.savez("test.npz", x=np.c_[1 - CHANCE, CHANCE], y=TRUTH)
    assert "--output" in run("certify model.onnx --test test.npz")[2]
    for out, flags in (("plain", ""), ("bundled", "--bundle")):
        run(f"certify model.onnx --test test.npz --output logits --out {out} {flags}")
        assert pacjax.load_certificate(out).errors == (LIKELIER != TRUTH).sum()
        assert "model.onnx, output logits" in Path(out, "report.html").read_text("utf-8")
        assert run(f"check {out} --strict")[0] == 0


@pytest.mark.parametrize("flags", ["", "--bundle", "--bundle --whole-files"])
def test_a_folder_with_blank_predictions_is_certified_and_checked(flags, run):
    said = pd.DataFrame({"pred": np.where(COIN, LIKELIER, np.nan), "label": TRUTH, "day": FIVE})
    said.to_parquet("said", partition_cols=["day"], index=False)
    assert run(f"certify --predictions said --out out {flags}")[0] == 0
    assert pacjax.load_certificate("out").errors == (said["pred"] != TRUTH).sum()
    assert run("check out --strict")[0] == 0
    if flags != "--bundle":
        next(Path("out" if flags else "said").rglob("*.parquet")).unlink()
        assert run("check out")[0] == 1


def test_two_models_may_both_leave_rows_unanswered(run):
    for name, blank in (("old.csv", FIVE == 0), ("new.csv", FIVE < 2)):
        written({"id": IDS, "pred": np.where(blank, "NaN", WORDS[TRUTH])}, name)
    assert run(f"compare old.csv new.csv --classes no,yes --budget {N} --out plan")[0] == 0
    sheet = pd.read_csv("plan/labels.csv")
    sheet.assign(label=WORDS[TRUTH[sheet["row"] - 1]]).to_csv("plan/labels.csv", index=False)
    assert json.loads(run("compare --labels plan/labels.csv --json")[1])["worse"] == sum(FIVE == 1)


def class_scores(n_classes, spread, n=3000):
    """Probabilities, and true classes that are drawn from them."""
    draw = np.random.default_rng(n_classes)
    p = draw.dirichlet([spread] * n_classes, n)
    return p, (p.cumsum(axis=1) < draw.random((n, 1))).sum(axis=1)


def by_class(p):
    return {f"prob.{k}": column for k, column in enumerate(p.T)}


@pytest.mark.parametrize("decimals", [2, 9])
@pytest.mark.parametrize("weights", [[1] * 10, [1, 1, 1.3], [1, 1.01, 1], [1.5, 4, 11]])
def test_a_class_from_rounded_or_weighted_scores_is_the_models_own(weights, decimals):
    p, truth = class_scores(len(weights), 2)
    own, scores = (p * weights).argmax(axis=1), by_class(p.round(decimals))
    for others in ({}, {"genre": truth}, {"genre": truth, "pred": p.argmax(axis=1)}):
        with pytest.raises(ValueError, match="--label"):
            errors(scores | others | {"label": own})
    if len({*weights}) > 1:
        with pytest.raises(ValueError, match="prediction could be 'response'"):
            errors(scores | {"truth": truth, "response": own})
    assert errors(scores | {"label": truth}) == (p.round(decimals).argmax(axis=1) != truth).sum()


@pytest.mark.parametrize("n_classes", [2, 3, 10, 100])
def test_the_true_labels_of_a_good_model_are_not_taken_for_its_own(n_classes):
    p, truth = class_scores(n_classes, 0.05 / n_classes, N)
    for scores in (p, p.round(2), np.eye(n_classes)[p.argmax(axis=1)]):
        assert errors(by_class(scores) | {"label": truth}) == (scores.argmax(axis=1) != truth).sum()


def test_a_score_under_any_heading_shows_a_tuned_class_but_a_loss_does_not():
    said = {"pred": LIKELIER, "churn_prob": CHANCE}
    with pytest.raises(ValueError, match="label could be any of 'label', 'churn'"):
        errors(said | {"churn": TRUTH, "label": 1 * (CHANCE > 0.55)})
    with pytest.raises(ValueError, match="prediction could be 'flagged'"):
        errors(said | {"label": TRUTH, "flagged": TUNED})
    truth = TRUTH | LIKELIER
    loss = -np.log(np.where(truth, CHANCE, 1 - CHANCE))
    assert errors(said | {"label": truth, "loss": loss}) == (truth != LIKELIER).sum()


@pytest.mark.parametrize("rival", ["label", "class"])
@pytest.mark.parametrize("heading", ["reference", "expected"])
def test_a_heading_of_truth_does_not_outrank_other_labels(heading, rival):
    columns = {rival: mostly(LIKELIER, 0.8), heading: 1 * (CHANCE > 0.52), "pred": LIKELIER}
    with pytest.raises(ValueError, match=f"could be any of '{heading}', '{rival}'"):
        errors(columns)
    assert errors(columns, label=rival) == (columns[rival] != LIKELIER).sum()
    assert errors(columns | {rival: LIKELIER}) == (columns[heading] != LIKELIER).sum()


@pytest.mark.parametrize("size", [20, 100])
def test_rows_sorted_within_groups_are_refused_but_not_those_sorted_by_class(size):
    noisy = CHANCE + np.random.default_rng(0).normal(0, 0.3, N)
    apart = [1 * (s > 0.5)[np.lexsort((s, np.arange(N) // size))] for s in (CHANCE, noisy)]
    with pytest.raises(ValueError, match="sorted by its own predictions"):
        pacjax.compare(*map(Predictions, apart), n_labels=N)
    old, new = (one[np.lexsort((FIVE, np.arange(N) // size))] for one in (GOOD, BETTER))
    plan = pacjax.compare(Predictions(old), Predictions(new), n_labels=N)
    assert len(plan.rows) == (GOOD != BETTER).sum()


def test_ids_that_count_line_rows_up_once_they_are_named(run):
    for name, cut in (("old.csv", 0.5), ("new.csv", 0.7)):
        written({"id": np.arange(N) + 1, "pred": 1 * (np.sort(CHANCE) > cut)}, name)
    assert "--id-column" in run("compare old.csv new.csv --out plan")[2]
    assert run("compare old.csv new.csv --out plan --id-column id")[0] == 0


@pytest.mark.parametrize(
    "heading", ["row_ids", "ids", "key", "guid", "qid", "SK_ID_CURR", "id_patient", "mrn"]
)
def test_resampled_rows_are_refused_under_any_heading(heading):
    rows = np.random.default_rng(0).integers(0, 100, N)
    with pytest.raises(ValueError, match="not independent draws"):
        errors({heading: rows, "label": TRUTH[rows], "pred": LIKELIER[rows]})


def test_copies_are_refused_though_they_are_few_or_of_one_class():
    rows = np.arange(N) // 30
    frame = pd.concat([pd.DataFrame({"label": 1, "pred": LIKELIER, "a": CHANCE})] * 3)
    for call in (
        lambda: errors({"filename": IDS[rows], "label": TRUTH[rows], "pred": TRUTH[rows]}),
        lambda: errors(frame.reset_index()),
        lambda: pacjax.certify_predictions(frame["pred"], frame["label"]),
        lambda: pacjax.certify(lambda x: x, (frame[["a", "a"]], frame["label"])),
    ):
        with pytest.raises(ValueError, match="not independent draws"):
            call()


def test_groups_whose_rows_are_no_copies_are_read():
    said, task = {"label": TRUTH, "pred": LIKELIER}, np.arange(N) // 200
    tasks = said | {"task": task, "doc_id": np.arange(N) % 200}
    for columns in (tasks, said | {"store_id": np.random.default_rng(0).integers(0, 200, N)}):
        assert errors(columns) == (LIKELIER != TRUTH).sum()
    for columns in (
        {name: np.r_[cells, cells[:3]] for name, cells in tasks.items()},
        said | {"visit": task, "patient_id": np.arange(N) % 200},
    ):
        with pytest.raises(ValueError, match="not independent draws"):
            errors(columns)
