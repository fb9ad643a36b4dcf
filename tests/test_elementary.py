"""The cheap stand-ins for elementary functions are as accurate as the kernels assume."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special

from pacjax._numerics import beta, elementary
from pacjax._numerics.beta import point_at


def test_decay_is_accurate_and_never_smaller_in_the_far_tail():
    x = np.r_[0, 44, np.random.default_rng(0).uniform(0, 44, 2000), np.geomspace(1e-18, 1, 50)]
    found = np.asarray(jax.jit(elementary.decay)(x))
    with mpmath.workdps(30):
        assert max(abs(y * mpmath.exp(at) - 1) for at, y in zip(x, found, strict=True)) < 2e-13
    far = np.array([44.001, 100, 1e300, np.inf])
    assert (jax.jit(elementary.decay)(far) >= np.exp(-far)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_log1p_and_its_slope_are_within_a_few_roundings(dtype):
    sizes = np.geomspace(1e-30, 0.999, 100)
    x = np.r_[np.linspace(-0.45, 0.45, 400), -sizes, sizes, 1 / sizes].astype(dtype)
    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(elementary.log1p)))(x)
    with mpmath.workdps(30):
        exact = [float(mpmath.log1p(at)) for at in x.tolist()]
    np.testing.assert_allclose(found, exact, rtol=3 * np.finfo(dtype).eps)
    np.testing.assert_allclose(slopes, 1 / (1 + x), rtol=3 * np.finfo(dtype).eps)


def test_the_rough_logarithm_has_four_digits():
    x = np.r_[np.geomspace(1e-300, 1e300, 500), np.linspace(0.5, 2, 500)]
    np.testing.assert_allclose(elementary.rough_log(x), np.log(x), rtol=1e-4)


def test_the_rough_tail_is_close_enough_for_one_more_step():
    ends = np.log([[10, 1e-4, 1e-9], [1e6, 0.5, 0.1]])
    n, rate, delta = np.exp(np.random.default_rng(0).uniform(*ends, (2000, 3))).T
    a = np.floor(n * rate) + 1
    p = special.betainccinv(a, b := n + 1 - a, delta)
    density = np.exp(a * np.log(p) + b * np.log1p(-p) - special.betaln(a, b))
    found = jax.jit(lambda *x: beta.rough_ratio(point_at(*x)))(a, b, jnp.log(p / (1 - p)))
    np.testing.assert_allclose(found, delta / density, rtol=3e-3)
