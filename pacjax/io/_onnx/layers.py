"""Dense layers, preprocessing, activations and normalisation, in the verifier's primitives."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._precision import as_deployed
from pacjax.io._onnx.arithmetic import fit_rank, l1_norm, l2_norm
from pacjax.io._onnx.errors import TRAINING, OnnxError, require, require_choice
from pacjax.io._onnx.shapes import Ints, axes_of, flatten

_MVN_EPSILON = float(np.float32(1e-9))  # an attribute only from opset 29


def matmul(a: Array, b: Array) -> Array:
    if min(a.ndim, b.ndim) > 1:
        rank = max(a.ndim, b.ndim)
        a, b = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b))
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    trans_a: int,
    trans_b: int,
    opset: int,
) -> Array:
    # From opset 29, `a` is any stack of vectors, and `trans_a` swaps its last two axes.
    fits = b.ndim == 2 and (a.ndim == 2 if opset < 29 else a.ndim >= 1)
    require(fits, f"needs matrices, not {list(a.shape)} and {list(b.shape)}")
    contracted = ((a.ndim - (2 if trans_a and a.ndim > 1 else 1),), (1 if trans_b else 0,))
    y = lax.dot_general(a, b, (contracted, ((), ())), precision=lax.Precision.HIGHEST)
    y = y if alpha == 1 else alpha * y
    return y if c is None else y + fit_rank(c if beta == 1 else beta * c, y)


def einsum(*tensors: Array, equation: str) -> Array:
    return jnp.einsum(equation, *tensors, precision=lax.Precision.HIGHEST)


def per_channel(values: Array, x: Array) -> Array:
    """One value for each index of the second axis of `x`, shaped to broadcast against it."""
    require(
        x.ndim > 1 and values.shape == x.shape[1:2],
        f"has parameters of shape {list(values.shape)} for the channels of {list(x.shape)}",
    )
    return values.reshape((1, -1) + (1,) * (x.ndim - 2))


def scaler(x: Array, *, offset: tuple[float, ...], scale: tuple[float, ...]) -> Array:
    require(x.ndim <= 2, f"needs rows of features, not {list(x.shape)}")
    shift, factor = (fit_rank(np.array(values, x.dtype), x) for values in (offset, scale))
    return (x - shift) * factor


def imputer(
    x: Array,
    *,
    imputed_value_floats: tuple[float, ...],
    replaced_value_float: float | None,
    replaced_value_int64: int,
) -> Array:
    """The value to replace is None if it is NaN."""
    del replaced_value_int64  # it applies only to integers
    values, marker = np.array(imputed_value_floats, x.dtype), replaced_value_float
    require(np.isfinite(values).all(), "fills in a value that is not finite")
    if marker is not None and marker != float(str(np.float32(marker))):
        raise OnnxError(
            f"replaces {np.float32(marker)!s}, which is another number in float32 than in "
            "float64; mark missing values with NaN or a whole number"
        )
    return jnp.where(jnp.isnan(x) if marker is None else x == marker, fit_rank(values, x), x)


def dropout(x: Array, *, ratio: Any = 0.5, seed: int = 0, training_mode: Any = False) -> Array:
    del ratio, seed  # they apply only to training
    if np.any(training_mode):
        raise OnnxError(TRAINING)
    return x


def clip(x: Array, *, min: Any = -math.inf, max: Any = math.inf) -> Array:
    # Before opset 11, an absent limit is spelled as the largest float32.
    largest = float(np.finfo(np.float32).max)
    lower, upper = np.asarray(min).item(), np.asarray(max).item()
    x = x if lower in (-math.inf, -largest) else jnp.maximum(x, lower)
    return x if upper in (math.inf, largest) else jnp.minimum(x, upper)


def leaky_relu(x: Array, *, alpha: float) -> Array:
    return jax.nn.leaky_relu(x, alpha)


def prelu(x: Array, slope: Array) -> Array:
    return jnp.where(x >= 0, x, fit_rank(slope, x) * x)


def elu(x: Array, *, alpha: float) -> Array:
    return jnp.maximum(x, 0) + alpha * (jnp.exp(jnp.minimum(x, 0)) - 1)


def selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(x, alpha=alpha)


def celu(x: Array, *, alpha: float) -> Array:
    require(alpha > 0, f"has alpha={alpha:g}, which is not positive")
    return alpha * jax.nn.elu(x / alpha)


def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return clip(alpha * x + beta, min=0.0, max=1.0)


def hard_swish(x: Array) -> Array:
    return x * clip(x / 6 + 0.5, min=0.0, max=1.0)


def swish(x: Array, *, alpha: float) -> Array:
    return x * jax.nn.sigmoid(alpha * x)


def gelu(x: Array, *, approximate: str) -> Array:
    require_choice("approximate", approximate, "none", "tanh")
    if approximate == "tanh":
        return 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + lax.erf(x / math.sqrt(2)))


def softmax_operator(function: Callable[..., Array]) -> Callable[..., Array]:
    """Softmax or its logarithm. Before opset 13 they span every axis from `axis` on."""

    def apply(x: Array, *, axis: int, opset: int) -> Array:
        (axis,) = axes_of((axis,), x.ndim)
        if opset >= 13:
            return function(x, axis=axis)
        return function(flatten(x, axis=axis), axis=1).reshape(x.shape)

    return apply


softmax, log_softmax = softmax_operator(jax.nn.softmax), softmax_operator(jax.nn.log_softmax)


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


def opposite_sigmoids(z: Array) -> Array:
    """Of the logits (-t, t). That is a softmax, but a runtime's sigmoid has an absolute error."""
    return jax.nn.sigmoid(z) if as_deployed.value else jax.nn.softmax(z * 0.5, axis=-1)


def sigmoids_over_their_sum(z: Array) -> Array:
    """The softmax of their logarithms, likewise."""
    if as_deployed.value:
        return (parts := jax.nn.sigmoid(z)) / parts.sum(axis=1, keepdims=True)
    return jax.nn.softmax(-jax.nn.softplus(-z), axis=1)
