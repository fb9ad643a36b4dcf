"""A bound that is too low here cannot be seen by plain sampling, so it is tested three ways.

Exactly, on linear models and tiny networks; against sampling, at large noise; and directly, at
points of the polytope that are far outside the L2 ball.
"""

import itertools
import json
import math
import pickle
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import pacjax
from onnx_graphs import save, single
from pacjax import noise, verify
from pacjax.noise._rare import prepare_query
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._polytope import faces, laws

W, X = np.array([0.9, -0.5, 0.3]), np.array([0.9, 0.05, 0.5])


def linear(x):
    return jnp.stack([x @ W.astype(x.dtype), 0 * x[0]])


def mlp(*widths, activation=jax.nn.relu, seed=0):
    random = np.random.default_rng(seed)
    layers = [
        (random.normal(0, a**-0.5, (a, b)), random.normal(0, 0.3, b))
        for a, b in itertools.pairwise(widths)
    ]

    def network(layers, x):
        for weights, bias in layers[:-1]:
            x = activation(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return jax.tree_util.Partial(network, layers)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_normal_tail_is_close_and_never_low(dtype):
    z = np.linspace(-6, 60, 400).astype(dtype)
    exact = np.array([float(mpmath.log(mpmath.ncdf(-float(one)))) for one in z])
    excess = np.asarray(jax.jit(laws.log_normal_tail)(z)) - exact
    assert (excess >= 0).all()
    assert (excess < 1e-7 + 32 * np.finfo(dtype).eps * (2 + z * z)).all()


def test_a_linear_model_has_the_normal_tail_and_its_inverse():
    for scale in (0.1, np.array([0.03, 0, 0.2])):
        exact = stats.norm.sf(W @ X / np.linalg.norm(W * scale))
        assert exact <= noise.failure_bound(linear, X, 0, scale) <= exact * (1 + 1e-8)
    sigma = W @ X / np.linalg.norm(W) / stats.norm.isf(1e-9)
    found = noise.largest_scale(linear, X, 0, 1e-9, max_scale=1)
    assert sigma * (1 - 1e-6) <= found <= sigma
    assert noise.largest_scale(linear, X, 0, 1e-9, max_scale=0.01) == 0.01
    assert noise.largest_scale(linear, X, 1, 1e-9, max_scale=1) == 0
    assert [noise.failure_bound(linear, X, label, 0.0) for label in (0, 1)] == [0, 1]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tie_that_no_noise_breaks_always_fails(dtype):
    for x, scale in ((-1, 0.01), (0, 0)):
        assert noise.failure_bound(jax.nn.relu, np.full(2, x, dtype), 0, scale, deviations=5) == 1


def test_a_face_that_holds_the_centre_is_rounded_up_too():
    ones = jnp.ones(4096, np.float32)
    law = laws.Law(0 * ones, ones, verify.Interval(-99 * ones, 99 * ones), "gaussian", False)
    found = law.log_mass(law.tail(ones, ones[0], 10 * ones[0]), -64 * ones[0])
    assert 0 <= found - stats.norm.logcdf(1) < 1e-3


def test_noise_that_would_overflow_is_not_certified():
    with pytest.raises(ValueError, match="too large"):
        noise.failure_interval(linear, X, 0, 1e200)

    def gentle(x):
        return jnp.stack([1 + 0 * x[0], 1e-20 * x[0]])

    found = noise.largest_scale(gentle, np.zeros(1, np.float32), 0, 1e-9, max_scale=1e30)
    assert 0 < found < 1e20 / 6


def test_an_input_without_a_class_of_its_own_has_no_tolerance():
    # Clipped noise nearly always makes class 0 win, which it does not at the input.
    def tied(x):
        return jnp.stack([x.sum(), 1e-3 + 0 * x[0], 1e-3 + 0 * x[0]])

    x = np.zeros((1, 40))
    found = pacjax.certify_tolerance(tied, x, target=1e-3, domain=(0, 1))
    assert found.scales == (0,)
    assert pacjax.check(found, tied, test=x)
    assert not pacjax.check(replace(found, scales=(0.1,), deviations=(5.0,)), tied, test=x)


def test_the_factor_for_sums_of_uniforms_holds_exactly():
    def tail(weights, t):
        corners = itertools.product((1, -1), repeat=len(weights))
        terms = (math.prod(s) * max(np.dot(s, weights) - t, 0) ** len(weights) for s in corners)
        return sum(terms) / math.factorial(len(weights)) / math.prod(2 * w for w in weights)

    ratios = [
        tail(weights, t) / stats.norm.sf(float(t) * 3**0.5 / math.hypot(*weights))
        for weights in ([1], [9, 1], [1, 1], [3, 2, 1], [1] * 6)
        for t in (Fraction(i * sum(weights), 50) for i in range(50))
    ]
    assert 1.34 < max(ratios) <= laws._UNIFORM_FACTOR


@pytest.mark.parametrize("kind", ["gaussian", "uniform"])
def test_clipped_cumulants_are_those_of_quadrature(kind):
    scale, row = np.array([0.3, 0.2, 0.01]), np.array([2.0, -1.0, -3.0])
    law = laws.Law(X, scale, verify.Interval(0 * X, 1 + 0 * X), kind, clipped=True)
    tail = jax.jit(laws.Law.tail)(law, row, 5.0, 12.0)
    density, reach = (stats.norm.pdf, 12) if kind == "gaussian" else (lambda u: 0.5, 1)

    def cumulant(x, s, a):
        def term(u):
            return density(u) * math.exp(-tail.rate * a * (np.clip(x + s * u, 0, 1) - x))

        kinks = np.clip([-x / s, (1 - x) / s], -reach, reach)
        return math.log(integrate.quad(term, -reach, reach, points=kinks, epsrel=1e-13)[0])

    assert 0 <= tail.cumulant - sum(map(cumulant, X, scale, row)) < 1e-9


TINY, AT = mlp(2, 6, 6, 3, seed=3), np.array([0.4, -0.3])
LABEL = int(TINY(AT).argmax())


def by_quadrature(sigma):
    """Along each ray, the chi distribution gives the exact mass of each step that fails."""
    angles, edges = np.linspace(0, 2 * np.pi, 720, endpoint=False), np.linspace(0, 10, 1001)
    rays = np.c_[np.cos(angles), np.sin(angles)]
    x = AT + sigma * rays[:, None] * ((edges[1:] + edges[:-1]) / 2)[:, None]
    fails = np.asarray(jax.jit(jax.vmap(jax.vmap(TINY)))(x)).argmax(axis=-1) != LABEL
    return fails.mean(axis=0) @ -np.diff(np.exp(-(edges**2) / 2))


@pytest.mark.slow
def test_a_tiny_network_against_quadrature():
    sigma = float(noise.largest_scale(TINY, AT, LABEL, 1e-6, max_scale=5))
    certain, exact = noise.failure_bound(TINY, AT, LABEL, sigma), by_quadrature(sigma)
    assert 0 < exact < certain <= 1e-6 < 1.01 * certain
    assert exact < noise.failure_bound(TINY, AT, LABEL, sigma, steps=20) < certain
    # At this noise, enough of the draws fail for the interval to be narrow.
    exact = by_quadrature(sigma := 1.8 * sigma)
    lower, upper = noise.failure_interval(
        TINY, AT, LABEL, sigma, samples=200_000, delta=1e-3, seed=0
    )
    assert 0.7 * exact < lower < exact < upper < 1.3 * exact


@pytest.mark.slow
def test_each_interval_has_a_fresh_seed_that_repeats_it(monkeypatch):
    def model(x):
        return jnp.stack([4 + 0 * x[0], x[0], x[0], (x[0] + x[1]) / 2**0.5])

    def interval(**options):
        return noise.failure_interval(model, np.zeros(2), 0, 1.0, **{"samples": 3000} | options)

    monkeypatch.setattr("secrets.randbits", lambda _, seeds=[7, 2**32 - 1, 5]: seeds.pop())
    first, second, unsampled = interval(), interval(), interval(samples=0)
    assert (first.seed, second.seed, unsampled.seed) == (5, 2**32 - 1, 7)
    assert first != second == interval(seed=second.seed) == (second.lower, second.upper)
    assert repr(pickle.loads(pickle.dumps(first))).endswith("seed=5)")


@pytest.mark.slow
def test_the_interval_misses_at_most_delta_of_the_time():
    # The three competing classes' half-spaces overlap, two of them wholly.
    def model(x):
        return jnp.stack([4 + 0 * x[0], x[0], x[0], (x[0] + x[1]) / 2**0.5])

    def both(t):
        return stats.norm.pdf(t) * stats.norm.sf(4 * 2**0.5 - t)

    exact = 2 * stats.norm.sf(4) - integrate.quad(both, 4, 12, epsabs=0)[0]
    ends = np.array(
        [
            noise.failure_interval(model, np.zeros(2), 0, 1.0, samples=3000, delta=0.4, seed=seed)
            for seed in range(60)
        ]
    )
    assert 0 < ((ends[:, 0] > exact) | (ends[:, 1] < exact)).sum() <= stats.binom.isf(1e-3, 60, 0.4)
    assert ends.mean() == pytest.approx(exact, rel=0.01)


def pooled(x):
    image = jax.nn.relu(mlp(40, 16)(x)).reshape(4, 4)
    return mlp(4, 3, seed=1)(image.max(axis=1) + jnp.clip(x[:4], 0.2, 0.8))


MODELS = {
    "relu": mlp(40, 24, 24, 3),
    "gelu": mlp(40, 20, 3, activation=jax.nn.gelu),
    "pooled": pooled,
}
IMAGE = np.random.default_rng(0).random(40).round(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "law", "domain"),
    [("relu", "gaussian", (0, 1)), ("gelu", "uniform", (0, 1)), ("pooled", "uniform", None)],
)
def test_against_sampling_at_large_noise(name, law, domain):
    model, random, seen = MODELS[name], np.random.default_rng(0), []
    label = int(model(IMAGE).argmax())
    u = (
        random.normal(size=(50_000, 40))
        if law == "gaussian"
        else random.uniform(-1, 1, (50_000, 40))
    )
    for scale in np.geomspace(0.02, 1, 14):
        x = np.clip(IMAGE + scale * u, *(domain or (None, None)))
        failures = int((jax.jit(jax.vmap(model))(x).argmax(axis=1) != label).sum())
        found = min(
            noise.failure_bound(model, IMAGE, label, scale, law=law, domain=domain, deviations=z)
            for z in (1.0, 2.0, 3.0, 4.0)
        )
        assert stats.binom.sf(failures - 1, len(u), found) > 1e-4
        seen.append((failures, found))
    assert seen[0][1] < 0.01
    assert seen[-1][0] > 0


