"""Proofs with no rounding margin, for an output that is exactly on its limit.

Bounds that are rounded outward can never show y <= 0 where y is 0, as an inactive ReLU's is. Those
bounds do show which piece of each activation holds, and the rest is then done in fractions. It runs
on the host and is slow, so it is only for what floating point has left in doubt.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax.verify._engine.batching import run_in_chunks
from pacjax.verify._engine.network import Method, Network, Settings
from pacjax.verify._engine.propagation import propagate
from pacjax.verify._exact.operations import ONE, Operations, form
from pacjax.verify._exact.proof import MOST_TERMS, STAIRS, Proof
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval

# Bounds within this share of a region's largest value may differ only by their rounding margins.
_NEAR = {"float32": 1e-3, "float64": 1e-8, "real": 1e-8}


class Claims(NamedTuple):
    """That rows[k] · y > limits[k] for the flat output y, or where not `strict`, that it is >=."""

    rows: np.ndarray
    limits: np.ndarray
    strict: np.ndarray


def _read(settings: Settings, network: Network, box: Interval) -> dict[int, Array]:
    intervals = propagate(network, box, settings).intervals
    stairs = (value for value in network.nonlinear if network.node(value).primitive in STAIRS)
    wanted = {0, network.output, *network.graph.neurons, *stairs}
    return {value: jnp.stack(intervals[value]).reshape(2, -1) for value in wanted}


@jax.jit(static_argnums=0)
def _ends(method: Method, graph: Graph, regions: Array) -> dict[int, Array]:
    def one(box: Array) -> dict[int, Array]:
        shaped = Interval(*(end.reshape(graph.input_shape) for end in box))
        return run_in_chunks(_read, Settings(method), graph, shaped)

    return jax.vmap(one, in_axes=1, out_axes=-1)(regions)


def proved_exactly(
    graph: Graph,
    regions: np.ndarray,
    claims: Claims,
    wanted: np.ndarray,
    *,
    around: np.ndarray | None = None,
    method: Method = "crown",
    effort: float = math.inf,
) -> np.ndarray:
    """Which of the wanted claims hold in all of each region, in the graph's arithmetic.

    Args:
        graph: In float64, which must be turned on. Behind a final softmax, nothing is proved.
        regions: Boxes, of shape (corner, regions, inputs).
        claims: What may be proved.
        wanted: Booleans, of shape (regions, claims), which is also that of the result.
        around: Boxes that hold the regions, over which what is linear in the input is bounded.
            Regions that share one can share a proof.
        method: What bounds the neurons.
        effort: Stop after this many times the most work that one proof may take. Without it, a
            region's result does not depend on which others are given.
    """
    proved = np.zeros_like(wanted)
    if graph.head is not None or not wanted.any():
        return proved
    ends, operations = jax.device_get(_ends(method, graph, regions)), Operations(graph)
    sizes = [abs(e).max(axis=(0, 1), where=np.isfinite(e), initial=0) for e in ends.values()]
    box = (regions if around is None else around).swapaxes(1, 2)
    if graph.format.unit:  # a run may round its input, or flush it to 0
        with np.errstate(over="ignore"):
            narrow = box.astype(graph.arithmetic)
        both = np.concatenate([box, np.where(abs(narrow) < graph.format.tiny, 0, narrow)])
        box = np.stack([both.min(axis=0), both.max(axis=0)])
    near = (
        _NEAR[graph.arithmetic or "real"] * np.max(sizes, axis=0)
        + 2**40 * graph.format.tiny
        + 1e-100
    )
    terms_left, last = effort * MOST_TERMS, len(graph.nodes)
    for k in np.flatnonzero(wanted.any(axis=0)):
        row, limit, strict = (part[k] for part in claims)
        terms = (((last, j), row[j].item()) for j in np.flatnonzero(row).tolist())
        claim, waiting = form(*terms, (ONE, -limit.item())), wanted[:, k].copy()
        while waiting.any() and terms_left > 0:
            proof = Proof(operations, ends, box, near, np.flatnonzero(waiting))
            with np.errstate(invalid="ignore", over="ignore"):
                outcome = proof.shows(claim, strict=strict)
            proved[proof.regions, k], waiting[proof.regions] = outcome, False
            terms_left -= proof.terms
    return proved
