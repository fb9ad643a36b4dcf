"""What a model can output over a box of inputs."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import check_box
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import check_labels, class_count, is_label, prepare
from pacjax.verify._propagation import Method, Propagation
from pacjax.verify._rules import Interval
from pacjax.verify._tracing import Model


def masked(box: Interval) -> tuple[Interval, Array]:
    """A box that is safe to compute with, and whether it is the one given."""
    valid = (jnp.isfinite(box.lower) & jnp.isfinite(box.upper) & (box.lower <= box.upper)).all()
    return Interval(*(jnp.where(valid, end, 0) for end in box)), valid


def _or_nan(result: Array, valid: Array) -> Array:
    return jnp.where(valid & jnp.isfinite(result), result, jnp.nan)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _output_bounds(graph: Graph, box: Interval, method: Method, round_outward: bool) -> Interval:
    box, valid = masked(box)
    limits = Propagation(graph, box, method, round_outward=round_outward).output()
    return Interval(*(_or_nan(end, valid) for end in limits))


def least_lead(graph: Graph, propagation: Propagation, label: Array, dtype: jnp.dtype) -> Array:
    """A lower bound on the label's lead over every other class."""
    classes = class_count(graph)
    rivals = jnp.arange(classes - 1)
    rivals += rivals >= label
    scores = jnp.arange(classes)[None]
    rows = (scores == label).astype(dtype) - (scores == rivals[:, None]).astype(dtype)
    leads = propagation.least(rows.reshape(-1, *graph.shapes[-1]))
    # Not every device's `min` passes NaN on.
    return _or_nan(leads.min(), is_label(label, classes) & ~jnp.isnan(leads).any())


@functools.partial(jax.jit, static_argnums=(3, 4))
def _margin(
    graph: Graph, box: Interval, label: Array, method: Method, round_outward: bool
) -> Array:
    box, valid = masked(box)
    propagation = Propagation(graph, box, method, round_outward=round_outward)
    return _or_nan(least_lead(graph, propagation, label, box.lower.dtype), valid)


def output_bounds(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = False,
) -> Interval:
    """Limits on each of a model's outputs, over all inputs from `lower` to `upper`.

    Args:
        model: A JAX function from one example to an array. Batch with `vmap`.
        lower: The box's least corner, in the shape of one example.
        upper: Its greatest corner.
        method: "ibp" is the cheaper. "crown" is never looser, and usually much tighter.
        round_outward: Also allow for the verifier's own rounding, so that the limits hold for the
            network in real arithmetic. Without it they can be short by rounding error. Use it in
            float64: in float32 the allowance is large.

    Returns:
        (lower, upper), each in the shape of the output. They are NaN if they overflow, or if a
        traced box is empty or not finite.

    References:
        Zhang, Weng, Chen, Hsieh and Daniel (2018), Efficient Neural Network Robustness
        Certification with General Activation Functions.

    Examples:
        >>> model = lambda x: jax.nn.relu(x) + jax.nn.relu(-x)
        >>> [float(end) for end in output_bounds(model, -1.0, 1.0, method="ibp")]
        [0.0, 2.0]
        >>> [float(end) for end in output_bounds(model, -1.0, 1.0)]
        [0.0, 1.0]
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper)
    return _output_bounds(graph, Interval(*box), method, round_outward)


def margin(
    model: Model,
    lower: ArrayLike,
    upper: ArrayLike,
    label: ArrayLike,
    *,
    method: Method = "crown",
    round_outward: bool = False,
) -> Array:
    """A lower bound, over a box, on the score of `label` less the best other score.

    A positive margin proves that the model picks `label` everywhere in the box. Anything else,
    NaN included, proves nothing. The other arguments are those of `output_bounds`.

    Examples:
        >>> model = lambda x: jnp.stack([x[0], x[1]])
        >>> float(margin(model, jnp.array([2.0, 0.0]), jnp.array([3.0, 1.5]), label=0))
        0.5
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper)
    label = check_labels("label", label, (), graph)
    return _margin(graph, Interval(*box), label, method, round_outward)
