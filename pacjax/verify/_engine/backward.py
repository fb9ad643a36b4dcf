"""CROWN's back-substitution: a linear function of one value, bounded below by one of the input.

Every value v has a centre c_v, and a row a, in v's shape, stands for a · (v - c_v). The pass
replaces the latest value that has a row by its sources x, until only the input is left:

    affine      a · (v - c_v)  =  a W · (x - c_x), since c_v = W c_x + b
    nonlinear   a · (v - c_v) >=  a · t + (a ⊙ s) · (x - c_x)

Here t + s (x - c_x) is the relaxation's lower line where a > 0, and its upper line elsewhere. Rows
that reach one value by several paths are added. Each function handles one row: batch with `vmap`.

The pass itself ignores rounding. The lines and the first value's `shortfall` have paid for it.

References:
    Zhang et al. (2018), Efficient Neural Network Robustness Certification with General Activation
    Functions. Xu et al. (2020), Automatic Perturbation Analysis for Scalable Certified Robustness
    and Beyond, for graphs. Xu et al. (2021), Fast and Complete, for alpha-CROWN.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._precision import multiplies_vectors_slowly, platform
from pacjax.verify._engine.network import Method, Network, Settings
from pacjax.verify._engine.rounding import Enclosure, Rounding
from pacjax.verify._graph import NARROW
from pacjax.verify._ops.rule import Affine, Interval, Line, Relaxation, row_sums
from pacjax.verify._ops.softmax import sum_error

# For each nonlinear value, the alphas of its lower and upper lines.
Alphas = Mapping[int, tuple[Array | None, ...]]
# From a row a and a centre c, a lower bound on a · (x - c) over the inputs x of a region.
Concretise = Callable[[Array, Array], Array]

STEPS, _DECAYS = 20, (0.5, 0.9)
# These hand a row on to each source as it is.
UNSCALED = (lax.add_p, lax.reshape_p, lax.squeeze_p, lax.transpose_p, lax.broadcast_in_dim_p)


class Support(NamedTuple):
    """A row is 0 but at the first `length` of these flat indices. The others are out of range."""

    indices: Array
    length: Array


class Row(NamedTuple):
    coefficients: Array
    support: Support | None = None

    def times(self, matrix: Array) -> Array:
        """The product with a matrix, of which only the rows in the support are read."""
        row = self.coefficients.ravel()
        product = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
        if self.support is None:
            return product(row, matrix)
        indices, length = self.support
        if len(indices) == 1:
            return row[indices[0]] * matrix[indices[0]]

        def among(capacity: int) -> Array:
            if capacity == len(row):
                return product(row, matrix)
            chosen = indices[:capacity]
            part = row.at[chosen].get(mode="fill", fill_value=0)
            return product(part, matrix.at[chosen].get(mode="clip"))

        capacities = [math.ceil(len(row) / share) for share in (16, 8, 4, 2, 1)]
        branch = (length > jnp.array(capacities)).sum()
        return lax.switch(branch, [functools.partial(among, size) for size in capacities])


class Bounds(NamedTuple):
    """What `propagate` has found, by the number of each value.

    Attributes:
        intervals: Its tightest bounds.
        lines: A nonlinear value's lower and upper lines at CROWN's alphas, about the centres.
        supports: The neurons of a nonlinear value that can be active, if the others are skipped.
        undefined: For the network's `partial` values, the elements that may be undefined in the
            region. Their intervals are infinite. Their enclosures and lines are 0, which no bound
            on a defined element reads, and which keeps 0 times infinity out of every sum.
        probabilities: Those of the relaxations that have any.
        steps: How many alpha-CROWN takes for each row. With none, it is CROWN.
    """

    network: Network
    settings: Settings
    concretise: Concretise | None
    rounding: Rounding | None
    intervals: dict[int, Interval]
    enclosures: dict[int, Enclosure]
    relaxations: dict[int, Relaxation]
    lines: dict[int, tuple[Line, ...]]
    supports: dict[int, Support]
    undefined: dict[int, Array]
    probabilities: dict[int, Array]
    steps: int | Array = STEPS

    def slack(self, value: int) -> float:
        """The relative error to allow in a sum over a value."""
        return self.rounding.of_a_sum(value) if self.rounding else 0


class Substituted(NamedTuple):
    """a · (v - c_v) >= constant + slopes · (x - c_x) over the region, for the input x.

    `slopes` is None if the input was not reached. `passed` has the row that reached each nonlinear
    value, before its lines took its place.
    """

    constant: Array
    slopes: Array | None
    passed: dict[int, Array]


def back_substitute(
    bounds: Bounds, start: int, row: Row, method: Method, alphas: Alphas | None = None
) -> Substituted:
    """The pass from value `start`. IBP's ends at each nonlinearity, and uses its interval."""
    if method == "alpha-crown":
        alphas = (_best_alphas(bounds, start, row) or (None,))[0]
    found = step_back(bounds, {start: row}, -1, method, alphas)
    return found._replace(constant=found.constant - _shortfall(bounds, start, row.coefficients))


