"""Counting the decisions that change. Whatever is not proved to stay the same has flipped."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from pacjax import _random
from pacjax import noise as kernels
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import ModelUnderTest, Sample
from pacjax.certificates._noise.linear import LinearMargins
from pacjax.certificates._noise.quantiser import MOST_ON_EDGES, Images, Quantiser
from pacjax.certificates._noise.record import Claim, NoiseCertificate, is_isotropic, what_changes
from pacjax.regions import Boxes
from pacjax.regions.internal import flat
from pacjax.verify import Method

# Each is given one input and a level, so that no point's outcome can depend on another's.
Codec = Callable[[np.ndarray, Any], Any]
Noise = Callable[[np.ndarray, float, np.random.RandomState], Any]
_MOST_SET_ASIDE = 1000


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray | None

    @classmethod
    def of(cls, name: str, data: Any) -> "Points":
        """From inputs, or from a tuple of inputs and labels."""
        if isinstance(data, tuple) and len(data) != 2:
            raise TypeError(f"{name} must be inputs, or a pair (inputs, labels)")
        x, y = data if isinstance(data, tuple) else (data, None)
        return cls(base.inputs(name, x), y)

    def check_sample(self, name: str, model: ModelUnderTest) -> "Points":
        x = model.check_shape(name, self.x)
        return Points(x, None if self.y is None else model.check_sample(name, Sample(x, self.y)).y)

    def select(self, rows: np.ndarray) -> "Points":
        return Points(self.x[rows], None if self.y is None else self.y[rows])

    def digest(self) -> str:
        return base.digest(*(part for part in self if part is not None))


def _stream(seed: int, purpose: str) -> np.random.RandomState:
    """NumPy promises that this generator's draws never change, unlike its newer ones and JAX's."""
    return np.random.RandomState(_random.stream(seed, purpose))


def split(points: Points, seed: int) -> tuple[np.ndarray, Points]:
    """A random fifth of the inputs, and the other points."""
    n = len(points.x)
    if n < 3:
        raise ValueError("there are too few rows to set some aside; give a domain or design data")
    aside, counted = np.split(
        _stream(seed, "set aside").permutation(n), [min(max(n // 5, 2), _MOST_SET_ASIDE)]
    )
    return points.x[aside], points.select(np.sort(counted))


def counted_points(c: NoiseCertificate, points: Points) -> Points:
    """Those that are not set aside, and are of the class if there is one."""
    if c.range_from == "set aside":
        _, points = split(points, c.seed)
    if c.of_class is not None:
        if points.y is None:
            raise ValueError("a class's miss rate needs labels")
        points = points.select(points.y == c.of_class)
        if not len(points.x):
            raise ValueError(
                "none of the points to count is of the class that was named; give more"
            )
    return Points(points.x.astype(np.float64), points.y)


@dataclass(frozen=True)
class Counter:
    """The model at the points that a certificate counts."""

    plan: NoiseCertificate
    model: ModelUnderTest
    points: Points
    codec: Codec | None
    noise: Noise | None
    progress: Progress
    residuals: np.ndarray | None = None

    @functools.cached_property
    def picks(self) -> np.ndarray:
        """The class that is proved to win at each clean point, or else -1."""
        return self.model.picks(self.points.x, silent)

    @functools.cached_property
    def margins(self) -> LinearMargins:
        return LinearMargins.of(self.model, self.points.x)

    @functools.cached_property
    def quantiser(self) -> Quantiser:
        example = self.model.example
        lower, upper = (
            np.broadcast_to(end, example.size).reshape(example.shape)
            for end in (self.plan.lower, self.plan.upper)
        )
        return Quantiser(lower, upper, self.plan.precision)

    @functools.cached_property
    def overloaded(self) -> np.ndarray:
        x = self.points.x
        if not self.plan.lower:
            return np.zeros(len(x), bool)
        return flat((x < self.quantiser.lower) | (x > self.quantiser.upper)).any(axis=1)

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
    def _draws(self) -> np.ndarray:
        """Each point's noise at a sigma of 1."""
        c, shape, random = self.plan, self.points.x.shape, _stream(self.plan.seed, "noise")
        if c.n_residuals:
            assert self.residuals is not None
            return self.residuals[random.randint(c.n_residuals, size=shape[0], dtype=np.int64)]
        if c.factor:
            normals = random.standard_normal((shape[0], len(c.factor[0])))
            return (normals @ np.transpose(c.factor)).reshape(shape)
        return random.standard_normal(shape) * (np.reshape(c.widths, shape[1:]) if c.widths else 1)

    def _changed_points(self, claim: Claim) -> Iterator[np.ndarray]:
        """At each level, the points after noise or the user's codec."""
        x, seed = self.points.x, self.plan.seed
        for level in claim.levels:
            if claim.name == "bits":
                assert self.codec is not None
                yield self._each("codec", self.codec, int(level) if level % 1 == 0 else level)
            elif self.noise is not None:
                yield self._each("noise", self.noise, level, _stream(seed, "noise"))
            else:
                with np.errstate(over="ignore"):
                    changed = x + level * self._draws
                yield changed

    def _kept_at(self, images: Iterable[Images]) -> np.ndarray:
        """Which points keep their class at every one of their images."""
        kept = self.picks >= 0
        for rows, x in images:
            kept[rows[~flat(np.isfinite(x)).all(axis=1)]] = False
            rows, x = rows[kept[rows]], x[kept[rows]]
            kept[rows[~self.model.correct(Sample(x, self.picks[rows]))]] = False
        return kept

    def _kept_by_the_quantiser(self, bits: float) -> np.ndarray:
        """Which points keep their class, whichever way a feature on a cell's edge is rounded."""
        x, rows = self.points.x, np.arange(len(self.points.x))
        low, high = self.quantiser.box(x, bits)
        if self.model.traced is not None:
            kept = np.zeros(len(x), bool)
            left = (self.picks >= 0) & flat(np.isfinite(low) & np.isfinite(high)).all(axis=1)
            for method in "ibp", cast(Method, self.plan.verifier):
                boxes = Boxes(low, high, self.picks).select(left)
                kept[left] = self.model.verifies(boxes, method, "", silent)
                left &= ~kept
            return kept
        # A run says nothing of a box, so every image is run. The box's corners only add the points
        # whose class hangs on how a cell's middle is rounded.
        corners = Images(rows, low), Images(rows, high)
        too_many, mixtures = self.quantiser.mixtures(x, bits)
        # In float64, what `quantise` gives is among the mixtures.
        as_run = () if self.plan.precision == "float64" else self.quantiser.as_run(x, bits)
        return ~too_many & self._kept_at(itertools.chain(corners, as_run, mixtures))

    def _observed_flips(self, claim: Claim) -> tuple[float, ...]:
        stage, counts = f"Counting flips under {what_changes(self.plan, claim)}", []
        if claim.name == "bits" and self.codec is None:
            outcomes: Iterable[np.ndarray] = map(self._kept_by_the_quantiser, claim.levels)
        else:
            rows = np.arange(len(self.points.x))
            outcomes = (self._kept_at([Images(rows, x)]) for x in self._changed_points(claim))
        for kept in outcomes:
            counts.append(float((~kept).sum()))
            self.progress(stage, len(counts), len(claim.levels))
        return tuple(counts)

    def edge_warnings(self, claim: Claim) -> tuple[str, ...]:
        """Say so if the search ended at a level where points had too many images to run."""
        at = 0 if claim.certified is None else claim.levels.index(claim.certified) + 1
        runs_images = claim.name == "bits" and self.codec is None and self.model.traced is None
        if not runs_images or at == len(claim.levels):
            return ()
        count = int(self.quantiser.mixtures(self.points.x, claim.levels[at])[0].sum())
        return bool(count) * (
            f"At {claim.levels[at]:g} bits, {count:,} points count as flips because over "
            f"{MOST_ON_EDGES} of their features lie on the edge of a cell, and a model that cannot "
            "be verified would have to be run on every way of rounding them. State a domain whose "
            "edges miss your values, or give your own quantiser as the codec.",
        )

    def _unproved_counts(self, claim: Claim) -> tuple[float, ...]:
        """The boxes are nested, so a proof at one level serves the milder ones, and we bisect."""
        x, quantiser = self.points.x, self.quantiser
        reach = np.stack([quantiser.step(bits + 1) + quantiser.rounding() for bits in claim.levels])
        proved = np.zeros(len(x), int)
        possible = np.where((self.picks < 0) | self.overloaded, 0, len(claim.levels))
        method = cast(Method, self.plan.verifier)
        while len(rows := np.flatnonzero(proved < possible)):
            trial = (proved[rows] + possible[rows]) // 2
            boxes = Boxes(x[rows] - reach[trial], x[rows] + reach[trial], self.picks[rows])
            holds = self.model.verifies(boxes, method, "Verifying the cells", self.progress)
            proved[rows[holds]], possible[rows[~holds]] = trial[holds] + 1, trial[~holds]
        return tuple(float((proved <= level).sum()) for level in range(len(claim.levels)))

    def flips(self, claim: Claim) -> Claim:
        if claim.name == "sigma" and self.plan.closed_form:
            return replace(claim, flips=self.margins.flips(claim.levels))
        count = self._unproved_counts if claim.name == "verified" else self._observed_flips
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
        if sigma is None or not is_isotropic(self.plan):
            return {}
        with double_precision(), np.errstate(over="ignore", invalid="ignore"):
            variance, found = self.points.x.var(axis=0), {}
            if np.isfinite(variance).all():
                found["gaussian_bits"] = kernels.estimated_gaussian_bits(sigma, variance)
            if self.plan.lower:
                width = self.quantiser.step(0)
                found["uniform_bits"] = kernels.estimated_uniform_bits(sigma, width)
        return {name: float(np.asarray(bits).mean()) for name, bits in found.items()}
