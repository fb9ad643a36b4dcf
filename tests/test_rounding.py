"""Bounds that are rounded outward hold in exact arithmetic, on small badly scaled networks."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

from networks import mlp, points_in, random_layers
from pacjax import verify


def exactly(array, kind=Fraction):
    return np.vectorize(lambda value: kind(float(value)), otypes=[object])(array)


def exact_dense(layers, x):
    for weights, bias in layers:
        scores = weights @ x + bias
        x = np.maximum(scores, 0)
    return scores


def mixed(layers):
    """A strided convolution, a leaky ReLU, a max pool, a clip, abs, a product and a square."""
    (kernel, bias), (_, slope), (weights, last) = layers

    def model(x):
        x = lax.conv(x[None, None], kernel[:, None], (2,), ((2, 1),))[0] + bias[:, None]
        x = jax.nn.leaky_relu(x, slope[:, None])
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2), (1, 2), "VALID")[:, 0]
        return weights @ (jnp.clip(x, -abs(bias), abs(slope)) * abs(x) - x * x) + last

    return model


def exact_mixed(layers, x):
    (kernel, bias), (_, slope), (weights, last) = layers
    z = np.stack([kernel[:, 2] * x[0], kernel @ x]) + bias
    x = np.where(z >= 0, z, slope * z).max(axis=0)
    return weights @ (np.minimum(np.maximum(x, -abs(bias)), abs(slope)) * abs(x) - x * x) + last


def smooth(layers):
    (a, b), (c, d), (e, f) = layers
    return lambda x: jax.nn.log_softmax(e @ jax.nn.sigmoid(c @ jnp.tanh(a @ x + b) + d) + f)


def exact_smooth(layers, x):
    (a, b), (c, d), (e, f) = layers
    z = e @ np.vectorize(mpmath.sigmoid)(c @ np.vectorize(mpmath.tanh)(a @ x + b) + d) + f
    return np.array([-mpmath.log1p(mpmath.exp(z[1 - i] - z[i])) for i in (0, 1)])


NETWORKS = {
    "dense": (mlp, exact_dense, Fraction),
    "mixed": (mixed, exact_mixed, Fraction),
    "smooth": (smooth, exact_smooth, mpmath.mpf),
}


@pytest.mark.parametrize(
    ("name", "method", "dtype"),
    [
        ("dense", "ibp", np.float64),
        ("dense", "crown", np.float64),
        ("dense", "crown", np.float32),
        ("mixed", "crown", np.float64),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("dense", "ibp", np.float32),
                ("dense", "alpha-crown", np.float64),
                ("mixed", "ibp", np.float64),
                ("mixed", "crown", np.float32),
                ("smooth", "crown", np.float64),
            ]
        ),
    ],
)
def test_rounding_outward_holds_in_exact_arithmetic(name, method, dtype):
    (build, exact, kind), rng, escapes = NETWORKS[name], np.random.default_rng(0), 0

    @jax.jit
    def limits(layers, lower, upper):
        options = {"method": method, "round_outward": True}
        safe = verify.output_bounds(build(layers), lower, upper, **options)
        lead = verify.margin(build(layers), lower, upper, 0, **options)
        return safe, lead, verify.output_bounds(build(layers), lower, upper, method="ibp")

    for seed in range(40):
        layers = jax.tree.map(
            lambda part: (part * 10 ** rng.uniform(-4, 4, part.shape)).astype(dtype),
            random_layers(seed, (3, 5, 5, 2)),
        )
        lower = rng.normal(size=3).astype(dtype)
        upper = lower + dtype(10.0 ** rng.integers(-18, 1))
        with mpmath.workdps(80):
            safe, lead, plain = jax.tree.map(
                lambda a: exactly(a, kind), limits(layers, lower, upper)
            )
            for x in points_in(lower, upper, 8).astype(dtype):
                y = exact(jax.tree.map(lambda a: exactly(a, kind), layers), exactly(x, kind))
                assert (safe.lower <= y).all()
                assert (y <= safe.upper).all()
                assert lead <= y[0] - y[1]
                escapes += (y < plain.lower).any()
    assert escapes > 0  # so these networks do need the allowance


def test_rounding_outward_costs_little_in_double_precision():
    model, x = mlp(random_layers(0)), np.linspace(-1, 1, 4)
    plain, safe = (verify.margin(model, x, x + 0.3, 0, round_outward=r) for r in (False, True))
    assert 0 < plain - safe < 1e-10


def test_a_limit_is_not_rounded_to_the_other_one_s_precision():
    limits = verify.output_bounds(
        lambda x: np.ones(1) @ x, np.zeros(1, "f"), 0.7, round_outward=True
    )
    assert 0.7 <= limits.upper < 0.7 + 1e-12
