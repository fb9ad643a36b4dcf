"""A grid of numbers and names, and the compiled program that evaluates a function over it.

The grid is cut into chunks that do not depend on the number of devices. Each device builds one
chunk's cells and evaluates them. Numbers are traced, and mapped with `vmap`. A name cannot be
traced, so the program holds the function once for each combination of names.
"""

import hashlib
import inspect
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pacjax._arguments import check_finite, float_type
from pacjax._executors import in_order
from pacjax._jaxprs import (
    IN_WHOLE_NUMBERS,
    as_array,
    constants,
    digest,
    explaining_tracers,
    sizes_made_in,
)
from pacjax._precision import platform

# The function is traced and compiled once for each combination of names.
_MOST_COMBINATIONS = 1000
_MOST_CHUNKS = 10**7
# A small grid is still cut into enough chunks to occupy every device.
_FEWEST_CHUNKS, _SMALLEST_CHUNK = 32, 64
Chunk = dict[str, np.ndarray]
# A folder of the Zarr store. The hyphen keeps this name apart from every axis.
PROGRESS = "pacjax-progress"
# What is safe as a folder's name and as a table's heading. Zarr reserves a leading "__".
_OUTPUT_NAME = re.compile(r"(?!__)\w([\w -]*\w)?")


def _check_names(axis: str, values: list[Any]) -> np.ndarray:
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


def _check_axis(name: str, values: Any, *, real: bool) -> np.ndarray:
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
        names = _check_names(name, list(values))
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
        values = {name: _check_axis(name, axis, real=name in real) for name, axis in axes.items()}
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


def check_call(fn: Callable[..., Any], names: Sequence[str], called: str = "the function") -> None:
    try:
        signature = inspect.signature(fn)
    except ValueError:
        return  # some built-in callables have none
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise ValueError(f"the axes do not fit {called}, which takes {takes}: {error}") from None


def _numbers(result: Any) -> dict[str | None, Array]:
    """What the function returned, by name and in its order. A bare number has the name None."""
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping):
        result = {None: result}
    elif not result:
        raise ValueError("the function returned no outputs")
    else:
        for name in result:
            if not isinstance(name, str) or not _OUTPUT_NAME.fullmatch(name) or name == PROGRESS:
                raise ValueError(
                    f"an output cannot be named {name!r}; use letters, digits and underscores, "
                    "with spaces or hyphens between them"
                )
    for name, number in result.items():
        if not jnp.isscalar(number) or isinstance(number, str | bytes) or jnp.iscomplexobj(number):
            raise ValueError(
                "the function must return one real number for each cell, or a dict or NamedTuple "
                "of them" + f", but its output {name!r} is not one" * (name is not None)
            )
    return {name: jnp.asarray(number, float_type(number)) for name, number in result.items()}


def _slope_name(output: str | None, axis: str) -> str:
    return f"d_{axis}" if output is None else f"d_{output}_d_{axis}"


