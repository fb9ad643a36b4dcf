"""An error rate from fewer labels, with no assumption. `docs/proofs/error-rates.md` has the proof.

A threshold on a score cuts the inputs in two. An unlabelled pool measures the mass of each side,
and labels measure the error rate of each, with more than their share spent on the doubtful side.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds, metrics, planning
from pacjax._frames import check_independent
from pacjax._outward import confidence_level, rounded
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, Finding, Input, Plan, Predictions
from pacjax.certificates._metrics import from_flags
from pacjax.certificates._metrics.certify import Metrics, plan_metrics
from pacjax.regions.internal import Strata, choose_strata, guessed_errors
from pacjax.verify import Arithmetic, Method, Model
from pacjax.verify.internal import Precision

# With no design rows, this share of the pool is set aside to plan on, up to so many rows.
_SHARE_SET_ASIDE, _MOST_SET_ASIDE = 0.1, 4000
# `bounds.stratified` holds the mass above its lower limit at this share of delta, at no more cost.
_MASS_SHARE = 1 / 200
_POOL, _ROWS = Input("pool", "predictions", scored=True), Input("pool", "rows")


@dataclass(frozen=True, kw_only=True)
class StratifiedCertificate(base.PoolRecord):
    """With confidence 1 - delta, the model's error rate is at most `risk_upper`.

    Attributes:
        risk_lower: It is also at least this, which is 0 unless the claim is two-sided.
        mass_lower: With a verified radius, a lower bound on the share of inputs whose class is
            proved not to change within `epsilon`; and otherwise 0. It is inside the same delta.
        score: "confidence" or "radius".
        epsilon: The region is the inputs whose score is at least this; None if there is none.
        stratified: False if the plan chose plain random sampling instead.
        hits: The counted rows of the pool that are in the region.
        n_set_aside: The rows of the pool that the plan was made on, which were not counted.
        n_inside: The labels in the region; 0 for plain sampling.
        errors_inside: The errors among those.
        n_outside: The other labels.
        errors_outside: The errors among those.
        inside: Whether each of `rows` counts as inside.
        picks: The model's class at each.
        planned_on: "labels" of design rows, or only "scores"; None if there was nothing to plan.
        expected: The bound that the plan foresaw, at the error rate `expected_risk`.
        verifier: The method that proved the radii.
        arithmetic: What they hold for.
        max_radius: The largest radius that was tried.
        domain: The (lower, upper) limits to which the cubes were clipped, if any.
        curves: For each "threshold", its "mass" and the bound "expected", on the planning rows.

    The other attributes are those of `PoolRecord` and `Record`.
    """

    method: str = "stratified"
    risk_lower: float = 0.0
    comparisons: tuple[base.Comparison, ...] = ()
    score: str
    epsilon: float | None
    stratified: bool
    hits: int = 0
    n_set_aside: int
    n_inside: int = 0
    errors_inside: int = 0
    n_outside: int = 0
    errors_outside: int = 0
    inside: tuple[bool, ...] = field(default=(), repr=False)
    picks: tuple[Class, ...] = field(default=(), repr=False)
    planned_on: str | None
    expected: float
    expected_risk: float
    verifier: str | None = None
    arithmetic: Precision | None = "real"
    max_radius: float | None = None
    domain: tuple[tuple[float, ...], tuple[float, ...]] | None = field(default=None, repr=False)
    curves: dict[str, list[float]] = field(repr=False, compare=False)

    @property
    def n(self) -> int:
        """The number of labels."""
        return self.n_inside + self.n_outside

    @property
    def lower(self) -> float:
        """`risk_lower`, by the name that it has for any metric."""
        return self.risk_lower

    @property
    def upper(self) -> float:
        """`risk_upper`, by the name that it has for any metric."""
        return self.risk_upper

    @property
    def estimate(self) -> float:
        """An unbiased estimate of the error rate."""
        mass = self.stratified * self.hits / self.n_pool
        inside, outside = max(self.n_inside, 1), max(self.n_outside, 1)
        return mass * self.errors_inside / inside + (1 - mass) * self.errors_outside / outside

    @property
    def worth(self) -> int:
        """About how many random labels plain Clopper-Pearson would need to match the bound."""
        return _labels_needed(self, self.risk_upper, self.estimate)

    def __str__(self) -> str:
        claim = f"at most {rounded(self.risk_upper, up=True)}"
        if self.two_sided:
            claim = f"at least {rounded(self.risk_lower, up=False)} and {claim}"
        if self.mass_lower:
            claim += f", and {_stability(self, rounded(self.mass_lower, up=False))}"
        return f"With {confidence_level(self.delta)}, the error rate is {claim}."

    def _outlook(self) -> tuple[int, str]:
        n, worth = len(self.rows), _labels_needed(self, self.expected, self.expected_risk)
        if not self.stratified:
            return n, f"Stratifying would gain nothing here, so the plan is {n:,} random rows."
        forecast = f"They should be worth about {worth:,} random labels, going by the design rows."
        if self.planned_on == "scores":
            # A useless score saves nothing, and a good one about a half. This lies between.
            worth = min(worth, round(1.25 * n))
            forecast = "With no design labels, it cannot tell how many random ones they are worth."
        return worth, (
            f"{self.hits / self.n_pool:.1%} of the pool has a {self.score} of at least "
            f"{self.epsilon:.15g}. Of the {n:,} rows to label, {sum(self.inside):,} are among "
            f"those. {forecast}"
        )

    def _label_warnings(self) -> list[str]:
        if self.two_sided:  # a misspelt label is an error too many, which raises the lower bound
            base.refuse_strangers(self.labels, self.classes, "the model never predicts")
        return base.label_warnings(self.picks, self.labels, self.classes)

    def _conclude(self) -> Self:
        wrong, inside = base.wrong(self, self.picks), np.array(self.inside, bool)
        if inside.shape != wrong.shape or (inside.any() and not self.stratified):
            raise ValueError("the rows inside the region do not fit the plan")
        c = replace(
            self,
            n_inside=int(inside.sum()),
            errors_inside=int(wrong[inside].sum()),
            n_outside=int((~inside).sum()),
            errors_outside=int(wrong[~inside].sum()),
        )
        delta, mass, others = base.side_delta(c), 0.0, []
        with double_precision():
            if c.score == "radius" and c.epsilon is not None:
                mass = float(bounds.mass_lower(c.hits, c.n_pool, delta * _MASS_SHARE))
            limits: tuple[Any, Any] = bounds.stratified, bounds.stratified_lower
            counts: tuple = (
                c.errors_inside,
                c.n_inside,
                c.errors_outside,
                c.n_outside,
                c.hits,
                c.n_pool,
            )
            if c.stratified:
                plain = float(bounds.clopper_pearson(c.estimate * c.n, c.n, delta))
                note = "expected from as many random labels"
                others = [base.Comparison("Clopper-Pearson", plain, False, note)]
            else:
                limits, counts = (bounds.clopper_pearson, bounds.clopper_pearson_lower), counts[2:4]
                if c.epsilon is not None:  # here the mass has to be paid for
                    delta = math.nextafter(delta * (1 - _MASS_SHARE), 0)
            upper = float(limits[0](*counts, delta))
            lower = float(limits[1](*counts, delta)) if c.two_sided else 0.0
        return replace(
            c,
            risk_upper=upper,
            risk_lower=lower,
            mass_lower=mass,
            comparisons=tuple(others),
            assumptions=(*_assumptions(c),),
        )


def _labels_needed(c: StratifiedCertificate, target: float, risk: float) -> int:
    if not c.stratified:
        return len(c.rows)
    with double_precision():
        needed = planning.labels_needed(min(target, 1), base.side_delta(c), risk=min(risk, 1))
    return math.ceil(min(float(needed), 1e12))


def _stability(c: StratifiedCertificate, share: str) -> str:
    return (
        f"for a share of at least {share} of the inputs the model's class is proved not to change "
        f"if no feature moves by more than {c.epsilon:.15g}"
        + " within the domain"
        * (c.domain is not None)
    )


def _assumptions(c: StratifiedCertificate) -> Iterator[str]:
    yield base.INDEPENDENT_POOL
    yield (
        "The model, any design rows, the number of labels, delta and the seed were fixed without "
        "the rows that were counted, and this is the only plan for them that is reported."
    )
    yield "The model's class and score for a row depend on that row alone."
    if c.score == "radius":
        yield "The error rate is that of the model as it was run. Its stability rests on this too:"
        yield base.what_runs(c)


def stratify(
    pool: Predictions | ArrayLike,
    *,
    n_labels: int,
    design: tuple[Predictions | ArrayLike, ArrayLike | Sequence[Class]] | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    two_sided: bool = False,
    metric: Metrics = None,
    groups: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    largest_group: int | None = None,
) -> Plan:
    """Choose which rows of a pool to label, for a tighter bound than random labels give.

    For the error rate, gradient descent chooses a threshold on the score, and how to split the
    labels between its two sides. For another `metric`, or one with a target, each row gets its own
    chance of a label, and the labels may come in batches. The bound is exact either way, and
    assumes nothing about the score: a poor one only makes it wider.

    Args:
        pool: Predictions for unlabelled inputs, drawn independently and used for nothing else. With
            the verified radii of `predict`, the certificate also bounds the share that is stable.
            For a `metric`, an array of values or of probabilities of class 1 will do.
        n_labels: How many rows you will label. Fewer are asked for only if the pool is smaller.
        design: (predictions, labels) for other rows, to plan on. A validation set will do, but not
            the training data, on which the model errs too rarely. Without it, a random tenth of the
            pool is set aside for that, up to 4,000 rows.
        delta: The total probability that the certificate is wrong.
        seed: Picks the rows. By default it is a fresh one, which the certificate records.
        two_sided: Bound the error rate from below too, with half of delta for each side.
        metric: What to bound in place of the error rate, from `pacjax.metrics`; or a list.
        groups: For each row its patient, query or the like. Groups are then the independent units.
        slices: For each row a class, such as its site. Each slice gets limits on both sides.
        largest_group: A size that no group exceeds. With it each row weighs the same, and without
            it each group.

    Returns:
        A plan. Label its `rows`, and give the labels to its `certify`.

    Raises:
        ValueError: If a side has fewer rows than the plan needs. That is rare unless the pool is
            unlike the design rows.

    Examples:
        >>> random = np.random.default_rng(0)
        >>> chance = random.beta(0.1, 0.1, 20_000)
        >>> truth = random.random(20_000) < chance
        >>> plan = stratify(Predictions(chance > 0.5, np.c_[chance, 1 - chance]), n_labels=500)
        >>> certificate = plan.certify(truth[plan.rows])
        >>> certificate.risk_upper < certificate.comparisons[0].risk_upper
        True
    """
    options: dict[str, Any] = {"n_labels": n_labels, "design": design, "two_sided": two_sided}
    options |= {"delta": delta, "seed": base.check_seed(seed)}
    is_plain = groups is None and slices is None and largest_group is None
    is_the_error_rate = is_plain and metric in (metrics.error_rate(), [metrics.error_rate()])
    is_the_error_rate &= isinstance(pool, Predictions) and not base.are_values(pool)
    if (is_plain and metric is None) or (is_the_error_rate and design is None):
        return _by_two_strata(pool, **options)
    given = {"pool": pool, "groups": groups, "slices": slices}
    plan = plan_metrics(metric, given, largest_group=largest_group, **options)
    # Both forecasts are from the design rows alone.
    if is_the_error_rate and (other := _by_two_strata(pool, **options)).worth >= 0.95 * plan.worth:
        return other
    return plan


def _by_two_strata(
    pool: Any, *, n_labels: int, design: Any, delta: float, seed: int, two_sided: bool
) -> Plan[StratifiedCertificate]:
    pool, n_labels = base.check_predictions("pool", pool), base.check_budget(n_labels)
    delta = base.check_delta(delta)
    check_independent("the pool", base.rows_of(pool), pool.classes)
    origin, alarms = base.origin_of(pool), [*base.delta_warnings(delta)]
    score, scores = origin.score if origin else "confidence", pool.confidence
    hashes = base.model_hashes(model=pool)
    hashes["pool"] = base.hash_of_predictions(pool, scored=origin is None)
    n_aside = min(int(_SHARE_SET_ASIDE * len(pool)), _MOST_SET_ASIDE)
    planning_rows = None
    if scores is None:
        alarms.append("The predictions have no confidence to stratify by, so the rows are random.")
    elif design is not None:
        planning_rows = _design_rows(design, pool)
        hashes["design"] = base.digest(*planning_rows)
        if len(np.unique(planning_rows[0])) > 100:  # fewer scores cannot tell rows apart
            base.check_held_out("pool", planning_rows[0][:, None], scores[:, None])
    elif n_aside and n_labels < len(pool) - n_aside:
        aside = scores[~_rows_to_count(len(pool), n_aside, seed)]
        planning_rows = aside, guessed_errors(aside, may_be_probabilities=score == "confidence")
    n_aside *= design is None and planning_rows is not None
    n_pool = len(pool) - n_aside
    n = min(n_labels, n_pool)

    strata, epsilon = Strata(None, n, 0.0, 1.0, {}), None
    if planning_rows is not None:
        with double_precision():
            each = delta / (2 if two_sided else 1)
            strata = choose_strata(*planning_rows, n, n_pool, each, guessed=design is None)
        epsilon = strata.threshold
        if epsilon is None and score == "radius":
            # Plain sampling can still state how stable the model is, at a typical radius.
            epsilon = float(rounded(np.median(planning_rows[0]), up=False, digits=2)) or None
    c = StratifiedCertificate(
        delta=delta,
        seed=seed,
        two_sided=bool(two_sided),
        score=score,
        epsilon=epsilon,
        stratified=strata.threshold is not None,
        n_pool=n_pool,
        n_set_aside=n_aside,
        n_inside=n - strata.n_outside,
        n_outside=strata.n_outside,
        planned_on=planning_rows and ("scores" if design is None else "labels"),
        expected=strata.expected,
        expected_risk=strata.risk,
        curves=strata.curves,
        warnings=base.announce(alarms),
        verifier=origin and origin.verifier,
        arithmetic=origin and origin.arithmetic,
        max_radius=origin and origin.max_radius,
        domain=origin and origin.domain,
        **base.known_classes(pool),
        **base.provenance(None, **hashes),
    )
    # Only now do the counted rows have any effect.
    return Plan(_with_the_pool(c, pool), base.rows_of(pool))


def _design_rows(design: Any, pool: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Their scores, and their errors as 0 or 1."""
    if not isinstance(design, tuple | list) or len(design) != 2:
        raise TypeError("design must be a pair (predictions, labels)")
    said = base.check_predictions("the first part of design", design[0])
    scores = [getattr(base.origin_of(one), "score", "confidence") for one in (said, pool)]
    if said.confidence is None or scores[0] != scores[1]:
        raise ValueError(f"the design rows need the same score as the pool: a {scores[1]}")
    base.check_rows(design=said, labels=design[1])
    known = base.known_classes(said, pool)
    base.require_names("the design labels", design[1], known["classes"])
    labels = base.as_labels(design[1], len(said), **known)
    return said.confidence, (said.classes != labels).astype(float)


