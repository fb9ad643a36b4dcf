"""Softmax, log-softmax and log-sum-exp: as a model's last step, or along rows inside it.

Inside a model, a softmax is read as L = logsumexp(z), q = z - L and p = exp(q). Both L and exp are
convex, so each has a tangent below and chords above. None of p, q and L - z changes if one number
is taken from a whole row. So the rules also read `frames`, a stack of copies of z that each have
such a number taken away: 0, the row's mean, or one of its logits. Back-substitution bounds those
differences more tightly than z's own intervals would, and each rule uses the best frame.

A run's error in each exponential is the same as an error in its logit, so `exponent` puts it there.
What is left is one factor, of `sum_error`, that is common to the row.

References:
    Wei, Wu, Wu, Chen, Barrett and Farchi (2023), Convex Bounds on the Softmax Function with
    Applications to Robustness Verification, for the log-sum-exp form.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive

from pacjax._numerics.elementary import epsilon, negligible
from pacjax.verify._ops.rule import (
    APPROXIMATED,
    EXACT,
    Affine,
    Format,
    Head,
    Interval,
    Line,
    Nonlinear,
    Relaxation,
    Rule,
    Side,
    lipschitz,
    own_primitive,
    plain,
    row_sums,
)
from pacjax.verify._ops.smooth import exp_error, relax_exp

softmax_p, log_softmax_p = Primitive("softmax"), Primitive("log_softmax")
logsumexp_p = own_primitive("logsumexp", reduces=True)
probability_p, log_probability_p = own_primitive("probability"), own_primitive("log_probability")
weighted_mean_p, limited_p = own_primitive("weighted_mean"), own_primitive("limited")
exponent_p = own_primitive("exponent")


def _exponent_error(run: Format, z: Interval, *, shifted: bool, axis: int | None) -> Array:
    """Of exp(z - max z), as an error in z. If it is not `shifted` so, it must stay in range."""
    peak = Interval(*(end.max(axis=axis, keepdims=True) for end in z))
    fails = (peak.lower < -20) | (peak.upper > math.log(run.largest) - 20)
    error = run.unit * (APPROXIMATED + 8 + 4 * (z.magnitude + peak.magnitude))
    return error if shifted else jnp.where(fails, jnp.nan, error)


def sum_error(run: Format, count: int) -> float:
    """The relative error of a sum of so many exponentials, with that of taking its logarithm."""
    return run.gamma(count + APPROXIMATED * (2 + math.log(count)))


def _log_bounds(differences: Array, run: Format | None) -> Interval:
    """From log p_i = -log Σ_j exp(z_j - z_i), which rises with each z_i - z_j."""
    lower, upper = (-jax.nn.logsumexp(z, axis=1) for z in (-differences, differences.T))
    own = 4 * (lower.size + 32) * epsilon(lower) if run else 0
    slack = 2 * sum_error(run, lower.size) if run else 0
    lower, upper = lower - own * (1 - lower), jnp.minimum(upper + own * (1 - upper), 0)
    return Interval(lower - slack, upper + slack)


def _bounds(differences: Array, run: Format | None) -> Interval:
    lower, upper = map(jnp.exp, _log_bounds(differences, run))
    underflow = max(negligible(lower), 2**32 * run.tiny) if run else 0
    return Interval(jnp.maximum(lower - underflow, 0), upper + underflow)


def _logsumexp(x: Array) -> Array:
    return jax.nn.logsumexp(x, axis=-1, keepdims=True)


def _is_top(x: Array) -> Array:
    """True at one greatest element of each row."""
    places = jnp.broadcast_to(jnp.arange(x.shape[-1]), x.shape)
    return places == x.argmax(axis=-1, keepdims=True)


def _chords(x: Interval) -> tuple[Array, Array]:
    """Slopes s that sum to 1, and b with logsumexp(x) <= s · x + b over the box.

    For any t, log Σ exp(x) <= t - 1 + Σ exp(x - t). Each term less s x is convex, and so is
    greatest at an end. With s the slopes of the chords of exp(x - t), t is what makes them sum to
    1.
    """
    width = x.upper - x.lower
    wide = width > 1e-2
    safe = jnp.where(wide, width, 1)
    log_chords = x.upper + jnp.where(wide, jnp.log(-jnp.expm1(-safe) / safe), -width / 2)
    slopes, t = jax.nn.softmax(log_chords), _logsumexp(log_chords)
    tops = jnp.maximum(*(jnp.exp(end - t) - slopes * (end - t) for end in x))
    return slopes, row_sums(tops) - 1


def _relax_logsumexp(_: Interval, frames: Interval) -> Relaxation:
    """Lines whose slopes sum to 1 hold in every frame if they hold in one.

    Below is s · z - Σ s log s, which is Gibbs's inequality. Above is the lowest at the middle of
    the frames' chords. One more frame is z less its leading logit, in which a sharp softmax is
    nearly linear.
    """
    z = Interval(frames.lower[0], frames.upper[0])
    # In the frame of a masked logit, the others are so large that rounding hides their differences.
    slack = 4 * epsilon(z.lower) * frames.magnitude
    frames = Interval(frames.lower - slack, frames.upper + slack)
    top = jnp.broadcast_to(_is_top(z.middle), frames.lower.shape)
    low, high = (row_sums(jnp.where(top, end, 0)) for end in frames)
    led = Interval((frames.lower - high).max(axis=0), (frames.upper - low).min(axis=0))
    led = led.replaced(top[0], 0, 0)
    boxes = Interval(*(jnp.concatenate([a, b[None]]) for a, b in zip(frames, led, strict=True)))

    slopes, offsets = _chords(boxes)
    best = (row_sums(slopes * led.middle[None]) + offsets).argmin(axis=0, keepdims=True)
    slope, offset = (jnp.take_along_axis(part, best, axis=0)[0] for part in (slopes, offsets))
    logs = jax.nn.log_softmax(led.middle)
    probabilities = jnp.exp(logs)
    below, above = Line((probabilities,), -row_sums(probabilities * logs)), Line((slope,), offset)

    found = Interval(*map(_logsumexp, z))
    # A masked logit is huge, but has no weight in any term. exp(upper - t) <= s (1 + width).
    reach = 1 + boxes.magnitude.max(axis=0)
    width = 2 * jnp.take_along_axis(boxes.half_width, best, axis=0)[0]
    weights = probabilities + slope * (1 + width)
    size = 4 * (found.magnitude + row_sums(weights * reach) + abs(offset))
    return Relaxation(found, Side(lambda _: below), Side(lambda _: above), size)


def _log_probabilities(own: Array, others: Array) -> Array:
    """own_i - log(exp(own_i) + Σ_{j≠i} exp(others_j)), without forming every pair."""
    if own.shape[-1] == 1:
        return 0 * own
    top, peak = _is_top(others), others.max(axis=-1, keepdims=True)
    terms = jnp.exp(others - peak)
    # Taking any term but the greatest from the sum leaves at least half of it, so cannot cancel.
    rest = peak + jnp.log(jnp.where(top, 1, row_sums(terms) - terms))
    rest = jnp.where(top, _logsumexp(jnp.where(top, -jnp.inf, others)), rest)
    return -jax.nn.softplus(rest - own)


def _log_range(q: Interval, frames: Interval) -> Interval:
    """The interval of q = log p, within each frame's exact range moved outward by its rounding."""
    lower, upper = _log_probabilities(*frames), _log_probabilities(frames.upper, frames.lower)
    peaks = Interval(*(end.max(axis=-1, keepdims=True) for end in frames))
    slack = 4 * (lower.shape[-1] + 8) * epsilon(lower) * (1 + frames.magnitude + peaks.magnitude)
    return q.meet(Interval((lower - slack).max(axis=0), (upper + slack).min(axis=0, initial=0)))


