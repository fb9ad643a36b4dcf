"""The manners that every bound shares: errors, NaN, broadcasting and precision."""

import inspect
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lowering import assert_lowers
from pacjax import bounds, planning, published, votes

# Those that take whole sequences are in `test_betting.py` and `test_votes.py`.
EVERY_BOUND = [
    getattr(module, name)
    for module in (bounds, planning, published)
    for name in module.__all__
    if not name.endswith("betting")
]
VOTE_BOUNDS = [getattr(votes, name) for name in votes.__all__ if name.endswith("_bound")]
EVERY_BOUND += [pytest.param(function, marks=pytest.mark.slow) for function in VOTE_BOUNDS]

# For each argument, a good value and then bad ones.
VALUES = {
    ("delta", "alpha"): (0.05, 0, 1, -0.1, 1e-320),
    ("n", "n_outside", "n_mass"): (100, -1, np.inf, 1e13),
    ("n_inside", "n_pool", "n_labels"): (100, -1, np.inf),
    ("disagreements",): (100, -1, 101),
    ("errors", "hits", "errors_inside", "errors_outside", "worse", "better"): (5, -1, 101),
    ("empirical_risk", "empirical_risk_outside", "risk", "risk_inside"): (0.05, -0.1, 1.5),
    ("risk_outside",): (0.05, -0.1, 1.5),
    ("mass", "target", "q", "rate", "decrease"): (0.3, -0.1, 1.1),
    ("loss_range",): (1, 0, -1, np.inf),
    ("mass_share",): (0.01, -0.1, 0.6),
    ("hypotheses",): (2, 0.5),
    ("budget", "gap", "divergence"): (0.1, -0.1),
    ("flip_rate", "paired_flip_rate", "gibbs_risk", "tandem_risk"): (0.1, -0.1, 1.1),
    ("disagreement",): (0.1, -0.1, 0.6),
    ("omega", "sigma"): (0.5, 0, np.inf),
    ("vote",): (-0.5, np.inf),
}
VALUES = {name: (*values, np.nan) for names, values in VALUES.items() for name in names}


def good_arguments(function):
    return {name: VALUES[name][0] for name in inspect.signature(function).parameters}


@pytest.mark.parametrize("function", EVERY_BOUND)
@pytest.mark.slow
def test_bad_values_raise_when_concrete_and_are_nan_when_traced(function):
    good = good_arguments(function)
    rows = [good]
    for name in good:
        for value in VALUES[name][1:]:
            rows.append(good | {name: value})
            with pytest.raises(ValueError, match=f"^{name} must"):
                function(**rows[-1])

    heavy = function.__name__.startswith("mass_for") or "stratified" in function.__name__
    if heavy or function.__module__ == planning.__name__:
        return  # slow to compile, and masked by the same code
    columns = {name: jnp.array([row[name] for row in rows], float) for name in good}
    results = jax.jit(jax.vmap(lambda row: function(**row)))(columns)
    assert np.isfinite(results[0])
    assert np.isnan(results[1:]).all()


@pytest.mark.parametrize("function", EVERY_BOUND)
@pytest.mark.slow
def test_lowers_for_accelerators_in_single_precision(function):
    def kernel(arguments):
        smooth = {
            name: x for name, x in arguments.items() if name not in ("n", "n_outside", "n_mass")
        }
        value, pull = jax.vjp(lambda smooth: function(**arguments | smooth), smooth)
        return value, pull(value)

    shapes = {name: jax.ShapeDtypeStruct((1000,), np.float32) for name in good_arguments(function)}
    with jax.enable_x64(False):
        assert_lowers(kernel, shapes)


@pytest.mark.parametrize("convert", [list, np.array, jnp.array])
def test_an_error_names_the_element(convert):
    with pytest.raises(ValueError, match="errors is 12 and n is 10 at index 1"):
        bounds.clopper_pearson(convert([3, 12]), 10, 0.05)


def test_a_concrete_mistake_raises_beside_traced_arguments():
    for delta in (2.0, jnp.array(2.0)):
        with pytest.raises(ValueError, match="delta must be in"):
            jax.jit(lambda n, delta=delta: bounds.hoeffding(0.1, n, delta))(100)


