"""CROWN's back-substitution from a convolutional neuron, within its receptive field alone.

A neuron's row is 0 outside a window, which grows by each convolution on the way back. Keeping only
that patch makes the pass cost the window's area in place of the image's. The steps are
those of `backward.py`, so the bound is the same.

References:
    Wang et al. (2021), Beta-CROWN, whose auto_LiRPA calls this the patches mode.
"""

import functools
import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._numerics.elementary import is_double
from pacjax.verify._engine.backward import UNSCALED, Bounds, inner
from pacjax.verify._engine.network import Network
from pacjax.verify._ops import convolution
from pacjax.verify._ops.rule import Nonlinear
from pacjax.verify._ops.smooth import product_p

AnyArray = TypeVar("AnyArray", Array, np.ndarray)
Pair = tuple[int, int]


class Frame(NamedTuple):
    """Where a value's patch lies, for the neuron at place p of the value that the pass starts from.

    The value is an image of `size` (height, width), whose channels come `last` or else first in its
    flat order. The patch has shape (*window, channels), and its corner is at stride * p + shift.
    """

    size: Pair
    last: bool
    window: Pair = (1, 1)
    stride: Pair = (1, 1)
    shift: Pair = (0, 0)

    def image(self, x: AnyArray) -> AnyArray:
        """A value's array as (height, width, channels)."""
        return (
            x.reshape(*self.size, -1) if self.last else x.reshape(-1, *self.size).transpose(1, 2, 0)
        )

    def patch(self, image: Array, place: Array) -> Array:
        """The window of such an image, with 0 where it is over the edge."""
        padded = jnp.pad(image, [*((n, n) for n in self.window), (0, 0)])
        # A corner that is further out still is moved in to a window that is all padding too.
        corner = jnp.maximum(place * np.array(self.stride) + np.add(self.shift, self.window), 0)
        return lax.dynamic_slice(padded, (*corner, 0 * corner[0]), (*self.window, image.shape[2]))

    def union(self, other: "Frame") -> "Frame":
        """The least frame around both."""
        shift = np.minimum(self.shift, other.shift)
        end = np.maximum(np.add(self.shift, self.window), np.add(other.shift, other.window))
        return self._replace(shift=_pair(shift), window=_pair(end - shift))


class Sliding(NamedTuple):
    """Result i reads its source at stride * i - before + spacing * t, for t below `taps`."""

    taps: Pair
    stride: Pair
    before: Pair
    spacing: Pair


def _pair(numbers: "np.ndarray | list[int] | tuple[int, ...]") -> Pair:
    return int(numbers[0]), int(numbers[1])


def _axes(shape: tuple[int, ...], frame: Frame) -> list[int] | None:
    """The two axes of a shape that are the frame's height and width, if two are."""
    for a in range(len(shape) - 1):
        rest = shape[:a] if frame.last else shape[a + 2 :]
        if shape[a : a + 2] == frame.size and math.prod(rest) == 1:
            return [a, a + 1]
    return None


def _frame_of(shape: tuple[int, ...], spec: tuple[int, ...]) -> Frame | None:
    """That of a convolution's image, given its (batch, channel, *space) axes."""
    if len(spec) != 4 or shape[spec[0]] != 1 or spec[3] != spec[2] + 1:
        return None
    return Frame((shape[spec[2]], shape[spec[3]]), spec[1] > spec[3])


