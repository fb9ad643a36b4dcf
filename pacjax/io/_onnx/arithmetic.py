"""Elementwise operators, casts and reductions."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.io._onnx.errors import OnnxError, check_size, require, supported
from pacjax.io._onnx.files import element_type
from pacjax.io._onnx.shapes import Ints, Tensor, axes_of, namespace, same_type


def aligned(*tensors: Tensor) -> list[Tensor]:
    """The tensors at one rank, so that they broadcast without implicit rank promotion."""
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    check_size(shape)
    return [x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in tensors]


def fitted(x: Tensor, target: Tensor) -> Tensor:
    """`x` at the rank of `target`, which it must not enlarge."""
    fits = np.broadcast_shapes(x.shape, target.shape) == target.shape
    require(fits, f"cannot broadcast {list(x.shape)} to {list(target.shape)}")
    return aligned(x, target)[0]


def elementwise(name: str) -> Callable[..., Tensor]:
    def apply(*tensors: Tensor) -> Tensor:
        same_type(*tensors)
        return getattr(namespace(*tensors), name)(*aligned(*tensors))

    return apply


def variadic(name: str) -> Callable[..., Tensor]:
    return lambda *tensors: functools.reduce(elementwise(name), tensors)


def div(a: Tensor, b: Tensor) -> Tensor:
    same_type(a, b)
    a, b = aligned(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers round to zero


def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    supported("fmod", fmod, 0, 1)
    require(a.dtype.kind in "iu", "applies to floats, where only integers are supported")
    return elementwise("fmod" if fmod else "mod")(a, b)


def reciprocal(x: Array) -> Array:
    return 1 / x


def power(x: Array, *, y: Any) -> Array:
    exponents = np.asarray(y, np.float64)
    x, exponents = aligned(x, exponents)
    if exponents.size == 1 and exponents.item().is_integer() and abs(exponents.item()) < 2**31:
        return lax.integer_pow(x, int(exponents.item()))
    return jnp.power(x, exponents.astype(x.dtype))


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(condition.dtype == bool, "has a condition that is not boolean")
    same_type(x, y)
    return namespace(condition, x, y).where(*aligned(condition, x, y))


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    del saturate, round_mode  # they apply only to 8-bit floats, which are refused
    dtype = element_type(to, "gives a result that")
    if namespace(x) is np:
        return x.astype(dtype)
    if dtype.kind != "f":
        raise OnnxError(
            f"rounds a computed value to {dtype}; export the model in floats throughout"
        )
    return x


def reduction(name: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, keepdims: int, axes: Ints = (), noop_with_empty_axes: int = 0) -> Any:
        supported("keepdims", keepdims, 0, 1)
        supported("noop_with_empty_axes", noop_with_empty_axes, 0, 1)
        if axes == () and noop_with_empty_axes:
            return x
        require(x.size, "reduces an empty tensor")
        axis = None if axes == () else axes_of(axes, x.ndim)
        return getattr(x, name)(axis=axis, keepdims=bool(keepdims)).astype(x.dtype)

    return apply
