"""The stages of a quantification, and the time that each gets: split, bound whole cells, sample.

Any stage may run out of time. What the earlier ones proved then stands, and the later ones go on.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pacjax._branching import Descent, Partition, Problem, rounds
from pacjax._deadline import Deadline, OutOfTimeError
from pacjax._domains import LARGEST_SAMPLE
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax._random import stream
from pacjax.certificates._base import ModelUnderTest
from pacjax.certificates._quantify import cells
from pacjax.certificates._quantify.counterexamples import (
    confirm_counterexamples,
    deployed_model,
    in_single_precision,
)
from pacjax.certificates._quantify.draws import CHECKPOINTS, FEWEST, MOST_PLAIN, Sampler
from pacjax.certificates._quantify.record import Draws
from pacjax.properties import Property
from pacjax.verify.internal import is_large

# The shares are stated this much wider, so that another device's rounding proves them at once.
SLACK = 1e-6
_AFTER_CTRL_C, _COUNTEREXAMPLES, _SEARCHES = 10**5, 5, 4
# With few inputs, this many steps do more than one call of alpha-CROWN, which is slow to compile.
_AMPLE_STEPS = 2000
# Draws go outside the polytope if that leaves at most this share of the undecided mass.
_MUCH_LESS = 1 / 4
# If a sample is to follow, no proof is waited for beyond this share of the time.
_FOR_PROOFS = 3 / 4
# The seconds beyond the limit in which a sample may end, and its failures be confirmed.
_GRACE = 1.5
# The share of delta that a sample sized by time keeps for its checkpoints.
_RESERVE = 0.02


class Budget(NamedTuple):
    """`samples` is None if the time is to set their number. `pressed` tells of Ctrl-C."""

    deadline: Deadline
    boxes: float
    samples: int | None
    pressed: Callable[[], bool]


class Run:
    """One quantification's work. `unfinished` names the stages that ran out of time."""

    def __init__(
        self,
        problem: Problem,
        model: ModelUnderTest,
        unsafe: Property,
        budget: Budget,
        seed: int,
        progress: Progress,
    ) -> None:
        self._problem, self._model, self._unsafe = problem, model, unsafe
        self._budget, self._seed, self._progress = budget, seed, progress
        self.partition = Partition(problem.roots, problem.distribution)
        self.unfinished: list[str] = []
        self._fields: dict[str, Any] = {"draws": Draws(), "plain_draws": Draws()}
        self._searched = problem.roots.lower[:0]
        self._is_timed = budget.samples is None
        seconds = budget.deadline.seconds
        share = _FOR_PROOFS if self._is_timed else 1
        self._for_proofs = replace(budget.deadline, seconds=share * seconds, stop=budget.pressed)
        self._for_draws = budget.deadline.at(seconds + _GRACE if self._is_timed else math.inf)

    def fields(self, method: str) -> dict[str, Any]:
        """Do it all, and return the record's fields that the partition does not give."""
        problem, budget = self._problem, self._budget
        few, large = cells.varying_features(problem) <= cells.FEW, is_large(problem.graph)
        # One call of CROWN on a large network takes minutes, and nothing could cut it short.
        too_slow = large and method == "auto" and budget.deadline.seconds < math.inf
        many = method == "auto" and not (few or too_slow or cells.obstacle(problem))
        most = budget.boxes if budget.deadline.seconds else 0
        with double_precision():
            self._sampler = Sampler(problem, self._seed, self._progress)
            if self._is_timed and not large:
                # Compiled meanwhile, it can give an answer even if no proof is ready in time.
                budget.deadline.in_background(self._sampler.compile)
            self._split(0 if method == "polytope" or too_slow else most, many)
            if most or method == "polytope":
                served = few and self.partition.taken >= _AMPLE_STEPS
                whole = method == "polytope" or (method == "auto" and not served)
                self._whole_cells(by_alpha=whole, by_polytope=many or method == "polytope")
            with self._stage("the sampling"):
                self._sample()
        self._confirm()
        return self._fields

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        try:
            yield
        except OutOfTimeError:
            self.unfinished += [name] * (name not in self.unfinished)

    def _split(self, most: float, many: bool) -> None:
        """Its shares of the time are of what is left once its first round is compiled."""
        partition, deadline, compiled = self.partition, self._budget.deadline, 0.0
        whole = masses = partition.masses()
        history = [(0, *whole.proved)]
        self._progress("Splitting the inputs", 0, 1000)
        with self._stage("the splitting"):
            for _ in rounds(self._problem, partition, most, self._for_proofs):
                compiled = compiled or deadline.elapsed
                used = (deadline.elapsed - compiled) / max(deadline.seconds - compiled, 1e-9)
                if partition.taken > 1.05 * history[-1][0]:
                    masses = partition.masses()
                    history.append((partition.taken, *masses.proved))
                share = max(used * (1 + self._is_timed), partition.taken / most)
                self._progress("Splitting the inputs", min(int(1000 * share), 1000), 1000)
                # Splitting that has not halved the undecided mass soon does less than the others.
                halved = masses.undecided < whole.undecided / 2
                allowed = 1 if not self._is_timed else 1 / 2 if halved else 1 / 10
                if used >= (1 / 20 if many and not halved else allowed) or self._for_proofs.passed:
                    break
        if partition.taken:
            self.unfinished.clear()  # a last round that is dropped is no loss
        self._progress("Splitting the inputs", 1000, 1000)
        if history[-1][0] < partition.taken:
            history.append((partition.taken, *partition.masses().proved))
        columns = ("boxes", "proved_lower", "proved_upper")
        self._fields["curves"] = dict(
            zip(columns, np.array(history, float).T.tolist(), strict=True)
        )

    def _finds_failure(self) -> bool:
        """Whether a search by gradient finds a counterexample. None of its points is counted."""
        problem, until = self._problem, self._for_proofs
        boxes = self.partition[self.partition.open()]
        where = boxes["lower"], boxes["upper"], problem.roots.applies[boxes["root"]]
        descent = Descent(problem, stream(self._seed, "descent"))
        deployed = deployed_model(self._model)
        for done in range(_SEARCHES):
            self._progress("Searching for a counterexample", done, _SEARCHES)
            points = in_single_precision(problem, until.run(descent.candidates, *where))
            found = until.run(confirm_counterexamples, problem, deployed, self._unsafe, points, 1)
            x = np.reshape([example.x for example in found], (-1, self._unsafe.n_inputs))
            self._searched = problem.points_at(x)
            if found or until.elapsed > until.seconds / 10:
                break
        self._progress("Searching for a counterexample", _SEARCHES, _SEARCHES)
        return bool(len(self._searched))

    def _whole_cells(self, *, by_alpha: bool, by_polytope: bool) -> None:
        """Nothing is compiled in vain: a failure rules out a proof that there is none."""
        problem, until = self._problem, self._for_proofs
        least, most = self.partition.masses().proved
        if most == 0 or until.passed:
            return
        with self._stage("the bounds on whole boxes"):
            may_be_safe = least == 0 and not self._finds_failure()
            may_be_safe &= by_alpha and len(problem.roots.lower) <= cells.MOST_CELLS
            if may_be_safe and until.run(self._sampler.may_all_pass):
                self._progress("Verifying the whole boxes", 0, 1)
                self._fields["all_safe"] = cells.are_safe(problem, until)
                self._progress("Verifying the whole boxes", 1, 1)
            if by_polytope and most - least > 1e-3 * least and not self._fields.get("all_safe"):
                self._progress("Verifying a polytope", 0, 1)
                z = until.run(cells.best_deviations, problem)
                upper = min(until.run(cells.failing_mass, problem, z) * (1 + SLACK), 1.0)
                self._fields |= {"polytope_z": z, "polytope_upper": upper}
                self._progress("Verifying a polytope", 1, 1)

    def _sample(self) -> None:
        """Where to draw is settled by the masses alone, and each count before any of its draws."""
        (deadline, _, samples, pressed), sampler = self._budget, self._sampler
        fields, partition, early = self._fields, self.partition, self._budget.pressed()
        until = self._for_draws if early else replace(self._for_draws, stop=pressed)
        undecided = partition.masses().undecided
        upper = 0 if fields.get("all_safe") else fields.get("polytope_upper", math.inf)
        beyond = None
        if samples != 0 and 1e-250 < upper < _MUCH_LESS * undecided and not early:
            beyond = until.run(cells.beyond, self._problem, fields["polytope_z"])
        # No sample from the boxes is large enough to see what so small a bound leaves.
        futile = not beyond and upper * LARGEST_SAMPLE < undecided
        cap = _AFTER_CTRL_C if early else LARGEST_SAMPLE
        planned: float = samples or 0
        plain: float = min(MOST_PLAIN if samples is None else samples, MOST_PLAIN, cap)
        if samples is None:
            where = beyond.faces if beyond else partition[partition.open()]
            trial = 0 if early else min(deadline.seconds / 100, 2)
            rate = 0 if futile else sampler.rate(where, trial, until)
            if deadline.left > 3 * _GRACE:
                self._confirm()  # now, so that compiling it comes out of the sample's time
            left = max(deadline.left - deadline.seconds / 50, _GRACE / 4)
            affordable = max(int(rate * left), FEWEST)
            plain = min(plain, affordable // 10)
            planned = affordable - plain
        fields["plain_draws"] = sampler.plain(int(plain), until)
        count = 0 if futile else int(min(planned, cap))
        if beyond:
            draws = sampler.outside(beyond.faces, count, until)
        else:
            draws = sampler.undecided(partition, count, until)
        if draws.n and self._is_timed:
            # A union bound over the sizes at which it could have ended.
            fields["delta_share"] = 1 - _RESERVE if draws.n == count else _RESERVE / CHECKPOINTS
        elif draws.n < count:
            draws = Draws()  # no share of delta was kept for a part of it
        if not beyond:
            fields["draws"] = draws
        elif draws.n:
            fields |= {
                "outside_draws": draws,
                "outside_lower": beyond.mass_lower * (1 - SLACK),
                "outside_upper": beyond.mass_upper * (1 + SLACK),
                "outside_rest": beyond.rest * (1 + SLACK),
            }
        if count and not draws.n and until.passed:
            raise OutOfTimeError

    def _confirm(self) -> None:
        points = np.r_[self._searched, self.partition.failing_points, self._sampler.failing_points]
        self._fields.setdefault("counterexamples", ())
        arguments = self._problem, self._model, self._unsafe, points, _COUNTEREXAMPLES
        late = self._for_draws.at(self._for_draws.seconds + _GRACE / 5)
        with self._stage("the test of counterexamples"):
            if len(points):
                self._fields["counterexamples"] = late.run(confirm_counterexamples, *arguments)