@pytest.mark.parametrize("name", ["relu", pytest.param("pooled", marks=pytest.mark.slow)])
def test_every_neuron_keeps_to_its_bounds_far_outside_the_ball(name, monkeypatch):
    z, sigma, label, kept = 2.5, 0.1, 0, []
    graph, law, unsafe, _ = prepare_query(MODELS[name], IMAGE, label, ("", sigma), "gaussian", None)
    propagate = faces.propagate
    monkeypatch.setattr(
        faces, "propagate", lambda *a, **k: kept.append(propagate(*a, **k)) or kept[0]
    )

    @jax.jit
    def one_pass(graph):
        settings, shares = Settings("crown"), faces.Placement(jnp.array(z))
        found = faces.polytope(settings, Network.of(graph), law, unsafe, shares, keep=True)
        return found, kept[0].intervals

    found, intervals = jax.tree.map(np.asarray, one_pass(graph))
    counted = [
        (f.slopes[f.log_mass > -1e9], f.distance[f.log_mass > -1e9]) for f in found.neurons.values()
    ]
    slopes, distance = map(np.concatenate, zip(*counted, strict=True))
    # Each ray goes out to the polytope's boundary, where some bound is about to fail.
    rays = np.random.default_rng(0).normal(size=(5000, 40))
    box = intervals[0].upper - IMAGE
    step = rays / np.c_[-rays @ slopes.T / distance, abs(rays) / box].max(axis=1, keepdims=True)
    assert np.median(np.linalg.norm(step, axis=1)) > 2 * z * sigma

    def values(x):
        found = [x]
        for node in graph.nodes:
            found.append(
                node.call(node.rule.apply, [found[s] for s in node.sources], graph.constants)
            )
        return found

    every = jax.tree.map(np.asarray, jax.jit(jax.vmap(values))(IMAGE + step * (1 - 1e-12)))
    for value, (lower, upper) in intervals.items():
        assert ((lower <= every[value]) & (every[value] <= upper)).all()
    margins = every[-1] @ np.asarray(unsafe.rows).T
    assert (margins >= found.outputs.distance + step @ found.outputs.slopes.T).all()


