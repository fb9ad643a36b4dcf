"""Properties built in Python, against the same conditions evaluated on arrays."""

import json

import numpy as np
import pytest

from pacjax.properties import (
    Case,
    Clause,
    Property,
    all_of,
    any_of,
    inputs,
    misclassified,
    outputs,
    unsafe,
)

y = outputs(3)
# Halves keep the arithmetic exact and make ties common.
POINTS = np.random.default_rng(0).integers(-4, 5, (2000, 3)) / 2


@pytest.mark.parametrize(
    "condition",
    [
        lambda y: y[0] <= y[1],
        lambda y: (y[0] <= 1) & (2 * y[0] >= 2),
        lambda y: ((y[0] <= -1) | (y[0] >= 1)) & (y[0] >= 0),
        lambda y: ~(y[0] <= 1) & (y[0] <= 0) | (y[1] >= 0),
        lambda y: 1 - y[0] / 2 >= 3 * y[-1] - (y[1] + 0.5),
        lambda y: np.float32(0.5) <= -y[0] * np.int64(2) - np.uint8(1),
        lambda y: np.array([1.0, -2.0, 0.5]) @ y >= sum(y[1:]),
        lambda y: ((y[0] <= 0) | (y[1] >= 1)) & ((y[2] >= y[0]) | (y[1] <= -1) & (y[0] >= 1)),
        lambda y: (y[0] < y[1]) | (y[2] < 0.5) & (y[0] > -1),
        lambda y: ~((y[0] <= 0) & (y[1] > y[2]) | ~(y[2] >= 1) & (y[0] < 1)),
    ],
)
def test_conditions_mean_what_they_do_on_arrays(condition):
    expected = condition(POINTS.T)
    assert 0 < expected.mean() < 1
    assert (unsafe(condition(y), 0, 1).fails([0.5], POINTS) == expected).all()


def test_conditions_on_the_inputs_too():
    def condition(x, y):
        return (x[0] + x[1] <= 1) & (y[0] > x[1]) | ~(2 * x[0] - y[2] < 0.5) & (y[1] >= 1)

    points, found = POINTS[::-1, :2], unsafe(condition(inputs(2), y), -2, 2)
    assert (found.fails(points, POINTS) == condition(points.T, POINTS.T)).all()
    assert Property.from_dict(json.loads(json.dumps(found.to_dict()))) == found


def test_a_clause_that_needs_nothing_more_is_a_pair_and_is_saved_as_one():
    x = inputs(1)
    mixed = unsafe(~(y[0] + x[0] - x[0] > 7) | (y[1] < x[0]), 0, 1)
    [(_, _, [(rows, limits), _])] = mixed.cases
    assert (rows.tolist(), limits.tolist()) == ([[1, 0, 0]], [7])
    assert mixed.to_dict()["cases"][0]["clauses"] == [
        {"rows": [[1, 0, 0]], "limits": [7]},
        {"rows": [[0, 1, 0]], "limits": [0], "input_rows": [[-1]], "strict": [True]},
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("[true]", new) for new in ["[1]", "true", "[]", '["no"]', "[true, true]"]),
        *(("[[0.0]]", new) for new in ["[0.0]", "[[0.0, 1.0]]", "[[NaN]]"]),
        (', "strict": [true]', ""),
    ],
)
def test_damaged_general_clauses_are_refused(old, new):
    text = json.dumps(unsafe(y[0] < 7, 2, 3).to_dict())
    with pytest.raises(ValueError, match=r"must|needs|; "):
        Property.from_dict(json.loads(text.replace(old, new)))


def test_helpers():
    def fails(condition):
        return unsafe(condition, 0, 1).fails([1], POINTS).tolist()

    assert fails(all_of(v >= 0 for v in y)) == (POINTS.min(1) >= 0).tolist()
    assert fails(any_of(y[0] >= 1, [y[1] >= 1, y[2] >= 1])) == (POINTS.max(1) >= 1).tolist()
    assert fails(misclassified(1, 3)) == (POINTS[:, ::2].max(1) >= POINTS[:, 1]).tolist()


