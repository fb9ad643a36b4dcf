"""Choosing the radii of cubes around design points."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax import bounds, planning
from pacjax._arguments import float_type
from pacjax._progress import Progress, silent
from pacjax.regions._batches import are_verified, check_points, largest_radii
from pacjax.regions._boxes import Boxes, flat
from pacjax.regions._descent import Goal, Objective, descend, rivals
from pacjax.verify import Graph, Interval
from pacjax.verify._inputs import Limits, check_domain, check_labels, check_radius, cube, prepare
from pacjax.verify._propagation import Method
from pacjax.verify._tracing import Model

_FINALISTS = 4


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


def labelled_objective(empirical_risk: float, n: int, delta: float) -> Objective:
    """The certificate to expect from `n` labelled test points, as a function of the mass.

    The n(1 - p) points expected outside the regions shrink with the mass p too. Holding their
    number fixed would overstate the slope many times over.

    Examples:
        >>> print(f"{labelled_objective(0.05, n=100, delta=0.05)(0.34):.4f}")
        0.1008
    """
    bounds.hoeffding(empirical_risk, n, delta)  # its checks, before anything is traced

    def objective(mass: Array) -> Array:
        return planning.expected_bound(n * (1 - mass), delta, mass=mass, risk=empirical_risk)

    return objective


class _Cubes(NamedTuple):
    """What stays fixed while radii are tried."""

    graph: Graph
    centres: np.ndarray
    labels: np.ndarray
    domain: Interval

    def at(self, radius: np.ndarray) -> Boxes:
        radii = jnp.asarray(radius, self.centres.dtype).reshape(-1, *[1] * (self.centres.ndim - 1))
        corners = cube(jnp.asarray(self.centres), radii, self.domain)
        return Boxes(np.asarray(corners.lower), np.asarray(corners.upper), self.labels)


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
    domain: Limits | None = None,
    progress: Progress = silent,
) -> Selection:
    """Choose the radius of verified cubes so as to lower a bound. Use design data only.

    A larger shared radius holds more points, but fewer cubes verify. Adam follows the objective's
    gradient through a smooth mass to the radius, from several starts. The best radii that it
    visits are then verified and counted, and the counts decide. This function is not traceable.

    Args:
        model: The classifier.
        centres: The cubes' centres, stacked along the first axis.
        labels: Their classes.
        x: Design points on which to measure mass, apart from the centres.
        y: Their classes.
        objective: Any differentiable JAX function of the mass, to be minimised, such as
            `labelled_objective(...)` or `lambda mass: published.implicit_gap(r, n, mass, delta)`.
            It is called in float64. Ties, and the default, go to the larger mass.
        max_radius: The largest radius to try.
        shared: If False, each cube gets its own radius. The largest that verifies is then the best
            for any bound that falls with the mass.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.
        progress: Called with a stage's name, the work done and the total.

    Examples:
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> x, y = jnp.array([[0.5], [1.8], [4.0], [-2.0]]), jnp.array([1, 1, 1, 0])
        >>> chosen = select_radius(model, [[1.0], [-3.0]], [1, 0], x, y, max_radius=9, shared=False)
        >>> print(chosen.radius.round(3), chosen.mass)
        [1. 3.] 0.75
    """
    check_radius("max_radius", max_radius)
    middles, points = np.asarray(check_points("centres", centres)), np.asarray(check_points("x", x))
    if points.shape[1:] != middles.shape[1:]:
        raise ValueError(
            f"x has points of shape {points.shape[1:]}, and centres {middles.shape[1:]}"
        )
    graph, (first,) = prepare(model, method, middles[0].astype(float_type(centres)))
    classes = check_labels("y", y, points.shape[:1], graph)
    cubes = _Cubes(
        graph,
        middles.astype(first.dtype),
        check_labels("labels", labels, middles.shape[:1], graph),
        check_domain(domain, "centres", middles, first.dtype),
    )
    report = functools.partial(progress, "Finding verified radii")
    limits = largest_radii(*cubes[:3], max_radius, method, cubes.domain, report)
    goal = Goal(jnp.negative if objective is None else objective)

    if shared:
        progress("Following the gradient", 0, 1)
        low, high = map(np.asarray, cubes.domain)
        wanted = np.where(flat((low <= points) & (points <= high)).all(axis=1), classes, -1)
        visited, masses = descend(goal, *rivals(*cubes[1:3], limits, points, wanted))
        progress("Following the gradient", 1, 1)
        radii = visited[goal.ranking(masses)[:_FINALISTS]].clip(max=max_radius).astype(first.dtype)
        report = functools.partial(progress, "Verifying the best radii")
        choices = [cubes.at(radius) for radius in radii]
        verified = [are_verified(graph, boxes, method, report) for boxes in choices]
    else:
        radii, choices, verified = limits[None], [cubes.at(limits)], [limits >= 0]

    # A class that no point has empties a box without changing the shape to be compiled for.
    counted = [
        float(
            boxes._replace(labels=np.where(holds, boxes.labels, -1))
            .contains(points, classes)
            .mean()
        )
        for boxes, holds in zip(choices, verified, strict=True)
    ]
    best = goal.ranking(np.array(counted))[0]
    value = None if objective is None else float(goal(np.array(counted))[0][best])
    return Selection(radii[best], choices[best].select(verified[best]), counted[best], value)
