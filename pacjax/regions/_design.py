"""The labelled points that boxes are fitted to, and what a model makes of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._arguments import float_type
from pacjax.regions._batches import check_points
from pacjax.regions._boxes import flat
from pacjax.verify import Graph
from pacjax.verify._inputs import check_labels, prepare
from pacjax.verify._propagation import Method
from pacjax.verify._tracing import Model

_POINTS_PER_PASS = 1024


class Design(NamedTuple):
    """Checked points in NumPy: float32 if they came so, and otherwise float64, without rounding."""

    x: np.ndarray
    y: np.ndarray

    def select(self, rows: Any) -> "Design":
        return Design(self.x[rows], self.y[rows])

    def example(self) -> np.ndarray:
        """A point in the precision that the model is called with."""
        return self.x[0].astype(float_type(self.x))

    def graph(self, model: Model, method: Method) -> Graph:
        return prepare(model, method, self.example())[0]


def check_design(model: Model, x: Any, y: Any, method: Method) -> tuple[Design, Graph]:
    single = float_type(x) == np.float32 and getattr(x, "dtype", None) in (np.float16, np.float32)
    points = np.asarray(check_points("x", x), np.float32 if single else np.float64)
    graph = Design(points, y).graph(model, method)
    return Design(points, check_labels("y", y, points.shape[:1], graph)), graph


def precision(graph: Graph, design: Design) -> np.dtype:
    """The type in which the model computes on these points."""
    return float_type(design.x, *graph.constants)


def lead(graph: Graph, x: Array, label: Array) -> Array:
    """The label's score at one point, less the best other score."""
    scores = graph.scores(x).ravel()
    own = jnp.arange(len(scores)) == label
    return jnp.where(own, scores, 0).sum() - jnp.where(own, -jnp.inf, scores).max()


@jax.jit
def _leads(graph: Graph, x: Array, y: Array, spread: Array) -> tuple[Array, Array]:
    found, slopes = jax.vmap(jax.value_and_grad(lead, 1), (None, 0, 0))(graph, x, y)
    return found, (abs(flat(slopes)) * spread.reshape(1, -1)).sum(axis=1)


def leads(graph: Graph, design: Design, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's lead, and the most that it would fall over x ± spread if it were linear."""
    total, dtype = len(design.y), precision(graph, design)
    size, parts = min(total, _POINTS_PER_PASS), []
    for start in range(0, total, size):
        # Filling the last batch with repeats keeps to one compiled kernel.
        x, y = design.select(np.arange(start, start + size).clip(max=total - 1))
        parts.append(np.asarray(_leads(graph, x.astype(dtype), y, spread.astype(dtype))))
    found, falls = np.hstack(parts)[:, :total]
    return found, falls
