"""A yes or a no: whether any input breaks a property. `docs/proofs/failures.md` has the method."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pacjax._arguments import as_numbers, require
from pacjax._branching import Descent, Lemma, NeuronSearch, OpenBoxes, Problem, unrefuted_clauses
from pacjax._deadline import Deadline, OutOfTimeError
from pacjax._interrupts import deferred_interrupts
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax._random import stream
from pacjax.certificates import _base as base
from pacjax.certificates._base import ModelUnderTest
from pacjax.certificates._quantify.cells import FEW, varying_features
from pacjax.certificates._quantify.counterexamples import (
    confirm_counterexamples,
    deployed_model,
    in_single_precision,
)
from pacjax.certificates._quantify.report import names_of
from pacjax.certificates._verdict.record import Method, Proof, Verdict, conclude
from pacjax.properties import Property
from pacjax.verify import Arithmetic, Graph, Interval, Model
from pacjax.verify.internal import has_kinks, is_large

_STUCK = (
    "some boxes stay undecided however small they are, as at a tie or a value that is not finite"
)
_ONLY_REAL = (
    "It holds in real arithmetic, but rounding in {} may break it, or a value may overflow. To "
    'prove only the first, give arithmetic="real" or --arithmetic real.'
)
# Time that is allowed beyond the limit to confirm a candidate that is already in hand.
_GRACE = 2.0
# Rounds of the search that follow once no proof can go further.
_LAST_ROUNDS = 100
# The fields of a `Verdict` that the search settles.
Answer = dict[str, Any]


class _Attempt:
    """The four methods, which take turns. Each turn ends with an answer or with None."""

    def __init__(
        self,
        problem: Problem,
        model: ModelUnderTest,
        unsafe: Property,
        seed: int,
        deadline: Deadline,
        is_real: bool,
    ) -> None:
        self.problem, self._tested, self._unsafe, self._deadline = problem, model, unsafe, deadline
        self._descent = Descent(self.problem, stream(seed, "descent"))
        self.open = OpenBoxes(self.problem)
        self._method: Method = "gradient search"
        self._few = varying_features(problem) <= FEW
        self._is_real = is_real  # whether a counterexample must fail in real arithmetic too
        self._near_miss = self._compiling = False
        self._untested = self._descent.nearest
        self._started: set[Method] = set()
        self._provers: list[Method] = []  # those that have refuted a clause
        self._searches: dict[int, NeuronSearch] = {}

    def _run(self, method: Method, work: Callable[..., Any], *arguments: Any) -> Any:
        self._method, self._compiling = method, method not in self._started
        result = self._deadline.run(work, *arguments)
        self._started.add(method)
        self._compiling = False
        return result

    def search(self) -> Answer | None:
        lower, upper, _, applies = self.problem.roots
        boxes = self.open.boxes() if self.open.waiting else (lower, upper, applies)
        points = self._run("gradient search", self._descent.candidates, *boxes)
        self._near_miss |= bool(len(points))
        if not self._is_real and len(nearest := self._descent.nearest):
            # An input that passes in real arithmetic may fail when it is run.
            points, self._untested = points if len(points) else nearest, nearest
        return self._confirm(points, "gradient search")

    def _confirm(self, points: np.ndarray, method: Method) -> Answer | None:
        if not len(points):
            return None
        tries = np.r_[in_single_precision(self.problem, points), points]
        late = self._deadline.at(self._deadline.seconds + _GRACE)
        arguments = self.problem, self._tested, self._unsafe, tries, 1, self._is_real
        found = late.run(confirm_counterexamples, *arguments)
        return {"verdict": "sat", "counterexample": found[0], "method": method} if found else None

    def _proved(self, method: Method) -> Answer:
        lemmas: dict[int, list[Lemma]] = {box: one.lemmas for box, one in self._searches.items()}
        is_split = method == "input splitting"
        proof = Proof.of(lemmas, self.open.steps(slice(None if is_split else 0)))
        provers = (*dict.fromkeys(self._provers + [method] * is_split),)
        if method == "neuron splitting" and not len(proof.nodes):
            method = "alpha-crown"
        return {"verdict": "unsat", "method": method, "regions": proof, "provers": provers}

    def _narrow(self, applies: np.ndarray, method: Method) -> Answer | None:
        """What is refuted of a whole box needs no search, and no splitting."""
        if (applies != self.problem.roots.applies).any():
            self._provers.append(method)
            self.problem.roots.applies[:] = applies
        return None if applies.any() else self._proved(method)

    def _has_time(self, share: float) -> bool:
        return self._deadline.elapsed < share * self._deadline.seconds

    def _is_within_rounding(self) -> bool:
        """Whether the closest call so far is too close for any proof of the model as it runs."""
        points, self._untested = self._untested, self._untested[:0]
        is_run = self.problem.graph.arithmetic != "real"
        return is_run and any(self._deadline.run(self.open.cannot_clear, x) for x in points)

    def verify(self) -> Iterator[Answer | None]:
        steps = unrefuted_clauses(self.problem)
        while (applies := self._run("alpha-crown", next, steps, None)) is not None:
            yield self._narrow(applies, "alpha-crown")

    def split_neurons(self, share: float) -> Iterator[Answer | None]:
        """In each box in turn, until one cannot be proved or this share of the time is gone."""
        graph, constraints, _, (lower, upper, _, applies), _ = self.problem
        method: Method = "neuron splitting"
        for root in np.flatnonzero(applies.any(axis=1)).tolist():
            box, left = Interval(lower[root], upper[root]), applies.copy()
            self._searches[root] = search = NeuronSearch(graph, box, constraints, applies[root])
            steps, has_ended = search.steps(), False
            while not has_ended and self._has_time(share):
                has_ended = self._run(method, next, steps, True)
                left[root] = search.left
                yield self._narrow(left, method)
            if left[root].any():
                yield self._confirm(search.points, method)
                return

    def split_inputs(self, share: float = math.inf) -> Iterator[Answer | None]:
        """Until this share is gone of the time that is left once its first round is compiled."""
        rounds = self.open.rounds(functools.partial(self._run, "input splitting"))
        deadline, end = self._deadline, math.inf
        while deadline.elapsed < end and next(rounds, 0):
            end = min(end, deadline.elapsed + share * max(deadline.left, 1e-9))
            is_proved = not (self.open.waiting or self.open.stuck)
            yield self._proved("input splitting") if is_proved else None
            if self._is_within_rounding():
                yield self._unknown("An output comes within a run's rounding error of a limit.")

    def _proofs(self) -> Iterator[Answer | None]:
        if is_large(self.problem.graph):
            yield from self.verify()
            return
        kinks, inputs = has_kinks(self.problem.graph), varying_features(self.problem)
        if self._few:
            # It mostly decides these sooner than the others would be compiled, in ten seconds.
            yield from self.split_inputs(max(1 / 3, 10 / (self._deadline.seconds + 1e-9)))
        if not (kinks and all(kinks)):
            yield from self.verify()
        if any(kinks):
            yield from self.split_neurons(1 / 2 if inputs <= 3 * FEW else math.inf)
        yield from self.split_inputs()

    def turns(self) -> Iterator[Answer | None]:
        """The search goes first, and then has a fifth of the time, until the proofs give up."""
        if not self.problem.roots.applies.any():
            yield self._proved("alpha-crown")
        yield self.search()
        # If that had to be compiled, so will the proofs, and more searching is cheap beside them.
        credit = min(self._deadline.elapsed / 2, self._deadline.seconds / 20)
        last = time.monotonic()
        for found in itertools.chain([None], self._proofs()):
            yield found
            # With many inputs, splitting is no likelier to succeed than searching on.
            rate = 1 if self.open.taken and not self._few else 1 / 4
            if self._searches and not self.open.taken:
                rate /= 1 + self._deadline.elapsed / 5  # it meets counterexamples by itself
            credit += rate * min(time.monotonic() - last, 1)  # a longer step was being compiled
            while credit > 0:
                last = time.monotonic()
                yield self.search()
                credit -= time.monotonic() - last
            last = time.monotonic()
        for _ in range(_LAST_ROUNDS):
            yield self.search()

    def decide(self, progress: Progress, pressed: Callable[[], bool]) -> Answer:
        deadline, found = self._deadline, None
        try:
            for found in self.turns():
                if found is not None:
                    break
                progress(
                    "Deciding", min(int(1000 * deadline.elapsed / deadline.seconds), 999), 1000
                )
        except OutOfTimeError:
            found = self._cut_short(interrupted=pressed())
        subproblems = sum(search.taken for search in self._searches.values())
        work = {"boxes": self.open.taken, "subproblems": subproblems}
        return (
            {"regions": Proof.of({}, self.open.steps(slice(0)))}
            | work
            | (found or self._given_up())
        )

    def _unknown(self, reason: str, *, timed_out: bool = False) -> Answer:
        if self._near_miss:
            reason += (
                " Some inputs seem to fail, but that could not be confirmed: an output is within "
                "its rounding error of a limit."
            )
        return {"verdict": "unknown", "reason": reason, "timed_out": timed_out}

    def _given_up(self) -> Answer:
        why = "the network is too large to split"
        if self.open.taken:
            why = "the splitting reached its limit on memory" if self.open.waiting else _STUCK
        if any(search.is_full for search in self._searches.values()):
            why = "the splitting reached its limit on memory"
        return self._unknown(f"Alpha-CROWN did not prove it, and {why}.")

    def _cut_short(self, *, interrupted: bool) -> Answer:
        if interrupted:
            return self._unknown("It was interrupted.")
        stage = f" while its {self._method} was still compiling" * self._compiling
        return self._unknown(f"The time ran out{stage}.", timed_out=True)


def prove(
    model: Model,
    unsafe: Property,
    *,
    seconds: float = 60,
    shape: tuple[int, ...] | None = None,
    seed: int = 0,
    progress: Progress = silent,
    arithmetic: Arithmetic = "own",
    features: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Verdict:
    """Decide whether any input breaks a property: "unsat", "sat" or "unknown".

    It searches for a counterexample by gradient, and for a proof by splitting neurons, or inputs if
    they are few. "unsat" is certain for the model as it runs, in any order of summation. A
    counterexample fails when the model is run here. Either is a certificate, to save and to check.
    This function is not traceable.

    Args:
        model: A JAX function from one example to its outputs.
        unsafe: The property, from `pacjax.properties` or `pacjax.load_vnnlib`.
        seconds: The time limit, compiling included. Ctrl-C ends it early too.
        shape: The shape in which the model takes an input; flat by default.
        seed: Sets where the search starts.
        progress: Called with a stage's name, the work done and the total.
        arithmetic: As for `verify.trace`. With "real", a counterexample fails there too.
        features, outputs: Names for the report, with any units, such as "range (ft)".

    Examples:
        >>> from pacjax import properties
        >>> y = properties.outputs(1)
        >>> unsafe = properties.unsafe(y[0] >= 1.5, lower=[0, 0], upper=[1, 1])
        >>> found = prove(lambda x: (x * x).sum(), unsafe)
        >>> found.verdict, found.counterexample.x
        ('sat', (1.0, 1.0))
    """
    if not isinstance(unsafe, Property):
        raise TypeError("give a property of pacjax.properties")
    seconds, seed = float(as_numbers("seconds", seconds)), base.check_seed(seed)
    require(0 <= seconds < math.inf, "seconds must be a number of at least 0", it=seconds)
    source = names_of(unsafe, features=features, outputs=outputs)
    with deferred_interrupts() as pressed:
        deadline = Deadline(seconds, pressed)
        tested = ModelUnderTest.against(model, unsafe, shape, arithmetic)
        deployed, covered = deployed_model(tested), tested.arithmetic

        def attempt(graph: Graph) -> Answer:
            posed = Problem.by_case(graph, unsafe)
            with double_precision():
                started = _Attempt(posed, deployed, unsafe, seed, deadline, covered == "real")
                return started.decide(progress, pressed)

        found = attempt(tested.graph)
        if found["verdict"] == "unknown" and covered != "real" and not deadline.passed:
            real = attempt(tested.graph.covering("real"))
            if real["verdict"] == "unsat":
                found["reason"] = _ONLY_REAL.format(covered)
            found = real if real["verdict"] == "sat" else found
    progress("Deciding", 1000, 1000)
    found |= base.provenance(tested, regions=base.digest(*found["regions"]))
    found |= {"x64": tested.x64, "input_shape": tested.example.shape, "unsafe": unsafe.to_dict()}
    return conclude(
        Verdict(seconds=deadline.elapsed, arithmetic=covered, seed=seed, source=source, **found)
    )
