"""A grid of named axes, cut into chunks that do not depend on the number of devices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from pacjax._arguments import check_finite

_MOST_CHUNKS = 10**7
# A small grid is still cut into enough chunks to occupy every device.
_FEWEST_CHUNKS, _SMALLEST_CHUNK = 32, 64


def _axis(name: str, values: Any, *, real: bool) -> np.ndarray:
    """The values as the device will see them, so that results are labelled with what was used."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"an axis must be named after an argument, and {name!r} cannot be one")
    given = np.asarray(values)
    if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "biuf":
        raise ValueError(
            f"axis {name} must be a 1-D array of one or more numbers, but has shape {given.shape} "
            f"and type {given.dtype}"
        )
    check_finite(**{f"axis {name}": given})
    held = given.astype(jax.dtypes.canonicalize_dtype(given.dtype))
    if given.dtype.kind != "f" and (real or (held != given).any()):
        return given.astype(jax.dtypes.canonicalize_dtype(float))
    return held


@dataclass(frozen=True)
class Grid:
    axes: dict[str, np.ndarray]
    chunk_shape: tuple[int, ...]

    @staticmethod
    def of(axes: Mapping[str, Any], real: tuple[str, ...], chunk_size: int) -> "Grid":
        """The `real` axes become floats, so that they can be differentiated."""
        if not axes:
            raise ValueError("a sweep needs at least one axis")
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, but it is {chunk_size}")
        if unknown := [name for name in real if name not in axes]:
            raise ValueError(f"a gradient must be in an axis, and {unknown[0]!r} is not one")
        values = {name: _axis(name, axis, real=name in real) for name, axis in axes.items()}
        lengths = [len(axis) for axis in values.values()]
        cells = math.prod(lengths)
        if cells > _MOST_CHUNKS * chunk_size:
            raise ValueError(
                f"the grid has {cells:.3g} cells, more than {_MOST_CHUNKS:,} chunks of "
                f"{chunk_size:,}; use fewer values on some axis"
            )
        # The last axes are kept whole, so a chunk is a run of cells in row-major order.
        room = min(int(chunk_size), max(cells // _FEWEST_CHUNKS, _SMALLEST_CHUNK))
        shape: list[int] = []
        for length in reversed(lengths):
            pieces = -(-length // room)
            shape.insert(0, -(-length // pieces))
            room = room // length if pieces == 1 else 1
        return Grid(values, tuple(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes.values())

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _counts(self) -> tuple[int, ...]:
        return tuple(-(-n // step) for n, step in zip(self.shape, self.chunk_shape, strict=True))

    @property
    def chunks(self) -> range:
        return range(math.prod(self._counts))

    def region(self, chunk: int) -> tuple[slice, ...]:
        """The cells of one chunk. The last along an axis may be short."""
        places = zip(
            np.unravel_index(chunk, self._counts), self.chunk_shape, self.shape, strict=True
        )
        return tuple(slice(int(i) * step, min(int(i + 1) * step, n)) for i, step, n in places)