def _shortfall(bounds: Bounds, value: int, row: Array) -> Array | int:
    """What a pass from this row loses at its start: all, if it reads an undefined element."""
    found = bounds.enclosures[value].shortfall(row)
    if value not in bounds.undefined:
        return found
    return jnp.where((bounds.undefined[value] & (row != 0)).any(), jnp.inf, found)


def step_back(
    bounds: Bounds, pending: dict[int, Row], stop: int, method: Method, alphas: Alphas | None = None
) -> Substituted:
    """Replace the `pending` rows of all values after `stop` by rows of earlier ones, in place."""
    network, slopes, passed = bounds.network, None, {}
    total = jnp.zeros((), pending[max(pending)].coefficients.dtype)
    while max(pending, default=stop) > stop:
        value = max(pending)
        row, enclosure = pending.pop(value), bounds.enclosures[value]
        if value in bounds.probabilities and method != "ibp":
            row, constant = _subtract_mean(bounds, value, row.coefficients)
            total += constant
        if value == 0:
            slopes = row.coefficients
            continue
        if network.is_affine(value):
            earlier = _through_affine(bounds, value, row)
        elif method != "ibp":
            lines = centred_lines(bounds, value, alphas[value]) if alphas else bounds.lines[value]
            constant, earlier = _through_lines(bounds, value, row.coefficients, *lines)
            total += constant
            passed[value] = row.coefficients
        else:
            total -= inner(abs(row.coefficients), enclosure.radius) * (1 + bounds.slack(value))
            continue
        for source, part in zip(network.node(value).sources, earlier, strict=False):
            if source in pending:
                part = Row(pending[source].coefficients + part.coefficients)
            pending[source] = part
    return Substituted(total, slopes, passed)


def _subtract_mean(bounds: Bounds, value: int, row: Array) -> tuple[Row, Array]:
    """Where Σ p = 1, a · p = (a - m) · p + m for any m: that row, and the constant.

    With m the mean of a under estimates of p, what all their relaxations have in common cancels.
    """
    mean, centre = row_sums(row * bounds.probabilities[value]), bounds.enclosures[value].centre
    error = bounds.slack(value) * (1 + row_sums(abs(centre)))
    error += 2 * sum_error(bounds.network.graph.format, row.shape[-1])
    return Row(row - mean), inner(mean, 1 - row_sums(centre)) - inner(abs(mean), error)


def lower_bound(
    bounds: Bounds, start: int, row: Row, method: Method, alphas: Alphas | None = None
) -> Array:
    """A number below row · (v - c_v) throughout the region, for the value v that is `start`."""
    if (
        method == "alpha-crown"
        and bounds.settings.packed
        and (best := _best_alphas(bounds, start, row))
    ):
        return best[1]  # only a derivative would need the pass again
    return concretise(bounds, back_substitute(bounds, start, row, method, alphas))


def back_substitute_from(
    bounds: Bounds, values: Sequence[int], k: Array, row_on: Callable[[int], Array]
) -> Substituted:
    """CROWN's pass for the row `row_on(values[k])`, where k is traced.

    So one compiled pass serves every layer: each value has its row, and all but the kth are 0. In a
    deep network the values, which are in order, also cut the pass into stretches. Those after the
    kth are not run, as their lines are not final and may have overflowed. In a shallow one, such
    branches would take longer to compile than they save.
    """

    def stretch(first: int, last: int, constant: Array, reached: dict[int, Array]) -> tuple:
        """From values[last] to just before values[first], given the rows that later ones left."""
        pending = {v: Row(row) for v, row in reached.items()}
        for i in range(first, last + 1):
            own = jnp.where(k == i, row_on(values[i]), 0)
            pending[values[i]] = Row(own + reached.get(values[i], 0))
            constant -= jnp.where(k == i, _shortfall(bounds, values[i], own), 0)
        found = step_back(bounds, pending, values[first - 1] if first else 0, "crown")
        earlier = {v: row.coefficients for v, row in pending.items()}
        return constant + found.constant, earlier, found.passed

    state: Any = jnp.zeros((), bounds.enclosures[0].centre.dtype), {}
    passed: dict[int, Array] = {}
    if bounds.network.is_deep:
        for i in reversed(range(len(values))):
            # Traced once, for both its result's shapes and the branch.
            run = jax.jit(functools.partial(stretch, i, i))
            zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), run.eval_shape(*state))
            *state, more = lax.cond(k >= i, run, lambda *_, zeros=zeros: zeros, *state)
            passed |= more
    else:
        *state, passed = stretch(0, len(values) - 1, *state)
    constant, reached = state
    at_input = step_back(bounds, {0: Row(reached[0])}, -1, "crown")
    return Substituted(constant + at_input.constant, at_input.slopes, passed)


