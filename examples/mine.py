"""Functions of your own, for `pacjax noise --codec` and `pacjax sweep`."""

import numpy as np
from jax import Array

from pacjax import bounds


def decimals(x: np.ndarray, rate: int) -> np.ndarray:
    """A codec that keeps so many decimal places."""
    return x.round(rate)


def gain(n: Array, mass: Array) -> Array:
    """How much a verified mass takes off Hoeffding's bound, when n test points show no error."""
    return bounds.hoeffding(0, n, 0.05) - bounds.verified_hoeffding(0, n * (1 - mass), mass, 0.05)
