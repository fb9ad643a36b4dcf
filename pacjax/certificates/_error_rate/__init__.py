"""A bound on a classifier's error rate, or on one class's miss rate, by one of three protocols."""

from pacjax.certificates._base import Kind
from pacjax.certificates._error_rate import check, report
from pacjax.certificates._error_rate.certify import protocol_of
from pacjax.certificates._error_rate.record import Certificate
from pacjax.regions import Boxes

KIND = Kind(
    Certificate,
    methods=("plain", "labelled", "screened"),
    concluded=lambda c: protocol_of(c).concluded(),
    samples=lambda c: protocol_of(c).samples(),
    checks=check.checks_of,
    check=check.check,
    report=report.report,
    regions=Boxes,
    other_figures=report.other_figures,
)
