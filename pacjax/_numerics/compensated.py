"""Sums of products whose terms nearly cancel, as if computed in twice the precision."""

from jax import Array, lax
from jax import numpy as jnp

from pacjax._numerics.elementary import as_bits, with_value


def _halves(x: Array) -> tuple[Array, Array]:
    """Two short floats that sum to x. Masking bits survives any fusing of multiply-adds."""
    dropped = (jnp.finfo(x.dtype).nmant + 2) // 2
    high = lax.bitcast_convert_type(as_bits(x) & -(1 << dropped), x.dtype)
    return high, x - high


def subtract_products(start: Array, *pairs: tuple[Array, Array]) -> Array:
    """`start` minus the sum of a * b over the pairs (a, b)."""
    total, lost = lax.stop_gradient(start), jnp.zeros_like(start)
    for a, b in lax.stop_gradient(pairs):
        for a_half in _halves(-a):
            for b_half in _halves(b):
                # Knuth's two-sum recovers exactly what each addition rounds away.
                term = a_half * b_half
                rounded = total + term
                absorbed = rounded - total
                lost += (total - (rounded - absorbed)) + (term - absorbed)
                total = rounded
    return with_value(start - sum(a * b for a, b in pairs), total + lost)
