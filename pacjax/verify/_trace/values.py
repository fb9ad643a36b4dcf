"""What stands for a jaxpr's variables while it is read, and views of them that ignore layout.

Libraries spell one formula with different reshapes, transposes and broadcasts between its steps. A
`View` looks through them all, and keeps track of which element is which, so that an idiom can check
that a mean, say, is taken over exactly the elements that it is then subtracted from.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive, primitives

from pacjax._arguments import is_traced
from pacjax.verify._ops.pooling import axis_windows

COPIES = (
    lax.convert_element_type_p,
    lax.copy_p,
    lax.stage_p,
    primitives.name_p,
    primitives.sharding_constraint_p,
    primitives.stop_gradient_p,
)
LAYOUTS = (lax.broadcast_in_dim_p, lax.reshape_p, lax.squeeze_p, lax.transpose_p)

Aval = ShapedArray | ShapeDtypeStruct


@dataclass(eq=False)
class Constant:
    """A value that does not depend on the input, and the number that fills it, if one is known.

    If the model computes it, it is `made_by` a primitive, operands and parameters, as that result.
    """

    value: Array  # or NumPy's
    fill: float | None = None
    made_by: "tuple[Primitive, Sequence[Constant], dict[str, Any], int | None] | None" = None


@dataclass(eq=False)
class Varying:
    """A value that depends on the input. The input itself has no primitive.

    If it ends a decomposition, `whole` is the primitive, operands and parameters that it stands
    for.
    """

    aval: Aval
    primitive: Primitive | None = None
    operands: Sequence["Constant | Varying"] = ()
    params: dict[str, Any] = field(default_factory=dict)
    result: int | None = None
    whole: "tuple[Primitive, Sequence[Value], dict[str, Any]] | None" = None

    @property
    def written(self) -> "tuple[Primitive | None, Sequence[Value], dict[str, Any]]":
        """The operation as the model has it."""
        return self.whole or (self.primitive, self.operands, self.params)


Value = Constant | Varying


def as_constant(value: Any, aval: Any) -> Constant:
    if is_traced(value) or isinstance(value, Array):
        return Constant(value)
    # The model computes with the value rounded to its traced type, so that is what is verified.
    value = np.asarray(value, aval.dtype)
    return Constant(value, value.item() if value.ndim == 0 else None)


def shape_of(value: Value) -> tuple[int, ...]:
    return value.aval.shape if isinstance(value, Varying) else np.shape(value.value)


def size_of(value: Value) -> int:
    return math.prod(shape_of(value))


def dtype_of(value: Value) -> np.dtype:
    return value.aval.dtype if isinstance(value, Varying) else value.value.dtype


def is_float(value: Value) -> bool:
    return dtype_of(value) in (np.float32, np.float64)


def number(value: Value) -> float | None:
    """The one number that fills a constant, if that is known while tracing."""
    if isinstance(value, Varying) or value.fill is not None:
        return getattr(value, "fill", None)
    if is_traced(value.value) or not value.value.size:
        return None
    entries = np.asarray(value.value)
    return entries.item(0) if (entries == entries.item(0)).all() else None


def _places(value: Value) -> np.ndarray:
    return np.arange(size_of(value)).reshape(shape_of(value))


def _source(value: Varying) -> tuple[Value, np.ndarray] | None:
    """If a value only moves another's elements about: that one, and the flat index of each."""
    primitive, params = value.primitive, value.params
    if primitive is lax.select_n_p and number(value.operands[0]) in range(len(value.operands) - 1):
        source = value.operands[1 + int(number(value.operands[0]) or 0)]
        return (source, _places(source)) if isinstance(source, Varying) else None
    if primitive is lax.select_n_p and isinstance(test := value.operands[0], Varying):
        # where(isnan(x), ..., x) is x wherever x is defined. PyTorch puts that after a softmax.
        source = value.operands[1]
        if test.primitive is lax.ne_p and all(one is source for one in test.operands):
            return source, _places(source)
    if primitive not in (*COPIES, *LAYOUTS) or not is_float(source := value.operands[0]):
        return None
    index = _places(source)
    if primitive is lax.broadcast_in_dim_p:
        added = set(range(value.aval.ndim)) - set(params["broadcast_dimensions"])
        index = index.transpose(np.argsort(params["broadcast_dimensions"]))
        return source, np.broadcast_to(np.expand_dims(index, tuple(added)), value.aval.shape)
    if primitive is lax.transpose_p:
        index = index.transpose(params["permutation"])
    elif primitive is lax.reshape_p and params["dimensions"] is not None:
        index = index.transpose(params["dimensions"])
    return source, index


