"""Values and gradients of the sound bounds. `test_coverage.py` tests what they promise."""

import jax
import mpmath as mp
import numpy as np
import pytest

import kernel_errors
import oracles
from pacjax import bounds


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kernel", kernel_errors.KERNELS)
@pytest.mark.optimised
def test_kernels_are_close_and_never_optimistic(kernel, dtype):
    errors = np.array(kernel(seed=1, size=120, dtype=dtype), float)
    assert errors.min() >= 0
    assert errors.max() <= kernel_errors.TOLERANCE[dtype]


def test_the_oracle_agrees_with_mpmath():
    for a, b, x in [(3, 5, 0.2), (0.3, 40.5, 0.3), (200, 100, 0.67)]:
        expected = mp.betainc(a, b, 0, x, regularized=True)
        assert abs(oracles.beta_cdf(*oracles.exact(a, b, x)) / expected - 1) < 1e-30


@pytest.mark.parametrize(
    ("function", "arguments", "expected", "digits"),
    [
        (bounds.clopper_pearson, (5, 100, 0.05), 0.102253377643, 9),
        (bounds.clopper_pearson, (10, 1e5, 1e-11), 4.94446489991609e-4, 9),
        (bounds.clopper_pearson, (0, 1000, 5e-8), 0.0166707224315207, 9),
        (bounds.clopper_pearson, (1, 100, 1e-9), 0.213866, 5),
        (bounds.clopper_pearson, (999, 1e9, 0.05), 1.05257708988529e-6, 9),
        (bounds.clopper_pearson, (0, 1e12, 1e-300), -np.expm1(np.log(1e-300) / 1e12), 9),
        (bounds.clopper_pearson, (0, 3, 1 - 2**-50), 2**-50 / 3, 9),
        (bounds.verified_clopper_pearson, (5, 66, 0.3423, 0.05), 0.100435898843, 9),
        (bounds.clopper_pearson_lower, (300, 1000, 0.01), 0.266641230173, 9),
        (bounds.binomial_tail, (3e7, 1e8, 0.3), 0.500049331927449, 9),
        (bounds.mass_lower, (300, 1000, 0.01), 0.266641230173, 9),
        (bounds.planning_width, (100, 0.3423, 0.05), 0.0996486981, 9),
    ],
)
def test_reference_values(function, arguments, expected, digits):
    np.testing.assert_allclose(function(*arguments), expected, rtol=10.0**-digits)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (bounds.clopper_pearson, (18, 18, 0.005), 1),
        (bounds.clopper_pearson, (0, 0, 0.05), 1),
        (bounds.hoeffding, (0.9, 3, 0.05), 1),
        (bounds.hoeffding, (0, 0, 0.05), 1),
        (bounds.kl, (0, 0, 0.05), 1),
        (bounds.kl, (1, 50, 0.05), 1),
        (bounds.kl_inverse, (0.3, 0), 0.3),
        (bounds.kl_inverse, (0, 0), 0),
        (bounds.kl_inverse, (0.3, np.inf), 1),
        (bounds.mass_lower, (0, 10, 0.05), 0),
        (bounds.mass_lower, (0, 0, 0.05), 0),
        (bounds.verified_clopper_pearson, (0, 0, 1, 0.05), 0),
        (bounds.planning_width, (100, 1, 0.05), 0),
        (bounds.planning_width, (0, 0, 0.05), 1),
        (bounds.binomial_tail, (3, 3, 1), 1),
        (bounds.verified_p_value, (0.5, 3, 3, 0.5), 0),
        (bounds.verified_p_value, (0.4, 3, 3, 0.5), 1),
        (bounds.verified_p_value, (0, 0, 3, 0.5), 1),
    ],
)
@pytest.mark.slow
def test_edges_are_exact_and_have_finite_gradients(function, arguments, expected):
    assert function(*arguments) == expected
    assert np.isfinite(gradient(function, arguments)).all()


_gradients = {}


def gradient(function, arguments):
    if function not in _gradients:
        _gradients[function] = jax.jit(jax.grad(lambda x: function(*x)))
    return _gradients[function](np.array(arguments, float))


def closed_forms(risk, n, mass, delta, c, gamma):
    """Each bound for a loss in [0, c], beside its formula."""
    r, k, p, d, cap, g = oracles.exact(risk, n, mass, delta, c, gamma)
    hoeffding = min(cap, r + cap * mp.sqrt(-mp.log(d) / (2 * k)))
    kl = cap * oracles.kl_inverse(r / cap, -mp.log(d) / k)
    x = d ** (1 / k)
    width = min(1, mp.sqrt(-mp.log((x - p) / (1 - p)) / 2)) if x > p else 1
    region = {"loss_range": c, "risk_inside": gamma}
    return [
        (bounds.hoeffding(risk, n, delta, loss_range=c), hoeffding),
        (
            bounds.hoeffding(risk, n, delta, loss_range=c, hypotheses=40),
            min(cap, r + cap * mp.sqrt(mp.log(40 / d) / (2 * k))),
        ),
        (bounds.kl(risk, n, delta, loss_range=c), kl),
        (
            bounds.verified_hoeffding(risk, n, mass, delta, **region),
            max(g, p * g + (1 - p) * hoeffding),
        ),
        (bounds.verified_kl(risk, n, mass, delta, **region), max(g, p * g + (1 - p) * kl)),
        (bounds.planning_width(n, mass, delta, loss_range=c), (1 - p) * cap * width),
    ]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_closed_forms_are_close_and_never_optimistic(dtype):
    rng, errors, n, delta = kernel_errors.draw(2, 60, dtype)
    mass, c, share = rng.random(60), rng.uniform(0.1, 9, 60), rng.random(60) ** 4
    rows = np.array([errors / n * c, n, mass, delta, c, share * c * (share > 0.05)], dtype).T
    for row in rows:
        for found, expected in closed_forms(*row):
            assert found.dtype == dtype
            assert 0 <= mp.mpf(float(found)) / expected - 1 <= kernel_errors.TOLERANCE[dtype]


