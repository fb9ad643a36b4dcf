"""Certificates: a bound on a model's error rate, with what it rests on."""

from pacjax.certificates._check import check
from pacjax.certificates._error_rate.certify import certify
from pacjax.certificates._error_rate.guards import AssumptionRejectedError
from pacjax.certificates._error_rate.record import Certificate, Screened
from pacjax.certificates._error_rate.screening import Screening, screen
from pacjax.certificates._findings import Finding, Findings
from pacjax.certificates._noise.certify import certify_noise
from pacjax.certificates._noise.record import Claim, NoiseCertificate
from pacjax.certificates._quantify.quantify import quantify
from pacjax.certificates._quantify.record import (
    Counterexample,
    Draws,
    IntervalComparison,
    Quantification,
)
from pacjax.certificates._record import Comparison

__all__ = [
    "AssumptionRejectedError",
    "Certificate",
    "Claim",
    "Comparison",
    "Counterexample",
    "Draws",
    "Finding",
    "Findings",
    "IntervalComparison",
    "NoiseCertificate",
    "Quantification",
    "Screened",
    "Screening",
    "certify",
    "certify_noise",
    "check",
    "quantify",
    "screen",
]
