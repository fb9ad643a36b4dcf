"""Proofs that no input at all fails: of whole boxes, or by branch and bound with no masses."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pacjax._branching.batches import batch_size, batches
from pacjax._branching.cutting import Step, are_proved, is_empty, steps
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

    All have one priority, so the oldest and largest go first, and those that are left close in on
    the failures from all sides. So the steps in their order are a whole record of the tree. A cut
    keeps its faces, so not even a single failing point is lost.

    Attributes:
        stuck: How many no step could shrink, as at a tie. They are neither kept nor proved safe.
    """

    def __init__(self, problem: Problem) -> None:
        lower, upper, *_ = problem.roots
        # A quarter of the memory for open boxes leaves room for closed ones, and for a copy.
        self._most_open = MOST_BYTES // (4 * 16 * lower.shape[1])
        super().__init__(box_columns(lower.shape[1]), 2 * self._most_open)
        self._problem = problem._replace(graph=replicate(problem.graph))
        # The first rounds have few boxes, and a CPU gains nothing from padding them further.
        self._batch = min(batch_size(problem), 32 if platform() == "cpu" else 256)
        self.add(np.ones(len(lower)), lower=lower, upper=upper, root=np.arange(len(lower)))
        cuts = np.zeros((0, 2, 2, lower.shape[1]), np.uint8)
        self._steps: list[Step] = [Step(np.zeros(0, np.int32), np.zeros(0, np.uint8), cuts)]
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
            has_room = self.waiting < self._most_open and self.taken < 8 * self._most_open
            return wanted if has_room else 0

        return branch_and_bound(self, functools.partial(run, self._steps_on), round_size)

    def steps(self, which: slice) -> Step:
        """Of those that were taken. Their `cuts` are what can fail of each half."""
        return Step(*(np.concatenate(parts)[which] for parts in zip(*self._steps, strict=True)))

    def are_closed_by(self, recorded: Step, report: Callable[[int, int], None]) -> bool:
        """Whether these steps leave no box, and each cuts away only what can be proved here."""
        count, like = len(recorded.axis), self._steps[0]
        if [(a.shape, a.dtype) for a in recorded] != [
            ((count, *a.shape[1:]), a.dtype) for a in like
        ]:
            raise ValueError("the recorded steps are not steps on these inputs")
        while len(numbers := self.open()[: min(64 * self._batch, count - self.taken)]):
            axis, at, cuts = step = Step(*(a[self.taken :][: len(numbers)] for a in recorded))
            columns = axis, at, np.stack([cuts, cuts], axis=2)
            found = batches(are_proved, self._problem, self._batch, self[numbers], *columns)
            if not all(batch.found.all() for batch in found):
                return False
            self.branch(numbers, step)
            report(self.taken, count)
        return not (self.waiting or self.stuck)

    def cannot_clear(self, x: np.ndarray) -> bool:
        """Whether even a box of this one input would stay open, so that no splitting can end."""
        lower, upper, *_ = self._problem.roots
        roots = np.flatnonzero(((lower <= x) & (x <= upper)).all(axis=1))
        points = np.zeros(len(roots), box_columns(len(x)))
        points["lower"], points["upper"], points["root"] = x, x, roots
        return bool(len(roots)) and not is_empty(self._steps_on(points).cuts).all()

    def _steps_on(self, boxes: np.ndarray) -> Step:
        found = (batch.found for batch in batches(steps, self._problem, self._batch, boxes))
        axis, at, cuts = (np.concatenate(parts)[: len(boxes)] for parts in zip(*found, strict=True))
        return Step(axis, at, cuts[:, :, 0].copy())

    def branch(self, numbers: np.ndarray, found: Step) -> None:
        parents, is_open = self[numbers], ~is_empty(found.cuts)
        ends = corners(parents["lower"], parents["upper"], found.cuts)
        self._steps.append(found)
        shrank = (ends != ends_of(parents)[:, None]).any(axis=(2, 3))
        parent, half = np.nonzero(is_open & shrank)
        self.close(numbers)
        if self.count > 2 * self.waiting:
            self.drop_closed()
        lower, upper = ends[parent, half].swapaxes(0, 1)
        self.add(np.ones(len(parent)), lower=lower, upper=upper, root=parents["root"][parent])
        self.stuck += int((is_open & ~shrank).sum())
