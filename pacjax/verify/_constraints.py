"""Where rows · model(x) > limits is proved in the graph's arithmetic: within a box, or at a point.

Rows have shape (constraints, outputs), and everything is in float64. Bounds within a box are for a
graph with no head, since the engine would take the rows to be on the scores before it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._compiling import jit
from pacjax._numerics.elementary import epsilon
from pacjax.verify._engine.backward import (
    Bounds,
    Row,
    back_substitute,
    inner,
    lower_bound,
    read,
    sum_to_shape,
)
from pacjax.verify._engine.batching import run_in_chunks
from pacjax.verify._engine.network import Method, Network, Settings
from pacjax.verify._engine.propagation import for_each_row, lower_bounds, propagate
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval, Nonlinear

_CROWN = Settings("crown")
_FLOOR = 1e-140  # covers underflow
# Up to this many inputs, branching scores follow each through the network by itself.
_MOST_FOLLOWED = 64


class HalfSpaces(NamedTuple):
    """Row k exceeds its limit where base[k] + slopes[k] · t > 0, for places t in [0, 1] in a box.

    The place t is the input lower + t (upper - lower), exact or as rounded. `scores` estimates how
    much of each bound's looseness is due to each input's width, for choosing where to branch.
    `lowest` is about the best lower bound on each row less its limit, and proves nothing.
    """

    base: Array
    slopes: Array
    scores: Array
    lowest: Array


def _query(graph: Graph, box: Interval, rows: Array) -> tuple[Interval, Array]:
    """A flat box and flat rows, in the shapes of the graph's input and output."""
    assert graph.head is None
    shaped = Interval(*(end.reshape(graph.input_shape) for end in box))
    return shaped, rows.reshape(-1, *graph.shapes[-1])


def half_spaces(graph: Graph, box: Interval, rows: Array, limits: Array) -> HalfSpaces:
    """From CROWN's row · model(x) >= d + a · (x - middle), over a flat box of n inputs.

    In t, the slopes are a (upper - lower) and the base is d - limit - Σ slopes / 2. That is lowered
    by 16 (n + 8) u (|d| + |limit| + |a| · max |x|), which covers those sums and the rounding of x.
    """
    query = _query(graph, box, rows)
    at_middle, gradient, by_ibp, scores = run_in_chunks(_linear_bounds, _CROWN, graph, query)
    slopes = gradient * (box.upper - box.lower)[None]
    size = abs(at_middle) + abs(limits) + abs(gradient) @ box.magnitude + _FLOOR
    error = 8 * (box.lower.size + 8) * epsilon(size) * size
    base = at_middle - limits - slopes.sum(axis=1) / 2 - error
    lowest = jnp.fmax(by_ibp, at_middle - abs(slopes).sum(axis=1) / 2) - limits
    # Intervals can decide what the linear bound does not. One that could overflow decides nothing.
    usable = abs(base) + abs(slopes).sum(axis=1) < 1e290
    decided = (by_ibp > limits) & (by_ibp < jnp.inf)
    base = jnp.where(decided, 1, jnp.where(usable, base, -1))
    slopes, scores = (jnp.where((usable & ~decided)[:, None], x, 0) for x in (slopes, scores))
    return HalfSpaces(base, slopes, scores, lowest)


def _linear_bounds(settings: Settings, network: Network, query: tuple[Interval, Array]) -> tuple:
    """For each row: d, a, IBP's bound, and the branching scores."""
    bounds, last = propagate(network, query[0], settings), network.output
    centre, among_inputs = bounds.enclosures[last].centre, _branching_scorer(bounds)

    def one(row: Array) -> tuple[Array, ...]:
        constant, slopes, passed = back_substitute(bounds, last, Row(row), "crown")
        assert slopes is not None
        # A coefficient times the distance between two lines is roughly what relaxing a neuron cost.
        apart = {v: upper.offset - lower.offset for v, (lower, upper) in bounds.lines.items()}
        gaps = {v: abs(reached * apart[v]) for v, reached in passed.items()}
        scores = among_inputs(gaps) + 0 * slopes.ravel()
        level, by_ibp = inner(row, centre), lower_bound(bounds, last, Row(row), "ibp")
        return level + constant, slopes.ravel(), level + by_ibp, scores

    return for_each_row(bounds, one, query[1])


