"""What the protocols for an error rate have in common, and what each must say for itself.

A protocol is the way from samples to counts, and from counts to a bound. `labelled.py` has the two
that label every test point, and `screened.py` the one with a pool. `docs/proofs/error-rates.md`
has the proofs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._outward import directed_float
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates._base import Comparison, ModelUnderTest, Sample, announce, what_runs
from pacjax.certificates._error_rate.record import Certificate
from pacjax.regions import Boxes
from pacjax.regions.internal import flat, points_per_pass

INDEPENDENT = (
    "The {} are independent draws from the distribution that the model will meet, and {} labels "
    "are the truth."
)
_NEXT_TO_NOTHING = 0.01
_RADII, _CURVE_POINTS = 40, 4**7

Rows = list[tuple[str, str]]


def split_delta(delta: float, mass_share: float, *, union: bool = False) -> tuple[float, float]:
    """(alpha, d) with d + alpha (1 - d) <= delta in exact arithmetic, or else d + alpha."""
    alpha = delta * mass_share
    rest = (Fraction(delta) - Fraction(alpha)) / (1 if union else 1 - Fraction(alpha))
    return alpha, directed_float(rest, up=False)


@dataclass(frozen=True)
class Protocol(ABC):
    """A protocol, applied to the certificate `c`: a draft, or one that is being checked.

    Attributes:
        name: The certificate's `method`.
        summary: What was done, for the report.
        standing: How sure the bound is, beside the other bounds.
        curve_caveat: What `against_radius` assumes.
    """

    c: Certificate
    name: ClassVar[str]
    summary: ClassVar[str]
    standing: ClassVar[str] = "sound"
    curve_caveat: ClassVar[str] = ""

    # Before any sample is counted.

    @property
    def is_union(self) -> bool:
        """Whether the two parts of delta add up, since their events are not independent."""
        return False

    def deltas(self, mass_share: float) -> tuple[float, float]:
        """The parts of delta for the mass, and for the errors."""
        return split_delta(self.c.delta, mass_share, union=self.is_union)

    @abstractmethod
    def regions(
        self, offered: Boxes, prove: Callable[[Boxes], Boxes], design: Sample | None
    ) -> Boxes:
        """Those of the offered boxes that it can use, as `prove` returns them."""

    # From samples to counts.

    @abstractmethod
    def with_test(self, model: ModelUnderTest, test: Sample, progress: Progress) -> Certificate:
        """The certificate with the test sample counted."""

    # From counts to the claim. These are called in double precision.

    @abstractmethod
    def mass_lower(self) -> float: ...

    @abstractmethod
    def risk_upper(self, mass: float) -> float: ...

    @abstractmethod
    def assumptions(self) -> tuple[str, ...]:
        """Apart from that on arithmetic."""

    @abstractmethod
    def comparisons(self, mass: float) -> tuple[Comparison, ...]: ...

    def conclude(self) -> Certificate:
        """The certificate with its bounds and sentences worked out afresh from its counts."""
        if not self.is_consistent():
            raise ValueError("the protocol or the split of delta is inconsistent")
        arithmetic = f"{what_runs(self.c)} A tie between scores is an error."
        with double_precision():
            mass = self.mass_lower()
            return replace(
                self.c,
                mass_lower=mass,
                risk_upper=self.risk_upper(mass),
                assumptions=(*self.assumptions(), arithmetic),
                comparisons=self.comparisons(mass),
            )

    def is_consistent(self) -> bool:
        """Whether the record is of this protocol, and spends no more than its delta."""
        total, alpha, rest = map(Fraction, (self.c.delta, self.c.delta_mass, self.c.delta_risk))
        spent = alpha + rest * (1 if self.is_union else 1 - alpha)
        return (
            self.c.method == self.name and alpha >= 0 and spent <= total < 1 and self.has_proofs()
        )

    def has_proofs(self) -> bool:
        """Whether a verifier is named for whatever rests on one."""
        return self.c.verifier is not None

    # For the report.

    @abstractmethod
    def evidence(self) -> Rows:
        """The counts, each with what it counts."""

    @abstractmethod
    def against_radius(self) -> tuple[str, dict[str, np.ndarray]]:
        """What the mass is of; then it and the bounds, had the regions been cut to each radius."""

    def settings(self) -> dict[str, object]:
        c = self.c
        split = f"{c.delta_mass:.4g} for the mass, {c.delta_risk:.4g} for the errors"
        return {"Split of δ": split, "Verifier": c.verifier, "Seed": c.seed}


def warn_if_empty(c: Certificate, inside: int, n: int, points: str) -> Certificate:
    """Regions that hold next to nothing leave a sound certificate, but one that gains nothing."""
    if inside >= _NEXT_TO_NOTHING * n:
        return c
    warning = (
        f"The verified regions hold {f'only {inside:,}' if inside else 'none'} of the {n:,} "
        f"{points}, so they add nothing to a plain test. Check the units of the inputs and of the "
        "largest radius; other regions need a fresh sample."
    )
    return replace(c, warnings=c.warnings + announce([warning]))


@jax.jit
def _nearest_centres(boxes: Boxes, x: Array, y: Array | None) -> Array:
    lower, upper = flat(boxes.lower).T, flat(boxes.upper).T

    def one(row: tuple[Array, Array | None]) -> Array:
        point, label = row[0][:, None], row[1]
        held = ((lower <= point) & (point <= upper)).all(axis=0)
        held = held if label is None else held & (boxes.labels == label)
        return jnp.where(held, abs(point - (lower / 2 + upper / 2)).max(axis=0), jnp.inf).min()

    return jax.lax.map(one, (flat(x), y), batch_size=points_per_pass(lower))


def growth(boxes: Boxes, x: np.ndarray, y: np.ndarray | None) -> dict[str, list[float]]:
    """The share of these points that the boxes hold, if cut to each radius about their centres."""
    if not len(x):
        return {}
    points = np.arange(0, len(x), -(-len(x) // _CURVE_POINTS))
    # Repeats change no distance, and few sizes mean few compilations.
    rows, some = (
        np.resize(i, 4 ** math.ceil(math.log(len(i), 4)))
        for i in (points, np.arange(len(boxes.labels)))
    )
    with double_precision():
        found = _nearest_centres(boxes.select(some), x[rows], None if y is None else y[rows])
    distances = np.asarray(found)[: len(points)]
    # A point that is a centre is off it by the rounding of the corners.
    distances = np.where(distances > 1e-6 * np.median(boxes.upper - boxes.lower), distances, 0)
    if not distances.any():
        return {}
    radii = np.geomspace(np.quantile(distances[distances > 0], 0.01) / 2, distances.max(), _RADII)
    return {"radius": radii.tolist(), "share_held": (distances <= radii[:, None]).mean(1).tolist()}
