"""Any model's error rate and miss rates, from its predictions for a labelled test sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._escaping import printable
from pacjax._frames import check_independent
from pacjax._outward import confidence_level, directed_float, rounded
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, Input, Predictions
from pacjax.certificates._metrics import from_flags
from pacjax.certificates._metrics.certify import Metrics, certify_metrics
from pacjax.certificates._metrics.record import MetricCertificate

_ASSUMPTIONS = (
    "The test rows are independent draws from the distribution that the model will meet, and their "
    "labels are the truth.",
    "The model, the number of rows, the classes asked about and delta were fixed without the test "
    "rows.",
    "The predictions are the model's own for those rows, and each depends on its own row alone.",
)
_MOST_DRAWN = 30


@dataclass(frozen=True)
class MissRate:
    """The model missed `misses` of a class's `n` test rows. Its miss rate is at most `upper`."""

    label: Class
    n: int
    misses: int
    upper: float = 1.0


@dataclass(frozen=True, kw_only=True)
class PredictionCertificate(base.Record):
    """With confidence 1 - delta, the error rate is at most `risk_upper`.

    Attributes:
        n: The number of test rows; with `of_class`, of that class.
        errors: Those that the model got wrong.
        of_class: If given, `risk_upper` is on how often an input of this class is missed.
        miss_rates: If asked for, that of each class in the sample. All hold at once, with the error
            rate, inside the one delta.

    The other attributes are those of `Record`.
    """

    method: str = "predictions"
    comparisons: tuple[base.Comparison, ...] = ()
    n: int
    errors: int
    of_class: Class | None = None
    miss_rates: tuple[MissRate, ...] = ()

    def __str__(self) -> str:
        missed = printable(f"miss rate of class {self.of_class}")
        rate = "error rate" if self.of_class is None else missed
        if self.risk_upper >= 1 and not self.miss_rates:
            return f"The data gives no bound on the {rate} below 1."
        claim = f"the {rate} is at most {rounded(self.risk_upper, up=True)}"
        if self.miss_rates:
            worst = rounded(max(one.upper for one in self.miss_rates), up=True)
            claim += f", and the miss rate of each class in the sample is at most {worst}"
        return f"With {confidence_level(self.delta)}, {claim}."


def _conclude(c: PredictionCertificate) -> PredictionCertificate:
    """Given the labels, each class's misses are binomial, and the number of classes is fixed.

    So the classes can share one half of delta equally, however many turn up. The error rate is not
    binomial given the labels, so it has the other half whatever they are.
    """
    rates, delta = c.miss_rates, c.delta / 2 if c.miss_rates else c.delta
    with double_precision():
        upper = float(bounds.clopper_pearson(c.errors, c.n, delta))
        if rates:
            each = directed_float(Fraction(delta) / len(rates), up=False)
            misses, sizes = np.array([(one.misses, one.n) for one in rates]).T
            limits = np.asarray(bounds.clopper_pearson(misses, sizes, each)).tolist()
            rates = tuple(replace(one, upper=u) for one, u in zip(rates, limits, strict=True))
    return replace(c, risk_upper=upper, mass_lower=0.0, miss_rates=rates, assumptions=_ASSUMPTIONS)


def _counts(
    picks: np.ndarray, labels: np.ndarray, of_class: Class | None, per_class: bool
) -> dict[str, Any]:
    wrong, rates = picks != labels, []
    if per_class:
        names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        misses = np.bincount(codes[wrong], minlength=len(names))
        rates = [*map(MissRate, names.tolist(), sizes.tolist(), misses.tolist())]
    wrong = wrong if of_class is None else wrong[labels == of_class]
    return {"n": len(wrong), "errors": int(wrong.sum()), "miss_rates": tuple(rates)}


def certify_predictions(
    predictions: Predictions | ArrayLike,
    labels: ArrayLike | Sequence[Class],
    *,
    delta: float = 0.05,
    of_class: Class | None = None,
    per_class: bool = False,
    metric: Metrics = None,
    groups: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    largest_group: int | None = None,
    choose_threshold: bool = False,
    two_sided: bool = False,
    seed: int | None = None,
) -> PredictionCertificate | MetricCertificate:
    """Bound any model's error rate, or another metric, from a labelled test sample.

    If the rows are not labelled yet, `stratify` needs fewer labels.

    Args:
        predictions: For rows drawn independently and used for nothing else. Classes alone will do.
        labels: The true class of each, as whole numbers or names.
        delta: The total probability that the certificate is wrong.
        of_class: Bound how often an input of this class is missed, instead of the error rate.
        per_class: Bound every class's miss rate too. They share half of delta.
        metric: What to bound in place of the error rate, from `pacjax.metrics`; or a list.
        groups: For each row its patient, query or the like. Groups are then the independent units.
        slices: For each row a class, such as its site. Each slice gets limits on both sides.
        largest_group: A size that no group exceeds. With it each row weighs the same, and without
            it each group.
        choose_threshold: For a precision with a target, find the threshold that meets it with the
            most recall; or the reverse. The predictions must be bare probabilities of class 1.
        two_sided: Bound each metric from both sides.
        seed: Sets the order of any bets. By default it is a fresh one, which is recorded.

    Examples:
        >>> said = Predictions(["cat"] * 60 + ["dog"] * 40)
        >>> found = certify_predictions(said, ["cat"] * 58 + ["dog"] * 42, per_class=True)
        >>> [(rate.label, rate.misses, round(rate.upper, 3)) for rate in found.miss_rates]
        [('cat', 0, 0.073), ('dog', 2, 0.18)]
    """
    fields = {
        "largest_group": largest_group,
        "searched": bool(choose_threshold),
        "two_sided": two_sided,
    }
    if any(fields.values()) or any(one is not None for one in (metric, groups, slices)):
        if of_class is not None or per_class:
            raise ValueError("beside other metrics, ask for a miss rate as that class's recall")
        data = {"predictions": predictions, "labels": labels, "groups": groups, "slices": slices}
        return certify_metrics(metric, data, delta=delta, seed=seed, **fields)
    said = predictions if isinstance(predictions, Predictions) else Predictions(predictions)
    delta, known = base.check_delta(delta), base.known_classes(said)
    base.check_rows(predictions=said, labels=labels)
    base.require_names("the labels", labels, known["classes"])
    y = base.as_labels(labels, len(said), **known)
    for given in (said, labels):
        check_independent("the test data", base.rows_of(given), y, said.classes)
    if of_class is not None:
        if per_class:
            raise ValueError("per_class already has every class, so leave out of_class")
        of_class = base.as_labels([of_class], 1, **known).item()
        if of_class not in (*known["classes"], *np.unique(y).tolist()):
            raise ValueError(f"of_class is {of_class!r}, which is no prediction and no label")
    alarms = [*base.delta_warnings(delta), *base.label_warnings(said.classes, y, known["classes"])]
    hashes = base.model_hashes(model=said)
    hashes |= {"predictions": base.hash_of(said.classes), "labels": base.hash_of(y)}
    return _conclude(
        PredictionCertificate(
            delta=delta,
            of_class=of_class,
            warnings=base.announce(alarms),
            **_counts(said.classes, y, of_class, per_class),
            **base.provenance(None, **hashes),
        )
    )


