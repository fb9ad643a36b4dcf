import json

import mpmath
import numpy as np
import pytest
from scipy import stats

from pacjax.distributions import Distribution, mixture, normal, product, truncated_normal, uniform
from pacjax.distributions._boxes import masses, quantiles


def test_masses_are_within_their_stated_error():
    rng = np.random.default_rng(0)
    for _ in range(300):
        mean, std, centre = rng.normal() * 100, 10 ** rng.uniform(-2, 2), rng.uniform(-25, 25)
        low, high = mean + std * (centre + np.array([-1, 1]) * 10 ** rng.uniform(-3, 1.5))
        a = rng.uniform(low, high)
        b = min(a + (high - low) * 10 ** rng.uniform(-12, 0), high)
        parts = truncated_normal(mean, std, lower=low, upper=high), uniform([0, 5], [3, 5])
        mass, error = masses(product(*parts), [0], np.array([[a, 1, 5]]), np.array([[b, 2, 5]]))
        with mpmath.workdps(60):
            sign = -1 if centre > 0 else 1
            tails = [mpmath.ncdf(sign * (mpmath.mpf(x) - mean) / std) for x in (a, b, low, high)]
            exact = (tails[1] - tails[0]) / (tails[3] - tails[2]) / 3
            assert abs(mass[0] - exact) <= error[0] < 1e-9


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (20, 21), (-21, -20)])
def test_draws_follow_the_distribution_within_a_box(low, high):
    inputs = truncated_normal(0, [1, np.inf, 1], lower=[-25, -25, 7], upper=[25, 25, 7])
    ends = (np.tile([end, end, 7.0], (5000, 1)) for end in (low, high))
    x = quantiles(inputs, np.zeros(5000, int), *ends, np.random.default_rng(0).random((5000, 3)))
    assert stats.kstest(x[:, 0], stats.truncnorm(low, high).cdf).pvalue > 0.01
    assert stats.kstest(x[:, 1], stats.uniform(low, high - low).cdf).pvalue > 0.01
    assert (x[:, 2] == 7).all()


def test_a_normal_without_limits():
    inputs = product(normal(1, 2), truncated_normal(0, 1, lower=0, upper=np.inf))
    inputs = Distribution.from_dict(json.loads(json.dumps(inputs.to_dict(), allow_nan=False)))
    assert str(inputs).endswith("x0 normal(1, 2), x1 normal(0, 1) cut to [0, inf]")
    mass, error = masses(inputs, [0], np.array([[21.0, 0]]), np.array([[23.0, 1]]))
    with mpmath.workdps(60):
        exact = (mpmath.ncdf(-10) - mpmath.ncdf(-11)) * (2 * mpmath.ncdf(1) - 1)
        assert abs(mass[0] - exact) <= error[0] < 1e-11 * exact
    with pytest.raises(ValueError, match="std must be finite"):
        normal(0, np.inf)


def test_products_of_mixtures_and_their_json():
    two = mixture([uniform(0, 1), truncated_normal(2, 0.5, lower=1, upper=4)], [1, 3])
    four = Distribution.from_dict(
        json.loads(json.dumps(product(two, two).to_dict(), allow_nan=False))
    )
    shares, _ = masses(four, np.arange(4), four.lower, four.upper)
    np.testing.assert_allclose(shares, np.array([1, 3, 3, 9]) / 16)
    assert four.std.tolist() == [[np.inf, np.inf], [np.inf, 0.5], [0.5, np.inf], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"lower": 2}, "lower must not exceed upper"),
        ({"lower": [0, 2]}, "lower is 2 and upper is 1 at index 1$"),
        ({"lower": None}, "lower is missing"),
        ({"lower": -1e301}, "limits must be under 1e300"),
        ({"upper": 10**400}, "too large"),
        ({"upper": "high"}, "upper must be a number or a list of numbers"),
        ({"upper": [1, [1]]}, "upper must be a number or a list of numbers"),
        ({"upper": [[1], [1]]}, "upper must be a number or a list of numbers"),
        ({"upper": [1, None]}, "upper must be a number or a list of numbers"),
        ({"upper": [1, 2, 3]}, "upper has 3 numbers; give one, or one for each of 2 features"),
        ({"mean": [0, 0], "std": []}, "std has 0 numbers"),
        ({"weight": 0}, "weight must be one positive number"),
        ({"weight": [1, 2]}, "weight must be one positive number"),
        ({"weight": True}, "weight must be one positive number"),
        ({"std": 1}, "needs a mean too"),
        ({"mean": 0.5}, "needs a std too"),
        ({"mean": 0, "std": -1}, "std must be positive"),
        ({"mean": 99, "std": 1}, "within 30 standard deviations"),
        ({"mean": 0, "std": 1e9}, "must be given as uniform"),
        ({"upper": "inf"}, "upper must be finite"),
        ({"mean": 0, "std": 1, "lower": "inf"}, "lower must be a number"),
        ({"mean": 0, "std": 1, "lower": np.inf, "upper": "inf"}, "lower must be finite"),
        ({"sigma": 1}, "has the key 'sigma'"),
    ],
)
def test_bad_components(part, message):
    with pytest.raises(ValueError, match=f"in component 2, .*{message}"):
        Distribution.from_dict({"components": [{}, part]}, ([0, 0], [1, 1]), features=2)


def test_bad_arguments_from_python():
    with pytest.raises(TypeError, match="must be real numbers"):
        uniform([0, 0], "high")
    with pytest.raises(ValueError, match="one for each feature"):
        uniform([0, 0], [1, 2, 3])
    with pytest.raises(ValueError, match="weights must be positive"):
        mixture([uniform(0, 1)], [0])


def test_one_number_stands_for_every_feature():
    parts = [{"lower": -1, "upper": 2}, {"lower": 0, "upper": [1, 2, 3], "mean": 0, "std": 1}]
    found = Distribution.from_dict({"components": parts}, features=3)
    assert found.lower.tolist() == [[-1, -1, -1], [0, 0, 0]]
    assert found.upper.tolist() == [[2, 2, 2], [1, 2, 3]]
    assert found.std.tolist() == [[np.inf] * 3, [1] * 3]


@pytest.mark.parametrize("key", ["covariance", "factor"])
@pytest.mark.parametrize("bad", ["1", "n/a", None, True, {}, [1, 2], 2 * 10**308, float("nan")])
def test_a_correlated_distribution_names_what_is_not_a_number(key, bad):
    with pytest.raises(ValueError, match="mean must be an array of numbers, but has"):
        Distribution.from_dict({"mean": [bad, 0], key: [[1, 0], [0, 1]]})
    with pytest.raises(ValueError, match=f"{key} must be an array of numbers, but has"):
        Distribution.from_dict({"mean": [0, 0], key: [[bad, 0], [0, 1]]})


@pytest.mark.parametrize("data", [[{}], {"components": []}, {"components": [1]}, {"parts": [{}]}])
def test_a_distribution_is_a_list_of_components(data):
    with pytest.raises(ValueError, match="must have the form"):
        Distribution.from_dict(data, ([0], [1]))


def test_a_sentence_that_stops_short_says_where_the_rest_is():
    image = uniform(np.zeros(784), np.r_[np.ones(783), 2])
    assert str(image).endswith("x0 to x782 each uniform on [0, 1], x783 uniform on [0, 2]")
    assert str(uniform(0, np.arange(1, 12))).endswith("[0, 8], and 3 more; to_dict() has all of it")
    many = mixture([uniform(0, i) for i in range(1, 7)])
    assert str(many).endswith("[0, 4]); and 2 more; to_dict() has all of it")
