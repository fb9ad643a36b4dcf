"""Functions that bend one way throughout their domain: powers, logarithms, expm1 and softplus.

One side is a tangent and the other is the chord. Where an operand may leave the domain, the result
is undefined. The parameter `least` is a number that the operand is known never to be below, as a
sum of squares is never below 0, although its interval may be once it is rounded outward.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._numerics.elementary import epsilon, log1p, negligible, smallest
from pacjax.verify._ops.rule import (
    CLOSE,
    Format,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    as_an_exponential,
    between,
    lipschitz,
    own_primitive,
    plain,
    within,
)
from pacjax.verify._ops.smooth import exp_error

power_p, reciprocal_p = own_primitive("power"), own_primitive("reciprocal")
softplus_p = own_primitive("softplus")


class Bend(NamedTuple):
    """A monotone function of x > `edge`. If it is `closed`, it is 0 at an edge of 0."""

    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    convex: bool
    edge: float = -math.inf
    closed: bool = False

    def holds(self, x: Any) -> Any:
        return x >= self.edge if self.closed else x > self.edge

    def _at(self, x: Array) -> Array:
        """The value, with a gradient of 0 at a closed edge, where the true one may be infinite."""
        if not self.closed:
            return self.value(x)
        return jnp.where(x == 0, 0, self.value(jnp.where(x == 0, 1, x)))

    def relax(self, x: Interval, least: float = -math.inf) -> Relaxation:
        x = Interval(*(jnp.maximum(end, least) for end in x))
        undefined = ~(self.holds(x.lower) & self.holds(x.upper))
        x = x.replaced(undefined & x.is_finite, 1, 1)
        ends, width = [self._at(end) for end in x], x.upper - x.lower

        def tangent_point(alpha: Array | float) -> Array:
            """Tangents keep off the ends, where a root is infinitely steep."""
            at = between(*x, 1 / 64 + alpha * (62 / 64))
            return jnp.maximum(at, negligible(at)) if self.closed else at

        def tangent(alpha: Array) -> Line:
            at = tangent_point(alpha)
            return Line((self.slope(at),), self.value(at) - self.slope(at) * at)

        # The chord's slope would cancel over a short interval. Any slope is sound with its offset.
        scale = 1 if self.edge == -math.inf else x.upper - self.edge
        wide = width > epsilon(width) ** (1 / 3) * scale + negligible(width)
        chord = jnp.where(
            wide, (ends[1] - ends[0]) / jnp.where(wide, width, 1), self.slope(tangent_point(0.5))
        )
        outer = jnp.maximum if self.convex else jnp.minimum
        across = Line((chord,), outer(ends[0] - chord * x.lower, ends[1] - chord * x.upper))
        sides = Side(tangent, jnp.full_like(chord, 0.5)), Side(lambda _: across)
        steepest = jnp.maximum(abs(self.slope(tangent_point(0))), abs(self.slope(tangent_point(1))))
        found = Interval(jnp.minimum(*ends), jnp.maximum(*ends))
        steepest += abs(chord) + smallest(chord) / epsilon(chord)  # a slope may underflow
        return Relaxation(
            found,
            sides[not self.convex],
            sides[self.convex],
            size=found.magnitude + 2 * steepest * (x.magnitude + negligible(chord)),
            undefined=undefined,
        )

    def error(self, errors: list[Array], x: Interval, least: float = -math.inf) -> Array:
        """The slope is steepest at one end of all that the operand can be, exact or as computed."""
        lower, upper = jnp.maximum(x.lower - errors[0], least), x.upper + errors[0]
        steepest = jnp.maximum(abs(self.slope(lower)), abs(self.slope(upper)))
        found = errors[0] * (steepest + smallest(upper))
        if self.closed and not self.convex:
            found = jnp.fmin(found, self.value(errors[0]))  # a root is subadditive
        return jnp.where(self.holds(lower), found, jnp.inf)


def _power(exponent: float) -> Bend:
    def value(x: Array) -> Array:
        roots: dict[float, Callable[[Array], Array]] = {0.5: lax.sqrt, -0.5: lax.rsqrt}
        whole = int(exponent) if exponent == int(exponent) else exponent
        return roots[exponent](x) if exponent in roots else x**whole

    def slope(x: Array) -> Array:
        # Not x ** (exponent - 1), whose exponent would be rounded.
        at_zero = math.inf if exponent < 1 else 0
        return jnp.where(x == 0, at_zero, exponent * value(x) / x)

    return Bend(value, slope, convex=not 0 < exponent < 1, edge=0, closed=exponent > 0)


def _is_partial(exponent: float, least: float) -> bool:
    """A tiny `least` does not keep the operand from 0, since a device may flush it to that."""
    return not _power(exponent).holds(least if least > 1e-30 else min(least, 0))


def _mirror_negatives(x: Interval) -> tuple[Array, Interval]:
    """Where an interval is negative, and the interval with those parts negated."""
    negative = x.upper < 0
    return negative, jax.tree.map(functools.partial(jnp.where, negative), x.negated(), x)


def _relax_reciprocal(x: Interval) -> Relaxation:
    """It is odd, so over negative numbers each side is the other's mirror image."""
    negative, turned = _mirror_negatives(x)
    found, choose = _power(-1).relax(turned), functools.partial(jnp.where, negative)

    def side(own: Side, other: Side) -> Side:
        def line(alpha: Array) -> Line:
            return jax.tree.map(choose, other.mirrored().line(alpha), own.line(alpha))

        return Side(line, found.lower.start)

    return found._replace(
        range=jax.tree.map(choose, found.range.negated(), found.range),
        lower=side(found.lower, found.upper),
        upper=side(found.upper, found.lower),
    )


