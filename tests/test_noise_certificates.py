"""Noise certificates: their counts, their coverage, their files and their command."""

import json
import zlib
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax
from onnx_graphs import graph, node, save
from pacjax import certify_noise, cli
from pacjax.certificates import Claim, NoiseCertificate
from pacjax.certificates._noise import counting
from pacjax.certificates._noise.conclusion import conclude
from pacjax.io import _certificates

# The command sets a fifth of ROWS aside, and then shares the kernels that were compiled for X.
ROWS = np.random.default_rng(0).uniform(-1, 1.02, size=(500, 2))
LABELS = (ROWS[:, 0] - 0.5 * ROWS[:, 1] > 0.15).astype(int)
X, Y = ROWS[:400], LABELS[:400]
W, B = np.array([1.0, -0.5]), -0.125
WEIGHTS = {"w": np.float32(np.c_[0 * W, W]), "b": np.float32([0, B])}
NETWORK = graph([node("Gemm", "x,w,b")], [1, 2], WEIGHTS)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return pacjax.load_onnx(save(NETWORK, tmp_path_factory.mktemp("model")))


def curved(x):
    return jnp.tanh(jnp.stack([0 * x[0], jnp.dot(W, x) + B]))


def from_counts(flips, **settings):
    counted = Claim("bits", tuple(range(len(flips), 0, -1)), tuple(flips))
    model = {"input_shape": (2,), "n_classes": 2, "verifier": None, "precision": "float64"}
    model["x64"] = True
    return conclude(NoiseCertificate(claims=(counted,), n=200, seed=0, **model, **settings))


def decide(x):
    return x @ W + B > 0


def claim(certificate, name):
    return next(one for one in certificate.claims if one.name == name)


def statuses(findings):
    return {found.name: found.status for found in findings}


@pytest.fixture(scope="module")
def certificate(linear):
    return certify_noise(linear, (X, Y), domain=(-1, 1), target=0.08, arithmetic="real")


def test_the_counts_and_bounds_are_those_of_numpy_and_scipy(certificate):
    c, n = certificate, len(X)
    assert 4 * Fraction(c.delta_each) <= Fraction(0.05)
    assert c.delta_each == pytest.approx(0.0125)
    steps, outside = 2 / 2.0 ** np.arange(16, 0, -1), (X > 1).any(axis=1)
    decoded = [np.minimum((np.floor(X / step) + 0.5) * step, 1 - step / 2) for step in steps]
    expected = {
        # At 2 bits some cells' middles are ties, which count as flips.
        "bits": [((x @ W + B) * (X @ W + B) <= 0).sum() for x in decoded],
        "verified": [(outside | (np.abs(X @ W + B) <= 1.5 * step / 2)).sum() for step in steps],
    }
    assert c.n_overloaded == outside.sum() > 0
    for name, flips in expected.items():
        flips = np.array(flips)
        limits = np.where(flips < n, stats.beta.isf(0.0125, flips + 1, n - flips), 1)
        assert claim(c, name).flips == tuple(flips)
        np.testing.assert_allclose(claim(c, name).bounds, limits, rtol=1e-9)
        assert c.certified(name) == 17 - np.argmax(limits > 0.08)

    sigma = claim(c, "sigma")
    tails = stats.norm.sf(np.abs(X @ W + B)[:, None] / np.linalg.norm(W) / np.array(sigma.levels))
    assert (sigma.flips >= tails.sum(axis=0)).all()
    np.testing.assert_allclose(sigma.flips, tails.sum(axis=0), rtol=1e-7, atol=1e-12)
    assert 0.0799 < sigma.bounds[sigma.levels.index(sigma.certified)] <= 0.08

    errors = (decide(X) != Y).sum()
    assert c.error_upper == pytest.approx(0.08 + stats.beta.isf(0.0125, errors + 1, n - errors))
    assert (c.risk_upper, c.mass_lower) == (0.08, pytest.approx(0.92))
    assert not any(other.sound for other in c.comparisons)


