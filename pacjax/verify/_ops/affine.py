"""Sums, dense layers and rearrangements. `Affine` says how their errors follow from each row."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import primitives

from pacjax.verify._ops.rule import Affine, one_operand, own_primitive, plain

Shape = Sequence[int]


def _first_operand(varies: Sequence[bool]) -> str | None:
    return "its divisor, index or padding depends on the input" if any(varies[1:]) else None


def _cases(varies: Sequence[bool]) -> str | None:
    return "its index depends on the input" if varies[0] else None


def _dot(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    # Accelerators multiply in fewer bits unless told not to.
    return lax.dot_general(a, b, dimension_numbers, lax.Precision.HIGHEST)


def _gather(x: Array, indices: Array, *, mode: lax.GatherScatterMode, **params: Any) -> Array:
    """Trust no promise about the indices: if one is broken, JAX's transpose is another map."""
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        mode = lax.GatherScatterMode.CLIP
    params |= {"mode": mode, "unique_indices": False, "indices_are_sorted": False}
    return lax.gather_p.bind(x, indices, **params)


def _dot_terms(shape: Shape, _: Shape, *, dimension_numbers: Any, **__: Any) -> int:
    return math.prod(shape[axis] for axis in dimension_numbers[0][0])


def _sum_terms(shape: Shape, *, axes: Sequence[int], **_: Any) -> int:
    return math.prod(shape[axis] for axis in axes)


def _window_terms(_: Shape, *, window_dimensions: Shape, **__: Any) -> int:
    return math.prod(window_dimensions)


_IDENTITY = Affine(plain(lambda x: x), pointwise=True)
_ADD = Affine(plain(operator.add), pointwise=True, roundings=2)
# A runtime may round a factor, invert it, and fold it into weights.
_SCALING: dict[str, Any] = {"scales": True, "pointwise": True, "roundings": 4}
# The identity, but a run may give any number that is within `by` of it.
uncertain_p = own_primitive("uncertain")

RULES = {
    lax.add_p: _ADD,
    primitives.add_jaxvals_p: _ADD,
    lax.sub_p: replace(_ADD, apply=plain(operator.sub), unsigned=_ADD.apply),
    lax.neg_p: Affine(plain(operator.neg), unsigned=_IDENTITY.apply, pointwise=True),
    lax.mul_p: Affine(plain(operator.mul), one_operand, **_SCALING),
    lax.div_p: Affine(plain(operator.truediv), _first_operand, **_SCALING),
    lax.dot_general_p: Affine(_dot, one_operand, scales=True, roundings=1, terms=_dot_terms),
    lax.reduce_sum_p: Affine(lax.reduce_sum_p.bind, terms=_sum_terms),
    lax.reduce_window_sum_p: Affine(lax.reduce_window_sum_p.bind, terms=_window_terms),
    lax.gather_p: Affine(_gather, _first_operand),
    lax.select_n_p: Affine(lax.select_n_p.bind, _cases, pointwise=True),
    # JAX transposes a varying padding value by a subtraction that cancels.
    **{p: Affine(p.bind, _first_operand) for p in (lax.dynamic_slice_p, lax.pad_p)},
    **{p: Affine(p.bind) for p in (lax.concatenate_p, lax.stack_p, lax.tile_p)},
    **{p: Affine(p.bind) for p in (lax.slice_p, lax.split_p, lax.unstack_p)},
    **{p: Affine(p.bind, pointwise=True) for p in (lax.reshape_p, lax.squeeze_p, lax.transpose_p)},
    **{p: Affine(p.bind, pointwise=True) for p in (lax.broadcast_in_dim_p, lax.rev_p)},
    lax.convert_element_type_p: replace(_IDENTITY, roundings=1),
    uncertain_p: replace(_IDENTITY, run_error=lambda _, x, by: jnp.asarray(by, x.lower.dtype)),
    **dict.fromkeys((lax.copy_p, lax.stage_p), _IDENTITY),
    **dict.fromkeys((primitives.name_p, primitives.sharding_constraint_p), _IDENTITY),
    primitives.stop_gradient_p: _IDENTITY,
}
