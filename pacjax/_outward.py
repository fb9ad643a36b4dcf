"""Numbers that must lose digits, rounded away from what they bound."""

import decimal
import math
from fractions import Fraction


def rounded(value: float, *, up: bool, digits: int = 4) -> str:
    """A bound in few digits, rounded away from what it bounds."""
    context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"


def directed_float(exact: Fraction, *, up: bool) -> float:
    """The nearest float on the given side of an exact number."""
    near = float(exact)
    wrong_side = near < exact if up else near > exact
    return math.nextafter(near, math.inf if up else -math.inf) if wrong_side else near
