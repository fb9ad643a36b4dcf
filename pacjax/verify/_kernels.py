"""The verifier's questions about one region, compiled. Bad values give NaN."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pacjax.verify._backward import Ball
from pacjax.verify._batching import differentiable
from pacjax.verify._graph import Graph
from pacjax.verify._inputs import class_count, is_label
from pacjax.verify._network import Network
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Propagation, Region, Settings
from pacjax.verify._rules import log_softmax_p, softmax_p
from pacjax.verify._scores import rivals_of
from pacjax.verify._softmax import softmax_limits


def masked(region: Region) -> tuple[Region, Array]:
    """A region that is safe to compute with, and whether it is the one given."""
    (lower, upper), ball = region
    valid = (jnp.isfinite(lower) & jnp.isfinite(upper) & (lower <= upper)).all()
    if isinstance(ball, Ball):
        valid &= ((lower <= ball.centre) & (ball.centre <= upper)).all()
        valid &= (ball.radius >= 0) & (ball.radius < jnp.inf)
    return jax.tree.map(lambda x: jnp.where(valid, x, 0), region), valid


def _or_nan(result: Array, valid: Array) -> Array:
    return jnp.where(valid & jnp.isfinite(result), result, jnp.nan)


def least_lead(settings: Settings, network: Network, query: tuple[Region, Array]) -> Array:
    """A lower bound on a label's lead over every other class."""
    (region, valid), label = masked(query[0]), query[1]
    classes, dtype = class_count(network.graph), region.box.lower.dtype
    rivals = rivals_of(label, classes)
    scores = jnp.arange(classes)[None]
    rows = (scores == label).astype(dtype) - (scores == rivals[:, None]).astype(dtype)
    leads = Propagation(network, region, settings).least(rows.reshape(-1, *network.shapes[-1]))
    # Not every device's `min` passes NaN on.
    lead = _or_nan(leads.min(), valid & is_label(label, classes) & ~jnp.isnan(leads).any())
    if settings.method == "alpha-crown":
        # Its limits inside the network are tighter, but can lead the search to a worse start.
        return jnp.maximum(lead, least_lead(settings._replace(method="crown"), network, query))
    return lead


def _limits(log: bool | None, settings: Settings, network: Network, given: Region) -> Interval:
    region, valid = masked(given)
    propagation = Propagation(network, region, settings)
    if log is None:
        limits = propagation.output()
    else:
        like = jax.ShapeDtypeStruct(network.shapes[-1], region.box.lower.dtype)
        limits = softmax_limits(propagation, like, log=log, round_outward=settings.round_outward)
    limits = Interval(*(_or_nan(end, valid) for end in limits))
    if settings.method == "alpha-crown":
        return limits.meet(_limits(log, settings._replace(method="crown"), network, given))
    return limits


_LIMITS_BY_HEAD = {
    head: functools.partial(_limits, log)
    for head, log in ((None, None), (softmax_p, False), (log_softmax_p, True))
}


@functools.partial(jax.jit, static_argnums=0)
def output_limits(settings: Settings, graph: Graph, region: Region) -> Interval:
    kernel = _LIMITS_BY_HEAD[graph.head]
    return differentiable(kernel, settings, graph, region)


@functools.partial(jax.jit, static_argnums=0)
def label_margin(settings: Settings, graph: Graph, region: Region, label: Array) -> Array:
    return differentiable(least_lead, settings, graph, (region, label))
