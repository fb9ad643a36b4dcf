"""Examples from NumPy's NPY and NPZ files."""

import functools
import io
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from pacjax.io._data.ambiguity import check_arrays, check_columns, check_shape
from pacjax.io._data.layout import LABEL_NAMES, Examples, Layout, NoLabelColumnError, choose_columns
from pacjax.io._data.spare import Column, distinct_texts
from pacjax.io._data.text import fold, listed, shown
from pacjax.io._files import MAX_BYTES, check_size

_INPUT_KEYS = {"x", "input", "inputs", "features", "data", "images"}
_LABEL_KEYS = LABEL_NAMES | {"labels", "targets"}


def read_npy(path: Path, data: bytes, layout: Layout, labelled: bool, notes: list[str]) -> Examples:
    values = _load(path, str(path), io.BytesIO(data), len(data))
    return _from_one_array(path, values, layout, labelled, notes)


class Archive:
    """The arrays of an NPZ file, each unpacked only when it is asked for."""

    def __init__(self, path: Path, data: bytes) -> None:
        with _explaining_damage(str(path)):
            self._path, self._zip = path, zipfile.ZipFile(io.BytesIO(data))
        names = self._zip.namelist()
        self.keys = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
        if not self.keys or len({*self.keys}) < len(names):
            raise ValueError(
                f"{path} is a ZIP archive but no NPZ file; unpack it, or use numpy.savez"
            )

    @contextmanager
    def _opened(self, key: str) -> Iterator[tuple[str, IO[bytes], int]]:
        member, where = self._zip.getinfo(f"{key}.npy"), f"{self._path}, array {shown(key)}"
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods unpack without regard to the size that the archive declares.
            raise ValueError(f"{where} has an unusual compression; save it with numpy.savez")
        with _explaining_damage(where):
            file = self._zip.open(member)
        with file:
            yield where, file, member.file_size

    def load(self, key: str) -> np.ndarray:
        with self._opened(key) as (where, file, size):
            return _load(self._path, where, file, size)

    def shape(self, key: str) -> tuple[int, ...]:
        with self._opened(key) as (where, file, _):
            return _header(where, file)[0]

    def columns(self, keys: Iterable[str], n: int) -> Iterator[Column]:
        """Those of these arrays that have a number or a text for each of `n` rows."""
        for key in keys:
            with self._opened(key) as (where, file, _):
                shape, dtype, _ = _header(where, file)
            if shape in ((n,), (n, 1)) and dtype.kind in "biufUS":
                yield Column.of_array(key, self.load(key))


def read_npz(path: Path, data: bytes, layout: Layout, labelled: bool, notes: list[str]) -> Examples:
    archive = Archive(path, data)
    keys, load = archive.keys, archive.load
    if len(keys) == 1:
        return _from_one_array(path, load(keys[0]), layout, labelled, notes)
    y_keys = [k for k in keys if fold(k) == fold(layout.label or "")]
    if layout.label is None:
        y_keys = _called(keys, _LABEL_KEYS)
    if labelled and len(y_keys) != 1:
        raise ValueError(
            f"{path}: the labels are not plainly one of the arrays {listed(keys)}; "
            "name their array with --label"
        )
    others = [key for key in keys if key not in y_keys]
    x_keys = _called(others, _INPUT_KEYS) or others
    if len(x_keys) != 1:
        raise ValueError(
            f"{path}: the inputs are not plainly one of the arrays {listed(keys)}; "
            "save one sample to a file, as numpy.savez(path, x=inputs, y=labels)"
        )
    used = f"inputs from {shown(x_keys[0])}" + labelled * f" and labels from {listed(y_keys)}"
    notes.append(f"{path}: took {used}, of the arrays {listed(keys)}.")
    of_inputs, values = f"{path}, array {shown(x_keys[0])}", load(x_keys[0])
    x, shape = _inputs(of_inputs, values, layout, notes), values.shape[1:]

    def could_be_labels(key: str) -> bool:
        return archive.shape(key) in ((len(x),), (len(x), 1), (len(x), layout.n_classes))

    def column(key: str) -> Iterable[str]:
        """Blank for objects and one-hot rows, which are then judged by their name alone."""
        with suppress(ValueError):
            array = load(key).reshape(len(x))
            return map(str, array.astype(int) if array.dtype == bool else array)
        return [""] * len(x)

    def refuse_guesses() -> None:
        check_shape(of_inputs, shape, layout)
        if labelled and layout.label is None:
            spare = y_keys + [key for key in others if key not in x_keys and could_be_labels(key)]
            check_arrays(path, spare, column, layout)

    where = f"{path}, array {listed(y_keys)}"
    labels = _labels(where, load(y_keys[0]), len(x), layout) if labelled else []
    spare = [*archive.columns((key for key in others if key not in x_keys), len(x))]
    return _examples(where, x, labels, layout, refuse_guesses)._replace(spare=spare)


def _called(keys: list[str], names: Collection[str]) -> list[str]:
    """The keys that have one of the names, alone or as a part, like x_test."""
    exact = [key for key in keys if fold(key) in names]
    return exact or [key for key in keys if any(part in names for part in fold(key).split("_"))]


@contextmanager
def _explaining_damage(where: str) -> Iterator[None]:
    try:
        yield
    except (
        *(ValueError, TypeError, SyntaxError, TokenError, EOFError),
        *(OSError, RuntimeError, zipfile.BadZipFile, zlib.error),
    ):
        raise ValueError(f"{where} is damaged or cut short; save it again with NumPy") from None


