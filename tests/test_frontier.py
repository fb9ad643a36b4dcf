"""The loop of branch and bound, on subproblems that are not boxes."""

import numpy as np
import pytest

from pacjax._branching.frontier import Frontier, branch_and_bound


class Ranges(Frontier):
    """Finds the squares below a limit by halving ranges of whole numbers, the widest first."""

    def __init__(self, limit, *, forgets):
        super().__init__([("start", int), ("stop", int)], most_rows=8)
        self.squares, self._forgets = [], forgets
        self.add(np.array([limit]), start=0, stop=limit)

    def branch(self, numbers, has_square):
        rows = self[numbers[has_square]]
        self.close(numbers)
        if self._forgets:
            self.drop_closed()
        for start, stop in rows.tolist():
            if stop - start == 1:
                self.squares.append(start)
            else:
                ends = np.array([start, (start + stop) // 2, stop])
                self.add(np.diff(ends), start=ends[:2], stop=ends[1:])


def has_square(rows):
    return np.ceil(np.sqrt(rows["start"])) ** 2 < rows["stop"]


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_no_subproblem_is_lost_or_taken_twice(size, forgets):
    ranges = Ranges(1000, forgets=forgets)
    rounds = [*branch_and_bound(ranges, has_square, lambda: size)]
    assert sorted(ranges.squares) == [k * k for k in range(32)]
    assert (len(ranges.open()), ranges.taken) == (0, sum(rounds))
    assert ranges.count == (0 if forgets else ranges.taken)


def test_the_most_urgent_go_first_and_ties_go_to_the_oldest():
    frontier = Frontier([("name", int)], most_rows=8)
    frontier.add(np.array([1, 0, 2, 1, 3, 1.0]), name=np.arange(6))
    frontier.close(np.array([4]))
    assert frontier.most_urgent(3).tolist() == [0, 2, 3]
    assert frontier.most_urgent(9).tolist() == [0, 2, 3, 5]
    assert frontier.open().tolist() == [0, 1, 2, 3, 5]


def test_a_round_that_is_cut_short_leaves_the_frontier_whole():
    def out_of_time(_):
        raise TimeoutError

    ranges = Ranges(100, forgets=True)
    next(branch_and_bound(ranges, has_square, lambda: 4))
    with pytest.raises(TimeoutError):
        next(branch_and_bound(ranges, out_of_time, lambda: 4))
    assert ranges[ranges.open()].tolist() == [(0, 50), (50, 100)]
