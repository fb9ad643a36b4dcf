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


def confidence_level(delta: float) -> str:
    """1 - delta as a percentage, which is never rounded up.

    It keeps three digits of delta, or of a confidence under one half. Past a dozen nines, which
    nobody can count, it gives delta itself.

    Examples:
        >>> for delta in (0.05, 0.05 / 3, 1e-9, 1e-30):
        ...     print(confidence_level(delta))
        95% confidence
        98.33% confidence
        99.9999999% confidence
        over 99.9999999999% confidence (delta = 1e-30)
    """
    if delta < 1e-12:
        return f"over 99.9999999999% confidence (delta = {rounded(delta, up=True)})"
    with decimal.localcontext(decimal.Context(40, decimal.ROUND_FLOOR)):
        chance = decimal.Decimal(repr(float(delta)))
        last_digit = decimal.Decimal(1).scaleb(min(chance, 1 - chance).adjusted() - 2)
        return f"{(100 * (1 - chance).quantize(last_digit)).normalize():f}% confidence"


def directed_float(exact: Fraction, *, up: bool) -> float:
    """The nearest float on the given side of an exact number."""
    near = float(exact)
    wrong_side = near < exact if up else near > exact
    return math.nextafter(near, math.inf if up else -math.inf) if wrong_side else near