def _sliding(network: Network, value: int, frame: Frame) -> tuple[Sliding, Frame] | None:
    """How a convolution or a pooled sum reads its source, and that source's own bare frame."""
    node, params = network.node(value), dict(network.node(value).params)
    shape = network.shapes[node.sources[0]]
    if node.primitive is lax.conv_general_dilated_p:
        image, kernel, result = params["dimension_numbers"]
        plain = {
            *params["lhs_dilation"],
            params["feature_group_count"],
            params["batch_group_count"],
        }
        source = _frame_of(shape, image)
        own = _frame_of(node.shape, result)
        if (
            plain != {1}
            or not node.operands[0].varies
            or not (source and own and own[:2] == frame[:2])
        ):
            return None
        sizes = [network.graph.constants[node.operands[1].position].shape[a] for a in kernel[2:]]
        parts = (
            sizes,
            params["window_strides"],
            [p[0] for p in params["padding"]],
            params["rhs_dilation"],
        )
        return Sliding(*map(_pair, parts)), source
    axes = _axes(node.shape, frame)
    if (
        node.primitive is not lax.reduce_window_sum_p
        or not axes
        or {*params["base_dilation"]} != {1}
    ):
        return None
    names = "window_dimensions", "window_strides", "padding", "window_dilation"
    taps, stride, padding, spacing = (np.array(params[name]) for name in names)
    if any(np.delete(x, axes, axis=0).any() for x in (taps - 1, stride - 1, padding)):
        return None
    spatial = taps[axes], stride[axes], padding[axes, 0], spacing[axes]
    return Sliding(*map(_pair, spatial)), Frame(_pair([shape[a] for a in axes]), frame.last)


def _source_frame(network: Network, value: int, source: int, frame: Frame) -> Frame | None:
    """Where the row on a value lands in one of its sources; None if no patch can follow it."""
    node = network.node(value)
    if isinstance(node.rule, Nonlinear):
        is_simple = node.rule.elementwise and (
            len(node.sources) == 1 or node.primitive is product_p
        )
        return frame if is_simple and network.shapes[source] == node.shape else None
    if network.is_aligned(value, source):
        return frame
    if node.primitive is lax.transpose_p:
        flat = np.arange(network.sizes[source])
        moved = flat.reshape(network.shapes[source]).transpose(dict(node.params)["permutation"])
        fits = (frame._replace(last=last) for last in (False, True))
        return next((f for f in fits if (f.image(flat) == frame.image(moved)).all()), None)
    if (found := _sliding(network, value, frame)) is None:
        return None
    (taps, stride, before, spacing), bare = map(np.array, found[0]), found[1]
    window = (np.array(frame.window) - 1) * stride + (taps - 1) * spacing + 1
    return Frame(
        *bare[:2], *map(_pair, (window, stride * frame.stride, stride * frame.shift - before))
    )


def frames(network: Network, start: int) -> dict[int, Frame] | None:
    """The frame of each value that a pass from `start` meets; None if patches do not suit it."""
    convolutions = (
        node
        for node in map(network.node, sorted(network.ancestors(start) - {0}, reverse=True))
        if node.primitive is lax.conv_general_dilated_p
    )
    nearest = next(convolutions, None)
    first = nearest and _frame_of(nearest.shape, dict(nearest.params)["dimension_numbers"][2])
    if not (nearest and first) or network.sizes[start] != math.prod(nearest.shape):
        return None
    if start in network.partial:  # a patch keeps no account of undefined values
        return None
    found = {start: first}
    for value in range(start, 0, -1):
        for source in network.node(value).sources if value in found else ():
            frame = _source_frame(network, value, source, found[value])
            other = found.get(source, frame)
            if not (frame and other and (*frame[:2], frame.stride) == (*other[:2], other.stride)):
                return None
            found[source] = frame.union(other)
    return found if math.prod(found[0].window) <= math.prod(found[0].size) else None


def _convolve_back(row: Array, kernel: Array, sliding: Sliding) -> Array:
    """For a kernel of shape (*taps, out, in), by the operator's own transpose, with no padding."""
    taps, stride, _, spacing = map(np.array, sliding)
    window = _pair((np.array(row.shape[:2]) - 1) * stride + (taps - 1) * spacing + 1)
    found = convolution.transpose_convolution(
        row[None],
        jax.ShapeDtypeStruct((1, *window, kernel.shape[-1]), row.dtype),
        kernel,
        dimension_numbers=((0, 3, 1, 2), (2, 3, 0, 1), (0, 3, 1, 2)),
        window_strides=sliding.stride,
        padding=((0, 0), (0, 0)),
        lhs_dilation=(1, 1),
        rhs_dilation=sliding.spacing,
        feature_group_count=1,
        batch_group_count=1,
    )
    assert found is not None
    return found[0]


