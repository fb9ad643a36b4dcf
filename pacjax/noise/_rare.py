"""How often noise makes a network fail at one input, when that is too rare to see by sampling."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float, as_numbers, check_count, is_traced, require
from pacjax._numerics.elementary import epsilon, smallest, with_value
from pacjax.verify import Domain, Graph, Interval, Model
from pacjax.verify.internal import (
    NOTHING,
    Goal,
    Law,
    Placement,
    Unsafe,
    best_z,
    check_domain,
    check_labels,
    check_size,
    class_count,
    competing_classes,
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
    model: Model, x: Any, label: Any, scale: tuple[str, Any], law: Noise, domain: Domain | None
) -> tuple[Graph, Law, Unsafe, Array]:
    """Checked arguments that are safe to compute with, and whether they are the ones given."""
    check_law(law)
    check_size(*scale, math.inf, np.shape(x))
    graph, (centre,) = prepare_classifier(model, "crown", x)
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
) -> Array:
    r"""A certain upper bound on the probability that noise on `x` stops `label` from winning.

    CROWN verifies a polytope whose faces are its own linear bounds, a few standard deviations out.
    The bound is the sum of the masses beyond those faces. There is no sampling and no delta. In
    float64 it allows for all rounding; in float32, like `verify.margin`, not for the verifier's.

    Args:
        model: A JAX function from one example to a vector of scores. Batch with `vmap`.
        x: One example.
        label: The class that must win. A tie is a failure.
        scale: The noise's standard deviation, or its half-width if it is uniform: one number, or
            one for each feature. The features' noises are independent.
        law: "gaussian" or "uniform".
        domain: (lower, upper) limits, to which the noisy input is clipped.
        deviations: How far out to put the neurons' faces; about 7 suits a bound near 1e-9. By
            default it is searched for, which takes some ten passes in place of one.
        steps: Steps of gradient descent on the slopes and on each face's share of the mass. Each
            costs several passes.
        log: Give the logarithm, which neither underflows nor stops at 0. Use it for training.

    Returns:
        The bound; NaN if a traced argument is bad.

    Examples:
        >>> model = lambda x: jnp.stack([jnp.maximum(x, 0).sum(), 1.0])
        >>> print(f"{failure_bound(model, jnp.ones(4), label=0, scale=0.25):.1e}")
        9.9e-10
    """
    check_count("steps", steps, 0)
    graph, noisy, unsafe, valid = prepare_query(model, x, label, ("scale", scale), law, domain)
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
    graph, unit, unsafe, valid = prepare_query(model, x, label, factors, law, domain)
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