@pytest.mark.slow
def test_selection_is_wrong_at_most_delta_of_the_time():
    """A bad rate hides behind a good one, and ahead of many that are barely bad."""
    n, delta, rates = 200, 0.2, np.array([0.02, 0.1001, 0.01, *[0.1001] * 4])
    counts = np.random.default_rng(1).binomial(n, rates, size=(400, 7))
    chosen = [from_counts(flips, delta=delta, target=0.1).certified("bits") for flips in counts]
    wrong = np.mean([rate is not None and rate < 7 for rate in chosen])
    assert delta / 2 < wrong <= delta


@pytest.mark.slow
def test_whole_certificates_cover_the_truth():
    """The input is uniform on a line, so every true rate is known."""
    target, delta, runs, edge = 0.1, 0.4, 40, 0.3
    grid = np.linspace(0, 1, 20001)

    def model(x):
        return jnp.tanh(jnp.concatenate([0 * x, x - edge]))

    def rates(c):
        sigma, bits, verified = (c.certified(name) for name in ("sigma", "bits", "verified"))
        decoded = (np.floor(grid * 2**bits) + 0.5) / 2**bits
        flips = np.mean((decoded > edge) != (grid > edge))
        noisy = stats.norm.sf(np.abs(grid - edge) / sigma).mean()
        error = np.mean((decoded > edge) != (grid > 0.35))
        return [flips / target, noisy / target, 2.0**-verified / target, error / c.error_upper]

    ratios = []
    for seed in range(runs):
        x = np.random.default_rng(seed).random((150, 1))
        options = {"sigmas": np.linspace(0.01, 0.2, 12), "bits": range(1, 8), "seed": seed}
        test = (x, x[:, 0] > 0.35)
        c = certify_noise(model, test, target=target, delta=delta, domain=(0, 1), **options)
        ratios.append(rates(c))
    assert (np.array(ratios) > 1).any(axis=1).mean() <= delta
    assert np.median(ratios, axis=0).min() > 0.4


def test_a_nonlinear_model_is_counted_with_a_stable_stream():
    c = certify_noise(curved, X, claims=["sigma"], sigmas=[0.5, 0.01, 0.05], seed=7)
    key = np.random.SeedSequence(7, spawn_key=(zlib.crc32(b"pacjax noise"),))
    draws = np.random.RandomState(np.random.PCG64(key)).standard_normal(X.shape)
    flips = [(decide(X + sigma * draws) != decide(X)).sum() for sigma in (0.01, 0.05, 0.5)]
    passes = stats.binom.cdf(flips, 400, 0.05) <= 0.05
    assert (c.closed_form, c.n, passes.tolist()) == (False, 400, [True, True, False])
    assert c.certified("sigma") == 0.05
    assert c.claims[0].flips == tuple(flips)
    forged = conclude(replace(c, closed_form=True))
    assert statuses(pacjax.check(forged, curved))["inputs"] == "failed"


@pytest.mark.parametrize(
    ("values", "edge", "domain"),
    [([10.0, 49, 90], 60, (0, 98)), (np.float32([0.1, 0.2, 0.3]), 0.25, None)],
)
def test_points_on_a_cell_s_edge_may_be_rounded_either_way(values, edge, domain):
    x = np.random.default_rng(0).choice(values, size=(400, 1))
    c = certify_noise(
        lambda x: jnp.concatenate([edge - x, x - edge]), x, claims=["bits"], domain=domain
    )
    # At one bit, the middle value is on the edge, and the upper cell's middle has another class.
    assert c.claims[0].flips[-1] > c.n / 4


def test_the_range_and_the_levels_ignore_the_counted_points(linear):
    aside, _ = counting.split(counting.Points(ROWS, None), seed=3)
    moved = np.where(np.isin(ROWS, aside), ROWS, 9 * ROWS)
    first, second = (certify_noise(linear, x, claims=["bits"], seed=3) for x in (ROWS, moved))
    assert (first.n, first.n_set_aside) == (400, 100)
    assert (first.lower, first.upper) == (second.lower, second.upper)
    assert first.n_overloaded == 0 < second.n_overloaded
    with pytest.raises(ValueError, match="are the design rows"):
        certify_noise(linear, X, design=X)


