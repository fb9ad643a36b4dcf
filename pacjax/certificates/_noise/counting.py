"""Counting the decisions that change. Whatever is not proved to stay the same has flipped."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from pacjax import noise as kernels
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.certificates._noise.linear import LinearLeads
from pacjax.certificates._noise.plan import Points, split, stream
from pacjax.certificates._noise.record import Claim, NoiseCertificate, subject_of
from pacjax.certificates._samples import Sample
from pacjax.certificates._subject import Subject
from pacjax.regions import Boxes
from pacjax.regions._boxes import flat
from pacjax.verify._propagation import Method

# Each is given one input and a level, so that no point's outcome can depend on another's.
Codec = Callable[[np.ndarray, Any], Any]
Noise = Callable[[np.ndarray, float, np.random.RandomState], Any]


def counted_points(c: NoiseCertificate, points: Points) -> Points:
    """Those that are not set aside, and are of the class if there is one."""
    if c.range_from == "set aside":
        _, points = split(points, c.seed)
    if c.of_class is not None:
        if points.y is None:
            raise ValueError("a class's miss rate needs labels")
        points = points.select(points.y == c.of_class)
        if not len(points.x):
            raise ValueError(f"none of the points to count is of class {c.of_class}; give more")
    return Points(points.x.astype(np.float64), points.y)


@dataclass(frozen=True)
class Counter:
    """The model at the points that a certificate counts."""

    plan: NoiseCertificate
    subject: Subject
    points: Points
    codec: Codec | None
    noise: Noise | None
    progress: Progress

    @functools.cached_property
    def picks(self) -> np.ndarray:
        """The class that is proved to win at each clean point, or else -1."""
        x = self.points.x
        return self.subject.picks(x, Boxes(x[:0], x[:0], np.zeros(0, np.int32)), silent)

    @functools.cached_property
    def leads(self) -> LinearLeads:
        return LinearLeads.of(self.subject, self.points.x)

    @functools.cached_property
    def limits(self) -> tuple[np.ndarray, ...]:
        example = self.subject.example
        return tuple(
            np.broadcast_to(end, example.size).reshape(example.shape)
            for end in (self.plan.lower, self.plan.upper)
        )

    @functools.cached_property
    def overloaded(self) -> np.ndarray:
        x = self.points.x
        if not self.plan.lower:
            return np.zeros(len(x), bool)
        return flat((x < self.limits[0]) | (x > self.limits[1])).any(axis=1)

    def _each(self, what: str, change: Callable[..., Any], *arguments: Any) -> np.ndarray:
        changed = np.empty_like(self.points.x)
        for row, x in enumerate(self.points.x):
            result = np.asarray(change(x.copy(), *arguments))
            if result.shape != x.shape or result.dtype.kind not in "biuf":
                raise ValueError(
                    f"the {what} must return real numbers of the input's shape {x.shape}, but "
                    f"returned {result.dtype} of shape {result.shape}"
                )
            changed[row] = result
        return changed

    @functools.cached_property
    def _rounding(self) -> np.ndarray:
        """More than any implementation of the quantiser can round by, in the model's precision."""
        return 16 * np.finfo(self.plan.precision).eps * np.abs(self.limits).max(axis=0)

    def _quantised(self, bits: float) -> tuple[np.ndarray, np.ndarray]:
        """Limits on the quantiser's output. A point on an edge can be rounded into either cell."""
        x, (lower, upper), slack = self.points.x, self.limits, self._rounding
        step = (upper - lower) / 2**bits
        with np.errstate(invalid="ignore"):
            # With such steps, the arithmetic is exact, and an edge goes to the cell above it.
            exact = (
                (np.frexp(step)[0] == 0.5) & (lower % step == 0) & (x % step == 0) & (slack < step)
            )
        doubt = np.where(exact, 0, slack)
        with double_precision():
            low, high = (
                np.asarray(kernels.quantise(x + d, bits, lower, upper)) for d in (-doubt, doubt)
            )
        return low - slack, high + slack

    def _changed(self, claim: Claim) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At each level, limits on the changed points."""
        x, seed = self.points.x, self.plan.seed
        draws = functools.cache(lambda: stream(seed, "noise").standard_normal(x.shape))
        for level in claim.levels:
            if claim.name == "sigma" and self.noise is not None:
                changed = self._each("noise", self.noise, level, stream(seed, "noise"))
            elif claim.name == "sigma":
                with np.errstate(over="ignore"):
                    changed = x + level * draws()
            elif self.codec is not None:
                changed = self._each("codec", self.codec, int(level) if level % 1 == 0 else level)
            else:
                yield self._quantised(level)
                continue
            yield changed, changed

    def _kept(self, boxes: Boxes) -> int:
        """In how many of the boxes the class still wins."""
        if not len(boxes.labels):
            return 0
        if self.subject.traced is None:
            corners = (self.subject.correct(Sample(end, boxes.labels)) for end in boxes[:2])
            return int(np.logical_and(*corners).sum())
        holds = self.subject.verifies(boxes, "ibp", "", silent)
        again = boxes.select(~holds & flat(boxes.lower < boxes.upper).any(axis=1))
        method = cast(Method, self.plan.verifier)
        return int(holds.sum() + self.subject.verifies(again, method, "", silent).sum())

    def _observed(self, claim: Claim) -> tuple[float, ...]:
        stage, counts = f"Counting flips under {subject_of(self.plan, claim)}", []
        for low, high in self._changed(claim):
            rows = (self.picks >= 0) & flat(np.isfinite(low) & np.isfinite(high)).all(axis=1)
            counts.append(float(len(rows) - self._kept(Boxes(low, high, self.picks).select(rows))))
            self.progress(stage, len(counts), len(claim.levels))
        return tuple(counts)

    def _unproved(self, claim: Claim) -> tuple[float, ...]:
        """The boxes are nested, so a proof at one level serves the milder ones, and we bisect."""
        x, (lower, upper) = self.points.x, self.limits
        reach = np.stack([(upper - lower) / 2 ** (b + 1) + self._rounding for b in claim.levels])
        proved = np.zeros(len(x), int)
        possible = np.where((self.picks < 0) | self.overloaded, 0, len(claim.levels))
        method = cast(Method, self.plan.verifier)
        while len(rows := np.flatnonzero(proved < possible)):
            trial = (proved[rows] + possible[rows]) // 2
            boxes = Boxes(x[rows] - reach[trial], x[rows] + reach[trial], self.picks[rows])
            holds = self.subject.verifies(boxes, method, "Verifying the cells", self.progress)
            proved[rows[holds]], possible[rows[~holds]] = trial[holds] + 1, trial[~holds]
        return tuple(float((proved <= level).sum()) for level in range(len(claim.levels)))

    def flips(self, claim: Claim) -> Claim:
        if claim.name == "sigma" and self.plan.closed_form:
            return replace(claim, flips=self.leads.flips(claim.levels))
        count = self._unproved if claim.name == "verified" else self._observed
        return replace(claim, flips=count(claim))

    def totals(self) -> dict[str, Any]:
        """The certificate's fields that belong to no one claim."""
        y = self.points.y
        return {
            "n": len(self.points.x),
            "n_overloaded": int(self.overloaded.sum()),
            "errors": None if y is None else int((self.picks != y).sum()),
        }

    def estimates(self, sigma: float | None) -> dict[str, float]:
        """The mean bits a feature that each formula gives for this much Gaussian noise."""
        if sigma is None or self.plan.noise is not None:
            return {}
        with double_precision(), np.errstate(over="ignore", invalid="ignore"):
            variance, found = self.points.x.var(axis=0), {}
            if np.isfinite(variance).all():
                found["gaussian_bits"] = kernels.estimated_gaussian_bits(sigma, variance)
            if self.plan.lower:
                width = self.limits[1] - self.limits[0]
                found["uniform_bits"] = kernels.estimated_uniform_bits(sigma, width)
        return {name: float(np.asarray(bits).mean()) for name, bits in found.items()}
