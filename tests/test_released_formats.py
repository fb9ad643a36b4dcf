"""What a release has saved opens whole in this version, and still passes its checks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pacjax

SAVED = Path(__file__).parent / "data" / "saved"
RELEASES = sorted(path for path in SAVED.iterdir() if path.is_dir())
KINDS = ["plain", "labelled", "screened", "quantify", "noise"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def stated(folder):
    record = json.loads(Path(folder, "certificate.json").read_text("utf-8"))
    del record["checksum"]
    return record


def test_json_with_only_the_required_keys_opens_whole():
    path = SAVED / "bare.json"
    opened, record = pacjax.load_certificate(path), json.loads(path.read_text())
    assert record.items() <= opened.to_dict().items()
    with pytest.raises(ValueError, match="regions were not saved"):
        opened.contains([0.0])


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("kind", KINDS)
def test_a_certificate_opens_whole(kind):
    opened = pacjax.load_certificate(kind)
    assert opened.method == kind
    assert stated(kind).items() <= opened.to_dict().items()
    if kind != "noise":
        with np.load(f"{kind}/regions.npz") as arrays:
            np.testing.assert_equal(opened.regions._asdict(), dict(arrays))


@pytest.mark.usefixtures("release")
def test_a_sweep_opens_whole():
    opened = pacjax.open_sweep("sweep.zarr")
    assert dict(opened.sizes) == {"empirical_risk": 2, "n": 2, "delta": 1}
    # With no errors the bound is 1 - delta ** (1 / n).
    n, row = np.array([100, 1000]), opened.sel(empirical_risk=0, delta=0.05)
    np.testing.assert_allclose(row["value"], 1 - 0.05 ** (1 / n), rtol=1e-9)
    np.testing.assert_allclose(row["d_n"], 0.05 ** (1 / n) * np.log(0.05) / n**2, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("kind", KINDS)
def test_a_certificate_passes_its_checks(kind, run):
    status, out, _ = run(f"check {kind} --json")
    assert status == 0
    assert json.loads(out)["unchecked"] == (["labels"] if kind == "screened" else [])


@pytest.mark.slow
@pytest.mark.usefixtures("release")
def test_a_screening_can_still_be_finished(run):
    status, out, _ = run("certify model.onnx --labels waiting/labels.csv --json")
    found, expected = json.loads(out), stated("screened")
    assert status == 0
    assert found["screened"] == expected["screened"]
    assert found["risk_upper"] == pytest.approx(expected["risk_upper"], rel=1e-9)
