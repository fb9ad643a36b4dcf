"""What a quantification holds, and its intervals. `docs/proofs/failures.md` has the proof."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._arguments import check_finite
from pacjax._branching import Masses, Partition, Tree, partly_held, replay, roots_of
from pacjax._outward import confidence_level, rounded
from pacjax._precision import double_precision
from pacjax.certificates import _base as base
from pacjax.distributions import Distribution
from pacjax.distributions.internal import in_words
from pacjax.properties import GeneralClause, Property
from pacjax.verify.internal import Precision

_REST = 'the key "distribution" of the certificate\'s JSON'


@dataclass(frozen=True)
class Draws:
    """Of `n` draws, `sure` are proved to fail, and `possible` are not proved to pass."""

    n: int = 0
    sure: int = 0
    possible: int = 0


@dataclass(frozen=True)
class Counterexample:
    """A flat input at which the model is proved to fail, and the outputs that running it gave."""

    x: tuple[float, ...]
    y: tuple[float, ...]


@dataclass(frozen=True)
class IntervalComparison:
    """Another interval for the same probability, at the same delta. It is never chosen from."""

    name: str
    risk_lower: float
    risk_upper: float
    sound: bool
    note: str


@dataclass(frozen=True, kw_only=True)
class Quantification(base.Record):
    """How likely a model is to break a property, under a stated distribution of its inputs.

    Attributes:
        risk_lower: With `risk_upper`, an interval that holds it with confidence 1 - `delta`.
        proved_lower: With `proved_upper`, an interval that holds it for certain.
        mass_lower: A lower bound on the mass that is proved safe or unsafe.
        mass_unsafe: The mass of the boxes proved unsafe, as computed.
        mass_undecided: That of the boxes left undecided.
        mass_error: The most that the rounding errors in those two add up to.
        share_lower: With `share_upper`, certain limits on the share of the undecided mass that
            fails, from the linear bounds within its boxes.
        draws: The sample from the undecided boxes.
        plain_draws: A separate sample from the whole distribution, for comparison.
        counterexamples: A few failing inputs, if any was found.
        comparisons: Plain Monte Carlo's interval from `plain_draws`, if there are any; then, if
            `draws` are more, the one that it would be expected to give from as many.
        unsafe: The property, as `Property.to_dict` gives it.
        distribution: The distribution, as `Distribution.to_dict` gives it.
        input_shape: The shape in which the model takes an input.
        regions: The record of every step of the splitting.
        curves: The lists "proved_lower" and "proved_upper", after each number of "boxes".
        all_safe: Whether one call of alpha-CROWN on each cell proves that nothing fails.
        polytope_z: For each cell, how many deviations out its polytope's faces are; empty if no
            polytope was made.
        polytope_upper: The certain bound that those polytopes give.
        outside_draws: The sample from beyond the polytope's faces, made in place of `draws`. A
            failure counts only if it was reached through the first face that it is beyond.
        outside_lower: With `outside_upper`, limits on the sum of the sampled faces' masses.
        outside_rest: The most probability that failures beyond none of those can have.
        delta_share: The share of `delta` that the sample's interval is at. A sample that is sized
            by time sets a little aside, for the checkpoints at which it may have to end.
        arithmetic: What it is about: a run in "float32" or "float64", or the "real" network.

    The other attributes are those of `Record`.
    """

    mass_unsafe: float
    mass_undecided: float
    mass_error: float
    draws: Draws
    plain_draws: Draws
    counterexamples: tuple[Counterexample, ...]
    input_shape: tuple[int, ...]
    seed: int = field()
    unsafe: dict[str, Any] = field(repr=False)
    distribution: dict[str, Any] = field(repr=False)
    regions: Tree = field(repr=False, compare=False)
    method: str = "quantify"
    risk_lower: float = 0.0
    proved_lower: float = 0.0
    proved_upper: float = 1.0
    comparisons: tuple[IntervalComparison, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False, compare=False)
    share_lower: float = 0.0
    share_upper: float = 1.0
    all_safe: bool = False
    polytope_z: tuple[float, ...] = ()
    polytope_upper: float = 1.0
    outside_draws: Draws = Draws()
    outside_lower: float = 0.0
    outside_upper: float = 1.0
    outside_rest: float = 1.0
    delta_share: float = 1.0
    arithmetic: Precision = "real"

    def __str__(self) -> str:
        if self.proved_upper == 0:
            return "The probability of a failure is exactly 0, for certain."
        certain = interval_in_words(self.proved_lower, self.proved_upper)
        claim = f"The probability of a failure is {certain}, for certain."
        if not rests_on_chance(self):
            return claim
        likely = interval_in_words(self.risk_lower, self.risk_upper)
        chance = f"With {confidence_level(self.delta)}"
        if (self.proved_lower, self.proved_upper) == (0, 1):
            return f"{chance}, the probability of a failure is {likely}."
        return f"{claim} {chance}, it is {likely}."

    @functools.cached_property
    def _partition(self) -> Partition:
        distribution = Distribution.from_dict(self.distribution)
        roots = roots_of(Property.from_dict(self.unsafe), distribution)
        return replay(roots, distribution, self.regions)

    def status(self, x: ArrayLike) -> Any:
        """What is proved at an input, or at each of a stack of them.

        It is "safe", "unsafe" or "undecided"; or "outside" where the property does not apply or the
        distribution does not reach. A point on the face of a box may get either side's answer. A
        polytope bounds a mass, and decides no input here.
        """
        if "factor" in self.distribution:
            raise ValueError("with correlated inputs, the boxes that were proved are not of inputs")
        check_finite(x=x)
        points, size = np.asarray(x, np.float64), self.unsafe["n_inputs"]
        if points.shape in (self.input_shape, (size,)):
            return str(self._statuses(points.reshape(1, size))[0])
        if points.shape[1:] not in (self.input_shape, (size,)):
            raise ValueError(
                f"x must have shape {self.input_shape} or stack such, not {points.shape}"
            )
        return self._statuses(points.reshape(-1, size))

    def _statuses(self, points: np.ndarray) -> np.ndarray:
        found = self._partition.status(points)
        return np.where(self.all_safe & (found == "undecided"), "safe", found)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. The boxes are counted, not listed."""
        first = (
            "format_version",
            "method",
            "risk_lower",
            "risk_upper",
            "proved_lower",
            "proved_upper",
        )
        return dict.fromkeys(first) | super().to_dict()


