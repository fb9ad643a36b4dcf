"""What a certificate of some metrics holds, and its limits. See `docs/proofs/metrics.md`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._escaping import printable
from pacjax._numerics import ratio
from pacjax._outward import confidence_level, directed_float, rounded
from pacjax._precision import double_precision
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class
from pacjax.certificates._metrics.steering import NO_GUIDE, Guide, Rows, Series
from pacjax.metrics import Metric

Value = int | float | str
_MOST_STATED = 4


@dataclass(frozen=True)
class Limit:
    """One metric's limits, on one slice if any. A side that is not bounded is at the range's end.

    After `compare`, they are on the new model's value less the old one's. `estimate` and its
    `standard_error` are no claim, and the first is None if no row counted towards it.
    """

    metric: Metric
    slice: Class | None
    lower: float
    upper: float
    estimate: float | None
    standard_error: float

    @property
    def name(self) -> str:
        return f"{self.metric}" + printable(f" in slice {self.slice}") * (self.slice is not None)


@dataclass(frozen=True)
class Part:
    """A slice, or all the rows. The last three have an entry for each series that is bet on.

    Attributes:
        n_units: The rows or groups that were counted, beside `n_set_aside` to plan on.
        budget: The most labels that it could take.
        guides: The plan; none if every row that needs a label gets one.
        steps: Those of `ratio.Game`, by column, before any label of a sheet is added.
        counts: In place of steps, the successes and trials of a binomial.
    """

    slice: Class | None
    n_units: int
    n_set_aside: int = 0
    budget: int = 0
    guides: tuple[Guide, ...] = ()
    steps: tuple[tuple[tuple[float, ...], ...], ...] = ()
    counts: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class MetricCertificate(base.PoolRecord):
    """With confidence 1 - delta, every one of `limits` holds. `risk_upper` is 1.

    Attributes:
        lower: With `upper` and `estimate`, those of the only limit; None if there are several.
        limits: One for each slice and metric.
        metrics: What was asked for.
        labelled: Whether every row came with its label, so that there was no plan.
        compared: Whether the limits are on a new model's values less an old one's.
        scored: Whether the predictions' confidences or values were used.
        grouped: Whether groups of rows are the independent units.
        largest_group: If it is given, each row weighs the same; and otherwise each group.
        searched: Whether `threshold` was chosen on these rows, to meet the metric's target.
        budget: The most labels that were to be spent.
        planned_on: "labels" of design rows, or only "scores"; None if there was nothing to plan.
        parts: The slices, with what their rows gave.
        picks: The prediction at each of `rows`, and `old_picks` any old model's.
        part_of: Each row's part, with its step there in `step_of` and its factor in `weights`.
        labels: Those of the first so many `rows`.
        own_values: The scaled values of the user's own function at those.

    The other attributes are those of `PoolRecord` and `Record`.
    """

    method: str = "metrics"
    lower: float | None = None
    upper: float | None = None
    estimate: float | None = None
    limits: tuple[Limit, ...] = ()
    metrics: tuple[Metric, ...]
    labelled: bool = False
    compared: bool = False
    scored: bool = False
    grouped: bool = False
    largest_group: int | None = None
    sliced: bool = False
    searched: bool = False
    budget: int = 0
    planned_on: str | None = None
    parts: tuple[Part, ...] = field(default=(), repr=False)
    picks: tuple[Value, ...] = field(default=(), repr=False)
    old_picks: tuple[Value, ...] = field(default=(), repr=False)
    part_of: tuple[int, ...] = field(default=(), repr=False)
    step_of: tuple[int, ...] = field(default=(), repr=False)
    weights: tuple[float, ...] = field(default=(), repr=False)
    labels: tuple[Value, ...] = field(default=(), repr=False)  # type: ignore[assignment]
    own_values: tuple[float, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        claims = [f"the {one.name} is {self._in_words(one)}" for one in self.limits]
        if claims[_MOST_STATED:]:
            claims = [claims[0], f"{len(claims) - 1} other limits hold"]
        setting = "for the new model less the old one, " * self.compared
        setting += "with each row weighing one over its group's size, " * (
            self.grouped and not self.largest_group
        )
        if self.searched:
            setting += f"if a probability of at least {self.threshold!r} predicts class 1, "
        last = claims.pop()
        listed = f"{', '.join(claims)}, and {last}" if claims else last
        return f"With {confidence_level(self.delta)}, {setting}{listed}."

    def gap(self, first: Class, second: Class, metric: Metric | None = None) -> tuple[float, float]:
        """Limits on a metric in one slice less that in another, inside the same delta.

        Args:
            metric: One of `metrics`; by default the first.
        """
        wanted = self.metrics[0] if metric is None else metric
        found = {one.slice: one for one in self.limits if one.metric == wanted}
        if not (self.sliced and {first, second} <= found.keys()):
            raise ValueError(f"give two of the slices, which are {[*found] * self.sliced}")
        return _less(found[first], found[second])

    def advice(self, target: float | None = None) -> str:
        """It is "stop" if every target is met, "give up" if one is out of reach, or "go on".

        Args:
            target: For each metric that has none of its own.
        """
        if not (wanted := [*self._targets(target)]):
            raise ValueError("give a target, since no metric has one of its own")
        said = {
            ratio.advice(margin, one.standard_error, len(self.labels), len(self.rows), self._each)
            for one, _, margin, is_met in wanted
            if not is_met
        }
        return "give up" if "give up" in said else "go on" if said else "stop"

    def _targets(self, target: float | None) -> Iterator[tuple[Limit, str, float, bool]]:
        """Each one's limit and words, by how much the estimate beats it, and whether it is met."""
        for one in self.limits:
            own = one.metric
            if target is not None and own.at_least is own.at_most is None:
                self._check_target(own := own.meeting(target))
            ends = ("least", own.at_least, 1, one.lower), ("most", own.at_most, -1, one.upper)
            for word, end, sign, limit in ends:
                if end is not None:
                    margin = math.inf if one.estimate is None else sign * (one.estimate - end)
                    yield one, f"at {word} {end:.15g}", margin, sign * (limit - end) >= 0

    def _check_target(self, metric: Metric) -> None:
        low, high = metric.span
        low, high = (low - high, high - low) if self.compared else (low, high)
        for end in (metric.at_least, metric.at_most):
            if end is not None and not low <= end <= high:
                raise ValueError(
                    f"the {metric} is from {low:g} to {high:g}, so has no target {end:g}"
                )

    def _check_classes(self, labels: Any) -> None:
        """Unlike an error rate, these metrics can gain from a label that is not what was meant."""
        if self._on_numbers:
            return
        found = np.unique(labels).tolist()
        base.refuse_strangers(found, self.classes, "the model never predicts")
        if found == [0, 1] and len(self.classes) > 3 and not self.all_classes and len(labels) >= 30:
            raise ValueError(
                f"the labels are 0 and 1, but the predictions take {len(self.classes)} values; if "
                "those are scores, scale them to lie from 0 to 1, or else list the classes"
            )

    def _in_words(self, one: Limit) -> str:
        words = f"at least {rounded(one.lower, up=False)}", f"at most {rounded(one.upper, up=True)}"
        return " and ".join(
            w for w, wanted in zip(words, self._sides(one.metric), strict=True) if wanted
        )

    def _sides(self, metric: Metric) -> tuple[bool, bool]:
        if self.two_sided or self.sliced:
            return True, True
        return (
            metric.bad_side != "high" or metric.at_least is not None,
            metric.bad_side != "low" or metric.at_most is not None,
        )

    def _series_of(self, metric: Metric) -> list[Series]:
        """Two ratios with different denominators have no difference that is one ratio."""
        sides = self._sides(metric)
        if self.compared and metric.name in ("precision", "f1"):
            return [Series(metric, "new", sides), Series(metric, "old", sides[::-1])]
        return [Series(metric, "difference" if self.compared else "new", sides)]

    @property
    def _series(self) -> list[Series]:
        return [one for metric in self.metrics for one in self._series_of(metric)]

    @property
    def _each(self) -> float:
        """The share of delta for one side of one series in one part."""
        count = sum(sum(one.sides) for one in self._series) * len(self.parts)
        return directed_float(Fraction(self.delta) / count, up=False)

    @property
    def _on_numbers(self) -> bool:
        return not self.classes

    def _counted_labels(self, labels: Any, n: int) -> np.ndarray:
        if not all(metric._is_computable for metric in self.metrics):
            raise ValueError("a saved plan does not keep your function; in Python, give function=")
        return base.as_values(labels, n) if self._on_numbers else super()._counted_labels(labels, n)

    @property
    def _in_batches(self) -> bool:
        return True

    def _outlook(self) -> tuple[int, str]:
        n, stop = len(self.rows), "You may label them in batches, and stop at any point."
        if self.planned_on != "labels" or not all(part.guides for part in self.parts):
            return n, (
                f"There are {n:,} rows to label. With no design labels to go by, the plan cannot "
                f"tell how many random ones they are worth. {stop}"
            )
        worths = (min(guide.worth for guide in part.guides) for part in self.parts)
        worth = math.ceil(min(sum(worths), 1e12))
        return worth, (
            f"There are {n:,} rows to label. They should be worth about {worth:,} random labels, "
            f"going by the labelled design rows. {stop}"
        )

    def _label_warnings(self) -> list[str]:
        self._check_classes(self.labels)
        return []

    def _conclude(self) -> Self:
        columns = self.picks, self.part_of, self.step_of, self.weights
        if {*map(len, columns)} != {len(self.rows)} or len(self.labels) > len(self.rows):
            raise ValueError("the rows and the labels do not fit the plan")
        said = np.array(self.picks[: (n := len(self.labels))])
        rows = Rows(said, said, np.array(self.old_picks[:n]) if self.compared else said)
        terms, own_values = [], ()
        for one in self._series:
            if n and one.metric._is_computable:
                terms.append(one.terms(rows, np.array(self.labels)))
            else:
                terms.append(np.stack([np.reshape(self.own_values, n), np.ones(n)]))
            own_values = (*terms[-1][0].tolist(),) if one.metric.name == "custom" else own_values
        limits = []
        for p in range(len(self.parts)):
            found = (self._limit(p, i, one, terms[i]) for i, one in enumerate(self._series))
            for metric in self.metrics:
                new, *old = (next(found) for _ in self._series_of(metric))
                limits.append(_difference(new, *old) if old else new)
        only = {key: None if limits[1:] else getattr(limits[0], key) for key in _OF_THE_ONLY}
        claims: dict[str, Any] = only | {"risk_upper": 1.0, "mass_lower": 0.0}
        return replace(
            self,
            limits=(*limits,),
            own_values=own_values,
            assumptions=(*_assumptions(self),),
            **claims,
        )

    def _game(self, p: int, i: int, terms: np.ndarray) -> ratio.Game:
        """With the labels added, up to the first step of this part that lacks one."""
        part, n = self.parts[p], len(self.labels)
        steps, guide = np.array(part.steps[i]).T, part.guides[i] if part.guides else NO_GUIDE
        mine, step_of = np.array(self.part_of) == p, np.array(self.step_of, int)
        added = (terms * np.array(self.weights[:n])[None]).T
        np.add.at(steps[:, 6:8], step_of[:n][mine[:n]], added[mine[:n]])
        steps = steps[: step_of[n:][mine[n:]].min(initial=len(steps))]
        return ratio.Game(steps, part.n_units, part.budget, guide.prior, guide.caps, guide.gap)

    def _limit(self, p: int, i: int, series: Series, terms: np.ndarray) -> Limit:
        part, (metric, _, sides), delta = self.parts[p], series, self._each
        if part.counts[i:] and part.counts[i]:
            lower, upper, estimate, error = _binomial(metric, part.counts[i], sides, delta)
        else:
            game = self._game(p, i, terms)
            lower = ratio.lower_limit(game, delta) if sides[0] else 0.0
            upper = ratio.upper_limit(game, delta) if sides[1] else 1.0
            estimate, error = ratio.estimate(game.steps)
        if self.searched:
            # The threshold was chosen by these counts, so only the target is certified.
            lower = metric.at_least if metric.at_least and lower >= metric.at_least else 0.0
        low, high = metric.span
        low, high = (low - high, high - low) if series.of == "difference" else (low, high)
        # Scaling to [0, 1] and back moves a value by a few roundings of the range's ends.
        slack, width = 1e-14 * max(-low, high) * (not self.searched), high - low
        lower, upper = max(low + width * lower - slack, low), min(low + width * upper + slack, high)
        estimate = None if estimate is None else low + width * estimate
        return Limit(metric, part.slice, lower, upper, estimate, float(width * error))


