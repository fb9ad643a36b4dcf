"""Max pooling: a maximum over windows or axes.

A table of windows has the shape of the result, and a last axis that lists the flat indices of the
elements that each result reads. Padding is -1: it is not an element, and never the maximum.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from pacjax.verify._ops.piecewise_linear import relax_max
from pacjax.verify._ops.rule import EXACT, Interval, Line, Nonlinear, Relaxation, Side


def axis_windows(shape: tuple[int, ...], *, axes: Sequence[int], **_: Any) -> np.ndarray:
    indices = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axes, range(-len(axes), 0))
    return indices.reshape(*indices.shape[: len(shape) - len(axes)], -1)


def _sliding_windows(
    shape: tuple[int, ...],
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> np.ndarray:
    rank = len(shape)
    indices, inside = np.zeros((1,) * 2 * rank, int), np.ones((1,) * 2 * rank, bool)
    for axis, length in enumerate(shape):
        before, after = padding[axis]
        reach = np.arange(window_dimensions[axis]) * window_dilation[axis]
        extent = (length - 1) * base_dilation[axis] + 1
        starts = np.arange(-before, extent + after - reach[-1], window_strides[axis])
        place, hole = np.divmod(starts[:, None] + reach, base_dilation[axis])
        others = [other for other in range(2 * rank) if other not in (axis, rank + axis)]
        indices = indices * length + np.expand_dims(place, others)
        inside = inside & np.expand_dims((hole == 0) & (place >= 0) & (place < length), others)
    table = np.where(inside, indices, -1)
    return table.reshape(*indices.shape[:rank], math.prod(window_dimensions))


def _relax(x: Interval, windows: np.ndarray) -> Relaxation:
    """Below, the element with the highest middle. Above, a chord in the one that can be highest.

    The maximum is at most max(that element, the others' highest upper bound), which is a ReLU.
    """
    present, table = windows >= 0, jnp.asarray(windows.clip(min=0), jnp.int32)
    lower, upper = (jnp.where(present, end.ravel()[table], -jnp.inf) for end in x)

    def at(slot: Array, values: Array) -> Array:
        return jnp.take_along_axis(values, slot[..., None], axis=-1)[..., 0]

    likeliest, highest = Interval(lower, upper).middle.argmax(axis=-1), upper.argmax(axis=-1)
    slots = jnp.broadcast_to(jnp.arange(windows.shape[-1]), windows.shape)
    runner_up = jnp.where(slots == highest[..., None], -jnp.inf, upper).max(axis=-1)
    leader = relax_max(Interval(at(highest, lower), at(highest, upper)), runner_up)

    # Not every device's `max` passes NaN on, and a window of nothing but padding is -inf.
    known = (jnp.isfinite(lower) & jnp.isfinite(upper) | ~present).all(axis=-1) & present.any(-1)
    doubt = jnp.where(known, 0, jnp.nan).astype(lower.dtype)
    chord = leader.upper.line(None)
    below = Line((jnp.ones_like(doubt),), doubt, at(likeliest, table))
    above = Line(chord.slopes, chord.offset + doubt, at(highest, table))
    return Relaxation(
        Interval(lower.max(axis=-1) + doubt, upper.max(axis=-1) + doubt),
        Side(lambda _: below),
        Side(lambda _: above),
        size=4 * jnp.where(present, x.magnitude.ravel()[table], 0).max(axis=-1),
    )


def _rule(apply: Callable[..., Array], windows: Callable[..., np.ndarray]) -> Nonlinear:
    def relax(x: Interval, **params: Any) -> Relaxation:
        return _relax(x, windows(x.lower.shape, **params))

    # A maximum moves by no more than its elements do.
    return Nonlinear(apply, relax, lambda errors, _: errors[0].max(), EXACT, elementwise=False)


WINDOWS: dict[Primitive, Callable[..., np.ndarray]] = {
    lax.reduce_max_p: axis_windows,
    lax.reduce_window_max_p: _sliding_windows,
}
RULES = {primitive: _rule(primitive.bind, windows) for primitive, windows in WINDOWS.items()}
