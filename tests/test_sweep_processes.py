"""Real processes: several devices, several processes, and a kill. The results are identical."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import pacjax

pytestmark = pytest.mark.slow

AXES = ["empirical-risk=0:0.5:23", "n=10:1e6:31:log", "delta=1e-9:0.5:5:log"]


def start(*arguments, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    del environment["JAX_COMPILATION_CACHE_DIR"]  # so that the command line sets up its own
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out


# The command line, noting who wrote each chunk, and perhaps killed in the middle of a write.
WATCHED = """
import os, sys, jax, zarr
from pacjax import cli
from pacjax.sweeps._store import Store

log, die_at, *arguments = sys.argv[1:]
write = Store.write

def watched(store, chunk, values):
    if chunk == int(die_at):
        store.variables["value"][store._grid.region(chunk)] = -1
        os.kill(os.getpid(), 9)
    write(store, chunk, values)
    with open(log, "a") as file:
        print(chunk, jax.local_device_count(), file=file)

Store.write = watched
sys.exit(cli.main(["sweep", "kl", "--gradient=n", "--json", *arguments]))
"""


def sweep(folder, log, *options, die_at=-1, devices=1):
    out = f"--out={folder / 'a.zarr'}"
    return start("-c", WATCHED, folder / log, str(die_at), *AXES, out, *options, devices=devices)


def written(log):
    return np.loadtxt(log, int, ndmin=2).T.tolist()


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    finish(sweep(folder, "log"))
    return pacjax.open_sweep(folder / "a.zarr").load(), written(folder / "log")[0]


def test_the_command_line_caches_what_it_compiles(single):
    assert any(
        "jit__chunk" in name for name in os.listdir(os.environ["XDG_CACHE_HOME"] + "/pacjax")
    )


def test_killed_then_resumed_on_three_devices(single, tmp_path):
    expected, chunks = single
    finish(sweep(tmp_path, "first", die_at=7), status=-signal.SIGKILL)
    finish(sweep(tmp_path, "second", devices=3))

    assert written(tmp_path / "second") == [chunks[7:], [3] * len(chunks[7:])]
    xr.testing.assert_identical(pacjax.open_sweep(tmp_path / "a.zarr"), expected)


def test_two_processes(single, tmp_path):
    expected, chunks = single
    processes = [
        sweep(tmp_path, f"log{i}", "--processes=2", f"--process-id={i}", devices=2) for i in (0, 1)
    ]
    records = [json.loads(finish(process)) for process in processes]

    # Each does its own share first, and then the other's from its end.
    logs = [written(log)[0] if (log := tmp_path / f"log{i}").exists() else [] for i in (0, 1)]
    for i, log in enumerate(logs):
        assert log == [k for k in chunks[i::2] + chunks[1 - i :: 2][::-1] if k in log]
    assert sorted({*logs[0], *logs[1]}) == chunks
    assert records[0]["value"] == records[1]["value"] == expected["value"].values.tolist()
    xr.testing.assert_identical(pacjax.open_sweep(tmp_path / "a.zarr"), expected)


@pytest.mark.parametrize("dead", [0, 1])
def test_the_survivor_takes_over_from_a_process_that_dies(single, tmp_path, dead):
    expected, chunks = single
    dying = sweep(tmp_path, "dead", "--processes=2", f"--process-id={dead}", die_at=4 + dead)
    finish(dying, status=-signal.SIGKILL)
    finish(sweep(tmp_path, "alive", "--processes=2", f"--process-id={1 - dead}"))

    assert sorted(written(tmp_path / "dead")[0] + written(tmp_path / "alive")[0]) == chunks
    xr.testing.assert_identical(pacjax.open_sweep(tmp_path / "a.zarr"), expected)
