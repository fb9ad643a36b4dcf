"""The one reader of a certificate's files: for a command, and again for a check or a bundle."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pacjax import metrics
from pacjax.certificates import Record
from pacjax.certificates.internal import (
    Class,
    Input,
    Naming,
    Sample,
    Thresholded,
    digest,
    for_rows,
    hash_of_predictions,
    kind_of,
    names_in,
    numbers_in,
)
from pacjax.io._data.ambiguity import AmbiguousError, AmbiguousLabelError
from pacjax.io._data.classes import Classes, split_codes
from pacjax.io._data.datasets import Dataset, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.layout import Layout, NoLabelColumnError
from pacjax.io._data.predictions import PredictionFile, check_same_rows, read_predictions
from pacjax.io._files import read_bytes
from pacjax.io._onnx import OnnxModel, load_onnx
from pacjax.io._onnx.model import imputed_values
from pacjax.io._places import AnyRecord, onnx_hashes
from pacjax.io._vnnlib import load_vnnlib
from pacjax.properties.internal import check_classifier

Rows = Dataset | PredictionFile
# What a file holds, its hash, and notes on how it was read.
Read = tuple[Any, str | None, Iterable[str]]


class Reader:
    """Reads one file after another, so that each has the columns and the classes of those before.

    Attributes:
        choices: The command's flags, by name.
        recorded: The certificate or the plan's draft, if its files are being read again.
        files, places: By role, each file's entry for the record, and where it is on this machine.
        notes: A sentence for each decision that the user should see.
        counted: By role, the data files that were counted, as they were read.
        columns: Any groups and slices that those files had.
    """

    def __init__(self, choices: Mapping[str, Any]) -> None:
        self.choices = dict(choices)
        self.recorded: Any = None
        self.files: dict[str, dict[str, Any]] = {}
        self.places: dict[str, tuple[Path, ...]] = {}
        self.notes: list[str] = []
        self.counted: dict[str, Rows] = {}
        self.columns: dict[str, Any] = {}
        self._paths: dict[str, Path] = {}
        self._networks: dict[str, OnnxModel] = {}
        self._layout: Layout | None = None
        self._classes = Classes.from_flag(names_in(choices.get("classes")))

    @classmethod
    def again(cls, c: Any) -> Self:
        """It reads as the command did that made this record."""
        reader = cls(c.source.get("choices", {}))
        reader.recorded, reader.places = c, dict(c._places)
        reader.files, reader.notes = {**c.source.get("files", {})}, [*c.source.get("notes", ())]
        reader._layout = Layout.from_dict(c.source["layout"]) if "layout" in c.source else None
        return reader

    def read(self, one: Input, path: Path) -> Any:
        """An input in the form that a kind takes it."""
        readers = {"rows": self._rows, "predictions": self._predictions, "json": _json}
        readers |= {"property": self._property, "classifier": self._model, "model": self._model}
        readers |= {"matrix": self._matrix}
        value, sha256, notes = readers[one.type](one, path)
        self._paths[one.role] = path
        if self.recorded is None:
            self.record(one.role, path, sha256, notes)
        return value

    def record(self, role: str, path: Path, sha256: str | None, notes: Iterable[str] = ()) -> None:
        own = onnx_hashes(self._networks[role]) if role in self._networks else {}
        self.files[role] = self.files.get(role, {}) | {"name": path.name, "sha256": sha256} | own
        self.places[role] = (path.absolute(),)
        self.notes += [note.replace(str(path), path.name) for note in notes]
        steering = self.files.get("design", {}).get("sha256")
        for other in (r for r in self.counted if self.counted[r].sha256 == steering):
            raise ValueError(
                f"{self.files[other]['name']} is the same file as the design data; the {other} "
                "needs rows that had no part in training the model or choosing its regions"
            )

    def behind(self, c: AnyRecord) -> AnyRecord:
        """The record, with these files and how they were read as its source."""
        source = {"files": self.files, "notes": self.notes}
        if self.recorded is not None:
            return replace(c, source=c.source | source, _places=self.places)
        how: dict[str, Any] = {"layout": self._layout.to_dict()} if self._layout else {}
        how["choices"] = self.choices | ({"seed": c.seed} if "seed" in self.choices else {})
        more = {} if (limit := self.choices.get("threshold")) is None else {"threshold": limit}
        return replace(c, source=c.source | source | how, _places=self.places, **more)

    @property
    def classes(self) -> Classes:
        """A model's, in the order of its outputs; or else those of the predictions so far."""
        return self._layout.known_classes() if self._layout else self._classes

    def class_named(self, flag: str, text: str) -> Class:
        """For a model, the index of its output."""
        found = self.classes.find(flag, text)
        return self.classes.known.index(found) if self._layout else found

    @property
    def pool(self) -> Rows | None:
        """The file whose ids or inputs a sheet shows."""
        rows = self.counted.values()
        return max(rows, key=lambda one: bool(getattr(one, "ids", ())), default=None)

    def _model(self, one: Input, path: Path) -> Read:
        output = self.files.get(one.role, {}).get("output", self.choices.get("output"))
        network, earlier = load_onnx(path, output=output), dict(self._networks)
        self._networks[one.role], notes = network, list[str]()
        if one.type == "model":
            return network, network.sha256, notes
        if self.recorded is not None:
            # A record that was made in Python has no layout, but may name its classes and inputs.
            named = self.recorded.source.get("names", {}).items()
            own = _layout_of(network, **{key: (*map(str, names),) for key, names in named})
            # Missing inputs are filled in as the model says, whatever the record does.
            self._layout = replace(self._layout or own, imputed=own.imputed)
            return network, network.sha256, notes

        _check_threshold(network, path, threshold := self.choices.get("threshold"))
        for role, other in earlier.items():
            _check_alike(other, network, self._paths[role], path)
        if self._layout is None:
            self._layout = self._first_layout(network)
            if len(shape := network.input_shape) > 1 and shape[0] > 1:
                advice = f"If {shape[0]} is a batch, export the model with a batch of 1."
                notes.append(f"{path}: one input has the shape {shape}. {advice}")
        elif imputed_values(network) != self._layout.imputed:
            # No one filling of a missing input would do for both.
            self._layout = replace(self._layout, imputed=None)
        return Thresholded(network, threshold), network.sha256, notes

    def _first_layout(self, network: OnnxModel) -> Layout:
        given: Any = self.choices.get
        items = names_in(given("classes"))
        classes, codes = (None, None) if items is None else split_codes(items)
        order = (
            None if given("transpose") is None else numbers_in("--transpose", given("transpose"))
        )
        if order is not None and sorted(order) != [*range(len(order))]:
            raise ValueError(
                f"--transpose must list each axis once, from 0, but is {given('transpose')}"
            )
        return _layout_of(
            network,
            label=given("label"),
            classes=classes,
            codes=codes,
            features=names_in(given("features")),
            transpose=None if order is None else tuple(map(int, order)),
        )

    def _rows(self, one: Input, path: Path) -> Read:
        if self._layout is None:
            raise ValueError(f"{path} cannot be read without the model")
        data, c = self._dataset(one, path, self._layout), self.recorded
        self._layout, notes = data.layout, [*data.notes]
        if one.counted:
            if not self.counted and (limit := self.choices.get("threshold")) is not None:
                notes.append(f"An output above {limit:.15g} means class {self.classes.known[-1]}.")
            self.counted[one.role] = data
        if c is None:
            y = data.y if one.labelled or one.counted else None
            return data.x if y is None else Sample(data.x, y), data.sha256, notes
        if self.files.get(one.role, {}).get("contents") not in (None, contents(data)):
            raise ValueError(f"{path} has other inputs")
        x = data.x.reshape(len(data.x), *getattr(c, "input_shape", [-1]))
        return x if data.y is None else (x, Naming.of_record(c).labels(data.y)), data.sha256, notes

    def _matrix(self, _: Input, path: Path) -> Read:
        assert self._layout is not None
        data = read_dataset(path, self._layout, labelled=False)
        return data.x.reshape(len(data.x), -1), data.sha256, data.notes

    def _dataset(self, one: Input, path: Path, layout: Layout) -> Dataset:
        """If labels are optional, they are read if they can be, or if a flag speaks of them."""
        given, labelled = self.choices.get, one.labelled
        # Hashes show what a second reading must give, so it may settle what could be read two ways.
        read = functools.partial(
            read_dataset,
            path,
            layout,
            independent=one.counted and one.independent,
            may_guess=self.recorded is not None,
        )
        if labelled is None and one.counted and given("unlabelled"):
            if given("of_class") is not None:
                raise ValueError("--of-class needs labels, so leave out --unlabelled")
            labelled = False
        if labelled is not None:
            return read(labelled=labelled)
        try:
            return read(labelled=True)
        except ValueError as error:
            if one.counted and isinstance(error, AmbiguousLabelError):
                remedy = (
                    "if it has no labels, give --unlabelled, and a table's inputs as --features"
                )
                raise ValueError(f"{error}; {remedy}") from None
            are_wanted = any(given(flag) is not None for flag in ("label", "classes", "of_class"))
            if one.counted and (are_wanted or isinstance(error, AmbiguousError)):
                raise
            data = read(labelled=False)
            if isinstance(error, NoLabelColumnError):
                return data
            return replace(data, notes=(*data.notes, f"Found no usable labels: {error}."))

    def _predictions(self, one: Input, path: Path) -> Read:
        if path.name.lower().endswith((".onnx", ".onnx.gz")):
            raise ValueError(
                f"{path} is a model, not a file of predictions; --help says how to give it inputs"
            )
        given = self.choices.get
        headings = Headings(
            prediction=given(f"{one.role}_column") or given("prediction_column"),
            label=given("label"),
            confidence=given("confidence_column"),
            probabilities=names_in(given("probability_columns")),
            id=given("id_column"),
        )
        named = {"groups": given("group"), "slices": given("slices")}
        # Of two models' files, the first has them.
        others = {
            role: name for role, name in named.items() if name and one.counted and not self.counted
        }
        listed = [*map(metrics.parse, given("metric") or ())]
        data = read_predictions(
            path,
            headings,
            self._classes,
            labelled=bool(one.labelled),
            scored=one.scored,
            independent=one.counted and not given("group"),
            others=others,
            numbers=any(metric.label_span for metric in listed) or None if listed else False,
        )
        self.columns |= data.others
        said, notes = data.predictions, [*data.notes]
        if one.counted:
            notes += [self._match(role, one.role, data, path) for role in self.counted]
            self.counted[one.role] = data
        return (said, data.labels) if one.labelled else said, data.sha256, filter(None, notes)

    def _match(self, earlier: str, role: str, data: PredictionFile, path: Path) -> str:
        """Refuse two models' predictions unless they are for the same rows; say what shows it."""
        first, other = self.counted[earlier], self._paths[earlier]
        assert isinstance(first, PredictionFile)
        is_one_file, both = path.samefile(other), f"{other.name} and {path.name}"
        if is_one_file and first.column == data.column:
            raise ValueError(
                f"{path} is given as both models, and one column would be read for both; give two "
                f"files, or name a column for each with --prediction-column and --{role}-column"
            )
        stated = self.choices.get("id_column") is not None
        if not (is_one_file or (ids := check_same_rows(first, data, (other, path), stated=stated))):
            return f"{both} are matched by their order alone; if they have ids, give --id-column."
        for one in (first, data):
            for_rows(one.predictions, first.sha256)
        return "" if is_one_file else f"{both} have the same {ids} in every row."

    def _property(self, _: Input, path: Path) -> Read:
        unsafe = load_vnnlib(path)
        for role, network in self._networks.items():
            sizes = network.input_size, network.output_size
            # Declared tensors are compared later, one by one.
            if not unsafe.declared and sizes != (unsafe.n_inputs, unsafe.n_outputs):
                raise ValueError(
                    f"{self._paths[role]} has {sizes[0]} inputs and {sizes[1]} outputs, but {path} "
                    f"declares {unsafe.n_inputs} and {unsafe.n_outputs}; use a matching pair"
                )
        return unsafe, unsafe.sha256, []