@pytest.mark.parametrize("value", ["0.1", None, 1j])
def test_what_is_not_a_number_is_refused(value):
    with pytest.raises(TypeError, match="empirical_risk must be real numbers"):
        bounds.hoeffding(value, 100, 0.05)


def test_a_bad_row_does_not_poison_a_shared_gradient():
    def total(delta, errors):
        return jnp.nansum(bounds.clopper_pearson(errors, 100, delta))

    slope = jax.jit(jax.grad(total))
    mixed, clean = (slope(0.05, jnp.array(e)) for e in ([5, 200, np.nan], [5.0, 5.0, 5.0]))
    np.testing.assert_allclose(mixed, clean / 3, rtol=1e-14)


def test_arguments_broadcast():
    risks, sizes = np.array([[0.0], [0.1]]), np.array([10, 100, 1000])
    expected = risks + np.sqrt(np.log(20) / (2 * sizes))
    np.testing.assert_allclose(bounds.hoeffding(risks, sizes, 0.05), expected, rtol=1e-14)
    assert bounds.clopper_pearson(np.zeros((0, 2)), 10, 0.05).shape == (0, 2)


def test_precision_follows_the_caller():
    assert bounds.hoeffding(0.1, 100, 0.05).dtype == np.float64
    assert bounds.hoeffding(jnp.float32(0.1), np.int64(100), 0.05).dtype == np.float32
    assert bounds.hoeffding(jnp.bfloat16(0.1), 100, 0.05).dtype == np.float32
    with jax.enable_x64(False):
        found = bounds.hoeffding(np.float64(0), 3_000_000_000, 0.05)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.sqrt(np.log(20) / 6e9), rtol=1e-5)


def test_arguments_lose_digits_on_the_safe_side():
    mass = 1 - 4e-8 - 2**-24 * np.arange(1, 4) / 3  # some round up to the nearest float32
    least = [1 - Fraction(value) for value in mass]
    with jax.enable_x64(False):
        from_host = bounds.verified_hoeffding(1, 10, mass, 0.05)
        assert bounds.clopper_pearson(2**24 + 1, 2**24 + 1, 0.05) == 1
        assert bounds.clopper_pearson(jnp.array(2**24 + 1), jnp.array(2**24 + 1), 0.05) == 1
    single = jax.jit(lambda mass: bounds.verified_hoeffding(jnp.float32(1), 10, mass, 0.05))
    for found in (from_host, [single(float(value)) for value in mass]):
        assert all(Fraction(float(f)) >= limit for f, limit in zip(found, least, strict=True))


def test_a_mask_is_not_lost_in_silence():
    with pytest.raises(TypeError, match="masked array"):
        bounds.betting(np.ma.array([1.0, 0.0], mask=[False, True]), 0.05)


@pytest.mark.parametrize("x64", [False, True])
def test_one_number_is_treated_as_an_array_of_it_is(x64):
    random = np.random.default_rng(0)
    rows = np.c_[random.random(40), 10 ** random.uniform(0, 12, 40), random.random((40, 2))]
    with jax.enable_x64(x64):
        for row in rows:
            found = bounds.verified_hoeffding(*row.tolist())
            assert found == bounds.verified_hoeffding(*row[:, None])[0]
        assert bounds.kl_inverse(0.5, 1e300) == bounds.kl_inverse(0.5, np.inf) == 1


def test_a_value_that_rounding_takes_out_of_its_domain_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="delta must be in"):
        bounds.hoeffding(0.1, 100, 1e-40)


def test_a_call_is_bound_as_python_would():
    assert bounds.hoeffding(delta=0.05, n=100, empirical_risk=0) == bounds.hoeffding(0, 100, 0.05)
    for args, kwargs in [((0, 9), {}), ((0, 9, 0.1, 1), {}), ((0, 9, 0.1), {"n": 9})] * 2:
        with pytest.raises(TypeError, match="argument"):
            bounds.hoeffding(*args, **kwargs)
