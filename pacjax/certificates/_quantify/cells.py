"""Bounds on whole cells, with no splitting: by one call of alpha-CROWN, or by a polytope.

Call all of this in float64. `docs/proofs/failures.md` has the proofs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax._branching import Problem, unrefuted_clauses
from pacjax._deadline import NEVER, Deadline
from pacjax.distributions.internal import is_normal, kept_mass, masses, moments
from pacjax.noise.internal import probability
from pacjax.verify import Interval
from pacjax.verify.internal import (
    Kind,
    Law,
    Outside,
    Placement,
    Unsafe,
    best_z,
    can_sample,
    is_large,
    log_mass,
    proved_above,
)

MOST_CELLS, _MOST_PAIRS, _MOST_Z = 16, 2**24, 40
# With more varying inputs than this, splitting seldom pays.
FEW = 10
# Where truncation keeps less of a normal, dividing by that loses more than Chernoff's bound does.
_LEAST_KEPT = 0.01
# Between these, no square of a scale underflows or overflows.
_SMALLEST, _LARGEST = 1e-100, 1e100
# A variance proxy is widened by this share, which pays for the rounding of the mean.
_WIDER = 1e-3
# It covers the rounding of the factors and of `Outside.mass`.
_ROUNDING = 1e-9


class Question(NamedTuple):
    """A cell's failing mass is between `least` and `most` times the law's within that cell."""

    law: Law
    unsafe: Unsafe
    least: float
    most: float


class Beyond(NamedTuple):
    """The half-spaces that hold a cell's failures, and their masses under the distribution."""

    faces: Outside
    mass_lower: float
    mass_upper: float
    rest: float


def varying_features(problem: Problem) -> int:
    return int((problem.roots.lower < problem.roots.upper).sum(axis=1).max())


def obstacle(problem: Problem) -> str | None:
    """Why no polytope can be made, if none can."""
    rows, _, clauses, _ = problem.constraints
    if len(problem.roots.lower) > MOST_CELLS:
        return f"the boxes and the distribution's components make over {MOST_CELLS} cells"
    if len(rows) * len(clauses) > _MOST_PAIRS:
        return f"the property's constraints times its clauses exceed {_MOST_PAIRS:,}"
    if not max(abs(problem.roots.lower).max(), abs(problem.roots.upper).max()) < _LARGEST:
        return f"the input boxes reach beyond {_LARGEST:g}"
    return None


def are_safe(problem: Problem, until: Deadline = NEVER) -> bool:
    """Whether, in each cell, alpha-CROWN proves some constraint of every clause broken."""
    if is_large(problem.graph):
        return not all(applies.any() for applies in until.each(unrefuted_clauses(problem)))
    (rows, limits, *_), graph = problem.constraints, jax.device_put(problem.graph)
    for lower, upper, _, applies in zip(*problem.roots, strict=True):
        # Alpha-CROWN's tighter bounds inside the network can lead it to a worse start.
        query = graph, Interval(lower, upper), rows, limits
        broken = np.any([until.run(proved_above, m, *query) for m in ("alpha-crown", "crown")], 0)
        if not problem.constraints.refuted_clauses(broken)[applies].all():
            return False
    return True


