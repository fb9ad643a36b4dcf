"""One step on one box: halve it, and cut each half down with CROWN's linear bounds.

A box's corners are whole numbers from 0 to `GRID` along its parent's edges, so a step is recorded
in a few bytes and replayed exactly. Such a box has shape (corner, feature).

The verifier gives two half-spaces for each constraint, stacked on a first axis: in the first it is
broken, and in the second it holds. The model fails where all the constraints of some clause hold.
"""

import functools
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._branching.problem import Constraints
from pacjax._compiling import by_time_limit
from pacjax._devices import spread
from pacjax.verify import Graph, Interval
from pacjax.verify.internal import HalfSpaces, half_spaces

AnyArray = TypeVar("AnyArray", Array, np.ndarray)

GRID = 255
_SWEEPS = 3
# Cuts keep this part of a grid step clear, so that another device's rounding accepts them too.
_SLACK = 1e-4


class Step(NamedTuple, Generic[AnyArray]):
    """A box is halved along `axis`, `at` that many steps from its lower corner.

    `cuts` has axes (half, kind, corner, feature). The first kind of box holds all that can fail in
    its half. The second holds all of the first that is not proved to fail.
    """

    axis: AnyArray
    at: AnyArray
    cuts: AnyArray


def _half_spaces(graph: Graph, constraints: Constraints, box: Interval, known: Array) -> HalfSpaces:
    """Those that are `known` to be all of the box are made so."""
    rows, limits, _ = map(jnp.asarray, constraints.sides)
    found = half_spaces(graph, box, rows, limits)
    base, slopes, scores, lowest = (x.reshape(2, -1, *x.shape[1:]) for x in found)
    slopes, scores = (jnp.where(known[..., None], 0, x) for x in (slopes, scores))
    return HalfSpaces(jnp.where(known, 1, base), slopes, scores, lowest)


def is_empty(boxes: AnyArray) -> Any:
    """Whether boxes, with their corners on the last axis but one, have no volume."""
    return (boxes[..., 0, :] >= boxes[..., 1, :]).any(axis=-1)


def _below(base: Array, slopes: Array, box: Array, slack: float) -> Array:
    """A box around the part of a box where g(t) = base + slopes · t is not positive.

    g is lowest, at m, in one corner. Moving d from there along feature i adds |slopes[i]| d, and no
    other move takes anything away. So g <= 0 needs d <= -m / |slopes[i]|, which is rounded up.
    """
    lowest = base + jnp.minimum(slopes * box[0], slopes * box[1]).sum() / GRID
    reach = jnp.ceil(-lowest * GRID / jnp.where(slopes == 0, 1, abs(slopes)) + slack)
    lower = jnp.where(slopes < 0, jnp.maximum(box[0], box[1] - reach), box[0])
    upper = jnp.where(slopes > 0, jnp.minimum(box[1], box[0] + reach), box[1])
    return jnp.where(lowest > slack * abs(slopes).sum() / GRID, 0, jnp.stack([lower, upper]))


_each_below = jax.vmap(_below, (0, 0, None, None))


def _around(boxes: Array, chosen: Array) -> Array:
    """The least box that holds the chosen ones."""
    chosen = (chosen & ~is_empty(boxes))[:, None]
    return jnp.stack(
        [jnp.where(chosen, boxes[:, 0], GRID).min(0), jnp.where(chosen, boxes[:, 1], 0).max(0)]
    )


def _within(boxes: Array, chosen: Array, box: Array) -> Array:
    """What a box shares with all the chosen ones."""
    boxes = jnp.where(chosen[:, None, None], boxes, box[None])
    return jnp.stack([boxes[:, 0].max(axis=0), boxes[:, 1].min(axis=0)])


def _can_fail(
    spaces: HalfSpaces, clauses: Array, applies: Array, slack: float, box: Array
) -> Array:
    """Around the part of a box where, for some clause, no constraint is proved broken."""

    def can_hold(members: Array) -> Array:
        base, slopes = spaces.base[0, members], spaces.slopes[0, members]

        def sweep(_: Array, box: Array) -> Array:
            return _within(_each_below(base, slopes, box, slack), members >= 0, box)

        return jax.lax.fori_loop(0, _SWEEPS, sweep, box)

    return _around(jax.vmap(can_hold)(clauses), applies)


def _can_pass(
    spaces: HalfSpaces, clauses: Array, applies: Array, slack: float, box: Array
) -> Array:
    """Around the part of a box where, for every clause, some constraint is not proved to hold."""
    can_break = _each_below(spaces.base[1], spaces.slopes[1], box, slack)
    return _within(jax.vmap(_around)(can_break[clauses], clauses >= 0), applies, box)


def _cut(spaces: HalfSpaces, clauses: Array, applies: Array, box: Array) -> Array:
    failing = _can_fail(spaces, clauses, applies, _SLACK, box)
    cuts = jnp.stack([failing, _can_pass(spaces, clauses, applies, _SLACK, failing)])
    return jnp.where((is_empty(cuts) | is_empty(failing))[:, None, None], 0, cuts)