def test_a_codec_that_breaks_at_one_rate_is_not_certified_below_it(linear):
    def codec(x, rate):
        return x * np.nan if rate == 5 else x

    c = certify_noise(linear, (X, Y), codec=codec, claims=["bits"], bits=[4, 5, 6], of_class=1)
    assert (c.n, c.errors) == (Y.sum(), (~decide(X[Y == 1])).sum())
    assert (c.claims[0].flips, c.certified("bits")) == ((0, c.n, 0), 6)
    assert "miss rate of class 1" in str(c)
    assert statuses(pacjax.check(c, linear, test=(X, Y)))["codec"] == "unchecked"
    assert statuses(pacjax.check(c, linear, test=(X, Y), codec=codec))["test"] == "passed"
    assert statuses(pacjax.check(c, linear, test=(X, Y), codec=lambda x, _: x))["test"] == "failed"


def test_ties_count_as_flips(linear):
    model, options = jax.tree.map(np.zeros_like, linear), {"bits": [8], "sigmas": [0.1]}
    c = certify_noise(model, X, domain=(-2, 2), arithmetic="real", **options)
    assert [one.flips for one in c.claims] == [(400,), (400,), (pytest.approx(200),)]
    c = certify_noise(model, X, domain=(-2, 2), **options)  # a run may break each tie either way
    assert [one.flips for one in c.claims] == [(400,)] * 3
    assert (c.risk_upper, c.mass_lower, c.claims[0].points_needed) == (1, 0, None)


@pytest.mark.slow
def test_a_model_that_cannot_be_verified_takes_any_noise():
    def shift(x, sigma, random):
        return x + sigma * random.choice([-1, 1], x.shape)

    def model(x):
        return jnp.arcsinh(curved(x))

    c = certify_noise(model, X, domain=(-1, 1), noise=shift, sigmas=[0.01, 1], bits=[8])
    assert [(one.name, one.certified) for one in c.claims] == [("bits", 8), ("sigma", 0.01)]
    assert {*statuses(pacjax.check(c, model, test=X, noise=shift)).values()} == {"passed"}


@pytest.mark.slow
def test_a_linear_model_of_three_classes_and_two_layers():
    rng = np.random.default_rng(4)
    first, second, bias = rng.normal(size=(5, 2)), rng.normal(size=(3, 5)), rng.normal(size=3)
    c = certify_noise(
        lambda x: second @ (first @ x) + bias,
        X,
        claims=["sigma"],
        sigmas=[1e-3, 9],
        arithmetic="real",
    )
    root = pacjax.noise.largest_sigma(second @ first, bias, X, 0.05, 0.05, max_sigma=9)
    assert root * (1 - 1e-3) <= c.certified("sigma") <= root


