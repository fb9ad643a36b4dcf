"""Time and peak memory of a sweep of 1e8 Clopper-Pearson bounds to Zarr. It needs 1 GB of disk."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from scipy import stats

import pacjax
from common import peak_host_bytes, report, sized


def main() -> None:
    jax.config.update("jax_enable_x64", jax.default_backend() != "tpu")
    axes = {
        "errors": np.arange(sized(0, 90), 100),
        "n": np.geomspace(1e3, 1e7, 1000),
        "delta": np.geomspace(1e-12, 0.5, 1000),
    }
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        result = pacjax.sweep(pacjax.bounds.clopper_pearson, axes, out=Path(folder) / "sweep.zarr")
        elapsed = time.perf_counter() - start
        last = result[-1, -1, -1].item()
    found = {"cells": result.size, "seconds": elapsed, "peak_host_mib": peak_host_bytes() / 2**20}
    right = np.isclose(last, stats.beta.isf(0.5, 100, 1e7 - 99), rtol=1e-4, atol=0)
    report(found, {"under 1 GiB": found["peak_host_mib"] < 1024, "last cell is right": right})


if __name__ == "__main__":
    main()
