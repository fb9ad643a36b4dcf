"""A stand-in for counted mass that has a gradient. It steers searches, and certifies nothing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax import verify
from pacjax._arguments import as_float, check_finite, check_points, float_type
from pacjax._numerics.elementary import negligible
from pacjax.regions._boxes import batch_size, flat, points_per_pass
from pacjax.regions._objectives import check_temperature
from pacjax.verify import Domain, Graph, Interval, Method, Model
from pacjax.verify.internal import (
    check_domain,
    check_labels,
    class_count,
    cube,
    is_label,
    prepare_classifier,
)

# The depth of a point in a region that cannot hold it. Infinity would spoil gradients.
NOWHERE = -1e9


def log_length(length: Array) -> Array:
    return jnp.log(jnp.where(length > negligible(length), length, negligible(length)))


def depth(log_distance: Array, log_radius: Array, headroom: Array) -> Array:
    """How securely a region holds a point: positive if the point is in it and it verifies.

    It is the lesser of the log factors by which the radius could shrink and still reach the point,
    and grow (`headroom`) and still verify.
    """
    return jnp.minimum(log_radius - log_distance, headroom)


def soft_share(depths: Array, temperature: ArrayLike) -> Array:
    """The soft share of points, along the first axis, that their deepest region holds."""
    return jax.nn.sigmoid(depths.max(axis=1) / temperature).mean()


@functools.partial(jax.jit, static_argnums=1)
def _headroom(graph: Graph, method: Method, domain: Interval, *regions: Array) -> Array:
    """ln(largest verified radius / radius) for each cube, if the margin fell linearly.

    That is -ln(1 - m / m0), for a verified margin m and a margin m0 at the centre. It is an
    estimate, but its sign is that of m.
    """

    def one(region: tuple[Array, ...]) -> Array:
        centre, label, radius = region
        at_centre = verify.margin(graph, centre, centre, label, method="ibp")
        box = cube(centre, jnp.where(radius < 0, 0, radius), domain)
        verified = verify.margin(graph, *box, label, method=method)
        left = verified / jnp.where(at_centre > 0, at_centre, 1)
        return jnp.where(at_centre <= 0, NOWHERE, -log_length(1 - left))

    return lax.map(one, regions, batch_size=batch_size(graph))


@jax.jit
def _smooth_mass(
    regions: tuple[Array, ...], x: Array, y: Array, domain: Interval, temperature: Array
) -> Array:
    def depths(regions: tuple[Array, ...], point: Array, label: Array) -> Array:
        centres, labels, radii, headroom = regions
        distances = abs(flat(centres) - point.reshape(1, -1)).max(axis=1)
        usable = (labels == label) & (radii >= 0)
        usable &= ((domain.lower <= point) & (point <= domain.upper)).all()
        return jnp.where(usable, depth(log_length(distances), log_length(radii), headroom), NOWHERE)

    def deepest(row: tuple[Array, Array]) -> Array:
        # Only the deepest region has a gradient, so none is stored for the others.
        best = lax.stop_gradient(depths(*lax.stop_gradient((regions, *row)))).argmax()
        return depths(tuple(field[best][None] for field in regions), *row)

    found = lax.map(deepest, (x, y), batch_size=points_per_pass(regions[0]))
    finite = jnp.all(jnp.array([jnp.isfinite(a).all() for a in (*regions, x, y)]))
    return jnp.where(finite & (temperature > 0), soft_share(found, temperature), jnp.nan)


def smooth_mass(
    model: Model | None,
    centres: ArrayLike,
    labels: ArrayLike,
    radius: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    *,
    temperature: ArrayLike = 0.05,
    method: Method = "crown",
    domain: Domain | None = None,
) -> Array:
    """The soft share of the points (x, y) that lie in a verified cube of their own class.

    Both "lies in" and "verified" are softened, the second through the margin. As the temperature
    falls, the result tends to the counted share. It works under `jit`, `vmap` and `grad`, with
    gradients in the radius, the centres and the model's weights.

    Args:
        model: The classifier. Pass None if the cubes are known to verify, as those from
            `verify.radius` are: at the edge of verifying, a cube would count for one half.
        centres: The cubes' centres, stacked along the first axis.
        labels: Their classes.
        radius: One radius for all, or one each. A negative radius is an empty cube.
        x: Design points. One that is also a centre counts itself, which overstates the mass.
        y: Their classes.
        temperature: The width of the soft edges, as a share of the radius.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.

    Examples:
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> x, y = jnp.array([[0.8], [1.1], [3.0], [-1.0]]), jnp.array([1, 1, 1, 0])
        >>> print(f"{smooth_mass(model, [[1.0]], [1], 0.5, x, y):.3f}")
        0.500
    """
    dtype = float_type(centres, radius, x)
    check_finite(radius=radius)
    check_temperature(temperature)
    middles, points = check_points("centres", centres), check_points("x", x)
    if points.shape[1:] != middles.shape[1:] or np.shape(radius) not in ((), middles.shape[:1]):
        raise ValueError(
            f"centres of shape {middles.shape} need points of the same shape and one radius or one "
            f"each, but x has shape {points.shape} and radius {np.shape(radius)}"
        )
    limits = check_domain(domain, "centres", middles, dtype)
    limits = Interval(*(jnp.broadcast_to(end, middles.shape[1:]) for end in limits))
    radii = jnp.broadcast_to(as_float(radius, dtype), middles.shape[:1])
    middles, points = as_float(middles, dtype), as_float(points, dtype)
    graph = None if model is None else prepare_classifier(model, method, middles[0])[0]
    labels = check_labels("labels", labels, middles.shape[:1], graph)
    y = check_labels("y", y, points.shape[:1], graph)
    if graph is None:
        headroom = jnp.full_like(radii, -NOWHERE)
    else:
        headroom = _headroom(graph, method, limits, middles, labels, radii)
        headroom = jnp.where(is_label(y, class_count(graph)).all(), headroom, jnp.nan)
    regions = (middles, labels, radii, headroom)
    return _smooth_mass(regions, points, y, limits, as_float(temperature, dtype))