def unit_row(shape: tuple[int, ...], neuron: Array, sign: Array) -> Array:
    """The row that reads one neuron, by its flat index, times 1 or -1."""
    return jnp.where(jnp.arange(math.prod(shape)) == neuron, sign, 0).reshape(shape)


def concretise(bounds: Bounds, found: Substituted) -> Array:
    """The least that a linear bound can be: over the box, or by the region's own `Concretise`."""
    if found.slopes is None:
        return found.constant
    centre, radius, *_ = bounds.enclosures[0]
    reach = _long_inner(abs(found.slopes), radius)
    lowest = -reach
    if bounds.concretise is not None:
        lowest = jnp.maximum(lowest, bounds.concretise(found.slopes, centre))
    return found.constant + (lowest - (4 if bounds.concretise else 1) * bounds.slack(0) * reach)


def _best_alphas(bounds: Bounds, value: int, row: Row) -> tuple[Alphas, Array] | None:
    """Alpha-CROWN's search: the best alphas for one row that projected Adam visits, if it has any.

    The bound at them comes second, and neither has a gradient. Any alphas in [0, 1] are valid, so
    only that range bears on soundness.
    """
    met = bounds.network.ancestors(value)
    start = {v: (r.lower.start, r.upper.start) for v, r in bounds.relaxations.items() if v in met}
    if not jax.tree.leaves(start):
        return None
    bound = functools.partial(lower_bound, bounds, value, row, "crown")
    return maximise(bound, start, bounds.steps)


class _AdamState(NamedTuple):
    """One value's alphas, Adam's two moments for them, and the best that they have been."""

    alpha: Array
    mean: Array
    square: Array
    best: Array


@jax.jit
def _adam_step(
    old: _AdamState, slope: Array, better: Array, rate: Array, bias: Array
) -> _AdamState:
    """A step of projected Adam. Under `jit`, layers of one size share one trace of it."""
    mean = _DECAYS[0] * old.mean + (1 - _DECAYS[0]) * slope
    square = _DECAYS[1] * old.square + (1 - _DECAYS[1]) * slope**2
    alpha = old.alpha + rate * (mean / bias[0] / (jnp.sqrt(square / bias[1]) + 1e-12))
    return _AdamState(alpha.clip(0, 1), mean, square, jnp.where(better, old.alpha, old.best))


def maximise(
    bound: Callable[[Alphas], Array], start: Alphas, steps: int | Array
) -> tuple[Alphas, Array]:
    """The best alphas on projected Adam's way up a bound, and the bound there."""
    leaves, tree = jax.tree.flatten(lax.stop_gradient(start))
    dtype = leaves[0].dtype

    def step(count: Array, carry: tuple[list[_AdamState], Array]) -> tuple[list[_AdamState], Array]:
        states, highest = carry
        alphas = jax.tree.unflatten(tree, [one.alpha for one in states])
        found, slopes = lax.stop_gradient(jax.value_and_grad(bound)(alphas))
        # The bound is piecewise linear, and most alphas end at 0 or 1: stride first, then settle.
        rate = jnp.asarray((0.5 - 0.05) * (1 - count / jnp.maximum(steps, 1)) + 0.05, dtype)
        better, bias = found > highest, 1 - jnp.array(_DECAYS, dtype) ** (count + 1)
        pairs = zip(states, jax.tree.leaves(slopes), strict=True)
        moved = [_adam_step(one, slope, better, rate, bias) for one, slope in pairs]
        return moved, jnp.where(better, found, highest)

    first = [
        _AdamState(alpha, jnp.zeros_like(alpha), jnp.zeros_like(alpha), alpha) for alpha in leaves
    ]
    last, highest = lax.fori_loop(0, steps + 1, step, (first, jnp.array(-jnp.inf, dtype)))
    return jax.tree.unflatten(tree, [one.best for one in last]), highest


