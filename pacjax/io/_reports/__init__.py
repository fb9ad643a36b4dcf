"""Certificates for people: a page for each kind, and the rows that the terminal shares with it."""

from collections.abc import Callable
from typing import Any

from pacjax.certificates import Certificate, NoiseCertificate, Quantification
from pacjax.io._reports import error_rate, noise, quantify

# From a certificate, and perhaps some inputs to draw, to its HTML.
REPORTS: dict[type, Callable[[Any, Any], str]] = {
    Certificate: error_rate.report,
    NoiseCertificate: noise.report,
    Quantification: quantify.report,
}