def masses_of(q: Quantification) -> Masses:
    return Masses(q.mass_unsafe, q.mass_undecided, q.mass_error, q.share_lower, q.share_upper)


def rests_on_chance(q: Quantification) -> bool:
    """Whether sampling narrowed the interval that is certain."""
    sampled = bool(q.draws.n or q.outside_draws.n)
    return sampled and (q.risk_lower, q.risk_upper) != (q.proved_lower, q.proved_upper)


def interval_ends(lower: float, upper: float) -> tuple[str, str]:
    """Rounded outward, to enough digits that the width keeps two."""
    needed = np.log10(upper / (upper - lower)) if upper > lower else 0
    digits = int(np.clip(np.ceil(needed) + 2, 4, 10))
    return rounded(lower, up=False, digits=digits), rounded(upper, up=True, digits=digits)


def interval_in_words(lower: float, upper: float) -> str:
    return "between {} and {}".format(*interval_ends(lower, upper))


def _rate_limits(sure: float, possible: float, n: int, delta: float) -> tuple[float, float]:
    with double_precision():
        # One compiled kernel serves both sides.
        lower, upper = np.asarray(
            bounds.clopper_pearson(np.array([n - sure, possible]), n, delta / 2)
        )
    return max(1 - float(lower) - 2e-16, 0), float(upper)


