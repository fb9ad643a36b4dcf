"""pandas and Polars wherever arrays go, and names wherever classes do."""

import subprocess
import sys
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import pacjax
from pacjax import (
    Predictions,
    audit,
    bounds,
    distributions,
    noise,
    planning,
    properties,
    published,
    regions,
    verify,
    votes,
)
from pacjax.io import load_screening, save_screening

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 2)).round(3)
Y = (X[:, 0] + 0.3 * RANDOM.normal(size=400) > 0).astype(int)
NAMES = ["dog", "cat"]  # not sorted
WORDS = np.array(NAMES)[Y]
SHUFFLED = RANDOM.permutation(400)
FRAME, LABELS = pd.DataFrame(X, SHUFFLED, ["a", "b"]), pd.Series(WORDS, SHUFFLED)
BOXES = regions.Boxes(np.array([[-3, -3], [0.8, -3]]), np.array([[-0.8, 3], [3, 3]]), np.arange(2))
LOW, HIGH, COUNTS = np.array([0.1, -1]), np.array([0.5, 1]), np.array([3, 40])
WEIGHTS, POSTERIOR = np.array([[-1, 1], [0.1, 0]]), np.array([0.25, 0.75])
BALLOTS = votes.sign_ballots(np.tanh(X[:20]))


def model(x):
    return jnp.stack([-x[0], x[0] + x[1] / 10])


def in_pandas(array):
    """With nullable types, and an index that is not the positions."""
    index = 10 * np.arange(len(array))[::-1]
    if array.ndim == 1:
        return pd.Series(array, ["a", "b"] if len(array) == 2 else index).convert_dtypes()
    return pd.DataFrame(array, index, ["a", "b"]).convert_dtypes()


def in_polars(array):
    return pl.Series(array) if array.ndim == 1 else pl.DataFrame(array, ["a", "b"], orient="row")


def said(f):
    return Predictions(f((X[:, 0] > 0).astype(int)), f(abs(X[:, 0])))


def record(certificate):
    return {key: value for key, value in certificate.to_dict().items() if key != "source"}


def finished(plan, f):
    return record(plan.certify(f(Y[plan.rows])))


def screened(f, **options):
    design = options.pop("design", (f(X[:100]), f(Y[:100])))
    boxes = regions.Boxes(*map(f, BOXES))
    statement = {"risk_inside": 0.2, "max_radius": f(np.array([5.0, 5]))}
    return pacjax.screen(
        model, f(X[100:]), design=design, regions=boxes, n_labels=50, **statement, **options
    )


def checked(f):
    certificate = pacjax.certify(model, (X, Y))
    return [tuple(found) for found in pacjax.check(certificate, model, test=(f(X), f(Y)))]


