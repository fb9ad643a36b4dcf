"""The frontier of branch and bound over neurons: a tree for each goal, and how a node is split.

References:
    De Palma et al. (2021), Improved Branch and Bound for Neural Network Verification via Lagrangian
    Decomposition, for filtered smart branching.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from pacjax._branching.frontier import Frontier, branch_and_bound
from pacjax._branching.lemmas import Goals, Lemma
from pacjax._branching.multipliers import Ascent, Found
from pacjax._branching.partition import MOST_BYTES

# Steps of Adam: for a root, to try each of a node's few choices, and for the one that is taken.
_ROOT_STEPS, _TRIAL_STEPS, _STEPS, _CHOICES = 40, 3, 8, 3


class _Nodes(NamedTuple):
    """New nodes, which are bounded but not yet on the frontier, and the neurons that made them."""

    goal: np.ndarray
    sides: np.ndarray
    found: Found
    neurons: np.ndarray


class Subproblems(Frontier):
    """The nodes that are below their goals' targets. Those furthest below go first.

    Args:
        goals: What to bound.
        weights: If any rise in a bound is of use, how much each goal's is worth. Without them, only
            passing a target is, and one goal that cannot ends the search.

    Attributes:
        lowest: For each goal, its least bound on the frontier, or infinity.
        reached: The least value that it has been seen to take, which no bound can pass.
        points: Places in the box at which a goal seemed not to pass its target.
        work: About how many multiplications the search has made.
    """

    def __init__(self, goals: Goals, weights: np.ndarray | None = None) -> None:
        count, size = goals.sides.shape
        self._most_nodes = MOST_BYTES // (8 * size + 100)
        columns: list[tuple] = [("goal", np.int32), ("node", np.int32), ("bound", np.float32)]
        columns += [("sides", np.int8, (size,)), ("slopes", np.float32, (size,))]
        super().__init__([*columns, ("choices", np.int32, (_CHOICES,))], self._most_nodes)
        self.goals, self._weights, self._ascent = goals, weights, Ascent(goals.system, goals.forms)
        self.lowest, self.reached = np.full((2, count), np.inf)
        self.points, self.work, self.nodes = goals.forms.inputs[:0], 0, 0
        self._splits: list[np.ndarray] = []
        self._leaves: list[tuple[np.ndarray, ...]] = []
        self._stuck = False
        system = goals.system
        alphas = (system.upper > -system.lower) & (system.left != system.right) & (goals.sides == 0)
        steps = _ROOT_STEPS if size else 1
        found = self._optimise(np.arange(count), goals.sides, alphas.astype(np.float32), steps)
        self._add(_Nodes(np.arange(count), goals.sides, found, np.zeros(0, int)))

    @property
    def is_full(self) -> bool:
        return self.nodes >= self._most_nodes

    @property
    def deficit(self) -> float:
        """How far the goals' bounds are below their targets, in all."""
        with np.errstate(invalid="ignore"):
            return np.nansum((self.goals.targets - self.lowest).clip(min=0))

    def _optimise(
        self, goal: np.ndarray, sides: np.ndarray, slopes: np.ndarray, steps: int
    ) -> Found:
        self.work += len(goal) * (steps + 1) * self._ascent.work
        return self._ascent(goal, sides, slopes, steps)

    def _halves(
        self, rows: np.ndarray, neurons: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The goals, sides and slopes of both halves, for each row's neurons. Betas start at 0."""
        goal, sides, slopes = (
            rows[k].repeat(2 * neurons.shape[1], axis=0) for k in ("goal", "sides", "slopes")
        )
        where = np.arange(len(goal)), neurons.repeat(2)
        sides[where], slopes[where] = np.resize([-1, 1], len(goal)), 0
        return goal, sides, slopes

    def _divide(self, rows: np.ndarray) -> _Nodes:
        """Filtered smart branching: try each row's few choices briefly, and take the best."""
        choices, each = rows["choices"], np.arange(len(rows))
        choices = np.where(choices < 0, choices[:, :1], choices)
        trial = self._optimise(*self._halves(rows, choices), _TRIAL_STEPS)
        totals = trial.bound.reshape(len(rows), _CHOICES, 2).sum(axis=2)
        best = np.nan_to_num(totals, nan=-np.inf).argmax(axis=1)
        goal, sides, _ = self._halves(rows, choices[each, best][:, None])
        slopes = trial.slopes.reshape(len(rows), _CHOICES, -1)[each, best].reshape(sides.shape)
        found = self._optimise(goal, sides, slopes, _STEPS)
        return _Nodes(goal, sides, found, choices[each, best])

    def branch(self, numbers: np.ndarray, found: _Nodes) -> None:
        self._splits.append(np.stack([self._table["node"][numbers], found.neurons]))
        self.close(numbers)
        self._add(found)

    def _add(self, new: _Nodes) -> None:
        goal, sides, (bound, slopes, scores, corners, values), _ = new
        node, targets = self.nodes + np.arange(len(goal)), self.goals.targets[goal]
        self.nodes += len(goal)
        np.fmin.at(self.reached, goal, values)
        scores = np.pad(np.nan_to_num(scores, nan=-1), [(0, 0), (0, _CHOICES)], constant_values=-1)
        choices = np.argpartition(-scores, range(_CHOICES), axis=1)[:, :_CHOICES]
        choices = np.where(np.take_along_axis(scores, choices, axis=1) >= 0, choices, -1)
        is_open = ~(bound > targets)
        if self._weights is None:
            self.points = corners[values <= targets][:16].astype(float)
            self._stuck |= bool(len(self.points)) or not np.isfinite(bound).all()
            for i in np.flatnonzero(is_open & (choices[:, 0] < 0)):
                is_open[i] = self._stuck or not self._solve(goal[i], sides[i], slopes[i])
                self._stuck |= is_open[i]
        self._leaves.append((goal[~is_open], node[~is_open], slopes[~is_open]))
        if self.count > 2 * len(self.open()):
            self.drop_closed()
        columns = {"goal": goal, "node": node, "bound": bound, "sides": sides, "slopes": slopes}
        columns |= {"choices": choices}
        self.add(np.zeros(is_open.sum()), **{k: column[is_open] for k, column in columns.items()})
        self._prioritise()

    def _prioritise(self) -> None:
        waiting = self.open()
        goal, bound = (self._table[name][waiting] for name in ("goal", "bound"))
        self.lowest[:] = np.inf
        np.minimum.at(self.lowest, goal, np.nan_to_num(bound, nan=-np.inf))
        if self._weights is None:
            urgency = (self.goals.targets[goal] - bound + 1e-300) * (not self._stuck)
        else:
            room = np.minimum(self.goals.targets, self.reached)[goal] - bound
            urgency = room * (self._weights * self.wanted)[goal]
            urgency *= self._table["choices"][waiting, 0] >= 0
        self._priority[waiting] = np.where(np.isfinite(urgency) & (urgency > 0), urgency, 0)

    @property
    def wanted(self) -> np.ndarray:
        """Of goals in pairs for a neuron's two sides, all but those whose twins have passed."""
        passed = (self.lowest == np.inf).reshape(-1, 2)
        return ~(passed[:, ::-1] & ~passed).ravel()

    def _solve(self, goal: int, sides: np.ndarray, slopes: np.ndarray) -> bool:
        """Whether a node with no neuron left to split passes. Its `slopes` are set if it does.

        Adam only comes close, but such a node is a linear program: find the least s to which the
        goal's excess and each split's violation can all be held. If s is positive, the duals prove
        it. If not, the solution is a place at which the goal fails.
        """
        system, own = self.goals.system, self.goals.forms.select(np.array([goal]))
        (constant, inputs, neurons), split = system.forms, np.flatnonzero(sides)
        straight = np.where((sides > 0) | (system.lower >= 0), system.right, system.left)
        # Each operand, as a row on the inputs, on the errors and on 1.
        known = np.c_[inputs, np.diag(system.error), constant]
        t = np.linalg.solve(np.eye(len(sides)) - neurons * straight, known)
        excess = np.r_[own.inputs[0], 0 * straight, own.constant - self.goals.targets[goal]]
        rows = np.vstack([excess + (own.neurons * straight) @ t, -sides[split, None] * t[split]])
        sizes = abs(rows).sum(axis=1) + 1e-300
        table, limits = np.c_[rows[:, :-1], -sizes] / sizes[:, None], -rows[:, -1] / sizes
        ranges = [(-1, 1)] * (table.shape[1] - 1) + [(None, None)]
        found = scipy.optimize.linprog(
            np.eye(1, len(ranges), len(ranges) - 1)[0], table, limits, bounds=ranges
        )
        if not found.success or found.fun <= 0:
            self.points = found.x[None, : inputs.shape[1]] if found.success else self.points
            return False
        # Where the splits contradict each other, the goal's own dual is 0. A small one will do.
        duals = (found.fun / 4 * np.eye(1, len(rows))[0] - found.ineqlin.marginals) / sizes
        slopes[split] = duals[1:] / duals[0]
        return bool(system.lower_bounds(own, sides[None], slopes[None]) > self.goals.targets[goal])

    def rounds(self, most_work: float) -> Iterator[int]:
        """Split until no node waits, or the memory is full, or so much work has been done."""

        def round_size() -> int:
            # Longer rounds for more nodes keep the cost of choosing among them small.
            size = self._ascent.batch // 2 * min(1 + self.count // (16 * self._ascent.batch), 8)
            return 0 if self.is_full or self.work >= most_work else size

        return branch_and_bound(self, self._divide, round_size)

    def lemma(self, kept: np.ndarray, jobs: np.ndarray, wanted: np.ndarray) -> Lemma:
        """The trees as they stand. Only the `wanted` goals have their leaves."""
        waiting = self[self.open()]
        parts = [*self._leaves, (waiting["goal"], waiting["node"], waiting["slopes"])]
        leaves, slopes = (np.concatenate([p[i][wanted[p[0]]] for p in parts]) for i in (1, 2))
        nodes, neurons = np.concatenate([np.zeros((2, 0)), *self._splits], axis=1)
        numbers = (x.astype(np.int32) for x in (kept, jobs, nodes, neurons, leaves))
        return Lemma._make([*numbers, slopes.ravel()])
