"""Votes: statistics and divergences against mpmath, exact coverage, and learning."""

import itertools
import os

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats
from sklearn import datasets, ensemble

import kernel_errors
import oracles
from pacjax import votes

slow = pytest.mark.slow
DTYPES = [np.float64, pytest.param(np.float32, marks=slow)]
# The shapes of the docstrings' examples, so that they are compiled once.
PAIR, LABELS = np.eye(2)[[[0, 0], [0, 1]]], np.array([0, 0])


def assert_just_over(found, expected, dtype, side=1):
    assert found.dtype == dtype
    assert 0 <= side * (mp.mpf(float(found)) / expected - 1) <= kernel_errors.TOLERANCE[dtype]


def distribution(weights):
    weights = oracles.exact(*weights)
    return [weight / mp.fsum(weights) for weight in weights]


@pytest.mark.parametrize("dtype", DTYPES)
def test_statistics_are_the_means_over_pairs_of_voters(dtype):
    rng = np.random.default_rng(0)
    weights, labels = rng.random(4).astype(dtype), rng.integers(3, size=9)
    clean, noisy = rng.dirichlet(np.full(3, 0.3), (2, 9, 4)).astype(dtype)
    q = distribution(weights)
    totals = np.zeros(4, object)
    for t, i, j in np.ndindex(9, 4, 4):
        first, second = distribution(clean[t, i]), distribution(clean[t, j])
        a, b = 1 - first[labels[t]], 1 - second[labels[t]]
        flip = 1 - mp.fdot(first, distribution(noisy[t, j]))
        totals += np.array([a, a * b, a * (1 - b) + b * (1 - a), flip]) * (q[i] * q[j] / 9)

    found = (
        *votes.statistics(weights, clean, labels)[:3],
        votes.paired_flip_rate(weights, clean, noisy),
    )
    for value, expected, side in zip(found, totals, (1, 1, -1, 1), strict=True):
        assert_just_over(value, expected, dtype, side)


