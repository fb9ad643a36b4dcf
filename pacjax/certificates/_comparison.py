"""Is a new model worse than an old one, and by how much? See `docs/proofs/error-rates.md`.

Where the two give the same class, the difference of their losses is 0 with nothing to assume. An
unlabelled pool measures how often they disagree, and every label goes to a disagreement.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._frames import check_independent
from pacjax._numerics import ratio
from pacjax._outward import confidence_level, rounded
from pacjax._precision import double_precision
from pacjax._random import stream
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, Input, Plan, Predictions
from pacjax.certificates._metrics import from_flags
from pacjax.certificates._metrics.certify import Metrics, plan_metrics
from pacjax.certificates._metrics.counting import as_classifier
from pacjax.certificates._metrics.record import MetricCertificate
from pacjax.verify import Model

_ASSUMPTIONS = (
    base.INDEPENDENT_POOL,
    "Both models, the number of labels, delta and the seed were fixed without the pool, and this "
    "is the only comparison on it that is reported.",
    "The two models' predictions are for the same rows in the same order, and each depends on its "
    "own row alone.",
)
# On fewer rows than this, a class may be one model's alone by chance.
_OFTEN = 10
_POOL = Input("pool", "rows")


@dataclass(frozen=True, kw_only=True)
class ModelComparison(base.PoolRecord):
    """With confidence 1 - delta, new error rate less old is at most `difference_upper`.

    It says nothing of either error rate alone, so `risk_upper` is 1.

    Attributes:
        difference_upper: The bound. Below 0, the new model is the better.
        difference_lower: A lower bound, which is -1 unless the claim is two-sided.
        disagreements: The rows of the pool to which the two models give different classes.
        budget: The most labels that were to be spent.
        worse: The labelled disagreements at which only the old model is right.
        better: Those at which only the new one is.
        old_picks: The old model's class at each of `rows`.
        new_picks: The new one's.
        turns: Each of those rows' place in the random order of the bets. If labelling
            stopped early, `labels` are those of the rows with the first turns.
        by_betting: Whether the bound is from those bets, or else `bounds.risk_difference`.
        joint: Whether it was made by a bound that pacjax cannot compute.

    The other attributes are those of `PoolRecord` and `Record`.
    """

    method: str = "compare"
    difference_upper: float = 1.0
    difference_lower: float = -1.0
    comparisons: tuple[base.Comparison, ...] = ()
    disagreements: int = 0
    budget: int
    worse: int = 0
    better: int = 0
    old_picks: tuple[Class, ...] = field(default=(), repr=False)
    new_picks: tuple[Class, ...] = field(default=(), repr=False)
    turns: tuple[int, ...] = field(default=(), repr=False)
    by_betting: bool = False
    joint: bool = False

    @property
    def n(self) -> int:
        """The number of labels."""
        return len(self.labels or self.rows)

    @property
    def estimate(self) -> float:
        """An unbiased estimate of the difference."""
        return self.disagreements / self.n_pool * (self.worse - self.better) / max(self.n, 1)

    @property
    def upper(self) -> float:
        """`difference_upper`, by the name that it has for any metric."""
        return self.difference_upper

    @property
    def lower(self) -> float:
        """`difference_lower`, by the name that it has for any metric."""
        return self.difference_lower

    def advice(self, target: float) -> str:
        """It is "stop" if the target is met, "give up" if it is out of reach, or "go on"."""
        if self.difference_upper <= target:
            return "stop"
        error = (
            self.disagreements / self.n_pool * (self.worse + self.better + 1) ** 0.5 / (self.n or 1)
        )
        margin, delta = target - self.estimate, base.side_delta(self)
        return ratio.advice(margin, error, self.n, len(self.rows), delta)

    @property
    def _in_batches(self) -> bool:
        return self.by_betting

    def _first(self, n: int) -> np.ndarray:
        """The places among `rows` of those whose turns come first, in that order."""
        return np.argsort(self.turns)[:n] if self.by_betting else np.arange(len(self.rows))

    def _wrong(self) -> list[np.ndarray]:
        """The old model's errors among the labels, and the new one's."""
        columns = self.old_picks, self.new_picks, self.turns if self.by_betting else self.rows
        if {*map(len, columns)} != {len(self.rows)}:
            raise ValueError("each of the rows needs a turn, and a prediction of each model")
        places = np.sort(self._first(self.n)).tolist()
        rows, *picks = (
            [one[i] for i in places] for one in (self.rows, self.old_picks, self.new_picks)
        )
        return [base.wrong(replace(self, rows=(*rows,)), own) for own in picks]

    def _game(self, differences: np.ndarray) -> ratio.Game:
        """A row's term is 1 where only the new model is wrong, 0 where only the old, or a half."""
        turns, places = np.sort(self.turns).astype(int), self._first(self.n)
        differences = differences[places.argsort().argsort()]
        if (np.diff([-1, *turns, self.n_pool]) < 1).any():
            raise ValueError("the order of the rows does not fit the plan")
        end = self.n_pool if self.n == self.disagreements else turns[self.n - 1] + 1
        cuts = ratio.cut(self.n_pool, turns[: self.n], end)
        steps = np.outer(np.diff(cuts, prepend=-1) - 1, [1, 0.5, 1, 0.25, 0.5, 1, 0, 0, 0])
        steps[:, 6:8] = 0.5, 1
        labelled = cuts.searchsorted(turns[: self.n])
        steps[labelled, 6], steps[labelled, 8] = (1 + differences) / 2, 1
        return ratio.Game(steps, self.n_pool, self.budget)

    def __str__(self) -> str:
        claim = f"at most {rounded(self.difference_upper, up=True)}"
        if self.two_sided:
            claim = f"at least {rounded(self.difference_lower, up=False)} and {claim}"
        return (
            f"With {confidence_level(self.delta)}, the new model's error rate less the old one's "
            f"is {claim}."
        )

    def _outlook(self) -> tuple[int, str]:
        if not self.disagreements:
            return (
                self.n_pool,
                "The models agree on every row, so none needs a label.",
            )
        worth = self.n * self.n_pool // self.disagreements
        return worth, (
            f"The models disagree on {self.disagreements:,} of the pool's {self.n_pool:,} rows. "
            f"The {self.n:,} rows to label are all among those. It would take about {worth:,} "
            "random labels to find as many disagreements."
        )

    def _label_warnings(self) -> list[str]:
        # A misspelt label would make both models wrong, which can hide that the new one is worse.
        base.refuse_strangers(self.labels, self.classes, "neither model ever predicts")
        neither = np.all(self._wrong(), axis=0).sum()
        return bool(neither > 10 + 0.8 * self.n) * [
            f"Both models are wrong on {neither:,} of the {self.n:,} labelled rows. If the labels "
            "are on other rows, or not numbered as the predictions are, the certificate is void."
        ]

    def _conclude(self) -> Self:
        (old, new), delta = self._wrong(), base.side_delta(self)
        if len(self.rows) != min(self.budget, self.disagreements):
            raise ValueError("the number of labels is not the one planned")
        worse, better = int((new & ~old).sum()), int((old & ~new).sum())
        if self.by_betting:
            game = self._game(1.0 * new - old)
            upper = min(2 * ratio.upper_limit(game, delta) - 1 + 1e-15, 1.0)
            lower = (
                max(2 * ratio.lower_limit(game, delta) - 1 - 1e-15, -1.0)
                if self.two_sided
                else -1.0
            )
        else:
            rest = self.n, self.disagreements, self.n_pool, delta
            with double_precision():
                upper = float(bounds.risk_difference(worse, better, *rest))
                lower = (
                    -float(bounds.risk_difference(better, worse, *rest)) if self.two_sided else -1.0
                )
        return replace(
            self,
            worse=worse,
            better=better,
            difference_upper=upper,
            difference_lower=lower,
            joint=False,
            risk_upper=1.0,
            mass_lower=0.0,
            assumptions=_ASSUMPTIONS,
        )


