"""A certificate tells its model from any other, whatever the verifier makes of either."""

import copy
import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from sklearn.linear_model import LogisticRegression

import pacjax
from onnx_graphs import normal, save, single
from pacjax._jaxprs import digest, jaxpr_of
from pacjax.verify._trace import rewrites

X = np.random.default_rng(0).normal(size=(50, 2))
TEST = X, X[:, 0] > 0
W = np.array([[-1.0, 0], [1, 0]])
OTHER = W + np.array([[0, 1e-12], [0, 0]])


def hashed(model):
    return digest(jaxpr_of(model, X[0])).sha256


def compiled(weights):
    return jax.jit(lambda x: jnp.arcsinh(jnp.asarray(weights) @ x))


def written(place):
    def model(x):
        scores = jax.new_ref(jnp.zeros(2))
        scores[place] = x[0]
        return scores[...]

    return model


# A way to make models, and two arguments that give different ones.
PAIRS = {
    "weights in jit": (compiled, W, OTHER),
    "weights in a loop": (
        lambda w: lambda x: lax.fori_loop(0, 2, lambda _, h: compiled(w)(h), x),
        W,
        OTHER,
    ),
    "weights in a branch": (
        lambda w: lambda x: lax.cond(x[0] > 0, compiled(w), jnp.sin, x),
        W,
        OTHER,
    ),
    "booleans": (lambda m: lambda x: jnp.where(np.array(m), x, -x), [True, False], [False, True]),
    "complex numbers": (lambda c: lambda x: (x * np.full(2, c)).imag, 1 + 1j, 1 - 1j),
    "bfloat16": (lambda c: lambda x: x * jnp.asarray(np.full(2, c, jnp.bfloat16)), 1, 2),
    "large integers": (lambda n: lambda x: x * (jnp.asarray([n, 0]) % 2), 2**60, 2**60 + 1),
    "a key": (lambda k: lambda x: x + jax.random.normal(k, (2,)), *map(jax.random.key, (0, 1))),
    "a literal": (lambda c: lambda x: x * c, 0.1, np.nextafter(0.1, 1)),
    "a signed zero": (lambda c: lambda x: jnp.copysign(x, c), 0.0, -0.0),
    "a parameter": (lambda c: lambda x: jnp.take(x, jnp.arange(1, 3), fill_value=c), 0.5, 0.25),
    "an operation": (lambda f: f, jnp.sin, jnp.cos),
    "the operands' order": (lambda i: lambda x: x - x[::i] ** 2, 1, -1),
    "a write": (written, 0, 1),
}


@pytest.mark.parametrize(("make", "one", "other"), PAIRS.values(), ids=PAIRS)
def test_models_that_differ_have_other_hashes(make, one, other):
    assert hashed(make(one)) == hashed(make(one)) != hashed(make(other))


def network(x):
    return jax.nn.softmax(W @ jax.nn.relu(lax.scan(lambda h, w: (h * w + 1, None), x, W)[0]))


def test_a_hash_is_the_same_in_every_version_and_however_the_model_is_called():
    pinned = "d7c537d977004d65c22623549d00becdf5415b2a5de6d70240b8208915e34187"
    with jax.default_matmul_precision("bfloat16"):
        assert hashed(network) == pinned
    for wrapped in (jax.jit(network), jax.checkpoint(network), lambda x: (x + 1, network(x))[1]):
        assert hashed(wrapped) == pinned


def model_finding(certificate, model, **data):
    return next(f for f in pacjax.check(certificate, model, **data) if f.name == "model")


@pytest.fixture(scope="module")
def certificate():
    return pacjax.certify(compiled(W), TEST)


def test_a_check_refuses_other_weights_inside_jit(certificate):
    assert model_finding(certificate, compiled(W)).status == "passed"
    assert model_finding(certificate, compiled(-W)).status == "failed"


