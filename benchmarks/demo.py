"""The demo from a cold start, and `select_radius` on its data against a search over a grid."""

import functools
import json
import os
import subprocess
import sys
import time

import jax
import numpy as np

from common import report, sized
from pacjax import published, regions, verify
from pacjax._progress import silent
from pacjax.cli import _shuttle

SEEDS, CUBES = sized((0, 1, 2), (0,)), sized((32, 1000), ())


def run_demo(seed: int) -> dict[str, float]:
    command = [sys.executable, "-m", "pacjax", "demo", "--json", f"--seed={seed}"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    record = json.loads(subprocess.run(command, capture_output=True, check=True, env=cold).stdout)
    found = {key: record[key] for key in ("radius", "risk_upper", "plain_upper", "worth")}
    return {"seed": seed, "seconds": time.perf_counter() - start, **found}


def against_grid(seed: int, cubes: int) -> list[float]:
    """For two objectives, the chosen radius's mass over the best of 200 radii."""
    design, _ = _shuttle.load(seed)
    model = functools.partial(_shuttle.network, _shuttle.train(design, seed, silent))
    centres, labels, x, y = design.x[:cubes], design.y[:cubes], design.x[-3000:], design.y[-3000:]
    margins = jax.jit(jax.vmap(lambda c, y, r: verify.margin(model, c - r, c + r, y), (0, 0, None)))
    distances = np.where(y[:, None] == labels, abs(x[:, None] - centres).max(axis=2), np.inf)

    def mass(radius: float) -> float:
        verified = np.asarray(margins(centres, labels, np.float32(radius))) > 0
        return float(((distances <= radius) & verified).any(axis=1).mean())

    best = max(map(mass, np.linspace(0.0025, 0.5, 200)))
    objectives = (
        lambda p: published.implicit_gap(0.05, 100, p, 0.05),
        regions.labelled_objective(0.002, 20_000, 0.05),
    )
    chosen = [
        regions.select_radius(model, centres, labels, x, y, f, max_radius=0.5) for f in objectives
    ]
    return [mass(selection.radius) / best for selection in chosen]


def main() -> None:
    runs = [run_demo(seed) for seed in SEEDS]
    shares = {n: [s for seed in SEEDS for s in against_grid(seed, n)] for n in CUBES}
    report(
        {"demo": runs, "share_of_the_best_grid_mass_by_cubes": shares},
        {
            "beats the plain bound": all(run["risk_upper"] < run["plain_upper"] for run in runs),
            "under a minute": all(run["seconds"] < 60 for run in runs),
            "98% of the grid's best": all(min(found) >= 0.98 for found in shares.values()),
        },
    )


if __name__ == "__main__":
    main()
