"""alpha-beta-CROWN without its MIP solver, on the instances of `splitting.py`. It prints JSON.

Usage: abcrown_peer.py ABCROWN.py NETWORKS [mnistfc] [oval21], with the Python that it is installed
for. The settings are its own for VNN-COMP 2021, with a batch that suits a CPU. Its time limit
leaves out its start-up.
"""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS = {"mnistfc": 60, "oval21": 120}
FLAGS = {
    "mnistfc": "--lr_beta 0.03 --branching_candidates 5 --pgd_restarts 100",
    "oval21": "--lr_beta 0.01 --branching_candidates 10 --conv_mode matrix --pgd_order middle",
}
COMMON = "--batch_size 256 --branching_reduceop max --start_save_best -1"


def instances(folder: Path) -> list[tuple[str, str, str]]:
    """The network, the property and the competition's answer. Of mnistfc, those that hold."""
    wanted = ("unsat",) if folder.name == "mnistfc" else ("unsat", "sat")
    with (folder / "expected.csv").open() as file:
        rows = [(row["network"], row["property"], row["expected"]) for row in csv.DictReader(file)]
    return [row for row in rows if row[2] in wanted]


def run(program: str, folder: Path, network: str, prop: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        result, config, plain = (Path(scratch, name) for name in ("out", "cpu.yaml", "p.vnnlib"))
        config.write_text("general: {device: cpu}")
        text = (folder / prop).read_bytes()
        plain.write_bytes(gzip.decompress(text) if prop.endswith(".gz") else text)
        files = ["--config", config, "--onnx_path", folder / network, "--vnnlib_path", plain]
        limits = ["--timeout", str(SECONDS[folder.name]), "--results_file", result]
        flags = f"{COMMON} {FLAGS[folder.name]}".split()
        command = [sys.executable, program, *files, *limits, *flags]
        start = time.perf_counter()
        log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        verdict, seconds = result.read_text().split()[0], time.perf_counter() - start
    return {"verdict": verdict, "seconds": seconds, "split": "BaB round" in log}


if __name__ == "__main__":
    program, networks, *names = sys.argv[1:]
    found = {}
    for folder in (Path(networks, name).resolve() for name in names or SECONDS):
        for network, prop, _ in instances(folder):
            found[f"{network} {prop}"] = one = run(program, folder, network, prop)
            print(network, prop, json.dumps(one), file=sys.stderr)
    print(json.dumps(found, indent=2))
