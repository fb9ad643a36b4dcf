"""Gradients of the robust loss through convolutions, against finite differences of its value."""

import functools

import jax
import numpy as np
import pytest

from pacjax import verify

SHAPES = [(4, 4, 1, 3), (3, 3, 3, 8), (200, 6), (6, 3)]


def network(weights, x):
    x, axes = x[None], ("NHWC", "HWIO", "NHWC")
    for kernel in weights[:2]:
        x = jax.nn.relu(
            jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=axes)
        )
    return jax.nn.relu(x.ravel() @ weights[2]) @ weights[3]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["crown-ibp", "crown"])
def test_the_gradient_in_the_weights_the_images_and_the_radius(method):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5 for shape in SHAPES]
    start = weights, rng.random((2, 20, 20, 1)), 0.02
    way = jax.tree.map(lambda x: np.abs(x).mean() * rng.normal(size=np.shape(x)), start)

    def loss(given):
        weights, images, radius = given
        one = functools.partial(
            verify.robust_loss, functools.partial(network, weights), method=method
        )
        return jax.vmap(one, (0, 0, None))(images, np.arange(2), radius).sum()

    value, slopes = jax.jit(jax.value_and_grad(loss))(start)
    steps = (jax.tree.map(lambda x, d, h=h: x + h * d, start, way) for h in (-1e-8, 0, 1e-8))
    below, middle, above = map(float, map(jax.jit(loss), steps))
    assert float(value) == pytest.approx(middle, rel=1e-12)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, slopes, way)))
    assert float(slope) == pytest.approx((above - below) / 2e-8, rel=1e-5)