def test_boxes_are_flattened_copied_joined_and_merged():
    upper = np.array([[1.0, 2.0], [3.0, 0.0]]).T
    joined = unsafe(y[0] <= 0, 0.0, upper) | unsafe(y[1] <= 0, -0.0, upper)
    joined |= unsafe(y[2] <= 0, -1, upper)
    upper[:] = 9
    assert [len(case.clauses) for case in joined.cases] == [2, 1]
    assert joined.cases[0].upper.tolist() == [1, 3, 2, 0]
    x = np.array([[1, 3, 2, 0], [-1, 0, 0, 0], [2, 0, 0, 0]])[:, None]
    assert joined.fails(x, 1 - np.eye(3)).tolist() == [[1, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_nan_never_passes_for_safe():
    assert unsafe(y[0] <= 0, 0, 1).fails([0.5], [np.nan, 1, 1])


def test_empty_clauses_and_cases_and_the_round_trip():
    always = Case(np.zeros(1), np.ones(1), (Clause(np.zeros((0, 3)), np.zeros(0)),))
    never = Case(np.ones(1), np.full(1, 2), ())
    thirds = unsafe(y[0] / 3 <= 5e-324, 7, 7.1).cases
    original = Property((always, never, *thirds), 1, 3, "ab" * 32)
    restored = Property.from_dict(json.loads(json.dumps(original.to_dict())))
    assert restored == original != Property(thirds, 1, 3, "ab" * 32)
    assert restored.cases[0].clauses[0].rows.shape == (0, 3)
    assert restored.cases[2].clauses[0].rows[0, 0] == 1 / 3
    assert restored.fails([[0.5], [1.5]], [0, 0, 0]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"n_inputs": 1', '"n_inputs": true'),
        ('"n_inputs": 1', '"n_inputs": 2'),
        ('"n_outputs": 3', '"n_outputs": 3.0'),
        ("null", '"abc"'),
        ('"clauses"', '"clause"'),
        ("[[1.0, 0.0, 0.0]]", "[[1.0, 0.0]]"),
        ("[[1.0, 0.0, 0.0]]", "[[1.0, 0.0, 0.0], [1.0]]"),
        ("[[1.0, 0.0, 0.0]]", "[[true, 0.0, 0.0]]"),
        *(("[7.0]", new) for new in ["[NaN]", '["7"]', "[null]", "7.0", "[]", "[[7.0]]"]),
        ("[2.0]", "[4.0]"),
    ],
)
def test_damaged_dictionaries_are_refused(old, new):
    text = json.dumps(unsafe(y[0] <= 7, 2, 3).to_dict())
    with pytest.raises(ValueError, match=r"must|needs|; "):
        Property.from_dict(json.loads(text.replace(old, new)))


@pytest.mark.parametrize(
    ("mistake", "error", "complaint"),
    [
        (lambda: y[0] <= 0 or y[1] <= 0, TypeError, "truth value"),
        (lambda: 0 <= y[0] <= 1, TypeError, "truth value"),
        (lambda: y[0] <= 1 & y[1] >= 2, TypeError, "parentheses"),
        (lambda: y[0] == y[1], TypeError, "tie"),
        (lambda: unsafe(inputs(1)[0] <= 1, 0, 1), ValueError, "no output"),
        (lambda: unsafe(inputs(3)[0] <= y[0], 0, [1, 1]), ValueError, "the box has 2"),
        (lambda: inputs(3)[0] <= inputs(2)[0], ValueError, "inputs of sizes"),
        (lambda: ~any_of([all_of(v <= 0 for v in y)] * 99), ValueError, "100,000 clauses"),
        (lambda: y[0] * y[1], TypeError, "linear"),
        (lambda: 1 / y[1], TypeError, "linear"),
        (lambda: 2 * y, TypeError, "unsupported"),
        (lambda: y[0] <= np.ones(2), TypeError, "single numbers"),
        (lambda: (y[0] <= 0) & True, TypeError, "expected a condition"),
        (lambda: unsafe(y[0], 0, 1), TypeError, "expected a condition"),
        (lambda: unsafe(y[0] <= 0, 0, 1) or None, TypeError, "truth value"),
        (lambda: y[3], IndexError, "0 to 2"),
        (lambda: y[0] <= np.inf, ValueError, "finite"),
        (lambda: y[0] * 1e300 * 1e300 <= 0, ValueError, "float64"),
        (lambda: y[0] <= outputs(2)[0], ValueError, "mixed"),
        (lambda: (y[1] >= 3) & (y[0] <= 0) & (2 * y[1] <= 4), ValueError, r"y\[1\] contradict"),
        (lambda: all_of(y[0] > y[2], y[2] >= y[0]), ValueError, r"y\[0\] and y\[2\] contra"),
        (lambda: (inputs(1)[0] >= 1) & (inputs(1)[0] <= 0), ValueError, r"x\[0\] contradict"),
        (lambda: unsafe(((y[0] <= 1) | (y[0] <= 2)) & (y[0] >= 3), 0, 1), ValueError, "contra"),
        (lambda: any_of([]), ValueError, "at least one"),
        (lambda: misclassified(3, 3), ValueError, "0 to 2"),
        (lambda: misclassified(-1, 3), ValueError, "at least 0"),
        (lambda: unsafe(y[0] <= 0, 1, 0), ValueError, "empty"),
        (lambda: unsafe(y[0] <= 0, 0, np.inf), ValueError, "finite"),
        (lambda: unsafe(y[0] <= 0, np.zeros((2, 1)), np.ones(2)), ValueError, "shapes"),
        (lambda: unsafe(y[0] <= 0, 0, 1) | unsafe(y[0] <= 0, 0, [1, 1]), ValueError, "size"),
        (lambda: unsafe(y[0] <= 0, 0, 1).fails([0, 0], [0, 0, 0]), ValueError, "reshape"),
        (lambda: all_of([misclassified(0, 3)] * 99), ValueError, "100,000 clauses"),
        (lambda: unsafe(all_of([outputs(1000)[0] <= 0] * 50_001), 0, 1), ValueError, "numbers"),
    ],
)
def test_mistakes_raise(mistake, error, complaint):
    with pytest.raises(error, match=complaint):
        mistake()