def test_extremes_stay_on_the_safe_side():
    single = np.float32
    assert bounds.verified_p_value(single(0), 0, 0.999e12, 0) == 1
    assert 0.96 <= bounds.clopper_pearson(single(0.2999997), single(0.3), single(0.999999)) <= 1
    assert bounds.verified_kl(single(0), 1e12, 1 - 1e-7, 0.999, loss_range=2e-9) > 0


def test_risk_inside_is_a_floor():
    limit = 0.102253377643
    found = bounds.verified_clopper_pearson(5, 100, 0.6, 0.05, risk_inside=np.array([0.01, 0.3]))
    np.testing.assert_allclose(found, [0.6 * 0.01 + 0.4 * limit, 0.3], rtol=1e-9)


def test_the_planning_width_solves_its_equation():
    n, p = 40, mp.mpf(0.3)
    s = mp.mpf(float(bounds.planning_width(n, 0.3, 0.05)))
    terms = (
        mp.binomial(n, j) * p ** (n - j) * (1 - p) ** j * mp.exp(-2 * j * (s / (1 - p)) ** 2)
        for j in range(n + 1)
    )
    assert 0 <= 0.05 - mp.fsum(terms) < 1e-13


@pytest.mark.parametrize("mass", [0, 0.3, 0.9])
def test_the_planning_width_is_never_low_where_the_stock_log1p_is_worst(mass):
    n = np.log(0.05) / np.log1p(-np.linspace(0.3, 0.45, 200) * (1 - mass))
    p, delta = mp.mpf(mass), mp.mpf(0.05)
    for size, found in zip(n.tolist(), bounds.planning_width(n, mass, 0.05).tolist(), strict=True):
        exact = (1 - p) * mp.sqrt(-mp.log((delta ** (1 / mp.mpf(size)) - p) / (1 - p)) / 2)
        assert 0 <= found / exact - 1 < 1e-13


SMOOTH_POINTS = [
    (bounds.hoeffding, (0.1, 200, 0.05)),
    (bounds.kl, (0.1, 200, 0.05)),
    (bounds.kl_inverse, (0.9, 0.4)),
    (bounds.clopper_pearson, (5, 100, 0.05)),
    (bounds.clopper_pearson, (2.5, 3, 0.9)),
    (bounds.clopper_pearson, (4e5, 1e6, 1e-9)),
    (bounds.mass_lower, (30, 100, 0.01)),
    (bounds.verified_hoeffding, (0.1, 200, 0.3, 0.05)),
    (bounds.verified_kl, (0.1, 200, 0.3, 0.05)),
    (bounds.verified_clopper_pearson, (5, 66, 0.3, 0.05)),
    (bounds.planning_width, (100, 0.3, 0.05)),
    (bounds.verified_p_value, (0.15, 5, 66, 0.3)),
    (bounds.verified_p_value, (0.02, 5, 66, 0.3)),
    (bounds.verified_p_value, (0.25, 30, 66, 0.5)),
]


def central_differences(f, point):
    steps = np.diag(point) * 1e-5  # truncation of 1e-10, and rounding of about 1e-11 / 1e-5
    return np.array([(f(point + h) - f(point - h)) / (2 * h.sum()) for h in steps])


@pytest.mark.parametrize(("function", "point"), SMOOTH_POINTS)
def test_gradients_in_every_argument(function, point):
    expected = central_differences(lambda x: function(*x), np.array(point, float))
    np.testing.assert_allclose(gradient(function, point), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("function", "point"), [SMOOTH_POINTS[2], SMOOTH_POINTS[3]])
def test_second_derivatives(function, point):
    point = np.array(point, float)
    expected = central_differences(lambda x: gradient(function, x), point)
    hessian = jax.jit(jax.jacfwd(jax.jacfwd(lambda x: function(*x))))
    np.testing.assert_allclose(hessian(point), expected, rtol=1e-6)


def test_the_tail_has_the_beta_function_s_slopes():
    # I_x(a, b) = 1 - P(Binomial(a + b - 1, x) <= a - 1), here at x = 0.5, a = 1, b = 2.
    _, by_errors, by_n, _ = gradient(bounds.verified_p_value, (0.5, 0, 2, 0))
    found = [-by_errors - by_n, -by_n]
    np.testing.assert_allclose(found, [-0.269860385419959, 0.173286795139986], rtol=1e-9)


def test_one_sided_gradients_at_the_ends_of_the_mass():
    limit = bounds.clopper_pearson(5, 66, 0.05)
    for mass in (0, 1):
        slope = gradient(bounds.verified_clopper_pearson, (5, 66, mass, 0.05))[2]
        np.testing.assert_allclose(slope, -limit, rtol=1e-12)
    np.testing.assert_allclose(gradient(bounds.verified_p_value, (0, 0, 7, 0))[0], -7, rtol=1e-9)


def test_clopper_pearson_settles_with_no_errors_and_delta_near_one():
    rng = np.random.default_rng(0)
    n, delta = np.ceil(10 ** rng.uniform(0, 9, 200)), 1 - 10 ** rng.uniform(-9, -5, 200)
    exact = -np.expm1(np.log(delta) / n)
    found = bounds.clopper_pearson(0, n, delta)
    assert (found >= exact).all()
    np.testing.assert_allclose(found, exact, rtol=1e-6)
    np.testing.assert_allclose(bounds.clopper_pearson_lower(n, n, delta), 1 - exact, rtol=1e-9)
