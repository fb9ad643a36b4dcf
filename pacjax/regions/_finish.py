"""From the parameters of boxes to boxes that verify and hold no point of another class."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import check_finite
from pacjax._precision import double_precision
from pacjax.regions._anchors import Anchors, Design, Sizes, check_design, precision, rounded_towards
from pacjax.regions._boxes import Boxes, are_verified, flat, per_box
from pacjax.regions._loss import LOG_RANGE, check_sizes
from pacjax.verify import Graph, Method, Model

# A box ends this share short of where it stops verifying, so that rounding cannot undo its proof.
_SLACK = 1e-3


class Coverage(NamedTuple):
    """Which boxes are worth having, and which points they hold.

    Attributes:
        gains: For each box, the points that no other box holds once those with none are gone.
        held: Whether each point is in some box.
    """

    gains: np.ndarray
    held: np.ndarray


class PointCounter:
    """Exact counts of the design points in boxes, one box at a time."""

    def __init__(self, design: Design) -> None:
        self.design, self._columns = design, np.ascontiguousarray(flat(design.x).T)

    def members(self, boxes: Boxes, box: int) -> np.ndarray:
        """The indices of the points in one of the boxes, whatever their class."""
        lower, upper = boxes.lower[box].ravel(), boxes.upper[box].ravel()
        inside = np.ones(len(self.design.y), bool)
        for done, column in enumerate(self._columns):
            # Once few points are left, it is quicker to fetch them than to go on through all.
            if 16 * np.count_nonzero(inside) < len(inside):
                rows = np.flatnonzero(inside)
                rest = flat(self.design.x)[rows, done:]
                return rows[((lower[done:] <= rest) & (rest <= upper[done:])).all(axis=1)]
            inside &= (lower[done] <= column) & (column <= upper[done])
        return np.flatnonzero(inside)

    def coverage(self, boxes: Boxes, valid: np.ndarray) -> Coverage:
        """Count with the `valid` boxes, leaving out any that holds a point of another class."""
        cover, totals = np.zeros(len(self.design.y), np.int32), np.zeros(len(valid), int)
        for box in np.flatnonzero(valid).tolist():
            inside = self.members(boxes, box)
            if (self.design.y[inside] == boxes.labels[box]).all():
                cover[inside] += 1
                totals[box] = len(inside)
        gains = np.zeros_like(totals)
        for box in np.argsort(totals, kind="stable")[(totals == 0).sum() :]:
            inside = self.members(boxes, box)
            gains[box] = (cover[inside] == 1).sum()
            cover[inside] -= gains[box] == 0
        return Coverage(gains, cover > 0)


class ScalableBoxes:
    """Boxes of fixed shapes, at any size. A growth of g makes one exp(g) times as large."""

    def __init__(self, sizes: Sizes, anchors: Anchors) -> None:
        self.anchors = anchors = Anchors(*map(np.asarray, anchors))
        shape, scale = (np.asarray(field, np.float64) for field in sizes)
        logs = (shape + per_box(scale, shape)).clip(-LOG_RANGE, LOG_RANGE)
        self._below, self._above = np.moveaxis(np.exp(logs) * anchors.units, 1, 0)

    def at(self, growth: np.ndarray) -> Boxes:
        points, labels, lowest, highest, _ = self.anchors
        factor = per_box(np.exp(growth), points)
        # The step back keeps a rounded sum from landing on a point that the box was to avoid.
        lower, upper = (
            rounded_towards(points, np.nextafter(points + factor * way, points))
            for way in (-self._below, self._above)
        )
        return Boxes(np.maximum(lower, lowest), np.minimum(upper, highest), labels)

    def growth_to(self, box: int, x: np.ndarray) -> np.ndarray:
        """The growth at which one box reaches each of some points."""
        offsets = x.astype(np.float64) - self.anchors.points[box]
        ratios = np.maximum(-offsets / self._below[box], offsets / self._above[box])
        with np.errstate(divide="ignore"):
            return np.log(flat(ratios).max(axis=1))


def _search(
    scalable: ScalableBoxes, holds: Callable[[Boxes], np.ndarray], tolerance: float
) -> np.ndarray:
    """A growth at which each box holds, within `tolerance` of one where it fails; else -inf.

    All boxes search together: out from a growth of 0 in steps that triple, and then by bisection.
    """
    active = np.asarray(scalable.anchors.labels >= 0)
    trial, step = np.zeros(len(active)), 0.03
    good, bad = np.full_like(trial, -np.inf), np.full_like(trial, np.inf)
    while active.any():
        passed = np.zeros_like(active)
        passed[active] = holds(scalable.at(trial).select(active))
        good, bad = np.where(passed, trial, good), np.where(active & ~passed, trial, bad)
        with np.errstate(invalid="ignore"):
            wider = np.where(np.isinf(bad), good + step, bad - step)
            trial = np.where(np.isinf(bad - good), wider, (good + bad) / 2)
        active &= (bad - good > tolerance) & (abs(trial) < 2 * LOG_RANGE)
        trial, step = np.where(active, trial, 0), 3 * step
    return good


def _trim(
    scalable: ScalableBoxes, growth: np.ndarray, counter: PointCounter
) -> tuple[np.ndarray, np.ndarray]:
    """Growths cut back to avoid points of other classes, and the points that cut them."""
    growth, boxes, blockers = growth.copy(), scalable.at(growth), []
    for box in np.flatnonzero(growth > -np.inf).tolist():
        inside = counter.members(boxes, box)
        others = inside[counter.design.y[inside] != boxes.labels[box]]
        if others.size:
            reached = scalable.growth_to(box, counter.design.x[others])
            growth[box] = min(growth[box], reached.min()) - _SLACK
            blockers.append(others[reached.argmin()])
    return growth, np.array(blockers, int)


def _verifies(graph: Graph, method: Method, dtype: np.dtype, boxes: Boxes) -> np.ndarray:
    """In float64 it rounds outward, which costs no size, and is what the last check compiles."""
    cast = Boxes(boxes.lower.astype(dtype), boxes.upper.astype(dtype), boxes.labels)
    return are_verified(graph, cast, method, lambda *_: None, round_outward=dtype == np.float64)


def largest_growth(
    scalable: ScalableBoxes, graph: Graph, method: Method, counter: PointCounter, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each box's largest valid growth, or -inf, and the points of other classes that limit them."""
    holds = functools.partial(_verifies, graph, method, precision(graph, counter.design))
    return _trim(scalable, _search(scalable, holds, tolerance), counter)


