"""How far from a point a model's decision is proved not to change."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float
from pacjax._numerics.elementary import epsilon
from pacjax._numerics.roots import last_positive, with_implicit_gradient
from pacjax.verify._balls import around
from pacjax.verify._batching import chunked
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import (
    Limits,
    check_domain,
    check_labels,
    check_size,
    class_count,
    is_label,
    prepare,
)
from pacjax.verify._kernels import label_margin, least_lead, masked
from pacjax.verify._network import Network
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Method, Region, Settings
from pacjax.verify._scores import lead
from pacjax.verify._tracing import Model


class _Family(NamedTuple):
    """Regions of every radius around a point: boxes in proportion to `widths`, or else balls."""

    x: Array
    widths: Array | None
    domain: Interval

    def at(self, radius: Array) -> Region:
        if self.widths is None:
            return around(self.x, radius, 2, self.domain)
        return around(self.x, radius * self.widths, math.inf, self.domain)


def _search(
    settings: Settings, network: Network, query: tuple[_Family, Array, Array]
) -> tuple[Array, Array]:
    """The radius, and whether the margin crosses 0 there."""
    family, label, max_radius = query
    scores = network.graph(family.x).ravel()
    ahead = lead(scores, label)
    # Stop short of 0, so that the margin stays positive when it is computed in another order.
    slack = 64 * epsilon(scores) * abs(scores).max()

    def excess(radius: Array) -> Array:
        return least_lead(settings, network, (family.at(radius), label)) - slack

    root, left = last_positive(excess, ahead - slack, max_radius)
    # CROWN's margin can jump over 0. The implicit gradient would be wrong there.
    crosses = (root > 0) & (root < max_radius) & (left <= math.sqrt(epsilon(root)) * ahead + slack)
    return jnp.where(jnp.isfinite(scores).all(), jnp.where(ahead > 0, root, -1), jnp.nan), crosses


@functools.partial(jax.jit, static_argnums=0)
def _radius(
    settings: Settings, graph: Graph, family: _Family, label: Array, max_radius: Array
) -> Array:
    _, valid = masked(family.at(jnp.zeros_like(max_radius)))
    valid &= is_label(label, class_count(graph)) & (max_radius >= 0) & (max_radius < jnp.inf)
    if family.widths is not None:
        valid &= (family.widths >= 0).all()
    x, widths, max_radius = jax.tree.map(
        lambda value: jnp.where(valid, value, 0), (family.x, family.widths, max_radius)
    )
    family = _Family(x, widths, family.domain)
    root, crosses = chunked(
        _search, settings._replace(cautious=True), graph, (family, label, max_radius)
    )

    def margin(radius: Array) -> Array:
        return label_margin(settings, graph, family.at(radius), label)

    moving = with_implicit_gradient(margin, jnp.where(crosses, root, 0), crosses)
    found = jnp.where(crosses, moving, jnp.where(root == max_radius, max_radius, root))
    return jnp.where(valid, found, jnp.nan)


def radius(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    *,
    max_radius: ArrayLike,
    norm: float = math.inf,
    method: Method = "crown",
    domain: Limits | None = None,
    widths: ArrayLike | None = None,
) -> Array:
    """A radius around `x` within which the model is verified to pick `label`.

    It is where the margin crosses 0, found by a search and returned from the verified side.
    CROWN's margin is not always monotone in the radius, so on rare networks a larger radius
    verifies too. The result is a search's: a certificate verifies its boxes again.

    Gradients reach `x`, `widths`, the weights and the domain by the implicit function theorem. They
    are 0 where the margin jumps over 0 instead of crossing it.

    Args:
        model: A JAX function from one example to a vector of scores. Batch with `vmap`.
        x: One example.
        label: The class that must win.
        max_radius: The largest radius to try. It is returned if it verifies.
        norm: `inf` for a cube, or 2 for a ball.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the region is clipped.
        widths: With `norm=inf`, a factor for each feature: the box is x ± radius * widths.

    Returns:
        The radius; -1, an empty region, if `label` does not win at `x` itself; NaN for bad traced
        values.

    Examples:
        >>> model = lambda x: jnp.stack([x[0], x[1]])
        >>> print(f"{radius(model, jnp.array([3.0, 1.0]), label=0, max_radius=5):.4f}")
        1.0000
    """
    check_size("max_radius", max_radius, norm)
    if widths is not None:
        if norm == 2:
            raise ValueError("widths need norm=inf; for an ellipsoid, rescale the model's input")
        check_size("widths", widths, norm, np.shape(x))
    graph, (point,) = prepare(model, method, x)
    limits = check_domain(domain, "x", x, point.dtype)
    label = check_labels("label", label, (), graph)
    factors = jnp.broadcast_to(as_float(1 if widths is None else widths, point.dtype), point.shape)
    family = _Family(point, None if norm == 2 else factors, limits)
    return _radius(Settings(method), graph, family, label, as_float(max_radius, point.dtype))
