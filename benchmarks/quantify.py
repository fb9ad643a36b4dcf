"""Failure probabilities of ACAS Xu networks, beside plain Monte Carlo.

Usage: quantify.py [widths] [minute] [as_it_runs] [instances], which by default runs them all.
"""

import csv
import functools
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import pacjax
from common import report, sized
from pacjax.certificates import Quantification
from pacjax.properties import Property
from workloads import shared

# The widest certain interval to accept after 350,000 boxes; none where splitting is slow to pay.
WIDTHS = {
    ("4_3", 2): 0.0015,
    ("4_9", 2): 0.0017,
    ("5_8", 2): 0.0055,
    ("1_9", 7): None,
    ("2_9", 8): None,
}
BOXES, SAMPLES, MINUTE, TIME_LIMIT, BOXES_IF_UNSAFE = sized(350_000, 10_000), 10**6, 60, 116, 5000


def instance(network: str, number: int) -> tuple[Any, Property]:
    folder = shared("networks/acasxu")
    model = pacjax.load_onnx(folder / f"ACASXU_run2a_{network}_batch_2000.onnx")
    return model, pacjax.load_vnnlib(folder / f"prop_{number}.vnnlib")


def plain_width(rate: float, n: int) -> float:
    """Of Clopper-Pearson's 95% interval, at the expected number of failures."""
    k = rate * n
    return stats.beta.isf(0.025, k + 1, n - k) - (stats.beta.ppf(0.025, k, n - k + 1) if k else 0)


def monte_carlo(model: Any, unsafe: Property, dtype: type, seconds: float) -> tuple[int, int]:
    """Failures and draws of a plain sampler, with no care for rounding and compilation apart."""
    ((lower, upper, clauses),) = unsafe.cases
    model, rng = jax.tree.map(lambda w: w.astype(dtype), model), np.random.default_rng(1)

    @jax.jit
    def count(shares: jax.Array) -> jax.Array:
        x = lower.astype(dtype) + shares * (upper - lower).astype(dtype)
        y = jax.lax.map(model, x, batch_size=1024).T
        holds = [(rows.astype(dtype) @ y <= limits[:, None]).all(0) for rows, limits in clauses]
        return jnp.stack(holds).any(axis=0).sum()

    shape = (2**16, unsafe.n_inputs)
    last, failures, n = count(rng.random(shape, dtype)).block_until_ready(), 0, 0
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        running = count(rng.random(shape, dtype))
        failures, n, last = failures + int(last), n + shape[0], running
    return failures, n


def summary(found: Quantification) -> dict[str, Any]:
    return {
        "boxes": len(found.regions.box),
        "proved": [found.proved_lower, found.proved_upper],
        "samples": found.draws.n,
        "interval": [found.risk_lower, found.risk_upper],
    }


def times_narrower(found: Quantification, n: int) -> float:
    rate = found.mass_unsafe + found.mass_undecided * found.draws.sure / found.draws.n
    return plain_width(rate, n) / (found.risk_upper - found.risk_lower)


def widths(targets: dict[str, bool]) -> dict[str, Any]:
    rows = {}
    for key, widest in [*WIDTHS.items()][: sized(None, 2)]:
        name, start = "{} {}".format(*key), time.perf_counter()
        found = pacjax.quantify(
            *instance(*key), boxes=BOXES, samples=SAMPLES, seed=0, arithmetic="real"
        )
        took = time.perf_counter() - start  # only the first network's includes compiling
        width, gain = found.proved_upper - found.proved_lower, times_narrower(found, SAMPLES)
        rows[name] = summary(found) | {"width": width, "narrower_from_the_same_samples": gain}
        rows[name]["seconds"] = took
        if widest:
            targets[f"{name}: certain width"] = width <= widest
            targets[f"{name}: 20 times narrower from the same samples"] = gain >= 20
        print(name, rows[name], file=sys.stderr)
    return rows


def minute(targets: dict[str, bool]) -> dict[str, Any]:
    """Monte Carlo's minute is its rate over six seconds, since that rate is steady."""
    rows = {}
    for key, widest in WIDTHS.items():
        jax.clear_caches()  # our minute includes compiling
        problem, name, start = instance(*key), "{} {}".format(*key), time.perf_counter()
        found = pacjax.quantify(*problem, seconds=MINUTE, seed=0, arithmetic="real")
        rows[name] = summary(found) | {"seconds": time.perf_counter() - start}
        for dtype in (np.float64, np.float32):
            failures, n = monte_carlo(*problem, dtype, 6)
            draws = int(n * rows[name]["seconds"] / 6)
            peer = {"rate": failures / n, "draws": draws, "narrower": times_narrower(found, draws)}
            rows[name][f"monte_carlo_{dtype.__name__}"] = peer
            least = 5 if widest else 1
            targets[f"{name}: against a minute in {dtype.__name__}"] = peer["narrower"] >= least
        print(name, rows[name], file=sys.stderr)
    return rows


def as_it_runs(_: dict[str, bool]) -> dict[str, Any]:
    """Draws a second under the default arithmetic, and Monte Carlo's. The first run compiles."""
    rows = {}
    for key in [*WIDTHS][-2:]:
        problem, times = instance(*key), []
        for n in (10**5, 10**5, 5 * 10**5):
            start = time.perf_counter()
            pacjax.quantify(*problem, boxes=500, samples=n, seed=0)
            times.append(time.perf_counter() - start)
        ours = 2 * 4 * 10**5 / (times[2] - times[1])  # as many again are drawn for comparison
        theirs = monte_carlo(*problem, np.float32, 3)[1] / 3
        rows["{} {}".format(*key)] = {"draws_a_second": ours, "monte_carlo_float32": theirs}
    return rows


def instances(targets: dict[str, bool]) -> dict[str, Any]:
    """The competition's. An unsafe one can never be finished, so it gets a small budget."""
    proved, unproved, refuted, contradictions = [], [], 0, []
    with shared("networks/acasxu/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        paths = [shared(f"networks/acasxu/{row[key]}") for key in list(row)[:2]]
        run = functools.partial(
            pacjax.quantify, pacjax.load_onnx(paths[0]), pacjax.load_vnnlib(paths[1])
        )
        name, start = " ".join(path.stem for path in paths), time.perf_counter()
        if row["expected"] == "unsat":
            found = run(seconds=TIME_LIMIT, samples=0)
            if found.proved_upper == 0 and (took := time.perf_counter() - start) <= TIME_LIMIT:
                proved.append(took)
            else:
                unproved.append({"name": name, "proved_upper": found.proved_upper})
            wrong = found.risk_lower > 0 or bool(found.counterexamples)
        else:
            found = run(boxes=BOXES_IF_UNSAFE, samples=10**5)
            refuted, wrong = refuted + bool(found.counterexamples), found.risk_upper == 0
        contradictions += [name] * wrong
        print(name, f"{time.perf_counter() - start:.1f} s", found, file=sys.stderr)
    targets["no contradiction"], targets["130 proved safe"] = not contradictions, len(proved) >= 130
    return {
        "instances": len(rows),
        "proved_safe": len(proved),
        "seconds": {"median": np.median(proved), "most": max(proved), "total": sum(proved)},
        "unproved": unproved,
        "with_counterexamples": refuted,
        "contradictions": contradictions,
    }


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (widths, minute, as_it_runs, instances)}
    if not {*names} <= {*parts}:
        sys.exit(__doc__)
    jax.config.update("jax_enable_x64", True)
    targets: dict[str, bool] = {}
    report({name: parts[name](targets) for name in names or sized(parts, ["widths"])}, targets)


if __name__ == "__main__":
    main(sys.argv[1:])
