"""Boxes that grow from design points: their parameters, their start, and their verified end."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import (
    as_numbers,
    check_count,
    check_finite,
    check_points,
    float_type,
    require,
)
from pacjax._frames import as_array, check_aligned
from pacjax._numerics.batching import pieces_of
from pacjax._numerics.elementary import two_sum
from pacjax._precision import double_precision
from pacjax.regions._boxes import AnyArray, Boxes, are_verified, flat, per_box
from pacjax.verify import Domain, Graph, Method, Model
from pacjax.verify.internal import check_labels, check_radius, prepare_classifier, score_margin

_POINTS_PER_PASS = 1024
N_BOXES = 128
# Logarithms of lengths stay within this, so that float32 can hold the lengths and their ratios.
LOG_RANGE = 25.0
# A box ends this share short of where it stops verifying, so that rounding cannot undo its proof.
_SLACK = 1e-3


class Design(NamedTuple):
    """Checked points in NumPy: float32 if they came so, and otherwise float64, without rounding."""

    x: np.ndarray
    y: np.ndarray

    def select(self, rows: np.ndarray) -> "Design":
        return Design(self.x[rows], self.y[rows])

    def example(self) -> np.ndarray:
        """A point in the precision that the model is called with."""
        return self.x[0].astype(float_type(self.x))

    def graph(self, model: Model, method: Method) -> Graph:
        return prepare_classifier(model, method, self.example())[0]


def check_design(model: Model, x: Any, y: Any, method: Method) -> tuple[Design, Graph]:
    check_aligned(x=x, y=y)
    x = as_array("x", x)
    single = float_type(x) == np.float32 and getattr(x, "dtype", None) in (np.float16, np.float32)
    points = np.asarray(check_points("x", x), np.float32 if single else np.float64)
    graph = Design(points, y).graph(model, method)
    return Design(points, check_labels("y", y, points.shape[:1], graph)), graph


def precision(graph: Graph, design: Design) -> np.dtype:
    """The type in which the model computes on these points."""
    return float_type(design.x, *graph.constants)


def margin_at(graph: Graph, x: Array, label: Array) -> Array:
    """The label's score at one point, less the best competing class's."""
    return score_margin(graph.scores(x).ravel(), label)


@jax.jit
def _point_margins(graph: Graph, x: Array, y: Array, std: Array) -> tuple[Array, Array]:
    margins, slopes = jax.vmap(jax.value_and_grad(margin_at, 1), (None, 0, 0))(graph, x, y)
    return margins, (abs(flat(slopes)) * std.reshape(1, -1)).sum(axis=1)


def point_margins(graph: Graph, design: Design, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's margin m, and the scale at which a box about it should start.

    A linear model would stop verifying on x ± exp(scale) std, for scale = ln(m / (|∇m| · std)).
    """
    total, dtype = len(design.y), precision(graph, design)
    parts = []
    for rows in pieces_of(total, min(total, _POINTS_PER_PASS)):
        x, y = design.select(rows)
        parts.append(np.asarray(_point_margins(graph, x.astype(dtype), y, std.astype(dtype))))
    margins, drops = np.hstack(parts)[:, :total]
    with np.errstate(all="ignore"):
        return margins, np.nan_to_num(np.log(margins / drops)).clip(-12, 0)


class Anchors(NamedTuple):
    """What stays fixed while boxes are fitted. The first four fields have one row per box.

    Attributes:
        points: The design point that each box holds, and shrinks towards.
        labels: Its class.
        lowest: The least corner that the box may have.
        highest: The greatest.
        units: Each feature's standard deviation, or 1 if it is constant.
    """

    points: AnyArray
    labels: AnyArray
    lowest: AnyArray
    highest: AnyArray
    units: AnyArray


class Sizes(NamedTuple):
    """What is optimised: a box reaches exp(shape + scale) units from its anchor to each face.

    Attributes:
        shape: Of shape (boxes, 2, *features), for the lower faces and then the upper.
        scale: One number per box, which follows the largest size at which that shape is valid.
    """

    shape: AnyArray
    scale: AnyArray


def check_sizes(sizes: Sizes, anchors: Anchors, x: AnyArray) -> None:
    count, *shape = np.shape(anchors.points)
    if x.shape[1:] != tuple(shape):
        raise ValueError(f"x must stack points of shape {tuple(shape)}, not be {x.shape}")
    if (np.shape(sizes.shape), np.shape(sizes.scale)) != ((count, 2, *shape), (count,)):
        raise ValueError("sizes and anchors must come from the same call of init_boxes")


