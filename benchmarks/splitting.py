"""`pacjax verify` and `pacjax check` on mnistfc and OVAL, beside alpha-beta-CROWN.

Usage: splitting.py [PEER.json] [mnistfc] [oval21], where `abcrown_peer.py` wrote the JSON on this
machine. Every command is a new process with an empty compilation cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from abcrown_peer import SECONDS, instances

from common import report
from workloads import shared


def timed(*words: Any) -> tuple[dict[str, Any], float]:
    with tempfile.TemporaryDirectory() as cache:
        command, start = [sys.executable, "-m", "pacjax", *words, "--json"], time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": cache}
        )
        return json.loads(done.stdout), time.perf_counter() - start


def run(folder: Path, network: str, prop: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        limit = "--seconds", str(SECONDS[folder.name])
        found, seconds = timed("verify", folder / network, folder / prop, *limit, "--out", out)
        row = {"verdict": found["verdict"], "seconds": seconds}
        if found["verdict"] != "unknown":
            files = "--model", folder / network, "--property", folder / prop
            checked, row["check_seconds"] = timed("check", out, *files, "--strict")
            row |= {"passed": checked["passed"], "split": found["method"] == "neuron splitting"}
            row["megabytes"] = Path(out, "regions.npz").stat().st_size / 1e6
    print(network, prop, json.dumps(row), file=sys.stderr)
    return row


def main(arguments: list[str]) -> None:
    peers = [json.loads(Path(one).read_text()) for one in arguments if one.endswith(".json")]
    names = [one for one in arguments if not one.endswith(".json")] or [*SECONDS]
    if not {*names} <= {*SECONDS}:
        sys.exit(__doc__)
    ours, expected, results, targets = {}, {}, {}, {}
    for name in names:
        folder, keys = shared(f"networks/{name}"), []
        for network, prop, answer in instances(folder):
            keys.append(key := f"{network} {prop}")
            ours[key], expected[key] = run(folder, network, prop), answer
        results[name] = counts = [
            sum(tool[key]["verdict"] == expected[key] for key in keys) for tool in (ours, *peers)
        ]
        targets[f"{name}: as many as the peer"] = counts[0] >= max(counts)
    if "mnistfc" in names:
        targets["mnistfc: 38 proofs"] = results["mnistfc"][0] >= 38
    decided = {key: row for key, row in ours.items() if row["verdict"] != "unknown"}
    split = {key: row for key, row in decided.items() if row["split"]}
    shares = [row["check_seconds"] / row["seconds"] for row in split.values()]
    checks, finds = (sum(row[k] for row in split.values()) for k in ("check_seconds", "seconds"))
    results["check_over_finding"] = {"median": median(shares), "in_all": checks / finds}
    targets["no contradiction"] = all(row["verdict"] == expected[k] for k, row in decided.items())
    targets["every check passes"] = all(row["passed"] for row in decided.values())
    targets["a check takes half the time"] = median(shares) <= 0.5
    for peer in peers:
        both = [k for k in split if peer[k]["split"] and peer[k]["verdict"] == "unsat"]
        times = [median(tool[key]["seconds"] for key in both) for tool in (ours, peer)]
        results["where_both_split"] = {"instances": len(both), "median_seconds": times}
        targets["as fast as the peer"] = times[0] <= times[1]
    report(results | {"instances": ours}, targets)


if __name__ == "__main__":
    main(sys.argv[1:])
