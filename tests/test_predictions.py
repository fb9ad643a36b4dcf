"""Certificates from predictions alone: their values, their coverage, their checks and bad input."""

import html
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pacjax
from pacjax import Predictions, bounds, planning
from pacjax.certificates import CertificateWarning
from pacjax.regions._threshold import choose_strata

NAMES = np.array(["cat", "dog"])


def sample(seed, n, chance=lambda u: u**8 / 2):
    """The confidence is 1 - u^8 / 2 for a uniform u. If that is calibrated, the risk is 1 / 18."""
    random = np.random.default_rng(seed)
    u, picks = random.random(n), random.integers(2, size=n)
    truth = picks ^ (random.random(n) < chance(u))
    return Predictions(NAMES[picks], 1 - u**8 / 2), NAMES[truth]


(POOL, TRUTH), DESIGN = sample(0, 10_000), sample(1, 2000)


def upper(k, n, delta):
    return stats.beta.isf(delta, k + 1, n - k)


def not_passed(*arguments, **given):
    return {f.name: f.status for f in pacjax.check(*arguments, **given) if f.status != "passed"}


def test_a_test_sample_gives_clopper_pearson_for_all_and_for_each_class():
    wrong = POOL.classes != TRUTH
    whole = pacjax.certify_predictions(POOL, TRUTH)
    assert whole.risk_upper == pytest.approx(upper(wrong.sum(), 10_000, 0.05), rel=1e-9)
    each = pacjax.certify_predictions(POOL, TRUTH, per_class=True)
    assert each.risk_upper == pytest.approx(upper(wrong.sum(), 10_000, 0.025), rel=1e-9)
    for name, rate in zip(NAMES, each.miss_rates, strict=True):
        counts = wrong[name == TRUTH].sum(), (name == TRUTH).sum()
        alone = pacjax.certify_predictions(POOL, TRUTH, of_class=name)
        assert (rate.label, rate.upper) == (name, pytest.approx(upper(*counts, 0.0125), rel=1e-9))
        assert alone.risk_upper == pytest.approx(upper(*counts, 0.05), rel=1e-9)