@pytest.mark.parametrize("flips", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_too_few_points_is_an_answer(flips):
    c = from_counts([flips], delta=0.05, target=0.01)
    needed = c.claims[0].points_needed

    def limit(n):
        return stats.beta.isf(0.05, n * flips / 200 + 1, n - n * flips / 200)

    assert limit(needed) <= 0.01 < limit(needed - 1)
    assert "No rate can be certified" in str(c)
    assert f"{needed:,} counted points" in str(c)


def test_a_check_finds_changed_numbers(certificate, linear):
    c, (bits, *others) = certificate, certificate.claims
    assert {*statuses(pacjax.check(c, linear, test=(X, Y))).values()} == {"passed"}
    assert statuses(pacjax.check(c, linear))["test"] == "unchecked"
    assert statuses(pacjax.check(c, linear, test=(-X, Y)))["test"] == "failed"
    for forged in (
        replace(c, risk_upper=0.01),
        replace(c, delta=0.01),
        replace(c, error_upper=0.05),
        replace(c, claims=(replace(bits, certified=1.0), *others)),
        replace(c, claims=(replace(bits, levels=bits.levels[::-1]), *others)),
    ):
        assert statuses(pacjax.check(forged, linear))["bound"] == "failed"
    consistent = conclude(replace(c, claims=(replace(bits, flips=(0.0,) * 16), *others)))
    found = statuses(pacjax.check(consistent, linear, test=(X, Y)))
    assert (found["bound"], found["test"]) == ("passed", "failed")


@pytest.mark.parametrize(("change", "status"), [(1, "passed"), (-1, "failed")])
def test_a_check_may_prove_more_points_than_were_stated_but_not_fewer(
    certificate, linear, change, status
):
    stated = claim(certificate, "verified")
    other = replace(stated, flips=(stated.flips[0] + change, *stated.flips[1:]))
    claims = tuple(other if one is stated else one for one in certificate.claims)
    changed = conclude(replace(certificate, claims=claims))
    assert statuses(pacjax.check(changed, linear, test=(X, Y)))["test"] == status


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    save(NETWORK, tmp_path)
    np.savetxt("labelled.csv", np.c_[ROWS, LABELS], "%.17g", ",", header="<b>,c,label", comments="")
    np.savetxt("bare.csv", ROWS, delimiter=",")

    def command(line):
        status = cli.main(line.split())
        return status, *capsys.readouterr()

    return command


def test_the_minimal_command(run):
    status, out, _ = run("noise model.onnx --data bare.csv --json")
    record = json.loads(out)
    assert (status, record["method"], record["risk_upper"]) == (0, "noise", 0.05)
    assert (record["delta"], record["errors"], record["n"]) == (0.05, None, 400)
    assert {"format_version", "mass_lower", "assumptions", "comparisons"} <= record.keys()
    status, out, _ = run("noise model.onnx --data bare.csv --target 0.001 --claims bits")
    assert (status, "No rate can be certified" in out) == (1, True)


@pytest.mark.parametrize(
    "option",
    [
        "--target 0",
        "--delta 2",
        "--seed -1",
        "--bits 2.5",
        "--sigmas 0",
        "--sigmas a",
        "--claims all",
        "--domain 1 0",
        "--of-class 1",
        "--codec none.py:f",
        "--design bare.csv",
    ],
)
def test_bad_input_gets_one_sentence(run, option):
    status, out, error = run(f"noise model.onnx --data bare.csv --json {option}")
    assert (status, out, len(error.strip().splitlines())) == (2, "", 1)


@pytest.mark.slow
def test_saving_and_checking(run, tmp_path):
    status, out, _ = run("noise model.onnx --data labelled.csv --out saved")
    assert (status, "at a certified level" in out) == (0, True)
    page = (tmp_path / "saved/report.html").read_text("utf-8")
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt;" in page) == (2, False, True)
    assert json.loads(run("check saved --json")[1])["unchecked"] == []

    path = tmp_path / "saved/certificate.json"
    original = path.read_bytes()
    for change in ({"n": 3200}, {"seed": 1}, {"lower": [-1.0, -1.0]}):
        path.write_bytes(_certificates.seal(json.loads(original) | change))
        assert run("check saved")[0] == 1
    path.write_bytes(original)

    (tmp_path / "labelled.csv").rename("moved.csv")
    status, out, _ = run("check saved --json")
    assert (status, json.loads(out)["unchecked"]) == (0, ["test"])
    assert json.loads(run("check saved --json --data moved.csv")[1])["unchecked"] == []
    save(graph([node("Neg")], [1, 2]), tmp_path)
    assert run("check saved")[0] == 1


@pytest.mark.slow
def test_the_command_with_a_codec_and_design_data(run, tmp_path):
    (tmp_path / "codec.py").write_text("print('hello')\ndef f(x, r):\n    return x.round(r)\n")
    np.savetxt("design.csv", 1.1 * X, delimiter=",")
    options = "--claims bits,verified --design design.csv --codec codec.py:f --bits 0,1,2,3"
    record = json.loads(run(f"noise model.onnx --data bare.csv {options} --out saved --json")[1])
    assert record["claims"][0]["flips"][-1] == (decide(ROWS.round()) != decide(ROWS)).sum()
    assert (record["n"], record["range_from"]) == (500, "design")
    assert json.loads(run("check saved --json")[1])["unchecked"] == ["codec"]
    status, out, _ = run("check saved --json --codec codec.py:f")
    assert (status, json.loads(out)["unchecked"]) == (0, [])
