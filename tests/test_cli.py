import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pacjax.cli import _bound, _demo, _shuttle


@pytest.mark.slow
def test_the_demo_as_a_user_runs_it(tmp_path, capsys, run):
    command = [sys.executable, "-m", "pacjax", "demo", "--json", "--seed", "0", "--out", "out"]
    done = subprocess.run(command, capture_output=True, check=True, cwd=tmp_path, encoding="utf-8")
    record = json.loads(done.stdout)
    hits, n, errors = record["hits"], record["n_pool"], record["errors"]
    mass = stats.beta.ppf(0.05 / 200, hits, n - hits + 1)
    split = 1 - mass * stats.beta.ppf(0.04, 300 - errors, errors + 1)

    assert (record["method"], len(record["rows"])) == ("robust", 300)
    assert record["mass_lower"] == pytest.approx(mass, rel=1e-9)
    assert 1 - hits / n < record["risk_upper"] < min(split, record["plain_upper"], 0.15)
    assert record["worth"] > 1000
    assert "Training the network" in done.stderr

    _demo.print_report(record)
    assert f"chose a radius of {record['radius']}" in " ".join(capsys.readouterr().out.split())
    assert run(f"check {tmp_path}/out --strict")[0] == 0


def test_the_shuttle_data():
    design, test = _shuttle.load(seed=0)
    assert (design.x.shape, test.x.shape) == ((29_097, 9), (20_000, 9))
    assert design.y.sum() + test.y.sum() == 3511


def test_bound(run):
    line = "bound verified-clopper-pearson --errors 5 --n-outside 66 --mass 0.3423"
    assert run(line) == (0, "risk_upper = 0.100436 at delta 0.05\n", "")
    assert json.loads(run(line + " --json")[1])["risk_upper"] == pytest.approx(0.100435898843)
    assert run(line + " --target 0.11")[0] == 0
    assert run(line + " --target 0.1")[0] == 1


def test_a_lower_bound_rounds_down_and_a_published_one_is_marked(run):
    assert "= 0.266641 at alpha" in run("bound mass-lower --hits 300 --n 1e3 --alpha 0.01")[1]
    assert "not a guarantee" in run("bound published-closed-form-gap --n 100 --mass 0.1")[1]


def test_every_argument_of_every_bound_has_a_flag():
    for function in _bound._FUNCTIONS.values():
        assert {*inspect.signature(function).parameters} < {
            *inspect.signature(_bound.bound).parameters
        }


@pytest.mark.slow
def test_tables(run):
    record = json.loads(run("tables --json")[1])
    agreement = [[row["agrees"] for row in record[f"table_{i}"]["rows"]] for i in (1, 2, 3)]
    assert agreement == [[False, *[True] * 4], [False] * 5, [*[True] * 3, False, False]]
    assert "4300% 300.0% differs" in " ".join(run("tables")[1].split())


@pytest.mark.slow
def test_audit(run):
    cases = json.loads(run("audit --json")[1])["cases"]
    refuted = [case["bounds"][i] for i, case in enumerate(cases)]
    found = [row["miss_at_risk"] for row in refuted]

    np.testing.assert_allclose(found, [0.4617, 9.546e-6, 0.0060], rtol=1e-4)
    assert not any(row["holds"] for row in refuted)
    assert all(row["holds"] for case in cases for row in case["bounds"] if row["sound"])
    assert run("audit --n 100 --mass 0.5")[1].count("FAILS") == 2


@pytest.mark.slow
def test_plan(run):
    assert json.loads(run("plan labels --target 0.01 --json")[1]) == {"labels": 299}
    assert run("plan labels --target 0.01 --risk 0.02")[0] == 1
    assert "mass of 0.661167" in run("plan mass --target 0.01 --n-outside 100")[1]
    record = json.loads(run("plan split --mass 0.9 --n-mass 1e4 --n-outside 300 --json")[1])
    alpha, rest = record["delta_mass"], record["delta_risk"]
    expected = (1 - stats.beta.ppf(alpha, 9000, 1001)) * (1 - rest ** (1 / 300))
    np.testing.assert_allclose(
        [rest + alpha * (1 - rest), record["expected_bound"]], [0.05, expected]
    )


