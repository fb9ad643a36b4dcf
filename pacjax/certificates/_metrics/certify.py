"""From predictions and some metrics to a plan, or with every label to a certificate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pacjax import metrics
from pacjax._frames import check_independent
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Input
from pacjax.certificates._metrics import counting, steering
from pacjax.certificates._metrics.counting import Pool
from pacjax.certificates._metrics.record import MetricCertificate, MetricPlan, Part
from pacjax.certificates._metrics.steering import Rows, Units
from pacjax.certificates._metrics.threshold import with_a_threshold
from pacjax.metrics import Metric

Metrics = Metric | Sequence[Metric] | None

# This share of a part's units is set aside to plan on, if that is within these numbers.
_SHARE_SET_ASIDE, _LEAST_SET_ASIDE, _MOST_SET_ASIDE = 0.1, 30, 4000


def inputs(c: MetricCertificate) -> list[Input]:
    check = "test" if c.labelled else "pool"
    said = ["old", "new"] if c.compared else ["predictions" if c.labelled else "pool"]
    columns = {"labels": c.labelled, "groups": c.grouped, "slices": c.sliced}
    return [
        *(Input(role, "predictions", scored=c.scored, check=check) for role in said),
        *(Input(role, "labels", check=check, plain=True) for role in columns if columns[role]),
    ]


def _listed(metric: Metrics) -> tuple[Metric, ...]:
    found: Any = [metrics.error_rate()] if metric is None else metric
    found = (*found,) if isinstance(found, tuple | list) else (found,)
    if not found or not all(isinstance(one, Metric) for one in found):
        raise TypeError("metric must be such as pacjax.metrics.precision(1), or a list of those")
    if sum(one.name == "custom" for one in found) > 1:
        raise ValueError("a certificate takes one function of your own; give each its own delta")
    if len({bool(one.label_span) for one in found if one.name != "custom"}) > 1:
        raise ValueError("the labels are either classes or numbers, so these metrics do not mix")
    return found


def _check_metric(metric: Metric, c: MetricCertificate, rows: Rows) -> None:
    if c.compared and metric.name in ("share", "mean"):
        raise ValueError(f"the {metric} is the same for any model, so there is nothing to compare")
    c._check_target(metric)
    if metric.name in ("cost", "false-positive-rate") and not all(
        base.has_class(said).all() for said in (rows.said, rows.old)
    ):
        raise ValueError(f"a blank prediction has no {metric}; give the class that it counts as")
    if metric.of_class is None:
        return
    is_predicted = all((said == metric.of_class).any() for said in (rows.said, rows.old))
    needs_one = metric.name == "precision" and not c.searched
    if metric.of_class not in c.classes or (needs_one and not is_predicted):
        remedy = "so it has no precision" if metric.of_class in c.classes else "nor listed"
        raise ValueError(
            f"the class {metric.of_class!r} is never predicted, {remedy}; the classes are "
            f"{[*c.classes]!r:.200}"
        )


def _draft(metric: Metrics, given: dict[str, Any], **fields: Any) -> tuple[MetricCertificate, dict]:
    """All that is settled before the rows are counted, and the inputs as a check has them."""
    given, listed = {k: v for k, v in given.items() if v is not None}, _listed(metric)
    base.check_rows(**given)
    said = {
        k: base.as_predictions(k, given[k])
        for k in given
        if k not in ("labels", "groups", "slices")
    }
    indexes = [base.rows_of(one) for one in (*said.values(), given.get("labels"))]
    given = {role: said.get(role) or base.as_column(role, given[role]) for role in given}
    are_values = any(map(base.are_values, said.values()))
    on_numbers = any(one.label_span for one in listed)
    if are_values and not on_numbers and any(one.name == "custom" for one in listed):
        if listed[1:]:
            raise ValueError(
                "your function takes numbers, and these metrics classes; give it alone"
            )
        on_numbers = True
    known: dict[str, Any] = {"classes": (), "all_classes": False}
    if not on_numbers:
        known = base.known_classes(*map(counting.as_classifier, said.values()))
    if fields["largest_group"] is not None:
        fields["largest_group"] = base.check_budget(fields["largest_group"], "largest_group")
        if "groups" not in given:
            raise ValueError("the largest size of a group needs groups; give them, or leave it out")
    delta = fields["delta"] = base.check_delta(fields["delta"])
    fields |= {"seed": base.check_seed(fields["seed"]), "two_sided": bool(fields["two_sided"])}
    c = MetricCertificate(
        metrics=listed,
        n_pool=0,
        labelled="labels" in given,
        compared="old" in given,
        scored=are_values or "pool" in given,
        grouped="groups" in given,
        sliced="slices" in given,
        warnings=base.announce(base.delta_warnings(delta)),
        **known | fields,
    )
    hashes = {
        role: base.hash_of_predictions(one, scored=c.scored) if role in said else base.hash_of(one)
        for role, one in given.items()
    }
    rows = counting.rows_of(on_numbers, *reversed(said.values()))
    for one in listed:
        _check_metric(one, c, rows)
    for index in indexes if not c.grouped else ():
        check_independent("the data", index, rows.said)
    return replace(c, **base.provenance(None, **hashes)), given


def _labels(c: MetricCertificate, name: str, labels: Any, n: int) -> np.ndarray:
    if c._on_numbers:
        return base.as_values(labels, n)
    base.require_names(name, labels, c.classes)
    return base.as_labels(labels, n, c.classes, c.all_classes)


def count(c: MetricCertificate, given: base.Given, _: Progress = silent) -> MetricCertificate:
    pool = counting.pool_of(c, given)
    if not c.labelled:
        return counting.with_the_pool(c, pool, [*counting.shuffle(c, pool)])
    labels = _labels(c, "the labels", given["labels"], len(pool.rows.said))
    c._check_classes(labels)
    if not all(metric._is_computable for metric in c.metrics):
        return c
    if c.searched:
        return with_a_threshold(c, given["predictions"], labels == 1)
    return counting.with_every_label(c, pool, labels)


def certify_metrics(metric: Metrics, given: dict[str, Any], **fields: Any) -> MetricCertificate:
    """From `predictions` and `labels`, with any `groups` and `slices`."""
    return count(*_draft(metric, given, **fields))._conclude()


def _design_rows(c: MetricCertificate, design: Any, pool: Rows) -> tuple[Rows, np.ndarray]:
    if not isinstance(design, tuple | list) or len(design) != 2:
        raise TypeError("design must be a pair (predictions, labels)")
    base.check_rows(design=design[0], labels=design[1])
    said = base.as_predictions("the first part of design", design[0])
    rows = counting.rows_of(c._on_numbers, said)
    if pool.score.any() and not rows.score.any():
        raise ValueError("the design rows need the same score as the pool")
    if len(np.unique(rows.score)) > 100:  # fewer scores cannot tell rows apart
        base.check_held_out("pool", rows.score[:, None], pool.score[:, None])
    return rows, _labels(c, "the design labels", design[1], len(said))


def _budgets(total: int, sizes: list[int]) -> list[int]:
    """Equal shares, with what a small slice cannot use passed on to the others."""
    if total < len(sizes):
        raise ValueError(f"{total:,} labels are too few for {len(sizes):,} slices")
    found = [0] * len(sizes)
    for done, i in enumerate(np.argsort(sizes, kind="stable")):
        found[i] = min(sizes[i], (total - sum(found)) // (len(sizes) - done))
    return found


def _steer(
    c: MetricCertificate, part: Part, pool: Pool, units: Units, design: tuple | None
) -> Part:
    """Plan on the design rows, or on units that are then not counted."""
    aside = min(int(_SHARE_SET_ASIDE * part.n_units), _MOST_SET_ASIDE)
    if c.compared or part.budget >= part.n_units:
        return part
    if design is not None and not (c.grouped or c.sliced):
        rows, turns = design[0], np.arange(len(design[1]))
        units = Units(turns, turns, np.ones(len(turns)))
    elif aside >= _LEAST_SET_ASIDE:
        part = replace(part, n_units=part.n_units - aside, n_set_aside=aside)
        units = counting.split(units, aside)[0]
        units = counting.thin(c, pool.rows, units, counting.most_in_a_group(part))
        rows = pool.rows.select(units.rows)
    else:
        return part
    guides = [steering.guess(series, *(design or (rows, None))) for series in c._series]
    sizes: dict[str, Any] = {"n_units": part.n_units, "budget": part.budget, "delta": c._each}
    found = steering.plan(c._series, guides, rows, units, is_calibrated=bool(design), **sizes)
    return replace(part, guides=found)


def plan_metrics(
    metric: Metrics, given: dict[str, Any], *, n_labels: int, design: Any = None, **fields: Any
) -> MetricPlan:
    """From a `pool`, or from an `old` and a `new` model's predictions."""
    c, given = _draft(metric, given, budget=base.check_budget(n_labels), **fields)
    pool = counting.pool_of(c, given)
    shuffled = [*counting.shuffle(c, pool)]
    design = None if design is None else _design_rows(c, design, pool.rows)
    budgets = _budgets(c.budget, [c.budget if c.grouped else len(one.rows) for one in shuffled])
    parts = [
        Part(name, int(units.unit[-1]) + 1, budget=budget)
        for name, units, budget in zip(pool.slices, shuffled, budgets, strict=True)
    ]
    c = replace(c, parts=(*parts,))
    parts = [
        _steer(c, part, pool, units, design) for part, units in zip(parts, shuffled, strict=True)
    ]
    planned_on = ("labels" if design else "scores") if any(part.guides for part in parts) else None
    # Only now do the counted rows have any effect.
    c = counting.with_the_pool(replace(c, parts=(*parts,), planned_on=planned_on), pool, shuffled)
    return MetricPlan(c, base.rows_of(given["new" if c.compared else "pool"]))
