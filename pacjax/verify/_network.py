"""A graph made ready for propagation: all that is the same for every region, worked out once."""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax.verify._graph import Graph, Node
from pacjax.verify._rules import Affine

# With a nonlinear layer wider than this, one region is enough work to keep a CPU busy.
NARROW = 128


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


def _absolute(constant: Array) -> Array:
    return abs(constant) if jnp.issubdtype(constant.dtype, jnp.floating) else constant


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Network:
    """A graph without its softmax. Values are numbered as in `Graph`.

    Attributes:
        absolute: The absolute values of the graph's constants; indices are as they were.
        matrices: The weights of each value that is a dense layer's product.
    """

    graph: Graph
    absolute: tuple[Array, ...]
    matrices: dict[int, Array]

    @classmethod
    def of(cls, graph: Graph) -> "Network":
        graph = graph.scores
        matrices = {i: _matrix(graph, node) for i, node in enumerate(graph.nodes, start=1)}
        found = {value: matrix for value, matrix in matrices.items() if matrix is not None}
        return cls(graph, tuple(map(_absolute, graph.constants)), found)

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

    def is_pointwise(self, value: int) -> bool:
        """Whether each element is an affine function of one element of one earlier value."""
        if value == 0:
            return False
        rule = self.node(value).rule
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

    @cached_property
    def read_nonlinearly(self) -> set[int]:
        """The values whose own limits shape a later relaxation."""
        return {self.origin(s) for value in self.nonlinear for s in self.node(value).sources}

    @cached_property
    def is_wide(self) -> bool:
        return any(self.sizes[value] > NARROW for value in self.nonlinear)
