"""Examples from NumPy's NPY and NPZ files."""

import functools
import io
import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from pacjax.io._data.ambiguity import check_columns, check_shape
from pacjax.io._data.delimited import Known
from pacjax.io._data.layout import LABEL_NAMES, Examples, Layout, NoLabelColumnError, choose_columns
from pacjax.io._data.table import Column, Table
from pacjax.io._data.text import as_one_line, fold, listing, quote
from pacjax.io._files import (
    NPY,
    check_compression,
    check_size,
    check_unpacked,
    explaining_damage,
    zip_of,
)

# A wider array holds inputs, not a score for each class.
_MOST_CLASSES = 50_000
_INPUT_KEYS = {"x", "input", "inputs", "features", "data", "images"}
_LABEL_KEYS = LABEL_NAMES | {"labels", "targets"}


class Archive:
    """The arrays of an NPZ file, each unpacked only when it is asked for."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self._zip = path, zip_of(path, data)
        names = self._zip.namelist()
        self.keys = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
        if not self.keys or len({*self.keys}) < len(names):
            raise ValueError(
                f"{path} is a ZIP archive but no NPZ file; unpack it, or use numpy.savez"
            )

    def _open(self, key: str) -> tuple[str, IO[bytes], int]:
        """Its place for a message, its contents and their size."""
        member, where = self._zip.getinfo(f"{key}.npy"), f"{self._path}, array {quote(key)}"
        check_compression(where, [member], "save it with numpy.savez")
        with explaining_damage(where, "array"):
            return where, self._zip.open(member), member.file_size

    def load(self, key: str) -> np.ndarray:
        return _load(*self._open(key))

    def header(self, key: str) -> tuple[tuple[int, ...], np.dtype, int]:
        return _header(*self._open(key)[:2])

    def table(self, keys: Sequence[str], n: int, widest: int = 1) -> Table:
        """These arrays as columns of `n` rows. An array `p` of shape (n, 2) is `p_0` and `p_1`."""
        columns, faults, load = list[tuple[str, str, int]](), {}, functools.cache(self.load)
        for key in keys:
            shape, dtype, _ = self.header(key)
            width = shape[1] if len(shape) == 2 and 1 < shape[1] <= widest else 1
            fault = _type_fault(shape, dtype)
            if not fault and shape not in ((n,), (n, width)):
                fault = f"has shape {shape}, but there are {n:,} rows; save one value for each"
            for i in range(width):
                if fault:
                    faults[len(columns)] = f"{self._path}, array {quote(key)} {fault}"
                columns.append((f"{key}_{i}" if width > 1 else key, key, i))
        check_size(self._path, n, 0)

        def column(place: int) -> pa.Array:
            _, key, i = columns[place]
            return _as_arrow(load(key).reshape(n, -1)[:, i])

        names, arrays, _ = zip(*columns, strict=True) if columns else ((), (), ())
        rows = np.arange(1, n + 1)
        return Table(self._path, dict(enumerate(names)), rows, column, faults, arrays=arrays)

    def named_table(self, known: Known) -> Table:
        """All the arrays. Those with `known` names show how many rows there are."""
        keys = [key for key in self.keys if known([key]) or known([f"{key}_0"])] or self.keys
        lengths = [n for key in keys for n in self.header(key)[0][:1]]
        return self.table(self.keys, mode(lengths or [0]), _MOST_CLASSES)


def _as_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "US":
        distinct, codes = np.unique(values, return_inverse=True)
        return pa.DictionaryArray.from_arrays(codes, [*map(as_one_line, distinct.tolist())])
    # Arrow takes only this machine's byte order, and no floats of unusual widths.
    return pa.array(values.astype(float if values.dtype.kind == "f" else values.dtype.type))


def read_arrays(
    path: Path, data: bytes, layout: Layout, labelled: bool, notes: list[str]
) -> Examples:
    if data.startswith(NPY):
        values = _load(str(path), io.BytesIO(data), len(data))
        return _from_one_array(path, values, layout, labelled, notes)
    archive = Archive(path, data)
    keys, load = archive.keys, archive.load
    if len(keys) == 1:
        return _from_one_array(path, load(keys[0]), layout, labelled, notes)
    named = [key for key in keys if fold(key) == fold(layout.label or "")]
    y_keys = _keys_with(keys, _LABEL_KEYS) if layout.label is None else named
    if labelled and len(y_keys) != 1:
        raise ValueError(
            f"{path}: the labels are not plainly one of the arrays {listing(keys)}; "
            "name their array with --label"
        )
    others = [key for key in keys if key not in y_keys]
    x_keys = _keys_with(others, _INPUT_KEYS) or others
    if len(x_keys) != 1:
        raise ValueError(
            f"{path}: the inputs are not plainly one of the arrays {listing(keys)}; "
            "save one sample to a file, as numpy.savez(path, x=inputs, y=labels)"
        )
    used = f"inputs from {quote(x_keys[0])}" + labelled * f" and labels from {listing(y_keys)}"
    notes.append(f"{path}: took {used}, of the arrays {listing(keys)}.")
    of_inputs, values = f"{path}, array {quote(x_keys[0])}", load(x_keys[0])
    x, shape = _inputs(of_inputs, values, layout, notes), values.shape[1:]

    # Objects and one-hot rows are blank in a table, and are then judged by their name alone.
    shapes = (len(x),), (len(x), 1), (len(x), layout.n_classes)
    spare = [key for key in others if key not in x_keys and archive.header(key)[0] in shapes]
    table = archive.table(y_keys + spare, len(x))

    def refuse_guesses() -> None:
        check_shape(of_inputs, shape, layout)
        check_columns(table, [], 0 if labelled else None, x, layout, labelled)

    where = f"{path}, array {listing(y_keys)}"
    labels = _labels(where, load(y_keys[0]), len(x), layout) if labelled else []
    found = _examples(where, x, labels, layout, refuse_guesses)
    return found._replace(table=table, used=range(len(y_keys)))


def _keys_with(keys: list[str], names: Collection[str]) -> list[str]:
    """The keys that have one of the names, alone or as a part, like x_test."""
    exact = [key for key in keys if fold(key) in names]
    return exact or [key for key in keys if any(part in names for part in fold(key).split("_"))]


def _header(where: str, file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype, int]:
    """An array's shape and type, and the byte at which its values start."""
    with explaining_damage(where, "array"):
        old = npy.read_magic(file) == (1, 0)
        opening = io.BytesIO(file.read(2**16))
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(opening)
    return shape, dtype, npy.MAGIC_LEN + opening.tell()


