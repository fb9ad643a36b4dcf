"""Sampled and attacked outputs of random networks stay inside the bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from networks import points_in
from pacjax import verify
from random_graphs import COMPOSITE, PER_ROUND, SHAPE, attacked_range, random_network

# Each method allows for its own rounding, which is not nested.
ROUNDING = 1e-11


def assert_nested(*limits):
    """Each pair of limits is inside the one before."""
    chain = [pair[0] for pair in limits] + [pair[1] for pair in limits[::-1]]
    assert (np.diff(chain, axis=0) >= -ROUNDING).all()


def check_boxes(seed, methods, shape=SHAPE):
    rng, model = np.random.default_rng(seed), random_network(seed, shape)
    centre, widths = rng.normal(size=shape), rng.random(shape)
    graph = verify.trace(model, centre)
    np.testing.assert_allclose(
        jax.jit(graph.__call__)(centre), jax.jit(model)(centre), atol=ROUNDING
    )
    lower, upper = centre - 0.3 * widths, centre + 0.3 * widths
    limits = [verify.output_bounds(graph, lower, upper, method=method) for method in methods]
    assert_nested(*limits, attacked_range(model, lower, upper))
    # Limits that close on the output as the box shrinks are not vacuous.
    for end in verify.output_bounds(graph, centre, centre + 1e-12, method=methods[-1]):
        np.testing.assert_allclose(end, jax.jit(model)(centre), atol=1e-9)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, PER_ROUND))]
)
def test_crown(seed):
    check_boxes(seed, ["crown"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(PER_ROUND, 2 * PER_ROUND))
def test_each_method_is_inside_the_last(seed):
    check_boxes(seed, ["ibp", "crown", "alpha-crown"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(COMPOSITE) // 3))
def test_whole_functions_quotients_and_steps(seed):
    model = random_network(seed, nonlinear=COMPOSITE)
    centre = np.random.default_rng(seed).normal(size=SHAPE)
    graph, run = verify.trace(model, centre), jax.jit(jax.vmap(model))
    for radius in (3, 0.3, 0.03, 0.003, 1e-9):
        box = centre - radius, centre + radius
        limits, outputs = verify.output_bounds(graph, *box), run(points_in(*box))
        assert_nested(limits, (outputs.min(axis=0), outputs.max(axis=0)))
    assert (limits.upper - limits.lower < 1e-4).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * PER_ROUND, 2 * PER_ROUND + 3))
def test_wide_layers(seed):
    check_boxes(seed, ["crown"], shape=(2, 9, 8))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3 * PER_ROUND, 3 * PER_ROUND + 3))
def test_balls_in_a_domain(seed):
    model, centre = random_network(seed), np.random.default_rng(seed).random(SHAPE)

    def project(x):
        return centre + (x - centre) * 0.6 / jnp.maximum(jnp.linalg.norm(x - centre), 0.6)

    lower, upper = np.maximum(centre - 0.6, 0), np.minimum(centre + 0.6, 1)
    limits = verify.ball_bounds(model, centre, 0.6, domain=(0, 1))
    assert_nested(limits, attacked_range(model, lower, upper, project))
