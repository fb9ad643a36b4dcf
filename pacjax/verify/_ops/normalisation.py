"""Norms of rows, and rows divided by their norms: layer, RMS, group and instance normalisation.

A row's norm is s = sqrt(weight Σ x² + offset). A normalised row is read as three steps: s, then
1/s, then the product x (1/s). Back-substitution so adds up what a row's results owe to s before it
relaxes s, and the last step knows the range of the whole function.

If the rows are centred, their mean is one more operand. Only the error of a run depends on it.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import epsilon, negligible
from pacjax.verify._ops.rule import (
    APPROXIMATED,
    Format,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Side,
    own_primitive,
    row_sums,
)
from pacjax.verify._ops.smooth import product_error, relax_product

norm_p, normalised_p = own_primitive("norm", reduces=True), own_primitive("normalised")


def _norm(x: Array, *_: Array, weight: float, offset: float) -> Array:
    squares = weight * row_sums(x * x) + offset
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _nearest_zero(x: Interval) -> Array:
    return jnp.maximum(jnp.maximum(x.lower, -x.upper), 0)


def _relax_norm(x: Interval, *_: Interval, weight: float, offset: float) -> Relaxation:
    """A norm is convex. Below, by Cauchy and Schwarz, s(x) >= (weight m · x + offset) / s(m).

    Above, each square is under its chord, and sqrt(v) <= (v / t + t) / 2 for any t > 0. Both have m
    at the middle of the box, and t is the root of what the chords give there.
    """
    lowest, highest = (
        _norm(at, weight=weight, offset=offset) for at in (_nearest_zero(x), x.magnitude)
    )
    # Adding this to a norm keeps its side valid, and covers squares that underflow.
    tiny = negligible(lowest) * math.sqrt(1 + weight * x.lower.shape[-1])
    at_middle = _norm(x.middle, weight=weight, offset=offset) + tiny
    below = Line((weight * x.middle / at_middle,), offset / at_middle)
    t = jnp.sqrt(weight * row_sums(x.lower**2 + x.upper**2) / 2 + offset + tiny**2)
    constant = offset - weight * row_sums(x.lower * x.upper)
    above = Line((weight * x.middle / t,), (constant / t + t) / 2 + tiny)
    return Relaxation(
        Interval(lowest, highest + tiny),
        Side(lambda _: below),
        Side(lambda _: above),
        size=4 * (highest + tiny),
    )


def _norm_error(
    errors: list[Array], x: Interval, *_: Interval, weight: float, offset: float
) -> Array:
    """By the triangle inequality. Squares may underflow in a run, or overflow."""
    tiny = negligible(errors[0]) * math.sqrt(1 + weight * x.lower.shape[-1])
    overflow = 0 * row_sums((x.magnitude + errors[0]) ** 2)
    return _norm(errors[0], weight=weight, offset=0) + tiny + overflow


def _relax_normalised(
    x: Interval, inverse: Interval, *_: Interval, weight: float, offset: float, centred: bool
) -> Relaxation:
    """Of x / s, as a product with `inverse` = 1 / s, within the range of the whole function.

    x_i / s rises with x_i, and shrinks as the other squares grow, which gives its range over a box.
    If the row of n is `centred`, the others sum to -x_i, so their squares sum to at least
    x_i² / (n - 1). Where a constant is closer than McCormick's line at the middle, it is the line.
    """
    count = x.lower.shape[-1]
    inverse = Interval(*(jnp.broadcast_to(end, x.lower.shape) for end in inverse))

    def others(squares: Array, outward: int) -> Array:
        """The difference may cancel, so it is moved by the rounding of the sum."""
        total = row_sums(squares) * (1 + outward * (count + 4) * epsilon(squares))
        return jnp.maximum(total - squares, 0)

    least, most = others(_nearest_zero(x) ** 2, -1), others(x.magnitude**2, 1)

    def highest(end: Array) -> Array:
        fewest = jnp.maximum(least, end**2 / max(count - 1, 1)) if centred else least
        squares = weight * (end**2 + jnp.where(end > 0, fewest, most)) + offset
        usable = (squares > negligible(end) ** 2) & (squares < jnp.inf)
        return jnp.where(usable, end / jnp.sqrt(jnp.where(usable, squares, 1)), weight**-0.5)

    product = relax_product(x, inverse)
    found = product.range.meet(Interval(-highest(-x.lower), highest(x.upper)))
    middle, gap = x.middle * inverse.middle, x.half_width * inverse.half_width
    gap += 8 * epsilon(gap) * abs(middle)  # so that rounding does not choose
    flat_below, flat_above = found.lower > middle - gap, found.upper < middle + gap
    return Relaxation(
        found,
        product.lower.flattened(flat_below, found.lower),
        product.upper.flattened(flat_above, found.upper),
        size=jnp.where(flat_below & flat_above, 4 * found.magnitude, product.size),
    )


def _square_error(
    run: Format, x: Interval, mean: tuple[Interval, ...], weight: float
) -> tuple[float, Array, Array]:
    """A run's s² is within g s² + a + b of the true one: g, then a and b.

    a is for a variance that is computed in one pass, as E x² - (E x)². b is for squares that
    underflow, and is NaN if they may overflow.
    """
    count, level = x.lower.shape[-1], mean[0].magnitude if mean else 0 * row_sums(x.lower)
    gamma, total = 4 * run.gamma(count + APPROXIMATED), row_sums((x.magnitude + level) ** 2)
    floor = jnp.where(total * max(weight, 1) < run.largest / 2, 4 * run.tiny, jnp.nan)
    return gamma, 4 * run.gamma(count + 3) * weight * count * level**2, floor * (1 + weight * count)


def _norm_run_error(
    run: Format, s: Interval, x: Interval, *mean: Interval, weight: float, offset: float
) -> Array:
    """|sqrt(v + e) - sqrt(v)| is at most sqrt(e), and e / sqrt(v). No variance may be below 0."""
    gamma, cancelled, floor = _square_error(run, x, mean, weight)
    error = jnp.where(4 * cancelled > s.lower**2, jnp.nan, cancelled + floor)
    return gamma * s.upper + jnp.minimum(jnp.sqrt(error), error / jnp.maximum(s.lower, 0))


def _normalised_run_error(
    run: Format, y: Interval, x: Interval, inverse: Interval, *mean: Interval, **params: Any
) -> Array:
    """1 / s has at most the relative error of s², up to a half. The mean's error is scaled too."""
    gamma, cancelled, floor = _square_error(run, x, mean, params["weight"])
    relative = gamma + (cancelled + floor) * inverse.upper**2
    error = jnp.where(relative > 0.5, jnp.nan, relative) * y.magnitude
    spread = (params["weight"] * x.lower.shape[-1]) ** -0.5
    return error + gamma * (mean[0].magnitude * inverse.upper + spread) if mean else error


RULES = {
    norm_p: Nonlinear(
        _norm,
        _relax_norm,
        _norm_error,
        _norm_run_error,
        objection=None,
        elementwise=False,
        static=("weight", "offset"),
        joint=True,
    ),
    normalised_p: Nonlinear(
        lambda x, inverse, *_, **__: x * inverse,
        _relax_normalised,
        product_error,
        _normalised_run_error,
        objection=None,
        elementwise=False,
        joint=True,
    ),
}
