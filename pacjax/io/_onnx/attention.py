"""Attention, and the masks that hide a logit from a softmax by making it minus infinity.

No interval can be centred on an infinity, so a hidden logit is `HIDDEN` instead. Its exponential
is still exactly 0, provided that the row has a logit that is not hidden and the network's own
logits are of any ordinary size. `with_finite_masks` establishes the first of these.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax.io._onnx import arithmetic, layers, shapes
from pacjax.io._onnx.arithmetic import fit_rank
from pacjax.io._onnx.errors import EXPORT_AGAIN, OnnxError, check_size, require, require_choice
from pacjax.io._onnx.model import Program, as_list
from pacjax.io._onnx.shapes import Ints

HIDDEN = -(2.0**100)
# Exporters also mask with the lowest float32, which would lose to `HIDDEN` if it were left alone.
_HIDES = -(2.0**64)

_NOT_FINITE = f"a weight is NaN or infinite; check the training and {EXPORT_AGAIN}"
_NOT_A_MASK = (
    "a weight is infinite or nearly so, and is not a fixed mask on the logits of a softmax; "
    f"check the training and {EXPORT_AGAIN}"
)
_CARRIERS = {*shapes.REARRANGING, arithmetic.add, arithmetic.where}


def _heads_first(x: Array, heads: int | None) -> Array:
    """[batch, heads, length, size], from that or from [batch, length, heads * size]."""
    if x.ndim == 4:
        require(heads in (None, x.shape[1]), f"cannot find {heads} heads in {list(x.shape)}")
        return x
    require(x.ndim == 3 and heads and heads > 0, f"lacks a number of heads for {list(x.shape)}")
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *cache: Array | None,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Array:
    """softmax(cap(scale · q kᵀ) + mask) v, where neighbouring heads may share keys and values."""
    del qk_matmul_output_mode  # it applies only to a secondary output, which is refused
    if any(past is not None for past in cache):
        raise OnnxError("has a cache of past keys and values; export the model without one")
    require_choice("is_causal", is_causal, 0, 1)
    require_choice("softmax_precision", softmax_precision, 1, 11)
    require_choice("left_window_size", left_window_size, -1)
    require_choice("right_window_size", right_window_size, -1)
    require(softcap >= 0 and (scale is None or scale > 0), "has a scale or softcap out of range")
    require(q.ndim == k.ndim == v.ndim, "has queries, keys and values of different ranks")
    joined = q.ndim == 3
    q = _heads_first(q, q_num_heads)
    k, v = (_heads_first(x, kv_num_heads) for x in (k, v))
    sharing, left = divmod(q.shape[1], k.shape[1])
    require(not left and k.shape[:3] == v.shape[:3], "has heads or lengths that do not match")
    if sharing > 1:
        k, v = (jnp.repeat(x, sharing, axis=1) for x in (k, v))

    check_size((*q.shape[:3], k.shape[2]))
    logits = layers.matmul(q, k.swapaxes(2, 3)) * (scale or 1 / math.sqrt(q.shape[3]))
    if softcap:
        logits = softcap * jnp.tanh(logits / softcap)
    seen = fit_rank(np.tri(*logits.shape[2:], dtype=bool), logits) if is_causal else None
    is_boolean = mask is not None and mask.dtype == bool
    if mask is not None:
        # The specification would both broadcast a last axis of 1, and pad it.
        require(mask.shape[-1:] == logits.shape[-1:], "has a mask that does not cover the keys")
        mask = fit_rank(mask, logits)
        if is_boolean:
            seen = mask if seen is None else mask & seen
        else:
            logits += mask
    if seen is not None:
        logits = jnp.where(seen, logits, HIDDEN)
    y = layers.matmul(jax.nn.softmax(logits), v)
    if seen is not None and is_boolean:
        y = jnp.where(jnp.any(seen, axis=3, keepdims=True), y, 0)  # a query that sees no key
    return y.swapaxes(1, 2).reshape(y.shape[0], y.shape[2], -1) if joined else y


def _check_rows(mask: np.ndarray, axes: Ints) -> None:
    if np.isneginf(mask).all(axis=axes).any():
        raise OnnxError(
            "a mask hides a whole row from a softmax, which runtimes read differently; let every "
            "query see at least one key"
        )


def with_finite_masks(
    program: Program, weights: Sequence[np.ndarray], sizes: Sequence[Ints]
) -> tuple[np.ndarray, ...]:
    """The weights, with `HIDDEN` in each mask. Any other that is not finite is refused.

    The steps that a mask reaches are run on patterns, which are -inf where a value is hidden and 0
    elsewhere. Only moving, adding and choosing by a constant keep such a pattern, and it must end
    in a softmax. `sizes` has the shape of each of the program's values.
    """
    if not all((weight < np.inf).all() for weight in weights):
        raise OnnxError(_NOT_FINITE)
    attends = any(step.function is attention for step in program.steps)
    if not attends and all(np.isfinite(weight).all() for weight in weights):
        return tuple(weights)

    hiding = {i: w <= _HIDES for i, w in enumerate(weights, 1) if (w <= _HIDES).any()}
    patterns = {i: np.where(hidden, -np.inf, 0) for i, hidden in hiding.items()}
    conditions: dict[int | None, np.ndarray] = {}
    made = iter(range(1 + len(weights), len(sizes)))
    for function, operands, items in program.steps:
        settings = dict(items)
        count = settings["outputs"] if function is shapes.split else 1
        places = [next(made) for _ in range(count)]
        masked = [i for i, operand in enumerate(operands) if operand in patterns]
        if function is arithmetic.truths:
            conditions[places[0]] = arithmetic.truths(**settings)
        if not masked:
            continue
        given = [
            conditions.get(i, patterns.get(i, np.broadcast_to(0.0, sizes[i])))
            for i in operands
            if i is not None
        ]
        if function is attention and masked == [3]:
            seen = np.tri(given[0].shape[-2], given[1].shape[-2]) if settings["is_causal"] else 1
            _check_rows(np.where(seen, given[3], -np.inf), (-1,))
        elif function is layers.softmax:
            axis = settings["axis"] % given[0].ndim
            end = axis + 1 if settings["opset"] >= 13 else given[0].ndim
            _check_rows(given[0], tuple(range(axis, end)))
        elif function in _CARRIERS and (
            function is not arithmetic.where or operands[0] in conditions
        ):
            patterns.update(zip(places, as_list(function(*given, **settings)), strict=True))
        else:
            raise OnnxError(_NOT_A_MASK)
    if patterns.keys() & set(program.outputs):
        raise OnnxError(_NOT_A_MASK)
    return tuple(
        np.where(hiding[i], w.dtype.type(HIDDEN), w) if i in hiding else w
        for i, w in enumerate(weights, 1)
    )
