"""`pacjax stratify`: an error rate from fewer labels, in two steps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import pacjax
from pacjax._outward import confidence_level
from pacjax.certificates import Plan, StratifiedCertificate
from pacjax.certificates.internal import stratified_report as report
from pacjax.cli._labelling import (
    FOR_FILES,
    FOR_MODELS,
    PoolChoices,
    Steps,
    ask_for_labels,
    second_step,
    with_source,
)
from pacjax.cli._output import (
    Handover,
    Target,
    check_target,
    print_assumptions,
    print_table,
    say_notes,
    status,
)
from pacjax.cli._predictions import PredictionReader, classes_of, predicted, threshold_notes
from pacjax.cli._sources import Domain, refuse_flags, stated
from pacjax.io.internal import Dataset, PredictionFile
from pacjax.verify import Method

_FOR_RADII = ("max_radius", "domain", "method")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Choices(PoolChoices):
    """And how an ONNX model's rows are scored.

    Args:
        score: With --model, what to stratify by: its confidence, by default, or the radius within
            which its class is proved not to change. That also certifies the share that is stable.
        max_radius: The largest radius to try, in the inputs' units; 1 by default.
        domain: The least and the greatest value of any input.
        method: How to verify the radii; crown by default.
    """

    score: Literal["confidence", "radius"] | None = None
    max_radius: float | None = None
    domain: Domain = None
    method: Method | None = None


def stratify(
    pool: Path | None = None,
    /,
    *,
    design: Path | None = None,
    model: Path | None = None,
    steps: Steps | None = None,
    target: Target = None,
    choices: Choices | None = None,
    handover: Handover | None = None,
) -> int:
    """Bound any model's error rate with fewer labels, by spending them where it is unsure.

    The first step writes a sheet of rows to label, and says how many random labels they should be
    worth. The second reads it back with --labels.

    Example: `pacjax stratify predictions.csv --budget 500 --out plan`

    Args:
        pool: The model's prediction and confidence for unlabelled rows, drawn at random and never
            used for anything else. With --model, the inputs instead.
        design: The same for other rows, with their labels, to plan on. A validation set will do,
            but not the training data. Without it, a part of the pool is set aside.
        model: An ONNX file, to run on the pool and the design rows.
    """
    choices, steps = choices or Choices(), steps or Steps()
    check_target(target)
    steps.check(handover := handover or Handover())
    if steps.labels is not None:
        given = {"pool": pool, "design": design, "model": model}
        found = second_step(StratifiedCertificate, steps, given, choices)
        steps.deliver(found, _print, handover, target)
        return status(found.risk_upper, target)
    if pool is None:
        raise ValueError(
            "give a pool of predictions, or --labels with the sheet that you filled in"
        )
    choices = choices.filled()
    steps.folder()
    if model is None:
        return ask_for_labels(*_from_files(pool, design, choices), steps, handover, target)
    return ask_for_labels(*_from_a_model(model, pool, design, choices), steps, handover, target)


def _from_files(pool: Path, design: Path | None, choices: Choices) -> tuple[Plan, PredictionFile]:
    refuse_flags(stated(choices), (*FOR_MODELS, "score", *_FOR_RADII), "needs --model")
    reader, options = PredictionReader(stated(choices)), choices.arguments()
    data = reader.read("pool", pool)
    if data.predictions.confidence is None:
        reader.notes.append(f"{pool.name}: found no confidence; --confidence-column names one.")
    if design is not None:
        rows = reader.read("design", design)
        if rows.predictions.confidence is None and data.predictions.confidence is not None:
            raise ValueError(f"{design} has no column of confidences; give it the pool's")
        options["design"] = rows.predictions, rows.labels
    say_notes(reader.notes)
    plan = pacjax.stratify(data.predictions, **options)
    return with_source(plan, reader, choices, pool=data), data


def _from_a_model(
    model: Path, pool: Path, design: Path | None, choices: Choices
) -> tuple[Plan, Dataset]:
    refuse_flags(stated(choices), FOR_FILES, "is for a file of predictions, not for --model")
    if choices.score != "radius":
        refuse_flags(stated(choices), _FOR_RADII, "needs --score radius")
    classifier, reader = choices.reading().start(model, choices.transpose)
    rows = None if design is None else reader.read("design", design, labelled=True)
    data = reader.read("pool", pool, labelled=False)
    reader.notes += threshold_notes(choices.threshold, reader.layout)
    say_notes(reader.notes)
    scoring: dict[str, Any] = {name: getattr(choices, name) for name in ("score", *_FOR_RADII)}
    scoring = {name: value for name, value in scoring.items() if value is not None}
    classes, options = classes_of(reader.layout), choices.arguments()
    if rows is not None:
        said = predicted(classifier, rows.x, classes, ", design rows", **scoring)
        options["design"] = said, classes[rows.y]
    plan = pacjax.stratify(predicted(classifier, data.x, classes, **scoring), **options)
    return with_source(plan, reader, choices, pool=data), data


def _print(c: StratifiedCertificate) -> None:
    how = f"Stratified by {c.score}" if c.stratified else "Plain random sampling"
    print_table(f"\n{how}", ("count", "value"), report.evidence(c))
    title = (
        f"Upper bounds, with {confidence_level(c.delta)}" + " for both sides together" * c.two_sided
    )
    print_table(f"{title}.", ("bound", "at most", ""), report.bounds_side_by_side(c))
    print_assumptions(str(c), c.assumptions)