class _ComparisonPlan(Plan[ModelComparison]):
    """Its record lists rows and labels in the pool's order, and its sheet in that of the turns."""

    @property
    def _queue(self) -> np.ndarray:
        return np.array(self.draft.rows, np.int64)[self.draft._first(len(self.draft.rows))]

    def _labels(self) -> Sequence[Class]:
        labels = self.draft.labels
        return [labels[i] for i in self.draft._first(len(labels)).argsort().argsort()]

    def _certify_first(self, n: int, labels: Any, names: Sequence[Class]) -> ModelComparison:
        if self.draft.by_betting and np.shape(labels) == (n,) and not np.ma.is_masked(labels):
            labels = [labels[i] for i in self.draft._first(n).argsort()]
        return super()._certify_first(n, labels, names)


def compare(
    old: Predictions | ArrayLike,
    new: Predictions | ArrayLike,
    *,
    n_labels: int,
    delta: float = 0.05,
    seed: int | None = None,
    two_sided: bool = False,
    metric: Metrics = None,
    groups: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    largest_group: int | None = None,
) -> Plan:
    """Choose which rows to label, to bound how much worse a new model is than an old one.

    Only rows on which the two disagree are labelled. The bound is exact, assumes nothing of
    either model, and holds wherever the labelling stops.

    Args:
        old: One model's predictions for a pool of unlabelled inputs, drawn independently and used
            for nothing else.
        new: The other's, for the same rows in the same order.
        n_labels: How many rows you will label. Fewer are asked for if the models disagree on fewer.
        delta: The total probability that the certificate is wrong.
        seed: Picks the rows. By default it is a fresh one, which the certificate records.
        two_sided: Bound the difference from below too, with half of delta for each side.
        metric: What to bound in place of the error rate, from `pacjax.metrics`; or a list.
        groups: For each row its patient, query or the like. Groups are then the independent units.
        slices: For each row a class, such as its site. Each slice gets limits on both sides.
        largest_group: A size that no group exceeds. With it each row weighs the same, and without
            it each group.

    Returns:
        A plan. Label its `rows`, and give the labels to its `certify`.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=10_000)
        >>> plan = compare(Predictions(x > 0.05), Predictions(x > -0.02), n_labels=100)
        >>> plan.certify(x[plan.rows] > 0).difference_upper < 0
        True
    """
    if any(one is not None for one in (metric, groups, slices, largest_group)):
        options: dict[str, Any] = {
            "n_labels": n_labels,
            "delta": delta,
            "seed": seed,
            "two_sided": two_sided,
        }
        given = {"old": old, "new": new, "groups": groups, "slices": slices}
        plan = plan_metrics(metric, given, largest_group=largest_group, **options)
        if not plan.draft._on_numbers:
            _check_alike(*(as_classifier(base.as_predictions("one", one)) for one in (old, new)))
        return plan
    old, new = base.check_predictions("old", old), base.check_predictions("new", new)
    base.check_rows(old=old, new=new)
    for one in (old, new):
        check_independent("the pool", base.rows_of(one), one.classes)
    delta, known = base.check_delta(delta), base.known_classes(old, new)
    hashes = base.model_hashes(old_model=old, new_model=new)
    hashes |= {"old": base.hash_of(old.classes), "new": base.hash_of(new.classes)}
    c = ModelComparison(
        delta=delta,
        seed=base.check_seed(seed),
        two_sided=bool(two_sided),
        by_betting=True,
        budget=base.check_budget(n_labels),
        n_pool=len(old),
        **known,
        **base.provenance(None, **hashes),
    )
    c = _with_the_pool(c, old, new)
    _check_alike(old, new)
    return _ComparisonPlan(
        replace(c, warnings=base.announce(base.delta_warnings(delta))), base.rows_of(old)
    )


