"""Independent draws from a set of boxes, and whether the model fails at each."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._branching.batches import batch_size
from pacjax._branching.problem import Constraints, Problem
from pacjax._compiling import by_time_limit, jit
from pacjax._devices import replicate, spread
from pacjax._numerics.batching import pieces_of
from pacjax._precision import platform
from pacjax._random import uniform
from pacjax.distributions.internal import quantiles
from pacjax.verify import Graph, Interval, Method
from pacjax.verify.internal import (
    compare,
    forward_error,
    methods_at_points,
    proved_above,
    proved_exactly,
)

_DOUBTFUL_BATCH = 256
# Ties are of few kinds. A batch that needs more than this many long exact proofs has other doubts.
_EFFORT = 4
# In a hurry, this share of the doubtful draws may stay in doubt. More are likely to be ties.
_FEW = 1 / 8


def _verdicts(clauses: Any, holds: Any, broken: Any, applies: Any) -> Any:
    """Whether each point surely fails, and whether it may. Points are on the last axes."""

    def some_clause(refuted: Any) -> Any:
        return (applies & ~((clauses >= 0)[:, :, None] & refuted[clauses]).any(axis=1)).any(axis=0)

    # What is proved neither way counts against both sides.
    return holds.__array_namespace__().stack([some_clause(~holds), some_clause(broken)])


@spread(shared=3, axis=1)
def _by_running(
    graph: Graph, constraints: Constraints, error: Array, x: Array, applies: Array
) -> Array:
    # As many points at once as keep a layer's values in the cache.
    most = (2**15 if platform() == "cpu" else 2**25) // max(map(math.prod, graph.shapes))
    chunk = 1 << (max(most, 1).bit_length() - 1)
    y = lax.map(graph.__call__, x.reshape(-1, *graph.input_shape), batch_size=chunk)
    rows, limits, clauses, _ = map(jnp.asarray, constraints)
    found = compare(rows, limits, y.reshape(len(x), -1).T, error.reshape(-1, 1))
    return _verdicts(clauses, *found, applies.T)


@functools.partial(
    jit, effort=lambda *a: by_time_limit() if len(a[-1]) > 1 else "least", static_argnums=0
)
def _by_bounds(method: Method, graph: Graph, constraints: Constraints, x: Array) -> Array:
    """Where each constraint is proved broken, and then where it is proved to hold."""
    rows, limits, *_ = constraints

    def one(point: Array) -> Array:
        # Only the side that the point is on can be proved.
        sign = jnp.where(rows @ graph(point.reshape(graph.input_shape)).ravel() > limits, 1, -1)
        claims = sign[:, None] * rows, sign * limits
        proved = proved_above(method, graph, Interval(point, point), *claims)
        return jnp.stack([proved & (sign > 0), proved & (sign < 0)])

    return jax.vmap(one, out_axes=2)(x)


class PointVerifier:
    """Decides points: by a plain run, else by ever closer bounds, else exactly."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._graph = problem, replicate(problem.graph)

    @functools.cached_property
    def _error(self) -> Array:
        roots, shape = self._problem.roots, self._graph.input_shape
        hull = roots.lower.min(axis=0).reshape(shape), roots.upper.max(axis=0).reshape(shape)
        return forward_error(self._graph, Interval(*hull))

    def start(self, x: np.ndarray, roots: np.ndarray) -> Array:
        """Set a plain run going, for `finish`."""
        applies = self._problem.roots.applies.take(roots, axis=0)
        return _by_running(self._graph, self._problem.constraints, self._error, x, applies)

    def finish(
        self, x: np.ndarray, roots: np.ndarray, run: Array | np.ndarray, *, drawn: bool = False
    ) -> np.ndarray:
        """Whether each point surely fails, and whether it may.

        A point that was `drawn` at random is next to never a tie by itself, so only the ties that
        it shares with those around it are looked for.
        """
        verdicts = np.array(run)[:, : len(x)]
        doubtful = np.flatnonzero(verdicts[0] != verdicts[1])
        size = _DOUBTFUL_BATCH * (1 if len(doubtful) < 16 * _DOUBTFUL_BATCH else 16)
        size = 1 if len(x) == 1 else size
        for first in range(0, len(doubtful), size):
            rows = np.resize(doubtful[first : first + size], size)
            verdicts[:, rows] = self._decide_closely(x[rows], roots[rows], drawn)
        return verdicts

    def _decide_closely(self, x: np.ndarray, roots: np.ndarray, drawn: bool) -> np.ndarray:
        constraints, cells = self._problem.constraints, self._problem.roots
        applies = cells.applies[roots].T
        broken, holds = proved = np.zeros((2, len(constraints.rows), len(x)), bool)
        sure, possible = np.zeros(len(x), bool), np.ones(len(x), bool)
        methods = methods_at_points(self._graph)
        # A short time limit has room to compile one method. It decides all but a few draws.
        hurried = drawn and len(methods) > 1 and by_time_limit() == "least"
        for method in methods[hurried:]:
            left = np.flatnonzero(sure != possible)
            size = batch_size(self._problem) if method == "crown" else _DOUBTFUL_BATCH
            pieces = left[pieces_of(len(left), min(len(x), size))]
            started = [_by_bounds(method, self._graph, constraints, x[rows]) for rows in pieces]
            for rows, found in zip(pieces, started, strict=True):
                proved[..., rows] |= np.asarray(found)
            sure, possible = _verdicts(constraints.clauses, holds, broken, applies)
            if hurried and (sure != possible).mean() < _FEW:
                return np.stack([sure, possible])
        around = np.minimum(cells.lower[roots], x), np.maximum(cells.upper[roots], x)
        known = proved_exactly(
            self._graph,
            np.stack([x, x]),
            constraints.sides,
            np.tile((~holds & ~broken & (sure != possible)).T, 2),
            around=np.stack(around) if drawn else None,
            method="ibp",
            effort=_EFFORT,
        )
        broken, holds = np.stack([broken, holds]) | known.T.reshape(2, *holds.shape)
        return _verdicts(constraints.clauses, holds, broken, applies)


