"""The slopes and offsets that `verify.linear_bounds` returns."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from networks import mlp, points_in, random_layers, reference_bounds
from pacjax import verify
from random_graphs import SHAPE, random_network

LOWER, UPPER = np.array([-0.8, -0.4, -1, 0.5]), np.array([0.7, 0.9, 0.2, 0.5])


def reference(layers, lower, upper):
    """CROWN's lower bound on each output, with its biases, as the paper writes it."""
    slopes, offsets = layers[-1]
    for depth in reversed(range(1, len(layers))):
        low, high = reference_bounds(layers[:depth], lower, upper, crown=True)
        chord = high.clip(min=0) / (high.clip(min=0) - low.clip(max=0))
        offsets = offsets + slopes.clip(max=0) @ (-chord * low.clip(max=0))
        slopes = slopes.clip(max=0) * chord + slopes.clip(min=0) * (high > -low)
        weights, bias = layers[depth - 1]
        slopes, offsets = slopes @ weights, offsets + slopes @ bias
    return slopes, offsets


def concretised(found, lower=LOWER, upper=UPPER):
    a, b, c, d = map(np.asarray, found)
    lowest = a.clip(min=0) @ lower + a.clip(max=0) @ upper + b
    return lowest, c.clip(min=0) @ upper + c.clip(max=0) @ lower + d


def assert_encloses(model, found, lower, upper):
    x = points_in(lower, upper)
    y = np.asarray(jax.jit(jax.vmap(model))(x)).reshape(len(x), -1)
    a, b, c, d = (np.reshape(part, (y.shape[1], -1)) for part in found)
    x = x.reshape(len(x), -1)
    # For the rounding of the run itself.
    assert (x @ a.T + b.T <= y + 1e-12).all()
    assert (x @ c.T + d.T >= y - 1e-12).all()


@pytest.mark.parametrize("sizes", [(4, 12, 12, 3), (4, 150, 3)])
def test_against_a_matrix_implementation(sizes):
    for seed in range(10):
        *hidden, (weights, bias) = layers = random_layers(seed, sizes)
        above = reference([*hidden, (-weights, -bias)], LOWER, UPPER)
        expected = *reference(layers, LOWER, UPPER), -above[0], -above[1]
        found = verify.linear_bounds(mlp(layers), LOWER, UPPER)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-13)


def test_output_bounds_are_the_tighter_of_these_and_one_step_of_intervals():
    for seed in range(10):
        *hidden, (weights, bias) = layers = random_layers(seed)
        low, high = (end.clip(min=0) for end in reference_bounds(hidden, LOWER, UPPER, crown=True))
        by_ibp = concretised((weights, bias, weights, bias), low, high)
        lowest, highest = concretised(verify.linear_bounds(mlp(layers), LOWER, UPPER))
        expected = np.maximum(lowest, by_ibp[0]), np.minimum(highest, by_ibp[1])
        found = verify.output_bounds(mlp(layers), LOWER, UPPER)
        np.testing.assert_allclose(found, expected, atol=1e-13)


