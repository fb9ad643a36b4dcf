"""Precision, recall, means and the other metrics of `pacjax.metrics`, from one estimator.

It has no command of its own: `stratify`, `compare` and `certify_predictions` lead here.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pacjax import metrics
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, Finding
from pacjax.certificates._metrics import certify, report
from pacjax.certificates._metrics.record import MetricCertificate, MetricPlan


def from_flags(
    metric: Sequence[str] | None, largest_group: int | None, classes: Sequence[Class], columns: Any
) -> dict[str, Any]:
    """A command's flags and the `columns` that they name, as the arguments of its function."""
    listed = [metrics.parse(text, classes) for text in metric] if metric else None
    return {"metric": listed, "largest_group": largest_group, **columns}


def _own_function(c: MetricCertificate, _: base.Given, __: Progress) -> Iterator[Finding]:
    if not all(metric._is_computable for metric in c.metrics):
        yield Finding(
            "metric", "unchecked", "The user's function is absent, so its values are trusted."
        )


KIND = base.Kind(
    MetricCertificate,
    methods=("metrics",),
    inputs=certify.inputs,
    count=certify.count,
    conclude=MetricCertificate._conclude,
    report=report.report,
    proofs=_own_function,
    plan=MetricPlan,
    outcome=report.outcome,
    least_target=float("-inf"),
)
