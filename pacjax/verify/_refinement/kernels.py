"""The refinement's compiled programs: one pass forwards, and backward passes over its arrays.

They are apart on purpose. In one program, XLA would copy each relaxation's formulas into every loop
that reads its lines, and take ten times as long to compile.

The neurons' bounds are one array, `known`, of shape (neurons, 2): lower bounds on v and on -v.
A job is a flat index into it. Jobs beyond its end stand for the rows on the model's output.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.verify._engine import backward, patches
from pacjax.verify._engine.backward import Bounds, Enclosure, Rounding, Row, inner
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import propagate
from pacjax.verify._graph import Graph, Node, Operand
from pacjax.verify._ops.rule import Interval, Line

_SETTINGS = Settings("crown", round_outward=True)
# These programs are long and run briefly, so the older code generator's quicker compiling pays.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else {}
_compiled = functools.partial(jax.jit, compiler_options=_OPTIONS)


def refined(network: Network) -> tuple[int, ...]:
    """The values that a nonlinearity reads, and that CROWN can bound better than IBP."""
    read = {s for v in network.nonlinear for s in network.read_closely(v)}
    return tuple(
        value
        for value in sorted(read - network.exact_over_a_box)
        if network.sizes[value] and network.origin(value) and not network.has_own_range(value)
    )


def exposing(graph: Graph, values: tuple[int, ...]) -> Graph:
    """The graph with these values, flat and in order, ahead of its own output.

    A row on that output can start a backward pass from any neuron, so one kernel serves them all.
    """
    sizes = {v: math.prod(graph.shapes[v]) for v in (*values, len(graph.nodes))}
    flat = [
        Node(
            lax.reshape_p,
            (("new_sizes", (sizes[v],)), ("dimensions", None), ("sharding", None)),
            (Operand(True, v),),
            (sizes[v],),
            None,
        )
        for v in (*values, len(graph.nodes))
    ]
    parts = tuple(Operand(True, len(graph.nodes) + 1 + i) for i in range(len(flat)))
    total = sum(node.shape[0] for node in flat)
    joined = Node(lax.concatenate_p, (("dimension", 0),), parts, (total,), None)
    return replace(graph, nodes=(*graph.nodes, *flat, joined))


class Family(NamedTuple):
    """A side's lines at the alphas 0 and 1, and the alpha of CROWN's line between them."""

    first: Line
    last: Line
    start: Array

    def mixed(self, usual: Line, alpha: Array) -> Line:
        """A mean of two of the three lines, which holds since they do.

        That is the line of this alpha itself for a ReLU or a product, and just under it for a
        curve. Each line was moved out by gamma |s| M(x), which pays for the mean's rounding too.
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
        output: The interval of the model's own flat output.
    """

    enclosures: dict[int, Enclosure]
    lines: dict[int, tuple[Line, ...]]
    undefined: dict[int, Array]
    shares: dict[int, Array]
    families: dict[int, tuple[Family | None, ...]]
    stable: dict[int, Array]
    known: Array
    output: Interval


@functools.partial(_compiled, static_argnums=0)
def forwards(values: tuple[int, ...], graph: Graph, box: Interval, known: Array) -> Relaxed:
    """For a graph that exposes these values."""
    network = Network.of(graph)
    parts = jnp.split(known, np.cumsum([network.sizes[v] for v in values], dtype=int))
    given = {
        v: Interval(*(end.reshape(network.shapes[v]) for end in (part[:, 0], -part[:, 1])))
        for v, part in zip(values, parts, strict=False)
    }
    bounds, families = propagate(network, box, _SETTINGS, known=given), {}
    for value, relaxation in bounds.relaxations.items():
        starts = relaxation.lower.start, relaxation.upper.start
        ends = (jax.tree.map(lambda a, end=end: jnp.full_like(a, end), starts) for end in (0, 1))
        sides = zip(*(backward.centred_lines(bounds, value, a) for a in ends), starts, strict=True)
        families[value] = tuple(None if side[2] is None else Family(*side) for side in sides)
    stable = {v: r.stable for v, r in bounds.relaxations.items() if r.stable is not None}
    met = [
        jnp.stack([x.lower, -x.upper], -1).reshape(-1, 2)
        for x in (bounds.intervals[v] for v in values)
    ]
    return Relaxed(
        bounds.enclosures,
        bounds.lines,
        bounds.undefined,
        bounds.shares,
        families,
        stable,
        jnp.concatenate([known[:0], *met]),
        bounds.intervals[network.output - 1],
    )


def _restored(graph: Graph, relaxed: Relaxed) -> Bounds:
    """As much of `Bounds` as a backward pass reads."""
    network, (enclosures, lines, undefined, shares, *_) = Network.of(graph), relaxed
    rounding = Rounding.of(network, relaxed.known)
    return Bounds(
        network, _SETTINGS, None, rounding, {}, enclosures, {}, lines, {}, undefined, shares
    )


def _row(relaxed: Relaxed, rows: Array, job: Array) -> Array:
    count = len(relaxed.known)
    neuron = jnp.where(jnp.arange(count) == job // 2, 1.0 - 2 * (job % 2), 0)
    return jnp.concatenate([neuron, jnp.where(job < 2 * count, 0, rows[(job - 2 * count).clip(0)])])


@_compiled
def by_crown(
    graph: Graph, relaxed: Relaxed, rows: Array, jobs: Array
) -> tuple[Array, dict[int, Array]]:
    """A lower bound for each job, and which piecewise-linear neurons their rows reached."""
    bounds, last = _restored(graph, relaxed), len(graph.nodes)

    def one(job: Array) -> tuple[Array, dict[int, Array]]:
        row = _row(relaxed, rows, job)
        constant, slopes, gaps = backward.back_substitute(bounds, last, Row(row), "crown")
        lowest = constant if slopes is None else constant + backward.concretised(bounds, slopes)
        reached = {v: gap != 0 for v, gap in gaps.items() if v in relaxed.stable}
        return inner(row, bounds.enclosures[last].centre) + lowest, reached

    lowest, reached = jax.vmap(one)(jobs)
    return lowest, {value: mask.any(axis=0) for value, mask in reached.items()}


@_compiled
def by_alpha_crown(graph: Graph, relaxed: Relaxed, rows: Array, jobs: Array, steps: Array) -> Array:
    """For each job, the highest lower bound in so many steps of Adam on its own alphas."""
    bounds, last = _restored(graph, relaxed), len(graph.nodes)
    start = {
        v: tuple(side and side.start for side in sides) for v, sides in relaxed.families.items()
    }

    def bound(row: Array, alphas: backward.Alphas) -> Array:
        lines = {
            value: tuple(
                usual if family is None or alpha is None else family.mixed(usual, alpha)
                for family, usual, alpha in zip(
                    sides, relaxed.lines[value], alphas[value], strict=True
                )
            )
            for value, sides in relaxed.families.items()
        }
        return backward.lower_bound(bounds._replace(lines=lines), last, Row(row), "crown")

    def one(job: Array) -> Array:
        row = _row(relaxed, rows, job)
        _, highest = backward.ascended(functools.partial(bound, row), start, steps)
        return inner(row, bounds.enclosures[last].centre) + highest

    return jax.vmap(one)(jobs)


@functools.partial(_compiled, static_argnums=0)
def by_patches(value: int, graph: Graph, relaxed: Relaxed, jobs: Array) -> Array:
    """The bounds of `by_crown`, for jobs that are counted from this value's first neuron."""
    bounds = _restored(graph, relaxed)
    found = patches.frames(bounds.network, value)
    assert found is not None
    one = functools.partial(patches.lower_bound, bounds, found)
    neurons, signs = jobs // 2, 1.0 - 2 * (jobs % 2)
    return signs * bounds.enclosures[value].centre.ravel()[neurons] + jax.vmap(one)(neurons, signs)
