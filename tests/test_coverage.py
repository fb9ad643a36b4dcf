"""Every sound bound is held to its delta, at the worst true risk, by exact enumeration."""

import numpy as np
import pytest
from scipy import stats

from pacjax import audit, bounds


def rate(errors, k):
    return errors / np.maximum(k, 1)


# Each takes the errors, the points outside the region, all the points, the mass and delta.
SOUND = {
    "hoeffding": lambda e, k, n, p, d: bounds.hoeffding(e / n, n, d),
    "kl": lambda e, k, n, p, d: bounds.kl(e / n, n, d),
    "kl_inverse": lambda e, k, n, p, d: bounds.kl_inverse(e / n, -np.log(d) / n),
    "clopper_pearson": lambda e, k, n, p, d: bounds.clopper_pearson(e, n, d),
    "verified_hoeffding": lambda e, k, n, p, d: bounds.verified_hoeffding(rate(e, k), k, p, d),
    "verified_kl": lambda e, k, n, p, d: bounds.verified_kl(rate(e, k), k, p, d),
    "verified_clopper_pearson": lambda e, k, n, p, d: bounds.verified_clopper_pearson(e, k, p, d),
    "understated_mass": lambda e, k, n, p, d: bounds.verified_clopper_pearson(e, k, p / 2, d),
    "planning_width": lambda e, k, n, p, d: (1 - p) * rate(e, k) + bounds.planning_width(n, p, d),
    "verified_p_value": lambda e, k, n, p, d: np.where(
        bounds.verified_p_value(0.2, e, k, p) <= d, 0.2, 1
    ),
}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("n", [2, 100])
@pytest.mark.optimised
def test_misses_stay_within_delta(name, n):
    for mass, delta in [(0.01, 0.05), (0.3423, 0.05), (0.5, 1e-6), (0.95, 0.4)]:
        worst = audit.worst_case(
            lambda e, k, p=mass, d=delta: SOUND[name](e, k, n, p, d), n, mass=mass
        )
        assert worst.probability <= delta


@pytest.mark.parametrize(("dtype", "slack"), [(np.float64, 1e-8), (np.float32, 1e-3)])
def test_clopper_pearson_spends_all_of_its_delta(dtype, slack):
    delta = dtype(0.05)
    worst = audit.worst_case(lambda e, n: bounds.clopper_pearson(e, n, delta), 500)
    assert float(delta) * (1 - slack) <= worst.probability <= float(delta)


def test_mass_lower():
    # It is too high exactly when its complement is too low as a bound on the mass outside.
    worst = audit.worst_case(lambda out, n: 1 - bounds.mass_lower(n - out, n, 0.01), 200)
    assert 0.01 * (1 - 1e-8) <= worst.probability <= 0.01


@pytest.mark.parametrize("inside", [0.0, 0.02, 0.1])
def test_a_region_that_has_errors_of_its_own(inside):
    n, mass, gamma = 60, 0.6, 0.1

    def outside_part(errors, k):
        whole = bounds.verified_clopper_pearson(errors, k, 0.5, 0.05, risk_inside=gamma)
        return whole - mass * inside

    assert audit.worst_case(outside_part, n, mass=mass).probability <= 0.05


@pytest.mark.parametrize("function", [bounds.hoeffding, bounds.kl])
def test_a_loss_with_three_values(function):
    n, delta = 30, 0.1
    big, rest = np.triu_indices(n + 1)
    counts = np.stack([n - rest, rest - big, big], axis=1)
    losses = np.array([0, 1, 4])
    limits = np.asarray(function(counts @ losses / n, n, delta, loss_range=4))
    for chances in np.random.default_rng(0).dirichlet(np.full(3, 0.5), 100):
        assert stats.multinomial.pmf(counts, n, chances) @ (limits < chances @ losses) <= delta
