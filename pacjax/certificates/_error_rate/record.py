"""What a certificate of an error rate holds, and what it says in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax._frames import as_array, check_columns, columns_of, in_order_of, index_of
from pacjax._outward import confidence_level, rounded
from pacjax.certificates._base import ClassifierRecord, Naming, class_name
from pacjax.regions import Boxes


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


@dataclass(frozen=True, kw_only=True)
class Certificate(ClassifierRecord):
    """With confidence 1 - delta, the model's error rate is at most `risk_upper`.

    With `of_class`, the bound is on how often an input of that class is taken for another.

    Attributes:
        method: The protocol, "plain", "labelled" or "screened".
        delta_mass: The part of delta spent on `mass_lower`.
        delta_risk: The part spent on the error rate outside the regions.
        mass_lower: A lower bound on the probability of the regions; for a miss rate that is not
            screened, on their share of the inputs of the class.
        n: The number of labelled test points; for a miss rate that is not screened, of the class.
        n_inside: Those in a verified region of their own class; if screened, in any region.
        errors: Those of the others that the model is not proved to get right; for a miss rate,
            only of the class.
        regions: The boxes that were verified in float64.
        screened: The pool's counts and the stated assumption, if the protocol is "screened".
        curves: For the report, the "design_mass" at each "step" of fitting, and the "share_held"
            of the points inside, were the regions cut to each "radius".
        inside: While a screening waits for labels, whether each of its rows is in a region.
        picks: And the class that the model is proved to pick at each, or else -1.
        n_classes: After `screen`, how many classes there are.

    The other attributes are those of `ClassifierRecord` and `Record`.
    """

    delta_mass: float
    delta_risk: float
    n: int
    n_inside: int
    errors: int
    regions: Boxes = field(repr=False, compare=False)
    screened: Screened | None = None
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False, compare=False)
    inside: tuple[bool, ...] = field(default=(), repr=False)
    picks: tuple[int, ...] = field(default=(), repr=False)
    n_classes: int | None = field(default=None, repr=False)

    def __str__(self) -> str:
        rate = "error rate"
        if self.of_class is not None:
            rate = f"miss rate of {class_name(self, self.of_class)}"
        if self.risk_upper >= 1:
            return f"The data gives no bound on the {rate} below 1.{_decision_rule(self)}"
        proviso = ""
        if self.screened is not None:
            proviso = (
                f", provided that a share of at most {self.screened.risk_inside:.15g} of the "
                "inputs in the verified regions have another label than their region's"
            )
        return (
            f"With {confidence_level(self.delta)}, the {rate} is at most "
            f"{rounded(self.risk_upper, up=True)}{proviso}.{_decision_rule(self)}"
        )

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.regions.lower.shape[1:]

    def contains(self, x: ArrayLike) -> Any:
        """Whether an input lies in a verified region, or whether each of a stack of them does.

        There the model's decision is proved to be the region's class. That does not make it right.
        """
        if self.input_shape == (0,):
            raise ValueError(
                "the regions were not saved with this JSON; open a certificate's folder"
            )
        features = Naming.of_record(self).features
        x = in_order_of(features, x)
        # A series is one input, whose index names its features, unless it is a stack of numbers.
        index = index_of(x) if self.input_shape else None
        own = columns_of(x) or (None if index is None else tuple(map(str, index)))
        check_columns({"the certificate": features, "x": own})
        if np.shape(x) == self.input_shape:
            return bool(self.regions.contains(np.asarray(as_array("x", x))[None])[0])
        return self.regions.contains(x)


def _decision_rule(c: Certificate) -> str:
    """For a model with one output, a sentence on how that becomes a class."""
    if c.threshold is None:
        return ""
    return f" An output above {c.threshold:.15g} is taken to mean {class_name(c, 1)}."
