"""Bounds hold for a network as onnxruntime and XLA run it, and in the worst order of summation."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import onnxruntime
import pytest
from jax import lax
from scipy import special

import pacjax
from networks import mlp, points_in, random_layers
from onnx_graphs import graph, node, save, single
from pacjax import noise, properties, verify
from pacjax.verify._ops import RULES
from pacjax.verify._ops.convex import power_p, reciprocal_p, softplus_p
from pacjax.verify._ops.curves import elu_p, hard_swish_p, mish_p
from pacjax.verify._ops.rule import Format
from random_graphs import COMPOSITE, NONLINEAR, SHAPE, random_network


def in_onnxruntime(model):
    """With all its optimisations, as it is deployed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {"x": x})[0]


def mish(x):
    return x * np.tanh(np.logaddexp(x, 0))


ROOT = {"exponent": 0.5, "least": 0}
# The rule, its parameters, the function in float64, in JAX, and as an operator with its constants.
FUNCTIONS = {
    "tanh": (lax.tanh_p, {}, np.tanh, jnp.tanh, ["Tanh"]),
    "sigmoid": (lax.logistic_p, {}, special.expit, jax.nn.sigmoid, ["Sigmoid"]),
    "erf": (lax.erf_p, {}, special.erf, lax.erf, ["Erf"]),
    "erfc": (lax.erf_p, {}, special.erfc, lax.erfc, None),
    "exp": (lax.exp_p, {}, np.exp, jnp.exp, ["Exp"]),
    "expm1": (lax.expm1_p, {}, np.expm1, jnp.expm1, None),
    "log": (lax.log_p, {}, np.log, jnp.log, ["Log"]),
    "log1p": (lax.log1p_p, {}, np.log1p, jnp.log1p, None),  # noqa: TID251
    "sin": (lax.sin_p, {}, np.sin, jnp.sin, ["Sin"]),
    "cos": (lax.cos_p, {}, np.cos, jnp.cos, ["Cos"]),
    "atan": (lax.atan_p, {}, np.arctan, jnp.arctan, ["Atan"]),
    "sqrt": (power_p, ROOT, np.sqrt, jnp.sqrt, ["Sqrt"]),
    "rsqrt": (power_p, ROOT, lambda x: x**-0.5, lax.rsqrt, None),
    "power": (power_p, ROOT, lambda x: x**2.25, lambda x: x**2.25, ["Pow", 2.25]),
    "cube": (power_p, ROOT, lambda x: x**3, lambda x: x**3, ["Pow", 3.0]),
    "square": (lax.square_p, {}, np.square, jnp.square, ["Pow", 2.0]),
    "reciprocal": (reciprocal_p, {}, np.reciprocal, jnp.reciprocal, ["Reciprocal"]),
    "softplus": (softplus_p, {}, lambda x: np.logaddexp(x, 0), jax.nn.softplus, ["Softplus"]),
    "elu": (elu_p, {"alpha": 1}, lambda x: np.where(x > 0, x, np.expm1(x)), jax.nn.elu, ["Elu"]),
    "mish": (mish_p, {}, mish, jax.nn.mish, ["Mish"]),
    "hard_swish": (
        hard_swish_p,
        {},
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        jax.nn.hard_swish,
        ["HardSwish"],
    ),
}