def halves(axis: AnyArray, at: AnyArray, features: int) -> AnyArray:
    """The halves that steps make of their boxes, of shape (..., half, corner, feature)."""
    xp = axis.__array_namespace__()
    here = xp.arange(features).reshape(*[1] * axis.ndim, -1) == axis[..., None]
    first, second = xp.where(here, at[..., None], GRID), xp.where(here, at[..., None], 0)
    ends = xp.stack([0 * first, first, second, 0 * first + GRID], axis=-2)
    return ends.reshape(*axis.shape, 2, 2, features)


def _branch(
    spaces: HalfSpaces, clauses: Array, applies: Array, box: Interval
) -> tuple[Array, Array]:
    """The axis with the highest branching score, and the middle of what is left on it."""
    whole = jnp.stack([jnp.zeros_like(box.lower), jnp.full_like(box.lower, GRID)])
    _, (lower, upper) = _cut(spaces, clauses, applies, whole)
    lowest = spaces.base + jnp.minimum(spaces.slopes, 0).sum(axis=2)
    listed = clauses >= 0
    live = applies & ~(listed & (lowest[0, clauses] > 0)).any(axis=1)
    unsure = jnp.zeros_like(lowest[1], bool).at[clauses].max(listed & live[:, None])
    unsure &= lowest[1] <= 0
    # Each undecided constraint counts relative to the range of its own bounds.
    weights = jnp.where(unsure, 1 / (1e-300 - lowest.sum(axis=0)), 0)
    # Looseness is what mostly keeps a box undecided. Without any, the steepest axis is next.
    left = (upper - lower) / GRID
    score = (weights @ (spaces.scores + abs(spaces.slopes) / 10).sum(axis=0)) * left
    # With nothing to go on, the widest edge is halved.
    score = jnp.where(score.sum() > 0, score, (box.upper - box.lower) * left)
    can_split = (box.lower < box.middle) & (box.middle < box.upper)
    axis = jnp.where(can_split, score, -1).argmax()
    return axis, jnp.where(can_split[axis], (lower + upper)[axis] // 2, GRID)


@spread(shared=2, effort=by_time_limit)
def steps(
    graph: Graph,
    constraints: Constraints,
    boxes: Interval,
    applies: Array,
    known: Array | None = None,
) -> tuple[Step[Array], Array, Array, Array]:
    """A step for each box, and its half-spaces' `base`, `slopes` and `lowest`.

    `applies` says which clauses apply to each box. `known`, of shape (boxes, side, constraints),
    says where a constraint is already proved to be broken, or to hold, in all of it.
    """

    def one(box: Interval, applies: Array, known: Array) -> tuple[Step[Array], Array, Array, Array]:
        spaces = _half_spaces(graph, constraints, box, known)
        clauses = jnp.asarray(constraints.clauses)
        axis, at = _branch(spaces, clauses, applies, box)
        both = halves(axis, at, box.lower.size)
        cuts = jax.vmap(functools.partial(_cut, spaces, clauses, applies))(both)
        step = Step(axis.astype(jnp.int32), at.astype(jnp.uint8), cuts.astype(jnp.uint8))
        return step, spaces.base, spaces.slopes, spaces.lowest

    if known is None:
        known = jnp.zeros((len(applies), 2, len(constraints.rows)), bool)
    return jax.vmap(one)(boxes, applies, known)


def holds(outer: AnyArray, inner: AnyArray) -> AnyArray:
    """Whether each box holds all the volume of another."""
    inside = (outer[..., 0, :] <= inner[..., 0, :]) & (inner[..., 1, :] <= outer[..., 1, :])
    return is_empty(inner) | inside.all(axis=-1)


@spread(shared=2)
def are_proved(
    graph: Graph,
    constraints: Constraints,
    boxes: Interval,
    applies: Array,
    known: Array,
    *steps: Array,
) -> tuple[Array, ...]:
    """Whether each recorded step, if well formed, cuts away no more than can be proved here.

    Its half-spaces follow, as from `steps`.
    """

    def one(box: Interval, applies: Array, known: Array, step: Step[Array]) -> tuple[Array, ...]:
        spaces = _half_spaces(graph, constraints, box, known)
        clauses = jnp.asarray(constraints.clauses)

        def half(whole: Array, cuts: Array) -> Array:
            failing, undecided = cuts
            rest_is_safe = holds(failing, _can_fail(spaces, clauses, applies, 1e-8, whole))
            return rest_is_safe & holds(
                undecided, _can_pass(spaces, clauses, applies, 1e-8, failing)
            )

        both = halves(step.axis, step.at, box.lower.size).astype(box.lower.dtype)
        proved = jax.vmap(half)(both, step.cuts.astype(both.dtype)).all()
        return proved, spaces.base, spaces.slopes, spaces.lowest

    return jax.vmap(one)(boxes, applies, known, Step(*steps))
