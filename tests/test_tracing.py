"""The many ways in which people write a network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from networks import mlp, points_in, random_layers
from pacjax import verify
from pacjax.verify._ops import RULES

LOWER, UPPER = np.array([-0.5, 0.1, -1, 0.2]), np.array([0.4, 0.6, 0.3, 0.9])
W = np.random.default_rng(0).normal(size=(3, 4, 4))
relu = jax.nn.relu


@jax.custom_vjp
def straight_through(x):
    return jnp.maximum(x, 0)


straight_through.defvjp(lambda x: (straight_through(x), None), lambda _, g: (g,))

RELUS = {
    "maximum": lambda x: jnp.maximum(0, x),
    "minimum": lambda x: -jnp.minimum(-x, 0),
    "clip": lambda x: jnp.clip(x, 0, jnp.inf),
    "clamp": lambda x: lax.clamp(0.0, x, np.inf),
    "where": lambda x: jnp.where(x > 0, x, 0),
    "where_flipped": lambda x: jnp.where(x <= 0.0, jnp.zeros_like(x), x),
    "mask": lambda x: (x > 0) * x,
    "leaky": lambda x: jax.nn.leaky_relu(x, 0.0),
    "abs": lambda x: (x + abs(x)) / 2,
    "checkpoint": jax.checkpoint(relu),
    "custom_vjp": straight_through,
    "stop_gradient": lambda x: lax.stop_gradient(relu(x)),
}


@pytest.mark.parametrize("name", RELUS)
@pytest.mark.slow
def test_every_relu_gives_the_same_bounds(name):
    layers = random_layers(0, (4, 12, 3))
    expected = verify.output_bounds(mlp(layers), LOWER, UPPER)
    found = jax.jit(lambda w: verify.output_bounds(mlp(w, RELUS[name]), LOWER, UPPER))(layers)
    np.testing.assert_allclose(found, expected, atol=1e-13)


def scanned(x):
    last, every = lax.scan(lambda h, w: (relu(w @ h + x), h[:2]), x, W, reverse=True)
    return jnp.concatenate([last, every.ravel()])


def rearranged(x):
    h = relu(jnp.einsum("kij,j->ki", W, x))
    top, rest = jnp.split(h, [1])
    rows = jnp.stack([*jnp.unstack(rest), top.squeeze(0)[::-1]]).T
    return jnp.pad(jnp.tile(rows.mean(axis=1), 2), 1, constant_values=-3) - jnp.array(x[0])


MODELS = {
    "residual": lambda x: (h := relu(W[0] @ x)) - relu(h @ W[1] - x) + 1,
    "normalised": lambda x: relu(W[0] @ ((x - 0.5) / -jnp.sqrt(W[1, 0] ** 2))) * -W[2, 0],
    "two_linear_layers": lambda x: relu(W[1] @ (W[0] @ x)),
    "batch_axis": lambda x: relu(x[None] @ W[0]) @ np.arange(-4, 4).reshape(4, 2),
    "indexed": lambda x: relu(W[0] @ x)[jnp.array([3, 0, 0])] - lax.dynamic_slice(x, [1], [3]),
    "clipped": lambda x: jnp.minimum(jnp.maximum(W[0] @ x, 0.5), 0.75) - abs(W[1] @ x),
    "relu6": lambda x: jax.nn.relu6(9 * (W[0] @ x)),
    "broadcast_into_max": lambda x: jnp.maximum(x.sum(), W[0, 0]) - x,
    "where_larger": lambda x: jnp.where(x > (y := x[::-1]), x, y),
    "empty_convolution": lambda x: (
        x + lax.conv(x[None, None], W[:1, :1].repeat(2, 2), (3,), "VALID").sum()
    ),
    "where_minimum": lambda x: jnp.where(x > 0.25, 0.25, x),
    "dead_code": lambda x: (jnp.tan(x), relu(x))[1],
    "identity": lambda x: x,
    "constant": lambda x: jnp.arange(2.0),
    "int8_weights": lambda x: relu(x @ np.int8([[-128], [127], [0], [0]])) / 128,
    "index_out_of_range": lambda x: relu(x[jnp.arange(4) + 1] - x),
    "empty_layer": lambda x: x + relu(x[:0] + x[:0]).sum(),
    "where_jumps": lambda x: jnp.where(x > 0.25, x, x * 0.5) + jnp.where(x > 0, x, 1.0),
    "not_a_clip": lambda x: jnp.where(x > -0.25, -0.25, jnp.maximum(x, 1)),
    "not_a_softmax": lambda x: jnp.exp(x) / jnp.exp(-x).sum(),
    "scanned": scanned,
    "rearranged": rearranged,
}


def assert_encloses(model, rounding):
    points = points_in(LOWER, UPPER)
    outputs = np.asarray(jax.jit(jax.vmap(model))(points))
    graph = verify.trace(model, LOWER)
    np.testing.assert_allclose(jax.jit(jax.vmap(graph))(points), outputs, atol=rounding)

    loose, tight = (verify.output_bounds(graph, LOWER, UPPER, method=m) for m in ("ibp", "crown"))
    chain = [loose.lower, tight.lower, outputs.min(0), outputs.max(0), tight.upper, loose.upper]
    assert (np.diff(chain, axis=0) >= -rounding).all()
    # Limits that close on the output as the box shrinks are not vacuous.
    for end in verify.output_bounds(graph, points[1], points[1] + 1e-3 * rounding):
        np.testing.assert_allclose(end, outputs[1], atol=rounding)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_outputs_stay_inside_the_bounds(name):
    assert_encloses(MODELS[name], rounding=1e-12)


HEADS = {
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
    "batched": lambda z: jax.nn.softmax(z[None], axis=1)[0],
    "by_hand": lambda z: (powers := jnp.exp(z)) / powers.sum(),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_margin_looks_through_a_softmax(name):
    logits = mlp(random_layers(0))

    def model(x):
        return HEADS[name](logits(x))

    expected = verify.margin(logits, LOWER, UPPER, 1)
    np.testing.assert_allclose(verify.margin(model, LOWER, UPPER, 1), expected, atol=1e-13)
    np.testing.assert_allclose(verify.trace(model, LOWER)(UPPER), model(UPPER), atol=1e-15)


def shifted_softmax(shift, log=False):
    def model(x):
        z = x[:3] + np.array([0, 9, 0])
        z = z - shift(x, z)
        return z - jnp.log(jnp.exp(z).sum()) if log else (powers := jnp.exp(z)) / powers.sum()

    return model


@pytest.mark.parametrize(
    "shift",
    [
        lambda x, z: z.max(),
        lambda x, z: lax.stop_gradient(z.max(keepdims=True, initial=-np.inf)),
    ],
)
def test_a_softmax_is_read_without_the_shift_by_its_greatest_logit(shift):
    def read(x):
        names = [node.primitive.name for node in verify.trace(shifted_softmax(shift), x).nodes]
        assert names == ["slice", "add", "reshape", "exponent", "softmax"]

    read(LOWER)
    jax.eval_shape(read, LOWER)


@pytest.mark.parametrize("shift", [lambda x, z: z.mean(), lambda x, z: z[0], lambda x, z: 3.0])
def test_another_shift_costs_a_margin_nothing(shift):
    models = shifted_softmax(shift), shifted_softmax(lambda x, z: z.max())
    found, expected = (verify.margin(model, LOWER, LOWER + 1, 0) for model in models)
    assert found == pytest.approx(float(expected), abs=1e-11)


@pytest.mark.parametrize(
    ("shift", "log"),
    [
        (lambda x, z: jnp.log(x[0]), False),
        (lambda x, z: jnp.log(x[0]), True),
        (lambda x, z: jnp.maximum(z.max(), jnp.sqrt(z[0])), False),
        (lambda x, z: z.max() / 0, False),
        (lambda x, z: z.max(initial=np.inf), False),
        (lambda x, z: np.nan, False),
    ],
)
@pytest.mark.slow
def test_nothing_is_proved_of_a_softmax_whose_shift_may_be_undefined(shift, log):
    model = shifted_softmax(shift, log)
    assert np.isnan(model(jnp.asarray(LOWER))).all()
    assert not verify.margin(model, LOWER, UPPER, 1, method="ibp") > 0
    assert not np.isfinite(verify.output_bounds(model, LOWER, UPPER, method="ibp")).any()


def test_any_other_shift_cancels_where_it_is_defined_and_is_undefined_elsewhere():
    model = shifted_softmax(lambda x, z: jnp.log(x[1]))
    assert verify.margin(model, LOWER, UPPER, 1) == pytest.approx(9 + 0.1 - 0.4, abs=1e-12)
    assert verify.margin(model, LOWER - 0.2, UPPER, 1) == -np.inf


@pytest.mark.parametrize(("name", "classes"), [("softmax", 3), ("log_softmax", 70)])
def test_the_outputs_of_a_softmax_are_bounded(name, classes):
    logits = mlp(random_layers(0, (4, 12, classes)))
    assert_encloses(lambda x: HEADS[name](logits(x)), rounding=1e-12)


def through_a_reference(x):
    state = jax.new_ref(jnp.zeros(4))
    state[...] = x
    return state[...]


def test_a_clip_inside_the_interval():
    limits = verify.output_bounds(
        lambda z: jnp.minimum(jnp.maximum(z, 0.5), 0.75), 0.0, 1.0, round_outward=False
    )
    assert limits == (0.5, 0.75)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jax.jit(lambda x: relu(jnp.tan(x))), "'tan'"),
        (lambda x: jax.nn.softmax(x).astype(jnp.float16), "rounds to float16"),
        (lambda x: jnp.convolve(x, x), "'conv_general_dilated' .two of its operands"),
        (lambda x: x**x, "'pow'"),
        (lambda x: x[(x > 0).sum()], "its divisor, index or padding depends"),
        (lambda x: lax.select_n((x > 0).astype(int), x, -x, x), "'select_n' .its index"),
        (lambda x: (x.astype(jnp.float16) > 0) * 1.0, "rounds to float16"),
        (lambda x: (x > 0).astype(jnp.bfloat16) * x, "rounds to bfloat16"),
        (lambda x: jnp.where(W[0, 0] > 0, x, -np.inf), "'select_n' .it has an infinite weight"),
        (through_a_reference, "'swap' .it has a side effect"),
        (lambda x: lax.pad(x, x[0], [(0, 1, 0)]), "'pad' .*padding depends"),
        (lambda x: x.astype(int) * 1.0, "rounds to int64"),
        (lambda x: x.astype(jnp.bfloat16) * W[0, 0], "rounds to bfloat16"),
    ],
)
def test_what_cannot_be_verified_is_named(model, message):
    with pytest.raises(verify.UnsupportedPrimitiveError, match=message):
        verify.output_bounds(model, LOWER, UPPER)


def test_new_weights_are_seen_and_need_no_new_compilation():
    layers = random_layers(0)
    model = mlp(layers)
    before = verify.trace(model, LOWER)
    layers[:] = random_layers(1)
    after = verify.trace(model, LOWER)

    assert jax.tree.structure(before) == jax.tree.structure(after)
    np.testing.assert_allclose(after(LOWER), model(LOWER))
    assert not np.allclose(before(LOWER), after(LOWER))


def test_widening_keeps_the_weights_that_the_model_used():
    with jax.enable_x64(False):
        graph = verify.trace(lambda x: (x * 0.1).astype(jnp.float32) * np.full(1, 0.3), np.ones(1))
    x = np.array([1 + 2.0**-40])
    assert graph(x) == x * float(np.float32(0.1)) * float(np.float32(0.3))


def test_the_manual_lists_every_rule(request):
    manual = (request.config.rootpath / "docs" / "verifier.md").read_text()
    assert [primitive.name for primitive in RULES if f"`{primitive.name}`" not in manual] == []