@slow
def test_a_long_sample_loses_no_digits():
    ballots = np.broadcast_to(
        np.float32([0.875, 0.125]) + np.float32([-1, 1]) * 0.01, (300_000, 1, 2)
    )
    found = votes.statistics(np.ones(1, np.float32), ballots, 0).gibbs_risk
    assert_just_over(found, distribution(ballots[0, 0])[1], np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_divergences_are_close_and_never_too_small(dtype):
    for row in [(1, 3, 0, 2, 2, 1, 5, 1e-9), (1, 0, 0, 0, 1e-20, 1, 1, 1)]:
        posterior, prior = np.array(row, dtype).reshape(2, 4)
        pairs = zip(distribution(posterior), distribution(prior), strict=True)
        expected = mp.fsum(q * mp.log(q / p) for q, p in pairs if q)
        assert_just_over(votes.categorical_divergence(posterior, prior), expected, dtype)

    arguments = np.array([(1, -2), (0.5, 3), (0.3, -2), (0.6, 0.7)], dtype)
    expected = 0
    for mean, scale, *prior in (oracles.exact(*column) for column in arguments.T):
        # The log ratio is quadratic, so its mean is that at one deviation to either side.
        for x in (mean - scale, mean + scale):
            expected += mp.log(mp.npdf(x, mean, scale) / mp.npdf(x, *prior)) / 2
    assert_just_over(votes.gaussian_divergence(*arguments), expected, dtype)

    ones = np.ones(4, dtype)
    assert 0 <= votes.categorical_divergence(ones, 3 * ones) < 1e-5
    assert votes.categorical_divergence(ones, np.array([0, 1, 1, 1], dtype)) == np.inf
    arguments[0] = 1e30
    assert votes.gaussian_divergence(*arguments) == np.inf


def test_a_tie_is_an_error():
    tied = np.array([np.eye(2), np.full((2, 2), 0.5)])
    assert votes.statistics(np.ones(2), tied, LABELS).vote_risk == 1


# Three kinds of point, and the classes that three voters name at each. Class 0 is always right.
KINDS = np.eye(3)[[[0, 0, 0], [0, 1, 1], [2, 0, 1]]]
NOISY_KINDS = np.eye(3)[[[0, 0, 0], [0, 0, 0], [2, 2, 1]]]
POSTERIORS = np.array([(1, 1, 1), (2, 1, 1), (1, 0, 0), (0, 1, 0), (1, 1, 0)], float)


@slow
def test_exact_coverage_for_the_worst_of_several_posteriors():
    n, delta, mass = 80, 0.3, 0.5
    big, rest = np.triu_indices(n + 1)
    counts = np.stack([n - rest, rest - big, big], axis=1)
    q = POSTERIORS / POSTERIORS.sum(axis=1, keepdims=True)
    clean, noisy = (np.einsum("qv,kvc->kqc", q, ballots) for ballots in (KINDS, NOISY_KINDS))
    wrong, kl = 1 - clean[..., 0], special.rel_entr(q, 1 / 3).sum(axis=1)
    errs = clean[..., 0] <= clean[..., 1:].max(axis=-1)
    winners = [shares == shares.max(axis=-1, keepdims=True) for shares in (clean, noisy)]
    flips = (winners[0] | winners[1]).sum(axis=-1) > 1
    gibbs, tandem, apart, paired = (
        counts @ values / n
        for values in (wrong, wrong**2, 2 * wrong * (1 - wrong), 1 - (clean * noisy).sum(axis=-1))
    )
    # The kinds are those of the points outside a region in which no voter errs.
    cases = [
        (votes.gibbs_bound(gibbs, kl, n, delta, mass=mass), (1 - mass) * errs),
        (votes.tandem_bound(tandem, kl, n, delta, mass=mass), (1 - mass) * errs),
        (votes.c_bound(gibbs, apart, kl, n, delta, mass=mass), (1 - mass) * errs),
        (votes.flip_bound(paired, kl, n, delta), flips),
    ]
    laws = np.random.default_rng(0).dirichlet([2, 0.5, 0.5], 30)
    chances = stats.multinomial.pmf(counts, n, laws[:, None])
    for limits, losses in cases:
        misses = (np.asarray(limits) < (laws @ losses)[:, None]).any(axis=-1)
        assert 0 < (chances * misses).sum(axis=1).max() <= delta


def test_every_flip_costs_a_half_with_any_number_of_classes():
    shares = [np.array(s) / 4 for s in itertools.product(range(5), repeat=3) if sum(s) == 4]
    pairs = [p for p in itertools.product(shares, repeat=2) if p[0].argmax() != p[1].argmax()]
    clean, noisy = np.array(pairs).transpose(1, 0, 2)[:, :, None, None]
    assert 0.5 <= votes.paired_flip_rate(np.ones(1), clean, noisy).min() < 0.5 + 1e-12


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"posterior": np.zeros(2)}, "posterior must have a sum"),
        ({"posterior": np.ones(3)}, r"ballots must have shape \(..., n=2, voters=3"),
        ({"ballots": PAIR / 2}, "ballots must sum to 1"),
        ({"labels": np.array([-1, 1])}, "labels must be whole numbers from 0"),
        ({"labels": np.array([0, 2])}, "labels must be under the number of classes"),
        ({"method": "best"}, "method must be one of"),
        ({"noisy_ballots": PAIR, "delta": 1.5}, "delta must be in"),
        ({"noisy_ballots": PAIR, "mass": 0.5}, "not both"),
    ],
)
def test_mistakes_are_named(changes, message):
    good = {"posterior": np.ones(2), "ballots": PAIR, "labels": LABELS, "delta": 0.05}
    with pytest.raises(ValueError, match=message):
        votes.certify(**good | changes)


def test_outputs_that_are_not_ballots_are_refused():
    with pytest.raises(ValueError, match="outputs must be in"):
        votes.sign_ballots(np.array([1.2]))
    with pytest.raises(ValueError, match="predictions must be classes from 0 to 1"):
        votes.class_ballots(np.array([-1, 1]), 2)
    with pytest.raises(ValueError, match="invariance needs noisy_ballots"):
        votes.learn(PAIR, LABELS, 0.05, invariance=1)


