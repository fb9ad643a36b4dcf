"""A small run of each search and certificate. As a script, on three CPUs that pose as GPUs."""

import inspect
import json
import sys
import warnings

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import pacjax
from networks import mlp, random_layers
from pacjax import properties


def results():
    layers = jax.device_put(random_layers(0, (2, 20, 20, 2)), jax.devices()[0])
    model, x = mlp(layers), np.random.default_rng(0).normal(size=(3001, 2))
    y, scores = np.asarray(jax.vmap(model)(x)).argmax(axis=1), properties.outputs(2)
    unsafe = properties.unsafe(scores[0] >= scores[1], [-3, -3], [3, 3])
    tie = properties.unsafe(scores[0] >= 0, [-1, -1], [1, 1])
    with warnings.catch_warnings(action="ignore"):
        said = pacjax.predict(model, x, score="radius")
        fitted = pacjax.regions.fit(model, x[:200], y[:200], n_boxes=5, steps=2)
        rate = pacjax.certify(model, (x, y), regions=fitted.boxes)
        chance = pacjax.quantify(model, unsafe, boxes=300, samples=3000, seed=0)
        tied = pacjax.quantify(lambda x: -jax.nn.relu(x), tie, boxes=20, samples=100, seed=0)
        noise = pacjax.certify_noise(model, x[:100], domain=(-9, 9), seed=0)
        rare = pacjax.certify_tolerance(model, x[:1], max_scale=1)
        verdict = pacjax.prove(model, properties.unsafe(scores[0] >= 9, [-3, -3], [3, 3]))
    mesh = Mesh(jax.devices(), ("own",), axis_types=(AxisType.Auto,))
    split = jax.device_put(np.arange(6.0).reshape(3, 2) - 2, NamedSharding(mesh, P("own")))
    sharded = pacjax.predict(lambda x: split @ x, x)
    assert pacjax.check(rate, model, test=(x, y))
    assert pacjax.check(chance, model)
    return {
        "classes": said.classes.tolist(),
        "classes of a sharded model": sharded.classes.tolist(),
        "radii": said.confidence.tolist(),
        "error rate": [rate.n_inside, rate.errors, rate.risk_upper],
        "failure": [chance.proved_lower, chance.proved_upper, chance.risk_lower, chance.risk_upper],
        "tie": [tied.proved_lower, tied.proved_upper],
        "noise": [count for claim in noise.claims for count in claim.flips],
        "tolerance": rare.scales,
        "unsat": verdict.verdict == "unsat",
    }


def record_kernels():
    """Have each of the package's compiled functions note its first call outside another."""
    calls = {}

    def noting(kernel):
        def noted(*args, **kwargs):
            if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, kwargs))):
                calls.setdefault(kernel, lambda: kernel(*args, **kwargs))
            return kernel(*args, **kwargs)

        return noted

    for name in pacjax.__all__:
        getattr(pacjax, name)
    for module in [module for name, module in sys.modules.items() if name.startswith("pacjax.")]:
        for name, value in list(vars(module).items()):
            is_spread = inspect.isfunction(value) and "spread." in value.__code__.co_qualname
            if is_spread or isinstance(value, jax.stages.Wrapped):
                setattr(module, name, noting(value))
    return calls


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 3)
    jax.config.update("jax_enable_x64", True)
    cpus = jax.local_devices()
    jax.default_backend, jax.local_devices = lambda: "gpu", lambda **_: cpus
    calls, lowered = record_kernels(), {}
    found = results()
    for kernel, call in list(calls.items()):
        text = jax.jit(call).trace().lower(lowering_platforms=("cuda", "tpu")).as_text()
        lowered[getattr(kernel, "__name__", "")] = {
            "spread": "manual_computation" in text,
            "calls the host": "callback" in text,
        }
    print(json.dumps({"results": found, "lowered": lowered}))
