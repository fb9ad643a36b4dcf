"""Normalisation by stored statistics, by an example's own, and by a norm."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.io._onnx.arithmetic import fit_rank, l1_norm, l2_norm
from pacjax.io._onnx.errors import TRAINING, OnnxError, require, require_choice
from pacjax.io._onnx.layers import per_channel
from pacjax.io._onnx.shapes import Ints, axes_of

_MVN_EPSILON = float(np.float32(1e-9))  # an attribute only from opset 29


def batch_normalization(
    x: Array,
    *statistics: Array,
    epsilon: float,
    momentum: float,
    outputs: int,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    del momentum  # it applies only to training
    if training_mode or outputs > 1:  # before opset 14, only the extra outputs show the mode
        raise OnnxError(TRAINING)
    require_choice("spatial", spatial, 1)
    scale, bias, mean, variance = (per_channel(values, x) for values in statistics)
    return (x - mean) * (scale / jnp.sqrt(variance + epsilon)) + bias


def _standardise(x: Array, axes: Ints, epsilon: float) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    variance = jnp.square(centred).mean(axes, keepdims=True)
    return centred / jnp.sqrt(variance + epsilon)


def _axes_from(axis: int, x: Array) -> Ints:
    return tuple(range(axes_of((axis,), x.ndim)[0], x.ndim))


def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    require_choice("stash_type", stash_type, 1)
    y = _standardise(x, _axes_from(axis, x), epsilon) * fit_rank(scale, x)
    return y if bias is None else y + fit_rank(bias, x)


def rms_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    require_choice("stash_type", stash_type, 1)
    mean_square = jnp.square(x).mean(_axes_from(axis, x), keepdims=True)
    return x * lax.rsqrt(mean_square + epsilon) * fit_rank(scale, x)


def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    require(x.ndim > 2, f"has no spatial axes in {list(x.shape)}")
    return _standardise(x, _axes_from(2, x), epsilon) * per_channel(scale, x) + per_channel(bias, x)


def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float,
    opset: int,
    stash_type: int = 1,
) -> Array:
    require_choice("stash_type", stash_type, 1)
    divides = x.ndim > 1 and num_groups > 0 and x.shape[1] % num_groups == 0
    require(divides, f"cannot form {num_groups} groups from the channels of {list(x.shape)}")
    grouped = x.reshape(x.shape[0], num_groups, -1)
    if opset < 21:  # the scale and the bias were then for each group, not each channel
        return instance_normalization(grouped, scale, bias, epsilon=epsilon).reshape(x.shape)
    y = _standardise(grouped, (2,), epsilon).reshape(x.shape)
    return y * per_channel(scale, x) + per_channel(bias, x)


def mean_variance_normalization(x: Array, *, axes: Ints, epsilon: float = _MVN_EPSILON) -> Array:
    """Unlike the others, it adds epsilon after the square root."""
    axes = axes_of(axes, x.ndim) or tuple(range(x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / (jnp.sqrt(jnp.square(centred).mean(axes, keepdims=True)) + epsilon)


def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    require_choice("p", p, 1, 2)
    norm = (l1_norm if p == 1 else l2_norm)(x, axis=axes_of((axis,), x.ndim), keepdims=True)
    return x / jnp.where(norm <= 0, 1, norm)  # zeros stay zeros


def normalizer(x: Array, *, norm: str) -> Array:
    # MAX divides by the greatest value in ONNX, and by the greatest magnitude in scikit-learn.
    require_choice("norm", norm, "L1", "L2")
    require(x.ndim <= 2, f"needs rows of features, not {list(x.shape)}")
    return lp_normalization(x, axis=-1, p=int(norm[1]))
