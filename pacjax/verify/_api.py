"""The verifier's public functions: their promises, and the checks on their arguments."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float, check_box, check_count
from pacjax.properties.internal import check_classifier
from pacjax.verify import _queries, _radius
from pacjax.verify._engine.network import Method, Settings
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import (
    Domain,
    check_domain,
    check_labels,
    check_size,
    prepare,
    prepare_classifier,
)
from pacjax.verify._ops.rule import Interval
from pacjax.verify._queries import Region
from pacjax.verify._trace import Model


class LinearBounds(NamedTuple):
    """Over a box, lower_slopes · x + lower_offsets <= model(x) <= upper_slopes · x + upper_offsets.

    Offsets have the output's shape. Slopes have that shape and then the input's, as a Jacobian has.
    """

    lower_slopes: Array
    lower_offsets: Array
    upper_slopes: Array
    upper_offsets: Array


def output_bounds(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = True,
) -> Interval:
    """Bounds on each of a model's outputs, over all inputs from `lower` to `upper`.

    Args:
        model: A JAX function from one example to an array. Batch with `vmap`.
        lower: The box's least corner, in the shape of one example.
        upper: Its greatest corner.
        method: "ibp", "crown-ibp", "crown" or "alpha-crown". Each costs more than the last, and is
            mostly tighter.
        round_outward: Allow for all rounding, so that the bounds hold for the model as it runs, and
            in real arithmetic. Without it they can be short, which a training loop may not mind.

    Returns:
        (lower, upper), each in the shape of the output. They are NaN if they overflow, or if a
        traced box is empty or not finite. They are infinite for an output that may be undefined in
        the box, as after a division by 0.

    References:
        Zhang, Weng, Chen, Hsieh and Daniel (2018), Efficient Neural Network Robustness
        Certification with General Activation Functions. Xu, Zhang, Wang, Wang, Jana, Lin and Hsieh
        (2021), Fast and Complete, for alpha-CROWN.

    Examples:
        >>> model = lambda x: jnp.maximum(x, 0) + jnp.maximum(-x, 0)
        >>> [round(float(end), 9) for end in output_bounds(model, -1.0, 1.0, method="ibp")]
        [-0.0, 2.0]
        >>> [round(float(end), 9) for end in output_bounds(model, -1.0, 1.0)]
        [-0.0, 1.0]
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper, round_outward=round_outward)
    return _queries.output_bounds(Settings(method), graph, Region(Interval(*box)))


