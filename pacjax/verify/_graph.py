"""A model as a flat list of operations, with its weights as the leaves of a pytree."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.typing import ArrayLike

from pacjax._arguments import as_float, float_type, is_traced
from pacjax.verify._ops import RULES
from pacjax.verify._ops.rule import Affine, Format, Head, Nonlinear, Rule

if TYPE_CHECKING:
    from jax.extend.core import ClosedJaxpr

# With a nonlinear layer wider than this, one region is enough work to keep a CPU busy.
NARROW = 128

# What a graph's bounds and a record's claim hold for, and how a user asks for that.
Precision = Literal["float32", "float64", "real"]
Arithmetic = Literal["own", "real", "float32", "float64"]


class Operand(NamedTuple):
    """An earlier node if it `varies` with the input, and otherwise one of the constants."""

    varies: bool
    position: int


@dataclass(frozen=True)
class Node:
    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    operands: tuple[Operand, ...]
    shape: tuple[int, ...]
    result: int | None  # which result, if the primitive has several
    # For each constant operand that a run may have otherwise, its position and that of its error.
    doubts: tuple[tuple[int, int], ...] = ()

    @property
    def rule(self) -> Rule:
        return RULES[self.primitive]

    @property
    def sources(self) -> list[int]:
        return [operand.position for operand in self.operands if operand.varies]

    @property
    def static(self) -> dict[str, Any]:
        """The parameters that a nonlinear rule asks for."""
        names = self.rule.static if isinstance(self.rule, Nonlinear) else ()
        return {name: value for name, value in self.params if name in names}

    @property
    def options(self) -> dict[str, Any]:
        """Those that its relaxation takes."""
        return self.static if getattr(self.rule, "elementwise", False) else dict(self.params)

    def call(self, function: Callable, varying: Sequence, constants: Sequence | Mapping) -> Any:
        """Run a function of the rule on one value per source, and the graph's constants."""
        values = iter(varying)
        operands = [next(values) if varies else constants[i] for varies, i in self.operands]
        output = function(*operands, **dict(self.params))
        return output if self.result is None else output[self.result]


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["constants"],
    meta_fields=["nodes", "input_shape", "arithmetic"],
)
@dataclass(frozen=True)
class Graph:
    """A traced model, made by `trace`. It is a model itself, and a pytree of its constants.

    Value 0 is the input, value i + 1 is the result of `nodes[i]`, and the last is the output.
    `origin` is the jaxpr that it was read from, by which a certificate names the model. A copy,
    whose constants may be others, has none. Bounds on it hold for a run in its `arithmetic`; with
    None, they ignore all rounding, the verifier's own included.
    """

    constants: tuple[Array, ...]
    nodes: tuple[Node, ...]
    input_shape: tuple[int, ...]
    arithmetic: Precision | None = "float32"
    origin: "ClosedJaxpr | None" = field(default=None, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple:
        return Graph, (self.constants, self.nodes, self.input_shape, self.arithmetic)

    def covering(self, arithmetic: Precision | None) -> "Graph":
        """The same network, whose bounds are for another arithmetic."""
        found = replace(self, arithmetic=arithmetic)
        object.__setattr__(found, "origin", self.origin)
        return found

    @property
    def format(self) -> Format:
        return Format.of(self.arithmetic or "real")

    def terms(self, node: Node) -> int:
        """The length of each of a node's sums; 0 if it makes none."""
        if not (isinstance(node.rule, Affine) and node.rule.terms):
            return 0
        shapes = (
            self.shapes[i] if varies else np.shape(self.constants[i]) for varies, i in node.operands
        )
        return node.rule.terms(*shapes, **dict(node.params))

    def roundings(self, node: Node) -> int:
        """The most that a run of an affine node makes on the way from a term to a result."""
        assert isinstance(node.rule, Affine)
        return self.terms(node) + node.rule.roundings

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.input_shape, *(node.shape for node in self.nodes)]

    @property
    def head(self) -> Primitive | None:
        """The softmax or log-softmax that the model ends with, if it does."""
        last = self.nodes[-1] if self.nodes else None
        return last.primitive if last and isinstance(last.rule, Head) else None

    @property
    def scores(self) -> "Graph":
        """The model without that last step."""
        return replace(self, nodes=self.nodes[:-1]) if self.head else self

    @property
    def is_affine(self) -> bool:
        return all(isinstance(node.rule, Affine) for node in self.nodes)

    @property
    def is_partial(self) -> bool:
        """Whether it is undefined anywhere."""
        return any(isinstance(n.rule, Nonlinear) and n.rule.partial(**n.static) for n in self.nodes)

    @property
    def is_continuous(self) -> bool:
        """Whether it has no jump and no edge to its domain, so that bounds close on every point."""
        jumps = any(isinstance(node.rule, Nonlinear) and node.rule.jumps for node in self.nodes)
        return not (jumps or self.is_partial)

    @property
    def neurons(self) -> set[int]:
        """The values that a nonlinearity reads."""
        nonlinear = (node for node in self.nodes if not isinstance(node.rule, Affine | Head))
        return {source for node in nonlinear for source in node.sources}

    @functools.cached_property
    def is_wide(self) -> bool:
        nonlinear = (node for node in self.nodes if not isinstance(node.rule, Affine | Head))
        return any(math.prod(node.shape) > NARROW for node in nonlinear)

    def astype(self, dtype: np.dtype) -> "Graph":
        """The same network, to be computed in another precision."""

        def convert(constant: Any) -> Any:
            if constant.dtype == dtype or not jnp.issubdtype(constant.dtype, jnp.floating):
                return constant
            # NumPy keeps subnormal weights, which XLA would flush to 0.
            return constant.astype(dtype) if is_traced(constant) else np.asarray(constant, dtype)

        return replace(self, constants=tuple(map(convert, self.constants)))

    def __call__(self, x: ArrayLike) -> Array:
        values = [as_float(x, float_type(x, *self.constants))]
        constants = self.astype(values[0].dtype).constants
        for node in self.nodes:
            varying = [values[source] for source in node.sources]
            values.append(node.call(node.rule.apply, varying, constants))
        return values[-1]
