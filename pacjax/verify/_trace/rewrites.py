"""Plain forms for single operations, so that rules and idioms have fewer spellings to know.

A `where` that is a ReLU, a clip or a leaky ReLU becomes that, and a primitive such as `clamp`
becomes several simpler ones. A softmax that ends the model becomes its head. Each is equal to the
original in real arithmetic.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, primitives

from pacjax.verify._ops.piecewise_linear import leaky_relu_p
from pacjax.verify._ops.smooth import product_p
from pacjax.verify._ops.softmax import exponent_p, log_softmax_p, softmax_p
from pacjax.verify._trace.values import (
    Aval,
    Constant,
    Value,
    Varying,
    as_constant,
    is_float,
    number,
    size_of,
)

Operation = tuple[Primitive, Sequence[Value]]

_FIRST_IS_LARGER = {lax.gt_p: True, lax.ge_p: True, lax.lt_p: False, lax.le_p: False}
_COPIES = (lax.convert_element_type_p, lax.copy_p, primitives.stop_gradient_p)


def _same(a: Value, b: Value) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant) and a.fill is not None:
        return a.fill == b.fill
    return a is b


def _operands(value: Value, *made_by: Primitive) -> Sequence[Value]:
    """The value's operands if one of these primitives made it, and otherwise none."""
    return value.operands if isinstance(value, Varying) and value.primitive in made_by else ()


def _partner(value: Value, primitive: Primitive, x: Value) -> Constant | None:
    """The constant c, if the value is primitive(x, c) or primitive(c, x)."""
    operands = _operands(value, primitive)
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    return constants[0] if constants and any(operand is x for operand in operands) else None


def _selection(test: Value, other: Value, then: Value) -> Operation | None:
    """Recognise `then if larger > smaller else other`, where the two agree at a tie."""
    if not isinstance(test, Varying) or test.primitive not in _FIRST_IS_LARGER:
        return None
    larger, smaller = test.operands[:: 1 if _FIRST_IS_LARGER[test.primitive] else -1]
    for primitive, (a, b) in ((lax.max_p, (larger, smaller)), (lax.min_p, (smaller, larger))):
        if _same(then, a) and _same(other, b):
            return primitive, (then, other)
    rising = isinstance(smaller, Constant)
    x, edge = (larger, smaller) if rising else (smaller, larger)
    if not isinstance(edge, Constant) or edge.fill is None:
        return None
    above, below = (then, other) if rising else (other, then)
    if edge.fill == 0 and above is x and (slope := _partner(below, lax.mul_p, x)):
        return leaky_relu_p, (x, slope)
    # A clip: constant on one side of the edge, and on the other already cut off further out.
    for primitive, inner, level, rest, sign in (
        (lax.min_p, lax.max_p, above, below, 1),
        (lax.max_p, lax.min_p, below, above, -1),
    ):
        far = _partner(rest, inner, x)
        is_further = far and far.fill is not None and sign * (edge.fill - far.fill) > 0
        if is_further and _same(level, edge):
            return primitive, (rest, level)
    return None


def plain_form(primitive: Primitive, operands: Sequence[Value], aval: Aval) -> Operation | None:
    """The one operation that this primitive completes, if there is one."""
    if primitive is lax.select_n_p and len(operands) == 3:
        return _selection(operands[0], operands[1], operands[2])
    if primitive is lax.mul_p:
        for x, mask in (operands, operands[::-1]):
            for test in _operands(mask, lax.convert_element_type_p):
                if masked := _selection(test, as_constant(0, aval), x):
                    return masked
        if operands[0] is operands[1]:
            return lax.square_p, operands[:1]
        if all(isinstance(operand, Varying) for operand in operands):
            return product_p, operands
    return None


def _before_reshapes(value: Value) -> Value:
    """The value before any copies and changes of shape that keep its elements in order."""
    while isinstance(value, Varying) and is_float(value):
        order = value.params.get("broadcast_dimensions") or value.params.get("dimensions") or ()
        inner = _operands(value, *_COPIES, lax.reshape_p, lax.broadcast_in_dim_p, lax.squeeze_p)
        if not inner or size_of(inner[0]) != size_of(value) or list(order) != sorted(order):
            break
        value = inner[0]
    return value