@pytest.mark.optimised
@pytest.mark.parametrize("name", FUNCTIONS)
def test_runtimes_are_within_half_of_each_limit(name):
    """At every 4,099th float32, and densely where activations bend."""
    primitive, params, exact, in_jax, operator = FUNCTIONS[name]
    x = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    x = np.r_[x[abs(x) > 2e-38], np.linspace(-20, 20, 400_001, dtype=np.float32)]
    with np.errstate(all="ignore"):
        y = exact(x.astype(float))
    x, y = (values[(abs(y) < 1e38) & (abs(x) < 1e38)] for values in (x, y))
    run, points = Format.of("float32"), [verify.Interval(v, v) for v in (y, x.astype(float))]
    limit = np.asarray(jax.jit(lambda *at: RULES[primitive].run_error(run, *at, **params))(*points))
    found = [jax.jit(in_jax)(x)]
    found += [in_onnxruntime(single(operator[0], ["n"], *operator[1:]))(x)] if operator else []
    for outputs in found:
        assert (abs(np.asarray(outputs) - y) <= limit / 2 + 2**20 * run.tiny).all()


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "exp", "log", "log1p", "sin", "power"])
def test_xla_is_within_half_of_each_limit_in_float64(name):
    primitive, params, _, in_jax, _ = FUNCTIONS[name]
    exact = getattr(mpmath, name) if name != "power" else lambda x: mpmath.mpf(x) ** 2.25
    x = np.r_[np.linspace(-0.99, 20, 700), np.geomspace(1e-30, 700, 300)]
    x = x[x > 0] if name in ("log", "power") else x
    y = np.asarray(jax.jit(in_jax)(x))
    points = [verify.Interval(v, v) for v in (y, x)]
    limit = RULES[primitive].run_error(Format.of("float64"), *points, **params)
    with mpmath.workdps(40):
        errors = [float(abs(exact(at) - found)) for at, found in zip(x.tolist(), y.tolist())]  # noqa: B905
    assert (np.array(errors) <= np.asarray(limit) / 2).all()


def assert_holds_runs(limits, outputs):
    """Limits that are NaN or infinite claim nothing. Any others rule out NaN too."""
    for end, sign in zip(np.asarray(limits), (1, -1), strict=True):
        assert (sign * (outputs - end[None]) >= 0)[:, np.isfinite(end)].all()


