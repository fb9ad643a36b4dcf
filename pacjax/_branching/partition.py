"""The tree of boxes that steps have made, and the mass that it has decided."""

import math
from typing import Any, NamedTuple

import numpy as np

from pacjax._branching.cutting import GRID, Step, is_empty
from pacjax._branching.frontier import CLOSED, Frontier
from pacjax._branching.problem import Problem, Roots
from pacjax.distributions import Distribution
from pacjax.distributions.internal import masses, shares_below

MOST_BYTES, _KEPT = 2**30, 64
_EPSILON = np.finfo(float).eps


class Tree(NamedTuple):
    """Every step in the order taken, with the number of the `box` that it was taken on.

    The roots are numbered first. Each step makes two more, the undecided parts of its halves.
    """

    box: np.ndarray
    axis: np.ndarray
    at: np.ndarray
    cuts: np.ndarray


def corners(lower: np.ndarray, upper: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Grid points as coordinates. They never fall as the grid rises, and its ends are exact."""
    lower, upper = (np.expand_dims(end, tuple(range(1, cuts.ndim - 1))) for end in (lower, upper))
    return np.where(cuts == GRID, upper, np.minimum(lower + (upper - lower) * (cuts / GRID), upper))


def box_columns(features: int) -> list[Any]:
    """Those of a frontier of boxes: the two corners, and the number of the root that holds it."""
    return [("lower", float, (features,)), ("upper", float, (features,)), ("root", np.int32)]


def ends_of(boxes: np.ndarray) -> np.ndarray:
    """The corners of such rows, in a shape (boxes, corner, feature)."""
    return np.stack([boxes["lower"], boxes["upper"]], axis=1)


def _contains(lower: np.ndarray, upper: np.ndarray, x: np.ndarray) -> Any:
    return ((lower <= x) & (x <= upper)).all(axis=-1)


class Masses(NamedTuple):
    """The mass proved unsafe and that undecided, and the most that their errors add up to.

    The share of the undecided mass that fails is certain to be between the last two.
    """

    unsafe: float
    undecided: float
    error: float
    share_lower: float = 0.0
    share_upper: float = 1.0

    @property
    def proved(self) -> tuple[float, float]:
        least = self.unsafe + self.undecided * self.share_lower - self.error
        return max(least, 0), min(self.unsafe + self.undecided * self.share_upper + self.error, 1)


def failing_shares(
    problem: Problem, boxes: np.ndarray, step: Step, base: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Certain limits on the probability of a failure within each half's undecided box.

    A constraint can hold only outside the half-space where it is proved broken, and can be broken
    only outside the one where it is proved to hold. So, over the clauses that apply:

        P(fail) <= Σ_clauses min_constraints P(can hold)
        P(pass) <= min_clauses Σ_constraints P(can be broken)

    Args:
        problem: What the steps were taken for.
        boxes: The rows of the partition's table that they were taken on.
        step: One for each.
        base: Those boxes' half-spaces, of shape (boxes, side, constraints).
        slopes: Of shape (boxes, side, constraints, features).

    Returns:
        An array of shape (boxes, half, 2), with a lower and an upper limit.
    """
    count, features = boxes["lower"].shape
    cuts, root = step.cuts[:, :, 1], boxes["root"].repeat(2)
    ends = corners(boxes["lower"], boxes["upper"], cuts).reshape(-1, 2, features)
    # The same half-spaces, in places within each smaller box. They allow for its rounded corners.
    start, width = cuts[:, :, :1] / GRID, np.diff(cuts.astype(float), axis=2) / GRID
    slopes = slopes.reshape(count, 1, -1, features)
    moves = slopes * start
    base = base.reshape(count, 1, -1)
    base = (
        base + moves.sum(axis=3) - (features + 8) * _EPSILON * (abs(base) + abs(moves).sum(axis=3))
    )
    found = shares_below(
        problem.distribution,
        problem.roots.component[root],
        ends[:, 0],
        ends[:, 1],
        base.reshape(2 * count, -1),
        (slopes * width).reshape(2 * count, -1, features),
    )
    clauses, applies = problem.constraints.clauses, problem.roots.applies[root]
    can_hold, can_break = found.reshape(2 * count, 2, -1).swapaxes(0, 1)[:, :, clauses]
    listed, up = (clauses >= 0)[None], 1 + (clauses.size + 2) * _EPSILON
    fails = up * can_hold.min(axis=2, where=listed, initial=1).sum(axis=1, where=applies)
    passes = up * can_break.sum(axis=2, where=listed).min(axis=1, where=applies, initial=1)
    return np.stack([1 - passes - _EPSILON, fails], axis=1).clip(0, 1).reshape(count, 2, 2)


class Partition(Frontier):
    """A frontier of boxes with their masses, which keeps every step that it takes.

    A box is open if it is undecided and has had no step taken on it. The heaviest go first.
    """

    def __init__(self, roots: Roots, distribution: Distribution) -> None:
        self._roots, self._distribution = roots, distribution
        count, features = roots.lower.shape
        self.most_steps = max(MOST_BYTES // (2 * (40 * features + 80)), 1)
        numbers = [(name, float) for name in ("mass", "error", "share_lower", "share_upper")]
        super().__init__([*box_columns(features), *numbers], count + 2 * self.most_steps)
        self.n_roots = count
        self.failing_points = np.zeros((0, features))  # the middles of some unsafe boxes
        self._steps: list[Tree] = []
        self._unsafe: list[tuple[float, float]] = []
        ends, every = np.stack([roots.lower, roots.upper], axis=1), np.ones(count, bool)
        self._add_boxes(ends, np.arange(count), every, every)

    def _add_boxes(
        self,
        ends: np.ndarray,
        root: np.ndarray,
        is_open: np.ndarray,
        shrank: np.ndarray,
        shares: np.ndarray | None = None,
    ) -> np.ndarray:
        lower, upper = ends.swapaxes(0, 1)
        mass, error = masses(self._distribution, self._roots.component[root], lower, upper)
        least, most = (0, 1) if shares is None else shares.reshape(-1, 2).T
        # A step removes more of the doubt where the bounds are already close, and the sample is
        # drawn from whole boxes. So the share in doubt counts by its square root.
        worth = mass * np.sqrt(np.maximum(most - least, 0))
        # A box that a step cannot shrink stays open, with no claim on another step.
        priority = np.where(is_open, np.where(shrank, worth + 1e-300, 0), CLOSED)
        columns = {"mass": mass * is_open, "error": error * is_open, "root": root}
        return self.add(
            priority, lower=lower, upper=upper, share_lower=least, share_upper=most, **columns
        )

    def branch(self, numbers: np.ndarray, found: tuple[Step, np.ndarray | None]) -> None:
        """`found` is a step for each box, and the `failing_shares` of what it leaves, if known."""
        step, shares = found
        parents, features = self[numbers], self._roots.lower.shape[1]
        ends = corners(parents["lower"], parents["upper"], step.cuts).reshape(-1, 2, 2, features)
        cuts, root = step.cuts.reshape(ends.shape), parents["root"].repeat(2)
        shrank = (ends[:, 1] != ends_of(parents).repeat(2, axis=0)).any(axis=(1, 2))
        children = self._add_boxes(ends[:, 1], root, ~is_empty(cuts[:, 1]), shrank, shares)

        fails = ~is_empty(cuts[:, 0]) & (cuts[:, 0] != cuts[:, 1]).any(axis=(1, 2))
        component = self._roots.component[root[fails]]
        mass, error = masses(self._distribution, component, *ends[fails, 0].swapaxes(0, 1))
        left = children[fails]
        self._unsafe.append((math.fsum(mass - left["mass"]), math.fsum(error + left["error"])))
        whole_failing = fails & is_empty(cuts[:, 1])
        if len(self.failing_points) < _KEPT and whole_failing.any():
            middles = ends[whole_failing, 0].mean(axis=1)
            self.failing_points = np.r_[self.failing_points, middles][:_KEPT]
        self._steps.append(Tree(numbers.astype(np.int32), *step))
        self.close(numbers)

    def masses(self) -> Masses:
        boxes = self.open()
        unsafe, error = (math.fsum(pair[i] for pair in self._unsafe) for i in (0, 1))
        mass = self._table["mass"][boxes]
        undecided, doubt = float(mass.sum()), float(self._table["error"][boxes].sum())
        shares = [
            float((mass * self._table[name][boxes]).sum()) / undecided
            for name in ("share_lower", "share_upper")
            if undecided
        ]
        # NumPy adds in pairs, so its sum is off by far fewer roundings than these.
        error = 2 * (error + doubt) + 1e-14 * (unsafe + undecided)
        return Masses(max(unsafe, 0), undecided, error, *shares)

    def tree(self) -> Tree:
        features = self._roots.lower.shape[1]
        kinds = (np.int32, ()), (np.int32, ()), (np.uint8, ()), (np.uint8, (2, 2, 2, features))
        nothing = [np.zeros((0, *shape), dtype) for dtype, shape in kinds]
        return Tree(*map(np.concatenate, zip(nothing, *self._steps, strict=True)))

    def status(self, x: np.ndarray) -> np.ndarray:
        """For each point: "safe", "unsafe", "undecided", or "outside" every root.

        Where components overlap, the most decided of their answers counts.
        """
        tree, roots = self.tree(), len(self._roots.lower)
        step_on = np.full(self.count, -1)
        step_on[tree.box] = np.arange(self.taken)
        ranks = np.zeros(len(x), int)
        for root in range(roots):
            points = np.flatnonzero(_contains(self._roots.lower[root], self._roots.upper[root], x))
            boxes = np.full(len(points), root)
            while len(points):
                waiting = step_on[boxes] < 0
                ranks[points[waiting]] = np.maximum(ranks[points[waiting]], 1)
                points, boxes = points[~waiting], boxes[~waiting]
                steps, parents = step_on[boxes], self[boxes]
                ends = corners(parents["lower"], parents["upper"], tree.cuts[steps])
                held = _contains(ends[..., 0, :], ends[..., 1, :], x[points, None, None])
                failing, undecided = (held & ~is_empty(tree.cuts[steps])).transpose(2, 0, 1)
                deeper = undecided.any(axis=1)
                ranks[points[~deeper]] = 2 + failing[~deeper].any(axis=1)
                children = roots + 2 * steps + undecided.argmax(axis=1)
                points, boxes = points[deeper], children[deeper]
        return np.array(["outside", "undecided", "safe", "unsafe"])[ranks]