# Each takes a function, which it applies to every array that it gives to pacjax.
QUICK = {
    "a bound": lambda f: bounds.clopper_pearson(f(COUNTS), f(COUNTS + 50), 0.05),
    "a sequence": lambda f: bounds.betting(f(Y[:20]), 0.05, where=f(Y[20:40] > 0)),
    "published": lambda f: published.sample_increase(f(POSTERIOR)),
    "Predictions": lambda f: vars(Predictions.from_probabilities(f(X), ["x", "y"]))["classes"],
    "certify_predictions": lambda f: record(pacjax.certify_predictions(said(f), f(Y))),
    "compare": lambda f: finished(pacjax.compare(said(f), Predictions(f(Y)), n_labels=9), f),
    "stratify": lambda f: finished(pacjax.stratify(said(f), n_labels=400), f),
    "predict": lambda f: pacjax.predict(model, f(X)).confidence,
    "certify": lambda f: record(pacjax.certify(model, (f(X), f(Y)))),
    "check": checked,
    "contains": lambda f: regions.Boxes(*map(f, BOXES)).contains(f(X), f(Y)),
    "uniform": lambda f: distributions.uniform(f(LOW), f(HIGH)).to_dict(),
    "normal": lambda f: distributions.truncated_normal(
        f(LOW), f(HIGH), lower=f(LOW), upper=f(HIGH)
    ).to_dict(),
    "mixture": lambda f: distributions.mixture(
        [distributions.normal(f(LOW), f(HIGH))] * 2, f(POSTERIOR)
    ).to_dict(),
    "unsafe": lambda f: properties.unsafe(
        properties.misclassified(0, 2), f(LOW), f(HIGH)
    ).to_dict(),
    "quantise": lambda f: noise.quantise(f(X), 3, f(LOW), f(HIGH)),
    "ballots": lambda f: (
        votes.sign_ballots(f(np.tanh(X))),
        votes.class_ballots(f(1 * (X > 0)), 2),
    ),
    "statistics": lambda f: votes.statistics(f(POSTERIOR), BALLOTS, f(Y[:20])),
}
SLOW = {
    "planning": lambda f: planning.labels_needed(f(POSTERIOR), 0.05),
    "audit": lambda f: audit.miss_probability(
        lambda k, n: bounds.clopper_pearson(k, n, 0.05), 10, f(POSTERIOR)
    ),
    "output_bounds": lambda f: verify.output_bounds(model, f(LOW), f(HIGH)),
    "linear_bounds": lambda f: verify.linear_bounds(model, f(LOW), f(HIGH)),
    "margin": lambda f: verify.margin(model, f(LOW), f(HIGH), 1),
    "ball_bounds": lambda f: verify.ball_bounds(model, f(LOW), 0.1, domain=(f(LOW), f(HIGH))),
    "radius": lambda f: verify.radius(model, f(HIGH), 1, max_radius=1, widths=f(HIGH)),
    "trace": lambda f: verify.trace(model, f(LOW)).input_shape,
    "flips": lambda f: noise.flip_rate_bound(f(LOW), 0.0, f(X), 0.1),
    "covariance": lambda f: noise.flip_probability(f(LOW), 0.0, f(HIGH), covariance=f(np.eye(2))),
    "fixed_sequence": lambda f: noise.fixed_sequence(f(POSTERIOR), 0.5),
    "failure_bound": lambda f: noise.failure_bound(model, f(HIGH), 1, 0.1),
    "failure_interval": lambda f: noise.failure_interval(
        model, f(HIGH), 1, 0.1, samples=100, seed=0
    ),
    "votes": lambda f: votes.certify(f(POSTERIOR), BALLOTS, f(Y[:20]), 0.05, prior=f(HIGH)),
    "learn": lambda f: votes.learn(BALLOTS, f(Y[:20]), 0.05, steps=2),
    "select_radius": lambda f: (
        regions.select_radius(model, f(X[:9]), f(Y[:9]), f(X), f(Y), max_radius=1).boxes
    ),
    "fit": lambda f: regions.fit(model, f(X), f(Y), n_boxes=2, steps=2, max_radius=f(HIGH)).boxes,
    "radii": lambda f: (
        pacjax.predict(model, f(X), score="radius", domain=(f(LOW - 9), f(HIGH + 9))).confidence
    ),
    "design": lambda f: record(
        pacjax.certify(
            model, (f(X[99:]), f(Y[99:])), design=(f(X[:99]), f(Y[:99])), domain=(f(LOW - 9), 9)
        )
    ),
    "screen": lambda f: record((plan := screened(f)).certify(f(Y[100:][plan.rows]))),
    "certify_noise": lambda f: record(
        pacjax.certify_noise(model, (f(X), f(Y)), domain=(f(LOW), f(HIGH)), bits=f(COUNTS // 3))
    ),
    "certify_tolerance": lambda f: record(pacjax.certify_tolerance(model, f(X[:3]), f(Y[:3]))),
    "sweep": lambda f: pacjax.sweep(lambda n: 2 * n, {"n": f(COUNTS)}).values,
}


@pytest.mark.parametrize(
    "call",
    [
        *(pytest.param(call, id=name) for name, call in QUICK.items()),
        *(pytest.param(call, id=name, marks=pytest.mark.slow) for name, call in SLOW.items()),
    ],
)
def test_frames_and_series_give_what_arrays_do(call):
    expected = jax.tree.leaves(call(np.asarray))
    for library in (in_pandas, in_polars):
        np.testing.assert_equal(
            [*map(np.asarray, jax.tree.leaves(call(library)))], [*map(np.asarray, expected)]
        )


@pytest.mark.slow
def test_neither_library_is_imported():
    code = "import sys, pacjax.io; sys.exit('pandas' in sys.modules or 'polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_columns_of_any_numeric_type_are_inputs():
    mixed = {"a": [True, False, True], "b": [Decimal("0.5"), Decimal(-20), Decimal(2)]}
    expected = pacjax.predict(model, np.array([[1, 0.5], [0, -20], [1, 2]])).confidence
    for frame in (pd.DataFrame(mixed).astype({"a": "category"}), pl.DataFrame(mixed)):
        assert pacjax.predict(model, frame).confidence.tolist() == expected.tolist()
    single = bounds.clopper_pearson(pd.Series([1], dtype="Float32"), 10, 0.05)
    assert single.dtype == np.float32


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pd.array([1, None], "Int64"), "finite.*index 1, 1"),
        (pd.array([True, None], "boolean"), "finite.*index 1, 1"),
        (pd.Categorical(["1", "2"]), "column 'b'.*row 0 is '1'"),
        (pd.to_datetime(["2024-01-02"] * 2), "column 'b'.*(?i:datetime)"),
    ],
)
def test_a_column_that_is_not_all_numbers_is_refused(column, cause):
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": column})
    for given in (frame, pl.from_pandas(frame)):
        with pytest.raises((TypeError, ValueError), match=cause):
            pacjax.certify(model, (given, [0, 1]))


