"""A sweep on disk, as a Zarr folder that records which chunks are finished.

Zarr reads a chunk that has no file as NaN, and an axis as zeros. So the files themselves are looked
at: a chunk is whole if it is marked as done, and each variable has a file of the right size for it.
"""

import contextlib
import logging
import math
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax._outputs import drafted_folder, explaining_failures, remove_drafts, require_writable
from pacjax._version import __version__
from pacjax.sweeps._grid import PROGRESS, Chunk, Kernel

# Version 2 adds named outputs and axes of names. A sweep with neither is saved as version 1.
FORMAT_VERSIONS = (1, 2)
KEPT = "finished chunks are kept, so "


def check_space(path: Path, needed: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(
            f"{path} needs {needed / 2**30:.3g} GiB but the disk has {free / 2**30:.3g} GiB free; "
            "make room, or use a smaller grid"
        )


def _storing_every_chunk() -> Any:
    """For arrays opened within. Zarr would leave out a chunk that is all NaN, as if lost."""
    return optional("zarr").config.set({"array.write_empty_chunks": True})


def _open_group(path: Path, mode: str) -> Any:
    """A sweep's folder. Anything else is refused, and left as it is."""
    try:
        group = optional("zarr").open_group(path, mode=mode)
        version = group.attrs["pacjax_sweep"]
    except PermissionError as error:
        raise PermissionError(f"you have no permission to read {path}") from error
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a pacjax sweep; choose another path") from error
    if version not in FORMAT_VERSIONS:
        raise ValueError(f"{path} has sweep format {version}; upgrade pacjax to read it")
    return group


def result_attributes(function: str, outputs: Sequence[str]) -> dict[str, Any]:
    """The attributes of a result."""
    return {"function": function} | ({"outputs": [*outputs]} if outputs else {})


def _create(path: Path, kernel: Kernel) -> None:
    """Build the empty sweep beside its place and rename it there, so racing processes agree."""
    grid = kernel.grid
    with drafted_folder(path) as draft, _storing_every_chunk():
        group = optional("zarr").create_group(
            draft,
            zarr_format=3,
            attributes={
                "pacjax_sweep": 2 if kernel.outputs or grid.names else 1,
                "pacjax_version": __version__,
                **result_attributes(kernel.name, kernel.outputs),
                "fingerprint": kernel.fingerprint,
                "variables": [*kernel.variables],
                "every_chunk_stored": True,
            },
        )
        for axis, values in grid.axes.items():
            # Zarr 3 specifies strings of any length, but not NumPy's, which have a fixed one.
            dtype = str if axis in grid.names else values.dtype
            array = group.create_array(
                axis, shape=values.shape, dtype=dtype, dimension_names=[axis]
            )
            array[:] = values
        for variable in kernel.variables:
            # Floats hardly compress, and without it the space needed is known in advance.
            group.create_array(
                variable,
                shape=grid.shape,
                chunks=grid.chunk_shape,
                dtype=kernel.dtype,
                fill_value=np.nan,
                compressors=None,
                dimension_names=list(grid.axes),
            )
        group.create_group(PROGRESS).create_array(
            "done", shape=(len(grid.chunks),), chunks=(1,), dtype=bool, compressors=None
        )
        try:
            draft.rename(path.resolve())
        except OSError:
            if not (path / "zarr.json").exists():
                raise


def _size(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return None


class _Contents:
    """The arrays of a sweep's folder, and which of their files are whole."""

    def __init__(self, path: Path, mode: str) -> None:
        self.path = path
        with _storing_every_chunk():
            group = _open_group(path, mode)
            self.attributes = dict(group.attrs)
            try:
                value = group[(self.attributes.get("outputs") or ["value"])[0]]
                self.axes = {name: group[name] for name in value.metadata.dimension_names}
                slopes = (f"d_{axis}" for axis in self.axes)
                present = (n for n in slopes if n not in self.axes and (path / n).exists())
                names = self.attributes.get("variables") or ["value", *present]
                self.variables = {name: group[name] for name in names}
                self.done = group[f"{PROGRESS}/done"]
            except (KeyError, ValueError, TypeError) as error:
                raise ValueError(
                    f"{path} has lost the description of one of its arrays; restore it from a "
                    "copy, or delete it and run the sweep again"
                ) from error
        self._missing = [*range(self.done.size)]
        self._counts = value.cdata_shape
        self._bytes = math.prod(value.chunks) * value.dtype.itemsize

    def files(self, chunk: int) -> list[Path]:
        """Each variable's, starting with the value's."""
        place = [*map(str, np.unravel_index(chunk, self._counts))]
        return [self.path.joinpath(name, "c", *place) for name in self.variables]

    def is_marked(self, chunk: int) -> bool:
        return _size(self.path / PROGRESS / "done" / "c" / str(chunk)) == 1

    def damaged_files(self, chunk: int) -> list[Path]:
        return [file for file in self.files(chunk) if _size(file) not in (None, self._bytes)]

    def is_whole(self, chunk: int) -> bool:
        return self.is_marked(chunk) and {*map(_size, self.files(chunk))} == {self._bytes}

    def missing(self) -> list[int]:
        """A chunk that was once seen whole is not looked at again."""
        self._missing = [chunk for chunk in self._missing if not self.is_whole(chunk)]
        return self._missing

    def may_be_nan(self, chunk: int) -> bool:
        """Whether a missing chunk could be whole, in a sweep that stored none that is all NaN."""
        if self.attributes.get("every_chunk_stored") or self.damaged_files(chunk):
            return False
        has_value, *has_slopes = (file.exists() for file in self.files(chunk))
        # A cell with no value has no slope either.
        return self.is_marked(chunk) and (has_value or not any(has_slopes))

    def has_lost(self, axis: str) -> bool:
        array = self.axes[axis]
        try:
            array[:]
        except (RuntimeError, ValueError):
            return True
        if self.attributes.get("every_chunk_stored"):
            return bool(array.nchunks_initialized < array.nchunks)
        # An axis that is all 0 never had a file, nor a folder for one.
        return (self.path / axis / "c").exists() and not array.nchunks_initialized


class Store(_Contents):
    """Opens or creates the folder of one particular sweep. Errors name the path `shown`."""

    def __init__(self, path: Path, kernel: Kernel, shown: Path) -> None:
        grid = kernel.grid
        self._shown, self._grid = shown, grid
        size = math.prod(grid.chunk_shape) * kernel.dtype.itemsize
        chunk_bytes = len(kernel.variables) * size + 8192
        with explaining_failures(shown):
            if not path.exists() or (path.is_dir() and not any(path.iterdir())):
                require_writable(shown)
                check_space(shown, len(grid.chunks) * chunk_bytes)
                _create(path, kernel)
        if not kernel.made(_open_group(path, "r").attrs.get("fingerprint")):
            raise FileExistsError(
                f"{path} holds a sweep with another function, axes, precision or version of JAX or "
                "pacjax; choose another path, or delete it"
            )
        super().__init__(path, "r+")
        check_space(shown, len(self.missing()) * chunk_bytes)
        with explaining_failures(shown, KEPT):
            for axis in filter(self.has_lost, grid.axes):
                shutil.rmtree(path / axis / "c", ignore_errors=True)
                self.axes[axis][:] = grid.axes[axis]

    def read(self, chunk: int) -> Chunk:
        return {name: array[self._grid.region(chunk)] for name, array in self.variables.items()}

    def write(self, chunk: int, values: Chunk) -> None:
        """Each file appears whole or not at all, and the mark comes last, so a kill is harmless."""
        with explaining_failures(self._shown, KEPT):
            # Zarr would try to read what is there, to merge a short last chunk into it.
            for file in self.damaged_files(chunk):
                file.unlink(missing_ok=True)
            for variable, array in self.variables.items():
                array[self._grid.region(chunk)] = values[variable]
            self.done[chunk] = True

    def tidy(self, seconds: float) -> None:
        """Remove the drafts that killed runs left, and Zarr's own that are at least this old."""
        remove_drafts(self.path)
        for draft in self.path.rglob("*.partial"):
            with contextlib.suppress(OSError):
                if not seconds or time.time() - draft.stat().st_mtime > seconds:
                    draft.unlink()


def holds_sweep(path: Path, kernel: Kernel) -> bool:
    """Whether a folder is this very sweep's."""
    try:
        return kernel.made(_open_group(path, "r").attrs.get("fingerprint"))
    except (OSError, ValueError):
        return False


def as_result(dataset: Any) -> Any:
    """A DataArray, unless there are named outputs or gradients."""
    if len(dataset) > 1 or "outputs" in dataset.attrs:
        return dataset
    return dataset["value"].assign_attrs(dataset.attrs)


def open_sweep(path: str | os.PathLike[str]) -> Any:
    """Open a finished sweep's Zarr folder as `sweep` returned it. Values are read on demand.

    Raises:
        ValueError: If the folder holds no sweep, an unfinished one, or one that has lost a part.
    """
    contents = _Contents(Path(path), "r")
    missing, total = contents.missing(), contents.done.size
    if lost := sum(not contents.may_be_nan(chunk) for chunk in missing):
        raise ValueError(
            f"{path} has only {total - lost} of its {total} chunks; run the same sweep again to "
            "compute the rest"
        )
    for axis in filter(contents.has_lost, contents.axes):
        raise ValueError(f"{path} has lost its axis {axis}; run the same sweep again to restore it")
    if missing:
        # Not a warning, which may be an error: most likely nothing is wrong, and it must open.
        logging.getLogger("pacjax").warning(
            "%s has no file for %d of its %d chunks, which read as NaN. It was saved without the "
            "chunks that are all NaN, so to rule out a loss, run the same sweep again.",
            *(path, len(missing), total),
        )
    dataset = optional("xarray").open_zarr(path, chunks=None, consolidated=False)
    dataset.attrs = result_attributes(
        contents.attributes["function"], contents.attributes.get("outputs", ())
    )
    # As in memory: the variables in their order, and names as NumPy's plain strings.
    names = {
        k: axis.values.tolist() for k, axis in dataset.coords.items() if axis.dtype.kind in "TO"
    }
    return as_result(dataset[[*contents.variables]].assign_coords(names))
