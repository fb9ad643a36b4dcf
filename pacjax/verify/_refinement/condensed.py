"""A network over one box, condensed to its unstable neurons, and sound bounds on its subproblems.

A stable neuron is linear. So whatever the architecture, the operand of each unstable one is a
linear form in the inputs and in the earlier unstable neurons, to within a small error. That
`System` is all that splitting neurons needs. It is dense, so a subproblem costs a few products.

All that a proof by splitting trusts of its arithmetic is here, in NumPy's float64.
`docs/proofs/failures.md` has the proof.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from pacjax._numerics.batching import pieces_of
from pacjax.verify._engine.network import Network
from pacjax.verify._graph import Graph
from pacjax.verify._ops import piecewise_linear
from pacjax.verify._ops.rule import Interval
from pacjax.verify._refinement import kernels, raise_to, rows_at_once

# A system has at most so many neurons, and so many slopes on the inputs.
_MOST_NEURONS, _MOST_SLOPES = 2048, 2**24
_pools, _LOCK = functools.cache(ThreadpoolController), threading.RLock()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """BLAS's own threads spin after each product, on the cores that XLA needs next."""
    with _LOCK, _pools().limit(limits=1, user_api="blas"):
        yield


class Forms(NamedTuple):
    """For each row, constant + inputs · ξ + neurons · h.

    ξ is the input's place in its box, from -1 to 1. h is the height of each neuron above its kink.
    """

    constant: np.ndarray
    inputs: np.ndarray
    neurons: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Forms":
        return Forms(*(part[rows] for part in self))


class System(NamedTuple):
    """Neurons whose operands t, measured from their kinks, are within `error` of their `forms`.

    Attributes:
        lower: With `upper`, bounds on t.
        left: With `right`, the slopes: h is left * t below 0, and right * t above.
        starts: Where each layer begins. A form reads only the neurons of earlier layers.
    """

    forms: Forms
    error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    left: np.ndarray
    right: np.ndarray
    starts: tuple[int, ...]

    @property
    def layers(self) -> list[slice]:
        return list(map(slice, self.starts, (*self.starts[1:], len(self.error))))

    def height(self, t: np.ndarray) -> np.ndarray:
        return t * np.where(t > 0, self.right, self.left)

    @_one_thread()
    def reach(self, forms: Forms) -> np.ndarray:
        """The most that each form can be from its constant."""
        heights = np.maximum(abs(self.height(self.lower)), abs(self.height(self.upper)))
        return abs(forms.inputs).sum(axis=1) + abs(forms.neurons) @ heights

    def _rounding(self, size: np.ndarray) -> np.ndarray:
        """The most that sums over all inputs and neurons lose, if their terms have this size."""
        terms = self.forms.inputs.shape[1] + 2 * len(self.error) + 32
        ranges = abs(self.height(self.lower)).sum() + abs(self.height(self.upper)).sum()
        return terms * 2.0**-51 * size + 1e-290 * (1 + ranges)

    @_one_thread()
    def lower_bounds(self, goals: Forms, sides: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """A lower bound on each goal where every t has the sign in its row of `sides`; 0 is any.

        Each neuron's equation is added to the goal, times a Lagrange multiplier. What is left falls
        apart into a term for each input and for each neuron, whose least is at an end or the kink.
        That holds for any multipliers. These are beta-CROWN's, from `slopes`, which has the alpha
        of each neuron that is not split and the beta of each that is.
        """
        (constant, inputs, neurons), bend = self.forms, self.right - self.left
        low = np.where(sides > 0, np.maximum(self.lower, 0), self.lower)
        high = np.where(sides < 0, np.minimum(self.upper, 0), self.upper)
        with np.errstate(all="ignore"):
            chord = self.left + bend * self.upper / (self.upper - self.lower)
            on_heights, multipliers = goals.neurons.copy(), np.zeros(sides.shape)
            for own in reversed(self.layers):
                g, tuned = on_heights[:, own], slopes[:, own]
                slope = np.where(g * bend[own] < 0, chord[own], self.left[own] + tuned * bend[own])
                slope = np.where(high[:, own] <= 0, self.left[own], slope)
                slope = np.where(low[:, own] >= 0, self.right[own], slope)
                multipliers[:, own] = g * slope - sides[:, own] * tuned
                on_heights[:, : own.start] += multipliers[:, own] @ neurons[own, : own.start]

            corners = low, np.clip(0, low, high), high
            least = np.min([on_heights * self.height(t) - multipliers * t for t in corners], axis=0)
            found = goals.constant + multipliers @ constant + least.sum(axis=1)
            found -= abs(goals.inputs + multipliers @ inputs).sum(axis=1)
            sizes = abs(constant) + self.error + self.reach(self.forms)
            sizes += np.maximum(-self.lower, self.upper)
            size = abs(goals.constant) + self.reach(goals) + abs(multipliers) @ sizes
            found -= abs(multipliers) @ self.error + self._rounding(size)
        return np.where(np.isfinite(found), found, -np.inf)

    def extended(self, both: Forms, known: np.ndarray, pieces: np.ndarray) -> "System":
        """With one more layer, from lower bounds on each new operand z and then on its negative.

        Args:
            both: Those that are linear, in pairs. They are opposite but for rounding, unless they
                went through the lines of some other function.
            known: Those that are numbers, of shape (neurons, 2).
            pieces: The kinks, and the slopes on their left and their right.
        """
        (kink, left, right), count = pieces, len(known)
        below, above = both.select(slice(0, None, 2)), both.select(slice(1, None, 2))
        middle = Forms(*(a / 2 - b / 2 for a, b in zip(below, above, strict=True)))
        apart = Forms(*(a / 2 + b / 2 for a, b in zip(below, above, strict=True)))
        size = (abs(both.constant) + self.reach(both)).reshape(-1, 2).sum(axis=1) + abs(kink)
        error = self.reach(apart) - apart.constant + self._rounding(size)
        lower, upper = known[:, 0] - kink, -known[:, 1] - kink
        new = np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf), left, right
        forms = middle._replace(constant=middle.constant - kink)
        constant, inputs, neurons = map(np.concatenate, zip(self.forms, forms, strict=True))
        forms = Forms(constant, inputs, np.pad(neurons, [(0, 0), (0, count)]))
        error, lower, upper, left, right = map(np.append, self[1:6], (error, *new))
        starts = (*self.starts, len(self.error)) if count else self.starts
        return System(forms, error, lower, upper, left, right, starts)


