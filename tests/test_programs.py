"""A function that is written as data comes back with the same hash and the same values."""

import json
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from pacjax import _jaxprs
from pacjax.io._programs import as_arrays, as_function

SAVED = Path(__file__).parent / "data" / "saved" / "0.1.0" / "python" / "models.py"
W = np.random.default_rng(0).normal(size=(3, 2, 2)).astype(np.float32)


def pooled(x):
    image = jnp.outer(jnp.tile(x, 2), jnp.tile(x, 2))[None, None]
    image = lax.conv(image, W[:, None].astype(x.dtype), (1, 1), "SAME")
    window = (1, 1, 2, 2), (1, 1, 2, 2), "VALID"
    highest = lax.reduce_window(image, -jnp.inf, lax.max, *window)
    return (highest + lax.reduce_window(image, 0.0, lax.add, *window)).ravel()


MODELS = runpy.run_path(SAVED)["OPERATORS"] | {
    "pooled": pooled,
    "scan": lambda x: lax.scan(lambda h, w: (jnp.tanh(h @ w + x), h.sum()), x, W)[1],
    "loop": lambda x: lax.fori_loop(0, 3, lambda i, h: jax.nn.relu(h @ W[0]) + i, x),
    "normalised": jax.jit(lambda x: jax.nn.softmax(jax.nn.gelu(jax.nn.standardize(x @ W[0])))),
    "where": lambda x: jnp.where((x > 0) & ~(x > 1), x, 0) + jnp.clip(x, 0, 1) + jnp.round(x),
    "sorted": lambda x: jnp.sort(x) + lax.top_k(x, 1)[0][0] + x[x.argmax()] + jnp.arange(2),
    "scattered": lambda x: x.at[np.array([1, 1])].add(x).at[0].set(x[1]) + jnp.take(x, np.r_[0, 1]),
    "stacked": lambda x: jnp.stack(jnp.split(x, 2)).T[0] + jnp.unstack(x)[0],
    "printing": lambda x: (jax.debug.print("{}", x), lax.stop_gradient(x) * 2)[1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MODELS)
def test_a_function_keeps_its_hash(name, dtype):
    with jax.enable_x64(dtype is np.float64):
        original = _jaxprs.jaxpr_of(MODELS[name], x := np.zeros(2, dtype))
        rebuilt = _jaxprs.jaxpr_of(as_function(as_arrays(original)), x)
    assert _jaxprs.digest(rebuilt) == _jaxprs.digest(original)


def test_a_function_keeps_its_values_and_loses_what_it_never_uses():
    def model(x):
        jnp.sin(x * np.array([123.0, 456.0]))
        return jnp.maximum(x @ W[0], 0)

    arrays = as_arrays(_jaxprs.jaxpr_of(model, x := np.array([0.5, -2.0])))
    assert not any(456 in array for array in arrays.values())
    np.testing.assert_allclose(as_function(arrays)(x), np.maximum(x @ W[0], 0), rtol=1e-15)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((2,), float), x),
            "pure_callback",
        ),
        (lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x), "'cond'"),
        (lambda x: x * jnp.ones(2, jnp.bfloat16), "bfloat16"),
    ],
)
def test_what_is_not_data_is_refused_by_name(model, cause):
    with pytest.raises(ValueError, match=cause):
        as_arrays(_jaxprs.jaxpr_of(model, np.zeros(2)))


def test_only_the_listed_operations_are_ever_called():
    step = {"operation": "while_loop", "parameters": {}, "operands": [0], "results": [1]}
    text = json.dumps({"steps": [step], "outputs": [1]}).encode()
    with pytest.raises(ValueError, match="unknown operation; upgrade pacjax"):
        as_function({"program": np.frombuffer(text, np.uint8)})(np.zeros(2))
