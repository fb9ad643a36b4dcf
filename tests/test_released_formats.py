"""What a release has saved opens whole in this version, and still passes its checks."""

import json
import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import pacjax
from pacjax.certificates._base import SCHEMES
from pacjax.verify._ops import RULES

SAVED = Path(__file__).parent / "data" / "saved"
RELEASES = [SAVED / "0.1.0", SAVED / "0.2.0"]
KINDS = ["plain", "labelled", "screened", "quantify", "noise"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def stated(folder):
    record = json.loads(Path(folder, "certificate.json").read_text("utf-8"))
    del record["checksum"]
    return record


# The first release's reports have the same claims in other words.
REWORDED = ["report"]


def unchecked(run, folder):
    status, out, _ = run(f"check {folder} --json")
    assert status == 0
    return {*json.loads(out)["unchecked"]}


def test_json_with_only_the_required_keys_opens_whole():
    path = SAVED / "bare.json"
    opened, record = pacjax.load_certificate(path), json.loads(path.read_text())
    assert record.items() <= opened.to_dict().items()
    with pytest.raises(ValueError, match="regions were not saved"):
        opened.contains([0.0])
    with pytest.raises(ValueError, match="regions were not saved"):
        pacjax.check(opened, lambda x: x)


def test_a_threshold_is_taken_from_the_command_s_choices(tmp_path):
    record = json.loads((SAVED / "bare.json").read_text())
    (tmp_path / "a.json").write_text(json.dumps(record | {"source": {"choices": {"threshold": 2}}}))
    assert pacjax.load_certificate(tmp_path / "a.json").threshold == 2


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
    assert unchecked(run, kind) <= {"labels", *REWORDED * Path("python").exists()}


@pytest.mark.slow
@pytest.mark.usefixtures("release")
def test_a_screening_can_still_be_finished(run):
    status, out, _ = run("certify model.onnx --labels waiting/labels.csv --json")
    found, expected = json.loads(out), stated("screened")
    assert status == 0
    assert found["screened"] == expected["screened"]
    assert found["risk_upper"] == pytest.approx(expected["risk_upper"], rel=1e-9)


FIRST = SAVED / "0.1.0"
M = SimpleNamespace(**runpy.run_path(FIRST / "python" / "models.py"))
OPERATORS = json.loads((FIRST / "python" / "operators.json").read_text())
SCREENED = {"pool": M.POOL, "design": M.DESIGN}
OLD_HASH = {"model": "unchecked"}
# Under another JAX than made the samples, a hash that differs shows nothing by itself.
REFUTED = {"model": "failed" if jax.__version__ == "0.10.2" else "unchecked", "test": "failed"}
# For each: its model, its data, and whatever else than the old hash a check of it cannot pass.
FROM_PYTHON = {
    "single": (M.network, {"test": M.TEST}, {}),
    "labelled": (M.network, {"test": M.TEST, "design": M.DESIGN}, {}),
    "graph": (M.smooth, {"test": M.TEST}, {}),
    "unverifiable": (M.unverifiable, {"test": M.TEST}, {}),
    "compiled": (M.compiled(), {"test": M.TEST}, {}),
    "screened": (M.network, SCREENED, {"labels": "unchecked"}),
    "missed": (M.network, SCREENED, {"labels": "unchecked"}),
    "quantify": (M.smooth, {}, {}),
    "noise": (M.smooth, {"test": M.TEST}, {}),
    "noise_unverifiable": (M.unverifiable, {"test": M.TEST}, {}),
    "codec": (M.unverifiable, {"test": M.TEST[0], "codec": M.decimals}, {}),
    "edges": (M.of_a_sum, {"test": M.TENTHS}, {}),
    "false_edges": (M.of_a_difference, {"test": M.TENTHS}, REFUTED),
}


def opened(name):
    return pacjax.load_certificate(FIRST / "python" / name)


def not_passed(findings):
    return {found.name: found.status for found in findings if found.status != "passed"}


@pytest.mark.parametrize("name", FROM_PYTHON)
def test_a_certificate_of_a_function_opens_whole(name):
    assert stated(FIRST / "python" / name).items() <= opened(name).to_dict().items()


@pytest.mark.slow
@pytest.mark.parametrize("name", FROM_PYTHON)
def test_a_certificate_of_a_function_passes_its_checks_unless_it_is_false(name):
    model, data, expected = FROM_PYTHON[name]
    assert not_passed(pacjax.check(opened(name), model, **data)) == OLD_HASH | expected


@pytest.mark.slow
def test_an_old_hash_leaves_the_data_to_tell_another_model():
    alone, with_data = (
        pacjax.check(opened("compiled"), M.compiled(-1), **data) for data in ({}, {"test": M.TEST})
    )
    assert (alone[1].status, "make the certificate again" in alone[1].detail) == ("unchecked", True)
    assert not_passed(with_data) == REFUTED


@pytest.mark.slow
def test_a_screening_of_a_function_can_still_be_finished():
    screening = pacjax.io.load_screening(FIRST / "python" / "waiting")
    found, old = screening.certify(M.TRUTH[screening.rows]), opened("screened")
    assert found.risk_upper == pytest.approx(old.risk_upper, rel=1e-9)
    assert found.comparisons[0].risk_upper < old.comparisons[0].risk_upper
    assert not_passed(pacjax.check(found, M.network, **SCREENED)) == OLD_HASH | {
        "labels": "unchecked"
    }


@pytest.mark.slow
def test_no_operator_s_bounds_are_looser_than_those_that_were_released():
    """If this fails, give the relaxations a new version."""
    box = np.array([-0.5, -0.25]), np.array([0.25, 0.75])
    for name, saved in OPERATORS.items():
        lower, upper = pacjax.verify.output_bounds(M.OPERATORS[name], *box, round_outward=True)
        gains = np.r_[np.subtract(lower, saved["lower"]), np.subtract(saved["upper"], upper)]
        assert gains.min() >= -1e-12, name


@pytest.fixture
def other_relaxations(monkeypatch):
    """A later verifier, whose line below a ReLU always has a slope of one half."""
    rule = RULES[jax.lax.max_p]

    def relax(x, floor):
        usual = rule.relax(x, floor)
        return usual._replace(lower=usual.lower._replace(start=0 * usual.lower.start + 0.5))

    monkeypatch.setitem(RULES, jax.lax.max_p, replace(rule, relax=relax))
    monkeypatch.setitem(SCHEMES, "relaxations", 2)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.usefixtures("other_relaxations")
def test_other_relaxations_do_not_fail_a_true_certificate(monkeypatch):
    for name in ("quantify", "noise", "labelled"):
        model, data, _ = FROM_PYTHON[name]
        assert not_passed(pacjax.check(opened(name), model, **data)) == OLD_HASH
    # It did take further splitting.
    monkeypatch.setattr("pacjax._branching.search._BOXES_AT_LEAST", -(10**9))
    assert not_passed(pacjax.check(opened("quantify"), M.smooth))["regions"] == "unchecked"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scored", "bare", "images"])
def test_a_certificate_of_a_file_that_can_be_read_two_ways_is_read_as_it_was(name, run):
    assert unchecked(run, FIRST / "guessed" / name) == {*REWORDED}


def test_a_sweep_that_stored_no_chunk_of_nan_opens_whole(caplog):
    values = pacjax.open_sweep(FIRST / "nan.zarr").sel(delta=0.05)
    np.testing.assert_allclose(values[0], 1 - 0.05 ** (1 / np.arange(1, 65)), rtol=1e-9)
    assert np.isnan(values[1]).all()
    assert "no file for 1 of its 2 chunks" in caplog.text


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("part", ["value/c/0/0/0", "n/c/0"])
def test_an_old_sweep_that_has_plainly_lost_a_part_is_refused(part):
    Path("sweep.zarr", part).unlink()
    with pytest.raises(ValueError, match="run the same sweep again"):
        pacjax.open_sweep("sweep.zarr")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["rates", "stratified", "compared", "joint", "tolerance", "polytope"]
)
def test_the_other_kinds_open_whole_and_pass_their_checks(name, run):
    folder = FIRST / "more" / name
    assert stated(folder).items() <= pacjax.load_certificate(folder).to_dict().items()
    assert unchecked(run, folder) <= {"labels", *REWORDED, *["bound"] * (name == "joint")}


