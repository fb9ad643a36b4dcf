"""The commands that certify from predictions, from a user's files to a checked certificate."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pacjax
from onnx_graphs import graph, node, save
from pacjax.io import _report

RANDOM = np.random.default_rng(0)
N = 6000
# Sorted by class, and with a handful of confidences, so that nearly all are tied.
TRUTH = np.repeat(["cat", "dog"], N // 2)
CONFIDENCE = RANDOM.choice([0.55, 0.7, 0.99, 1], N, p=[0.1, 0.1, 0.3, 0.5])
SAID = np.where(RANDOM.random(N) < CONFIDENCE, TRUTH, TRUTH[::-1])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("pool.csv", prediction=SAID, confidence=CONFIDENCE)


@pytest.fixture
def _no_figures(monkeypatch):
    monkeypatch.setattr(_report, "_svg", lambda _: b"")


def write(name, **columns):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def fill(folder, truth):
    """Label a plan's sheet, and turn it upside down. Returns its rows, from 0."""
    path = Path(folder, "labels.csv")
    lines = [*csv.DictReader(path.read_text("utf-8-sig").splitlines())][::-1]
    rows = np.array([int(line["row"]) - 1 for line in lines])
    write(
        path, **{name: [line[name] for line in lines] for name in lines[0]} | {"label": truth[rows]}
    )
    return rows


def saved(folder):
    return json.loads(Path(folder, "certificate.json").read_text())


def clopper_pearson(errors, n, delta):
    return pytest.approx(stats.beta.isf(delta, errors + 1, n - errors), rel=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("certify --predictions pool.csv", "no column of true labels"),
        ("certify --predictions pool.csv --design pool.csv", "--design is only for"),
        ("certify model.onnx --test pool.csv --per-class", "only for pacjax certify --predictions"),
        ("stratify pool.csv", "give --out"),
        ("stratify pool.csv --out pool.csv", "is a file"),
        ("stratify pool.csv --out plan --score radius", "only for pacjax stratify POOL --model"),
        ("stratify --labels pool.csv", "holds no plan.json"),
        ("compare pool.csv pool.csv --out plan", "given as both models"),
        ("compare pool.csv pool.csv --new-column prediction", "read for both"),
        ("plan stratified --budget 1 --mass .5 --risk-inside 0 --risk-outside 0", "at least 2"),
    ],
)
def test_a_bad_command_is_refused_and_writes_nothing(run, line, cause):
    status, out, err = run(line)
    assert (status, out, [*Path().iterdir()]) == (2, "", [Path("pool.csv")])
    assert cause in err


def test_a_sheet_of_0_and_1_is_refused_for_models_that_say_minus_1_and_1(run):
    write("old.csv", prediction=[-1, 1, -1])
    write("new.csv", prediction=[1, 1, -1])
    assert run("compare old.csv new.csv --out plan")[0] == 0
    fill("plan", np.array([0, 1, 0]))
    status, _, err = run("compare --labels plan/labels.csv")
    assert status == 2
    assert "not one of the classes" in err


def test_a_plan_keeps_its_choices_its_pool_and_its_sheet(run):
    write("new.csv", prediction=TRUTH)
    status, out, _ = run("compare pool.csv new.csv --budget 20 --out plan --target 0.5")
    assert status == 1  # a plan passes no gate
    assert f"disagree on {(SAID != TRUTH).sum()} of" in out
    fill("plan", TRUTH)
    labelled = Path("plan/labels.csv").read_bytes()
    write("new.csv", prediction=TRUTH[::-1])
    for line, cause in {
        "compare pool.csv new.csv --out plan --overwrite": "already holds a plan",
        "compare --labels plan/labels.csv --out plan --overwrite": "already holds",
        "compare --labels plan/labels.csv --delta 0.5": "--delta was fixed",
        "compare --labels plan/labels.csv": "new.csv has changed",
        "stratify --labels plan/labels.csv": "pacjax compare",
        "check plan": "waits for labels",
    }.items():
        status, _, err = run(line)
        assert status == 2
        assert cause in err
    assert Path("plan/labels.csv").read_bytes() == labelled


@pytest.mark.slow
def test_miss_rates_are_certified_and_checked(run):
    odd = "<script>$\\a^$"
    columns = {"y_pred": ["cat"] * 60 + [odd] * 40, "y_true": ["cat"] * 57 + [odd] * 43}
    write("test.csv", **columns)
    status, out, _ = run("certify --predictions test.csv --per-class --out out --target 0.05")
    assert status == 1
    assert odd in out
    assert "<script>" not in Path("out/report.html").read_text("utf-8")
    assert saved("out")["risk_upper"] == clopper_pearson(3, 100, 0.025)
    rates = {rate["label"]: rate["upper"] for rate in saved("out")["miss_rates"]}
    assert rates == {odd: clopper_pearson(3, 43, 0.0125), "cat": clopper_pearson(0, 57, 0.0125)}
    one = json.loads(run("certify --predictions test.csv --of-class Cat --json")[1])
    assert one["risk_upper"] == clopper_pearson(0, 57, 0.05)

    assert run("check out --strict")[0] == 0
    Path("test.csv").rename("moved.csv")
    assert [run(f"check out{flag}")[0] for flag in ("", " --strict")] == [0, 1]
    assert run("check out --strict --predictions moved.csv")[0] == 0
    write("test.csv", **columns | {"y_true": columns["y_pred"]})
    assert "FAILED: test" in run("check out")[1]


