"""Problems on the unit cube whose error and miss rates are known, certified again and again."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import pacjax
from pacjax.certificates import AssumptionRejectedError

PROTOCOLS = ("plain", "labelled", "labelled class", "screened", "screened class", "overconfident")


class Problem(NamedTuple):
    """The model says x[0] > `edge`. The truth is x[0] > 0.5, with labels flipped at `noise`."""

    features: int
    edge: float
    noise: float
    design_size: int

    @property
    def model(self) -> Callable:
        return lambda x: jnp.stack([jax.nn.relu(self.edge - x[0]), jax.nn.relu(x[0] - self.edge)])

    def sample(self, rng, n):
        x = rng.random((n, self.features))
        return x, ((x[:, 0] > 0.5) ^ (rng.random(n) < self.noise)).astype(int)

    @property
    def risk(self):
        return self.noise + (self.edge - 0.5) * (1 - 2 * self.noise)

    @property
    def miss_rate(self):
        """Of class 1, which half of the inputs have."""
        return 2 * (0.5 * self.noise + (self.edge - 0.5) * (1 - self.noise))

    def risk_inside(self, boxes):
        """The share of wrong labels in the boxes: a simulation's, plus four standard errors."""
        grid = np.random.default_rng(0).random((200_000, self.features))
        held = grid[boxes.contains(grid), 0]
        share = ((held > 0.5) & (held <= self.edge)).mean() if len(held) else 0.0
        return min(self.noise + share + 4 * np.sqrt(share / max(len(held), 1)), 1)


PROBLEMS = {
    # Regions that are grown to the model's own edge swallow all of its errors.
    "trap": Problem(features=1, edge=0.6, noise=0, design_size=200),
    "noisy labels": Problem(features=3, edge=0.53, noise=0.02, design_size=100),
}


class Outcome(NamedTuple):
    limit: float | None  # as a multiple of the truth; None if the assumption was rejected

    @property
    def missed(self):
        return self.limit is not None and self.limit < 1


def _certificates(problem, graph, design, fitted, rng, delta):
    test, (pool, truth) = problem.sample(rng, 300), problem.sample(rng, 3000)
    known = {"design": design, "regions": fitted, "delta": delta, "method": "ibp"}

    def screened(risk_inside, **options):
        screening = pacjax.screen(
            graph, pool, n_labels=200, risk_inside=risk_inside, max_radius=0.3, **known, **options
        )
        try:
            return screening.certify(truth[screening.rows])
        except AssumptionRejectedError:
            return None

    honest = problem.risk_inside(fitted.boxes)
    yield pacjax.certify(graph, test, delta=delta)
    yield pacjax.certify(graph, test, **known)
    yield pacjax.certify(graph, test, of_class=1, **known)
    yield screened(honest)
    yield screened(honest, of_class=1)
    # A user who assumes no wrong label at all has only the guards to thank.
    yield screened(0.0)


def repeated(problem, delta, *, fits, samples_per_fit):
    """Each protocol's outcomes, over fresh design data and fresh samples."""
    rng, outcomes = np.random.default_rng(0), {protocol: [] for protocol in PROTOCOLS}
    graph = pacjax.verify.trace(problem.model, np.zeros(problem.features))
    for seed in range(fits):
        design = problem.sample(rng, problem.design_size)
        fitted = pacjax.regions.fit(
            graph, *design, n_boxes=8, steps=50, max_radius=0.3, method="ibp", seed=seed
        )
        for _ in range(samples_per_fit):
            found = _certificates(problem, graph, design, fitted, rng, delta)
            for protocol, certificate in zip(PROTOCOLS, found, strict=True):
                truth = problem.miss_rate if "class" in protocol else problem.risk
                outcomes[protocol].append(Outcome(certificate and certificate.risk_upper / truth))
    return outcomes
