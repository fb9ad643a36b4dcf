"""Input distributions whose mass over a box is known: for `pacjax.quantify`.

Each is a finite mixture of products. In a product, each feature is independent, and is uniform
between two limits, or normal and truncated to them, or constant if the limits are equal.
"""

from pacjax.distributions._mixtures import Distribution, mixture, product, truncated_normal, uniform

__all__ = ["Distribution", "mixture", "product", "truncated_normal", "uniform"]
