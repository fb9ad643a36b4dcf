"""The labels that `stratify` and `compare` save on real models, and how planning scales.

A user is simulated by drawing rows of a file with replacement, so the true risk is the file's own.
A saving of 1.5 means that the other method needs 1.5 times as many random labels for the same mean
gap between its bound and the truth. With ppi-python installed, its interval is measured too.
"""

import importlib.util
import time
import tracemalloc
from typing import Any

import jax
import numpy as np
from scipy import optimize, stats

import pacjax
from common import BRIEF, report, sized
from pacjax import Predictions
from workloads import shared

DELTA, LABELS, POOL, DESIGN, REPEATS = 0.05, 1000, 10_000, 2000, sized(200, 4)
POOLS = sized((10**5, 10**6, 10**7), (10**4, 10**5, 10**6))
TARGETS = {"cifar10_resnet110": 1.5, "mnist_cnn": 1.5, "imagenet_resnet101": 1.35, "imdb": 1.2}

Data = tuple[Predictions, np.ndarray]


def load(name: str) -> Data:
    table = np.genfromtxt(shared(f"data/{name}.csv.gz"), delimiter=",", names=True)
    return Predictions(table["prediction"], table["confidence"]), table["label"].astype(int)


def saving(gap: float, risk: float) -> float:
    """Against Clopper-Pearson's mean gap, which is summed exactly over the binomial."""

    def excess(size: float) -> float:
        k = np.arange(n := round(size))
        return stats.binom.pmf(k, n, risk) @ stats.beta.isf(DELTA, k + 1, n - k) - risk - gap

    return optimize.bisect(excess, LABELS / 4, 10 * LABELS, xtol=1) / LABELS


def summary(estimates: Any, uppers: Any, risk: float) -> dict[str, float]:
    """The estimates are unbiased, so the gap above them has the same mean, with far less noise."""
    gaps = np.subtract(uppers, estimates)
    error = 2 * gaps.std() / gaps.mean() / len(gaps) ** 0.5
    found = saving(gaps.mean(), risk)
    covered = float(np.mean(np.array(uppers) >= risk))
    return {"gap": gaps.mean(), "saving": found, "its_error": found * error, "coverage": covered}


def stratified(data: Data, *, with_design: bool) -> dict[str, float]:
    (said, truth), found, worths = data, [], []
    for seed in range(REPEATS):
        random = np.random.default_rng(seed)
        pool, rows = (random.integers(len(said), size=n) for n in (POOL, DESIGN))
        design = (said[rows], truth[rows]) if with_design else None
        try:
            plan = pacjax.stratify(said[pool], n_labels=LABELS, design=design, seed=seed)
        except ValueError:  # a side was short
            continue
        found.append(plan.certify(truth[pool][plan.rows]))
        worths.append(plan.worth)
    risk = float(np.mean(said.classes != truth))
    return summary([c.estimate for c in found], [c.risk_upper for c in found], risk) | {
        "forecast": np.mean(worths) / LABELS,
        "plain_plans": np.mean([not c.stratified for c in found]),
        "refused": REPEATS - len(found),
        "stable_share": np.mean([c.mass_lower for c in found]),
        "epsilon": np.median([c.epsilon or 0 for c in found]),
    }


def prediction_powered(data: Data) -> dict[str, float]:
    """PPI++ on as many random labels, with one minus the confidence as the predicted loss."""
    from ppi_py import ppi_mean_ci

    (said, truth), ends = data, []
    loss, doubt = (said.classes != truth) * 1.0, 1 - said.confidence
    for seed in range(10 * REPEATS):
        pool = np.random.default_rng(seed).integers(len(said), size=POOL)
        known, rest = pool[:LABELS], pool[LABELS:]
        ends.append(np.ravel(ppi_mean_ci(loss[known], doubt[known], doubt[rest], alpha=2 * DELTA)))
    return summary(np.mean(ends, axis=1), np.array(ends)[:, 1], loss.mean())


def against_a_grid(data: Data) -> float:
    """The mean gap at the gradient's ε, over the least at 12 fixed ones with their best splits.

    Both are means of the exact bound over evenly spread counts. The grid knows the true rates.
    """
    (said, truth), wrong = data, data[0].classes != data[1]

    random, shares = np.random.default_rng(0), (np.arange(24) + 0.5) / 24

    def gap(epsilon: float, n_outside: int) -> float:
        inside, n_inside = said.confidence >= epsilon, LABELS - n_outside
        e1, e2 = (
            stats.binom.ppf(random.permutation(shares), n, wrong[side].mean())
            for n, side in ((n_inside, inside), (n_outside, ~inside))
        )
        mass = inside.mean()
        upper = pacjax.bounds.stratified(
            e1, n_inside, e2, n_outside, round(mass * POOL), POOL, DELTA
        )
        return float(np.mean(upper - mass * e1 / n_inside - (1 - mass) * e2 / n_outside))

    splits = range(100, 701, 100)
    grid = [(np.quantile(said.confidence, q), q) for q in np.geomspace(0.02, 0.5, 12)]
    best = min(gap(epsilon, n) for epsilon, q in grid for n in splits if n <= q * POOL)
    pool, rows = (np.random.default_rng(n).integers(len(said), size=n) for n in (POOL, 10**5))
    plan = pacjax.stratify(
        said[pool], n_labels=LABELS, design=(said[rows], truth[rows]), seed=0
    ).draft
    return gap(plan.epsilon, plan.n_outside) / best


