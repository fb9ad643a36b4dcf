"""Steps on many boxes, in batches of one compiled size. Ties are settled exactly on the way."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from pacjax._branching.problem import Problem
from pacjax._devices import rows_per_call
from pacjax._numerics.batching import pieces_of
from pacjax.verify import Interval
from pacjax.verify.internal import proved_exactly


class Batch(NamedTuple):
    """Some of the boxes by their places, a kernel's own result for them, and their half-spaces."""

    rows: np.ndarray
    found: Any
    base: np.ndarray
    slopes: np.ndarray


def batch_size(problem: Problem) -> int:
    """It depends on the problem alone, so that a budget in boxes gives one result everywhere."""
    entries = problem.constraints.entries * math.prod(problem.graph.input_shape)
    return max(1, min(8 if problem.graph.is_wide else 256, 2**20 // entries))


def _may_tie(base: np.ndarray, slopes: np.ndarray, lowest: np.ndarray, near: float) -> np.ndarray:
    """Which undecided half-spaces are worth an exact proof, in a shape (boxes, side, constraints).

    Either the limit is at the very end of a row's range, as 0 is of a ReLU's. Or the row and its
    negative have the same linear bound, as they do if it is constant, or compares equal outputs.
    Neither is likely to happen by chance.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        undecided = (np.isfinite(lowest) & (base + np.minimum(slopes, 0).sum(axis=3) <= 0)).all(1)
        at_an_end = abs(lowest) <= -near * lowest.sum(axis=1, keepdims=True)
        same = abs(slopes[:, 0] - slopes[:, 1]).sum(axis=2) <= 1e-4 * abs(base).min(axis=1)
    return undecided[:, None] & (at_an_end | same[:, None])


def batches(
    kernel: Callable, problem: Problem, size: int, boxes: np.ndarray, *columns: np.ndarray
) -> Iterator[Batch]:
    """Run `steps` on rows of a frontier, or `are_proved` with the columns of a step, in float64.

    The last box is repeated to fill the last batch. A batch runs twice if exact proofs decide more.
    """
    graph, constraints = problem.graph, problem.constraints

    def ends(rows: np.ndarray) -> np.ndarray:
        return np.stack([boxes["lower"][rows], boxes["upper"][rows]])

    def start(rows: np.ndarray, known: np.ndarray) -> Any:
        applies, own = problem.roots.applies[boxes["root"][rows]], (c[rows] for c in columns)
        return kernel(graph, constraints, Interval(*ends(rows)), applies, known, *own)

    pieces = pieces_of(len(boxes), rows_per_call(size, len(boxes)))
    nothing = np.zeros((pieces.shape[1], 2, len(constraints.rows)), bool)
    ahead = start(pieces[0], nothing)
    for i, rows in enumerate(pieces, start=1):
        # The next batch runs while the host works on this one.
        running, ahead = ahead, start(pieces[i], nothing) if i < len(pieces) else None
        found, base, slopes, lowest = jax.device_get(running)
        if (wanted := _may_tie(base, slopes, lowest, 1e-8 + 128 * graph.format.unit)).any():
            claims = wanted.reshape(len(wanted), -1)
            if (known := proved_exactly(graph, ends(rows), constraints.sides, claims)).any():
                found, base, slopes, _ = jax.device_get(start(rows, known.reshape(wanted.shape)))
        yield Batch(rows, found, base, slopes)
