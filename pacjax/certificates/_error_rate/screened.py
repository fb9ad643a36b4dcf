"""The `screened` protocol: an unlabelled pool gives the regions' mass, and labels the rest."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax import bounds, planning
from pacjax._outward import rounded
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Comparison, ModelUnderTest, Sample
from pacjax.certificates._error_rate.comparisons import plain_bounds
from pacjax.certificates._error_rate.protocol import INDEPENDENT, Protocol, Rows, growth
from pacjax.certificates._error_rate.record import Certificate, Screened
from pacjax.regions import Boxes
from pacjax.regions.internal import flat, points_per_pass

# An assumption that is only just true is rejected this often. That costs a certificate, not delta.
_TEST_LEVEL = 0.05
# The level of each limit by which two samples' shares in the regions are told apart.
_SHARE_LEVEL = 1e-4
_FIXED = (
    "The model, the regions, the assumed share, the sizes of the samples and delta were all fixed "
    "without looking at the pool or the new labels."
)


class AssumptionRejectedError(base.RejectionError):
    """The labels spent inside the regions contradict `risk_inside`, so there is no certificate."""

    def __init__(self, errors: int, checked: int, risk_inside: float) -> None:
        super().__init__(errors, checked, risk_inside)
        self.errors, self.checked, self.risk_inside = errors, checked, risk_inside

    def __str__(self) -> str:
        return (
            f"{self.errors} of the {self.checked} points labelled inside the regions have another "
            f"label than their region's, which rejects the assumed share of {self.risk_inside:g}; "
            "unless labels are on the wrong rows or the classes are out of order, state a larger "
            "one or a smaller radius, and start again with a fresh pool and labels"
        )


def surely_above(hits: int, n: int, other_hits: int, other_n: int) -> bool:
    """Whether one sample has the larger share in the regions, beyond any reasonable chance."""
    with double_precision():
        least = bounds.mass_lower(hits, n, _SHARE_LEVEL)
        return bool(least + bounds.mass_lower(other_n - other_hits, other_n, _SHARE_LEVEL) > 1)


@jax.jit
def _are_vouched_for(boxes: Boxes, x: Array, y: Array, max_radius: Array) -> Array:
    def one(box: Boxes) -> Array:
        lower, upper, reach = (part.reshape(1, -1) for part in (box.lower, box.upper, max_radius))
        held = ((lower <= x) & (x <= upper)).all(axis=1)
        near = ((upper - x <= reach) & (x - lower <= reach)).all(axis=1)
        return jnp.any(near & (y == box.labels)) & ~jnp.any(held & (y != box.labels))

    return jax.lax.map(one, boxes, batch_size=points_per_pass(x))


class ScreenedProtocol(Protocol):
    """The risk is at most p r + (1 - p) q, where the user states the error rate r inside.

    The pool bounds the regions' mass p, and labels bound the error rate q outside them. A point is
    inside whatever its label. The labels come from a test sample, or from `rows` of the pool.

    With `of_class`, the miss rate is m / (m + f), where m is the probability that an input is of
    the class and missed, and f that it is of the class and found. The same bound holds m down, and
    f is at least the mass where the class is picked, less a bound on picking it wrongly. Each part
    of delta is then halved between two limits.
    """

    name = "screened"
    summary = (
        "The model's decision was proved constant over regions of inputs. An unlabelled pool "
        "measured how much of the data they hold, and labels measured the errors outside them. "
        "Errors inside them are not measured but assumed, so the bound is only as true as the "
        "first assumption below."
    )
    standing = "sound, if the assumption is true"
    curve_caveat = (
        " They assume as many labels outside, and errors in what is cut off at the rate seen "
        "inside."
    )

    @property
    def pool(self) -> Screened:
        assert self.c.screened is not None
        return self.c.screened

    @property
    def is_union(self) -> bool:
        return self.c.of_class is not None

    @property
    def _outside(self) -> int:
        return self.c.n - self.c.n_inside

    def vouches_for(self, boxes: Boxes, design: Sample) -> np.ndarray:
        """Which boxes lie within the radius of a design point of their class, and hold no other."""
        if not len(boxes.labels):
            return np.zeros(0, bool)
        x, reach = flat(design.x).astype(float), np.asarray(self.pool.max_radius, np.float64)
        with double_precision():
            return np.asarray(_are_vouched_for(boxes, x, design.y, reach))

    def regions(
        self, offered: Boxes, prove: Callable[[Boxes], Boxes], design: Sample | None
    ) -> Boxes:
        assert design is not None
        boxes = prove(offered)
        return boxes.select(self.vouches_for(boxes, design))

    def with_pool(
        self, model: ModelUnderTest, x: np.ndarray, inside: np.ndarray, progress: Progress
    ) -> Certificate:
        c, picked = self.c, 0
        if c.of_class is not None:
            picked = int((model.picks(x, progress, c.regions) == c.of_class).sum())
        held = int(inside.sum())
        return replace(
            c,
            screened=replace(self.pool, n_pool=len(x), n_pool_inside=held, n_pool_picked=picked),
            hashes=c.hashes | {"pool": base.digest(x)},
            curves=c.curves | growth(c.regions, x[inside], None),
        )

    def with_labels(self, inside: np.ndarray, picks: np.ndarray, labels: np.ndarray) -> Certificate:
        c, wrong = self.c, picks != labels
        pool = replace(self.pool, errors_inside=int((wrong & inside).sum()))
        if c.of_class is not None:
            own = labels == c.of_class
            pool = replace(
                pool,
                false_picks=int((wrong & ~inside & (picks == c.of_class)).sum()),
                n_of_class=int(own.sum()),
                misses_inside=int((wrong & inside & own).sum()),
            )
            wrong &= own
        errors = int((wrong & ~inside).sum())
        return replace(c, n=len(labels), n_inside=int(inside.sum()), errors=errors, screened=pool)

    def with_test(self, model: ModelUnderTest, test: Sample, progress: Progress) -> Certificate:
        regions = self.c.regions
        c = self.with_labels(
            regions.contains(test.x), model.picks(test.x, progress, regions), test.y
        )
        return replace(c, hashes=c.hashes | {"test": base.digest(*test)})

    def _mass(self, hits: Any) -> np.ndarray:
        alpha = self.c.delta_mass / (1 if self.c.of_class is None else 2)
        # Point by point, a curve needs no kernel that the certificate has not compiled.
        return np.vectorize(bounds.mass_lower)(hits, self.pool.n_pool, alpha)

    def mass_lower(self) -> float:
        return float(self._mass(self.pool.n_pool_inside))

    def _rate(self, limit: Callable[[int, float], Any], delta: float) -> Any:
        """The error or miss rate, if `limit` bounds a probability from its count outside."""
        if self.c.of_class is None:
            return limit(self.c.errors, delta)
        missed = limit(self.c.errors, delta / 2)
        picked = float(self._mass(self.pool.n_pool_picked))
        found = np.maximum(picked - limit(self.pool.false_picks, delta / 2), 0)
        return np.minimum(missed / (missed + found) * (1 + 4 * np.finfo(float).eps), 1)

    def _risk(self, mass: Any, delta: float, risk_inside: float) -> Any:
        def limit(errors: int, delta: float) -> Any:
            counts = errors, self._outside, mass, delta
            return np.vectorize(bounds.verified_clopper_pearson)(*counts, risk_inside=risk_inside)

        return self._rate(limit, delta)

    def risk_upper(self, mass: float) -> float:
        return float(self._risk(mass, self.c.delta_risk, self.pool.risk_inside))

    def unassumed_risk(self) -> float:
        """What a screening's labels prove by themselves, with the errors inside measured too."""
        c, pool = self.c, self.pool

        def upper(errors: int, n: int, delta: float) -> float:
            return float(bounds.verified_clopper_pearson(errors, n, 0.0, delta))

        half = c.delta_risk / 2
        inside = upper(pool.errors_inside, c.n_inside, half)

        # The risk p r + (1 - p) q rises with the mass p if r > q, and otherwise falls. So only one
        # of the limits on p has to hold, and each can have all of alpha. A miss rate is made of two
        # such risks, which may need one each.
        alpha = c.delta_mass / (1 if c.of_class is None else 4)
        hits = pool.n_pool_inside, pool.n_pool - pool.n_pool_inside
        least, least_outside = (float(bounds.mass_lower(k, pool.n_pool, alpha)) for k in hits)

        def limit(errors: int, delta: float) -> float:
            rate = upper(errors, self._outside, delta)
            ends = (
                least * inside + (1 - least) * rate,
                (1 - least_outside) * inside + least_outside * rate,
            )
            return min(max(ends) * (1 + 8 * np.finfo(float).eps), 1)

        # With no label inside, the limit there is 1 for certain, and needs no share of delta.
        return float(self._rate(limit, half if c.n_inside else c.delta_risk))

    def _estimated_risk(self) -> float:
        mass = self.pool.n_pool_inside / self.pool.n_pool
        inside = self.pool.errors_inside / max(self.c.n_inside, 1)
        return min(mass * inside + (1 - mass) * self.c.errors / max(self._outside, 1), 1)

    def comparisons(self, mass: float) -> tuple[Comparison, ...]:
        c, pool, limit = self.c, self.pool, self.unassumed_risk()
        own = Comparison("Without the assumption", limit, True, "sound, from the same labels")
        if not pool.rows and c.of_class is None:
            return own, *plain_bounds(c.errors + pool.errors_inside, c.n, c.delta)
        if not pool.rows:
            return own, *plain_bounds(c.errors + pool.misses_inside, pool.n_of_class, c.delta)
        if c.of_class is not None:
            return (own,)
        errors = self._estimated_risk() * c.n
        plain = float(bounds.verified_clopper_pearson(errors, c.n, 0.0, c.delta))
        return own, Comparison(
            "Clopper-Pearson", plain, False, "expected from as many random labels"
        )

    def plain_labels_needed(self) -> int | None:
        """About how many random labels plain Clopper-Pearson needs to match the error rate."""
        if self.c.of_class is not None:
            return None
        with double_precision():
            needed = planning.labels_needed(
                self.c.risk_upper, self.c.delta, risk=self._estimated_risk()
            )
        return math.ceil(float(needed)) if math.isfinite(needed) else None

    def assumptions(self) -> tuple[str, ...]:
        pool = self.pool
        radii = pool.max_radius if isinstance(pool.max_radius, tuple) else (pool.max_radius,)
        reach = f"{max(radii):.15g}" + (" (or less, by feature)" if len(set(radii)) > 1 else "")
        vouched = (
            "Of the inputs that fall in a verified region, a share of at most "
            f"{pool.risk_inside:.15g} has another label than the region's class. The user states "
            f"this; it is not proved. Each region lies within {reach} of a design point of its "
            f"class and holds none of another. Of {self.c.n_inside} points labelled inside them, "
            f"{pool.errors_inside} had another label, which does not reject the share."
        )
        drawn = "pool's inputs" if pool.rows else "pool's inputs and the test points"
        return vouched, INDEPENDENT.format(drawn, "the"), _FIXED

    def conclude(self) -> Certificate:
        """But there is none if the labels contradict the statement, or the samples each other."""
        c, pool = self.c, self.pool
        ours, theirs = (pool.n_pool_inside, pool.n_pool), (c.n_inside, c.n)
        if not pool.rows and (surely_above(*ours, *theirs) or surely_above(*theirs, *ours)):
            raise ValueError(
                f"the regions hold {ours[0] / ours[1]:.1%} of the pool but "
                f"{theirs[0] / theirs[1]:.1%} of the test points, so the two are not from one "
                "distribution; check their units and the order of their columns, and draw both "
                "alike"
            )
        with double_precision():
            least = bounds.clopper_pearson_lower(pool.errors_inside, c.n_inside, _TEST_LEVEL)
        if float(least) > pool.risk_inside:
            raise AssumptionRejectedError(pool.errors_inside, c.n_inside, pool.risk_inside)
        return super().conclude()

    def evidence(self) -> Rows:
        c, pool = self.c, self.pool
        inside = f"{pool.errors_inside:,} in {c.n_inside:,} labels"
        rows = [
            ("Verified regions", f"{len(c.regions.labels):,}"),
            ("Pool inputs in a region", f"{pool.n_pool_inside:,} of {pool.n_pool:,}"),
            (f"Errors{base.of_the_class(c)} outside", f"{c.errors:,} in {self._outside:,} labels"),
            ("Errors inside, to test the assumption", inside),
            ("Mass of the regions, at least", rounded(c.mass_lower, up=False)),
        ]
        if pool.rows and (needed := self.plain_labels_needed()) is not None:
            rows += [("Labels that a plain test would need", f"about {needed:,}, against {c.n:,}")]
        return rows

    def against_radius(self) -> tuple[str, dict[str, np.ndarray]]:
        c, pool = self.c, self.pool
        held = pool.n_pool_inside * np.array(c.curves["share_held"])
        # The same number of labels would be spread over what is cut off too, with its errors.
        kept = (pool.n_pool - pool.n_pool_inside) / np.maximum(pool.n_pool - held, 1)
        wrong = pool.errors_inside if c.of_class is None else pool.misses_inside
        errors = kept * c.errors + (1 - kept) * self._outside * wrong / max(c.n_inside, 1)
        cut = replace(pool, false_picks=kept * pool.false_picks)
        counts = ScreenedProtocol(
            replace(c, errors=np.minimum(errors, self._outside), screened=cut)
        )
        risk = counts._risk(mass := self._mass(held), c.delta_risk, pool.risk_inside)
        return "verified mass", {"mass": mass, "certificate": risk}
