from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pacjax
from known_risks import PROBLEMS, repeated
from pacjax.certificates import AssumptionRejectedError
from pacjax.certificates._error_rate.screened import ScreenedProtocol
from pacjax.regions import Boxes

TRAP = PROBLEMS["trap"]
MODEL = pacjax.verify.trace(TRAP.model, np.zeros(1))
DESIGN, (POOL, TRUTH), TEST = (TRAP.sample(np.random.default_rng(n), n) for n in (200, 3000, 300))


def boxes(*rows):
    lower, upper, labels = np.array(rows).T
    return Boxes(lower[:, None], upper[:, None], labels)


HONEST = boxes((0, 0.45, 0), (0.65, 1, 1))
INSIDE = (POOL[:, 0] <= 0.45) | (POOL[:, 0] >= 0.65)
WRONG = (POOL[:, 0] > 0.5) & (POOL[:, 0] <= 0.6)
STATED = {"design": DESIGN, "regions": HONEST, "risk_inside": 0.01, "max_radius": 0.3}


def upper(errors, n, delta):
    return stats.beta.isf(delta, errors + 1, n - errors)


def test_the_certificate_against_counting_by_hand():
    screening = pacjax.screen(MODEL, POOL, n_labels=200, **STATED)
    found, rows = screening.certify(TRUTH[screening.rows]), screening.rows

    assert (len(set(rows)), INSIDE[rows].sum()) == (200, 40)
    mass, errors = 1 - upper((~INSIDE).sum(), 3000, 0.005), WRONG[rows].sum()
    risk = 0.01 + (1 - mass) * (upper(errors, 160, 0.045 / 0.995) - 0.01)
    assert (found.method, found.n, found.n_inside, found.errors) == ("screened", 200, 40, errors)
    np.testing.assert_allclose([found.mass_lower, found.risk_upper], [mass, risk], rtol=1e-9)

    inside, outside = upper(0, 40, 0.045 / 1.99), upper(errors, 160, 0.045 / 1.99)
    unassumed = mass * inside + (1 - mass) * outside
    np.testing.assert_allclose(found.comparisons[0].risk_upper, unassumed, rtol=1e-9)
    assert "provided that a share of at most 0.01" in str(found)


def test_regions_that_hold_nothing_are_warned_of_and_cost_the_labels_nothing():
    speck = DESIGN[0][0, 0], DESIGN[0][0, 0] + 1e-9, DESIGN[1][0]
    with pytest.warns(UserWarning, match="hold none of the 3,000 rows of the pool"):
        screening = pacjax.screen(MODEL, POOL, n_labels=200, **STATED | {"regions": boxes(speck)})
    found = screening.certify(TRUTH[screening.rows])
    most, outside = upper(0, 3000, 0.005), upper(WRONG[screening.rows].sum(), 200, 0.045 / 0.995)
    assert "add nothing to a plain test" in found.warnings[0]
    assert found.comparisons[0].risk_upper == pytest.approx(most + (1 - most) * outside, rel=1e-9)

    for protocol, points in ((STATED | {"pool": POOL}, "rows of the pool"), ({}, "test points")):
        with pytest.warns(UserWarning, match=f"hold none of the [0-9,]+ {points}"):
            assert pacjax.certify(MODEL, TEST, **protocol | {"regions": boxes(speck)}).warnings


def test_the_bound_without_the_assumption_covers_the_truth():
    """Every outcome of a pool of 12 is enumerated, with up to 2 labels inside and 4 outside."""
    draft = pacjax.screen(MODEL, POOL, n_labels=5, delta=0.3, mass_share=0.5, **STATED).draft
    outcomes = []
    for hits in range(13):
        k, m = min(hits, 2), min(12 - hits, 4)
        for wrong, errors in np.ndindex(k + 1, m + 1):
            pool = replace(draft.screened, n_pool=12, n_pool_inside=hits, errors_inside=wrong)
            counts = replace(draft, n=k + m, n_inside=k, errors=errors, screened=pool)
            outcomes.append((hits, k, wrong, m, errors, ScreenedProtocol(counts).unassumed_risk()))
    hits, k, wrong, m, errors, limit = np.array(outcomes).T[..., None]

    p, r, q = np.reshape(np.meshgrid(*[np.linspace(0, 1, 21)] * 3), (3, -1))
    pmf = stats.binom.pmf
    chances = pmf(hits, 12, p) * pmf(wrong, k, r) * pmf(errors, m, q)
    assert 0.1 < (chances * (limit < p * r + (1 - p) * q)).sum(axis=0).max() <= 0.3


def test_a_labelled_sample_can_serve_in_one_step():
    found, x = pacjax.certify(MODEL, TEST, pool=POOL, **STATED), TEST[0]
    outside, errors = np.sum((x > 0.45) & (x < 0.65)), np.sum((x > 0.5) & (x <= 0.6))
    risk = 0.01 + upper((~INSIDE).sum(), 3000, 0.005) * (
        upper(errors, outside, 0.045 / 0.995) - 0.01
    )
    np.testing.assert_allclose(found.risk_upper, risk, rtol=1e-9)
    np.testing.assert_allclose(
        found.comparisons[-1].risk_upper, upper(errors, 300, 0.05), rtol=1e-9
    )


