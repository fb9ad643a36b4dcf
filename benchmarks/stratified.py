"""One stratified bound's time beside SciPy's, and its excess over a fine reference, in float64.

Usage: `stratified.py [ROUNDS]`. The reference is the tests', and takes most of the run.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import special

from common import report, seconds, side_by_side, sized
from pacjax import bounds

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import buehler_reference

DELTA, POINTS = 0.05, 50_000
# The errors and labels inside, those outside, the hits and the pool.
CASES = [
    (1, 50, 12, 50, 800, 1000),
    (2, 150, 30, 150, 8000, 10_000),
    (0, 500, 0, 500, 8000, 10_000),
    (2, 500, 150, 500, 8000, 10_000),
    (2, 500, 150, 500, 8_000_000, 10_000_000),
    (150, 500, 2, 500, 8000, 10_000),
    (6, 1500, 450, 1500, 80_000, 100_000),
    (20, 5000, 1500, 5000, 80_000, 100_000),
    (20, 5000, 1500, 5000, 8_000_000, 10_000_000),
    (500, 5000, 2500, 5000, 5_000_000, 10_000_000),
]


def scipy_limits() -> Callable[[], np.ndarray]:
    """Clopper-Pearson's limits for 10 to 10,000 labels, of which up to 30% are errors."""
    rng = np.random.default_rng(0)
    n = np.round(10 ** rng.uniform(1, 4, POINTS))
    errors = np.floor(n * rng.uniform(0, 0.3, POINTS))
    return partial(special.betainccinv, errors + 1, n - errors, DELTA)


def cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    jax.block_until_ready(work())
    return time.process_time() - start


def call(function: Callable[..., jax.Array], case: tuple[int, ...]) -> Callable[[], jax.Array]:
    *sides, hits, n_pool = case
    pool = (hits / n_pool,) if function.__name__.startswith("verified") else (hits, n_pool)
    return partial(function, *sides, *pool, DELTA)


def measure(function: Callable[..., jax.Array], case: tuple[int, ...], rounds: int) -> dict:
    e1, n1, e2, n2, hits, n_pool = case
    bound, peer, mass = call(function, case), scipy_limits(), hits / n_pool
    best, found = side_by_side({"bound": bound, "peer": peer}, rounds), float(bound())
    if function.__name__.endswith("lower"):
        e1, e2, found = n1 - e1, n2 - e2, 1 - found
    pool = (mass, None) if function.__name__.startswith("verified") else (hits, n_pool)
    exact = buehler_reference.upper_limit(e1, n1, e2, n2, *pool, DELTA, masses=17, rates=60)
    gap = exact - mass * e1 / n1 - (1 - mass) * e2 / n2
    figures = {
        "seconds": best["bound"],
        "scipy_seconds": best["peer"],
        "time_over_scipy": best["bound"] / best["peer"],
        "cpu_time_over_scipy": cpu_seconds(bound) / cpu_seconds(peer),
        "excess_over_gap": (found - exact) / gap if gap > 1e-12 else found - exact,
    }
    return {"counts": str(case)} | {name: float(f"{x:.3g}") for name, x in figures.items()}


def main(rounds: str = "5") -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    results, targets = {}, {}
    # A lower bound shares the program of its upper one, so only that has to compile.
    for name in ("stratified", "verified_stratified"):
        for function in (getattr(bounds, name + end) for end in sized(("", "_lower"), ("",))):
            first = seconds(call(function, CASES[0]))
            rows = [measure(function, case, int(rounds)) for case in CASES[: sized(None, 2)]]
            results[function.__name__] = {"first_call_seconds": round(first, 2), "cases": rows}
            targets[f"{function.__name__} no slower than SciPy on {POINTS:,} points"] = all(
                row["time_over_scipy"] <= 1 for row in rows
            )
            targets[f"{function.__name__} within 2% of the gap, and never under"] = all(
                0 <= row["excess_over_gap"] <= 0.02 for row in rows
            )
    report(results, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