def _check_alike(old: Predictions, new: Predictions) -> None:
    # If they spell one class in two ways, the model that is unlike the labels is always wrong.
    if (ours := _own_class(old, new)) and (theirs := _own_class(new, old)):
        raise ValueError(
            f"only the old model predicts {ours[0]!r}, and only the new one {theirs[0]!r}; spell "
            "and number their classes alike, or if those are two classes, list all the classes in "
            "both names= or in --classes"
        )
    if (old.classes != new.classes).any() and not base.are_aligned(old, new):
        _check_order(old.classes, new.classes)


def _own_class(one: Predictions, other: Predictions) -> list[Class]:
    """The commonest class, if any, that one predicts often and the other does not know of."""
    known = other.classes if other.names is None else other.names
    names, counts = np.unique(one.classes, return_counts=True)
    counts[np.isin(names, np.unique(known)) | ~base.has_class(names)] = 0
    return [names.item(counts.argmax())] * bool(counts.max() >= _OFTEN)


def _check_order(old: np.ndarray, new: np.ndarray) -> None:
    """With no ids to go by, refuse what two sets of rows in different orders look like."""
    names, codes = np.unique(np.concatenate([old, new]), return_inverse=True)
    counts = [np.bincount(part, minlength=len(names)) for part in np.split(codes, 2)]
    # How often each would change its class from one row to the next, were its rows shuffled.
    changes = [len(old) - own @ (own / len(old)) for own in counts]
    by_chance = len(old) - counts[0] @ (counts[1] / len(old))
    steps = [one[1:] != one[:-1] for one in (old, new)]
    are_grouped = all(s.sum() < c - 2.5 * c**0.5 for s, c in zip(steps, changes, strict=True))
    # In a pool that is sorted by its true class, an error mostly stands alone among its neighbours.
    is_alone = np.any([np.r_[True, step] & np.r_[step, True] for step in steps], axis=0)
    if are_grouped and is_alone[old != new].mean() < 1 / 3:
        sign = "each model's rows are sorted by its own predictions, throughout or within groups"
    elif min(changes) > 50 and (old != new).sum() > 0.8 * by_chance:  # Cohen's kappa is under 0.2
        sign = "the models agree little more often than by chance"
    else:
        return
    raise ValueError(
        f"{sign}, as if the rows were in different orders or the classes numbered differently; "
        "line them up, and show it by the rows' ids: a column in both files, named with "
        "--id-column if it only counts the rows, or in Python a named pandas index on both"
    )