def test_sweep(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("print('hello')\ndef area(width, n): return width * n / (n - 1)\n")
    line = "sweep mine.py:area width=1:3:3 n=1:10:3:log --gradient width --out a.csv --plot a.png"
    record = json.loads(run(line + " --json")[1])

    assert record["axes"] == {"width": [1, 2, 3], "n": [1, 3, 10]}
    assert (record["value"][1][:2], record["d_width"][0][1]) == ([None, 3], 1.5)
    assert (record["not_finite"], record["greatest"]) == (3, 4.5)
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "3 10 3.33334 1.11111" in " ".join(run(line)[1].split())
    assert run(line.replace("1:3:3", "1:4:3"))[0] == 2
    assert "not guarantees" in run("sweep published-sample-increase decrease=0.5")[1]


def test_a_sweep_of_names_and_named_outputs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "def parts(x, word): return {'cells': x * len(word) / 3, 'lower': x * len(word) / 3}\n"
    )
    line = "sweep mine.py:parts word=7,猫猫:names x=1,2"
    _, out, err = run(f"{line} --gradient x --out a.zarr --plot a.png --json")
    record = json.loads(out)
    assert (record["axes"], record["cells"]) == ({"word": ["7", "猫猫"], "x": [1, 2]}, 4)
    assert record["variables"]["d_cells_d_x"] == [[1 / 3] * 2, [2 / 3] * 2]
    assert record["outputs"]["lower"] == {"not_finite": 0, "least": 1 / 3, "greatest": 4 / 3}
    assert (err.count("Warning"), "font lacks '猫'" in err) == (1, True)
    _, out, _ = run(f"{line} --processes 1 --process-id 0")
    assert "7 1 0.333334 0.333333" in " ".join(out.split())


@pytest.mark.slow
def test_a_sweep_of_several_bounds(run):
    line = "sweep clopper-pearson,clopper-pearson-lower errors=1 n=2 delta=0.1"
    # The two ends are sqrt(0.9) = 0.94868330 and 1 less that, each rounded outwards.
    rows = "clopper-pearson 0.948684 1 2 0.1 clopper-pearson-lower 0.0513167"
    assert rows in " ".join(run(line)[1].split())


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    status, _, err = run("sweep kl-inverse q=0.1 budget=0.1")
    assert status == 2
    assert "the 'sweep' extra" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bound clopper-pearson --errors 11 --n 10", "errors must not exceed n"),
        ("bound clopper-pearson --errors 1 --n 10 --delta 1.5", "delta must be in"),
        ("bound clopper-pearson --errors nan --n 10", "must be finite"),
        ("bound clopper-pearson --errors 1", "also needs --n"),
        ("bound clopper-pearson --errors 1 --n 10 --mass 0.5", "does not take --mass"),
        ("bound clopper-pearson --errors one --n 10", "--errors"),
        ("bound clopper-pearson --errors 1 --n 10 --target nan", "--target must be"),
        ("bound clopper-pearson --errors 1 --n 10 --target 5", "at most 1"),
        ("bound clopper-pearson --errors 0.04 --n 1000", "--errors is a count"),
        ("certify model.onnx test.csv", "test.csv needs a flag before it"),
        ("bound mass-lower --hits 1 --n 10 --target 0.5", "does not take --target"),
        ("bound [bold]wald", "no bound '[bold]wald'"),
        ("audit --n 50000", "1 to 20,000"),
        ("audit --risk 0.9", "risk must be in"),
        ("demo --delta 0", "delta must be in"),
        ("demo --seed -1", "seed must be"),
        ("plan labels --target 2", "target must be in"),
        ("plan mass --target 0.1", "--n-outside"),
        ("sweep wald n=1", "no bound 'wald'"),
        ("sweep missing.py:f n=1", "cannot load missing.py"),
        ("sweep math:nothing n=1", "no function 'nothing'"),
        ("sweep kl n=1,2", "missing a required argument"),
        ("sweep kl n=1 n=2", "given twice"),
        ("sweep kl n", "cannot read the axis 'n'"),
        ("sweep kl n=1;2", "cannot read the axis"),
        ("sweep kl n=0:9:5:log", "must be positive"),
        ("sweep kl n=0:9:1e12", "COUNT whole"),
        ("sweep kl n=nan", "must be finite"),
        ("sweep kl n=1,2 --plot a.txt", "--plot must be"),
        ("sweep kl n=1,2 --plot a.png --style heat-map", "needs two axes"),
        ("sweep kl n=1,2 --processes 2", "give --processes, and a --process-id"),
        ("sweep kl n=1,x", "cannot read the axis"),
        ("sweep kl n=a,,b:names", "a name is empty"),
        ("sweep kl n=l00 empirical-risk=0 delta=0.1", "n must be real numbers, but is 'l00'"),
        ("sweep kl,clopper-pearson n=9 errors=0 delta=0.1", "do not fit kl"),
        ("sweep kl,kl n=9 empirical-risk=0 delta=0.1", "the name 'kl' twice"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_bad_input_gets_one_line(run, line, message):
    status, out, err = run(line + " --json")
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.strip().splitlines()) == 1


@pytest.mark.parametrize(
    "command",
    ["demo", "certify", "check", "bound", "plan", "plan split", "tables", "audit", "sweep"],
)
def test_help_has_an_example(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0
    assert f"Example: pacjax {command}" in out
    assert "--json" in out
