"""How the columns of a file map onto a model's inputs and label."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacjax.io._data.classes import Classes, spelling
from pacjax.io._data.table import Table, column_name
from pacjax.io._data.text import fold, listing, quote

# A column called y is as often a coordinate as a label.
SURE_LABEL_NAMES = frozenset({"label", "class", "target"})
LABEL_NAMES = SURE_LABEL_NAMES | {"y"}


class NoLabelColumnError(ValueError):
    """A file has the model's inputs, and no labels."""


@dataclass(frozen=True)
class Layout:
    """What is known of a model's data files, from the model, the user and files already read.

    Attributes:
        n_features: Numbers in one input of the model.
        n_classes: Classes that the model tells apart.
        label: The label's column, by name or by number from 1, or its array in an NPZ file.
        classes: Class names, in the order of the model's outputs.
        features: Column names, in the order of the model's inputs.
        label_heading: The name of the first label column read, which later files prefer.
        needs_header: Whether the first table would have been misread without its header, so
            that later ones must have a header too. None until a table is read.
        input_shape: The shape in which the model takes one input, without a batch axis.
        transpose: The order in which to take the axes of each example in an array, from 0.
        imputed: What the model itself takes each input to be where it is missing, if it does.
        codes: The number that stands for each of `classes` in a file, if the user gave them.
        are_sorted: Whether `classes` are only the names in the first file, in sorted order.
    """

    n_features: int
    n_classes: int
    label: str | None = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    label_heading: str | None = None
    needs_header: bool | None = None
    input_shape: tuple[int, ...] | None = None
    transpose: tuple[int, ...] | None = None
    imputed: tuple[float, ...] | None = None
    codes: tuple[int, ...] | None = None
    are_sorted: bool = False

    def __post_init__(self) -> None:
        for option, names, count, key, what in (
            ("--classes", self.classes, self.n_classes, spelling, "classes"),
            ("--features", self.features, self.n_features, fold, "inputs"),
        ):
            if names is not None and not len(names) == len({*map(key, names)} - {""}) == count:
                raise ValueError(
                    f"{option} lists {listing(names) or 'nothing'}; give {count} different names, "
                    f"one for each of the model's {what}"
                )

    def known_classes(self) -> Classes:
        """The model's, in the order of its outputs. With no names, they are those places."""
        known = Classes.from_flag(self.classes).known or range(self.n_classes)
        codes = dict(zip(self.codes or (), known, strict=False))
        return Classes(known, closed=True, stated=not self.are_sorted, codes=codes)

    def to_dict(self) -> dict[str, Any]:
        rare = ("imputed", "codes", "are_sorted")
        fields = {k: v for k, v in asdict(self).items() if k not in rare or v}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in fields.items()}

    def impute(self, x: np.ndarray, where: str, notes: list[str]) -> np.ndarray:
        """Rows of inputs on which the model does what it does on `x`, whose NaNs are missing."""
        if self.imputed is None or not (missing := np.isnan(x)).any():
            return x
        notes.append(
            f"{where}: filled in missing inputs ({missing.sum():,}) as the model's imputer does. "
            "Regions and noise apply to the inputs so filled."
        )
        return np.where(missing, np.array([self.imputed]), x)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Layout":
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        return cls(**values)


class Examples(NamedTuple):
    """A file's rows with their labels as written, and the place of each row's label in words.

    `refuse_guesses` raises an error if the file could have been read in another way.
    """

    x: np.ndarray
    labels: Sequence[str]
    lines: np.ndarray
    place: Callable[[int], str]
    layout: Layout
    refuse_guesses: Callable[[], None]
    # Its columns that are not `used` may be ids.
    table: Table | None = None
    used: Container[int | None] = ()


def index_columns(names: Mapping[int, str]) -> list[int]:
    """Those of a pandas index, which come first and have one of a few headings."""
    headings = ("", "unnamed: 0", "index", "level_0") if any(names.values()) else ()
    return [*takewhile(lambda column: fold(names[column]) in headings, names)]


