"""Bounds that are rounded outward hold in exact arithmetic, on small badly scaled networks."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

from networks import mlp, points_in, random_layers
from pacjax import verify
from pacjax.verify.internal import forward_error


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


def transformed(layers):
    """A layer norm, a softmax that weighs other values, a quotient, a sine and a root."""
    (a, b), (c, d), (e, f) = layers

    def model(x):
        h = jax.nn.standardize(a @ x + b, epsilon=2.0**-20)
        z = c @ h + d
        return e @ (jnp.sin(z) / (1 + h * h) + jnp.sqrt(abs(h))) + jax.nn.softmax(z) @ h + f

    return model


def exact_transformed(layers, x):
    (a, b), (c, d), (e, f) = layers
    sin, sqrt, exp = map(np.vectorize, (mpmath.sin, mpmath.sqrt, mpmath.exp))
    h = a @ x + b
    h = h - h.sum() / 5
    h = h / mpmath.sqrt(h @ h / 5 + 2.0**-20)
    z = c @ h + d
    return e @ (sin(z) / (1 + h * h) + sqrt(abs(h))) + exp(z) @ h / exp(z).sum() + f


NETWORKS = {
    "transformed": (transformed, exact_transformed, mpmath.mpf),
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
        ("dense", "crown-ibp", np.float32),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("dense", "ibp", np.float32),
                ("dense", "alpha-crown", np.float64),
                ("mixed", "ibp", np.float64),
                ("mixed", "crown", np.float32),
                ("smooth", "crown", np.float64),
                ("transformed", "crown", np.float64),
            ]
        ),
    ],
)
def test_rounding_outward_holds_in_exact_arithmetic(name, method, dtype):
    (build, exact, kind), rng, escapes = NETWORKS[name], np.random.default_rng(0), 0

    @jax.jit
    def bounds(layers, lower, upper):
        real = verify.trace(build(layers), lower, arithmetic="real")
        safe = verify.output_bounds(real, lower, upper, method=method)
        margin = verify.margin(real, lower, upper, 0, method=method)
        plain = verify.output_bounds(real, lower, upper, method="ibp", round_outward=False)
        return safe, margin, plain

    for seed in range(40):
        layers = jax.tree.map(
            lambda part: (part * 10 ** rng.uniform(-4, 4, part.shape)).astype(dtype),
            random_layers(seed, (3, 5, 5, 2)),
        )
        lower = rng.normal(size=3).astype(dtype)
        upper = lower + dtype(10.0 ** rng.integers(-18, 1))
        with mpmath.workdps(80):
            safe, margin, plain = jax.tree.map(
                lambda a: exactly(a, kind), bounds(layers, lower, upper)
            )
            for x in points_in(lower, upper, 8).astype(dtype):
                y = exact(jax.tree.map(lambda a: exactly(a, kind), layers), exactly(x, kind))
                assert (safe.lower <= y).all()
                assert (y <= safe.upper).all()
                assert margin <= y[0] - y[1]
                escapes += (y < plain.lower).any()
    assert escapes > 0  # so these networks do need the rounding margin


def test_rounding_outward_costs_little_in_double_precision():
    model, x = mlp(random_layers(0)), np.linspace(-1, 1, 4)
    plain, safe = (verify.margin(model, x, x + 0.3, 0, round_outward=r) for r in (False, True))
    assert 0 < plain - safe < 1e-10


def test_a_limit_is_not_rounded_to_the_other_one_s_precision():
    real = verify.trace(lambda x: np.ones(1) @ x, np.zeros(1), arithmetic="real")
    bounds = verify.output_bounds(real, np.zeros(1, "f"), 0.7)
    assert 0.7 <= bounds.upper < 0.7 + 1e-12


def exact_tanh_gelu(x, dtype):
    scale, cubic = (mpmath.mpf(float(dtype(c))) for c in (np.sqrt(2 / np.pi), 0.044715))
    return x * (1 + mpmath.tanh(scale * (x + cubic * x**3))) / 2


# The real network has the constants that the model has, which are rounded.
ACTIVATIONS = {
    "relu": (jax.nn.relu, lambda x, _: max(x, 0)),
    "erf": (lax.erf, lambda x, _: mpmath.erf(x)),
    "exp": (lambda x: jnp.exp(x / 4), lambda x, _: mpmath.exp(x / 4)),
    "silu": (jax.nn.silu, lambda x, _: x * mpmath.sigmoid(x)),
    "mish": (jax.nn.mish, lambda x, _: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x)))),
    "quotient": (
        lambda x: jnp.log1p(x * x) / (2 + jnp.sin(x)),  # noqa: TID251
        lambda x, _: mpmath.log1p(x * x) / (2 + mpmath.sin(x)),
    ),
    "tanh_gelu": (jax.nn.gelu, exact_tanh_gelu),
    "gelu": (
        functools.partial(jax.nn.gelu, approximate=False),
        lambda x, dtype: x * mpmath.erfc(-x * float(dtype(np.sqrt(0.5)))) / 2,
    ),
}


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_run_is_within_its_forward_error(name, dtype):
    activation, exact = ACTIVATIONS[name]
    box = verify.Interval(np.full(3, -1, dtype), np.full(3, 1, dtype))
    # A shift that loses a quarter of the digits, so that the activations inherit real errors.
    shift = dtype(2 ** (np.finfo(dtype).nmant // 4))
    for seed in range(5):
        layers, x = random_layers(seed, (3, 5, 5, 2), dtype), points_in(*box, 20).astype(dtype)
        graph = verify.trace(
            mlp(layers, lambda z: activation(z + shift - shift)), box.lower, arithmetic="real"
        )
        error, run = forward_error(graph, box), jax.jit(lambda g, x: jax.vmap(g)(x))(graph, x)
        with mpmath.workdps(60):
            hidden = exactly(x, mpmath.mpf)
            for weights, bias in layers:
                y = hidden @ exactly(weights, mpmath.mpf).T + exactly(bias, mpmath.mpf)
                hidden = np.vectorize(exact, otypes=[object], excluded={1})(y, dtype)
            missed = abs(y - exactly(run, mpmath.mpf)).astype(float).max(axis=0)
        assert (missed <= error).all()
        # Small enough to decide nearly every draw, even after that shift.
        assert (error < (1e-6 if dtype is np.float64 else np.inf)).all()


@pytest.mark.slow
def test_a_run_of_whole_functions_is_within_its_forward_error():
    box = verify.Interval(np.full(3, 0.5), np.full(3, 0.52))
    for seed in range(5):
        layers, x = random_layers(seed, (3, 5, 5, 2)), points_in(*box, 10)
        graph = verify.trace(transformed(layers), box.lower)
        error, run = forward_error(graph, box), jax.jit(lambda g, x: jax.vmap(g)(x))(graph, x)
        with mpmath.workdps(60):
            layers, x = jax.tree.map(lambda a: exactly(a, mpmath.mpf), (layers, x))
            y = np.array([exact_transformed(layers, point) for point in x])
            assert (abs(y - exactly(run, mpmath.mpf)).astype(float) <= error[None]).all()
        assert (error < 1e-4).all()  # the root of 0 turns an error of 1e-12 into 1e-6


def test_a_forward_error_allows_for_a_jump_or_a_pole_only_within_reach():
    box = verify.Interval(np.array([1.0, -1.0]), np.array([2.0, 1.0]))

    def model(x):
        return jnp.stack([jnp.floor(x / 3), jnp.where(x / 3 > 0, x, x + 5), jnp.tanh(1 / x)])

    away, near = forward_error(verify.trace(model, box.lower), box).T
    assert (away < 1e-10).all()
    assert (near >= np.array([1, 5, np.inf])).all()


def test_the_forward_error_of_a_softmax_is_unknown():
    box = verify.Interval(np.zeros(2), np.ones(2))
    assert (forward_error(verify.trace(jax.nn.softmax, box.lower), box) == np.inf).all()
