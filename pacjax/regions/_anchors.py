"""The design points, and the boxes that grow from them: their parameters, and where they start."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, check_count, check_points, float_type, require
from pacjax._frames import as_array, check_aligned
from pacjax._numerics.batching import pieces_of
from pacjax._numerics.compensated import two_sum
from pacjax.regions._boxes import AnyArray, flat
from pacjax.verify import Domain, Graph, Method, Model
from pacjax.verify.internal import check_labels, check_radius, prepare_classifier, score_margin

_POINTS_PER_PASS = 1024
N_BOXES = 128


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
