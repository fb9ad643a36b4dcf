"""Certificates: a bound on a model's error rate, with what it rests on."""

from pacjax.certificates._base import (
    ClassifierRecord,
    Comparison,
    Finding,
    Findings,
    Plan,
    PoolRecord,
    Predictions,
    Record,
    predict,
)
from pacjax.certificates._base.checking import check
from pacjax.certificates._base.record import CertificateWarning
from pacjax.certificates._comparison import ModelComparison, compare
from pacjax.certificates._error_rate.certify import certify
from pacjax.certificates._error_rate.record import Certificate, Screened
from pacjax.certificates._error_rate.screened import AssumptionRejectedError
from pacjax.certificates._error_rate.screening import Screening, screen
from pacjax.certificates._from_predictions import (
    MissRate,
    PredictionCertificate,
    certify_predictions,
)
from pacjax.certificates._metrics.record import Limit, MetricCertificate, MetricPlan
from pacjax.certificates._noise.certify import certify_noise
from pacjax.certificates._noise.record import Claim, NoiseCertificate
from pacjax.certificates._quantify.quantify import quantify
from pacjax.certificates._quantify.record import (
    Counterexample,
    Draws,
    IntervalComparison,
    Quantification,
)
from pacjax.certificates._robust.certify import RobustPlan, certify_robust, robust
from pacjax.certificates._robust.record import Attack, RobustCertificate
from pacjax.certificates._stratified import StratifiedCertificate, stratify
from pacjax.certificates._tolerance import ToleranceCertificate, certify_tolerance
from pacjax.certificates._verdict.prove import prove
from pacjax.certificates._verdict.record import Verdict

__all__ = [
    "AssumptionRejectedError",
    "Attack",
    "Certificate",
    "CertificateWarning",
    "Claim",
    "ClassifierRecord",
    "Comparison",
    "Counterexample",
    "Draws",
    "Finding",
    "Findings",
    "IntervalComparison",
    "Limit",
    "MetricCertificate",
    "MetricPlan",
    "MissRate",
    "ModelComparison",
    "NoiseCertificate",
    "Plan",
    "PoolRecord",
    "PredictionCertificate",
    "Predictions",
    "Quantification",
    "Record",
    "RobustCertificate",
    "RobustPlan",
    "Screened",
    "Screening",
    "StratifiedCertificate",
    "ToleranceCertificate",
    "Verdict",
    "certify",
    "certify_noise",
    "certify_predictions",
    "certify_robust",
    "certify_tolerance",
    "check",
    "compare",
    "predict",
    "prove",
    "quantify",
    "robust",
    "screen",
    "stratify",
]
