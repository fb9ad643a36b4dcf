"""The verifier's tightness, its speed beside auto_LiRPA 0.7.1, its gradients' cost, and its memory.

Usage: verifier.py [PEER_PYTHON], the interpreter of an environment that has auto_LiRPA.
"""

import functools
import json
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

import workloads
from common import BRIEF, peak_host_bytes, report, seconds, side_by_side
from pacjax import verify
from workloads import Workload

# The share of the 200 digits that auto_LiRPA 0.7.1 verifies at each radius.
PEER_VERIFIES = {
    "crown": {0.01: 0.975, 0.02: 0.77, 0.03: 0.45},
    "alpha-crown": {0.01: 0.975, 0.02: 0.835, 0.03: 0.535},
}
PEER_METHODS = {"crown": "CROWN", "alpha-crown": "CROWN-Optimized"}
PEER_OPTIONS = [{}, {"sparse_intermediate_bounds": False, "sparse_conv_intermediate_bounds": False}]


@functools.partial(jax.jit, static_argnums=0)
def _margins(method: str, graph: verify.Graph, *boxes: jax.Array) -> jax.Array:
    return jax.vmap(functools.partial(verify.margin, graph, method=method, round_outward=False))(
        *boxes
    )


def margins(work: Workload, method: str) -> Callable[[], jax.Array]:
    return functools.partial(_margins, method, work.graph(), *jax.device_put(work[1:]))


def tightness() -> dict[str, Any]:
    reference, shares, excess = workloads.reference(), {}, {}
    with jax.enable_x64(True):
        for radius in PEER_VERIFIES["crown"]:
            work = workloads.mnist(2, radius, np.float64)
            for method in ("ibp", *PEER_VERIFIES):
                found = np.asarray(margins(work, method)())
                shares.setdefault(method, {})[radius] = (found > 0).mean()
                if str(radius) in reference.get(method, {}):
                    excess[f"{method} {radius}"] = (found - reference[method][str(radius)]).min()
    return {"verified": shares, "least_margin_over_the_reference": excess}


