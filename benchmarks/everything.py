"""The accuracy tests and a brief run of every benchmark, on the default device, in ten minutes.

Usage: everything.py [FOLDER]. Each one's output goes in the folder, and a table of the main figures
is printed. The status is 1 if a result was wrong, or a run failed or was cut short. Speed targets
are for the full runs, and do not count here.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIMIT = 590
TESTS = [f"tests/test_{name}.py" for name in ("bounds", "elementary", "rounding", "as_it_runs")]
ALONE = ("kernels", "verifier", "as_it_runs", "quantify", "verdicts", "training", "rare", "sweep")
# These time nothing that the table shows, so they share the machine. The longest are first.
TOGETHER = (
    *(
        "tests",
        "accuracy",
        "labels",
        "robust",
        "any_metric",
        "demo",
        "votes",
        "regions",
        "stratified",
        "operators",
    ),
    *("pipeline", "noise", "startup", "implicit_gap", "audit"),
)
# The targets that hold at any size and on any device, by a part of their names.
MUST_HOLD = {
    "accuracy": "",
    "verdicts": "no contradiction",
    "sweep": "last cell",
    "implicit_gap": "within 1e-9",
    "stratified": "never under",
}
TABLE = {
    "Clopper-Pearson, bounds a second": ("kernels", "ordinary_counts", "points_per_second"),
    "the same, over SciPy": ("kernels", "ordinary_counts", "times_scipy_inside_jit"),
    "CROWN on ACAS Xu, ms a box": ("verifier", "speed", "acas_xu", "ms_per_box"),
    "CROWN on mnistfc 256x6, ms a box": ("verifier", "speed", "mnist_256x6", "ms_per_box"),
    "CROWN on OVAL, ms a box": ("verifier", "speed", "oval_base", "ms_per_box"),
    "`quantify`, 10,000 boxes and a million draws, s": ("quantify", "widths", "4_9 2", "seconds"),
    "`prove` on ACAS Xu, median s": ("verdicts", "acasxu", "seconds", "median"),
    "a step of CROWN-IBP, over a plain one": ("training", "over_plain", "crown-ibp"),
    "`noise.largest_scale` on mnistfc 256x2, s": ("rare", "speed", "2", "largest_scale"),
    "a sweep of 1e7 bounds to Zarr, s": ("sweep", "seconds"),
}


def run(folder: Path, end: float, environment: dict[str, str], name: str) -> dict | None:
    """Its report; an empty one if it has none to give; or None if it failed."""
    start, arguments = time.monotonic(), [HERE / f"{name}.py"]
    if name == "tests":
        arguments = ["-m", "pytest", "-q", *TESTS]
    out, log = folder / f"{name}.out", folder / f"{name}.log"
    with out.open("w") as stdout, log.open("w") as stderr:
        options = {"cwd": HERE.parent, "env": environment, "stdout": stdout, "stderr": stderr}
        try:
            status = subprocess.run(
                [sys.executable, *arguments], timeout=end - start, **options
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
    printed, found = out.read_text(), None
    if status is None:
        outcome = "was cut short"
    elif name != "tests" and printed.startswith("{"):
        found = json.loads(printed)
        wrong = [
            k for k, met in found["targets"].items() if MUST_HOLD.get(name, "\n") in k and not met
        ]
        outcome, found = (f"is WRONG: {wrong}", None) if wrong else ("ran", found)
    elif status == 0:
        outcome, found = "passed" if name == "tests" else "was skipped for want of its files", {}
    else:
        outcome = f"FAILED: see {out} and {log}"
    print(f"{name} {outcome} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
    return found


def main(place: str | None = None) -> int:
    end, folder = (
        time.monotonic() + LIMIT,
        Path(place or tempfile.mkdtemp(prefix="pacjax-")).resolve(),
    )
    folder.mkdir(parents=True, exist_ok=True)
    # An empty XLA_FLAGS keeps the tests from setting their own. Processes share a GPU's memory.
    environment = {"XLA_FLAGS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | dict(os.environ)
    job = partial(run, folder, end, environment | {"PACJAX_BRIEF": "1"})
    # Only one process can open a TPU.
    backend = subprocess.check_output(
        [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    )
    found = {name: job(name) for name in ALONE}
    with ThreadPoolExecutor(1 if b"tpu" in backend else min(os.cpu_count() or 1, 4)) as pool:
        found |= zip(TOGETHER, pool.map(job, TOGETHER), strict=True)

    machine = next((report["machine"] for report in found.values() if report), None)
    print(f"{machine}\n\n| work | measured |\n|---|---|")
    for row, path in TABLE.items():
        figure = f"{reduce(dict.__getitem__, path, found):.3g}" if found[path[0]] else ""
        print(f"| {row} | {figure} |")
    print(f"\nAll figures are in {folder}")
    return int(None in found.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