def by_radius() -> dict[str, Any]:
    model = pacjax.load_onnx(shared("networks/mnistfc/mnist-net_256x2.onnx"))
    with np.load(shared("data/mnist_test.npz")) as digits:
        x, y = np.float32(digits["x"] / 255), digits["y"].astype(int)
    x, y = x[: sized(None, 1000)], y[: sized(None, 1000)]
    radii = pacjax.predict(model, x, score="radius", max_radius=0.1, domain=(0, 1)), y
    return {
        "radius": stratified(radii, with_design=True),
        "confidence": stratified((pacjax.predict(model, x), y), with_design=True),
        "gap_over_a_grid_s": None if BRIEF else against_a_grid(radii),
    }


def compared(old: Predictions, new: Predictions, truth: np.ndarray, n: int) -> dict[str, float]:
    """The saving is over a paired Wald interval, whose gap is z times the standard error."""
    difference, found = (new.classes != truth) * 1.0 - (old.classes != truth), []
    for seed in range(REPEATS):
        pool = np.random.default_rng(seed).integers(len(truth), size=POOL)
        plan = pacjax.compare(old[pool], new[pool], n_labels=n, seed=seed)
        found.append(plan.certify(truth[pool][plan.rows]))
    gap = np.mean([c.difference_upper - c.estimate for c in found])
    return {
        "disagreement": np.mean(old.classes != new.classes),
        "difference": difference.mean(),
        "gap": gap,
        "labels": np.mean([c.n for c in found]),
        "saving": (stats.norm.isf(DELTA) * difference.std() / gap) ** 2
        / np.mean([c.n for c in found]),
        "coverage": np.mean([c.difference_upper >= difference.mean() for c in found]),
    }


def with_a_quantised_copy() -> dict[str, float]:
    """Each tensor of weights is rounded to 4 bits."""
    model = pacjax.load_onnx(shared("networks/mnistfc/mnist-net_256x2.onnx"))
    copy = jax.tree.map(lambda w: (w / (step := abs(w).max() / 7)).round() * step, model)
    with np.load(shared("data/mnist_test.npz")) as digits:
        x, y = np.float32(digits["x"] / 255), digits["y"].astype(int)
    return compared(pacjax.predict(model, x), pacjax.predict(copy, x), y, 300)


def planning(said: Predictions, size: int) -> dict[str, float]:
    pool, times = said[np.random.default_rng(0).integers(len(said), size=size)], []
    for _ in range(4):
        start = time.perf_counter()
        pacjax.stratify(pool, n_labels=LABELS)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    pacjax.stratify(pool, n_labels=LABELS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"seconds": min(times), "bytes_a_row": peak / size}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    data = {name: load(name) for name in TARGETS}
    cifar, truth = data["cifar10_resnet110"]
    # Its own confidences, on the wrong rows: they look as useful as ever.
    noise = Predictions(cifar.classes, np.random.default_rng(0).permutation(cifar.confidence))
    data["noise"] = noise, truth
    results: dict[str, Any] = {
        "design_labels": {name: stratified(one, with_design=True) for name, one in data.items()},
        "no_design": {name: stratified(one, with_design=False) for name, one in data.items()},
        "mnistfc": by_radius(),
        "compare": compared(cifar, load("cifar10_densenet40")[0], truth, 300),
        "compare_quantised": with_a_quantised_copy(),
        "planning": {size: planning(cifar, size) for size in POOLS},
    }
    if importlib.util.find_spec("ppi_py"):
        results["ppi_py"] = {name: prediction_powered(data[name]) for name in TARGETS}
    saved = {
        way: {k: v["saving"] for k, v in results[way].items()}
        for way in ("design_labels", "no_design")
    }
    small, large = (results["planning"][size] for size in POOLS[1:])
    report(
        results,
        {
            **{
                f"{name}, {t} times": saved["design_labels"][name] >= t
                for name, t in TARGETS.items()
            },
            **{
                f"{name} with no design, 1.25 times": saved["no_design"][name] >= 1.25
                for name in TARGETS
            },
            "by radius, 1.4 times": results["mnistfc"]["radius"]["saving"] >= 1.4,
            "within 2% of a grid's gap": BRIEF or results["mnistfc"]["gap_over_a_grid_s"] <= 1.02,
            "noise, 0.9 times": min(way["noise"] for way in saved.values()) >= 0.9,
            "compare, 10 times": results["compare"]["saving"] >= 10,
            "linear planning": large["seconds"] <= 12 * small["seconds"]
            and large["bytes_a_row"] <= 1.1 * small["bytes_a_row"],
        },
    )


if __name__ == "__main__":
    main()