def choose_columns(
    path: Path, names: Mapping[int, str], layout: Layout, labelled: bool, notes: list[str]
) -> tuple[list[int], int | None, Layout]:
    """The positions of the features, in the model's order, and of the label; and the new layout.

    The headings in `names` are all empty if there is no header.
    """
    headed = any(names.values())
    free = {column: fold(name) for column, name in names.items()}
    features = _named_features(path, free, layout.features) if headed and layout.features else []
    for column in features or index_columns(names):
        del free[column]

    spare = len(free) > (0 if features else layout.n_features)
    label: int | None
    if labelled or (spare and not features):
        label = _label(path, names, free, layout, notes)
    else:
        known = SURE_LABEL_NAMES | {fold(layout.label or "label")}
        label = next((column for column, name in free.items() if name in known), None)
    rest = [column for column in free if column != label]
    if not features:
        features = rest
        _check_count(path, names, features, label, layout)
        if headed:
            seen = {""}
            for column in features:
                if fold(names[column]) in seen:
                    raise ValueError(
                        f"{path}: {column_name(names, column)} has no name of its own; "
                        "give each column a different heading"
                    )
                seen.add(fold(names[column]))
            layout = replace(layout, features=tuple(names[column] for column in features))
            notes.append(
                f"{path}: took the model's inputs to be {listing(names[c] for c in features)}, in "
                "that order; --features gives another."
            )
    if ignored := [names[c] or c + 1 for c in sorted(set(names) - {*features, label})]:
        notes.append(
            f"{path}: ignored the columns with these names or numbers: {listing(ignored)}."
        )

    if not headed and label is not None and layout.needs_header:
        raise ValueError(
            f"{path} has no header, so its columns cannot be matched with those of the other "
            "file; add a header, or give both files the model's order with the label last"
        )
    if not headed and layout.features:
        notes.append(f"{path} has no column names, so its inputs are taken in the model's order.")
    if labelled and label is not None and layout.label_heading is None:
        layout = replace(layout, label_heading=names[label] or None)
    if layout.needs_header is None and label is not None:
        placed = label == max(names) or str(label + 1) == layout.label
        layout = replace(layout, needs_header=not placed or features != sorted(features))
    return features, label, layout


def _named_features(path: Path, free: Mapping[int, str], wanted: Sequence[str]) -> list[int]:
    counts = Counter(free.values())
    for name in wanted:
        if counts[fold(name)] != 1:
            raise ValueError(
                f"{path} has {counts[fold(name)] or 'no'} columns named {quote(name)} among "
                f"{listing(free.values())}; each feature needs one, named as in --features or in "
                "the other file"
            )
    places = {name: column for column, name in free.items()}
    return [places[fold(name)] for name in wanted]


def _label(
    path: Path, names: Mapping[int, str], free: Mapping[int, str], layout: Layout, notes: list[str]
) -> int:
    if layout.label is not None:
        wanted = fold(layout.label)
        found = [c for c, name in names.items() if wanted in (fold(name) or None, str(c + 1))]
        if len(found) == 1 and found[0] in free:
            return found[0]
        if not any(names.values()):
            raise ValueError(
                f"{path} has no column names, so --label {quote(layout.label)} matches nothing; "
                f"give a column number up to {max(names) + 1}"
            )
        problem = "several columns" if found[1:] else "a feature or index" if found else "nothing"
        raise ValueError(
            f"{path}: --label {quote(layout.label)} matches {problem} among "
            f"{listing(names.values())}; give the name of the label's column"
        )
    if not free:
        raise NoLabelColumnError(
            f"{path} has no column besides the features; add a column of labels"
        )
    last = max(free)
    found = [c for c, name in free.items() if name and name == fold(layout.label_heading or "")]
    found = found or [column for column, name in free.items() if name in LABEL_NAMES]
    if len(found) > 1 and [c for c in found if free[c] in SURE_LABEL_NAMES] != [last]:
        raise ValueError(
            f"{path}: the label could be any of {listing(names[c] for c in found)}; "
            "choose one with --label"
        )
    label = found[0] if len(found) == 1 else last
    notes.append(f"{path}: took {column_name(names, label)} as the label; --label chooses another.")
    return label


def _check_count(
    path: Path, names: Mapping[int, str], features: list[int], label: int | None, layout: Layout
) -> None:
    if len(features) == layout.n_features:
        return
    besides = "" if label is None else f" besides the label in {column_name(names, label)}"
    remedy = "add a header, and " * (not any(names.values()))
    remedy += "name the inputs with --features" + " and the label with --label" * (
        label is not None
    )
    if len(features) < layout.n_features:
        remedy = "add the missing columns, or check --label and --features"
    unlabelled = label is not None and len(features) + 1 == layout.n_features
    raise (NoLabelColumnError if unlabelled else ValueError)(
        f"{path}: the model takes {layout.n_features} inputs, but the file has {len(features)}"
        f"{besides} (columns: {listing(names[c] or c + 1 for c in features) or 'none'}); {remedy}"
    )
