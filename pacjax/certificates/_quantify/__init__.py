"""Intervals for the probability of a failure, under a known distribution."""

from pacjax._branching import Tree
from pacjax.certificates._base import Kind
from pacjax.certificates._quantify import check, report
from pacjax.certificates._quantify.record import Quantification, concluded

KIND = Kind(
    Quantification,
    methods=("quantify",),
    concluded=concluded,
    samples=lambda _: {},
    checks=check.checks_of,
    check=check.check,
    report=report.report,
    regions=Tree,
    other_figures=report.other_figures,
)
