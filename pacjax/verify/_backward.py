"""CROWN's backward pass: a linear function of one value, rewritten in earlier and earlier values.

Every value v has a centre c, and a row a stands for a · (v - c). An affine node's centre is its own
map of its sources' centres, so stepping back through it leaves no constant, biases included.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax.verify._convolution import convolve_back
from pacjax.verify._network import NARROW, Network
from pacjax.verify._packing import listed
from pacjax.verify._planes import Plane, Relaxation
from pacjax.verify._rounding import Allowance

# For each nonlinear value, the alphas of the planes below and above it.
Alphas = Mapping[int, tuple[Array | None, Array | None]]


def _inner(a: Array, b: Array) -> Array:
    return (a * b).sum()


def _times(row: Array, matrix: Array) -> Array:
    return jnp.matmul(row, matrix, precision=lax.Precision.HIGHEST)


def _read(operand: Array, picks: Array | None, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(operand, shape) if picks is None else operand.ravel()[picks]


class Ball(NamedTuple):
    """An L2 ball."""

    centre: Array
    radius: Array


class Enclosure(NamedTuple):
    """A value is within `spread` of `centre`. `magnitude` scales its rounding errors."""

    centre: Array
    spread: Array
    magnitude: Array | None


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
        if self.support is None:
            return _times(row, matrix)
        indices, length = self.support
        if len(indices) == 1:
            return row[indices[0]] * matrix[indices[0]]

        def among(capacity: int) -> Array:
            if capacity == len(row):
                return _times(row, matrix)
            chosen = indices[:capacity]
            return _times(
                row.at[chosen].get(mode="fill", fill_value=0), matrix.at[chosen].get(mode="clip")
            )

        capacities = [math.ceil(len(row) / share) for share in (16, 8, 4, 2, 1)]
        branch = (length > jnp.array(capacities)).sum()
        return lax.switch(branch, [functools.partial(among, size) for size in capacities])


class Backward:
    """The backward pass for one row, through the values that have been added so far."""

    def __init__(
        self, network: Network, ball: Ball | None, allowance: Allowance | None, alone: bool
    ) -> None:
        self._network, self._ball, self._allowance, self._alone = network, ball, allowance, alone
        self.enclosures: list[Enclosure] = []
        self._relaxations: dict[int, Relaxation] = {}
        self._planes: dict[int, tuple[Plane, ...]] = {}
        self._live: dict[int, Support] = {}

    def add(self, enclosure: Enclosure, relaxation: Relaxation | None = None) -> None:
        value = len(self.enclosures)
        self.enclosures.append(enclosure)
        if relaxation is not None:
            self._relaxations[value] = relaxation
            self._planes[value] = self._centred(value, self.starts(value)[value])
            if self._alone and relaxation.flat is not None and relaxation.flat.size > NARROW:
                self._live[value] = Support(*listed(~relaxation.flat))

    def starts(self, value: int) -> Alphas:
        """CROWN's own alphas, for the nonlinearities that a pass from this value meets."""
        met = self._network.ancestors(value)
        return {v: (r.below.start, r.above.start) for v, r in self._relaxations.items() if v in met}

    def least(self, start: int, row: Row, alphas: Alphas | None, *, relax: bool = True) -> Array:
        """A lower bound on row · (value - centre).

        Without `relax`, the pass stops at each nonlinearity and uses its limits.
        """
        constant, slopes, _ = self.rewritten(start, row, alphas, relax=relax)
        return constant if slopes is None else constant + self._over_the_input(slopes)

    def rewritten(
        self, start: int, row: Row, alphas: Alphas | None, *, relax: bool = True
    ) -> tuple[Array, Array | None, dict[int, Array]]:
        """A constant, and a row for the input if it is reached, whose sum is below the row given.

        Third comes what each nonlinearity that was passed can have cost, neuron by neuron.
        """
        pending, slopes, costs = {start: row}, None, {}
        total = size = jnp.zeros((), row.coefficients.dtype)
        while pending:
            value = max(pending)
            row, enclosure = pending.pop(value), self.enclosures[value]
            if self._allowance is not None and enclosure.magnitude is not None:
                size += _inner(abs(row.coefficients) + self._allowance.floor, enclosure.magnitude)
            if value == 0:
                slopes = row.coefficients
                continue
            if self._network.is_affine(value):
                earlier = self._through_affine(value, row)
            elif relax:
                planes = self._centred(value, alphas[value]) if alphas else self._planes[value]
                constant, earlier = self._through_planes(value, row.coefficients, *planes)
                total += constant
                costs[value] = abs(row.coefficients * (planes[1].offset - planes[0].offset))
            else:
                total -= _inner(abs(row.coefficients), enclosure.spread)
                continue
            for source, part in zip(self._network.node(value).sources, earlier, strict=True):
                if source in pending:
                    part = Row(pending[source].coefficients + part.coefficients)
                pending[source] = part
        error = 0 if self._allowance is None else self._allowance.relative * size
        return total - error, slopes, costs

    def swings(self, step: Array) -> dict[int, Array]:
        """Roughly how far a step of the input moves what each nonlinearity reads."""
        network, moves, swings = self._network, [step], {}
        for value, node in enumerate(network.graph.nodes, start=1):
            moved = [moves[source] for source in node.sources]
            if network.is_affine(value):
                centres = [self.enclosures[source].centre for source in node.sources]
                moves.append(jax.jvp(self._affine_map(value), centres, moved)[1])
                continue
            reads = [
                (slope, _read(move, picks, node.shape))
                for slopes, _, picks in self._planes[value]
                for slope, move in zip(slopes, moved, strict=True)
            ]
            moves.append(jnp.asarray(sum(slope * move for slope, move in reads)) / 2)
            swings[value] = jnp.asarray(sum(abs(move) for _, move in reads))
        return swings

    def _affine_map(self, value: int) -> Callable[..., Array]:
        node, constant = self._network.node(value), self._network.graph.constants.__getitem__
        return lambda *values: node.call(node.rule.apply, values, constant)

    def _over_the_input(self, row: Array) -> Array:
        centre, spread, _ = self.enclosures[0]
        over_the_box = -_inner(abs(row), spread)
        if self._ball is None:
            return over_the_box
        # Small coefficients have squares that underflow, unless they are scaled first.
        largest = lax.stop_gradient(abs(row).max(initial=0))
        scaled = row / jnp.where(largest == 0, 1, largest)
        norm = largest * jnp.sqrt(jnp.where(largest == 0, 1, _inner(scaled, scaled)))
        over_the_ball = _inner(row, self._ball.centre - centre) - self._ball.radius * norm
        return jnp.maximum(over_the_box, over_the_ball)

    def _through_affine(self, value: int, row: Row) -> list[Row]:
        network, node = self._network, self._network.node(value)
        if value in network.matrices:
            return [
                Row(row.times(network.matrices[value]).reshape(network.shapes[node.sources[0]]))
            ]

        params = dict(node.params)
        of_an_image = node.primitive is lax.conv_general_dilated_p and node.operands[0].varies
        if of_an_image and params["batch_group_count"] == 1:
            kernel = network.graph.constants[node.operands[1].position]
            shape = network.shapes[node.sources[0]]
            return [Row(convolve_back(row.coefficients, shape, kernel, **params))]

        centres = [self.enclosures[source].centre for source in node.sources]
        _, transpose = jax.vjp(self._affine_map(value), *centres)
        return [
            Row(part, row.support if network.is_aligned(value, source) else None)
            for source, part in zip(node.sources, transpose(row.coefficients), strict=True)
        ]

    def _centred(self, value: int, alphas: tuple[Any, Any]) -> tuple[Plane, ...]:
        """The planes below and above, as functions of the distances from the centres."""
        relaxation, planes = self._relaxations[value], []
        inputs = [self.enclosures[source] for source in self._network.node(value).sources]
        sides = relaxation.below, relaxation.above
        for side, alpha, outward in zip(sides, alphas, (-1, 1), strict=True):
            slopes, offset, picks = side.plane(alpha)
            for slope, (centre, _, magnitude) in zip(slopes, inputs, strict=True):
                offset += slope * _read(centre, picks, slope.shape)
                if self._allowance is not None and magnitude is not None:
                    reach = abs(slope) * _read(magnitude, picks, slope.shape)
                    offset += outward * self._allowance.relative * reach
            planes.append(Plane(slopes, offset - self.enclosures[value].centre, picks))
        return tuple(planes)

    def _through_planes(
        self, value: int, row: Array, below: Plane, above: Plane
    ) -> tuple[Array, list[Row]]:
        rising, earlier = row > 0, []
        constant = _inner(row, jnp.where(rising, below.offset, above.offset))
        sources = self._network.node(value).sources
        for source, low, high in zip(sources, below.slopes, above.slopes, strict=True):
            centre = self.enclosures[source].centre
            if below.picks is not None:
                part = jnp.zeros(centre.size, row.dtype)
                part = part.at[below.picks].add(row * jnp.where(rising, low, 0))
                part = part.at[above.picks].add(row * jnp.where(rising, 0, high))
                earlier.append(Row(part.reshape(centre.shape)))
            elif centre.shape == row.shape:
                earlier.append(Row(row * jnp.where(rising, low, high), self._live.get(value)))
            else:
                _, transpose = jax.vjp(lambda x: jnp.broadcast_to(x, row.shape), centre)
                earlier.append(Row(*transpose(row * jnp.where(rising, low, high))))
        return constant, earlier