class View(NamedTuple):
    """The array base.ravel()[index]."""

    base: Value
    index: np.ndarray  # type: ignore[assignment]

    @classmethod
    def of(cls, value: Value, index: np.ndarray | None = None) -> "View":
        """Those elements of a value, or all, in the earliest value that has them."""
        index = _places(value) if index is None else index
        while isinstance(value, Varying) and is_float(value) and (found := _source(value)):
            value, index = found[0], np.asarray(found[1].ravel()[index])
        return cls(value, index)

    @property
    def number(self) -> float | None:
        return number(self.base)

    def is_same(self, other: "View") -> bool:
        return self.base is other.base and np.array_equal(self.index, other.index)

    def operands(self, *made_by: Primitive) -> list["View"]:
        """What each element was computed from, if one of these elementwise primitives made it."""
        base = self.base
        if isinstance(base, Constant) or not (is_float(base) or dtype_of(base) == np.bool_):
            return []
        primitive, operands, _ = base.written
        if primitive not in made_by:
            primitive, operands = base.primitive, base.operands
        if primitive not in made_by:
            return []
        spread = (np.broadcast_to(_places(one), base.aval.shape).ravel() for one in operands)
        return [
            View.of(one, np.asarray(places[self.index]))
            for one, places in zip(operands, spread, strict=True)
        ]

    def inside(self, *made_by: Primitive) -> "View | None":
        """x, if this is f(g(...(x))) for these primitives of one operand."""
        found = self
        for primitive in made_by:
            if not (operands := found.operands(primitive)):
                return None
            (found,) = operands
        return found

    def with_number(self, primitive: Primitive) -> "tuple[View, float] | None":
        """x and c, if this is primitive(x, c), or primitive(c, x) where the order has no effect."""
        operands = self.operands(primitive)
        is_ordered = primitive in (lax.sub_p, lax.div_p, lax.pow_p)
        for x, constant in both_orders(operands)[: 1 if is_ordered else 2]:
            if constant.number is not None:
                return x, constant.number
        return None

    def without(self, primitive: Primitive, constant: float) -> "View | None":
        """x, if this is primitive(x, constant)."""
        found = self.with_number(primitive)
        return found[0] if found and found[1] == constant else None


def both_orders(operands: list[View]) -> list[list[View]]:
    """For matching a sum or a product: its two operands either way round, or nothing."""
    return [operands, operands[::-1]] if operands else []


def take(x: Array, index: np.ndarray) -> Array:
    """x.ravel()[index], without a gather if the elements keep their order."""
    if np.array_equal(index.ravel(), np.arange(x.size)):
        return x.reshape(index.shape)
    if x.size == 1:
        return jnp.broadcast_to(x.reshape(()), index.shape)
    return x.ravel()[index]


class Reduction(NamedTuple):
    """An array whose element i is `scale` times the reduction of row which[i] of `rows`."""

    rows: View
    which: np.ndarray
    scale: Fraction

    @classmethod
    def of(cls, view: View, primitive: Primitive = lax.reduce_sum_p) -> "Reduction | None":
        scale = Fraction(1)
        for by, power in ((lax.div_p, -1), (lax.mul_p, 1)):
            if (found := view.with_number(by)) and 0 < found[1] < math.inf:
                view, scale = found[0], scale * Fraction(found[1]) ** power
        base = view.base
        if isinstance(base, Constant) or base.primitive is not primitive or not is_float(base):
            return None
        (terms,) = base.operands
        if 0 in shape_of(terms):
            return None
        table = axis_windows(shape_of(terms), **base.params)
        return cls(View.of(terms, table.reshape(-1, table.shape[-1])), view.index, scale)

    def places(self, x: View) -> np.ndarray | None:
        """Where each element of x is in the flat rows, if each is in the row reduced for it."""
        base, table = self.rows
        if x.base is not base or np.unique(table).size < table.size:
            return None
        places = np.full(size_of(base), -1)
        places[table.ravel()] = np.arange(table.size)
        found = np.asarray(places[x.index])
        return found if np.array_equal(found // table.shape[1], self.which) else None


class Rewrite(NamedTuple):
    """A value is this function of some earlier values, or of views of them."""

    function: Callable[..., Array]
    operands: Sequence[Value | View]
