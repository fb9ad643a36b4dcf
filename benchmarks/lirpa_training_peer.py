"""auto_LiRPA's side of `training.py`. It prints the best seconds for a step by each method."""

import json
import sys
import time
import warnings

import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch import nn


def best_seconds(method: str) -> float:
    torch.manual_seed(0)
    images = nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()
    module = nn.Sequential(*images, nn.Flatten(), nn.Linear(1568, 100), nn.ReLU())
    module.append(nn.Linear(100, 10))
    x, y, times = torch.rand(128, 1, 28, 28), torch.randint(10, (128,)), []
    rows = torch.stack([(own - torch.eye(10))[own == 0] for own in torch.eye(10)[y]])
    module = module if method == "plain" else BoundedModule(module, x)
    adam = torch.optim.Adam(module.parameters())
    for _ in range(2 if method == "crown" else 20):
        start = time.perf_counter()
        if method == "plain":
            loss = nn.functional.cross_entropy(module(x), y)
        else:
            box = BoundedTensor(x, PerturbationLpNorm(eps=0.01))
            least, _ = module.compute_bounds((box,), C=rows, method=method, bound_upper=False)
            loss = nn.functional.pad(-least, (1, 0)).logsumexp(dim=1).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps({method: best_seconds(method) for method in sys.argv[1:]}))
