"""Limits on every value of a network, from the input forwards, tightened by backward passes."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax.verify._backward import Backward, Ball, Enclosure, Row, Support
from pacjax.verify._graph import Node
from pacjax.verify._network import NARROW, Network
from pacjax.verify._planes import Interval, Relaxation
from pacjax.verify._pooling import relax_pool
from pacjax.verify._rounding import Allowance
from pacjax.verify._rules import Affine, Nonlinear, Pool
from pacjax.verify._slopes import best_alphas

Method = Literal["ibp", "crown", "alpha-crown"]


class Region(NamedTuple):
    """A box of inputs, or the part of it within a ball whose centre it holds."""

    box: Interval
    ball: Ball | None = None


class Settings(NamedTuple):
    """How to propagate.

    Attributes:
        sparse: Skip the work that cannot change the result. How much that is depends on the
            region, so it is for one region at a time, with no derivative.
    """

    method: Method
    round_outward: bool = False
    sparse: bool = False


def neurons_per_pass(network: Network, sparse: bool) -> int:
    """How many of a wide layer's neurons to bound at once. Each has two rows in every layer."""
    return max(1, min(16 if sparse else NARROW, 2**22 // sum(network.sizes)))


class Propagation:
    """Limits on every value of a network, over a region."""

    def __init__(self, network: Network, region: Region, settings: Settings) -> None:
        self._network, self._region, self._settings = network, region, settings
        self._allowance = (
            Allowance.of(network, region.box.lower) if settings.round_outward else None
        )
        self._backward = Backward(network, region.ball, self._allowance, settings.sparse)
        self._intervals: list[Interval] = []
        self._tightened: set[int] = set()
        self._record_interval(region.box, region.box.magnitude)
        for value, node in enumerate(network.graph.nodes, start=1):
            if isinstance(node.rule, Affine):
                self._add_affine(node, node.rule)
            else:
                self._add_nonlinear(value, node)

    def output(self) -> Interval:
        last = self._network.output
        self._tighten(last, lambda: None)
        return self._intervals[last]

    def least(self, rows: Array) -> Array:
        """A lower bound on each linear function of the output; `rows` stacks their coefficients."""
        last, method = self._network.output, self._settings.method

        def one(row: Array) -> Array:
            found = self._backward.least(last, Row(row), None, relax=False)
            if method != "ibp":
                found = jnp.maximum(found, self._least(last, Row(row), method == "alpha-crown"))
            return (row * self._backward.enclosures[last].centre).sum() + found

        return lax.map(one, rows, batch_size=2 * neurons_per_pass(self._network, sparse=False))

    def _record_interval(
        self, interval: Interval, magnitude: Array, relaxation: Relaxation | None = None
    ) -> None:
        size = None
        if self._allowance is not None:
            size = magnitude + self._allowance.floor
            error = self._allowance.relative * size
            interval = Interval(interval.lower - error, interval.upper + error)
        self._intervals.append(interval)
        self._backward.add(Enclosure(interval.middle, interval.half_width, size), relaxation)

    def _unsigned(self, node: Node, rule: Affine, values: list[Array], *, offsets: bool) -> Array:
        """The node's map with the absolute values of its coefficients, and perhaps its offsets."""

        def constant(i: int) -> Array:
            value = self._network.absolute[i]
            is_index = not jnp.issubdtype(value.dtype, jnp.floating)
            return value if rule.scales or offsets or is_index else jnp.zeros_like(value)

        return abs(node.call(rule.unsigned or rule.apply, values, constant))

    def _add_affine(self, node: Node, rule: Affine) -> None:
        inputs = [self._backward.enclosures[source] for source in node.sources]
        constant = self._network.graph.constants.__getitem__
        centre = node.call(rule.apply, [x.centre for x in inputs], constant)
        spread, size = self._unsigned(node, rule, [x.spread for x in inputs], offsets=False), None
        if self._allowance is not None:
            relative, floor = self._allowance
            sizes = [abs(x.centre) + x.spread + floor for x in inputs]
            flushed_weights = floor * sum(part.sum() for part in sizes)
            size = self._unsigned(node, rule, sizes, offsets=True) + flushed_weights + floor
            spread += relative * size
        self._intervals.append(Interval(centre - spread, centre + spread))
        self._backward.add(Enclosure(centre, spread, size))

    def _relaxed(self, node: Node) -> Relaxation:
        inputs = [self._intervals[source] for source in node.sources]
        if isinstance(node.rule, Pool):
            return relax_pool(
                *inputs, node.rule.windows(inputs[0].lower.shape, **dict(node.params))
            )
        assert isinstance(node.rule, Nonlinear)
        constants = [self._network.graph.constants[i] for varies, i in node.operands if not varies]
        operands = jax.tree.map(lambda x: jnp.broadcast_to(x, node.shape), (*inputs, *constants))
        return node.rule.relax(*operands)

    def _add_nonlinear(self, value: int, node: Node) -> None:
        def undecided() -> Array | None:
            relaxation = self._relaxed(node)
            is_read = value in self._network.read_nonlinearly
            decided = relaxation.flat if is_read else relaxation.linear
            return None if decided is None else ~decided

        for source in node.sources:
            same_shape = self._network.shapes[source] == node.shape
            self._tighten(source, undecided if same_shape else lambda: None)
        relaxation = self._relaxed(node)
        size = relaxation.range.magnitude + relaxation.size
        self._record_interval(relaxation.range, size, relaxation)

    def _gains_nothing(self, value: int) -> bool:
        """Whether the value's limits are as good as this method's backward pass would make them."""
        network, over_a_box = self._network, self._region.ball is None
        if value in self._tightened or network.origin(value) in (0, *network.nonlinear):
            return True
        if self._settings.method == "ibp":
            # The box around a ball is much larger than the ball, so IBP too starts from the latter.
            return over_a_box or value not in network.before_nonlinearities
        return over_a_box and value in network.exact_over_a_box

    def _tighten(self, value: int, undecided: Callable[[], Array | None]) -> None:
        """Cut down a value's limits. In a wide layer, only the `undecided` neurons are tried."""
        if self._gains_nothing(value):
            return
        self._tightened.add(value)
        size, optimise = self._network.sizes[value], self._settings.method == "alpha-crown"
        if size <= min(NARROW, neurons_per_pass(self._network, sparse=False)):
            self._cut(value, self._extremes(value, optimise, jnp.arange(size)))
            return
        # CROWN decides many neurons at a small part of what optimising them would cost.
        for optimised in (False, True)[: 1 + optimise]:
            wanted = undecided()
            extremes = functools.partial(self._extremes, value, optimised)
            self._cut(value, self._in_passes(extremes, size, wanted))

    def _cut(self, value: int, extremes: Array) -> None:
        centre = self._backward.enclosures[value].centre
        down, up = extremes.reshape(2, *centre.shape)
        self._intervals[value] = self._intervals[value].meet(Interval(centre + down, centre - up))

    def _in_passes(
        self, extremes: Callable[[Array], Array], size: int, wanted: Array | None
    ) -> Array:
        """The extremes of the neurons wanted, a few at a time, and -inf for the others."""
        step = neurons_per_pass(self._network, self._settings.sparse)
        wanted = jnp.ones(size, bool) if wanted is None else wanted.ravel()
        if not self._settings.sparse:
            blocks = jnp.arange(size + -size % step).clip(max=size - 1).reshape(-1, step)
            found = jnp.hstack(lax.map(jax.checkpoint(extremes), blocks))[:, :size]
            return jnp.where(wanted[None], found, -jnp.inf)

        order, count = Support.of(jnp.pad(wanted, (0, -size % step)))

        def one_pass(i: Array, found: Array) -> Array:
            block = lax.dynamic_slice_in_dim(order, i * step, step)
            return found.at[:, block].set(extremes(block.clip(max=size - 1)), mode="drop")

        unknown = jnp.full((2, size), -jnp.inf, self._region.box.lower.dtype)
        return lax.fori_loop(0, -(-count // step), one_pass, unknown)

    def _extremes(self, value: int, optimise: bool, neurons: Array) -> Array:
        """Lower bounds on these neurons less their centres, and below them on the negatives."""
        centre = self._backward.enclosures[value].centre

        def one(neuron: Array, sign: Array) -> Array:
            row = jnp.where(jnp.arange(centre.size) == neuron, sign, 0).reshape(centre.shape)
            return self._least(value, Row(row, Support(neuron[None], jnp.array(1))), optimise)

        signs = jnp.repeat(jnp.array([1, -1], centre.dtype), len(neurons))
        return jax.vmap(one)(jnp.tile(neurons, 2), signs).reshape(2, len(neurons))

    def _least(self, value: int, row: Row, optimise: bool) -> Array:
        bound, start = functools.partial(self._backward.least, value, row), {}
        if optimise:
            start = self._backward.starts(value)
        return bound(best_alphas(bound, start) if jax.tree.leaves(start) else None)
