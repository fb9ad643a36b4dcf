"""Precision, recall, means and the rest: from every label, from a plan, and in batches."""

import itertools
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

import pacjax
from pacjax import Predictions, metrics
from pacjax._numerics import ratio
from pacjax.certificates._metrics import steering

RANDOM = np.random.default_rng(0)
P = RANDOM.beta(0.15, 1.2, 6000)
Y = (RANDOM.random(6000) < P).astype(int)
SAID = Predictions(P >= 0.5, np.maximum(P, 1 - P))
DESIGN, POOL, TRUTH = (SAID[:2000], Y[:2000]), SAID[2000:], Y[2000:]
VALUES = RANDOM.uniform(1, 9, 6000)
TRUE_VALUES = VALUES + RANDOM.uniform(-1, 0.5, 6000)
COSTS = np.array([[0, 1], [9, 0]])


def first(plan, truth, count):
    """The labels, with NaN for all but those of the first batch."""
    labels, batch = np.full(len(plan.rows), np.nan), plan.batches(count)[0]
    labels[batch] = truth[plan.rows[batch]]
    return labels


def not_passed(*given, **data):
    return {f.name: f.status for f in pacjax.check(*given, **data) if f.status != "passed"}


def test_rates_of_labelled_rows_get_clopper_pearson_s_limits():
    (tn, fp), (fn, tp) = reference.confusion_matrix(Y, SAID.classes)
    listed = [
        f(1) for f in (metrics.precision, metrics.recall, metrics.f1, metrics.false_positive_rate)
    ]
    c = pacjax.certify_predictions(SAID, Y, metric=listed)
    precision, recall, jaccard = (stats.beta.ppf(0.0125, tp, k + 1) for k in (fp, fn, fp + fn))
    expected = [precision, recall, 2 * jaccard / (1 + jaccard), 0]
    assert [one.lower for one in c.limits] == pytest.approx(expected)
    assert c.limits[3].upper == pytest.approx(stats.beta.isf(0.0125, fp + 1, tn))
    assert (c.limits[2].estimate, c.lower) == (
        pytest.approx(reference.f1_score(Y, SAID.classes)),
        None,
    )
    assert pacjax.check(c, SAID, labels=Y).complete
    assert not_passed(c, SAID, labels=Y[::-1]) == {"test": "failed"}


@pytest.mark.parametrize(
    ("metric", "said", "labels", "values"),
    [
        (metrics.mean(0, 10), VALUES, TRUE_VALUES, TRUE_VALUES),
        (metrics.absolute_error(0, 10), VALUES, TRUE_VALUES, abs(VALUES - TRUE_VALUES)),
        (metrics.cost(COSTS), SAID, Y, COSTS[Y, SAID.classes]),
        (metrics.custom(np.subtract, -1, 1), VALUES, TRUE_VALUES, VALUES - TRUE_VALUES),
    ],
    ids=lambda one: getattr(one, "name", ""),
)
def test_a_mean_s_limit_is_close_to_the_normal_one(metric, said, labels, values):
    c = pacjax.certify_predictions(said, labels, metric=metric, delta=0.1, two_sided=True)
    normal = stats.norm.isf(0.05) * values.std() / 6000**0.5
    assert c.estimate == pytest.approx(values.mean())
    assert 0.9 < (c.upper - c.lower) / 2 / normal < 1.6


def test_the_bets_win_at_most_delta_of_the_time_over_every_sequence():
    """Each of 7 units is labelled by a fair coin, with a guess of 0.2 at a value of 0 or 1."""
    estimates, caps = np.array([0.2, -0.2, 1.8]), (*(1.8 - ratio.KNOTS),) * 2
    outcomes = np.array([*itertools.product(range(3), repeat=7)])
    limits = []
    for outcome in outcomes:
        steps = np.c_[np.zeros((7, 6)), estimates[outcome], np.ones(7), outcome > 0]
        limits.append(ratio.upper_limit(ratio.Game(steps, 7, 7, caps=caps, gap=0.5), 0.3))
    misses = [
        np.array([0.5, (1 - p) / 2, p / 2])[outcomes].prod(axis=1) @ (np.array(limits) < p)
        for p in np.linspace(0, 1, 101)
    ]
    assert 0.15 < max(misses) <= 0.3