_OF_THE_ONLY = ("lower", "upper", "estimate")


def _binomial(
    metric: Metric, counts: Sequence[int], sides: tuple[bool, bool], delta: float
) -> tuple[float, float, float | None, float]:
    """Given its denominator, the numerator is binomial. For F1 that is Jaccard's index, J."""
    k, n = counts
    with double_precision():
        lower = float(bounds.clopper_pearson_lower(k, n, delta)) if sides[0] else 0.0
        upper = float(bounds.clopper_pearson(k, n, delta)) if sides[1] else 1.0
    rate = k / max(n, 1)
    error = math.sqrt(rate * (1 - rate) / max(n, 1))
    if metric.name == "f1":
        error *= 2 / (1 + rate) ** 2
        lower, upper, rate = (2 * j / (1 + j) for j in (lower, upper, rate))
    return lower, upper, rate if n else None, error


def _less(a: Limit, b: Limit) -> tuple[float, float]:
    return math.nextafter(a.lower - b.upper, -math.inf), math.nextafter(a.upper - b.lower, math.inf)


def _difference(new: Limit, old: Limit) -> Limit:
    estimate = None if new.estimate is None or old.estimate is None else new.estimate - old.estimate
    error = new.standard_error + old.standard_error
    return Limit(new.metric, new.slice, *_less(new, old), estimate, error)


