"""Functions that jump: comparisons, `where`, sign and rounding. A condition is a float, 0 or 1."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pacjax._numerics.elementary import negligible
from pacjax.verify._ops.rule import (
    EXACT,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    between,
    own_primitive,
    plain,
)

above_p, where_p = own_primitive("above"), own_primitive("where")

# A line through a jump is at most this many times as steep as the chord.
_STEEPEST = 64


def _relax_stairs(x: Interval, levels: Interval, first: Array, last: Array) -> Relaxation:
    """Of a rising step function with jumps from `first` to `last`. Several are each of 1, 1 apart.

    The lower lines turn about the foot of the first jump, from flat until they meet the function
    again: at the next foot, or else at the end of the interval. The upper lines mirror them.
    """
    rise, width = levels.upper - levels.lower, x.upper - x.lower
    flat, several = rise == 0, first < last

    def side(level: Array, jump: Array, run: Array) -> tuple[Side, Array]:
        jump = jnp.where(flat, 0, jump)  # a threshold that is never met may be infinite
        usable = ~flat & (_STEEPEST * run > width + negligible(width))
        most = jnp.where(usable, rise / jnp.where(usable, run, 1), 0)
        most = jnp.where(several, 1, most)
        start = (2 * run > width).astype(width.dtype)
        return Side(lambda alpha: Line((alpha * most,), level - alpha * most * jump), start), most

    lower, below = side(levels.lower, first, x.upper - first)
    upper, above = side(levels.upper, last, last - x.lower)
    # Through 0 times the magnitude, NaN is passed on.
    size = levels.magnitude + 2 * (below + above) * x.magnitude
    levels = Interval(*(level + 0 * x.magnitude for level in levels))
    return Relaxation(levels, lower, upper, size, stable=flat, inactive=flat)


def _jump_error(function: Callable[[Array], Array], error: Array, x: Interval) -> Array:
    """A run is off by whole jumps, unless none is within reach or the operand is exact."""
    return jnp.where(error == 0, 0, function(x.upper + error) - function(x.lower - error))


def _above(x: Array, threshold: Array) -> Array:
    return (x > threshold).astype(x.dtype)


def _relax_above(x: Interval, threshold: Array) -> Relaxation:
    return _relax_stairs(x, Interval(*(_above(end, threshold) for end in x)), threshold, threshold)


def _above_error(errors: list[Array], x: Interval, threshold: Array) -> Array:
    found = _jump_error(lambda at: _above(at, threshold), errors[0], x)
    return jnp.where(jnp.isnan(errors[0]), 1, found)


def _relax_sign(x: Interval) -> Relaxation:
    zero = jnp.zeros_like(x.lower)
    return _relax_stairs(x, Interval(*map(lax.sign, x)), zero, zero)


def _rounding(primitive: Any, jump: float, static: tuple[str, ...] = ()) -> Nonlinear:
    """A function that goes from k to k + 1 at k + `jump`."""

    def relax(x: Interval, **params: Any) -> Relaxation:
        levels = Interval(*(primitive.bind(end, **params) for end in x))
        return _relax_stairs(x, levels, levels.lower + jump, levels.upper + (jump - 1))

    def error(errors: list[Array], x: Interval, **params: Any) -> Array:
        found = _jump_error(lambda at: primitive.bind(at, **params), errors[0], x)
        return jnp.minimum(found, errors[0] + 1)

    return Nonlinear(primitive.bind, relax, error, EXACT, static=static, jumps=True)


def _relax_where(then: Interval, other: Interval, test: Interval, excess: Interval) -> Relaxation:
    """It is other + test · excess, for excess = then - other, with McCormick's bounds on that.

    For a test from 0 to 1 and an excess from l to u, the product is at least test · l, and at least
    excess + (test - 1) u. They start in the mixture that has no slope in the test, if one has none.
    """
    true, false = test.lower > 0.5, test.upper < 0.5
    decided = true | false
    excess = excess.replaced(decided, 0, 0)

    def side(near: Array, far: Array) -> Side:
        def line(alpha: Array) -> Line:
            share = jnp.where(decided, true, alpha)
            return Line((share, 1 - share, between(near, far, share)), -share * far)

        apart = abs(near - far) > negligible(near)
        return Side(line, (near / jnp.where(apart, near - far, 1)).clip(0, 1))

    then, other = then.replaced(false, jnp.inf, -jnp.inf), other.replaced(true, jnp.inf, -jnp.inf)
    found = Interval(jnp.minimum(then.lower, other.lower), jnp.maximum(then.upper, other.upper))
    return Relaxation(
        found,
        side(excess.lower, excess.upper),
        side(excess.upper, excess.lower),
        size=2 * found.magnitude + 4 * excess.magnitude + 0 * test.magnitude,
        unread=(false, true, jnp.zeros_like(true), decided),
    )


def _where_error(
    errors: list[Array], _: Interval, __: Interval, test: Interval, excess: Interval
) -> Array:
    """A test is exactly 0 or 1 in a run too, so with an error below 1/2 it is right."""
    either = jnp.maximum(errors[0], errors[1])
    chosen = jnp.where(test.lower > 0.5, errors[0], jnp.where(test.upper < 0.5, errors[1], either))
    return jnp.where(errors[2] < 0.5, chosen, either + excess.magnitude)


RULES = {
    above_p: Nonlinear(_above, _relax_above, _above_error, EXACT, jumps=True),
    where_p: Nonlinear(
        lambda then, other, test, _: jnp.where(test > 0.5, then, other),
        _relax_where,
        _where_error,
        EXACT,
        objection=None,
        joint=True,
    ),
    lax.sign_p: Nonlinear(
        plain(lax.sign),
        _relax_sign,
        lambda errors, x: _jump_error(lax.sign, errors[0], x),
        EXACT,
        jumps=True,
    ),
    lax.floor_p: _rounding(lax.floor_p, 1),
    lax.ceil_p: _rounding(lax.ceil_p, 0),
    lax.round_p: _rounding(lax.round_p, 0.5, ("rounding_method",)),
}
