"""`predict` on models that JAX cannot trace."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from pacjax import certify_predictions, predict

X = np.random.default_rng(0).normal(size=(50, 3))
Y, NAMES = X.argmax(axis=1), np.array(["fox", "cat", "dog"])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize("x", [X, X.tolist(), FRAME, pl.from_pandas(FRAME)])
def test_a_function_is_given_numpy_batches_and_reports_progress(x):
    sizes, reports = [], []

    def model(rows):
        sizes.append(len(rows))
        rows *= 2
        return rows[:, ::-1]

    def progress(_, *done):
        reports.append(done)

    said = predict(model, x, batched=True, batch_size=20, names=NAMES, progress=progress)
    assert said.classes.tolist() == NAMES[2 - Y].tolist()
    np.testing.assert_allclose(said.confidence, special.softmax(2 * X, axis=1).max(axis=1))
    assert (sizes, reports) == ([20, 20, 10, 2], [(0, 50), (20, 50), (40, 50), (50, 50)])
    assert "model" not in certify_predictions(said, NAMES[2 - Y]).hashes


def test_a_function_may_return_classes_and_take_text():
    said = predict(lambda rows: rows.argmax(axis=1), X, batched=True, names=NAMES)
    assert (said.classes.tolist(), said.confidence) == (NAMES[Y].tolist(), None)
    said = predict(np.vectorize(str.upper), pd.Series(["a", "bb"]), batched=True, batch_size=1)
    assert said.classes.tolist() == ["A", "BB"]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (lambda x: np.tanh(np.asarray(x)), {}, "(?s)cannot trace.*batched=True"),
        (lambda x: x[:, :2], {}, "(?s)one example of shape.*batched=True"),
        (lambda x: x[:, 0], {"batched": True}, "a class, a probability or a logit"),
        (lambda x: x[:, :1], {"batched": True}, "a class, a probability or a logit"),
        (lambda x: x.T, {"batched": True}, "batch of 50 rows, but answered for 3"),
        (lambda x: x.argmax(), {"batched": True}, r"not \(\)"),
        (lambda x: (x, x), {"batched": True}, "not a tuple"),
        (lambda x: x * np.nan, {"batched": True}, "finite"),
        (lambda x: np.eye(len(x)), {"batched": True, "batch_size": 30}, "in every batch"),
        (lambda x: x, {"batched": True, "score": "radius"}, "needs a JAX model"),
        (lambda x: x, {"batched": True, "batch_size": 0}, "batch_size"),
        (LogisticRegression(), {}, "not a fitted classifier"),
        (LinearRegression().fit(X, Y), {}, "not a fitted classifier"),
        (RidgeClassifier().fit(X, Y).predict, {}, "the estimator itself"),
        (RidgeClassifier().fit(X, NAMES[Y]), {"names": NAMES}, "leave out names"),
        (SVC(decision_function_shape="ovo").fit(X, Y), {}, "pairs of classes"),
    ],
)
def test_nothing_is_guessed(model, options, cause):
    with pytest.raises((TypeError, ValueError, IndexError), match=cause):
        predict(model, X, **options)


def test_a_function_that_mixes_its_rows_is_noticed():
    with pytest.raises(ValueError, match="others in its batch"):
        predict(lambda x: x - x.mean(axis=0), X, batched=True)
    noise = np.random.default_rng(0).normal
    assert len(predict(lambda x: noise(x), X, batched=True)) == len(X)
    with pytest.raises(ValueError, match=r"(?s)mismatch.*rows 0 to 1"):
        predict(lambda x: np.eye(3) @ x, X[:3], batched=True)


@pytest.mark.parametrize("labels", [NAMES[Y], Y + 1, Y > 0, 1.0 * Y])
@pytest.mark.parametrize("x", [FRAME, pl.from_pandas(FRAME), sparse.coo_matrix(X)])
def test_an_estimator_gives_its_own_classes_and_probabilities(x, labels):
    model = LogisticRegression().fit(x, labels)
    for said in (predict(model, x, batch_size=16), predict(model.predict_proba, x, batched=True)):
        assert said.classes.tolist() == model.predict(x).tolist()
        assert said.names.tolist() == model.classes_.tolist()
        np.testing.assert_allclose(said.confidence, model.predict_proba(x).max(axis=1))


def test_an_estimator_s_own_threshold_stands():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y > 0)
    said, chance = predict(model, X, names=["no", "yes"]), model.predict_proba(X)[:, 1]
    assert ((chance > 0.5) & (chance < 0.9)).any()
    assert said.classes.tolist() == np.where(chance >= 0.9, "yes", "no").tolist()
    np.testing.assert_allclose(said.confidence, np.where(chance >= 0.9, chance, 1 - chance))


def test_without_probabilities_the_confidence_is_from_any_decision_function():
    model = RidgeClassifier().fit(X, Y > 0)
    expected = special.expit(abs(model.decision_function(X)))
    np.testing.assert_allclose(predict(model, X).confidence, expected)
    model = RidgeClassifier().fit(X, NAMES[Y])
    expected = special.softmax(model.decision_function(X), axis=1).max(axis=1)
    np.testing.assert_allclose(predict(model, X).confidence, expected)
    model = OutputCodeClassifier(RidgeClassifier(), random_state=0).fit(X, Y)
    assert predict(model, X).confidence is None


def test_a_pipeline_takes_text_and_checks_its_own_columns():
    texts, moods = ["good film", "bad film", "good", "bad"], ["up", "down"] * 2
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, moods)
    assert predict(model, texts, batch_size=3).classes.tolist() == moods
    with pytest.raises(ValueError, match="feature names"):
        predict(LogisticRegression().fit(FRAME, Y), FRAME[["c", "b", "a"]])
