"""What a nonlinear rule returns: limits on a function, and planes that enclose it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Interval(NamedTuple):
    """Elementwise limits on an array."""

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

    def meet(self, other: "Interval") -> "Interval":
        """What both intervals hold."""
        return Interval(jnp.maximum(self.lower, other.lower), jnp.minimum(self.upper, other.upper))


class Plane(NamedTuple):
    """For each result, `offset` plus a slope times one element of each varying operand.

    That element is the one in the result's own place, or else the one at the flat index `picks`.
    """

    slopes: tuple[Array, ...]
    offset: Array
    picks: Array | None = None


class Side(NamedTuple):
    """A family of planes on one side of a function: one for each alpha in [0, 1], elementwise.

    CROWN takes the plane at `start`, and alpha-CROWN sets out from it. Where there is only one
    plane worth having, `start` is None.
    """

    plane: Callable[[Any], Plane]
    start: Array | None = None

    def mirrored(self, height: float = 0) -> "Side":
        """Given a side of f over -x, the other side of height - f(-x) over x."""

        def plane(alpha: Any) -> Plane:
            original = self.plane(alpha)
            return original._replace(offset=height - original.offset)

        return Side(plane, self.start)


class Relaxation(NamedTuple):
    """A function over an interval.

    Attributes:
        range: Limits on its result.
        size: At least each term of each plane, and each term from which the planes and the range
            were computed. Their rounding errors must be within a few dozen roundings of it.
        linear: Where both sides are the function itself, so that tighter limits gain nothing.
        flat: Where every slope is 0, whatever alpha is.
    """

    range: Interval
    below: Side
    above: Side
    size: Array
    linear: Array | None = None
    flat: Array | None = None
