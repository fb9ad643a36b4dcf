"""Certificates: a bound on a model's error rate, with what it rests on."""

from pacjax.certificates._certify import certify
from pacjax.certificates._check import check
from pacjax.certificates._findings import Finding
from pacjax.certificates._guards import AssumptionRejectedError
from pacjax.certificates._noise import certify_noise
from pacjax.certificates._noise_record import Claim, NoiseCertificate
from pacjax.certificates._quantification import Quantification
from pacjax.certificates._quantify import quantify
from pacjax.certificates._record import Certificate, Comparison, Screened
from pacjax.certificates._screening import Screening, screen

__all__ = [
    "AssumptionRejectedError",
    "Certificate",
    "Claim",
    "Comparison",
    "Finding",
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