def _type_fault(shape: tuple[int, ...], dtype: np.dtype) -> str | None:
    if dtype.hasobject:
        return (
            "holds Python objects in a pickle, which could run code and is never loaded; "
            "save inputs with .astype(float) and class names with .astype(str)"
        )
    if dtype.kind not in "biufUS" or not shape or min(shape) < 1:
        return (
            f"has type {dtype} and shape {shape}; save a plain array of real numbers, "
            "with a row for each example"
        )
    return None


def _load(where: str, file: IO[bytes], size: int) -> np.ndarray:
    """Check what the header claims before any memory is set aside for it."""
    shape, dtype, start = _header(where, file)
    if fault := _type_fault(shape, dtype):
        raise ValueError(f"{where} {fault}")
    check_size(where, shape[0], math.prod(shape))
    check_unpacked(where, needed := math.prod(shape) * dtype.itemsize)
    if start + needed < size:
        raise ValueError(f"{where} goes on after its first array; save all the rows as one array")
    with explaining_damage(where, "array"):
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
    features, label, settled = choose_columns(path, names, layout, True, notes)
    assert label is not None
    x = _inputs(str(path), values[:, features], layout, notes)
    where, y = f"{path}, column {label + 1}", values[:, label]
    if not labelled and layout.label is None and (np.floor(y) < y).any():
        raise ValueError(f"{where} holds fractions, not labels; save the model's inputs alone")
    labels = _labels(where, y, len(x), layout) if labelled else []
    table = Table(path, names, np.arange(1, len(x) + 1), lambda c: _as_arrow(values[:, c]))
    check = functools.partial(check_columns, table, features, label, x, layout, labelled)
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
        notes.append(f"{where}: took each example's axes in the order {listing(layout.transpose)}.")
    if values.ndim > 2:
        notes.append(f"{where}: flattened inputs of shape {values.shape[1:]} in row-major order.")
    if values.dtype.kind != "f":
        notes.append(f"{where}: converted {values.dtype} inputs to floats, with no scaling.")
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "f":
        values = layout.impute(values, where, notes)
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
    return Column.of("", _as_arrow(y.ravel()), as_one_line).cells()
