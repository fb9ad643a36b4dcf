"""Which rows keep their class throughout a ball: proved in stages, or refuted by an attack.

Every stage is limited by work and takes each row alone, so being proved stable is a fixed function
of the row. The attack only spares the later stages rows that no sound method could prove.
"""

import functools
import math
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax import verify
from pacjax._branching import Constraints, NeuronSearch, run_with_smooth_slopes
from pacjax._devices import replicate, spread
from pacjax._executors import in_order
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.certificates._base import ModelUnderTest, Sample
from pacjax.certificates._base.model import graph_hash
from pacjax.regions.internal import batch_size, flat, in_batches
from pacjax.verify import Graph, Interval, Method
from pacjax.verify.internal import has_kinks, is_large, score_margin

# The attack's steps along each path, and how much each path first smooths the ReLUs' slopes.
_STEPS, _BLURS = 40, (0.0, 0.1, 0.4)
# Splitting may make so many subproblems for a row. It goes otherwise on another device, so a check
# allows this many times more for a row that it proved, and as many times fewer for the others.
_SUBPROBLEMS, _LEEWAY = 2000, 8
# A worker takes so many rows at a time.
_SHARD = 256

Stage = Literal["ibp", "crown-ibp", "crown", "alpha-crown", "beta-crown"]


@spread(shared=5, static=(1, 2))
def _margins(
    graph: Graph, method: Method, norm: float, radius: Array, domain: Interval, *rows: Array
) -> Array:
    def one(x: Array, label: Array) -> Array:
        return verify.ball_margin(graph, x, radius, label, norm=norm, method=method, domain=domain)

    return jax.vmap(one)(*rows)


