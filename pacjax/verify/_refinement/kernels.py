"""The refinement's compiled programs: one pass forwards, and backward passes over its arrays.

They are apart on purpose. In one program, XLA would copy each relaxation's formulas into every loop
that reads its lines, and take ten times as long to compile.

The neurons' bounds are `known`: for each value, an array of shape (neurons, 2) with lower bounds on
v and on -v. A job is a flat index into one of those, or for the output, the number of a row. Its
`layer` counts along the network's `tightened_over_a_box`, and one past those is the output.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pacjax._compiling import jit
from pacjax.verify._engine import backward, patches
from pacjax.verify._engine.backward import Bounds, inner, unit_row
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import propagate
from pacjax.verify._engine.rounding import Enclosure, Rounding
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval, Line

_SETTINGS = Settings("crown")


class Family(NamedTuple):
    """A side's lines at the alphas 0 and 1, and the alpha of CROWN's line between them."""

    first: Line
    last: Line
    start: Array

    def line_at(self, usual: Line, alpha: Array) -> Line:
        """A mean of two of the three lines, which holds since they do.

        That is the line of this alpha itself for a ReLU or a product, and just under it for a
        curve. Each line was moved out far enough to pay for the mean's rounding too.
        """
        start = self.start
        down = jnp.maximum(start - alpha, 0) / jnp.where(start > 0, start, 1)
        up = jnp.maximum(alpha - start, 0) / jnp.where(start < 1, 1 - start, 1)

        def mean(first: Array, middle: Array, last: Array) -> Array:
            return down * first + jnp.maximum(1 - down - up, 0) * middle + up * last

        return Line(*jax.tree.map(mean, self.first[:2], usual[:2], self.last[:2]))


class Relaxed(NamedTuple):
    """A forward pass as arrays. The first four are those of `Bounds`.

    Attributes:
        families: For each nonlinear value, that of its lower side and its upper, if they have one.
        stable: Where a piecewise-linear value is its own relaxation.
        known: The neurons' bounds, met with what intervals give from the earlier ones.
        output: The interval of the model's flat output.
    """

    enclosures: dict[int, Enclosure]
    lines: dict[int, tuple[Line, ...]]
    undefined: dict[int, Array]
    probabilities: dict[int, Array]
    families: dict[int, tuple[Family | None, ...]]
    stable: dict[int, Array]
    known: dict[int, Array]
    output: Interval


def _propagate(graph: Graph, box: Interval, known: dict[int, Array]) -> Bounds:
    network = Network.of(graph)
    given = {
        v: Interval(*(end.reshape(network.shapes[v]) for end in (pairs[:, 0], -pairs[:, 1])))
        for v, pairs in known.items()
    }
    return propagate(network, box, _SETTINGS, known=given)


@functools.partial(jit, effort="least")
def forward_pass(graph: Graph, box: Interval, known: dict[int, Array]) -> Relaxed:
    bounds, families = _propagate(graph, box, known), {}
    for value, relaxation in bounds.relaxations.items():
        starts = relaxation.lower.start, relaxation.upper.start
        ends = (jax.tree.map(lambda a, end=end: jnp.full_like(a, end), starts) for end in (0, 1))
        sides = zip(*(backward.centred_lines(bounds, value, a) for a in ends), starts, strict=True)
        families[value] = tuple(None if side[2] is None else Family(*side) for side in sides)
    return _as_arrays(bounds, known, families)


@functools.partial(jit, effort="least")
def cutting_pass(
    graph: Graph, box: Interval, known: dict[int, Array], kept: dict[int, Array]
) -> tuple[Relaxed, dict[int, Array]]:
    """A forward pass in which the `kept` neurons' lines are flat, at the level of their kinks.

    A pass back ends at those, and leaves out its coefficient times their height above the kink. For
    each value that may have some, its kinks and its two slopes come second.
    """
    bounds, pieces = _propagate(graph, box, known), {}
    for value, where in kept.items():
        found, where = bounds.relaxations[value], where.reshape(bounds.network.shapes[value])
        assert found.kink is not None
        assert found.pieces is not None
        lower, upper = (side.flattened(where, found.kink) for side in (found.lower, found.upper))
        bounds.relaxations[value] = found._replace(lower=lower, upper=upper)
        bounds.lines[value] = backward.centred_lines(bounds, value, (lower.start, upper.start))
        pieces[value] = jnp.stack(jnp.broadcast_arrays(found.kink, *found.pieces)).reshape(3, -1)
    return _as_arrays(bounds, known, {}), pieces


def _as_arrays(bounds: Bounds, known: dict[int, Array], families: dict) -> Relaxed:
    stable = {v: r.stable for v, r in bounds.relaxations.items() if r.stable is not None}
    met = {
        v: jnp.stack([x.lower.ravel(), -x.upper.ravel()], axis=1)
        for v, x in bounds.intervals.items()
        if v in known
    }
    output = Interval(*map(jnp.ravel, bounds.intervals[bounds.network.output]))
    return Relaxed(
        bounds.enclosures,
        bounds.lines,
        bounds.undefined,
        bounds.probabilities,
        families,
        stable,
        met,
        output,
    )


def _as_bounds(graph: Graph, relaxed: Relaxed) -> Bounds:
    """As much of `Bounds` as a backward pass reads."""
    network, (enclosures, lines, undefined, probabilities, *_) = Network.of(graph), relaxed
    rounding = Rounding.of(network, relaxed.output.lower)
    return Bounds(
        network, _SETTINGS, None, rounding, {}, enclosures, {}, lines, {}, undefined, probabilities
    )


def _linear_bound(
    bounds: Bounds, values: tuple[int, ...], rows: Array, layer: Array, job: Array
) -> tuple[Array, backward.Substituted]:
    """A job's row at the centre, and its pass. The last of the `values` is the output."""
    network, sign = bounds.network, 1.0 - 2 * (job % 2)

    def row_on(value: int) -> Array:
        shape = network.shapes[value]
        return rows[job].reshape(shape) if value == values[-1] else unit_row(shape, job // 2, sign)

    levels = jnp.stack([inner(row_on(v), bounds.enclosures[v].centre) for v in values])
    return levels[layer], backward.back_substitute_from(bounds, values, layer, row_on)


def _lower_bound(bounds: Bounds, rows: Array, layer: Array, job: Array) -> tuple[Array, dict]:
    """For one job, with the rows that it `passed`."""
    values = (*bounds.network.tightened_over_a_box, bounds.network.output)
    level, found = _linear_bound(bounds, values, rows, layer, job)
    return level + backward.concretise(bounds, found), found.passed


@functools.partial(jit, static_argnums=0)
def linear_forms(
    values: tuple[int, ...], graph: Graph, relaxed: Relaxed, rows: Array, layer: Array, jobs: Array
) -> tuple[Array, Array, dict[int, Array]]:
    """Each job's constant, its slopes over the inputs' radii, and its rows on piecewise values.

    Here a `layer` counts along the `values`.
    """
    bounds = _as_bounds(graph, relaxed)

    def one(job: Array) -> tuple[Array, Array, dict[int, Array]]:
        level, (constant, slopes, passed) = _linear_bound(bounds, values, rows, layer, job)
        assert slopes is not None
        on_neurons = {v: row.ravel() for v, row in passed.items() if v in relaxed.stable}
        return level + constant, (slopes * bounds.enclosures[0].radius).ravel(), on_neurons

    return jax.vmap(one)(jobs)


@jit
def by_crown(
    graph: Graph, relaxed: Relaxed, rows: Array, layer: Array, jobs: Array
) -> tuple[Array, dict[int, Array]]:
    """A lower bound for each job, and which piecewise-linear neurons their rows reached."""
    one = functools.partial(_lower_bound, _as_bounds(graph, relaxed), rows, layer)
    lowest, passed = jax.vmap(one)(jobs)
    return lowest, {v: (row != 0).any(axis=0) for v, row in passed.items() if v in relaxed.stable}


@jit
def by_alpha_crown(
    graph: Graph, relaxed: Relaxed, rows: Array, layer: Array, jobs: Array, steps: Array
) -> Array:
    """For each job, the highest lower bound in so many steps of Adam on its own alphas."""
    bounds = _as_bounds(graph, relaxed)
    start = {
        v: tuple(side and side.start for side in sides) for v, sides in relaxed.families.items()
    }

    def bound(job: Array, alphas: backward.Alphas) -> Array:
        lines = {
            value: tuple(
                usual if family is None or alpha is None else family.line_at(usual, alpha)
                for family, usual, alpha in zip(
                    sides, relaxed.lines[value], alphas[value], strict=True
                )
            )
            for value, sides in relaxed.families.items()
        }
        return _lower_bound(bounds._replace(lines=lines), rows, layer, job)[0]

    def highest(job: Array) -> Array:
        return backward.maximise(functools.partial(bound, job), start, steps)[1]

    return jax.vmap(highest)(jobs)


@functools.partial(jit, static_argnums=0)
def by_patches(value: int, graph: Graph, relaxed: Relaxed, jobs: Array) -> Array:
    """The bounds of `by_crown`, for jobs on a convolutional value."""
    bounds = _as_bounds(graph, relaxed)
    found = patches.frames(bounds.network, value)
    assert found is not None
    one = functools.partial(patches.lower_bound, bounds, found)
    neurons, signs = jobs // 2, 1.0 - 2 * (jobs % 2)
    return signs * bounds.enclosures[value].centre.ravel()[neurons] + jax.vmap(one)(neurons, signs)
