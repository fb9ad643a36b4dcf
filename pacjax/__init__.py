"""How often a neural network can be wrong, and how sure that is."""

from pacjax import (
    audit,
    bounds,
    certificates,
    distributions,
    io,  # noqa: F401 - not in __all__, where a star import would hide the standard library's
    noise,
    planning,
    plot,
    properties,
    published,
    regions,
    sweeps,
    verify,
    votes,
)
from pacjax._numerics.roots import bisect
from pacjax._outward import rounded
from pacjax._version import __version__
from pacjax.certificates import Certificate, certify, certify_noise, check, quantify, screen
from pacjax.io import load_certificate, load_onnx, load_vnnlib, save_certificate
from pacjax.sweeps import open_sweep, sweep

__all__ = [
    "Certificate",
    "__version__",
    "audit",
    "bisect",
    "bounds",
    "certificates",
    "certify",
    "certify_noise",
    "check",
    "distributions",
    "load_certificate",
    "load_onnx",
    "load_vnnlib",
    "noise",
    "open_sweep",
    "planning",
    "plot",
    "properties",
    "published",
    "quantify",
    "regions",
    "rounded",
    "save_certificate",
    "screen",
    "sweep",
    "sweeps",
    "verify",
    "votes",
]
