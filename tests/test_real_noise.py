"""Correlated, uneven and logged noise, against the normal tails that a linear model has."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacjax
from onnx_graphs import save, single
from pacjax import distributions, properties
from pacjax.distributions.internal import factor_of

COVARIANCE = np.array([[4.0, -0.057], [-0.057, 0.0009]])  # a correlation of -0.95
W = np.array([0.5, 30.0])
STD = (W @ COVARIANCE @ W) ** 0.5  # a quarter of what independent features would give
X = np.random.default_rng(0).normal(size=(4000, 2)) * [20, 0.3]


def model(x):
    return jnp.stack([0 * x[0], W @ x])


def test_a_factor_gives_its_covariance_at_any_rank_and_scale():
    rows = np.random.default_rng(0).normal(size=(3, 6)) * [1e-9, 1, 1e9, 0, 1, 1]
    factor = factor_of(covariance := rows.T @ rows, 6)
    assert factor.shape == (6, 3)
    np.testing.assert_allclose(factor @ factor.T, covariance, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ({"covariance": [[0, 1e-3], [1e-3, 1]]}, "not positive semi-definite"),
        ({"covariance": [[-1, 0], [0, 1]]}, "positive semi-definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "must be symmetric"),
        ({"covariance": [1, 1]}, "a row and a column for each of the 2"),
        ({"covariance": np.zeros((2, 2))}, "no noise"),
        ({"widths": [1, -1]}, "at least 0"),
        ({"widths": 1}, "a number for each"),
        ({"widths": [1, 1], "covariance": np.eye(2)}, "not both"),
    ],
)
def test_bad_shapes_of_noise(options, message):
    for certify in (pacjax.certify_noise, pacjax.certify_tolerance):
        with pytest.raises(ValueError, match=message):
            certify(model, X[:9], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "std"), [({"covariance": COVARIANCE}, STD), ({"widths": [2, 0.01]}, 1.09**0.5)]
)
def test_the_tolerance_is_the_normal_tail_s(options, std):
    c = pacjax.certify_tolerance(model, X[:3], max_scale=100, **options)
    exact = abs(X[:3] @ W) / std / stats.norm.isf(1e-9)
    assert ((0.98 * exact < c.scales) & (c.scales <= exact)).all()
    assert pacjax.check(c, model, test=X[:3]).complete
    louder = replace(
        c, widths=(*(2 * w for w in c.widths),), factor=(*(2 * np.array(c.factor)).tolist(),)
    )
    assert not pacjax.check(louder, model, test=X[:3])


@pytest.mark.slow
@pytest.mark.parametrize(("size", "word"), [(1e-3, "PASS"), (2.5, "FAIL")])
def test_a_report_passes_only_under_the_whole_of_the_stated_noise(size, word, tmp_path):
    widths = size * np.array([2, 0.01])
    flips = pacjax.certify_noise(model, X, claims=["sigma"], widths=widths)
    rare = pacjax.certify_tolerance(model, X[:3], widths=widths, max_scale=9)
    assert min(flips.certified("sigma"), *rare.scales) > 0
    for name, c in {"flips": flips, "rare": rare}.items():
        pacjax.save_certificate(c, tmp_path / name)
        assert f"<strong>{word}" in (tmp_path / name / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_clipped_correlated_noise_is_bounded():
    """Clipping the second feature keeps it from cancelling the first's noise."""
    x, domain = np.array([[2.0, 0.0]]), (np.array([-99, -99]), np.array([99, 0.0]))
    c = pacjax.certify_tolerance(
        model, x, target=0.01, domain=domain, covariance=COVARIANCE, max_scale=9
    )
    noise = c.scales[0] * np.random.default_rng(0).multivariate_normal([0, 0], COVARIANCE, 10**5)
    assert 1e-5 < ((x + noise).clip(*domain) @ W <= 0).mean() <= 0.01


LOG = np.random.default_rng(1).standard_t(3, (50, 1)) * [2, 0.1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"covariance": COVARIANCE}, {"widths": [2, 0.01]}, {"residuals": LOG}], ids=str
)
def test_flips_are_counted_at_their_true_rate(options):
    c = pacjax.certify_noise(model, X, claims=["sigma"], seed=0, **options)
    (claim,), margin = c.claims, X @ W
    levels = np.array(claim.levels)[:, None]
    rates = stats.norm.sf(abs(margin) / levels / (STD if c.factor else 1.09**0.5)).mean(axis=1)
    if c.n_residuals:
        rates = np.array([(margin * (margin + s * (LOG @ W)[:, None]) <= 0).mean() for s in levels])
    assert (abs(claim.flips - 4000 * rates) < 1 + 4 * np.sqrt(4000 * rates)).all()
    assert 0.03 < rates[claim.levels.index(claim.certified)] <= 0.05
    logged = {"residuals": LOG} if c.n_residuals else {}
    assert pacjax.check(c, model, test=X, **logged).complete
    assert not logged or not pacjax.check(c, model, test=X, residuals=LOG / 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["split", "polytope"])
def test_the_probability_under_correlated_inputs_is_the_bivariate_normal_s(method, tmp_path):
    # The box ends where a third of the failures would be.
    unsafe = properties.unsafe(properties.outputs(2)[1] >= 1.1, [-50, -1], [3, 1])
    inputs = distributions.normal([1, 0], covariance=COVARIANCE)
    q = pacjax.quantify(model, unsafe, inputs, boxes=500, samples=10**5, seed=0, method=method)
    rows = np.array([-W, [1, 0]])
    truth = stats.multivariate_normal(rows @ [1, 0], rows @ COVARIANCE @ rows.T).cdf([-1.1, 3])
    assert q.proved_lower <= q.risk_lower <= truth <= q.risk_upper <= q.proved_upper < 0.1
    assert q.risk_upper - q.risk_lower < truth / 10
    assert all(unsafe.fails(e.x, np.asarray(model(np.array(e.x)))) for e in q.counterexamples)
    pacjax.save_certificate(q, tmp_path / "q")
    assert pacjax.check(pacjax.load_certificate(tmp_path / "q"), model).complete
    with pytest.raises(ValueError, match="must hold half"):
        pacjax.quantify(model, unsafe, distributions.normal([4, 0], covariance=COVARIANCE))
    with pytest.raises(ValueError, match="cannot be joined"):
        distributions.product(inputs, inputs)


@pytest.mark.slow
def test_the_commands_read_a_covariance_and_a_log_by_their_columns(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(single("MatMul", [1, 2], [[0, 0.5], [0, 30.0]]), tmp_path)
    pd.DataFrame(X[:500], columns=["a", "b"]).to_csv("data.csv", index=False)
    (log := pd.DataFrame(LOG + X[:50] / 99, columns=["a", "b"]))[["b", "a"]].to_csv(
        "log.csv", index=False
    )
    log.cov().to_csv("covariance.csv")
    log[["b", "a"]].cov().to_csv("swapped.csv")
    line = "noise model.onnx --data data.csv --claims sigma --seed 0 --json"
    for name, given in (("residuals", log), ("covariance", log.cov())):
        file = "log.csv" if name == "residuals" else "covariance.csv"
        status, out, _ = run(f"{line} --{name} {file} --bundle --out {name}")
        own = pacjax.certify_noise(model, X[:500], claims=["sigma"], seed=0, **{name: given})
        assert (status, json.loads(out)["claims"][0]["flips"]) == (0, [*own.claims[0].flips])
        assert run(f"check {name} --strict")[0] == 0
    status, _, errors = run(f"{line} --covariance swapped.csv")
    assert (status, "in the inputs' order" in errors or "semi-definite" in errors) == (2, True)