def in_reading_order(inputs: Iterable[Input]) -> list[Input]:
    """Models say what rows must hold. Design rows then set the columns for those that count."""
    return sorted(
        inputs,
        key=lambda one: (
            not one.is_a_model,
            one.type == "matrix",
            one.type == "rows" and one.counted,
        ),
    )


def inputs_for(c: Record, roles: Iterable[str]) -> dict[str, Input]:
    """What files with these roles hold. Those of a model's predictions are it and its rows."""
    roles, declared, found = {*roles}, kind_of(c).inputs(c), []
    has_labels = any(one.role == "labels" for one in declared)
    for one in declared:
        own = [one.made_by.model, one.made_by.rows] if one.made_by else []
        is_run = "layout" in c.source or one.role not in roles or {m.role for m in own} <= roles
        if own and is_run:
            found += own
        elif one.type == "predictions":
            found.append(replace(one, labelled=has_labels and "labels" not in roles))
        else:
            found.append(one)
    return {one.role: one for one in in_reading_order(found) if one.role in roles}


def read_again(
    reader: Reader, paths: Mapping[str, Path], skip: Container[str] = ()
) -> tuple[dict[str, Any], dict[str, ValueError]]:
    """By role, what a record's files hold now, as a check takes it; and why any cannot be read."""
    given, faults = {}, {}
    for role, one in inputs_for(reader.recorded, paths).items():
        if role in skip:
            continue
        try:
            given[role] = reader.read(one, paths[role])
        except ValueError as error:
            faults[role] = error
        else:
            if one.type == "predictions" and one.labelled:
                given[role], given["labels"] = given[role]
    return given | reader.columns, faults