def _branching_scorer(bounds: Bounds) -> Callable[[dict[int, Array]], Array]:
    """A function that shares each neuron's gap among the inputs, by how far they move that neuron.

    If input i moves neuron j by m[i, j], its score is Σ_j gap[j] m[i, j] / Σ_k m[k, j]. Finding m
    takes a forward pass for each input. With many, the weights' absolute values are used instead.
    That ignores cancellation after the first layer, but makes the total move linear in the inputs'
    radii r, so that all the scores are r times one backward pass, and m is never formed.
    """
    radius = bounds.enclosures[0].radius

    def nonzero(total: Array) -> Array:
        return jnp.where(total > 0, total, 1)

    if radius.size > _MOST_FOLLOWED:
        totals, backwards = jax.vjp(functools.partial(_moves, bounds, signed=False), radius)
        return lambda gaps: (
            radius * backwards({v: gaps.get(v, 0) / nonzero(totals[v]) for v in totals})[0]
        ).ravel()

    steps, fractions = jnp.diag(radius.ravel()).reshape(-1, *radius.shape), {}
    for value, moves in jax.vmap(functools.partial(_moves, bounds, signed=True))(steps).items():
        moves = moves.reshape(radius.size, -1)
        fractions[value] = moves / nonzero(moves.sum(axis=0))[None]
    return lambda gaps: sum(
        (fractions[v] @ gaps[v].ravel() for v in fractions), jnp.zeros(radius.size)
    )


def _moves(bounds: Bounds, step: Array, *, signed: bool) -> dict[int, Array]:
    """Roughly how far a step of the input moves what each nonlinearity reads."""
    network, tangents, moves = bounds.network, [step], {}
    for value, node in enumerate(network.graph.nodes, start=1):
        moved = [tangents[source] for source in node.sources]
        if network.is_affine(value) and not signed:
            tangents.append(network.apply_absolute(value, moved, offsets=False))
            continue
        if network.is_affine(value):
            centres = [bounds.enclosures[source].centre for source in node.sources]
            tangents.append(jax.jvp(functools.partial(network.apply, value), centres, moved)[1])
            continue
        reads = [
            (slope if signed else abs(slope), read(move, picks, slope.shape))
            for slopes, _, picks in bounds.lines[value]
            for slope, move in zip(slopes, moved, strict=False)
        ]
        both_sides = sum(sum_to_shape(slope * move, node.shape) for slope, move in reads)
        tangents.append(jnp.asarray(both_sides) / 2)
        moves[value] = jnp.asarray(sum(sum_to_shape(abs(move), node.shape) for _, move in reads))
    return moves


@functools.partial(jax.jit, static_argnums=0)
def proved_above(method: Method, graph: Graph, box: Interval, rows: Array, limits: Array) -> Array:
    """Whether one call of a method proves row · model(x) > limit in all of a flat box."""
    found = run_in_chunks(_lowest, Settings(method), graph, _query(graph, box, rows))
    return (found > limits) & (found < jnp.inf)


def _lowest(settings: Settings, network: Network, query: tuple[Interval, Array]) -> Array:
    return lower_bounds(propagate(network, query[0], settings), query[1])


@functools.partial(jit, effort="least")  # it runs once
def forward_error(graph: Graph, box: Interval) -> Array:
    """How far an output that is computed here can be from the graph's, in a box; or inf or NaN.

    A value inherits an error from the nonlinearities before it, as its rule says. To that comes
    the error that the engine allows it, which covers a run and its own computation alike.
    """
    network, inherited = Network.of(graph), [jnp.zeros_like(box.lower)]
    bounds = propagate(network, box, Settings("ibp"))
    assert bounds.rounding is not None

    def total(value: int) -> Array:
        return inherited[value] + bounds.enclosures[value].error

    for value, node in enumerate(network.graph.nodes, start=1):
        if isinstance(node.rule, Nonlinear):
            operands = network.operands(value, bounds.intervals)
            error = node.rule.forward_error([*map(total, node.sources)], *operands, **node.static)
            error += bounds.relaxations[value].error
        else:
            error = network.apply_absolute(
                value, [inherited[s] for s in node.sources], offsets=False
            )
        error = jnp.where(bounds.undefined.get(value, False), jnp.inf, error)
        growth = 1 + bounds.rounding.own.gamma(4 * max(network.sizes) + 64)
        inherited.append(jnp.broadcast_to(growth * error, node.shape))
    return total(network.output) + (jnp.inf if graph.head else 0)


def compare(rows: Array, limits: Array, y: Array, error: Array) -> tuple[Array, Array]:
    """Where each row is proved below its limit, and where above, for outputs within `error` of y.

    Points are the columns of `y` and of the results. NaN proves neither.
    """
    excess = jnp.matmul(rows, y, precision=lax.Precision.HIGHEST) - limits[:, None]
    size = abs(rows) @ (abs(y) + error) + abs(limits)[:, None] + _FLOOR
    doubt = abs(rows) @ error + 4 * (len(y) + 8) * epsilon(y) * size
    return excess < -doubt, excess > doubt
