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

from pacjax.verify._engine import backward, patches
from pacjax.verify._engine.backward import Bounds, inner, unit_row
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import propagate
from pacjax.verify._engine.rounding import Enclosure, Rounding
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval, Line

_SETTINGS = Settings("crown")
# These programs are long and run briefly, so the older code generator's quicker compiling pays.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else {}
_compiled = functools.partial(jax.jit, compiler_options=_OPTIONS)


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


@_compiled
def forward_pass(graph: Graph, box: Interval, known: dict[int, Array]) -> Relaxed:
    network = Network.of(graph)
    given = {
        v: Interval(*(end.reshape(network.shapes[v]) for end in (pairs[:, 0], -pairs[:, 1])))
        for v, pairs in known.items()
    }
    bounds, families = propagate(network, box, _SETTINGS, known=given), {}
    for value, relaxation in bounds.relaxations.items():
        starts = relaxation.lower.start, relaxation.upper.start
        ends = (jax.tree.map(lambda a, end=end: jnp.full_like(a, end), starts) for end in (0, 1))
        sides = zip(*(backward.centred_lines(bounds, value, a) for a in ends), starts, strict=True)
        families[value] = tuple(None if side[2] is None else Family(*side) for side in sides)
    stable = {v: r.stable for v, r in bounds.relaxations.items() if r.stable is not None}
    met = {
        v: jnp.stack([x.lower.ravel(), -x.upper.ravel()], axis=1)
        for v, x in bounds.intervals.items()
        if v in known
    }
    output = Interval(*map(jnp.ravel, bounds.intervals[network.output]))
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


def _lower_bound(bounds: Bounds, rows: Array, layer: Array, job: Array) -> tuple[Array, dict]:
    """For one job, with the `gaps` of its pass."""
    network, sign = bounds.network, 1.0 - 2 * (job % 2)
    values = (*network.tightened_over_a_box, network.output)

    def row_on(value: int) -> Array:
        shape = network.shapes[value]
        return rows[job].reshape(shape) if value == values[-1] else unit_row(shape, job // 2, sign)

    found = backward.back_substitute_from(bounds, values, layer, row_on)
    levels = jnp.stack([inner(row_on(v), bounds.enclosures[v].centre) for v in values])
    return levels[layer] + backward.concretise(bounds, found), found.gaps


@_compiled
def by_crown(
    graph: Graph, relaxed: Relaxed, rows: Array, layer: Array, jobs: Array
) -> tuple[Array, dict[int, Array]]:
    """A lower bound for each job, and which piecewise-linear neurons their rows reached."""
    one = functools.partial(_lower_bound, _as_bounds(graph, relaxed), rows, layer)
    lowest, gaps = jax.vmap(one)(jobs)
    return lowest, {v: (gap != 0).any(axis=0) for v, gap in gaps.items() if v in relaxed.stable}


@_compiled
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


@functools.partial(_compiled, static_argnums=0)
def by_patches(value: int, graph: Graph, relaxed: Relaxed, jobs: Array) -> Array:
    """The bounds of `by_crown`, for jobs on a convolutional value."""
    bounds = _as_bounds(graph, relaxed)
    found = patches.frames(bounds.network, value)
    assert found is not None
    one = functools.partial(patches.lower_bound, bounds, found)
    neurons, signs = jobs // 2, 1.0 - 2 * (jobs % 2)
    return signs * bounds.enclosures[value].centre.ravel()[neurons] + jax.vmap(one)(neurons, signs)