def contents(data: Rows) -> str:
    """A hash of what a pool's file says, which is the same if it is saved again in another form."""
    if isinstance(data, Dataset):
        return digest(data.x)
    rows = hash_of_predictions(data.predictions, scored=True)
    return hashlib.sha256(
        json.dumps(
            [rows, *data.ids.values(), *(one.tolist() for one in data.others.values())]
        ).encode()
    ).hexdigest()


def _layout_of(network: OnnxModel, **choices: Any) -> Layout:
    shape = network.input_shape
    choices |= {"input_shape": shape[shape[:1] == (1,) :], "imputed": imputed_values(network)}
    return Layout(network.input_size, max(network.output_size, 2), **choices)


def _check_threshold(network: OnnxModel, path: Path, threshold: float | None) -> None:
    check_classifier(network, network.output_size)
    if network.output_size == 1 and (threshold is None or not abs(threshold) < float("inf")):
        raise ValueError(
            f"{path} has one output; give --threshold, above which it means class 1: 0.5 for a "
            "probability, or 0 for a logit"
        )
    if network.output_size > 1 and threshold is not None:
        raise ValueError(f"{path} has {network.output_size} outputs, so leave out --threshold")


def _check_alike(first: OnnxModel, second: OnnxModel, one: Path, other: Path) -> None:
    if one.samefile(other):
        raise ValueError(f"{one} is given as both models; give two files")
    a, b = ([n for n in network.input_shape if n > 1] for network in (first, second))
    if a != b or first.output_size != second.output_size:
        raise ValueError(
            f"{one} takes {first.input_shape} to {first.output_size} outputs, but {other} takes "
            f"{second.input_shape} to {second.output_size}; run each yourself, and compare the "
            "files of their predictions"
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. By itself, `json` would keep the last value of a repeated key."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} stands {count} times in one object; give it once")
    return dict(pairs)


def _json(_: Input, path: Path) -> Read:
    data = read_bytes(path)
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object, in braces")
    return value, hashlib.sha256(data).hexdigest(), []
