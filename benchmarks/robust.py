"""The robust error rate on real digits: labels saved, the stages, the radius, training, and size.

Give the names of some parts to run only those: savings, stages, radius, training, oval.
"""

import functools
import math
import sys
import time
from bisect import bisect_left
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from scipy import optimize, stats

import pacjax
from common import BRIEF, peak_host_bytes, report
from pacjax import verify
from pacjax._progress import silent
from pacjax.certificates._robust.radius import Sizes, descend
from pacjax.certificates._robust.record import from_a_pool, upper_delta
from pacjax.regions.internal import largest_radii
from workloads import oval, shared

DELTA, PIXELS, RUNS, EPOCHS = 0.05, (0, 1), 400, 42
RANDOM = np.random.default_rng(0)


def digits(name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(shared(f"data/mnist_{name}.npz")) as found:
        return np.float32(found["x"] / 255), found["y"].astype(np.int32)


def network() -> Any:
    return pacjax.load_onnx(shared("networks/mnistfc/mnist-net_256x2.onnx"))


@functools.cache
def population() -> tuple[np.ndarray, np.ndarray]:
    """Each test digit's radius by CROWN, and whether the network is wrong about it."""
    (x, y), model = digits("test"), network()
    picks, domain = pacjax.predict(model, x).classes, verify.Interval(*np.float32(PIXELS))
    return largest_radii(
        verify.trace(model, x[0]), x, picks, 1.0, "crown", domain, silent
    ), picks != y


@functools.cache
def certified(errors: int, n: int, hits: int, pool: int) -> float:
    return from_a_pool(errors, n, hits, pool, DELTA)


def rates(radius: float) -> tuple[float, float]:
    radii, wrong = population()
    return (radii >= radius).mean(), wrong[radii >= radius].mean()


def saving(radius: float, n: int, pool: int) -> dict[str, float]:
    """How many times more labels Clopper-Pearson needs for the same mean gap above the truth."""
    p, q = rates(radius)
    truth, errors = 1 - p * (1 - q), np.arange(stats.binom.isf(1e-4, n, q) + 1)
    hits = stats.binom.ppf((np.arange(16) + 0.5) / 16, pool, p)
    table = np.array([[certified(e, n, m, pool) for m in hits] for e in errors])
    mean = np.average(table.mean(axis=1), weights=stats.binom.pmf(errors, n, q))

    def excess(log_n: float) -> float:
        k = np.arange(size := round(math.exp(log_n)))
        return stats.binom.pmf(k, size, truth) @ stats.beta.isf(DELTA, k + 1, size - k) - mean

    labels = math.exp(optimize.bisect(excess, math.log(n / 4), math.log(100 * n), xtol=2e-3))
    return {"stable": p, "truth": truth, "mean_bound": mean, "saving": labels / n}


def savings() -> dict[str, Any]:
    cases = [(radius, 300, 10_000) for radius in (0.002, 0.01, 0.02, 0.03)]
    cases += [(0.02, 100, 10_000), (0.02, 300, 50_000), (0.02, 300, 1000)]
    return {"{} {} {}".format(*case): saving(*case) for case in cases}


def certificate(model: Any, x: np.ndarray, y: np.ndarray, **options: Any) -> dict[str, Any]:
    """From a pool of 10,000 rows drawn with replacement, compiling included."""
    rows, start = RANDOM.integers(len(x), size=10_000), time.perf_counter()
    plan = pacjax.robust(model, x[rows], domain=PIXELS, seed=0, **options)
    c = plan.certify(y[rows][plan.rows])
    keys = "risk_upper", "risk_lower", "hits", "broken", "errors", "worth"
    return {key: getattr(c, key) for key in keys} | {"seconds": time.perf_counter() - start}


def radius(target: float = 0.25, n: int = 300, pool: int = 10_000) -> dict[str, Any]:
    """The mean radius by gradient, over the largest fixed one that meets the target as often."""
    (radii, wrong), found = population(), {}

    def chance(radius: float) -> float:
        p, q = rates(radius)
        errors = np.arange(len(least_hits))
        return stats.binom.pmf(errors, n, q) @ stats.binom.sf(least_hits - 1, counted, p)

    for name, counted in {"labelled design rows": pool, "rows set aside": pool - 2000}.items():
        places = range(counted + 1)
        least_hits = np.array(
            [
                bisect_left(
                    places,
                    True,
                    key=lambda m, e=e, counted=counted: certified(e, n, m, counted) <= target,
                )
                for e in range(8)
            ]
        )
        chosen, sizes = [], Sizes(n, counted, upper_delta(DELTA))
        for rows in RANDOM.integers(len(radii), size=(RUNS, 2000)):
            errors = wrong[rows] if counted == pool else None
            chosen.append(
                descend(np.log(radii[rows].clip(min=1e-9)), errors, target, 1.0, sizes)[0]
            )
        met = np.mean([*map(chance, chosen)])
        best = max(r for r in np.linspace(0.01, 0.03, 2001) if chance(r) >= met)
        found[name] = {
            "radius": np.mean(chosen),
            "met": met,
            "over_the_best": np.mean(chosen) / best,
        }
    return found


def convolutional(weights: list, x: jax.Array) -> jax.Array:
    """Two 4 x 4 convolutions of stride 2, with 16 and 32 channels, and 256 dense units."""
    x = (x.reshape(1, 28, 28, 1) - 0.13) / 0.31
    for kernel, bias in weights[:2]:
        layout = "NHWC", "HWIO", "NHWC"
        x = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
        x = jax.nn.relu(x + bias)
    x = jax.nn.relu(x.ravel() @ weights[2][0] + weights[2][1])
    return x @ weights[3][0] + weights[3][1]


def train(radius: float, epochs: int, batch: int = 64) -> list:
    """By IBP, from small weights, on digits that are shifted by up to a pixel."""
    x, y = digits("train")
    shapes, steps = [(4, 4, 1, 16), (4, 4, 16, 32), (1568, 256), (256, 10)], len(x) // batch
    weights = [
        (np.float32(RANDOM.normal(0, 0.3, s) / math.sqrt(math.prod(s[:-1]))), jnp.zeros(s[-1]))
        for s in shapes
    ]
    adam = optax.adam(optax.cosine_decay_schedule(2e-3, epochs * steps))
    radius_at = verify.robust_schedule(radius, epochs * steps)

    @jax.jit
    def step(weights: list, state: Any, x: jax.Array, y: jax.Array, done: int) -> tuple:
        def loss(weights: list) -> jax.Array:
            model, options = (
                functools.partial(convolutional, weights),
                {"method": "ibp", "domain": PIXELS},
            )
            return jax.vmap(
                lambda x, y: verify.robust_loss(model, x, y, radius_at(done), **options)
            )(x, y).mean()

        updates, state = adam.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    state = adam.init(weights)
    for epoch in range(epochs):
        for i, rows in enumerate(RANDOM.permutation(len(x))[: steps * batch].reshape(-1, batch)):
            shifted = np.roll(x[rows], RANDOM.integers(-1, 2, 2) @ [28, 1], axis=1)
            weights, state = step(weights, state, shifted, y[rows], epoch * steps + i)
        jax.block_until_ready(weights)
    return weights


def training(epochs: int = EPOCHS) -> dict[str, Any]:
    start = time.perf_counter()
    model = functools.partial(convolutional, train(0.12, epochs))
    found, (x, y) = {"training_seconds": time.perf_counter() - start}, digits("test")
    whole = pacjax.certify_robust(model, (x, y), radius=0.1, domain=PIXELS, method="crown")
    found["clean_error"] = (pacjax.predict(model, x).classes != y).mean()
    found["verified_error"] = whole.estimate
    found["from_500_labels"] = certificate(model, x, y, n_labels=500, radius=0.1, method="crown")
    mass = pacjax.robust(
        model, x, n_labels=500, radius=0.1, domain=PIXELS, method="crown"
    ).draft.hits / len(x)
    errors = np.arange(20)
    chances = stats.binom.pmf(errors, 500, 1 - (1 - whole.estimate) / mass)
    found["mean_bound"] = chances @ [
        certified(e, 500, round(mass * 10_000), 10_000) for e in errors
    ]
    return found


def oval_pool() -> dict[str, Any]:
    """A thousand shifted and mirrored copies of a CIFAR-10 image, within 2/255 of each pixel."""
    work = oval(500)
    x, start = (work.lower + work.upper) / 2, time.perf_counter()
    pool = np.concatenate([x, x[..., ::-1]])
    c = pacjax.robust(pacjax.load_onnx(work.path), pool, n_labels=100, radius=2 / 255 / 0.225).draft
    seconds, peak = time.perf_counter() - start, peak_host_bytes() / 2**30
    return {"hits": c.hits, "broken": c.broken, "seconds": seconds, "peak_gib": peak}


PARTS = {
    "oval": oval_pool,
    "stages": lambda: certificate(network(), *digits("test"), n_labels=300, radius=0.02),
    "savings": savings,
    "radius": radius,
    "training": training,
}
TARGETS = {
    "oval": lambda r: {"OVAL within 4 GiB": r["peak_gib"] <= 4},
    "stages": lambda r: {"0.16 in 10 minutes": r["risk_upper"] <= 0.16 and r["seconds"] <= 600},
    "savings": lambda r: {
        f"a saving of {least} at {radius}": r[f"{radius} 300 10000"]["saving"] >= least
        for radius, least in {0.01: 3.3, 0.02: 16, 0.03: 28}.items()
    },
    "radius": lambda r: {
        f"{name}: 0.97 of the best radius, met nine times in ten": x["over_the_best"] >= 0.97
        and 0.85 <= x["met"] <= 0.97
        for name, x in r.items()
    },
    "training": lambda r: {
        "4.5% verified error in 10 minutes": r["verified_error"] <= 0.045
        and r["training_seconds"] <= 600,
        "6% from 500 labels": r["mean_bound"] <= 0.06,
    },
}


def main(*names: str) -> None:
    if not {*names} <= {*PARTS}:
        sys.exit(__doc__)
    results = {name: PARTS[name]() for name in names or (["savings"] if BRIEF else PARTS)}
    report(results, {k: v for name in results for k, v in TARGETS[name](results[name]).items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