def scaled_network(seed):
    """A file with weights of every scale, and each group of steps that onnxruntime fuses."""
    rng, nodes, constants = np.random.default_rng(seed), [], {}

    def weights(*shape, positive=False):
        values = rng.normal(size=shape) * 10 ** rng.uniform(-2, 2) + (rng.random() < 0.3) * 50
        constants[name := f"c{len(constants)}"] = np.float32(abs(values) if positive else values)
        return name

    def step(operator, *more, **attributes):
        names = ",".join([f"v{len(nodes)}" if nodes else "x", *more])
        nodes.append(node(operator, names, f"v{len(nodes) + 1}", **attributes))
        return f"v{len(nodes)}"

    step("Conv", weights(16, 2, 3, 3), weights(16), pads=[1] * 4)
    step("BatchNormalization", *(weights(16, positive=i == 3) for i in range(4)))
    shortcut = step("Relu")
    step("Conv", weights(16, 16, 1, 1), weights(16))
    step("Add", shortcut)
    step(["Tanh", "Sigmoid", "LeakyRelu", "HardSwish", "Elu", "Softplus"][seed % 6])
    step(["AveragePool", "MaxPool"][seed % 2], kernel_shape=[2, 2], strides=[2, 2])
    if seed % 3 == 1:
        step("InstanceNormalization", weights(16), weights(16))
    step("Flatten")
    step("Gemm", weights(64, 8), weights(8))
    if seed % 3 == 0:
        step("LayerNormalization", weights(8), weights(8))
    step(["Gelu", "Softmax", "Relu", "LogSoftmax", "Mish", "Identity"][seed % 6])
    step("MatMul", weights(8, 3))
    step("Add", weights(3))
    last = step(["Identity", "Softmax", "LogSoftmax"][seed // 2 % 3])
    return graph(nodes, [1, *SHAPE], constants, opset=20, outputs=last)


@pytest.mark.parametrize("kind", range(6))
@pytest.mark.slow
def test_badly_scaled_files_run_within_their_bounds(kind, tmp_path):
    escapes = finite = 0
    for seed in range(kind, 60, 6):
        model, rng = (
            pacjax.load_onnx(save(file := scaled_network(seed), tmp_path)),
            np.random.default_rng(seed),
        )
        runs = in_onnxruntime(file), functools.partial(model.__call__)
        lower = np.float32(rng.normal(size=(1, *SHAPE)) * 10 ** rng.uniform(-2, 2)).astype(float)
        upper = np.float32(lower + 10.0 ** rng.integers(-9, -2)).astype(float)
        points = points_in(lower, upper, 20).astype(np.float32)
        outputs = np.array([np.ravel(run(x)) for run in runs for x in points], float)
        assert_holds_runs(limits := verify.output_bounds(model, lower, upper), outputs)
        finite += np.isfinite(limits).all()
        real = verify.output_bounds(verify.trace(model, lower, arithmetic="real"), lower, upper)
        escapes += ((outputs < real.lower[None]) | (outputs > real.upper[None])).any()
    assert finite >= 4
    assert escapes > 0  # so real arithmetic would not do


@pytest.mark.slow
@pytest.mark.parametrize("layers", [NONLINEAR, COMPOSITE], ids=["simple", "composite"])
@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_run_within_their_bounds_in_float32(seed, layers):
    """The verifier computes in float32 too. Inputs are far from 0, so that sums cancel."""
    rng = np.random.default_rng(seed)
    with jax.enable_x64(False):
        model = random_network(seed, nonlinear=layers)
        traced, run = verify.trace(model, np.zeros(SHAPE, "f")), jax.jit(jax.vmap(model))
        for offset, width in [(0, 0.1), (0, 1e-7), (3, 0), (30, 1e-5), (1e4, 1e-2), (1e-20, 0)]:
            lower = np.float32(offset + rng.normal(size=SHAPE) * min(offset or 1, 1))
            box = lower, lower + np.float32(width)
            limits = verify.output_bounds(traced, *box)
            assert_holds_runs(limits, np.asarray(run(points_in(*box, 200).astype("f"))))
            assert offset or np.isfinite(limits).all()


def test_the_worst_order_of_summation_is_covered_and_not_much_more():
    """After the first term, each is just too small to count."""
    weights, x = np.float32([1] + [0.999 * 2.0**-24] * 999), np.ones(1000)
    lower, _ = verify.output_bounds(lambda x: weights @ x, x, x)
    assert functools.reduce(np.add, weights) == 1
    assert 1 - 1e-6 < lower <= 1


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda x: x * 1e30 * 1e-30, [1e10, 1]),
        (lambda x: jnp.exp(x) / jnp.exp(x).sum(), [100, 99]),
        (lambda x: 2 * (jnp.exp(x) / jnp.exp(x).sum()), [-200, -201]),
        (lambda x: jnp.log(jnp.exp(x).sum()), [100, 99]),
        (lambda x: jnp.log(1 + jnp.exp(x)), [100, 99]),
        (lambda x: jnp.linalg.norm(x), [1e20, 1]),
        (lambda x: x / jnp.linalg.norm(x), [1e-25, 1e-25]),
        (lambda x: lax.rsqrt((x * x).mean() - x.mean() ** 2 + 1e-5), [4097.001, 4097.002]),
    ],
)
def test_what_may_overflow_or_cancel_proves_nothing(model, x):
    x = np.float32(x).astype(float)
    own, real = (verify.trace(model, x, arithmetic=a) for a in ("float32", "real"))
    assert not np.isfinite(verify.output_bounds(own, x, x, method="ibp")).any()
    assert np.isfinite(verify.output_bounds(real, x, x, method="ibp")).all()


def test_an_overflow_spoils_a_margin_though_it_has_no_weight():
    def model(x):
        return jnp.stack([x[0], 0 * jax.nn.relu(x[1] * 1e30)]).astype("f")

    assert verify.margin(model, np.ones(2), np.ones(2), 0) > 0
    assert np.isnan(verify.margin(model, np.ones(2), np.full(2, 1e10), 0))


def test_a_model_s_own_arithmetic_is_its_narrowest(tmp_path):
    sigmoid = pacjax.load_onnx(save(single("Sigmoid", [2]), tmp_path))
    models = {
        jnp.tanh: "float64",
        mlp(random_layers(0, (2, 2), np.float32)): "float32",
        lambda x: x.astype(jnp.float32) * 2: "float32",
        lambda x: 2 * sigmoid(x): "float32",
    }
    for model, expected in models.items():
        assert verify.trace(model, np.zeros(2)).arithmetic == expected
    assert verify.trace(jnp.tanh, np.zeros(2, "f")).arithmetic == "float32"
    with pytest.raises(ValueError, match="arithmetic must be one of"):
        verify.trace(jnp.tanh, np.zeros(2), arithmetic="half")


