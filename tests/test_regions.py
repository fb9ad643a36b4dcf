import jax
import jax.numpy as jnp
import numpy as np
import pytest

from networks import mlp, random_layers
from pacjax import bounds, published, regions, verify


def problem(seed, centres=40, points=600):
    """A random network, and points that it labels, with a few labels changed."""
    rng = np.random.default_rng(seed)
    layers = random_layers(seed, (3, 12, 3))
    x = rng.normal(size=(centres + points, 3))
    # Centring the scores makes every class occur.
    layers[-1] = (layers[-1][0], layers[-1][1] - np.asarray(jax.vmap(mlp(layers))(x)).mean(axis=0))
    y = np.asarray(jax.vmap(mlp(layers))(x).argmax(axis=1))
    y = np.where(rng.random(len(y)) < 0.03, (y + 1) % 3, y)
    return layers, x[:centres], y[:centres], x[centres:], y[centres:]


@jax.jit
def margins(layers, centres, labels, radii):
    return jax.vmap(lambda c, y, r: verify.margin(mlp(layers), c - r, c + r, y))(
        centres, labels, radii
    )


def counted_mass(layers, centres, labels, x, y, radius):
    radii = np.broadcast_to(radius, labels.shape)
    near = abs(x[:, None] - centres).max(axis=2) <= radii
    verified = np.asarray(margins(layers, centres, labels, radii)) > 0
    return (near & verified & (y[:, None] == labels)).any(axis=1).mean()


def test_membership_against_a_loop():
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 6, (30, 2, 2))
    boxes = regions.Boxes(lower, lower + rng.integers(0, 4, lower.shape), rng.integers(0, 2, 30))
    x, y = rng.integers(0, 8, (500, 2, 2)), rng.integers(0, 2, 500)
    classes = [
        {label for low, high, label in zip(*boxes, strict=True) if ((low <= p) & (p <= high)).all()}
        for p in x
    ]
    expected = [label in found for label, found in zip(y, classes, strict=True)]

    assert 0 < sum(expected) < sum(map(bool, classes)) < 500
    np.testing.assert_array_equal(boxes.contains(x, y), expected)
    np.testing.assert_array_equal(jax.jit(boxes.contains)(x), list(map(bool, classes)))
    assert not boxes.select(slice(0)).contains(x, y).any()


def test_membership_is_exact_when_jax_is_in_single_precision():
    boxes = regions.Boxes(np.zeros((1, 1)), np.ones((1, 1)), np.zeros(1))
    with jax.enable_x64(False):
        np.testing.assert_array_equal(boxes.contains([[1.0], [1 + 1e-12]]), [True, False])


def test_the_smooth_mass_tends_to_the_counted_mass():
    layers, centres, labels, x, y = data = problem(0)
    for radius in (0.3, 0.6, np.linspace(-0.1, 1, 40)):
        smooth = regions.smooth_mass(mlp(layers), centres, labels, radius, x, y, temperature=1e-9)
        expected = counted_mass(*data, np.maximum(radius, 0))
        assert expected > 0.05
        np.testing.assert_allclose(smooth, expected, atol=1e-12)


@pytest.mark.slow
def test_smooth_mass_gradients_in_the_weights_centres_and_radius():
    layers, centres, labels, x, y = problem(0)

    @jax.jit
    @jax.value_and_grad
    def mass(point):
        return regions.smooth_mass(mlp(point[0]), point[1], labels, point[2], x, y)

    point, direction = (layers, centres, 0.5), (random_layers(9, (3, 12, 3)), x[:40], 1.0)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, mass(point)[1], direction)))
    ahead, behind = (
        mass(jax.tree.map(lambda p, d, h=h: p + h * d, point, direction))[0] for h in (1e-7, -1e-7)
    )
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, rtol=1e-6)
    assert np.isnan(mass((layers, centres * np.nan, 0.5))[0])