def centred_lines(bounds: Bounds, value: int, alphas: tuple[Array | None, ...]) -> tuple[Line, ...]:
    """The lower and upper lines as bounds on v - c_v, in x - c_x, moved out by all their errors."""
    relaxation, rounding, lines = bounds.relaxations[value], bounds.rounding, []
    sides, sources = (relaxation.lower, relaxation.upper), bounds.network.node(value).sources
    for side, alpha, outward in zip(sides, alphas, (-1, 1), strict=True):
        (slopes, offset, picks), error = side.line(alpha), relaxation.error
        for slope, source in zip(slopes, sources, strict=False):
            x = bounds.enclosures[source]
            offset += sum_to_shape(slope * read(x.centre, picks, slope.shape), offset.shape)
            if rounding:
                reach = read(rounding.per_slope(value, source, x), picks, slope.shape)
                error += sum_to_shape(abs(slope) * reach, offset.shape)
        offset -= bounds.enclosures[value].centre
        if rounding:
            error += rounding.of_a_sum(value) * (abs(offset) + error)
            offset += outward * lax.stop_gradient(error)
        lines.append(Line(slopes, offset, picks))
    return tuple(lines)


def _through_affine(bounds: Bounds, value: int, row: Row) -> list[Row]:
    network, node = bounds.network, bounds.network.node(value)
    centres = [bounds.enclosures[source].centre for source in node.sources]
    if value in network.matrices:
        return [Row(row.times(network.matrices[value]).reshape(centres[0].shape))]
    if node.primitive in UNSCALED and all(network.is_aligned(value, s) for s in node.sources):
        return [Row(row.coefficients.reshape(centre.shape), row.support) for centre in centres]
    if isinstance(node.rule, Affine) and node.rule.transpose is not None:
        own = functools.partial(node.rule.transpose, row.coefficients)
        like = jax.ShapeDtypeStruct(centres[0].shape, centres[0].dtype)
        if (part := node.call(own, [like], network.graph.constants)) is not None:
            return [Row(part)]
    _, transpose = jax.vjp(functools.partial(network.apply, value), *centres)
    return [
        Row(part, row.support if network.is_aligned(value, source) else None)
        for source, part in zip(node.sources, transpose(row.coefficients), strict=True)
    ]


def _through_lines(
    bounds: Bounds, value: int, row: Array, lower: Line, upper: Line
) -> tuple[Array, list[Row]]:
    positive, earlier = row > 0, []
    constant = _long_inner(row, jnp.where(positive, lower.offset, upper.offset))
    sources = bounds.network.node(value).sources
    for source, low, high in zip(sources, lower.slopes, upper.slopes, strict=False):
        centre = bounds.enclosures[source].centre
        if lower.picks is not None:
            part = jnp.zeros(centre.size, row.dtype)
            part = part.at[lower.picks].add(row * jnp.where(positive, low, 0))
            part = part.at[upper.picks].add(row * jnp.where(positive, 0, high))
            earlier.append(Row(part.reshape(centre.shape)))
        elif centre.shape == low.shape:
            earlier.append(Row(row * jnp.where(positive, low, high), bounds.supports.get(value)))
        else:
            _, transpose = jax.vjp(lambda x: jnp.broadcast_to(x, row.shape), centre)
            earlier.append(Row(*transpose(row * jnp.where(positive, low, high))))
    return constant, earlier


def inner(a: Array, b: Array) -> Array:
    return (a * b).sum()


def _long_inner(a: Array, b: Array) -> Array:
    """`inner`, for the pass's many rows. A CPU multiplies vectors by ones faster than it sums."""
    slow = a.size > NARROW and multiplies_vectors_slowly()
    if platform() != "cpu" or slow or a.size not in a.shape:
        return inner(a, b)
    terms = (a * b).ravel()
    return lax.dot(terms, jnp.ones_like(terms), precision=lax.Precision.HIGHEST)


def sum_to_shape(terms: Array, shape: tuple[int, ...]) -> Array:
    """A line's terms in its result's shape, which may have reduced the last axis."""
    return terms if terms.shape == shape else row_sums(terms)


def read(operand: Array, picks: Array | None, shape: tuple[int, ...]) -> Array:
    """The element of an operand that each result's line reads."""
    return jnp.broadcast_to(operand, shape) if picks is None else operand.ravel()[picks]
