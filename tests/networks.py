"""Small seeded networks, and plain NumPy verifiers for them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np


def random_layers(seed, sizes=(4, 12, 12, 3), dtype=np.float64):
    rng = np.random.default_rng(seed)
    return [
        (
            rng.normal(size=(b, a)).astype(dtype) / dtype(a**0.5),
            rng.normal(size=b).astype(dtype) / 3,
        )
        for a, b in itertools.pairwise(sizes)
    ]


def mlp(layers, relu=jax.nn.relu):
    def model(x):
        for weights, bias in layers[:-1]:
            x = relu(jnp.dot(weights, x, precision="highest") + bias)
        return jnp.dot(layers[-1][0], x, precision="highest") + layers[-1][1]

    return model


def reference_bounds(layers, lower, upper, crown, keep_active=False):
    """IBP, or CROWN with each layer's limits cut down to IBP's, in the papers' matrix form.

    With `keep_active`, a hidden neuron that IBP proves active keeps IBP's limits.
    """
    hidden = []

    def least(rows, depth):
        total = 0
        for i in reversed(range(depth + 1)):
            total, rows = total + rows @ layers[i][1], rows @ layers[i][0]
            if i:
                low, high = hidden[i - 1]
                top = np.maximum(high, 0) / (np.maximum(high, 0) - np.minimum(low, 0))
                total += rows.clip(max=0) @ (-top * np.minimum(low, 0))
                rows = rows.clip(max=0) * top + rows.clip(min=0) * (high > -low)
        return total + rows.clip(min=0) @ lower + rows.clip(max=0) @ upper

    low, high = lower, upper
    for depth, (weights, bias) in enumerate(layers):
        plus, minus = weights.clip(min=0), weights.clip(max=0)
        low, high = plus @ low + minus @ high + bias, plus @ high + minus @ low + bias
        if crown:
            rows, kept = np.eye(len(bias)), (low >= 0) & keep_active & (depth < len(layers) - 1)
            low = np.where(kept, low, np.maximum(low, least(rows, depth)))
            high = np.where(kept, high, np.minimum(high, -least(-rows, depth)))
        hidden.append((low, high))
        low, high = low.clip(min=0), high.clip(min=0)
    return hidden[-1]


def points_in(lower, upper, count=2000):
    """Random points of a box, half of them corners."""
    shares = np.random.default_rng(0).random((count, *np.shape(lower)))
    shares[::2] = shares[::2].round()
    return np.clip(lower + shares * (upper - lower), lower, upper)
