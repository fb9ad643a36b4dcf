"""What an accelerator would be asked to do. A CPU ignores these requests, so they are read off."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import every_kind
import pacjax
from pacjax._devices import rows_per_call
from pacjax._precision import platform
from pacjax.certificates._base import ModelUnderTest

W = np.float32([[1, 2], [3, 4]])
FULL = (lax.Precision.HIGHEST,) * 2


def test_a_model_that_is_only_run_multiplies_in_full_precision():
    def model(x):
        return jnp.arcsinh(jnp.convolve(jax.jit(jnp.dot)(W, x), W[0], "same", precision=None))

    with jax.default_matmul_precision("bfloat16"):
        tested = ModelUnderTest.of(model, (2,), np.float32, verified=False)
        run = jax.jit(tested._compiled_scores).trace(np.zeros((64, 2), np.float32))
    lines = run.lower(lowering_platforms=("tpu",)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line or "convolution" in line]
    assert [line.count("HIGHEST") for line in products] == [2, 2]


@pytest.mark.parametrize("asked", [None, "bfloat16"])
def test_constants_are_folded_in_full_precision(asked):
    def derived(weights):
        graph = pacjax.verify.trace(lambda x: x + jnp.dot(weights, W[0], precision=asked), W[0])
        return graph.constants

    products = [e for e in jax.make_jaxpr(derived)(W).eqns if e.primitive is lax.dot_general_p]
    assert {product.params["precision"] for product in products} == {FULL}


def test_commands_use_the_cpu_where_the_device_has_no_float64(run, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    source = "import jax\ndef f(x):\n    print(jax.config.jax_default_device)\n    return x\n"
    (tmp_path / "where.py").write_text(source)
    status, _, err = run(f"sweep {tmp_path / 'where.py'}:f x=1")
    assert (status, err.split()[0], platform()) == (0, "cpu", "tpu")


def test_a_certificate_in_float64_is_computed_and_checked_on_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    places, x = [], np.random.default_rng(0).normal(size=(9, 2))

    def model(x):
        places.append(platform())
        return jnp.arcsinh(x)

    found = pacjax.certify(model, (x, x.argmax(axis=1)))
    assert pacjax.check(found, model)
    assert (found.versions["backend"], {*places}) == ("cpu", {"cpu"})


@pytest.fixture(scope="module")
def on_three_devices():
    return json.loads(subprocess.check_output([sys.executable, every_kind.__file__]))


@pytest.mark.slow
def test_several_devices_and_an_accelerator_s_batches_change_no_result(on_three_devices):
    for name, value in every_kind.results().items():
        found = np.array(on_three_devices["results"][name], float)
        np.testing.assert_allclose(found, value, rtol=1e-9, err_msg=name)


@pytest.mark.slow
def test_every_search_s_kernels_lower_for_cuda_and_tpu(on_three_devices):
    lowered = on_three_devices["lowered"]
    boxes = {"_margins", "_radii", "steps", "are_proved"}
    rows = {"_by_running", "_contains", "_scores"}
    assert {name for name in lowered if lowered[name]["spread"]} >= boxes | rows
    assert lowered.keys() >= {"_step", "_descend"}
    assert [name for name in lowered if lowered[name]["calls the host"]] == []


def test_a_chosen_device_gets_all_the_work(monkeypatch):
    (cpu, *_) = jax.devices("cpu")
    monkeypatch.setattr(jax, "local_devices", lambda **_: [cpu] * 4)
    assert rows_per_call(8, 1000) == 32
    with jax.default_device(cpu):
        assert rows_per_call(8, 1000) == 8
