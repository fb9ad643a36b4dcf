"""auto_LiRPA's side of `verifier.py`, which runs this file in the peer's own environment.

Each line on standard input is a job in JSON. Each answer is a line with the seconds that the job
took, and its lower bounds are saved where the job says.
"""

import functools
import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch import nn


def dense_network(weights: Any) -> nn.Module:
    layers = []
    for matrix, bias in zip(weights[::2], weights[1::2]):  # noqa: B905
        layer = nn.Linear(*matrix.shape[::-1])
        layer.weight.data, layer.bias.data = matrix, bias
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def convolutional_network(weights: Any) -> nn.Module:
    """The shape of OVAL's base network: two convolutions of stride 2, then dense layers."""
    layers = []
    for kernel, bias in (weights[:2], weights[2:4]):
        layer = nn.Conv2d(kernel.shape[1], kernel.shape[0], kernel.shape[2], stride=2, padding=1)
        layer.weight.data, layer.bias.data = kernel, bias
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *dense_network(weights[4:]))


@functools.cache
def prepared(path: str, options: str) -> tuple[BoundedModule, dict[str, torch.Tensor]]:
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    weights = [array for name, array in arrays.items() if name.startswith("arr_")]
    network = (dense_network if weights[0].ndim == 2 else convolutional_network)(weights)
    return BoundedModule(network, arrays["lower"][:1], bound_opts=json.loads(options)), arrays


def run(job: dict[str, Any]) -> float:
    module, arrays = prepared(job["problem"], json.dumps(job["options"]))
    columns = (
        arrays[name][: job["count"]].split(job["batch"]) for name in ("lower", "upper", "rows")
    )
    found, start = [], time.perf_counter()
    with torch.set_grad_enabled(job["method"] != "CROWN"):
        for lower, upper, rows in zip(*columns):  # noqa: B905
            box = BoundedTensor((lower + upper) / 2, PerturbationLpNorm(x_L=lower, x_U=upper))
            least, _ = module.compute_bounds(
                (box,), C=rows, method=job["method"], bound_upper=False
            )
            found.append(least.detach().min(dim=1).values)
    seconds = time.perf_counter() - start
    np.save(Path(job["answer"]), torch.cat(found).numpy())
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        print("\nseconds", run(json.loads(line)), flush=True)
