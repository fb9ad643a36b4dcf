"""Input distributions whose mass over a box is known: for `pacjax.quantify`.

Each is a finite mixture of products. In a product, each feature is independent, and is uniform
between two limits, or normal and truncated to them, or constant if the limits are equal. A normal
feature's limits may be infinite. The one exception is a `normal` with a covariance.
"""

from pacjax.distributions._mixtures import (
    Distribution,
    mixture,
    normal,
    product,
    truncated_normal,
    uniform,
)

__all__ = ["Distribution", "mixture", "normal", "product", "truncated_normal", "uniform"]