def test_a_run_s_sums_never_overstate_the_capital():
    for size, stake in itertools.product((2, 5, 300), (0.01, 0.5, 0.99)):
        terms, m = np.stack([RANDOM.random(size) ** 4, np.ones(size)]), np.linspace(0, 1, 9)
        step = np.r_[ratio.runs(terms, np.array([size - 1]))[0], terms[:, -1]]
        exact = np.log1p(-stake * (terms[0][:, None] - m[None])).sum(axis=0)
        assert (ratio._gain(stake + 0 * m, step, m) <= exact + 1e-12).all()


def test_no_label_of_any_row_can_break_a_cap():
    c = pacjax.stratify(
        POOL, n_labels=200, metric=metrics.f1(1), design=DESIGN, two_sided=True
    ).draft
    (series,), (guide,), turns = c._series, c.parts[0].guides, np.arange(400)
    rows = steering.Rows(turns % 2, np.linspace(-1, 2, 400), turns % 2)  # unlike any planning row
    seen = steering.view(
        series, guide, rows, turns >= 0, steering.Units(turns, turns, np.ones(400))
    )
    chance = steering.chances([guide], [seen])[None]
    for label in (0, 1):
        found = seen.guess + (series.terms(rows, np.full(400, label)) - seen.guess) / chance
        assert ((steering._DIRECTIONS @ found).max(axis=1) <= np.add(guide.caps, 1e-9)).all()
    assert 0 < chance.min() < 200 / 4000


@pytest.mark.parametrize(
    ("metric", "said", "labels", "truth", "saving"),
    [
        (metrics.precision(1), P, Y, Y[P >= 0.5].mean(), 8),
        (metrics.share(1), SAID, Y, Y.mean(), 1.1),
        (metrics.mean(0, 10), VALUES, TRUE_VALUES, TRUE_VALUES.mean(), 2.5),
    ],
    ids=["precision", "share", "mean"],
)
def test_a_plan_saves_labels_and_is_checked(metric, said, labels, truth, saving, tmp_path):
    design, pool = (said[:2000], labels[:2000]), said[2000:]
    plan = pacjax.stratify(pool, n_labels=200, metric=metric, design=design, delta=0.01)
    pacjax.io.save_plan(plan, tmp_path / "plan")
    c = pacjax.io.load_plan(tmp_path / "plan").certify(labels[2000:][plan.rows])
    assert (c.lower < truth < c.upper, len(c.rows) <= 200, plan.worth > saving * 200) == (True,) * 3
    assert not_passed(c, pool) == {"labels": "unchecked"}
    assert not_passed(replace(c, lower=c.estimate), pool)["bound"] == "failed"
    assert not_passed(replace(c, seed=1), pool)["pool"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["good", "reversed", "stopping", "groups", "slices", "compare"])