def _exponents(total: Value) -> Value | None:
    """z, if `total` is the sum of all of exp(z)."""
    if size_of(total) != 1:
        return None
    for terms in _operands(_before_reshapes(total), lax.reduce_sum_p):
        for exponents in _operands(terms, lax.exp_p):
            return exponents
    return None


def _is_peak(s: Value, z: Value) -> bool:
    """Whether the one number s is the greatest of z."""
    s = _before_reshapes(s)
    if (pair := _operands(s, lax.max_p)) and any(number(v) == -math.inf for v in pair):
        s = _before_reshapes(pair[0] if isinstance(pair[0], Varying) else pair[1])
    inner = map(_before_reshapes, _operands(s, lax.reduce_max_p))
    return size_of(s) == 1 and any(one is _before_reshapes(z) for one in inner)


def with_head(output: Varying) -> Varying:
    """The same output, with a trailing softmax or log-softmax over all of it as one operation."""
    last, head, scores = _before_reshapes(output), None, None
    if quotient := _operands(last, lax.div_p):
        scores = _exponents(quotient[1])
        head = softmax_p if scores in _operands(quotient[0], lax.exp_p) else None
    elif difference := _operands(last, lax.sub_p):
        for total in _operands(_before_reshapes(difference[1]), lax.log_p):
            scores = _exponents(total)
            head = log_softmax_p if scores is difference[0] else None
    if head is None or scores is None:
        return output
    # Softmax ignores a number that is taken from every score. Any but their maximum stays in the
    # graph, since it may be undefined, or leave the exponentials out of range.
    pair = _operands(scores, lax.sub_p)
    is_shifted = bool(pair) and isinstance(pair[0], Varying) and _is_peak(pair[1], pair[0])
    params = {"new_sizes": output.aval.shape, "dimensions": None, "sharding": None}
    scores = Varying(output.aval, lax.reshape_p, [pair[0] if is_shifted else scores], params)
    scores = Varying(output.aval, exponent_p, [scores], {"shifted": is_shifted, "axis": None})
    return Varying(output.aval, head, [scores])


def _power(x: Array, y: int) -> Array:
    if y < 2:
        return x if y else jnp.ones_like(x)
    even = lax.square(_power(x, y // 2))
    return even * x if y % 2 else even


def factors(a: Array, b: Array, dimension_numbers: Any) -> list[Array]:
    """A `dot_general`'s operands, to broadcast to the result's axes and then the summed ones."""
    summed, batch = dimension_numbers

    def arrange(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        return x.transpose(*batch[side], *free, *summed[side])

    a, b = arrange(a, 0), arrange(b, 1)
    shared, end_a, end_b = len(batch[0]), a.ndim - len(summed[0]), b.ndim - len(summed[0])
    end = end_a + end_b - shared
    return [jnp.expand_dims(a, range(end_a, end)), jnp.expand_dims(b, range(shared, end_a))]


def _dot(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    """Each product by itself, then their sums."""
    a, b = factors(a, b, dimension_numbers)
    return (a * b).sum(axis=range(a.ndim - len(dimension_numbers[0][0]), a.ndim))


_ALWAYS: dict[Primitive, Callable[..., Array]] = {
    lax.clamp_p: lambda low, x, high: lax.min(lax.max(low, x), high),
    lax.erfc_p: lambda x, accuracy=None: 1 - lax.erf(x),
    lax.reduce_min_p: lambda x, **params: -lax.reduce_max_p.bind(-x, **params),
    lax.reduce_window_min_p: lambda x, **params: -lax.reduce_window_max_p.bind(-x, **params),
}
_IF_BOTH_VARY: dict[Primitive, Callable[..., Array]] = {
    lax.dot_general_p: _dot,
    lax.max_p: lambda a, b: jnp.stack(jnp.broadcast_arrays(a, b)).max(axis=0),
    lax.min_p: lambda a, b: jnp.stack(jnp.broadcast_arrays(a, b)).min(axis=0),
}


def decomposition(
    primitive: Primitive, varying: int, params: dict[str, Any]
) -> Callable[..., Array] | None:
    """A function of the operands to read in the primitive's place, given how many of them vary."""
    if primitive is lax.integer_pow_p and params["y"] >= 0:
        return functools.partial(_power, **params)
    function = _ALWAYS.get(primitive) or (_IF_BOTH_VARY.get(primitive) if varying == 2 else None)
    return functools.partial(function, **params) if function else None
