"""Prove what a network does over a whole region of inputs.

A model is any JAX function from one example to a vector of scores, built from the operations that
`docs/verifier.md` lists. Every function here handles one region, follows the caller's precision,
and works under `jit`, `vmap` and `grad`.
"""

from pacjax.verify._api import (
    LinearBounds,
    ball_bounds,
    ball_margin,
    linear_bounds,
    margin,
    margins,
    output_bounds,
    radius,
    robust_loss,
    robust_schedule,
)
from pacjax.verify._engine.network import Method
from pacjax.verify._graph import Arithmetic, Graph
from pacjax.verify._inputs import Domain
from pacjax.verify._ops.rule import Interval
from pacjax.verify._trace import Model, UnsupportedPrimitiveError, trace

__all__ = [
    "Arithmetic",
    "Domain",
    "Graph",
    "Interval",
    "LinearBounds",
    "Method",
    "Model",
    "UnsupportedPrimitiveError",
    "ball_bounds",
    "ball_margin",
    "linear_bounds",
    "margin",
    "margins",
    "output_bounds",
    "radius",
    "robust_loss",
    "robust_schedule",
    "trace",
]
