"""Idioms over rows: norms, normalisation, softmax, log-sum-exp and attention's weighted mean.

Each takes a view of a value, and returns a `Rewrite` that is equal to it in real arithmetic, or
None. The rules work on a matrix with a row for each group of elements, whichever axes the model
reduced.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._arguments import is_traced
from pacjax.verify._ops.convex import power_p
from pacjax.verify._ops.normalisation import norm_p, normalised_p
from pacjax.verify._ops.pooling import axis_windows
from pacjax.verify._ops.smooth import product_p
from pacjax.verify._ops.softmax import (
    exponent_p,
    limited_p,
    log_probability_p,
    logsumexp_p,
    probability_p,
    weighted_mean_p,
)
from pacjax.verify._trace.rewrites import factors
from pacjax.verify._trace.values import (
    Constant,
    Reduction,
    Rewrite,
    Varying,
    View,
    both_orders,
    shape_of,
    take,
)


def _mean(view: View) -> Reduction | None:
    found = Reduction.of(view)
    return found if found and found.scale == Fraction(1, found.rows.index.shape[1]) else None


def _has_same_rows(a: Reduction, b: Reduction) -> bool:
    """Whether each element of the two reduces the same elements."""
    first, second = (np.sort(one.rows.index, axis=1) for one in (a, b))
    pairs = np.unique(np.stack([a.which.ravel(), b.which.ravel()]), axis=1)
    return a.rows.base is b.rows.base and np.array_equal(first[pairs[0]], second[pairs[1]])


def _root_of_square(view: View) -> View | None:
    x = view.inside(lax.square_p) or view.without(lax.pow_p, 2)
    if (pair := view.operands(product_p)) and pair[0].is_same(pair[1]):
        x = pair[0]
    return x and (x.inside(lax.abs_p) or x)


def _less_its_mean(view: View) -> tuple[View, Reduction] | None:
    pair = view.operands(lax.sub_p)
    mean = _mean(pair[1]) if pair else None
    return (pair[0], mean) if mean and mean.places(pair[0]) is not None else None


class Norm(NamedTuple):
    """sqrt(scale Σ x² + offset) over the rows x of `of`, less their means if `centred`."""

    of: Reduction
    offset: float
    centred: bool

    @classmethod
    def under_root(cls, view: View) -> "Norm | None":
        """It may be a variance, as E[(x - E x)²] or as E[x²] - (E x)², and may be clipped at 0."""
        view, offset = view.with_number(lax.add_p) or (view, 0.0)
        view = view.without(lax.max_p, 0) or view
        first, *second = view.operands(lax.sub_p) or [view]
        squares = (_mean if second else Reduction.of)(first)
        x = squares and _root_of_square(squares.rows)
        if not (squares and x and 0 <= offset < math.inf):
            return None
        found = squares._replace(rows=x)
        if second:
            mean = (root := _root_of_square(second[0])) and _mean(root)
            return cls(found, offset, True) if mean and _has_same_rows(mean, found) else None
        if parts := _less_its_mean(x):
            own_row = np.broadcast_to(np.arange(len(x.index))[:, None], x.index.shape)
            if _has_same_rows(parts[1], Reduction(parts[0], own_row, found.scale)):
                return cls(found._replace(rows=parts[0]), offset, True)
        return cls(found, offset, False)

    @classmethod
    def at(cls, view: View) -> "Norm | None":
        inner = view.inside(lax.sqrt_p) or view.without(lax.pow_p, 0.5)
        return inner and cls.under_root(inner)

    @classmethod
    def inverted_at(cls, view: View) -> "Norm | None":
        if inner := view.inside(lax.rsqrt_p) or view.without(lax.pow_p, -0.5):
            return cls.under_root(inner)
        if (pair := view.operands(lax.div_p)) and pair[0].number == 1:
            return cls.at(pair[1])
        is_inverse = isinstance(view.base, Varying) and view.base.params.get("y") == -1
        inner = view.inside(lax.integer_pow_p) if is_inverse else None
        return inner and cls.at(inner)

    def places(self, x: View) -> np.ndarray | None:
        """Where x is among the rows, if this is the norm of each element's own row."""
        if not self.centred:
            found = self.of.places(x)
            return self.of.places(x.without(lax.sub_p, 0) or x) if found is None else found
        parts = _less_its_mean(x)
        return self.of.places(parts[0]) if parts and _has_same_rows(parts[1], self.of) else None

    @property
    def params(self) -> dict[str, float]:
        return {"weight": float(self.of.scale), "offset": float(self.offset)}

    def operands(self, rows: Array) -> list[Array]:
        """The rows, or if they are centred, them less their means and then those."""
        mean = rows.sum(axis=1, keepdims=True) / rows.shape[1]
        return [rows - mean, mean] if self.centred else [rows]

    def inverse(self, *operands: Array) -> Array:
        # The norm is never below this, in a run either, where a variance may cancel to below 0.
        share = 0.5 if operands[1:] else 1 - 1e-6
        least = math.sqrt(self.offset) * share if self.offset > 1e-30 else 0.0
        return power_p.bind(norm_p.bind(*operands, **self.params), exponent=-1.0, least=least)


