"""What an operator tells the engine: its relaxation, and how far rounding can move it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive


class Interval(NamedTuple):
    """Elementwise lower and upper bounds on an array."""

    lower: Array
    upper: Array

    def negated(self) -> "Interval":
        return Interval(-self.upper, -self.lower)

    @property
    def magnitude(self) -> Array:
        return jnp.maximum(-self.lower, self.upper)

    @property
    def middle(self) -> Array:
        return self.lower / 2 + self.upper / 2

    @property
    def half_width(self) -> Array:
        return self.upper / 2 - self.lower / 2

    @property
    def is_finite(self) -> Array:
        return jnp.isfinite(self.lower) & jnp.isfinite(self.upper)

    def replaced(self, where: Array, lower: float, upper: float) -> "Interval":
        return Interval(jnp.where(where, lower, self.lower), jnp.where(where, upper, self.upper))

    def meet(self, other: "Interval") -> "Interval":
        """The intersection."""
        return Interval(jnp.maximum(self.lower, other.lower), jnp.minimum(self.upper, other.upper))


class Format(NamedTuple):
    """An arithmetic: its unit roundoff u, its least normal number and its greatest."""

    unit: float
    tiny: float
    largest: float

    @classmethod
    def of(cls, name: str) -> "Format":
        if name == "real":
            return cls(0, 0, math.inf)
        limits = jnp.finfo(name)
        return cls(float(limits.eps) / 2, float(limits.tiny), float(limits.max))

    def gamma(self, roundings: float) -> float:
        """The most relative error that so many roundings add up to (Higham 2002, section 3.1)."""
        total = roundings * self.unit
        return total / (1 - total) if total <= 1 / 8 else math.nan


class Line(NamedTuple):
    """A linear bound on each result i: offset[i] + Σ_k slopes[k][i] · x_k[i], over operands x_k.

    All have the result's shape. With `picks`, x_k is read at the flat index picks[i] instead. If
    the function reduces its operand's last axis to length 1, the slopes keep that axis, and the sum
    runs along it too. Operands after the last slope have none: only their intervals were used.
    """

    slopes: tuple[Array, ...]
    offset: Array
    picks: Array | None = None


class Side(NamedTuple):
    """The linear bounds on one side of a function: one for each alpha in [0, 1], elementwise.

    CROWN takes the line at `start`, and alpha-CROWN sets out from it. Where there is only one line
    worth having, `start` is None, and so is the alpha that `line` is given.
    """

    line: Callable[..., Line]
    start: Array | None = None

    def mirrored(self, height: float = 0) -> "Side":
        """Given a side of f over -x, the other side of height - f(-x) over x."""

        def line(alpha: Array | None) -> Line:
            original = self.line(alpha)
            return original._replace(offset=height - original.offset)

        return Side(line, self.start)

    def flattened(self, where: Array, level: Array | float) -> "Side":
        """The same side, but for the constant `level` at some results."""

        def line(alpha: Array | None) -> Line:
            slopes, offset, picks = self.line(alpha)
            flat = tuple(jnp.where(where, 0, slope) for slope in slopes)
            return Line(flat, jnp.where(where, level, offset), picks)

        return Side(line, self.start)


class Relaxation(NamedTuple):
    """Over its operands' intervals, a function is in `range` and between `lower` and `upper`.

    Attributes:
        size: What its rounding error is in proportion to: at least each term of each line, and
            each term from which the lines and the range were computed. Their errors, and that of
            the function itself, must be within 16 roundings of it, and 4 more for each term of a
            row that it sums.
        stable: Where both sides are the function itself, so that tighter bounds gain nothing.
        inactive: Where every slope is 0, whatever alpha is.
        kink: If the function is two straight pieces, the operand at which they meet. It must be the
            function's value there too.
        pieces: The slopes of those, on the left and on the right.
        undefined: Where an operand may leave the domain. All else there must be finite, for the
            sake of gradients, and is ignored.
        unread: For each varying operand, where the result does not depend on it.
        probabilities: If the results sum to 1 along the last axis, an estimate of them.
        error: What the engine moves each line outward by. A rule leaves it out.
    """

    range: Interval
    lower: Side
    upper: Side
    size: Array
    stable: Array | None = None
    inactive: Array | None = None
    kink: Array | None = None
    pieces: tuple[Any, Any] | None = None
    undefined: Array | None = None
    unread: tuple[Array, ...] | None = None
    probabilities: Array | None = None
    error: Any = None


# Given which operands depend on the input, what the rule cannot handle, if anything.
Objection = Callable[[Sequence[bool]], str | None]


def one_operand(varies: Sequence[bool]) -> str | None:
    return "two of its operands depend on the input" if sum(varies) > 1 else None


@dataclass(frozen=True)
class Affine:
    """An operation v = W x + b, where x stands for the operands that depend on the input.

    It is its own relaxation. The engine gets |W| by running it on the constants' absolute values.
    Its rounding error is in proportion to |W| |x| + |b|, and its forward error is |W| e.

    Attributes:
        apply: Takes the operands and the primitive's parameters, and works in any precision.
        unsigned: `apply` with subtraction turned into addition, if it has any.
        scales: Whether constant operands are part of W, rather than of b.
        pointwise: Whether each result reads one element of each operand.
        transpose: A faster a W than JAX's own, for one varying operand. It takes a, and then what
            `apply` does with a `ShapeDtypeStruct` for that operand. It may decline with None.
        roundings: How many a run makes of each result, besides those of a sum.
        terms: If each result is a sum, its length, from the operands' shapes and the parameters.
        run_error: What else a run can add, from its `Format`, the interval of the one operand,
            and the parameters.
    """

    apply: Callable[..., Any]
    objection: Objection | None = None
    unsigned: Callable[..., Any] | None = None
    scales: bool = False
    pointwise: bool = False
    transpose: Callable[..., Array | None] | None = None
    roundings: int = 0
    terms: Callable[..., int] | None = None
    run_error: Callable[..., Array] | None = None


@dataclass(frozen=True)
class Nonlinear:
    """A function f that is enclosed between linear bounds.

    Attributes:
        apply: As for `Affine`.
        relax: Takes the intervals of the varying operands, then the constant operands. It must pass
            NaN on. If f is `elementwise`, they have the result's shape. If not, they have their
            own, and the primitive's parameters follow.
        forward_error: Takes a list e of the varying operands' errors, then their intervals and the
            constants, in their own shapes. It bounds |f(x') - f(x)| for all x in the intervals and
            |x' - x| <= e, to within a few dozen roundings. x' may be outside the intervals.
        run_error: How far a runtime's f can be from the true one; NaN if it may fail. It takes the
            runtime's `Format`, the range of f, and then what `relax` does.
        static: The parameters that `forward_error`, `partial` and an elementwise `relax` take.
        partial: Whether f is undefined anywhere.
        jumps: Whether it is discontinuous anywhere.
        joint: Whether back-substitution can improve on the range, as the lines keep what ties
            several operands together.
        loose: Whether the first operand's interval is good enough without back-substitution.
    """

    apply: Callable[..., Any]
    relax: Callable[..., Relaxation]
    forward_error: Callable[..., Array]
    run_error: Callable[..., Array]
    objection: Objection | None = one_operand
    elementwise: bool = True
    static: tuple[str, ...] = ()
    partial: Callable[..., bool] = lambda **_: False
    jumps: bool = False
    joint: bool = False
    loose: bool = False


@dataclass(frozen=True)
class Head:
    """A last step that keeps the order of the scores z, so that a margin can look through it.

    `bounds` takes a matrix of lower bounds on z_i - z_j, and the `Format` of a run, or None to
    ignore rounding. It bounds the flat result. The forward error is unknown.
    """

    apply: Callable[..., Any]
    bounds: Callable[[Array, Format | None], Interval]
    objection: Objection | None = None


Rule = Affine | Nonlinear | Head


def own_primitive(name: str, *, reduces: bool = False) -> Primitive:
    """One that a rewrite can bind. Its result is like its first operand, or that one's row sums."""
    primitive = Primitive(name)
    primitive.def_abstract_eval(
        lambda x, *_, **__: x.update(shape=(*x.shape[:-1], 1) if reduces else x.shape)
    )
    return primitive


def between(start: Array, end: Array, share: Array | float) -> Array:
    return start + share * (end - start)


def row_sums(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """An `apply` that ignores parameters, which only choose a precision or a device."""
    return lambda *operands, **_: function(*operands)


def lipschitz(constant: float) -> Callable[..., Array]:
    """The `forward_error` of a function that is nowhere steeper than this."""
    return lambda errors, *_, **__: constant * errors[0]


def within(
    *, absolute: float = 0, relative: float = 0, argument: float = 0
) -> Callable[..., Array]:
    """The `run_error` of so many roundings of 1, of the result and of the first operand."""

    def error(run: Format, y: Interval, x: Interval, *_: Any, **__: Any) -> Array:
        own = run.unit * (absolute + relative * y.magnitude)
        return own + run.unit * argument * x.magnitude if argument else own

    return error


def as_an_exponential(run: Format, y: Interval, *_: Any, **__: Any) -> Array:
    """The `run_error` of a function that may be computed as exp(t), with t rounded twice."""
    size = y.magnitude
    return run.unit * size * (APPROXIMATED + 2 * abs(jnp.log(size + run.tiny)))


# A runtime's polynomial for an elementary function is taken to be within so many roundings. The
# tests hold onnxruntime and XLA to half of that.
APPROXIMATED = 32
EXACT, CLOSE = within(), within(absolute=APPROXIMATED, relative=APPROXIMATED)
