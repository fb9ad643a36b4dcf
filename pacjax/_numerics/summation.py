"""Sums whose rounding error does not grow with their length, in whatever order they are taken."""

import jax
import jax.numpy as jnp
from jax import Array, lax

Pair = tuple[Array, Array]


def add_pairs(a: Pair, b: Pair) -> Pair:
    """Add two numbers, each held as a float and the part that the float leaves out."""
    high = a[0] + b[0]
    from_b = high - a[0]
    low = ((a[0] - (high - from_b)) + (b[0] - from_b)) + (a[1] + b[1])
    total = high + low
    return total, low - (total - high)


@jax.custom_jvp
def accurate_sum(x: Array) -> Array:
    """The sum of finite terms over the last axis, to about an ulp of the sum of their sizes."""
    zero = x.dtype.type(0)
    return lax.reduce((x, jnp.zeros_like(x)), (zero, zero), add_pairs, (x.ndim - 1,))[0]


accurate_sum.defjvps(lambda dx, _, x: dx.sum(-1))
