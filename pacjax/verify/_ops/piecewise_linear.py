"""Piecewise-linear activations: ReLU and its relatives, which are two straight pieces."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive

from pacjax._numerics.elementary import negligible
from pacjax.verify._ops.rule import (
    EXACT,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    lipschitz,
    plain,
    within,
)

leaky_relu_p = Primitive("leaky_relu")


def relax_max(x: Interval, floor: Array) -> Relaxation:
    """CROWN's relaxation of max(x, k), with k the floor. For an unstable neuron, l < k < u,

        k + alpha (x - k)  <=  max(x, k)  <=  k + (x - l) (u - k) / (u - l).

    alpha starts as the slope of the piece that covers more of [l, u] (Zhang et al. 2018).
    """
    active, inactive = x.lower >= floor, x.upper <= floor
    stable = active | inactive
    kink = jnp.where(active, 0, floor)  # an active floor may be -inf
    width = jnp.where(stable, 1, x.upper - x.lower)
    # A width that overflowed would flatten the chord, and cut off the top of the function.
    width, rise = jnp.where(width < jnp.inf, width, jnp.nan), x.upper - kink
    # So narrow an interval is all rounding, and the quotient's derivative would overflow there.
    tiny = width < 100 * negligible(width)
    chord = jnp.where(tiny, lax.stop_gradient(rise / width), rise / jnp.where(tiny, 1, width))
    chord = jnp.where(stable, active, chord)

    def below(alpha: Array) -> Line:
        slope = jnp.where(stable, active, alpha)
        return Line((slope,), kink - slope * kink)

    above = Line((chord,), jnp.where(stable, kink, kink - chord * x.lower))
    return Relaxation(
        Interval(jnp.maximum(x.lower, floor), jnp.maximum(x.upper, floor)),
        Side(below, (chord > 0.5).astype(chord.dtype)),
        Side(lambda _: above),
        size=2 * (jnp.where(inactive & ~active, 0, x.magnitude) + abs(kink)),
        stable=stable,
        inactive=inactive & ~active,
        kink=floor,
        pieces=(0, 1),
    )


def _relax_min(x: Interval, ceiling: Array) -> Relaxation:
    turned = relax_max(x.negated(), -ceiling)
    return turned._replace(
        range=turned.range.negated(),
        lower=turned.upper.mirrored(),
        upper=turned.lower.mirrored(),
        kink=ceiling,
        pieces=(1, 0),
    )


def _leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x >= 0, x, slope * x)


def _relax_leaky_relu(x: Interval, slope: Array) -> Relaxation:
    """It is slope x + (1 - slope) max(x, 0), which is concave if the slope exceeds 1."""
    relu = relax_max(x, jnp.zeros_like(slope))

    def side(tunable: Array) -> Side:
        def line(alpha: Array) -> Line:
            choices = relu.lower.line(alpha), relu.upper.line(None)
            (share,), offset, _ = jax.tree.map(lambda a, b: jnp.where(tunable, a, b), *choices)
            return Line((share + (1 - share) * slope,), (1 - slope) * offset)

        return Side(line, relu.lower.start)

    corners = jnp.stack([_leaky_relu(at, slope) for at in (*x, jnp.clip(0, *x))])
    return Relaxation(
        Interval(corners.min(axis=0), corners.max(axis=0)),
        lower=side(slope <= 1),
        upper=side(slope > 1),
        size=2 * (1 + abs(slope)) * x.magnitude,
        stable=relu.stable,
        kink=relu.kink,
        pieces=(slope, 1),
    )


def _leaky_relu_error(errors: list[Array], _: Interval, slope: Array) -> Array:
    return errors[0] * abs(slope).max(initial=1)


def _relax_abs(x: Interval) -> Relaxation:
    return _relax_leaky_relu(x, -jnp.ones_like(x.lower))


RULES = {
    lax.max_p: Nonlinear(plain(jnp.maximum), relax_max, lipschitz(1), EXACT),
    lax.min_p: Nonlinear(plain(jnp.minimum), _relax_min, lipschitz(1), EXACT),
    lax.abs_p: Nonlinear(plain(jnp.abs), _relax_abs, lipschitz(1), EXACT),
    leaky_relu_p: Nonlinear(_leaky_relu, _relax_leaky_relu, _leaky_relu_error, within(relative=4)),
}
