"""Single elements of a graph's operations, as linear forms with rational weights."""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.verify._graph import Graph, Node
from pacjax.verify._ops.piecewise_linear import leaky_relu_p
from pacjax.verify._ops.pooling import WINDOWS
from pacjax.verify._ops.rule import Affine
from pacjax.verify._ops.steps import where_p

# The number of a value, and a flat index into it. `ONE` stands for the number 1.
Element = tuple[int, int]
ONE: Element = (-1, 0)
# A weighted sum of elements. No weight is 0.
Form = dict[Element, Fraction]

# Each weight of these is one of their constants, with no arithmetic done on it.
_PRODUCTS = (lax.mul_p, lax.dot_general_p, lax.conv_general_dilated_p)


class OutOfReachError(Exception):
    """A number has no exact value here, or a proof has taken too much work."""


def form(*terms: tuple[Element, Any]) -> Form:
    """Of distinct elements, with weights that are floats or fractions."""
    if not all(math.isfinite(weight) for _, weight in terms):
        raise OutOfReachError
    return {element: Fraction(weight) for element, weight in terms if weight}


class Pieces(NamedTuple):
    """A function that is pieces[i] where keys[i], an element or a number, is the greatest key.

    It is the greatest of its pieces if `convex` is True, and the least if that is False. A piece is
    a multiple of an element, or of `ONE`.
    """

    keys: list[Element | float]
    pieces: list[tuple[Element, float]]
    convex: bool | None


@functools.partial(jax.jit, static_argnums=(0, 1))
def _row(node: Node, shapes: tuple, constants: dict, index: Array) -> tuple[tuple, Array]:
    """Row `index` of W for each source, and of b. All other terms of their sums are 0."""
    zeros = [jnp.zeros(shape) for shape in shapes]
    offsets, transpose = jax.vjp(lambda *x: node.call(node.rule.apply, x, constants), *zeros)
    chosen = (jnp.arange(offsets.size) == index).reshape(offsets.shape)
    return transpose(chosen.astype(offsets.dtype)), offsets.ravel()[index]


class Operations:
    """A float64 graph, read on demand. Use it in float64."""

    def __init__(self, graph: Graph) -> None:
        self.nodes, self._shapes, self._graph = graph.nodes, graph.shapes, graph
        self.are_rounded = bool(graph.format.unit)
        self.affine = functools.cache(self._affine)
        self._weights = functools.cache(self._on_the_cpu)
        self._windows = functools.cache(self._table)

    def node(self, element: Element) -> Node:
        return self.nodes[element[0] - 1]

    def rounds(self, element: Element) -> bool:
        """Whether an affine element may differ from its form."""
        node = self.node(element)
        assert isinstance(node.rule, Affine)
        if self.are_rounded and (node.rule.run_error or node.doubts):
            raise OutOfReachError
        return self.are_rounded and self._graph.roundings(node) > 0

    def operands(self, element: Element) -> tuple[list[Element], list[float]]:
        """What an element of an elementwise operation reads: elements, and constants."""
        node = self.node(element)
        place = np.unravel_index(element[1], node.shape)

        def index(shape: tuple[int, ...]) -> int:
            own = zip(place[len(place) - len(shape) :], shape, strict=True)
            return int(np.ravel_multi_index([i % length for i, length in own], shape))

        constants = (
            np.asarray(self._graph.constants[i]) for varies, i in node.operands if not varies
        )
        sources = [(source, index(self._shapes[source])) for source in node.sources]
        return sources, [float(c.flat[index(c.shape)]) for c in constants]

    def _on_the_cpu(self, node: Node) -> dict[int, Array]:
        """An accelerator may convolve by a transform, and XLA takes subnormal numbers for 0."""
        found = {
            i: np.asarray(self._graph.constants[i]) for varies, i in node.operands if not varies
        }
        if any(((c != 0) & (abs(c) < np.finfo(float).tiny)).any() for c in found.values()):
            raise OutOfReachError
        return jax.device_put(found, jax.local_devices(backend="cpu")[0])

    def _affine(self, element: Element) -> Form:
        """An element of an affine value, in terms of its sources."""
        node = self.node(element)
        assert isinstance(node.rule, Affine)
        if node.primitive is lax.div_p:
            (x,), (divisor,) = self.operands(element)
            if not (divisor and math.isfinite(divisor)):
                raise OutOfReachError
            return {x: 1 / Fraction(divisor)}
        shapes = tuple(self._shapes[source] for source in node.sources)
        rows, offset = jax.device_get(_row(node, shapes, self._weights(node), element[1]))
        # Any other operation is trusted only to count its operands' elements.
        if node.primitive not in _PRODUCTS and (
            node.rule.scales or any((row != row.round()).any() for row in rows)
        ):
            raise OutOfReachError
        found = form((ONE, float(offset)))
        for source, row in zip(node.sources, rows, strict=True):
            indices = np.flatnonzero(row)
            terms = zip(indices.tolist(), row.ravel()[indices].tolist(), strict=True)
            add(found, form(*(((source, i), weight) for i, weight in terms)), 1)
        return found

    def _table(self, node: Node) -> np.ndarray:
        windows = WINDOWS[node.primitive](self._shapes[node.sources[0]], **dict(node.params))
        return windows.reshape(-1, windows.shape[-1])

    def pieces(self, element: Element) -> Pieces | None:
        """None unless its operation is piecewise linear."""
        node = self.node(element)
        if self.are_rounded and node.doubts:
            return None
        if node.primitive in WINDOWS:
            read = [
                (node.sources[0], i) for i in self._windows(node)[element[1]].tolist() if i >= 0
            ]
            return Pieces([*read], [(x, 1) for x in read], convex=True)
        if node.primitive in (lax.max_p, lax.min_p):
            (x,), (kink,) = self.operands(element)
            pieces, convex = [(ONE, kink), (x, 1)], node.primitive is lax.max_p
            return Pieces([kink, x] if convex else [x, kink], pieces, convex)
        if node.primitive in (lax.abs_p, leaky_relu_p):
            (x,), constants = self.operands(element)
            (slope,) = constants or [-1]
            if self.are_rounded and constants:
                return None
            return Pieces([0.0, x], [(x, slope), (x, 1)], convex=slope <= 1)
        if node.primitive is where_p:
            (then, other, test, _), _ = self.operands(element)
            return Pieces([0.5, test], [(other, 1), (then, 1)], convex=None)
        return None


def add(total: Form, part: Form, weight: Fraction | int) -> Form:
    """Add a multiple of `part` to `total`, in place."""
    for element, own in part.items():
        if new := total.pop(element, 0) + weight * own:
            total[element] = new
    return total
