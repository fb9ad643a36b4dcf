"""Operators that make constants, or move elements without changing them."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.io._onnx.errors import check_size, require, require_choice

Tensor = Any  # a NumPy array in shape arithmetic, and a JAX array elsewhere
Ints = tuple[int, ...]


def namespace(*tensors: Tensor) -> Any:
    return jnp if any(isinstance(x, Array) for x in tensors) else np


def same_type(*tensors: Tensor) -> None:
    require(len({x.dtype for x in tensors}) == 1, "has inputs of different types")


def axes_of(axes: Ints, rank: int) -> Ints:
    """Distinct axes, counted from the front."""
    valid = all(-rank <= a < rank for a in axes) and len({a % rank for a in axes}) == len(axes)
    require(valid, f"has axes {list(axes)} for a tensor of rank {rank}")
    return tuple(a % rank for a in axes)


def take(x: Tensor, indices: np.ndarray, axis: int) -> Tensor:
    """Indexing along one axis, by indices that are known to be in range."""
    check_size((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return x[(slice(None),) * axis + (indices,)]


def constant(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> np.ndarray:
    given = [] if value is None else [value]
    given += [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    given += [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    require(len(given) == 1, "does not have exactly one value")
    return given[0]


def constant_of_shape(*, input: Ints, value: np.ndarray | None = None) -> np.ndarray:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), input)


def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> np.ndarray:
    del stash_type  # it applies only to floats
    require(start.dtype.kind == "i", "counts in floats, where only integers are supported")
    same_type(start, limit, delta)
    numbers = range(start.item(), limit.item(), delta.item())
    check_size([len(numbers)])
    return np.arange(numbers.start, numbers.stop, numbers.step, dtype=start.dtype)


def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


def size_of(x: Tensor) -> np.ndarray:
    return np.array(x.size, np.int64)


def identity(x: Tensor) -> Tensor:
    return x


def reshape(x: Tensor, *, shape: Ints, allowzero: int = 0) -> Tensor:
    require(min(shape, default=0) >= -1, f"has the shape {list(shape)}")
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def flatten(x: Tensor, *, axis: int) -> Tensor:
    require(abs(axis) <= x.ndim, f"has axis {axis} for a tensor of rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.T if perm is None else x.transpose(axes_of(perm, x.ndim))


def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    require_choice("mode", mode, "DCR", "CRD")
    require(blocksize > 0, f"has the blocksize {blocksize}")
    batch, _, height, width = x.shape
    if mode == "DCR":
        x = x.reshape(batch, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, -1, height * blocksize, width * blocksize)


def squeeze(x: Tensor, *, axes: Ints | None = None) -> Tensor:
    require(axes != () or 1 not in x.shape, "has an empty list of axes, which is ambiguous")
    return x.squeeze(None if axes is None else axes_of(axes, x.ndim))


def unsqueeze(x: Tensor, *, axes: Ints | int) -> Tensor:
    axes = (axes,) if isinstance(axes, int) else axes
    return namespace(x).expand_dims(x, axes_of(axes, x.ndim + len(axes)))


def expand(x: Tensor, *, shape: Ints) -> Tensor:
    return namespace(x).broadcast_to(x, np.broadcast_shapes(x.shape, shape))


def tile(x: Tensor, *, repeats: Ints) -> Tensor:
    require(min(repeats, default=0) >= 0, f"has the repeats {list(repeats)}")
    check_size([n * count for n, count in zip(x.shape, repeats, strict=True)])
    return namespace(x).tile(x, repeats)


def concat(*tensors: Tensor, axis: int) -> Tensor:
    same_type(*tensors)
    check_size([sum(x.size for x in tensors)])
    return namespace(*tensors).concatenate(tensors, *axes_of((axis,), tensors[0].ndim))


def split(
    x: Tensor, *, axis: int, outputs: int, split: Ints | None = None, num_outputs: int | None = None
) -> list[Tensor]:
    (axis,) = axes_of((axis,), x.ndim)
    length = x.shape[axis]
    if num_outputs is not None:
        require(split is None and num_outputs == outputs, "has a conflicting num_outputs")
        part = -(-length // outputs)
        split = (part,) * (outputs - 1) + (length - part * (outputs - 1),)
    elif split is None:
        split = (length // outputs,) * outputs
    valid = len(split) == outputs and sum(split) == length and min(split) >= 0
    require(valid, f"cannot split {length} elements into {outputs} parts as {list(split)}")
    return list(namespace(x).split(x, np.cumsum(split)[:-1].tolist(), axis))


def strided_slice(
    x: Tensor, *, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes = axes_of(tuple(range(len(starts))) if axes is None else axes, x.ndim)
    steps = (1,) * len(starts) if steps is None else steps
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = x.shape[axis]
        # The specification gives nothing here, and onnxruntime everything down to the front.
        require(step > 0 or end not in (2**31 - 1, 2**63 - 1), "has an ambiguous backward end")
        # Unlike Python, ONNX moves a backward slice that starts before the front onto the front.
        kept = range(length)[max(start, -length) : end : step]
        if step < 0:
            x = namespace(x).flip(x, axis)
            kept = range(length - 1 - kept.start, length - 1 - kept.stop, -step)
        bounds = (kept.start, kept.stop, min(kept.step, length)) if kept else (0, 0, 1)
        if namespace(x) is np:
            x = x[(slice(None),) * axis + (slice(*bounds),)]
        else:
            x = lax.slice_in_dim(x, *bounds, axis=axis)
    return x


def gather(x: Tensor, *, indices: Any, axis: int) -> Tensor:
    (axis,) = axes_of((axis,), x.ndim)
    return take(x, _in_range(indices, x.shape[axis]), axis)


def _in_range(indices: Any, lengths: Any) -> np.ndarray:
    indices, lengths = np.array(indices, np.int64), np.array(lengths)
    require(indices.size, "has no indices")
    require(((-lengths <= indices) & (indices < lengths)).all(), "has an index out of range")
    return np.asarray(indices % lengths)


def _by_tuples(shape: Ints, indices: Any, batch_dims: int = 0) -> np.ndarray:
    """The flat places that tuples of indices name, after some axes that the two have in common."""
    *outer, depth = np.shape(indices)
    require(outer[:batch_dims] == [*shape[:batch_dims]], "has indices for another batch")
    tuples = np.moveaxis(_in_range(indices, shape[batch_dims:][:depth]), -1, 0)
    check_size((*outer, *shape[batch_dims + depth :]))
    return np.arange(math.prod(shape)).reshape(shape)[*np.indices(outer)[:batch_dims], *tuples]


def _by_elements(shape: Ints, indices: Any, axis: int) -> np.ndarray:
    """Those that indices name along one axis, each at its own place along the others."""
    (axis,), where = axes_of((axis,), len(shape)), [*np.indices(np.shape(indices))]
    where[axis] = _in_range(indices, shape[axis])
    return np.ravel_multi_index(where, shape)


def gather_nd(x: Tensor, *, indices: Any, batch_dims: int = 0) -> Tensor:
    return take(x.ravel(), _by_tuples(x.shape, indices, batch_dims), 0)


def gather_elements(x: Tensor, *, indices: Any, axis: int) -> Tensor:
    return take(x.ravel(), _by_elements(x.shape, indices, axis), 0)


def _scatter(x: Tensor, updates: Tensor, places: np.ndarray, reduction: str) -> Tensor:
    """As gathers, which the verifier has. Each round takes one update for each place."""
    require_choice("reduction", reduction, "none", "add")
    require(places.shape == updates.shape, "has updates of another shape than its indices")
    places, left, found = places.ravel(), np.arange(places.size), x.ravel()
    while len(left):
        targets, first = np.unique(places[left], return_index=True)
        base = found if reduction == "none" else np.zeros(x.size, x.dtype)
        sources = np.arange(x.size)
        sources[targets], left = x.size + left[first], np.delete(left, first)
        placed = take(concat(base, updates.ravel(), axis=0), sources, 0)
        require(reduction == "add" or not len(left), "writes to one place twice, in no set order")
        found = placed if reduction == "none" else found + placed
    return found.reshape(x.shape)


def scatter_nd(x: Tensor, updates: Tensor, *, indices: Any, reduction: str = "none") -> Tensor:
    return _scatter(x, updates, _by_tuples(x.shape, indices), reduction)


def scatter_elements(
    x: Tensor, updates: Tensor, *, indices: Any, axis: int, reduction: str = "none"
) -> Tensor:
    return _scatter(x, updates, _by_elements(x.shape, indices, axis), reduction)


def extract_features(x: Tensor, *, y: Any) -> Tensor:
    indices = np.ravel(y)
    require((indices >= 0).all(), "has an index out of range")
    return gather(x[None] if x.ndim == 1 else x, indices=indices, axis=-1)


def trilu(x: Tensor, *, upper: int, k: Any = 0) -> Tensor:
    require(x.ndim >= 2, f"needs matrices, not {list(x.shape)}")
    kept = (np.triu if upper else np.tril)(np.ones(x.shape[-2:], bool), np.asarray(k).item())
    return namespace(x).where(np.broadcast_to(kept, x.shape), x, np.zeros((), x.dtype))


def pad(
    x: Array,
    *,
    pads: Ints,
    mode: str,
    value: float = 0.0,
    constant_value: Any = None,
    axes: Ints | None = None,
) -> Array:
    require_choice("mode", mode, "constant", "reflect", "edge", "wrap")
    axes = tuple(range(x.ndim)) if axes is None else axes_of(axes, x.ndim)
    require(len(pads) == 2 * len(axes), f"has {len(pads)} pads for {len(axes)} axes")
    widths = {axis: (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
    if mode == "constant":
        fill = np.asarray(value if constant_value is None else constant_value, x.dtype).reshape(())
        require(np.isfinite(fill), "pads with an infinite value, which is not supported")
        require(all(-min(w) <= x.shape[a] for a, w in widths.items()), "crops more than there is")
        config = [(*widths.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
        return lax.pad(x, fill, config) if any(pads) else x
    for axis, width in widths.items():
        length = x.shape[axis]
        longest = {"reflect": length - 1, "wrap": length, "edge": max(width)}[mode]
        require(0 <= min(width) <= max(width) <= longest, f"cannot {mode}-pad {length} by {width}")
        if any(width):
            check_size([length + sum(width)])
            x = take(x, np.pad(np.arange(length), width, mode), axis)  # type: ignore[call-overload]
    return x


# These take elements of any type, and give only those elements or zeros.
REARRANGING = frozenset(
    {concat, expand, flatten, gather, gather_elements, gather_nd, identity, reshape, split, squeeze}
    | {strided_slice, tile, transpose, trilu, unsqueeze}
)
