"""The held-out mass of fitted boxes, and the memory that counting points in boxes takes."""

import itertools
import json
import subprocess
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.tree_util import Partial

from common import BRIEF, peak_host_bytes, report, sized
from pacjax import regions
from pacjax._progress import silent
from pacjax.certificates.internal import Sample
from pacjax.cli import _shuttle

SEEDS = sized((0, 1, 2), (0,))
TRAINED_BOXES = 64
Problem = tuple[Partial, Sample, Sample]


def shuttle(seed: int) -> Problem:
    design, test = _shuttle.load(seed)
    return Partial(_shuttle.network, _shuttle.train(design, seed, silent)), design, test


def trained(design: Sample, seed: int) -> Partial:
    """A network with the demo's hidden layers, after 300 steps on all of the design points."""
    rng, optimiser = np.random.default_rng(seed), optax.adamw(3e-3)
    layers = [
        (jnp.float32(rng.normal(0, (2 / a) ** 0.5, (a, b))), jnp.zeros(b, jnp.float32))
        for a, b in itertools.pairwise((design.x.shape[1], 32, 32, design.y.max() + 1))
    ]

    def loss(layers: _shuttle.Layers) -> jax.Array:
        scores = jax.vmap(Partial(_shuttle.network, layers))(design.x)
        return optax.softmax_cross_entropy_with_integer_labels(scores, design.y).mean()

    def step(_: int, carry: tuple) -> tuple:
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    layers, _ = lax.fori_loop(0, 300, step, (layers, optimiser.init(layers)))
    return Partial(_shuttle.network, layers)


def split(x: np.ndarray, y: np.ndarray, seed: int, *, standardise: bool) -> Problem:
    """Three tenths of the rows are held out."""
    test, design = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 10])
    if standardise:
        x = (x - x[design].mean(axis=0)) / x[design].std(axis=0)
    parts = [Sample(np.float32(x[rows]), np.int32(y[rows])) for rows in (design, test)]
    return trained(parts[0], seed), *parts


def breast_cancer(seed: int) -> Problem:
    from sklearn.datasets import load_breast_cancer  # not in the process that measures memory

    return split(*load_breast_cancer(return_X_y=True), seed, standardise=True)


def digits(seed: int) -> Problem:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return split(x / 16, y, seed, standardise=False)


def error(model: Partial, sample: Sample) -> float:
    return float(np.mean(jax.vmap(model)(sample.x).argmax(axis=1) != sample.y))


def run(problem: Problem, seed: int, **options: Any) -> dict[str, float]:
    model, design, test = problem
    start = time.perf_counter()
    fitted = regions.fit(model, *design, seed=seed, steps=sized(500, 50), **options)
    return {
        "seconds": time.perf_counter() - start,
        "boxes": len(fitted.boxes.labels),
        "design_mass": fitted.mass,
        "mass": float(fitted.boxes.contains(*test).mean()),
        "error_before": error(model, test),
        "error": error(fitted.model, test),
        "error_rise": error(fitted.model, test) - error(model, test),
    }


def over_seeds(problems: list[Problem], **options: Any) -> dict[str, Any]:
    runs = [run(problem, seed, **options) for seed, problem in zip(SEEDS, problems, strict=True)]
    median = {key: float(np.median([row[key] for row in runs])) for key in runs[0]}
    return {"options": options, "median": median, "by_seed": runs}


def membership() -> dict[str, float]:
    """A million points in a thousand boxes. All comparisons at once would take 9 GB."""
    rng = np.random.default_rng(0)
    x, y = rng.random((10**6, 9)), rng.integers(2, size=10**6)
    centres = rng.random((1000, 9))
    boxes = regions.Boxes(centres - 0.25, centres + 0.25, rng.integers(2, size=1000))
    boxes.contains(x[:10], y[:10])
    before, start = peak_host_bytes(), time.perf_counter()
    share = float(boxes.contains(x, y).mean())
    return {
        "seconds": time.perf_counter() - start,
        "share_held": share,
        "peak_bytes_before": before,
        "peak_bytes": peak_host_bytes(),
    }


def main() -> None:
    # First, because a child process starts with its parent's peak.
    command = [sys.executable, __file__, "membership"]
    memory = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    results = {}
    for load in sized((shuttle, breast_cancer, digits), (shuttle,)):
        problems = [load(seed) for seed in SEEDS]
        results[f"{load.__name__}_frozen"] = over_seeds(problems)
        results[f"{load.__name__}_trained"] = over_seeds(
            problems, train=True, n_boxes=TRAINED_BOXES
        )
    median = {name: result["median"] for name, result in results.items()}
    report(
        {**results, "membership": memory},
        {
            "Shuttle, frozen: mass of 0.90": median["shuttle_frozen"]["mass"] >= 0.9,
            "Shuttle, trained: mass of 0.98": median["shuttle_trained"]["mass"] >= 0.98,
            "Shuttle, trained: error up by 0.1 points at most": (
                median["shuttle_trained"]["error_rise"] <= 0.001
            ),
            "breast cancer, trained: mass of 0.6": BRIEF
            or median["breast_cancer_trained"]["mass"] >= 0.6,
            "membership in under 1 GB": memory["peak_bytes"] < 1e9,
        },
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["membership"]:
        print(json.dumps(membership()))
    else:
        main()