def _identity(found: Interval, size: Array) -> Relaxation:
    """Of a step that returns its first operand, and only knows a better range for it."""
    side = Side(lambda _: Line((jnp.ones_like(size),), jnp.zeros_like(size)))
    return Relaxation(found, side, side, size)


def _relax_log_probability(q: Interval, frames: Interval) -> Relaxation:
    found = _log_range(q, frames)
    return _identity(found, found.magnitude)


def _relax_probability(q: Interval, frames: Interval) -> Relaxation:
    found = relax_exp(_log_range(q, frames))
    # Midway between the slopes of the two sides, which are what multiply a row.
    weights = found.lower.line(found.lower.start).slopes[0] + found.upper.line(None).slopes[0]
    return found._replace(probabilities=weights / (row_sums(weights) + negligible(weights)))


def _probability_error(errors: list[Array], q: Interval, _: Interval) -> Array:
    return exp_error(errors, Interval(q.lower, jnp.minimum(q.upper, 0)))


def _highest_mean(p: Interval, values: Array) -> Array:
    """As Σ p = 1, Σ p v = c + Σ p (v - c) for any c. The best c is found by bisection.

    It is the value above which the weights can all be at their most, and the rest at their least.
    """
    held, fixed = jax.lax.stop_gradient((p, values))

    def halve(_: Array, ends: Interval) -> Interval:
        heavy = row_sums(jnp.where(fixed > ends.middle, held.upper, held.lower)) > 1
        return Interval(
            jnp.where(heavy, ends.middle, ends.lower), jnp.where(heavy, ends.upper, ends.middle)
        )

    start = Interval(fixed.min(axis=-1, keepdims=True), fixed.max(axis=-1, keepdims=True))
    limit = jax.lax.fori_loop(0, 12, halve, start).upper
    c = jnp.where(fixed <= limit, values, -jnp.inf).max(axis=-1, keepdims=True)
    found = c + row_sums(jnp.where(values > c, p.upper, p.lower) * (values - c))
    return jnp.minimum(found[..., 0], values.max(axis=-1))


