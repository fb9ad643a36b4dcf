import json
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax
from pacjax import audit, bounds
from pacjax._outward import rounded
from pacjax.certificates._error_rate.protocol import split_delta
from pacjax.regions import Boxes


def model(x):
    """Says x > 0.6, where the truth is x > 0.5: on uniform inputs its risk is 0.1."""
    return jnp.concatenate([jax.nn.relu(0.6 - x), jax.nn.relu(x - 0.6)])


def sample(seed, n=200):
    x = np.random.default_rng(seed).random((n, 1))
    return x, (x[:, 0] > 0.5).astype(int)


def boxes(*rows):
    lower, upper, labels = np.array(rows).T
    return Boxes(lower[:, None], upper[:, None], labels)


def test_the_certificate_against_counting_by_hand():
    x, y = sample(0)
    found = pacjax.certify(model, (x, y), regions=boxes((0, 0.55, 0), (0.3, 0.4, 0), (0.8, 1, 1)))

    # Points from 0.5 to 0.55 are in a box of the wrong class, so they are outside, and errors.
    inside, errors = np.sum((x <= 0.5) | (x >= 0.8)), np.sum((x > 0.5) & (x <= 0.6))
    mass = stats.beta.ppf(0.005, inside, 200 - inside + 1)
    risk = (1 - mass) * stats.beta.isf(0.045 / 0.995, errors + 1, 200 - inside - errors)
    assert (found.method, found.n, found.n_inside, found.errors) == (
        "labelled",
        200,
        inside,
        errors,
    )
    np.testing.assert_allclose([found.mass_lower, found.risk_upper], [mass, risk], rtol=1e-9)

    record = json.loads(json.dumps(found.to_dict()))
    assert (record["format_version"], record["delta"], record["n_regions"]) == (1, 0.05, 3)
    assert [c["sound"] for c in record["comparisons"]] == [True, True, False, False, False]
    plain = [
        errors / 200 + np.sqrt(np.log(20) / 400),
        stats.beta.isf(0.05, errors + 1, 200 - errors),
    ]
    np.testing.assert_allclose(
        [c["risk_upper"] for c in record["comparisons"][:2]], plain, rtol=1e-9
    )


def test_without_regions_it_is_clopper_pearson():
    found = pacjax.certify(model, sample(0), delta=0.01)
    assert (found.method, found.mass_lower) == ("plain", 0)
    expected = stats.beta.isf(0.01, found.errors + 1, 200 - found.errors)
    np.testing.assert_allclose(found.risk_upper, expected, rtol=1e-9)


@pytest.mark.parametrize("mass", [0.05, 0.5, 0.9])
@pytest.mark.parametrize(("delta", "share"), [(0.05, 0.1), (0.5, 0.5)])
def test_one_sample_for_both_mass_and_risk_keeps_the_total_delta(mass, delta, share):
    alpha, rest = split_delta(delta, share)

    def certificate(errors, k):
        return bounds.verified_clopper_pearson(
            errors, k, bounds.mass_lower(100 - k, 100, alpha), rest
        )

    assert audit.worst_case(certificate, 100, mass=mass).probability <= delta


def test_the_split_of_delta_never_overspends():
    for delta, share in np.random.default_rng(0).random((300, 2)):
        alpha, rest = map(Fraction, split_delta(delta, share))
        assert 0 <= Fraction(delta) - (rest + alpha * (1 - rest)) < 2e-16


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No verified cube")
def test_the_whole_pipeline_covers_the_true_risk():
    graph = pacjax.verify.trace(model, np.zeros(1))
    found = [
        pacjax.certify(graph, sample(seed), design=sample(1000 + seed, 30), delta=0.3)
        for seed in range(60)
    ]
    limits = np.array([certificate.risk_upper for certificate in found])

    assert np.median([certificate.mass_lower for certificate in found]) > 0.8
    assert np.median(limits) < 0.16
    assert (limits < 0.1).mean() <= 0.3