@pytest.mark.slow
def test_a_plan_can_still_be_finished(run):
    status, out, _ = run(f"stratify --labels {FIRST}/more/plan/labels.csv --json")
    expected = stated(FIRST / "more" / "stratified")["risk_upper"]
    assert (status, json.loads(out)["risk_upper"]) == (0, pytest.approx(expected, rel=1e-9))


def test_a_general_property_opens_whole_and_is_still_what_its_file_says():
    folder = FIRST / "properties"
    opened = pacjax.load_certificate(folder / "quantify")
    assert stated(folder / "quantify").items() <= opened.to_dict().items()
    assert pacjax.load_vnnlib(folder / "property.vnnlib.gz").to_dict() == opened.unsafe
    # Of the triangle, the strip of ties, and the corner where the odds are over 5 to 3.
    assert opened.proved_lower <= 7 / 32 + (0.75 - np.log(5 / 3)) ** 2 / 2 <= opened.proved_upper


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quantify", "intervals"])
def test_certificates_of_a_softmax_pass_their_checks(name, run):
    assert unchecked(run, FIRST / "properties" / name) == {*REWORDED}


SECOND = SAVED / "0.2.0"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*KINDS, *sorted(SECOND.glob("bundles/*"))], ids=os.path.basename)
def test_a_bundle_opens_whole_and_passes_with_nothing_else(name, run, tmp_path):
    folder = shutil.copytree(SECOND / name, tmp_path / "received")
    assert stated(folder).items() <= pacjax.load_certificate(folder).to_dict().items()
    status, out, _ = run(f"check {folder} --strict --json")
    assert status == 0
    assert {"name": "bundle", "status": "passed"}.items() <= json.loads(out)["findings"][2].items()


