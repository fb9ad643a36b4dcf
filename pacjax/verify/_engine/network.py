"""A graph made ready for propagation: all that is the same for every region, worked out once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._precision import platform
from pacjax.verify._graph import Graph, Node
from pacjax.verify._ops import SLOW_TO_COMPILE
from pacjax.verify._ops.rule import Affine, Head, Interval, Nonlinear

Method = Literal["ibp", "crown-ibp", "crown", "alpha-crown"]

_MOST_STEPS = 150


class Settings(NamedTuple):
    """How to propagate.

    Attributes:
        packed: Skip the neurons whose bounds cannot matter. That has no derivative.
        alone: There is one region at a time, so the pass may branch. With `packed`, it skips the
            weights of inactive neurons too. Without, it skips neurons in a way that has one.
    """

    method: Method
    packed: bool = False
    alone: bool = False

    @property
    def tightens(self) -> bool:
        """Whether the neurons' own bounds are back-substituted."""
        return self.method in ("crown", "alpha-crown")


def _matrix(graph: Graph, node: Node) -> Array | None:
    """A dense layer's weights, a row per result, if the node is one that is applied to a vector."""
    if node.primitive is not lax.dot_general_p:
        return None
    side = int(node.operands[0].varies)
    summed, batch = dict(node.params)["dimension_numbers"]
    weights = graph.constants[node.operands[side].position]
    if weights.ndim != 2 or batch[side] or len(summed[side]) != 1:
        return None
    weights = weights.T if summed[side][0] == 0 else weights
    return weights if weights.shape[1] == math.prod(graph.shapes[node.sources[0]]) else None