def rounded_towards(anchor: AnyArray, value: np.ndarray) -> np.ndarray:
    """A float64 value in the anchor's precision, and no further from it."""
    with np.errstate(over="ignore"):
        near = value.astype(anchor.dtype)
    beyond = np.where(value > anchor, near > value, near < value)
    return np.where(beyond, np.nextafter(near, anchor), near)


def _add_inward(start: np.ndarray, by: np.ndarray) -> np.ndarray:
    """start + by in float64, rounded towards the start."""
    end, short = two_sum(start, by)
    return np.where(np.sign(short) * np.sign(by) < 0, np.nextafter(end, start), end)


def _per_feature(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(as_numbers(name, value), np.float64), shape)
    except ValueError:
        raise ValueError(
            f"{name} must be one number or of shape {shape}, but has shape {np.shape(value)}"
        ) from None


def _has_rival_label(design: Design) -> np.ndarray:
    """Which points also occur with another label, so that no box may hold them."""
    rows = np.ascontiguousarray(flat(design.x) + 0)  # the sum turns -0 into 0
    _, group = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)
    some_label = np.zeros(len(group), design.y.dtype)
    some_label[group] = design.y
    return np.isin(group, group[design.y != some_label[group]])


class Sites:
    """The design points at which a box may be anchored, and how far it may grow from each."""

    def __init__(self, design: Design, max_radius: ArrayLike | None, domain: Domain | None) -> None:
        shape = design.x.shape[1:]
        lower, upper = (
            _per_feature("domain", end, shape)
            for end in ((-np.inf, np.inf) if domain is None else domain)
        )
        require(lower <= upper, "domain must be (lower, upper)", lower=lower, upper=upper)
        least, most = (np.float64(end) for end in (design.x.min(axis=0), design.x.max(axis=0)))
        # A box must be finite, and so far from all of the data there is no mass to gain.
        self._lower = np.maximum(lower, least - (most - least))
        self._upper = np.minimum(upper, most + (most - least))
        self._radius = None
        if max_radius is not None:
            check_radius("max_radius", max_radius)
            self._radius = _per_feature("max_radius", max_radius, shape)
        self.design = design
        self.std = np.where(most > least, design.x.std(axis=0, dtype=np.float64), 0)
        inside = flat((lower <= design.x) & (design.x <= upper)).all(axis=1)
        self.allowed = inside & ~_has_rival_label(design)

    def anchors(self, rows: np.ndarray) -> Anchors:
        points, labels = self.design.select(rows)
        exact = points.astype(np.float64)
        lowest, highest = np.minimum(self._lower, exact), np.maximum(self._upper, exact)
        if self._radius is not None:
            lowest = np.maximum(lowest, _add_inward(exact, -self._radius))
            highest = np.minimum(highest, _add_inward(exact, self._radius))
        # A point outside the domain anchors an empty box.
        labels = np.where(self.allowed[rows], labels, -1)
        lowest, highest = rounded_towards(points, lowest), rounded_towards(points, highest)
        return Anchors(points, labels, lowest, highest, np.where(self.std > 0, self.std, 1))


def first_rows(
    labels: np.ndarray, good: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Random points, with the `good` ones first, and among those one of each class first."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(~good[order], kind="stable")]
    _, firsts = np.unique(labels[order[: good.sum()]], return_index=True)
    return np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])[:count]


def first_sizes(graph: Graph, design: Design, scales: np.ndarray) -> Sizes:
    dtype = precision(graph, design)
    return Sizes(np.zeros((len(scales), 2, *graph.input_shape), dtype), scales.astype(dtype))


def init_boxes(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    *,
    n_boxes: int = N_BOXES,
    max_radius: ArrayLike | None = None,
    domain: Domain | None = None,
    seed: int = 0,
) -> tuple[Sizes, Anchors]:
    """Small boxes around random design points, to start a loop over `box_loss`. Not traceable.

    Points that the model gets right come first. The arguments are those of `fit`.

    Returns:
        The parameters to optimise, and the anchors, which stay as they are.
    """
    check_count("n_boxes", n_boxes, 1)
    check_count("seed", seed, 0)
    design, graph = check_design(model, x, y, "ibp")
    sites = Sites(design, max_radius, domain)
    margins, scales = point_margins(graph, design, sites.std)
    rows = first_rows(design.y, sites.allowed & (margins > 0), n_boxes, np.random.default_rng(seed))
    return first_sizes(graph, design, scales[rows]), sites.anchors(rows)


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
    cast = Boxes(boxes.lower.astype(dtype), boxes.upper.astype(dtype), boxes.labels)
    return are_verified(graph, cast, method, lambda *_: None)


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
