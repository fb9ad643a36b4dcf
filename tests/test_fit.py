"""Fitted boxes, against brute force, finite differences and problems with a known best box."""

import functools
from fractions import Fraction

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import pacjax
from networks import mlp, points_in, random_layers
from pacjax import published, regions, verify
from pacjax.regions._loss import _in_chunks
from pacjax.regions._weights import Weights

# Most tests share one model and these sizes, and so one compiled program.
quick_fit = functools.partial(regions.fit, n_boxes=4, steps=150, method="ibp")


def linear(weights, x):
    return weights @ x


BY_SIGN = Partial(linear, np.outer([-1.0, 1.0], np.eye(12)[0]))


def cloud(seed=0, n=300):
    x = np.random.default_rng(seed).uniform(-1, 1, (n, 12))
    return x, (x[:, 0] > 0).astype(int)


def inside(boxes, x):
    """Whether each point is in each box."""
    within = (boxes.lower[None] <= x[:, None]) & (x[:, None] <= boxes.upper[None])
    return within.all(axis=tuple(range(2, within.ndim)))


def check_counts(fitted, x, y):
    held, own = inside(fitted.boxes, x), y[:, None] == fitted.boxes.labels
    assert not (held & ~own).any()
    assert fitted.mass == held.any(axis=1).mean() == fitted.history[-1]
    assert (held & (held.sum(axis=1, keepdims=True) == 1)).any(axis=0).all()


def check_verified(model, boxes, method):
    graph = verify.trace(model, boxes.lower[0]).astype(np.dtype(np.float64))
    with jax.enable_x64(True):
        margin = functools.partial(verify.margin, graph, method=method, round_outward=True)
        corners = np.float64(boxes.lower), np.float64(boxes.upper)
        assert (jax.vmap(margin)(*corners, boxes.labels) > 0).all()
    for lower, upper, label in zip(*boxes, strict=True):
        scores = jax.vmap(model)(points_in(lower, upper, 200).astype(lower.dtype))
        assert (scores.argmax(axis=1) == label).all()


def test_two_half_spaces_are_found_in_twelve_dimensions():
    x, y = cloud()
    calls = []
    fitted = quick_fit(BY_SIGN, x, y, progress=lambda *call: calls.append(call))

    check_counts(fitted, x, y)
    assert fitted.boxes.contains(*cloud(seed=1)).mean() > 0.97
    lower, upper, labels = fitted.boxes
    assert (np.where(labels == 1, lower[:, 0], -upper[:, 0]) > 0).all()
    assert fitted.model is BY_SIGN
    assert fitted.value is None
    assert fitted.history_steps.tolist() == list(range(0, 151, 25))
    assert fitted.history.shape == (7,)
    assert fitted.history[0] < 0.3
    assert ("Fitting boxes", 150, 150) in calls


def test_the_seed_decides_the_boxes():
    a, b, c = (quick_fit(BY_SIGN, *cloud(), steps=30, seed=seed).boxes for seed in (1, 1, 2))
    assert np.array_equal(a.lower, b.lower)
    assert not np.array_equal(a.lower, c.lower)


def test_the_units_of_features_do_not_matter():
    (x, y), (fresh, labels) = cloud(), cloud(seed=1)
    units, offsets = np.geomspace(1e-6, 1e6, 12), np.arange(12) * 100
    x[:, 5] = fresh[:, 5] = 0.3
    model = Partial(linear, BY_SIGN.args[0] / units)
    fitted = quick_fit(model, (x + offsets) * units, y)
    assert fitted.boxes.contains((fresh + offsets) * units, labels).mean() > 0.97


def test_boxes_avoid_points_of_another_label():
    x, y = cloud()
    x[:3], y[:3] = x[3:6], 1 - y[3:6]  # the same points, with both labels
    y[6:12] = 1 - y[6:12]
    fitted = quick_fit(BY_SIGN, x, y)
    check_counts(fitted, x, y)
    assert not inside(fitted.boxes, x[:12]).any()
    assert fitted.mass > 0.5


@pytest.mark.parametrize("radius", [0.7, np.linspace(0.1, 1.9, 12), 0.0])
def test_boxes_stay_within_the_radius_of_a_point_and_in_the_domain(radius):
    x, y = cloud()
    fitted = quick_fit(BY_SIGN, x, y, max_radius=radius, domain=(-0.95, np.full(12, 1.1)))
    check_counts(fitted, x, y)
    lower, upper, _ = fitted.boxes
    assert len(lower) == 4
    assert lower.min() >= -0.95
    assert upper.max() <= 1.1
    exact = np.vectorize(Fraction, otypes=[object])
    for low, high, held in zip(lower, upper, inside(fitted.boxes, x).T, strict=True):
        far = np.maximum(exact(high) - exact(x[held]), exact(x[held]) - exact(low))
        assert (far <= exact(radius)).all(axis=1).any()


def test_no_box_verifies_for_a_model_that_is_always_wrong():
    x, y = cloud()
    fitted = quick_fit(BY_SIGN, x, 1 - y, steps=50)
    assert fitted.boxes.lower.shape == (0, 12)
    assert not fitted.history.any()
    assert not fitted.boxes.contains(x, y).any()


