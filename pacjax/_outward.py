"""Numbers that must lose digits, rounded away from what they bound."""

import decimal
import math
from fractions import Fraction


def rounded(value: float, *, up: bool, digits: int = 4) -> str:
    """A bound as text in few digits, rounded away from what it bounds, so that it still holds.

    Args:
        value: One number.
        up: True for an upper bound, and False for a lower one.
        digits: How many significant digits to keep.

    Examples:
        >>> rounded(0.012341, up=True), rounded(0.92599, up=False, digits=3)
        ('0.01235', '0.925')
    """
    context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"


def directed_float(exact: Fraction, *, up: bool) -> float:
    """The nearest float on the given side of an exact number."""
    near = float(exact)
    wrong_side = near < exact if up else near > exact
    return math.nextafter(near, math.inf if up else -math.inf) if wrong_side else near
