"""Groups of primitives that together are one operation: the spellings of ReLU, and softmax."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Primitive, primitives

from pacjax.verify._rules import leaky_relu_p, log_softmax_p, product_p, softmax_p
from pacjax.verify._values import Constant, Value, Varying, as_constant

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


def _choice(larger: Value, smaller: Value, then: Value, other: Value) -> Operation | None:
    """Recognise `then if larger > smaller else other`, where the two agree at a tie."""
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
        if (
            far
            and far.fill is not None
            and _same(level, edge)
            and sign * (edge.fill - far.fill) > 0
        ):
            return primitive, (rest, level)
    return None


def _selection(test: Value, if_false: Value, if_true: Value) -> Operation | None:
    if not isinstance(test, Varying) or test.primitive not in _FIRST_IS_LARGER:
        return None
    larger, smaller = test.operands[:: 1 if _FIRST_IS_LARGER[test.primitive] else -1]
    return _choice(larger, smaller, if_true, if_false)


def rewritten(primitive: Primitive, operands: Sequence[Value], aval: Any) -> Operation | None:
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


def _size(value: Value) -> int:
    return math.prod(value.aval.shape if isinstance(value, Varying) else np.shape(value.value))


def _unwrapped(value: Value) -> Value:
    """The value before any copies and changes of shape that keep its elements in order."""
    while isinstance(value, Varying) and value.aval.dtype in (np.float32, np.float64):
        order = value.params.get("broadcast_dimensions") or value.params.get("dimensions") or ()
        inner = _operands(value, *_COPIES, lax.reshape_p, lax.broadcast_in_dim_p, lax.squeeze_p)
        if not inner or _size(inner[0]) != _size(value) or list(order) != sorted(order):
            break
        value = inner[0]
    return value


def _exponents(total: Value) -> Value | None:
    """z, if `total` is the sum of all of exp(z)."""
    for terms in _operands(_unwrapped(total), lax.reduce_sum_p) if _size(total) == 1 else ():
        for exponents in _operands(terms, lax.exp_p):
            return exponents
    return None


def _unshifted(scores: Value) -> Value:
    """Softmax ignores a number that is taken from every score, as their maximum usually is."""
    operands = _operands(scores, lax.sub_p)
    if operands and isinstance(operands[0], Varying) and _size(operands[1]) == 1:
        return operands[0]
    return scores


def with_head(output: Varying) -> Varying:
    """The same output, with a trailing softmax or log-softmax over all of it as one operation."""
    last, head, scores = _unwrapped(output), None, None
    if quotient := _operands(last, lax.div_p):
        scores = _exponents(quotient[1])
        head = softmax_p if scores in _operands(quotient[0], lax.exp_p) else None
    elif difference := _operands(last, lax.sub_p):
        for total in _operands(_unwrapped(difference[1]), lax.log_p):
            scores = _exponents(total)
            head = log_softmax_p if scores is difference[0] else None
    if head is None or scores is None:
        return output
    params = {"new_sizes": output.aval.shape, "dimensions": None, "sharding": None}
    return Varying(
        output.aval, head, [Varying(output.aval, lax.reshape_p, [_unshifted(scores)], params)]
    )
