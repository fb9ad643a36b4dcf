"""Checks on what the verifier is given."""

import math
from typing import Any, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float, as_numbers, check_finite, float_type, is_traced, require
from pacjax._frames import check_aligned
from pacjax.properties.internal import check_classifier
from pacjax.verify._engine.network import Method
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval
from pacjax.verify._trace import Model, trace

Domain = tuple[ArrayLike, ArrayLike]


def check_method(method: Method) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, but is {method!r}")


def prepare(
    model: Model, method: Method, *inputs: Any, round_outward: bool = True
) -> tuple[Graph, list[Array]]:
    """The model's graph and some inputs, brought to one shape and one precision."""
    check_method(method)
    check_aligned(**{f"array {place}": x for place, x in enumerate(inputs, 1)})
    shape, given = np.broadcast_shapes(*map(np.shape, inputs)), float_type(*inputs)
    graph = trace(model, np.zeros(shape, given), arithmetic="own" if round_outward else "real")
    graph = graph if round_outward else graph.covering(None)
    # Straight to the final precision: a rounding on the way would be beyond the rounding margin.
    dtype = float_type(np.zeros((), given), *graph.constants)
    return graph.astype(dtype), [jnp.broadcast_to(as_float(x, dtype), shape) for x in inputs]


def prepare_classifier(
    model: Model, method: Method, *inputs: Any, round_outward: bool = True
) -> tuple[Graph, list[Array]]:
    """The same, for a model whose outputs must be one vector of scores."""
    graph, arrays = prepare(model, method, *inputs, round_outward=round_outward)
    check_classifier(model, math.prod(graph.shapes[-1]))
    return graph, arrays


def class_count(graph: Graph) -> int:
    return count_scores(graph.shapes[-1])


def count_scores(shape: tuple[int, ...]) -> int:
    if not 2 <= math.prod(shape) == max(shape, default=1):
        raise ValueError(
            f"the model must return a vector with a score for each of two or more classes, not "
            f"shape {shape}; for a single logit z, return jnp.stack([0 * z, z])"
        )
    return max(shape)


def is_label(label: Any, classes: int) -> Any:
    return (label >= 0) & (label < classes) & (label.round() == label)


def check_labels(name: str, labels: Any, shape: tuple[int, ...], model: Graph | int | None) -> Any:
    """Labels as numbers, of the shape given. Concrete ones must be among the model's classes."""
    if not is_traced(labels) and np.asarray(labels).dtype.kind in "OSU":
        raise TypeError(
            f"{name} must be indices of the model's outputs, not names; with a list of the classes "
            "in that order, classes.index(name) gives each"
        )
    labels = as_numbers(name, labels)
    classes = class_count(model) if isinstance(model, Graph) else model or 2**31
    if labels.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, one class per input, not {labels.shape}")
    if is_traced(labels):
        return labels.astype(jnp.result_type(labels, 0))
    labels = np.asarray(labels, np.float64)
    require(is_label(labels, classes), f"{name} must be a class from 0 to {classes - 1}", it=labels)
    return labels.astype(np.int32)


def check_domain(domain: Domain | None, name: str, x: Any, dtype: np.dtype) -> Interval:
    """The limits on the input, which must hold `x`. They may be infinite."""
    lower, upper = (
        as_float(end, dtype) for end in ((-np.inf, np.inf) if domain is None else domain)
    )
    check_finite(**{name: x})
    if domain is not None and not is_traced(x, tuple(domain)):
        point, low, high = (np.asarray(value, dtype) for value in (x, *domain))
        require((low <= point) & (point <= high), f"{name} must lie in the domain", it=point)
    return Interval(lower, upper)


def check_radius(name: str, radius: Any) -> None:
    check_finite(**{name: radius})
    if not is_traced(radius):
        require(np.asarray(radius) >= 0, f"{name} must be at least 0", it=radius)


def check_size(name: str, radius: Any, norm: float, per_feature: tuple[int, ...] = ()) -> None:
    """A norm, and one radius or else an array of them in the shape given."""
    if norm not in (2, math.inf):
        raise ValueError(f"norm must be 2 or inf, but is {norm!r}")
    if np.shape(radius) not in ((), per_feature):
        wanted = f"one number or of shape {per_feature}" if per_feature else "one number"
        raise ValueError(f"{name} must be {wanted}, but has shape {np.shape(radius)}")
    check_radius(name, radius)


def cube(centre: Array, radius: Array, domain: Interval) -> Interval:
    """The box that is verified, and in which points are counted."""
    low, high = (jnp.broadcast_to(end, centre.shape) for end in domain)
    return Interval(jnp.maximum(centre - radius, low), jnp.minimum(centre + radius, high))