@pytest.mark.slow
def test_a_bundled_codec_passes_once_it_is_named(run):
    line = f"check {SECOND}/codec --strict"
    assert run(line)[0] == 1
    assert run(f"{line} --codec {SECOND}/codec/bundle/codec/mine.py:decimals")[0] == 0


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="another JAX makes another sweep")
def test_a_damaged_sweep_is_resumed(run, tmp_path):
    path = shutil.copytree(SECOND / "sweep.zarr", tmp_path / "a.zarr")
    (path / "value/c/0/0/0").unlink()
    line = "sweep kl empirical-risk=0,0.1 n=100,1000 delta=0.05 --gradient n"
    assert run(f"{line} --out {path}")[0] == 0
    found, whole = (pacjax.open_sweep(one)["value"] for one in (path, SECOND / "sweep.zarr"))
    np.testing.assert_allclose(found, whole, rtol=1e-12)


def test_a_sweep_of_names_and_several_outputs_opens_whole():
    opened, n = pacjax.open_sweep(SECOND / "named.zarr"), np.array([100, 1000])
    assert set(opened) == {"upper", "right", "d_upper_d_n", "d_right_d_n"}
    hoeffding, kl = (opened.sel(bound=name) for name in ("hoeffding", "kl"))
    np.testing.assert_allclose(hoeffding["upper"], np.sqrt(np.log(20) / (2 * n)), rtol=1e-9)
    np.testing.assert_allclose(kl["right"], 0.05 ** (1 / n), rtol=1e-9)
    np.testing.assert_allclose(kl["d_right_d_n"], 0.05 ** (1 / n) * np.log(20) / n**2, rtol=1e-9)


THIRD = SAVED / "0.3.0"


def limits(record):
    lower = [one["lower"] for one in record.get("limits", ())]
    return [record["risk_upper"], record.get("difference_upper", 1), *lower]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(THIRD.glob("*/bundle")), ids=lambda path: path.parent.name)
def test_a_bundle_of_used_columns_opens_whole_and_passes(path, run):
    assert stated(path.parent).items() <= pacjax.load_certificate(path.parent).to_dict().items()
    assert run(f"check {path.parent} --strict")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "plan", "result"),
    [
        ("robust", "robust_plan", "robust"),
        ("certify", "waiting", "screened"),
        ("stratify", "metric_plan", "metrics"),
        ("compare", "compare_plan", "compared"),
    ],
)
def test_a_plan_with_its_shown_inputs_can_be_finished(command, plan, result, run):
    found, old = run(f"{command} --labels {THIRD / plan}/labels.csv --json"), stated(THIRD / result)
    assert limits(json.loads(found[1])) == pytest.approx(limits(old), rel=1e-9)