@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_not_taken_for_float32(half):
    weights = jnp.ones((2, 2), half)
    with pytest.raises(verify.UnsupportedPrimitiveError, match="float16 as it runs"):
        verify.margin(lambda x: weights @ x, jnp.zeros(2, half), jnp.ones(2, half), 0)
    assert verify.trace(lambda x: weights @ x, np.zeros(2), arithmetic="real").nodes


def test_a_product_that_asks_for_half_precision_is_refused():
    with pytest.raises(verify.UnsupportedPrimitiveError, match="float16 as it runs"):
        verify.trace(
            lambda x: jnp.dot(x, np.ones(2, "f"), precision="F16_F16_F16"), np.ones(2, "f")
        )


@pytest.mark.slow
def test_a_softmax_that_is_shifted_by_another_row_s_peak_may_underflow():
    def model(x):
        terms = jnp.exp(x - x.max())
        return terms / terms.sum(axis=1, keepdims=True)

    x = np.float32([[0, 1], [87.5, 88]])
    assert_holds_runs(verify.output_bounds(model, x, x), np.asarray(jax.jit(model)(x))[None])


def test_a_large_power_is_squared_again_and_again():
    x = np.float32(1 + np.arange(200) / 4001)
    model = lambda x: abs(jnp.minimum(2 + 0 * x, x.astype("f"))) ** 128  # noqa: E731
    limits = verify.output_bounds(model, x.astype(float), x.astype(float))
    assert_holds_runs(limits, np.asarray(jax.jit(model)(x))[None])


def own_constants():
    rng = np.random.default_rng(0)
    a, b = np.float32(rng.normal(size=(2, 2, 512)) + 30)
    gate, low_rank = {"g": np.float32([-12, 9])}, {"a": a, "b": (b - 30).T.copy()}
    logistic = {"coefficients": [-1.0, 0, 1, 0], "intercepts": [0.0, 0], "classlabels_ints": [0, 1]}
    linear = node(
        "LinearClassifier",
        "x",
        "label,y",
        domain="ai.onnx.ml",
        post_transform="LOGISTIC",
        **logistic,
    )
    narrowed = [node("Cast", "x", "z", to=1), node("Cast", "z", to=11)]
    return {
        "gate": (graph([node("Sigmoid", "g", "s"), node("Mul", "x,s")], [1, 2], gate), [1, 1]),
        "low rank": (
            graph([node("MatMul", "a,b", "w"), node("MatMul", "x,w")], [1, 2], low_rank),
            [1, 0],
        ),
        "logistic": (graph([linear], [1, 2]), [12, 0]),
        "cast": (graph(narrowed, [1, 2], dtype=11), [0.1, 0.7]),
    }


@pytest.mark.parametrize("name", own_constants())
def test_steps_that_loading_or_tracing_works_out_are_rounded_too(name, tmp_path):
    file, x = own_constants()[name]
    model, x = pacjax.load_onnx(save(file, tmp_path)), np.array([x], float)
    outputs = in_onnxruntime(file)(x if name == "cast" else np.float32(x))
    assert_holds_runs(limits := verify.output_bounds(model, x, x), outputs)
    assert (limits.upper - limits.lower < 2e-2 * (1e-3 + abs(outputs).max())).all()


def test_a_limit_that_float32_cannot_hold_is_rounded():
    clipped = verify.trace(lambda x: jnp.clip(x, -0.1, 0.1), 0.0, arithmetic="float32")
    assert float(np.float32(0.1)) <= verify.output_bounds(clipped, 1.0, 2.0).upper < 0.1001
    with pytest.raises(ValueError, match="trace it again"):
        verify.trace(verify.trace(jnp.tanh, 0.0), 0.0, arithmetic="float32")


@pytest.mark.slow
def test_a_neuron_that_is_always_0_leaves_the_gradients_finite():
    layers = random_layers(0, dtype=np.float32)
    layers[0][0][0] = layers[0][1][0] = 0
    with jax.enable_x64(False):
        slopes = jax.grad(lambda w: verify.margin(mlp(w), np.zeros(4), np.ones(4), 0))(layers)
    assert all(np.isfinite(part).all() for part in jax.tree.leaves(slopes))