def _comparisons(q: Quantification) -> tuple[IntervalComparison, ...]:
    plain, found = q.plain_draws, []
    if plain.n:
        limits = _rate_limits(plain.sure, plain.possible, plain.n, q.delta)
        found.append(
            IntervalComparison("Monte Carlo", *limits, True, f"sound, {plain.n:,} draws of its own")
        )
    if q.draws.n > plain.n:
        failures = min(q.mass_unsafe * q.draws.n + q.mass_undecided * q.draws.possible, q.draws.n)
        limits = _rate_limits(failures, failures, q.draws.n, q.delta)
        found.append(
            IntervalComparison("Monte Carlo", *limits, False, f"expected from {q.draws.n:,} draws")
        )
    return tuple(found)


def failure_in_words(unsafe: Property) -> list[str]:
    general = [c for case in unsafe.cases for c in case.clauses if isinstance(c, GeneralClause)]
    tie = "a tie is a failure"
    if any(clause.strict.any() for clause in general):
        tie = "a tie meets <= and >=, but not < or >"
    sentences = [
        "A failure is an input in one of the property's boxes whose outputs meet one of its unsafe "
        f"conditions, where {tie}. The property's numbers are rounded to float64."
    ]
    if any(clause.input_rows.any() for clause in general):
        sentences.append(
            "The property's constraints on the inputs are part of those conditions, and do not "
            "shape the distribution, which by default is uniform on the whole of the boxes. An "
            "input that breaks them counts as passing: the probability is not conditional on them."
        )
    return sentences


def conclude(q: Quantification) -> Quantification:
    """The record with its intervals and sentences worked out afresh from its masses and counts."""
    least, most = masses_of(q).proved
    most = 0.0 if q.all_safe else min(most, q.polytope_upper)
    lower, upper = least, most
    # Only one of the two samples is ever used, so they need not share delta.
    if (hits := q.outside_draws).n:
        rates = _rate_limits(hits.sure, hits.possible, hits.n, q.delta * q.delta_share)
        lower = min(max(q.outside_lower * rates[0], least), most)
        upper = max(min(q.outside_upper * rates[1] + q.outside_rest, most), least)
    elif q.draws.n:
        rates = _rate_limits(q.draws.sure, q.draws.possible, q.draws.n, q.delta * q.delta_share)
        # Boxes are drawn with shares that are whole multiples of 2^-62.
        error = q.mass_error + q.mass_undecided * 2e-12
        # A sample that misses may do so by enough to leave the certain interval altogether.
        lower = min(max(q.mass_unsafe + q.mass_undecided * rates[0] - error, least), most)
        upper = max(min(q.mass_unsafe + q.mass_undecided * rates[1] + error, most), least)
    inputs, unsafe = Distribution.from_dict(q.distribution), Property.from_dict(q.unsafe)
    stated = in_words(inputs, _REST)
    assumptions: tuple[str, ...] = (
        f"The inputs have this distribution: {stated}.",
        *failure_in_words(unsafe),
        base.what_runs(q),
    )
    if (held := partly_held(unsafe, inputs)) is not None:
        reach = (
            "has no end" if np.isinf([inputs.lower, inputs.upper]).any() else "lies partly outside"
        )
        assumptions += (
            f"The distribution {reach}, and the property's boxes hold at least "
            f"{rounded(held, up=False, digits=6)} of it. An input outside them counts as passing, "
            "whatever the model does there.",
        )
    if (lower, upper) != (least, most):
        assumptions += (
            "For the narrower interval only: the pseudo-random draws stand for independent ones, "
            "and the seed was not picked for its result.",
        )
    decided = 1 - (most - least)
    return replace(
        q,
        risk_lower=lower,
        risk_upper=upper,
        proved_lower=least,
        proved_upper=most,
        mass_lower=decided if most == 0 else max(decided - 3e-16, 0),
        assumptions=assumptions,
        comparisons=_comparisons(q),
    )