class Kernel:
    """Evaluates chunks of a grid.

    Attributes:
        outputs: The names of the function's outputs; none if it returns a bare number.
        variables: The outputs and then each `d_<output>_d_<axis>`, or `value` and each `d_<axis>`.
        dtype: That of every variable: the widest that the function returns.
    """

    _returned: tuple[str | None, ...] = ()  # learnt as the function is first traced

    def __init__(
        self,
        fn: Callable[..., Any],
        grid: Grid,
        gradient: tuple[str, ...],
        key: Array | None,
        executor: Executor | None = None,
    ) -> None:
        if key is not None and "key" in grid.axes:
            raise ValueError("an axis cannot be named 'key' in this sweep")
        check_call(fn, [*grid.axes, *(() if key is None else ("key",))])
        self._fn, self.grid, self._gradient, self._key = fn, grid, gradient, key
        self.name = getattr(getattr(fn, "func", fn), "__name__", "function")
        self._devices, self._executor = jax.local_devices(backend=platform()), executor

        self._first_cell = np.zeros(len(grid.axes), np.int32), grid.numbers
        with explaining_tracers("function", "write it with jax.numpy"):
            self.dtype = jax.tree.leaves(jax.eval_shape(self._cell, *self._first_cell))[0].dtype
        self.outputs = tuple(name for name in self._returned if name is not None)
        slopes = (_slope_name(output, axis) for output in self._returned for axis in gradient)
        self.variables = (*(self.outputs or ["value"]), *slopes)
        for place, name in enumerate(self.variables):
            if name in grid.axes:
                raise ValueError(f"an axis cannot be named {name!r} in this sweep, as a result is")
            if name in self.variables[:place]:
                raise ValueError(f"two results would be named {name!r}; rename an output")

    @property
    def needs_whole_n(self) -> bool:
        """Whether it has an n that is not whole, and a formula that exists for no such n."""
        if not (self.grid.numbers.get("n", np.zeros(1)) % 1).any():
            return False
        return any(sizes_made_in(IN_WHOLE_NUMBERS, jax.make_jaxpr(self._cell)(*self._first_cell)))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the layout, the traced program and every number that the program holds."""
        program = digest(jax.make_jaxpr(self._cell)(*self._first_cell))
        if program.opaque:
            return self._as_lowered()
        draws = jax.config.values["jax_threefry_partitionable"]
        return self._with_layout((program.sha256, jax.__version__, platform(), draws))

    def made(self, fingerprint: Any) -> bool:
        """Whether a saved sweep is this one. Up to 0.2.0, each was known by its lowered text."""
        return fingerprint == self.fingerprint or fingerprint == self._as_lowered()

    def _as_lowered(self) -> str:
        """This also depends on which traces JAX's caches have kept, so it can refuse in error."""
        # The text of a program leaves large constants out.
        held = constants(jax.make_jaxpr(self._cell)(*self._first_cell))
        return self._with_layout(jax.jit(self._cell).lower(*self._first_cell).as_text(), held)

    def _with_layout(self, program: Any, held: Iterable[Any] = ()) -> str:
        layout: tuple[Any, ...] = (list(self.grid.axes), self.grid.chunk_shape)
        if self.outputs or self.grid.names:
            layout += (self.outputs, self.variables, self.grid.names)
        whole = hashlib.sha256(repr((program, layout)).encode())
        for array in (*jax.tree.leaves(self._first_cell), *held):
            whole.update(as_array(array).tobytes())
        return whole.hexdigest()

    def _variables(self, arguments: dict[str, Any]) -> dict[str, Array]:
        """The outputs and their slopes, in one cell."""

        def outputs(varied: dict[str, Array]) -> dict[str | None, Array]:
            found = _numbers(self._fn(**(arguments | varied)))
            self._returned = self._returned or tuple(found)
            if {*found} != {*self._returned}:
                raise ValueError("the function must return the same outputs for every name")
            return found

        def one(output: str | None, varied: dict[str, Array]) -> Array:
            return outputs(varied)[output]

        if not self._gradient:
            return {name or "value": number for name, number in outputs({}).items()}
        varied = {axis: arguments[axis] for axis in self._gradient}
        variables: dict[str, Array] = {}
        if not self._returned:
            outputs({})
        # One at a time: in a Jacobian, 0 times one output's infinite slope would spoil them all.
        for output in self._returned:
            result, slopes = jax.value_and_grad(partial(one, output))(varied)
            # A failed cell has no slope, though a bound gives it 0 to protect shared gradients.
            variables |= {output or "value": result} | {
                _slope_name(output, axis): jnp.where(
                    jnp.isnan(result), jnp.nan, slope.astype(result.dtype)
                )
                for axis, slope in slopes.items()
            }
        return variables

    def _cell(self, index: Array, axes: dict[str, Array]) -> dict[str, Array]:
        """The variables at one place on the axes of numbers, for every combination of names."""
        order, names = list(self.grid.axes), self.grid.names
        numbers = {axis: axes[axis][index[i]] for i, axis in enumerate(order) if axis in axes}
        cells = []
        for picks in itertools.product(*(range(len(values)) for values in names.values())):
            places = dict(zip(names, picks, strict=True))
            arguments = numbers | {axis: names[axis][i] for axis, i in places.items()}
            if (key := self._key) is not None:
                # By the cell's place, so that its draws do not depend on chunks or devices.
                for i, axis in enumerate(order):
                    key = jax.random.fold_in(key, places[axis] if axis in places else index[i])
                arguments["key"] = key
            cells.append(self._variables(arguments))
        found = jax.tree.map(lambda *each: jnp.stack(each), *cells) if names else cells[0]
        dtype = jnp.result_type(*(values.dtype for values in found.values()))
        return {name: values.astype(dtype) for name, values in found.items()}

    def _chunk(self, corner: Array, axes: dict[str, Array]) -> dict[str, Array]:
        whole = self.grid.chunk_shape
        named = [i for i, axis in enumerate(self.grid.axes) if axis not in axes]
        shape = [1 if i in named else length for i, length in enumerate(whole)]
        offsets = jnp.unravel_index(jnp.arange(math.prod(shape), dtype=np.int32), shape)
        # A short chunk repeats its last cells, so that every chunk has one shape.
        last = [length - 1 for length in self.grid.shape]
        indices = [jnp.minimum(corner[0, i] + offset, last[i]) for i, offset in enumerate(offsets)]
        cells = jax.vmap(self._cell, (0, None))(jnp.stack(indices, axis=1), axes)
        # The cells come with the axes of names last.
        order = [i for i in range(len(whole)) if i not in named] + named
        return {
            name: values.reshape([whole[i] for i in order]).transpose(np.argsort(order))[None]
            for name, values in cells.items()
        }

    @cached_property
    def _launch(self) -> Callable[[Sequence[int]], dict[str, Array]]:
        """Starts a chunk on each device, or as many as are given."""
        mesh = Mesh(np.array(self._devices), ("chunks",), axis_types=(AxisType.Auto,))
        split, whole = PartitionSpec("chunks"), PartitionSpec()
        # Every device runs the same program on the same shape, so their number changes no bit.
        compiled = jax.jit(
            jax.shard_map(
                self._chunk, mesh=mesh, in_specs=(split, whole), out_specs=split, check_vma=False
            )
        )
        axes = jax.device_put(self.grid.numbers, NamedSharding(mesh, whole))

        def launch(chunks: Sequence[int]) -> dict[str, Array]:
            batch = np.resize(chunks, mesh.size)
            corners = np.array([[s.start for s in self.grid.region(i)] for i in batch], np.int32)
            return compiled(jax.device_put(corners, NamedSharding(mesh, split)), axes)

        return launch

    def evaluate(self, chunks: Iterable[int]) -> Iterator[tuple[int, Chunk]]:
        """Yield the chunks in order. The devices, or the workers, go on to the next meanwhile."""
        if self._executor is not None:
            own = self._fn, self.grid, self._gradient, self._key
            yield from in_order(
                self._executor, partial(_on_a_worker, self.fingerprint, *own), chunks
            )
            return
        waiting = iter(chunks)
        batches = iter(lambda: [*itertools.islice(waiting, len(self._devices))], [])
        started = ((batch, self._launch(batch)) for batch in batches)
        for (batch, running), _ in itertools.pairwise(itertools.chain(started, [([], {})])):
            fetched = jax.device_get(running)
            for slot, chunk in enumerate(batch):
                real = tuple(slice(s.stop - s.start) for s in self.grid.region(chunk))
                yield chunk, {name: fetched[name][slot][real] for name in self.variables}


def _on_a_worker(fingerprint: str, *arguments: Any) -> Callable[[int], tuple[int, Chunk]]:
    if (kernel := Kernel(*arguments)).fingerprint != fingerprint:
        raise ValueError(
            "a worker traces another program from the function; give the workers the same "
            "versions and settings of JAX and pacjax, and the same kind of device"
        )
    return lambda chunk: next(kernel.evaluate([chunk]))
