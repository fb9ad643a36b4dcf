"""The one way in for users' data: every row is read as written, or the file is refused."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax.io._data.arrays import read_npy, read_npz
from pacjax.io._data.layout import Layout, class_key
from pacjax.io._data.tables import read_table
from pacjax.io._data.text import fold, is_missing, is_number, listed, shown, whole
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
    path: str | PathLike[str], layout: Layout, *, labelled: bool = True, may_guess: bool = False
) -> Dataset:
    """Read a table, an NPY file or an NPZ file, compressed or not. Its contents show which.

    With `labelled=False` a label column is optional, and its labels are not used. With
    `may_guess`, a file that can be read in two ways is read in the usual one. That is for a caller
    who knows from a hash what the result must be.

    Raises:
        ValueError: One sentence with the file, the place in it and the remedy.
    """
    path = Path(path)
    stored = read_bytes(path, packed=True)
    data = unpacked(path, stored)
    read = read_npy if data.startswith(NPY) else read_npz if is_npz(path, data) else read_table
    notes: list[str] = []
    x, labels, lines, place, layout, refuse_guesses = read(path, data, layout, labelled, notes)
    if not may_guess:
        refuse_guesses()
    y = None
    if labelled:
        y, layout = class_indices(path, labels, place, layout, notes)
    return Dataset(x, y, layout, hashlib.sha256(stored).hexdigest(), lines, tuple(notes))


def class_indices(
    path: Path,
    labels: Sequence[str],
    place: Callable[[int], str],
    layout: Layout,
    notes: list[str],
    *,
    may_sort: bool = True,
) -> tuple[np.ndarray, Layout]:
    """Each label's index, and the layout with the class names if sorting settled them."""
    counts = Counter(labels)

    def refuse(label: str, problem: str) -> ValueError:
        return ValueError(f"{place(labels.index(label))}: {problem}")

    for label in counts:
        if not label.strip():
            raise refuse(label, "the label is empty; fill it in")
    numbered = sum(n for label, n in counts.items() if is_number(label)) * 2 >= len(labels)
    if layout.classes is None and not numbered and may_sort:
        layout = replace(layout, classes=_sorted_names(counts, layout.n_classes, refuse))
        notes.append(
            f"{path}: matched the model's outputs to the sorted class names, "
            f"{listed(layout.classes or ())}; --classes gives another order."
        )

    classes = layout.classes or ()
    if not classes or (numbered and not any(map(is_number, classes))):
        known: dict[str | int, int] = {index: index for index in range(layout.n_classes)}
        problem = f"a class index from 0 to {layout.n_classes - 1}; correct it, check --label, or "
        problem += _REMEDY
        if classes:
            notes.append(f"{path}: took the labels as indices from 0 into {listed(classes)}.")
        if 0 not in map(whole, counts):
            notes.append(f"{path}: no label is 0; if the classes count from 1, give --classes.")
    else:
        known = {class_key(name): index for index, name in enumerate(classes)}
        problem = f"one of the classes {listed(classes)}; correct it, or {_REMEDY}"
    indices = {}
    for label in counts:
        if class_key(label) not in known:
            raise refuse(label, f"the label {shown(label)} is not {problem}")
        indices[label] = known[class_key(label)]
    return np.fromiter(map(indices.__getitem__, labels), np.int64, len(labels)), layout


def _sorted_names(
    counts: Counter[str], n_classes: int, refuse: Callable[[str, str], ValueError]
) -> tuple[str, ...]:
    """The order of scikit-learn's `classes_`, in which capitals come before small letters."""
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        if is_missing(label) or is_number(label):
            raise refuse(label, f"{shown(label)} is no class name; correct it, or {_REMEDY}")
        spellings.setdefault(fold(label), label)
    names = sorted(label.strip() for label in spellings.values())
    rarest = [*spellings.values()][-1]
    if len(names) != n_classes:
        raise refuse(
            rarest,
            f"with {shown(rarest)} the class names number {len(names)} ({listed(names)}), but "
            f"the model has {n_classes} classes; correct the labels, or {_REMEDY}",
        )
    respelled = [label for label in counts if label.strip() not in names]
    if respelled and names != sorted(names, key=fold):
        raise refuse(
            respelled[0],
            f"{shown(respelled[0])} is also written in another case, on which the sorted order "
            f"depends; {_REMEDY}",
        )
    return tuple(names)
