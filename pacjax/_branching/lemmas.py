"""The record of a proof by splitting neurons, and its check, which repeats none of the search.

A proof for one box is some sweeps through the layers of its `Condenser`, with a `Lemma` for each
layer. A hidden layer's lemma tightens its neurons' bounds, and the last one's refutes clauses. The
search trusts only `lowest_bounds` too.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pacjax._branching.problem import Constraints
from pacjax._numerics.batching import pieces_of
from pacjax.verify import Graph, Interval
from pacjax.verify.internal import Condenser, Forms, System


class Lemma(NamedTuple):
    """A tree of splits for each of some jobs, with the multipliers that bound each leaf.

    Attributes:
        kept: The layer's neurons that join the system.
        jobs: As `Condenser` numbers them. In the last layer, each is instead a flat place in the
            table of clauses: the constraint there is to be broken wherever the others hold.
        nodes: The node that each split divides. The jobs' roots are numbered first. Each split
            makes two more: where its neuron is on the left of its kink, and on the right.
        neurons: That of each split, by its place in the system.
        leaves: The nodes that are not divided.
        slopes: For each of those in turn, an alpha or a beta for each neuron of the system; flat.
    """

    kept: np.ndarray
    jobs: np.ndarray
    nodes: np.ndarray
    neurons: np.ndarray
    leaves: np.ndarray
    slopes: np.ndarray

    @classmethod
    def empty(cls) -> "Lemma":
        none = np.zeros(0, np.int32)
        return cls(none, none, none, none, none, np.zeros(0, np.float32))


def both_sides(neurons: np.ndarray) -> np.ndarray:
    """The two jobs of each neuron."""
    return (2 * neurons[:, None] + np.arange(2)).ravel()


class Goals(NamedTuple):
    """Forms to bound below over a system, the `sides` that each assumes, and `targets` to pass."""

    system: System
    forms: Forms
    sides: np.ndarray
    targets: np.ndarray

    @classmethod
    def of_neurons(cls, net: Condenser, layer: int, jobs: np.ndarray, forms: Forms) -> "Goals":
        """One that passes its target shows its neuron to be stable."""
        kinks = np.nan_to_num(net.pieces(layer)[0][jobs // 2] * (1 - 2 * (jobs % 2)), nan=np.inf)
        return cls(net.system, forms, np.zeros(forms.neurons.shape, np.int8), kinks)

    @classmethod
    def of_clauses(
        cls, net: Condenser, constraints: Constraints, kept: np.ndarray, jobs: np.ndarray
    ) -> "Goals":
        """One that passes its target refutes its clause. This ends the sweep."""
        net.keep(net.last, kept, net.forms(net.last, both_sides(kept)))
        members = constraints.clauses[jobs // constraints.clauses.shape[1]]
        if ((own := constraints.clauses.ravel()[jobs]) < 0).any():
            raise ValueError("a job is on no constraint")
        assumed = (members[:, :, None] == kept).any(axis=1) & (own[:, None] != kept)
        sides = np.pad(-assumed.astype(np.int8), [(0, 0), (len(net.system.error) - len(kept), 0)])
        return cls(net.system, net.forms(net.last, 2 * own), sides, constraints.limits[own])


def lowest_bounds(goals: Goals, lemma: Lemma) -> np.ndarray:
    """Each goal's least bound over the leaves of its tree; -inf if they do not cover its root."""
    (roots, size), (_, _, nodes, neurons, leaves, slopes) = goals.sides.shape, lemma
    count = roots + 2 * len(nodes)
    if not (
        len(nodes) == len(neurons)
        and len(slopes) == len(leaves) * size
        and _are_below(nodes, roots + 2 * np.arange(len(nodes)))
        and _are_below(neurons, size)
        and _are_below(leaves, count)
        and len(np.unique(np.r_[nodes, leaves])) == len(nodes) + len(leaves)
    ):
        raise ValueError("the recorded splits do not form a tree")
    parent = np.r_[np.arange(roots), nodes.repeat(2)]
    root = parent
    while (root >= roots).any():
        root = root[root]
    lowest, slopes = np.full(count, -np.inf), slopes.reshape(len(leaves), size)
    lowest[nodes] = np.inf
    most = min(2**20 // (size + goals.forms.inputs.shape[1]) + 1, len(leaves) or 1)
    for piece in pieces_of(len(leaves), most):
        at, rows = leaves[piece], np.arange(len(piece))
        forms, sides = goals.forms.select(root[at]), goals.sides[root[at]]
        while (above := at >= roots).any():
            at, rows = at[above], rows[above]
            split, half = np.divmod(at - roots, 2)
            sides[rows, neurons[split]], at = 2 * half - 1, parent[at]
        lowest[leaves[piece]] = goals.system.lower_bounds(forms, sides, slopes[piece])
    found = np.full(roots, np.inf)
    np.minimum.at(found, root, lowest)
    return found


def _are_below(numbers: np.ndarray, limit: np.ndarray | int) -> bool:
    return bool(((numbers >= 0) & (numbers < limit)).all())


def refuted_by_bounds(net: Condenser, constraints: Constraints) -> np.ndarray:
    return constraints.refuted_clauses(net.known(net.last)[:, 0] > constraints.limits)


def refuted_by(
    lemmas: Sequence[Lemma],
    graph: Graph,
    box: Interval,
    constraints: Constraints,
    report: Callable[[int, int], None],
) -> np.ndarray:
    """The clauses that CROWN and then the lemmas refute in a flat box. Call it in float64."""
    net = Condenser(graph, box, constraints.rows, constraints.limits)
    for _ in net.by_crown():
        pass
    refuted = refuted_by_bounds(net, constraints)
    for i, lemma in enumerate(lemmas):
        if (layer := i % (net.last + 1)) == 0:
            net.begin()
        limit = constraints.clauses.size if layer == net.last else net.known(layer).size
        if not (_are_below(lemma.jobs, limit) and _are_below(lemma.kept, len(net.known(layer)))):
            raise ValueError("a lemma is about a neuron or a clause that there is not")
        if layer == net.last:
            goals = Goals.of_clauses(net, constraints, lemma.kept, lemma.jobs)
            passed = lemma.jobs[lowest_bounds(goals, lemma) > goals.targets]
            refuted[passed // constraints.clauses.shape[1]] = True
        else:
            jobs = np.union1d(lemma.jobs, kept := both_sides(lemma.kept))
            forms = net.forms(layer, jobs)
            own = forms.select(np.searchsorted(jobs, lemma.jobs))
            goals = Goals.of_neurons(net, layer, lemma.jobs, own)
            net.tighten(layer, lemma.jobs, lowest_bounds(goals, lemma))
            net.keep(layer, lemma.kept, forms.select(np.searchsorted(jobs, kept)))
        report(i + 1, len(lemmas))
    return refuted
