"""Proofs that no input at all fails: of whole boxes, or by branch and bound with no masses."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pacjax._branching.batches import batch_size, batches
from pacjax._branching.cutting import is_empty, steps
from pacjax._branching.frontier import Frontier, branch_and_bound
from pacjax._branching.partition import MOST_BYTES, box_columns, corners, ends_of
from pacjax._branching.problem import Problem
from pacjax._devices import replicate
from pacjax._precision import platform
from pacjax.verify import Interval
from pacjax.verify.internal import refinements


def unrefuted_clauses(problem: Problem) -> Iterator[np.ndarray]:
    """The clauses that may still hold in each root, after each short step of alpha-CROWN."""
    (rows, limits, clauses, _), applies = problem.constraints, problem.roots.applies.copy()
    for root, box in enumerate(map(Interval, *problem.roots[:2])):

        def left(lowest: np.ndarray, root: int = root) -> np.ndarray:
            return applies[root] & ~problem.constraints.refuted_clauses(lowest > limits)

        def still_open(lowest: np.ndarray) -> np.ndarray:
            return np.isin(np.arange(len(rows)), clauses[left(lowest)])

        for lowest in refinements(problem.graph, box, rows, still_open):
            applies[root] = left(lowest)
            yield applies.copy()
            if not applies[root].any():
                break


class OpenBoxes(Frontier):
    """A frontier of boxes that together hold every failing input. Call it in float64.

    All have one priority, so the largest go first, and those that are left close in on the failures
    from all sides. A cut keeps its faces, so not even a single failing point is lost.

    Attributes:
        stuck: How many no step could shrink, as at a tie. They are neither kept nor proved safe.
    """

    def __init__(self, problem: Problem) -> None:
        lower, upper, _, applies = problem.roots
        # A quarter of the memory for open boxes leaves room for closed ones, and for a copy.
        self._most_open = MOST_BYTES // (4 * 16 * lower.shape[1])
        super().__init__(box_columns(lower.shape[1]), 2 * self._most_open)
        self._problem = problem._replace(graph=replicate(problem.graph))
        # The first rounds have few boxes, and a CPU gains nothing from padding them further.
        self._batch = min(batch_size(problem), 32 if platform() == "cpu" else 256)
        root = np.flatnonzero(applies.any(axis=1))
        self.add(np.ones(len(root)), lower=lower[root], upper=upper[root], root=root)
        self.stuck = 0

    @property
    def waiting(self) -> int:
        return len(self.open())

    def boxes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corners of the open ones, and the clauses that apply to each."""
        rows = self[self.open()]
        return rows["lower"], rows["upper"], self._problem.roots.applies[rows["root"]]

    def rounds(self, run: Callable[..., Any]) -> Iterator[int]:
        """Split until no box is left or the memory is full. `run` is as a `Deadline`'s."""

        def round_size() -> int:
            # Longer rounds for more boxes keep the cost of choosing among them small.
            wanted = self._batch * min(1 + self.waiting // (4 * self._batch), 64)
            return wanted if self.waiting < self._most_open else 0

        return branch_and_bound(self, functools.partial(run, self._failing_cuts), round_size)

    def cannot_clear(self, x: np.ndarray) -> bool:
        """Whether even a box of this one input would stay open, so that no splitting can end."""
        lower, upper, *_ = self._problem.roots
        roots = np.flatnonzero(((lower <= x) & (x <= upper)).all(axis=1))
        points = np.zeros(len(roots), box_columns(len(x)))
        points["lower"], points["upper"], points["root"] = x, x, roots
        return bool(len(roots)) and not is_empty(self._failing_cuts(points)).all()

    def _failing_cuts(self, boxes: np.ndarray) -> np.ndarray:
        """What can fail of each half of each box, of shape (boxes, half, corner, feature)."""
        cuts = [batch.found.cuts for batch in batches(steps, self._problem, self._batch, boxes)]
        return np.concatenate(cuts)[: len(boxes), :, 0]

    def branch(self, numbers: np.ndarray, found: np.ndarray) -> None:
        parents = self[numbers]
        ends, is_open = corners(parents["lower"], parents["upper"], found), ~is_empty(found)
        shrank = (ends != ends_of(parents)[:, None]).any(axis=(2, 3))
        parent, half = np.nonzero(is_open & shrank)
        self.close(numbers)
        if self.count > 2 * self.waiting:
            self.drop_closed()
        lower, upper = ends[parent, half].swapaxes(0, 1)
        self.add(np.ones(len(parent)), lower=lower, upper=upper, root=parents["root"][parent])
        self.stuck += int((is_open & ~shrank).sum())