@slow
def test_learning_on_real_data():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    forest = ensemble.ExtraTreesClassifier(20, random_state=0).fit(x[::2], y[::2])
    noise = 0.3 * x[::2].std(axis=0) * np.random.default_rng(0).normal(size=x[1::2].shape)
    ballots, noisy = (
        np.stack([tree.predict_proba(inputs) for tree in forest.estimators_], axis=1)
        for inputs in (x[1::2], x[1::2] + noise)
    )
    problem = {"ballots": ballots, "labels": y[1::2], "delta": 0.05, "noisy_ballots": noisy}
    plain, steady = (votes.learn(**problem, invariance=weight, steps=100) for weight in (0.0, 3.0))
    uniform = votes.certify(np.ones(20), **problem)
    assert plain.risk_upper < min(uniform.risk_upper, steady.risk_upper, 0.37)  # a constant's error
    assert steady.flip_rate_upper < min(plain.flip_rate_upper, 1)

    q = np.asarray(steady.posterior)
    right = (q @ ballots)[np.arange(284), y[1::2]]
    means = np.mean((1 - right) ** 2), 1 - ((q @ ballots) * (q @ noisy)).sum(axis=1).mean()
    rest = oracles.exact(2 * special.rel_entr(q, 1 / 20).sum(), 284, 0.025)
    tandem, flips = (float(oracles.pac_bayes_kl(mp.mpf(mean), *rest)) for mean in means)
    found = steady.risk_upper, steady.flip_rate_upper
    np.testing.assert_allclose(found, [4 * tandem, 2 * flips], rtol=1e-9)


@slow
@pytest.mark.skipif(
    "fusion_emitters=false" in os.environ.get("XLA_FLAGS", ""),
    reason="XLA's quicker code generator aborts on this program; set XLA_FLAGS to nothing",
)
def test_learning_leaves_a_vacuous_start_and_keeps_a_bad_case_to_itself():
    ballots = np.eye(2, dtype=np.float32)[np.tile([0, 1, 1, 1, 0], (200, 1))]
    prior = np.float32([1, 1, 1, 1, 0])

    def learned(delta):
        return votes.learn(ballots, 0, delta, method="gibbs", prior=prior)

    found = jax.jit(jax.vmap(learned))(np.float32([0.05, 1.5]))
    best = 2 * oracles.pac_bayes_kl(*oracles.exact(0, np.log(4), 200, 0.05))
    assert best <= float(found.risk_upper[0]) <= 1.1 * best  # Adam nears a vertex slowly
    assert found.posterior[0, 4] == 0
    assert np.isnan(found.risk_upper[1])


def test_a_half_precision_delta_is_halved_exactly():
    delta = np.float16(3 * 2.0**-24)  # half of it would round up, to two steps of 2**-24
    ballots = np.tile(np.float32([1, 0]), (1000, 1, 1))
    found = votes.certify(np.float32([1]), ballots, [0] * 1000, delta, noisy_ballots=ballots)
    exact = 2 * (1 - (float(delta) / 2 / 40.3032) ** (1 / 1000))  # xi(1000) is 40.3032
    assert exact * (1 - 1e-6) <= found.flip_rate_upper <= exact * 1.001


def test_the_divergence_of_a_pytree_is_that_of_its_leaves_in_a_row():
    mean = [(np.arange(6.0).reshape(2, 3), np.ones(2)), {"b": np.float64(-2)}]
    scale, flat = [0.5, {"b": 2.0}], np.r_[np.arange(6), 1, 1, -2]
    stds = np.r_[[0.5] * 8, 2]
    expected = (((flat - 1) ** 2 + stds**2) / 18 - 0.5 - np.log(stds / 3)).sum()
    assert votes.gaussian_divergence(mean, scale, 1, 3) == pytest.approx(expected, rel=1e-12)
    slopes = jax.grad(votes.gaussian_divergence)(mean, scale, 1, 3)
    np.testing.assert_allclose(slopes[0][0], (mean[0][0] - 1) / 9, atol=1e-12)
    for bad in ({"b": 1.0}, [(np.ones(3), 1), 1]):
        with pytest.raises(ValueError, match="scale must be one number, or a pytree like mean"):
            votes.gaussian_divergence(mean, bad, 1, 3)
