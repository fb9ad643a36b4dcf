"""One rule for each primitive that the verifier accepts. To support another, add it to `RULES`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, primitives


class Interval(NamedTuple):
    """Elementwise limits on an array."""

    lower: Array
    upper: Array

    def negated(self) -> "Interval":
        return Interval(-self.upper, -self.lower)

    @property
    def magnitude(self) -> Array:
        return jnp.maximum(-self.lower, self.upper)


class Line(NamedTuple):
    slope: Array
    offset: Array


class Relaxation(NamedTuple):
    """The range of an elementwise function over an interval, and lines that enclose it there."""

    range: Interval
    below: Line
    above: Line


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
    """An elementwise function of the one operand that depends on the input.

    `relax` takes that operand's interval, then the constant operands, all of one shape. It must
    pass NaN on, and its lines must hold to within a few roundings of their own terms.
    """

    apply: Callable[..., Any]
    relax: Callable[..., Relaxation]
    objection: Objection = _one_operand


def _relax_max(x: Interval, floor: Array) -> Relaxation:
    """CROWN's lines: the chord above, and below whichever piece covers more of the interval."""
    active, inactive = x.lower >= floor, x.upper <= floor
    stable = active | inactive
    width = jnp.where(stable, 1, x.upper - x.lower)
    # A width that overflowed would flatten the chord, and cut off the top of the function.
    chord = jnp.where(stable, 0, x.upper - floor) / jnp.where(width < jnp.inf, width, jnp.nan)
    rising = jnp.where(stable, active, chord > 0.5)
    return Relaxation(
        Interval(jnp.maximum(x.lower, floor), jnp.maximum(x.upper, floor)),
        below=Line(rising.astype(chord.dtype), jnp.where(rising, 0, floor)),
        above=Line(jnp.where(active, 1, chord), jnp.where(active, 0, floor - chord * x.lower)),
    )


def _relax_min(x: Interval, ceiling: Array) -> Relaxation:
    limits, below, above = _relax_max(x.negated(), -ceiling)
    return Relaxation(
        limits.negated(), Line(above.slope, -above.offset), Line(below.slope, -below.offset)
    )


def _relax_abs(x: Interval) -> Relaxation:
    # |x| = 2 max(x, 0) - x
    _, *lines = _relax_max(x, jnp.zeros_like(x.lower))
    least = jnp.maximum(jnp.maximum(x.lower, -x.upper), 0)
    below, above = (Line(2 * line.slope - 1, 2 * line.offset) for line in lines)
    return Relaxation(Interval(least, x.magnitude), below, above)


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

RULES: dict[Primitive, Affine | Nonlinear] = {
    lax.add_p: _ADD,
    primitives.add_jaxvals_p: _ADD,
    lax.sub_p: Affine(_plain(operator.sub), unsigned=_ADD.apply, pointwise=True),
    lax.neg_p: Affine(_plain(operator.neg), unsigned=_IDENTITY.apply, pointwise=True),
    lax.mul_p: Affine(_plain(operator.mul), _one_operand, scales=True, pointwise=True),
    lax.div_p: Affine(_plain(operator.truediv), _first_operand, scales=True, pointwise=True),
    lax.dot_general_p: Affine(_dot, _one_operand, scales=True),
    lax.max_p: Nonlinear(_plain(jnp.maximum), _relax_max),
    lax.min_p: Nonlinear(_plain(jnp.minimum), _relax_min),
    lax.abs_p: Nonlinear(_plain(jnp.abs), _relax_abs),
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
