"""Activations as whole functions, and powers, quotients and conditions in the verifier's own rules.

Each takes a view of a value, and returns a `Rewrite` that is equal to it in real arithmetic, or
None.
"""

import functools
import math
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from pacjax._arguments import is_traced
from pacjax.verify._ops.convex import power_p, reciprocal_p, softplus_p
from pacjax.verify._ops.curves import elu_p, hard_swish_p, mish_p
from pacjax.verify._ops.smooth import product_p
from pacjax.verify._ops.softmax import limited_p
from pacjax.verify._ops.steps import above_p, where_p
from pacjax.verify._trace.values import (
    COPIES,
    LAYOUTS,
    Constant,
    Rewrite,
    Value,
    Varying,
    View,
    both_orders,
    dtype_of,
    is_float,
    number,
)


def _scaled_expm1(view: View) -> tuple[View, float] | None:
    """x and alpha, if this is alpha (exp(x) - 1) with alpha > 0."""
    view, alpha = view.with_number(lax.mul_p) or (view, 1.0)
    exponential = view.without(lax.sub_p, 1)
    x = exponential.inside(lax.exp_p) if exponential else view.inside(lax.expm1_p)
    return (x, float(alpha)) if x and 0 < alpha < math.inf else None


def _is(x: View, other: View | None) -> bool:
    return other is not None and x.is_same(other)


def elu(view: View) -> Rewrite | None:
    """Also SELU, which is a multiple of it, and CELU, which is alpha ELU(x / alpha)."""
    if len(cases := view.operands(lax.select_n_p)) == 3:
        for primitives, (below, x) in (
            ((lax.gt_p, lax.ge_p), cases[1:]),
            ((lax.lt_p, lax.le_p), cases[:0:-1]),
        ):
            test, found = cases[0].operands(*primitives), _scaled_expm1(below)
            at_zero = test and test[0].is_same(x) and test[1].number == 0
            if at_zero and found and _is(x, found[0].without(lax.min_p, 0) or found[0]):
                return Rewrite(functools.partial(elu_p.bind, alpha=found[1]), [x])
    for above, below in both_orders(view.operands(lax.add_p)):
        if (rising := above.without(lax.max_p, 0)) and (found := _scaled_expm1(below)):
            negative, divisor = found[0].with_number(lax.div_p) or (found[0], 1.0)
            if divisor in (1, found[1]) and _is(rising, negative.without(lax.min_p, 0)):
                return Rewrite(functools.partial(_celu, found[1], divisor), [rising])
    return None


def _celu(alpha: float, divisor: float, x: Array) -> Array:
    return elu_p.bind(x, alpha=alpha) if divisor == 1 else alpha * elu_p.bind(x / alpha, alpha=1.0)


def _logaddexp(view: View) -> list[View]:
    """a and b, if this is max(a, b) + log1p(exp(-|a - b|)) where a - b is not NaN."""
    cases = view.operands(lax.select_n_p)
    tested = cases[0].operands(lax.ne_p) if len(cases) == 3 else []
    terms = cases[1].operands(lax.add_p) if tested and tested[0].is_same(tested[1]) else []
    gap = terms[1].inside(lax.log1p_p, lax.exp_p, lax.neg_p, lax.abs_p) if terms else None
    if gap is None or not gap.is_same(tested[0]):
        return []
    pair, again = gap.operands(lax.sub_p), terms[0].operands(lax.max_p)
    alike = [
        a.is_same(b) or a.number == b.number is not None for a, b in zip(pair, again, strict=False)
    ]
    return pair if alike == [True, True] else []


def _softplus_of(view: View) -> View | None:
    if pair := _logaddexp(view):
        return next((x for x, other in both_orders(pair) if other.number == 0), None)
    total = view.inside(lax.log_p)
    exponential = total.without(lax.add_p, 1) if total else view.inside(lax.log1p_p)
    return exponential and exponential.inside(lax.exp_p)


