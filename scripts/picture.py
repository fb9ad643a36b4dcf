"""Draw the README's picture, docs/picture.png. The data is scikit-learn's breast cancer set."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from sklearn.datasets import load_breast_cancer
from sklearn.neural_network import MLPClassifier

from pacjax import audit, bounds, published, regions

FEATURES = ["worst radius", "worst texture"]


def draw_regions(axes: Any) -> None:
    data = load_breast_cancer()
    x = data.data[:, [list(data.feature_names).index(name) for name in FEATURES]]
    design, test = np.split(np.random.default_rng(0).permutation(len(x)), [300])
    mean, spread = x[design].mean(axis=0), x[design].std(axis=0)
    network = MLPClassifier((16,), learning_rate_init=0.01, max_iter=2000, random_state=0)
    network.fit((x[design] - mean) / spread, data.target[design])
    (w1, w2), (b1, b2) = network.coefs_, network.intercepts_

    def model(x: jax.Array) -> jax.Array:
        logit = jax.nn.relu((x - mean) / spread @ w1 + b1) @ w2 + b2
        return jax.numpy.concatenate([0 * logit, logit])

    boxes = regions.fit(model, x[design], data.target[design], n_boxes=8).boxes
    colours = ["tab:orange", "tab:blue"]
    for lower, upper, label in zip(*boxes, strict=True):
        style = {"facecolor": (colours[label], 0.12), "edgecolor": colours[label], "linewidth": 0.8}
        axes.add_patch(Rectangle(lower, *(upper - lower), **style))
    x, y = x[test], data.target[test]
    held = boxes.contains(x, y)
    for label, name in enumerate(data.target_names):
        axes.scatter(
            *x[held & (y == label)].T, s=7, c=colours[label], label=f"proved right: {name}"
        )
    axes.scatter(*x[~held].T, s=18, c="black", marker="x", linewidths=0.8, label="left to test")
    axes.set(xlabel=FEATURES[0], ylabel=FEATURES[1], xlim=(7, 37), ylim=(10, 52))
    axes.set_title("Verified boxes, and held-out points")
    axes.legend(loc="upper right", fontsize=8, framealpha=1)


def draw_misses(axes: Any, n: int = 100, mass: float = 0.3423, delta: float = 0.05) -> None:
    risks, observed = np.linspace(0, 0.4, 400), np.arange(n + 1) / n
    paper = np.asarray(observed + published.implicit_gap(observed, n, mass, delta))
    claims = {
        "the paper's bound (1)": ("tab:red", lambda errors, _: paper[errors]),
        "pacjax's sound bound": (
            "tab:green",
            lambda errors, k: bounds.verified_clopper_pearson(errors, k, mass, delta),
        ),
    }
    for name, (colour, claim) in claims.items():
        axes.plot(risks, audit.miss_probability(claim, n, risks, mass=mass), c=colour, label=name)
    axes.axhline(delta, c="0.3", linestyle=":", label=f"the stated δ = {delta}")
    axes.set(xlabel="true error rate", ylabel="chance that the bound is too low")
    axes.set_title(f"An exact audit, at n = {n} and a mass of {mass:.2f}")
    axes.legend(fontsize=8, frameon=False)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    figure = Figure(figsize=(10, 3.8), dpi=100, layout="constrained")
    for draw, axes in zip((draw_regions, draw_misses), figure.subplots(1, 2), strict=True):
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).resolve().parent.parent / "docs" / "picture.png")