def _rows_to_count(size: int, n_aside: int, seed: int) -> np.ndarray:
    counted = np.ones(size, bool)
    counted[base.draw_rows(counted, n_aside, seed, "rows to plan on")] = False
    return counted


def _with_the_pool(c: StratifiedCertificate, pool: Predictions) -> StratifiedCertificate:
    """With the mass counted, and the planned numbers of rows drawn from each side."""
    counted = _rows_to_count(len(pool), c.n_set_aside, c.seed)
    held = np.zeros(len(pool), bool)
    if c.epsilon is not None and pool.confidence is not None:
        held = counted & (pool.confidence >= c.epsilon)
    inside, parts = held & c.stratified, []
    for side, mask, n in (
        ("at least", inside, c.n_inside),
        ("below", counted & ~inside, c.n_outside),
    ):
        # Fewer labels there would be a size that depends on the pool, which the proof rules out.
        if mask.sum() < n:
            raise ValueError(
                f"the plan needs {n:,} rows with a {c.score} {side} {c.epsilon}, but the pool has "
                f"{mask.sum():,}; it is unlike the rows that the plan was made on, so plan again "
                "on a fresh pool, without design rows or with fewer labels"
            )
        parts.append(base.draw_rows(mask, n, c.seed, "rows to label"))
    rows = np.sort(np.concatenate(parts))
    return replace(
        c,
        n_pool=int(counted.sum()),
        hits=int(held.sum()),
        rows=tuple(rows.tolist()),
        inside=tuple(inside[rows].tolist()),
        picks=tuple(pool.classes[rows].tolist()),
    )


