"""Throughput, compile time and memory of every bound, on the default device: CPU, GPU or TPU.

Usage: `kernels.py [POINTS]`. The peers always run on the CPU.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special
from scipy.optimize import elementwise

from common import BRIEF, peak_host_bytes, report, seconds, side_by_side, sized
from pacjax import bounds, published

# The betting bounds take a sequence of losses, not a point. Those with a pool are in stratified.py.
APART = ("betting", "stratified", "risk_difference")
ELEMENTWISE = [name for name in bounds.__all__ if not any(part in name for part in APART)]
FUNCTIONS = [getattr(bounds, name) for name in ELEMENTWISE] + [
    published.implicit_gap,
    published.closed_form_gap,
    published.failure_probability,
]
COUNTS = {"errors", "hits", "n", "n_outside"}


def mixed_points(size: int) -> dict[str, np.ndarray]:
    """n from 1 to 1e9; few errors and many; delta from 1e-30 to 0.5, half of them everyday."""
    rng = np.random.default_rng(0)

    def either(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(rng.random(size) < 0.5, a, b)

    n = np.round(10 ** rng.uniform(0, 9, size))
    errors = np.floor(n * either(rng.random(size), 10 ** rng.uniform(-7, 0, size)))
    delta = 0.5 * 10 ** either(rng.uniform(-29.6, 0, size), rng.uniform(-3, 0, size))
    mass, rate = rng.random(size), np.minimum((errors + 1 + 2 * np.sqrt(errors)) / n, 1)
    columns = {
        ("n", "n_outside"): n,
        ("errors", "hits"): errors,
        ("empirical_risk", "empirical_risk_outside", "q"): errors / n,
        ("delta", "alpha"): delta,
        ("mass",): mass,
        ("budget",): -np.log(delta) / n,
        ("divergence",): 10 ** rng.uniform(-2, 2, size),
        ("rate",): rate,
        ("target",): rate * (1 - mass),
    }
    return {name: column for names, column in columns.items() for name in names}


def ordinary_counts(size: int) -> dict[str, np.ndarray]:
    """Log-uniform: n from 10 to 1e6, the error rate from 1e-4 to 0.5, delta from 1e-9 to 0.1."""
    ends = np.log([[10, 1e-4, 1e-9], [1e6, 0.5, 0.1]])
    n, rate, delta = np.exp(np.random.default_rng(0).uniform(*ends, (size, 3))).T
    return {"errors": np.floor(n.round() * rate), "n": n.round(), "delta": delta.copy()}


def small_calls(dtype: type) -> dict[str, Any]:
    """The time of one point outside `jit` over that inside, each with a wait for its result."""
    rows, found = ordinary_counts(200), {}
    rows["empirical_risk"] = rows["errors"] / rows["n"]
    kinds = {"numbers": float, "device_arrays": lambda x: jnp.asarray(x, dtype)}
    for function in (bounds.hoeffding, bounds.kl, bounds.clopper_pearson):
        columns = [rows[name] for name in [*inspect.signature(function).parameters][:3]]
        for kind, convert in kinds.items():
            calls = [[*map(convert, row)] for row in zip(*columns, strict=True)]

            def each(f: Callable[..., jax.Array], calls: list = calls) -> None:
                for call in calls:
                    f(*call).block_until_ready()

            pair = {"outside": function, "inside": jax.jit(function)}
            with jax.enable_x64(dtype is np.float64):
                best = side_by_side({k: partial(each, f) for k, f in pair.items()}, rounds=9)
            found[f"{function.__name__}, {kind}"] = {
                "microseconds": round(1e6 * best["outside"] / len(calls), 1),
                "over_jit": round(best["outside"] / best["inside"], 2),
            }
    return found


def scipy_kl_inverse(q: np.ndarray, budget: np.ndarray) -> np.ndarray:
    def excess(p: np.ndarray, q: np.ndarray, budget: np.ndarray) -> np.ndarray:
        return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - budget

    # Asked for no more digits than we promise.
    bracket = (q, np.nextafter(1, 0))
    return elementwise.find_root(excess, bracket, args=(q, budget), tolerances={"xrtol": 1e-10}).x


PEERS: dict[str, Callable[..., np.ndarray]] = {
    "clopper_pearson": lambda errors, n, delta: special.betainccinv(errors + 1, n - errors, delta),
    "kl_inverse": scipy_kl_inverse,
}


def measure(function: Callable[..., jax.Array], points: dict[str, np.ndarray], dtype: type) -> dict:
    names = [name for name in inspect.signature(function).parameters if name in points]
    arguments = jax.block_until_ready({name: jnp.asarray(points[name], dtype) for name in names})
    jax.clear_caches()
    first_call = seconds(lambda: function(**arguments))

    @jax.jit
    def with_gradient(arguments: dict[str, jax.Array]) -> Any:
        smooth = {name: x for name, x in arguments.items() if name not in COUNTS}
        value, pull = jax.vjp(lambda smooth: function(**(arguments | smooth)), smooth)
        return value, pull(jnp.ones_like(value))

    # Both under jit, so that neither pays for checking concrete arguments.
    value = jax.jit(lambda arguments: function(**arguments))
    contenders = {"value": lambda: value(arguments), "gradient": lambda: with_gradient(arguments)}
    contenders["plain"] = lambda: function(**arguments)
    best = side_by_side(contenders, rounds=7)
    found = {
        "first_call_seconds": first_call,
        "compile_seconds": first_call - best["value"],
        "points_per_second": len(points["n"]) / best["value"],
        "points_per_second_outside_jit": len(points["n"]) / best["plain"],
        "value_and_gradient_over_value": best["gradient"] / best["value"],
    }
    if (peer := PEERS.get(function.__name__)) and dtype is np.float64:
        pair = {
            "value": contenders["plain"],
            "compiled": contenders["value"],
            "peer": lambda: peer(*(points[name] for name in names)),
        }
        best = side_by_side(pair, rounds=sized(5, 1))
        found["times_scipy"] = best["peer"] / best["value"]
        found["times_scipy_inside_jit"] = best["peer"] / best["compiled"]
    return {name: float(f"{value:.3g}") for name, value in found.items()}


def main(size: str = "1000000") -> None:
    double = jax.default_backend() != "tpu"
    jax.config.update("jax_enable_x64", double)
    jax.config.update("jax_enable_compilation_cache", False)
    points = mixed_points(int(size))
    main_ones = (bounds.clopper_pearson, bounds.kl_inverse, published.implicit_gap)
    best = np.float64 if double else np.float32
    results = {
        "ordinary_counts": measure(bounds.clopper_pearson, ordinary_counts(int(size)), best),
        "small_calls": {t.__name__: small_calls(t) for t in sized({best, np.float32}, [best])},
        best.__name__: {
            f.__name__: measure(f, points, best) for f in sized(FUNCTIONS, main_ones[1:2])
        },
    }
    if double and not BRIEF:
        results["float32"] = {f.__name__: measure(f, points, np.float32) for f in main_ones}

    small = [row["over_jit"] for rows in results["small_calls"].values() for row in rows.values()]
    targets = {"a small call within 5 times its time in jit": max(small) <= 5}
    if double and not BRIEF:
        rows = results["float64"]
        kernels = ("clopper_pearson", "clopper_pearson_lower", "binomial_tail", "kl_inverse")
        targets |= {
            "Clopper-Pearson 14 times SciPy": results["ordinary_counts"]["times_scipy"] >= 14,
            "inverse kl 20 times SciPy": rows["kl_inverse"]["times_scipy"] >= 20,
            "kernel gradients within 2 values": all(
                rows[k]["value_and_gradient_over_value"] <= 2 for k in kernels
            ),
            "sound bounds' first calls under 2 s": all(
                rows[k]["first_call_seconds"] < 2 for k in ELEMENTWISE
            ),
        }
    device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    memory = {"peak_host_bytes": peak_host_bytes(), "peak_device_bytes": device}
    report({"points": int(size), **results, **memory}, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
