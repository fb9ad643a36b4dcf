"""Certificates on disk, and a second look at them."""

import html
import os
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import jax.numpy as jnp
import numpy as np
import pytest
import scipy

import pacjax
from known_risks import PROBLEMS
from pacjax.certificates._error_rate import KIND
from pacjax.regions import Boxes

TRAP = PROBLEMS["trap"]
DESIGN, (POOL, TRUTH), TEST = (TRAP.sample(np.random.default_rng(n), n) for n in (200, 3000, 300))
BOXES = Boxes(np.array([[0], [0.65]]), np.array([[0.45], [1]]), np.array([0, 1]))


@pytest.fixture(scope="module")
def labelled():
    return pacjax.certify(TRAP.model, TEST, design=DESIGN, regions=BOXES)


@pytest.fixture(scope="module")
def screening():
    stated = {"risk_inside": 0.01, "max_radius": [0.3], "n_labels": 100, "of_class": 1}
    return pacjax.screen(TRAP.model, POOL, design=DESIGN, regions=BOXES, **stated)


def failures(*arguments, **samples):
    return [f.name for f in pacjax.check(*arguments, **samples) if f.status == "failed"]


def test_a_saved_certificate_opens_whole(labelled, tmp_path):
    pacjax.save_certificate(labelled, tmp_path / "a" / "b", points=TEST[0])
    opened = pacjax.load_certificate(tmp_path / "a" / "b")

    assert opened.hashes.pop("report")
    assert opened.to_dict() == labelled.to_dict()
    np.testing.assert_equal(opened.regions, labelled.regions)
    assert opened.contains([0.45]) is True
    assert opened.contains([[0.46], [0.9]]).tolist() == [False, True]
    findings = pacjax.check(opened, TRAP.model, test=TEST, design=DESIGN)
    assert {found.status for found in findings} == {"passed"}


def test_a_screening_survives_the_wait_for_its_labels(screening, tmp_path):
    pacjax.io.save_screening(screening, tmp_path)
    found = pacjax.io.load_screening(tmp_path).certify(TRUTH[screening.rows])
    assert found.to_dict() == screening.certify(TRUTH[screening.rows]).to_dict()

    pacjax.save_certificate(found, tmp_path / "done")
    assert pacjax.load_certificate(tmp_path / "done") == found
    assert failures(found, TRAP.model, pool=POOL, design=DESIGN) == []
    assert failures(replace(found, seed=1), TRAP.model, pool=POOL) == ["pool"]
    nearer = replace(found, screened=replace(found.screened, max_radius=0.1))
    assert failures(nearer, TRAP.model, design=DESIGN) == ["design"]


@pytest.mark.slow
def test_forgeries_that_no_hash_would_show(labelled):
    greedy = labelled.regions._replace(upper=np.array([[0.7], [1]]))
    assert failures(replace(labelled, regions=greedy), TRAP.model) == ["regions"]
    for change in (
        {"risk_upper": 0.1},
        {"delta": 0.01},
        {"errors": 0},
        {"n": -1},
        {"method": "plain"},
    ):
        assert failures(replace(labelled, **change), TRAP.model) == ["bound"]

    consistent = KIND.conclude(replace(labelled, errors=0))
    assert ("test", "unchecked") in (f[:2] for f in pacjax.check(consistent, TRAP.model))
    assert failures(consistent, TRAP.model, test=TEST) == ["test"]
    assert failures(labelled, TRAP.model, test=DESIGN, design=TEST) == ["test", "design"]
    assert "model" in failures(labelled, lambda x: TRAP.model(x)[::-1])
    assert failures(labelled, TRAP._replace(edge=0.61).model) == ["model"]


def test_a_check_notices_a_sample_that_was_not_held_out(monkeypatch):
    test = tuple(np.r_[ours[:150], theirs[:150]] for ours, theirs in zip(TEST, DESIGN, strict=True))
    with monkeypatch.context() as patch:
        patch.setattr("pacjax.certificates._base.check_held_out", lambda *_: None)
        found = pacjax.certify(TRAP.model, test, design=DESIGN, regions=BOXES)
    assert failures(found, TRAP.model, test=test, design=DESIGN) == ["overlap"]


def test_a_model_that_cannot_be_verified_can_still_be_tested():
    def model(x):
        return jnp.arcsinh(TRAP.model(x))

    found = pacjax.certify(model, TEST)
    assert found.errors == np.sum((TEST[0] > 0.5) & (TEST[0] <= 0.6))
    assert "as it was run" in found.assumptions[-1]
    assert failures(found, model, test=TEST) == []
    with pytest.raises(pacjax.verify.UnsupportedPrimitiveError):
        pacjax.certify(model, TEST, design=DESIGN)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


@pytest.mark.usefixtures("no_figures")
def test_nothing_is_lost_or_left_half_written(labelled, tmp_path, monkeypatch):
    folder = tmp_path / "out"
    pacjax.save_certificate(labelled, folder)
    assert "needs pacjax&#x27;s plot extra" in (folder / "report.html").read_text("utf-8")
    with pytest.raises(ValueError, match="already holds"):
        pacjax.save_certificate(labelled, folder)
    pacjax.save_certificate(replace(labelled, seed=1), folder, overwrite=True)

    def full(_):
        raise OSError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="no space"):
            pacjax.save_certificate(replace(labelled, seed=2), folder, overwrite=True)
    assert ([*tmp_path.iterdir()], pacjax.load_certificate(folder).seed) == ([folder], 1)

    (folder / "notes.txt").touch()
    with pytest.raises(ValueError, match=r"already holds notes\.txt"):
        pacjax.save_certificate(labelled, folder, overwrite=True)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("certificate.json", b'"n": 300', b'"n": 301', "was changed"),
        ("certificate.json", b'"n": 300', b'"n": "many"', "n cannot be 'many'"),
        ("certificate.json", b'"n": 300', b'"n": ', "not valid JSON"),
        ("certificate.json", b'"format_version": 1', b'"format_version": 2', "upgrade pacjax"),
        ("certificate.json", b'"checksum"', b'"other"', "was changed"),
        ("regions.npz", b"upper", b"other", "is damaged"),
    ],
)
def test_a_changed_folder_does_not_open(labelled, tmp_path, name, old, new, message):
    pacjax.save_certificate(labelled, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=message):
        pacjax.load_certificate(tmp_path / "certificate.json")


