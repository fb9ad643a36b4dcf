"""Smooth activations, S-shaped or convex, and products, from which GELU and SiLU are built.

A line's slope is only a matter of tightness. Its offset is then computed for that slope, so that
the line is on the right side however roughly the slope was found.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive

from pacjax._numerics.elementary import smallest
from pacjax.verify._ops.rule import (
    CLOSE,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    as_an_exponential,
    between,
    lipschitz,
    plain,
    within,
)

product_p = Primitive("product")


class Curve(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    longest_averaged: float = 1 / 8

    def chord(self, x: Interval) -> Array:
        """The chord's slope. A short one's would cancel, so it comes from Simpson's rule."""
        width = x.upper - x.lower
        wide = width > self.longest_averaged
        rise = self.value(x.upper) - self.value(x.lower)
        average = (self.slope(x.lower) + 4 * self.slope(x.middle) + self.slope(x.upper)) / 6
        return jnp.where(wide, rise / jnp.where(wide, width, 1), average)


class Sigmoid(NamedTuple):
    """A rising curve within [-1, 1], convex below 0, with f(x) + f(-x) = `height`.

    It bends about where tanh(x / `stretch`) does.
    """

    curve: Curve
    height: float = 0
    stretch: float = 1

    def _touch(self, end: Array) -> Array:
        """Near where a tangent through the curve at `end` >= 0 touches it on the left."""
        value, derivative, _ = self.curve
        guess = -self.stretch * jnp.arcsinh(end / self.stretch) / 2
        slope, bend = jax.jvp(derivative, (guess,), (jnp.ones_like(guess),))
        # One step of Newton's, but not where the curve is too straight for it to be accurate.
        bent = (end > self.stretch / 4) & (bend > 1e-6)
        miss = value(end) - value(guess) - slope * (end - guess)
        step = jnp.where(bent, miss / jnp.where(bent, bend * (end - guess), 1), 0)
        return guess + jnp.minimum(step, -guess / 2)

    def _below(self, x: Interval) -> Side:
        value, derivative, _ = self.curve
        chord, convex_end = self.curve.chord(x), jnp.minimum(x.upper, 0)
        # Past this point, a tangent would cut the curve before the right end.
        touch = self._touch(jnp.maximum(x.upper, 0))
        last = jnp.maximum(jnp.minimum(touch, x.upper), x.lower)
        use_chord = (x.lower >= 0) | ((x.upper > 0) & (derivative(x.lower) >= chord))

        def line(alpha: Array) -> Line:
            at = jnp.where(use_chord, x.lower, jnp.minimum(between(x.lower, last, alpha), last))
            slope = jnp.where(use_chord, chord, derivative(at))
            # The curve less the line is above its tangent at `at` as far as 0, and then concave.
            tilt = derivative(at) - slope
            dip = jnp.minimum(tilt * (x.lower - at), tilt * (convex_end - at))
            left = value(at) - slope * at + jnp.where(x.lower < 0, dip, 0)
            return Line((slope,), jnp.minimum(left, value(x.upper) - slope * x.upper))

        room = last - x.lower
        halfway = abs(x.half_width) < room
        return Side(line, jnp.where(halfway, x.half_width / jnp.where(halfway, room, 1), 1))

    def relax(self, x: Interval) -> Relaxation:
        return Relaxation(
            Interval(*map(self.curve.value, x)),
            self._below(x),
            self._below(x.negated()).mirrored(self.height),
            size=2 + 4 * x.magnitude,
        )


_TANH = Sigmoid(Curve(lax.tanh, lambda x: 1 - lax.tanh(x) ** 2))
_LOGISTIC = Sigmoid(Curve(lax.logistic, lambda x: lax.logistic(x) * lax.logistic(-x)), 1, 2)
_ERF = Sigmoid(Curve(lax.erf, lambda x: 2 / math.sqrt(math.pi) * lax.exp(-x * x)))


def _relax_convex(curve: Curve, x: Interval, least_at: Array) -> Relaxation:
    """A tangent below, and the chord above."""

    def below(alpha: Array) -> Line:
        at = jnp.clip(between(*x, alpha), *x)
        return Line((curve.slope(at),), curve.value(at) - curve.slope(at) * at)

    chord = jnp.clip(curve.chord(x), *map(curve.slope, x))
    above = Line((chord,), jnp.maximum(*(curve.value(end) - chord * end for end in x)))
    greatest = jnp.maximum(*map(curve.value, x))
    steepest = Interval(*map(curve.slope, x)).magnitude
    return Relaxation(
        Interval(curve.value(least_at), greatest),
        Side(below, jnp.full_like(chord, 0.5)),
        Side(lambda _: above),
        size=greatest + 2 * steepest * x.magnitude,
    )


def relax_exp(x: Interval) -> Relaxation:
    return _relax_convex(Curve(lax.exp, lax.exp), x, x.lower)


def exp_error(errors: list[Array], x: Interval) -> Array:
    """exp(x + e) - exp(x) <= exp(x) e exp(e). The first factor may have underflowed."""
    return (lax.exp(x.upper) + smallest(x.upper)) * (errors[0] * lax.exp(errors[0]))


def _relax_square(x: Interval) -> Relaxation:
    return _relax_convex(Curve(lax.square, lambda x: 2 * x, math.inf), x, jnp.clip(0, *x))


def _square_error(errors: list[Array], x: Interval) -> Array:
    return errors[0] * (2 * x.magnitude + errors[0])


def relax_product(x: Interval, y: Interval) -> Relaxation:
    """Mixtures of McCormick's (1976) bounds b x + a y - a b, for corners (a, b) of the box."""

    def side(first: tuple[Array, Array], second: tuple[Array, Array]) -> Side:
        def line(alpha: Array) -> Line:
            slopes = between(first[1], second[1], alpha), between(first[0], second[0], alpha)
            return Line(slopes, -between(first[0] * first[1], second[0] * second[1], alpha))

        return Side(line, jnp.full_like(x.lower, 0.5))

    corners = jnp.stack([a * b for a in x for b in y])
    return Relaxation(
        Interval(corners.min(axis=0), corners.max(axis=0)),
        lower=side((x.lower, y.lower), (x.upper, y.upper)),
        upper=side((x.lower, y.upper), (x.upper, y.lower)),
        size=4 * x.magnitude * y.magnitude,
    )


def product_error(errors: list[Array], x: Interval, y: Interval, *_: Interval) -> Array:
    """|x' y' - x y| <= |x' - x| |y'| + |x| |y' - y|."""
    return errors[0] * (y.magnitude + errors[1]) + x.magnitude * errors[1]


RULES = {
    lax.tanh_p: Nonlinear(plain(lax.tanh), _TANH.relax, lipschitz(1), CLOSE),
    lax.logistic_p: Nonlinear(plain(lax.logistic), _LOGISTIC.relax, lipschitz(1), CLOSE),
    lax.erf_p: Nonlinear(plain(lax.erf), _ERF.relax, lipschitz(2 / math.sqrt(math.pi)), CLOSE),
    lax.exp_p: Nonlinear(plain(lax.exp), relax_exp, exp_error, as_an_exponential),
    lax.square_p: Nonlinear(plain(lax.square), _relax_square, _square_error, within(relative=4)),
    product_p: Nonlinear(
        plain(operator.mul), relax_product, product_error, within(relative=4), objection=None
    ),
}
