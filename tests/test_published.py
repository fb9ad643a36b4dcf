import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import oracles
from pacjax import published

# n, mass, risk, delta; then bound (1), its slope in the mass, Theorem 2 and Theorem 3.
CASES = [(100, 0.1, 0.05, 0.05), (100, 0.3423, 0.05, 0.05), (1000, 0.2, 0.02, 0.01)]
VALUES = [
    (0.11684048239, -0.06154278819, 0.116756410066, 0.0378847712197),
    (0.09658685507, -0.1133449119, 0.105734884147, 0.0125012494241),
    (0.0429923750356, -0.03117999848, 0.043809949799, 0.00365008228711),
]

gap_gradient = jax.jit(jax.grad(published.implicit_gap, argnums=(0, 2, 3)))
failure_gradient = jax.jit(jax.grad(published.failure_probability, argnums=(0, 2, 3)))


def hard_cases(seed, size, largest_n):
    """Mostly with a positive gap, and with masses near both ends, where the sum is skewed."""
    rng = np.random.default_rng(seed)
    n = np.round(largest_n ** rng.random(size))
    few = np.minimum(10 ** rng.uniform(-1, 2.5, size) / n, 0.999)
    mass = np.choose(rng.integers(3, size=size), [rng.random(size), few, 1 - few])
    delta = np.where(rng.random(size) < 0.5, 10 ** rng.uniform(-30, 0, size), rng.random(size))
    risk = 10 ** rng.uniform(-4, 0.3, size) * np.sqrt(-np.log(delta) / (2 * n)) * (1 - mass) / mass
    return np.minimum(risk, 1) * (rng.random(size) > 0.1), n, mass, delta


@pytest.mark.parametrize(("case", "expected"), list(zip(CASES, VALUES, strict=True)))
def test_reference_values(case, expected):
    n, mass, risk, delta = case
    found = (
        published.implicit_gap(risk, n, mass, delta),
        gap_gradient(risk, n, mass, delta)[1],
        published.closed_form_gap(n, mass, delta),
        published.failure_probability(risk, n, mass, delta),
    )
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.slow
def test_the_gap_is_within_1e_9_of_the_full_sum():
    cases = np.hstack([hard_cases(0, 400, 1e4), hard_cases(1, 36, 1e6)])
    cases = np.hstack([cases, [[0.05, 0.001], [1e6, 1e6], [0.01, 0.5], [0.05, 1e-6]]])
    expected = np.array([oracles.implicit_gap(r, int(n), p, d) for r, n, p, d in cases.T])

    assert (expected > 0).mean() > 0.8
    # Far inside the promised absolute 1e-9.
    np.testing.assert_allclose(published.implicit_gap(*cases), expected, rtol=1e-9, atol=1e-12)


def test_single_precision():
    cases = np.array(hard_cases(2, 200, 1e4), np.float32)
    expected = [oracles.implicit_gap(r, int(n), p, d) for r, n, p, d in cases.T.astype(float)]
    found = published.implicit_gap(*cases)

    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_the_log_sum_far_below_underflow():
    found = published.log_tail_sum(0.3, 0.5, 2000, 0.6)
    expected = mp.log(oracles.tail_sum(*oracles.exact(0.3, 0.5), 2000, mp.mpf(0.6)))

    assert expected < -1000
    np.testing.assert_allclose(found, float(expected), rtol=1e-12)
    assert published.log_tail_sum(0.3, 0.5, 2000, 1.0) == -np.inf


def partials(f, *point):
    orders = np.eye(len(point), dtype=int).tolist()
    return np.array([float(mp.diff(f, oracles.exact(*point), order)) for order in orders])


