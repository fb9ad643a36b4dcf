"""Prove what a network does over a whole region of inputs.

A model is any JAX function from one example to a vector of scores, built from the operations that
`docs/verifier.md` lists. Every function here handles one region, follows the caller's precision,
and works under `jit`, `vmap` and `grad`.
"""

from pacjax.verify._balls import ball_bounds, ball_margin
from pacjax.verify._boxes import margin, output_bounds
from pacjax.verify._graph import Graph
from pacjax.verify._planes import Interval
from pacjax.verify._radius import radius
from pacjax.verify._tracing import UnsupportedPrimitiveError, trace

__all__ = [
    "Graph",
    "Interval",
    "UnsupportedPrimitiveError",
    "ball_bounds",
    "ball_margin",
    "margin",
    "output_bounds",
    "radius",
    "trace",
]
