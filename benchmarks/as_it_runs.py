"""What it costs to cover float32 execution: in time, in proofs and in certified noise.

Give the names of some parts to run only those: speed, noise, mnistfc, others, acasxu.
"""

import collections
import functools
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pacjax
import rare
import verdicts
import workloads
from common import BRIEF, report, side_by_side, sized
from pacjax import verify
from pacjax._branching import Problem, unrefuted_clauses


def speed() -> dict[str, dict[str, float]]:
    """A default CROWN call in float32, over one that ignores rounding, and the margin it loses."""
    with np.load(workloads.shared("data/mnist_test.npz")) as digits:
        x, y = np.float32(digits["x"][:128] / 255), digits["y"][:128].astype(int)
    cubes = (x - 0.02).clip(0, 1), (x + 0.02).clip(0, 1), y
    works = {"acas_xu": workloads.acas_xu(4096), "oval_base": workloads.oval(32)}
    for depth in sized((2, 6), ()):
        path = workloads.shared(f"networks/mnistfc/mnist-net_256x{depth}.onnx")
        works[f"mnist_256x{depth}"] = workloads.Workload(path, *cubes)
    found = {}
    for name, work in works.items():
        calls = {
            safe: functools.partial(
                jax.jit(
                    jax.vmap(functools.partial(verify.margin, round_outward=safe), (None, 0, 0, 0))
                ),
                work.graph(),
                *jax.device_put(work[1:]),
            )
            for safe in (False, True)
        }
        best, (plain, safe) = side_by_side(calls, rounds=8), (call() for call in calls.values())
        found[name] = {
            "ratio": best[True] / best[False],
            "median_margin": float(np.median(abs(plain))),
            "median_loss": float(np.median(plain - safe)),
        }
    return found


def noise() -> dict[int, float]:
    """The least ratio of a certificate's uniform noise at 1e-9 to that in real arithmetic."""
    found = {}
    for depth in sized((2, 4, 6), (2,)):
        model, rows = rare.mnist(depth)
        x, y = map(np.array, zip(*rows[: sized(5, 1)], strict=True))
        own, real = (
            pacjax.certify_tolerance(model, x, y, law="uniform", arithmetic=arithmetic).scales
            for arithmetic in ("own", "real")
        )
        found[depth] = float(np.divide(own, real).min())
    return found


def is_proved(model: Path, prop: Path, arithmetic: verify.Arithmetic) -> bool:
    """By alpha-CROWN on whole boxes, so that the clock plays no part."""
    unsafe = pacjax.load_vnnlib(prop)
    graph = verify.trace(pacjax.load_onnx(model), np.zeros(unsafe.n_inputs), arithmetic=arithmetic)
    return not all(left.any() for left in unrefuted_clauses(Problem.by_case(graph, unsafe)))


def lost_proofs(instances: list[verdicts.Instance]) -> dict[str, Any]:
    outcomes = collections.defaultdict(list)
    with jax.enable_x64(True):
        for model, prop, expected in instances:
            if expected == "unsat":
                proved = (one for one in ("own", "real") if is_proved(model, prop, one))
                outcomes[best := next(proved, "neither")].append(f"{model.name} {prop.name}")
                print(outcomes[best][-1], best, file=sys.stderr)
    counts = {name: len(outcomes[name]) for name in ("own", "neither")}
    return counts | {"only_in_real_arithmetic": outcomes["real"]}


def others() -> dict[str, Any]:
    named = [
        (next(folder.glob("*.onnx")), next(folder.glob("*.vnnlib")), "unsat")
        for folder in (workloads.shared(f"networks/{name}") for name in ("eran", "cifar10_resnet"))
    ]
    return lost_proofs(verdicts.others() + named + verdicts.listed("oval21"))


def acasxu() -> dict[str, Any]:
    """The verdicts and their total time, compiling included."""
    found = {}
    with jax.enable_x64(True):
        for arithmetic in ("real", "own"):
            jax.clear_caches()
            answers = [
                (
                    expected,
                    pacjax.prove(
                        pacjax.load_onnx(model), pacjax.load_vnnlib(prop), arithmetic=arithmetic
                    ),
                )
                for model, prop, expected in verdicts.listed("acasxu")
            ]
            found[arithmetic] = {
                "missed": sum(expected != answer.verdict for expected, answer in answers),
                "seconds": sum(answer.seconds for _, answer in answers),
            }
    return found


PARTS = {
    "speed": speed,
    "noise": noise,
    "mnistfc": lambda: lost_proofs(verdicts.listed("mnistfc")),
    "others": others,
    "acasxu": acasxu,
}
TARGETS = {
    "speed": ("CROWN within 1.5 times", lambda r: max(x["ratio"] for x in r.values()) <= 1.5),
    "noise": ("uniform noise within 2%", lambda r: min(r.values()) >= 0.98),
    "mnistfc": ("no proof lost on mnistfc", lambda r: not r["only_in_real_arithmetic"]),
    "acasxu": (
        "ACAS Xu decided within 1.5 times",
        lambda r: not r["own"]["missed"] and r["own"]["seconds"] <= 1.5 * r["real"]["seconds"],
    ),
}


def main(*names: str) -> None:
    if not {*names} <= {*PARTS}:
        sys.exit(__doc__)
    results = {name: PARTS[name]() for name in names or (["speed"] if BRIEF else PARTS)}
    met = {text: holds(results[name]) for name, (text, holds) in TARGETS.items() if name in results}
    report(results, met)


if __name__ == "__main__":
    main(*sys.argv[1:])
