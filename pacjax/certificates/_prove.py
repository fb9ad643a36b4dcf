"""A yes or a no: whether any input breaks a property. `docs/proofs/failures.md` has the method."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from pacjax._arguments import as_numbers, require
from pacjax._branching import Descent, OpenBoxes, Problem, unrefuted_clauses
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
from pacjax.certificates._quantify.record import Counterexample
from pacjax.properties import Property
from pacjax.verify import Arithmetic, Graph, Model
from pacjax.verify.internal import Precision, is_large

Method = Literal["gradient search", "alpha-crown", "input splitting"]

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


@dataclass(frozen=True)
class Verdict:
    """Whether some input breaks a property, in the words of VNN-COMP.

    Attributes:
        verdict: "unsat" if none does, for certain; "sat" if one does; or else "unknown".
        counterexample: With "sat", a flat input `x` and the outputs `y` that running it gave.
        method: What decided it: "gradient search", "alpha-crown" or "input splitting".
        reason: With "unknown", why.
        timed_out: Whether that is the time limit.
        seconds: How long it took, compiling included.
        boxes: How many boxes the splitting bounded.
        arithmetic: What it is about: a run in "float32" or "float64", or the "real" network.
    """

    verdict: Literal["unsat", "sat", "unknown"]
    counterexample: Counterexample | None = None
    method: Method | None = None
    reason: str | None = None
    timed_out: bool = False
    seconds: float = 0.0
    boxes: int = 0
    arithmetic: Precision = "real"

    def __str__(self) -> str:
        is_real = self.arithmetic == "real"
        if self.verdict == "unsat":
            how = "in real arithmetic" if is_real else f"as the model runs in {self.arithmetic}"
            return f"unsat: no input breaks the property, for certain, {how}."
        if self.verdict == "sat":
            also = ", in real arithmetic and" * is_real
            return f"sat: an input breaks the property{also} when it is run."
        return f"unknown: {self.reason}"

    def __bool__(self) -> bool:
        # `if prove(...)` would pass a model that fails.
        raise TypeError("a verdict has no truth value; compare its .verdict with 'unsat'")

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return asdict(self)


class _Attempt:
    """The three methods, which take turns. Each turn ends with a verdict or with None."""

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

    def _run(self, method: Method, work: Callable[..., Any], *arguments: Any) -> Any:
        self._method, self._compiling = method, method not in self._started
        result = self._deadline.run(work, *arguments)
        self._started.add(method)
        self._compiling = False
        return result

    def search(self) -> Verdict | None:
        lower, upper, _, applies = self.problem.roots
        boxes = self.open.boxes() if self.open.waiting else (lower, upper, applies)
        points = self._run("gradient search", self._descent.candidates, *boxes)
        self._near_miss |= bool(len(points))
        if not self._is_real and len(nearest := self._descent.nearest):
            # An input that passes in real arithmetic may fail when it is run.
            points, self._untested = points if len(points) else nearest, nearest
        if not len(points):
            return None
        tries = np.r_[in_single_precision(self.problem, points), points]
        late = self._deadline.at(self._deadline.seconds + _GRACE)
        arguments = self.problem, self._tested, self._unsafe, tries, 1, self._is_real
        found = late.run(confirm_counterexamples, *arguments)
        return Verdict("sat", found[0], "gradient search") if found else None

    def _is_within_rounding(self) -> bool:
        """Whether the closest call so far is too close for any proof of the model as it runs."""
        points, self._untested = self._untested, self._untested[:0]
        is_run = self.problem.graph.arithmetic != "real"
        return is_run and any(self._deadline.run(self.open.cannot_clear, x) for x in points)

    def verify(self) -> Iterator[Verdict | None]:
        steps = unrefuted_clauses(self.problem)
        while (applies := self._run("alpha-crown", next, steps, None)) is not None:
            # What is refuted of a whole box needs no search, and no splitting.
            self.problem.roots.applies[:] = applies
            yield None if applies.any() else Verdict("unsat", method="alpha-crown")

    def split(self, share: float = math.inf) -> Iterator[Verdict | None]:
        """Until this share of the time is gone."""
        rounds = self.open.rounds(functools.partial(self._run, "input splitting"))
        while self._deadline.elapsed < share * self._deadline.seconds and next(rounds, 0):
            is_proved = not (self.open.waiting or self.open.stuck)
            yield Verdict("unsat", method="input splitting") if is_proved else None
            if self._is_within_rounding():
                yield self._unknown("An output comes within a run's rounding error of a limit.")

    def _proofs(self) -> Iterator[Verdict | None]:
        can_split = not is_large(self.problem.graph)
        if can_split and self._few:
            # It mostly decides these sooner than alpha-CROWN would be compiled.
            yield from self.split(1 / 3)
        yield from self.verify()
        if can_split:
            yield from self.split()

    def turns(self) -> Iterator[Verdict | None]:
        """The search goes first, and then has a fifth of the time, until the proofs give up."""
        if not self.problem.roots.applies.any():
            yield Verdict("unsat")
        yield self.search()
        # If that had to be compiled, so will the proofs, and more searching is cheap beside them.
        credit, last = (
            min(self._deadline.elapsed / 2, self._deadline.seconds / 20),
            time.monotonic(),
        )
        for found in itertools.chain([None], self._proofs()):
            yield found
            # With many inputs, splitting is no likelier to succeed than searching on.
            rate = 1 if self.open.taken and not self._few else 1 / 4
            credit += rate * min(time.monotonic() - last, 1)  # a longer step was being compiled
            while credit > 0:
                last = time.monotonic()
                yield self.search()
                credit -= time.monotonic() - last
            last = time.monotonic()
        for _ in range(_LAST_ROUNDS):
            yield self.search()

    def decide(self, progress: Progress, pressed: Callable[[], bool]) -> Verdict:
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
        return replace(self._given_up() if found is None else found, boxes=self.open.taken)

    def _unknown(self, reason: str, *, timed_out: bool = False) -> Verdict:
        if self._near_miss:
            reason += (
                " Some inputs seem to fail, but that could not be confirmed: an output is within "
                "its rounding error of a limit."
            )
        return Verdict("unknown", reason=reason, timed_out=timed_out)

    def _given_up(self) -> Verdict:
        why = "the network is too large to split its inputs"
        if self.open.taken:
            why = "the splitting reached its limit on memory" if self.open.waiting else _STUCK
        return self._unknown(f"Alpha-CROWN did not prove it, and {why}.")

    def _cut_short(self, *, interrupted: bool) -> Verdict:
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
) -> Verdict:
    """Decide whether any input breaks a property: "unsat", "sat" or "unknown".

    It searches for a counterexample by gradient, verifies by alpha-CROWN, and splits the inputs.
    "unsat" is certain for the model as it runs, in any order of summation. A counterexample fails
    when the model is run here. This function is not traceable.

    Args:
        model: A JAX function from one example to its outputs.
        unsafe: The property, from `pacjax.properties` or `pacjax.load_vnnlib`.
        seconds: The time limit, compiling included. Ctrl-C ends it early too.
        shape: The shape in which the model takes an input; flat by default.
        seed: Sets where the search starts.
        progress: Called with a stage's name, the work done and the total.
        arithmetic: As for `verify.trace`. With "real", a counterexample fails there too.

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
    with deferred_interrupts() as pressed:
        deadline = Deadline(seconds, pressed)
        tested = ModelUnderTest.against(model, unsafe, shape, arithmetic)
        deployed, covered = deployed_model(tested), tested.arithmetic

        def attempt(graph: Graph) -> Verdict:
            posed = Problem.by_case(graph, unsafe)
            with double_precision():
                started = _Attempt(posed, deployed, unsafe, seed, deadline, covered == "real")
                return started.decide(progress, pressed)

        found = attempt(tested.graph)
        if found.verdict == "unknown" and covered != "real" and not deadline.passed:
            real = attempt(tested.graph.covering("real"))
            if real.verdict == "unsat":
                found = replace(found, reason=_ONLY_REAL.format(covered))
            found = real if real.verdict == "sat" else found
    progress("Deciding", 1000, 1000)
    return replace(found, seconds=deadline.elapsed, arithmetic=covered)
