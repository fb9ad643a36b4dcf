"""A grid of numbers and names, cut into chunks that do not depend on the number of devices."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from pacjax._arguments import check_finite

# The function is traced and compiled once for each combination of names.
_MOST_COMBINATIONS = 1000
_MOST_CHUNKS = 10**7
# A small grid is still cut into enough chunks to occupy every device.
_FEWEST_CHUNKS, _SMALLEST_CHUNK = 32, 64
Chunk = dict[str, np.ndarray]


def _names(axis: str, values: list[Any]) -> np.ndarray:
    for value in values:
        if not isinstance(value, str):
            raise ValueError(f"axis {axis} must be all numbers or all strings, but has {value!r}")
        if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in value):
            raise ValueError(f"axis {axis} has a control character in the name {value!r}")
    names = [*map(str.__str__, values)]  # the value, not the name, of a member of an Enum
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"axis {axis} has the name {twice[0]!r} twice")
    return np.array(names)


def _run_shape(lengths: Sequence[int], room: int) -> tuple[int, ...]:
    """The last axes are kept whole, so a chunk is a run of cells in row-major order."""
    shape: list[int] = []
    for length in reversed(lengths):
        pieces = -(-length // room)
        shape.insert(0, -(-length // pieces))
        room = room // length if pieces == 1 else 1
    return tuple(shape)


def _axis(name: str, values: Any, *, real: bool) -> np.ndarray:
    """The values as the device will see them, so that results are labelled with what was used."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"an axis must be named after an argument, and {name!r} cannot be one")
    given = np.asarray(values)
    if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "biufUTO":
        raise ValueError(
            f"axis {name} must be a 1-D array of one or more numbers or names, but has shape "
            f"{given.shape} and type {given.dtype}"
        )
    if given.dtype.kind in "UTO":
        # From the original, since NumPy turns the numbers in a mixed list into strings.
        names = _names(name, list(values))
        if real:
            raise ValueError(f"there is no gradient in {name}, which is an axis of names")
        return names
    check_finite(**{f"axis {name}": given})
    held = given.astype(jax.dtypes.canonicalize_dtype(given.dtype))
    if given.dtype.kind != "f" and (real or (held != given).any()):
        return given.astype(jax.dtypes.canonicalize_dtype(float))
    return held


@dataclass(frozen=True)
class Grid:
    """Each axis's values, and the shape of a chunk. Chunks are numbered in row-major order.

    Every chunk holds the whole of each axis of names.
    """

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
        named = np.array([axis.dtype.kind == "U" for axis in values.values()])
        combinations = math.prod(np.extract(named, lengths).tolist())
        if combinations > _MOST_COMBINATIONS:
            raise ValueError(
                f"the names have {combinations:,} combinations, and at most {_MOST_COMBINATIONS:,} "
                "can be compiled; use fewer, or an axis of indices"
            )
        room = min(int(chunk_size), max(cells // _FEWEST_CHUNKS, _SMALLEST_CHUNK))
        shape = _run_shape(np.where(named, 1, lengths).tolist(), max(room // combinations, 1))
        return Grid(values, tuple(np.where(named, lengths, shape).tolist()))

    @property
    def names(self) -> dict[str, list[str]]:
        return {k: axis.tolist() for k, axis in self.axes.items() if axis.dtype.kind == "U"}

    @property
    def numbers(self) -> dict[str, np.ndarray]:
        return {k: axis for k, axis in self.axes.items() if axis.dtype.kind != "U"}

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

    def last_chunk(self, region: tuple[slice, ...]) -> int:
        """The last of the chunks that hold any of these cells."""
        place = [(s.stop - 1) // step for s, step in zip(region, self.chunk_shape, strict=True)]
        return int(np.ravel_multi_index(place, self._counts))

    def in_runs(self) -> "Grid":
        """The same cells, in chunks that are each a run of them in row-major order."""
        if not self.names:
            return self
        return Grid(self.axes, _run_shape(self.shape, math.prod(self.chunk_shape)))