@pytest.mark.slow
def test_gradients_and_batches():
    def scale(model, x):
        return noise.largest_scale(model, x, LABEL, 1e-9, max_scale=5)

    def bound(model, x):
        return noise.failure_bound(model, x, LABEL, 0.9 * sigma, log=True)

    sigma, random = scale(TINY, AT), np.random.default_rng(0)
    move = jax.tree.map(lambda w: random.normal(size=w.shape), (TINY, AT))
    for function in (scale, bound):
        ends = [
            function(*jax.tree.map(lambda w, m, h=h: w + h * m, (TINY, AT), move))
            for h in (1e-5, -1e-5)
        ]
        slopes = jax.jit(jax.grad(function, (0, 1)))(TINY, AT)
        along = sum(map(np.vdot, jax.tree.leaves(slopes), jax.tree.leaves(move)))
        assert along == pytest.approx(float(ends[0] - ends[1]) / 2e-5, rel=1e-4)
    batch = jax.jit(jax.vmap(bound, (None, 0)))(TINY, np.array([AT, AT + 0.01, AT * np.nan]))
    np.testing.assert_allclose(batch, [bound(TINY, AT), bound(TINY, AT + 0.01), np.nan], rtol=1e-7)


@pytest.mark.slow
def test_uniform_noise_within_a_verified_box_never_fails():
    radius = verify.radius(TINY, AT, LABEL, max_radius=5)
    assert noise.failure_bound(TINY, AT, LABEL, 0.9 * radius, law="uniform") == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scale": -1}, "scale must be at least 0"),
        ({"scale": [1, 2]}, "one number or of shape"),
        ({"law": "laplace"}, "law must be"),
        ({"domain": (0, 0.6)}, "must lie in the domain"),
        ({"label": 2}, "class from 0 to 1"),
        ({"steps": 0.5}, "steps must be"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        noise.failure_bound(linear, X, **{"label": 0, "scale": 0.1} | options)


def test_a_certificate_has_each_input_s_scale_and_a_check_finds_forgeries(tmp_path):
    x, labels = np.array([X, 2 * X, -X]), np.zeros(3, int)
    found = pacjax.certify_tolerance(linear, x, labels)
    exact = np.maximum(x @ W, 0) / np.linalg.norm(W) / stats.norm.isf(1e-9)
    assert ((exact * (1 - 1e-3) <= found.scales) & (found.scales <= exact)).all()
    assert found.counts == tuple((exact >= level).sum() for level in found.levels)
    assert pacjax.certify_tolerance(linear, x).scales[2] == found.scales[0]
    pacjax.save_certificate(found, tmp_path / "c")
    assert pacjax.load_certificate(tmp_path / "c") == found
    assert pacjax.check(found, linear, test=(x, labels)).complete
    assert not pacjax.check(found, linear, test=(x[::-1], labels))
    assert not pacjax.check(found, linear).complete
    for change in (
        {"risk_upper": 1e-10},
        {"scales": (*found.scales[:2], 0.01)},
        {"scales": found.scales[:2]},
        {"counts": (3, *found.counts[1:])},
    ):
        assert not pacjax.check(replace(found, **change), linear, test=(x, labels))


@pytest.mark.slow
def test_the_command_from_files_to_a_checked_certificate(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save(single("MatMul", [1, 3], np.c_[W, 0 * W].astype(np.float32)), tmp_path)
    Path("x.csv").write_text("a,b,c,label\n0.5,0.5,0.5,0\n0.25,0.5,0.25,0\n0.5,0.5,0.5,1\n")
    command = f"tolerance {path} --data x.csv --target 1e-6"
    status, out, _ = run(f"{command} --domain 0 inf --out c --json")
    exact = np.array([0.35, 0.05, 0]) / np.linalg.norm(W) / stats.norm.isf(1e-6)
    assert (status, json.loads(out)["scales"][1:]) == (0, pytest.approx(exact[1:], rel=0.12))
    assert run("check c --strict")[0] == 0
    assert "For 2 of 3 inputs" in run(command)[1]
    assert "must lie in the domain" in run(f"{command} --domain 0.3 1")[2]
