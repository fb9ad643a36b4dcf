"""The protocols that label every test point: `labelled`, and `plain`, which has no regions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pacjax import bounds
from pacjax._outward import rounded
from pacjax._progress import Progress
from pacjax.certificates._base import Comparison, ModelUnderTest, Sample, digest, of_the_class
from pacjax.certificates._error_rate.comparisons import plain_bounds, published_claims
from pacjax.certificates._error_rate.protocol import INDEPENDENT, Protocol, Rows, growth
from pacjax.certificates._error_rate.record import Certificate
from pacjax.regions import Boxes

_FIXED = (
    "The model, the regions, the number of test points and delta were all fixed without looking at "
    "the test points."
)


class LabelledProtocol(Protocol):
    """One test sample bounds the regions' mass p from below, and the error rate q outside them.

    A point is inside only if a region of its own class holds it. The model is right there by proof,
    so the risk is (1 - p) q with no assumption. With `of_class`, only that class is counted.
    """

    name = "labelled"
    summary = (
        "The model's decision was proved constant over regions of inputs. Labelled test points "
        "then measured both how much of the data those regions hold, and the errors outside them. "
        "With every test point labelled, this has no real edge over plain Clopper-Pearson; what "
        "it adds is where the model's decision is proved."
    )

    def regions(
        self, offered: Boxes, prove: Callable[[Boxes], Boxes], design: Sample | None
    ) -> Boxes:
        of_class = self.c.of_class
        return prove(offered if of_class is None else offered.select(offered.labels == of_class))

    def with_test(self, model: ModelUnderTest, test: Sample, progress: Progress) -> Certificate:
        c, hashes = self.c, self.c.hashes | {"test": digest(*test)}
        if c.of_class is not None:
            test = test.select(test.y == c.of_class)
        inside = c.regions.contains(*test)
        return replace(
            c,
            n=len(inside),
            n_inside=int(inside.sum()),
            errors=int((~model.correct(test.select(~inside), progress)).sum()),
            hashes=hashes,
            curves=c.curves | growth(c.regions, *test.select(inside)),
        )

    def mass_lower(self) -> float:
        return float(bounds.mass_lower(self.c.n_inside, self.c.n, self.c.delta_mass))

    def risk_upper(self, mass: float) -> float:
        c = self.c
        return float(
            bounds.verified_clopper_pearson(c.errors, c.n - c.n_inside, mass, c.delta_risk)
        )

    def assumptions(self) -> tuple[str, ...]:
        return INDEPENDENT.format("test points", "their"), _FIXED

    def comparisons(self, mass: float) -> tuple[Comparison, ...]:
        c = self.c
        claimed = published_claims(c.errors, c.n, mass, c.delta_risk) if c.n else ()
        return plain_bounds(c.errors, c.n, c.delta) + claimed

    def evidence(self) -> Rows:
        c, whose = self.c, of_the_class(self.c)
        mass = f"Share of the inputs{whose} in the regions" if whose else "Mass of the regions"
        return [
            ("Verified regions", f"{len(c.regions.labels):,}"),
            (f"Test points{whose}", f"{c.n:,}"),
            ("In a region of their class", f"{c.n_inside:,}"),
            ("Errors, all outside", f"{c.errors:,}"),
            (f"{mass}, at least", rounded(c.mass_lower, up=False)),
        ]

    def against_radius(self) -> tuple[str, dict[str, np.ndarray]]:
        c = self.c
        held = c.n_inside * np.array(c.curves["share_held"])
        # Point by point, a curve needs no kernel that the certificate has not compiled.
        mass = np.vectorize(bounds.mass_lower)(held, c.n, c.delta_mass)
        rate, rest = c.errors / np.maximum(c.n - held, 1), (c.n - held, mass, c.delta_risk)
        return "verified mass" if c.of_class is None else "verified share of the class", {
            "mass": mass,
            "certificate": np.vectorize(bounds.verified_clopper_pearson)(c.errors, *rest),
            "hoeffding": np.asarray(bounds.verified_hoeffding(rate, *rest)),
        }


class PlainProtocol(LabelledProtocol):
    """With no regions the mass is 0 and needs none of delta, so the bound is Clopper-Pearson's."""

    name = "plain"
    summary = "The model was run on labelled test points, and its errors were counted."

    def deltas(self, mass_share: float) -> tuple[float, float]:
        return 0.0, self.c.delta

    def mass_lower(self) -> float:
        return 0.0

    def comparisons(self, mass: float) -> tuple[Comparison, ...]:
        return plain_bounds(self.c.errors, self.c.n, self.c.delta)

    def has_proofs(self) -> bool:
        return not (self.c.n_inside or len(self.c.regions.labels))

    def evidence(self) -> Rows:
        c = self.c
        return [(f"Test points{of_the_class(c)}", f"{c.n:,}"), ("Errors", f"{c.errors:,}")]

    def settings(self) -> dict[str, object]:
        return {}
