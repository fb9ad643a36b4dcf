"""What every kernel is built from: facts about floats, derivatives, and elementary functions.

The functions keep their relative accuracy where they vanish. All but `log1p` use arithmetic and
`exp` alone, which XLA vectorises on every device.

Sums and products as if in twice the precision come from error-free transformations.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

Pair = tuple[Array, Array]
Floats = TypeVar("Floats", Array, np.ndarray)


def is_double(x: Array) -> bool:
    return x.dtype == jnp.float64


def epsilon(x: Array) -> float:
    """The spacing of floats at 1, in the precision of `x`."""
    return float(jnp.finfo(x.dtype).eps)


def smallest(x: Array) -> float:
    """The least positive normal number in the precision of `x`."""
    return float(jnp.finfo(x.dtype).tiny)


def as_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int64 if is_double(x) else jnp.int32)


def with_value(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of a finite `x`."""
    return lax.stop_gradient(value) + (x - lax.stop_gradient(x))


def slope(f: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of an elementwise function. Forward mode stores nothing from its loops."""
    return jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def total_tangent(slopes: Sequence[Callable[[], Array]], tangents: Sequence[Any]) -> Any:
    """Sum of slope times tangent for a `custom_jvp`, skipping slopes whose tangent is known 0."""
    pairs = zip(slopes, tangents, strict=True)
    return sum(compute() * t for compute, t in pairs if not isinstance(t, SymbolicZero))


def nudge_into(x: Array, lower: float, upper: float) -> Array:
    """Move `x` off the edge of a domain, keeping the one-sided derivative that it has there."""
    return with_value(x, jnp.clip(x, lower, upper))


def round_up(x: Array, at_most: Array | float) -> Array:
    """Cover the rounding of a dozen operations that did not cancel, for x >= 0."""
    return with_value(x, jnp.minimum(x * (1 + 12 * epsilon(x)), at_most))


def negligible(x: Array) -> float:
    """Stands in for 0 where a formula divides by it. Its square is still a normal number."""
    return 1e-100 if is_double(x) else 1e-17


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Estrin's scheme, constant coefficient first. Horner's one long chain stalls a CPU."""
    # lax, since tracing a jnp operator costs more than compiling it.
    terms: list[Any] = [x.dtype.type(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [lax.add(a, lax.mul(b, x)) for a, b in pairs] + terms[len(terms) // 2 * 2 :]
        x = lax.mul(x, x)
    return terms[0]


@functools.cache
def _excess_coefficients(lower: float, upper: float, degree: int) -> list[float]:
    """The Chebyshev interpolant of (y - ln(1 + y)) / y**2 on an interval, in powers of y."""

    def ratio(y: np.ndarray) -> np.ndarray:
        # From ln(1 + y) = 2 atanh(s), which does not cancel.
        s = y / (2 + y)
        return (1 - sum(2 * s ** (2 * k + 1) / (2 * k + 3) for k in range(20)) / (2 + y)) / (2 + y)

    fit = np.polynomial.Chebyshev.interpolate(ratio, degree, domain=[lower, upper])
    return fit.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


def _near_excess(y: Array) -> Array:
    """y - ln(1 + y) near 0. It has no division, at which XLA would split the fused loop."""
    fit = (math.sqrt(0.5) - 1, math.sqrt(2) - 1, 18) if is_double(y) else (-0.5, 1.0, 13)
    return y * y * polynomial(_excess_coefficients(*fit), y)


def _split_exponent(x: Array) -> tuple[Array, Array]:
    """(k ln 2, f) such that x = 2**k (1 + f) and 1 + f lies within a factor sqrt(2) of 1."""
    digits = jnp.finfo(x.dtype).nmant
    bits = as_bits(x)
    k = (bits - as_bits(jnp.asarray(math.sqrt(0.5), x.dtype))) >> digits
    mantissa = lax.bitcast_convert_type(bits - (k << digits), x.dtype)
    return k.astype(jnp.int32).astype(x.dtype) * math.log(2), mantissa - 1


@jax.custom_jvp
@jax.jit
def log(x: Array) -> Array:
    """ln(x), for positive, finite, normal x."""
    whole, f = _split_exponent(x)
    return whole + (f - _near_excess(f))


log.defjvps(lambda dx, _, x: dx / x)


def quick_log(x: Array) -> Array:
    """`log`, but XLA's own in single precision, which it vectorises. In double it calls libm."""
    return log(x) if is_double(x) else jnp.log(x)


def log1p(x: Array) -> Array:
    """ln(1 + x) to a few roundings. XLA's own is off by over 100 near -0.4 in float64."""
    return jnp.where(abs(x) < 0.25, lax.log1p(x), lax.log(1 + x))  # noqa: TID251


@jax.jit
def rough_log(x: Array) -> Array:
    """`log` to a relative 1e-4, for a first guess."""
    whole, f = _split_exponent(x)
    return whole + f - f * f * polynomial(_excess_coefficients(0.5**0.5 - 1, 2**0.5 - 1, 4), f)


@jax.custom_jvp
@jax.jit
def log_excess(y: Array, one_plus_y: Array) -> Array:
    """y - ln(1 + y). The caller forms 1 + y, which it can do accurately near y = -1."""
    whole, f = _split_exponent(one_plus_y)
    # Outside this range a few digits cancel, which only single precision cannot spare.
    near = whole == 0 if is_double(y) else (y > -0.5) & (y < 1)
    series = _near_excess(jnp.where(near, y, f))
    return jnp.where(near, series, (y - f - whole) + series)


@log_excess.defjvp
def _log_excess_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (y, one_plus_y), (dy, d_one_plus_y) = primals, tangents
    return log_excess(y, one_plus_y), y / one_plus_y * jnp.where(y > -0.5, dy, d_one_plus_y)


@jax.custom_jvp
@jax.jit
def exp_excess(x: Array) -> Array:
    """exp(x) - 1 - x."""
    degree = 14 if is_double(x) else 8
    series = x * x * polynomial([1 / math.factorial(k) for k in range(2, degree + 1)], x)
    return jnp.where(jnp.abs(x) < 0.5, series, jnp.exp(x) - (1 + x))


exp_excess.defjvps(lambda dx, excess, x: dx * (excess + x))


def short_exp_excess(x: Array) -> Array:
    """A faster `exp_excess` that loses digits beyond |x| = 4, and is useless beyond 20."""
    x = x / 16
    degree = 9 if is_double(x) else 6
    excess = x * x * polynomial([1 / math.factorial(k) for k in range(2, degree + 1)], x)
    for _ in range(4):
        excess, x = 2 * excess + (excess + x) ** 2, 2 * x
    return excess


@functools.cache
def _decay_coefficients() -> list[float]:
    """Those of exp(y) on [-11 / 16, 0], in powers of y + 11 / 32. Taylor's would need 3 more."""
    fit = np.polynomial.Chebyshev.interpolate(
        lambda y: np.exp(y - 11 / 32), 10, [-11 / 32, 11 / 32]
    )
    return fit.convert(kind=np.polynomial.Polynomial).coef.real.tolist()


def decay(x: Array) -> Array:
    """A faster exp(-x) for x >= 0: to a relative 2e-13 up to 44, and no smaller beyond."""
    if not is_double(x):
        return jnp.exp(-x)
    return polynomial(_decay_coefficients(), 11 / 32 - jnp.where(x > 44, 44, x) / 64) ** 64


def _stirling_series(x: Array) -> Array:
    """Stirling's remainder for x >= 8, to 1e-14."""
    coefficients = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
    inverse = 1 / x
    return inverse * polynomial(coefficients, inverse * inverse)


@jax.jit
def stirling_remainder(x: Array) -> Array:
    """ln Gamma(x) - (x - 1/2) ln x + x - ln(2 pi) / 2, for real x > 0."""
    small = x < 8
    low = jnp.where(small, x, 1)
    # Gamma(x) = Gamma(x + 8) / (x (x + 1) ... (x + 7))
    paired = low * (low + 8)
    rising = (paired + 7) * (paired + 12) * (paired + 15) * (low + 4)
    shift = (low + 0.5) * quick_log(1 + 8 / low) - 8 + quick_log((low + 8) ** 7 / rising)
    return _stirling_series(jnp.where(small, x + 8, x)) + jnp.where(small, shift, 0)


def whole_stirling_remainder(k: Array) -> Array:
    """`stirling_remainder` for whole k >= 1, without a logarithm."""
    remainder = _stirling_series(k)
    for i in range(1, 8):
        exact = math.lgamma(i) - (i - 0.5) * math.log(i) + i - math.log(2 * math.pi) / 2
        remainder = jnp.where(k == i, exact, remainder)
    return remainder


def two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum s, and the error e such that s + e = a + b exactly, barring overflow.

    References:
        Knuth, The Art of Computer Programming, volume 2, section 4.2.2.
    """
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def add_pairs(a: Pair, b: Pair) -> Pair:
    """Add two numbers, each held as a float and the part that the float leaves out."""
    high, error = two_sum(a[0], b[0])
    low = error + (a[1] + b[1])
    total = high + low
    return total, low - (total - high)


@jax.custom_jvp
def accurate_sum(x: Array) -> Array:
    """The sum of finite terms over the last axis, to about an ulp of the sum of their sizes."""
    zero = x.dtype.type(0)
    return lax.reduce((x, jnp.zeros_like(x)), (zero, zero), add_pairs, (x.ndim - 1,))[0]


accurate_sum.defjvps(lambda dx, _, x: dx.sum(-1))


def _halves(x: Array) -> tuple[Array, Array]:
    """Two short floats that sum to x. Masking bits survives any fusing of multiply-adds."""
    dropped = (jnp.finfo(x.dtype).nmant + 2) // 2
    high = lax.bitcast_convert_type(as_bits(x) & -(1 << dropped), x.dtype)
    return high, x - high


def subtract_products(start: Array, *pairs: tuple[Array, Array]) -> Array:
    """`start` minus the sum of a * b over the pairs (a, b), accurate even if they cancel."""
    total, lost = lax.stop_gradient(start), jnp.zeros_like(start)
    for a, b in lax.stop_gradient(pairs):
        for a_half in _halves(-a):
            for b_half in _halves(b):
                total, error = two_sum(total, a_half * b_half)
                lost += error
    return with_value(start - sum(a * b for a, b in pairs), total + lost)