def test_whole_certificates_miss_at_most_delta_of_the_time(way):
    """The recall is 3/4. In a group, all three rows are one; the pool is sorted."""

    def is_missed(seed):
        random, size = np.random.default_rng(seed), 3 if way == "groups" else 1
        p = np.sort(random.random(600 // size))
        y, p = (one.repeat(size) for one in (random.random(len(p)) < p, p))
        sure, options = np.maximum(p, 1 - p), {"n_labels": 60, "delta": 0.3, "seed": seed}
        pool = Predictions(p > 0.5, 1.5 - sure if way == "reversed" else sure)
        if way == "compare":  # the error rates are 0.25 and 0.29
            ids = pd.RangeIndex(600, name="id")
            old, new = (Predictions(pd.Series(p > at, ids)) for at in (0.5, 0.7))
            plan = pacjax.compare(old, new, **options)
            return plan.certify(y[plan.rows]).upper < 0.04
        more = {"groups": np.arange(600) // 3, "slices": random.integers(2, size=600)}
        options |= {way: more[way]} if way in more else {}
        plan = pacjax.stratify(pool, metric=metrics.recall(1), **options)
        found = (
            plan.certify(first(plan, y, n)) for n in ((20, 40, 60) if way == "stopping" else [60])
        )
        return any(not one.lower <= 0.75 <= one.upper for c in found for one in c.limits)

    assert 5 < sum(map(is_missed, range(150))) <= stats.binom.isf(0.01, 150, 0.3)


def test_batches_say_whether_to_go_on_and_refuse_a_skipped_row():
    plan = pacjax.stratify(POOL, n_labels=300, metric=metrics.precision(1), design=DESIGN)
    labels, truth = first(plan, TRUTH, 100), TRUTH[POOL.classes == 1].mean()
    c = plan.certify(labels)
    assert [c.advice(truth + by) for by in (-0.35, -0.08, 0.15)] == ["stop", "go on", "give up"]
    # Labels that are taken by a mask are in the right order too.
    assert (np.diff(plan.rows) > 0).all()
    with pytest.raises(ValueError, match="has no target 90"):
        c.advice(90)
    with pytest.raises(ValueError, match="one for each row"):
        plan.certify(TRUTH[plan.rows][1:])
    labels[skipped := plan.batches(1)[3]] = np.nan
    with pytest.raises(ValueError, match=f"index {skipped[0]} has no label, but a later"):
        plan.certify(labels)


def test_groups_weigh_the_same_unless_their_largest_size_is_stated():
    groups = np.repeat(np.arange(400), np.tile([1, 9], 200))
    wrong, said = np.bincount(groups)[groups] == 1, Predictions(np.arange(2000) % 2)
    for largest, truth in ((None, 0.5), (9, 0.1)):
        options = {"groups": groups, "largest_group": largest, "two_sided": True, "delta": 0.01}
        c = pacjax.certify_predictions(said, said.classes ^ wrong, **options)
        assert (c.estimate, c.lower < truth < c.upper < truth + 0.1) == (pytest.approx(truth), True)
        plan = pacjax.stratify(said, n_labels=200, **options)
        c = plan.certify((said.classes ^ wrong)[plan.rows])
        assert c.lower < truth < c.upper < truth + 0.2
        assert not_passed(c, said, groups=groups) == {"labels": "unchecked"}
    with pytest.raises(ValueError, match="over the stated largest size"):
        pacjax.certify_predictions(said, said.classes, groups=groups, largest_group=8)
    repeated = Predictions(pd.Series(said.classes, pd.Index(groups, name="patient_id")))
    with pytest.raises(ValueError, match="groups="):
        pacjax.certify_predictions(repeated, said.classes ^ wrong)


def test_slices_and_the_gap_between_two():
    site = np.where(P > 0.1, "north", "south")
    c = pacjax.certify_predictions(SAID, Y, metric=metrics.share(1), slices=site)
    limits = [
        stats.binomtest(Y[site == s].sum(), (site == s).sum()).proportion_ci(0.975)
        for s in ("north", "south")
    ]
    np.testing.assert_allclose([(one.lower, one.upper) for one in c.limits], limits, rtol=1e-6)
    assert c.gap("north", "south") == pytest.approx(np.subtract(limits[0], limits[1][::-1]))


@pytest.mark.parametrize("name", ["recall", "precision"])
def test_a_difference_of_two_models(name):
    plan = pacjax.compare(
        P, P**0.5, n_labels=3000, metric=getattr(metrics, name)(1), two_sided=True
    )
    old, new = (getattr(reference, f"{name}_score")(Y, p >= 0.5) for p in (P, P**0.5))
    c = plan.certify(Y[plan.rows])
    assert (c.lower < new - old < c.upper, c.lower * c.upper > 0) == (True, True)


def test_a_comparison_s_first_batch_is_bet_on_in_its_own_order():
    old, new = Predictions(P > 0.5), Predictions(P > 0.2)
    plan = pacjax.compare(old, new, n_labels=200)
    c, rows = plan.certify(first(plan, Y, 80)), plan.rows[plan.batches(80)[0]]
    assert (c.n, c.worse, c.labels) == (80, 80 - Y[rows].sum(), tuple(Y[np.sort(rows)]))
    steps = c._game(1.0 - 2 * np.array(c.labels)).steps
    assert steps[steps[:, 8] == 1, 6].tolist() == (1 - Y[rows]).tolist()
    assert not_passed(c, (old, new)) == {"labels": "unchecked"}


def test_masked_labels_are_refused_and_not_counted():
    plans = [
        (pacjax.compare(Predictions(P > 0.5), Predictions(P > 0.2), n_labels=50), Y),
        (pacjax.stratify(SAID, n_labels=50, metric=metrics.recall(1)), Y),
        (pacjax.stratify(VALUES, n_labels=50, metric=metrics.mean(0, 10)), TRUE_VALUES),
    ]
    for plan, truth in plans:
        with pytest.raises(TypeError, match="masked"):
            plan.certify(np.ma.array(truth[plan.rows], mask=plan.rows == plan.rows[3]))


def test_a_comparison_with_no_disagreement_is_nearly_clopper_pearson_s():
    upper = pacjax.compare(SAID, SAID, n_labels=10).certify([]).upper
    assert 1 <= upper / (1 - 0.05 ** (1 / 6000)) < 1.25


@pytest.mark.parametrize("name", ["precision", "recall"])
def test_a_threshold_meets_its_target_and_gives_away_little(name):
    """The score is uniform and calibrated, so the precision is (1 + t) / 2, the recall 1 - t²."""
    best, metric, found = (
        {"precision": 0.6, "recall": math.sqrt(0.2)}[name],
        getattr(metrics, name),
        [],
    )
    for seed in range(60):
        scores, draws = np.random.default_rng(seed).random((2, 3000))
        options = {"choose_threshold": True, "delta": 0.2, "seed": seed}
        c = pacjax.certify_predictions(
            scores, draws < scores, metric=metric(1).meeting(0.8), **options
        )
        found.append((c.threshold - best) * (1 if name == "precision" else -1))
    assert (c.lower, np.mean(np.less(found, 0)) < 0.3, 0 < np.median(found) < 0.04) == (
        0.8,
        True,
        True,
    )
    assert pacjax.check(c, scores, labels=draws < scores).complete
    with pytest.raises(ValueError, match="bare probabilities"):
        pacjax.certify_predictions(SAID, Y, metric=metric(1).meeting(0.8), **options)


@pytest.mark.parametrize(
    ("said", "labels", "metric", "message"),
    [
        (VALUES, TRUE_VALUES, metrics.mean(0, 5), "labels must lie in the stated range"),
        (VALUES * 2, TRUE_VALUES, metrics.absolute_error(0, 10), "predictions must lie in"),
        (VALUES, TRUE_VALUES, metrics.custom(np.add, 0, 1), "function's values must lie"),
        (SAID, Y, metrics.precision(2), "class 2 is never predicted"),
        (P / 3, Y, metrics.precision(1), "never predicted, so it has no precision"),
        (VALUES, Y, metrics.recall(1), "probabilities of class 1"),
        (SAID, Y + 1, metrics.recall(1), "never predicts the label 2"),
        (SAID, Y, metrics.recall(1).meeting(90), "has no target 90"),
        (np.round(100 * P), Y, metrics.false_positive_rate(1), "if those are scores"),
        (np.where(Y, np.nan, P > 0.5), Y, metrics.cost(COSTS), "a blank prediction"),
        (P, Y, [metrics.custom(np.subtract, -1, 1), metrics.recall(1)], "give it alone"),
        (SAID, Y, "recall", "pacjax.metrics.precision"),
    ],
)
def test_bad_input(said, labels, metric, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pacjax.certify_predictions(said, labels, metric=metric)


def test_a_saved_plan_asks_for_the_user_s_function_again(tmp_path):
    plan = pacjax.stratify(VALUES, n_labels=50, metric=metrics.custom(np.subtract, -1, 1))
    pacjax.io.save_plan(plan, tmp_path / "plan")
    opened, labels = pacjax.io.load_plan(tmp_path / "plan"), TRUE_VALUES[plan.rows]
    with pytest.raises(ValueError, match="function="):
        opened.certify(labels)
    pacjax.save_certificate(c := opened.certify(labels, function=np.subtract), tmp_path / "c")
    assert c.upper == plan.certify(labels).upper
    saved = pacjax.load_certificate(tmp_path / "c")
    assert not_passed(saved, VALUES) == {"labels": "unchecked", "metric": "unchecked"}


def fill(folder, truth, rows):
    sheet = pd.read_csv(path := Path(folder, "labels.csv"), dtype={"label": object})
    sheet.loc[rows, "label"] = truth[sheet["row"][rows] - 1]
    sheet.to_csv(path, index=False)


@pytest.mark.slow
def test_the_commands_gate_a_release_in_batches(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = np.array(["ham", "spam"])
    table = pd.DataFrame({"prediction": names[SAID.classes], "confidence": SAID.confidence})
    table.to_csv("pool.csv", index=False)
    gate = "--metric precision:spam@0.55 --metric recall:spam@0.2"
    assert run(f"stratify pool.csv {gate} --budget 600 --out plan")[0] == 0
    fill("plan", names[Y], [*range(40), 45])
    status, _, errors = run("stratify --labels plan/labels.csv")
    assert (status, "line 42 has no label" in errors) == (2, True)
    fill("plan", names[Y], range(60))
    status, _, errors = run("stratify --labels plan/labels.csv")
    assert (status, "Go on" in errors) == (1, True)
    fill("plan", names[Y], range(500))
    status, _, errors = run("stratify --labels plan/labels.csv --bundle --out result")
    assert (status, "Stop" in errors, run("check result --strict")[0]) == (0, True, 0)

    table.assign(label=names[Y], patient_id=np.arange(6000) // 3).to_csv("test.csv", index=False)
    line = "certify --predictions test.csv --metric f1:spam"
    assert "--group" in run(line)[2]
    assert run(f"{line} --group patient_id --target 0.9 --out grouped")[0] == 1
    assert run("check grouped --strict")[0] == 0
    table.assign(label=names[Y]).to_csv("plain.csv", index=False)
    line = "certify --predictions plain.csv --target 0.2"
    assert (run(line)[0], run(f"{line} --per-class")[0]) == (0, 1)


def test_the_commands_on_numbers_in_slices(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = np.where(VALUES > 5, "<b>", "a")
    pd.DataFrame({"prediction": VALUES, "site": site}).to_csv("pool.csv", index=False)
    assert run("stratify pool.csv --metric mean:0:10 --slices site --budget 200 --out plan")[0] == 0
    fill("plan", TRUE_VALUES, range(150))
    status, out, _ = run(
        "stratify --labels plan/labels.csv --target 8 --bundle --out result --json"
    )
    assert (status, run("check result --strict")[0]) == (0, 0)
    for limit in json.loads(out)["limits"]:
        truth = TRUE_VALUES[site == limit["slice"]].mean()
        assert truth - 1 < limit["lower"] < truth < limit["upper"] < truth + 1
    assert "<b>" not in Path("result/report.html").read_text("utf-8")
    assert "is no metric" in run("stratify pool.csv --metric mean --out other")[2]
