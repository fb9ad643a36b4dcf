"""How often a neural network can be wrong, and how sure that is."""

from pacjax import (
    audit,
    bounds,
    certificates,
    io,
    planning,
    plot,
    published,
    regions,
    sweeps,
    verify,
)
from pacjax._numerics.roots import bisect
from pacjax._version import __version__
from pacjax.certificates import Certificate, certify
from pacjax.io import load_onnx
from pacjax.sweeps import open_sweep, sweep

__all__ = [
    "Certificate",
    "__version__",
    "audit",
    "bisect",
    "bounds",
    "certificates",
    "certify",
    "io",
    "load_onnx",
    "open_sweep",
    "planning",
    "plot",
    "published",
    "regions",
    "sweep",
    "sweeps",
    "verify",
]
