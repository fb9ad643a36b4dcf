"""Primitives that the verifier reads as several simpler ones, equal to them in real arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive


def _power(x: Array, y: int) -> Array:
    if y < 2:
        return x if y else jnp.ones_like(x)
    even = lax.square(_power(x, y // 2))
    return even * x if y % 2 else even


def _dot(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    """Each product by itself, then their sums."""
    summed, batch = dimension_numbers

    def arranged(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        return x.transpose(*batch[side], *free, *summed[side])

    a, b = arranged(a, 0), arranged(b, 1)
    shared, end_a, end_b = len(batch[0]), a.ndim - len(summed[0]), b.ndim - len(summed[0])
    end = end_a + end_b - shared
    products = jnp.expand_dims(a, range(end_a, end)) * jnp.expand_dims(b, range(shared, end_a))
    return products.sum(axis=range(end, products.ndim))


_ALWAYS: dict[Primitive, Callable[..., Array]] = {
    lax.clamp_p: lambda low, x, high: lax.min(lax.max(low, x), high),
    lax.erfc_p: lambda x, accuracy=None: 1 - lax.erf(x),
    lax.reduce_min_p: lambda x, **params: -lax.reduce_max_p.bind(-x, **params),
    lax.reduce_window_min_p: lambda x, **params: -lax.reduce_window_max_p.bind(-x, **params),
}
_IF_BOTH_VARY: dict[Primitive, Callable[..., Array]] = {
    lax.dot_general_p: _dot,
    lax.max_p: lambda a, b: jnp.stack(jnp.broadcast_arrays(a, b)).max(axis=0),
    lax.min_p: lambda a, b: jnp.stack(jnp.broadcast_arrays(a, b)).min(axis=0),
}


def decomposition(
    primitive: Primitive, varying: int, params: dict[str, Any]
) -> Callable[..., Array] | None:
    """A function of the operands to read in the primitive's place, given how many of them vary."""
    if primitive is lax.integer_pow_p and params["y"] >= 0:
        return functools.partial(_power, **params)
    function = _ALWAYS.get(primitive) or (_IF_BOTH_VARY.get(primitive) if varying == 2 else None)
    return functools.partial(function, **params) if function else None