def _with_the_pool(c: ModelComparison, old: Predictions, new: Predictions) -> ModelComparison:
    if len(old) != len(new):
        raise ValueError(
            f"the old model has {len(old):,} predictions and the new one {len(new):,}; both must "
            "be for the same rows in the same order"
        )
    differ = old.classes != new.classes
    rows = base.draw_rows(differ, c.budget, c.seed, "rows to label")
    if c.by_betting:
        # These are the keys that drew them, so they are the first disagreements in the keys' order.
        keys = stream(c.seed, "rows to label").random_raw(len(old))
        c = replace(c, turns=(*np.sort(keys).searchsorted(keys[rows]).tolist(),))
    return replace(
        c,
        n_pool=len(old),
        disagreements=int(differ.sum()),
        rows=tuple(rows.tolist()),
        old_picks=tuple(old.classes[rows].tolist()),
        new_picks=tuple(new.classes[rows].tolist()),
    )


def _inputs(c: ModelComparison) -> list[Input]:
    predictors = {
        r: base.Predictor(Input(r, "classifier"), _POOL, c.classes) for r in ("old", "new")
    }
    return [
        Input(role, "predictions", check="pool", made_by=predictor.if_recorded_in(c))
        for role, predictor in predictors.items()
    ]


def _from_files(
    old: Annotated[Predictions, Input("old", "predictions")],
    new: Annotated[Predictions, Input("new", "predictions")],
    /,
    *,
    budget: int = 500,
    two_sided: bool = False,
    delta: float = 0.05,
    seed: int | None = None,
    metric: list[str] | None = None,
    largest_group: int | None = None,
    classes: Sequence[Class] = (),
    columns: Mapping[str, Any] = {},
    note: base.Note,
) -> Plan | ModelComparison | MetricCertificate:
    """Before replacing a model: bound how much worse the new one is, from where they disagree.

    The first step writes a sheet of rows to label, and the second reads it back with --labels. If
    the models agree on every row, the first gives the certificate. --target is on the new error
    rate less the old; below 0, the new model must be the better.

    Example: `pacjax compare old.csv new.csv --budget 300 --out plan`

    Args:
        old: The old model's predictions for unlabelled rows, drawn at random and never used for
            anything else. With --pool, its ONNX file instead.
        new: The new model's, for the same rows in the same order.
    """
    budget = base.check_budget(budget, "--budget")
    plan = compare(
        old,
        new,
        n_labels=budget,
        delta=delta,
        seed=seed,
        two_sided=two_sided,
        **from_flags(metric, largest_group, classes, columns),
    )
    if len(plan.rows):
        return plan
    note(str(plan))
    return plan.certify([])