def _inputs(c: PredictionCertificate) -> list[Input]:
    predictor = base.Predictor(base.CLASSIFIER, Input("test", "rows")).if_recorded_in(c)
    return [
        Input("predictions", "predictions", check="test", made_by=predictor),
        Input("labels", "labels", check="test"),
    ]


def _count(c: PredictionCertificate, given: base.Given, _: Progress) -> PredictionCertificate:
    again = _counts(given["predictions"].classes, given["labels"], c.of_class, bool(c.miss_rates))
    stated = {one.label: one.upper for one in c.miss_rates}
    rates = tuple(replace(one, upper=stated.get(one.label, 1.0)) for one in again["miss_rates"])
    return replace(replace(c, **again), miss_rates=rates)


def _command(
    *,
    predictions: Annotated[tuple, Input("predictions", "predictions", labelled=True)],
    of_class: Class | None = None,
    per_class: bool = False,
    delta: float = 0.05,
    choose_threshold: bool = False,
    two_sided: bool = False,
    seed: int | None = None,
    metric: list[str] | None = None,
    largest_group: int | None = None,
    classes: Sequence[Class] = (),
    columns: Mapping[str, Any] = {},
    note: base.Note,
) -> PredictionCertificate | MetricCertificate:
    """Bound any model's error rate from its predictions.

    Args:
        predictions: Any model's prediction and the true label, for rows that were drawn at random
            and never used for anything else.
        per_class: With --predictions, bound every class's miss rate too, inside the same delta.
        choose_threshold: For a --metric precision with a target, find the threshold that meets it
            with the most recall; or the reverse.
    """
    if of_class is not None and per_class:
        raise ValueError("--per-class already has every class, so leave out --of-class")
    said, labels = predictions
    if len(labels) >= 300 and (labels == said.classes).all():
        note("No row is wrong. Check that the labels are not a copy of the predictions.")
    more = from_flags(metric, largest_group, classes, columns)
    more |= {"choose_threshold": choose_threshold, "two_sided": two_sided, "seed": seed}
    return certify_predictions(
        said, labels, delta=delta, of_class=of_class, per_class=per_class, **more
    )


def _miss_rates(c: PredictionCertificate) -> base.Table:
    rows = [
        (str(r.label), f"{r.n:,}", f"{r.misses:,}", rounded(r.upper, up=True)) for r in c.miss_rates
    ]
    preface = "These all hold at once. Nothing is claimed of a class that the sample lacks."
    return base.Table(
        "Each class", ("Class", "Rows", "Missed", "Miss rate, at most"), rows, preface
    )


def _report(c: PredictionCertificate, _: np.ndarray | None) -> base.Report:
    worst = sorted(c.miss_rates, key=lambda one: -one.upper)[:_MOST_DRAWN]
    name = "error rate" if c.of_class is None else f"class {c.of_class}"
    bars = [(name, 0.0, c.errors / max(c.n, 1), c.risk_upper)]
    bars += [(f"class {r.label}", 0.0, r.misses / r.n, r.upper) for r in worst]
    caption = base.INTERVALS + f" These are the {_MOST_DRAWN} worst classes." * (
        len(worst) < len(c.miss_rates)
    )
    whose = "" if c.of_class is None else f" of class {c.of_class}"
    evidence = [(f"Test rows{whose}", f"{c.n:,}"), ("Errors", f"{c.errors:,}")]
    body: list[base.Section] = [
        "The model's predictions for labelled test rows were compared with the labels.",
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), evidence),
        base.Figure(
            "The bounds",
            {"interval": lambda axes: base.draw_intervals(axes, bars)},
            caption,
            height=1 + 0.25 * len(bars),
        ),
        *[_miss_rates(c)] * bool(c.miss_rates),
    ]
    standing = base.confidence(c) if c.risk_upper < 1 or c.miss_rates else ""
    return base.Report(str(c), standing, body, {})


KIND = base.Kind(
    PredictionCertificate,
    methods=("predictions",),
    inputs=_inputs,
    count=_count,
    conclude=_conclude,
    report=_report,
    commands=(_command,),
    outcome=lambda c, target: base.against_target(
        "every rate with a bound" if c.miss_rates else "a bound",
        max([c.risk_upper, *(one.upper for one in c.miss_rates)]),
        target,
    ),
)