def _inputs(c: StratifiedCertificate) -> list[Input]:
    """The design rows only steered the plan, so a check has no use for them."""
    options: dict[str, Any] = {}
    if c.score == "radius":
        domain = c.domain and tuple(np.squeeze(end) for end in c.domain)
        options = {"score": c.score, "max_radius": c.max_radius, "method": c.verifier}
        options |= {"arithmetic": c.arithmetic, "domain": domain or None}
    predictor = base.Predictor(base.CLASSIFIER, _ROWS, c.classes, options).if_recorded_in(c)
    return [replace(_POOL, made_by=predictor)]


def _radii(c: StratifiedCertificate, given: base.Given, _: Progress) -> Iterator[Finding]:
    origin = base.origin_of(given["pool"]) if "pool" in given else None
    if c.score == "radius" and origin is None:
        yield Finding("radii", "unchecked", "They were not verified again from the model.")
    elif c.score == "radius" and origin is not None:
        same = (origin.score, origin.domain) == (c.score, c.domain)
        same &= c.arithmetic in (origin.arithmetic, "real")
        passed = "They were verified again in float64, with rounding allowed for."
        yield base.finding("radii", same, passed, "These are not radii as stated.")


def _from_files(
    pool: Annotated[Predictions, _POOL],
    /,
    *,
    design: Annotated[Any, replace(_POOL, role="design", labelled=True, counted=False)] = None,
    budget: int = 500,
    two_sided: bool = False,
    delta: float = 0.05,
    seed: int | None = None,
    metric: list[str] | None = None,
    largest_group: int | None = None,
    classes: Sequence[Class] = (),
    columns: Mapping[str, Any] = {},
    note: base.Note,
) -> Plan:
    """With unlabelled rows: pick the few to label that best bound an error rate or a --metric.

    The first step writes a sheet of rows to label, and says how many random labels they should be
    worth. The second reads it back with --labels.

    Example: `pacjax stratify predictions.csv --budget 500 --out plan`

    Args:
        pool: The model's prediction and confidence for unlabelled rows, drawn at random and never
            used for anything else. With --model, the inputs instead.
        design: The same for other rows, with their labels, to plan on. A validation set will do,
            but not the training data. Without it, a part of the pool is set aside.
    """
    if pool.confidence is None and not metric:
        note("The pool has no confidence that was found; --confidence-column names one.")
    elif design is not None and design[0].confidence is None and not metric:
        raise ValueError("the design file has no column of confidences; give it the pool's")
    budget = base.check_budget(budget, "--budget")
    return stratify(
        pool,
        n_labels=budget,
        design=design,
        delta=delta,
        seed=seed,
        two_sided=two_sided,
        **from_flags(metric, largest_group, classes, columns),
    )


