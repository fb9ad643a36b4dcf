"""Outputs exactly on their limits in real arithmetic, against closed forms and fractions."""

import functools
import math
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import relu

import pacjax
from pacjax import properties
from pacjax.verify.internal import Claims, proved_exactly

W = np.array([[0.3, 0.7], [1.1, -0.4], [0.9, 0.2]])
TWICE = np.array([[0.3, -0.7, 0.1]] * 2)


def plateaus(x):
    """The last two outputs are equal, and the others are constant where x0 <= 0.3."""
    dead = relu(jnp.array([1, 2, 4]) * (x[0] - 0.3))
    first = [-dead[0], 0.1 - dead @ W[:, 0], -relu(relu(dead @ W) @ W[0]), dead[0] - 0.7]
    return jnp.r_[jnp.stack(first), TWICE @ relu(W @ x - 0.5) + 0.1]


def saturating(x):
    dead, h = relu(x[0] - 0.3), 2 * x[0] + 0.4
    twins = jnp.tanh(TWICE @ relu(W @ x - 0.5))
    others = [jnp.clip(h, 0.5, 1), relu(h) - relu(h - 1), jax.nn.sigmoid(0.7 * dead)]
    return jnp.r_[jnp.stack([*others, dead * (x[1] + 1), x.max(), x[0] / 3 * 3]), twins]


def jumping(x):
    chosen = jnp.where(x[0] > 0.3, x[1] + 1, 0.1)
    steps = [jnp.sign(x[0] - 0.3), jnp.floor(10 * x[0]), (x[0] > 0.3) * 0.7]
    return jnp.stack([chosen, *steps, jax.nn.hard_swish(10 * x[0] - 6), jnp.log(x[1] + 0.4) * 0])


Y, Z = properties.outputs(6), properties.outputs(8)
TIES = {
    "a dead neuron": (plateaus, Y[0] >= 0, 0.3),
    "a dead neuron, strictly": (plateaus, Y[0] < 0, 0.7),
    "beyond a neuron's range": (plateaus, Y[0] > 0, 0),
    "a bias": (plateaus, Y[1] >= 0.1, 0.3),
    "beyond a bias": (plateaus, Y[1] > 0.1, 0),
    "one float beyond a bias": (plateaus, Y[1] >= math.nextafter(0.1, 1), 0),
    "layers with no bias": (plateaus, Y[2] >= 0, 0.3),
    "two dead outputs": (plateaus, Y[0] <= Y[3] + 0.7, 1),
    "two dead outputs, strictly": (plateaus, Y[0] < Y[3] + 0.7, 0.7),
    "equal outputs": (plateaus, Y[4] <= Y[5], 1),
    "equal outputs, strictly": (plateaus, Y[4] < Y[5], 0),
    "a clip": (saturating, Z[0] >= 1, 0.7),
    "above a clip": (saturating, Z[0] > 1, 0),
    "below a clip": (saturating, Z[0] < 0.5, 0),
    "a clip from two neurons": (saturating, Z[1] >= 1, 0.7),
    "a sigmoid of 0": (saturating, Z[2] <= 0.5, 0.3),
    "a closed gate": (saturating, Z[3] <= 0, 0.3),
    "a maximum, and what it is of": (saturating, Z[4] < Z[5], 0),
    "the edge of the box": (saturating, Z[5] > 1, 0),
    "a function of equal values": (saturating, Z[6] < Z[7], 0),
    "a constant branch": (jumping, Y[0] <= 0.1, 0.3),
    "a sign": (jumping, Y[1] >= 1, 0.7),
    "beyond a sign": (jumping, Y[1] > 1, 0),
    "a floor": (jumping, Y[2] < 3, 0.3),
    "a comparison": (jumping, Y[3] >= 0.7, 0.7),
    "the flat part of a hard-swish": (jumping, Y[4] >= 0, 0.7),
}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "condition", "truth"), TIES.values(), ids=TIES)
def test_ties_are_decided_in_boxes_and_at_points(model, condition, truth):
    unsafe = properties.unsafe(condition, [0, 0], [1, 1])
    options = {"boxes": 60, "samples": 500, "seed": 0, "method": "split", "arithmetic": "real"}
    found = pacjax.quantify(model, unsafe, **options)
    assert found.proved_lower <= truth <= found.proved_upper <= found.proved_lower + 0.01
    assert (found.proved_upper == 0) == (truth == 0) != bool(found.counterexamples)
    plain = found.plain_draws
    assert plain.sure == plain.possible
    assert abs(plain.sure / plain.n - truth) <= 4 * math.sqrt(truth * (1 - truth) / plain.n)


