"""How often a neural network can be wrong, and how sure that is."""

from pacjax import audit, bounds, published, verify
from pacjax._numerics.roots import bisect
from pacjax._version import __version__

__all__ = ["__version__", "audit", "bisect", "bounds", "published", "verify"]
