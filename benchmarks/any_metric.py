"""The labels that a plan saves on other metrics, how often its bound misses, and how it scales.

Give the names of some parts to run only those: savings, judges, misses, scale. A user is simulated
by drawing rows of a file with replacement, so the truth is the file's own value.
"""

import functools
import importlib.util
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

import pacjax
from common import BRIEF, report, sized
from pacjax import Predictions, metrics
from workloads import shared

DELTA, REPEATS, RUNS = 0.05, sized(60, 2), sized(2000, 20)


class Case(NamedTuple):
    file: str
    metric: metrics.Metric
    labels: int
    pool: int
    design: int
    target: float


CASES = {
    "precision": Case("rare_onto", metrics.precision(1), 1000, 20_000, 5000, 15),
    "f1": Case("rare_onto", metrics.f1(1), 1000, 20_000, 5000, 2.4),
    "recall": Case("rare_onto", metrics.recall(1), 1000, 20_000, 5000, 1.3),
    "share": Case("ppi_galaxies", metrics.share(1), 500, 10_000, 2000, 1.9),
    "mean": Case("ppi_gene_expression", metrics.mean(0, 20), 300, 10_000, 2000, 4),
}


@functools.cache
def load(name: str) -> pd.DataFrame:
    return pd.read_csv(shared(f"data/{name}.csv.gz"))


def plain_gap(metric: metrics.Metric, said: np.ndarray, y: np.ndarray) -> tuple[float, Callable]:
    """The truth, and the mean gap from n random labels, by Clopper-Pearson or a normal interval."""
    if metric.name == "mean":
        return y.mean(), lambda n: stats.norm.isf(DELTA) * y.std() / n**0.5
    picked, true = said >= 0.5, y == 1
    trials = {"precision": picked, "recall": true, "f1": picked | true, "share": true | True}
    among = trials[metric.name]
    rate = (true if metric.name == "share" else true & picked)[among].mean()
    value = (lambda j: 2 * j / (1 + j)) if metric.name == "f1" else lambda j: j

    def gap(n: float) -> float:
        sizes = stats.binom.ppf((np.arange(20)[:, None] + 0.5) / 20, round(n), among.mean())
        k = np.arange(sizes.max() + 1)[None]
        lower = np.where(k > 0, stats.beta.ppf(DELTA, k.clip(1), (sizes - k + 1).clip(1)), 0)
        upper = np.where(k < sizes, stats.beta.isf(DELTA, k + 1, (sizes - k).clip(1)), 1)
        gaps = (upper - lower) / 2 if metric.name == "share" else value(rate) - value(lower)
        return (stats.binom.pmf(k, sizes, rate) * gaps).sum(axis=1).mean()

    return value(rate), gap


def saving(case: Case, *, with_design: bool, repeats: int = REPEATS) -> dict[str, float]:
    """A share or a mean has both sides, each at delta. Gaps are from the estimates."""
    table, is_two_sided, found, worths = load(case.file), case.metric.bad_side == "both", [], []
    said, y = table.iloc[:, 1].to_numpy(), table["label"].to_numpy()
    for seed in range(repeats):
        random = np.random.default_rng(seed)
        pool, rows = (random.integers(len(y), size=n) for n in (case.pool, case.design))
        options = {"metric": case.metric, "delta": DELTA * (1 + is_two_sided), "seed": seed}
        design = (said[rows], y[rows]) if with_design else None
        plan = pacjax.stratify(said[pool], n_labels=case.labels, design=design, **options)
        found.append(plan.certify(y[pool][plan.rows]))
        worths.append(plan.worth)
    truth, plain = plain_gap(case.metric, said, y)
    gap = np.mean(
        [(c.upper - c.lower) / 2 if is_two_sided else c.estimate - c.lower for c in found]
    )
    worth = optimize.brentq(lambda n: plain(n) - gap, case.labels / 10, 40 * case.labels, xtol=2)
    return {
        "gap": gap,
        "labels": np.mean([len(c.labels) for c in found]),
        "saving": worth / case.labels,
        "forecast_over_outcome": np.median(worths) / worth,
        "coverage": np.mean([c.lower <= truth <= c.upper for c in found]),
    }


def savings() -> dict[str, Any]:
    return {
        name: {"design": saving(case, with_design=True), "none": saving(case, with_design=False)}
        for name, case in CASES.items()
    }


def _ppi(y: np.ndarray, said: np.ndarray, n: int) -> np.ndarray:
    """PPI++ with the first n rows labelled; NaN if ppi-python is not installed."""
    if not importlib.util.find_spec("ppi_py"):
        return np.full(2, np.nan)
    from ppi_py import ppi_mean_ci

    return np.ravel(ppi_mean_ci(1.0 * y[:n], 1.0 * said[:n], 1.0 * said[n:], alpha=DELTA))


def _widths(ends: Any, truth: Any) -> dict[str, float | None]:
    """From intervals of the shape (runs, slices, 2). Coverage is of all the slices at once."""
    lower, upper = np.moveaxis(np.array(ends), -1, 0)
    holds = ((lower <= truth) & (truth <= upper)).all(axis=1)
    found = {"width": (upper - lower).mean(), "coverage": holds.mean()}
    return dict.fromkeys(found) if np.isnan(lower).all() else found


