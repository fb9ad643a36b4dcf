"""What a robust certificate holds, and its bounds. `docs/proofs/error-rates.md` has the proof."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from pacjax import bounds, planning
from pacjax._outward import confidence_level, rounded
from pacjax._precision import double_precision
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class

# The share of delta for each limit that needs no label: the attacks', and the two on the mass.
_SIDE_SHARE = 1 / 200


@dataclass(frozen=True)
class Attack:
    """A flat input, and one within the radius at which the class is proved to be another."""

    x: tuple[float, ...]
    changed: tuple[float, ...]
    before: int
    after: int


@dataclass(frozen=True, kw_only=True)
class RobustCertificate(base.PoolRecord, base.ClassifierRecord):
    """How often an input can be made wrong by a change of at most `radius`.

    Attributes:
        risk_upper: With `risk_lower`, limits on that robust error rate.
        mass_lower: A lower bound on the share of inputs whose class is proved not to change.
        norm: "inf" limits each feature's change, and "2" the Euclidean length of it all.
        domain: The (lower, upper) limits that a changed input keeps to, if any.
        target: The bound that was asked for, if any.
        searched: Whether the radius was chosen on the counted rows, which are then all labelled.
        labelled: Whether it is from a test sample, and not from a plan.
        n_pool: The rows that were counted.
        n_set_aside: Those of the pool that the plan was made on, which were not.
        hits: The counted rows that are proved stable; in a test sample, at their label.
        split: The places among the counted rows of those that took splitting neurons to prove.
        broken: Those at which an attack succeeds.
        n_labels: How many of the stable rows the plan labels. Any that it lacks count as errors.
        picks: The model's class at each of `rows`.
        errors: The labels that differ from those.
        attacks: A few of the broken rows.
        curves: For each "radius", the bound that was "expected", from the planning rows.

    The other attributes are those of `PoolRecord`, `ClassifierRecord` and `Record`.
    """

    method: str = "robust"
    risk_lower: float = 0.0
    radius: float
    norm: Literal["inf", "2"]
    domain: base.StatedDomain = field(repr=False)
    target: float | None = None
    searched: bool = False
    labelled: bool = False
    input_shape: tuple[int, ...]
    n_set_aside: int = 0
    hits: int = 0
    split: tuple[int, ...] = field(default=(), repr=False)
    broken: int = 0
    n_labels: int = 0
    picks: tuple[Class, ...] = field(default=(), repr=False)
    errors: int = 0
    attacks: tuple[Attack, ...] = field(default=(), repr=False, compare=False)
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def estimate(self) -> float:
        """An estimate of the share of inputs that are not proved robust."""
        return 1 - self.hits / self.n_pool * (1 - self.errors / max(len(self.rows), 1))

    @property
    def worth(self) -> int:
        """About how many random rows would have to be labelled and verified to match the bound."""
        return self._labels_needed(self.risk_upper, self.estimate)

    def __str__(self) -> str:
        change = f"a length of at most {self.radius:.15g}"
        if self.norm == "inf":
            change = f"at most {self.radius:.15g} in each feature"
        return (
            f"With {confidence_level(self.delta)}, the share of inputs that can be made wrong by a "
            f"change of {change}{' within the domain' * bool(self.domain)} is at most "
            f"{rounded(self.risk_upper, up=True)}, and at least "
            f"{rounded(self.risk_lower, up=False)}."
        )

    @property
    def _counts_every_row(self) -> bool:
        return self.labelled or self.n_labels >= self.n_pool

    def _labels_needed(self, bound: float, risk: float) -> int:
        if self._counts_every_row:
            return self.n_pool
        with double_precision():
            needed = planning.labels_needed(min(bound, 1), self.delta, risk=risk)
        return math.ceil(min(float(needed), 1e12))

    def _bound(self, errors: int) -> float:
        if not self._counts_every_row:
            errors += self.n_labels - len(self.rows)
            return from_a_pool(errors, self.n_labels, self.hits, self.n_pool, self.delta)
        with double_precision():
            lost = self.n_pool - self.hits + errors
            return float(bounds.clopper_pearson(lost, self.n_pool, upper_delta(self.delta)))

    def _errors_allowed(self, target: float) -> int:
        """The most errors among the labels with which the target is met; -1 if none."""
        low, high = -1, len(self.rows) + 1
        while high - low > 1:
            errors = min(2 * low + 2, (low + high) // 2)
            low, high = (errors, high) if self._bound(errors) <= target else (low, errors)
        return low

    def _outlook(self) -> tuple[int, str]:
        best, stable = self._bound(0), self.hits / self.n_pool
        worth = self._labels_needed(best, 1 - stable)
        text = (
            f"Within {self.radius:.15g}, {stable:.1%} of the pool is proved stable, and an attack "
            f"breaks {self.broken / self.n_pool:.1%}. If none of the {len(self.rows):,} labels "
            f"shows an error, the bound will be {rounded(best, up=True)}, and they will be worth "
            f"about {worth:,} random ones."
        )
        if self.target is not None and (allowed := self._errors_allowed(self.target)) >= 0:
            text += f" The target of {self.target:.15g} allows {allowed:,} of them to be errors."
        return worth, text

    def _label_warnings(self) -> list[str]:
        return base.label_warnings(self.picks, self.labels, self.classes)

    def _conclude(self) -> Self:
        errors = int(base.wrong(self, self.picks).sum())
        c = replace(self, errors=errors, of_class=None, two_sided=False)
        n = 0 if c.labelled else min(c.hits, c.n_labels)
        if len(c.rows) != n or not 0 <= c.broken <= c.n_pool - c.hits or c.searched > c.labelled:
            raise ValueError("the rows and the counts do not fit the plan")
        # A radius that these counts chose needs a lower limit that holds at every count.
        side = c.delta * _SIDE_SHARE / (c.n_pool if c.searched else 1)
        upper, others = c._bound(c.errors), []
        with double_precision():
            mass, lower = (float(bounds.mass_lower(k, c.n_pool, side)) for k in (c.hits, c.broken))
            if not c._counts_every_row:
                plain = float(bounds.clopper_pearson(c.estimate * n, n, c.delta))
                note = "expected from as many random rows, each labelled and verified"
                others = [base.Comparison("Clopper-Pearson", plain, False, note)]
        if c.searched:
            # The radius was chosen by these counts, so only the target is certified.
            upper, mass = c.target if c.target and upper <= c.target else 1.0, 0.0
        c = replace(c, risk_upper=upper, risk_lower=lower, mass_lower=mass)
        return replace(c, comparisons=(*others,), assumptions=(*_assumptions(c),))


def upper_delta(delta: float) -> float:
    """What is left for the upper bound beside two lower ones."""
    return delta * (1 - 2 * _SIDE_SHARE) * (1 - 1e-15)


def from_a_pool(errors: int, n_labels: int, hits: int, n_pool: int, delta: float) -> float:
    """The upper bound. The limits on the mass that it rests on include a record's `mass_lower`."""
    own, share = delta * (1 - _SIDE_SHARE) * (1 - 1e-15), 2 * _SIDE_SHARE / (1 - _SIDE_SHARE)
    with double_precision():
        counts = errors, n_labels, hits, n_pool
        return float(bounds.robust_risk(*counts, own, mass_share=share * (1 + 1e-14)))


def _assumptions(c: RobustCertificate) -> Iterator[str]:
    yield base.INDEPENDENT_POOL
    chosen = "the target" if c.searched else "the radius"
    yield (
        f"The model, {chosen}, the number of labels, delta and the seed were fixed without the "
        "rows that were counted, and this is the only certificate from them that is reported."
    )
    yield "An input's label is also the right class for every change of it within the radius."
    yield f"{base.what_runs(c)} A tie between scores is an error."