def norm(view: View) -> Rewrite | None:
    function: Callable[..., Array]
    if found := Norm.at(view):
        function = functools.partial(norm_p.bind, **found.params)
    elif found := Norm.inverted_at(view):
        function = found.inverse
    else:
        return None
    return Rewrite(lambda x: take(function(*found.operands(x)), found.of.which), [found.of.rows])


def _normalise(found: Norm, places: np.ndarray, rows: Array, *gains: Array) -> Array:
    rows, *mean = found.operands(rows)
    y = normalised_p.bind(rows, found.inverse(rows), *mean, centred=found.centred, **found.params)
    return functools.reduce(jnp.multiply, gains, take(y, places))


def normalisation(view: View) -> Rewrite | None:
    """x / norm or x (1 / norm), or as Flax has it, x (gain / norm)."""
    readings: list[tuple[View, Norm | None, list[View]]] = []
    if pair := view.operands(lax.div_p):
        readings.append((pair[0], Norm.at(pair[1]), []))
    for x, factor in both_orders(view.operands(product_p)):
        readings.append((x, Norm.inverted_at(factor), []))
        for a, b in both_orders(factor.operands(lax.mul_p)):
            readings.append((x, Norm.inverted_at(a), [b]))
    for x, found, gains in readings:
        if found and (places := found.places(x)) is not None:
            return Rewrite(functools.partial(_normalise, found, places), [found.of.rows, *gains])
    return None


# Rows have a frame for each of their logits while that makes at most so many differences.
_MOST_PAIRS = 1024
# A mask below -_MASKED is raised to that. While the logits are within _LOGITS of 0, that changes no
# probability by as much as exp(-10⁸), and keeps the largest floats out of every sum.
_MASKED, _LOGITS = 1e9, 1e8


def _frames(z: Array, counted: Array | None = None) -> Array:
    """z, and z less the mean of its `counted` logits, and if it is small, less each logit."""
    weights = jnp.ones(z.shape, z.dtype) if counted is None else counted.astype(z.dtype)
    weights = weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1)
    shifts = [jnp.zeros((1, len(z), 1), z.dtype), (weights * z).sum(axis=1, keepdims=True)[None]]
    if z.size * z.shape[1] <= _MOST_PAIRS:
        shifts.append(z.T[:, :, None])
    return z[None] - jnp.concatenate(shifts)


def _logsumexp(shifted: bool, z: Array) -> Array:
    z = exponent_p.bind(z, shifted=shifted, axis=-1)
    return logsumexp_p.bind(z, _frames(z))


def _softmax(
    shifted: bool, z: Array, counted: Array | None = None, last: Any = probability_p
) -> Array:
    z = exponent_p.bind(z, shifted=shifted, axis=-1)
    frames = _frames(z, counted)
    return last.bind(z - logsumexp_p.bind(z, frames), frames)


def _masked_softmax(shifted: bool, z: Array, mask: Array, kept: Array | None = None) -> Array:
    """Of z + mask, or with `kept`, of z there and of the mask elsewhere.

    A row that is all mask is left as it is, unless it is one finite number, as in a padded
    sequence.
    """
    if kept is not None:
        z, mask = jnp.where(kept, z, 0), jnp.where(kept, 0, mask)
    top = mask.max(axis=1, keepdims=True)
    mask = jnp.where(top > -_LOGITS, jnp.maximum(mask, -_MASKED), mask)
    if kept is not None and shifted:
        level = ~kept.any(axis=1, keepdims=True) & (mask == top).all(axis=1, keepdims=True)
        mask = jnp.where(level & jnp.isfinite(top), 0, mask)
    return _softmax(shifted, limited_p.bind(z, limit=_LOGITS) + mask, mask > top - 100)


def _is_peak(shift: View, z: View) -> bool:
    """Whether each row of `shift` is one number: its greatest z, or 0 if that is infinite."""
    if (cases := shift.operands(lax.select_n_p)) and cases[1].number == 0:
        tested = cases[0].inside(lax.is_finite_p)
        shift = cases[2] if tested and tested.is_same(cases[2]) else shift
    peak = Reduction.of(shift.without(lax.max_p, -math.inf) or shift, lax.reduce_max_p)
    if not (peak and peak.scale == 1 and peak.rows.index.shape[1] == z.index.shape[1]):
        return False
    return peak.places(z) is not None and bool((peak.which == peak.which[:, :1]).all())