def _from_models(
    old: Annotated[Model, Input("old", "classifier")],
    new: Annotated[Model, Input("new", "classifier")],
    /,
    *,
    pool: Annotated[np.ndarray, _POOL],
    budget: int = 500,
    two_sided: bool = False,
    delta: float = 0.05,
    seed: int | None = None,
    classes: Sequence[Class],
    note: base.Note,
) -> Plan | ModelComparison | MetricCertificate:
    """Compare two ONNX models.

    Args:
        pool: The inputs on which to run two ONNX models.
    """
    first, second = (base.predict(model, pool, names=classes) for model in (old, new))
    return _from_files(
        first,
        second,
        budget=budget,
        two_sided=two_sided,
        delta=delta,
        seed=seed,
        note=note,
    )


def evidence(c: ModelComparison) -> list[tuple[str, str]]:
    """The counts, each with what it counts."""
    return [
        ("Pool rows where the models disagree", f"{c.disagreements:,} of {c.n_pool:,}"),
        ("Labels, all among those", f"{c.n:,}"),
        ("Only the old model is right", f"{c.worse:,}"),
        ("Only the new model is right", f"{c.better:,}"),
        ("Both are wrong", f"{c.n - c.worse - c.better:,}"),
        ("Estimated difference, new less old", f"{c.estimate:.4g}"),
    ]


def plain_claim(c: ModelComparison) -> str:
    """With no negative number."""
    upper, lower = c.difference_upper, c.difference_lower
    opening = f"With {confidence_level(c.delta)}, the new model's error rate is"
    if upper < 0:
        claim = f"{opening} below the old one's by at least {rounded(-upper, up=False)}"
        return claim + f", and by at most {rounded(-lower, up=True)}" * c.two_sided + "."
    claim = f"{opening} above the old one's by at most {rounded(upper, up=True)}"
    if c.two_sided and lower > 0:
        return f"{claim}, and by at least {rounded(lower, up=False)}."
    return claim + f", or below it by at most {rounded(abs(lower), up=True)}" * c.two_sided + "."


def _draw(c: ModelComparison, axes: Any) -> None:
    lower = c.difference_lower if c.two_sided else None
    base.draw_intervals(axes, [("new less old", lower, c.estimate, c.difference_upper)])
    axes.axvline(0, color="0.3", linestyle=":")
    axes.set_xlabel("difference in error rate; below 0, the new is better")


def _report(c: ModelComparison, _: np.ndarray | None) -> base.Report:
    body: list[base.Section] = [
        "Where the two models give the same class, neither can be the better. An unlabelled pool "
        "measured how often they disagree, and labels measured which is then right. This says "
        "nothing of how good either model is.",
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), evidence(c)),
        base.Figure(
            "The difference", {"interval": functools.partial(_draw, c)}, base.INTERVALS, height=1.6
        ),
    ]
    settings = {"Seed": c.seed, "Bound": "by betting" if c.by_betting else "with δ split"}
    return base.Report(plain_claim(c), base.confidence(c), body, settings)


def _outcome(c: ModelComparison, target: float | None) -> base.Outcome | None:
    found = base.against_target("a difference, new less old,", c.difference_upper, target)
    if found is None or target is None or c.n == len(c.rows):
        return found
    return found._replace(advice=base.in_words(c.advice(target)))


KIND = base.Kind(
    ModelComparison,
    methods=("compare",),
    inputs=_inputs,
    count=lambda c, given, _: _with_the_pool(c, given["old"], given["new"]),
    conclude=ModelComparison._conclude,
    report=_report,
    commands=(_from_files, _from_models),
    plan=_ComparisonPlan,
    outcome=_outcome,
    least_target=-1,
)
