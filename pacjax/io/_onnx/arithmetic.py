"""Elementwise operators, casts and reductions."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.io._onnx.errors import OnnxError, check_size, require, require_choice
from pacjax.io._onnx.files import element_type
from pacjax.io._onnx.shapes import Ints, Tensor, axes_of, namespace, same_type


def align_ranks(*tensors: Tensor) -> list[Tensor]:
    """The tensors at one rank, so that they broadcast without implicit rank promotion."""
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    check_size(shape)
    return [x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in tensors]


def fit_rank(x: Tensor, target: Tensor) -> Tensor:
    """`x` at the rank of `target`, which it must not enlarge."""
    fits = np.broadcast_shapes(x.shape, target.shape) == target.shape
    require(fits, f"cannot broadcast {list(x.shape)} to {list(target.shape)}")
    return align_ranks(x, target)[0]


def elementwise(name: str) -> Callable[..., Tensor]:
    def apply(*tensors: Tensor) -> Tensor:
        same_type(*tensors)
        return getattr(namespace(*tensors), name)(*align_ranks(*tensors))

    return apply


def variadic(name: str) -> Callable[..., Tensor]:
    return lambda *tensors: functools.reduce(elementwise(name), tensors)


add = elementwise("add")


def logical(name: str) -> Callable[..., Tensor]:
    def apply(*tensors: Tensor) -> Tensor:
        require(all(x.dtype == bool for x in tensors), "has an input that is not boolean")
        return elementwise(name)(*tensors)

    return apply


def truths(*, content: bytes, shape: Ints) -> np.ndarray:
    """A constant condition. It is a step's setting, since weights are floats."""
    return np.frombuffer(content, bool).reshape(shape)


def indicator(condition: Array, like: Array) -> Array:
    """A cast of a condition to the precision that the model is running in."""
    return condition.astype(like.dtype)


def div(a: Tensor, b: Tensor) -> Tensor:
    same_type(a, b)
    a, b = align_ranks(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers round to zero


def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    require_choice("fmod", fmod, 0, 1)
    require(a.dtype.kind in "iu", "applies to floats, where only integers are supported")
    return elementwise("fmod" if fmod else "mod")(a, b)


def reciprocal(x: Array) -> Array:
    return 1 / x


def power(x: Array, *, y: Any) -> Array:
    exponents = np.asarray(y, np.float64)
    x, exponents = align_ranks(x, exponents)
    if exponents.size == 1 and exponents.item().is_integer() and abs(exponents.item()) < 2**31:
        return lax.integer_pow(x, int(exponents.item()))
    return jnp.power(x, exponents.astype(x.dtype))


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(condition.dtype == bool, "has a condition that is not boolean")
    same_type(x, y)
    return namespace(condition, x, y).where(*align_ranks(condition, x, y))


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    del saturate, round_mode  # they apply only to 8-bit floats, which are refused
    dtype = element_type(to, "gives a result that")
    if namespace(x) is np:
        return x.astype(dtype)
    if dtype.kind == "b":
        return x if x.dtype == bool else x != 0
    if dtype.kind != "f":
        raise OnnxError(
            f"rounds a computed value to {dtype}; export the model in floats throughout"
        )
    return x


def reduction(reduce: str | Callable[..., Array]) -> Callable[..., Tensor]:
    """By an array's method, or by a function, which over no axes still applies its other steps."""

    def apply(x: Tensor, *, keepdims: int, axes: Ints = (), noop_with_empty_axes: int = 0) -> Any:
        require_choice("keepdims", keepdims, 0, 1)
        require_choice("noop_with_empty_axes", noop_with_empty_axes, 0, 1)
        if axes == () and noop_with_empty_axes and isinstance(reduce, str):
            return x
        require(x.size, "reduces an empty tensor")
        axis = None if axes == () and not noop_with_empty_axes else axes_of(axes, x.ndim)
        if isinstance(reduce, str):
            return getattr(x, reduce)(axis=axis, keepdims=bool(keepdims)).astype(x.dtype)
        return reduce(x, axis=axis, keepdims=bool(keepdims))

    return apply


def l1_norm(x: Array, **over: Any) -> Array:
    return jnp.abs(x).sum(**over)


def sum_of_squares(x: Array, **over: Any) -> Array:
    return jnp.square(x).sum(**over)


def l2_norm(x: Array, **over: Any) -> Array:
    return jnp.sqrt(sum_of_squares(x, **over))


def log_of_sum(x: Array, **over: Any) -> Array:
    return jnp.log(x.sum(**over))
