import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lowering import assert_lowers
from networks import mlp, random_layers
from pacjax import verify

X = np.array([0.3, -0.2, 0.5, 0.1])
NORMAL = np.array([1.0, -2.0, 0.5, 0.0])
SIZES = (4, 12, 3)


def linear(x):
    return jnp.stack([NORMAL @ x, 0 * x[0]])


@pytest.mark.parametrize("method", ["ibp", "crown"])
@pytest.mark.parametrize(("norm", "dual"), [(np.inf, 1), (2, 2)])
def test_a_linear_model_s_radius_is_the_distance_to_its_boundary(method, norm, dual):
    def radius(x):
        return verify.radius(linear, x, 0, max_radius=9, norm=norm, method=method)

    found, slope = jax.value_and_grad(radius)(X)
    length = np.linalg.norm(NORMAL, dual)
    assert 0 <= NORMAL @ X / length - found < 1e-13
    np.testing.assert_allclose(slope, NORMAL / length, atol=1e-13)


@pytest.mark.parametrize(("method", "dtype"), [("ibp", np.float64), ("crown", np.float32)])
@pytest.mark.slow
def test_the_radius_verifies_and_a_larger_one_does_not(method, dtype):
    model = mlp(random_layers(0, dtype=dtype))
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(dtype)
    labels = jax.vmap(model)(x).argmax(axis=1)
    radii = jax.vmap(lambda *row: verify.radius(model, *row, max_radius=50, method=method))(
        x, labels
    )
    margins = jax.vmap(lambda x, r, y: verify.margin(model, x - r, x + r, y, method=method))

    assert radii.dtype == dtype
    assert (margins(x, radii, labels) > 0).all()
    assert (margins(x, radii * 1.0001 + 1e-4, labels) < 0).mean() > 0.98  # CROWN's margin can jump


def test_no_point_of_a_ball_changes_the_decision():
    model = mlp(random_layers(1, SIZES))
    label = model(X).argmax()
    ball, cube = (verify.radius(model, X, label, max_radius=9, norm=norm) for norm in (2, np.inf))
    directions = np.random.default_rng(0).normal(size=(20_000, 4))
    points = X + np.asarray(ball) * directions / np.linalg.norm(directions, axis=1, keepdims=True)

    assert cube < ball
    assert (jax.vmap(model)(points).argmax(axis=1) == label).all()


@pytest.mark.parametrize("sizes", [SIZES, pytest.param((4, 130, 140, 3), marks=pytest.mark.slow)])
def test_gradients_in_the_centre_and_the_weights(sizes):
    point, direction = (random_layers(2, sizes), X), (random_layers(5, sizes), NORMAL)
    label = mlp(point[0])(X).argmax()

    def radius(layers, x):
        return verify.radius(mlp(layers), x, label, max_radius=9)

    slope = jax.tree.map(jnp.vdot, jax.jit(jax.grad(radius, (0, 1)))(*point), direction)
    ahead, behind = (
        radius(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(sum(jax.tree.leaves(slope)), (ahead - behind) / 2e-6, rtol=1e-7)


@pytest.mark.slow
def test_a_batch_s_derivatives_in_either_mode_and_of_the_second_order():
    model = mlp(random_layers(3, (4, 130, 70, 3)))
    x = X + np.random.default_rng(0).normal(size=(3, 4)) / 9
    labels = jax.vmap(model)(x).argmax(axis=1)

    def total(t):
        def radius(x, label):
            return verify.radius(model, x, label, max_radius=9, widths=jnp.exp(t * NORMAL))

        return jax.vmap(radius)(x + t, labels).sum()

    both = jax.jit(lambda t: jax.jvp(jax.value_and_grad(total), (t,), (1.0,)))
    (_, backward), (forward, second) = both(0.0)
    differences = (np.array(both(1e-6)[0]) - np.array(both(-1e-6)[0])) / 2e-6
    np.testing.assert_allclose([backward, forward], differences[0], rtol=1e-6)
    np.testing.assert_allclose(second, differences[1], rtol=1e-5)


def test_a_jump_in_the_margin_gives_no_gradient():
    # The line under the ReLU switches from x to 0 once most of the box is negative.
    def model(x):
        return jnp.stack([jax.nn.relu(x) - x + 0.5, 0 * x])

    def radius(x):
        return verify.radius(model, x, 0, max_radius=9, domain=(-np.inf, 2.0))

    # The box is [1 - r, 2]. The margin is 0.5 until r = 3, where it drops to -1.5.
    np.testing.assert_allclose(jax.value_and_grad(radius)(1.0), [3, 0], atol=1e-12)


def test_lowers_for_accelerators_in_single_precision():
    def radius(layers, x):
        return verify.radius(mlp(layers), x, 0, max_radius=1)

    with jax.enable_x64(False):
        module = assert_lowers(
            jax.grad(radius), random_layers(0, (4, 5, 3), np.float32), np.float32(X)
        )
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_the_ends_of_the_search():
    assert verify.radius(linear, X, 1, max_radius=9) < 0
    assert verify.radius(linear, 0 * X, 0, max_radius=9) < 0  # a tie is no decision
    capped = jax.value_and_grad(lambda r: verify.radius(linear, X, 0, max_radius=r))
    assert capped(0.01) == (0.01, 1)
    assert capped(9.0)[1] == 0


def test_clipping_to_the_domain_lets_the_radius_grow():
    upper = np.array([np.inf, -0.2, np.inf, np.inf])
    found = verify.radius(linear, X, 0, max_radius=9, domain=(-np.inf, upper))
    np.testing.assert_allclose(found, NORMAL @ X / 1.5, rtol=1e-12)


BAD_ROWS = [
    (X * np.nan, 0, 1.0, "x must be finite"),
    (X + 5, 0, 1.0, "x must lie in the domain"),
    (X, 2, 1.0, "label must be a class"),
    (X, 0, -1.0, "max_radius must be at least 0"),
    (X, 0, np.inf, "max_radius must be finite"),
]


def test_bad_values_raise_when_concrete_and_are_nan_when_traced():
    def radius(x, label, max_radius):
        return verify.radius(linear, x, label, max_radius=max_radius, domain=(-1, 1))

    for *row, message in BAD_ROWS:
        with pytest.raises(ValueError, match=message):
            radius(*row)
    with pytest.raises(ValueError, match="norm must be 2 or inf"):
        verify.radius(linear, X, 0, max_radius=1, norm=1)

    columns = map(np.array, zip((X, 0, 1.0), *(row[:3] for row in BAD_ROWS), strict=True))
    radii = jax.vmap(radius)(*columns)
    np.testing.assert_allclose(radii, [NORMAL @ X / 3.5] + [np.nan] * len(BAD_ROWS))


@pytest.mark.parametrize(("activation", "limit"), [(jnp.exp, 20), (jax.nn.relu, 1e8)])
def test_a_generous_limit_does_not_pass_on_rounding_noise(activation, limit):
    def radius(slope):
        def model(x):
            return jnp.stack([slope * activation(x), 0.1 * activation(x) + 0.5])

        return verify.radius(model, np.float32(1), 0, max_radius=limit, method="crown")

    slopes = np.linspace(1.1, 3, 50, dtype=np.float32)
    edge = 0.5 / (slopes - 0.1)
    assert (jax.vmap(radius)(slopes) <= 1 - (np.log(edge) if limit == 20 else edge)).all()


def test_a_ball_survives_weights_whose_squares_underflow():
    found = verify.radius(lambda x: 1e-20 * x, np.float32([3, 1]), 0, max_radius=10, norm=2)
    np.testing.assert_allclose(found, 2**0.5, rtol=1e-4)
