"""A quantification's samples, which a check repeats."""

import contextlib
import math
import time
from collections.abc import Iterator

import numpy as np

from pacjax._arguments import require
from pacjax._branching import Partition, PointVerifier, Problem, draws_per_batch, running_counts
from pacjax._deadline import NEVER, Deadline, OutOfTimeError
from pacjax._progress import Progress
from pacjax._random import stream, uniform
from pacjax.certificates._quantify.record import Draws
from pacjax.verify.internal import Outside

MOST_PLAIN, FEWEST, CHECKPOINTS, _KEPT = 10**6, 4096, 9, 64
# The keys of the random streams. They are never shown, and a check needs them to stay as they are.
_KEYS = {
    "undecided": "Sampling the undecided boxes",
    "plain": "Sampling everywhere, to compare",
    "share": "share",
    "trial": "trial",
    "outside": "outside the polytope",
    "survey": "survey",
}
_STAGES = {
    "undecided": "Sampling the undecided boxes",
    "plain": "Sampling everywhere, to compare",
    "outside": "Sampling outside the polytope",
}

# After each batch: the draws so far, the sure failures, the possible ones, and its failing inputs.
Running = Iterator[tuple[int, int, int, np.ndarray]]


class Sampler:
    """Draws from a partition's open boxes, outside a polytope or everywhere, by a seed."""

    def __init__(self, problem: Problem, seed: int, progress: Progress) -> None:
        self._problem, self._seed, self._progress = problem, seed, progress
        self._verifier = PointVerifier(problem)
        self.failing_points = problem.roots.lower[:0]

    def _bits(self, name: str) -> np.random.PCG64:
        return stream(self._seed, _KEYS[name])

    def _verdicts(self, x: np.ndarray) -> np.ndarray:
        """For the first cell. A point that is outside it passes."""
        inside = x.clip(self._problem.roots.lower[:1], self._problem.roots.upper[:1])
        roots = np.zeros(len(x), int)
        run = self._verifier.start(inside, roots)
        found = self._verifier.finish(inside, roots, run, drawn=True)
        return found & (inside == x).all(axis=1)

    def _batch_counts(self, where: np.ndarray | Outside, n: int, name: str) -> Running:
        """Draws from rows of a partition's table, or from beyond a polytope's faces."""
        if isinstance(where, Outside):
            yield from where.running_counts(n, self._bits(name), self._verdicts)
        elif where["mass"].sum() > 0:
            yield from running_counts(self._problem, self._verifier, where, n, self._bits(name))

    def _count(self, where: np.ndarray | Outside, n: int, name: str, until: Deadline) -> Draws:
        """All n draws; or if they are cut short, those up to the last of `CHECKPOINTS` passed.

        The moment of stopping could depend on the draws. The checkpoints cannot: each is the end
        of the first batch that reaches a fixed share of n.
        """
        counts, passed, batches = Draws(), 0, until.each(self._batch_counts(where, n, name))
        kept = self.failing_points[:0]
        with contextlib.suppress(OutOfTimeError):
            for done, sure, possible, points in batches if n else ():
                self._progress(_STAGES[name], done, n)
                kept = np.r_[kept, points[: _KEPT - len(kept)]]
                if (reached := done * (CHECKPOINTS + 1) // n) > passed:
                    counts, passed = Draws(done, sure, possible), reached
                if done == n:
                    self.failing_points = np.r_[self.failing_points, kept]
                    break
        return counts

    def undecided(self, partition: Partition, n: int, until: Deadline = NEVER) -> Draws:
        return self._count(partition[partition.open()], n, "undecided", until)

    def outside(self, faces: Outside, n: int, until: Deadline = NEVER) -> Draws:
        return self._count(faces, n, "outside", until)

    def compile(self) -> None:
        """Run each kernel once, on a corner."""
        roots = np.zeros(draws_per_batch(self._problem), int)
        x = self._problem.roots.lower[roots]
        self._verifier.start(x, roots)
        self._verifier.finish(x[:2], roots[:2], np.array([[False] * 2, [True] * 2]), drawn=True)

    def may_all_pass(self) -> bool:
        """Whether a batch of points, uniform in the cells, is proved to pass. None is counted."""
        (lower, upper, *_), size = self._problem.roots, draws_per_batch(self._problem)
        roots = np.arange(size) % len(lower)
        shares = uniform(self._bits("survey"), (size, lower.shape[1]))
        x = np.minimum(lower[roots] + shares * (upper - lower)[roots], upper[roots])
        verdicts = np.asarray(self._verifier.start(x, roots))
        # A few that a plain run leaves in doubt show whether intervals would decide the rest.
        few = np.flatnonzero(verdicts[1])[:_KEPT]
        return not (
            verdicts[0].any() or self._verifier.finish(x[few], roots[few], verdicts[:, few]).any()
        )

    def plain(self, n: int, until: Deadline = NEVER) -> Draws:
        """Draws that fall outside the property's boxes pass, so only their number is drawn."""
        require(0 <= n <= MOST_PLAIN, f"the plain sample is at most {MOST_PLAIN:,} draws", it=n)
        whole = Partition(self._problem.roots, self._problem.distribution)
        inside = int((uniform(self._bits("share"), (n,)) < whole.masses().undecided).sum())
        found = self._count(whole[whole.open()], inside, "plain", until)
        return Draws(n, found.sure, found.possible) if found.n == inside else Draws()

    def rate(self, where: np.ndarray | Outside, seconds: float, until: Deadline) -> float:
        """Draws a second, from a trial that counts for nothing."""

        def trial(n: int) -> float:
            start = time.monotonic()
            batches = sum(1 for _ in until.each(self._batch_counts(where, n, "trial")))
            return time.monotonic() - start if batches else math.inf

        n = FEWEST
        # A slow trial is repeated, since it may have waited for a compilation.
        while (took := trial(n)) < seconds / 2 or (took := trial(n)) < seconds / 2:
            n = int(n * seconds / max(took, seconds / 100))
        return n / max(took, 1e-9)