def test_a_flat_objective_still_gains_mass():
    fitted = quick_fit(BY_SIGN, *cloud(), lambda mass: jnp.maximum(0.01 - mass, 0) + 2)
    assert fitted.value == 2
    assert fitted.mass > 0.97


def test_an_objective_that_rises_with_the_mass_is_obeyed():
    fitted = quick_fit(BY_SIGN, *cloud(), lambda mass: mass)
    assert fitted.value == fitted.mass < 0.1


def test_finishing_scales_a_box_to_the_boundary():
    x, y = cloud()
    sizes, anchors = regions.init_boxes(BY_SIGN, x, y, n_boxes=4)
    for shift in (-9.0, 9.0):
        moved = sizes._replace(scale=sizes.scale + shift)
        lower, upper, labels = regions.finish_boxes(moved, anchors, BY_SIGN, x, y, method="ibp")
        gaps = np.where(labels == 1, lower[:, 0], -upper[:, 0])
        assert set(labels) == {0, 1}
        assert ((gaps > 0) & (gaps < 0.003)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_boxes": 0}, "n_boxes must be an integer"),
        ({"steps": 2.5}, "steps must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"method": "exact"}, "method must be"),
        ({"max_radius": -1}, "max_radius must be at least 0"),
        ({"max_radius": np.ones(5)}, "max_radius must be one number or of shape"),
        ({"domain": (1, 0)}, "domain must be"),
        ({"x": np.full((300, 12), np.nan)}, "x must be finite"),
        ({"y": np.full(300, 2)}, "y must be a class"),
        ({"y": np.zeros(7)}, "y must have shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quick_fit(BY_SIGN, **dict(zip("xy", cloud(), strict=True)) | options)


def test_training_needs_weights_that_it_can_reach():
    with pytest.raises(TypeError, match=r"jax\.tree_util\.Partial"):
        quick_fit(lambda x: x[:2], *cloud(), train=True)
    with pytest.raises(ValueError, match="no leaf of the model"):
        quick_fit(Partial(lambda mean, x: (x - mean)[:2], np.ones(12)), *cloud(), train=True)


def normalised(params, x):
    mean, spread, first, bias, floor, last = params
    return jax.nn.softmax(last @ jnp.maximum(first @ ((x + mean) / spread) + bias, floor))


def normalised_model():
    rng = np.random.default_rng(0)
    shapes = (12, 12, (5, 12), 5, 5, (2, 5))
    return Partial(normalised, [rng.uniform(0.5, 1, shape) for shape in shapes])


@pytest.mark.parametrize("traced", [False, True])
def test_only_weights_and_biases_are_trainable(traced):
    model = normalised_model()
    _, _, first, bias, _, last = model.args[0]
    weights = Weights(verify.trace(model, np.zeros(12)) if traced else model, np.zeros(12))
    for found, expected in zip(weights.start, (first, bias, last), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_chunks_change_neither_values_nor_gradients():
    rows = np.linspace(0, 1, 7)
    value, slopes = jax.jit(jax.value_and_grad(lambda r: _in_chunks(jnp.sin, r, 3) @ rows))(rows)
    np.testing.assert_allclose(value, np.sin(rows) @ rows)
    np.testing.assert_allclose(slopes, np.cos(rows) * rows)


@pytest.mark.slow
def test_the_loss_has_the_gradient_of_the_mass_at_the_verified_size():
    x, y = cloud(n=60)
    y[0] = 1 - y[0]
    weights = BY_SIGN.args[0] + np.random.default_rng(0).normal(0, 0.01, (2, 12))
    sizes, anchors = regions.init_boxes(Partial(linear, weights), x, y, n_boxes=4)
    shape = np.random.default_rng(1).normal(0, 0.3, sizes.shape.shape)

    def by_hand(shape, weights):
        """The soft mass and the scales. A linear model's largest box has a closed form."""
        below, above = np.moveaxis(np.exp(shape) * anchors.units, 1, 0)
        rows = weights[anchors.labels] - weights[1 - anchors.labels]
        verified = (rows * anchors.points).sum(1) / np.maximum(rows * below, -rows * above).sum(1)
        offsets, own = x[:, None] - anchors.points, y[:, None] == anchors.labels
        ratios = np.maximum(-offsets / below, offsets / above)
        scales = np.minimum(verified, np.where(own, np.inf, ratios.max(2)).min(0))
        ratios /= scales[:, None]
        best = np.where(own & offsets.any(2), ratios.max(2), np.inf).argmin(1)
        return (1 / (1 + (ratios[np.arange(60), best] ** 4).sum(1))).mean(), np.log(scales)

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def loss(sizes, weights):
        model = Partial(linear, weights)
        return regions.box_loss(sizes, anchors, model, x, y, jnp.negative, method="ibp")

    mass, scales = by_hand(shape, weights)
    value, (by_sizes, by_weights) = loss(regions.Sizes(shape, scales), weights)
    assert value == pytest.approx(-mass)
    rng = np.random.default_rng(2)
    for on_shape, on_weights in ((1e-6, 0), (0, 1e-7)):
        a, b = rng.normal(0, on_shape, shape.shape), rng.normal(0, on_weights, weights.shape)
        fall = by_hand(shape - a, weights - b)[0] - by_hand(shape + a, weights + b)[0]
        found = (by_sizes.shape * a).sum() + (by_weights * b).sum()
        assert found == pytest.approx(fall / 2, rel=1e-4)
    _, (by_sizes, _) = loss(regions.Sizes(shape, scales - 0.2), weights)
    np.testing.assert_allclose(by_sizes.scale, -0.2 / 4)


def test_membership_agrees_with_brute_force_over_many_passes():
    rng = np.random.default_rng(0)
    x, y = rng.integers(12, size=(3000, 4)) / 10, rng.integers(3, size=3000)
    corners = np.sort(rng.integers(12, size=(2, 1000, 4)), axis=0) / 10
    boxes = regions.Boxes(*corners, rng.integers(3, size=1000))
    expected = (inside(boxes, x) & (y[:, None] == boxes.labels)).any(axis=1)
    assert np.array_equal(boxes.contains(x, y), expected)
    assert 0.1 < expected.mean() < 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "n"), [((), 1), ((2, 3), 3)])
def test_few_points_of_any_shape(shape, n):
    def model(x):
        return jnp.stack([-x.sum(), x.sum()])

    x = np.random.default_rng(0).normal(size=(n, *shape))
    y = (x.reshape(n, -1).sum(axis=1) > 0).astype(int)
    fitted = quick_fit(model, x, y, steps=30)
    check_counts(fitted, x, y)
    assert fitted.mass == 1
    assert fitted.boxes.lower.shape[1:] == shape


@pytest.mark.slow
def test_crown_in_float32_with_minibatches_and_a_published_bound():
    layers = random_layers(0, (4, 8, 8, 3), np.float32)
    x = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
    with jax.enable_x64(False):
        model = mlp(layers)
        y = np.array(jax.vmap(model)(x).argmax(axis=1))
        y[:5] = (y[:5] + 1) % 3
        bound = functools.partial(published.closed_form_gap, 1000, delta=0.05)
        fitted = regions.fit(model, x, y, bound, n_boxes=8, steps=100, max_radius=2.1)
        check_verified(model, fitted.boxes, "crown")
    check_counts(fitted, x, y)
    assert fitted.boxes.lower.dtype == np.float32
    assert fitted.mass > 2 * fitted.history[0]
    assert fitted.value == pytest.approx(float(bound(fitted.mass)))


@pytest.mark.slow
def test_training_an_equinox_model_with_a_softmax():
    x, y = cloud()
    hidden = eqx.nn.MLP(12, 2, 8, 1, key=jax.random.key(0))
    model = eqx.nn.Sequential([hidden, eqx.nn.Lambda(jax.nn.softmax)])
    fitted = quick_fit(model, x, y, n_boxes=8, steps=300, train=True)
    assert isinstance(fitted.model, eqx.nn.Sequential)
    check_counts(fitted, x, y)
    check_verified(fitted.model, fitted.boxes, "ibp")
    assert fitted.boxes.contains(*cloud(seed=1)).mean() > 0.8


@pytest.mark.slow
def test_training_an_onnx_model_keeps_its_normaliser(tmp_path):
    from onnx import TensorProto, helper, numpy_helper, save

    rng = np.random.default_rng(0)
    tensors = {"mean": np.full(12, 0.1), "w": rng.normal(size=(12, 2)), "b": np.zeros(2)}
    graph = helper.make_graph(
        [
            helper.make_node("Sub", ["x", "mean"], ["centred"]),
            helper.make_node("Gemm", ["centred", "w", "b"], ["y"]),
        ],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 12])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in tensors.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    model = pacjax.load_onnx(tmp_path / "m.onnx")
    fitted = quick_fit(model, *cloud(), steps=500, train=True)

    assert type(fitted.model) is type(model)
    pairs = list(zip(model.weights, fitted.model.weights, strict=True))
    assert [np.array_equal(*pair) for pair in pairs] == [True, False, False]
    assert all(new.dtype == np.float32 for _, new in pairs)
    check_verified(fitted.model, fitted.boxes, "ibp")
    assert fitted.mass > 0.5


@pytest.mark.slow
def test_a_loop_of_ones_own():
    x, y = cloud()
    sizes, anchors = regions.init_boxes(BY_SIGN, x, y, n_boxes=2)
    optimiser = optax.adam(0.05)

    @jax.jit
    def step(sizes, state):
        slopes = jax.grad(regions.box_loss)(sizes, anchors, BY_SIGN, x, y, method="ibp")
        updates, state = optimiser.update(slopes, state)
        return optax.apply_updates(sizes, updates), state

    state = optimiser.init(sizes)
    for _ in range(300):
        sizes, state = step(sizes, state)
    boxes = regions.finish_boxes(sizes, anchors, BY_SIGN, x, y, method="ibp")
    assert boxes.contains(*cloud(seed=1)).mean() > 0.9