def _is_kinked(network: Network, value: int) -> bool:
    """Whether each element is two straight pieces of its own element of one operand."""
    node = network.node(value)
    return (
        node.primitive in piecewise_linear.RULES and network.shapes[node.sources[0]] == node.shape
    )


def has_kinks(graph: Graph) -> list[bool]:
    """For each nonlinear value, whether its neurons can be split."""
    network = Network.of(graph)
    return [_is_kinked(network, value) for value in network.nonlinear]


class Condenser:
    """Builds a box's `system` a layer at a time, and keeps the neurons' bounds between sweeps.

    Layers are numbered in the network's order. The last holds the constraints rows · y <= limits,
    as neurons of no height with their kinks at the limits. In a layer, job 2 i is to bound neuron
    i's operand below, and job 2 i + 1 its negative. Call it in float64.
    """

    def __init__(self, graph: Graph, box: Interval, rows: np.ndarray, limits: np.ndarray) -> None:
        assert graph.head is None  # the rows would be taken to be on the scores before it
        network, self._graph = Network.of(graph), jax.device_put(graph)
        self._box = jax.device_put(Interval(*(end.reshape(graph.input_shape) for end in box)))
        self._rows, self._limits = (
            np.stack([rows, -rows], axis=1).reshape(2 * len(rows), -1),
            limits,
        )
        # For each layer, its operand, and the value that reads it if that can be split.
        self._layers: list[tuple[int, int | None]] = []
        for value in network.nonlinear:
            if _is_kinked(network, value):
                self._layers.append((network.node(value).sources[0], value))
            else:
                loose = (
                    v for v in network.read_closely(value) if v in network.tightened_over_a_box
                )
                self._layers += [(v, None) for v in loose]
        self._known = {v: np.full((network.sizes[v], 2), -np.inf) for v, _ in self._layers}
        self._values = (*sorted(self._known), network.output)
        self._on_rows = np.full((len(rows), 2), -np.inf)
        self._batch, self.last = rows_at_once(2 * sum(network.sizes)), len(self._layers)
        self.most_neurons = min(_MOST_NEURONS, _MOST_SLOPES // network.sizes[0])
        self.begin()

    def begin(self) -> None:
        """Start a sweep, with a system of no neurons."""
        none = np.zeros(0)
        forms = Forms(none, np.zeros((0, self._box.lower.size)), np.zeros((0, 0)))
        self.system = System(forms, none, none, none, none, none, ())
        self._kept: dict[int, np.ndarray] = {}
        self._relax()

    def _relax(self) -> None:
        kept = {
            reader: np.isin(np.arange(len(self._known[value])), self._kept.get(reader, ()))
            for value, reader in self._layers
            if reader is not None
        }
        known = {value: pairs.copy() for value, pairs in self._known.items()}
        self._relaxed, self._pieces = kernels.cutting_pass(self._graph, self._box, known, kept)
        for value, pairs in self._relaxed.known.items():
            raise_to(self._known[value], ..., pairs)

    def known(self, layer: int) -> np.ndarray:
        """Each job's best bound so far, in a shape (neurons, 2)."""
        return self._on_rows if layer == self.last else self._known[self._layers[layer][0]]

    def pieces(self, layer: int) -> np.ndarray:
        """The layer's kinks and its two slopes. They are NaN if it cannot be split."""
        if layer == self.last:
            return np.stack([self._limits, 0 * self._limits, 0 * self._limits])
        if (reader := self._layers[layer][1]) is None:
            return np.full((3, len(self.known(layer))), np.nan)
        return np.asarray(self._pieces[reader])

    def unstable(self, layer: int) -> np.ndarray:
        """The neurons that are not known to keep to one side of a kink."""
        kink, (lower, negated) = self.pieces(layer)[0], self.known(layer).T
        return np.flatnonzero(~((lower >= kink) | (-negated <= kink)))

    def _some_forms(self, layer: int, jobs: np.ndarray) -> Iterator[Forms]:
        place = self._values.index(self._layers[layer][0]) if layer < self.last else -1
        arguments = self._values, self._graph, self._relaxed, self._rows, place % len(self._values)
        for i, piece in enumerate(pieces_of(len(jobs), self._batch)):
            constant, inputs, passed = jax.device_get(kernels.linear_forms(*arguments, jobs[piece]))
            columns = [np.zeros((len(piece), 0))]
            for value, kept in self._kept.items():
                shape = len(piece), len(kept)
                columns.append(passed[value][:, kept] if value in passed else np.zeros(shape))
            found = Forms(constant, inputs, np.concatenate(columns, axis=1))
            yield found.select(slice(len(jobs) - i * self._batch))

    def forms(self, layer: int, jobs: np.ndarray) -> Forms:
        """A linear bound below each job, over the system so far."""
        parts = self.system.forms.select(slice(0)), *self._some_forms(layer, jobs)
        return Forms(*map(np.concatenate, zip(*parts, strict=True)))

    def tighten(self, layer: int, jobs: np.ndarray, lowest: np.ndarray) -> None:
        raise_to(self.known(layer), np.divmod(jobs, 2), lowest)

    def by_crown(self) -> Iterator[None]:
        """A sweep that keeps no neuron, so that its forms are CROWN's. It pauses often."""
        self.begin()
        for layer in range(self.last + 1):
            # A neuron that its upper bound shows to be inactive needs no lower one.
            for side in (1, 0):
                is_last = layer == self.last
                jobs = (
                    2 * (np.arange(len(self._limits)) if is_last else self.unstable(layer)) + side
                )
                for i, forms in enumerate(self._some_forms(layer, jobs)):
                    lowest = self.system.lower_bounds(forms, forms.neurons, forms.neurons)
                    self.tighten(layer, jobs[i * self._batch :][: self._batch], lowest)
                    yield
            if layer < self.last:
                self._relax()

    def keep(self, layer: int, neurons: np.ndarray, both: Forms) -> None:
        """End a layer, and add these of its neurons to the system, given both their jobs' forms."""
        if not np.array_equal(neurons, np.intersect1d(neurons, np.arange(len(self.known(layer))))):
            raise ValueError("the neurons that are kept are not some of their layer's, in order")
        known, pieces = self.known(layer)[neurons], self.pieces(layer)[:, neurons]
        with np.errstate(all="ignore"):
            self.system = self.system.extended(both, known, pieces)
        # Nothing reads a constraint, so its column is 0.
        reader = -1 if layer == self.last else self._layers[layer][1]
        if reader is not None:
            self._kept[reader] = neurons
        if layer < self.last:
            self._relax()