@pytest.mark.parametrize("values", [["cat", None], [1, None], [True, None]])
def test_a_missing_label_is_refused_and_a_missing_prediction_is_no_class(values):
    column = pd.Series(values).convert_dtypes()
    for given in (column, column.astype("category"), pl.Series(values), pl.DataFrame([values])):
        assert (Predictions(given).classes == values[0]).tolist() == [True, False]
        with pytest.raises(ValueError, match="index 1"):
            pacjax.certify(model, (X[:2], given))


def test_columns_in_two_orders_are_refused():
    other, test = FRAME[["b", "a"]] + 1, (FRAME, Y)
    for call in (
        lambda: pacjax.certify(model, test, design=(other, Y)),
        lambda: pacjax.certify(model, test, design=(pl.from_pandas(other), Y)),
        lambda: pacjax.certify(model, test, regions=regions.Boxes(other, other, Y)),
        lambda: pacjax.certify(model, test, design=(X + 1, Y), max_radius=other.std()),
        lambda: pacjax.certify_noise(model, FRAME, design=other),
        lambda: pacjax.certify_noise(model, FRAME, domain=(other.min(), other.max())),
        lambda: pacjax.certify_tolerance(model, FRAME, domain=(-9, other.max())),
        lambda: screened(in_polars, design=(other, Y)),
    ):
        with pytest.raises(ValueError, match=r"column 0 is 'a' in .*, but 'b' in"):
            call()


def test_a_certificate_finds_its_columns_by_name():
    certificate = pacjax.certify(model, (FRAME, Y), regions=BOXES)
    for other in (FRAME[["b", "a"]], pl.from_pandas(FRAME[["b", "a"]])):
        assert pacjax.check(certificate, model, test=(other, Y)).complete
        assert certificate.contains(other).tolist() == BOXES.contains(X).tolist()
    assert certificate.contains(pd.Series({"a": 1, "b": 0}))
    for other in (FRAME.rename(columns={"b": "c"}), pd.Series({"b": 1, "a": 0})):
        with pytest.raises(ValueError, match="in the certificate"):
            certificate.contains(other)