def _through_window(network: Network, value: int, sliding: Sliding, row: Array) -> Array:
    """A patch of a convolution or a pooled sum, as one of its source: each tap's share, shifted."""
    node = network.node(value)
    terms = [row] * math.prod(sliding.taps)
    if node.primitive is lax.conv_general_dilated_p:
        outputs, inputs, *space = dict(node.params)["dimension_numbers"][1]
        kernel = network.graph.constants[node.operands[1].position].transpose(
            *space, outputs, inputs
        )
        if not is_double(row):
            return _convolve_back(row, kernel, sliding)
        # In float64, XLA's matrix products are several times as fast as its convolutions.
        terms = [
            jnp.matmul(row, tap, precision=lax.Precision.HIGHEST)
            for tap in kernel.reshape(-1, *kernel.shape[2:])
        ]

    def shift_tap(term: Array, tap: tuple[int, ...]) -> Array:
        edges = zip(tap, sliding.taps, sliding.spacing, sliding.stride, strict=True)
        padding = [(t * gap, (taps - 1 - t) * gap, stride - 1) for t, taps, gap, stride in edges]
        return lax.pad(term, jnp.zeros((), row.dtype), [*padding, (0, 0, 0)])

    return functools.reduce(jnp.add, map(shift_tap, terms, np.ndindex(sliding.taps)))


def lower_bound(bounds: Bounds, found: dict[int, Frame], neuron: Array, sign: Array) -> Array:
    """A lower bound over the box on sign (v - c_v), at a neuron of the v that `found` is for."""
    start, network = max(found), bounds.network
    channels = network.sizes[start] // math.prod(found[start].size)
    if found[start].last:
        *place, channel = jnp.unravel_index(neuron, (*found[start].size, channels))
    else:
        channel, *place = jnp.unravel_index(neuron, (channels, *found[start].size))
    at = jnp.stack(place)
    pending = {start: jnp.where(jnp.arange(channels) == channel, sign, 0).reshape(1, 1, -1)}
    _, _, error, lost = bounds.enclosures[start]
    total = jnp.zeros_like(sign) if error is None else -(error.ravel()[neuron] + lost)
    for value in sorted(found, reverse=True):
        row, frame = pending.pop(value), found[value]

        def patch_of(x: Array, frame: Frame = frame) -> Array:
            return frame.patch(frame.image(x), at)

        if value == 0:
            break
        node = network.node(value)
        if isinstance(node.rule, Nonlinear):
            lower, upper = bounds.lines[value]
            total += inner(row, jnp.where(row > 0, patch_of(lower.offset), patch_of(upper.offset)))
            pairs = zip(lower.slopes, upper.slopes, strict=True)
            earlier = [
                row * jnp.where(row > 0, patch_of(low), patch_of(high)) for low, high in pairs
            ]
        elif sliding := _sliding(network, value, frame):
            # Over the edge is the padding that a later step read, which is no result of this one.
            inside = frame.patch(jnp.ones((*frame.size, 1), bool), at)
            earlier = [_through_window(network, value, sliding[0], jnp.where(inside, row, 0))]
        elif node.primitive in UNSCALED:
            earlier = [row] * len(node.sources)
        else:
            centres = [bounds.enclosures[source].centre for source in node.sources]
            _, transpose = jax.vjp(functools.partial(network.apply, value), *centres)
            earlier = [
                row * patch_of(scale) for scale in transpose(jnp.ones(node.shape, row.dtype))
            ]
        for source, part in zip(node.sources, earlier, strict=True):
            own, whole = _source_frame(network, value, source, frame), found[source]
            assert own is not None
            before = np.subtract(own.shift, whole.shift)
            edges = zip(before, np.subtract(whole.window, own.window) - before, strict=True)
            pending[source] = pending.get(source, 0) + jnp.pad(part, [*edges, (0, 0)])
    return total - inner(abs(row), patch_of(bounds.enclosures[0].radius)) * (1 + bounds.slack(0))
