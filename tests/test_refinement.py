"""Alpha-CROWN in short steps, and its patches, against whole passes and real runs."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from networks import mlp, points_in, random_layers, reference_bounds
from pacjax import verify
from pacjax.verify import Interval, _refinement
from pacjax.verify._engine import patches
from pacjax.verify._engine.network import Network
from pacjax.verify._refinement import kernels

ROWS = np.array([[1.0, -1, 0], [0, 1, -1], [-1, 0, 0]])


def everything(lowest):
    return np.ones(len(lowest), bool)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_rise_past_crown_and_hold(seed):
    layers = random_layers(seed, (4, 12, 12, 12, 3))
    lower, upper = -np.ones(4) / 2, np.ones(4) / 2
    graph = verify.trace(mlp(layers), lower)
    found = np.array([*_refinement.refinements(graph, Interval(lower, upper), ROWS, everything)])
    crown, _ = reference_bounds([*layers[:-1], [ROWS @ p for p in layers[-1]]], lower, upper, True)
    seen = (jax.vmap(graph)(points_in(lower, upper)) @ ROWS.T).min(axis=0)
    assert (found[1:] >= found[:-1]).all()
    assert (crown - 1e-9 <= found[-1]).all()
    assert (found[-1] <= seen).all()
    assert (seen - found[-1]).sum() < 0.95 * (seen - crown).sum()


@pytest.mark.slow
def test_a_deep_network_skips_the_later_layers_and_gets_the_same_bounds(monkeypatch):
    def refined(inputs):
        """With any further inputs unread, which only keeps the compiled programs apart."""
        model = mlp(random_layers(0, (4, 8, 8, 8, 3)), lambda x: jax.nn.softplus(3 * x))
        graph = verify.trace(lambda x: model(x[:4]), np.zeros(inputs))
        box = Interval(-np.ones(inputs) / 2, np.ones(inputs) / 2)
        *_, lowest = _refinement.refinements(graph, box, ROWS, everything)
        assert (lowest <= (jax.vmap(graph)(points_in(*box)) @ ROWS.T).min(axis=0)).all()
        return Network.of(graph).is_deep, lowest

    was_deep, straight = refined(5)
    monkeypatch.setattr("pacjax.verify._engine.network._MOST_STEPS", 0)
    is_deep, branching = refined(6)
    assert (was_deep, is_deep) == (False, True)
    assert np.isfinite(straight).all()
    # Their sums are in other orders, and a hundred steps of Adam carry that on.
    np.testing.assert_allclose(branching, straight, rtol=1e-6)


def convolutional(order):
    """Uneven strides, padding and dilation, a skip, a pooled sum, scales and a change of layout."""
    rng = np.random.default_rng(0)
    a, b, c, d = (rng.normal(size=(3, 2, 2, 2)) / 3 for _ in range(4))

    def conv(x, kernel, strides=(1, 1), padding=((1, 1), (0, 1)), order=order, **more):
        numbers = (order, "HWIO", order)
        return lax.conv_general_dilated(
            x, kernel, strides, padding, **more, dimension_numbers=numbers
        )

    def model(x):
        x = jnp.einsum(f"NHWC->{order}", (x.reshape(1, 24, 19, 2) - 0.1) / 0.7)
        x = conv(x, a, (2, 1), ((2, 0), (1, 1))) + 0.1
        x = jax.nn.relu(x - conv(jnp.tanh(x), b) * np.linspace(1, 2, x.size).reshape(x.shape))
        x = jnp.einsum(f"{order}->NHWC", x)
        x = lax.reduce_window(
            x, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 2, 1), ((0, 0), (1, 0), (0, 0), (0, 0))
        )
        x = conv(conv(-x / 4, c, order="NHWC", rhs_dilation=(1, 2)), d[:1, :1], order="NHWC")
        return jax.nn.relu(x + 0.2).ravel()[::50][:3]

    return model


@pytest.mark.slow
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_patches_give_the_bounds_of_whole_rows(order):
    middle = np.random.default_rng(1).normal(size=24 * 19 * 2)
    box = Interval(middle - 0.2, middle + 0.2)
    graph = verify.trace(convolutional(order), middle)
    network = Network.of(graph)
    values = network.tightened_over_a_box
    known = {value: np.full((network.sizes[value], 2), -np.inf) for value in values}
    relaxed = kernels.forward_pass(graph, box, known)
    last, jobs = values[-1], np.arange(known[values[-1]].size)
    assert patches.frames(network, last) is not None

    found = kernels.by_patches(last, graph, relaxed, jobs)
    whole, _ = kernels.by_crown(graph, relaxed, ROWS, len(values) - 1, jobs)
    # They differ by their rounding margins alone.
    np.testing.assert_allclose(found, whole, rtol=0, atol=1e-7)
    seen = jax.vmap(replace(graph, nodes=graph.nodes[:last]))(points_in(*box, 200)).reshape(200, -1)
    assert (found.reshape(-1, 2) <= np.c_[seen.min(axis=0), -seen.max(axis=0)]).all()


def test_patches_decline_what_they_cannot_follow():
    kernel = np.ones((2, 2, 3, 3))
    for before in (lambda x: x[:, :, ::-1], lambda x: x.swapaxes(2, 3), lambda x: x * x.sum()):

        def model(x, before=before):
            return jax.nn.relu(lax.conv(jax.nn.relu(before(x)), kernel, (1, 1), "SAME"))

        network = Network.of(verify.trace(model, np.zeros((1, 2, 8, 8))))
        assert patches.frames(network, network.output - 1) is None
