"""The largest radius at which a margin is verified, and its implicit derivatives."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import epsilon
from pacjax._numerics.roots import last_positive
from pacjax.verify._engine.batching import (
    Kernel,
    along,
    differentiable,
    moving_leaves,
    run_in_chunks,
    with_gradient,
)
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import class_count, is_label
from pacjax.verify._ops.rule import Interval
from pacjax.verify._queries import Region, mask_invalid, one_margin, score_margin


class Family(NamedTuple):
    """Regions of every radius around a point: boxes in proportion to `widths`, or else balls."""

    x: Array
    widths: Array | None
    domain: Interval

    def at(self, radius: Array) -> Region:
        if self.widths is None:
            return Region.around(self.x, radius, 2, self.domain)
        return Region.around(self.x, radius * self.widths, math.inf, self.domain)


def _search(settings: Settings, network: Network, query: tuple[Family, Array, Array]) -> tuple:
    """The radius, and whether the margin crosses 0 there."""
    family, label, max_radius = query
    scores = network.graph(family.x).ravel()
    ahead = score_margin(scores, label)
    # Stop short of 0, so that the margin stays positive when it is computed in another order.
    slack = 64 * epsilon(scores) * abs(scores).max()

    def excess(radius: Array) -> Array:
        return one_margin(settings, network, (family.at(radius), label)) - slack

    root, left = last_positive(excess, ahead - slack, max_radius)
    # CROWN's margin can jump over 0. The implicit gradient would be wrong there.
    crosses = (root > 0) & (root < max_radius) & (left <= math.sqrt(epsilon(root)) * ahead + slack)
    return jnp.where(jnp.isfinite(scores).all(), jnp.where(ahead > 0, root, -1), jnp.nan), crosses


def _margin_at(settings: Settings, network: Network, query: tuple[Family, Array, Array]) -> Array:
    family, radius, label = query
    return one_margin(settings, network, (family.at(radius), label))


@functools.cache
def _implicit_gradient(moving: tuple[int, ...]) -> Kernel:
    """A kernel for dr/dθ = -(∂m/∂θ) / (∂m/∂r), where the margin m crosses 0 at the radius r.

    θ is those leaves, by number, of the network's constants and the family. One reverse pass gives
    both derivatives. Being a kernel, it runs in chunks, and skips neurons as the search does.
    """

    def kernel(settings: Settings, network: Network, query: tuple[Any, ...]) -> list[Array]:
        family, label, root, crosses = query
        both = with_gradient(_margin_at, (*moving, len(jax.tree.leaves((network.graph, family)))))
        *slopes, by_radius = both(settings, network, (family, root, label))[1]
        factor = -1 / jnp.where(crosses, by_radius, 1)
        return [jnp.where(crosses, factor * slope, 0) for slope in slopes]

    return kernel


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _crossing(
    settings: Settings, graph: Graph, family: Family, label: Array, root: Array, crosses: Array
) -> Array:
    """`root`, with the derivatives of a root of the margin if it `crosses`, and else with none."""
    return root


@functools.partial(_crossing.defjvp, symbolic_zeros=True)
def _(settings: Settings, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    graph, family, label, _, crosses = primals
    root = _crossing(settings, *primals)
    if not (moving := moving_leaves(tangents[:2])):
        return root, jnp.zeros_like(root)
    kernel = _implicit_gradient(tuple(moving))
    slopes = differentiable(kernel, settings, graph, (family, label, root, crosses))
    return root, along(slopes, moving)


@functools.partial(jax.jit, static_argnums=0)
def radius(
    settings: Settings, graph: Graph, family: Family, label: Array, max_radius: Array
) -> Array:
    _, valid = mask_invalid(family.at(jnp.zeros_like(max_radius)))
    valid &= is_label(label, class_count(graph)) & (max_radius >= 0) & (max_radius < jnp.inf)
    if family.widths is not None:
        valid &= (family.widths >= 0).all()
    given = family.x, family.widths, max_radius
    x, widths, max_radius = jax.tree.map(lambda value: jnp.where(valid, value, 0), given)
    family = Family(x, widths, family.domain)
    root, crosses = run_in_chunks(_search, settings, graph, (family, label, max_radius))
    moving = _crossing(settings, graph, family, label, jnp.where(crosses, root, 0), crosses)
    found = jnp.where(crosses, moving, jnp.where(root == max_radius, max_radius, root))
    return jnp.where(valid, found, jnp.nan)
