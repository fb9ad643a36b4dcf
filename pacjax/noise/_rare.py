"""How often noise makes a network fail at one input, when that is too rare to see by sampling.

The certain bound comes from a verified polytope, and a two-sided interval from sampling outside it.
"""

import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax import _random, bounds
from pacjax._arguments import as_float, as_numbers, check_count, float_type, is_traced, require
from pacjax._domains import CONFIDENCE, LARGEST_SAMPLE
from pacjax._numerics.elementary import epsilon, smallest, with_value
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.properties.internal import check_classifier
from pacjax.verify import Domain, Graph, Interval, Model, trace
from pacjax.verify.internal import (
    NOTHING,
    Goal,
    Law,
    Outside,
    Placement,
    Unsafe,
    best_z,
    can_sample,
    check_domain,
    check_labels,
    check_size,
    class_count,
    compare,
    competing_classes,
    forward_error,
    is_label,
    largest_multiple,
    log_mass,
    prepare_classifier,
    tune_placement,
)

Noise = Literal["gaussian", "uniform"]


def check_law(law: Any) -> None:
    if law not in ("gaussian", "uniform"):
        raise ValueError(f'law must be "gaussian" or "uniform", but is {law!r}')


def _farthest(like: Array) -> float:
    """What stands for an infinite limit, which would put NaN in the gradients."""
    return math.sqrt(jnp.finfo(like.dtype).max)


def prepare_query(
    model: Model,
    x: Any,
    label: Any,
    scale: tuple[str, Any],
    law: Noise,
    domain: Domain | None,
    round_outward: bool = True,
) -> tuple[Graph, Law, Unsafe, Array]:
    """Checked arguments that are safe to compute with, and whether they are the ones given."""
    check_law(law)
    check_size(*scale, math.inf, np.shape(x))
    graph, (centre,) = prepare_classifier(model, "crown", x, round_outward=round_outward)
    limits = check_domain(domain, "x", x, centre.dtype)
    label, classes = check_labels("label", label, (), graph), class_count(graph)
    size, lower, upper = (
        jnp.broadcast_to(as_float(part, centre.dtype), centre.shape) for part in (scale[1], *limits)
    )
    valid = is_label(label, classes) & jnp.isfinite(centre + size).all()
    valid &= ((size >= 0) & (lower <= centre) & (centre <= upper)).all()
    far = _farthest(centre)
    limits = Interval(
        *(jnp.where(abs(end) == jnp.inf, end.clip(-far, far), end) for end in (lower, upper))
    )
    valid &= (abs(centre) + 50 * size < far).all()
    noisy = Law(centre, size, limits, law, clipped=domain is not None)
    identity = jnp.eye(classes, dtype=centre.dtype)
    own = jnp.asarray(label).astype(jnp.int32)
    rows = identity[own][None] - identity[competing_classes(own, classes)]
    noisy = jax.tree.map(lambda part: jnp.where(valid, part, 0), noisy)
    return graph, noisy, Unsafe(rows, 0 * rows[:, 0]), valid


def probability(log: Array) -> Array:
    """A bound from its logarithm, rounded up. What cannot be computed proves nothing."""
    found = jnp.exp(jnp.where(log < 0, log, 0))
    raised = jnp.minimum(found * (1 + epsilon(log) * (8 + 2 * abs(log))) + 64 * smallest(log), 1)
    return with_value(found, jnp.where(log < NOTHING / 2, 0, jnp.where(log < 0, raised, 1)))


def best_deviations(
    model: Model, x: Any, label: Any, scale: Any, *, law: Noise, domain: Domain | None
) -> Array:
    """What `failure_bound` takes if it is given none."""
    return best_z(*prepare_query(model, x, label, ("scale", scale), law, domain)[:3])