def shifted(offset):
    """Class 0 wins where x > 0.004, in real arithmetic."""
    level = np.float32([0.004])
    return lambda x: jnp.concatenate([jax.nn.relu(x + offset) - offset, level])


def test_array_functions_are_safe_in_float32_and_keep_their_gradients():
    with jax.enable_x64(False):
        x = jnp.float32([0.504])

        def radius(x, offset, **options):
            return verify.radius(shifted(offset), x, 0, max_radius=1, **options)

        assert radius(x, 1e5) <= 0.5 < radius(x, 1e5, round_outward=False)
        found, slope = jax.value_and_grad(radius)(x, 1.0)
        assert 0.4999 < found <= 0.5
        assert slope == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_noise_that_rounding_would_swamp_is_not_certified():
    x, model = np.float32([0.04]), shifted(1e6)
    assert noise.failure_bound(model, x, 0, 0.005) == 1
    assert noise.failure_bound(model, x, 0, 0.005, round_outward=False) < 1e-9
    found = [
        pacjax.certify_tolerance(model, [x], arithmetic=a, max_scale=1) for a in ("own", "real")
    ]
    assert [(c.arithmetic, c.scales[0] > 0) for c in found] == [("float32", False), ("real", True)]
    assert "TF32" in " ".join(found[0].assumptions)
    assert all(pacjax.check(c, model, test=[x]).complete for c in found)
    forged = pacjax.certificates.ToleranceCertificate(**vars(found[1]) | {"arithmetic": "float32"})
    assert not pacjax.check(forged, model, test=[x])


def verdicts(model, condition, lower, upper):
    unsafe = properties.unsafe(condition, lower=lower, upper=upper)
    return [pacjax.prove(model, unsafe, seconds=100, arithmetic=a) for a in ("own", "real")]


def test_a_sigmoid_that_reaches_1_when_it_is_run_is_a_counterexample(tmp_path):
    model = pacjax.load_onnx(save(single("Sigmoid", [1]), tmp_path))
    own, real = verdicts(model, properties.outputs(1)[0] >= 1, [0], [20])
    assert (own.verdict, own.arithmetic, real.verdict) == ("sat", "float32", "unsat")
    assert model(np.float32(own.counterexample.x)) >= 1


@pytest.mark.slow
def test_a_verdict_says_when_only_real_arithmetic_can_be_proved():
    large = np.float32([5e37])
    model = lambda x: jax.nn.relu(x * large) / large  # noqa: E731
    own, real = verdicts(model, properties.outputs(1)[0] >= 100, [0], [10])
    assert (own.verdict, real.verdict) == ("unknown", "unsat")
    assert "It holds in real arithmetic, but rounding in float32" in own.reason


@pytest.mark.slow
def test_a_tie_is_a_proof_only_if_rounding_keeps_it():
    y, weights = properties.outputs(1)[0], np.float32([0.3, 0.7])
    own, _ = verdicts(lambda x: weights @ jax.nn.relu(x) + 0.25, y < 0.25, [-1, -1], [1, 1])
    assert own.verdict == "unsat"
    own, real = verdicts(lambda x: (x * weights + 1 - 1 - x * weights)[:1], y < 0, [0, 0], [1, 1])
    assert (own.verdict != "unsat", real.verdict) == (True, "unsat")


@pytest.mark.slow
def test_probabilities_that_underflow_are_tied():
    y, logits = properties.outputs(3), np.float32([300, 1, 0])
    own, real = verdicts(lambda x: jax.nn.softmax(logits + 0 * x), y[1] <= y[2], [0] * 3, [1] * 3)
    assert (own.verdict != "unsat", real.verdict) == (True, "unsat")


@pytest.mark.slow
def test_a_deep_network_s_close_calls_are_decided_where_intervals_fail():
    model = mlp(random_layers(0, (8, *[64] * 9, 3), np.float32))
    x = np.random.default_rng(0).normal(size=(64, 8)).astype("f")
    y = np.asarray(jax.vmap(model)(x)).argmax(axis=1)
    by_intervals = jax.vmap(lambda x, y: verify.margin(model, x, x, y, method="ibp"))(
        x.astype(float), y
    )
    assert (by_intervals <= 0).sum() > 8
    assert pacjax.certify(model, (x, y)).errors <= 1