@pytest.mark.slow
def test_a_check_proves_the_ties_again_and_only_for_the_right_comparison():
    unsafe = properties.unsafe(Y[1] >= 0.1, [0, 0], [1, 1])
    found = pacjax.quantify(plateaus, unsafe, boxes=60, samples=500, seed=0, method="split")
    assert pacjax.check(found, plateaus).complete
    strict = properties.unsafe(Y[1] > 0.1, [0, 0], [1, 1]).to_dict()
    findings = pacjax.check(replace(found, unsafe=strict), plateaus)
    assert {"regions", "samples", "counterexamples"} <= {
        f.name for f in findings if f.status == "failed"
    }


@pytest.mark.slow
def test_what_is_undefined_is_no_tie():
    unsafe = properties.unsafe(Y[5] > 0, [0, -1], [1, 1])
    with pytest.warns(pacjax.certificates.CertificateWarning, match="too close to call"):
        found = pacjax.quantify(jumping, unsafe, boxes=60, samples=500, seed=0, method="split")
    assert found.proved_lower == 0
    assert 0.3 <= found.proved_upper < 0.5


def network(weights, x, xp=jnp):
    """With NumPy's arrays of fractions, it is exact."""
    first, second, last, bias = weights
    h = xp.maximum(first @ x + bias, 0)
    h = xp.minimum(second @ h, 1)
    h = abs(h) - xp.maximum(h, h[::-1])
    return last @ xp.where(h >= 0, h, -2 * h) / 3 + bias[:2]


@pytest.mark.slow
def test_whatever_is_proved_exactly_is_true_in_fractions():
    rng, exact = np.random.default_rng(0), np.vectorize(Fraction, otypes=[object])
    rows = np.array([[1.0, 0], [0, -3], [3, -3], [-1, 0]]).repeat(6, axis=0)
    ties = 0
    for _ in range(12):
        # Many zeros and few sizes make ties common. Tenths make sums that floats get wrong.
        sizes = [(3, 2), (3, 3), (2, 3), (3,)]
        weights = [rng.choice([-1, -0.5, 0, 0, 0.1, 0.5, 1], size) for size in sizes]
        graph = pacjax.verify.trace(
            functools.partial(network, weights), np.zeros(2), arithmetic="real"
        )
        lower = rng.integers(-4, 4, (8, 2)) / 2
        upper = lower + rng.choice([0, 0.5, 2], (8, 1))
        shares = np.array([(a, b) for a in range(5) for b in range(5)]) / 4
        points = exact(lower[:, None] + shares * (upper - lower)[:, None])
        in_fractions = functools.partial(network, [*map(exact, weights)], xp=np)
        outputs = np.apply_along_axis(in_fractions, 2, points)
        least = (outputs @ exact(rows).T).min(axis=1)
        # The lowest value in some box, and the floats on each side of it, each strictly and not.
        limits = least[rng.integers(8)].astype(float)
        limits = np.nextafter(limits, limits + np.tile([-1, 0, 1], 8))
        strict = np.arange(24) % 2 == 1
        claims, every = Claims(rows, limits, strict), np.ones((8, 24), bool)
        proved = proved_exactly(graph, np.stack([lower, upper]), claims, every)
        true = np.where(strict, least > exact(limits), least >= exact(limits))
        assert true[proved].all()
        at_points = (lower == upper).all(axis=1)
        assert (proved == true)[at_points].all()
        ties += (proved & (least == exact(limits))).sum()
    assert ties > 50


@pytest.mark.slow
def test_convolutions_and_pooling_are_read_exactly():
    rng = np.random.default_rng(0)
    kernel, x = rng.integers(-9, 9, (2, 1, 2, 2)) / 8, rng.integers(-9, 9, (1, 1, 4, 4)) / 8

    def model(x):
        image = relu(lax.conv(x, kernel, (1, 1), "SAME") + 0.25)
        return lax.reduce_window(image, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")

    # Eighths leave nothing to round.
    y, graph = np.ravel(model(x)), pacjax.verify.trace(model, x, arithmetic="real")
    rows, limits = np.tile(np.r_[np.eye(8), -np.eye(8)], (2, 1)), np.tile(np.r_[y, -y], 2)
    claims = Claims(rows, limits, np.arange(32) >= 16)
    point = np.tile(x.reshape(1, 1, -1), (2, 1, 1))
    proved = proved_exactly(graph, point, claims, np.ones((1, 32), bool))
    assert (proved[0] == ~claims.strict).all()
