"""Rounds of steps on the heaviest boxes, and proving the same steps again from their record.

A step claims that some parts of a box are safe and others unsafe. Mostly the box's own linear
bounds show that at once. If they do not, since the relaxations or the device's rounding are not
those that it was made with, the parts are proved by splitting them further. So are the limits on
the share of the undecided boxes that fails.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from pacjax._branching.batches import batch_size, batches
from pacjax._branching.cutting import GRID, Step, are_proved, halves, holds, is_empty, steps
from pacjax._branching.frontier import branch_and_bound
from pacjax._branching.partition import Masses, Partition, Tree, corners, failing_shares
from pacjax._branching.problem import Problem, Roots
from pacjax._deadline import NEVER, Deadline
from pacjax._devices import replicate
from pacjax.distributions import Distribution

_REPLAYED = 4096
# How many boxes may be bounded to prove one step again, on average and beyond a fixed number.
_BOXES_PER_STEP, _BOXES_AT_LEAST = 200, 20_000
# How many more steps may be taken for each recorded one, beyond that number, to prove the shares.
_FURTHER_STEPS = 4


def _on_boxes(kernel: Callable, problem: Problem, boxes: np.ndarray, *columns: np.ndarray) -> Any:
    """A kernel over rows of the partition's table.

    It is `steps`, or `are_proved` with the columns of a step. The result is the kernel's own, and
    the shares that fail of the boxes that the steps leave.
    """
    results = []
    for rows, found, base, slopes in batches(kernel, problem, batch_size(problem), boxes, *columns):
        step = Step(*(column[rows] for column in columns)) if columns else found
        results.append((found, failing_shares(problem, boxes[rows], step, base, slopes)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(boxes)], *results)


def rounds(
    problem: Problem, partition: Partition, most_steps: float, until: Deadline = NEVER
) -> Iterator[int]:
    """Take steps until none can help, pausing after each round. Call it in float64."""
    size, most_steps = batch_size(problem), min(most_steps, partition.most_steps)
    problem = problem._replace(graph=replicate(problem.graph))

    def round_size() -> int:
        # A small share of the boxes at a time stays close to strictly heaviest first.
        wanted = size * min(1 + partition.taken // (16 * size), 16)
        return int(min(wanted, most_steps - partition.taken))

    bound = functools.partial(until.run, _on_boxes, steps, problem)
    return branch_and_bound(partition, bound, round_size)


def replay(
    roots: Roots,
    distribution: Distribution,
    tree: Tree,
    inspect: Callable[[np.ndarray, Step], np.ndarray] | None = None,
) -> Partition:
    """The partition that recorded steps make.

    `inspect` sees each round's boxes and steps first, and gives the shares for `Partition.branch`.
    """
    partition, count, features = Partition(roots, distribution), len(tree.box), roots.lower.shape[1]
    if not (
        [part.shape for part in tree] == [(count,)] * 3 + [(count, 2, 2, 2, features)]
        and [part.dtype for part in tree] == [np.int32, np.int32, np.uint8, np.uint8]
        and len(np.unique(tree.box)) == count
        and ((tree.box >= 0) & (tree.box < partition.count + 2 * np.arange(count))).all()
        and ((tree.axis >= 0) & (tree.axis < features)).all()
    ):
        raise ValueError("the recorded steps do not form a tree of boxes")
    while partition.taken < count:
        next_up = tree.box[partition.taken :][: max(1, min(_REPLAYED, 2**18 // features))]
        length = np.append(next_up < partition.count, False).argmin()
        boxes, *step = (part[partition.taken :][:length] for part in tree)
        if not partition.is_open(boxes).all():
            raise ValueError("a recorded step is on a box that was already decided")
        shares = None if inspect is None else inspect(partition[boxes], Step(*step))
        partition.branch(boxes, (Step(*step), shares))
    return partition


def _halves(step: Step) -> np.ndarray:
    return halves(step.axis, step.at, step.cuts.shape[-1])


def _is_well_formed(boxes: np.ndarray, step: Step) -> np.ndarray:
    """Whether each step's cuts lie within one another, and its halves have no volume in common."""
    varies = (boxes["lower"] < boxes["upper"])[np.arange(len(boxes)), step.axis]
    failing, undecided = step.cuts[:, :, 0], step.cuts[:, :, 1]
    nested = holds(_halves(step), failing) & holds(failing, undecided)
    # Halving a constant feature would count the box twice.
    return ((step.at == GRID) | varies) & nested.all(axis=1)


