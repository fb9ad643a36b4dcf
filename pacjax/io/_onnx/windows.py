"""Convolution and pooling, over any number of spatial axes after the batch and the channels."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.io._onnx.errors import OnnxError, check_size, require, require_choice
from pacjax.io._onnx.layers import per_channel
from pacjax.io._onnx.shapes import Ints, take

# The attributes that place a window. An operator takes them all as `**window`, for `_axes`.
WINDOW = {"auto_pad", "strides", "dilations", "pads"}


class _Axis(NamedTuple):
    """How a window moves along one axis. `overhang` is what `ceil_mode` adds after the padding."""

    auto_pad: str
    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far the window can move."""
        return self.before + self.length + self.after + self.overhang - self.span

    def taps(self) -> np.ndarray:
        """The index of each element of each window; in the padding it is out of range."""
        check_size([self.slack // self.stride + 1, self.kernel])
        starts = np.arange(0, self.slack + 1, self.stride) - self.before
        return starts[:, None] + self.dilation * np.arange(self.kernel)

    def inside(self) -> np.ndarray:
        return (self.taps() >= 0) & (self.taps() < self.length)

    def pad(self, total: int) -> "_Axis":
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _ambiguity(combination: str) -> OnnxError:
    return OnnxError(
        f"combines {combination}, which runtimes read differently; export with explicit padding"
    )


def _axes(
    x: Array, kernel: Ints, auto_pad: str, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> list[_Axis]:
    rank = x.ndim - 2
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads or (0,) * 2 * rank
    require_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(
        0 < rank == len(kernel) == len(strides) == len(dilations) and len(pads) == 2 * rank,
        f"has a window that does not match the axes of {list(x.shape)}",
    )
    require(min(*kernel, *strides, *dilations) > 0 <= min(pads), "has a size that is out of range")
    require(auto_pad == "NOTSET" or not any(pads), "has both auto_pad and pads")
    if auto_pad.startswith("SAME") and max(dilations) > 1:
        raise _ambiguity("auto_pad with dilations")
    fields = zip(x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [_Axis(auto_pad, *values) for values in fields]


def _slide(axis: _Axis, ceil_mode: int = 0) -> _Axis:
    if axis.auto_pad.startswith("SAME"):
        total = (axis.length - 1) // axis.stride * axis.stride + axis.span - axis.length
        # Clamping a negative total keeps the first window at the front, and halving it does not.
        if total < (-1 if axis.auto_pad == "SAME_UPPER" else -2):
            raise _ambiguity("auto_pad with a stride longer than the window")
        axis = axis.pad(max(total, 0))
    require(axis.slack >= 0, "has a window larger than its padded input")
    if ceil_mode:
        overhang = -axis.slack % axis.stride
        # A last window that would start beyond the input is dropped.
        if axis.slack + overhang < axis.before + axis.length:
            if overhang and axis.auto_pad != "NOTSET":
                raise _ambiguity("auto_pad with ceil_mode")
            return axis._replace(overhang=overhang)
    return axis


def _check_kernel(x: Array, w: Array, kernel_shape: Ints, group: int) -> None:
    require(w.ndim == x.ndim and kernel_shape in ((), w.shape[2:]), "has a mismatched kernel")
    require(group > 0 and w.shape[0] % group == 0, f"cannot form {group} groups")


def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int,
    kernel_shape: Ints = (),
    **window: Any,
) -> Array:
    _check_kernel(x, w, kernel_shape, group)
    axes = [_slide(axis) for axis in _axes(x, w.shape[2:], **window)]
    y = lax.conv_general_dilated(
        x,
        w,
        window_strides=[a.stride for a in axes],
        padding=[(a.before, a.after) for a in axes],
        rhs_dilation=[a.dilation for a in axes],
        feature_group_count=group,
        precision=lax.Precision.HIGHEST,
    )
    return y if b is None else y + per_channel(b, y)


def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    opset: int,
    **window: Any,
) -> Array:
    _check_kernel(x, w, kernel_shape, group)
    axes = _axes(x, w.shape[2:], **window)
    padding = []
    for axis, extra in zip(axes, output_padding or (0,) * len(axes), strict=True):
        require(0 <= extra < max(axis.stride, axis.dilation), "has output_padding out of range")
        if axis.auto_pad.startswith("SAME"):
            if extra or axis.span < axis.stride:
                raise _ambiguity("auto_pad with output_padding or a stride longer than the window")
            if opset < 11 and (axis.span - axis.stride) % 2:
                raise _ambiguity("uneven auto_pad with an opset before 11")
            axis = axis.pad(axis.span - axis.stride)
        padding.append((axis.span - 1 - axis.before, axis.span - 1 - axis.after + extra))
    # This is a convolution of the spread-out input with the mirrored kernel, whose input and
    # output channels change places within each group.
    grouped = w.reshape(group, w.shape[0] // group, *w.shape[1:]).swapaxes(1, 2)
    kernel = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, w.ndim)))
    y = lax.conv_general_dilated(
        x,
        kernel,
        window_strides=[1] * len(axes),
        padding=padding,
        lhs_dilation=[a.stride for a in axes],
        rhs_dilation=[a.dilation for a in axes],
        feature_group_count=group,
        precision=lax.Precision.HIGHEST,
    )
    require(y.size, "crops its whole output")
    return y if b is None else y + per_channel(b, y)


