"""Predictions, from files or from ONNX models that are run, and `pacjax certify --predictions`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax import Predictions
from pacjax.certificates import PredictionCertificate
from pacjax.certificates.internal import predictions_report as report
from pacjax.cli._output import print_assumptions, print_table, progress_bars, say_notes
from pacjax.cli._sources import AnyRecord, Classifier, Files, is_named_as_model
from pacjax.io.internal import Classes, Layout, PredictionFile, names_in, predictions_in


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns of a file of predictions, where their headings leave any doubt.

    Args:
        prediction_column: That of the model's class, by name or by number from 1.
        confidence_column: That of a number which is higher where the model is likelier to be right.
        probability_columns: One for each class, such as p_cat,p_dog, or how they all begin. With
            two classes and a column of predictions, the probability of one will do.
    """

    prediction_column: str | None = None
    confidence_column: str | None = None
    probability_columns: str | None = None


class PredictionReader(Files):
    """Reads one file of predictions after another, so that all spell the classes alike."""

    def __init__(self, choices: Mapping[str, Any]) -> None:
        super().__init__()
        self.choices, self.classes = choices, Classes.listed(names_in(choices.get("classes")))

    def read(self, role: str, path: Path) -> PredictionFile:
        if is_named_as_model(path):
            raise ValueError(
                f"{path} is a model, not a file of predictions; --help says how to give it inputs"
            )
        data = predictions_in(path, role, self.choices, self.classes)
        self.record(role, path, data.sha256, data.notes)
        return data

    def behind(self, c: AnyRecord, **more: Any) -> AnyRecord:
        return super().behind(c, **{"choices": dict(self.choices)} | more)


def classes_of(layout: Layout) -> np.ndarray:
    """A model's classes, in the order of its outputs."""
    return np.array(layout.known_classes().known)


def predicted(
    model: Classifier, x: np.ndarray, classes: Any, whose: str = "", **options: Any
) -> Predictions:
    """`pacjax.predict`, with the bars of its slow stages named for the sample."""
    with progress_bars() as progress:

        def report(stage: str, done: int, total: int) -> None:
            progress(f"{stage}{whose}", done, total)

        return pacjax.predict(model, x, names=classes, progress=report, **options)


def threshold_notes(threshold: float | None, layout: Layout) -> list[str]:
    one = classes_of(layout)[-1]
    return [] if threshold is None else [f"An output above {threshold:.15g} means class {one}."]


def from_predictions(path: Path, choices: dict[str, Any]) -> PredictionCertificate:
    of_class = choices["of_class"]
    if of_class is not None and choices["per_class"]:
        raise ValueError("--per-class already has every class, so leave out --of-class")
    reader = PredictionReader(choices)
    data = reader.read("predictions", path)
    assert data.labels is not None
    if len(data.labels) >= 300 and (data.labels == data.predictions.classes).all():
        reader.notes.append(f"{path.name}: no row is wrong. Check that the labels are not a copy.")
    say_notes(reader.notes)
    found = pacjax.certify_predictions(
        data.predictions,
        data.labels,
        delta=choices["delta"],
        of_class=None if of_class is None else reader.classes.named("--of-class", of_class),
        per_class=choices["per_class"],
    )
    return reader.behind(found)


def print_from_predictions(c: PredictionCertificate) -> None:
    print_table("\nFrom predictions", ("count", "value"), report.evidence(c))
    if c.miss_rates:
        table = report.miss_rate_table(c)
        print_table(table.preface, [*map(str.lower, table.headings)], table.rows)
    print_assumptions(str(c), c.assumptions)
