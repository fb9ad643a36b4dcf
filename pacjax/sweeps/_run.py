"""Running a sweep into memory, a Zarr folder or a CSV file."""

import csv
import io
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from pacjax._escaping import as_cell
from pacjax._executors import check_executor
from pacjax._extras import optional
from pacjax._outputs import explaining_failures, rename_to_new, write_pieces
from pacjax._progress import Progress, silent
from pacjax.sweeps._grid import Chunk, Grid, Kernel
from pacjax.sweeps._store import (
    KEPT,
    Store,
    as_result,
    check_space,
    holds_sweep,
    open_sweep,
    result_attributes,
)

_Chunks = Iterable[tuple[int, Chunk]]

# A float's digits and its comma.
_BYTES_PER_FIELD = 25
_STAGE = "Sweeping"
_MOST_BYTES_IN_MEMORY = 4 * 2**30
# Another process's draft of a chunk is taken to be abandoned once it is so many seconds old.
_STALE = 60


def _fill(
    store: Store, kernel: Kernel, progress: Progress, processes: int = 1, process_id: int = 0
) -> None:
    """Compute this process's share of the missing chunks, and then any that are still missing.

    A chunk is the same whoever computes it, so doing one twice does no harm. The other shares are
    taken from their ends, and the next process's first, so that it seldom happens.
    """
    total, missing = len(kernel.grid.chunks), store.missing()
    shares = [[i for i in missing if i % processes == k] for k in range(processes)]
    others = (share[::-1] for share in shares[process_id + 1 :] + shares[:process_id])
    done = total - len(missing)
    progress(_STAGE, done, total)
    order = itertools.chain(shares[process_id], *others)
    for finished in kernel.evaluate(i for i in order if not store.is_whole(i)):
        store.write(*finished)
        progress(_STAGE, min(done := done + 1, total), total)
    store.tidy(0 if processes == 1 else _STALE)
    progress(_STAGE, total, total)


def _csv_lines(rows: Iterable[Iterable[object]], **style: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **style).writerows(rows)
    return text.getvalue().encode()


def _csv_pieces(grid: Grid, arrays: Chunk, filled: Iterator[int]) -> Iterator[bytes]:
    """A table with one row per cell, in row-major order and in digits that read back exactly.

    `filled` fills the arrays a chunk at a time, and gives its number. It runs only as far as the
    next rows need.
    """
    # Every heading starts with a letter, a digit or "_", so none can be taken for a formula.
    yield _csv_lines([[*grid.axes, *arrays]])
    labels = grid.axes | {
        axis: np.array([*map(as_cell, names)]) for axis, names in grid.names.items()
    }
    runs, last = grid.in_runs(), -1
    for region in map(runs.region, runs.chunks):
        while last < grid.last_chunk(region):
            last = next(filled)
        axes = zip(labels.values(), region, strict=True)
        places = itertools.product(*(axis[part].tolist() for axis, part in axes))
        results = zip(*(array[region].ravel().tolist() for array in arrays.values()), strict=True)
        rows = (place + result for place, result in zip(places, results, strict=True))
        yield _csv_lines(rows, quoting=csv.QUOTE_NONNUMERIC)


