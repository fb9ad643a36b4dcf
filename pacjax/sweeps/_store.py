"""A sweep on disk, as a Zarr folder that records which chunks are finished."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax._version import __version__
from pacjax.sweeps._grid import Grid
from pacjax.sweeps._kernel import Chunk, Kernel

FORMAT_VERSION = 1


def check_space(path: Path, needed: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(
            f"{path} needs {needed / 2**30:.3g} GiB but the disk has {free / 2**30:.3g} GiB free; "
            "make room, or use a smaller grid"
        )


@contextlib.contextmanager
def explaining_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            f"the disk is full at {path}; finished chunks are kept, so make room and run the same "
            "sweep again"
        ) from error


def _open_group(path: Path, mode: str) -> Any:
    """A sweep's folder. Anything else is refused, and left as it is."""
    try:
        group = optional("zarr").open_group(path, mode=mode)
        version = group.attrs["pacjax_sweep"]
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a pacjax sweep; choose another path") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has sweep format {version}; upgrade pacjax to read it")
    return group


def _create(path: Path, grid: Grid, kernel: Kernel, name: str) -> None:
    """Build the empty sweep beside its place and rename it there, so racing processes agree."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder) / "sweep"
        group = optional("zarr").create_group(
            draft,
            zarr_format=3,
            attributes={
                "pacjax_sweep": FORMAT_VERSION,
                "pacjax_version": __version__,
                "function": name,
                "fingerprint": kernel.fingerprint,
            },
        )
        for axis, values in grid.axes.items():
            group.create_array(axis, data=values, dimension_names=[axis])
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
        # The hyphen keeps this name apart from every axis.
        group.create_group("pacjax-progress").create_array(
            "done", shape=(len(grid.chunks),), chunks=(1,), dtype=bool, compressors=None
        )
        try:
            draft.rename(path)
        except OSError:
            if not path.exists():
                raise


class Store:
    """Opens or creates the folder of one particular sweep."""

    def __init__(self, path: Path, grid: Grid, kernel: Kernel, name: str) -> None:
        self._path, self._grid = path, grid
        size = int(np.prod(grid.chunk_shape)) * kernel.dtype.itemsize
        chunk_bytes = len(kernel.variables) * size + 8192
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            check_space(path, len(grid.chunks) * chunk_bytes)
            with explaining_a_full_disk(path):
                _create(path, grid, kernel, name)
        if _open_group(path, "r").attrs.get("fingerprint") != kernel.fingerprint:
            raise FileExistsError(
                f"{path} holds a sweep with another function, axes, precision or version of JAX or "
                "pacjax; choose another path, or delete it"
            )
        group = _open_group(path, "r+")
        self._arrays = {variable: group[variable] for variable in kernel.variables}
        self._done = group["pacjax-progress/done"]
        check_space(path, len(self.missing()) * chunk_bytes)

    def missing(self) -> list[int]:
        return np.flatnonzero(~self._done[:]).tolist()

    def read(self, chunk: int) -> Chunk:
        return {name: array[self._grid.region(chunk)] for name, array in self._arrays.items()}

    def write(self, chunk: int, values: Chunk) -> None:
        """Each file appears whole or not at all, and the mark comes last, so a kill is harmless."""
        with explaining_a_full_disk(self._path):
            for variable, array in self._arrays.items():
                array[self._grid.region(chunk)] = values[variable]
            self._done[chunk] = True


def as_result(dataset: Any) -> Any:
    """A DataArray, unless there are gradients too."""
    return dataset["value"].assign_attrs(dataset.attrs) if len(dataset) == 1 else dataset


def open_sweep(path: str | os.PathLike[str]) -> Any:
    """Open a finished sweep's Zarr folder as `sweep` returned it. Values are read on demand.

    Raises:
        ValueError: If the folder holds no sweep, or an unfinished one.
    """
    group = _open_group(Path(path), "r")
    done = group["pacjax-progress/done"][:]
    if not done.all():
        raise ValueError(
            f"{path} has only {done.sum()} of its {done.size} chunks; run the same sweep again to "
            "finish it"
        )
    dataset = optional("xarray").open_zarr(path, chunks=None, consolidated=False)
    dataset.attrs = {"function": group.attrs["function"]}
    return as_result(dataset)
