"""Groups of primitives that are bounded as one function, such as a softmax or an ELU.

The search for them goes from the output back, so that the largest idiom is found first. What the
output then needs is built from the input forwards.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from pacjax.verify._trace import elementwise, rows
from pacjax.verify._trace.values import (
    COPIES,
    LAYOUTS,
    Constant,
    Rewrite,
    Value,
    Varying,
    View,
    dtype_of,
    is_float,
    size_of,
    take,
)

_IDIOMS = (
    rows.attention,
    rows.softmax,
    rows.log_softmax,
    rows.logsumexp,
    rows.normalisation,
    rows.norm,
    elementwise.gated_activation,
    elementwise.softplus,
    elementwise.elu,
)
# With a constant operand, these end no idiom. They are most of an ordinary network.
_LAYERS = (
    lax.add_p,
    lax.sub_p,
    lax.mul_p,
    lax.max_p,
    lax.dot_general_p,
    lax.conv_general_dilated_p,
)
# These move conditions about as they do numbers.
_MOVES = (
    *COPIES,
    *LAYOUTS,
    *(lax.concatenate_p, lax.dynamic_slice_p, lax.gather_p, lax.pad_p, lax.rev_p, lax.slice_p),
    *(lax.split_p, lax.stack_p, lax.tile_p, lax.unstack_p),
)


def _rewrite(value: Varying, floors: Mapping[Value, float]) -> Rewrite | None:
    if not is_float(value) or value.primitive in _MOVES or not size_of(value):
        return elementwise.condition(value)
    if value.primitive in _LAYERS and any(isinstance(v, Constant) for v in value.operands):
        return None
    view = View.of(value)
    if view.base is not value:
        return Rewrite(lambda x: x, [view])
    idioms = (found for idiom in _IDIOMS if (found := idiom(view)))
    return next(idioms, None) or elementwise.power(value, floors) or elementwise.condition(value)


def _bases(operands: Sequence[Value | View]) -> list[Value]:
    return [one.base if isinstance(one, View) else one for one in operands]


def _as_jaxpr(rewrite: Rewrite, dtype: np.dtype) -> Any:
    def given(x: Array, operand: Value | View) -> Array:
        if isinstance(operand, View):
            return take(x, operand.index)
        return x.astype(dtype) if x.dtype == np.bool_ else x

    likes = [
        v.value if isinstance(v, Constant) else ShapeDtypeStruct(v.aval.shape, dtype)
        for v in _bases(rewrite.operands)
    ]
    return jax.make_jaxpr(lambda *x: rewrite.function(*map(given, x, rewrite.operands)))(*likes)


def with_idioms(
    values: Sequence[Varying], interpret: Callable[[Any, list[Value]], list[Value]]
) -> Value:
    """The last of these values, which start with the input and each come after their operands."""
    floors: dict[Value, float] = {}
    for value in values:
        floors[value] = elementwise.least(value, floors)
    needed: set[Value] = {values[-1]}
    plan: dict[Varying, Rewrite | None] = {}
    for value in reversed(values[1:]):
        if value in needed:
            rewrite = plan[value] = _rewrite(value, floors)
            needed.update(_bases(rewrite.operands) if rewrite else value.operands)

    # The widest precision in the model, so that no number of its own is rounded by a rewrite.
    dtype = np.result_type(*{dtype_of(value) for value in values if is_float(value)})
    built: dict[Value, Value] = {}
    for value, rewrite in reversed(plan.items()):
        operands = [
            built.get(v, v) for v in (_bases(rewrite.operands) if rewrite else value.operands)
        ]
        if rewrite:
            (built[value],) = interpret(_as_jaxpr(rewrite, dtype), operands)
        elif (
            value.primitive in _MOVES and dtype_of(value) == dtype_of(value.operands[0]) == np.bool_
        ):
            operands = [
                Constant(v.value.astype(dtype))
                if isinstance(v, Constant) and dtype_of(v) == np.bool_
                else v
                for v in operands
            ]
            built[value] = replace(
                value, aval=ShapeDtypeStruct(value.aval.shape, dtype), operands=operands
            )
        else:
            built[value] = replace(value, operands=operands)
    return built.get(values[-1], values[-1])