def _without_shift(exponents: View) -> tuple[View, bool]:
    """The logits, and whether the model takes their greatest from them."""
    pair = exponents.operands(lax.sub_p)
    return (pair[0], True) if pair and _is_peak(pair[1], pair[0]) else (exponents, False)


def _exponentials(total: View) -> Reduction | None:
    """The rows z, if this is Σ exp(z)."""
    found = Reduction.of(total.inside(lax.abs_p) or total)
    exponents = found and found.scale == 1 and found.rows.inside(lax.exp_p)
    return found._replace(rows=exponents) if found and exponents else None


def _softmax_logits(view: View) -> tuple[View, bool, np.ndarray] | None:
    """If this is a softmax: its rows `_without_shift`, and where each element is among them."""
    pair = view.operands(lax.div_p)
    total, own = (_exponentials(pair[1]), pair[0].inside(lax.exp_p)) if pair else (None, None)
    if total and own and (places := total.places(own)) is not None:
        return *_without_shift(total.rows), places
    return None


def softmax(view: View) -> Rewrite | None:
    if not (found := _softmax_logits(view)):
        return None
    z, shifted, places = found
    cases, terms = z.operands(lax.select_n_p), z.operands(lax.add_p)
    fixed = [isinstance(one.base, Constant) for one in cases or terms]
    if fixed in ([True, True, False], [True, False, True]):
        test, (mask, z) = cases[0], cases[1:] if fixed[1] else cases[:0:-1]
        return Rewrite(
            lambda z, mask, test: take(_masked_softmax(shifted, z, mask, test == fixed[1]), places),
            [z, mask, test],
        )
    if terms and any(fixed) and _may_mask(terms[fixed.index(True)].base):
        operands = terms if fixed[1] else terms[::-1]
        return Rewrite(lambda z, mask: take(_masked_softmax(shifted, z, mask), places), operands)
    return Rewrite(lambda z: take(_softmax(shifted, z), places), [z])


def _may_mask(bias: Any) -> bool:
    """An ordinary bias needs no limit on the logits."""
    return is_traced(bias.value) or bool((np.asarray(bias.value) < -100).any())


def _logarithm(view: View) -> Reduction | None:
    total = view.inside(lax.log_p)
    return total and _exponentials(total)


def logsumexp(view: View) -> Rewrite | None:
    """log Σ exp(z), perhaps with the greatest z taken out and put back."""
    if total := _logarithm(view):
        _, is_safe = _without_shift(total.rows)
        return Rewrite(lambda z: take(_logsumexp(is_safe, z), total.which), [total.rows])
    for first, added in both_orders(view.operands(lax.add_p)):
        if (shifted := _logarithm(first)) and (parts := shifted.rows.operands(lax.sub_p)):
            z, (shift, index) = parts
            if _is_peak(parts[1], z) and added.is_same(View(shift, index[shifted.which, 0])):
                return Rewrite(lambda z, which=shifted.which: take(_logsumexp(True, z), which), [z])
    return None


def log_softmax(view: View) -> Rewrite | None:
    pair = view.operands(lax.sub_p)
    total = _logarithm(pair[1]) if pair else None
    if total and (places := total.places(pair[0])) is not None:
        logits, shifted = _without_shift(total.rows)
        return Rewrite(
            lambda z: take(_softmax(shifted, z, last=log_probability_p), places), [logits]
        )
    return None


def attention(view: View) -> Rewrite | None:
    """A product of varying values with a softmax's weights, summed along that softmax's rows."""
    assert isinstance(view.base, Varying)
    primitive, operands, params = view.base.written
    if primitive is not lax.dot_general_p or any(isinstance(v, Constant) for v in operands):
        return None
    (summed, _), side = params["dimension_numbers"], None
    for i, operand in enumerate(operands):
        if summed[i] and (found := _softmax_logits(View.of(operand))):
            count = found[0].index.shape[1]
            terms = np.sort(found[2].ravel()[axis_windows(shape_of(operand), axes=summed[i])])
            first = terms[..., :1]
            if (
                terms.shape[-1] == count
                and (terms == first - first % count + np.arange(count)).all()
            ):
                side = i
    if side is None:
        return None

    def function(a: Array, b: Array) -> Array:
        pair = factors(a, b, params["dimension_numbers"])
        pair = [x.reshape(*x.shape[: len(view.index.shape)], -1) for x in pair]
        return weighted_mean_p.bind((pair[0] * pair[1]).sum(axis=-1), pair[side], pair[1 - side])

    return Rewrite(function, operands)
