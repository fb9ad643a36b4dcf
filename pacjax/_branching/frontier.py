"""Branch and bound: the subproblems that are still open, and the loop that works through them.

Nothing here knows what a subproblem is. It is a row of a table, whose columns the kind of search
chooses: the corners of a box of inputs, say, or the neurons that have been split.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# The priority of a subproblem that is decided, or whose children have taken its place.
CLOSED = -1.0


class Frontier:
    """Subproblems, numbered in the order in which they were made.

    Each has a priority. One of 0 stays open but is never chosen, as when branching cannot help.

    Args:
        columns: Those of a row, as for a structured dtype.
        most_rows: No room is set aside for more than this many, though more can be added.
    """

    def __init__(self, columns: list[Any], most_rows: int) -> None:
        self._table, self._most_rows = np.zeros(0, columns), most_rows
        self._priority = np.zeros(0)  # apart from the table, since every round reads it whole
        self.count = 0  # of the rows, open or closed
        self.taken = 0  # how many have been bounded

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        return self._table[numbers]

    def add(self, priority: np.ndarray, **columns: Any) -> np.ndarray:
        """Give numbers to new subproblems, and return their rows."""
        new = slice(self.count, self.count + len(priority))
        if new.stop > len(self._table):
            size = max(new.stop, min(2 * new.stop, self._most_rows))
            self._table = np.resize(self._table, size)
            self._priority = np.resize(self._priority, size)
        for name, column in columns.items():
            self._table[name][new] = column
        self._priority[new], self.count = priority, new.stop
        return self._table[new]

    def close(self, numbers: np.ndarray) -> None:
        self._priority[numbers] = CLOSED
        self.taken += len(numbers)

    def drop_closed(self) -> None:
        """Free the rows of closed subproblems. The others keep their order, with new numbers."""
        kept = self.open()
        self.count = len(kept)
        self._table[: self.count] = self._table[kept]
        self._priority[: self.count] = self._priority[kept]

    def is_open(self, numbers: np.ndarray) -> np.ndarray:
        return self._priority[numbers] >= 0

    def open(self) -> np.ndarray:
        return np.flatnonzero(self._priority[: self.count] >= 0)

    def most_urgent(self, most: int) -> np.ndarray:
        """The numbers of those with the highest priorities. Ties go to the oldest."""
        waiting = np.flatnonzero(self._priority[: self.count] > 0)
        if len(waiting) > most:
            priority = self._priority[waiting]
            least = np.partition(priority, -most)[-most]
            ties = waiting[priority == least][: most - (priority > least).sum()]
            waiting = np.sort(np.r_[waiting[priority > least], ties])
        return waiting

    def branch(self, numbers: np.ndarray, found: Any) -> None:
        """Close these subproblems, and add the parts of them that their bounds leave undecided."""
        raise NotImplementedError


def branch_and_bound(
    frontier: Frontier, bound: Callable[[np.ndarray], Any], round_size: Callable[[], int]
) -> Iterator[int]:
    """Bound and branch the most urgent subproblems, until none waits. Each round yields its size.

    Args:
        frontier: It is whole at every pause, and also if `bound` raises an error.
        bound: From a copy of some rows, what `frontier.branch` takes. It is the slow step, which a
            deadline may leave running in another thread, so it must change nothing.
        round_size: The most rows for the next round; 0 ends the search.
    """
    while (size := round_size()) > 0 and len(chosen := frontier.most_urgent(size)):
        frontier.branch(chosen, bound(frontier[chosen]))
        yield len(chosen)
