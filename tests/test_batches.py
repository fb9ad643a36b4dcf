"""Batches and wide layers, where the verifier skips work and splits the rest into chunks."""

import functools

import jax
import numpy as np
import pytest

from networks import mlp, random_layers, reference_bounds
from pacjax import verify
from pacjax.verify._engine import patches


def boxes(count, features=4):
    """From tiny to large, so that each leaves a different number of neurons unstable."""
    rng = np.random.default_rng(0)
    centres, radii = rng.normal(size=(count, features)), 10 ** rng.uniform(-3, 0, (count, 1))
    return centres - radii, centres + radii


@pytest.mark.slow
def test_each_row_of_a_batch_has_its_own_result():
    layers, (lower, upper) = random_layers(0, (4, 40, 35, 20, 3)), boxes(300)
    expected = [
        reference_bounds(layers, *box, crown=True) for box in zip(lower, upper, strict=True)
    ]
    one = functools.partial(verify.output_bounds, mlp(layers))
    found = jax.vmap(jax.vmap(one))(lower.reshape(3, 100, 4), upper.reshape(3, 100, 4))
    np.testing.assert_allclose(np.stack(found, 2).reshape(300, 2, 3), expected, atol=1e-12)
    np.testing.assert_allclose(one(lower[7], upper[7]), expected[7], atol=1e-12)


@pytest.mark.slow
def test_a_batch_of_models_and_an_empty_batch():
    ensemble, (lower, upper) = [random_layers(seed, (4, 6, 3)) for seed in range(3)], boxes(2)

    def limits(layers, lower, upper):
        return jax.vmap(lambda *box: verify.output_bounds(mlp(layers), *box).lower)(lower, upper)

    stacked = jax.tree.map(lambda *parts: np.stack(parts), *ensemble)
    found = jax.vmap(limits, (0, None, None))(stacked, lower, upper)
    for layers, row in zip(ensemble, found, strict=True):
        np.testing.assert_allclose(row[1], reference_bounds(layers, lower[1], upper[1], True)[0])
    assert limits(ensemble[0], lower[:0], upper[:0]).shape == (0, 3)


@pytest.mark.parametrize("shift", [0, -1.2])
@pytest.mark.slow
def test_skipping_neurons_of_a_wide_network_changes_nothing(shift):
    layers = [(w, b + shift) for w, b in random_layers(0, (4, 150, 140, 3))]
    lower, upper = boxes(12)
    found = jax.vmap(functools.partial(verify.output_bounds, mlp(layers)))(lower, upper)
    for i, limits in enumerate(zip(*found, strict=True)):
        expected = reference_bounds(layers, lower[i], upper[i], crown=True, keep_active=True)
        np.testing.assert_allclose(limits, expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["crown", "alpha-crown"])
def test_derivatives_come_with_the_same_values_in_a_wide_network(method):
    model, (lower, upper) = mlp(random_layers(0, (4, 150, 140, 3))), boxes(5)
    margins = jax.vmap(lambda *box: verify.margin(model, *box, 0, method=method))
    values, slopes = jax.jvp(margins, (lower, upper), (0 * lower, np.ones_like(upper)))
    np.testing.assert_allclose(values, margins(lower, upper), atol=1e-12)
    if method == "crown":
        ahead, behind = (margins(lower, upper + h) for h in (1e-8, -1e-8))
        np.testing.assert_allclose(slopes, (ahead - behind) / 2e-8, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-11), (np.float32, 2e-4)])
def test_a_convolutional_network_has_the_bounds_of_its_matrices(dtype, error, monkeypatch):
    rng, shape = np.random.default_rng(0), (1, 2, 21, 18)
    kernels = (rng.normal(size=(3, 2, 2, 3, 2)) / 3).astype(dtype)
    steps = [((1, 1), ((1, 1), (0, 1))), ((2, 1), ((2, 0), (1, 0))), ((1, 2), ((0, 0), (1, 1)))]
    convolutions = [
        functools.partial(jax.lax.conv, rhs=k, window_strides=s, padding=p, precision="highest")
        for k, (s, p) in zip(kernels, steps, strict=True)
    ]
    layers, like = [], np.zeros(shape, dtype)
    for convolve in convolutions:
        matrix, like = jax.jacfwd(convolve)(like), convolve(like)
        layers.append((np.float64(matrix).reshape(like.size, -1), np.full(like.size, 0.125)))
    last = (rng.normal(size=(3, like.size)) / 10).astype(dtype)

    def model(x):
        for convolve in convolutions:
            x = jax.nn.relu(convolve(x) + 0.125)
        return jax.numpy.dot(last, x.ravel(), precision="highest")

    used, original = [], patches.lower_bound
    monkeypatch.setattr(patches, "lower_bound", lambda *x: used.append(1) or original(*x))
    lower, upper = (x.astype(dtype).reshape(-1, *shape) for x in boxes(4, np.prod(shape)))
    found = jax.vmap(functools.partial(verify.output_bounds, model, round_outward=False))(
        lower, upper
    )
    assert used
    for i, limits in enumerate(zip(*found, strict=True)):
        box = lower[i].ravel(), upper[i].ravel()
        expected = reference_bounds([*layers, (last, np.zeros(3))], *box, True, keep_active=True)
        np.testing.assert_allclose(limits, expected, rtol=error, atol=error)


@pytest.mark.slow
def test_memory_grows_with_neither_the_batch_nor_the_square_of_a_layer():
    def model(x):
        for _ in range(3):
            x = jax.nn.relu(jax.lax.conv(x, np.ones((4, 4, 3, 3)), (1, 1), "SAME") - 1)
        return x.mean(axis=(0, 2, 3))

    corners = jax.ShapeDtypeStruct((1000, 1, 4, 32, 32), float)
    margins = jax.jit(jax.vmap(lambda *box: verify.margin(model, *box, 0)))
    scratch = margins.lower(corners, corners).compile().memory_analysis().temp_size_in_bytes
    # One square matrix for one region would take 134 MB. Only a CPU is kept to so small a budget.
    assert scratch < (50e6 if jax.default_backend() == "cpu" else 8e9)