def _from_a_model(
    pool: Annotated[np.ndarray, _ROWS],
    /,
    *,
    model: Annotated[Model, base.CLASSIFIER],
    design: Annotated[Any, Input("design", "rows", labelled=True, counted=False)] = None,
    budget: int = 500,
    two_sided: bool = False,
    delta: float = 0.05,
    seed: int | None = None,
    score: Literal["confidence", "radius"] = "confidence",
    max_radius: float | None = None,
    domain: tuple[float, float] | None = None,
    method: Method | None = None,
    arithmetic: Arithmetic | None = None,
    classes: Sequence[Class],
    progress: Progress,
    note: base.Note,
) -> Plan:
    """Stratify the inputs of an ONNX model.

    Args:
        model: An ONNX file, to run on the pool and the design rows.
        score: With --model, what to stratify by: its confidence, by default, or the radius within
            which its class is proved not to change. That also certifies the share that is stable.
        max_radius: The largest radius to try, in the inputs' units; 1 by default.
        method: How to verify the radii; crown by default.
    """
    given = {"max_radius": max_radius, "domain": domain, "method": method, "arithmetic": arithmetic}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name in options if score != "radius" else ():
        raise ValueError(f"--{name.replace('_', '-')} needs --score radius; leave it out")
    run: Any = functools.partial(
        base.predict, model, names=classes, score=score, progress=progress, **options
    )
    design = design and (run(design.x), np.take(classes, design.y))
    return _from_files(
        run(pool),
        design=design,
        budget=budget,
        two_sided=two_sided,
        delta=delta,
        seed=seed,
        note=note,
    )


