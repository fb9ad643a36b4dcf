"""Time of the exact audit of Clopper-Pearson, at n = 1e3 and 1e4, with and without a region."""

from functools import partial

import jax
import numpy as np
from scipy import stats

from common import peak_host_bytes, report, seconds, side_by_side, sized
from pacjax import audit, bounds

DELTA, RISK, CURVE = 0.05, 0.1, 300


def reference(n: int, mass: float) -> float:
    """From SciPy alone. The bound misses when the errors' own tail is under delta."""
    outside, rate = np.arange(n + 1), RISK / (1 - mass)
    most = stats.binom.ppf(DELTA, outside, rate) - 1
    return stats.binom.pmf(outside, n, 1 - mass) @ stats.binom.cdf(most, outside, rate)


def measure(n: int, mass: float) -> dict[str, float]:
    bound = partial(bounds.verified_clopper_pearson, mass=mass, delta=DELTA)
    miss = partial(audit.miss_probability, bound, n, mass=mass)
    first = seconds(partial(miss, RISK))  # with any compilation
    works = {
        "one_risk_seconds": partial(miss, RISK),
        f"{CURVE}_risks_seconds": partial(miss, np.linspace(0, 1 - mass, CURVE)),
    }
    worst = []
    return {
        "n": n,
        "mass": mass,
        "first_call_seconds": first,
        **side_by_side(works, rounds=2),
        "worst_case_seconds": seconds(lambda: worst.append(audit.worst_case(bound, n, mass=mass))),
        "worst_case": worst[0].probability,
        "relative_error": abs(miss(RISK) / reference(n, mass) - 1),
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    cases = [measure(n, mass) for n in sized((1000, 10_000), (1000,)) for mass in (0.0, 0.5)]
    peak = peak_host_bytes() / 2**20
    report(
        {"cases": cases, "peak_host_mib": peak},
        {
            "one risk in a second": all(c["one_risk_seconds"] < 1 for c in cases),
            "a curve in 10 seconds": all(c[f"{CURVE}_risks_seconds"] < 10 for c in cases),
            "the worst case in a minute": all(c["worst_case_seconds"] < 60 for c in cases),
            "under 1 GiB": peak < 1024,
            "agrees with SciPy": all(c["relative_error"] < 1e-11 for c in cases),
            "the bound holds": all(c["worst_case"] <= DELTA for c in cases),
        },
    )


if __name__ == "__main__":
    main()