def _assumptions(c: MetricCertificate) -> Iterator[str]:
    units = "groups" if c.grouped else "rows"
    yield (
        f"The {units} are independent draws from the distribution that the model will meet, and "
        "the labels are the truth. If they were sorted, the seed was picked at random."
    )
    yield (
        "The model, the metrics, any slices and design rows, the size of the sample, delta and the "
        "seed were fixed without the rows that were counted, and this is the only certificate from "
        "them that is reported, but for earlier looks at the same sheet."
    )
    yield "What the model says of a row depends on that row alone."
    for low, high in dict.fromkeys(m.label_span for m in c.metrics if m.label_span):
        yield f"No label that could ever be drawn is under {low:.15g} or over {high:.15g}."
    for low, high in (m.span for m in c.metrics if m.name == "custom"):
        yield f"The user's function is never under {low:.15g} or over {high:.15g}."
    if c.largest_group:
        yield f"No group that could ever be drawn has more than {c.largest_group:,} rows."
    if len(c.labels) < len(c.rows):
        yield f"Labelling stopped after {len(c.labels):,} rows, in the plan's order."


@dataclass(frozen=True, eq=False)
class MetricPlan(base.Plan[MetricCertificate]):
    """The rows of a pool to label, all at once or in `batches`."""

    def certify(
        self,
        labels: ArrayLike | Sequence[Any],
        *,
        names: Sequence[Class] = (),
        function: Any = None,
    ) -> MetricCertificate:
        """The certificate from the labels of `rows`, or of as many `batches` as you have.

        You may look as often as you like, and stop when `advice` says so.

        Args:
            labels: One for each of `rows`, with None or NaN for those of later batches.
            names: Any further classes, that no model predicted and the predictions did not list.
            function: That of a custom metric, if the plan was saved and opened again.
        """
        metrics = [m._with(_function=function) if function else m for m in self.draft.metrics]
        plan = replace(self, draft=replace(self.draft, metrics=(*metrics,)))
        return base.Plan.certify(plan, labels, names=names)
