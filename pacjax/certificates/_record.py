"""What a certificate holds, and how its numbers are printed."""

import decimal
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pacjax.regions import Boxes

FORMAT_VERSION = 1


def rounded(value: float, *, up: bool, digits: int = 4) -> str:
    """A bound in few digits, rounded away from what it bounds."""
    context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"


@dataclass(frozen=True)
class Comparison:
    """Another bound on the same test sample, at the same delta.

    It is shown, never chosen from: the least of several bounds fails more often than each.
    """

    name: str
    risk_upper: float
    sound: bool
    note: str


@dataclass(frozen=True)
class Certificate:
    """With probability at least 1 - delta, the model's error rate is at most `risk_upper`.

    Attributes:
        method: The protocol, "plain" or "labelled".
        risk_upper: The bound.
        delta: The total probability that it fails.
        delta_mass: The part spent on `mass_lower`.
        delta_risk: The part spent on the error rate outside the regions.
        mass_lower: A lower bound on the probability of the regions.
        n: The number of test points.
        n_inside: Those in a verified region of their own class.
        errors: Those that the model is not proved to get right.
        assumptions: What the claim rests on, in sentences.
        warnings: Signs in the data that an assumption may be false.
        comparisons: Other bounds, for the reader.
        regions: The boxes that were verified in float64.
    """

    method: str
    risk_upper: float
    delta: float
    delta_mass: float
    delta_risk: float
    mass_lower: float
    n: int
    n_inside: int
    errors: int
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    comparisons: tuple[Comparison, ...]
    regions: Boxes = field(repr=False, compare=False)

    def __str__(self) -> str:
        return (
            f"With probability at least 1 - {self.delta:.15g} over the test sample, the error rate "
            f"is at most {rounded(self.risk_upper, up=True)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. The regions are counted, not listed."""
        record = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        return {
            "format_version": FORMAT_VERSION,
            **record,
            "assumptions": list(self.assumptions),
            "warnings": list(self.warnings),
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "n_regions": len(self.regions.labels),
        }
