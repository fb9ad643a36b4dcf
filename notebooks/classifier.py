"""What the notebooks share: real data, a small ReLU network, and safe rounding for print."""

import gzip
import itertools
from collections.abc import Callable, Sequence
from importlib import resources
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import pacjax

Layers = list[tuple[Array, Array]]

BATCH = 128


class Sample(NamedTuple):
    """Inputs, one to a row, and their classes."""

    x: np.ndarray
    y: np.ndarray


def load_shuttle() -> Sample:
    """The Statlog (Shuttle) data that comes with pacjax; `pacjax/cli/data/NOTICE` credits it."""
    packed = (resources.files("pacjax.cli") / "data" / "shuttle.csv.gz").read_bytes()
    table = np.loadtxt(gzip.decompress(packed).decode().splitlines(), delimiter=",", skiprows=1)
    return Sample(table[:, :-1], table[:, -1].astype(int))


def split(x: np.ndarray, y: np.ndarray, *, n_test: int) -> tuple[Sample, Sample]:
    """Design rows and test rows, each in random order."""
    test, design = np.split(np.random.default_rng(0).permutation(len(x)), [n_test])
    return Sample(x[design], y[design]), Sample(x[test], y[test])


def standardise(design: Sample, test: Sample) -> tuple[Sample, Sample]:
    """Both samples, scaled by the means and standard deviations of the design rows alone."""
    mean, spread = design.x.mean(axis=0), design.x.std(axis=0)
    return Sample((design.x - mean) / spread, design.y), Sample((test.x - mean) / spread, test.y)


def network(layers: Layers, x: Array) -> Array:
    """A score for each class, for one input."""
    *hidden, (last_weights, last_bias) = layers
    for weights, bias in hidden:
        x = jax.nn.relu(x @ weights + bias)
    return x @ last_weights + last_bias


def train(design: Sample, *, hidden: Sequence[int], steps: int = 2000) -> Callable[[Array], Array]:
    """A network with hidden layers of these widths, fitted to the design rows by AdamW."""
    rng = np.random.default_rng(1)
    widths = design.x.shape[1], *hidden, design.y.max() + 1
    layers = [
        (rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in itertools.pairwise(widths)
    ]
    optimiser = optax.adamw(3e-3)

    def loss(layers: Layers, batch: Sample) -> Array:
        scores = jax.vmap(network, (None, 0))(layers, jnp.asarray(batch.x))
        return optax.softmax_cross_entropy_with_integer_labels(scores, batch.y).mean()

    @jax.jit
    def step(layers: Layers, state: optax.OptState, batch: Sample) -> tuple[Layers, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(layers, batch), state, layers)
        return optax.apply_updates(layers, updates), state

    state = optimiser.init(layers)
    for rows in rng.integers(len(design.x), size=(steps, BATCH)):
        layers, state = step(layers, state, Sample(design.x[rows], design.y[rows]))
    return jax.tree_util.Partial(network, layers)


def up(limit: float) -> str:
    """An upper limit to three digits, rounded so that it still holds."""
    return pacjax.rounded(limit, up=True, digits=3)


def down(limit: float) -> str:
    """A lower limit to three digits, rounded so that it still holds."""
    return pacjax.rounded(limit, up=False, digits=3)
