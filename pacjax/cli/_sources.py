"""The files behind a classifier's certificate: reading them, and recording them."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from cyclopts import Parameter

from pacjax.certificates import Record
from pacjax.certificates.internal import Thresholded, plain_data
from pacjax.cli._output import say_notes
from pacjax.io import OnnxModel, load_onnx
from pacjax.io.internal import (
    AmbiguousError,
    Dataset,
    Layout,
    NoLabelColumnError,
    layout_of,
    names_in,
    onnx_hashes,
    read_dataset,
    split_codes,
)
from pacjax.properties.internal import check_classifier

Domain = Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True, negative="")]
Transpose = Annotated[
    str | None,
    Parameter(
        help="The order in which to take the axes of each example in an array file. 2,0,1 turns "
        "channels-last images into channels-first ones, and 1,2,0 the other way."
    ),
]
Choices = TypeVar("Choices")
AnyRecord = TypeVar("AnyRecord", bound=Record)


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


def numbers(option: str, text: str | None) -> np.ndarray | None:
    try:
        return None if text is None else np.array(names_in(text), float)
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
    def load(cls, path: Path, threshold: float | None, output: str | None) -> "Classifier":
        network = load_onnx(path, output=output)
        check_classifier(network, network.output_size)
        if network.output_size == 1 and (threshold is None or not abs(threshold) < float("inf")):
            raise ValueError(
                f"{path} has one output; give --threshold, above which it means class 1: 0.5 for "
                "a probability, or 0 for a logit"
            )
        if network.output_size > 1 and threshold is not None:
            raise ValueError(f"{path} has {network.output_size} outputs, so leave out --threshold")
        return cls(network, threshold)


@dataclass(kw_only=True)
class Files:
    """Those that a command has read, by role, and what the readers decided."""

    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    places: dict[str, tuple[Path, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, c: Record) -> "Files":
        """A first step's, to go on from."""
        files, notes = c.source.get("files", {}), c.source.get("notes", ())
        return Files(files=dict(files), notes=[*notes], places=dict(c._places))

    def record(self, role: str, path: Path, sha256: str | None, notes: Iterable[str] = ()) -> None:
        self.files[role] = self.files.get(role, {}) | {"name": path.name, "sha256": sha256}
        self.places[role] = (path.absolute(),)
        twins = [other for other, entry in self.files.items() if entry["sha256"] == sha256]
        if "design" in twins and len(twins) > 1:
            twins.remove("design")
            raise ValueError(
                f"{self.files[twins[0]]['name']} is the same file as the design data; the "
                f"{twins[0]} needs rows that had no part in training the model or choosing its "
                "regions"
            )
        self.notes += [note.replace(str(path), path.name) for note in notes]

    def record_model(self, role: str, path: Path, network: OnnxModel) -> None:
        self.record(role, path, network.sha256)
        self.files[role] |= onnx_hashes(network)

    def behind(self, c: AnyRecord, **more: Any) -> AnyRecord:
        """The record, with these files and anything more as its source."""
        source = c.source | {"files": self.files, **more, "notes": self.notes}
        return replace(c, source=source, _places=self.places)


@dataclass
class Reader(Files):
    """Reads one file after another, so that each is matched to the columns of the first."""

    layout: Layout
    is_sampled: bool = True

    def _dataset(self, path: Path, labelled: bool | None, *, counted: bool) -> Dataset:
        read = functools.partial(
            read_dataset, path, self.layout, independent=counted and self.is_sampled
        )
        try:
            return read(labelled=labelled is not False)
        except ValueError as error:
            if labelled is not None or (isinstance(error, AmbiguousError) and counted):
                raise
            data = read(labelled=False)
            if isinstance(error, NoLabelColumnError):
                return data
            return replace(data, notes=(*data.notes, f"Found no usable labels: {error}."))

    def read(self, role: str, path: Path, *, labelled: bool | None) -> Dataset:
        """With `labelled=None`, the labels are read if they can be."""
        data = self._dataset(path, labelled, counted=role != "design")
        self.record(role, path, data.sha256, data.notes)
        self.layout = data.layout
        return data

    def behind(self, c: AnyRecord, **more: Any) -> AnyRecord:
        return super().behind(c, layout=self.layout.to_dict(), **more)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the model's outputs and the files' columns are understood.

    Args:
        label: The label's column, by name or by number from 1.
        classes: The classes' names in the order of the model's outputs, such as cat,dog. If
            the labels are numbers, put each one's in front, as in 0=cat,1=dog.
        features: The input columns in the model's order, such as width,height.
        threshold: For a model with one output, the value above which it means class 1.
        of_class: Count only inputs of this class, and bound how often it is missed.
        output: For a model with several outputs, the name of the one that has the classes' scores.
    """

    label: str | None = None
    classes: str | None = None
    features: str | None = None
    threshold: float | None = None
    of_class: str | None = None
    output: str | None = None

    def start(self, model: Path, transpose: str | None) -> tuple[Classifier, Reader]:
        """The model, and a reader for its data."""
        classifier = Classifier.load(model, self.threshold, self.output)
        if len(shape := classifier.network.input_shape) > 1 and shape[0] > 1:
            whole = f"{model}: one input has the shape {shape}."
            say_notes([f"{whole} If {shape[0]} is a batch, export the model with a batch of 1."])
        layout = layout_of(
            classifier.network,
            label=self.label,
            features=names_in(self.features),
            transpose=axes(transpose),
        )
        reader = Reader(self.with_classes(layout))
        reader.record_model("model", model, classifier.network)
        return classifier, reader

    def with_classes(self, layout: Layout) -> Layout:
        if (items := names_in(self.classes)) is None:
            return layout
        classes, codes = split_codes(items)
        return replace(layout, classes=classes, codes=codes, are_sorted=False)

    def class_index(self, layout: Layout) -> int | None:
        if self.of_class is None:
            return None
        classes = layout.known_classes()
        return classes.known.index(classes.named("--of-class", self.of_class))
