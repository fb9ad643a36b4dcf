"""The demo's data and network. `data/NOTICE` credits the data."""

import functools
import gzip
import itertools
from importlib import resources

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from pacjax import verify
from pacjax._progress import Progress
from pacjax.certificates.internal import Sample

Layers = list[tuple[Array, Array]]

LAYER_SIZES = (9, 32, 32, 2)
_TEST_ROWS = 20_000
_EPOCHS, _BATCH = 20, 256


def load(seed: int) -> tuple[Sample, Sample]:
    """A random split into design and test rows, standardised by the design rows alone."""
    packed = (resources.files("pacjax.cli") / "data" / "shuttle.csv.gz").read_bytes()
    table = np.loadtxt(gzip.decompress(packed).decode().splitlines(), delimiter=",", skiprows=1)
    test, design = np.split(np.random.default_rng(seed).permutation(table), [_TEST_ROWS])
    mean, spread = design[:, :-1].mean(axis=0), design[:, :-1].std(axis=0)

    def sample(rows: np.ndarray) -> Sample:
        return Sample(
            ((rows[:, :-1] - mean) / spread).astype(np.float32), rows[:, -1].astype(np.int32)
        )

    return sample(design), sample(test)


def network(layers: Layers, x: Array) -> Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def train(rows: Sample, seed: int, progress: Progress, radius: float = 0) -> Layers:
    """On the worst loss that can be proved within the radius."""
    rng = np.random.default_rng(seed)
    layers = [
        (jnp.float32(rng.normal(0, (2 / a) ** 0.5, (a, b))), jnp.zeros(b, jnp.float32))
        for a, b in itertools.pairwise(LAYER_SIZES)
    ]
    optimiser, steps = optax.adamw(3e-3), len(rows.x) // _BATCH
    radius_at = verify.robust_schedule(radius, _EPOCHS * steps)

    def loss(layers: Layers, batch: Sample, radius: Array) -> Array:
        one = functools.partial(verify.robust_loss, functools.partial(network, layers))
        return jax.vmap(lambda x, y: one(x, y, radius, method="ibp"))(*batch).mean()

    def step(carry: tuple, batch: Sample) -> tuple[tuple, None]:
        layers, state, done = carry
        slopes = jax.grad(loss)(layers, batch, radius_at(done))
        updates, state = optimiser.update(slopes, state, layers)
        return (optax.apply_updates(layers, updates), state, done + 1), None

    epoch = jax.jit(lambda carry, batches: lax.scan(step, carry, batches)[0])
    carry = layers, optimiser.init(layers), np.int32(0)
    for done in range(_EPOCHS):
        progress("Training the network", done, _EPOCHS)
        batches = rng.permutation(len(rows.x))[: steps * _BATCH].reshape(-1, _BATCH)
        carry = jax.block_until_ready(epoch(carry, rows.select(batches)))
    progress("Training the network", _EPOCHS, _EPOCHS)
    return carry[0]