def test_under_another_jax_a_hash_that_differs_passes_only_with_the_data(certificate):
    elsewhere = dataclasses.replace(certificate, versions={"jax": "0.0.1"})
    assert model_finding(elsewhere, compiled(OTHER)).status == "failed"
    assert model_finding(elsewhere, compiled(OTHER), test=TEST).status == "unchecked"
    assert not pacjax.check(elsewhere, compiled(-W), test=TEST)


def test_code_outside_jax_is_said_to_be_beyond_the_hash():
    def model(x):
        return jax.pure_callback(lambda x: x @ W.T, x, x, vmap_method="expand_dims")

    found = model_finding(pacjax.certify(model, TEST), model)
    assert (found.status, "pure_callback" in found.detail) == ("unchecked", True)


def test_a_graph_and_its_function_are_one_model_whatever_the_verifier_s_rules(monkeypatch):
    def model(x):
        return jnp.where(x > 0, x, 0)

    graph = pacjax.verify.trace(model, X[0])
    found = pacjax.certify(graph, TEST)
    assert found.hashes["model"] == hashed(model)
    assert model_finding(found, graph).status == "passed"
    assert model_finding(found, jax.tree.map(lambda c: c + 1, graph)).status == "failed"

    monkeypatch.setattr(
        rewrites,
        "plain_form",
        lambda p, operands, _: p is lax.select_n_p and (lax.abs_p, operands[2:]),
    )
    assert pacjax.verify.trace(model, X[0]).nodes != graph.nodes
    assert model_finding(found, model).status == "passed"


def test_a_file_s_hash_does_not_outlive_its_weights(tmp_path):
    model = pacjax.load_onnx(save(single("MatMul", [1, 2], normal(2, 2)), tmp_path))
    assert dataclasses.replace(model, weights=(-model.weights[0],)).sha256 is None
    with pytest.raises(ValueError, match="read-only"):
        model.weights[0][0] = 0


def test_a_wrapper_has_the_file_s_hash_only_if_it_computes_the_same(tmp_path):
    network = pacjax.load_onnx(save(single("MatMul", [1, 2], normal(2, 2)), tmp_path))
    found, negated = pacjax.certify(network, TEST), functools.wraps(network)(lambda x: -network(x))
    assert model_finding(found, negated).status == "failed"
    assert pacjax.certify(negated, TEST).hashes["model"] != network.sha256

    copies = copy.deepcopy(network), pickle.loads(pickle.dumps(network))
    for same in (jax.jit(network), *copies):
        assert model_finding(found, same).status == "passed"
    for same in copies:
        with pytest.raises(ValueError, match="read-only"):
            same.weights[0][0] = 0


def test_a_graph_is_named_by_the_weights_that_it_holds_and_so_is_its_copy():
    weights = W.copy()

    def model(x):
        return (2 * jnp.asarray(weights)) @ x

    graph = pacjax.verify.trace(model, X[0])
    found = pacjax.certify(graph, TEST)
    for same in (model, jax.device_put(graph), lambda x: graph(x)):
        assert model_finding(found, same).status == "passed"
    assert copy.deepcopy(graph).origin is None
    weights *= -1
    assert model_finding(pacjax.certify(graph, TEST), model).status == "failed"


def test_a_model_that_jax_cannot_trace_is_told_why():
    def stored(x):
        scores = np.zeros(2)
        scores[0] = x[0]
        return scores

    estimator = LogisticRegression().fit(*TEST)
    for model in (estimator.predict_proba, np.tanh, stored, lambda x: x if x[0] > 0 else -x):
        with pytest.raises(TypeError, match=r"cannot trace the model.*NumPy.*load_onnx"):
            pacjax.certify(model, TEST)
    with pytest.raises(TypeError, match="load_onnx for an estimator"):
        pacjax.certify_noise(estimator, X)
    with pytest.raises(TypeError, match=r"cannot trace the function.*jax\.numpy"):
        pacjax.sweep(lambda x: np.tanh(x), {"x": [1.0]})
