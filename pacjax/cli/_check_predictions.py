"""`pacjax check` for a certificate that was made from predictions: they are read or made again.

Its bound follows from its own counts, so a file that is absent only leaves something unchecked.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pacjax
from pacjax import Predictions
from pacjax.certificates import Finding, ModelComparison, PoolRecord
from pacjax.certificates.internal import scoring_of
from pacjax.cli._predictions import PredictionReader, classes_of, contents, predicted
from pacjax.cli._sources import Classifier, another, recorded_layout
from pacjax.io.internal import check_same_rows, read_dataset


def _from_files(c: Any, paths: dict[str, Path], failed: list[Finding]) -> list[Finding]:
    reader, read = PredictionReader(c.source.get("choices", {})), {}
    try:
        for role, path in paths.items():
            read[role] = reader.read(role, path, scored=role == "pool")
        if len(read) == 2:
            check_same_rows(read["old"], read["new"], (paths["old"], paths["new"]))
    except ValueError as error:
        failed.append(another("pool" if isinstance(c, PoolRecord) else "test", error))
        return pacjax.check(c, None)
    if "predictions" in read:
        return pacjax.check(c, read["predictions"].predictions, labels=read["predictions"].labels)
    return _checked(c, [data.predictions for data in read.values()])


def _checked(c: PoolRecord, said: list[Predictions]) -> list[Finding]:
    if isinstance(c, ModelComparison):
        return pacjax.check(c, said if len(said) == 2 else None)
    return pacjax.check(c, said[0] if said else None)


def _from_models(c: PoolRecord, paths: dict[str, Path], known: list[Finding]) -> list[Finding]:
    def attempt(name: str, action: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return action(*arguments, **options)
        except ValueError as error:
            known.append(another(name, error))
            return None

    models = []
    for role in (role for role in paths if role != "pool"):
        name = role if role == "model" else f"{role}_model"
        if (model := attempt(name, Classifier.load, paths[role], c.threshold)) is None:
            continue
        if model.network.sha256 == c.hashes[name]:
            known.append(Finding(name, "passed", "Its hash is the one stated."))
            models.append(model)
        else:
            known.append(Finding(name, "failed", "It is not the one certified."))
    if "pool" not in paths or len(models) < 1 + isinstance(c, ModelComparison):
        return _checked(c, [])
    layout = recorded_layout(c.source, models[0])
    data = attempt("pool", read_dataset, paths["pool"], layout, labelled=False, may_guess=True)
    if data is None:
        return _checked(c, [])
    if c.source.get("files", {}).get("pool", {}).get("contents") not in (None, contents(data)):
        known.append(Finding("pool", "failed", "Its inputs are not the ones certified."))
        return _checked(c, [])
    # Any classes that the labels added come after the model's own.
    classes = classes_of(layout) if "layout" in c.source else c.classes[: layout.n_classes]
    return _checked(c, [predicted(model, data.x, classes, **scoring_of(c)) for model in models])


def against_the_predictions(c: Any, paths: dict[str, Path]) -> list[Finding]:
    """The findings of `pacjax.check`, but for those that the files themselves settle."""
    settled: list[Finding] = []
    has_models = "model" in paths or (isinstance(c, ModelComparison) and "pool" in paths)
    if isinstance(c, PoolRecord) and ("layout" in c.source or has_models):
        findings = _from_models(c, paths, settled)
    else:
        findings = _from_files(c, paths, settled)
    by_name = {found.name: found for found in settled}
    return [by_name.get(f.name, f) if f.status != "failed" else f for f in findings]
