"""Users' arguments as numbers, and errors that quote the first bad one."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._frames import as_array, check_aligned


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def float_type(*values: Any) -> np.dtype:
    """The caller's precision: that of its arrays, else JAX's default, and at least float32."""
    arrays = (as_array("an argument", value) for value in values)
    typed = [value for value in arrays if jnp.issubdtype(getattr(value, "dtype", int), np.floating)]
    return jnp.promote_types(jnp.result_type(*typed, float), jnp.float32)


def as_numbers(name: str, value: Any) -> Any:
    """A JAX array as it is; anything else as NumPy float64, where large integers survive."""
    value = as_array(name, value)
    if np.ma.is_masked(value):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; drop those entries")
    if is_traced(value) or isinstance(value, Array):
        value = jnp.asarray(value)
        if not jnp.iscomplexobj(value):
            return value
    elif np.asarray(value).dtype.kind in "biuf" or type(value) is int:
        return np.asarray(value, np.float64)
    raise TypeError(f"{name} must be real numbers, but is {value!r:.60}")


def as_float(value: Any, dtype: np.dtype) -> Array:
    return jnp.asarray(as_numbers("an argument", value), dtype)


def require(holds: Any, message: str, **shown: Any) -> None:
    """Raise a ValueError that quotes the first element for which `holds` is False."""
    holds = np.asarray(holds)
    if holds.all():
        return
    index = np.unravel_index(holds.argmin(), holds.shape)
    found = " and ".join(
        f"{name} is {float(np.broadcast_to(value, holds.shape)[index]):.15g}"
        for name, value in shown.items()
    )
    place = f" at index {', '.join(map(str, index))}" if index else ""
    raise ValueError(f"{message}, but {found}{place}")


def check_finite(**arrays: Any) -> None:
    """Refuse NaN and infinity in those arrays that are concrete."""
    for name, array in arrays.items():
        if not is_traced(array):
            array = np.asarray(as_numbers(name, array))
            require(np.isfinite(array), f"{name} must be finite", **{"it": array})


def check_box(lower: Any, upper: Any) -> None:
    check_aligned(lower=lower, upper=upper)
    check_finite(lower=lower, upper=upper)
    if not is_traced(lower, upper):
        lower, upper = as_array("lower", lower), as_array("upper", upper)
        holds = np.asarray(lower) <= np.asarray(upper)
        require(holds, "lower must not exceed upper", lower=lower, upper=upper)


def check_points(name: str, x: Any) -> Any:
    """A stack of one or more finite points."""
    x = as_numbers(name, x)
    if x.ndim == 0 or x.size == 0:
        raise ValueError(f"{name} must stack one or more points, but has shape {x.shape}")
    check_finite(**{name: x})
    return x


def check_count(name: str, count: int, least: int) -> None:
    if is_traced(count) or not hasattr(count, "__index__") or operator.index(count) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {count!r}")