def test_rows_in_two_orders_are_refused():
    by_index, predicted = LABELS.sort_index(), pacjax.predict(model, FRAME, names=NAMES)
    errors, sizes = pd.Series({"cat": 1, "dog": 9}), pd.Series({"dog": 900, "cat": 10})
    for call in (
        lambda: pacjax.certify(model, (FRAME, by_index), names=NAMES),
        lambda: pacjax.certify_predictions(predicted, by_index),
        lambda: pacjax.certify_predictions(predicted[:9], LABELS.iloc[:9].sort_index()),
        lambda: pacjax.compare(predicted, Predictions(by_index), n_labels=9),
        lambda: pacjax.stratify(predicted, n_labels=9, design=(predicted, by_index)),
        lambda: Predictions(by_index, FRAME["a"]),
        lambda: bounds.clopper_pearson(errors, sizes, 0.05),
        lambda: verify.output_bounds(model, errors, sizes),
        lambda: distributions.uniform(errors, sizes),
        lambda: regions.fit(model, FRAME, pd.Series(Y)),
    ):
        with pytest.raises(ValueError, match="same pandas index in different orders"):
            call()


def test_a_plan_s_rows_are_positions():
    plan = pacjax.compare(
        pacjax.predict(model, FRAME, names=NAMES), Predictions(LABELS), n_labels=9
    )
    assert plan.certify(LABELS.iloc[plan.rows]).labels == tuple(WORDS[plan.rows])
    with pytest.raises(ValueError, match="iloc"):
        plan.certify(LABELS[plan.rows])


def test_a_frame_of_probabilities_names_its_classes():
    table = pd.DataFrame({"dog": [0.9, 0.2], "cat": [0.1, 0.8]})
    for names in (None, ["cat", "dog"]):
        assert Predictions.from_probabilities(table, names).classes.tolist() == ["dog", "cat"]
    assert Predictions.from_probabilities(table.set_axis([7, 3], axis=1)).classes.tolist() == [7, 3]
    assert Predictions.from_probabilities(pl.DataFrame(table.values)).classes.tolist() == [0, 1]


@pytest.mark.parametrize("names", [NAMES, [1, -1], [1, 0]])
def test_names_give_the_certificate_that_indices_do(names):
    labels = np.array(names)[Y]
    expected = pacjax.certify(model, (X, Y), regions=BOXES, of_class=1)
    column = pd.Series(labels, dtype="category")
    found = pacjax.certify(model, (X, column), regions=BOXES, of_class=names[1], names=names)
    assert record(found) == record(expected)
    assert f"class {names[1]} " in str(found)
    assert pacjax.check(found, model, test=(X, pl.Series(labels))).complete


@pytest.mark.slow
@pytest.mark.parametrize("names", [NAMES, [1, 0]])
def test_every_kind_takes_names_and_keeps_them_when_saved(names, tmp_path):
    labels = np.array(names)[Y]
    pool = screened(np.asarray, design=(X[:100], labels[:100]), names=names, of_class=names[0])
    save_screening(pool, tmp_path / "pool")
    found = load_screening(tmp_path / "pool").certify(labels[100:][pool.rows])
    assert record(found) == record(screened(np.asarray, of_class=0).certify(Y[100:][pool.rows]))

    options = {"domain": (-4, 4), "claims": ["bits"]}
    found = pacjax.certify_noise(model, (X, labels), names=names, of_class=names[0], **options)
    assert record(found) == record(pacjax.certify_noise(model, (X, Y), of_class=0, **options))
    pacjax.save_certificate(found, tmp_path / "noise")
    opened = pacjax.load_certificate(tmp_path / "noise")
    assert pacjax.check(opened, model, test=(X, labels)).complete

    found = pacjax.certify_tolerance(model, X[:3], labels[:3], names=names)
    assert record(found) == record(pacjax.certify_tolerance(model, X[:3], Y[:3]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "names="),
        ({"names": ["dog", "Cat"]}, "'cat', which is none of the 2 classes"),
        ({"names": [*NAMES, "fox"]}, "the model's 2 classes, not 3"),
        ({"names": ["dog", "dog"]}, "each class once"),
        ({"names": NAMES, "of_class": "fox"}, "of_class has 'fox'"),
    ],
)
def test_names_are_never_guessed(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        pacjax.certify(model, (X, WORDS), **options)