def _between(outer: np.ndarray, inner: np.ndarray) -> Iterator[np.ndarray]:
    """Boxes that together cover what one box on the grid has more than another within it."""
    if is_empty(outer):
        return
    if is_empty(inner):
        yield outer
        return
    rest = outer.copy()
    for side, feature in zip(*np.nonzero(outer != inner), strict=True):
        slab = rest.copy()
        slab[1 - side, feature] = rest[side, feature] = inner[side, feature]
        yield slab


def _claims(boxes: np.ndarray, step: Step) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parts that the steps decide, which step each belongs to, and whether it is unsafe."""
    both = _halves(step)
    listed = [
        (i, unsafe, slab)
        for i, half in np.ndindex(both.shape[:2])
        for unsafe, outer in enumerate([both[i, half], step.cuts[i, half, 0]])
        for slab in _between(outer, step.cuts[i, half, unsafe])
    ]
    owners, unsafe = (np.array([entry[k] for entry in listed], int) for k in (0, 1))
    slabs = np.reshape([entry[2] for entry in listed], (-1, *both.shape[2:]))
    return _parts(boxes[owners], slabs), owners, unsafe == 1


def _parts(boxes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Rows of the partition's table, each narrowed to a box on its own grid."""
    parts = boxes.copy()
    parts["lower"], parts["upper"] = corners(boxes["lower"], boxes["upper"], cuts).swapaxes(0, 1)
    return parts


def _hold_by_splitting(problem: Problem, boxes: np.ndarray, step: Step) -> np.ndarray:
    """Whether all that each step decides is proved, within the budget, to be what it says."""
    proved = _is_well_formed(boxes, step)
    parts, owners, unsafe = _claims(boxes, step)
    size, budget = batch_size(problem), _BOXES_AT_LEAST + _BOXES_PER_STEP * len(boxes)
    while (alive := proved[owners]).any():
        parts, owners, unsafe = parts[alive], owners[alive], unsafe[alive]
        if (budget := budget - max(len(parts), size)) < 0:
            proved[owners] = False
            break
        taken, _ = _on_boxes(steps, problem, parts)
        both, failing, undecided = _halves(taken), taken.cuts[:, :, 0], taken.cuts[:, :, 1]
        finds_safe = ~is_empty(both) & (both != failing).any(axis=(2, 3))
        finds_unsafe = ~is_empty(failing) & (failing != undecided).any(axis=(2, 3))
        proved[owners[np.where(unsafe[:, None], finds_safe, finds_unsafe).any(axis=1)]] = False
        rows, half = np.nonzero(~is_empty(undecided))
        parts = _parts(parts[rows], undecided[rows, half])
        owners, unsafe = owners[rows], unsafe[rows]
    return proved


def unproved_steps(
    problem: Problem, tree: Tree, report: Callable[[int, int], None]
) -> tuple[int, Partition]:
    """How many recorded steps cannot be proved again, and their partition. Call it in float64."""
    problem = problem._replace(graph=replicate(problem.graph))
    verdicts: list[np.ndarray] = []

    def inspect(boxes: np.ndarray, step: Step) -> np.ndarray:
        sound, shares = _on_boxes(are_proved, problem, boxes, *step)
        sound &= _is_well_formed(boxes, step)
        # One step that is false fails the certificate, so the others need no second try.
        if not sound.all() and all(earlier.all() for earlier in verdicts):
            doubted = Step(*(part[~sound] for part in step))
            sound[~sound] = _hold_by_splitting(problem, boxes[~sound], doubted)
        verdicts.append(sound)
        report(sum(map(len, verdicts)), len(tree.box))
        return shares

    partition = replay(problem.roots, problem.distribution, tree, inspect)
    return sum(int((~sound).sum()) for sound in verdicts), partition


def proves_shares(problem: Problem, partition: Partition, stated: Masses) -> bool:
    """Whether the stated shares hold, given masses that are the partition's. Call it in float64.

    Where its own shares are not as good, it is split further until its certain interval is.
    """
    if not 0 <= stated.share_lower <= stated.share_upper <= 1:
        return False
    own, (least, most) = partition.masses(), stated.proved
    below, above = own.share_lower >= stated.share_lower, own.share_upper <= stated.share_upper
    further = rounds(problem, partition, (1 + _FURTHER_STEPS) * partition.taken + _BOXES_AT_LEAST)
    while not (below and above):
        before = partition.taken
        next(further, None)
        lower, upper = partition.masses().proved
        if partition.taken == before or lower > most or upper < least:
            return False
        below, above = below or lower >= least, above or upper <= most
    return True
