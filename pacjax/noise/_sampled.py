"""A two-sided interval on a rare failure, by sampling only outside the verified polytope."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax import _random, bounds
from pacjax._arguments import as_numbers, float_type, require
from pacjax._domains import CONFIDENCE, LARGEST_SAMPLE
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.noise._rare import prepare_query, probability
from pacjax.properties.internal import check_classifier
from pacjax.verify import Graph, Interval, Model, trace
from pacjax.verify.internal import (
    Outside,
    Placement,
    Unsafe,
    best_z,
    can_sample,
    compare,
    forward_error,
    log_mass,
)


class _Limits(NamedTuple):
    lower: float
    upper: float


class FailureInterval(_Limits):
    """The pair (lower, upper), which also records the `seed` that repeats its draws."""

    _seed: int | None = None

    @property
    def seed(self) -> int | None:
        """The seed of the draws. It is None in a pair that `failure_interval` did not make."""
        return self._seed

    def __repr__(self) -> str:
        return f"FailureInterval(lower={self.lower}, upper={self.upper}, seed={self.seed})"


def _interval_with_seed(lower: float, upper: float, seed: int) -> FailureInterval:
    found = FailureInterval(float(lower), float(upper))
    found._seed = int(seed)
    return found


@jax.jit
def _verdicts(graph: Graph, unsafe: Unsafe, x: Array) -> Array:
    x = x.reshape(-1, *graph.input_shape)
    error = forward_error(graph, Interval(x.min(axis=0), x.max(axis=0)))
    y = jax.vmap(graph)(x).reshape(len(x), -1).T
    below, above = compare(unsafe.rows, unsafe.limits, y, error.reshape(-1, 1))
    return jnp.stack([below.any(axis=0), ~above.all(axis=0)])


def failure_interval(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    sigma: ArrayLike,
    *,
    samples: int = 10**6,
    delta: float = 0.05,
    seed: int | None = None,
    progress: Progress = silent,
) -> FailureInterval:
    """With probability 1 - delta, limits on the probability that `failure_bound` bounds.

    Every failure is beyond a face of that bound's polytope, so all draws are made there. If the
    bound is 1e-4, each is then worth 10,000 plain ones. The noise is Gaussian and not clipped. This
    computes in float64, and is not traceable. Fix `sigma` before you see the result.
    `model`, `x` and `label` are those of `failure_bound`.

    Args:
        sigma: The noise's standard deviation: one number, or one for each feature.
        samples: How many points to draw.
        delta: The probability that the interval misses.
        seed: Repeats the run whose result has this `seed`. By default it is a fresh one from the
            system, since the guarantee is over the draws.
        progress: Called with a stage's name, the work done and the total.

    Examples:
        >>> import jax.numpy as jnp
        >>> model = lambda x: jnp.stack([jnp.maximum(x.sum(), 0), 1.0])
        >>> lower, upper = failure_interval(model, jnp.ones(4), 0, 0.25, samples=10_000, seed=0)
        >>> 0.9 * upper < lower < upper < 1e-9
        True
    """
    CONFIDENCE.check("delta", delta)
    seed = _random.fresh_seed() if seed is None else seed
    for name, value in {"samples": samples, "seed": seed}.items():
        number = as_numbers(name, value)
        holds = (number >= 0) & (number <= LARGEST_SAMPLE) & (number % 1 == 0)
        require(holds, f"{name} must be a whole number from 0 to 1e12", it=number)
    graph = trace(model, np.zeros(np.shape(x), float_type(x))).scores
    check_classifier(model, math.prod(graph.shapes[-1]))
    if not can_sample(graph):
        raise ValueError("the network has too many neurons and inputs to sample; use failure_bound")
    with double_precision():
        centre = np.asarray(as_numbers("x", x), np.float64)
        scale = "sigma", sigma
        graph, law, unsafe, valid = prepare_query(graph, centre, label, scale, "gaussian", None)
        if not valid:
            raise ValueError("x and sigma are too large: |x| + 50 sigma must be under 1e154")
        z = best_z(graph, law, unsafe)
        certain = float(probability(log_mass(graph, law, unsafe, Placement(z))))
        outside = Outside.of(graph, law, unsafe, float(z))
        if not (samples and len(outside.z)):
            return _interval_with_seed(0, certain, seed)
        run, n = functools.partial(_verdicts, jax.device_put(graph), unsafe), int(samples)
        bits = _random.stream(int(seed), "outside the polytope")
        for counts in outside.running_counts(n, bits, lambda points: np.asarray(run(points))):
            progress("Sampling outside the polytope", counts[0], n)
        least = float(bounds.clopper_pearson_lower(counts[1], n, delta / 2))
        most = float(bounds.clopper_pearson(counts[2], n, delta / 2))
    lower = outside.mass * least * (1 - 1e-9)
    upper = (outside.mass * most + outside.rest) * (1 + 1e-9)
    return _interval_with_seed(min(lower, certain), min(upper, certain), seed)
