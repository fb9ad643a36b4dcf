"""What a user waits for with nothing compiled: `--help`, a first CROWN, and first certificates.

Usage: startup.py [OTHER_CHECKOUT]. Another version of pacjax then takes turns with this one.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BRIEF, report, sized
from workloads import SHARED

ROOT = Path(__file__).resolve().parent.parent
CERTIFY = (
    "-m pacjax certify model.onnx --test held_out.csv --design train.csv --out out --overwrite"
)
# Each with the most that it should take, over `import scipy.stats`.
QUICK = {
    "certify --predictions predictions.csv": 2,
    "stratify pool.csv --budget 300 --seed 0 --out plan": 3,
    "stratify --labels plan/labels.csv": 3,
}
ACAS = [
    f"{SHARED}/networks/acasxu/{name}"
    for name in ("ACASXU_run2a_4_3_batch_2000.onnx", "prop_3.vnnlib")
]
COMPILE = """
import sys, time, verifier, workloads
run = verifier.margins(workloads.acas_xu(int(sys.argv[2])), sys.argv[1])
start = time.perf_counter()
run.func.lower(*run.args).compile()
print(time.perf_counter() - start)
"""


def cost(arguments: list[str], checkout: Path, folder: Path) -> dict[str, float]:
    """Of a fresh process. `COMPILE` times itself."""
    cold = {
        "PYTHONPATH": os.pathsep.join([str(checkout), str(ROOT / "benchmarks")]),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    if "--budget" in arguments:
        shutil.rmtree(folder / "plan", ignore_errors=True)
    start, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | cold,
        capture_output=True,
        check=False,
    )
    found = {"seconds": time.perf_counter() - start, "cpu_seconds": sum(os.times()[2:4]) - before}
    if done.returncode and "--seconds" not in arguments:  # a verdict may be unknown
        sys.exit(done.stderr.decode())
    if "--budget" in arguments:
        labeller = [sys.executable, shutil.copy(ROOT / "examples" / "label_rows.py", folder)]
        subprocess.run([*labeller, "plan/labels.csv"], cwd=folder, check=True)
    return {"seconds": float(done.stdout)} if COMPILE in arguments else found


def main(other: str | None = None) -> None:
    checkouts = {"ours": ROOT} | ({"other": Path(other).resolve()} if other else {})
    jobs = {"import jax": (["-c", "import jax"], 7), "help": (["-m", "pacjax", "--help"], 7)}
    if not BRIEF:
        jobs["scipy.stats"] = ["-c", "import scipy.stats"], 7
        jobs["certify"] = CERTIFY.split(), 1
        for line in QUICK:
            saving = [] if "--out" in line else ["--out", "out"]
            jobs[line] = ["-m", "pacjax", *line.split(), *saving, "--overwrite"], 3
    if SHARED.exists():
        jobs["crown"] = ["-c", COMPILE, "crown", "4096"], 3
    if SHARED.exists() and not BRIEF:
        jobs["alpha-crown"] = ["-c", COMPILE, "alpha-crown", "128"], 1
        for command in ("verify", "quantify"):
            jobs[command] = ["-m", "pacjax", command, *ACAS, "--seconds", "10"], 2
    found: dict[str, dict] = {name: {} for name in checkouts}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "certify" in jobs:
            cost([shutil.copy(ROOT / "examples" / "make_files.py", folder)], ROOT, folder)
        for job, (arguments, rounds) in jobs.items():
            turns = [
                {whose: cost(arguments, checkout, folder) for whose, checkout in checkouts.items()}
                for _ in range(sized(rounds, 1))
            ]
            for whose in checkouts:
                runs = [turn[whose] for turn in turns]
                found[whose][job] = {key: min(run[key] for run in runs) for key in runs[0]}
    ours = found["ours"]
    ratio = ours["help"]["seconds"] / ours["import jax"]["seconds"]
    targets = {"--help under 0.7 imports": ratio < 0.7}
    for line in QUICK.keys() & ours.keys():
        ours[line]["over_scipy_stats"] = over = (
            ours[line]["seconds"] / ours["scipy.stats"]["seconds"]
        )
        targets[f"{line}: {QUICK[line]} imports of scipy.stats"] = over <= QUICK[line]
    for command in {"verify", "quantify"} & ours.keys():
        targets[f"{command} returns within 12 s"] = ours[command]["seconds"] <= 12
    report(found | {"help_over_import_jax": ratio}, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
