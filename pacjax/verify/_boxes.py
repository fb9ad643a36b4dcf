"""What a model can output over a box of inputs."""

from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import check_box
from pacjax.verify._inputs import check_labels, prepare
from pacjax.verify._kernels import label_margin, output_limits
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Method, Region, Settings
from pacjax.verify._tracing import Model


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
        method: "ibp", "crown" or "alpha-crown". Each costs more than the last, and is never looser.
        round_outward: Also allow for the verifier's own rounding, so that the limits hold for the
            network in real arithmetic. Without it they can be short by rounding error. Use it in
            float64: in float32 the allowance is large.

    Returns:
        (lower, upper), each in the shape of the output. They are NaN if they overflow, or if a
        traced box is empty or not finite.

    References:
        Zhang, Weng, Chen, Hsieh and Daniel (2018), Efficient Neural Network Robustness
        Certification with General Activation Functions. Xu, Zhang, Wang, Wang, Jana, Lin and Hsieh
        (2021), Fast and Complete, for alpha-CROWN.

    Examples:
        >>> import jax
        >>> model = lambda x: jax.nn.relu(x) + jax.nn.relu(-x)
        >>> [float(end) for end in output_bounds(model, -1.0, 1.0, method="ibp")]
        [0.0, 2.0]
        >>> [float(end) for end in output_bounds(model, -1.0, 1.0)]
        [0.0, 1.0]
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper)
    return output_limits(Settings(method, round_outward), graph, Region(Interval(*box)))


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

    A positive margin proves that the model picks `label` everywhere in the box: exactly with
    `round_outward`, and otherwise up to rounding. Anything else, NaN included, proves nothing. If
    the model ends with a softmax or a log-softmax, the scores are the logits before it. The other
    arguments are those of `output_bounds`.

    Examples:
        >>> import jax.numpy as jnp
        >>> model = lambda x: jnp.stack([x[0], x[1]])
        >>> float(margin(model, jnp.array([2.0, 0.0]), jnp.array([3.0, 1.5]), label=0))
        0.5
    """
    check_box(lower, upper)
    graph, box = prepare(model, method, lower, upper)
    label = check_labels("label", label, (), graph)
    return label_margin(Settings(method, round_outward), graph, Region(Interval(*box)), label)
