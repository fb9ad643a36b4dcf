"""What the engine can be told: bounds that are already known, and how to concretise."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from networks import mlp, points_in, random_layers, reference_bounds
from pacjax import verify
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import lower_bounds, propagate

LAYERS = random_layers(0)
BOX = verify.Interval(np.array([-0.8, -0.4, -1, 0]), np.array([0.7, 0.9, 0.2, 1]))
GRAPH = verify.trace(mlp(LAYERS), BOX.lower)
# What the two ReLUs read.
FIRST, SECOND = (node.sources[0] for node in GRAPH.nodes if node.primitive is jax.lax.max_p)


@functools.partial(jax.jit, static_argnames=("method", "concretise"))
def compiled(graph, box, method, **options):
    bounds = propagate(Network.of(graph), box, Settings(method), **options)
    return bounds.intervals, lower_bounds(bounds, jnp.eye(3))


def bounded(method="crown", box=BOX, **options):
    """Every value's interval, and lower bounds on the outputs."""
    return jax.tree.map(np.asarray, compiled(GRAPH, box, method, **options))


@pytest.mark.slow
def test_known_bounds_take_the_place_of_back_substitution():
    intervals, lowest = bounded()
    np.testing.assert_allclose(bounded(known=intervals)[1], lowest, atol=1e-14)

    nothing = verify.Interval(np.full(12, -np.inf), np.full(12, np.inf))
    loose, lower = bounded(known={SECOND: nothing})
    by_ibp = reference_bounds(LAYERS[:2], *BOX, crown=False)
    np.testing.assert_allclose(loose[SECOND], by_ibp, atol=1e-10)  # the rounding margin
    assert lower.sum() < lowest.sum() - 0.01


def test_a_neuron_can_be_split():
    (intervals, whole), x = bounded(), points_in(*BOX, 20_000)
    low, high = intervals[FIRST]
    neuron = np.minimum(-low, high).argmax()
    here, (weights, bias) = np.arange(12) == neuron, LAYERS[0]
    active, y = x @ weights[neuron] + bias[neuron] >= 0, np.asarray(jax.vmap(GRAPH)(x))
    sides = [(np.where(here, 0, low), high), (low, np.where(here, 0, high))]
    for side, inside in zip(sides, (active, ~active), strict=True):
        _, lowest = bounded(known={FIRST: verify.Interval(*side)})
        assert (lowest <= y[inside].min(axis=0)).all()
        assert (lowest > whole + 0.01).any()


def over_an_l1_ball(row, centre):
    """By Hölder's inequality, for a radius of 1/2 about the origin."""
    return -row @ centre - abs(row).max() / 2


@pytest.mark.parametrize(
    "method", ["ibp", "crown", pytest.param("alpha-crown", marks=pytest.mark.slow)]
)
def test_another_way_to_concretise(method):
    box = verify.Interval(np.full(4, -0.5), np.full(4, 0.5))
    intervals, lowest = bounded(method, box=box, concretise=over_an_l1_ball)
    weights, bias = LAYERS[0]
    reach = abs(weights).max(axis=1) / 2
    np.testing.assert_allclose(intervals[FIRST].upper, bias + reach, atol=1e-10)

    x = np.random.default_rng(0).normal(size=(20_000, 4)) ** 5
    x /= 2 * abs(x).sum(axis=1, keepdims=True)
    assert (lowest <= jax.vmap(GRAPH)(x).min(axis=0)).all()
    assert (lowest > bounded(method, box=box)[1] + 0.01).all()


@pytest.mark.parametrize("readers", [(jax.nn.relu, jnp.tanh), (jnp.tanh, jax.nn.relu)])
@pytest.mark.slow
def test_a_wide_layer_with_two_readers_is_bounded_on_both_sides(readers):
    """A neuron that is inactive for the ReLU still needs its lower bound for the tanh."""
    *hidden, (weights, _) = random_layers(0, (4, 12, 130, 3))

    def model(x):
        shared = mlp(hidden)(x)
        return weights @ readers[0](shared) + weights[::-1] @ readers[1](shared)

    def lowest(x):
        return verify.output_bounds(model, x - 0.2, x + 0.2).lower

    # With a derivative, both sides are bounded at once.
    both_sides, _ = jax.jvp(lowest, (BOX.upper,), (BOX.upper,))
    np.testing.assert_allclose(lowest(BOX.upper), both_sides, rtol=0, atol=1e-12)
