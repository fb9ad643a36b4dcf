"""Bounds on how often noise or compression changes a decision."""

from pacjax.certificates._base import Kind
from pacjax.certificates._noise import check, conclusion, report
from pacjax.certificates._noise.record import NoiseCertificate

KIND = Kind(
    NoiseCertificate,
    methods=("noise",),
    concluded=conclusion.concluded,
    samples=check.samples_of,
    checks=check.checks_of,
    check=check.check,
    report=report.report,
    target=report.target,
    own_target=True,
)
