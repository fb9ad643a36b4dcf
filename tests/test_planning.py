import jax
import numpy as np
import pytest
from scipy import optimize, stats

from pacjax import planning


def expected(k, delta, mass, risk, inside, mass_lower=None):
    errors = k * risk / (1 - mass)
    limit = stats.beta.isf(delta, errors + 1, k - errors)
    mass = mass if mass_lower is None else mass_lower
    return max(inside, mass * inside + (1 - mass) * limit)


def labels(target, delta, mass, risk, inside):
    def excess(k):
        return expected(k, delta, mass, risk, inside) - target

    return optimize.brentq(excess, 0.5, 1e9, xtol=1e-12)


def mass(target, k, delta, risk, inside):
    def excess(mass):
        return expected(k, delta, mass, risk, inside) - target

    return optimize.brentq(excess, 0, 1 - risk - 1e-6, xtol=1e-15)


def share(n_mass, k, mass, delta, risk):
    def certificate(share):
        alpha, hits = share * delta, n_mass * mass
        lower = stats.beta.ppf(alpha, hits, n_mass - hits + 1)
        return expected(k, (delta - alpha) / (1 - alpha), mass, risk, 0, lower)

    def slope(share):
        return certificate(share * (1 + 1e-4)) - certificate(share * (1 - 1e-4))

    return optimize.brentq(slope, 1e-4, 0.999, xtol=1e-14)


PLANS = {
    "labels": (
        lambda t, d, p, r, g: planning.labels_needed(t, d, mass=p, risk=r, risk_inside=g),
        labels,
        [(0.01, 0.05, 0.6, 0.004, 0.001), (1e-4, 1e-6, 0, 0, 0), (0.3, 0.2, 0.1, 0.29, 0)],
        [
            ((0.5, 0.05, 0.5, 0, 0), 0),
            ((0.01, 0.05, 0.5, 0.01, 0), np.inf),
            ((0.01, 0.05, 1, 0, 0.02), np.inf),
        ],
    ),
    "mass": (
        lambda t, k, d, r, g: planning.mass_needed(t, k, d, risk=r, risk_inside=g),
        mass,
        [(0.01, 200, 0.05, 0.004, 0.001), (1e-4, 50, 1e-6, 0, 0)],
        [((0.5, 100, 0.05, 0, 0), 0), ((0.01, 100, 0.05, 0.02, 0), np.inf)],
    ),
    "share": (
        lambda n, k, p, d, r: planning.best_mass_share(n, k, p, d, risk=r),
        share,
        [(2e4, 1000, 0.95, 0.05, 0.001), (50, 1e5, 0.5, 0.01, 0.1)],
        [((100, 100, 0, 0.05, 0.1), pytest.approx(0, abs=1e-6))],
    ),
}


@pytest.mark.parametrize("name", ["labels", "mass", pytest.param("share", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_values_slopes_and_edges_in_one_batch(name):
    ours, reference, points, edges = PLANS[name]
    rows = np.array([*points, *(row for row, _ in edges), [-1, 1, 1, 1, 1]], float)
    direction = rows[0] * [1, -0.7, 0.5, 0.9, -0.3]
    columns, tangents = (tuple(x.T) for x in np.broadcast_arrays(rows, direction))
    values, slopes = map(np.asarray, jax.jit(lambda *a: jax.jvp(ours, *a))(columns, tangents))

    # A bound's own margin of 1e-10 is magnified where it is nearly flat in the unknown.
    np.testing.assert_allclose(values[: len(points)], [reference(*p) for p in points], rtol=1e-7)
    ahead, behind = (reference(*(rows[0] + h * direction)) for h in (1e-4, -1e-4))
    np.testing.assert_allclose(slopes[0], (ahead - behind) / 2e-4, rtol=1e-4)
    assert values[len(points) : -1].tolist() == [value for _, value in edges]
    assert np.isnan(values[-1])
    np.testing.assert_array_equal(slopes[len(points) :], 0)


def test_with_no_errors_the_labels_have_a_closed_form():
    found = planning.labels_needed(0.01, 0.05, mass=0.5)
    assert 0 <= found / (np.log(0.05) / np.log1p(-0.02)) - 1 < 1e-9
