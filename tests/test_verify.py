import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from networks import mlp, points_in, random_layers, reference_bounds
from pacjax import verify

METHODS = ["ibp", "crown"]
LOWER, UPPER = np.array([-0.3, 0.1, -1, 0.5]), np.array([0.2, 0.4, -0.6, 0.5])


@pytest.mark.parametrize("method", METHODS)
def test_against_a_matrix_implementation(method):
    for seed in range(20):
        layers = random_layers(seed)
        expected = reference_bounds(layers, LOWER, UPPER, crown=method == "crown")
        found = verify.output_bounds(mlp(layers), LOWER, UPPER, method=method)
        np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_the_margin_bounds_differences_of_scores(method):
    for seed in range(20):
        *hidden, (weights, bias) = layers = random_layers(seed)
        label = seed % 3
        rows = np.delete(np.eye(3)[label] - np.eye(3), label, axis=0)
        folded = [*hidden, (rows @ weights, rows @ bias)]
        expected = reference_bounds(folded, LOWER, UPPER, crown=method == "crown")[0].min()
        found = verify.margin(mlp(layers), LOWER, UPPER, label, method=method)

        np.testing.assert_allclose(found, expected, atol=1e-13)
        assert found <= (jax.vmap(mlp(layers))(points_in(LOWER, UPPER)) @ rows.T).min() + 1e-13


def test_a_point_gives_the_model_s_output():
    model = mlp(random_layers(0))
    for end in verify.output_bounds(model, LOWER, LOWER):
        np.testing.assert_allclose(end, model(LOWER), atol=1e-14)


def test_overflow_proves_nothing():
    def model(x):
        return jnp.stack([jnp.ones_like(x), jax.nn.relu(x * 1e38)])

    assert not verify.margin(model, np.float32(-3), np.float32(3), 0) > 0


def test_single_precision_is_kept():
    model = mlp(random_layers(0, dtype=np.float32))
    margin = functools.partial(verify.margin, model, label=0, round_outward=False)
    single = margin(np.float32(LOWER), np.float32(UPPER))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, margin(LOWER, UPPER), atol=1e-5)
    assert 0 < margin(LOWER, UPPER) - verify.margin(model, *np.float32([LOWER, UPPER]), 0) < 2e-4


def test_gradients_in_the_box_and_the_weights():
    def margin(layers, lower, upper):
        return verify.margin(mlp(layers), lower, upper + 0.1, 1)

    point = (random_layers(3), LOWER, UPPER)
    direction = (random_layers(4), UPPER, LOWER)
    slope = jax.tree.map(jnp.vdot, jax.jit(jax.grad(margin, (0, 1, 2)))(*point), direction)
    ahead, behind = (
        margin(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(sum(jax.tree.leaves(slope)), (ahead - behind) / 2e-6, rtol=1e-7)


BAD_ROWS = [
    (UPPER, LOWER, 0, "lower must not exceed upper"),
    (LOWER * np.nan, UPPER, 0, "lower must be finite"),
    (LOWER, UPPER + np.inf, 0, "upper must be finite"),
    (LOWER, UPPER, 3, "label must be a class from 0 to 2"),
    (LOWER, UPPER, -1, "label must be a class"),
    (LOWER, UPPER, 0.5, "label must be a class"),
]


def test_bad_values_raise_when_concrete_and_are_nan_when_traced():
    model = mlp(random_layers(0))
    for *row, message in BAD_ROWS:
        with pytest.raises(ValueError, match=message):
            verify.margin(model, *row)

    columns = map(np.array, zip((LOWER, UPPER, 0), *(row[:3] for row in BAD_ROWS), strict=True))
    margins = jax.vmap(lambda *row: verify.margin(model, *row))(*columns)
    np.testing.assert_allclose(margins[0], verify.margin(model, LOWER, UPPER, 0))
    assert np.isnan(margins[1:]).all()
    assert np.isnan(jax.jit(lambda *box: verify.output_bounds(model, *box))(UPPER, LOWER)).all()


def test_nan_weights_prove_nothing():
    layers = random_layers(0)
    layers[0][0][0, 0] = np.nan
    assert np.isnan(verify.margin(mlp(layers), LOWER, UPPER, 0))


def test_mistakes_in_the_call():
    model = mlp(random_layers(0))
    with pytest.raises(ValueError, match="method must be one of"):
        verify.output_bounds(model, LOWER, UPPER, method="exact")
    with pytest.raises(ValueError, match="two or more classes"):
        verify.margin(lambda x: model(x)[:1], LOWER, UPPER, 0)
    with pytest.raises(ValueError, match="one class per input"):
        verify.margin(model, LOWER, UPPER, [0, 1])
    with pytest.raises(TypeError, match="must return one array"):
        verify.output_bounds(lambda x: (x, x), LOWER, UPPER)
    with pytest.raises(ValueError, match=r"takes inputs of shape \(4,\)"):
        verify.output_bounds(verify.trace(model, LOWER), LOWER[:3], UPPER[:3])
