"""How often whole certificates, from fitting to the bound, miss a risk that is known exactly.

Usage: pipeline.py [REPEATS]
"""

import sys
from pathlib import Path

import jax
from scipy import stats

from common import report, sized

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_risks import PROBLEMS, PROTOCOLS, repeated

DELTA = 0.2


def main(repeats: int = sized(300, 3)) -> None:
    jax.config.update("jax_enable_x64", True)
    found, targets = {}, {}
    for name, problem in [*PROBLEMS.items()][: sized(None, 1)]:
        outcomes = repeated(problem, DELTA, fits=repeats, samples_per_fit=1)
        for protocol in PROTOCOLS:
            misses = sum(o.missed for o in outcomes[protocol])
            limits = [o.limit for o in outcomes[protocol] if o.limit is not None]
            found[f"{name}, {protocol}"] = {
                "share_missed": misses / repeats,
                "share_rejected": 1 - len(limits) / repeats,
                "median_bound_over_truth": float(stats.quantile(limits, 0.5)) if limits else None,
            }
            if protocol == "overconfident":
                continue  # its assumption is false, so it promises nothing
            # An exact bound misses nearly delta of the time, so allow for the repeats' own noise.
            targets[f"{name}, {protocol}"] = stats.binom.sf(misses - 1, repeats, DELTA) > 0.001
    report({"delta": DELTA, "repeats": repeats, "certificates": found}, targets)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
