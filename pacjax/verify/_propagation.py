"""IBP and CROWN over a graph. `docs/verifier.md` derives the margin for rounding."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import epsilon, is_double
from pacjax.verify._graph import Graph, Node
from pacjax.verify._rules import Affine, Interval, Nonlinear, Relaxation

Method = Literal["ibp", "crown"]


def _dot(rows: Array, value: Array) -> Array:
    return jnp.tensordot(rows, value, value.ndim, precision=jax.lax.Precision.HIGHEST)


def _least(rows: Array, box: Interval) -> Array:
    """The least value of each linear function over a box."""
    return _dot(rows, box.lower / 2 + box.upper / 2) - _dot(
        abs(rows), box.upper / 2 - box.lower / 2
    )


class Ball(NamedTuple):
    """An L2 ball."""

    centre: Array
    radius: Array

    def least(self, rows: Array) -> Array:
        squares = (rows.reshape(len(rows), -1) ** 2).sum(axis=1)
        norms = jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
        return _dot(rows, self.centre) - self.radius * norms


class Propagation:
    """Limits on every value of a graph, over a box of inputs or the part of it within a ball."""

    def __init__(
        self,
        graph: Graph,
        box: Interval,
        method: Method,
        *,
        ball: Ball | None = None,
        round_outward: bool = False,
    ) -> None:
        self._graph, self._method, self._ball = graph, method, ball
        self._round_outward = round_outward
        # No sum, in either direction, has more terms than this.
        terms = max(map(math.prod, graph.shapes)) + sum(len(n.operands) for n in graph.nodes) + 16
        self._relative_error = 4 * terms * epsilon(box.lower)
        # Added to every magnitude, it covers whatever underflow can lose.
        self._floor = 1e-140 if is_double(box.lower) else 1e-14

        self._magnitudes: list[Array] = []
        self._intervals: list[Interval] = []
        self._record(box, lambda: box.magnitude)
        self._relaxations: dict[int, Relaxation] = {}
        self._settled = self._exact_values()
        for node in graph.nodes:
            if isinstance(node.rule, Affine):
                self._add_affine(node, node.rule)
            else:
                self._add_nonlinear(node, node.rule)

    def output(self) -> Interval:
        return self._tightened(len(self._graph.nodes))

    def least(self, rows: Array) -> Array:
        """A lower bound on each linear function of the output; `rows` stacks their coefficients."""
        last = len(self._graph.nodes)
        by_intervals = self._backward(last, rows, relax=False)
        if self._method == "ibp":
            return by_intervals
        return jnp.maximum(by_intervals, self._backward(last, rows, relax=True))

    def _exact_values(self) -> set[int]:
        """The values whose interval a backward pass would not improve."""
        affine, independent, exact = {0}, {0}, {0}
        shapes = self._graph.shapes
        for i, node in enumerate(self._graph.nodes, start=1):
            if isinstance(node.rule, Affine) and affine.issuperset(node.sources):
                affine.add(i)
                source, *others = node.sources
                if not others and (
                    source in independent or (source in exact and node.rule.pointwise)
                ):
                    exact.add(i)
                    same_size = math.prod(node.shape) == math.prod(shapes[source])
                    if source in independent and node.rule.pointwise and same_size:
                        independent.add(i)
        everything = set(range(len(shapes)))
        if self._ball is not None:
            # The box around a ball is much larger than the ball, so IBP too starts from the latter.
            return everything - affine if self._method == "ibp" else {0}
        return everything if self._method == "ibp" else exact

    def _record(self, interval: Interval, magnitude: Callable[[], Array]) -> None:
        """Add the next value. Its magnitude, which scales rounding errors, is found if needed."""
        if self._round_outward:
            self._magnitudes.append(magnitude() + self._floor)
            error = self._relative_error * self._magnitudes[-1]
            interval = Interval(interval.lower - error, interval.upper + error)
        self._intervals.append(interval)

    def _unsigned(self, node: Node, rule: Affine, values: list[Array], *, offsets: bool) -> Array:
        """The node's map with the absolute values of its coefficients, and perhaps its offsets."""

        def constant(i: int) -> Array:
            value = self._graph.constants[i]
            if not rule.scales and not jnp.issubdtype(value.dtype, jnp.floating):
                return value  # an index
            return abs(value) if rule.scales or offsets else jnp.zeros_like(value)

        return abs(node.call(rule.unsigned or rule.apply, values, constant))

    def _affine_map(self, node: Node) -> Callable[..., Array]:
        return lambda *values: node.call(node.rule.apply, values, self._graph.constants.__getitem__)

    def _add_affine(self, node: Node, rule: Affine) -> None:
        inputs = [self._intervals[source] for source in node.sources]
        centre = self._affine_map(node)(*(x.lower / 2 + x.upper / 2 for x in inputs))
        spread = self._unsigned(
            node, rule, [x.upper / 2 - x.lower / 2 for x in inputs], offsets=False
        )

        def magnitude() -> Array:
            sizes = [x.magnitude + self._floor for x in inputs]
            flushed_weights = self._floor * sum(size.sum() for size in sizes)
            return self._unsigned(node, rule, sizes, offsets=True) + flushed_weights

        self._record(Interval(centre - spread, centre + spread), magnitude)

    def _add_nonlinear(self, node: Node, rule: Nonlinear) -> None:
        (source,) = node.sources
        x = Interval(*(jnp.broadcast_to(end, node.shape) for end in self._tightened(source)))
        constants = [self._graph.constants[i] for varies, i in node.operands if not varies]
        relaxation = rule.relax(x, *(jnp.broadcast_to(c, node.shape) for c in constants))

        def magnitude() -> Array:
            limits, *lines = relaxation
            terms = (
                (abs(slope) + self._floor) * x.magnitude + abs(offset) for slope, offset in lines
            )
            return limits.magnitude + sum(terms)

        self._relaxations[len(self._intervals)] = relaxation
        self._record(relaxation.range, magnitude)

    def _tightened(self, value: int) -> Interval:
        """The value's interval, cut down to what a backward pass finds."""
        if value not in self._settled:
            self._settled.add(value)
            lower, upper = self._intervals[value]
            identity = jnp.eye(lower.size, dtype=lower.dtype).reshape(lower.size, *lower.shape)
            least = self._backward(value, jnp.concatenate([identity, -identity]), relax=True)
            least = least.reshape(2, *lower.shape)
            self._intervals[value] = Interval(
                jnp.maximum(lower, least[0]), jnp.minimum(upper, -least[1])
            )
        return self._intervals[value]

    def _backward(self, start: int, rows: Array, *, relax: bool) -> Array:
        """Lower bounds on linear functions of a value, by rewriting them in earlier values.

        Without `relax`, the rewriting stops at each nonlinearity and uses its interval.
        """
        pending = {start: rows}
        total = size = jnp.zeros(len(rows), rows.dtype)
        while pending:
            value = max(pending)
            rows = pending.pop(value)
            if self._round_outward:
                size += _dot(abs(rows) + self._floor, self._magnitudes[value])
            if value == 0 and self._ball is not None:
                total += jnp.maximum(_least(rows, self._intervals[0]), self._ball.least(rows))
            elif value == 0 or (value in self._relaxations and not relax):
                total += _least(rows, self._intervals[value])
            else:
                offset, earlier = self._step_back(value, rows)
                total += offset
                for source, part in zip(self._graph.nodes[value - 1].sources, earlier, strict=True):
                    pending[source] = pending[source] + part if source in pending else part
        return total - self._relative_error * size if self._round_outward else total

    def _step_back(self, value: int, rows: Array) -> tuple[Array, tuple[Array, ...]]:
        """Constants, and rows for each source, that bound the rows' functions from below."""
        node = self._graph.nodes[value - 1]
        zeros = [jnp.zeros_like(self._intervals[source].lower) for source in node.sources]
        if value not in self._relaxations:
            offset, transpose = jax.vjp(self._affine_map(node), *zeros)
            return _dot(rows, offset), jax.vmap(transpose)(rows)
        _, below, above = self._relaxations[value]
        slope, offset = (
            jnp.where(rows > 0, a[None], b[None]) for a, b in zip(below, above, strict=True)
        )
        _, transpose = jax.vjp(lambda x: jnp.broadcast_to(x, node.shape), *zeros)
        constant = (rows * offset).sum(axis=range(1, rows.ndim))
        return constant, jax.vmap(transpose)(rows * slope)
