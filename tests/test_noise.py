"""The closed forms, against mpmath, SciPy and Monte Carlo, and the coverage of their bounds."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

import pacjax
from pacjax import noise
from pacjax.noise._linear import _shortfall

W, X = np.array([0.62, -0.14]), np.array([1.0, 0.5])
ROWS = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]])
COVARIANCE = np.array([[0.5, 0.3], [0.3, 0.4]])
NOISES = {
    "isotropic": ({"sigma": 0.5}, 0.25 * np.eye(2)),
    "diagonal": ({"sigma": np.array([0.3, 2.0])}, np.diag([0.09, 4.0])),
    "full": ({"covariance": COVARIANCE}, COVARIANCE),
}
POINTS = np.random.default_rng(0).normal(size=(200, 2)) + np.array([3.0, 0.0])


def exact(w, b, x, covariance):
    with mpmath.workdps(60):
        w, x = mpmath.matrix(w.tolist()), mpmath.matrix(x.tolist())
        spread = mpmath.sqrt((w.T * mpmath.matrix(covariance) * w)[0])
        return mpmath.ncdf(-abs((w.T * x)[0] + float(b)) / spread)


def chernoff(mean, n, delta, most):
    def excess(p):
        return special.rel_entr([mean / most, 1 - mean / most], [p, 1 - p]).sum() - budget

    budget = -np.log(delta) / n
    return most * optimize.brentq(excess, mean / most, 1 - 1e-15, xtol=1e-15)


@pytest.mark.parametrize("kind", NOISES)
def test_closed_forms_match_monte_carlo(kind):
    given, covariance = NOISES[kind]
    noisy = np.random.default_rng(1).multivariate_normal(X, covariance, 400_000)
    error = 4 * 0.5 / np.sqrt(len(noisy))  # four standard errors, at most

    found = noise.flip_probability(W, 0.0, X, **given)
    assert found == pytest.approx(np.mean(noisy @ W < 0), abs=error)
    assert found == pytest.approx(float(exact(W, 0, X, covariance.tolist())), rel=1e-12)

    lower, upper = noise.flip_limits(ROWS, 0.0, X, **given)
    scores = noisy @ ROWS.T
    overtakes = (scores[:, 1:] > scores[:, :1]).mean(axis=0)
    assert lower - error <= np.mean(scores.argmax(axis=1) != 0) <= upper + error
    assert (lower, upper) == pytest.approx((overtakes.max(), overtakes.sum()), abs=2 * error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_limits_enclose_the_truth_under_cancellation_and_in_the_tail(dtype, full):
    rng, n = np.random.default_rng(2), 200
    w = (rng.normal(size=(n, 3)) * 10.0 ** rng.uniform(-8, 8, (n, 1))).astype(dtype)
    x = (rng.normal(size=(n, 3)) * 10.0 ** rng.uniform(-3, 5, (n, 1))).astype(dtype)
    sigma = (10.0 ** rng.uniform(-2, 2, n)).astype(dtype)
    z = rng.uniform(0, 1, n) ** 2 * 42
    b = (z * sigma * np.linalg.norm(w, axis=1) - (w * x).sum(axis=1)).astype(dtype)
    matrices = (sigma[:, None, None] ** 2 * (np.eye(3) + 0.5)).astype(dtype)

    def limits(w, b, x, size):
        return noise.flip_limits(w, b, x, **{"covariance" if full else "sigma": size})

    lower, upper = jax.jit(jax.vmap(limits))(w, b, x, matrices if full else sigma)
    assert upper.dtype == dtype
    for i, (low, high) in enumerate(zip(lower.tolist(), upper.tolist(), strict=True)):
        isotropic = mpmath.eye(3) * mpmath.fmul(float(sigma[i]), float(sigma[i]), exact=True)
        truth = exact(w[i], b[i], x[i], matrices[i].tolist() if full else isotropic)
        assert low <= truth <= high <= 0.5


def test_edges():
    assert noise.flip_probability(W, 0.0, X, 0.0) == 0
    assert noise.flip_probability(0 * W, 0.0, X, 1.0) == 0
    assert noise.flip_probability(W, 0.0, 0 * X, 1e-200) == 0.5
    assert noise.flip_probability(W, 0.0, X, 1e200) == 0.5
    assert noise.flip_probability(1e-200 * W, 0.0, X, 0.5) == pytest.approx(0.041760, abs=1e-6)
    assert noise.flip_probability(W, 0.0, X, covariance=0 * COVARIANCE) == 0
    assert tuple(noise.flip_limits(ROWS, 0.0, np.ones(2), 0.5)) == (0, 1)
    found = jax.vmap(noise.flip_probability, (None, None, None, 0))(
        W, 0.0, X, jnp.array([0.5, -1, np.nan, np.inf])
    )
    assert np.isnan(found).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.flip_probability(W, 0.0, X, -1.0), "sigma must be"),
        (lambda: noise.flip_probability(W, 0.0, X, np.ones(3)), "sigma must have shape"),
        (lambda: noise.flip_probability(W, np.nan, X, 1.0), "bias must be finite"),
        (lambda: noise.flip_probability(W, 0.0, POINTS, 1.0), "vmap"),
        (lambda: noise.flip_probability(ROWS, 0.0, X, 1.0), "flip_limits"),
        (lambda: noise.flip_probability(W, 0.0, X, covariance=-COVARIANCE), "semidefinite"),
        (lambda: noise.flip_rate_bound(W, 0.0, POINTS, 1.0, 0.0), "delta must be"),
        (lambda: noise.quantise(X, 1.5, 0.0, 1.0), "whole number"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_held_out_bound_has_its_value():
    mean = stats.norm.cdf(-np.abs(POINTS @ W + 0.1) / np.linalg.norm(W)).mean()
    expected = chernoff(mean, len(POINTS), 0.05, 0.5)
    assert expected <= noise.flip_rate_bound(W, 0.1, POINTS, 1.0, 0.05) <= expected * (1 + 1e-9)
    assert noise.flip_rate_bound(W, 0.1, POINTS, 1e9, 0.05) == 0.5


@pytest.mark.slow
def test_the_held_out_bound_for_three_classes_in_both_precisions():
    rows, points = ROWS.astype(np.float32), POINTS.astype(np.float32)
    scores = points.astype(float) @ ROWS.T
    gaps = scores.max(axis=1, keepdims=True) - scores
    norms = np.linalg.norm(ROWS[scores.argmax(axis=1), None] - ROWS, axis=2)
    tails = np.where(norms > 0, stats.norm.sf(gaps / np.maximum(norms, 1e-9)), 0)
    expected = chernoff(np.minimum(tails.sum(axis=1), 1).mean(), len(points), 0.05, 1)
    for weights, accuracy in ((ROWS, 1e-9), (rows, 1e-4)):
        found = noise.flip_rate_bound(weights, 0.0, points, 1.0, 0.05)
        assert found.dtype == weights.dtype
        assert expected <= float(found) <= expected * (1 + accuracy)


@pytest.mark.slow
def test_the_bound_and_the_largest_sigma_fail_at_most_delta_of_the_time():
    """The input is near the boundary or far from it, so every sample can be enumerated."""
    n, delta, target, near, far = 60, 0.1, 0.1, 0.05, 3.0
    counts = np.arange(n + 1)
    samples = np.where(np.arange(n) < counts[:, None], near, far)[..., None]
    limits = jax.vmap(lambda x: noise.flip_rate_bound([1.0], 0.0, x, 1.0, delta))(samples)
    sigmas = jax.vmap(lambda x: noise.largest_sigma([1.0], 0.0, x, target, delta, max_sigma=50))(
        samples
    )
    share = np.linspace(0.005, 0.995, 199)[:, None]

    def truth(sigma):
        sigma = np.maximum(sigma, 1e-9)
        return share * stats.norm.sf(near / sigma) + (1 - share) * stats.norm.sf(far / sigma)

    for wrong in (truth(1.0) > np.asarray(limits), truth(np.asarray(sigmas)) > target):
        assert delta / 10 < (stats.binom.pmf(counts, n, share) * wrong).sum(axis=1).max() <= delta


@pytest.mark.slow
def test_the_largest_sigma_is_the_root_and_has_its_gradient():
    def by_scipy(bias):
        def excess(sigma):
            mean = stats.norm.sf(np.abs(POINTS @ W + bias) / np.linalg.norm(W) / sigma).mean()
            return chernoff(mean, len(POINTS), 0.05, 0.5) - 0.05

        return optimize.brentq(excess, 0.2, 5, xtol=1e-14)

    @jax.jit
    @jax.value_and_grad
    def largest(bias, x, target, most):
        return noise.largest_sigma(W, bias, x, target, 0.05, max_sigma=most)

    sigma, slope = largest(0.1, POINTS, 0.05, 10.0)
    assert by_scipy(0.1) * (1 - 1e-9) <= sigma <= by_scipy(0.1)
    assert noise.flip_rate_bound(W, 0.1, POINTS, float(sigma), 0.05) <= 0.05
    assert slope == pytest.approx((by_scipy(0.1 + 1e-5) - by_scipy(0.1 - 1e-5)) / 2e-5, rel=1e-6)
    assert largest(0.1, POINTS, 0.001, 10.0) == (0, 0)
    assert largest(0.0, 0 * POINTS, 0.05, 10.0) == (0, 0)
    assert largest(0.1, POINTS, 0.05, 0.01) == (0.01, 0)
    assert np.isnan(largest(0.1, POINTS, np.nan, 10.0)[0])


def test_the_largest_sigma_never_accepts_a_divergence_under_its_budget():
    # The stock log1p is at its worst just above -0.4142, and accurate just below.
    q, p = (x.ravel() for x in np.meshgrid(np.linspace(0.38, 0.414, 40), [0.4141, 0.415]))
    with mpmath.workdps(40):
        pairs = zip(map(mpmath.mpf, q), map(mpmath.mpf, p), strict=True)
        exact = [a * mpmath.log(a / b) + (1 - a) * mpmath.log((1 - a) / (1 - b)) for a, b in pairs]
    excess = jax.jit(jax.vmap(_shortfall))(q, p, np.array(exact, float))
    assert 0 < excess.min() <= excess.max() < 1e-13


@pytest.mark.slow
def test_a_sweep_gives_values_and_slopes():
    sigmas = np.array([0.0, 0.3, 1.0])
    found = pacjax.sweep(lambda sigma: noise.flip_probability(W, 0.0, X, sigma), {"sigma": sigmas})
    slopes = jax.vmap(jax.grad(lambda sigma: noise.flip_probability(W, 0.0, X, sigma)))(sigmas)
    z = X @ W / np.linalg.norm(W) / sigmas[1:]
    np.testing.assert_allclose(found, [0, *stats.norm.sf(z)], rtol=1e-12)
    np.testing.assert_allclose(slopes, [0, *(stats.norm.pdf(z) * z / sigmas[1:])], rtol=1e-12)


def test_the_quantiser_picks_the_nearest_middle():
    x, bits = np.random.default_rng(3).uniform(-2, 4, 500), np.array([0, 1, 5, 32])
    found = np.asarray(jax.jit(noise.quantise)(x, bits[:, None], -1.0, 3.0))
    for row, rate in zip(found[:3], bits, strict=False):
        middles = np.linspace(-1, 3, 2 ** (rate + 1) + 1)[1::2]
        np.testing.assert_array_equal(row, middles[np.abs(x[:, None] - middles).argmin(axis=1)])
    assert 2.0**-32 < np.abs(found[3] - np.clip(x, -1, 3)).max() <= 2.0**-31
    measured = (found[2] - x)[np.abs(x - 1) < 2].std()
    assert noise.estimated_uniform_sigma(5, 4.0) == pytest.approx(measured, rel=0.1)


def test_a_fixed_sequence_stops_at_nan_and_never_resumes():
    limits = np.array([[0.1, 0.2, 0.1], [0.1, np.nan, 0.1], [0.3, 0.1, 0.1]])
    assert noise.fixed_sequence(limits, 0.2).tolist() == [3, 1, 0]


def test_a_fixed_sequence_does_not_round_a_bound_down_to_the_target():
    with jax.enable_x64(False):
        assert noise.fixed_sequence(np.array([0.05, 0.05 + 1e-12]), 0.05) == 1


def test_weights_near_the_largest_float_keep_their_noise():
    weights, x = np.float32([2e38, 1e38]), np.float32([0.5, 0])
    found = noise.flip_probability(weights, np.float32(0), x, np.float32(1))
    exact = special.ndtr(-1 / np.sqrt(5))
    assert exact <= found <= exact * 1.001
