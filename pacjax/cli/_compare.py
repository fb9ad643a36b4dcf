"""`pacjax compare`: how much worse a new model can be than an old one, in two steps."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import pacjax
from pacjax.certificates import ModelComparison, Plan
from pacjax.certificates.internal import comparison_report as report
from pacjax.certificates.internal import for_rows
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
    check_target,
    print_assumptions,
    print_table,
    say_notes,
    status,
)
from pacjax.cli._predictions import PredictionReader, classes_of, predicted, threshold_notes
from pacjax.cli._sources import Classifier, is_named_as_model, refuse_flags, stated
from pacjax.io.internal import Dataset, PredictionFile, check_same_rows, layout_of

Gate = Annotated[
    float | None,
    Parameter(
        allow_leading_hyphen=True,
        help="Exit with status 1 unless the new error rate less the old is certified to be at most "
        "this. Below 0, the new model must be the better.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Choices(PoolChoices):
    """And what only a comparison has.

    Args:
        new_column: The column of the new model's class, if it is not as in the old one's file. The
            two files may then be the same.
        joint: Use the joint bound, which is tighter unless the models hardly ever disagree.
    """

    new_column: str | None = None
    joint: Annotated[bool | None, Parameter(negative="")] = None


def compare(
    old: Path | None = None,
    new: Path | None = None,
    /,
    *,
    pool: Path | None = None,
    steps: Steps | None = None,
    target: Gate = None,
    choices: Choices | None = None,
    handover: Handover | None = None,
) -> int:
    """Bound how much worse a new model is than an old one, by labelling where they disagree.

    The first step writes a sheet of rows to label, and the second reads it back with --labels. If
    the models agree on every row, the first gives the certificate.

    Example: `pacjax compare old.csv new.csv --budget 300 --out plan`

    Args:
        old: The old model's predictions for unlabelled rows, drawn at random and never used for
            anything else. With --pool, its ONNX file instead.
        new: The new model's, for the same rows in the same order.
        pool: The inputs on which to run two ONNX models.
    """
    choices, steps = choices or Choices(), steps or Steps()
    check_target(target, least=-1)
    steps.check(handover := handover or Handover())
    if steps.labels is not None:
        found = second_step(ModelComparison, steps, {"old": old, "new": new, "pool": pool}, choices)
    elif old is None or new is None:
        raise ValueError(
            "give the old model's file and the new one's, or --labels with the sheet that you "
            "filled in"
        )
    else:
        waiting, data = _planned(old, new, pool, choices.filled())
        if len(waiting.rows):
            return ask_for_labels(waiting, data, steps, handover, target)
        say_notes([str(waiting)])
        found = waiting.certify([])
    steps.deliver(found, _print, handover, target)
    return status(found.difference_upper, target)


def _planned(
    old: Path, new: Path, pool: Path | None, choices: Choices
) -> tuple[Plan, Dataset | PredictionFile]:
    one_column = choices.new_column in (None, choices.prediction_column)
    if one_column and old.exists() and new.exists() and old.samefile(new):
        raise ValueError(
            f"{old} is given as both models; give two files, or name a column for each with "
            "--prediction-column and --new-column"
        )
    if pool is not None:
        return _from_models(old, new, pool, choices)
    if is_named_as_model(old):
        raise ValueError(f"{old} is a model, so give --pool, the inputs on which to run both")
    refuse_flags(stated(choices), (*FOR_MODELS, "label"), "is for two ONNX models, with --pool")
    reader = PredictionReader(stated(choices))
    first, second = reader.read("old", old), reader.read("new", new)
    is_aligned = old.samefile(new)
    if not is_aligned:
        ids, both = check_same_rows(first, second, (old, new)), f"{old.name} and {new.name}"
        by_order = "share no column of ids, so their rows are matched by their order alone"
        reader.notes.append(f"{both} {f'have the same {ids} in every row' if ids else by_order}.")
        is_aligned = ids is not None
    elif first.column == second.column:
        raise ValueError(
            f"{old}: the column {choices.new_column} would be read for both models; name the old "
            "model's with --prediction-column"
        )
    say_notes(reader.notes)
    said = [first.predictions, second.predictions]
    said = [for_rows(one, first.sha256) for one in said] if is_aligned else said
    plan = pacjax.compare(*said, **choices.arguments(), joint=bool(choices.joint))
    shown = second if second.ids and not first.ids else first
    return with_source(plan, reader, choices, old=first, new=second), shown


def _from_models(old: Path, new: Path, pool: Path, choices: Choices) -> tuple[Plan, Dataset]:
    for_files = (*FOR_FILES, "new_column")
    refuse_flags(stated(choices), for_files, "is for files of predictions, not for --pool")
    first, reader = choices.reading().start(old, choices.transpose)
    second = Classifier.load(new, choices.threshold, choices.output)
    a, b = ([n for n in one.network.input_shape if n > 1] for one in (first, second))
    if a != b or first.network.output_size != second.network.output_size:
        raise ValueError(
            f"{old} takes {first.network.input_shape} to {first.network.output_size} outputs, but "
            f"{new} takes {second.network.input_shape} to {second.network.output_size}; run each "
            "yourself, and compare the files of their predictions"
        )
    reader.files, reader.places = {}, {}
    reader.record_model("old", old, first.network)
    reader.record_model("new", new, second.network)
    if layout_of(second.network).imputed != reader.layout.imputed:
        # No one filling of a missing input would do for both.
        reader.layout = replace(reader.layout, imputed=None)
    data = reader.read("pool", pool, labelled=False)
    reader.notes += threshold_notes(choices.threshold, reader.layout)
    say_notes(reader.notes)
    said = [predicted(one, data.x, classes_of(reader.layout)) for one in (first, second)]
    plan = pacjax.compare(*said, **choices.arguments(), joint=bool(choices.joint))
    return with_source(plan, reader, choices, pool=data), data


def _print(c: ModelComparison) -> None:
    print_table("\nThe new model against the old", ("count", "value"), report.evidence(c))
    print_assumptions(report.plain_claim(c), c.assumptions)
