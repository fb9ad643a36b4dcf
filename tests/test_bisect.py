from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacjax import bisect
from pacjax._numerics.roots import Bracket, accelerated_root, nearly_last_positive

SIDES = ["lower", "upper"]


def square_root(t, side="lower"):
    return bisect(lambda x: x**2 - t, 0.0, 2.0, side=side)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("root", [0.0, 0.5, 1.0, 1e-200, 0.3])
@pytest.mark.parametrize("slope", [1, -1])
def test_a_root_that_is_a_float_is_returned_exactly(side, root, slope):
    assert bisect(lambda x: slope * (x - root), 0, 1, side=side) == root


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("slope", [1, -1])
@pytest.mark.slow
def test_the_two_sides_are_the_neighbouring_floats_around_a_jump(dtype, slope):
    jumps = np.random.default_rng(0).normal(size=50).astype(dtype) * dtype(1e-3) ** (
        np.arange(50) % 9
    ).astype(dtype)

    def step(x):
        return slope * jnp.where(x > jumps, 1, -1).astype(dtype)

    lower, upper = (bisect(step, np.full(50, -1e30, dtype), dtype(7), side=side) for side in SIDES)

    assert lower.dtype == dtype
    np.testing.assert_array_equal(lower, jumps)
    np.testing.assert_array_equal(upper, np.nextafter(jumps, dtype(np.inf)))


def test_an_irrational_root_lies_between_the_sides():
    lower, upper = (Fraction(float(square_root(2.0, side))) for side in SIDES)
    assert lower**2 < 2 < upper**2
    assert upper - lower < 3e-16


def test_a_stretch_of_zeros_gives_its_cautious_end():
    def flat(x):
        return jnp.minimum(x - 0.25, 0) + jnp.maximum(x - 0.75, 0)

    assert [bisect(flat, 0, 1, side=side) for side in SIDES] == [0.25, 0.75]


@pytest.mark.parametrize("side", SIDES)
def test_first_and_second_derivatives(side):
    t = jnp.array([2.0, 3.0])
    first = jax.grad(lambda t: square_root(t, side))
    np.testing.assert_allclose(jax.vmap(first)(t), [0.35355339, 0.28867513], rtol=2e-8)
    for outer in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(jax.jit(jax.vmap(outer(first)))(t), -(t**-1.5) / 4, rtol=1e-13)


def test_gradients_reach_a_closed_over_pytree():
    def root(w):
        return bisect(lambda x: w["a"] * jnp.exp(x) - w["b"].sum(), -5, 5, side="upper")

    gradient = jax.grad(root)({"a": 2.0, "b": jnp.array([1.0, 3.0])})
    np.testing.assert_allclose([gradient["a"], *gradient["b"]], [-0.5, 0.25, 0.25], rtol=1e-13)


@pytest.mark.parametrize("batch", [lambda f: f, jax.vmap, lambda f: jax.jit(jax.vmap(f))])
@pytest.mark.slow
def test_bad_rows_leave_the_others_intact(batch):
    t = jnp.array([2.0, 9.0, -1.0, np.nan, 3.0])
    np.testing.assert_allclose(batch(square_root)(t), [2**0.5, np.nan, np.nan, np.nan, 3**0.5])

    shared = jax.grad(lambda shift: jnp.nansum(batch(square_root)(t + shift)))(0.0)
    np.testing.assert_allclose(shared, (2**-0.5 + 3**-0.5) / 2, rtol=1e-13)


@pytest.mark.parametrize("side", SIDES)
def test_a_nan_inside_the_bracket_is_not_a_root(side):
    def holed(x):
        return jnp.where(abs(x - 0.5) < 0.1, jnp.nan, x - 0.55)

    assert np.isnan(bisect(holed, 0, 1, side=side))


def test_precision_follows_what_f_closes_over():
    assert square_root(jnp.float32(2)).dtype == np.float32


@pytest.mark.parametrize(("lower", "upper"), [(1.0, -1.0), (-np.inf, 1.0), (-1.0, np.nan)])
def test_bad_ends(lower, upper):
    def solve(lower, upper):
        return bisect(lambda x: x, lower, upper, side="lower")

    with pytest.raises(ValueError, match="must"):
        solve(lower, upper)
    assert np.isnan(jax.jit(solve)(lower, upper))


def test_the_side_must_be_named():
    with pytest.raises(ValueError, match="'lower' or 'upper'"):
        bisect(lambda x: x, -1, 1, side="left")


@pytest.mark.parametrize("bad_step", [np.nan, 100.0, -0.3])
def test_the_accelerated_search_survives_useless_steps(bad_step):
    zero = jnp.zeros(1)
    root = accelerated_root(
        lambda x: (2 - x**2, zero + bad_step), Bracket(zero, zero + 2), zero, zero + 1e-9, zero == 0
    )
    np.testing.assert_allclose(root, 2**0.5, rtol=1e-15)


@pytest.mark.parametrize(
    ("f", "root", "steps"),
    [
        (lambda x: 3 - x, 3, 2),
        (lambda x: 9 - x * x, 3, 12),
        (lambda x: jnp.where(x < 3, 1.0, -jnp.inf), 3, 50),
        (lambda x: jnp.where(x < 3, 1000 - x, -1e-3), 3, 100),
        (lambda x: 1 + x, 100, 12),
        (lambda x: -1 + 0 * x, 0, 416),
    ],
)
def test_secants_end_where_the_function_was_seen_to_be_positive(f, root, steps):
    for guess in jnp.array([0.5, 20.0]):
        seen = []

        def counted(x, seen=seen):
            jax.debug.callback(seen.append, x)
            return f(x), 2 * x

        start = abs(f(jnp.zeros(())))
        found, _, twice = nearly_last_positive(counted, start, guess, jnp.array(100.0), 1e-9, 1e-9)
        jax.effects_barrier()
        assert found == pytest.approx(root, rel=2e-9)
        assert found == 0 or (f(found) > 0 and found in seen)
        assert twice == 2 * found
        assert len(seen) <= steps
