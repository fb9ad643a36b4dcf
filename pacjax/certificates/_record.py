"""What a certificate holds, and how its numbers are printed."""

import decimal
import math
import platform
from dataclasses import dataclass, field, fields, is_dataclass
from fractions import Fraction
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from pacjax._version import __version__
from pacjax.regions import Boxes

FORMAT_VERSION = 1


def rounded(value: float, *, up: bool, digits: int = 4) -> str:
    """A bound in few digits, rounded away from what it bounds."""
    context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"


def directed_float(exact: Fraction, *, up: bool) -> float:
    """The nearest float on the given side of an exact number."""
    near = float(exact)
    wrong_side = near < exact if up else near > exact
    return math.nextafter(near, math.inf if up else -math.inf) if wrong_side else near


def software() -> dict[str, str]:
    own = {"pacjax": __version__, "python": platform.python_version()}
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy")}
    return own | packages | {"backend": jax.default_backend()}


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
class Screened:
    """What the `screened` protocol adds to a certificate.

    Attributes:
        risk_inside: The share of inputs in the regions that is assumed, at most, to have another
            label than their region's.
        max_radius: How far from a design point the user vouches for that; perhaps for each feature.
        n_pool: The number of unlabelled inputs.
        n_pool_inside: Those in a region.
        errors_inside: The labelled points in a region that have another label.
        n_pool_picked: For a miss rate, the pool's inputs where the class is proved to win.
        false_picks: For a miss rate, such labelled points outside the regions, of another class.
        n_of_class: For a miss rate, the labelled points of the class.
        misses_inside: For a miss rate, those of them that are in a region of another class.
        rows: The rows of the pool that were labelled, from 0; none if a test sample was given.
        labels: Their labels.
    """

    risk_inside: float
    max_radius: float | tuple[float, ...]
    n_pool: int
    n_pool_inside: int
    errors_inside: int = 0
    n_pool_picked: int = 0
    false_picks: int = 0
    n_of_class: int = 0
    misses_inside: int = 0
    rows: tuple[int, ...] = field(default=(), repr=False)
    labels: tuple[int, ...] = field(default=(), repr=False)


def plain_data(value: Any) -> Any:
    """As JSON has it: lists for tuples, and dictionaries for records."""
    if is_dataclass(value):
        return {item.name: plain_data(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, tuple | list) else value


@dataclass(frozen=True)
class Certificate:
    """With probability at least 1 - delta, the model's error rate is at most `risk_upper`.

    Attributes:
        method: The protocol, "plain", "labelled" or "screened".
        risk_upper: The bound.
        delta: The total probability that it fails.
        delta_mass: The part spent on `mass_lower`.
        delta_risk: The part spent on the error rate outside the regions.
        mass_lower: A lower bound on the probability of the regions.
        n: The number of labelled test points; for a miss rate that is not screened, of the class.
        n_inside: Those in a verified region of their own class; if screened, in any region.
        errors: Those of the others that the model is not proved to get right; for a miss rate,
            only of the class.
        assumptions: What the claim rests on, in sentences.
        warnings: Signs in the data that an assumption may be false.
        comparisons: Other bounds, for the reader.
        regions: The boxes that were verified in float64.
        of_class: If given, the bound is on how often an input of this class is taken for another.
        screened: The pool's counts and the stated assumption, if the protocol is "screened".
        verifier: The method that verified the regions; None if the model was only run.
        precision: That in which the model was traced, which fixes its derived weights.
        x64: Whether JAX had float64 turned on then, which does so too.
        seed: It picked the regions and the rows to label.
        hashes: The SHA-256 of the model, the regions and each sample.
        versions: Those of the software that made it.
        curves: For the report, how the mass grew in fitting, and how it grows with the radius.
        source: The files that it was made from, and how they were read.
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
    of_class: int | None = None
    screened: Screened | None = None
    verifier: str | None = "crown"
    precision: str | None = None
    x64: bool | None = None
    seed: int | None = None
    hashes: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    versions: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False, compare=False)
    source: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        rate = "error rate"
        if self.of_class is not None:
            rate = f"miss rate of {self.class_name(self.of_class)}"
        data, proviso = "the test sample", ""
        if self.screened is not None:
            data = "the pool and the labels"
            proviso = (
                f", provided that at most {self.screened.risk_inside:.15g} of the inputs in the "
                "verified regions have another label than their region's"
            )
        return (
            f"With probability at least 1 - {self.delta:.15g} over {data}, the {rate} is at most "
            f"{rounded(self.risk_upper, up=True)}{proviso}.{self.decision_rule}"
        )

    def class_name(self, label: int) -> str:
        """A class as the user's files name it."""
        names = self.source.get("layout", {}).get("classes")
        return f"class {names[label] if names else label}"

    @property
    def decision_rule(self) -> str:
        """For a model with one output, a sentence on how that becomes a class."""
        threshold = self.source.get("choices", {}).get("threshold")
        if threshold is None:
            return ""
        return f" An output above {threshold:.15g} is taken to mean {self.class_name(1)}."

    def contains(self, x: ArrayLike) -> Any:
        """Whether an input lies in a verified region, or whether each of a stack of them does.

        There the model's decision is proved to be the region's class. That does not make it right.
        """
        if self.regions.lower.shape[1:] == (0,):
            raise ValueError(
                "the regions were not saved with this JSON; open a certificate's folder"
            )
        if np.shape(x) == self.regions.lower.shape[1:]:
            return bool(self.regions.contains(np.asarray(x)[None])[0])
        return self.regions.contains(x)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. The regions are counted, not listed."""
        names = [item.name for item in fields(self) if item.name != "regions"]
        return {
            "format_version": FORMAT_VERSION,
            **{name: plain_data(getattr(self, name)) for name in names},
            "n_regions": len(self.regions.labels),
        }
