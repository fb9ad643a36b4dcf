"""One pass of CROWN in which each neuron's bounds may fail, on half-spaces whose mass is counted.

Back-substitution gives a neuron v a linear bound v >= b + a · (x - centre). Its lower bound is then
taken to be l = b - d, about z deviations down, and the face {a · (x - centre) < -d} is recorded. By
induction over the layers, every bound and relaxation holds at each input of the box that is beyond
no face. The last faces are those where a linear bound lets the output be unsafe. So

    P(failure) <= mass outside the box + Σ mass of a face.

Intervals still serve, since they follow from the box and the bounds before them. Nothing here may
use a fact about the L2 ball of z deviations: the polytope reaches far beyond it.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import epsilon
from pacjax.verify._engine.backward import Alphas, Bounds, Row, back_substitute, inner
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import (
    for_each_neuron,
    for_each_row,
    propagate,
    relaxation_of,
)
from pacjax.verify._ops.rule import Interval
from pacjax.verify._polytope.laws import NOTHING, Law, Tail


class Unsafe(NamedTuple):
    """A failure is rows[k] · y <= limits[k] for every k of some clause, in the flat output y.

    `clauses` is a boolean matrix, (clauses, rows). With None, each row is a clause.
    """

    rows: Array
    limits: Array
    clauses: Array | None = None


class Placement(NamedTuple):
    """Where a pass puts its faces. Any choice gives a valid bound.

    Attributes:
        z: How many deviations out the neurons' faces are.
        shifts: For some values, what to add to that for each neuron and side: (neurons, 2).
        alphas: The slopes of the relaxations, for bounding neurons; None for CROWN's.
        last: Those for the output, stacked over the rows.
    """

    z: Array
    shifts: dict[int, Array] | None = None
    alphas: Alphas | None = None
    last: Alphas | None = None


class Faces(NamedTuple):
    """Half-spaces slopes · (x - centre) <= -distance. `slopes` has no columns unless it is kept."""

    log_mass: Array
    distance: Array
    slopes: Array


class Polytope(NamedTuple):
    """Every failure is outside the box, or beyond one of the faces.

    Attributes:
        log_box: The log mass outside the box.
        neurons: By value, the faces of its neurons' lower and upper bounds in turn.
        outputs: One face for each clause.
        nearest: The fewest deviations to one of those, which may be negative.
        starts: CROWN's alphas.
    """

    log_box: Array
    neurons: dict[int, Faces]
    outputs: Faces
    nearest: Array
    starts: Alphas

    @property
    def log_inner(self) -> Array:
        return total(self.log_box[None], *(faces.log_mass for faces in self.neurons.values()))

    @property
    def log_mass(self) -> Array:
        return total(self.log_inner[None], self.outputs.log_mass)


def total(*log_masses: Array) -> Array:
    """The logarithm of the sum, rounded up."""
    terms = jnp.concatenate(log_masses)
    found = jax.nn.logsumexp(terms)
    return found + epsilon(found) * (len(terms) + 64 + 8 * abs(found))


def _linear_bound(
    bounds: Bounds, law: Law, value: int, row: Row, alphas: Alphas | None = None
) -> tuple[Array, Array, Array]:
    """For row · (v - c_v): b and a of its linear bound, and its lower bound over the whole box."""
    constant, slopes, _ = back_substitute(bounds, value, row, "crown", alphas)
    assert slopes is not None
    middle, radius, *_ = bounds.enclosures[0]
    reach = inner(abs(slopes), radius)
    constant -= bounds.slack(0) * reach
    return constant + inner(slopes, law.centre - middle), slopes, constant - reach


def _distance(level: Array, offset: Array, limit: Array) -> Array:
    return level + offset - limit - 16 * epsilon(level) * (abs(level) + abs(offset) + abs(limit))


def _neuron_faces(
    law: Law, placement: Placement, far: Array, keep: bool, bounds: Bounds, value: int, reader: int
) -> tuple[Interval, Faces]:
    """Arrays here have shape (neurons, 2), for the lower bounds on v and on -v."""
    network, interval = bounds.network, bounds.intervals[value]
    shape = network.shapes[value]

    def sides(lower: Array, upper: Array) -> Array:
        return jnp.stack([lower.ravel(), -upper.ravel()], axis=1)

    wanted, kink = jnp.ones(network.sizes[value], bool), None
    readers = [v for v in network.nonlinear if value in network.node(v).sources]
    if readers == [reader] and network.shapes[reader] == shape:
        relaxation = relaxation_of(network, reader, bounds.intervals)
        wanted = wanted if relaxation.inactive is None else ~relaxation.inactive.ravel()
        kink = None if reader in network.read_nonlinearly else relaxation.kink
    z = jnp.broadcast_to(placement.z + (placement.shifts or {}).get(value, 0), (len(wanted), 2))

    def one(row: Row, neuron: Array, side: Array) -> Array:
        offset, slopes, certain = _linear_bound(bounds, law, value, row)
        found = jnp.stack([offset, certain, *law.tail(slopes, z[neuron, side], far)])
        return jnp.concatenate([found, slopes.ravel()]) if keep else found

    found = jnp.where(
        wanted[:, None, None], for_each_neuron(bounds, value, wanted, "crown", one), 1
    )
    offset, certain, *rest = jnp.moveaxis(found[..., :5], -1, 0)
    tail, level = Tail(*rest), sides(*[bounds.enclosures[value].centre] * 2)
    free = jnp.maximum(sides(*interval), jnp.where(wanted[:, None], level + certain, -jnp.inf))
    limit = level + offset - tail.distance(z)
    if kink is not None:
        # A stable neuron's relaxation is exact however wide its bounds are. So the near one moves
        # out to the kink and the other far away, and their faces weigh next to nothing.
        kink = sides(kink, kink)
        near = jnp.maximum(limit, free) >= kink
        distant = level + offset - tail.distance(jnp.maximum(far, z))
        moved = jnp.where(near, jnp.maximum(distant, kink), distant)
        limit = jnp.where(near.any(axis=1, keepdims=True), moved, limit)
    needed = wanted[:, None] & (limit > free) & (limit < jnp.inf)
    limit = jnp.where(needed, limit, free)
    distance = _distance(level, offset, limit)
    log_mass = jnp.where(needed, law.log_mass(tail, distance), NOTHING)
    slopes = found[..., 5:].reshape(z.size, found.shape[-1] - 5)
    tightened = Interval(limit[:, 0].reshape(shape), -limit[:, 1].reshape(shape))
    return tightened, Faces(log_mass.ravel(), distance.ravel(), slopes)


def _output_faces(
    bounds: Bounds, law: Law, unsafe: Unsafe, alphas: Alphas | None, far: Array, keep: bool
) -> tuple[Faces, Array]:
    last = bounds.network.output
    centre = bounds.enclosures[last].centre

    def one(given: tuple) -> tuple[Faces, Array]:
        row, limit, own = given[0].reshape(centre.shape), *given[1:]
        offset, slopes, certain = _linear_bound(bounds, law, last, Row(row), own)
        level = inner(row, centre) - 16 * epsilon(row) * inner(abs(row), abs(centre))
        distance, (mean, std) = _distance(level, offset, limit), law.moments(slopes, far)
        z = ((distance + mean) / std).clip(-1e3, 1e3)
        safe = _distance(level, certain, limit) > 0
        log_mass = law.log_mass(law.tail(slopes, z, far), distance)
        # An overflow proves nothing.
        log_mass = jnp.where(jnp.isfinite(distance), jnp.where(safe, NOTHING, log_mass), 0)
        faces = Faces(log_mass, distance, slopes.ravel()[: None if keep else 0])
        return faces, jnp.where(safe, 1e3, z)

    faces, z = for_each_row(bounds, one, (unsafe.rows, unsafe.limits, alphas))
    if unsafe.clauses is not None:
        # A clause needs all its rows, so the least likely of them will do.
        best = jnp.where(unsafe.clauses, faces.log_mass[None], jnp.inf).argmin(axis=1)
        faces, z = jax.tree.map(lambda x: x[best], (faces, z))
        faces = faces._replace(log_mass=jnp.where(unsafe.clauses.any(axis=1), faces.log_mass, 0))
    return faces, z.min()


def polytope(
    settings: Settings,
    network: Network,
    law: Law,
    unsafe: Unsafe,
    placement: Placement,
    keep: bool = False,
) -> Polytope:
    """With `keep`, the faces have their slopes."""
    # Beyond this, all the features and neurons together weigh next to nothing beside one face at z.
    far = jnp.sqrt(placement.z**2 + 2 * math.log(sum(network.sizes)) + 40)
    (box, log_box), neurons = law.box(far), {}

    def tighten(bounds: Bounds, value: int, reader: int) -> Interval:
        if not network.sizes[value] or network.has_own_range(value):
            return bounds.intervals[value]
        found = functools.partial(_neuron_faces, law, placement, far, keep)
        interval, neurons[value] = found(bounds, value, reader)
        return interval

    bounds = propagate(network, box, settings, tighten=tighten, alphas=placement.alphas)
    starts = {v: (r.lower.start, r.upper.start) for v, r in bounds.relaxations.items()}
    outputs, nearest = _output_faces(bounds, law, unsafe, placement.last, far, keep)
    return Polytope(log_box, neurons, outputs, nearest, starts)