@pytest.mark.slow
def test_the_regions_do_not_depend_on_the_test_points():
    first, second = (
        pacjax.certify(model, sample(seed), design=sample(9, 60), shared=True, domain=(0, 1))
        for seed in (0, 1)
    )
    np.testing.assert_equal(first.regions, second.regions)
    assert first.mass_lower > 0.6
    assert 0 <= first.regions.lower.min() < first.regions.upper.max() <= 1


def test_boxes_are_verified_again():
    offered = boxes((0, 0.9, 0), (0.7, 0.9, 0), (0.6, 1, 1))
    (lower,), (upper,), (label,) = pacjax.certify(model, sample(0), regions=offered).regions
    # The first two are wrong. The last has a tie on its edge, and is shrunk.
    assert label == 1
    assert 0.6 < lower[0] < 0.60001 < 0.99999 < upper[0]


def test_single_precision_does_not_decide():
    def rounding_matters(x):
        # The lead is x - 0.5, but single precision loses x and leaves a lead of 0.5.
        return jnp.concatenate([0 * x, (x + 2.0**30) - 2.0**30 + 0.5])

    x = np.full((20, 1), -1, np.float32)
    with jax.enable_x64(False):
        assert rounding_matters(jnp.asarray(x[0])).argmax() == 1
        found = pacjax.certify(rounding_matters, (x, np.ones(20)), regions=boxes((-1, -1, 1)))
        assert not jax.config.jax_enable_x64
    assert (found.errors, found.n_inside, found.risk_upper) == (20, 0, 1)


def test_a_double_precision_graph_keeps_its_weights():
    graph = pacjax.verify.trace(
        lambda x: x + np.array([1 + 2e-9, 1 + 1e-9]) - np.array([0, -1e-9 / 2]), np.zeros(1)
    )
    with jax.enable_x64(False):
        assert pacjax.certify(graph, (np.zeros((9, 1)), np.ones(9))).errors == 9


def test_a_tie_is_an_error():
    assert pacjax.certify(model, (np.full((9, 1), 0.6), np.zeros(9))).errors == 9


def test_reused_rows():
    x, y = sample(0)
    nowhere = boxes((0, 0, 0))
    with pytest.raises(ValueError, match="test rows are the design rows"):
        pacjax.certify(model, (x, y), design=(x[::-1], y[::-1]))
    with pytest.raises(ValueError, match="50% of the test rows are also design rows"):
        pacjax.certify(model, (x, y), design=(x[:100], y[:100]), regions=nowhere)

    coarse = [(x.round(2), y) for x, y in (sample(1), sample(2))]
    assert not pacjax.certify(model, coarse[0], design=coarse[1], regions=nowhere).warnings


X, Y = sample(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 0}, "delta must be in"),
        ({"delta": 1}, "delta must be in"),
        ({"delta": np.nan}, "delta must be in"),
        ({"mass_share": 1}, "mass_share must be in"),
        ({"max_regions": 0}, "max_regions must be"),
        ({"test": (np.where(X > 0.9, np.nan, X), Y)}, "test inputs must be finite"),
        ({"test": (X.astype(np.uint8), Y)}, "test inputs have type uint8"),
        ({"test": (X, Y + 1)}, "test labels must be a class from 0 to 1"),
        ({"test": (X, Y[:-1])}, "one class per input"),
        ({"test": (X[:0], Y[:0])}, "one or more points"),
        ({"design": (X * np.inf, Y)}, "design inputs must be finite"),
        ({"design": (np.hstack([X, X]), Y)}, "design inputs must each have shape"),
        ({"regions": boxes((1, 0, 0))}, "lower must not exceed upper"),
        ({"regions": boxes((0, 1, 2))}, "region labels must be a class"),
        ({"regions": Boxes(X[:, 0], X[:, 0], Y)}, "regions must stack boxes"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        pacjax.certify(model, **({"test": (X, Y)} | change))


def test_printed_bounds_round_outward():
    for value in 10 ** np.random.default_rng(0).uniform(-20, 0, 500):
        low, high = (float(rounded(value, up=up)) for up in (False, True))
        assert low <= value <= high <= low * 1.001
    assert rounded(0.001, up=True) == "0.001"
