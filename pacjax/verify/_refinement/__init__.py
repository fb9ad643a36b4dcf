"""Alpha-CROWN over one box in short steps, for when a time limit or the network's size matters.

One call of alpha-CROWN back-substitutes from every unstable neuron, in a program that grows with
the square of the depth. Here the neurons' bounds are data instead. They start as IBP's, and one
small kernel tightens a few at a time, given the others. Every state on the way is sound, so the
work can skip the neurons that do not matter, and can stop once it is good enough.

A deep network's loop in `_engine/propagation.py` takes the same values through the same pass, but
all within one program. `condensed.py` has the same data for splitting neurons.

Everything is in float64.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from pacjax._numerics.batching import pieces_of
from pacjax._precision import platform
from pacjax.verify._engine import patches
from pacjax.verify._engine.network import Method, Network
from pacjax.verify._graph import Graph
from pacjax.verify._ops.rule import Interval
from pacjax.verify._refinement import kernels

# Adam's steps for a neuron's row, and for a constraint's.
_STEPS, _FINAL_STEPS = 20, 100
# Beyond this many multiplications, one call of CROWN takes a CPU more than a few seconds.
_MOST_WORK = 2e10


def multiplications(graph: Graph) -> int:
    """About how many one pass through the graph takes."""
    return sum(max(graph.terms(node), 1) * math.prod(node.shape) for node in graph.nodes)


def is_large(graph: Graph) -> bool:
    """Whether back-substituting from every neuron is too much for a single call."""
    network = Network.of(graph)
    neurons = sum(network.sizes[v] for v in network.tightened_over_a_box)
    return neurons * multiplications(graph) > _MOST_WORK


def methods_at_points(graph: Graph) -> tuple[Method, ...]:
    """What to try in turn at a single input. Intervals let a run's errors grow with each layer."""
    if graph.arithmetic != "float32":
        return ("ibp",)
    return ("ibp", "crown-ibp") if is_large(graph) else ("ibp", "crown-ibp", "crown")


def _neurons_that_matter(
    network: Network, value: int, stable: dict[int, np.ndarray], reached: dict[int, np.ndarray]
) -> np.ndarray:
    """The flat indices of a value's neurons that an inexact relaxation reads.

    In a piecewise-linear network, only those that a row reached count. In any other, a neuron can
    also matter by the range that it gives a later one, or by keeping a divisor away from 0.
    """
    found = np.zeros(network.shapes[value], bool)
    for reader in (v for v in network.nonlinear if value in network.node(v).sources):
        inexact = np.ones(network.shapes[reader], bool)
        if reader in stable and reader not in network.partial:
            inexact = ~np.asarray(stable[reader])
        if len(stable) == len(network.nonlinear) and not network.partial:
            inexact = inexact & reached.get(reader, False)
        aligned = network.rule(reader).elementwise and inexact.shape == found.shape
        found |= inexact if aligned else inexact.any()
    return np.flatnonzero(found)


def _by_intervals(rows: np.ndarray, output: Interval) -> np.ndarray:
    """An output that has overflowed spoils every row, but one that is undefined only its own."""
    ends = np.where(rows > 0, *map(np.asarray, output))
    with np.errstate(invalid="ignore", over="ignore"):
        terms = np.where((rows == 0) & ~np.isnan(ends), 0, rows * ends)
        error = (rows.shape[1] + 8) * 2.0**-51 * (abs(terms).sum(axis=1) + 1e-290)
        return terms.sum(axis=1) - error


def refinements(
    graph: Graph, box: Interval, rows: np.ndarray, still_open: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """Ever higher lower bounds on each row · model(x) over a flat box, after each short step.

    Given the bounds so far, `still_open` says which rows are still worth raising.

    A sweep goes through the layers in order, and tightens the neurons that matter to those rows.
    The first is by CROWN, and the second, unless the network is large, by alpha-CROWN.
    """
    assert graph.head is None  # the rows would be taken to be on the scores before it
    network, graph = Network.of(graph), jax.device_put(graph)
    values = network.tightened_over_a_box
    shaped = Interval(*(end.reshape(graph.input_shape) for end in box))
    size, large = rows_at_once(sum(network.sizes)), is_large(graph)
    known = {value: np.full((network.sizes[value], 2), -np.inf) for value in values}
    lowest = np.full(len(rows), -np.inf)
    reached: dict[int, np.ndarray] = {}

    def relax() -> kernels.Relaxed:
        relaxed = kernels.forward_pass(graph, shaped, known)
        for value, pairs in relaxed.known.items():
            raise_to(known[value], ..., pairs)
        raise_to(lowest, ..., _by_intervals(rows, relaxed.output))
        return relaxed

    def bound_rows(relaxed: kernels.Relaxed, steps: int) -> Iterator[np.ndarray]:
        wanted = np.flatnonzero(still_open(lowest))
        reached.clear()
        for piece in wanted[pieces_of(len(wanted), size)]:
            if steps:
                found = kernels.by_alpha_crown(graph, relaxed, rows, len(values), piece, steps)
            else:
                found, masks = kernels.by_crown(graph, relaxed, rows, len(values), piece)
                reached.update({v: np.asarray(m) | reached.get(v, False) for v, m in masks.items()})
            raise_to(lowest, piece, found)
            yield lowest.copy()

    def sweep(steps: int) -> Iterator[np.ndarray]:
        for layer, value in enumerate(values):
            relaxed = relax()
            yield from bound_rows(relaxed, 0)
            neurons = _neurons_that_matter(network, value, jax.device_get(relaxed.stable), reached)
            jobs = (2 * neurons[:, None] + [0, 1]).ravel()
            frames = patches.frames(network, value) if large else None
            count = rows_at_once(_area(network, frames)) if frames else size
            for piece in jobs[pieces_of(len(jobs), count)]:
                if frames:
                    found = kernels.by_patches(value, graph, relaxed, piece)
                elif steps:
                    found = kernels.by_alpha_crown(graph, relaxed, rows, layer, piece, steps)
                else:
                    found, _ = kernels.by_crown(graph, relaxed, rows, layer, piece)
                raise_to(known[value], np.divmod(piece, 2), found)
                yield lowest.copy()

    for steps in (0,) if large else (0, _STEPS):
        yield from sweep(steps)
        relaxed = relax()
        yield lowest.copy()
        yield from bound_rows(relaxed, 0)
        if not jax.tree.leaves(relaxed.families):
            return
        for final in (_STEPS, _FINAL_STEPS):
            yield from bound_rows(relaxed, final)


def _area(network: Network, frames: dict[int, patches.Frame]) -> int:
    """How many numbers one neuron's patches hold."""
    return sum(
        network.sizes[v] * math.prod(f.window) // math.prod(f.size) for v, f in frames.items()
    )


def rows_at_once(numbers: int) -> int:
    """How many rows of this size to bound at once."""
    cpu = platform() == "cpu"
    return int(np.clip(2 ** (21 if cpu else 26) // numbers, 2, 128 if cpu else 4096))


def raise_to(bounds: np.ndarray, where: Any, found: "np.ndarray | jax.Array") -> None:
    """Keep the higher of each two lower bounds. Infinity is an overflow, and NaN is no bound."""
    bounds[where] = np.maximum(
        bounds[where], np.nan_to_num(np.asarray(found), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    )