def test_radii_known_to_verify_count_in_full():
    def model(x):
        return jnp.concatenate([-x, x])

    arguments = [[1.0]], [1], 1.0, [[1.1]], [1]
    assert regions.smooth_mass(model, *arguments) == pytest.approx(0.5)
    assert regions.smooth_mass(None, *arguments) == pytest.approx(1)
    assert regions.smooth_mass(None, *arguments, domain=(0, 1.05)) == 0


OBJECTIVES = {
    "bound (1)": lambda mass: published.implicit_gap(0.05, 100, mass, 0.05),
    "sound": regions.labelled_objective(0.03, 1000, 0.05),
    "flat": lambda mass: jnp.maximum(0.01 - mass, 0),
    "tiny": lambda mass: 1e-20 * (1 - mass),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*OBJECTIVES, *["flat"] * 6])))
@pytest.mark.slow
def test_the_shared_radius_is_within_2_per_cent_of_a_grid_s_best(seed, name):
    layers, *points = data = problem(seed)
    chosen = regions.select_radius(mlp(layers), *points, OBJECTIVES[name], max_radius=2)
    grid = [counted_mass(*data, radius) for radius in np.linspace(0.01, 2, 200)]

    assert 0 < np.argmax(grid) < 199
    assert chosen.mass == counted_mass(*data, chosen.radius)
    assert chosen.mass >= 0.98 * max(grid)


@pytest.mark.slow
def test_the_objective_steers_the_search():
    layers, *points = problem(0)
    chosen = regions.select_radius(mlp(layers), *points, lambda p: (p - 0.1) ** 2, max_radius=2)
    assert chosen.mass == pytest.approx(0.1, abs=1 / 600)
    assert chosen.value == pytest.approx((chosen.mass - 0.1) ** 2)


def test_a_radius_each_holds_more_than_a_shared_one():
    layers, centres, labels, *_ = data = problem(0)
    shared, each = (
        regions.select_radius(mlp(layers), *data[1:], max_radius=2, shared=s) for s in (True, False)
    )
    right = np.asarray(jax.vmap(mlp(layers))(centres).argmax(axis=1)) == labels

    np.testing.assert_array_equal(each.radius >= 0, right)
    np.testing.assert_array_equal(each.boxes.upper, (centres + each.radius[:, None])[right])
    assert each.mass == counted_mass(*data, np.maximum(each.radius, 0)) > shared.mass


def test_no_cube_verifies():
    layers, centres, _, x, y = problem(0)
    wrong = np.asarray(jax.vmap(mlp(layers))(centres).argmin(axis=1))
    for shared in (True, False):
        with pytest.warns(UserWarning, match="No verified cube"):
            chosen = regions.select_radius(
                mlp(layers), centres, wrong, x, y, max_radius=2, shared=shared
            )
        assert chosen.mass == len(chosen.boxes.labels) == 0


def test_the_labelled_objective_lets_the_sample_shrink():
    objective = regions.labelled_objective(0.05, 100, 0.05)
    np.testing.assert_allclose(objective(0.34), 0.66 * bounds.clopper_pearson(5, 66, 0.05))
    np.testing.assert_allclose(objective(0.99), 0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.full((600, 3), np.nan)}, "x must be finite"),
        ({"x": np.zeros((600, 2))}, "shape"),
        ({"centres": np.zeros((0, 3))}, "one or more points"),
        ({"y": np.full(600, 3)}, "y must be a class from 0 to 2"),
        ({"labels": np.zeros(5)}, "one class per input"),
        ({"domain": (0, 1)}, "centres must lie in the domain"),
    ],
)
def test_bad_input(change, message):
    layers, *points = problem(0)
    arguments = dict(zip(("centres", "labels", "x", "y"), points, strict=True)) | change
    with pytest.raises(ValueError, match=message):
        regions.select_radius(mlp(layers), **arguments, max_radius=1)
    with pytest.raises(ValueError, match=message):
        regions.smooth_mass(mlp(layers), **arguments, radius=1)


def test_a_bad_objective():
    layers, *points = problem(0)
    for objective, message in [(lambda p: p * np.nan, "NaN"), (lambda p: p[None], "one number")]:
        with pytest.raises(ValueError, match=message):
            regions.select_radius(mlp(layers), *points, objective, max_radius=2)