def evidence(c: StratifiedCertificate) -> list[tuple[str, str]]:
    """The counts, each with what it counts."""
    rows = [("Rows set aside to plan on", f"{c.n_set_aside:,}")] * bool(c.n_set_aside)
    if c.epsilon is not None:
        region = f"Pool rows with a {c.score} of at least {c.epsilon:.15g}"
        rows.append((region, f"{c.hits:,} of {c.n_pool:,}"))
    if not c.stratified:
        return [*rows, ("Errors among random rows", f"{c.errors_outside:,} in {c.n:,} labels")]
    return [
        *rows,
        ("Errors among those", f"{c.errors_inside:,} in {c.n_inside:,} labels"),
        ("Errors among the others", f"{c.errors_outside:,} in {c.n_outside:,} labels"),
        ("Estimated error rate", f"{c.estimate:.4g}"),
        ("Random labels that a plain test would need", f"about {c.worth:,}, against {c.n:,}"),
    ]


def bounds_side_by_side(c: StratifiedCertificate) -> list[tuple[str, str, str]]:
    own = ("Certificate (stratified)" if c.stratified else "Clopper-Pearson", c.risk_upper, "sound")
    others = ((other.name, other.risk_upper, other.note) for other in c.comparisons)
    return [(name, rounded(value, up=True), note) for name, value, note in (own, *others)]