def softplus(view: View) -> Rewrite | None:
    pair = _logaddexp(view)
    function = functools.partial(softplus_p.bind, naive=not pair)
    if x := _softplus_of(view):
        return Rewrite(function, [x])
    return Rewrite(lambda a, b: b + function(a - b), pair) if pair else None


def _before(view: View, *steps: tuple[Primitive, float]) -> View | None:
    """x, if this is x after these operations with numbers, which are listed from the last."""
    found: View | None = view
    for primitive, constant in steps:
        found = found and found.without(primitive, constant)
    return found


def _hard_sigmoid_of(view: View) -> View | None:
    return _before(view, (lax.div_p, 6), (lax.min_p, 6), (lax.max_p, 0), (lax.add_p, 3))


def _exported_hard_sigmoid_of(view: View) -> View | None:
    return _before(view, (lax.min_p, 1), (lax.max_p, 0), (lax.add_p, 0.5), (lax.div_p, 6))


def gated_activation(view: View) -> Rewrite | None:
    """Mish and hard-swish, which are x times a function of x."""
    for x, gate in both_orders(view.operands(product_p)):
        inner = gate.inside(lax.tanh_p)
        if _is(x, inner and _softplus_of(inner)):
            return Rewrite(mish_p.bind, [x])
        if _is(x, _hard_sigmoid_of(gate) or _exported_hard_sigmoid_of(gate)):
            return Rewrite(hard_swish_p.bind, [x])
    return None


_NEVER_NEGATIVE = (lax.abs_p, lax.exp_p, lax.logistic_p, lax.rsqrt_p, lax.sqrt_p, lax.square_p)
_KEEP_SIGNS = (lax.div_p, lax.mul_p, lax.reduce_sum_p, lax.reduce_window_sum_p, product_p)
_PICK = (*COPIES, *LAYOUTS, lax.concatenate_p, lax.min_p, lax.reduce_max_p, lax.slice_p)


def least(value: Value, known: Mapping[Value, float]) -> float:
    """A number that a value is never below, exact or as run, from those of earlier ones."""
    if isinstance(value, Constant):
        found = number(value) if is_float(value) else None
        return -math.inf if found is None or math.isnan(found) else found
    primitive, signed = value.primitive, (*_KEEP_SIGNS, *_PICK, lax.add_p, lax.max_p, lax.pow_p)
    if primitive in _NEVER_NEGATIVE:
        return 0.0
    if primitive not in signed:
        return -math.inf
    each = [known[v] if isinstance(v, Varying) else least(v, known) for v in value.operands]
    if primitive is lax.max_p or (primitive is lax.add_p and min(each) >= 0):
        return max(each)
    if primitive in _PICK:
        return min(each)
    return 0.0 if min(each[:1] if primitive is lax.pow_p else each) >= 0 else -math.inf


def _power(x: Array, exponent: float, least: float) -> Array:
    if exponent != int(exponent) or (least >= 0 and exponent not in (0, 1, 2)):
        return power_p.bind(x, exponent=float(exponent), least=least)
    if exponent == 0:
        return 1 + 0 * x
    return lax.integer_pow(reciprocal_p.bind(x) if exponent < 0 else x, abs(int(exponent)))


def power(value: Varying, floors: Mapping[Value, float]) -> Rewrite | None:
    """Roots, constant powers and quotients. `floors` has each value's `least`."""
    primitive, operands, params = value.written
    if primitive is lax.div_p and isinstance(operands[1], Varying):
        return Rewrite(lambda a, b: a * _power(b, -1, floors[operands[1]]), operands)
    roots: dict[Primitive | None, float] = {lax.sqrt_p: 0.5, lax.rsqrt_p: -0.5}
    exponent = roots.get(primitive)
    if primitive is lax.pow_p:
        exponent = number(operands[1])
    elif primitive is lax.integer_pow_p and (params["y"] < 0 or floors[operands[0]] >= 0):
        exponent = params["y"] if params["y"] not in (0, 1, 2) else None
    if exponent is None or not math.isfinite(exponent):
        return None
    return Rewrite(lambda x: _power(x, exponent, floors[operands[0]]), operands[:1])