def _write_csv(path: Path, draft: Path, pieces: Iterable[bytes]) -> None:
    """Write to `draft` and rename, so that a table which exists is whole."""
    with explaining_failures(path, KEPT):
        try:
            write_pieces(draft, pieces, path)
            rename_to_new(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _check_same_csv(path: Path, pieces: Iterable[bytes]) -> None:
    """A table has no room for a fingerprint, so it is compared as the chunks arrive."""
    with path.open("rb") as file:
        if not all(file.read(len(piece)) == piece for piece in pieces) or file.read(1):
            raise FileExistsError(f"{path} holds another table; choose another path, or delete it")


def _work_folder(table: Path) -> Path:
    return table.with_name(f"{table.name}.partial")


def _in_memory(path: Path | None, kernel: Kernel, progress: Progress) -> Any:
    """The whole result as arrays; with a path, as a CSV file too."""
    grid = kernel.grid
    needed = grid.cells * len(kernel.variables) * kernel.dtype.itemsize
    if needed > _MOST_BYTES_IN_MEMORY:
        raise ValueError(
            f"{grid.cells:.3g} cells would take {needed / 2**30:.3g} GiB of memory, and the limit "
            "is 4; send them to a path that ends in .zarr, or use a smaller grid"
        )
    arrays = {variable: np.empty(grid.shape, kernel.dtype) for variable in kernel.variables}

    def keep(chunks: _Chunks, stage: str) -> Iterator[int]:
        """Copy each chunk into the whole arrays, and yield its number."""
        for chunk, values in chunks:
            for name, array in arrays.items():
                array[grid.region(chunk)] = values[name]
            progress(stage, chunk + 1, len(grid.chunks))
            yield chunk

    computed = keep(kernel.evaluate(grid.chunks), _STAGE)
    if path is None:
        for _ in computed:
            pass
    elif path.exists():
        _check_same_csv(path, _csv_pieces(grid, arrays, computed))
        if holds_sweep(_work_folder(path), kernel):  # a run was killed just as it finished
            shutil.rmtree(_work_folder(path))
    else:
        fields = grid.cells * (len(grid.axes) + len(kernel.variables))
        text = sum(max(len(name.encode()) for name in names) for names in grid.names.values())
        check_space(path, fields * _BYTES_PER_FIELD + grid.cells * text + needed)
        work = _work_folder(path)
        store = Store(work, kernel, path)
        _fill(store, kernel, progress)
        saved = keep(((i, store.read(i)) for i in grid.chunks), "Writing the table")
        _write_csv(path, work / "table.csv", _csv_pieces(grid, arrays, saved))
        shutil.rmtree(work)
    variables = {variable: (list(grid.axes), array) for variable, array in arrays.items()}
    attributes = result_attributes(kernel.name, kernel.outputs)
    return as_result(optional("xarray").Dataset(variables, grid.axes, attributes))


def sweep(
    fn: Callable[..., Any],
    axes: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    gradient: str | Sequence[str] = (),
    key: Array | None = None,
    chunk_size: int = 2**19,
    progress: Progress = silent,
    processes: int | None = None,
    process_id: int | None = None,
    executor: Executor | None = None,
) -> Any:
    """Evaluate a function at every combination of some values, on all devices.

    The grid is built on the devices a chunk at a time, by one compiled program. To use a cluster,
    give an `executor`, or run several `processes` to one Zarr path. It needs the `sweep` extra.

    Args:
        fn: A bound, or any JAX function that takes one value per axis, by keyword, and returns a
            number, or a dict or NamedTuple of numbers. Fix its other arguments with
            `functools.partial`. Numbers are traced, so a bound gives NaN in a cell that is outside
            its domain. A name arrives as a plain string.
        axes: For each argument to vary, its values: all numbers, or all names. If `fn` uses a
            formula that exists only for whole `n`, that axis is rounded to distinct whole numbers.
        out: A path that ends in `.zarr` or `.csv`. If the same sweep was interrupted there, it
            resumes. Anything else that is there is refused, never overwritten.
        gradient: Axes of numbers in which to differentiate.
        key: If given, `fn` also gets a `key` of its own in each cell.
        chunk_size: The most cells that a device takes at once.
        progress: Called with a stage's name, the chunks done and their total.
        processes: How many share the sweep; by default, those of `jax.distributed`, or else one.
        process_id: Which of them this is, from 0.
        executor: Its workers compute the chunks, and this process writes them. `fn` must be
            something that it can send, and for Dask any function is.

    Returns:
        An `xarray.DataArray`. With `gradient`, an `xarray.Dataset` of `value` and each `d_<axis>`.
        With named outputs, a `Dataset` of them and of each `d_<output>_d_<axis>`. A Zarr result is
        read on demand.

    Examples:
        >>> from pacjax import bounds
        >>> axes = {"empirical_risk": [0], "n": [10, 100], "delta": [0.05]}
        >>> result = sweep(bounds.hoeffding, axes)
        >>> print(f"{result.sel(n=100).item():.4f}")
        0.1224
        >>> def both(bound, n):
        ...     upper = getattr(bounds, bound)(0.1, n, 0.05)
        ...     return {"upper": upper, "gap": upper - 0.1}
        >>> result = sweep(both, {"bound": ["hoeffding", "kl"], "n": [10, 100]})
        >>> print(f"{result['gap'].sel(bound='hoeffding', n=100).item():.4f}")
        0.1224
    """
    optional("xarray")
    check_executor(executor)
    if processes is None and process_id is None:
        processes, process_id = jax.process_count(), jax.process_index()
    if processes is None or process_id is None or not 0 <= process_id < processes:
        raise ValueError("give both processes and a process_id from 0 to one less than that")
    path = None if out is None else Path(out)
    if path is not None:
        if path.suffix.lower() not in (".zarr", ".csv"):
            raise ValueError(f"the output path must end in .zarr or .csv, but it is {path}")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"there is no folder {path.parent}; create it first")
        if path.suffix.lower() == ".csv" and processes > 1:
            raise ValueError("several processes cannot share a CSV file; use a .zarr path")
    gradient = (gradient,) if isinstance(gradient, str) else tuple(dict.fromkeys(gradient))
    kernel = Kernel(fn, Grid.of(axes, gradient, chunk_size), gradient, key, executor)
    if kernel.needs_whole_n:
        whole = {**axes, "n": [*dict.fromkeys(kernel.grid.axes["n"].round().tolist())]}
        kernel = Kernel(fn, Grid.of(whole, gradient, chunk_size), gradient, key, executor)
    if path is None or path.suffix.lower() == ".csv":
        return _in_memory(path, kernel, progress)
    _fill(Store(path, kernel, path), kernel, progress, processes, process_id)
    return open_sweep(path)
