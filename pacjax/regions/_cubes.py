"""Choosing the radii of cubes around design points: one each, or one for all by gradient.

The gradient is that of a smooth stand-in for the counted mass, which steers and certifies nothing.
"""

import functools
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax import verify
from pacjax._arguments import as_float, check_finite, check_points, float_type
from pacjax._devices import replicate, spread
from pacjax._frames import check_aligned, check_columns, columns_of
from pacjax._numerics.elementary import negligible
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.regions._boxes import (
    Boxes,
    are_verified,
    batch_size,
    flat,
    in_batches,
    per_box,
    points_per_pass,
)
from pacjax.regions._loss import CompiledObjective, Objective, check_temperature
from pacjax.verify import Domain, Graph, Interval, Method, Model
from pacjax.verify.internal import (
    check_domain,
    check_labels,
    check_radius,
    class_count,
    cube,
    is_label,
    prepare_classifier,
)

# The depth of a point in a region that cannot hold it. Infinity would spoil gradients.
_NOWHERE = -1e9
# The counted mass drops each time a region stops verifying, so it has many local peaks.
_STARTS = 24
_TEMPERATURES = np.geomspace(0.1, 0.002, 60)
_FINALISTS = 4
# Bounds come in all sizes, and Adam's usual epsilon would swamp the slope of a small one.
_ADAM = optax.scale_by_adam(b1=0.5, b2=0.9, eps=1e-100)
_adam_update = jax.jit(_ADAM.update)


def _log_length(length: Array) -> Array:
    return jnp.log(jnp.where(length > negligible(length), length, negligible(length)))


def _depth(log_distance: Array, log_radius: Array, headroom: Array) -> Array:
    """How securely a region holds a point: positive if the point is in it and it verifies.

    It is the lesser of the log factors by which the radius could shrink and still reach the point,
    and grow (`headroom`) and still verify.
    """
    return jnp.minimum(log_radius - log_distance, headroom)


def _soft_share(depths: Array, temperature: ArrayLike) -> Array:
    """The soft share of points, along the first axis, that their deepest region holds."""
    return jax.nn.sigmoid(depths.max(axis=1) / temperature).mean()


@functools.partial(jax.jit, static_argnums=1)
def _headroom(graph: Graph, method: Method, domain: Interval, *regions: Array) -> Array:
    """ln(largest verified radius / radius) for each cube, if the margin fell linearly.

    That is -ln(1 - m / m0), for a verified margin m and a margin m0 at the centre. It is an
    estimate, but its sign is that of m.
    """

    def one(region: tuple[Array, ...]) -> Array:
        centre, label, radius = region
        at_centre = verify.margin(graph, centre, centre, label, method="ibp")
        box = cube(centre, jnp.where(radius < 0, 0, radius), domain)
        verified = verify.margin(graph, *box, label, method=method)
        left = verified / jnp.where(at_centre > 0, at_centre, 1)
        return jnp.where(at_centre <= 0, _NOWHERE, -_log_length(1 - left))

    return lax.map(one, regions, batch_size=batch_size(graph))


@jax.jit
def _smooth_mass(
    regions: tuple[Array, ...], x: Array, y: Array, domain: Interval, temperature: Array
) -> Array:
    def depths(regions: tuple[Array, ...], point: Array, label: Array) -> Array:
        centres, labels, radii, headroom = regions
        distances = abs(flat(centres) - point.reshape(1, -1)).max(axis=1)
        usable = (labels == label) & (radii >= 0)
        usable &= ((domain.lower <= point) & (point <= domain.upper)).all()
        return jnp.where(
            usable, _depth(_log_length(distances), _log_length(radii), headroom), _NOWHERE
        )

    def deepest(row: tuple[Array, Array]) -> Array:
        # Only the deepest region has a gradient, so none is stored for the others.
        best = lax.stop_gradient(depths(*lax.stop_gradient((regions, *row)))).argmax()
        return depths(tuple(field[best][None] for field in regions), *row)

    found = lax.map(deepest, (x, y), batch_size=points_per_pass(regions[0]))
    finite = jnp.all(jnp.array([jnp.isfinite(a).all() for a in (*regions, x, y)]))
    return jnp.where(finite & (temperature > 0), _soft_share(found, temperature), jnp.nan)


