"""How far a run's own value of a constant can be from ours, if the model computes that constant.

Errors are to first order, in units of the run's roundoff. None means that a constant is exact, or
comes from an operation with no rule here, whose result is taken to be as we computed it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._arguments import is_traced
from pacjax.verify._ops import RULES
from pacjax.verify._ops.rule import APPROXIMATED, Affine, Format, Interval, Nonlinear
from pacjax.verify._trace.values import Constant, is_float

# Elementwise operations that the verifier rewrites before it bounds them, and their roundings.
_RELATIVE = {lax.div_p: 2, lax.sqrt_p: 2, lax.rsqrt_p: APPROXIMATED, lax.pow_p: 4 * APPROXIMATED}
_RELATIVE[lax.integer_pow_p] = APPROXIMATED


def _error(constant: Constant, known: dict[Constant, Any]) -> Any:
    if constant.made_by is None or not is_float(constant):
        return None
    if constant not in known:
        primitive, operands, params, result = constant.made_by
        errors = [_error(one, known) for one in operands]
        values = [one.value for one in operands]
        known[constant] = _propagate(primitive, params, result, values, errors, constant.value)
    return known[constant]


def _propagate(
    primitive: Any, params: dict, result: Any, values: list, errors: list, y: Array
) -> Any:
    rule, inexact = RULES.get(primitive), [i for i, e in enumerate(errors) if e is not None]
    floats = [jnp.issubdtype(value.dtype, jnp.floating) for value in values]

    def call(function: Any, changes: dict[int, Any], others: Any = lambda x: x) -> Array:
        given = (changes.get(i, others(x) if floats[i] else x) for i, x in enumerate(values))
        found = function(*given, **params)
        return found if result is None else found[result]

    if isinstance(rule, Affine) and primitive not in _RELATIVE:
        terms = rule.terms(*map(np.shape, values), **params) if rule.terms else 0
        count = terms + (rule.roundings > 0 and primitive is not lax.convert_element_type_p)
        if not (count or inexact):
            return None
        absolute = functools.partial(call, rule.unsigned or rule.apply)
        parts = [absolute({i: errors[i]}, abs if rule.scales else jnp.zeros_like) for i in inexact]
        return sum(map(abs, parts), count * absolute({}, abs) if count else 0)
    if primitive in _RELATIVE:
        own = _RELATIVE[primitive] * abs(y)
    elif isinstance(rule, Nonlinear) and rule.elementwise:
        points = (Interval(x, x) for x in (y, *values))
        own = rule.run_error(Format(1, 1e-30, np.inf), *points)
        if (not inexact and primitive in (lax.max_p, lax.min_p, lax.abs_p)) or rule.jumps:
            return None
    else:
        return None
    for i in inexact:
        own += abs(
            jax.jvp(lambda x, i=i: call(primitive.bind, {i: x}), (values[i],), (errors[i],))[1]
        )
    return own


def doubt(constant: Constant, run: Format, known: dict[Constant, Any], *, is_weight: bool) -> Any:
    """The most that a run's value is from ours, which is off too; or None.

    A weight's own rounding to the run's precision is among those of its product.
    """
    if not (run.unit and is_float(constant)):
        return None
    value: Any = constant.value
    error = _error(constant, known)
    if error is not None:
        return jnp.where(
            jnp.isinf(value), 0, 3 * run.unit * jnp.broadcast_to(error, np.shape(value))
        )
    if is_weight or is_traced(value) or run.unit <= np.finfo(value.dtype).eps:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        value = np.asarray(value)
        lost = np.where(abs(value) < run.largest, abs(value - value.astype(np.float32)), 0)
    return lost if lost.any() else None
