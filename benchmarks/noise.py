"""Flip rates of logistic regression on real data, under Gaussian noise and a real quantiser.

`python benchmarks/noise.py [--figure docs/noise.png]` needs scikit-learn, which bundles the data.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.linear_model import LogisticRegression

import common
import pacjax
from pacjax import noise

DELTA, PAIRS, TARGETS = 0.05, 100, (0.02, 0.05)
SIGMAS, BITS = np.logspace(-2, 2, 17), np.arange(1, 11)


def tasks() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    x, y = datasets.load_digits(return_X_y=True)
    pair = np.isin(y, (3, 8))
    cancer = datasets.load_breast_cancer(return_X_y=True)
    return {"digits 3 and 8": (x[pair], y[pair]), "breast cancer": cancer, "ten digits": (x, y)}


def measure(x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Half the rows fix the scaling to [0, 1] and the model. The other half are counted."""
    rng = np.random.RandomState(0)
    train, held = np.array_split(rng.permutation(len(x)), [len(x) // 2])
    width = np.ptp(x[train], axis=0)
    x = np.clip((x - x[train].min(axis=0)) / np.where(width > 0, width, 1), 0, 1)
    fitted, x = LogisticRegression(max_iter=1000).fit(x[train], y[train]), x[held]
    w, b, clean = fitted.coef_, fitted.intercept_, fitted.predict(x)
    if len(w) == 1:
        w, b = np.r_[0 * w, w], np.r_[0, b]

    def flip_rate(changed: Any) -> float:
        return float(np.mean(fitted.predict(np.asarray(changed)) != clean))

    def observed(sigma: float) -> float:
        # Near 0.5, independent draws would scatter by more than the bound's lead over the truth.
        draws = (rng.normal(0, sigma, x.shape) for _ in range(PAIRS))
        return float(np.mean([flip_rate(x + sign * draw) for draw in draws for sign in (1, -1)]))

    def certified(claim: str, target: float) -> float | None:
        options: dict[str, Any] = {"target": target, "delta": DELTA, "claims": [claim]}
        found = pacjax.certify_noise(
            lambda x: jnp.dot(w, x) + b, x, domain=(0, 1), seed=0, arithmetic="real", **options
        )
        return found.certified(claim)

    decoded = [np.asarray(noise.quantise(x, bits, 0.0, 1.0)) for bits in BITS]
    return {
        "points": len(x),
        "classes": len(w),
        "observed": [observed(sigma) for sigma in SIGMAS],
        "bound": jax.vmap(lambda s: noise.flip_rate_bound(w, b, x, s, DELTA))(SIGMAS).tolist(),
        "quantiser_sigma": [float(np.sqrt(np.mean((one - x) ** 2))) for one in decoded],
        "quantiser_flip_rate": [flip_rate(one) for one in decoded],
        "certified": {
            str(target): {name: certified(name, target) for name in ("sigma", "bits", "verified")}
            for target in TARGETS
        },
    }


def draw(results: dict[str, Any], estimate: list[float], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    covers, saturates, falls = figure.subplots(1, 3)
    for index, (name, row) in enumerate(results.items()):
        for axes in (covers, saturates):
            axes.plot(SIGMAS, row["bound"], color=f"C{index}", label=name if axes is covers else "")
            axes.plot(SIGMAS, row["observed"], ".", color=f"C{index}")
        falls.plot(BITS, row["quantiser_sigma"], "o.."[index], color=f"C{index}")
    covers.plot([], [], ".-", color="0.3", label="bound (line) and observed (dots)")
    falls.plot(BITS, estimate, "--", color="0.3", label="estimate from the cell's width")
    saturates.axhline(0.5, color="0.3", linestyle=":", linewidth=1)
    sigma = "\N{GREEK SMALL LETTER SIGMA}"
    shared = {"xscale": "log", "xlabel": f"noise {sigma}", "ylabel": "flip rate"}
    covers.set(title="The bound covers the flip rate", yscale="log", xlim=(0.009, 1.1), **shared)
    covers.set_ylim(2e-4, 1.2)
    saturates.set(title="A binary vote saturates at 0.5", **shared)
    falls.set(title=f"{sigma} falls as the bit rate rises", yscale="log")
    falls.set(xlabel="bits a feature", ylabel=f"quantiser's {sigma}")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path, help="where to write the figure")
    path = parser.parse_args().figure
    jax.config.update("jax_enable_x64", True)
    results = {name: measure(*data) for name, data in [*tasks().items()][: common.sized(3, 1)]}
    estimate = noise.estimated_uniform_sigma(BITS, 1.0).tolist()
    if path is not None:
        draw(results, estimate, path)
    rows = results.values()
    binary = [row for row in rows if row["classes"] == 2]
    common.report(
        {
            "delta": DELTA,
            "sigmas": SIGMAS.tolist(),
            "bits": BITS.tolist(),
            "estimated_sigma": estimate,
            "data": results,
        },
        {
            "the bound covers the observed flip rate at every sigma": all(
                np.greater_equal(row["bound"], row["observed"]).all() for row in rows
            ),
            "a binary vote saturates at 0.5": all(
                max(row["bound"]) <= 0.5 and row["observed"][-1] > 0.49 for row in binary
            ),
            "sigma falls as the bit rate rises": all(
                (np.diff(row["quantiser_sigma"]) < 0).all() for row in rows
            ),
        },
    )


if __name__ == "__main__":
    main()