@spread(shared=5, static=(1,))
def _attack(
    graph: Graph, norm: float, radius: Array, domain: Interval, steps: Array, *rows: Array
) -> Array:
    """Projected gradient descent on the margin (Madry et al. 2018): each row's lowest point."""

    def length(x: Array) -> Array:
        return jnp.sqrt((x * x).sum()) + 1e-300

    def path(centre: Array, label: Array, blur: Array) -> tuple[Array, Array]:
        def margin(x: Array, blur: Array) -> Array:
            return score_margin(run_with_smooth_slopes(graph, x, blur), label)

        def step(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, best, lowest = carry
            left = 1 - i / steps
            found, slope = jax.value_and_grad(margin)(x, blur * jnp.maximum(2 * left - 1, 0))
            best, slope = (
                jnp.where(found < lowest, x, best),
                jnp.nan_to_num(slope, posinf=0, neginf=0),
            )
            move = (
                x
                - centre
                - radius * left**2 * (slope / length(slope) if norm == 2 else jnp.sign(slope))
            )
            move = (
                move / jnp.maximum(length(move) / radius, 1)
                if norm == 2
                else move.clip(-radius, radius)
            )
            return jnp.clip(centre + move, *domain), best, jnp.fmin(found, lowest)

        return lax.fori_loop(0, steps, step, (centre, centre, jnp.inf))[1:]

    def one(x: Array, label: Array) -> Array:
        ends, margins = jax.vmap(functools.partial(path, x, label))(jnp.array(_BLURS))
        return ends[margins.argmin()]

    return jax.vmap(one)(*rows)


class Stability(NamedTuple):
    """For each row: whether its class is proved to hold in all of its ball, or proved not to.

    `attacks` has a point of the ball at which the class fails, for each row that is `broken`.
    `split` marks the rows that only the splitting of neurons proved.
    """

    proved: np.ndarray
    broken: np.ndarray
    attacks: np.ndarray
    split: np.ndarray


@dataclass(frozen=True)
class Balls:
    """Regions of one `norm` around a model's inputs, within the `domain`, to verify by `method`."""

    model: ModelUnderTest
    norm: float
    domain: Interval
    method: Stage
    executor: Executor | None = None

    @property
    def stages(self) -> list[Method]:
        """Those before splitting, from the cheapest. Tuning a large network would take hours."""
        wanted = get_args(Method)[: get_args(Stage).index(self.method) + 1]
        skipped = "alpha-crown" if is_large(self.model.graph) else None
        return [m for m in wanted if m != skipped and (m != "crown-ibp" or m == self.method)]

    @property
    def splits(self) -> bool:
        """Whether neurons are split at the end."""
        graph, is_asked = self.model.graph, (self.method, self.norm) == ("beta-crown", math.inf)
        return is_asked and any(has_kinks(graph)) and not is_large(graph)

    def proves_by_splitting(self, x: np.ndarray, label: int, radius: float, effort: float) -> bool:
        """Whether a class is proved to hold in a row's ball, with this share of the usual work."""
        classes, x = np.eye(self.model.classes), x.astype(np.float64)
        box = np.maximum(x - radius, self.domain.lower), np.minimum(x + radius, self.domain.upper)
        rows, each = classes[label] - np.delete(classes, label, 0), np.arange(len(classes) - 1)
        ties = Constraints(rows, 0.0 * each, each[:, None], each < 0)
        search = NeuronSearch(self._graph, Interval._make(map(np.ravel, box)), ties, each >= 0)
        with double_precision():
            any(search.taken > effort * _SUBPROBLEMS for _ in search.steps())
        return not search.left.any()

    @functools.cached_property
    def _graph(self) -> Graph:
        with double_precision():
            return replicate(self.model.graph.scores.astype(np.dtype(np.float64)))

    def _proves(
        self, method: Method, rows: Sample, radius: float, progress: Progress
    ) -> np.ndarray:
        kernel = functools.partial(_margins, self._graph, method, self.norm, radius, self.domain)
        report = functools.partial(progress, f"Verifying {len(rows.x):,} rows by {method}")
        with double_precision():
            return in_batches(kernel, rows, batch_size(self._graph), report) > 0

    def _breaks(self, rows: Sample, radius: float, effort: int, progress: Progress) -> tuple:
        """Where an attack is proved to give another class, and its points."""
        # A little inside the ball, so that rounding does not take it out.
        settings = self._graph, self.norm, radius * (1 - 1e-9), self.domain, effort * _STEPS
        report = functools.partial(progress, f"Attacking {len(rows.x):,} rows")
        with double_precision():
            found = in_batches(functools.partial(_attack, *settings), rows, 32, report)
        distances = np.linalg.norm(flat(found - rows.x), self.norm, axis=1)
        broken = distances <= radius * (1 - 1e-12)
        picks = self.model.picks(found[broken], silent)
        broken[broken] = (picks >= 0) & (picks != rows.y[broken])
        return broken, found[broken]

    def stability(
        self,
        rows: Sample,
        radius: float,
        progress: Progress,
        effort: int = 1,
        most_lost: float = math.inf,
        split: Collection[int] | None = None,
    ) -> Stability:
        """Of the class `rows.y` at each row. Nothing is proved of a row whose class is -1.

        `effort` multiplies the attack's steps. The work ends once over `most_lost` rows are lost.
        A check gives the places of the rows that are said to be proved by being `split`.
        """
        if self.executor is not None and len(rows.x):
            return self._on_workers(self.executor, rows, (radius, effort, most_lost), progress)
        rows = Sample(rows.x.astype(np.float64), rows.y.astype(np.int32))
        proved, broken, attacks = *np.zeros((2, len(rows.x)), bool), rows.x[:0]
        cheap = [method for method in self.stages if method != "alpha-crown"]
        for stage in [*cheap, None, *self.stages[len(cheap) :]]:
            if not (left := (rows.y >= 0) & ~proved & ~broken).any() or broken.sum() > most_lost:
                break
            if stage is None:
                broken[left], attacks = self._breaks(rows.select(left), radius, effort, progress)
            else:
                proved[left] = self._proves(stage, rows.select(left), radius, progress)
        before, lost = proved.copy(), broken.sum()
        undecided = np.flatnonzero((rows.y >= 0) & ~proved & ~broken & self.splits).tolist()
        for done, i in enumerate(undecided, start=1):
            if lost > most_lost:
                break
            share = 1 if split is None else _LEEWAY if i in split else 1 / _LEEWAY
            proved[i] = self.proves_by_splitting(rows.x[i], rows.y[i], radius, share)
            lost += not proved[i]
            progress(f"Splitting neurons for {len(undecided):,} rows", done, len(undecided))
        return Stability(proved, broken, attacks, proved & ~before)

    def _on_workers(
        self, executor: Executor, rows: Sample, settings: tuple, progress: Progress
    ) -> Stability:
        """A traced model cannot be sent, so each worker traces it again."""
        model, parts = self.model, []
        traced = model.function, model.example, model.arithmetic, graph_hash(model.graph)
        prepare = functools.partial(
            _worker, *traced, (self.norm, self.domain, self.method), settings
        )
        shards = [rows.select(slice(i, i + _SHARD)) for i in range(0, len(rows.x), _SHARD)]
        for found in in_order(executor, prepare, shards):
            parts.append(found)
            progress(f"Verifying {len(rows.x):,} rows on the workers", len(parts), len(shards))
        return Stability(*map(np.concatenate, zip(*parts, strict=True)))

    def widest(self, x: np.ndarray) -> float:
        """A radius whose ball holds about all of these rows' range."""
        width = float(np.ptp(flat(x).astype(float), axis=0).max()) or 1.0
        return width * (math.sqrt(x[0].size) if self.norm == 2 else 1)


def _worker(
    function: Any, example: np.ndarray, arithmetic: Any, sha256: str, balls: tuple, settings: tuple
) -> Callable[[Sample], Stability]:
    model = ModelUnderTest.classifier(
        function, example.shape, example.dtype, verified=True, arithmetic=arithmetic
    )
    if graph_hash(model.graph) != sha256:
        raise ValueError("a worker traces another model; give it the same versions and weights")
    own, (radius, *limits) = Balls(model, *balls), settings
    return lambda rows: own.stability(rows, radius, silent, *limits)
