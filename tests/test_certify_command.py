"""`pacjax certify` and `pacjax check`, from files."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import stats

import pacjax

NETWORK = """
<ir_version: 10, opset_import: ["": 18]>
net (float[batch, 2] x) => (float[batch, {width}] y) <float[2, {width}] w = {{{weights}}}> {{
    z = MatMul(x, w)
    y = {last}(z)
}}"""


def save_network(path, weights="-1, 1, 0, 0", width=2, last="Softmax"):
    onnx.save(onnx.parser.parse_model(NETWORK.format(**locals())), path)


def rows(seed, n):
    """The model says "positive" above 0, and the truth is above 0.05."""
    x = np.random.default_rng(seed).uniform(-1, 1, (n, 2)).round(6)
    return [[a, b, "positive" if a > 0.05 else "negative"] for a, b in x.tolist()]


def save(path, table, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(table)


TEST, POOL = rows(1, 400), rows(2, 2000)
ERRORS = sum(0 < a <= 0.05 for a, *_ in TEST)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_network("model.onnx")
    save("design.csv", [["a", "b", "kind"], *rows(0, 200)])
    save("test.csv", [["Kind", "B", "A"], *(row[::-1] for row in TEST)], delimiter=";")
    save("pool.csv", [["a", "b"], *(row[:2] for row in POOL)])


def test_plain_from_a_model_with_one_output(run):
    save_network("one.onnx", "1, 0", 1, "Sigmoid")
    line = "certify one.onnx --test test.csv --features a,b --label kind --threshold 0.5 --json"
    status, out, _ = run(f"{line} --target 0.001")
    record = json.loads(out)
    assert (status, record["method"], record["errors"]) == (1, "plain", ERRORS)
    assert record["risk_upper"] == pytest.approx(stats.beta.isf(0.05, ERRORS + 1, 400 - ERRORS))

    record = json.loads(run(f"{line} --of-class Negative")[1])
    assert "class negative" in record["claim"]
    assert "above 0.5 is taken to mean class positive" in record["claim"]
    assert (record["of_class"], record["n"]) == (0, sum(row[2] == "negative" for row in TEST))


@pytest.mark.slow
def test_labelled_is_saved_and_checked(run, tmp_path):
    line = "certify model.onnx --test test.csv --design design.csv --cubes --domain -1 1 --out out"
    status, out, err = run(line)
    record = json.loads(Path("out/certificate.json").read_text())
    assert (status, record["method"], record["errors"]) == (0, "labelled", ERRORS)
    assert "With 95% confidence, the error rate is at most" in out
    assert "matched the model's outputs to the sorted class names" in err

    def check(flags="", folder="out"):
        status, out, _ = run(f"check {folder} --json {flags}")
        return status, [
            (f["name"], f["status"]) for f in json.loads(out)["findings"] if f["status"] != "passed"
        ]

    assert check() == (0, [])
    shutil.copytree("out", "far/away/out")
    assert check(folder="far/away/out") == (0, [])
    Path("test.csv").rename("moved.csv")
    assert check() == (0, [("test", "unchecked")])
    assert "taken on trust" in run("check out")[1]
    assert check("--strict") == (1, [("test", "unchecked")])
    assert check("--strict --test moved.csv") == (0, [])
    assert check("--test design.csv") == (1, [("test", "failed")])
    Path("moved.csv").rename("test.csv")

    save_network("other.onnx", "-1, 1.0000001, 0, 0")
    assert check("--model other.onnx") == (1, [("model", "failed")])
    assert check("--model pool.csv") == (1, [("model", "failed")])
    assert "Not checked: bound, test, design, regions." in run("check out --model pool.csv")[1]
    Path("far/away/out/report.html").write_text("All is well.")
    assert check(folder="far/away/out") == (1, [("report", "failed")])
    Path("far/away/out/certificate.json").write_text(json.dumps(record | {"risk_upper": 0.01}))
    assert ("record", "failed") in check(folder="far/away/out")[1]

    Path("model.onnx").rename("moved.onnx")
    assert "give it with --model" in run("check out")[2]
    regions = dict(np.load("out/regions.npz"))
    np.savez("out/regions.npz", **regions | {"lower": regions["lower"] - 1e-9})
    assert check() == (1, [("contents", "failed")])


@pytest.mark.slow
def test_screening_in_two_steps(run):
    first = "certify model.onnx --design design.csv --pool pool.csv --risk-inside 0.03 "
    first += "--max-radius 0.5,1 --budget 100 --delta 0.1 --domain -inf inf"
    status, out, _ = run(f"{first} --out waiting")
    assert status == 0
    assert "pacjax certify --labels" in out
    with open("waiting/labels.csv", encoding="utf-8-sig") as file:
        header, *sheet = csv.reader(file)
    assert header == ["row", "label", "line in the pool", "input a", "input b", "plan code"]
    assert all([*map(float, row[3:5])] == POOL[int(row[0]) - 1][:2] for row in sheet)

    second = "certify model.onnx --labels waiting/labels.csv --json"
    assert run(second)[0] == 2
    filled = [[row[0], POOL[int(row[0]) - 1][2].upper()] for row in reversed(sheet)]
    for table, flags, message in [
        (filled[1:], "", "lacks 1 of the rows drawn"),
        ([*filled, [9999, "positive"]], "", "did not draw"),
        (filled, "--risk-inside 0.001", "--risk-inside was fixed"),
        (filled, "--delta 0.05", "--delta was fixed"),
        (filled, "--pool design.csv", "is not the pool file"),
    ]:
        save("waiting/labels.csv", [header[:2], *table], delimiter=";")
        assert message in run(f"{second} {flags}")[2]

    scrambled = [[*row, original[2]] for row, original in zip(filled, sheet, strict=True)]
    save("waiting/scrambled.csv", [header[:3], *scrambled])
    assert "no longer match" in run("certify model.onnx --labels waiting/scrambled.csv")[2]
    save("pool.csv", [["a", "b"], *sorted(row[:2] for row in POOL)])
    assert "has changed since the plan was made" in run(second)[2]
    save("pool.csv", [["a", "b"], *(row[:2] for row in POOL)])

    record = json.loads(run(f"{first} --labels waiting/labels.csv --json --out out")[1])
    wrong = sum(0 < POOL[int(row[0]) - 1][0] <= 0.05 for row in sheet)
    assert (record["method"], record["n"]) == ("screened", len(sheet))
    assert record["errors"] + record["screened"]["errors_inside"] == wrong
    assert json.loads(run("check out --json")[1])["unchecked"] == ["labels"]

    save("waiting/labels.csv", [header[:2], *([row[0], "negative"] for row in sheet)])
    status, out, _ = run(f"{second} --out never")
    assert (status, json.loads(out)["status"], Path("never").exists()) == (1, "rejected", False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("certify model.onnx", "give MODEL --test, or MODEL --pool"),
        ("certify absent.onnx --test test.csv", "absent.onnx"),
        ("certify model.onnx --test design.csv --design design.csv", "same file as the design"),
        ("certify model.onnx --test pool.csv", "the model takes 2 inputs"),
        ("certify model.onnx --test design.csv --out .", "already holds"),
        ("certify model.onnx --test design.csv --out model.onnx/a", "cannot be made"),
        ("certify model.onnx --test design.csv --threshold 0", "leave out --threshold"),
        ("certify model.onnx --test design.csv --of-class cat", "they are 'negative', 'positive'"),
        ("certify model.onnx --test design.csv --risk-inside 0", "needs --pool"),
        ("certify model.onnx --test design.csv --max-radius wide", "must be numbers"),
        ("certify model.onnx --test design.csv --delta 2", "delta must be in"),
        ("certify model.onnx --pool pool.csv --design design.csv --out o", "--pool needs"),
        ("certify model.onnx --labels pool.csv", "holds no plan.json"),
        ("check .", "holds no certificate.json"),
    ],
)
def test_bad_input_gets_one_sentence(run, line, message):
    status, out, err = run(f"{line} --json")
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


@pytest.mark.slow
def test_noise_takes_the_order_of_columns_from_the_design_file_too(run):
    line = "noise model.onnx --data test.csv --design design.csv --claims bits --json"
    record = json.loads(run(line)[1])
    assert (record["source"]["layout"]["features"], record["errors"]) == (["a", "b"], ERRORS)


def test_a_threshold_is_kept_for_a_check_from_python(run):
    save_network("one.onnx", "1, 0", 1, "Sigmoid")
    line = "certify one.onnx --test test.csv --features a,b --label kind --threshold 0.5 --out out"
    assert run(line)[0] == 0
    test = np.array([row[:2] for row in TEST]), [row[2] == "positive" for row in TEST]
    findings = pacjax.check(pacjax.load_certificate("out"), pacjax.load_onnx("one.onnx"), test=test)
    assert {found.status for found in findings} == {"passed"}
    assert run("check out/certificate.json")[0] == 0
    assert "give --overwrite" in run(line)[2]


def test_likely_slips_are_pointed_out(run):
    line = "certify model.onnx --test test.csv --features a,b --label kind"
    assert "wrong on most of the test points" in run(f"{line} --classes positive,negative")[2]
    assert run(f"{line} --delta 0.95")[2].count("Warning: With delta = 0.95") == 1
    assert "Warning: With delta" in run("bound clopper-pearson --errors 1 --n 9 --delta 0.95")[2]


def test_absent_weights_are_bad_input_and_no_failure(run):
    model = onnx.load("model.onnx")
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "split.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    assert run("certify split.onnx --test test.csv --features a,b --label kind --out out")[0] == 0
    Path("w.data").unlink()
    status, _, err = run("check out")
    assert (status, "'w.data' cannot be read" in err) == (2, True)


@pytest.mark.slow
def test_a_screening_that_will_not_pay_says_so_before_any_label(run):
    line = "certify model.onnx --design design.csv --pool pool.csv --risk-inside 0.03 --budget 100"
    status, _, err = run(f"{line} --max-radius 0.2sd --max-regions 2 --out waiting")
    assert (status, "a plain test, of as many random rows, should do better" in err) == (0, True)
    spread = np.std([row[:2] for row in rows(0, 200)], axis=0)
    stated = pacjax.io.load_screening("waiting").draft.screened.max_radius
    np.testing.assert_allclose(stated, 0.2 * spread)
    assert "waits for labels" in run("check waiting")[2]


@pytest.mark.slow
@pytest.mark.parametrize("names", [["negative", "positive"], [1, 0]])
def test_a_frame_and_every_file_of_it_give_one_certificate(run, names):
    frame = pd.DataFrame(TEST, columns=["a", "b", "label"])
    frame["label"] = np.where(frame["label"] == "negative", *names)
    test = frame[["a", "b"]], frame["label"]
    made = pacjax.certify(pacjax.load_onnx("model.onnx"), test, names=names)
    assert made.errors == ERRORS
    pacjax.save_certificate(made, "made")

    frame = frame[["label", "b", "a"]]
    bundle = {"model": "model.onnx", "test": (frame[["b", "a"]], frame["label"])}
    pacjax.save_certificate(made, "bundled", bundle=bundle)
    assert run("check bundled --strict")[0] == 0

    frame.to_parquet("test.parquet")
    frame.to_excel("test.xlsx")
    frame.to_json("test.jsonl.xz", orient="records", lines=True)
    for file in ("test.parquet", "test.xlsx", "test.jsonl.xz"):
        flags = f"--features a,b --classes {names[0]},{names[1]} --json"
        record = json.loads(run(f"certify model.onnx --test {file} {flags}")[1])
        assert (record["errors"], record["hashes"]["test"]) == (ERRORS, made.hashes["test"])
        assert run(f"check made --model model.onnx --test {file} --strict")[0] == 0
