"""The files behind a classifier's certificate: reading them, recording them and finding them."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from cyclopts import Parameter

from pacjax.certificates import Finding
from pacjax.certificates.internal import Thresholded, plain_data
from pacjax.cli._output import say_notes
from pacjax.io import OnnxModel, load_onnx
from pacjax.io.internal import (
    AmbiguousError,
    Dataset,
    Layout,
    NoLabelColumnError,
    class_key,
    imputed_values,
    onnx_hashes,
    read_dataset,
    sha256_of,
)

Domain = Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True, negative="")]
Transpose = Annotated[
    str | None,
    Parameter(
        help="The order in which to take the axes of each example in an array file. 2,0,1 turns "
        "channels-last images into channels-first ones, and 1,2,0 the other way."
    ),
]
Choices = TypeVar("Choices")


def with_defaults(choices: Choices, **defaults: Any) -> Choices:
    """For what was not given. Until then, a second step can tell what was."""
    unset = {name: value for name, value in defaults.items() if getattr(choices, name) is None}
    return replace(choices, **unset)  # type: ignore[type-var]


def stated(choices: Any) -> dict[str, Any]:
    """A command's options for JSON, which has no infinity."""
    found = plain_data(choices)
    return found | ({"domain": [*map(str, found["domain"])]} if found.get("domain") else {})


def refuse_flags(given: Mapping[str, Any], flags: Iterable[str], reason: str) -> None:
    for name in flags:
        if given[name] is not None and given[name] is not False:
            raise ValueError(f"--{name.replace('_', '-')} {reason}; leave it out")


def refuse_changes(given: Mapping[str, Any], recorded: Mapping[str, Any], when: str) -> None:
    changed = (name for name, value in given.items() if value != recorded.get(name))
    refuse_flags(given, changed, f"was fixed {when}")


def names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(name.strip() for name in text.split(","))


def numbers(option: str, text: str | None) -> np.ndarray | None:
    try:
        return None if text is None else np.array(names(text), float)
    except ValueError:
        raise ValueError(f"--{option} must be numbers with commas between, but is {text}") from None


def axes(text: str | None) -> tuple[int, ...] | None:
    order = numbers("transpose", text)
    if order is not None and sorted(order) != [*range(len(order))]:
        raise ValueError(f"--transpose must list each axis once, from 0, but is {text}")
    return None if order is None else tuple(map(int, order))


def is_named_as_model(path: Path) -> bool:
    return path.name.lower().endswith((".onnx", ".onnx.gz"))


class Classifier(Thresholded):
    """An ONNX model as a classifier."""

    network: OnnxModel

    @classmethod
    def load(cls, path: Path, threshold: float | None) -> "Classifier":
        network = load_onnx(path)
        if network.output_size == 1 and (threshold is None or not abs(threshold) < float("inf")):
            raise ValueError(
                f"{path} has one output; give --threshold, above which it means class 1: 0.5 for "
                "a probability, or 0 for a logit"
            )
        if network.output_size > 1 and threshold is not None:
            raise ValueError(f"{path} has {network.output_size} outputs, so leave out --threshold")
        return cls(network, threshold)

    def layout(self, **choices: Any) -> Layout:
        shape, classes = self.network.input_shape, max(self.network.output_size, 2)
        example = shape[1:] if shape[:1] == (1,) else shape
        choices |= {"input_shape": example, "imputed": imputed_values(self.network)}
        return Layout(self.network.input_size, classes, **choices)


def recorded_layout(source: dict[str, Any], classifier: Classifier) -> Layout:
    """A certificate that was made in Python has none, but may name its classes and its inputs."""
    own = classifier.layout()
    if "layout" not in source:
        named: Any = {key: (*map(str, given),) for key, given in source.get("names", {}).items()}
        return replace(own, **named)
    # Missing inputs are filled in as the model says, whatever the certificate does.
    return replace(Layout.from_dict(source["layout"]), imputed=own.imputed)


def described(path: Path, sha256: str | None, folder: Path | None) -> dict[str, Any]:
    """Where a file is, both absolutely and from the certificate's folder, and its hash."""
    entry = {"name": path.name, "sha256": sha256, "path": str(path.absolute())}
    if folder is not None:
        with contextlib.suppress(ValueError):  # on another drive
            entry["relative_path"] = os.path.relpath(
                path.parent.resolve() / path.name, folder.resolve()
            )
    return entry


