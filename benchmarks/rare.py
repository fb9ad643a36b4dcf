"""The noise that is certain at a failure probability of 1e-9, on images, against the alternatives.

Give the names of some parts to run only those: scales, speed, sampled, convolutional.
"""

import resource
import sys
import time
from typing import Any

import jax
import numpy as np
from scipy import stats

import pacjax
from common import BRIEF, report, sized
from pacjax import noise, verify
from workloads import shared

TARGET, DIGITS, FEW = 1e-9, 100, sized(10, 3)


def mnist(depth: int) -> tuple[verify.Graph, list[tuple[np.ndarray, int]]]:
    """The network, and the first digits that it gets right."""
    with np.load(shared("data/mnist_test.npz")) as digits:
        x, y = np.float32(digits["x"][:200] / 255), digits["y"][:200].astype(int)
    model = pacjax.load_onnx(shared(f"networks/mnistfc/mnist-net_256x{depth}.onnx"))
    right = np.flatnonzero(pacjax.predict(model, x).classes == y)[:DIGITS]
    return jax.device_put(verify.trace(model, x[0])), [(x[i], y[i]) for i in right]


def gains(model: verify.Graph, rows: list) -> dict[str, np.ndarray]:
    def each(function: Any, *more: Any, **options: Any) -> np.ndarray:
        return np.array([function(model, *row, *more, **options) for row in rows])

    # A verified L2 ball holds all but the target of the noise's mass at this many deviations.
    by_ball = each(verify.radius, max_radius=10, norm=2) / stats.chi.isf(TARGET, rows[0][0].size)
    sigma = each(noise.largest_scale, TARGET, max_scale=1)
    uniform = each(noise.largest_scale, TARGET, max_scale=1, law="uniform")
    return {
        "sigma": sigma,
        "over_a_ball": sigma / by_ball,
        "uniform": uniform,
        "over_the_worst_case": uniform / each(verify.radius, max_radius=1),
    }


def scales(depth: int) -> dict[str, float]:
    model, rows = mnist(depth)
    found = gains(model, rows)
    for name, options in {"tuned": {"steps": 30}, "clipped": {"domain": (0, 1)}}.items():
        some = [noise.largest_scale(model, *r, TARGET, max_scale=1, **options) for r in rows[:FEW]]
        found[f"{name}_over_plain"] = np.array(some) / found["sigma"][:FEW]
    found["tuned_over_a_ball"] = found["tuned_over_plain"] * found["over_a_ball"][:FEW]
    return {name: float(np.median(values)) for name, values in found.items()}


def speed(depth: int) -> dict[str, float]:
    model, rows = mnist(depth)
    calls = {
        "l2_crown": lambda x, y: verify.ball_margin(model, x, 0.25, y),
        "one_pass": lambda x, y: noise.failure_bound(model, x, y, 0.035, deviations=7),
        "searched": lambda x, y: noise.failure_bound(model, x, y, 0.035),
        "largest_scale": lambda x, y: noise.largest_scale(model, x, y, TARGET, max_scale=1),
    }
    if BRIEF:
        del calls["one_pass"], calls["searched"]
    compiled, best = {name: jax.jit(f) for name, f in calls.items()}, dict.fromkeys(calls, np.inf)
    for _ in range(3):  # the first turn compiles
        for name, call in compiled.items():
            start = time.perf_counter()
            jax.block_until_ready([call(*row) for row in rows[:FEW]])
            best[name] = min(best[name], (time.perf_counter() - start) / FEW)
    return best | {f"{name}_ratio": best[name] / best["l2_crown"] for name in [*calls][1:]}


