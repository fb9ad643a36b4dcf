"""`prove` on VNN-COMP's instances, against the competition's answers.

Usage: verdicts.py [SECONDS] [acasxu] [mnistfc] [others], by default all three at 120 s each.
"""

import csv
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pacjax
from common import peak_host_bytes, report, sized
from workloads import shared

OTHERS = {"ml4acopf": "unsat", "nn4sys": "unsat", "yolo": "unsat", "tllverifybench": "sat"}
Instance = tuple[Path, Path, str]


def listed(name: str) -> list[Instance]:
    folder = shared(f"networks/{name}")
    with (folder / "expected.csv").open() as file:
        rows = list(csv.DictReader(file))[:: sized(1, 40)]
    return [(*(folder / row[key] for key in list(row)[:2]), row["expected"]) for row in rows]


def others() -> list[Instance]:
    return [
        (next(folder.glob("*.onnx.gz")), prop, answer)
        for name, answer in (OTHERS | {"vit": "unsat"}).items()
        for folder in [shared(f"networks/{name}")]
        for prop in sorted(folder.glob("*.vnnlib.gz"))
    ]


def decided(instances: list[Instance], seconds: float) -> dict[str, Any]:
    """Networks of one shape share their compiled programs, so only the first pays for them."""
    rows = []
    for model, prop, expected in instances:
        found = pacjax.prove(pacjax.load_onnx(model), pacjax.load_vnnlib(prop), seconds=seconds)
        rows.append((f"{model.parent.name} {model.name} {prop.name}", expected, found))
        print(
            *rows[-1][:2],
            found.verdict,
            found.method,
            f"{found.seconds:.1f} s",
            found.boxes,
            file=sys.stderr,
        )
    times = [found.seconds for *_, found in rows if found.verdict != "unknown"] or [np.nan]
    return {
        "expected_and_found": Counter(
            f"{expected}, {found.verdict}" for _, expected, found in rows
        ),
        "seconds": {"median": np.median(times), "most": max(times), "total": sum(times)},
        "missed": [
            name for name, expected, found in rows if found.verdict != expected in ("sat", "unsat")
        ],
        "contradictions": [
            name for name, *both in rows if {both[0], both[1].verdict} == {"sat", "unsat"}
        ],
    }


def main(arguments: list[str]) -> None:
    seconds = float(arguments.pop(0)) if arguments and arguments[0].isdigit() else 120
    names = arguments or sized(["acasxu", "mnistfc", "others"], ["acasxu"])
    if not {*names} <= {"acasxu", "mnistfc", "others"}:
        sys.exit(__doc__)
    jax.config.update("jax_enable_x64", True)
    results = {n: decided(others() if n == "others" else listed(n), seconds) for n in names}
    targets = {"no contradiction": not any(part["contradictions"] for part in results.values())}
    if "acasxu" in results:
        targets["ACAS Xu: all decided"] = not results["acasxu"]["missed"]
    if "mnistfc" in results:
        targets["mnistfc: all 22 counterexamples"] = (
            results["mnistfc"]["expected_and_found"]["sat, sat"] >= 22
        )
    if "others" in results:
        missed = {name.split()[0] for name in results["others"]["missed"]}
        targets |= {f"{name}: the competition's answer": name not in missed for name in OTHERS}
        targets["within 8 GiB"] = peak_host_bytes() <= 8 * 2**30
    report({"seconds_each": seconds, "peak_bytes": peak_host_bytes(), **results}, targets)


if __name__ == "__main__":
    main(sys.argv[1:])