def smooth_mass(
    model: Model | None,
    centres: ArrayLike,
    labels: ArrayLike,
    radius: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    *,
    temperature: ArrayLike = 0.05,
    method: Method = "crown",
    domain: Domain | None = None,
) -> Array:
    """The soft share of the points (x, y) that lie in a verified cube of their own class.

    Both "lies in" and "verified" are softened, the second through the margin. As the temperature
    falls, the result tends to the counted share. It works under `jit`, `vmap` and `grad`, with
    gradients in the radius, the centres and the model's weights.

    Args:
        model: The classifier. Pass None if the cubes are known to verify, as those from
            `verify.radius` are: at the edge of verifying, a cube would count for one half.
        centres: The cubes' centres, stacked along the first axis.
        labels: Their classes.
        radius: One radius for all, or one each. A negative radius is an empty cube.
        x: Design points. One that is also a centre counts itself, which overstates the mass.
        y: Their classes.
        temperature: The width of the soft edges, as a share of the radius.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.

    Examples:
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> x, y = jnp.array([[0.8], [1.1], [3.0], [-1.0]]), jnp.array([1, 1, 1, 0])
        >>> print(f"{smooth_mass(model, [[1.0]], [1], 0.5, x, y):.3f}")
        0.500
    """
    dtype = float_type(centres, radius, x)
    check_finite(radius=radius)
    check_temperature(temperature)
    middles, points = check_points("centres", centres), check_points("x", x)
    if points.shape[1:] != middles.shape[1:] or np.shape(radius) not in ((), middles.shape[:1]):
        raise ValueError(
            f"centres of shape {middles.shape} need points of the same shape and one radius or one "
            f"each, but x has shape {points.shape} and radius {np.shape(radius)}"
        )
    limits = check_domain(domain, "centres", middles, dtype)
    limits = Interval(*(jnp.broadcast_to(end, middles.shape[1:]) for end in limits))
    radii = jnp.broadcast_to(as_float(radius, dtype), middles.shape[:1])
    middles, points = as_float(middles, dtype), as_float(points, dtype)
    graph = None if model is None else prepare_classifier(model, method, middles[0])[0]
    labels = check_labels("labels", labels, middles.shape[:1], graph)
    y = check_labels("y", y, points.shape[:1], graph)
    if graph is None:
        headroom = jnp.full_like(radii, -_NOWHERE)
    else:
        headroom = _headroom(graph, method, limits, middles, labels, radii)
        headroom = jnp.where(is_label(y, class_count(graph)).all(), headroom, jnp.nan)
    regions = (middles, labels, radii, headroom)
    return _smooth_mass(regions, points, y, limits, as_float(temperature, dtype))


