"""Certificates: a bound on a model's error rate, with what it rests on."""

from pacjax.certificates._certify import certify
from pacjax.certificates._record import Certificate, Comparison

__all__ = ["Certificate", "Comparison", "certify"]
