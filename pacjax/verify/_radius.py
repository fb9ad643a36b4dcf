"""How far from a point a model's decision is proved not to change."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_float
from pacjax._numerics.elementary import epsilon
from pacjax._numerics.roots import Bracket, narrow, with_implicit_gradient
from pacjax.verify._boxes import least_lead, masked
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import (
    Limits,
    check_domain,
    check_labels,
    check_radius,
    class_count,
    cube,
    is_label,
    prepare,
)
from pacjax.verify._propagation import Ball, Method, Propagation
from pacjax.verify._rules import Interval
from pacjax.verify._tracing import Model


@functools.partial(jax.jit, static_argnums=(5, 6))
def _radius(
    graph: Graph,
    x: Array,
    label: Array,
    max_radius: Array,
    domain: Interval,
    norm: float,
    method: Method,
) -> Array:
    _, valid = masked(cube(x, jnp.zeros_like(max_radius), domain))
    valid &= is_label(label, class_count(graph)) & (max_radius >= 0) & (max_radius < jnp.inf)
    x, max_radius = (jnp.where(valid, value, 0) for value in (x, max_radius))

    scores = lax.stop_gradient(graph(x)).ravel()
    own = jnp.arange(len(scores)) == label
    lead = jnp.where(own, scores, 0).sum() - jnp.where(own, -jnp.inf, scores).max()
    # Stop short of 0, so that the margin stays positive when it is computed in another order.
    slack = 64 * epsilon(x) * abs(scores).max()

    def excess(graph: Graph, x: Array, domain: Interval, radius: Array) -> Array:
        ball = Ball(x, radius) if norm == 2 else None
        propagation = Propagation(graph, cube(x, radius, domain), method, ball=ball)
        return least_lead(graph, propagation, label, x.dtype) - slack

    searched = functools.partial(excess, *lax.stop_gradient((graph, x, domain)))
    start = Bracket(jnp.zeros_like(max_radius), lax.stop_gradient(max_radius))
    saturated = searched(start.upper) > 0
    interior = (lead > slack) & ~saturated
    root = narrow(lambda radius: searched(radius) > 0, start, interior).lower
    # CROWN's margin can jump over 0. The implicit gradient would be wrong there.
    smooth = interior & (searched(root) <= math.sqrt(epsilon(x)) * lead + slack)
    root = with_implicit_gradient(functools.partial(excess, graph, x, domain), root, smooth)
    found = jnp.where(lead > 0, jnp.where(saturated, max_radius, root), -1)
    return jnp.where(valid & jnp.isfinite(scores).all(), found, jnp.nan)


def radius(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    *,
    max_radius: ArrayLike,
    norm: float = math.inf,
    method: Method = "crown",
    domain: Limits | None = None,
) -> Array:
    """A radius around `x` within which the model is verified to pick `label`.

    It is where the margin crosses 0, found by bisection and returned from the verified side.
    CROWN's margin is not always monotone in the radius, so on rare networks a larger radius
    verifies too. The result is a search's: a certificate verifies its boxes again.

    Gradients reach `x`, the weights and the domain by the implicit function theorem. They are 0
    where the margin jumps over 0 instead of crossing it.

    Args:
        model: A JAX function from one example to a vector of scores. Batch with `vmap`.
        x: One example.
        label: The class that must win.
        max_radius: The largest radius to try. It is returned if it verifies.
        norm: `inf` for a cube, or 2 for a ball.
        method: "ibp" or "crown".
        domain: (lower, upper) limits on the input, to which the region is clipped.

    Returns:
        The radius; -1, an empty region, if `label` does not win at `x` itself; NaN for bad traced
        values.

    Examples:
        >>> model = lambda x: jnp.stack([x[0], x[1]])
        >>> print(f"{radius(model, jnp.array([3.0, 1.0]), label=0, max_radius=5):.4f}")
        1.0000
    """
    if norm not in (2, math.inf):
        raise ValueError(f"norm must be 2 or inf, but is {norm!r}")
    if np.ndim(max_radius) != 0:
        raise ValueError(f"max_radius must be one number, but has shape {np.shape(max_radius)}")
    check_radius("max_radius", max_radius)
    graph, (point,) = prepare(model, method, x)
    limits = check_domain(domain, "x", x, point.dtype)
    label = check_labels("label", label, (), graph)
    return _radius(
        graph, point, label, as_float(max_radius, point.dtype), limits, float(norm), method
    )
