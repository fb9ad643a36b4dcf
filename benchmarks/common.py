"""Timing, and the description of the machine, for every benchmark."""

import json
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

import pacjax

# `everything.py` sets this, to fit every benchmark into ten minutes.
BRIEF = bool(os.environ.get("PACJAX_BRIEF"))


def sized(full: Any, brief: Any) -> Any:
    return brief if BRIEF else full


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def side_by_side(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each one's best time. They take turns, so a slow spell of the machine hits them all."""
    times = [{name: seconds(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: min(row[name] for row in times) for name in contenders}


def machine() -> dict[str, Any]:
    processor, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(":")[2].strip() if names else processor
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy")}
    return {
        "platform": jax.default_backend(),
        "devices": [device.device_kind for device in jax.devices()],
        "processor": processor,
        "cores": os.cpu_count(),
        "versions": {"python": platform.python_version(), "pacjax": pacjax.__version__, **packages},
    }


def peak_host_bytes() -> int:
    import resource  # not on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def report(results: dict[str, Any], targets: Mapping[str, bool]) -> None:
    """Print one JSON object, and exit with status 1 if a target was missed."""
    met = {name: bool(value) for name, value in targets.items()}
    print(json.dumps({"machine": machine(), **results, "targets": met}, indent=2))
    sys.exit(0 if all(met.values()) else 1)