def _pool_axes(axes: list[_Axis], ceil_mode: int) -> list[_Axis]:
    require_choice("ceil_mode", ceil_mode, 0, 1)
    axes = [_slide(axis, ceil_mode) for axis in axes]
    require(all(a.inside().any(axis=1).all() for a in axes), "has a window that is all padding")
    return axes


def _reduce(x: Array, identity: float, operation: Any, axes: list[_Axis]) -> Array:
    return lax.reduce_window(
        x,
        identity,
        operation,
        window_dimensions=(1, 1, *(a.kernel for a in axes)),
        window_strides=(1, 1, *(a.stride for a in axes)),
        padding=((0, 0), (0, 0), *((a.before, a.after + a.overhang) for a in axes)),
        window_dilation=(1, 1, *(a.dilation for a in axes)),
    )


def max_pool(
    x: Array, *, kernel_shape: Ints, ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Array:
    del storage_order  # it applies only to the output of indices, which is refused
    axes = _pool_axes(_axes(x, kernel_shape, **window), ceil_mode)
    if all(axis.dilation == 1 for axis in axes):
        return _reduce(x, -np.inf, lax.max, axes)
    # JAX has no gradient for a dilated maximum. Gather each window instead, with one of its own
    # elements in place of any padding.
    for index, axis in enumerate(axes, 2):
        taps, inside = axis.taps(), axis.inside()
        own = np.where(inside, taps, 0).max(axis=1, keepdims=True)
        x = take(x, np.where(inside, taps, own), index).max(axis=index + 1)
    return x


def average_pool(
    x: Array, *, kernel_shape: Ints, count_include_pad: int, ceil_mode: int = 0, **window: Any
) -> Array:
    require_choice("count_include_pad", count_include_pad, 0, 1)
    axes = _pool_axes(_axes(x, kernel_shape, **window), ceil_mode)
    total = _reduce(x, 0.0, lax.add, axes)
    check_size(total.shape)
    # The overhang is not padding, so it never counts, as in PyTorch and onnxruntime. The evaluator
    # in the onnx package does count it: see docs/onnx.md.
    counted = [a.taps() < a.length + a.after if count_include_pad else a.inside() for a in axes]
    counts = functools.reduce(np.multiply.outer, [taps.sum(axis=1) for taps in counted])
    return total / counts.astype(x.dtype)[None, None]


def global_pool(reduce: Callable[..., Array]) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        require(x.ndim > 2 and x.size, f"has no spatial axes in {list(x.shape)}")
        return reduce(x, axis=tuple(range(2, x.ndim)), keepdims=True)

    return apply