def described_model(path: Path, network: OnnxModel, folder: Path | None) -> dict[str, Any]:
    return described(path, network.sha256, folder) | onnx_hashes(network)


def located(entry: Any, folder: Path) -> Path | None:
    """The recorded file, if it has moved with the folder, been put into it, or stayed put."""
    keys = ("relative_path", "name", "path") if isinstance(entry, dict) else ()
    places = [folder / entry[key] for key in keys if isinstance(entry.get(key), str)]
    found = [place for place in places if os.path.isfile(place)]
    # A stranger of the same name must not hide the real one.
    return (
        next((place for place in found if sha256_of(place) == entry.get("sha256")), found[0])
        if found
        else None
    )


def another(name: str, error: ValueError) -> Finding:
    """For a check, when a file cannot be read as the certified one was."""
    if isinstance(error.__cause__, OSError):
        raise error  # a file that cannot be read says nothing against the certificate
    return Finding(name, "failed", f"It is not the one certified: {error}.")


@dataclass(kw_only=True)
class Files:
    """Those that a command has read, by role, and what the readers decided."""

    folder: Path | None
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def record(self, role: str, path: Path, sha256: str, notes: Iterable[str]) -> None:
        self.files[role] = described(path, sha256, self.folder)
        twins = [other for other, entry in self.files.items() if entry["sha256"] == sha256]
        if "design" in twins and len(twins) > 1:
            twins.remove("design")
            raise ValueError(
                f"{self.files[twins[0]]['name']} is the same file as the design data; the "
                f"{twins[0]} needs rows that had no part in training the model or choosing its "
                "regions"
            )
        self.notes += [note.replace(str(path), path.name) for note in notes]


@dataclass
class Reader(Files):
    """Reads one file after another, so that each is matched to the columns of the first."""

    layout: Layout

    def _dataset(self, path: Path, labelled: bool | None, *, counted: bool) -> Dataset:
        try:
            return read_dataset(path, self.layout, labelled=labelled is not False)
        except ValueError as error:
            if labelled is not None or (isinstance(error, AmbiguousError) and counted):
                raise
            data = read_dataset(path, self.layout, labelled=False)
            if isinstance(error, NoLabelColumnError):
                return data
            return replace(data, notes=(*data.notes, f"Found no usable labels: {error}."))

    def read(self, role: str, path: Path, *, labelled: bool | None) -> Dataset:
        """With `labelled=None`, the labels are read if they can be."""
        data = self._dataset(path, labelled, counted=role == "test")
        self.record(role, path, data.sha256, data.notes)
        self.layout = data.layout
        return data

    def source(self, choices: dict[str, Any]) -> dict[str, Any]:
        """For a certificate's field of that name."""
        layout = self.layout.to_dict()
        return {"files": self.files, "layout": layout, "choices": choices, "notes": self.notes}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the model's outputs and the files' columns are understood.

    Args:
        label: The label's column, by name or by number from 1.
        classes: The classes' names in the order of the model's outputs, such as cat,dog.
        features: The input columns in the model's order, such as width,height.
        threshold: For a model with one output, the value above which it means class 1.
        of_class: Count only inputs of this class, and bound how often it is missed.
    """

    label: str | None = None
    classes: str | None = None
    features: str | None = None
    threshold: float | None = None
    of_class: str | None = None

    def start(
        self, model: Path, out: Path | None, transpose: str | None
    ) -> tuple[Classifier, Reader]:
        """The model, and a reader for its data."""
        classifier = Classifier.load(model, self.threshold)
        if len(shape := classifier.network.input_shape) > 1 and shape[0] > 1:
            whole = f"{model}: one input has the shape {shape}."
            say_notes([f"{whole} If {shape[0]} is a batch, export the model with a batch of 1."])
        listed = {
            "classes": names(self.classes),
            "features": names(self.features),
            "transpose": axes(transpose),
        }
        files = {"model": described_model(model, classifier.network, out)}
        layout = classifier.layout(label=self.label, **listed)
        return classifier, Reader(layout, folder=out, files=files)

    def class_index(self, layout: Layout) -> int | None:
        if self.of_class is None:
            return None
        for listed in (layout.classes or (), tuple(map(str, range(layout.n_classes)))):
            if class_key(self.of_class) in (keys := [*map(class_key, listed)]):
                return keys.index(class_key(self.of_class))
        known = ", ".join(layout.classes or ()) or f"0 to {layout.n_classes - 1}"
        raise ValueError(f"--of-class {self.of_class} is not a class; they are {known}")
