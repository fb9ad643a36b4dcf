"""Helpers for `custom_jvp` rules that pay only for the arguments being differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


def slope(f: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of an elementwise function. Forward mode stores nothing from its loops."""
    return jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def change(slopes: Sequence[Callable[[], Array]], tangents: Sequence[Any]) -> Any:
    """The sum of slope times tangent. A slope is not computed if its tangent is known to be 0."""
    pairs = zip(slopes, tangents, strict=True)
    return sum(compute() * t for compute, t in pairs if not isinstance(t, SymbolicZero))