def judges() -> dict[str, Any]:
    """A mean grade, from rows and from whole queries; and two races' rates of recidivism."""
    trec, compas, ends = load("judge_trec23"), load("compas"), dict[str, list]()
    queries = [*trec.groupby("query").indices.values()]
    y, said, grade = trec["label"].to_numpy(), trec["judge_mean"].to_numpy(), metrics.mean(0, 3)
    compas = compas[compas["race"].isin(races := ["African-American", "Caucasian"])]
    race, again, score = (compas[name].to_numpy() for name in ("race", "label", "score"))
    for seed in range(REPEATS):
        random = np.random.default_rng(seed)
        whole = [queries[i] for i in random.integers(len(queries), size=len(queries))]
        groups = np.repeat(np.arange(len(whole)), [*map(len, whole)])
        for name, rows, more in (
            ("trec_rows", random.integers(len(y), size=4000), {}),
            ("trec_queries", np.concatenate(whole), {"groups": groups}),
        ):
            plan = pacjax.stratify(said[rows], n_labels=300, metric=grade, seed=seed, **more)
            c, mixed = plan.certify(y[rows][plan.rows]), random.permutation(rows)
            ends.setdefault(name, []).append([(c.lower, c.upper)])
            ends.setdefault(f"{name}_ppi", []).append([_ppi(y[mixed], said[mixed], 300)])
        rows = random.integers(len(race), size=6000)
        options = {"metric": metrics.share(1), "slices": race[rows], "seed": seed}
        plan = pacjax.stratify(score[rows], n_labels=1000, **options)
        limits = plan.certify(again[rows][plan.rows]).limits
        ends.setdefault("compas", []).append([(one.lower, one.upper) for one in limits])
        parts = (rows[race[rows] == name] for name in races)
        ends.setdefault("compas_ppi", []).append([_ppi(again[p], score[p], 500) for p in parts])
    truths = {"compas": np.array([again[race == name].mean() for name in races])}
    truths |= {"trec_rows": y.mean(), "trec_queries": np.mean([y[q].mean() for q in queries])}
    truths["trec_queries_ppi"] = y.mean()
    return {k: _widths(v, truths.get(k, truths[k.removesuffix("_ppi")])) for k, v in ends.items()}


def misses(runs: int = RUNS) -> dict[str, float]:
    """Of a recall of 0.75, on sorted pools of 600 with 60 labels. Twins share a group of three."""

    def is_missed(seed: int, way: str) -> bool:
        random, size = np.random.default_rng(seed), 3 if way == "groups" else 1
        chance = np.sort(random.random(600 // size))
        y, chance = (one.repeat(size) for one in (random.random(len(chance)) < chance, chance))
        sure = np.maximum(chance, 1 - chance)
        score = {"useless": random.permutation(sure), "reversed": 1.5 - sure}.get(way, sure)
        options = {"groups": np.arange(600) // 3} if way == "groups" else {}
        pool, metric = Predictions(chance > 0.5, score), metrics.recall(1)
        plan = pacjax.stratify(pool, n_labels=60, metric=metric, seed=seed, **options)
        labels = np.full(len(plan.rows), np.nan)
        for batch in plan.batches(20 if way == "stopping" else 60):
            labels[batch] = y[plan.rows[batch]]
            if plan.certify(labels).lower > 0.75:
                return True
        return False

    ways = "good", "useless", "reversed", "stopping", "groups"
    return {way: np.mean([is_missed(seed, way) for seed in range(runs)]) for way in ways}


def scale() -> dict[int, dict[str, float]]:
    table, found = load("rare_onto"), {}
    for size in sized((10**5, 10**6), (10**4, 10**5)):
        said, y = table[["score", "label"]].sample(size, replace=True, random_state=0).to_numpy().T

        def run(said: np.ndarray = said, y: np.ndarray = y) -> float:
            start = time.perf_counter()
            plan = pacjax.stratify(said, n_labels=1000, metric=metrics.f1(1), seed=0)
            plan.certify(y[plan.rows])
            return time.perf_counter() - start

        seconds = min(run() for _ in range(3))
        tracemalloc.start()
        run()
        found[size] = {"seconds": seconds, "mib": tracemalloc.get_traced_memory()[1] / 2**20}
        tracemalloc.stop()
    return found


PARTS = {"savings": savings, "judges": judges, "misses": misses, "scale": scale}


def targets(results: dict[str, Any]) -> dict[str, bool]:
    found = {}
    for name, ways in results.get("savings", {}).items():
        found[f"{name}, {CASES[name].target} times"] = (
            ways["design"]["saving"] >= CASES[name].target
        )
        found[f"{name}, a forecast within a third"] = (
            abs(ways["design"]["forecast_over_outcome"] - 1) <= 1 / 3
        )
    for way, rate in results.get("misses", {}).items():
        found[f"{way}: at most delta"] = rate <= DELTA + 2.5 * (DELTA / RUNS) ** 0.5
    if "scale" in results:
        small, large = results["scale"].values()
        found["ten times the time and memory"] = all(large[k] <= 10 * small[k] for k in small)
    return found


def main(*names: str) -> None:
    if not {*names} <= {*PARTS}:
        sys.exit(__doc__)
    results = {name: PARTS[name]() for name in names or (["scale"] if BRIEF else PARTS)}
    report(results, targets(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
