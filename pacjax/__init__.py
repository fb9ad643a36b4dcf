"""How often a neural network can be wrong, and how sure that is."""

from pacjax import audit, bounds, certificates, planning, published, regions, verify
from pacjax._numerics.roots import bisect
from pacjax._version import __version__
from pacjax.certificates import Certificate, certify

__all__ = [
    "Certificate",
    "__version__",
    "audit",
    "bisect",
    "bounds",
    "certificates",
    "certify",
    "planning",
    "published",
    "regions",
    "verify",
]