def test_a_linear_model_gives_its_jacobian():
    weights = np.random.default_rng(0).normal(size=(3, 5, 2, 4))
    box = np.stack([LOWER, LOWER]), np.stack([UPPER, UPPER + 1])
    found = verify.linear_bounds(lambda x: jnp.tensordot(weights, x) - 2, *box, round_outward=False)
    for part, expected in zip(found, [weights, np.full((3, 5), -2)] * 2, strict=True):
        assert part.shape == expected.shape
        np.testing.assert_allclose(part, expected, atol=1e-14)
    np.testing.assert_allclose(
        verify.linear_bounds(lambda x: x, 1.0, 2.0, round_outward=False), [1, 0, 1, 0]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_they_enclose_random_networks(seed):
    model, x = random_network(seed), np.random.default_rng(seed).normal(size=SHAPE)
    assert_encloses(model, verify.linear_bounds(model, x - 0.02, x + 0.02), x - 0.02, x + 0.02)


@pytest.mark.slow
def test_alpha_crown_s_are_sound_and_never_worse_over_the_box():
    gains = []
    for seed in range(10):
        model = mlp(random_layers(seed))
        tuned = verify.linear_bounds(model, LOWER, UPPER, method="alpha-crown")
        assert_encloses(model, tuned, LOWER, UPPER)
        plain = concretised(verify.linear_bounds(model, LOWER, UPPER))
        gains.append(np.subtract(concretised(tuned), plain) * [[1], [-1]])
    assert np.min(gains) > -1e-13
    assert np.mean(gains) > 0.01


@pytest.mark.parametrize(("last", "method"), [(jnp.asarray, "ibp"), (jax.nn.softmax, "crown")])
def test_intervals_and_a_softmax_give_constants(last, method):
    def model(x):
        return last(mlp(random_layers(0))(x))

    found = verify.linear_bounds(model, LOWER, UPPER, method=method)
    np.testing.assert_array_equal(found[::2], np.zeros((2, 3, 4)))
    expected = verify.output_bounds(model, LOWER, UPPER, method=method)
    np.testing.assert_array_equal(found[1::2], expected)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_rounded_outward_they_hold_in_exact_arithmetic(dtype):
    rng, escapes = np.random.default_rng(0), 0
    exactly = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    for seed in range(30):
        layers = jax.tree.map(
            lambda part: (part * 10 ** rng.uniform(-4, 4, part.shape)).astype(dtype),
            random_layers(seed, (3, 5, 5, 2)),
        )
        lower = (rng.normal(size=3) * 10.0 ** rng.integers(0, 6)).astype(dtype)
        upper = lower + dtype(10.0 ** rng.integers(-18, 1))
        both = [
            verify.linear_bounds(mlp(layers), lower, upper, round_outward=r) for r in (False, True)
        ]
        assert {part.dtype for part in both[1]} == {np.dtype(dtype)}
        plain, safe = jax.tree.map(exactly, both)
        for x in exactly(points_in(lower, upper, 8).astype(dtype)):
            hidden = x
            for weights, bias in jax.tree.map(exactly, layers):
                y = weights @ hidden + bias
                hidden = np.maximum(y, 0)
            assert (safe.lower_slopes @ x + safe.lower_offsets <= y).all()
            assert (safe.upper_slopes @ x + safe.upper_offsets >= y).all()
            escapes += (plain.lower_slopes @ x + plain.lower_offsets > y).any()
    assert escapes > 0  # so these networks do need the rounding margin


@pytest.mark.slow
def test_gradients_in_the_box_and_the_weights():
    def total(layers, lower, upper):
        found = verify.linear_bounds(mlp(layers), lower, upper + 0.1)
        return sum(jnp.sin(part).sum() for part in found)

    point, direction = (random_layers(3), LOWER, UPPER), (random_layers(4), UPPER, LOWER)
    slope = jax.tree.map(jnp.vdot, jax.jit(jax.grad(total, (0, 1, 2)))(*point), direction)
    ahead, behind = (
        total(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(sum(jax.tree.leaves(slope)), (ahead - behind) / 2e-6, rtol=1e-7)


@pytest.mark.parametrize("method", ["ibp", "crown"])
def test_bad_boxes_raise_when_concrete_and_are_nan_in_a_batch(method):
    one = functools.partial(verify.linear_bounds, mlp(random_layers(0)), method=method)
    bad = [(UPPER, LOWER), (LOWER * np.nan, UPPER), (LOWER, UPPER + np.inf)]
    for box in bad:
        with pytest.raises(ValueError, match=r"must not exceed|must be finite"):
            one(*box)
    with pytest.raises(ValueError, match="method must be one of"):
        one(LOWER, UPPER, method="exact")

    batch = jax.jit(jax.vmap(one))(*np.stack([(LOWER, UPPER), *bad], axis=1))
    for part, expected in zip(batch, one(LOWER, UPPER), strict=True):
        np.testing.assert_allclose(part[0], expected, atol=1e-13)
        assert np.isnan(part[1:]).all()


def test_overflow_gives_no_bound():
    found = verify.linear_bounds(lambda x: jax.nn.relu(x * 1e38), np.float32(-3), np.float32(3))
    assert np.isnan(found[2:]).all()
