"""One rule for each primitive that the verifier accepts. To support another, add it to `RULES`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive, primitives

from pacjax.verify import _curves, _kinks, _pooling
from pacjax.verify._convolution import convolve
from pacjax.verify._planes import Relaxation

# Operations that JAX spells with several primitives, or with one that is usually affine.
leaky_relu_p = Primitive("leaky_relu")
product_p = Primitive("product")
softmax_p = Primitive("softmax")
log_softmax_p = Primitive("log_softmax")

# Given which operands depend on the input, what the rule cannot handle, if anything.
Objection = Callable[[Sequence[bool]], str | None]


def _any_operands(varies: Sequence[bool]) -> None:
    return None


def _one_operand(varies: Sequence[bool]) -> str | None:
    return "two of its operands depend on the input" if sum(varies) > 1 else None


def _first_operand(varies: Sequence[bool]) -> str | None:
    return "its divisor, index or padding depends on the input" if any(varies[1:]) else None


@dataclass(frozen=True)
class Affine:
    """An operation that is affine in the operands that depend on the input.

    Attributes:
        apply: Takes the operands and the primitive's parameters, and works in any precision.
        unsigned: `apply` with subtraction turned into addition, if it has any.
        scales: Whether constant operands multiply the others, rather than add to them.
        pointwise: Whether each result reads one element of each operand.
    """

    apply: Callable[..., Any]
    objection: Objection = _any_operands
    unsigned: Callable[..., Any] | None = None
    scales: bool = False
    pointwise: bool = False


@dataclass(frozen=True)
class Nonlinear:
    """An elementwise function.

    `relax` takes the intervals of the operands that depend on the input, then the constant
    operands, all in the result's shape. It must pass NaN on.
    """

    apply: Callable[..., Any]
    relax: Callable[..., Relaxation]
    objection: Objection = _one_operand


@dataclass(frozen=True)
class Pool:
    """A maximum over the `windows` that the operand's shape and the parameters give."""

    apply: Callable[..., Any]
    windows: Callable[..., np.ndarray]
    objection: Objection = _any_operands


@dataclass(frozen=True)
class Head:
    """A last step that keeps the order of the scores, so that a margin can look through it."""

    apply: Callable[..., Any]
    objection: Objection = _any_operands


Rule = Affine | Nonlinear | Pool | Head


def _plain(function: Callable[..., Array]) -> Callable[..., Array]:
    """Ignore parameters that only choose a precision or a device."""
    return lambda *operands, **_: function(*operands)


def _dot(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    # Accelerators multiply in fewer bits unless told not to.
    return lax.dot_general(a, b, dimension_numbers, lax.Precision.HIGHEST)


def _gather(x: Array, indices: Array, *, mode: lax.GatherScatterMode, **params: Any) -> Array:
    """Trust no promise about the indices: if one is broken, JAX's transpose is another map."""
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        mode = lax.GatherScatterMode.CLIP
    params |= {"mode": mode, "unique_indices": False, "indices_are_sorted": False}
    return lax.gather_p.bind(x, indices, **params)


_IDENTITY = Affine(_plain(lambda x: x), pointwise=True)
_ADD = Affine(_plain(operator.add), pointwise=True)

RULES: dict[Primitive, Rule] = {
    lax.add_p: _ADD,
    primitives.add_jaxvals_p: _ADD,
    lax.sub_p: Affine(_plain(operator.sub), unsigned=_ADD.apply, pointwise=True),
    lax.neg_p: Affine(_plain(operator.neg), unsigned=_IDENTITY.apply, pointwise=True),
    lax.mul_p: Affine(_plain(operator.mul), _one_operand, scales=True, pointwise=True),
    lax.div_p: Affine(_plain(operator.truediv), _first_operand, scales=True, pointwise=True),
    lax.dot_general_p: Affine(_dot, _one_operand, scales=True),
    lax.conv_general_dilated_p: Affine(convolve, _one_operand, scales=True),
    lax.max_p: Nonlinear(_plain(jnp.maximum), _kinks.relax_max),
    lax.min_p: Nonlinear(_plain(jnp.minimum), _kinks.relax_min),
    lax.abs_p: Nonlinear(_plain(jnp.abs), _kinks.relax_abs),
    leaky_relu_p: Nonlinear(_kinks.leaky_relu, _kinks.relax_leaky_relu),
    lax.tanh_p: Nonlinear(_plain(lax.tanh), _curves.TANH.relax),
    lax.logistic_p: Nonlinear(_plain(lax.logistic), _curves.LOGISTIC.relax),
    lax.erf_p: Nonlinear(_plain(lax.erf), _curves.ERF.relax),
    lax.exp_p: Nonlinear(_plain(lax.exp), _curves.relax_exp),
    lax.square_p: Nonlinear(_plain(lax.square), _curves.relax_square),
    product_p: Nonlinear(_plain(operator.mul), _curves.relax_product, _any_operands),
    lax.reduce_max_p: Pool(lax.reduce_max_p.bind, _pooling.axis_windows),
    lax.reduce_window_max_p: Pool(lax.reduce_window_max_p.bind, _pooling.sliding_windows),
    softmax_p: Head(lambda x: jax.nn.softmax(x, axis=None)),
    log_softmax_p: Head(lambda x: jax.nn.log_softmax(x, axis=None)),
    **dict.fromkeys(
        [
            lax.convert_element_type_p,
            lax.copy_p,
            lax.stage_p,
            primitives.name_p,
            primitives.sharding_constraint_p,
            primitives.stop_gradient_p,
        ],
        _IDENTITY,
    ),
    **{
        p: Affine(p.bind, pointwise=True)
        for p in (
            lax.broadcast_in_dim_p,
            lax.reshape_p,
            lax.rev_p,
            lax.squeeze_p,
            lax.transpose_p,
        )
    },
    **{
        p: Affine(p.bind)
        for p in (
            lax.concatenate_p,
            lax.reduce_sum_p,
            lax.reduce_window_sum_p,
            lax.slice_p,
            lax.split_p,
            lax.stack_p,
            lax.tile_p,
            lax.unstack_p,
        )
    },
    # JAX transposes a varying padding value by a subtraction that cancels.
    **{p: Affine(p.bind, _first_operand) for p in (lax.dynamic_slice_p, lax.pad_p)},
    lax.gather_p: Affine(_gather, _first_operand),
}