def test_the_report_stands_alone_and_keeps_text_as_text(labelled, tmp_path):
    hostile = '<script src="x">$\\nope{$ 猫'
    source = {
        "files": {"model": {"name": hostile}},
        "layout": {"classes": [hostile, "b"], "features": [hostile]},
        "notes": [hostile],
    }
    pacjax.save_certificate(replace(labelled, source=source, warnings=(hostile,)), tmp_path)

    class Page(HTMLParser):
        links, text = [], ""

        def handle_starttag(self, tag, attributes):
            self.links += [value for name, value in attributes if name in ("src", "href")]

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed((tmp_path / "report.html").read_text("utf-8"))
    assert [link.partition(",")[0] for link in page.links] == ["data:image/svg+xml;base64"] * 2
    assert page.text.count(hostile) == 5
    assert all(assumption in page.text for assumption in labelled.assumptions)


def test_a_check_is_true_only_if_nothing_failed(labelled):
    unchecked, wrong = (pacjax.check(labelled, TRAP.model, test=test) for test in (None, DESIGN))
    assert (bool(unchecked), unchecked.passed, bool(wrong), wrong.passed) == (
        True,
        True,
        False,
        False,
    )
    assert "\ntest: failed. The test data is not the one certified." in str(wrong)


def test_whatever_is_not_checked_is_listed(labelled, screening):
    def unchecked(certificate, **samples):
        findings = pacjax.check(certificate, TRAP.model, **samples)
        return [f.name for f in findings if f.status == "unchecked"], findings.complete

    assert unchecked(labelled, test=TEST, design=DESIGN) == ([], True)
    assert unchecked(labelled, test=TEST) == (["design"], False)
    assert unchecked(labelled, test=TEST, design=DESIGN, pool=POOL) == (["pool"], False)
    misshapen = unchecked(labelled, test=(TEST[0][:, [0, 0]], TEST[1]))
    assert misshapen == (["test", "design", "regions"], False)

    found = screening.certify(TRUTH[screening.rows])
    assert unchecked(found, pool=POOL, design=DESIGN) == (["labels"], True)
    bare = replace(found, hashes={k: v for k, v in found.hashes.items() if k != "design"})
    assert unchecked(bare, pool=POOL) == (["design", "hashes", "labels"], False)
    nearer = replace(bare, screened=replace(found.screened, max_radius=0.1))
    assert failures(nearer, TRAP.model, design=DESIGN) == ["design"]


@pytest.mark.usefixtures("no_figures")
def test_a_method_of_a_later_version_is_refused(labelled, tmp_path):
    assert {"model_hash", "draws", "relaxations"} <= labelled.schemes.keys()
    assert labelled.versions["scipy"] == scipy.__version__
    for name, schemes in (("a", {"draws": 99}), ("b", {"unheard_of": 1})):
        pacjax.save_certificate(later := replace(labelled, schemes=schemes), tmp_path / name)
        with pytest.raises(ValueError, match="upgrade pacjax"):
            pacjax.load_certificate(tmp_path / name)
        with pytest.raises(ValueError, match="upgrade pacjax"):
            pacjax.check(later, TRAP.model)


@pytest.mark.usefixtures("no_figures")
def test_the_report_s_own_instructions_check_a_function(labelled, screening, tmp_path):
    names = {"model": TRAP.model, "pool_x": POOL, "test_x": TEST[0], "test_y": TEST[1]}
    names |= {"design_x": DESIGN[0], "design_y": DESIGN[1]}
    for certificate in (labelled, screening.certify(TRUTH[screening.rows])):
        pacjax.save_certificate(certificate, folder := tmp_path / certificate.method)
        (program,) = re.findall(
            "<pre>(.*)</pre>", (folder / "report.html").read_text("utf-8"), re.S
        )
        exec(html.unescape(program).replace('"FOLDER"', repr(str(folder))), names)
        assert names["findings"].complete


def test_mistakes_of_a_first_call_are_named():
    with pytest.raises(TypeError, match="see load_onnx"):
        pacjax.certify("model.onnx", TEST)
    with pytest.raises(TypeError, match="not names"):
        pacjax.certify(TRAP.model, (TEST[0], np.where(TEST[1], "cat", "dog")))
    with pytest.warns(UserWarning, match=r"For a confidence of 0\.95, delta is 0\.05"):
        assert pacjax.certify(TRAP.model, TEST, delta=0.95).warnings


def test_centres_alone_draw_no_curve():
    x = np.array([[0.1], [0.3]], np.float32)
    cubes = Boxes(x - np.float32(0.07), x + np.float32(0.07), np.array([0, 0]))
    assert "radius" not in pacjax.certify(TRAP.model, (x, [0, 0]), regions=cubes).curves
