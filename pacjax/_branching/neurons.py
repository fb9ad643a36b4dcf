"""Refuting clauses over one box by splitting neurons: what to split, and for how long.

Splitting for the output alone leaves the later neurons' bounds as loose as they began, and in a
deep network those are most of the loss. So sweeps through the layers split for each neuron's own
bounds too. Each sweep works harder than the last, while that pays. Call all of this in float64.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from pacjax._branching.lemmas import Goals, Lemma, both_sides, lowest_bounds, refuted_by_bounds
from pacjax._branching.problem import Constraints
from pacjax._branching.subproblems import Subproblems
from pacjax.verify import Graph, Interval
from pacjax.verify.internal import Condenser

# Each sweep's effort over the last one's, and the share of the deficit that it must leave at most.
_GROWTH, _PAYS = 4, 0.9
# After a sweep, the clauses' trees double their work while each time leaves this share at most.
_DOUBLINGS, _PROMISING = 9, 0.85


class NeuronSearch:
    """The search for a proof that none of the clauses that apply can hold in a flat box.

    Attributes:
        left: The clauses that are not yet refuted.
        lemmas: The proof of the others.
        points: Inputs at which a clause seems to hold.
        taken: How many subproblems its splits have made.
        work: About how many multiplications that took.
        is_full: Whether it ended for want of memory.
    """

    def __init__(
        self, graph: Graph, box: Interval, constraints: Constraints, applies: np.ndarray
    ) -> None:
        self._graph, self._box, self._constraints = graph, box, constraints
        self.left, self.lemmas = applies.copy(), list[Lemma]()
        self.points = np.zeros((0, len(box.lower)))
        self.taken, self.work, self.is_full = 0, 0, False

    def _grow(self, trees: Subproblems, work: float) -> Iterator[None]:
        """Until the trees have had so much more work."""
        done, nodes = trees.work, trees.nodes
        for _ in trees.rounds(done + work):
            self.work, self.taken = self.work + trees.work - done, self.taken + trees.nodes - nodes
            done, nodes = trees.work, trees.nodes
            yield

    def _plant(self, goals: Goals, weights: np.ndarray | None = None) -> Subproblems:
        trees = Subproblems(goals, weights)
        self.work += trees.work
        return trees

    def _tighten(self, net: Condenser, layer: int, effort: float) -> Generator[None, None, Lemma]:
        """Bound a layer's unstable neurons, and split for `effort` times as long as that took."""
        neurons = net.unstable(layer)
        widths = -net.known(layer)[neurons].sum(axis=1)
        neurons = np.sort(neurons[np.argsort(-widths, kind="stable")[: net.most_neurons]])
        forms = net.forms(layer, both_sides(neurons))
        size = abs(forms.constant) + net.system.reach(forms) - net.known(layer)[neurons].ravel()
        is_finite = np.isfinite(size).reshape(-1, 2).all(axis=1)
        neurons, forms = neurons[is_finite], forms.select(is_finite.repeat(2))
        jobs = both_sides(neurons)
        lemma = Lemma.empty()
        yield
        if forms.neurons.size:
            goals = Goals.of_neurons(net, layer, jobs, forms)
            # Moving one end of a chord matters by the share of the range that is at the other.
            ends = np.nan_to_num(goals.targets - net.known(layer)[neurons].ravel(), posinf=1)
            ends = ends.reshape(-1, 2)
            weights = (ends[:, ::-1] / (ends.sum(axis=1, keepdims=True) + 1e-300)).ravel()
            trees = self._plant(goals, weights)
            yield
            yield from self._grow(trees, effort * trees.work)
            gains = trees.wanted & (trees.lowest > net.known(layer)[neurons].ravel())
            lemma = trees.lemma(neurons, jobs, gains)
            net.tighten(layer, jobs, lowest_bounds(goals, lemma))
        is_kept = np.isin(neurons, net.unstable(layer)) & ~np.isnan(net.pieces(layer)[0][neurons])
        is_kept &= is_kept.cumsum() <= net.most_neurons - len(net.system.error)
        net.keep(layer, neurons[is_kept], forms.select(is_kept.repeat(2)))
        return lemma._replace(kept=neurons[is_kept].astype(np.int32))

    def _clause_jobs(self, net: Condenser) -> tuple[np.ndarray, np.ndarray]:
        """The constraints to keep, and for each open clause the one that is nearest to broken."""
        clauses, known = self._constraints.clauses, net.known(net.last)
        members = clauses[self.left]
        slack = np.where(members >= 0, (known[:, 0] - self._constraints.limits)[members], np.nan)
        jobs = np.flatnonzero(self.left) * clauses.shape[1] + np.nanargmax(slack, axis=1)
        kept = np.unique(members[(members >= 0).sum(axis=1) > 1])
        kept = kept[(kept >= 0) & np.isfinite(known[kept]).all(axis=1)]
        return kept[: net.most_neurons], jobs

    def steps(self) -> Iterator[None]:
        """Pause after each short step. It ends with a proof, or when it finds that it has none."""
        rows, limits, clauses, _ = self._constraints
        net = Condenser(self._graph, self._box, rows, limits)
        yield from net.by_crown()
        self.left &= ~refuted_by_bounds(net, self._constraints)
        if not self.left.any() or (clauses[self.left] < 0).all(axis=1).any():
            return
        effort, earlier = 0.0, None
        while True:
            started, sweep = self.work, []
            net.begin()
            for layer in range(net.last):
                sweep.append((yield from self._tighten(net, layer, effort)))
            kept, jobs = self._clause_jobs(net)
            trees = self._plant(Goals.of_clauses(net, self._constraints, kept, jobs))
            deficit, work = trees.deficit, (self.work - started) / 8
            yield
            is_last = not deficit < _PAYS * earlier[0] if earlier else False
            if earlier and is_last:
                # Tightening no longer pays, so go on with the trees that have a start.
                (_, trees, kept, jobs), sweep = earlier, self.lemmas[:-1]
                yield from self._grow(trees, math.inf)
            else:
                # A deficit falls about evenly with each doubling of the work. Go on while that
                # promises to end it in a few more.
                before, sweep = math.inf, self.lemmas + sweep
                for _ in range(_DOUBLINGS):
                    if trees.deficit < _PROMISING * before or before == deficit:
                        before = trees.deficit
                        yield from self._grow(trees, max(work, trees.work))
            self.lemmas = [*sweep, lemma := trees.lemma(kept, jobs, trees.lowest == np.inf)]
            passed = jobs[lowest_bounds(trees.goals, lemma) > trees.goals.targets]
            self.left[passed // clauses.shape[1]] = False
            self.points = self._box.middle + trees.points * self._box.half_width
            self.is_full = trees.is_full
            if is_last or not len(trees.most_urgent(1)):
                return
            effort, earlier = _GROWTH * effort or 2, (deficit, trees, kept, jobs)
