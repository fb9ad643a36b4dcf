"""Convolution and its transpose, in the forms that XLA runs fast.

Inside a loop, XLA's CPU compiler has a fast routine only for channels-last arrays, and that routine
spends most of its time on the zeros of a dilated input.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from pacjax.verify._ops.rule import Affine, one_operand

Sizes = Sequence[int]


def _channels_last(x: Array, spec: Sizes) -> Array:
    return x.transpose(spec[0], *spec[2:], spec[1])


def _from_channels_last(x: Array, spec: Sizes) -> Array:
    return x.transpose(*np.argsort([spec[0], *spec[2:], spec[1]]).tolist())


def _direct(x: Array, kernel: Array, strides: Sizes, padding: Any, **options: Any) -> Array:
    """For x of shape (batch, *space, in), and a kernel of shape (*space, in, out)."""
    last = x.ndim - 1
    image = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
    # Accelerators multiply in fewer bits unless told not to.
    options |= {"dimension_numbers": numbers, "precision": lax.Precision.HIGHEST}
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def _by_phases(x: Array, kernel: Array, gaps: Sizes, before: Sizes, lengths: Sizes) -> Array:
    """A convolution of x dilated by `gaps`, with each phase of the result as more channels."""
    rank, padding, crops = len(gaps), [], []
    for axis, (gap, low, length) in enumerate(zip(gaps, before, lengths, strict=True)):
        taps, skipped = math.ceil(kernel.shape[axis] / gap), gap - 1 - low % gap
        filler = [(0, 0)] * kernel.ndim
        filler[axis] = (0, taps * gap - kernel.shape[axis])
        kernel = jnp.pad(kernel, filler)
        kernel = kernel.reshape(*kernel.shape[:axis], taps, gap, *kernel.shape[axis + 1 :])
        kernel = jnp.moveaxis(jnp.flip(kernel, axis + 1), axis + 1, -2)
        steps = math.ceil((length + skipped) / gap)
        padding.append((low // gap, steps - 1 + taps - low // gap - x.shape[1 + axis], 0))
        crops.append(slice(skipped, skipped + length))
    # As a matrix product, since XLA has no fast routine for this convolution's gradient.
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
    window = kernel.shape[:rank]
    spans = np.array(x.shape[1:-1]) - window + 1
    shifted = [x[:, *map(slice, tap, tap + spans)] for tap in np.ndindex(window)]
    x = jnp.concatenate(shifted, axis=-1)
    y = jnp.matmul(x, kernel.reshape(x.shape[-1], -1), precision=lax.Precision.HIGHEST)
    merged = [steps * gap for steps, gap in zip(y.shape[1:-1], gaps, strict=True)]
    interleaved = [axis + half for axis in range(1, rank + 1) for half in (0, rank)]
    y = y.reshape(*y.shape[:-1], *gaps, -1).transpose(0, *interleaved, 2 * rank + 1)
    return y.reshape(len(y), *merged, -1)[:, *crops]


def _convolve(x: Array, kernel: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    image, (outputs, inputs, *space), result = dimension_numbers
    names = "lhs_dilation", "rhs_dilation", "feature_group_count", "batch_group_count"
    y = _direct(
        _channels_last(x, image),
        kernel.transpose(*space, inputs, outputs),
        params["window_strides"],
        params["padding"],
        **{name: params[name] for name in names},
    )
    return _from_channels_last(y, result)


def transpose_convolution(
    row: Array, like: Any, kernel: Array, *, dimension_numbers: Any, **params: Any
) -> Array | None:
    """The transpose of `_convolve` in its image, if that is what varies and it is not grouped."""
    if not isinstance(like, ShapeDtypeStruct) or params["batch_group_count"] != 1:
        return None
    if not row.size:
        return jnp.zeros(like.shape, row.dtype)
    image, (outputs, inputs, *space), result = dimension_numbers
    row, lengths = _channels_last(row, result), [like.shape[axis] for axis in image[2:]]
    strides, gaps, spacing = (params[k] for k in ("window_strides", "lhs_dilation", "rhs_dilation"))
    groups, window = params["feature_group_count"], [kernel.shape[axis] for axis in space]
    kernel = jnp.flip(kernel, space).transpose(*space, outputs, inputs)
    kernel = kernel.reshape(*window, groups, -1, kernel.shape[-1]).swapaxes(-3, -2)
    kernel = kernel.reshape(*kernel.shape[:-2], -1)

    padding = []
    for axis, (low, _) in enumerate(params["padding"]):
        before = (window[axis] - 1) * spacing[axis] - low
        after = (lengths[axis] - 1) * gaps[axis] - (row.shape[1 + axis] - 1) * strides[axis] + low
        padding.append((before, after))
    if math.prod([groups, *gaps, *spacing]) == 1 < math.prod(strides):
        x = _by_phases(row, kernel, strides, [before for before, _ in padding], lengths)
    else:
        dilations = {"lhs_dilation": strides, "rhs_dilation": spacing}
        x = _direct(row, kernel, gaps, padding, feature_group_count=groups, **dilations)
    return _from_channels_last(x, image)


def _terms(_: Sizes, kernel: Sizes, *, dimension_numbers: Any, **__: Any) -> int:
    return math.prod(kernel[axis] for axis in dimension_numbers[1][1:])


RULES = {
    lax.conv_general_dilated_p: Affine(
        _convolve,
        one_operand,
        scales=True,
        transpose=transpose_convolution,
        roundings=1,
        terms=_terms,
    )
}