@pytest.mark.parametrize("n", [1, 7, 120])
@pytest.mark.parametrize("mass", [0.0, 1e-9, 0.3, 1.0])
@pytest.mark.parametrize("risk", [0.0, 0.05])
def test_gradients_against_the_polynomial(n, mass, risk):
    def theorem_3(risk, mass, delta):
        return oracles.tail_sum(mp.sqrt(-mp.log(delta) / (2 * n)), risk, n, mass)

    found = failure_gradient(risk, n, mass, 0.05)
    np.testing.assert_allclose(found, partials(theorem_3, risk, mass, 0.05), rtol=1e-9, atol=1e-14)

    gap, expected = published.implicit_gap(risk, n, mass, 0.05), np.zeros(3)
    if mass < 1:
        slopes = partials(lambda s, r, p: oracles.tail_sum(s, r, n, p), gap, risk, mass)
        expected = np.array([-slopes[1], -slopes[2], 1]) / slopes[0]
    np.testing.assert_allclose(gap_gradient(risk, n, mass, 0.05), expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("mass", [0.0, 0.2])
@pytest.mark.slow
def test_second_derivative(mass):
    def slope(mass):
        return gap_gradient(0.05, 100, mass, 0.05)[1]

    h = 1e-5  # a one-sided difference of the second order, good to about h**2
    expected = (4 * slope(mass + h) - 3 * slope(mass) - slope(mass + 2 * h)) / (2 * h)
    np.testing.assert_allclose(second_derivative(mass), expected, rtol=1e-7)


second_derivative = jax.jit(
    jax.grad(jax.grad(lambda p: published.implicit_gap(0.05, 100, p, 0.05)))
)


@pytest.mark.slow
def test_the_slope_in_n_lies_between_the_neighbouring_differences():
    slope = jax.grad(published.implicit_gap, argnums=1)(0.05, 100.0, 0.2, 0.05)
    before, after = np.diff(published.implicit_gap(0.05, np.array([99, 100, 101]), 0.2, 0.05))
    assert before < slope < after < 0


def test_the_gap_is_flat_at_zero_for_a_large_region():
    assert published.implicit_gap(0.05, 10_000, 0.196, 0.05) > 0
    for mass in (0.198, 0.9, 1.0):
        assert published.implicit_gap(0.05, 10_000, mass, 0.05) == 0
        np.testing.assert_array_equal(gap_gradient(0.05, 10_000, mass, 0.05), 0)
    assert published.failure_probability(0.05, 100, 1.0, 0.05) == 0


def test_no_region_gives_hoeffding_at_any_loss_range():
    hoeffding = 3 * np.sqrt(np.log(20) / 200)
    found = [
        published.implicit_gap(0.4, 100, 0, 0.05, loss_range=3),
        published.closed_form_gap(100, 0, 0.05, loss_range=3),
        published.failure_probability(0.4, 100, 0, 0.05, loss_range=3),
        published.implicit_gap(0.15, 100, 0.1, 0.05, loss_range=3),
    ]
    np.testing.assert_allclose(found, [hoeffding, hoeffding, 0.05, 3 * VALUES[0][0]], rtol=1e-10)


@pytest.mark.parametrize("n", [1, 100, 10**6, 10**12])
@pytest.mark.parametrize("mass", [0, 0.4, 1])
def test_theorem_2_does_not_cancel(n, mass):
    x, p = mp.mpf(1e-6) ** (mp.mpf(1) / n), mp.mpf(mass)
    expected = mp.sqrt(mp.log((1 - p + mp.sqrt((1 - p) ** 2 + 4 * x * p)) / (2 * x)) / 2)
    np.testing.assert_allclose(
        published.closed_form_gap(n, mass, 1e-6), float(expected), rtol=1e-14
    )


def test_the_tables():
    decrease = np.array([0, 0.1, 0.2, 0.3, 0.5, 0.75])
    first = published.mass_for_confidence(decrease, 0.05, 100, 0.05)
    second = published.mass_for_gap(decrease, 0.05, 100, 0.05)

    np.testing.assert_allclose(first, [0, 0.04096, 0.08231, 0.12438, 0.21271, 0.34232], atol=5e-6)
    np.testing.assert_allclose(second, [0, 0.1972, 0.33043, 0.42677, 0.55743, 0.65939], atol=5e-6)
    np.testing.assert_allclose(published.sample_increase(decrease), 1 / (1 - decrease) ** 2 - 1)


@pytest.mark.slow
def test_an_inverse_has_the_inverse_slope():
    mass, slope = jax.value_and_grad(published.mass_for_confidence)(0.3, 0.05, 100, 0.05)
    forward = failure_gradient(0.05, 100, mass, 0.05)[1]
    np.testing.assert_allclose(slope * forward, -0.05, rtol=1e-10)


def test_a_row_does_not_depend_on_its_batch():
    cases = np.array(hard_cases(3, 9001, 1e6))  # three chunks, the last one padded
    together = jax.vmap(published.implicit_gap)(*jnp.asarray(cases))
    for i in (0, 4500, 9000):
        np.testing.assert_allclose(together[i], published.implicit_gap(*cases[:, i]), rtol=1e-12)


def test_the_sum_needs_a_whole_n():
    with pytest.raises(ValueError, match="n must be a whole number"):
        published.implicit_gap(0.05, 10.5, 0.1, 0.05)
