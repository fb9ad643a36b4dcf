"""Functions that bend both ways: sin, cos, atan, ELU, Mish and hard-swish.

The highest line of slope s below f has the offset min f(x) - s x. That minimum is at an end of the
interval or in a piece on which f is convex, so a list of those pieces gives a sound offset for any
slope. The slopes are then those of f's convex envelope, which are the best there are.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics.elementary import epsilon, smallest, with_value
from pacjax.verify._ops.rule import (
    APPROXIMATED,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    between,
    lipschitz,
    own_primitive,
    plain,
    within,
)

elu_p, mish_p, hard_swish_p = map(own_primitive, ("elu", "mish", "hard_swish"))

# How far along the interval the envelope is touched, at alphas of 0, 1/2 and 1.
_ANCHORS = (0.1, 0.5, 0.9)
_EXCHANGES = 4


class Piece(NamedTuple):
    """From `start` to `end` the function bends one way. `touch(s)` is about where its slope is s.

    A corner is a piece of no length.
    """

    start: float
    end: float
    touch: Callable[[Array], Array] = jnp.zeros_like


class Curve(NamedTuple):
    """`convex` must cover all but the concave and straight parts, and `concave` likewise.

    At a corner that ends a longer piece, `slope` is that piece's. It never exceeds `steepest`.
    """

    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    steepest: float
    convex: Sequence[Piece]
    concave: Sequence[Piece]

    def _support(self, x: Interval, slope: Array, sign: int) -> tuple[Array, Array]:
        """A lower bound on g = sign (f(x) - slope x) over the interval, and about where it is.

        On a piece [a, b] where g is convex, it is above its tangent at any t, and so above
        g(t) + min(g'(t) (a - t), g'(t) (b - t)). A rough t only loosens that.
        """
        lowest, place = sign * (self.value(x.lower) - slope * x.lower), x.lower
        candidates = [(sign * (self.value(x.upper) - slope * x.upper), x.upper)]
        for start, end, touch in self.convex if sign > 0 else self.concave:
            a, b = _clip(start, *x), _clip(end, *x)
            t = _clip(touch(lax.stop_gradient(slope)), a, b)
            tilt, height = sign * (self.slope(t) - slope), sign * (self.value(t) - slope * t)
            # At a minimum, the gradient is that of g with the place held.
            bound = height + jnp.minimum(tilt * (a - t), tilt * (b - t))
            candidates.append((with_value(height, bound), t))
        for height, at in candidates:
            place, lowest = jnp.where(height < lowest, at, place), jnp.minimum(height, lowest)
        return lowest, place

    def _chord(self, left: Array, right: Array) -> Array:
        wide = right - left > epsilon(left) ** (1 / 3)
        quotient = (self.value(right) - self.value(left)) / jnp.where(wide, right - left, 1)
        found = jnp.where(wide, quotient, self.slope(left / 2 + right / 2))
        return jnp.where(abs(found) > self.steepest, jnp.sign(found) * self.steepest, found)

    def _envelope_lines(self, x: Interval, sign: int) -> tuple[Array, Array]:
        """Slopes and offsets by anchor: of the lower side if `sign` is 1, and of the upper if -1.

        At an anchor, the envelope is either the function or a bridge between two points of it. The
        bridge starts as the chord, and the point that is furthest beyond it replaces the end on its
        own side of the anchor.
        """
        anchors = jnp.stack([between(*x, share) for share in _ANCHORS])
        x = Interval(*(jnp.broadcast_to(end, anchors.shape) for end in x))
        held, held_anchors = lax.stop_gradient((x, anchors))

        def exchange(_: Array, bridge: tuple[Array, Array]) -> tuple[Array, Array]:
            place = self._support(held, self._chord(*bridge), sign)[1]
            before = place < held_anchors
            return jnp.where(before, place, bridge[0]), jnp.where(before, bridge[1], place)

        feet = lax.fori_loop(0, _EXCHANGES, exchange, (held.lower, held.upper))
        bridge = [jnp.where(foot == end, end, foot) for foot, end in zip(feet, x, strict=True)]
        slopes = jnp.stack([self.slope(anchors), self._chord(*bridge)])
        both = Interval(*(jnp.broadcast_to(end, slopes.shape) for end in x))
        offsets = self._support(both, slopes, sign)[0]
        bridged = offsets[1] - offsets[0] > sign * (slopes[0] - slopes[1]) * anchors
        return jnp.where(bridged, slopes[1], slopes[0]), sign * jnp.where(
            bridged, offsets[1], offsets[0]
        )

    def relax(self, x: Interval) -> Relaxation:
        ends = _both_sides(lambda sign: sign * self._support(x, 0 * x.lower, sign)[0])
        slopes, offsets = _both_sides(functools.partial(self._envelope_lines, x))
        lower, upper = map(_mixtures, slopes, offsets)
        return Relaxation(Interval(*ends), lower, upper, size=2 + 4 * self.steepest * x.magnitude)


def _both_sides(function: Callable[[int], Any]) -> Any:
    """function(1) and function(-1), stacked.

    XLA would copy these long formulas into every kernel that reads them, but not out of a loop.
    """
    branches = [functools.partial(function, sign) for sign in (1, -1)]
    return lax.map(lambda i: lax.switch(i, branches), jnp.arange(2))


def _mixtures(slopes: Array, offsets: Array) -> Side:
    """Any mixture of valid lines is valid. These run from the first of three to the last."""

    def line(alpha: Array) -> Line:
        def mix(three: Array) -> Array:
            outer = jnp.where(alpha < 0.5, three[0], three[2])
            return between(three[1], outer, jnp.where(alpha < 0.5, 1 - 2 * alpha, 2 * alpha - 1))

        return Line((mix(slopes),), mix(offsets))

    return Side(line, jnp.full_like(slopes[0], 0.5))


def _clip(x: Array | float, lower: Array, upper: Array) -> Array:
    """`jnp.clip`, which at a tie would halve the gradient."""
    return jnp.where(x <= lower, lower, jnp.where(x >= upper, upper, x))


def _half_wave(half_turns: int) -> Piece:
    """The sine between two of its zeros."""
    start, parity = half_turns * math.pi, 1 - 2 * (half_turns % 2)
    return Piece(start, start + math.pi, lambda s: start + jnp.arccos((parity * s).clip(-1, 1)))


_SINE = Curve(lax.sin, lax.cos, 1, [*map(_half_wave, (-1, 1))], [*map(_half_wave, (0, 2))])


def _relax_wave(x: Interval, phase: Array) -> Relaxation:
    """Of sin(phase + x - lower), for a phase within π of 0. Over a whole turn, the lines are flat.

    The phase comes from the sine and cosine of the lower end, so it is accurate however large that
    is, where a remainder after division by a rounded 2π would not be.
    """
    width = x.upper - x.lower
    found = _SINE.relax(Interval(phase, phase + jnp.minimum(width, 2 * math.pi)))

    def shift(side: Side, level: float) -> Side:
        def line(alpha: Array) -> Line:
            (slope,), offset, _ = side.line(alpha)
            return Line((slope,), offset + slope * (phase - x.lower))

        return Side(line, side.start).flattened(width > 2 * math.pi, level)

    size = found.size + 2 * x.magnitude
    return Relaxation(found.range, shift(found.lower, -1), shift(found.upper, 1), size)


def _relax_sin(x: Interval) -> Relaxation:
    return _relax_wave(x, lax.atan2(lax.sin(x.lower), lax.cos(x.lower)))


def _relax_cos(x: Interval) -> Relaxation:
    return _relax_wave(x, lax.atan2(lax.cos(x.lower), -lax.sin(x.lower)))


def _atan_touch(slope: Array) -> Array:
    return jnp.sqrt(1 / slope.clip(smallest(slope), 1) - 1)


_ATAN = Curve(
    lax.atan,
    lambda x: 1 / (1 + x * x),
    1,
    [Piece(-math.inf, 0, lambda slope: -_atan_touch(slope))],
    [Piece(0, math.inf, _atan_touch)],
)


def _elu(alpha: float) -> Curve:
    """For alpha > 0. Above 1, as in SELU, the corner at 0 is concave."""
    return Curve(
        functools.partial(jax.nn.elu, alpha=alpha),
        lambda x: jnp.where(x > 0, 1, alpha * lax.exp(jnp.where(x > 0, 0, x))),
        max(alpha, 1),
        [Piece(-math.inf, 0, lambda slope: jnp.log(jnp.maximum(slope / alpha, 0)))],
        [Piece(0, 0)],
    )


def _mish_slope(x: Array) -> Array:
    gate = lax.tanh(jax.nn.softplus(x))
    # This is 1 - gate², which would cancel.
    rest = (2 * lax.logistic(-x) / (1 + lax.logistic(-x) ** 2)) ** 2
    return gate + x * rest * lax.logistic(x)


def _mish_piece(start: float, end: float) -> Piece:
    """Its slope has no inverse in closed form, so that is read from a table."""
    x = np.linspace(max(start, -20), min(end, 12), 1024)
    gate = np.tanh(np.logaddexp(x, 0))
    slopes = gate + x * (1 - gate**2) / (1 + np.exp(-x))
    table = np.stack([slopes, x])[:, slopes.argsort()]
    return Piece(start, end, lambda slope: jnp.interp(slope, *table.astype(slope.dtype)))


_MISH_BENDS = (-2.256376396360793, 1.4905711794854284)  # the zeros of its second derivative
_MISH = Curve(
    jax.nn.mish,
    _mish_slope,
    1.09,
    [_mish_piece(*_MISH_BENDS)],
    [_mish_piece(-math.inf, _MISH_BENDS[0]), _mish_piece(_MISH_BENDS[1], math.inf)],
)
_HARD_SWISH = Curve(
    jax.nn.hard_swish,
    lambda x: jnp.where(abs(x) <= 3, x / 3 + 0.5, x > 0),
    1.5,
    [Piece(-3, 3, lambda slope: 3 * slope - 1.5)],
    [Piece(-3, -3), Piece(3, 3)],
)

# A wave's argument is reduced, and a gate's error is multiplied by x.
_RUN_ERROR = within(absolute=APPROXIMATED, argument=APPROXIMATED)

RULES = {
    lax.sin_p: Nonlinear(plain(lax.sin), _relax_sin, lipschitz(1), _RUN_ERROR),
    lax.cos_p: Nonlinear(plain(lax.cos), _relax_cos, lipschitz(1), _RUN_ERROR),
    elu_p: Nonlinear(
        jax.nn.elu,
        lambda x, alpha: _elu(alpha).relax(x),
        lambda errors, _, alpha: max(alpha, 1) * errors[0],
        lambda run, y, _, alpha: run.unit * APPROXIMATED * (alpha + y.magnitude),
        static=("alpha",),
    ),
    **{
        primitive: Nonlinear(plain(curve.value), curve.relax, lipschitz(curve.steepest), _RUN_ERROR)
        for primitive, curve in ((lax.atan_p, _ATAN), (mish_p, _MISH), (hard_swish_p, _HARD_SWISH))
    },
}
