"""The betting bounds: values against mpmath, coverage, gradients and manners."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import kernel_errors
import oracles
import pacjax
from lowering import assert_lowers
from pacjax import bounds

slow = pytest.mark.slow


def game_wins(losses, m, delta):
    """The game in the manual, played with the wealth itself where pacjax holds its logarithm."""
    nine_tenths = mp.mpf(9) / 10
    wealth, total, squares = nine_tenths * delta, mp.mpf(0.5), mp.mpf(0.25)
    for t, loss in enumerate(losses, 1):
        v, pace = wealth * (1 - wealth), nine_tenths / mp.sqrt(squares / t * (len(losses) - t + 1))
        stake = min(pace * v * mp.sqrt(-2 * mp.log(v)), nine_tenths * wealth / (1 - m))
        wealth += stake * (m - loss)
        if wealth >= nine_tenths:
            return True
        total, squares = total + loss, squares + (loss - total / t) ** 2
    return False


def fixed_size_wins(losses, m, delta):
    """Losses whose partial sums stray must also win in the mixed order."""
    deviations = np.array(losses, float) - float(mp.fsum(losses) / len(losses))
    strays = abs(deviations.cumsum()).max() > np.linalg.norm(deviations)
    mixed = [losses[i] for i in sorted(range(len(losses)), key=lambda i: (i + 1) / mp.phi % 1)]
    return game_wins(losses, m, delta) and (not strays or game_wins(mixed, m, delta))


def anytime_wins(losses, m, delta):
    values, counts = np.unique(np.array(losses, float), return_counts=True)
    odds = [((m - x) / (1 - m), int(k)) for x, k in zip(values, counts, strict=True)]
    shares = [mp.mpf(9) / 10 / 2**j for j in range(16)]
    return mp.fsum(mp.fprod((1 + c * x) ** k for x, k in odds) for c in shares) / 16 >= 1 / delta


GAMES = [(bounds.betting, fixed_size_wins), (bounds.anytime_betting, anytime_wins)]


def assert_least_winner(found, wins, losses, delta):
    tolerance = kernel_errors.TOLERANCE[found.dtype.type]
    losses, (found, delta) = oracles.exact(*losses), oracles.exact(found, delta)
    assert found == 1 or wins(losses, found, delta)
    under = found * (1 - mp.mpf(tolerance))
    assert under < mp.fsum(losses) / len(losses) or not wins(losses, under, delta)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=slow)])
@pytest.mark.parametrize(("function", "wins"), GAMES)
def test_values_are_close_and_never_optimistic(function, wins, dtype):
    u = np.random.default_rng(1).random(30)
    rows = np.array([u, u**9, u < 0.1, 0 * u, 1 + 0 * u, 1 - u / 100, 0.3 + u / 1000], dtype)
    deltas = np.array([0.05, 1e-30, 0.9], dtype)
    found = np.asarray(function(rows, deltas[:, None]))
    assert found.dtype == dtype
    for i, j in np.ndindex(found.shape):
        assert_least_winner(found[i, j], wins, rows[j], deltas[i])


@slow
@pytest.mark.parametrize(("function", "wins"), GAMES)
def test_rounding_does_not_build_up_over_many_losses(function, wins):
    losses = np.random.default_rng(2).choice(np.float32([0, 0.1, 0.7]), 4000)
    delta = np.float32(0.05)
    assert_least_winner(np.asarray(function(losses, delta))[()], wins, losses, delta)


def test_a_win_stays_a_win_at_every_larger_mean():
    # Bisection is sound only because of this.
    rng, means = np.random.default_rng(3), oracles.exact(*np.linspace(0.01, 0.99, 60))
    for n, power in itertools.product([2, 5, 12], [0.1, 1, 10]):
        losses = oracles.exact(*rng.random(n) ** power)
        wins = [game_wins(losses, m, mp.mpf(0.3)) for m in means]
        assert wins == sorted(wins)


def test_the_gap_on_uniform_losses():
    for seed in range(5):
        losses = np.random.default_rng(seed).random(1000)
        assert 0 <= bounds.betting(losses, 0.05) - losses.mean() <= 0.02


def test_sorted_losses_get_at_least_kl_whatever_is_skipped_between_them():
    losses, where = np.random.default_rng(7).random(1000), np.arange(1000) % 3 > 0
    mean, n = losses[where].mean(), where.sum()
    for direction in (1, -1):
        losses[where] = np.sort(losses[where])[::direction]
        limit = float(bounds.betting(losses, 0.05, where=where))
        divergence = special.rel_entr([mean, 1 - mean], [limit, 1 - limit]).sum()
        assert mean < limit < mean + 0.1
        assert n * divergence >= np.log(20) - 1e-12  # the rounding of that sum, times n
    # Equal losses are in no order, and keep their small gap.
    assert 0.3 < bounds.betting(np.where(where, 0.3, losses), 0.05, where=where) < 0.305


@pytest.mark.parametrize("direction", [1, -1])
def test_exact_coverage_on_sorted_errors(direction):
    size = 24
    errors, n = np.triu_indices(size + 1)
    turns, limits = np.arange(size)[::direction], np.ones((size + 1, size + 1))
    limits[n, errors] = bounds.betting(
        1.0 * (turns < errors[:, None]), 0.05, where=turns < n[:, None]
    )
    for count, row in enumerate(limits[1:], 1):
        risks = row[row < 1][:, None]  # the worst true risk is just over a limit
        chances = stats.binom.pmf(np.arange(size + 1), count, risks)
        assert (chances * (row <= risks)).sum(axis=1).max(initial=0) <= 0.05


@slow
def test_coverage_on_losses_that_come_class_by_class():
    rng, runs, delta = np.random.default_rng(8), 400, 0.1
    classes = np.sort(rng.integers(5, size=(runs, 60)))
    u, outside = rng.random(classes.shape), rng.random(classes.shape) < 0.8
    for losses, risk in [
        ((classes + u) / 5, 0.5),
        ((4 - classes + u) / 5, 0.5),
        (1.0 * (u < 0.05 + 0.1 * classes), 0.25),
        (np.where(classes == 4, u, u / 10), 0.14),
    ]:
        misses = (bounds.betting(losses, delta, where=outside) < risk).sum()
        assert 0 < misses <= stats.binom.isf(1e-3, runs, delta)


@pytest.mark.parametrize("delta", [0.05, 0.4])
def test_coverage_over_every_sequence_of_ten_errors_or_none(delta):
    losses = np.array(list(itertools.product([0.0, 1.0], repeat=10)))
    limits, errors = np.asarray(bounds.betting(losses, delta)), losses.sum(axis=1)
    risks = np.unique(limits[limits < 1])[:, None]  # the worst true risk is just over a limit
    chances = risks**errors * (1 - risks) ** (10 - errors)
    assert delta / 2 < (chances * (limits <= risks)).sum(axis=1).max() <= delta


def test_anytime_coverage_against_a_tester_who_stops_at_the_first_miss():
    size, delta = 24, 0.3
    errors, n = np.triu_indices(size + 1)
    turns, limits = np.arange(size), np.ones((size + 1, size + 1))
    losses, where = 1.0 * (turns < errors[:, None]), turns < n[:, None]
    limits[n, errors] = bounds.anytime_betting(losses, delta, where=where)

    def worst_miss(limits):
        risks = np.unique(limits[limits < 1])[:, None]
        running = np.eye(1, size + 1)
        for row in limits[1:]:
            running = (running * (1 - risks) + np.roll(running, 1, axis=1) * risks) * (row > risks)
        return 1 - running.sum(axis=1).min()

    assert worst_miss(limits) <= delta
    # The same tester does break a bound that was made for one sample size.
    limits[n, errors] = np.nan_to_num(stats.beta.isf(delta, errors + 1, n - errors), nan=1)
    assert worst_miss(limits) > delta


def simulate(runs, n):
    """Losses in [0, 3] from flat, skewed and two-valued laws, and their true means."""
    rng = np.random.default_rng(4)
    laws = [stats.uniform(), stats.beta(0.2, 2), stats.bernoulli(0.1)]
    losses = np.array([3 * law.rvs((runs, n), random_state=rng) for law in laws], np.float32)
    return losses, np.array([[3 * law.mean()] for law in laws]), rng.random(losses.shape) < 0.6


@slow
def test_simulated_coverage():
    losses, risks, outside = simulate(1000, 50)
    plain = bounds.betting(losses, 0.2, loss_range=3)
    verified = bounds.verified_betting(losses * outside, 0.4, 0.2, loss_range=3, where=outside)
    for misses in (np.asarray(plain) < risks, np.asarray(verified) < 0.6 * risks):
        assert 0.1 < misses.mean(axis=1).max() <= 0.2  # the worst law spends most of delta


@slow
def test_simulated_coverage_with_optional_stopping():
    losses, risks, outside = simulate(100, 32)
    plain, verified = np.full((2, 3, 100), np.inf)
    for count in (6, 12, 20, 32):
        seen = np.arange(32) < count
        plain = np.minimum(plain, bounds.anytime_betting(losses, 0.5, loss_range=3, where=seen))
        limit = bounds.verified_anytime_betting(
            losses * outside, 0.4, 0.5, loss_range=3, where=seen & outside
        )
        verified = np.minimum(verified, limit)
    for misses in (plain < risks, verified < 0.6 * risks):
        assert 0 < misses.mean(axis=1).max() <= 0.5


@slow
@pytest.mark.parametrize(
    ("function", "wins"),
    [(bounds.verified_betting, fixed_size_wins), (bounds.verified_anytime_betting, anytime_wins)],
)
def test_a_region_its_mask_and_the_gradients(function, wins):
    losses, outside = 2 * np.random.default_rng(5).random(30), np.arange(30) % 3 > 0

    def limit(x):
        return function(x[4:], x[0], x[1], loss_range=x[2], risk_inside=x[3], where=outside)

    point, value_and_grad = np.r_[0.25, 0.1, 2, 0.2, losses], jax.jit(jax.value_and_grad(limit))
    value, slopes = value_and_grad(point)
    assert_least_winner((np.float64(value) - 0.05) / 0.75 / 2, wins, losses[outside] / 2, 0.1)
    steps = 1e-6 * np.eye(len(point))
    expected = [(value_and_grad(point + h)[0] - value_and_grad(point - h)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(slopes, expected, rtol=1e-6, atol=1e-9)  # rounding of 1e-15 / 1e-6
    for loss in (0, 2):
        assert np.isfinite(value_and_grad(np.r_[point[:4], np.full(30, loss)])[1]).all()


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([0.5, 1.5], {}, "losses must not exceed loss_range"),
        ([[0.5, 1.5], [0.5, 0.5]], {"loss_range": [1, 2]}, "losses must not exceed loss_range"),
        ([0.5, np.nan], {}, "losses must be finite"),
        ([0.5, 0.5], {"where": [1, 2]}, "where must be True or False"),
        ([0.5, 0.5], {"where": [True]}, r"where must have shape \(..., n=2\)"),
        (0.5, {}, "losses must have shape"),
    ],
)
def test_mistakes_are_named(losses, options, message):
    with pytest.raises(ValueError, match=message):
        bounds.betting(losses, 0.05, **options)


def test_no_losses_give_the_whole_range():
    assert bounds.betting([], 0.05, loss_range=3) == 3
    assert bounds.betting(np.zeros(1000), 0.05, where=False) == 1


@slow
def test_a_sweep_keeps_a_bad_cell_to_itself():
    losses = np.random.default_rng(6).random(1000)
    axes = {"delta": [0.05, 2.0], "loss_range": [1.0, 0.5]}
    found = pacjax.sweep(functools.partial(bounds.betting, losses), axes).values
    np.testing.assert_allclose(found[0, 0], bounds.betting(losses, 0.05), rtol=1e-12)
    assert np.isnan(found.ravel()[1:]).all()


@slow
@pytest.mark.parametrize("function", [bounds.betting, bounds.anytime_betting])
def test_lowers_for_accelerators_in_single_precision(function):
    with jax.enable_x64(False):
        assert_lowers(jax.value_and_grad(lambda losses: function(losses, 0.05)), jnp.zeros(50))