def _relax_weighted_mean(y: Interval, p: Interval, v: Interval) -> Relaxation:
    """Of y = Σ p v along the last axis of p and v, for the weights p of a softmax."""
    lower, upper, *values = jnp.broadcast_arrays(*p, *v)
    p, v = Interval(lower, upper), Interval(*values)
    found = Interval(-_highest_mean(p, -v.lower), _highest_mean(p, v.upper))
    return _identity(y.meet(found), 4 * v.magnitude.max(axis=-1) * (1 + p.upper.sum(axis=-1)))


def _relax_limited(x: Interval, *, limit: float) -> Relaxation:
    """The identity up to a limit, for a rewrite that only holds there."""
    return _identity(x, x.magnitude)._replace(undefined=x.magnitude > limit)


def _logarithm_error(run: Format, y: Interval, z: Interval, _: Interval) -> Array:
    return sum_error(run, z.lower.shape[-1]) + 4 * run.unit * y.magnitude


def _quotient_error(run: Format, p: Interval, *_: Interval) -> Array:
    return sum_error(run, p.lower.shape[-1]) * p.upper


def _mean_error(run: Format, _: Interval, __: Interval, p: Interval, v: Interval) -> Array:
    """The weights may not sum to 1, and their products with the values are summed."""
    return 4 * sum_error(run, p.lower.shape[-1]) * v.magnitude.max(axis=-1)


def _by_rows(*parts: Callable[..., Any], **options: Any) -> Nonlinear:
    apply, relax, error, run_error = parts
    return Nonlinear(apply, relax, error, run_error, objection=None, elementwise=False, **options)


RULES: dict[Primitive, Rule] = {
    logsumexp_p: _by_rows(
        lambda z, _: _logsumexp(z),
        _relax_logsumexp,
        lambda errors, *_: errors[0].max(axis=-1, keepdims=True),
        _logarithm_error,
        joint=True,
        loose=True,
    ),
    probability_p: _by_rows(
        lambda q, _: jnp.exp(q), _relax_probability, _probability_error, _quotient_error
    ),
    log_probability_p: _by_rows(
        lambda q, _: q, _relax_log_probability, lipschitz(1), _logarithm_error
    ),
    weighted_mean_p: _by_rows(
        lambda y, *_: y, _relax_weighted_mean, lipschitz(1), _mean_error, joint=True, loose=True
    ),
    limited_p: Nonlinear(
        lambda x, limit: x,
        _relax_limited,
        lipschitz(1),
        EXACT,
        static=("limit",),
        partial=lambda limit: True,
        joint=True,
        loose=True,
    ),
    exponent_p: Affine(plain(lambda z: z), pointwise=True, run_error=_exponent_error),
    softmax_p: Head(lambda x: jax.nn.softmax(x, axis=None), _bounds),
    log_softmax_p: Head(lambda x: jax.nn.log_softmax(x, axis=None), _log_bounds),
}
