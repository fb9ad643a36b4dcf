"""Flax, Equinox and ONNX models, as their users write them."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from networks import points_in
from pacjax import verify
from shared_files import shared

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
IMAGE = np.random.default_rng(0).random((6, 6, 2))


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 3), strides=2)(x)
        x = nn.PReLU()(nn.BatchNorm(use_running_average=True)(x))
        x = x + nn.Conv(4, (2, 2), kernel_dilation=2, feature_group_count=2, padding="CIRCULAR")(x)
        x = nn.max_pool(nn.ConvTranspose(2, (2, 2), strides=(2, 2))(x), (3, 3), (2, 2), "SAME")
        x = nn.avg_pool(nn.relu(x), (2, 2), padding="SAME", count_include_pad=False)
        x = nn.Dropout(0.5, deterministic=True)(x)
        return nn.softmax(nn.Dense(3)(x.ravel()))


def linen():
    variables = jax.tree.map(lambda x: x + 0.1, jax.jit(Residual().init)(KEY, IMAGE))
    return lambda x: Residual().apply(variables, x)


def gated():
    # Flax 0.12.12's NNX imports a private name that JAX 0.12.2 no longer has.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Gated(nnx.Module):
        def __init__(self, rngs):
            self.convolution = nnx.Conv(2, 4, (3, 3), padding="REFLECT", rngs=rngs)
            self.norm = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
            self.gate, self.last = nnx.Linear(4, 4, rngs=rngs), nnx.Linear(4, 3, rngs=rngs)

        def __call__(self, x):
            x = nnx.silu(self.norm(self.convolution(x)))
            return self.last(
                (x * nnx.sigmoid(self.gate(x.mean(axis=(0, 1))))[None, None]).max((0, 1))
            )

    return Gated(nnx.Rngs(0))


def transformer():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    options = {"rngs": nnx.Rngs(0), "param_dtype": float}
    attention = nnx.MultiHeadAttention(2, 12, decode=False, **options)
    norms = (
        nnx.LayerNorm(12, **options),
        nnx.RMSNorm(12, **options),
        nnx.GroupNorm(12, 3, **options),
    )

    def model(x):
        x = x.reshape(6, 12)[:3]
        return norms[2](norms[1](x + attention(norms[0](x)))[None])[0, 0, :3]

    rules = [node.primitive.name for node in verify.trace(model, IMAGE).nodes]
    assert (rules.count("normalised"), rules.count("weighted_mean")) == (3, 1)
    return model


def equinox():
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "batch", mode="batch", inference=True)
    state = jax.tree.map(lambda x: x + 1, state)
    layers = [
        eqx.nn.Conv2d(6, 4, 2, padding=1, key=KEY),
        lambda x: norm(x, state)[0],
        jax.nn.leaky_relu,
        eqx.nn.MaxPool2d(2, 2, 1),
        eqx.nn.ConvTranspose2d(4, 4, 3, stride=2, groups=2, key=KEY),
        jnp.tanh,
        eqx.nn.AvgPool2d(2, 1),
        eqx.nn.AdaptiveMaxPool2d(3),
        jnp.ravel,
        eqx.nn.MLP(36, 3, 8, 1, key=KEY),
        jax.nn.log_softmax,
    ]

    def model(x):
        for layer in layers:
            x = layer(x)
        return x

    return model


@pytest.mark.parametrize("make", [linen, gated, transformer, equinox])
def test_bounds_enclose_the_model_and_close_on_it(make):
    model = make()
    outputs = np.asarray(jax.jit(jax.vmap(model))(points_in(IMAGE - 0.05, IMAGE + 0.05, 500)))
    lower, upper = verify.output_bounds(model, IMAGE - 0.05, IMAGE + 0.05, round_outward=False)
    assert (lower <= outputs.min(axis=0)).all()
    assert (outputs.max(axis=0) <= upper).all()
    # Batch norm's factors are float32, and are rounded differently when the model is compiled.
    for end in verify.output_bounds(model, IMAGE, IMAGE, round_outward=False):
        np.testing.assert_allclose(end, jax.jit(lambda x: model(x))(IMAGE), atol=1e-6)


def test_published_onnx_networks_are_bounded():
    folder = shared("networks")
    for name in [
        "verivital/Convnet_avgpool.onnx",
        "verivital/Convnet_maxpool.onnx",
        "marabou/mnist2x5_sigmoid.onnx",
        "marabou/softmax-last-layer.onnx",
        "marabou/model-german-traffic-sign-fast.onnx",
    ]:
        model = pacjax.load_onnx(folder / name)
        x = np.random.default_rng(0).random(model.input_size)
        outputs = jax.vmap(model)(points_in(x, x + 1e-3, 50))
        lower, upper = verify.output_bounds(model, x, x + 1e-3, round_outward=True)
        assert (lower <= outputs.min(axis=0)).all()
        assert (outputs.max(axis=0) <= upper).all()
        assert (upper - lower).max() < 0.5 * abs(outputs).max()