@pytest.mark.slow
@pytest.mark.usefixtures("_no_figures")
def test_a_pool_sorted_by_class_with_ties_is_stratified(run):
    write("design.csv", prediction=SAID[::4], confidence=CONFIDENCE[::4], label=TRUTH[::4])
    status, out, _ = run("stratify pool.csv --design design.csv --budget 400 --out plan")
    assert status == 0
    assert "worth about" in out
    rows = fill("plan", TRUTH)
    assert len(rows) == 400
    assert 150 < (TRUTH[rows] == "cat").sum() < 250
    assert run("stratify --labels plan/labels.csv --out out --target 0.2")[0] == 0

    c, wrong = saved("out"), (SAID != TRUTH)[rows]
    inside = CONFIDENCE[rows] >= c["epsilon"]
    assert (c["hits"], c["n_pool"]) == (np.sum(c["epsilon"] <= CONFIDENCE), N)
    assert (c["errors_inside"], c["n_inside"]) == (wrong[inside].sum(), inside.sum())
    assert (c["errors_outside"], c["n_outside"]) == (wrong[~inside].sum(), (~inside).sum())
    assert 0.078 < c["risk_upper"] < 0.11  # the first is the risk that the rows were drawn with
    assert run("check out --strict")[0] == 0
    write("pool.csv", prediction=SAID, confidence=CONFIDENCE[::-1])
    assert "FAILED: pool" in run("check out")[1]

    write("sure.csv", prediction=SAID, confidence=np.r_[[0.55] * 3, [1] * (N - 3)])
    status, _, err = run("stratify sure.csv --design design.csv --budget 400 --out short")
    assert status == 2
    assert "but the pool has 3" in err
    assert not Path("short").exists()


def threshold_model(name, at):
    steps = [node("Gemm", "x,w,b")]
    Path(save(graph(steps, [1, 1], {"w": [[-1.0, 1]], "b": [at, -at]}), Path())).rename(name)


@pytest.mark.slow
@pytest.mark.usefixtures("_no_figures")
def test_two_models_are_compared_as_their_predictions_are(run):
    x = np.random.default_rng(1).uniform(-1, 1, 2000).round(4)
    threshold_model("old.onnx", 0.00005)
    threshold_model("new.onnx", 0.20005)
    write("x.csv", x=x)
    write("both.csv", a=x > 0, b=x > 0.2)
    ways = {
        "models": "old.onnx new.onnx --pool x.csv",
        "files": "both.csv both.csv --prediction-column a --new-column b",
    }
    for way, files in ways.items():
        status, _, err = run(f"compare {files} --budget 50 --two-sided --out plan_{way}")
        assert status == 0, err
        fill(f"plan_{way}", (x > 0).astype(int))
        finish = f"compare --labels plan_{way}/labels.csv"
        assert run(f"{finish} --target 0.05")[0] == 1
        assert run(f"{finish} --target 0.15 --out {way}")[0] == 0
        c = saved(way)
        assert (c["worse"], c["better"]) == (50, 0)
        assert c["disagreements"] == ((x > 0) & (x <= 0.2)).sum()
        assert 0.05 < c["difference_lower"] < 0.1 < c["difference_upper"]
        assert run(f"check {way} --strict")[0] == 0
    assert saved("models")["rows"] == saved("files")["rows"]
    assert "FAILED: new_model" in run("check models --new old.onnx")[1]

    write("same.csv", prediction=SAID)
    c = json.loads(run("compare pool.csv same.csv --json")[1])
    assert 1 - 0.05 ** (1 / N) <= c["difference_upper"] < 0.002


@pytest.mark.slow
@pytest.mark.usefixtures("_no_figures")
def test_a_verified_radius_gives_the_share_that_is_stable(run):
    x, noise = np.random.default_rng(2).uniform(-1, 1, (2, 3000))
    threshold_model("model.onnx", 0.0)
    write("x.csv", x=x)
    options = "--score radius --domain -1 1 --classes low,high --budget 400"
    assert run(f"stratify x.csv --model model.onnx {options} --out plan")[0] == 0
    fill("plan", np.where(x + noise / 5 > 0, "high", "low"))
    assert run("stratify --labels plan/labels.csv --out out")[0] == 0
    c = pacjax.load_certificate("out")
    # The radius is |x|, which is uniform, and the label is flipped at 1 input in 20.
    assert 0.9 - c.epsilon < c.mass_lower < 1 - c.epsilon
    assert 0.05 < c.risk_upper < 0.1
    assert run("check out --strict")[0] == 0
    Path("model.onnx").unlink()
    assert [run(f"check out{flag}")[0] for flag in ("", " --strict")] == [0, 1]


@pytest.mark.slow
def test_a_planned_split_is_near_neymans(run):
    setting = "--budget 100000 --mass 0.8 --risk-inside 0.01 --risk-outside 0.3"
    found = json.loads(run(f"plan stratified {setting} --json")[1])
    spreads = 0.8 * np.sqrt(0.01 * 0.99), 0.2 * np.sqrt(0.3 * 0.7)
    assert found["n_outside"] == pytest.approx(1e5 * spreads[1] / sum(spreads), rel=0.03)
    assert found["worth"] == pytest.approx(1e5 * 0.068 * 0.932 / sum(spreads) ** 2, rel=0.03)
    assert found["plain_bound"] == clopper_pearson(6800, 100_000, 0.05)