def linear_bounds(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = True,
) -> LinearBounds:
    """Linear functions of the input below and above each of a model's outputs, over a box.

    These are CROWN's bounds before they are concretised. Alpha-CROWN tunes each for its worst value
    over the box. With "ibp", or after a softmax, the slopes are 0. The arguments are those of
    `output_bounds`. A bound that overflows, or whose traced box is bad, is NaN throughout.

    Examples:
        >>> found = linear_bounds(lambda x: jnp.maximum(x, 0), -1.0, 3.0)
        >>> [round(float(part), 9) for part in found]  # x <= relu(x) <= 0.75 x + 0.75
        [1.0, -0.0, 0.75, 0.75]
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper, round_outward=round_outward)
    if method == "ibp" or graph.head:
        ends = output_bounds(graph, *box, method=method, round_outward=round_outward)
        zeros = [0 * jnp.where(jnp.isinf(end), 0, end) for end in ends]
        flat = [jnp.tensordot(zero, jnp.ones_like(box[0]), axes=0) for zero in zeros]
        return LinearBounds(flat[0], ends.lower, flat[1], ends.upper)
    found = _queries.linear_bounds(Settings(method), graph, Interval(*box))
    slopes = found[0].reshape(2, *graph.shapes[-1], *graph.input_shape)
    offsets = found[1].reshape(2, *graph.shapes[-1])
    return LinearBounds(slopes[0], offsets[0], -slopes[1], -offsets[1])


def margin(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    label: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = True,
) -> Array:
    """A lower bound, over a box, on the score of `label` less the best other score.

    A positive margin proves that the model picks `label` everywhere in the box. Anything else, NaN
    included, proves nothing. If the model ends with a softmax or a log-softmax, the scores are the
    logits before it. The other arguments are those of `output_bounds`.

    Examples:
        >>> model = lambda x: jnp.stack([x[0], x[1]])
        >>> print(f"{margin(model, jnp.array([2.0, 0.0]), jnp.array([3.0, 1.5]), label=0):.4f}")
        0.5000
    """
    check_box(lower, upper)
    graph, box = prepare_classifier(model, method, lower, upper, round_outward=round_outward)
    label = check_labels("label", label, (), graph)
    return _queries.margin(Settings(method), graph, (Region(Interval(*box)), label))


def margins(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    label: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = True,
) -> Array:
    """As `margin`, but a lower bound on the lead of `label` over each class. Its own is 0.

    Examples:
        >>> model = lambda x: jnp.stack([x[0], x[1], -x[1]])
        >>> margins(model, jnp.array([2.0, 0.0]), jnp.array([3.0, 1.5]), label=0).round(4).tolist()
        [0.0, 0.5, 2.0]
    """
    check_box(lower, upper)
    graph, box = prepare_classifier(model, method, lower, upper, round_outward=round_outward)
    label = check_labels("label", label, (), graph)
    return _queries.margins(Settings(method), graph, (Region(Interval(*box)), label))


def _ball(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    norm: float,
    domain: Domain | None,
    method: Method,
    round_outward: bool,
) -> tuple[Graph, Region]:
    check_size("radius", radius, norm, np.shape(centre) if norm == math.inf else ())
    graph, (point,) = prepare(model, method, centre, round_outward=round_outward)
    limits = check_domain(domain, "centre", centre, point.dtype)
    size = as_float(radius, point.dtype)
    size = size if norm == 2 else jnp.broadcast_to(size, point.shape)
    inside = ((limits.lower <= point) & (point <= limits.upper)).all()
    point = jnp.where(inside & (size >= 0).all(), point, jnp.nan)
    return graph, Region.around(point, size, norm, limits)


def ball_bounds(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    *,
    norm: float = 2,
    method: Method = "crown",
    domain: Domain | None = None,
    round_outward: bool = True,
) -> Interval:
    """Bounds on each of a model's outputs, over all inputs within `radius` of `centre`.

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
        >>> [round(float(end), 9) for end in ball_bounds(model, jnp.zeros(2), 1.0)]
        [-5.0, 5.0]
    """
    graph, region = _ball(model, centre, radius, norm, domain, method, round_outward)
    return _queries.output_bounds(Settings(method), graph, region)


def ball_margin(
    model: Model,
    centre: ArrayLike,
    radius: ArrayLike,
    label: ArrayLike,
    *,
    norm: float = 2,
    method: Method = "crown",
    domain: Domain | None = None,
    round_outward: bool = True,
) -> Array:
    """`margin`, over the region of `ball_bounds`.

    Examples:
        >>> model = lambda x: jnp.stack([3 * x[0], 4 * x[1]])
        >>> print(f"{ball_margin(model, jnp.array([2.0, 0.0]), 1.0, label=0):.4f}")
        1.0000
    """
    graph, region = _ball(model, centre, radius, norm, domain, method, round_outward)
    check_classifier(model, math.prod(graph.shapes[-1]))
    label = check_labels("label", label, (), graph)
    return _queries.margin(Settings(method), graph, (region, label))


def robust_loss(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    radius: ArrayLike,
    *,
    norm: float = math.inf,
    method: Method = "crown-ibp",
    domain: Domain | None = None,
) -> Array:
    """A loss to train on: the cross-entropy of the worst margins within `radius` of one example.

    It is at least the plain cross-entropy anywhere in the ball, and equals it at a radius of 0.
    Take its mean over a batch with `vmap`, and raise the radius by `robust_schedule`. The arguments
    are those of `ball_margin`. Rounding is ignored.

    References:
        Gowal et al. (2018), On the Effectiveness of Interval Bound Propagation. Zhang et al.
        (2020), Towards Stable and Efficient Training of Verifiably Robust Neural Networks, for
        CROWN-IBP.

    Examples:
        >>> print(f"{robust_loss(lambda x: x, jnp.array([2.0, 0.0]), label=0, radius=1.0):.4f}")
        0.6931
    """
    graph, region = _ball(model, x, radius, norm, domain, method, round_outward=False)
    check_classifier(model, math.prod(graph.shapes[-1]))
    label = check_labels("label", label, (), graph)
    return _queries.cross_entropy(Settings(method), graph, (region, label))


def robust_schedule(radius: float, steps: int) -> Callable[[ArrayLike], Array]:
    """The radius to train with at each of so many steps, to certify `radius` afterwards.

    It is 0 for the first fiftieth, and rises smoothly to a quarter above `radius` by halfway.

    Examples:
        >>> robust_schedule(0.1, steps=1000)(jnp.array([0, 260, 900])).round(4).tolist()
        [0.0, 0.0625, 0.125]
    """
    check_size("radius", radius, 2)
    check_count("steps", steps, 1)

    def schedule(step: ArrayLike) -> Array:
        share = ((jnp.asarray(step) / steps - 0.02) / 0.48).clip(0, 1)
        return 1.25 * radius * share**2 * (3 - 2 * share)

    return schedule


def radius(
    model: Model,
    x: ArrayLike,
    label: ArrayLike,
    *,
    max_radius: ArrayLike,
    norm: float = math.inf,
    method: Method = "crown",
    domain: Domain | None = None,
    widths: ArrayLike | None = None,
    round_outward: bool = True,
) -> Array:
    """A radius around `x` within which the model is verified to pick `label`.

    It is where the margin crosses 0, found by a search and returned from the verified side.
    CROWN's margin is not always monotone in the radius, so on rare networks a larger radius
    verifies too.

    Gradients reach `x`, `widths`, the weights and the domain by the implicit function theorem. They
    are 0 where the margin jumps over 0 instead of crossing it.

    Args:
        model: A JAX function from one example to a vector of scores. Batch with `vmap`.
        x: One example.
        label: The class that must win.
        max_radius: The largest radius to try. It is returned if it verifies.
        norm: `inf` for a cube, or 2 for a ball.
        method: As for `output_bounds`.
        domain: (lower, upper) limits on the input, to which the region is clipped.
        widths: With `norm=inf`, a factor for each feature: the box is x ± radius * widths.
        round_outward: As for `output_bounds`.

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
    graph, (point,) = prepare_classifier(model, method, x, round_outward=round_outward)
    limits = check_domain(domain, "x", x, point.dtype)
    label = check_labels("label", label, (), graph)
    factors = jnp.broadcast_to(as_float(1 if widths is None else widths, point.dtype), point.shape)
    family = _radius.Family(point, None if norm == 2 else factors, limits)
    return _radius.radius(Settings(method), graph, family, label, as_float(max_radius, point.dtype))
