"""Relaxations of ReLU and its relatives, which are two straight pieces."""

import jax
import jax.numpy as jnp
from jax import Array

from pacjax.verify._planes import Interval, Plane, Relaxation, Side


def relax_max(x: Interval, floor: Array) -> Relaxation:
    """The chord above; below, a line through the kink, at first the piece that covers more."""
    active, inactive = x.lower >= floor, x.upper <= floor
    stable = active | inactive
    kink = jnp.where(active, 0, floor)  # an active floor may be -inf
    width = jnp.where(stable, 1, x.upper - x.lower)
    # A width that overflowed would flatten the chord, and cut off the top of the function.
    chord = jnp.where(stable, active, (x.upper - kink) / jnp.where(width < jnp.inf, width, jnp.nan))

    def below(alpha: Array) -> Plane:
        slope = jnp.where(stable, active, alpha)
        return Plane((slope,), kink - slope * kink)

    above = Plane((chord,), jnp.where(stable, kink, kink - chord * x.lower))
    limits = Interval(jnp.maximum(x.lower, floor), jnp.maximum(x.upper, floor))
    return Relaxation(
        limits,
        Side(below, (chord > 0.5).astype(chord.dtype)),
        Side(lambda _: above),
        size=2 * (x.magnitude + abs(kink)),
        linear=stable,
        flat=inactive & ~active,
    )


def relax_min(x: Interval, ceiling: Array) -> Relaxation:
    turned = relax_max(x.negated(), -ceiling)
    return turned._replace(
        range=turned.range.negated(), below=turned.above.mirrored(), above=turned.below.mirrored()
    )


def leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x >= 0, x, slope * x)


def relax_leaky_relu(x: Interval, slope: Array) -> Relaxation:
    """It is slope x + (1 - slope) max(x, 0), which is concave if the slope exceeds 1."""
    relu = relax_max(x, jnp.zeros_like(slope))

    def side(tunable: Array) -> Side:
        def plane(alpha: Array) -> Plane:
            choices = relu.below.plane(alpha), relu.above.plane(None)
            (share,), offset, _ = jax.tree.map(lambda a, b: jnp.where(tunable, a, b), *choices)
            return Plane((share + (1 - share) * slope,), (1 - slope) * offset)

        return Side(plane, relu.below.start)

    corners = jnp.stack([leaky_relu(at, slope) for at in (*x, jnp.clip(0, *x))])
    return Relaxation(
        Interval(corners.min(axis=0), corners.max(axis=0)),
        below=side(slope <= 1),
        above=side(slope > 1),
        size=2 * (1 + abs(slope)) * x.magnitude,
        linear=relu.linear,
    )


def relax_abs(x: Interval) -> Relaxation:
    return relax_leaky_relu(x, -jnp.ones_like(x.lower))
