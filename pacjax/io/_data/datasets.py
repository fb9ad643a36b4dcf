"""The one way in for users' data: every row is read as written, or the file is refused."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax._ids import halves
from pacjax.io._data.arrays import read_npy, read_npz
from pacjax.io._data.classes import class_key, spelling
from pacjax.io._data.layout import Layout
from pacjax.io._data.spare import check_independent
from pacjax.io._data.tables import read_table
from pacjax.io._data.text import is_missing, is_number, listed, shown
from pacjax.io._files import NPY, is_npz, read_bytes, unpacked

__all__ = ["Dataset", "Layout", "class_indices", "read_dataset"]

_REMEDY = "list the classes with --classes, in the order of the model's outputs"


@dataclass(frozen=True, eq=False)
class Dataset:
    """The examples in one file.

    Attributes:
        x: Finite float64 inputs, of shape (rows, n_features).
        y: Class indices, of shape (rows,); None if read without labels.
        layout: The given layout with whatever this file settled, for reading the next file.
        sha256: Hash of the file's bytes, in hexadecimal.
        lines: Each row's line in a text file, or its number in an array, from 1.
        notes: A sentence for each decision that the user should see.
    """

    x: np.ndarray
    y: np.ndarray | None
    layout: Layout
    sha256: str
    lines: np.ndarray
    notes: tuple[str, ...]


def read_dataset(
    path: str | PathLike[str],
    layout: Layout,
    *,
    labelled: bool = True,
    independent: bool = False,
    may_guess: bool = False,
) -> Dataset:
    """Read a table, an NPY file or an NPZ file, compressed or not. Its contents show which.

    With `labelled=False` a label column is optional, and its labels are not used. With
    `independent`, the rows must be a sample, in which no id is repeated. With `may_guess`, a file
    that can be read in two ways is read in the usual one. That is for a caller who knows from a
    hash what the result must be.

    Raises:
        ValueError: One sentence with the file, the place in it and the remedy.
    """
    path = Path(path)
    stored = read_bytes(path, packed=True)
    data = unpacked(path, stored)
    read = read_npy if data.startswith(NPY) else read_npz if is_npz(path, data) else read_table
    notes: list[str] = []
    found = read(path, data, layout, labelled, notes)
    layout, y = found.layout, None
    if not may_guess:
        found.refuse_guesses()
    elif layout.codes is None:
        layout = replace(layout, codes=tuple(range(layout.n_classes)), are_sorted=False)
    if labelled:
        y, layout = class_indices(path, found.labels, found.place, layout, notes)
    if independent and found.spare:
        check_independent(found.spare, halves(found.x) if y is None else y, found.place)
    return Dataset(found.x, y, layout, hashlib.sha256(stored).hexdigest(), found.lines, (*notes,))


def class_indices(
    path: Path,
    labels: Sequence[str],
    place: Callable[[int], str],
    layout: Layout,
    notes: list[str],
    *,
    typed: bool = False,
) -> tuple[np.ndarray, Layout]:
    """Each label's index, and the layout with the class names if sorting settled them.

    Labels that were `typed` are never sorted into classes, since a slip could pass for one.
    """
    counts = Counter(labels)
    numbered = sum(n for label, n in counts.items() if is_number(label)) * 2 >= len(labels)
    if layout.classes is None and not numbered and not typed:
        names = _sorted_names(counts, layout.n_classes, lambda one: place(labels.index(one)))
        layout = replace(layout, classes=names, are_sorted=True)
        notes.append(
            f"{path}: matched the model's outputs to the sorted class names, {listed(names)}; "
            "--classes gives another order."
        )
    classes = layout.known_classes()
    found, known = classes.read(path, "label", labels, place, notes, typed=typed), classes.known
    if layout.classes is None and found.min() > 0:
        notes.append(f"{path}: no label is 0; if the classes count from 1, give --classes.")
    order = np.argsort(known)
    return order[np.array(known)[order].searchsorted(found)].astype(np.int64), layout


def _sorted_names(
    counts: Counter[str], n_classes: int, place: Callable[[str], str]
) -> tuple[str, ...]:
    """The order of scikit-learn's `classes_`, in which capitals come before small letters."""
    names: dict[object, str] = {}
    for label, _ in counts.most_common():
        first = names.setdefault(class_key(label), spelling(label))
        if not first:
            raise ValueError(f"{place(label)}: the label is empty; fill it in")
        if is_missing(label) or is_number(label):
            problem = f"{shown(label)} is no class name"
        elif first != spelling(label):
            problem = f"{shown(label)} and {shown(first)} could be one class or two"
        else:
            continue
        raise ValueError(f"{place(label)}: {problem}; correct it, or {_REMEDY}")
    found = sorted(names.values())
    if len(found) != n_classes:
        raise ValueError(
            f"{place(label)}: with {shown(label)} the class names number {len(found)} "
            f"({listed(found)}), but the model has {n_classes} classes; correct the labels, or "
            f"{_REMEDY}"
        )
    return tuple(found)
