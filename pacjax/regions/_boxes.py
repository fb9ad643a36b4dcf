"""Labelled boxes: which points they hold, and which of them verify."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax import verify
from pacjax._arguments import as_numbers, check_finite, is_traced
from pacjax._devices import replicate, rows_per_call, spread
from pacjax._numerics.batching import pieces_of
from pacjax._precision import double_precision, platform
from pacjax.verify import Graph, Method

AnyArray = np.ndarray | Array


def flat(x: AnyArray) -> Any:
    """One row per example."""
    return x.reshape(len(x), math.prod(x.shape[1:]))


def per_box(values: Any, like: Any) -> Any:
    """One number per box, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def points_per_pass(regions: AnyArray) -> int:
    """How many points to compare with all regions at once, so that memory stays bounded."""
    return max(1, (2**21 if platform() == "cpu" else 2**27) // max(regions.size, 1))


@jax.jit
def _contains(boxes: "Boxes", x: Array, y: Array | None) -> Array:
    lower, upper = flat(boxes.lower).T, flat(boxes.upper).T

    def held(row: tuple[Array, Array | None]) -> Array:
        point, label = row
        inside = ((lower <= point[:, None]) & (point[:, None] <= upper)).all(axis=0)
        return (inside if label is None else inside & (boxes.labels == label)).any()

    return lax.map(held, (flat(x), y), batch_size=points_per_pass(lower))


_contains_on_all_devices = spread(shared=1)(_contains)


class Boxes(NamedTuple):
    """Closed boxes of inputs, each with a class, stacked on the first axis. They may overlap."""

    lower: AnyArray
    upper: AnyArray
    labels: AnyArray

    def select(self, which: Any) -> "Boxes":
        """The boxes that an index or a mask picks."""
        return Boxes(*(field[which] for field in self))

    def contains(self, x: ArrayLike, y: ArrayLike | None = None) -> Any:
        """Whether each point of `x` lies in some box; with labels `y`, in one of its own class.

        Concrete points are compared in float64, so no rounding moves them across an edge.

        Examples:
            >>> boxes = Boxes(np.array([[0.0]]), np.array([[1.0]]), labels=np.array([7]))
            >>> boxes.contains([[0.5], [1.0], [1.5]], y=[3, 7, 7])
            array([False,  True, False])
        """
        check_finite(x=x)
        points, labels = as_numbers("x", x), None if y is None else as_numbers("y", y)
        boxes = Boxes(*(as_numbers("boxes", field) for field in self))
        if points.ndim == 0 or points.shape[1:] != boxes.lower.shape[1:]:
            raise ValueError(
                f"x must stack points of shape {boxes.lower.shape[1:]}, not be {points.shape}"
            )
        if labels is not None and labels.shape != points.shape[:1]:
            raise ValueError(f"y must have one label per point, but has shape {labels.shape}")
        if is_traced(boxes, points, labels):
            return _contains(boxes, points, labels)
        with double_precision():
            held = _contains_on_all_devices(boxes, *jax.device_get((points, labels)))
        return held if is_traced(held) else np.asarray(held)


def batch_size(graph: Graph) -> int:
    """How many regions to verify between reports of progress, or to differentiate at once."""
    return max(1, min(128, 2**22 // max(map(math.prod, graph.shapes)) ** 2))


def in_batches(
    kernel: Callable[..., Array], columns: tuple, size: int, report: Callable[[int, int], None]
) -> np.ndarray:
    """`kernel` on the rows of `columns`, in batches of one shape that share a compilation."""
    total = len(columns[0])
    results: list[AnyArray] = [np.empty(0, columns[0].dtype)]
    for rows in pieces_of(total, rows_per_call(size, total)):
        # The next batch is started before the last is fetched, so that no device is idle.
        running = kernel(*(column[rows] for column in columns))
        results[-1:] = np.asarray(results[-1]), running
        report(int(rows[0]), total)
    results[-1] = np.asarray(results[-1])
    report(total, total)
    return np.concatenate(results[1:] or results)[:total]


@spread(shared=2, static=(1,))
def _margins(graph: Graph, method: Method, *boxes: Array) -> Array:
    one = functools.partial(verify.margin, graph, method=method)
    return jax.vmap(one)(*boxes)


def are_verified(
    graph: Graph, boxes: Boxes, method: Method, report: Callable[[int, int], None]
) -> np.ndarray:
    """Whether the model is proved to pick each box's class throughout it. NaN is not proved."""
    kernel = functools.partial(_margins, replicate(graph), method)
    return in_batches(kernel, boxes, batch_size(graph), report) > 0
