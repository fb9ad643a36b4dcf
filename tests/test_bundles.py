"""A bundle passes a strict check with nothing else, and nothing in it is trusted."""

import csv
import hashlib
import html
import json
import re
import shutil
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import pacjax
from onnx_graphs import graph, node
from pacjax import Predictions, properties
from pacjax.io import _certificates, _places, _report

RANDOM = np.random.default_rng(0)
X, DESIGN = RANDOM.uniform(-1, 1, (400, 2)), RANDOM.uniform(-1, 1, (100, 2))
Y, W = (X[:, 0] > 0.02).astype(int), np.array([[-1.0, 1], [0, 0]])
NAMES = np.array(["low", "high"])
CODEC = "from pathlib import Path\nPath('ran').touch()\ndef cut(x, rate): return x.round(rate)\n"
PROPERTY = """
(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= X_1 0)) (assert (<= X_1 1))
(assert (>= Y_1 0.9))
"""


def model(x):
    return x @ W


def table(path, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture(autouse=True)
def _maker(tmp_path, monkeypatch):
    """The maker's working folder. Each of its two models has external data, and the same name."""

    monkeypatch.setattr(_report, "_svg", lambda _: None)
    (tmp_path / "maker").mkdir()
    monkeypatch.chdir(tmp_path / "maker")
    for folder, weights in (("old", W), ("new", W + np.array([[0, 0], [0, 0.3]]))):
        Path(folder, "weights").mkdir(parents=True)
        proto = graph([node("MatMul", "x,w")], [1, 2], {"w": weights.astype("f4")})
        external = {"location": "weights/w.bin", "size_threshold": 0}
        onnx.save(proto, f"{folder}/model.onnx", save_as_external_data=True, **external)
    table("a/data.csv", u=X[:, 0], v=X[:, 1], label=Y)
    table("b/data.csv", u=DESIGN[:, 0], v=DESIGN[:, 1], label=(DESIGN[:, 0] > 0) * 1)
    table("pool.csv", u=X[:, 0], v=X[:, 1])
    table("said.csv", prediction=(X[:, 0] > 0) * 1, confidence=abs(X[:, 1]), label=Y)
    Path("mine.py").write_text(CODEC)
    Path("p.vnnlib").write_text(PROPERTY)


@pytest.fixture
def hand_over(tmp_path, monkeypatch):
    """Move `out` to another working folder as `got`, and delete all else that the maker had."""

    def move():
        (tmp_path / "assessor").mkdir()
        Path("out").rename(tmp_path / "assessor" / "got")
        monkeypatch.chdir(tmp_path / "assessor")
        shutil.rmtree(tmp_path / "maker")
        for name in ("certificate.json", "report.html"):
            assert str(tmp_path) not in Path("got", name).read_text("utf-8")
        # What sha256sum gives for every other file is on the page.
        for path in (path for path in Path("got").rglob("*") if path.is_file()):
            if path.name not in ("certificate.json", "report.html"):
                own = hashlib.sha256(path.read_bytes()).hexdigest()
                assert f"{path.relative_to('got')}</td><td>{own}" in page("got")

    return move


def page(folder):
    return html.unescape(Path(folder, "report.html").read_text("utf-8"))


def fill_in(sheet):
    with open(sheet, encoding="utf-8-sig") as file:
        rows = [int(row["row"]) for row in csv.DictReader(file)]
    table(sheet, row=rows, label=Y[np.array(rows) - 1])


def resealed(folder, change):
    record = json.loads((path := Path(folder, "certificate.json")).read_text())
    change(record)
    path.write_bytes(_certificates.seal(record))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


MODEL, REGIONS = "old/model.onnx", "--design b/data.csv --max-regions 2"
SHEET, STATED = "--labels plan/labels.csv", "--risk-inside 0.1 --max-radius 1"


@pytest.mark.parametrize(
    ("first", "line"),
    [
        (None, "certify --predictions said.csv"),
        (f"compare {MODEL} new/model.onnx --pool pool.csv --budget 9", f"compare {SHEET}"),
        slow(None, f"certify {MODEL} --test a/data.csv {REGIONS} --cubes"),
        slow(
            f"certify {MODEL} --pool pool.csv {REGIONS} {STATED} --budget 30",
            f"certify {MODEL} {SHEET}",
        ),
        slow("stratify said.csv --budget 30", f"stratify {SHEET}"),
        slow(None, f"quantify {MODEL} p.vnnlib --boxes 4 --samples 100 --seed 0"),
    ],
)
def test_a_command_s_bundle_passes_with_nothing_else(first, line, run, hand_over):
    if first:
        status, out, _ = run(f"{first} --out plan --bundle")
        assert (status, out.strip().endswith("--out certificate --bundle")) == (0, True)
        fill_in("plan/labels.csv")
        # As a spreadsheet would, which changes the file's own hash.
        Path("pool.csv").write_text(Path("pool.csv").read_text().replace(",", ";"))
    status, _, err = run(f"{line} --out out --bundle")
    assert (status, "Whoever gets it can read" in err) == (0, True)
    hand_over()
    assert Path("got/bundle/sheet/labels.csv").exists() == bool(first)
    assert run("check got --strict")[0] == 0


@pytest.mark.slow
def test_a_bundle_s_code_is_run_only_if_the_assessor_names_it(run, hand_over):
    line = f"noise {MODEL} --data a/data.csv --claims bits --bits 3 --out out --bundle --codec"
    assert "FILE.py:FUNCTION" in run(f"{line} numpy:round")[2]
    assert run(f"{line} mine.py:cut")[0] == 0
    hand_over()
    status, _, err = run("check got --strict")
    assert (status, Path("ran").exists()) == (1, False)
    assert (flag := "--codec got/bundle/codec/mine.py:cut") in err
    assert (run(f"check got --strict {flag}")[0], Path("ran").exists()) == (0, True)


def _predictions():
    said = Predictions(NAMES[(X[:, 0] > 0) * 1])
    return pacjax.certify_predictions(said, NAMES[Y]), {"predictions": said, "labels": NAMES[Y]}


def _predicted():
    x = X.astype("f4")
    found = pacjax.certify_predictions(pacjax.predict(model, x, names=NAMES), NAMES[Y])
    return found, {"model": model, "test": x, "labels": NAMES[Y], "names": NAMES}


def _compared():
    old, new = pacjax.load_onnx(MODEL), Predictions((X[:, 0] > 0.1) * 1)
    plan = pacjax.compare(pacjax.predict(old, X), new, n_labels=9)
    return plan.certify(Y[plan.rows]), {"old": old, "new": new, "pool": X}


def _stratified():
    plan = pacjax.stratify(pacjax.predict(model, X, score="radius", domain=(-1, 1)), n_labels=30)
    return plan.certify(Y[plan.rows]), {"model": model, "pool": X}


def _plain():
    test = X, NAMES[Y]
    return pacjax.certify(model, test, names=NAMES), {"model": model, "test": test}


def _single_precision():
    def run_only(x):
        return jnp.arcsinh(x @ W.astype("f4"))

    with jax.enable_x64(False):
        return pacjax.certify(run_only, (X, Y)), {"model": run_only, "test": (X, Y)}


def _screened():
    design, stated = (DESIGN, DESIGN[:, 0] > 0), {"risk_inside": 0.1, "max_radius": 1}
    traced = pacjax.verify.trace(model, X[0].astype("f4"))
    screening = pacjax.screen(traced, X, design=design, n_labels=30, max_regions=2, **stated)
    return screening.certify(Y[screening.rows]), {"model": traced, "pool": X, "design": design}


def _noise():
    found = pacjax.certify_noise(model, X, target=0.1, claims=["bits"], bits=[8], design=DESIGN)
    return found, {"model": model, "test": X, "design": DESIGN}


def _tolerance():
    return pacjax.certify_tolerance(model, X[:2], Y[:2]), {"model": model, "test": (X[:2], Y[:2])}


def _quantified():
    unsafe = properties.unsafe(properties.outputs(2)[1] >= 0.9, np.zeros(2), np.ones(2))
    return pacjax.quantify(model, unsafe, boxes=4, samples=100, seed=0), {"model": model}


@pytest.mark.parametrize(
    "make",
    [
        _predictions,
        _predicted,
        _compared,
        _plain,
        *map(slow, (_single_precision, _stratified, _screened, _noise, _tolerance, _quantified)),
    ],
)
def test_a_bundle_from_python_passes_at_the_command_line(make, run, hand_over, caplog):
    certificate, bundle = make()
    pacjax.save_certificate(certificate, "out", bundle=bundle)
    assert "Whoever gets it can read" in caplog.text
    hand_over()
    status, out, _ = run("check got --strict --json")
    assert (status, json.loads(out)["claim"]) == (0, str(certificate))


def test_only_what_was_certified_is_bundled():
    (plain, parts), (rates, said) = _plain(), _predictions()
    for certificate, bundle, message in (
        (plain, True, r"needs bundle=\{'model': model, 'test': \(inputs, labels\)\}"),
        (plain, parts | {"pool": X}, "needs bundle="),
        (plain, parts | {"model": lambda x: -model(x)}, "model, which is not the one certified"),
        (plain, parts | {"model": MODEL}, "model, which is not the one certified"),
        (plain, parts | {"test": (X, 1 - Y)}, "test data is not the one certified"),
        (rates, said | {"labels": NAMES[1 - Y]}, "labels data is not the one certified"),
    ):
        with pytest.raises(ValueError, match=message):
            pacjax.save_certificate(certificate, "out", bundle=bundle)
    assert not Path("out").exists()


def test_python_bundles_a_command_s_files_unless_they_have_changed(run, hand_over):
    run("certify --predictions said.csv --out first")
    pacjax.save_certificate(opened := pacjax.load_certificate("first"), "out", bundle=True)
    Path("said.csv").write_text("prediction,label\n0,0\n")
    with pytest.raises(ValueError, match="has changed since it was read"):
        pacjax.save_certificate(opened, "other", bundle=True)
    hand_over()
    assert run("check got --strict")[0] == 0


def test_a_received_bundle_is_not_trusted(run):
    def checked(folder):
        status, out, _ = run(f"check {folder} --strict --json")
        return status, json.loads(out)["findings"][2]["detail"]

    run("certify --predictions said.csv --out out --bundle --whole-files")
    (stranger := Path("out/bundle/predictions/more.csv")).touch()
    assert checked("out") == (1, f"The certificate does not name {str(stranger)[4:]!r}.")
    stranger.unlink()
    for i, place in enumerate(("../said.csv", "bundle/../../said.csv", Path("said.csv").resolve())):
        shutil.copytree("out", f"copy{i}")
        entry = {"relative_path": str(place)}
        resealed(f"copy{i}", lambda r, e=entry: r["source"]["files"]["predictions"].update(e))
        assert checked(f"copy{i}") == (1, f"{str(place)!r} leads out of the bundle.")
    (copy := Path("out/bundle/predictions/said.csv")).write_text("prediction,label\n0,0\n")
    assert "was changed" in checked("out")[1]
    copy.unlink()
    assert checked("out") == (1, "It lacks bundle/predictions/said.csv.")
    copy.symlink_to(Path("said.csv").resolve())
    assert "leads out" in checked("out")[1]


def test_a_pickle_in_a_bundle_is_never_loaded(run):
    certificate, bundle = _predictions()
    pacjax.save_certificate(certificate, "out", bundle=bundle)
    np.savez(path := Path("out/bundle/labels/labels.npz"), y=NAMES[Y].astype(object))
    entry = {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    resealed("out", lambda record: record["source"]["files"]["labels"].update(entry))
    status, _, err = run("check out")
    assert (status, "more than plain arrays" in err) == (2, True)


def test_overwriting_loses_nothing_of_the_user_s(run):
    line, copy = "certify --out out --overwrite --predictions", "out/bundle/predictions/said.csv"
    whole = "--bundle --whole-files"
    assert run(f"{line} said.csv {whole}")[0] == run(f"{line} {copy} {whole}")[0] == 0
    for flag in ("", "--bundle"):
        assert "would delete the predictions file" in run(f"{line} {copy} {flag}")[2]
    with pytest.raises(ValueError, match="would delete its bundle"):
        pacjax.save_certificate(pacjax.load_certificate("out"), "out", overwrite=True, title="A")
    (notes := Path("out/bundle/notes.txt")).touch()
    assert f"also holds {notes}" in run(f"{line} said.csv")[2]
    notes.unlink()
    assert (run(f"{line} said.csv")[0], Path("out/bundle").exists()) == (0, False)
    assert "--bundle needs --out" in run("certify --predictions said.csv --bundle")[2]


def test_the_report_says_what_it_is_about(run):
    line = f"certify {MODEL} --test a/data.csv --title <b>Gate</b> --author A&B<i> --target"
    before = datetime.now(UTC)
    for target, outcome in (("0.5", "Met"), ("0.001", "Missed")):
        run(f"{line} {target} --out {outcome}")
        facts = dict(re.findall("<th>([^<]*)</th><td>(.*?)</td>", page(outcome)))
        assert facts["Target"] == f"{outcome}: a bound of at most {target}."
        assert f"Target: {facts['Target']}" in run(f"check {outcome}")[1]
    assert (facts["Model"], facts["Data"]) == ("model.onnx", "data.csv (test)")
    assert (facts["Author"], facts["Made with"]) == ("A&B<i>", f"pacjax {pacjax.__version__}")
    assert facts["Date"][:10] in {f"{day:%Y-%m-%d}" for day in (before, datetime.now(UTC))}
    assert "<h1>&lt;b&gt;Gate&lt;/b&gt;</h1>" in Path("Met/report.html").read_text("utf-8")
    for name in (MODEL, "old/weights/w.bin", "a/data.csv"):
        assert hashlib.sha256(Path(name).read_bytes()).hexdigest() in page("Met")


def test_a_later_release_s_certificate_asks_for_an_upgrade_only_if_it_must(run):
    certificate, bundle = _predictions()
    later = replace(certificate, versions={"pacjax": "10.0.0"})
    pacjax.save_certificate(later, "out", bundle=bundle)
    status, out, _ = run("check out --strict")
    assert (status, "upgrade" in out) == (0, False)
    for i, change in enumerate(({"errors": 0}, {"n": [400]}, {"source": {"bundle": "new"}})):
        resealed(shutil.copytree("out", f"copy{i}"), lambda r, c=change: r.update(c))
        status, out, err = run(f"check copy{i}")
        assert status != 0
        assert "made by pacjax 10.0.0" in out + err
    with pytest.raises(ValueError, match=r"n cannot be .* upgrade pacjax"):
        pacjax.load_certificate("copy1")
    assert "upgrade pacjax" in str(pacjax.check(replace(later, errors=0), None))
    assert "upgrade" not in str(pacjax.check(replace(certificate, errors=0), None))


def contents(folder):
    """All the bytes in a folder's files, unpacked."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    archives = [zipfile.ZipFile(path) for path in files if zipfile.is_zipfile(path)]
    parts = [archive.read(name) for archive in archives for name in archive.namelist()]
    return b"".join([*map(Path.read_bytes, files), *parts])


@pytest.mark.parametrize(
    "line", ["certify --predictions", f"certify {MODEL} --features u,v --test"]
)
def test_a_folder_discloses_only_what_its_claim_rests_on(line, run, tmp_path):
    patients = [f"SECRET{row}" for row in range(len(X))]
    table("rich.csv", u=X[:, 0], v=X[:, 1], prediction=1 * (X[:, 0] > 0), who=patients, y_true=Y)
    Path("rich.csv").write_text("A SECRET title\n" + Path("rich.csv").read_text())
    for out, flags in (("plain", ""), ("bundled", "--bundle"), ("all", "--bundle --whole-files")):
        printed = run(f"{line} {Path('rich.csv').resolve()} --out {out} {flags} --json")[1]
        assert (b"SECRET" in contents(out)) == (out == "all")
        assert tmp_path.name.encode() not in contents(out) + printed.encode()
        assert hashlib.sha256(Path("rich.csv").read_bytes()).hexdigest() in page(out)
        assert run(f"check {out} --strict")[0] == 0


def test_no_path_is_saved_that_leads_through_the_root_or_names_a_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert _places._way_to(Path("/srv/a/data.csv"), Path("/srv/b/out")) == "../../a/data.csv"
    assert _places._way_to(Path("/srv/a/data.csv"), Path("/mnt/out")) is None
    assert _places._way_to(Path("/home/ann/data.csv"), Path("/home/bob/out")) is None


@pytest.mark.parametrize("flags", ["", "--bundle", "--bundle --whole-files"])
def test_a_check_counts_from_the_sheet(flags, run):
    table("new.csv", prediction=1 * (X[:, 0] > 0.2))
    run("compare said.csv new.csv --budget 9 --out plan")
    fill_in("plan/labels.csv")
    run(f"compare {SHEET} --out out {flags}")
    assert run("check out --strict")[0] == 0
    sheet = Path("out/bundle/sheet/labels.csv" if flags else "plan/labels.csv")
    *lines, last = sheet.read_text("utf-8-sig").splitlines()
    sheet.write_text("\n".join([*lines, f"{last[:-1]}{1 - int(last[-1])}"]))
    entry = {"sha256": hashlib.sha256(sheet.read_bytes()).hexdigest()}
    resealed("out", lambda record: record["source"]["files"]["sheet"].update(entry))
    assert "FAILED: sheet." in run("check out")[1]


def reworded(folder, old, new):
    text = (path := Path(folder, "report.html")).read_text("utf-8")
    path.write_bytes(re.sub(old, new, text).encode())
    assert path.read_text("utf-8") != text
    report = hashlib.sha256(path.read_bytes()).hexdigest()
    resealed(folder, lambda record: record["hashes"].update(report=report))


def test_a_check_holds_the_report_to_the_record(run):
    run("certify --predictions said.csv --target 0.001 --out out --bundle")
    changes = [(r"rate is at most [\d.]+", f"rate is at most {n}.") for n in (0.0098, 0.05)]
    changes += [("Missed:", "Met:"), ("95%", "99%"), ("<td>400", "<td>4,000")]
    for version in (pacjax.__version__, "0.2.0"):
        wording = [("are independent", "need not be independent")] * (version != "0.2.0")
        for i, change in enumerate(changes + wording):
            copy = shutil.copytree("out", f"{version}-{i}")
            resealed(copy, lambda record, v=version: record["versions"].update(pacjax=v))
            assert run(f"check {copy} --strict")[0] == 0
            reworded(copy, *change)
            status, out, _ = run(f"check {copy} --strict --json")
            assert (status, json.loads(out)["findings"][1]["status"] != "passed") == (1, True)