def test_miss_rates_against_counting_by_hand():
    x = TEST[0][TEST[1] == 1]
    n, outside, misses = len(x), np.sum(x < 0.65), np.sum(x <= 0.6)
    plain, labelled = (pacjax.certify(MODEL, TEST, of_class=1, regions=r) for r in (None, HONEST))
    expected = (
        upper(misses, n, 0.05),
        upper(outside, n, 0.005) * upper(misses, outside, 0.045 / 0.995),
    )
    np.testing.assert_allclose([plain.risk_upper, labelled.risk_upper], expected, rtol=1e-9)
    assert "miss rate of class 1" in str(plain)

    screening = pacjax.screen(MODEL, POOL, n_labels=200, of_class=0, **STATED)
    rest, picked = (
        upper((~INSIDE).sum(), 3000, 0.0025),
        1 - upper(np.sum(POOL >= 0.6), 3000, 0.0025),
    )
    missed, false = (
        0.01 + rest * (upper(errors, 160, 0.0225) - 0.01)
        for errors in (0, WRONG[screening.rows].sum())
    )
    found = screening.certify(TRUTH[screening.rows])
    np.testing.assert_allclose(found.risk_upper, missed / (missed + picked - false), rtol=1e-9)


def test_a_class_with_no_test_point_gets_the_trivial_bound():
    found = pacjax.certify(MODEL, (TEST[0], np.zeros(300)), of_class=1, regions=HONEST)
    assert (found.n, found.risk_upper) == (0, 1)


def test_regions_keep_near_the_design_points_and_clear_of_other_labels():
    offered = boxes((0.3, 0.59, 0), (0.0, 0.45, 0), (0.7, 0.9, 1))
    changes = {"regions": offered, "max_radius": 0.2}
    kept = pacjax.screen(MODEL, POOL, n_labels=200, **STATED | changes).draft.regions
    assert kept.lower.tolist() == [[0.7]]


def test_the_labels_inside_reject_a_region_that_swallows_the_errors():
    blind = np.array([[0.3], [0.8]]), np.array([0, 1])
    greedy = {"design": blind, "regions": boxes((0, 0.599, 0), (0.601, 1, 1)), "risk_inside": 0.001}
    screening = pacjax.screen(MODEL, POOL, n_labels=500, **STATED | greedy)
    with pytest.raises(AssumptionRejectedError, match=r"of the 100 points .* rejects"):
        screening.certify(TRUTH[screening.rows])


@pytest.mark.parametrize("order", [np.sort, np.copy])
def test_the_rows_are_random_even_if_the_pool_is_sorted_or_shares_their_seed(order):
    pool = order(np.random.default_rng(0).random(3000))[:, None]
    drawn = pool[pacjax.screen(MODEL, pool, n_labels=200, seed=0, **STATED).rows]
    outside = drawn[(drawn > 0.45) & (drawn < 0.65)]
    assert stats.kstest(outside, stats.uniform(0.45, 0.2).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"design": None}, "screening needs design data"),
        ({"risk_inside": None}, "screening needs"),
        ({"max_radius": None}, "screening needs"),
        ({"risk_inside": 1.5}, "risk_inside must be in"),
        ({"max_radius": [1, 2]}, "max_radius must be one number or of shape"),
        ({"pool": DESIGN[0]}, "pool rows are the design rows"),
        ({"pool": np.c_[POOL, POOL]}, "pool inputs must each have shape"),
        ({"pool": None}, "so it needs a pool"),
        ({"of_class": 2}, "of_class must be a class from 0 to 1"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        pacjax.certify(MODEL, TEST, **STATED | {"pool": POOL} | change)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trap", "noisy labels"])
def test_the_whole_pipeline_covers_the_truth(name):
    for protocol, outcomes in repeated(PROBLEMS[name], 0.2, fits=3, samples_per_fit=12).items():
        misses = sum(outcome.missed for outcome in outcomes)
        if protocol == "overconfident" and name != "trap":
            continue  # no guard can find every stray label
        # An exact bound misses nearly delta of the time, so allow for the repeats' own noise.
        assert stats.binom.sf(misses - 1, len(outcomes), 0.2) > 0.01, protocol
        if protocol != "overconfident":
            assert np.median([outcome.limit or np.inf for outcome in outcomes]) < 2.5, protocol


def test_a_pool_unlike_the_test_sample_gives_no_certificate():
    # In the wrong units it lies wholly in the regions, which would hide the model's errors.
    with pytest.raises(ValueError, match=r"100\.0% of the pool but .* not from one distribution"):
        pacjax.certify(MODEL, TEST, pool=POOL / 10, **STATED)
    found = pacjax.certify(MODEL, TEST, pool=POOL, **STATED)
    forged = replace(found, screened=replace(found.screened, n_pool_inside=len(POOL)))
    assert "one distribution" in pacjax.check(forged, MODEL)[0].detail


def test_a_pool_that_the_regions_hold_better_than_the_design_rows_gets_a_warning():
    with pytest.warns(UserWarning, match="If the pool is in other units"):
        screening = pacjax.screen(MODEL, POOL / 10, n_labels=50, **STATED)
    assert "100.0% of the pool" in screening.certify(np.zeros(len(screening.rows))).warnings[0]


def test_the_order_of_the_design_rows_raises_no_warning():
    x, y = TRAP.sample(np.random.default_rng(0), 8000)
    outside_first = np.argsort(HONEST.contains(x))
    alternating = outside_first.reshape(2, -1).T.ravel()
    stated = STATED | {"design": (x[alternating], y[alternating])}
    assert pacjax.screen(MODEL, POOL, n_labels=50, **stated).draft.warnings == ()