def _compare(primitive: Primitive, varies: list[bool], a: Array, b: Array) -> Array:
    """From whether a > b and whether a < b. Neither holds of NaN, and nor does equality."""
    a, b = jnp.broadcast_arrays(a, b)
    x, edge = (a - b, jnp.zeros_like(a)) if all(varies) else (a, b) if varies[0] else (-b, -a)
    greater, less = above_p.bind(x, edge), above_p.bind(-x, -edge)
    ordered = (~jnp.isnan(edge)).astype(x.dtype)
    equal = (ordered - greater) * (ordered - less)
    return {
        lax.gt_p: greater,
        lax.lt_p: less,
        lax.ge_p: ordered - less,
        lax.le_p: ordered - greater,
        lax.eq_p: equal,
        lax.ne_p: 1 - equal,
    }[primitive]


def _as_varying(case: Value, x: Array, test: Array) -> Array:
    """A constant case as a function of the test. It is undefined wherever it is not finite."""
    if isinstance(case, Varying):
        return x
    x, zero = x.astype(test.dtype) if not is_float(case) else x, 0 * test
    known = number(case) if is_traced(case.value) else case.value
    if known is not None and np.isfinite(known).all():
        return zero + x
    finite = jnp.isfinite(x)
    return limited_p.bind(zero + ~finite, limit=0.5) + jnp.where(finite, x, 0)


def _where(value: Varying, test: Array, *cases: Array) -> Array:
    test = jnp.broadcast_to(test, value.aval.shape)
    other, then = (_as_varying(*pair, test) for pair in zip(value.operands[1:], cases, strict=True))
    return where_p.bind(then, other, test, then - other)


COMPARISONS = (lax.eq_p, lax.ge_p, lax.gt_p, lax.le_p, lax.lt_p, lax.ne_p)
_LOGIC: dict[Primitive | None, Callable[..., Array]] = {
    lax.and_p: lambda a, b: a * b,
    lax.or_p: lambda a, b: 1 - (1 - a) * (1 - b),
    lax.xor_p: lambda a, b: a * (1 - b) + (1 - a) * b,
    lax.not_p: lambda a: 1 - a,
    lax.reduce_and_p: lambda a, axes, **_: a.min(axis=axes, initial=1),
    lax.reduce_or_p: lambda a, axes, **_: a.max(axis=axes, initial=0),
}


def condition(value: Varying) -> Rewrite | None:
    """A condition as a float that is 0 or 1, or what is chosen by one.

    Whatever may be NaN is undefined, and so is 0 times it. So tests for NaN need no more than that.
    """
    primitive, operands, dtype = value.primitive, value.operands, dtype_of(value)
    varies, are_floats = [isinstance(v, Varying) for v in operands], all(map(is_float, operands))
    if primitive is lax.is_finite_p and are_floats:
        return Rewrite(lambda x: 1 + 0 * x, operands)
    if primitive in (lax.eq_p, lax.ne_p) and are_floats and operands[0] is operands[1]:
        return Rewrite(lambda x: float(primitive is lax.eq_p) + 0 * x, operands[:1])
    if primitive and primitive in COMPARISONS and are_floats:
        return Rewrite(functools.partial(_compare, primitive, varies), operands)
    if primitive in _LOGIC and dtype == np.bool_:
        return Rewrite(functools.partial(_LOGIC[primitive], **value.params), operands)
    is_exact = is_float(value) or dtype.kind in "biu"
    if not (is_exact and varies[0] and dtype_of(operands[0]) == np.bool_):
        return None
    if primitive is lax.convert_element_type_p:
        return Rewrite(lambda x: x, operands)
    if primitive is lax.select_n_p and len(operands) == 3:
        return Rewrite(functools.partial(_where, value), operands)
    return None
