"""Resize, an axis at a time: by the nearest sample, or by a line between two."""

import math
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax.io._onnx.errors import check_size, require, require_choice
from pacjax.io._onnx.shapes import Ints, axes_of, take

# Result i lies at (i + before) / scale - after along the input, in half cells here.
_SHIFTS = {
    "asymmetric": (0, 0),
    "align_corners": (0, 0),
    "half_pixel": (1, 1),
    "pytorch_half_pixel": (1, 1),
    "tf_half_pixel_for_nn": (1, 0),
}
_ROUNDINGS: dict[str, Any] = {
    "floor": lambda t: t // 1,
    "ceil": lambda t: -(-t // 1),
    "round_prefer_floor": lambda t: -((1 - 2 * t) // 2),
    "round_prefer_ceil": lambda t: (2 * t + 1) // 2,
}


def _places(steps: Any, scale: Any, shifts: tuple[int, int]) -> Any:
    return ((2 * steps + shifts[0]) / scale - shifts[1]) / 2


def _nearest(count: int, length: int, scale: Fraction, shifts: Any, rounding: str) -> np.ndarray:
    """A runtime finds each place in float32, which must not change the sample that it takes."""
    exact = _places(np.arange(count).astype(object), scale, shifts)
    single = _places(np.arange(count, dtype=np.float32), np.float32(scale), shifts)
    first, second = (_ROUNDINGS[rounding](t).clip(0, length - 1) for t in (exact, single))
    require((first == second).all(), f"scales by {float(scale):g}, where rounding picks the sample")
    return second.astype(int)


def _linear(x: Array, axis: int, count: int, scale: Fraction, shifts: Any) -> Array:
    """Each of three neighbours is weighed by its nearness.

    The weights are computed in the model, so that the verifier allows for a runtime's own rounding
    of them. That can move a place across a sample, and so onto the third neighbour.
    """
    length, steps = x.shape[axis], np.arange(count, dtype=x.dtype)
    middle = _places(steps, float(scale), shifts).clip(0, length - 1).round()
    places = _places(jnp.asarray(steps), float(scale), shifts).clip(0, length - 1)
    shape = [-1 if i == axis else 1 for i in range(x.ndim)]
    below, level, above = (
        take(x, near.clip(0, length - 1).astype(int), axis)
        * jnp.maximum(1 - abs(places - near), 0).reshape(shape)
        for near in (middle - 1, middle, middle + 1)
    )
    return below + level + above


def resize(
    x: Array,
    *,
    mode: str,
    scales: tuple[float, ...] = (),
    sizes: Ints = (),
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = 0.0,
    extrapolation_value: float = 0.0,
    roi: Any = (),
) -> Array:
    del cubic_coeff_a, extrapolation_value, roi  # they apply only to modes that are refused
    require_choice("mode", mode, "nearest", "linear")
    require_choice(
        "coordinate_transformation_mode", way := coordinate_transformation_mode, *_SHIFTS
    )
    require_choice("nearest_mode", nearest_mode or "floor", *_ROUNDINGS)
    require_choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    require_choice("antialias", antialias, 0)
    require_choice("exclude_outside", exclude_outside, 0)
    require(bool(scales) != bool(sizes), "needs either scales or sizes")
    axes = tuple(range(x.ndim)) if axes is None else axes_of(axes, x.ndim)
    for axis, given in zip(axes, scales or sizes, strict=True):
        scale = Fraction(given) / (1 if scales else x.shape[axis])
        length, count = x.shape[axis], math.floor(x.shape[axis] * scale)
        check_size([count])
        require(count > 0, f"scales by {float(scale):g}, which leaves nothing")
        is_plain = count == int(np.float32(length) * np.float32(scale)) or sizes
        require(is_plain, f"scales by {float(scale):g}, where rounding sets the size")
        # Before opset 11 the rounding was left open, and runtimes differ when they shrink.
        require(nearest_mode or mode == "linear" or scale >= 1, "shrinks in an old opset")
        # Runtimes differ in whether they take the scale as it is given or from the sizes.
        if way == "align_corners" or count == length:
            require(count == length * scale, f"scales by {float(scale):g} to no whole size")
        is_moved = way == "tf_half_pixel_for_nn" and (
            mode == "linear" or "ceil" in f"{nearest_mode}"
        )
        require(not is_moved, f"uses {way}, where runtimes differ on an axis that is not scaled")
        if count == 1 and way in ("align_corners", "pytorch_half_pixel"):
            x = take(x, np.zeros(1, int), axis)
        elif count != length:
            scale = Fraction(count - 1, max(length - 1, 1)) if way == "align_corners" else scale
            if mode == "linear":
                x = _linear(x, axis, count, scale, _SHIFTS[way])
            else:
                nearest = _nearest(count, length, scale, _SHIFTS[way], nearest_mode or "floor")
                x = take(x, nearest, axis)
    return x
