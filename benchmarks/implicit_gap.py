"""Bound (1): batched in pacjax, against loops of SciPy's `brentq` and `logsumexp`."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special, stats

from common import report, seconds, side_by_side, sized
from pacjax import published

POINTS, PEER_POINTS = 100_000, 200


def draw(n: int) -> tuple[np.ndarray, ...]:
    """Points at which the gap is positive at this n, so that every one needs a search."""
    rng = np.random.default_rng(0)
    mass, delta = rng.uniform(0.01, 0.6, POINTS), 10 ** rng.uniform(-6, -1, POINTS)
    room = np.sqrt(-np.log(delta) / (2 * n)) * (1 - mass) / mass
    return (
        rng.uniform(0, 0.8, POINTS) * np.minimum(room, 0.25),
        np.full(POINTS, float(n)),
        mass,
        delta,
    )


def with_scipy(risk: float, n: float, mass: float, delta: float, *, pruned: bool) -> float:
    """The weights are computed once per point, outside the search."""
    reach = 12 * np.sqrt(n * mass * (1 - mass)) + 12 if pruned else n
    j = np.arange(max(1, int(n * (1 - mass) - reach)), min(n, int(n * (1 - mass) + reach)) + 1)
    log_weights, offsets = stats.binom.logpmf(j, n, 1 - mass), (n - j) * risk / j

    def excess(gap: float) -> float:
        return special.logsumexp(log_weights - 2 * n * (offsets + gap) ** 2) - np.log(delta)

    return optimize.brentq(excess, 0, 1, xtol=1e-12) if excess(0) > 0 else 0.0


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    batches = {n: tuple(map(jnp.asarray, draw(n))) for n in (100, 1000, 1_000_000)}
    ours = {f"n={n}": lambda b=batch: published.implicit_gap(*b) for n, batch in batches.items()}
    first_call = seconds(ours["n=1000"])
    rows = np.array(draw(1000)).T[:PEER_POINTS]
    peers = {
        name: lambda pruned=pruned: np.array([with_scipy(*row, pruned=pruned) for row in rows])
        for name, pruned in (("scipy", False), ("scipy_pruned", True))
    }
    best = side_by_side(ours | peers, rounds=sized(9, 3))
    each = {name: t / (PEER_POINTS if name in peers else POINTS) for name, t in best.items()}
    speedup = {name: each[name] / each["n=1000"] for name in peers}
    growth = each["n=1000000"] / each["n=100"]
    error = np.abs(np.asarray(ours["n=1000"]())[:PEER_POINTS] - peers["scipy"]()).max()
    report(
        {
            "microseconds_per_point": {name: t * 1e6 for name, t in each.items()},
            "speedup_at_n_1000": speedup,
            "cost_of_n_1e6_over_n_100": growth,
            "compile_seconds": first_call - best["n=1000"],
            "largest_difference_from_scipy": error,
        },
        {
            "500 times SciPy": speedup["scipy"] >= 500,
            "n = 1e6 within 1.5 times n = 100": growth <= 1.5,
            "within 1e-9": error <= 1e-9,
        },
    )


if __name__ == "__main__":
    main()
