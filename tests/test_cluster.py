"""A real local Dask cluster that loses a worker. Its results are one process's, bit for bit."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import xarray as xr

import pacjax
from networks import mlp, random_layers
from onnx_graphs import save, single
from pacjax import bounds
from pacjax._executors import in_order

AXES = {"errors": np.arange(23), "n": np.arange(30, 3000, 17), "delta": [0.01, 0.05]}


def test_threads_compute_in_the_caller_s_precision():
    with jax.enable_x64(False), ThreadPoolExecutor(2) as pool:
        axes = {"a": np.arange(300.0)}
        found = pacjax.sweep(lambda a: a / 3, axes, executor=pool)
        xr.testing.assert_identical(found, pacjax.sweep(lambda a: a / 3, axes))
    assert found.dtype == np.float32
    with pytest.raises(TypeError, match="get_executor"):
        pacjax.sweep(bounds.clopper_pearson, AXES, executor="tcp://localhost:8786")


def test_a_task_that_is_lost_is_run_again_and_a_true_fault_is_raised():
    calls = []

    def work(task):
        calls.append(task)
        if task == 3 or calls == [0, 1]:
            raise OSError(f"task {task}")
        return -task

    with ThreadPoolExecutor(1) as pool:
        assert [*in_order(pool, lambda: work, range(3))] == [0, -1, -2]
        with pytest.raises(OSError, match="task 3"):
            [*in_order(pool, lambda: work, range(4))]


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as one,
    ):
        yield one


def killing_a_worker(client, killed):
    """A report of progress that kills one, once some of the tasks are done and some are not."""

    def progress(stage, done, total):
        if 0 < done < total and not killed and ("Sweep" in stage or "workers" in stage):
            client.wait_for_workers(2)
            busiest = max((waiting := client.processing()), key=lambda name: len(waiting[name]))
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    return progress


@pytest.mark.slow
@pytest.mark.optimised  # as the workers are
def test_a_sweep_survives_a_worker(client, tmp_path):
    def risk(errors, n, delta, key):
        return bounds.clopper_pearson(errors, n, delta) + jax.random.normal(key) / 1000

    options, killed = {"gradient": "n", "key": jax.random.key(0), "chunk_size": 64}, []
    cluster = {"executor": client.get_executor(), "progress": killing_a_worker(client, killed)}
    found = pacjax.sweep(risk, AXES, out=tmp_path / "a.zarr", **options, **cluster)
    assert killed
    xr.testing.assert_identical(found, pacjax.sweep(risk, AXES, **options))


@pytest.mark.slow
def test_a_pool_is_verified_as_by_one_process(client):
    model, killed = mlp(random_layers(3, (2, 8, 3))), []
    pool = 3 * np.random.default_rng(0).normal(size=(3000, 2))
    options = {"n_labels": 100, "radius": 0.3, "seed": 0, "method": "crown"}
    cluster = {"executor": client.get_executor(), "progress": killing_a_worker(client, killed)}
    found, alone = (pacjax.robust(model, pool, **options, **more).draft for more in (cluster, {}))
    assert killed
    assert 0 < found.broken < found.hits
    assert found.to_dict() == alone.to_dict()


@pytest.mark.slow
def test_the_commands_take_a_scheduler_and_record_no_address(client, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("import jax.numpy as jnp\ndef f(a):\n    return jnp.sin(a)\n")
    address, line = client.scheduler.address, "sweep mine.py:f a=0:1:500 --json"
    assert run(f"{line} --scheduler {address}")[:2] == run(line)[:2]
    save(single("MatMul", [1, 2], [[-1.0, 1], [0, 0]]), tmp_path)
    np.savez(
        "test.npz", x=(x := np.random.default_rng(0).normal(size=(600, 2))), y=1 * (x[:, 0] > 0)
    )
    line = "robust model.onnx --test test.npz --radius 0.1 --method crown --json"
    status, out, _ = run(f"{line} --scheduler {address}")
    assert (status, json.loads(out)) == (0, json.loads(run(line)[1]))