def final_boxes(
    scalable: ScalableBoxes, graph: Graph, method: Method, counter: PointCounter
) -> tuple[Boxes, float]:
    """The boxes to keep, the most useful first, and the share of the design points in them."""
    growth = largest_growth(scalable, graph, method, counter, _SLACK)[0] - _SLACK
    double = np.dtype(np.float64)
    # CROWN's margin is not monotone in the box, so the very boxes that are returned are verified.
    waiting = growth > -np.inf
    for retreat in (0, *np.geomspace(_SLACK, LOG_RANGE, 10)):
        growth = np.where(waiting, growth - retreat, growth)
        boxes = scalable.at(growth).select(waiting)
        proved = _verifies(graph, method, precision(graph, counter.design), boxes)
        with double_precision():
            proved &= _verifies(graph.astype(double), method, double, boxes)
        waiting[waiting] = ~proved
        if not waiting.any():
            break
    boxes = scalable.at(growth)
    gains, held = counter.coverage(boxes, (growth > -np.inf) & ~waiting)
    return boxes.select(np.argsort(-gains, kind="stable")[: (gains > 0).sum()]), float(held.mean())


def finish_boxes(
    sizes: Sizes,
    anchors: Anchors,
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    *,
    method: Method = "crown",
) -> Boxes:
    """The verified boxes that a loop over `box_loss` has led to. Not traceable.

    Each is scaled to the largest size that verifies and holds no point of (x, y) with another
    label, so pass all of the design points. Boxes that add no point to the others are left out.
    The boxes come with the guarantees of `Fit.boxes`.
    """
    design, graph = check_design(model, x, y, method)
    check_sizes(sizes, anchors, design.x)
    check_finite(**{"sizes.shape": sizes.shape, "sizes.scale": sizes.scale})
    return final_boxes(ScalableBoxes(sizes, anchors), graph, method, PointCounter(design))[0]
