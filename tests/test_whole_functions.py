"""Activations, normalisation, softmax and attention: how they are read, and how tightly bounded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from spellings import SHAPE, SPELLINGS

import pacjax
from networks import points_in
from pacjax import verify
from pacjax.verify._engine.network import Network
from pacjax.verify._ops.rule import Nonlinear

CENTRE = np.random.default_rng(0).normal(size=SHAPE)
W = np.random.default_rng(1).normal(size=(3, 4, 4))


def rules(graph):
    return {node.primitive.name for node in graph.nodes if isinstance(node.rule, Nonlinear)}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_read_as_the_same_function(name):
    model, expected = SPELLINGS[name]

    @jax.jit
    def both(points):
        graph = verify.trace(model, CENTRE)
        assert rules(graph) == expected
        return jax.vmap(graph)(points), jax.vmap(model)(points)

    found, wanted = both(points_in(CENTRE - 1, CENTRE + 1, 100))
    # This one takes its softmax in float32.
    np.testing.assert_allclose(
        found, wanted, atol=1e-6 if name == "dot_product_attention" else 1e-12
    )


def test_a_normalised_value_has_a_fixed_range():
    real = verify.trace(jax.nn.standardize, np.zeros(5), arithmetic="real")
    lower, upper = verify.output_bounds(real, np.full(5, -1e6), np.full(5, 1e6))
    np.testing.assert_allclose([-lower, upper], 2, rtol=1e-9)  # at (1e6, 0, 0, 0, 0)


@pytest.mark.slow
def test_a_softmax_is_bounded_on_differences_of_logits():
    def model(x):
        return 2 * jax.nn.softmax(50 * x[0] + jnp.stack([x[1], -x[1], 0.0]))

    lower, upper = verify.output_bounds(model, -np.ones(2), np.ones(2))
    expected = 2 * special.softmax([1, -1, 0])
    np.testing.assert_allclose([lower[0], upper[0]], expected[[1, 0]], rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "fill"),
    [
        (jax.nn.log_softmax, -1e9),
        pytest.param(jax.nn.softmax, -np.inf, marks=pytest.mark.slow),
        pytest.param(lambda z: z - jax.nn.logsumexp(z), -1e9, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_mask_does_not_round_the_other_logits_away_in_float32(function, fill):
    def model(x):
        return 2 * function(jnp.where(np.arange(4) < 3, x, np.float32(fill)))[:3]

    centre = np.array([0.3, 0, -0.2, 0], np.float32)
    lower, upper = verify.output_bounds(model, centre - 1, centre + 1)
    assert lower.dtype == np.float32
    # Each output is least where its own logit is and the others are greatest.
    corners = 2 * np.eye(4, dtype=np.float32)[:3] - 1
    least, most = (np.diag(jax.vmap(model)(centre + sign * corners)) for sign in (-1, 1))
    assert (lower <= least + 1e-5).all()
    assert (upper >= most - 1e-5).all()


@pytest.mark.slow
def test_attention_stays_among_its_values():
    def model(x):
        return jax.nn.softmax(100 * x[:3]) @ x[3:]

    lower, upper = verify.output_bounds(model, np.array([-1, -1, -1, 2, 3, 4.0]), 5.0)
    np.testing.assert_allclose([lower, upper], [2, 5], rtol=1e-9)


def partly_undefined(x):
    h = jnp.stack([1 / x[0], jnp.sqrt(x[0]), jnp.log(x[0] + 1), 0 * x[0] ** -2, 1 / (x[0] - 3)])
    return jax.nn.relu(jnp.tanh(h) - x[1]) + x[1]


@pytest.mark.parametrize(
    ("method", "outward"),
    [("ibp", False), pytest.param("crown", True, marks=pytest.mark.slow)],
)
def test_only_what_may_be_undefined_has_infinite_bounds(method, outward):
    lower, upper = np.array([[-1, -2.0], [1, -2]]), np.array([[1, -1.5], [2, -1.5]])
    options = {"method": method, "round_outward": outward}
    found = jax.vmap(lambda *box: verify.output_bounds(partly_undefined, *box, **options))(
        lower, upper
    )
    assert (found.lower[0, :4] == -np.inf).all()
    assert (found.upper[0, :4] == np.inf).all()
    assert np.isfinite(np.reshape(found, (2, -1))[:, 4:]).all()
    outputs = jax.jit(jax.vmap(partly_undefined))(points_in(lower[1], upper[1]))
    assert (found.lower[1] <= outputs.min(axis=0) + 1e-15).all()
    assert (outputs.max(axis=0) <= found.upper[1] + 1e-15).all()


@pytest.mark.slow
def test_every_query_allows_for_a_pole():
    def model(x):
        return jnp.stack([2 + jnp.tanh(1 / x[0]), x[0] / 100])

    one = np.ones(1)
    assert verify.margin(model, -one, one, 0) == -np.inf
    assert 0.999 < verify.radius(model, one, 0, max_radius=3) < 1
    for method in ("ibp", "crown"):
        found = verify.linear_bounds(model, -one, one, method=method)
        assert (found.lower_slopes[0], found.lower_offsets[0]) == (0, -np.inf)
        assert (found.upper_slopes[0], found.upper_offsets[0]) == (0, np.inf)
    last = verify.output_bounds(lambda x: jax.nn.softmax(model(x)), -one, one)
    assert np.isinf(last).all()
    # The other output keeps its gradient.
    slope = jax.grad(lambda r: verify.output_bounds(model, -r * one, r * one).upper[1])(1.0)
    assert slope == pytest.approx(0.01)


def test_a_decided_where_ignores_its_other_case_and_a_norm_of_zero_is_defined():
    def model(x):
        return jnp.where(x > 2, jnp.log(x - 2), jnp.sqrt(x * x + abs(x)))

    found = verify.output_bounds(model, -1.0, 1.0, method="ibp", round_outward=True)
    np.testing.assert_allclose(found, [0, np.sqrt(2)], atol=1e-9)


@pytest.mark.parametrize("tiny", [np.float32(1e-38), np.float64(1e-310)])
def test_a_subnormal_guard_does_not_hide_a_pole(tiny):
    end = np.array(0.1, tiny.dtype)
    found = verify.output_bounds(lambda x: 1 / (x * x + tiny), -end, end, method="ibp")
    assert found == (-np.inf, np.inf)


def block(x):
    h = jax.nn.standardize(W[0] @ x)
    return W[2, :2] @ (jnp.sin(h) + jax.nn.softmax(h))


X = np.array([0.5, -0.3, 0.8, 0.1])


@pytest.mark.slow
def test_gradients_match_finite_differences(monkeypatch):
    @jax.jit
    @jax.value_and_grad
    def margin(radius):
        return verify.margin(block, X - radius, X + radius, 0)

    # Without derivatives, a deep network is bounded in a loop, with the same result.
    monkeypatch.setattr("pacjax.verify._engine.network._MOST_STEPS", 0)
    graph = verify.trace(block, X)
    assert Network.of(graph).is_deep
    assert verify.margin(graph, X - 0.1, X + 0.1, 0) == pytest.approx(
        float(margin(0.1)[0]), rel=1e-9
    )
    for radius in (0.01, 0.1):
        difference = (margin(radius + 1e-7)[0] - margin(radius - 1e-7)[0]) / 2e-7
        assert margin(radius)[1] == pytest.approx(float(difference), rel=1e-3)
    assert np.isfinite(margin(0.0)[1])


@pytest.mark.slow
def test_a_failure_bound_is_above_the_sampled_rate():
    def model(x):
        return jnp.stack([jnp.linalg.norm(x) / (1 + x[0]), 0.55])

    noisy = X + 0.05 * np.random.default_rng(0).normal(size=(200_000, 4))
    rate = np.mean(jax.jit(jax.vmap(model))(noisy).argmax(axis=1) != 0)
    assert rate <= pacjax.noise.failure_bound(model, X, 0, 0.05) < 0.5


def test_a_certificate_runs_a_model_whose_data_may_sit_on_a_jump():
    x = np.arange(20.0)[:, None]
    found = pacjax.certify(lambda x: jnp.stack([jnp.floor(x[0]) - x[0], -0.5]), (x, [0] * 20))
    assert (found.errors, found.verifier) == (0, None)
