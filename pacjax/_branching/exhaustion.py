"""Proofs that no input at all fails: of whole boxes, or by branch and bound with no masses."""

from collections.abc import Iterator

import numpy as np

from pacjax._branching.cutting import is_empty, steps
from pacjax._branching.partition import corners
from pacjax._branching.problem import Problem
from pacjax._branching.search import batch_size
from pacjax._branching.ties import Batch
from pacjax._devices import resident, rows_per_call
from pacjax._numerics.batching import pieces_of
from pacjax._precision import platform
from pacjax.verify import Interval
from pacjax.verify.internal import refinements

_MOST_BYTES = 2**30


def unrefuted(problem: Problem) -> Iterator[np.ndarray]:
    """The clauses that may still hold in each root, after each short step of alpha-CROWN."""
    (rows, limits, clauses, _), applies = problem.constraints, problem.roots.applies.copy()
    for root, box in enumerate(map(Interval, *problem.roots[:2])):

        def left(lowest: np.ndarray, root: int = root) -> np.ndarray:
            return applies[root] & ~problem.constraints.refuted(lowest > limits)

        def still_open(lowest: np.ndarray) -> np.ndarray:
            return np.isin(np.arange(len(rows)), clauses[left(lowest)])

        for lowest in refinements(problem.graph, box, rows, still_open):
            applies[root] = left(lowest)
            yield applies.copy()
            if not applies[root].any():
                break


class OpenBoxes:
    """Closed boxes that together hold every failing input. Call it in float64.

    They wait in a queue, so the largest go first, and those that are left close in on the failures
    from all sides. A cut keeps its faces, so not even a single failing point is lost.

    Attributes:
        taken: How many boxes have been bounded.
        stuck: How many no step could shrink, as at a tie. They are neither kept nor proved safe.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem._replace(graph=resident(problem.graph))
        # The first rounds have few boxes, and a CPU gains nothing from padding them further.
        roots, self._size = (
            problem.roots,
            min(batch_size(problem), 32 if platform() == "cpu" else 256),
        )
        self._root = np.flatnonzero(roots.applies.any(axis=1))
        self._ends = np.stack([roots.lower, roots.upper], axis=1)[self._root]
        self.taken = self.stuck = 0

    def __len__(self) -> int:
        return len(self._root)

    @property
    def can_step(self) -> bool:
        return bool(len(self)) and self._ends.nbytes < _MOST_BYTES / 4

    def boxes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their lower and upper corners, and the clauses that apply to each."""
        return self._ends[:, 0], self._ends[:, 1], self._problem.roots.applies[self._root]

    def cuts(self) -> np.ndarray:
        """What can fail of each half of the first boxes in the queue. It changes nothing."""
        problem = self._problem
        # Longer rounds for a longer queue keep the cost of copying it small.
        count = min(len(self), self._size * min(1 + len(self) // (4 * self._size), 64))
        batches = [
            Batch(
                steps,
                problem,
                self._ends[rows].swapaxes(0, 1),
                problem.roots.applies[self._root[rows]],
            )
            for rows in pieces_of(count, rows_per_call(self._size, count))
        ]
        return np.concatenate([batch.result()[0].cuts for batch in batches])[:count, :, 0]

    def take(self, cuts: np.ndarray) -> None:
        """Replace those boxes by what is left of their halves."""
        count = len(cuts)
        parents, root = self._ends[:count], self._root[:count, None].repeat(2, axis=1)
        ends, is_open = corners(parents[:, 0], parents[:, 1], cuts), ~is_empty(cuts)
        shrank = (ends != parents[:, None]).any(axis=(2, 3))
        self._ends = np.concatenate([self._ends[count:], ends[is_open & shrank]])
        self._root = np.concatenate([self._root[count:], root[is_open & shrank]])
        self.taken += count
        self.stuck += int((is_open & ~shrank).sum())