def _draw_strata(c: StratifiedCertificate, axes: Any) -> None:
    mass = c.hits / c.n_pool
    errors = mass * c.errors_inside / c.n_inside / c.estimate if c.estimate else np.nan
    inside = np.array([mass, c.n_inside / c.n, errors])
    names = ["inputs", "labels", "errors"]
    axes.barh(names, inside, label=f"{c.score} ≥ {c.epsilon:.6g}")
    axes.barh(names, 1 - inside, left=inside, label="the others")
    axes.set(xlim=(0, 1), xlabel="share on each side")
    axes.yaxis.set_inverted(True)


def _draw_plan(c: StratifiedCertificate, axes: Any) -> None:
    with double_precision():
        plain = bounds.clopper_pearson(c.expected_risk * c.n, c.n, base.side_delta(c))
    axes.plot(c.curves["mass"], c.curves["expected"], color="C2", label="with the best split")
    axes.axhline(float(plain), color="0.3", linestyle=":", label="plain Clopper-Pearson")
    at = np.searchsorted(c.curves["threshold"], c.epsilon or 0)
    axes.plot(c.curves["mass"][at], c.expected, "o", color="C2", label="the plan")
    axes.set(xlim=(0, 1), xlabel="mass above the threshold", ylabel="bound foreseen")


def _draw_plain(c: StratifiedCertificate, axes: Any) -> None:
    base.draw_intervals(axes, [("error rate", c.risk_lower, c.estimate, c.risk_upper)])


def _report(c: StratifiedCertificate, _: np.ndarray | None) -> base.Report:
    summary = "Stratifying would have gained nothing, so random rows of the pool were labelled."
    draw = functools.partial(_draw_plain, c)
    figure = base.Figure("The bound", {"interval": draw}, base.INTERVALS, height=1.4)
    if c.stratified:
        summary = (
            f"A threshold on the {c.score} cut the inputs in two. An unlabelled pool measured how "
            "common each side is, and labels measured the errors on each. The bound is exact, and "
            f"assumes nothing about the {c.score}."
        )
        caption = (
            "The errors are estimated from the labels. The curve is what the plan foresaw for each "
            f"threshold, from the planning rows' {c.planned_on}. That steered it, and is no claim."
        )
        strata, plan = functools.partial(_draw_strata, c), functools.partial(_draw_plan, c)
        figure = base.Figure("Where the labels went", {"strata": strata, "plan": plan}, caption)
    body: list[base.Section] = [
        summary,
        base.Bullets("What it assumes", c.assumptions),
        base.Table("The evidence", ("Count", "Value"), evidence(c)),
        base.Table("Bounds", ("Bound", "At most", "Standing"), bounds_side_by_side(c)),
        figure,
    ]
    return base.Report(str(c), base.confidence(c), body, {"Seed": c.seed, "Verifier": c.verifier})


KIND = base.Kind(
    StratifiedCertificate,
    methods=("stratified",),
    inputs=_inputs,
    count=lambda c, given, _: _with_the_pool(c, given["pool"]),
    conclude=StratifiedCertificate._conclude,
    report=_report,
    commands=(_from_files, _from_a_model),
    proofs=_radii,
    proof_names=lambda c: ["radii"] * (c.score == "radius"),
    plan=Plan,
)
