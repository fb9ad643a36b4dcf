"""Seeded random networks over small images, and an attack on their outputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from networks import points_in

SHAPE = (2, 4, 4)


def convolution(kernel=(3, 3), strides=(1, 1), padding="SAME", groups=1, **dilations):
    def make(rng, shape):
        size = (4, shape[0] // groups, *kernel)
        weights = rng.normal(size=size) / np.sqrt(np.prod(size[1:]))
        return lambda x: lax.conv_general_dilated(
            x[None],
            weights.astype(x.dtype),
            strides,
            padding,
            feature_group_count=groups,
            **dilations,
        )[0]

    return make


def pool(start, reducer, window=(2, 2), strides=(1, 1), padding=((1, 0), (0, 1)), **dilations):
    dilations = {name: (1, *value) for name, value in dilations.items()}
    window, strides, padding = (1, *window), (1, *strides), ((0, 0), *padding)
    return lambda *_: (
        lambda x: lax.reduce_window(x, start, reducer, window, strides, padding, **dilations)
    )


def with_constants(function):
    """`function` of the input and two random arrays, each with a number per channel."""

    def make(rng, shape):
        a, b = 1.5 * rng.normal(size=(2, shape[0], 1, 1))
        return lambda x: function(x, a.astype(x.dtype), b.astype(x.dtype))

    return make


def fixed(function):
    return lambda *_: function


def dense(rng, shape):
    weights = rng.normal(size=(np.prod(shape), np.prod(SHAPE))) / np.sqrt(np.prod(shape))
    return lambda x: (x.ravel() @ weights.astype(x.dtype)).reshape(SHAPE)


AFFINE = {
    "dense": dense,
    "convolution": convolution(),
    "strided": convolution((3, 2), (2, 1), ((2, 1), (0, 2))),
    "cropped": convolution((1, 2), (1, 2), ((-1, 2), (2, -1))),
    "dilated": convolution((2, 2), rhs_dilation=(2, 3)),
    "grouped": convolution(groups=2),
    "transposed": convolution((3, 3), padding=((1, 1), (0, 2)), lhs_dilation=(2, 1)),
    "window_sum": pool(0.0, lax.add, (3, 2), (2, 1), ((1, 2), (1, 0))),
    "dilated_sum": pool(0.0, lax.add, base_dilation=(2, 1), window_dilation=(1, 2)),
    "less_mean": fixed(lambda x: x - x.mean(axis=(1, 2), keepdims=True)),
    "batch_norm": with_constants(lambda x, a, b: (x - b) * lax.rsqrt(a * a + 0.5) * a + b),
    "divided": with_constants(lambda x, a, b: b - x / jnp.where(a > 0, a + 1, a - 1)),
    "shuffled": fixed(lambda x: jnp.concatenate([x[1:, ::-1], -x[:1]]).transpose(0, 2, 1)),
    "reshaped": fixed(lambda x: lax.reshape(x, x.shape, dimensions=(2, 0, 1))),
    "padded": fixed(lambda x: jnp.pad(x[:, :3], ((0, 0), (1, 0), (0, 1)), constant_values=-2)),
    "gathered": fixed(lambda x: x[:, np.array([0, 0, -1])]),
}
NONLINEAR = {
    "relu": fixed(jax.nn.relu),
    "leaky_relu": fixed(lambda x: jax.nn.leaky_relu(x, 0.1)),
    "prelu": with_constants(lambda x, a, _: jnp.where(x < 0, x * a, x)),
    "clip": with_constants(lambda x, a, b: jnp.clip(x, -abs(a) / 3, abs(b) / 3)),
    "hard_tanh": fixed(jax.nn.hard_tanh),
    "abs": fixed(jnp.abs),
    "sigmoid": fixed(lambda x: jax.nn.sigmoid(3 * x)),
    "tanh": fixed(jnp.tanh),
    "gelu": fixed(lambda x: jax.nn.gelu(x, approximate=False)),
    "exp": fixed(lambda x: jnp.exp(x / 3)),
    "powers": fixed(lambda x: x * x - x**3 / 4),
    "gate": fixed(lambda x: x[::-1] * x.mean(axis=2, keepdims=True)),
    "gram": fixed(lambda x: jnp.einsum("cij,ckj->cki", x, x[::-1]) / 4),
    "maxout": fixed(lambda x: jnp.maximum(x, -x[:1]) + jnp.minimum(x, x[::-1])),
    "max_pool": pool(-np.inf, lax.max, (3, 3), (2, 1), ((1, 1), (1, 1))),
    "dilated_max": pool(-np.inf, lax.max, base_dilation=(2, 1), window_dilation=(1, 2)),
    "min_pool": pool(np.inf, lax.min),
    "global_pools": fixed(lambda x: x.max(axis=(1, 2), keepdims=True) - x.min(0, keepdims=True)),
}


def attention(rng, shape):
    q, k, v = rng.normal(size=(3, shape[-1], shape[-1])) / np.sqrt(shape[-1])
    seen = np.tri(shape[1], dtype=bool)[None]

    def layer(x):
        scores = jnp.where(seen, (x @ q[None]) @ (x @ k[None]).mT, np.finfo(x.dtype).min)
        return jax.nn.softmax(scores) @ (x @ v[None])

    return layer


# Quotients, steps and whole functions. All are defined everywhere.
COMPOSITE = {
    "quotient": fixed(lambda x: x / (jnp.tanh(x[::-1]) - 2) + (2 + jnp.cos(x)) ** -2),
    "roots": fixed(lambda x: jnp.sqrt(abs(x)) - lax.rsqrt(1 + x * x) + jax.nn.relu(x) ** 1.5),
    "logarithms": fixed(lambda x: jnp.log(2 + jnp.sin(x)) - jnp.log1p(x * x) + jnp.expm1(x / 4)),  # noqa: TID251
    "waves": fixed(lambda x: jnp.sin(4 * x) + jnp.arctan(2 * x)),
    "steps": fixed(lambda x: jnp.floor(2 * x) - jnp.sign(x) + jnp.round(x) - jnp.ceil(x) / 2),
    "where": fixed(lambda x: jnp.where((x > 0.2) & ~(x[::-1] >= x) | (x < -1), 1 - x, x / 2)),
    "elus": fixed(lambda x: jax.nn.elu(x) - jax.nn.selu(-x) + jax.nn.celu(x, 0.5)),
    "gates": fixed(lambda x: jax.nn.mish(x) - jax.nn.hard_swish(3 * x) + jax.nn.softplus(-x)),
    "norms": fixed(lambda x: x - jnp.linalg.norm(x, axis=1, keepdims=True)),
    "layer_norm": fixed(lambda x: jax.nn.standardize(x, axis=(1, 2))),
    "rms_norm": fixed(lambda x: x * lax.rsqrt((x * x).mean(axis=0, keepdims=True) + 1e-3)),
    "softmax": fixed(lambda x: 3 * jax.nn.softmax(2 * x, axis=1)),
    "log_softmax": fixed(lambda x: jax.nn.log_softmax(x, axis=(1, 2)) + 2),
    "logsumexp": fixed(lambda x: jax.nn.logsumexp(x, axis=0, keepdims=True) - x / 2),
    "attention": attention,
}
# Three of each kind to a network, so this many in a row use every layer.
PER_ROUND = len(NONLINEAR) // 3


def random_network(seed, shape=SHAPE, nonlinear=NONLINEAR):
    """A model with three scores. Some of its layers have a skip connection around them."""
    count = len(nonlinear) // 3
    rounds, first = np.random.default_rng(seed // count), 3 * (seed % count)
    names = [np.resize(rounds.permutation(list(kind)), 3 * count) for kind in (AFFINE, nonlinear)]
    rng, steps = np.random.default_rng(seed), []
    for name in np.stack(names, axis=1)[first : first + 3].ravel():
        layer = (AFFINE | nonlinear)[name](rng, shape)
        after = jax.eval_shape(layer, jax.ShapeDtypeStruct(shape, np.float32)).shape
        steps.append((layer, after == shape and rng.random() < 0.3))
        shape = after
    weights = rng.normal(size=(3, np.prod(shape))) / np.sqrt(np.prod(shape))

    def model(x):
        for layer, skip in steps:
            x = layer(x) - x if skip else layer(x)
        return weights.astype(x.dtype) @ x.ravel()

    return model


def attacked_range(model, lower, upper, project=lambda x: x, steps=30):
    """The least and greatest outputs found by sampling a region, and then by gradient steps."""

    def extreme(direction, starts):
        def score(x):
            return jnp.vdot(direction, model(x))

        def step(x, size):
            # Central differences, since JAX cannot differentiate every max pool.
            probes = 1e-6 * jnp.eye(x.size).reshape(-1, *x.shape)
            slope = jax.vmap(lambda h: score(x + h) - score(x - h))(probes).reshape(x.shape)
            x = project(jnp.clip(x + size * (upper - lower) * jnp.sign(slope), lower, upper))
            return x, score(x)

        sampled = jax.vmap(score)(starts)
        _, climbed = lax.scan(step, starts[sampled.argmax()], jnp.geomspace(0.5, 0.01, steps))
        return jnp.maximum(sampled.max(), climbed.max())

    size = jax.eval_shape(model, lower).size
    directions = np.concatenate([-np.eye(size), np.eye(size)])
    starts = jax.vmap(project)(points_in(lower, upper, 200))
    found = jax.jit(jax.vmap(extreme, (0, None)))(directions, starts)
    return -found[:size], found[size:]
