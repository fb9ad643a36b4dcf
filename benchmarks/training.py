"""A step of robust training over a plain one, beside auto_LiRPA's.

Usage: training.py [PEER_PYTHON], the interpreter of an environment that has auto_LiRPA. The network
has two 4 by 4 convolutions of stride 2, with 16 and 32 channels, and 100 dense units. A step is one
of Adam on 128 random images of 28 by 28, at a radius of 0.01.
"""

import functools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import optax

from common import report, seconds, side_by_side, sized
from pacjax import verify

SHAPES = [(4, 4, 1, 16), (4, 4, 16, 32), (1568, 100), (100, 10)]
BATCH, RADIUS = 128, 0.01


def network(layers: list, x: jax.Array) -> jax.Array:
    x, axes = x[None], ("NHWC", "HWIO", "NHWC")
    for kernel, bias in layers[:2]:
        x = jax.lax.conv_general_dilated(x, kernel, (2, 2), [(1, 1)] * 2, dimension_numbers=axes)
        x = jax.nn.relu(x + bias)
    (first, first_bias), (last, last_bias) = layers[2:]
    return jax.nn.relu(x.ravel() @ first + first_bias) @ last + last_bias


def stepper(method: str) -> Callable[[], tuple]:
    rng, adam = np.random.default_rng(0), optax.adam(1e-3)
    limits = [np.prod(shape[:-1]) ** -0.5 for shape in SHAPES]  # as PyTorch starts
    layers = [
        tuple(np.float32(rng.uniform(-limit, limit, own)) for own in (shape, shape[-1]))
        for shape, limit in zip(SHAPES, limits, strict=True)
    ]
    images, labels = rng.random((BATCH, 28, 28, 1), np.float32), rng.integers(10, size=BATCH)

    def loss(layers: list, x: jax.Array, y: jax.Array) -> jax.Array:
        model = functools.partial(network, layers)
        if method == "plain":
            return optax.softmax_cross_entropy_with_integer_labels(model(x), y)
        return verify.robust_loss(model, x, y, RADIUS, method=method)

    @jax.jit
    def step(layers: list, state: tuple, x: jax.Array, y: jax.Array) -> tuple:
        slopes = jax.grad(lambda own: jax.vmap(loss, (None, 0, 0))(own, x, y).mean())(layers)
        updates, state = adam.update(slopes, state)
        return optax.apply_updates(layers, updates), state

    return functools.partial(step, *jax.device_put((layers, adam.init(layers), images, labels)))


def main(python: str | None = None) -> None:
    steps = {name: stepper(name) for name in ["plain", "ibp", "crown-ibp", *sized(["crown"], [])]}
    first = {name: seconds(step) for name, step in steps.items()}
    ours = side_by_side({name: step for name, step in steps.items() if name != "crown"}, 20)
    if "crown" in steps:
        ours["crown"] = seconds(steps["crown"])
    ratios = {name: time / ours["plain"] for name, time in ours.items()}
    found = {"seconds": ours, "first_call_seconds": first, "over_plain": ratios}
    targets = {"IBP within 3": ratios["ibp"] <= 3, "CROWN-IBP within 15": ratios["crown-ibp"] <= 15}
    if python:
        command = [python, Path(__file__).with_name("lirpa_training_peer.py"), *steps]
        found["peer_seconds"] = theirs = json.loads(subprocess.check_output(command))
        targets |= {f"{k}: twice auto_LiRPA": theirs[k] >= 2 * ours[k] for k in [*steps][1:]}
    report(found, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