def test_classes_may_be_names_or_numbers():
    table = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])
    said = Predictions.from_probabilities(table, ["b", "a"])
    assert (said.classes.tolist(), said.confidence.tolist()) == (["a", "b", "b"], [0.8, 0.5, 0.9])
    assert Predictions([1, 0, 0], table).confidence.tolist() == [0.8, 0.5, 0.9]
    for labels in (["a", " a", "b"], np.array(["a", "a", "b"], object)):
        assert pacjax.certify_predictions(said, labels).errors == 1
    assert pacjax.certify_predictions(Predictions([-1.0, 1, 1]), [-1, True, 7]).errors == 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Predictions([0, 1], [0.5, np.nan]), "confidence must be finite.*index 1"),
        (lambda: Predictions([0, 1], [0.5]), "for each of the 2 rows"),
        (lambda: Predictions([0.2, 0.9]), "whole numbers or names"),
        (lambda: pacjax.certify_predictions(POOL[:2], ["a", None]), "None at index 1"),
        (lambda: pacjax.certify_predictions(POOL[:2], ["a", np.nan]), "nan at index 1"),
        (lambda: Predictions([[0.2, 0.8]]), "one class for each row"),
        (lambda: Predictions([]), "at least one row"),
        (lambda: Predictions(["c"], names=["a", "b"]), "'c', which is none"),
        (lambda: pacjax.certify_predictions(POOL[:2], ["cat", ""]), "no class at index 1"),
        (lambda: pacjax.certify_predictions(POOL[:2], ["cat"]), "there must be 2 labels"),
        (lambda: pacjax.certify_predictions(POOL[:2], [0, 1]), "the classes are names"),
        (lambda: pacjax.certify_predictions(POOL, np.char.upper(TRUTH)), "'CAT' is spelt 'cat'"),
        (lambda: pacjax.certify_predictions(POOL, TRUTH, of_class="cow"), "no prediction and no"),
        (lambda: pacjax.stratify(POOL, n_labels=0), "n_labels must be"),
        (lambda: pacjax.stratify(POOL, n_labels=9, design=(POOL, TRUTH)), "are the design rows"),
        (lambda: pacjax.compare(POOL, POOL[1:], n_labels=9), "same rows in the same order"),
        (lambda: pacjax.compare(POOL[:1], Predictions([0]), n_labels=9), "names and the other's"),
        (lambda: pacjax.predict(jnp.log, [[1.0, -1]]), "outputs must be finite"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.fixture(scope="module")
def plan():
    return pacjax.stratify(POOL, n_labels=500, design=DESIGN)


@pytest.fixture(scope="module")
def stratified(plan):
    return plan.certify(TRUTH[plan.rows])


def test_the_counts_are_the_pool_s_and_the_bound_beats_plain_sampling(plan, stratified):
    inside, wrong = POOL.confidence >= stratified.epsilon, POOL.classes != TRUTH
    sides = [plan.rows[inside[plan.rows] == side] for side in (True, False)]
    counts = [count for rows in sides for count in (wrong[rows].sum(), len(rows))]
    assert stratified.risk_upper == bounds.stratified(*counts, inside.sum(), 10_000, 0.05)
    assert len({*plan.rows}) == 500
    assert stratified.risk_upper < upper(stratified.estimate * 500, 500, 0.05)
    assert plan.worth == pytest.approx(stratified.worth, rel=0.3)
    assert stratified.mass_lower == 0


def test_the_smooth_plan_is_the_gamma_quantile_and_its_split_is_the_best():
    rates = {"risk_inside": 0.01, "risk_outside": 0.35, "n_pool": 1e4}
    mean = 0.85 * 0.01 + 0.15 * 0.35 + 0.85 / 500
    variance = (0.85**2 * 0.0099 + 0.15**2 * 0.2275 + 0.85**2 / 500) / 500 + 0.1275 * 0.34**2 / 1e4
    exact = stats.gamma.isf(0.05, mean**2 / variance, scale=variance / mean)
    # Wilson and Hilferty's cube root is this close to the gamma law at this shape.
    assert planning.expected_stratified(500, 500, 0.85, 0.05, **rates) == pytest.approx(
        exact, rel=1e-4
    )
    n = np.arange(1, 1000)
    best = n[planning.expected_stratified(1000 - n, n, 0.85, 0.05, **rates).argmin()]
    assert 1000 * planning.best_outside_share(1000, 0.85, 0.05, **rates) == pytest.approx(
        best, abs=1
    )


def test_descent_finds_the_threshold_that_a_grid_does():
    u = (np.arange(2000) + 0.5) / 2000
    found = choose_strata(-u, u**8 / 2, 500, 100_000, 0.05, guessed=False)
    # The gap is flat near its least, so 1% of it is the fair measure.
    assert found.expected - found.risk <= 1.01 * (min(found.curves["expected"]) - found.risk)


def test_where_stratifying_would_lose_the_plan_is_plain():
    noise, tied = sample(2, 10_000, lambda u: 0.06), Predictions(POOL.classes, np.ones(10_000))
    for pool, options in (
        (POOL, {"design": noise}),
        (tied, {}),
        (tied, {"design": (tied, TRUTH)}),
        (POOL[:320], {}),
    ):
        plan = pacjax.stratify(pool, n_labels=300, **options)
        found, errors = plan.certify(TRUTH[plan.rows]), (POOL.classes != TRUTH)[plan.rows].sum()
        assert (found.stratified, plan.worth) == (False, 300)
        assert found.risk_upper == pytest.approx(upper(errors, 300, 0.05), rel=1e-9)
    assert len(pacjax.stratify(POOL[:7], n_labels=300).rows) == 7
    with pytest.warns(CertificateWarning, match="no confidence"):
        assert not pacjax.stratify(Predictions(POOL.classes), n_labels=300).draft.stratified


def test_a_side_with_too_few_rows_gives_no_certificate():
    doubtful = Predictions(POOL.classes, POOL.confidence / 2)
    with pytest.raises(ValueError, match="unlike the rows that the plan was made on"):
        pacjax.stratify(doubtful, n_labels=500, design=DESIGN)


def test_every_label_is_needed(plan):
    labels = TRUTH[plan.rows].tolist()
    for wrong in (labels[1:], [*labels, "cat"], [None, *labels[1:]]):
        with pytest.raises(ValueError, match=r"500 labels|index 0"):
            plan.certify(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("chance", [lambda u: u**8 / 2, lambda u: (1 - u) ** 8 / 2])
def test_the_whole_pipeline_covers_the_truth_on_sorted_pools_with_ties(chance):
    """In the second case the errors are where the model is surest. The risk is 1 / 18 in both."""
    misses, repeats, delta = np.zeros(2), 150, 0.4
    for seed in range(repeats):
        said, truth = sample(seed, 3000, chance)
        order = np.lexsort((said.confidence, said.classes != truth, truth))
        pool = Predictions(said.classes, said.confidence.round(2))[order]
        plan = pacjax.stratify(pool, n_labels=300, delta=delta, seed=seed, two_sided=True)
        found = plan.certify(truth[order][plan.rows])
        assert found.stratified
        misses += found.risk_upper < 1 / 18, found.risk_lower > 1 / 18
    assert 0 < misses.min() <= misses.max() <= stats.binom.isf(1e-3, repeats, delta / 2)


def sign(x):
    return jnp.stack([-x[0], x[0]])


X = np.random.default_rng(0).normal(size=(3000, 1))
Y = X[:, 0] + np.random.default_rng(1).normal(0, 0.15, 3000) > 0


def test_a_confidence_is_the_probability_of_the_class():
    for model in (sign, lambda x: jax.nn.softmax(sign(x))):
        said = pacjax.predict(model, X, names=NAMES)
        np.testing.assert_array_equal(said.classes, NAMES[(X[:, 0] > 0) * 1])
        np.testing.assert_allclose(said.confidence, special.expit(2 * abs(X[:, 0])), rtol=1e-12)


@pytest.mark.slow
def test_a_verified_radius_also_certifies_stability():
    pool = pacjax.predict(sign, X, score="radius", max_radius=2)
    true = np.minimum(abs(X[:, 0]), 2)
    assert ((0.98 * true <= pool.confidence) & (pool.confidence <= true)).all()
    for said, is_stratified in ((pool, True), (pool[:340], False)):
        plan = pacjax.stratify(said, n_labels=300)
        found = plan.certify(Y[plan.rows])
        least = stats.beta.ppf(0.05 / 200, found.hits, found.n_pool - found.hits + 1)
        assert (found.stratified, found.mass_lower) == (
            is_stratified,
            pytest.approx(least, rel=1e-9),
        )
        assert found.mass_lower < 2 * stats.norm.sf(found.epsilon)
        assert pacjax.check(found, said).complete
    assert found.risk_upper == pytest.approx(upper(found.errors_outside, 300, 0.04975), rel=1e-9)

    # Numbers that only say that they are radii prove nothing.
    copied = Predictions(said.classes, said.confidence)
    assert pacjax.stratify(copied, n_labels=300).draft.score == "confidence"
    assert not_passed(found, copied).keys() == {"model", "radii", "labels"}
    assert not_passed(found, pacjax.predict(lambda x: 2 * sign(x), X[:340]))["model"] == "failed"


OLD, NEW = Predictions(X[:, 0] > 0.2), Predictions(X[:, 0] > -0.05)


@pytest.fixture(scope="module")
def compared():
    plan = pacjax.compare(OLD, NEW, n_labels=200, two_sided=True)
    return plan.certify(Y[plan.rows])


def test_a_comparison_labels_only_disagreements(compared):
    rows, d = [*compared.rows], (OLD.classes != NEW.classes).sum()
    assert (OLD.classes[rows] != NEW.classes[rows]).all()
    worse = (NEW.classes != Y)[rows].sum()
    counts = 200, d, 3000, 0.025
    assert compared.estimate < compared.upper < bounds.risk_difference(worse, 200 - worse, *counts)
    assert compared.lower > -bounds.risk_difference(200 - worse, worse, *counts)
    assert compared.difference_lower < (NEW.classes != Y).mean() - (OLD.classes != Y).mean()

    same = pacjax.compare(OLD, OLD, n_labels=200)
    assert upper(0, 3000, 0.05) < same.certify([]).difference_upper < upper(0, 3000, 0.0025)


@pytest.mark.slow
def test_a_comparison_covers_the_truth():
    # A row's old class, new class and label, and how likely each such row is.
    kinds = np.array([[0, 0, 0], [1, 1, 1], [2, 2, 2], [0, 1, 0], [0, 1, 1], [0, 1, 2]])
    chances = [0.3, 0.3, 0.3, 0.05, 0.03, 0.02]
    misses, repeats = np.zeros(2), 400
    for seed in range(repeats):
        options = {"n_labels": 100, "delta": 0.5, "seed": seed, "two_sided": True}
        old, new, truth = np.random.default_rng(seed).choice(kinds, 1000, p=chances).T
        plan = pacjax.compare(Predictions(old), Predictions(new), **options)
        found = plan.certify(truth[plan.rows])
        misses += found.difference_upper < 0.02, found.difference_lower > 0.02
    assert 0 < misses.min() <= misses.max() <= stats.binom.isf(1e-3, repeats, 0.25)


def test_slips_that_could_hide_a_worse_model_are_caught():
    old, new = (Predictions(NAMES[said.classes]) for said in (OLD, NEW))
    plan = pacjax.compare(old, new, n_labels=3)
    with pytest.raises(ValueError, match="neither model ever predicts the label 'dgo'"):
        plan.certify(["cat", "dog", "dgo"])
    assert plan.certify(["cow"] * 3, names=["cow"]).worse == 0
    with pytest.raises(ValueError, match="different orders"):
        pacjax.compare(old, new[::-1], n_labels=3)


@pytest.mark.parametrize(("classes", "label"), [([0, 1], 2), ([0, 1], -1), ([-1, 1], 0)])
def test_labels_that_are_numbered_another_way_are_refused(classes, label):
    old, new = Predictions(classes, [1, 1]), Predictions(classes[::-1])
    for plan in (
        pacjax.compare(old, new, n_labels=2),
        pacjax.stratify(old, n_labels=2, two_sided=True),
    ):
        with pytest.raises(ValueError, match=f"predicts the label {label};"):
            plan.certify([1, label])
        assert plan.certify([1, label], names=[label]).labels == (1, label)


@pytest.mark.parametrize("names", [[-1, 0, 1], ["Cat", "cat", "dog"]])
def test_models_that_spell_a_class_in_two_ways_are_refused(names):
    old, new = ([name, names[2]] * 10 for name in names[:2])
    with pytest.raises(ValueError, match=f"only the old model predicts {names[0]!r}"):
        pacjax.compare(Predictions(old), Predictions(new), n_labels=3)
    listed = (Predictions(said, names=names) for said in (old, new))
    assert pacjax.compare(*listed, n_labels=3).draft.disagreements == 10


def test_a_check_finds_forgeries_and_other_predictions(plan, stratified, compared):
    trusted = {"labels": "unchecked"}
    assert not_passed(stratified, POOL) == not_passed(compared, (OLD, NEW)) == trusted
    assert not_passed(stratified, None) == trusted | {"pool": "unchecked"}
    assert not_passed(plan.draft, POOL)["bound"] == "failed"
    assert not_passed(stratified, POOL[::-1])["pool"] == "failed"
    assert not_passed(compared, (NEW, OLD))["pool"] == "failed"
    for change in ({"risk_upper": 0.01}, {"errors_outside": 0}, {"mass_lower": 0.5}):
        assert not_passed(replace(stratified, **change), None)["bound"] == "failed"
    for change in ({"seed": 1}, {"hits": 9000}, {"picks": stratified.labels}):
        assert not_passed(replace(stratified, **change)._conclude(), POOL)["pool"] == "failed"
    assert not_passed(replace(compared, difference_upper=-0.5), None)["bound"] == "failed"
    assert not_passed(replace(compared, n_pool=4000)._conclude(), (OLD, NEW))["pool"] == "failed"

    each = pacjax.certify_predictions(POOL, TRUTH, per_class=True)
    assert not_passed(each, POOL, labels=POOL.classes) == {"test": "failed"}
    assert not_passed(replace(each, miss_rates=each.miss_rates[1:]), None)["bound"] == "failed"


@pytest.mark.slow
def test_each_is_saved_with_a_figure_and_instructions_that_work(stratified, compared, tmp_path):
    names = {"old": OLD, "new": NEW}
    names |= {"predictions": POOL, "labels": TRUTH, "model": sign, "pool_x": X[:340]}
    plain = pacjax.stratify(pacjax.predict(sign, X[:340], score="radius"), n_labels=300)
    each = pacjax.certify_predictions(POOL, TRUTH, per_class=True)
    for i, found in enumerate((stratified, compared, each, plain.certify(Y[plain.rows]))):
        pacjax.save_certificate(found, folder := tmp_path / str(i))
        assert pacjax.load_certificate(folder) == found
        page = (folder / "report.html").read_text("utf-8")
        (program,) = re.findall("<pre>(.*)</pre>", page, re.S)
        exec(html.unescape(program).replace('"FOLDER"', repr(str(folder))), names)
        assert (names["findings"].complete, "<img" in page) == (True, True)
