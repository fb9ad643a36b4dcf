"""Recurrent layers over a sequence of fixed length, written out step by step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pacjax.io._onnx.errors import require, require_choice

# From a direction's number, the input's share of the gates and the state, the next state.
Cell = Callable[[int, Array, list[Array]], list[Array]]


def _times(x: Array, weights: Array) -> Array:
    return jnp.matmul(x, weights.T, precision="highest")


def _unroll(
    cell: Cell, x: Array, w: Array, first: list[Array | None], size: int, **settings: Any
) -> list[Array]:
    """Every step's output, and then each part of the last state. The output is its first part."""
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
    require_choice("direction", settings["direction"], *orders)
    require_choice("layout", settings["layout"], 0, 1)
    order, usual = orders[settings["direction"]], settings["usual"]
    require_choice("activations", settings["activations"] or usual, usual, usual * len(order))
    if settings["layout"]:
        x, *first = (None if one is None else one.swapaxes(0, 1) for one in (x, *first))  # type: ignore[assignment]
    require(len(w) == len(order), f"has weights for {len(w)} directions")
    require({*settings["lengths"]} <= {len(x)}, "has sequences that end early")

    outputs, ends = [], []
    for way, step in enumerate(order):
        zero = jnp.zeros((x.shape[1], size), x.dtype)
        state, seen = [zero if one is None else one[way] for one in first], []
        for entering in [*_times(x, w[way])][::step]:
            state = cell(way, entering, state)
            seen.append(state[0])
        outputs.append(jnp.stack(seen[::step]))
        ends.append(state)
    y, last = jnp.stack(outputs, axis=1), [jnp.stack(parts) for parts in zip(*ends, strict=True)]
    if settings["layout"]:
        return [y.transpose(2, 0, 1, 3), *(one.swapaxes(0, 1) for one in last)]
    return [y, *last]


def _biases(b: Array | None, r: Array, hidden_size: int | None) -> tuple[Array, Array]:
    """Those beside the input's weights, and those beside the state's."""
    require(hidden_size in (None, r.shape[2]), "has a hidden_size that is not its weights'")
    both = jnp.zeros((len(r), 2 * r.shape[1]), r.dtype) if b is None else b
    return both[:, : r.shape[1]], both[:, r.shape[1] :]


def lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: str,
    input_forget: int,
    layout: int = 0,
    hidden_size: int | None = None,
    activations: tuple[Any, ...] = (),
    sequence_lens: tuple[int, ...] = (),
) -> list[Array]:
    require_choice("input_forget", input_forget, 0)
    require(peepholes is None, "has peepholes, which are not supported")
    outer, inner = _biases(b, r, hidden_size)

    def cell(way: int, entering: Array, state: list[Array]) -> list[Array]:
        gates = entering + _times(state[0], r[way]) + outer[way, None] + inner[way, None]
        admit, show, keep, new = jnp.split(gates, 4, axis=1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
        return [jax.nn.sigmoid(show) * jnp.tanh(memory), memory]

    settings = {"direction": direction, "layout": layout, "lengths": sequence_lens}
    settings |= {"activations": activations, "usual": (b"Sigmoid", b"Tanh", b"Tanh")}
    return _unroll(cell, x, w, [initial_h, initial_c], r.shape[2], **settings)


def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    initial_h: Array | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    layout: int = 0,
    hidden_size: int | None = None,
    activations: tuple[Any, ...] = (),
    sequence_lens: tuple[int, ...] = (),
) -> list[Array]:
    outer, inner = _biases(b, r, hidden_size)

    def cell(way: int, entering: Array, state: list[Array]) -> list[Array]:
        def recurring(gate: int, h: Array) -> Array:
            own = slice(gate * r.shape[2], (gate + 1) * r.shape[2])
            return _times(h, r[way, own]) + inner[way, None, own]

        (h,), inputs = state, jnp.split(entering + outer[way, None], 3, axis=1)
        keep, reset = (jax.nn.sigmoid(inputs[i] + recurring(i, h)) for i in (0, 1))
        recalled = reset * recurring(2, h) if linear_before_reset else recurring(2, reset * h)
        return [(1 - keep) * jnp.tanh(inputs[2] + recalled) + keep * h]

    settings = {"direction": direction, "layout": layout, "lengths": sequence_lens}
    settings |= {"activations": activations, "usual": (b"Sigmoid", b"Tanh")}
    return _unroll(cell, x, w, [initial_h], r.shape[2], **settings)