def _question(problem: Problem, cell: int) -> Question | None:
    """None if the cell's numbers are too large to bound, or it has no clause."""
    d, (lower, upper, component, applies) = problem.distribution, (x[cell] for x in problem.roots)
    normal, varies = is_normal(d)[component], lower < upper
    # The uniform features are taken within the cell, and the normal ones over their whole range.
    ends = np.where(normal, d.lower[component], lower), np.where(normal, d.upper[component], upper)
    centre, std = np.where(normal, d.mean[component], lower), np.where(normal, d.std[component], 0)
    if not (applies.any() and max(abs(centre).max(), std.max()) < _LARGEST):
        return None
    # Z-scores stop at 40, so an end with no limit may stand far beyond that.
    finite = (end.clip(-100 * _LARGEST, 100 * _LARGEST)[None] for end in ends)
    (weight,), (error,) = masses(d, component[None], *finite)
    least, most, kept = 0.0, float(weight + error), kept_mass(d, component)

    def law(centre: np.ndarray, scale: np.ndarray, kind: Kind) -> Law:
        # More inputs then count, which is safe, and the verifier's box is never empty.
        parts = centre, scale, np.minimum(lower, centre), np.maximum(upper, centre)
        shaped = [jnp.asarray(x.reshape(problem.graph.input_shape)) for x in parts]
        return Law(shaped[0], shaped[1], Interval(*shaped[2:]), kind, clipped=False)

    mean, off, spread = moments(d, component, lower, upper)
    if (normal == varies).all() and kept[0] > _LEAST_KEPT and (std[normal] > _SMALLEST).all():
        found = law(centre, std, "gaussian")
        least, most = max(float(weight - error), 0) / kept[1], most / kept[0]
    elif not normal.any() and ((upper - lower)[varies] > _SMALLEST).all():
        # The middle is rounded, so this law is a little wider, and has a lower density.
        half = np.maximum(upper - mean, mean - lower) * (1 + 1e-15)
        found = law(mean, half, "uniform")
        growth = np.log(2 * half[varies] / (upper - lower)[varies] * (1 + 1e-15)).sum()
        most *= math.exp(growth) if growth < 700 else math.inf
    else:
        # About a mean that is off by e, the cumulants are at most |t| e + t² s² / 2. That is at
        # most e² / (2 h s²) + t² (1 + h) s² / 2 for any h, and Chernoff's bounds share the factor.
        spread = np.where(varies, np.maximum(spread, _SMALLEST), 0)
        found = law(mean, spread * (1 + _WIDER / 2), "sub-gaussian")
        growth = (np.minimum(off[varies] / spread[varies], 1e3) ** 2).sum() / (2 * _WIDER)
        most *= math.exp(growth) if growth < 700 else math.inf

    rows, limits, clauses, _ = problem.constraints
    members = np.zeros((applies.sum(), len(rows) + 1), bool)
    np.put_along_axis(members, clauses[applies], True, axis=1)  # the filling marks the last column
    unsafe = Unsafe(*map(jnp.asarray, (rows, limits, members[:, :-1])))
    return Question(found, unsafe, least * (1 - _ROUNDING), most * (1 + _ROUNDING))


def best_deviations(problem: Problem) -> tuple[float, ...]:
    """For each cell, how far out its neurons' faces should be."""
    graph = jax.device_put(problem.graph)
    questions = (_question(problem, cell) for cell in range(len(problem.roots.lower)))
    found = [float(best_z(graph, *asked[:2])) if asked else 0.0 for asked in questions]
    return tuple(np.nan_to_num(found).clip(0, _MOST_Z).tolist())


def failing_mass(problem: Problem, deviations: Sequence[float]) -> float:
    """A certain bound on the probability of a failure, from one pass for each cell. It is not 0."""
    lower, upper, component, applies = problem.roots
    if obstacle(problem) or len(deviations) != len(lower):
        return 1.0
    graph, each = (
        jax.device_put(problem.graph),
        sum(masses(problem.distribution, component, lower, upper)),
    )
    each = np.where(applies.any(axis=1), each, 0)
    for cell, z in enumerate(deviations):
        if 0 <= z <= _MOST_Z and (asked := _question(problem, cell)):
            found = float(probability(log_mass(graph, *asked[:2], Placement(jnp.float64(z)))))
            each[cell] = min(each[cell], asked.most * max(found, 1e-300))
    return min(math.fsum(each) * (1 + _ROUNDING) + 1e-300, 1.0)


def beyond(problem: Problem, deviations: Sequence[float]) -> Beyond | None:
    """Where to sample. That takes exact masses, and so a single cell with a Gaussian law."""
    single = len(problem.roots.lower) == len(deviations) == 1 and 0 <= deviations[0] <= _MOST_Z
    if obstacle(problem) or not (single and can_sample(problem.graph)):
        return None
    asked = _question(problem, 0)
    if asked is None or asked.law.kind != "gaussian":
        return None
    faces = Outside.of(problem.graph, asked.law, asked.unsafe, deviations[0])
    if not len(faces.z):
        return None
    return Beyond(
        faces, asked.least * faces.mass, asked.most * faces.mass, asked.most * float(faces.rest)
    )
