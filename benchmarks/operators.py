"""How tight the rules for normalisation and attention are, and what a vision transformer costs.

Usage: operators.py [PEER_PYTHON], the interpreter of an environment that has auto_LiRPA 0.7.1.
"""

import functools
import json
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import pacjax
import workloads
from common import BRIEF, peak_host_bytes, report, sized
from pacjax import verify

POINTS, MAX_RADIUS = 21, 0.2


class NormalisedMlp(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for i in range(2):
            x = nn.relu(nn.LayerNorm(1e-5, name=f"norm{i}")(nn.Dense(32, name=f"dense{i}")(x)))
        return nn.Dense(10, name="last")(x)


class Attention(nn.Module):
    """One block of a transformer, on four tokens with two heads."""

    normalised: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def norm(name: str, x: jax.Array) -> jax.Array:
            return nn.LayerNorm(1e-5, name=name)(x) if self.normalised else x

        x = nn.Dense(16, name="embed")(x.reshape(4, 16))
        x += self.param("places", nn.initializers.normal(0.5), (4, 16))
        h = norm("norm0", x)
        q, k, v = (nn.Dense(16, name=name)(h).reshape(4, 2, 8) for name in "qkv")
        x += nn.Dense(16, name="out")(nn.dot_product_attention(q, k, v).reshape(4, 16))
        x += nn.Dense(16, name="down")(nn.relu(nn.Dense(32, name="up")(norm("norm1", x))))
        return nn.Dense(10, name="last")(x.mean(axis=0))


MODELS = {
    "layer_norm_mlp": NormalisedMlp(),
    "attention": Attention(normalised=False),
    "attention_with_layer_norm": Attention(normalised=True),
}


def trained(module: nn.Module, x: np.ndarray, y: np.ndarray) -> Any:
    adam = optax.adamw(1e-2, weight_decay=0.05)

    def loss(weights: Any, rows: jax.Array) -> jax.Array:
        scores = jax.vmap(functools.partial(module.apply, weights))(jnp.asarray(x)[rows])
        return optax.softmax_cross_entropy_with_integer_labels(scores, jnp.asarray(y)[rows]).mean()

    def step(carry: tuple, rows: jax.Array) -> tuple:
        updates, state = adam.update(jax.grad(loss)(carry[0], rows), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    start = jax.jit(module.init)(jax.random.key(0), x[0])
    batches = np.random.default_rng(0).integers(len(x), size=(600, 64))
    return jax.lax.scan(step, (start, adam.init(start)), batches)[0][0]


def problem(module: nn.Module) -> tuple[verify.Graph, float, dict[str, np.ndarray]]:
    """A model of scikit-learn's digits, its accuracy, and what the peer needs to repeat it."""
    x, y = load_digits(return_X_y=True)
    x, order = np.float32(x / 16), np.random.default_rng(0).permutation(len(y))
    test, train = order[:300], order[300:]
    weights = trained(module, x[train], y[train])
    model = functools.partial(module.apply, weights)
    scores = np.asarray(jax.jit(jax.vmap(model))(x[test]))
    right = np.flatnonzero(scores.argmax(axis=1) == y[test])
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(weights["params"])
    }
    points = {"x": x[test], "labels": y[test], "scores": scores}
    arrays |= {name: column[right[:POINTS]] for name, column in points.items()}
    return verify.trace(model, x[0]), len(right) / len(test), arrays


def radii(python: str | None, module: nn.Module) -> dict[str, Any]:
    """CROWN against CROWN. The peer gets its better way to bound a softmax at each point."""
    graph, accuracy, arrays = problem(module)
    radius = functools.partial(verify.radius, graph, max_radius=MAX_RADIUS)
    ours = np.asarray(jax.vmap(radius)(arrays["x"], arrays["labels"]))
    found = {"accuracy": accuracy, "median_radius": {"ours": float(np.median(ours))}}
    if python is None:
        return found
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "problem.npz"), **arrays)
        command = [python, Path(__file__).with_name("operators_peer.py"), path]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    theirs = np.max(list(json.loads(printed.splitlines()[-1]).values()), axis=0)
    found["median_radius"]["peer"] = float(np.median(theirs))
    return found | {"least_ratio": float((ours / theirs).min())}


def transformer() -> dict[str, Any]:
    """CROWN's margins, rounded outward. Each property says that one class always wins."""
    folder, margins = workloads.shared("networks/vit"), {}
    model = pacjax.load_onnx(folder / "ibp_3_3_8.onnx.gz")
    with jax.enable_x64(True):
        for path in sorted(folder.glob("*.vnnlib.gz")):
            ((lower, upper, clauses),) = pacjax.load_vnnlib(path).cases
            label = clauses[0].rows[0].argmax()
            found = verify.margin(model, lower, upper, label)
            margins[path.name.partition(".")[0]] = float(found)
    proved = sum(margin > 0 for margin in margins.values())
    return {"margins": margins, "proved": proved, "peak_gib": peak_host_bytes() / 2**30}


def main(python: str | None = None) -> None:
    found, targets = {}, {}
    if not BRIEF:
        workloads.shared("networks/vit")
        # A fresh process, started while this one is small, so that the peak is its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            vit = found["vit"] = pool.apply(transformer)
        targets["finite bounds on the transformer"] = np.isfinite([*vit["margins"].values()]).all()
        targets["the transformer in 8 GiB"] = vit["peak_gib"] < 8
    for name in sized(MODELS, ["layer_norm_mlp"]):
        found[name] = radii(python, MODELS[name])
        if "peer" in (median := found[name]["median_radius"]):
            targets[f"{name}: auto_LiRPA's radius"] = median["ours"] >= median["peer"]
    report(found, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