def failure_bound(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    scale: ArrayLike,
    *,
    law: Noise = "gaussian",
    domain: Domain | None = None,
    deviations: ArrayLike | None = None,
    steps: int = 0,
    log: bool = False,
    round_outward: bool = True,
) -> Array:
    r"""A certain upper bound on the probability that noise on `x` stops `label` from winning.

    CROWN verifies a polytope whose faces are its own linear bounds, a few standard deviations out.
    The bound is the sum of the masses beyond those faces. There is no sampling and no delta.

    Args:
        model: A JAX function from one example to a vector of scores. Batch with `vmap`.
        x: One example.
        label: The class that must win. A tie is a failure.
        scale: The noise's standard deviation, or its half-width if it is uniform: one number, or
            one for each feature. The features' noises are independent.
        law: "gaussian" or "uniform".
        domain: (lower, upper) limits, to which the noisy input is clipped.
        deviations: How far out to put the neurons' faces; about 7 suits a bound near 1e-9. By
            default it is searched for, which takes some six passes in place of one.
        steps: Steps of gradient descent on the slopes and on each face's share of the mass. Each
            costs several passes.
        log: Give the logarithm, which neither underflows nor stops at 0. Use it for training.
        round_outward: As for `verify.output_bounds`: the bound is for the model as it runs.

    Returns:
        The bound; NaN if a traced argument is bad.

    Examples:
        >>> model = lambda x: jnp.stack([jnp.maximum(x, 0).sum(), 1.0])
        >>> print(f"{failure_bound(model, jnp.ones(4), label=0, scale=0.25):.1e}")
        9.9e-10
    """
    check_count("steps", steps, 0)
    given = model, x, label, ("scale", scale), law, domain, round_outward
    graph, noisy, unsafe, valid = prepare_query(*given)
    query = graph, noisy, unsafe
    if deviations is None:
        z = best_z(*query)
    else:
        check_size("deviations", deviations, 2)
        z = as_float(deviations, noisy.centre.dtype)
        valid &= (z >= 0) & (z < jnp.inf)
    found = log_mass(*query, Placement(z))
    if steps:
        found = jnp.fmin(found, log_mass(*query, tune_placement(*query, z, int(steps))))
    found = jnp.where(found < NOTHING / 2, -jnp.inf, found) if log else probability(found)
    return jnp.where(valid, found, jnp.nan)


def largest_scale(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    target: ArrayLike,
    *,
    max_scale: ArrayLike,
    law: Noise = "gaussian",
    domain: Domain | None = None,
    widths: ArrayLike | None = None,
    steps: int = 0,
    round_outward: bool = True,
) -> Array:
    """The largest noise found at which `failure_bound` is at most `target`.

    It is a scale at which the bound was seen to hold, so it is safe even where the bound does not
    rise steadily. Gradients reach `x`, `target`, `widths` and the weights by the implicit function
    theorem. The other arguments are those of `failure_bound`.

    Args:
        target: The failure probability to allow, such as 1e-9.
        max_scale: The largest scale to try. It is returned if it meets the target.
        widths: A factor for each feature: its noise has the scale that is returned times this.

    Returns:
        The scale; 0 if `label` does not win at `x` itself, or no scale is found; NaN if a traced
        argument is bad.

    Examples:
        >>> model = lambda x: jnp.stack([jnp.maximum(x, 0).sum(), 1.0])
        >>> print(f"{largest_scale(model, jnp.ones(4), 0, 1e-9, max_scale=1):.3f}")
        0.250
    """
    check_count("steps", steps, 0)
    check_size("max_scale", max_scale, 2)
    check_size("target", target, 2)
    if not is_traced(target):
        number = as_numbers("target", target)
        require((number > 0) & (number < 1), "target must be in (0, 1)", it=number)
    factors = "widths", 1 if widths is None else widths
    graph, unit, unsafe, valid = prepare_query(model, x, label, factors, law, domain, round_outward)
    dtype = unit.centre.dtype
    # Before it is narrowed, where a small target would underflow.
    wanted = jnp.log(as_float(target, dtype)) if is_traced(target) else np.log(number)
    wanted, most = as_float(wanted, dtype), as_float(max_scale, dtype)
    valid &= (wanted < 0) & (wanted > -jnp.inf) & (most >= 0) & (most < jnp.inf)
    # As in `prepare_query`, the noise must stay well within what stands for an infinite limit.
    room = ((_farthest(most) - abs(unit.centre)) / (64 * unit.scale)).min()
    most = jnp.minimum(most, jax.lax.stop_gradient(room))
    goal = Goal(unit, unsafe, jnp.where(valid, wanted, -1), jnp.where(valid, most, 0))
    return jnp.where(valid, largest_multiple(graph, goal, int(steps)), jnp.nan)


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
