"""What is printed and reported says what was certified."""

import html
import re
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import pacjax
from known_risks import PROBLEMS
from onnx_graphs import graph, node, save
from pacjax import distributions, properties
from pacjax._outward import confidence_level
from pacjax.certificates._quantify.record import conclude
from pacjax.io import _report
from pacjax.regions import Boxes

TRAP = PROBLEMS["trap"]
TEST = TRAP.sample(np.random.default_rng(300), 300)
Y = properties.outputs(1)


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


def report(certificate):
    return html.unescape(_report.page(certificate, None))


@pytest.mark.slow
def test_noise_names_a_class_as_the_files_do(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(graph([node("MatMul", "x,w")], [1, 1], {"w": [[-1.0, 1]]}), tmp_path)
    x = np.random.default_rng(0).uniform(-1, 1, 600)
    np.savetxt("data.csv", np.c_[x, 1 + (x > 0)], delimiter=",")
    options = "--classes 1,2 --of-class 2 --claims bits --bits 4 --domain -1 1"
    texts = [run(f"noise model.onnx --data data.csv {options} --out out")[1], run("check out")[1]]
    for text in (*texts, (tmp_path / "out/report.html").read_text("utf-8")):
        assert "of class 2" in text
        assert "class 1" not in text


@pytest.mark.slow
def test_the_mass_within_a_class_is_called_that():
    box = Boxes(np.array([[0.65]]), np.array([[1.0]]), np.array([1]))
    page = report(pacjax.certify(TRAP.model, TEST, regions=box, of_class=1))
    assert "Share of the inputs of class 1 in the regions" in page
    assert "Mass of the regions" not in page


def test_a_confidence_is_never_rounded_up_and_loses_little():
    random = 10 ** np.random.default_rng(0).uniform(-14, 0, 500)
    for delta in [0.05, 0.05 / 3, 1e-9, 1e-12, 1e-30, 5e-324, 0.5, *random, *(1 - random)]:
        text, exact = confidence_level(delta), Fraction(repr(float(delta)))
        lost = 1 - exact - Fraction(re.search(r"([\d.]+)% confidence", text)[1]) / 100
        assert 0 <= lost <= max(Fraction(int(delta < 1e-12), 10**12), min(exact, 1 - exact) / 100)


def test_the_confidence_is_the_only_percentage_in_a_report():
    found = pacjax.certify(TRAP.model, TEST)
    assert str(found).startswith("With 95% confidence, the error rate is at most 0.")
    assert set(re.findall(r"[\d.]+%", report(found).partition("</style>")[2])) == {"95%"}


def test_a_bound_of_one_has_no_chance_of_being_false():
    found = pacjax.certify(TRAP.model, (TEST[0], TEST[0][:, 0] < 0.6))
    assert str(found) == "The data gives no bound on the error rate below 1."
    assert "gives a false one" not in report(found)


@pytest.fixture(scope="module")
def sampled():
    unsafe = properties.unsafe(Y[0] >= 30, np.zeros(10), np.arange(1.0, 11))
    return pacjax.quantify(lambda x: x.sum(), unsafe, boxes=0, samples=100)


def test_only_a_sampled_interval_may_be_false(sampled):
    assert "behind the sampled interval gives a false one" in report(sampled)
    none = pacjax.certificates.Draws()
    for change in ({"draws": none}, {"mass_undecided": 0, "mass_error": 0}):
        certain = conclude(replace(sampled, plain_draws=none, **change))
        assert "rests on no sample" in report(certain)
        assert "δ" not in report(certain)
        assert "confidence" not in str(certain)


def test_a_distribution_that_is_cut_short_points_to_the_json(sampled):
    assert 'and 2 more; the key "distribution" of the certificate' in sampled.assumptions[0]
    stated = distributions.Distribution.from_dict(sampled.to_dict()["distribution"])
    assert stated.upper.tolist() == [[*range(1, 11)]]


@pytest.mark.slow
def test_a_report_opens_with_pass_or_fail_and_has_the_user_s_names_as_text(tmp_path):
    names = {"features": ["range <b>(ft)", r"y0 $\1$"], "outputs": ["turn"]}
    for word, level in (("PASS", 3.5), ("FAIL", 2.5)):
        unsafe = pacjax.properties.unsafe(pacjax.properties.outputs(1)[0] >= level, [0, -7], [1, 2])
        pacjax.save_certificate(pacjax.prove(lambda x: x.sum(), unsafe, **names), tmp_path / word)
        page = (tmp_path / word / "report.html").read_text("utf-8")
        assert page.index(f"<strong>{word}") < page.index("class=claim") < page.index("Signature")
        assert f"<li>turn ≥ {level}</li>" in page
        assert r"<td>y0 $\1$</td><td>-7</td><td>2</td>" in page
        assert "range &lt;b&gt;(ft)" in page
    with pytest.raises(ValueError, match="features must list 2 different names"):
        pacjax.quantify(lambda x: x.sum(), unsafe, features=["a", "a"])