def draws_per_batch(problem: Problem) -> int:
    """It depends on the problem alone, so that a seed gives the same draws everywhere.

    It sets the order in which a stream's bits are used, so a check needs it to stay as it is.
    """
    features, constraints = problem.roots.lower.shape[1], problem.constraints
    pairs = len(constraints.rows) * len(constraints.clauses)
    widest = max(features, pairs // 8 if pairs * features <= 2**20 else constraints.entries)
    return 1 << min(max(2**20 // widest, 1).bit_length() - 1, 15)


def running_counts(
    problem: Problem, verifier: PointVerifier, boxes: np.ndarray, n: int, bits: np.random.PCG64
) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """Make `n` draws from rows of a partition's table, a batch at a time.

    After each come the draws so far, those proved to fail, those not proved to pass, and the
    batch's failing inputs.
    """
    size = draws_per_batch(problem)
    # In float64, a running sum's rounding would add up over a million boxes.
    shares = (boxes["mass"] / boxes["mass"].sum() * 2.0**62).astype(np.int64).cumsum()
    lower, upper, root = (np.ascontiguousarray(boxes[name]) for name in ("lower", "upper", "root"))
    component = problem.roots.component[root]

    def start_batch(count: int) -> tuple[np.ndarray, np.ndarray, Array]:
        # Sorting changes no count, and makes the look-ups run in order through memory.
        tickets = np.sort((bits.random_raw(count) >> np.uint64(2)).astype(np.int64))
        chosen = np.resize(shares.searchsorted(tickets, "right").clip(max=len(boxes) - 1), size)
        ends = lower.take(chosen, axis=0), upper.take(chosen, axis=0)
        x = quantiles(problem.distribution, component[chosen], *ends, uniform(bits, ends[0].shape))
        roots = root[chosen]
        return x[:count], roots[:count], verifier.start(x, roots)

    done, sure, possible, running = 0, 0, 0, start_batch(min(size, n))
    while done < n:
        x, roots, run = running
        done += len(x)
        if done < n:
            running = start_batch(min(size, n - done))  # drawn while the last batch runs
        fails, may_fail = verifier.finish(x, roots, run, drawn=True)
        sure, possible = sure + int(fails.sum()), possible + int(may_fail.sum())
        yield done, sure, possible, x[fails]