def sampled() -> dict[str, Any]:
    """A million draws a digit, over two noise levels that are fixed first and tested in order.

    They are where the certain bound is small enough for no hits to give the target.
    """
    (model, rows), ratios, shares = mnist(2), [], []
    for x, y in rows[:FEW]:
        sigmas = [noise.largest_scale(model, x, y, t, max_scale=1) for t in (TARGET, 2e-5, 1.2e-4)]
        best = certain = float(sigmas[0])
        for sigma, samples in zip(sigmas[1:], (200_000, 800_000), strict=True):
            if (
                noise.failure_interval(model, x, y, sigma, samples=samples, delta=0.1, seed=0)[1]
                > TARGET
            ):
                break
            best = float(sigma)
        ratios.append(best / certain)
        shares.append(certain / true_limit(model, x, y, certain))
    return {"over_certain": float(np.median(ratios)), "of_the_limit": float(np.median(shares))}


def true_limit(model: verify.Graph, x: np.ndarray, y: int, start: float) -> float:
    """By multilevel splitting on the size of the noise, with no guarantee.

    The failures at one scale are moved by a Gaussian chain, and those that fail at a smaller one
    are kept. Their share is the ratio of the two probabilities, if no ray stops failing.
    """
    random, n = np.random.default_rng(0), 500
    run = jax.jit(jax.vmap(model))

    def fails(u: np.ndarray, sigma: float) -> np.ndarray:
        return np.asarray(run(x + np.float32(sigma) * u)).argmax(axis=1) != y

    u, sigma, step = random.standard_normal((n, x.size), np.float32), start, 0.5
    while (failing := fails(u, sigma)).mean() < 0.2:
        sigma *= 1.1
    chance = failing.mean()
    while chance > TARGET:
        u = u[random.choice(np.flatnonzero(failing), n)]
        for _ in range(20):
            moved = (1 - step**2) ** 0.5 * u + step * random.standard_normal(u.shape, np.float32)
            kept = fails(moved, sigma)
            u[kept], step = moved[kept], min(step * float(np.exp(kept.mean() - 0.35)), 0.9)
        while True:
            sigma *= 0.995
            share = (failing := fails(u, sigma)).mean()
            if share < 0.2 or chance * share <= TARGET:
                break
        chance *= share
    return sigma


def convolutional(model: str, unsafe: str) -> dict[str, float]:
    """At the middle of the competition's box."""
    network, case = pacjax.load_onnx(shared(model)), pacjax.load_vnnlib(shared(unsafe)).cases[0]
    x = np.float32(case.lower + case.upper) / 2
    found = gains(jax.device_put(verify.trace(network, x)), [(x, int(network(x).argmax()))])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {name: float(values[0]) for name, values in found.items()} | {"peak_gib": peak}


def main(*parts: str) -> None:
    found: dict[str, Any] = {}
    met = {}
    parts = parts or sized(("convolutional", "scales", "speed", "sampled"), ("speed",))
    if "convolutional" in parts:
        oval = "networks/oval21/cifar_base_kw"
        found["oval"] = convolutional(
            f"{oval}.onnx", f"{oval}-img1598-eps0.0026143790849673205.vnnlib"
        )
        folder = "networks/cifar10_resnet"
        found["resnet_2b"] = convolutional(
            f"{folder}/resnet_2b.onnx", f"{folder}/prop_0_eps_0.008.vnnlib"
        )
        met["within 4 GiB"] = found["resnet_2b"]["peak_gib"] < 4
    if "scales" in parts:
        found["scales"] = {depth: scales(depth) for depth in (2, 4, 6)}
        for name in ("over_the_worst_case", "over_a_ball", "tuned_over_a_ball"):
            met[f"5 times, {name}"] = all(one[name] >= 5 for one in found["scales"].values())
    if "speed" in parts:
        found["speed"] = {depth: speed(depth) for depth in sized((2, 6), (2,))}
        for name in sized(("one_pass", "searched"), ()):
            met[f"{name} in 3 calls"] = all(
                s[f"{name}_ratio"] <= 3 for s in found["speed"].values()
            )
    if "sampled" in parts:
        found["sampled"] = sampled()
        met["1.3 times by sampling"] = found["sampled"]["over_certain"] >= 1.3
    report(found, met)


if __name__ == "__main__":
    main(*sys.argv[1:])
