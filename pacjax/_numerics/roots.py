"""Bracketed root finding, elementwise, with implicit derivatives."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_float, check_box, float_type
from pacjax._numerics.elementary import as_bits, epsilon, smallest


class Bracket(NamedTuple):
    lower: Array
    upper: Array

    def cut(self, at: Array, root_is_above: Array) -> "Bracket":
        return Bracket(
            jnp.where(root_is_above, at, self.lower), jnp.where(root_is_above, self.upper, at)
        )

    @property
    def middle(self) -> Array:
        return self.lower / 2 + self.upper / 2

    @property
    def median(self) -> Array:
        """The float with as many floats below it in the bracket as above; 0 if that is inside."""
        ends = [as_bits(jnp.maximum(jnp.abs(end), smallest(end))) for end in self]
        size = lax.bitcast_convert_type(ends[0] + (ends[1] - ends[0]) // 2, self.lower.dtype)
        return jnp.where(self.lower >= 0, size, jnp.where(self.upper <= 0, -size, 0))


def narrow(root_is_above: Callable[[Array], Array], bracket: Bracket, active: Array) -> Bracket:
    """Halve the active brackets until their ends are neighbouring floats."""

    def probe(count: Array, bracket: Bracket) -> tuple[Array, Array]:
        # Halving the width would take a thousand steps to reach a root near 0. Halving the number
        # of floats takes at most 64, but starts at absurd scales, so it comes second.
        by_width = count < jnp.finfo(bracket.lower.dtype).nmant
        at = jnp.where(by_width, bracket.middle, bracket.median)
        return at, active & (bracket.lower < at) & (at < bracket.upper)

    def halve(state: tuple[Array, Bracket]) -> tuple[Array, Bracket]:
        at, is_open = probe(*state)
        count, bracket = state
        halved = bracket.cut(at, root_is_above(at))
        return count + 1, jax.tree.map(lambda a, b: jnp.where(is_open, a, b), halved, bracket)

    return lax.while_loop(lambda state: probe(*state)[1].any(), halve, (jnp.asarray(0), bracket))[1]


def last_positive(f: Callable[[Array], Array], at_zero: Array, most: Array) -> tuple[Array, Array]:
    """Where a costly, falling `f` is last positive in [0, most], and its value there.

    `f` is compiled once. It is tried at `most`, and then by the Illinois method, with a halving
    after any three steps that have not halved the bracket. The result is 0 or a point at which `f`
    was seen to be positive, within a few floats of one where it was not. Saved strata by radius
    depend on which root this finds.
    """
    tolerance = 4 * epsilon(most)

    class State(NamedTuple):
        bracket: Bracket
        weights: Bracket  # f at the ends, halved each time that an end is kept
        left: Array
        rose: Array
        step: Array
        width: Array  # at the last step that was a multiple of 4

    def is_open(state: State) -> Array:
        (lower, upper), limit = state.bracket, 8 * jnp.finfo(most.dtype).nmant
        return (at_zero > 0) & (upper - lower > tolerance * upper) & (state.step < limit)

    def advance(state: State) -> State:
        (lower, upper), (high, low) = state.bracket, state.weights
        nudge = tolerance * upper / 2
        at = jnp.clip(lower + (upper - lower) * (high / (high - low)), lower + nudge, upper - nudge)
        due = state.step % 4 == 0
        halve = ~jnp.isfinite(low) | (due & (upper - lower > state.width / 2))
        # Until a positive value has been seen, the root's scale is unknown.
        middle = jnp.where(lower == 0, upper / 4, jnp.sqrt(lower) * jnp.sqrt(upper))
        middle = jnp.where(upper > 4 * lower, middle, state.bracket.middle)
        at = jnp.where(state.step == 0, most, jnp.where(halve, middle, at))
        value = f(at)
        rose = value > 0
        kept = jax.tree.map(lambda w: jnp.where(rose == state.rose, w / 2, w), state.weights)
        bracket = state.bracket.cut(at, rose)
        width = jnp.where(due, bracket.upper - bracket.lower, state.width)
        left = jnp.where(rose, value, state.left)
        return State(bracket, kept.cut(value, rose), left, rose, state.step + 1, width)

    ends, weights = Bracket(jnp.zeros_like(most), most), Bracket(at_zero, -at_zero)
    last = lax.while_loop(
        is_open, advance, State(ends, weights, at_zero, jnp.array(True), jnp.array(0), most)
    )
    return last.bracket.lower, last.left


def nearly_last_positive(
    f: Callable[[Array], tuple[Array, Array]],
    at_zero: Array,
    guess: Array,
    most: Array,
    tolerance: float,
    enough: float,
) -> tuple[Array, Array, Array]:
    """The same in fewer steps, by secants from a `guess`, with Brent's rule for when to halve.

    It stops where `f` is positive and at most `enough`, or within a relative `tolerance` of a point
    where it is not. `most` is tried only if the secants lead there. `f` gives a second number, and
    that is returned too.
    """

    class State(NamedTuple):
        bracket: Bracket  # with no upper end until f has been seen not to be positive
        left: Array
        beside: Array
        points: Array  # the last three
        values: Array  # the last two
        step: Array

    def is_open(state: State) -> Array:
        (lower, upper), limit = state.bracket, 8 * jnp.finfo(most.dtype).nmant
        near = ((lower > 0) & (state.left <= enough)) | (lower >= (1 - tolerance) * upper)
        return (at_zero > 0) & ~near & (lower < most) & (state.step < limit)

    def advance(state: State) -> State:
        (lower, upper), (first, before, last) = state.bracket, state.points
        earlier, value = state.values
        at = last + (enough / 2 - value) * ((last - before) / (value - earlier))
        slow = (state.step > 2) & (abs(at - last) > abs(before - first) / 2)
        middle = jnp.where(lower == 0, upper / 4, jnp.sqrt(lower) * jnp.sqrt(upper))
        within = jnp.where((lower < at) & (at < upper) & ~slow, at, middle)
        within = within.clip(lower * (1 + tolerance / 2), upper * (1 - tolerance / 2))
        beyond = jnp.where((at > lower) & ~slow, at, 2 * lower)
        beyond = beyond.clip(lower * (1 + tolerance), 8 * lower)
        at = jnp.where(state.step == 0, guess, jnp.where(upper < jnp.inf, within, beyond))
        found, beside = f(at := jnp.fmin(at, most))
        return State(
            state.bracket.cut(at, found > 0),
            jnp.where(found > 0, found, state.left),
            jnp.where(found > 0, beside, state.beside),
            jnp.stack([before, last, at]),
            jnp.stack([value, found]),
            state.step + 1,
        )

    zero = jnp.zeros_like(most)
    unseen = Bracket(zero, zero + jnp.inf), at_zero, zero, zero.repeat(3), at_zero.repeat(2)
    end = lax.while_loop(is_open, advance, State(*unseen, jnp.array(0)))
    return end.bracket.lower, end.left, end.beside


def with_implicit_gradient(f: Callable[[Array], Array], root: Array, where: Array) -> Array:
    """`root`, with the derivatives of a root of `f` where `where` holds, and none elsewhere."""

    def divide(linearised: Callable[[Array], Array], y: Array) -> Array:
        slope = linearised(jnp.ones_like(y))
        return jnp.where(where, y / jnp.where(where, slope, 1), 0)

    root = lax.stop_gradient(root)
    return lax.custom_root(lambda x: f(x).astype(x.dtype), root, lambda _, root: root, divide)


def first_root(f: Callable[[Array], Array], bracket: Bracket) -> Array:
    """The least x in the bracket at which a falling `f` is at most 0, or else the upper end.

    Unlike `bisect`, it compiles `f` once and never looks at the ends, so a root outside the bracket
    gives the nearer end, with no gradient.
    """
    bracket = lax.stop_gradient(bracket)
    # NaN counts as above 0, so that it is never taken for a root.
    last = narrow(lambda x: ~(f(x) <= 0), bracket, jnp.ones(bracket.lower.shape, bool))
    inside = (last.lower > bracket.lower) & (last.upper < bracket.upper)
    root = jnp.where(last.lower > bracket.lower, last.upper, bracket.lower)
    return with_implicit_gradient(f, root, inside)


def accelerated_root(
    f_and_step: Callable[[Array], tuple[Array, Array]],
    bracket: Bracket,
    guess: Array,
    tolerance: Array,
    active: Array,
) -> Array:
    """Bisect a falling function, taking its own proposed step whenever that is safe.

    A step is refused if it leaves the bracket or is not under half the one before, so the worst
    case is bisection's. The search ends with an accepted step under `tolerance`, or when the
    bracket can no longer be halved.
    """

    def advance(state: tuple[Array, Bracket, Array, Array]) -> tuple[Array, Bracket, Array, Array]:
        x, bracket, last_step, active = state
        value, step = f_and_step(x)
        bracket = bracket.cut(x, value > 0)
        proposal = x + step
        small = jnp.abs(step) <= tolerance
        safe = small | (
            (bracket.lower <= proposal)
            & (proposal <= bracket.upper)
            & (jnp.abs(step) < last_step / 2)
        )
        moved = jnp.where(safe, jnp.clip(proposal, *bracket), bracket.middle)
        moved = jnp.where(active, moved, x)
        return moved, bracket, jnp.abs(moved - x), active & ~small & (jnp.abs(moved - x) > 0)

    start = (jnp.clip(guess, *bracket), bracket, jnp.full_like(guess, jnp.inf), active)
    return lax.while_loop(lambda state: state[3].any(), advance, start)[0]


def bisect(
    f: Callable[[Array], Array],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    side: Literal["lower", "upper"],
) -> Array:
    """Find where `f` changes sign, and return the safe end of the last bracket.

    The bracket closes to neighbouring floats. Derivatives of every order, with respect to whatever
    `f` closes over, come from the implicit function theorem, so they are right where `f` is smooth
    at the root with a slope other than 0. The ends of the bracket get no gradient.

    Args:
        f: An elementwise function, rising or falling. Each element is solved on its own.
        lower: Where to start from below. It broadcasts with `upper` and with `f`'s result.
        upper: Where to start from above.
        side: "lower" returns a point at or below the change of sign, "upper" one at or above it.
            If `f` is exactly 0 on a stretch, that end of the stretch is returned.

    Returns:
        The root. It is NaN, with zero gradient, where `f` has the same sign at both ends, where
        the search meets a NaN, and where traced ends are not finite or are out of order.

    Raises:
        ValueError: If `side` is unknown, or concrete ends are not finite or are out of order.

    Examples:
        >>> square_root = lambda t: bisect(lambda x: x**2 - t, 0.0, 2.0, side="upper")
        >>> print(f"{square_root(2.0):.6f} {jax.grad(square_root)(2.0):.6f}")
        1.414214 0.353553
    """
    if side not in ("lower", "upper"):
        raise ValueError(f"side must be 'lower' or 'upper', but is {side!r}")
    check_box(lower, upper)
    shape = np.broadcast_shapes(np.shape(lower), np.shape(upper))
    like = jax.eval_shape(f, jax.ShapeDtypeStruct(shape, float_type(lower, upper), weak_type=True))
    shape = np.broadcast_shapes(shape, like.shape)
    dtype = float_type(lower, upper, jnp.zeros((), like.dtype))
    start = Bracket(
        *(
            jnp.broadcast_to(lax.stop_gradient(as_float(end, dtype)), shape)
            for end in (lower, upper)
        )
    )

    def value(x: Array) -> Array:
        return jnp.broadcast_to(f(x), shape)

    def sign(x: Array) -> Array:
        return jnp.sign(lax.stop_gradient(value(x)))

    def safe_first(lower: Array, upper: Array) -> tuple[Array, Array]:
        return (lower, upper) if side == "lower" else (upper, lower)

    safe_sign, far_sign = safe_first(sign(start.lower), sign(start.upper))
    valid = (safe_sign * far_sign <= 0) & (start.lower <= start.upper)
    valid &= jnp.isfinite(start.lower) & jnp.isfinite(start.upper)
    # A zero or a NaN counts as the far side, so the bracket closes on the first one.
    last = narrow(
        lambda x: (sign(x) == safe_sign) == (side == "lower"), start, valid & (safe_sign != 0)
    )
    safe, far = safe_first(*last)
    far_sign = sign(far)
    valid &= ~jnp.isnan(far_sign)
    root = jnp.where((far_sign == 0) & (safe_sign != 0), far, safe)
    root = jnp.where(valid, root, jnp.nan_to_num(start.middle))
    return jnp.where(valid, with_implicit_gradient(value, root, valid), jnp.nan)