def _is_float(constant: Array) -> bool:
    return jnp.issubdtype(constant.dtype, jnp.floating)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Network:
    """A graph without its `head`, the softmax. Values are numbered as in `Graph`.

    Attributes:
        absolute: The absolute values of the graph's constants; indices are as they were.
        matrices: The weights of each value that is a dense layer's product.
    """

    graph: Graph
    absolute: tuple[Array, ...]
    matrices: dict[int, Array]
    head: Head | None = field(metadata={"static": True})

    @classmethod
    def of(cls, graph: Graph) -> "Network":
        last, graph = graph.nodes[-1].rule if graph.nodes else None, graph.scores
        matrices = {i: _matrix(graph, node) for i, node in enumerate(graph.nodes, start=1)}
        found = {value: matrix for value, matrix in matrices.items() if matrix is not None}
        absolute = tuple(abs(c) if _is_float(c) else c for c in graph.constants)
        return cls(graph, absolute, found, last if isinstance(last, Head) else None)

    def with_constants(self, constants: tuple[Array, ...]) -> "Network":
        return replace(Network.of(replace(self.graph, constants=constants)), head=self.head)

    @property
    def output(self) -> int:
        return len(self.graph.nodes)

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return self.graph.shapes

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def node(self, value: int) -> Node:
        return self.graph.nodes[value - 1]

    def is_affine(self, value: int) -> bool:
        return value > 0 and isinstance(self.node(value).rule, Affine)

    def operands(self, value: int, intervals: Mapping[int, Interval]) -> list[Interval | Array]:
        """What a nonlinear rule takes: its sources' intervals, and then its constants."""
        node = self.node(value)
        constants = [self.graph.constants[i] for varies, i in node.operands if not varies]
        return [*(intervals[source] for source in node.sources), *constants]

    def apply(self, value: int, *sources: Array) -> Array:
        node = self.node(value)
        return node.call(node.rule.apply, sources, self.graph.constants)

    def apply_absolute(self, value: int, sources: Sequence[Array], *, offsets: bool) -> Array:
        """For an affine value W x + b, |W| x, and with `offsets` |W| x + |b|."""
        node, rule = self.node(value), self.node(value).rule
        assert isinstance(rule, Affine)
        constants = {i: self.absolute[i] for varies, i in node.operands if not varies}
        if not (rule.scales or offsets):
            constants = {i: jnp.zeros_like(c) if _is_float(c) else c for i, c in constants.items()}
        return abs(node.call(rule.unsigned or rule.apply, sources, constants))

    def apply_doubts(self, value: int, sources: Sequence[Array]) -> Array:
        """How far its constants' errors can move an affine value, given the sources' sizes."""
        node, constants = self.node(value), self.graph.constants
        errors = {i: constants[i] for varies, i in node.operands if not varies}
        errors = {i: jnp.zeros_like(c) if _is_float(c) else c for i, c in errors.items()}
        errors |= {i: constants[error] for i, error in node.doubts}
        assert isinstance(node.rule, Affine)
        if node.primitive is lax.div_p:
            ((i, error),) = errors.items()
            errors = {i: (abs(constants[i]) - error).clip(min=0) ** 2 / error}
        sources = sources if node.rule.scales else [*map(jnp.zeros_like, sources)]
        return abs(node.call(node.rule.unsigned or node.rule.apply, sources, errors))

    def is_pointwise(self, value: int) -> bool:
        """Whether each element is an affine function of one element of one earlier value."""
        rule = self.node(value).rule if value else None
        return isinstance(rule, Affine) and rule.pointwise and len(self.node(value).sources) == 1

    def is_aligned(self, value: int, source: int) -> bool:
        """Whether each element of an affine value reads only the source's of its own flat index."""
        node = self.node(value)
        params = dict(node.params)
        order = list(params.get("broadcast_dimensions") or params.get("dimensions") or ())
        return (
            isinstance(node.rule, Affine)
            and node.rule.pointwise
            and node.primitive not in (lax.rev_p, lax.transpose_p)
            and order == sorted(order)
            and self.sizes[value] == self.sizes[source]
        )

    def origin(self, value: int) -> int:
        """The value that this one only rescales, shifts or rearranges."""
        while self.is_pointwise(value):
            (value,) = self.node(value).sources
        return value

    def ancestors(self, value: int) -> set[int]:
        """The value, and all that it depends on."""
        found = {value}
        for later in range(value, 0, -1):
            if later in found:
                found.update(self.node(later).sources)
        return found

    def follows_images(self, value: int) -> bool:
        """Whether a pass from the value goes through a convolution."""
        met = self.ancestors(value) - {0}
        return any(self.node(v).primitive is lax.conv_general_dilated_p for v in met)

    @cached_property
    def before_nonlinearities(self) -> set[int]:
        """The values that are affine functions of the input."""
        found = {0}
        for value, node in enumerate(self.graph.nodes, start=1):
            if self.is_affine(value) and found.issuperset(node.sources):
                found.add(value)
        return found

    @cached_property
    def exact_over_a_box(self) -> set[int]:
        """Those of them that read no element of the input twice, so that IBP is exact."""
        independent, exact = {0}, {0}
        for value in sorted(self.before_nonlinearities - {0}):
            source, *others = self.node(value).sources
            pointwise = self.is_pointwise(value)
            if not others and (source in independent or (source in exact and pointwise)):
                exact.add(value)
                if source in independent and pointwise and self.sizes[value] == self.sizes[source]:
                    independent.add(value)
        return exact

    @cached_property
    def nonlinear(self) -> list[int]:
        return [value for value in range(1, self.output + 1) if not self.is_affine(value)]

    def rule(self, value: int) -> Nonlinear:
        rule = self.node(value).rule
        assert isinstance(rule, Nonlinear)
        return rule

    def has_own_range(self, value: int) -> bool:
        """Whether a nonlinearity's range bounds the value as well as its lines would."""
        origin = self.origin(value)
        return origin in self.nonlinear and not self.rule(origin).joint

    @cached_property
    def partial(self) -> set[int]:
        """The values that are undefined at some inputs, as a quotient is, and all that follow."""
        found = {v for v in self.nonlinear if self.rule(v).partial(**self.node(v).static)}
        for value, node in enumerate(self.graph.nodes, start=1):
            if not found.isdisjoint(node.sources):
                found.add(value)
        return found

    @cached_property
    def read_nonlinearly(self) -> set[int]:
        """The values whose own bounds shape a later relaxation."""
        return {self.origin(s) for value in self.nonlinear for s in self.node(value).sources}

    def has_tight_interval(self, value: int) -> bool:
        """Whether back-substitution cannot improve on a value's interval, over any region."""
        return not self.sizes[value] or self.origin(value) == 0 or self.has_own_range(value)

    @cached_property
    def first_readers(self) -> dict[int, int]:
        """Each value that a nonlinearity reads closely, in order, with the first that does."""
        pairs = ((s, reader) for reader in self.nonlinear[::-1] for s in self.read_closely(reader))
        return dict(sorted(dict(pairs).items()))

    @cached_property
    def tightened_over_a_box(self) -> tuple[int, ...]:
        """Those of them that CROWN can bound better than IBP."""
        loose = (value for value in self.first_readers if not self.has_tight_interval(value))
        return tuple(value for value in loose if value not in self.exact_over_a_box)

    @cached_property
    def is_deep(self) -> bool:
        """Whether a backward pass for each value that needs one would take too long to compile.

        With short relaxations, as those of ReLU and the sigmoids are, it is always worth the wait:
        such a pass can skip inactive neurons, keep to a patch, and have its slopes tuned.
        """
        if SLOW_TO_COMPILE.isdisjoint(node.primitive for node in self.graph.nodes):
            return False
        passes = (value for value in self.first_readers if not self.has_own_range(value))
        return sum(len(self.ancestors(value)) for value in passes) > _MOST_STEPS

    def read_closely(self, value: int) -> list[int]:
        """The sources of a nonlinear value whose bounds are worth tightening."""
        return self.node(value).sources[self.rule(value).loose :]

    @property
    def is_wide(self) -> bool:
        return self.graph.is_wide

    def rows_per_pass(self, method: Method) -> int:
        """How many rows fit the budget: a CPU's cache, or a part of an accelerator's memory."""
        budget = 2**18 if platform() == "cpu" else 2**26
        # Alpha-CROWN keeps alphas, their gradients and Adam's moments for every layer.
        held = sum(self.sizes[v] for v in self.nonlinear) if method == "alpha-crown" else 0
        return max(1, budget // max(held, *self.sizes, 1))