def _power_run_error(run: Format, y: Interval, _: Interval, exponent: float, least: float) -> Array:
    """Repeated squaring makes about as many roundings as the exponent."""
    return as_an_exponential(run, y) + run.gamma(abs(exponent)) * y.magnitude


def _logarithm(value: Callable[[Array], Array], edge: float, run_error: Any) -> Nonlinear:
    bend = Bend(value, lambda x: 1 / (x - edge), convex=False, edge=edge)
    return Nonlinear(plain(value), bend.relax, bend.error, run_error, partial=lambda: True)


def _softplus_error(run: Format, y: Interval, x: Interval, *, naive: bool = False) -> Array:
    """If it is written `naive`ly, as log(1 + exp(x)), the exponential can overflow."""
    return jnp.where(naive & (x.upper > math.log(run.largest) - 1), jnp.nan, CLOSE(run, y, x))


_EXPM1, _SOFTPLUS = Bend(lax.expm1, lax.exp, True), Bend(jax.nn.softplus, lax.logistic, True)

RULES = {
    power_p: Nonlinear(
        lambda x, exponent, least: _power(exponent).value(x),
        lambda x, exponent, least: _power(exponent).relax(x, least),
        lambda errors, x, exponent, least: _power(exponent).error(errors, x, least),
        _power_run_error,
        static=("exponent", "least"),
        partial=_is_partial,
    ),
    reciprocal_p: Nonlinear(
        jnp.reciprocal,
        _relax_reciprocal,
        lambda errors, x: _power(-1).error(errors, _mirror_negatives(x)[1]),
        as_an_exponential,
        partial=lambda: True,
    ),
    lax.log_p: _logarithm(lax.log, 0, CLOSE),
    # XLA's is off by 88 places in the last digit near -0.4.
    lax.log1p_p: _logarithm(log1p, -1, within(absolute=256, relative=256)),
    lax.expm1_p: Nonlinear(
        plain(lax.expm1),
        _EXPM1.relax,
        exp_error,
        lambda run, y, _: as_an_exponential(run, Interval(0 * y.lower, y.upper + 2)),
    ),
    softplus_p: Nonlinear(
        plain(jax.nn.softplus),
        plain(_SOFTPLUS.relax),
        lipschitz(1),
        _softplus_error,
        static=("naive",),
    ),
}
