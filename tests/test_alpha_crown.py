import jax
import numpy as np
import pytest
from scipy import optimize

from networks import mlp, points_in, random_layers, reference_bounds
from pacjax import verify

LOWER, UPPER = np.array([-0.8, -0.4, -1, 0]), np.array([0.7, 0.9, 0.2, 1])


def triangle_relaxation(layers):
    """Limits on the last layer by linear programs, which no choice of slopes can beat."""
    limits, rows, caps, reads = list(zip(LOWER, UPPER, strict=True)), [], [], slice(0, 4)
    width = 4 + sum(len(bias) for _, bias in layers)
    for weights, bias in layers:
        linear = np.zeros((len(bias), width))
        linear[:, reads] = weights
        known = (rows or None, caps or None, None, None, limits + [(0, 0)] * (width - len(limits)))
        low, high = (
            bias + sign * np.array([optimize.linprog(sign * row, *known).fun for row in linear])
            for sign in (1, -1)
        )
        reads = slice(len(limits), len(limits) + len(bias))
        chord = high.clip(min=0) / (high.clip(min=0) - low.clip(max=0))
        own = np.eye(width)[reads]
        rows = [*rows, *(linear - own), *(own - chord[:, None] * linear)]
        caps = [*caps, *-bias, *(chord * (bias - low.clip(max=0)))]
        limits += [(0, None)] * len(bias)
    return low, high


@pytest.mark.slow
def test_it_closes_most_of_the_gap_to_the_linear_program():
    closed = []
    for seed in range(5):
        layers = random_layers(seed)
        found = np.array(verify.output_bounds(mlp(layers), LOWER, UPPER, method="alpha-crown"))
        loose, best = (
            np.array(reference_bounds(layers, LOWER, UPPER, True)),
            triangle_relaxation(layers),
        )
        # The solver's own tolerance is 1e-7.
        assert (
            np.diff([loose[0], found[0], best[0], best[1], found[1], loose[1]], axis=0) > -1e-6
        ).all()
        closed.append(abs(found - loose).sum() / abs(best - loose).sum())
    assert min(closed) > 0.95


@pytest.mark.slow
def test_its_radius_is_larger_and_has_a_gradient():
    model, x = mlp(random_layers(1)), np.array([0.3, -0.2, 0.5, 0.1])
    label = int(model(x).argmax())

    def radius(x, method):
        return verify.radius(model, x, label, max_radius=5, method=method)

    found, slope = jax.value_and_grad(radius)(x, "alpha-crown")
    assert found > radius(x, "crown")
    assert (
        jax.vmap(model)(points_in(x - float(found), x + float(found))).argmax(axis=1) == label
    ).all()
    moved = [radius(x + h * slope / (slope @ slope), "alpha-crown") for h in (1e-2, -1e-2)]
    # The tuning stops short of its optimum, so the gradient is only roughly that of the result.
    assert (moved[0] - moved[1]) / 2e-2 == pytest.approx(1, abs=0.2)
