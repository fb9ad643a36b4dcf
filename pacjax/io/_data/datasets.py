"""The one way in for users' data: every row is read as written, or the file is refused."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax._ids import outcomes_of
from pacjax.io._data.ambiguity import AmbiguousError, check_columns
from pacjax.io._data.arrays import read_arrays
from pacjax.io._data.classes import class_key, spelling
from pacjax.io._data.formats import read_table
from pacjax.io._data.headers import header_above_numbers
from pacjax.io._data.layout import Examples, Layout, choose_columns
from pacjax.io._data.table import Table, check_independent
from pacjax.io._data.text import fold, is_missing, is_number, listing, quote, whole
from pacjax.io._files import NPY, Contents, is_npz, read_contents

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
    path, notes = Path(path), list[str]()
    data, sha256 = read_contents(path)
    if isinstance(data, bytes) and (data.startswith(NPY) or is_npz(path, data)):
        found = read_arrays(path, data, layout, labelled, notes)
    else:
        found = _read_examples(path, data, layout, labelled, notes)
    layout, y = found.layout, None
    if not may_guess:
        found.refuse_guesses()
    elif layout.codes is None:
        layout = replace(layout, codes=tuple(range(layout.n_classes)), are_sorted=False)
    if labelled:
        y, layout = class_indices(path, found.labels, found.place, layout, notes)
    if independent and found.table and (spare := found.table.spare(found.used)):
        check_independent([*spare.values()], [outcomes_of(found.x, y)], found.place)
    return Dataset(found.x, y, layout, sha256, found.lines, (*notes,))


def _read_examples(
    path: Path, data: Contents, layout: Layout, labelled: bool, notes: list[str]
) -> Examples:
    """Those in a table."""
    if layout.transpose is not None:
        raise ValueError(f"{path} is a table, whose examples have no axes; leave out --transpose")
    named = {*map(fold, layout.features or ())}

    def known(cells: list[str]) -> int:
        return bool(named) and named <= {*map(fold, cells)}

    find = functools.partial(header_above_numbers, path, layout, notes)
    table = read_table(path, data, find, known, notes, layout.n_features)
    if not (len(table.lines) and table.names):
        raise ValueError(f"{path} has a header but no rows; add the examples")
    if not table.is_ordered and layout.features is None:
        raise AmbiguousError(
            f"{path} has other keys, or another order of them, on some lines, so it does not show "
            "the order of the model's inputs; give it with --features"
        )
    if not labelled and not any(table.names.values()):
        # Were an input's column empty, the label would make up the count and pass for an input.
        table = replace(table, names=dict.fromkeys(range(max(table.names) + 1), ""))
    features, label, settled = choose_columns(path, table.names, layout, labelled, notes)

    has_imputer = layout.imputed is not None
    x = table.numbers(features, "the number that the model is given", gaps=has_imputer)
    if has_imputer and (label is None or not labelled):
        _check_unmarked_rows(table, features, x, label)
    table.check_footer(features, np.nan_to_num(x) if has_imputer else x, layout.classes or ())
    x, labels = layout.impute(x, str(path), notes), []
    if label is not None:
        labels = table.texts(label) if labelled else table.column(label).cells()
        table.check_heading(label, labels)
        if not (labelled or layout.label):
            _check_unused_labels(table, label, labels, layout)
    check = functools.partial(check_columns, table, features, label, x, layout, labelled)
    place = functools.partial(table.place, label)
    return Examples(x, labels, table.lines, place, settled, check, table, {*features, label})


def _check_unmarked_rows(
    table: Table, features: list[int], x: np.ndarray, label: int | None
) -> None:
    """With no label to mark it as an example, a row with no inputs could be a gap or a remark."""
    is_blank = np.isnan(x).all(axis=1)
    for column in features if is_blank.any() else ():
        is_blank &= np.array(table.texts(column), object) == ""
    gaps = [line for line in table.skipped or () if table.lines[0] < line < table.lines[-1]]
    for line in [*table.lines[is_blank], *(gaps if label is None else ())][:1]:
        raise ValueError(
            f"{table.path}, line {line} has no inputs; write NaN in their cells if it is an "
            "example, or else delete it"
        )


def _check_unused_labels(table: Table, column: int, labels: list[str], layout: Layout) -> None:
    """The column of a pool that was taken for its labels may be an input, or a part of one."""
    is_split = not table.names[column] and layout.n_features == 1 and table.delimiter in (",", " ")
    for label in filter(is_number, dict.fromkeys(labels)):
        if whole(label) is None:
            problem = "is no label; name the inputs with --features, or this column with --label"
        elif is_split:
            problem = "could be a label or the end of a number; use decimal points, or give --label"
        else:
            continue
        raise ValueError(f"{table.place(column, labels.index(label))}: {quote(label)} {problem}")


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
            f"{path}: matched the model's outputs to the sorted class names, {listing(names)}; "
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
            problem = f"{quote(label)} is no class name"
        elif first != spelling(label):
            problem = f"{quote(label)} and {quote(first)} could be one class or two"
        else:
            continue
        raise ValueError(f"{place(label)}: {problem}; correct it, or {_REMEDY}")
    found = sorted(names.values())
    if len(found) != n_classes:
        raise ValueError(
            f"{place(label)}: with {quote(label)} the class names number {len(found)} "
            f"({listing(found)}), but the model has {n_classes} classes; correct the labels, or "
            f"{_REMEDY}"
        )
    return tuple(found)