class Peer:
    """auto_LiRPA in a process of its own, which is idle while we are timed."""

    def __init__(self, process: subprocess.Popen, folder: Path) -> None:
        self._process, self._folder = process, folder

    def describe(self, work: Workload) -> Path:
        """Save the weights in the order of their use, each matrix with a row per neuron."""
        model = onnx.load(work.path).graph
        stored = {item.name: onnx.numpy_helper.to_array(item) for item in model.initializer}
        weights = [
            stored[name].T if node.op_type == "MatMul" else stored[name]
            for node in model.node
            for name in node.input
            if name in stored and node.op_type != "Sub"  # ACAS Xu subtracts zeros
        ]
        identity = np.eye(len(weights[-1]), dtype=np.float32)
        rows = np.stack([np.delete(identity[y] - identity, y, axis=0) for y in work.labels])
        path = self._folder / f"{len(list(self._folder.iterdir()))}.npz"
        weights = map(np.ascontiguousarray, weights)
        np.savez(path, *weights, lower=work.lower, upper=work.upper, rows=rows)
        return path

    def run(self, job: dict[str, Any]) -> tuple[float, np.ndarray]:
        answer = self._folder / "answer.npy"
        print(json.dumps(job | {"answer": str(answer)}), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("seconds "):
                return float(line.split()[1]), np.load(answer)
        sys.exit("auto_LiRPA stopped; its error is above")


def race(
    peer: Peer | None, work: Workload, method: str, batches: tuple[int, ...]
) -> dict[str, Any]:
    """The peer gets the fastest of its batch sizes and options. Then the two take turns."""
    ours, count = margins(work, method), len(work.labels)
    first = seconds(ours)
    if peer is None:
        best = side_by_side({"ours": ours}, rounds=3)["ours"]
        return {"boxes": count, "compile_seconds": first - best, "ms_per_box": 1e3 * best / count}
    job = {"problem": str(peer.describe(work)), "method": PEER_METHODS[method], "count": count}
    jobs = [job | {"batch": b, "options": options} for b in batches for options in PEER_OPTIONS]
    best = min(jobs, key=lambda job: min(peer.run(job)[0] for _ in range(2)))
    turns = [(seconds(ours), *peer.run(best)) for _ in range(7)]
    our_time, peer_time = (min(turn[i] for turn in turns) for i in (0, 1))
    found, theirs = np.asarray(ours()), turns[0][2]
    return {
        "boxes": count,
        "compile_seconds": first - our_time,
        "ms_per_box": 1e3 * our_time / count,
        "peer_ms_per_box": 1e3 * peer_time / count,
        "speedup": peer_time / our_time,
        "peer_settings": {"batch": best["batch"], **best["options"]},
        "verified": {"ours": (found > 0).mean(), "peer": (theirs > 0).mean()},
        "median_margin_over_the_peer": float(np.median(found - theirs)),
    }


def races(peer: Peer | None) -> dict[str, Any]:
    digits = workloads.mnist(2, 0.02)
    entries = {
        "acas_xu": (workloads.acas_xu(4096), "crown", (128, 256, 1024)),
        "mnist_256x6": (workloads.mnist(6, 0.02).thinned(4), "crown", (1, 4, 16)),
        "oval_base": (workloads.oval(32), "crown", (1, 8, 32)),
    }
    if not BRIEF:
        entries["acas_xu_large_boxes"] = workloads.acas_xu(2048, 2), "crown", (256, 1024)
        entries["mnist_256x2"] = digits, "crown", (1, 4, 16, 50)
        entries["acas_xu_alpha"] = workloads.acas_xu(128), "alpha-crown", (128,)
        entries["mnist_256x2_alpha"] = digits.thinned(10), "alpha-crown", (4, 20)
    return {name: race(peer, *entry) for name, entry in entries.items()}


def against(python: str | None) -> dict[str, Any]:
    if python is None:
        return races(None)
    command = [python, Path(__file__).with_name("lirpa_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, tempfile.TemporaryDirectory() as folder:
        return races(Peer(process, Path(folder)))


def gradient_cost(work: Workload) -> dict[str, float]:
    """The time of the radii at the boxes' centres with their sum's gradient, over that without."""

    def total(graph: verify.Graph, x: jax.Array) -> jax.Array:
        radius = functools.partial(verify.radius, graph, max_radius=0.5)
        return jax.vmap(radius)(x, work.labels).sum()

    ways = {
        "radius": total,
        "in_x": jax.value_and_grad(total, 1),
        "in_weights": jax.value_and_grad(total),
    }
    given = work.graph(), jax.device_put((work.lower + work.upper) / 2)
    best = side_by_side({k: functools.partial(jax.jit(f), *given) for k, f in ways.items()}, 4)
    ratios = {name: best[name] / best["radius"] for name in ("in_x", "in_weights")}
    return {"ms_per_radius": 1e3 * best["radius"] / len(work.labels), **ratios}


def gradient_costs() -> dict[str, dict[str, float]]:
    works = {
        "mnist_256x2": workloads.mnist(2, 0).thinned(4),
        "mnist_256x6": workloads.mnist(6, 0).thinned(20),
        "acas_xu": workloads.acas_xu(256),
        "oval_base": workloads.oval(8),
    }
    return {name: gradient_cost(work) for name, work in works.items()}


def resnet_cost(count: int) -> dict[str, float]:
    run = margins(workloads.resnet(count), "crown")
    return {"seconds_with_compilation": seconds(run), "peak_gib": peak_host_bytes() / 2**30}


def main(python: str | None = None) -> None:
    workloads.shared("networks")
    found, targets = {}, {}
    if not BRIEF:
        # Fresh processes, started while this one is small, so that each peak is its own.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            memory = {count: pool.apply(resnet_cost, (count,)) for count in (1, 256)}
        found = {"tightness": (tight := tightness()), "resnet_2b": memory}
        targets = {
            "as tight as the reference": min(tight["least_margin_over_the_reference"].values())
            > -1e-9,
            **{
                f"{method} verifies {share:.1%} at {radius}": tight["verified"][method][radius]
                >= share
                for method, shares in PEER_VERIFIES.items()
                for radius, share in shares.items()
            },
            "resnet_2b under 4 GiB": max(cost["peak_gib"] for cost in memory.values()) < 4,
        }
    speed, gradients = against(python), {} if BRIEF else gradient_costs()
    if python is not None:
        targets |= {f"{name}: 4 times auto_LiRPA": x["speedup"] >= 4 for name, x in speed.items()}
    for name, cost in gradients.items():
        targets[f"{name}: a gradient within 3 radii"] = max(cost["in_x"], cost["in_weights"]) <= 3
    report(found | {"speed": speed, "gradients": gradients}, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