def _header(where: str, file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype, int]:
    """An array's shape and type, and the byte at which its values start."""
    with _explaining_damage(where):
        old = npy.read_magic(file) == (1, 0)
        opening = io.BytesIO(file.read(2**16))
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(opening)
    return shape, dtype, npy.MAGIC_LEN + opening.tell()


def _load(path: Path, where: str, file: IO[bytes], size: int) -> np.ndarray:
    """Check what the header claims before any memory is set aside for it."""
    shape, dtype, start = _header(where, file)
    if dtype.hasobject:
        raise ValueError(
            f"{where} holds Python objects in a pickle, which could run code and is never loaded; "
            "save inputs with .astype(float) and class names with .astype(str)"
        )
    if dtype.kind not in "biufUS" or not shape or min(shape) < 1:
        raise ValueError(
            f"{where} has type {dtype} and shape {shape}; save a plain array of real numbers, "
            "with a row for each example"
        )
    check_size(path, shape[0], math.prod(shape))
    needed = math.prod(shape) * dtype.itemsize
    if needed > MAX_BYTES:
        raise ValueError(
            f"{where} unpacks to over {MAX_BYTES >> 20} MiB, the limit; use fewer rows"
        )
    if start + needed < size:
        raise ValueError(f"{where} goes on after its first array; save all the rows as one array")
    with _explaining_damage(where):
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _from_one_array(
    path: Path, values: np.ndarray, layout: Layout, labelled: bool, notes: list[str]
) -> Examples:
    if values.ndim != 2 or values.shape[1] != layout.n_features + 1:
        if not labelled:
            x = _inputs(str(path), values, layout, notes)
            check = functools.partial(check_shape, str(path), values.shape[1:], layout)
            return _examples(str(path), x, [], layout, check)
        unlabelled = math.prod(values.shape[1:]) == layout.n_features
        raise (NoLabelColumnError if unlabelled else ValueError)(
            f"{path} has shape {values.shape}, but needs {layout.n_features + 1} columns, for the "
            "model's inputs and a label; add the labels as a column, or use "
            "numpy.savez(path, x=inputs, y=labels)"
        )
    names = dict.fromkeys(range(values.shape[1]), "")
    features, label, settled = columns = choose_columns(path, names, layout, True, notes)
    assert label is not None
    x = _inputs(str(path), values[:, features], layout, notes)
    where, y = f"{path}, column {label + 1}", values[:, label]
    if not labelled and layout.label is None and (np.floor(y) < y).any():
        raise ValueError(f"{where} holds fractions, not labels; save the model's inputs alone")
    labels = _labels(where, y, len(x), layout) if labelled else []

    def cells(wanted: Sequence[int]) -> Iterator[tuple[str, ...]]:
        return zip(*(map(str, map(float, values[:, c])) for c in wanted), strict=True)

    check = functools.partial(check_columns, path, names, columns, x, cells, layout, labelled)
    return _examples(where, x, labels, settled, check)


def _examples(
    where: str, x: np.ndarray, labels: list[str], layout: Layout, refuse_guesses: Callable[[], None]
) -> Examples:
    rows = np.arange(1, len(x) + 1)
    return Examples(x, labels, rows, lambda i: f"{where}, row {i + 1}", layout, refuse_guesses)


def _inputs(where: str, values: np.ndarray, layout: Layout, notes: list[str]) -> np.ndarray:
    if values.dtype.kind in "US":
        raise ValueError(f"{where} holds text; use numpy.savez(path, x=numbers, y=labels)")
    if math.prod(values.shape[1:]) != layout.n_features:
        raise ValueError(
            f"{where} has shape {values.shape}, but the model takes {layout.n_features} inputs; "
            "save one example a row"
        )
    if layout.transpose is not None:
        if sorted(layout.transpose) != [*range(values.ndim - 1)]:
            raise ValueError(
                f"{where} has examples of shape {values.shape[1:]}, so --transpose must list each "
                f"of their axes once, from 0 to {values.ndim - 2}"
            )
        values = values.transpose(0, *(axis + 1 for axis in layout.transpose))
        notes.append(f"{where}: took each example's axes in the order {listed(layout.transpose)}.")
    if values.ndim > 2:
        notes.append(f"{where}: flattened inputs of shape {values.shape[1:]} in row-major order.")
    if values.dtype.kind != "f":
        notes.append(f"{where}: converted {values.dtype} inputs to floats, with no scaling.")
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "f":
        values = layout.filled(values, where, notes)
    with np.errstate(all="ignore"):
        x = np.ascontiguousarray(values, np.float64)
        faithful = np.isfinite(x) & (x.astype(values.dtype, copy=False) == values)
    if values.dtype.kind in "iu":
        # Casting back can hide that the largest integers were rounded up out of their range.
        faithful &= x < float(np.iinfo(values.dtype).max + 1)
    if not faithful.all():
        row, column = np.unravel_index(np.argmin(faithful), x.shape)
        raise ValueError(
            f"{where}, row {row + 1}, input {column + 1}: {values[row, column]} is not a finite "
            "number that float64 holds exactly; save the number that the model is given"
        )
    return x


def _labels(where: str, y: np.ndarray, n_rows: int, layout: Layout) -> list[str]:
    """The labels as text, so that arrays and tables follow the same rules."""
    if y.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{where} has shape {y.shape}, but there are {n_rows} inputs; save one label for "
            "each, using .argmax(axis=1) if they are one-hot"
        )
    if y.dtype.kind == "b" and "true" not in map(fold, layout.classes or ()):
        y = y.astype(int)
    return as_text(y)


def as_text(values: np.ndarray) -> list[str]:
    texts, places = distinct_texts(values)
    return [texts[place] for place in places.tolist()]