def _deepest_candidates(
    centres: np.ndarray, labels: np.ndarray, largest: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the distances and largest radii of the regions that can be its deepest.

    A region cannot be, if another of its class is both nearer and verified further. That leaves
    about ln(regions) of them. Both results have a row for each point, padded with -1.
    """
    order = np.argsort(-largest)
    centres, labels, largest = flat(centres)[order], labels[order], largest[order]
    rows, columns, distances = [], [], []
    step = max(1, 2**21 // len(centres))
    for start in range(0, len(x), step):
        block = scipy.spatial.distance.cdist(flat(x[start : start + step]), centres, "chebyshev")
        block[y[start : start + step, None] != labels] = np.inf
        nearest = np.minimum.accumulate(block, axis=1)
        before = np.pad(nearest[:, :-1], ((0, 0), (1, 0)), constant_values=np.inf)
        # A region that fails at under half the distance has no slope at any temperature used.
        row, column = np.nonzero((block < before) & (block <= 2 * largest))
        rows.append(row + start)
        columns.append(column)
        distances.append(block[row, column])
    row = np.concatenate(rows)
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    table = np.full((2, len(x), slot.max(initial=0) + 1), -1.0)
    table[:, row, slot] = np.concatenate(distances), largest[np.concatenate(columns)]
    return table[0], table[1]


@jax.jit
def _masses(
    log_radii: Array, temperature: Array, distances: Array, largest: Array
) -> tuple[Array, Array, Array]:
    """At each radius, the smooth mass, its slope, and the counted mass."""
    log_distances = _log_length(distances)
    log_largest = jnp.where(largest < 0, _NOWHERE, _log_length(largest))

    def both(log_radius: Array) -> tuple[Array, Array]:
        depths = _depth(log_distances, log_radius, log_largest - log_radius)
        return _soft_share(depths, temperature), (depths.max(axis=1) >= 0).mean(dtype=float)

    return lax.map(lambda r: jax.jvp(both, (r,), (jnp.ones_like(r),), has_aux=True), log_radii)


def _descend(
    compiled: CompiledObjective, distances: np.ndarray, largest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every radius that Adam visits from several starts, and the counted mass at each."""
    # The best radius is one at which some region is about to fail, so start among those.
    reachable = largest[(largest > 0) & (distances <= largest)]
    if not reachable.size:
        return np.zeros(1), np.zeros(1)
    starts = np.quantile(np.unique(reachable), np.linspace(0, 1, _STARTS), method="nearest")
    log_radii, visited = np.log(starts) - 1e-4, []
    with double_precision():
        table, state = jax.device_put((distances, largest)), _ADAM.init(log_radii)
        for temperature in _TEMPERATURES:
            mass, by_radius, counted = map(np.asarray, _masses(log_radii, temperature, *table))
            visited.append((np.exp(log_radii), counted))
            _, by_mass = compiled(mass)
            # Where the objective is flat, as bound (1) is at 0, more mass breaks the tie.
            by_mass = np.where(np.isfinite(by_mass) & (by_mass != 0), by_mass, -1)
            direction, state = _adam_update(by_mass * by_radius, state)
            log_radii = log_radii - temperature / 2 * np.asarray(direction)
    radii, masses = np.hstack(visited)
    return radii, masses


@spread(shared=5, static=(1, 2))
def _radii(
    graph: Graph, method: Method, norm: float, max_radius: Array, domain: Interval, *rows: Array
) -> Array:
    one = functools.partial(
        verify.radius, graph, max_radius=max_radius, norm=norm, method=method, domain=domain
    )
    return jax.vmap(one)(*rows)


def largest_radii(
    graph: Graph,
    centres: np.ndarray,
    labels: np.ndarray,
    max_radius: float,
    method: Method,
    domain: Interval,
    progress: Progress,
    norm: float = np.inf,
) -> np.ndarray:
    """`verify.radius` at each centre."""
    kernel = functools.partial(_radii, replicate(graph), method, norm, max_radius, domain)
    report = functools.partial(progress, "Finding verified radii")
    return in_batches(kernel, (centres, labels), batch_size(graph), report)


class Selection(NamedTuple):
    """The outcome of `select_radius`.

    Attributes:
        radius: One radius, or one per centre, negative where the model is wrong at the centre.
        boxes: The cubes that verified, clipped to the domain.
        mass: The counted share of the design points in them. It steered the choice, so it is no
            estimate to certify with.
        value: The objective at that mass, if there was one.
    """

    radius: np.ndarray
    boxes: Boxes
    mass: float
    value: float | None


class Cubes:
    """Cubes whose largest verified radii are found once, to be chosen among by any objective."""

    def __init__(
        self,
        model: Model,
        centres: ArrayLike,
        labels: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        max_radius: float,
        method: Method,
        domain: Domain | None,
        progress: Progress,
    ) -> None:
        check_radius("max_radius", max_radius)
        check_aligned(x=x, y=y)
        check_aligned(centres=centres, labels=labels)
        check_columns({"centres": columns_of(centres), "x": columns_of(x)})
        middles = np.asarray(check_points("centres", centres))
        self._x = np.asarray(check_points("x", x))
        if self._x.shape[1:] != middles.shape[1:]:
            raise ValueError(
                f"x has points of shape {self._x.shape[1:]}, and centres {middles.shape[1:]}"
            )
        graph, (first,) = prepare_classifier(model, method, middles[0].astype(float_type(centres)))
        self._y = check_labels("y", y, self._x.shape[:1], graph)
        self._centres = middles.astype(first.dtype)
        self._labels = check_labels("labels", labels, middles.shape[:1], graph)
        self._domain = check_domain(domain, "centres", middles, first.dtype)
        self._graph, self._method, self._progress = graph, method, progress
        self._max_radius = max_radius
        search = max_radius, method, self._domain, progress
        self._largest = largest_radii(graph, self._centres, self._labels, *search)

    def _at(self, radius: np.ndarray) -> Boxes:
        centres = jnp.asarray(self._centres)
        corners = cube(centres, per_box(jnp.asarray(radius, centres.dtype), centres), self._domain)
        return Boxes(np.asarray(corners.lower), np.asarray(corners.upper), self._labels)

    def _finalists(self, compiled: CompiledObjective) -> np.ndarray:
        """The best shared radii that gradient descent visits."""
        self._progress("Following the gradient", 0, 1)
        low, high = map(np.asarray, self._domain)
        wanted = np.where(flat((low <= self._x) & (self._x <= high)).all(axis=1), self._y, -1)
        table = _deepest_candidates(self._centres, self._labels, self._largest, self._x, wanted)
        visited, masses = _descend(compiled, *table)
        self._progress("Following the gradient", 1, 1)
        best = visited[compiled.ranking(masses)[:_FINALISTS]]
        return best.clip(max=self._max_radius).astype(self._centres.dtype)

    def _mass(self, boxes: Boxes, holds: np.ndarray) -> float:
        # A class that no point has empties a box without changing the shape to be compiled for.
        kept = boxes._replace(labels=np.where(holds, boxes.labels, -1))
        return float(kept.contains(self._x, self._y).mean())

    def select(self, objective: Objective | None, *, shared: bool) -> Selection:
        compiled = CompiledObjective(jnp.negative if objective is None else objective)
        radii = self._finalists(compiled) if shared else self._largest[None]
        choices, verified = [self._at(radius) for radius in radii], [self._largest >= 0]
        if shared:
            report = functools.partial(self._progress, "Verifying the best radii")
            verified = [are_verified(self._graph, boxes, self._method, report) for boxes in choices]
        masses = [self._mass(*pair) for pair in zip(choices, verified, strict=True)]
        best = compiled.ranking(np.array(masses))[0]
        value = None if objective is None else float(compiled(np.array(masses))[0][best])
        return Selection(radii[best], choices[best].select(verified[best]), masses[best], value)


def select_radius(
    model: Model,
    centres: ArrayLike,
    labels: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    objective: Objective | None = None,
    *,
    max_radius: float,
    shared: bool = True,
    method: Method = "crown",
    domain: Domain | None = None,
    progress: Progress = silent,
) -> Selection:
    """Choose the radius of verified cubes so as to lower a bound. Use design data only.

    A larger shared radius holds more points, but fewer cubes verify. Adam follows the objective's
    gradient through a smooth mass to the radius, from several starts. The best radii that it
    visits are then verified and counted, and the counts decide. This function is not traceable.
    The classifier, the cubes, `method` and `domain` are given as for `smooth_mass`.

    Args:
        x: Design points on which to measure mass, apart from the centres.
        y: Their classes.
        objective: Any differentiable JAX function of the mass, to be minimised, such as
            `labelled_objective(...)` or `lambda mass: published.implicit_gap(r, n, mass, delta)`.
            It is called in float64. Ties, and the default, go to the larger mass.
        max_radius: The largest radius to try.
        shared: If False, each cube gets its own radius. The largest that verifies is then the best
            for any bound that falls with the mass.
        progress: Called with a stage's name, the work done and the total.

    Examples:
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> x, y = jnp.array([[0.5], [1.8], [4.0], [-2.0]]), jnp.array([1, 1, 1, 0])
        >>> chosen = select_radius(model, [[1.0], [-3.0]], [1, 0], x, y, max_radius=9, shared=False)
        >>> print(chosen.radius.round(3), chosen.mass)
        [1. 3.] 0.75
    """
    cubes = Cubes(model, centres, labels, x, y, max_radius, method, domain, progress)
    if not (chosen := cubes.select(objective, shared=shared)).mass:
        warnings.warn(
            "No verified cube holds any point of x, as is usual beyond about ten features, so no "
            "radius is better than another. pacjax.robust verifies a ball around every row, and "
            "chooses its radius by gradient; regions.fit makes boxes that can hold more.",
            stacklevel=2,
        )
    return chosen
