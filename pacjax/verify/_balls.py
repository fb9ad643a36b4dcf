"""What a model can output within some distance of a point."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float
from pacjax.verify._backward import Ball
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import Limits, check_domain, check_labels, check_size, cube, prepare
from pacjax.verify._kernels import label_margin, output_limits
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Method, Region, Settings
from pacjax.verify._tracing import Model


def around(centre: Array, radius: Array, norm: float, domain: Interval) -> Region:
    return Region(cube(centre, radius, domain), Ball(centre, radius) if norm == 2 else None)


def _prepared(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    norm: float,
    domain: Limits | None,
    method: Method,
) -> tuple[Graph, Region]:
    check_size("radius", radius, norm, np.shape(centre) if norm == math.inf else ())
    graph, (point,) = prepare(model, method, centre)
    limits = check_domain(domain, "centre", centre, point.dtype)
    size = as_float(radius, point.dtype)
    size = size if norm == 2 else jnp.broadcast_to(size, point.shape)
    inside = ((limits.lower <= point) & (point <= limits.upper)).all()
    return graph, around(jnp.where(inside & (size >= 0).all(), point, jnp.nan), size, norm, limits)


def ball_bounds(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    *,
    norm: float = 2,
    method: Method = "crown",
    domain: Limits | None = None,
    round_outward: bool = False,
) -> Interval:
    """Limits on each of a model's outputs, over all inputs within `radius` of `centre`.

    Args:
        model: A JAX function from one example to an array. Batch with `vmap`.
        centre: One example.
        radius: One number; with `norm=inf`, it may also be a half-width for each feature.
        norm: 2 for a ball, or `inf` for a box.
        method: As for `output_bounds`.
        domain: (lower, upper) limits on the input, to which the region is clipped.
        round_outward: As for `output_bounds`.

    Examples:
        >>> model = lambda x: 3 * x[0] + 4 * x[1]
        >>> [float(end) for end in ball_bounds(model, jnp.zeros(2), 1.0)]
        [-5.0, 5.0]
    """
    graph, region = _prepared(model, centre, radius, norm, domain, method)
    return output_limits(Settings(method, round_outward), graph, region)


def ball_margin(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    label: ArrayLike,
    *,
    norm: float = 2,
    method: Method = "crown",
    domain: Limits | None = None,
    round_outward: bool = False,
) -> Array:
    """`margin`, over the region of `ball_bounds`.

    Examples:
        >>> model = lambda x: jnp.stack([3 * x[0], 4 * x[1]])
        >>> float(ball_margin(model, jnp.array([2.0, 0.0]), 1.0, label=0))
        1.0
    """
    graph, region = _prepared(model, centre, radius, norm, domain, method)
    label = check_labels("label", label, (), graph)
    return label_margin(Settings(method, round_outward), graph, region, label)
