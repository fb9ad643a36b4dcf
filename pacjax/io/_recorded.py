"""The files that a command read, read again as it did: for a check, a bundle or a second step."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacjax.certificates import ModelComparison, PoolRecord, PredictionCertificate, Record
from pacjax.certificates.internal import Naming, digest, hash_of, kind_of
from pacjax.io._data.classes import Classes, names_in
from pacjax.io._data.datasets import Dataset, Layout, read_dataset
from pacjax.io._data.headings import Headings
from pacjax.io._data.predictions import PredictionFile, check_same_rows, read_predictions
from pacjax.io._onnx import OnnxModel, load_onnx
from pacjax.io._onnx.model import imputed_values
from pacjax.io._places import located, sha256_of
from pacjax.io._sheets import Shown, shown_of


def layout_of(network: OnnxModel, **choices: Any) -> Layout:
    shape = network.input_shape
    choices |= {"input_shape": shape[shape[:1] == (1,) :], "imputed": imputed_values(network)}
    return Layout(network.input_size, max(network.output_size, 2), **choices)


def recorded_layout(c: Record, network: OnnxModel | None = None) -> Layout:
    """A certificate that was made in Python has none, but may name its classes and its inputs."""
    if "layout" not in c.source and network is not None:
        named = c.source.get("names", {}).items()
        return layout_of(network, **{key: (*map(str, given),) for key, given in named})
    layout = Layout.from_dict(c.source["layout"])
    # Missing inputs are filled in as the model says, whatever the certificate does.
    return layout if network is None else replace(layout, imputed=imputed_values(network))


def _entry(c: Record, role: str) -> dict[str, Any]:
    return c.source.get("files", {}).get(role, {})


def recorded_model(c: Record, role: str, path: Path) -> OnnxModel:
    return load_onnx(path, output=_entry(c, role).get("output"))


def predictions_in(
    path: Path, role: str, choices: Mapping[str, Any], classes: Classes
) -> PredictionFile:
    """A file of predictions that has this role, by a command's flags."""
    given = choices.get
    headings = Headings(
        prediction=(role == "new" and given("new_column")) or given("prediction_column"),
        label=given("label"),
        confidence=given("confidence_column"),
        probabilities=names_in(given("probability_columns")),
        id=given("id_column"),
    )
    return read_predictions(
        path,
        headings,
        classes,
        labelled=role in ("predictions", "design"),
        scored=role in ("pool", "design"),
        independent=role != "design",
    )


def contents(data: Dataset | PredictionFile) -> str:
    """A hash of what a pool's file says, which is the same if it is saved again in another form."""
    if isinstance(data, Dataset):
        return digest(data.x)
    said = data.predictions
    rows = hash_of(said.classes, *([] if said.confidence is None else [said.confidence]))
    return hashlib.sha256(json.dumps([rows, *data.ids.values()]).encode()).hexdigest()


def pool_in(c: Record, role: str, path: Path) -> Dataset | PredictionFile:
    """One file of a plan or a screening, by itself."""
    if "layout" in c.source:
        return read_dataset(path, recorded_layout(c), labelled=role == "design", may_guess=True)
    choices = c.source.get("choices", {})
    listed = names_in(choices.get("classes"))
    classes = Classes.listed(listed) if listed else Classes(vars(c)["classes"])
    return predictions_in(path, role, choices, classes)


def objects_in(
    c: Any, paths: Mapping[str, Path], others: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, ValueError]]:
    """By role, what these files hold, beside the `others` in hand; and why any cannot be read."""
    roles, faults = {*paths, *others}, dict[str, ValueError]()
    runs_models = "layout" in c.source or "model" in roles or {"old", "pool"} <= roles
    if isinstance(c, PoolRecord | PredictionCertificate) and not runs_models:
        given, faults = _predictions(c, paths)
        return {**others, **given}, faults
    given, samples = dict(others), kind_of(c).samples(c)
    for role in sorted(paths.keys() - {"property"}, key=lambda role: role in samples):
        networks = [one for one in given.values() if isinstance(one, OnnxModel)]
        try:
            if role not in samples:
                given[role] = recorded_model(c, role, paths[role])
            elif networks:
                given[role] = _rows(c, role, paths[role], networks[0], samples[role])
        except ValueError as error:
            faults[role] = error
    return given, faults


def _rows(c: Any, role: str, path: Path, network: OnnxModel, labelled: bool) -> Any:
    # A claim that is certain rests on no sample.
    is_a_sample, layout = role != "design" and c.delta > 0, recorded_layout(c, network)
    data = read_dataset(path, layout, labelled=labelled, independent=is_a_sample, may_guess=True)
    if _entry(c, role).get("contents") not in (None, contents(data)):
        raise ValueError(f"{path} has other inputs")
    x = data.x.reshape(len(data.x), *getattr(c, "input_shape", [-1]))
    return x if data.y is None else (x, Naming.recorded(c).labels(data.y))


def _predictions(c: Any, paths: Mapping[str, Path]) -> tuple[dict[str, Any], dict[str, ValueError]]:
    choices, read = c.source.get("choices", {}), {}
    classes = Classes.listed(names_in(choices.get("classes")))
    for role, path in paths.items():
        try:
            read[role] = predictions_in(path, role, choices, classes)
            if isinstance(c, ModelComparison) and len(read) == 2:
                check_same_rows(read["old"], read["new"], (paths["old"], paths["new"]))
        except ValueError as error:
            return {}, {role: error}
    given: dict[str, Any] = {role: data.predictions for role, data in read.items()}
    if "predictions" in read:
        given["labels"] = read["predictions"].labels, classes.names
    return given, {}


def shown_on_the_sheet(c: Record, rows: np.ndarray) -> Shown:
    """What a sheet showed of these rows, from the pool's file if that is still the same."""
    for role in ("pool", "old", "new"):
        path, is_a_model = located(c, role), f"{role}_model" in c.hashes
        if path and not is_a_model and sha256_of(path) == _entry(c, role).get("sha256"):
            with contextlib.suppress(ValueError):  # which a check of the pool reports
                if shown := shown_of(rows, pool_in(c, role, path)):
                    return shown
    return {}
