"""A model, a property and a distribution, as disjoint cells and one table of constraints."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from pacjax._branching.outputs import join_outputs, prepend_function, with_outputs_for
from pacjax._outward import rounded
from pacjax._precision import double_precision
from pacjax.distributions import Distribution, normal
from pacjax.distributions.internal import masses
from pacjax.properties import Case, Property
from pacjax.properties.internal import in_general
from pacjax.verify import Graph
from pacjax.verify.internal import Claims

_MOST_CELLS, _MOST_ENTRIES = 10_000, 2**23
_ALIGN = (
    "check that both are in the same units, truncate the distribution to the boxes, or widen the "
    "boxes and clip inside the model"
)


class Cell(NamedTuple):
    """A box, and the cases whose boxes hold all of it. The others hold none of its volume."""

    lower: np.ndarray
    upper: np.ndarray
    cases: tuple[int, ...] = ()


def _divide(cell: Cell, index: int, case: Case, outside: bool) -> list[Cell]:
    """The parts of a cell that are `outside` a case's box, if wanted, and the part inside."""
    low, high = np.maximum(cell.lower, case.lower), np.minimum(cell.upper, case.upper)
    if not np.where(cell.lower < cell.upper, low < high, low <= high).all():
        return [cell]
    parts, lower, upper = [], cell.lower, cell.upper
    for axis in np.flatnonzero(((lower < low) | (high < upper)) & outside):
        here = np.arange(len(low)) == axis
        if lower[axis] < low[axis]:
            parts.append(Cell(lower, np.where(here, low, upper), cell.cases))
        if high[axis] < upper[axis]:
            parts.append(Cell(np.where(here, high, lower), upper, cell.cases))
        lower, upper = np.where(here, low, lower), np.where(here, high, upper)
    return [*parts, Cell(low, high, (*cell.cases, index))]


def _check_count(cells: list[Cell]) -> list[Cell]:
    if len(cells) > _MOST_CELLS:
        raise ValueError(
            f"the input boxes and the distribution's components overlap in over {_MOST_CELLS:,} "
            "ways; use fewer of them"
        )
    return cells


def _cells(
    lower: np.ndarray, upper: np.ndarray, cases: tuple[Case, ...], *, covered: bool
) -> list[Cell]:
    """The parts of a box that are `covered` by some case's box, or else those that are by none."""
    cells = [Cell(lower, upper)]
    for index, case in enumerate(cases):
        # Around an image's box are two parts for each pixel, so they are not made in vain.
        may_matter = not covered or index < len(cases) - 1
        parts = (_divide(cell, index, case, may_matter or bool(cell.cases)) for cell in cells)
        cells = _check_count([part for some in parts for part in some])
    return [cell for cell in cells if bool(cell.cases) == covered]


def _uniform(weights: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Distribution:
    """A mixture of uniform boxes."""
    return Distribution(weights, lower, upper, np.zeros_like(lower), np.full_like(lower, np.inf))


def uniform_over(unsafe: Property) -> Distribution:
    """Uniform on the union of the property's boxes, so that an overlap counts once."""
    varying = np.array([case.lower < case.upper for case in unsafe.cases])
    if (varying != varying[0]).any():
        raise ValueError(
            "the property's input boxes are constant in different features, so none of them is "
            "uniform on their union; give a distribution"
        )
    cells: list[Cell] = []
    for i, case in enumerate(unsafe.cases):
        new = _cells(case.lower, case.upper, unsafe.cases[:i], covered=False)
        cells = _check_count(cells + new)
    lower, upper = np.array([cell[:2] for cell in cells]).swapaxes(0, 1)
    volumes = np.log((upper - lower)[:, varying[0]]).sum(axis=1)
    weights = np.exp(volumes - volumes.max()).clip(min=1e-300)
    return _uniform(weights, lower, upper)


class Constraints(NamedTuple):
    """Constraint k holds where rows[k] · y <= limits[k], or if strict[k], where it is less.

    Each row of `clauses` has the numbers of constraints that must all hold, and is filled with -1.
    """

    rows: np.ndarray
    limits: np.ndarray
    clauses: np.ndarray
    strict: np.ndarray

    @property
    def sides(self) -> Claims:
        """That each constraint is broken, and then that each holds."""
        xp = self.rows.__array_namespace__()
        rows, limits = (xp.concat([part, -part]) for part in (self.rows, self.limits))
        return Claims(rows, limits, xp.concat([~self.strict, self.strict]))

    def refuted_clauses(self, broken: np.ndarray) -> np.ndarray:
        """Which clauses have one of these broken constraints."""
        return (broken[self.clauses] & (self.clauses >= 0)).any(axis=1)

    @property
    def entries(self) -> int:
        """How many linear bounds a step holds at once, for each side."""
        return max(len(self.rows), self.clauses.size)


class Roots(NamedTuple):
    """Where splitting starts: for each cell, its box, its component and its clauses that apply."""

    lower: np.ndarray
    upper: np.ndarray
    component: np.ndarray
    applies: np.ndarray


def _constraints(unsafe: Property) -> tuple[Constraints, np.ndarray]:
    """The table, and the case of each clause. If any row reads inputs, all have them last."""
    listed = [
        (index, in_general(clause, unsafe.n_inputs))
        for index, case in enumerate(unsafe.cases)
        for clause in case.clauses
    ]
    read = unsafe.n_inputs if any(clause.input_rows.any() for _, clause in listed) else 0
    numbers: dict[tuple[float, ...], int] = {}
    members, owners = [], [index for index, _ in listed]
    for _, (rows, limits, input_rows, strict) in listed:
        keys = map(tuple, np.c_[rows, input_rows[:, :read], limits, strict].tolist())
        members.append(sorted({numbers.setdefault(key, len(numbers)) for key in keys}))
    longest = max([1, *map(len, members)])
    if len(members) * longest * unsafe.n_inputs > _MOST_ENTRIES:
        raise ValueError(
            f"the property's clauses, times the constraints in the longest, times its inputs "
            f"exceed {_MOST_ENTRIES:,}; split it into several"
        )
    # One constraint and one clause at least, used or not, keep every array from being empty.
    table = np.array([*numbers] or [(0.0,) * (unsafe.n_outputs + 2)])
    clauses = np.array([some + [-1] * (longest - len(some)) for some in members or [[]]])
    constraints = Constraints(table[:, :-2], table[:, -2], clauses, table[:, -1] == 1)
    return constraints, np.array(owners or [-1])


def _asks_the_winner(rows: np.ndarray, clauses: np.ndarray) -> bool:
    """Whether these clauses say that one class is beaten by any other, or each that one beats all.

    That is if the rows are comparisons. Each has a positive weight on the class that is behind.
    """
    behind, ahead, classes = rows.argmax(axis=1), rows.argmin(axis=1), rows.shape[1]

    def meets_all(members: np.ndarray, one: np.ndarray, others: np.ndarray) -> bool:
        members = members[members >= 0]
        compared = ((rows[members] != 0).sum(axis=1) == 2) & (rows[members].sum(axis=1) == 0)
        return (
            compared.all() and len({*one[members]}) == 1 and len({*others[members]}) == classes - 1
        )

    are_single = ((clauses >= 0).sum(axis=1) == 1).all()
    return (are_single and meets_all(clauses.ravel(), behind, ahead)) or all(
        meets_all(clause, ahead, behind) for clause in clauses
    )


def _inverse(factor: np.ndarray) -> np.ndarray:
    """From F u back to u."""
    std = np.linalg.norm(factor, axis=1)
    return np.linalg.pinv(factor / (unit := np.where(std > 0, std, 1))[:, None]) / unit


def independent_part(distribution: Distribution) -> Distribution:
    """That of the features which the roots are boxes of."""
    factor = distribution.factor
    return distribution if factor is None else normal(np.zeros(factor.shape[1]), 1)


def roots_of(unsafe: Property, distribution: Distribution) -> Roots:
    """Each component's support, cut along the property's boxes. What is in none cannot fail.

    Correlated inputs are mean + F u. Their one cell is a box of u that holds all that can fail.
    """
    if distribution.lower.shape[1] != unsafe.n_inputs:
        raise ValueError(
            f"the distribution has {distribution.lower.shape[1]} features, but the property has "
            f"{unsafe.n_inputs} inputs"
        )
    cells: list[Cell] = []
    components, (_, owners) = [], _constraints(unsafe)
    if distribution.factor is not None:
        ends, mean = np.array([case[:2] for case in unsafe.cases]), distribution.mean[0]
        reach = abs(_inverse(distribution.factor)) @ abs(ends - mean).max(axis=(0, 1))
        # A feature that does not vary is in a box for every u, or for none.
        holds = ((ends[:, 0] <= mean) & (mean <= ends[:, 1])) | distribution.factor.any(axis=1)
        applies, far = np.isin(owners, np.flatnonzero(holds.all(axis=1))), 1.01 * reach[None] + 1
        return Roots(-far, far, np.zeros(1, int), applies[None])
    for i, support in enumerate(zip(distribution.lower, distribution.upper, strict=True)):
        found = _cells(*support, unsafe.cases, covered=True)
        cells = _check_count(cells + found)
        components += [i] * len(found)
    if not cells:
        raise ValueError(f"the distribution has no mass in the property's input boxes; {_ALIGN}")
    lower, upper = np.array([cell[:2] for cell in cells]).swapaxes(0, 1)
    return Roots(
        lower, upper, np.array(components), np.array([np.isin(owners, c.cases) for c in cells])
    )


def _mass_held(roots: Roots, distribution: Distribution) -> tuple[float, float]:
    """Limits on the share of a distribution that lies in these cells."""
    mass, error = map(math.fsum, masses(distribution, roots.component, roots.lower, roots.upper))
    return max(mass - 2 * error, 0), mass + 2 * error


def partly_held(unsafe: Property, distribution: Distribution) -> float | None:
    """A lower bound on the share that the property's boxes hold, unless they hold all of it."""
    if distribution.factor is not None:
        mean, std = distribution.mean[0], np.linalg.norm(distribution.factor, axis=1)
        with np.errstate(all="ignore"):
            beyond = np.array([(c.lower - mean, mean - c.upper) for c in unsafe.cases])
            tails = np.where(std > 0, special.ndtr(beyond / std), beyond > 0)
        return max(1 - 1.000001 * tails.sum(axis=(1, 2)).min() - 1e-15, 0)
    roots, lower, upper = roots_of(unsafe, distribution), distribution.lower, distribution.upper
    # By volume, since a far tail has too little mass to be missed.
    is_finite, weights = np.isfinite([lower, upper]).all(), np.ones(len(lower))
    if is_finite and _mass_held(roots, _uniform(weights, lower, upper))[1] >= 1:
        return None
    return _mass_held(roots, distribution)[0]


def check_held(unsafe: Property, distribution: Distribution) -> None:
    """Inputs outside the boxes pass, so if most are there, a small probability means nothing."""
    if (factor := distribution.factor) is None:
        how, most = "at most", _mass_held(roots_of(unsafe, distribution), distribution)[1]
    else:
        x = distribution.mean + np.random.RandomState(0).randn(4000, factor.shape[1]) @ factor.T
        inside = [((case.lower <= x) & (x <= case.upper)).all(axis=1) for case in unsafe.cases]
        how, most = "about", np.any(inside, axis=0).mean()
    if most < 0.5:
        raise ValueError(
            f"the property's boxes hold {how} {rounded(most, up=True)} of the distribution, and "
            f"the inputs outside them would count as passing; they must hold half, so {_ALIGN}"
        )


class Problem(NamedTuple):
    """Its graph is in float64, and its outputs are what the constraints read: see `outputs.py`.

    If the model's inputs are `correlated`, the problem's own are the independent u that make them.
    """

    graph: Graph
    constraints: Constraints
    distribution: Distribution
    roots: Roots
    correlated: Distribution | None = None

    @classmethod
    def of(cls, graph: Graph, unsafe: Property, distribution: Distribution) -> "Problem":
        (graph, constraints), roots = cls._pose(graph, unsafe), roots_of(unsafe, distribution)
        if (factor := distribution.factor) is None:
            return cls(graph, constraints, distribution, roots)
        # To be in its case's box becomes one more constraint of each clause, on one more output.
        varies, count = np.flatnonzero(factor.any(axis=1)), len(unsafe.cases)
        lower, upper = np.array([case[:2] for case in unsafe.cases])[..., varies].swapaxes(0, 1)

        def outside(x: Array) -> Array:
            x = x.ravel()[varies][None]
            return jnp.concatenate([lower - x, x - upper], axis=1).max(axis=1)

        with double_precision():
            graph = join_outputs(graph, [(jnp.ravel, len(graph.nodes)), (outside, 0)])
            graph = prepend_function(
                graph, lambda u: distribution.mean[0] + factor @ u, len(factor.T)
            )
        rows, limits, clauses, strict = constraints
        rows = np.r_[
            np.pad(rows, [(0, 0), (0, count)]), np.eye(count, rows.shape[1] + count, rows.shape[1])
        ]
        clauses = np.c_[len(limits) + _constraints(unsafe)[1].clip(min=0), clauses]
        constraints = Constraints(
            rows, np.pad(limits, (0, count)), clauses, np.pad(strict, (0, count))
        )
        return cls(graph, constraints, independent_part(distribution), roots, distribution)

    def inputs_at(self, points: np.ndarray) -> np.ndarray:
        """The model's flat inputs at these of the problem's."""
        d = self.correlated
        return points if d is None or d.factor is None else d.mean[0] + points @ d.factor.T

    def points_at(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `inputs_at`."""
        d = self.correlated
        return x if d is None or d.factor is None else (x - d.mean[0]) @ _inverse(d.factor).T

    @classmethod
    def by_case(cls, graph: Graph, unsafe: Property) -> "Problem":
        """With each input box whole, however they overlap: for asking about points, not masses."""
        lower, upper = np.array([case[:2] for case in unsafe.cases]).swapaxes(0, 1)
        cases = np.arange(len(lower))
        distribution = _uniform(np.ones(len(cases)), lower, upper)
        roots = Roots(lower, upper, cases, cases[:, None] == _constraints(unsafe)[1])
        return cls(*cls._pose(graph, unsafe), distribution, roots)

    @staticmethod
    def _pose(graph: Graph, unsafe: Property) -> tuple[Graph, Constraints]:
        sizes = math.prod(graph.input_shape), math.prod(graph.shapes[-1])
        if sizes != (unsafe.n_inputs, unsafe.n_outputs):
            raise ValueError(
                f"the model has {sizes[0]} inputs and {sizes[1]} outputs, but the property has "
                f"{unsafe.n_inputs} and {unsafe.n_outputs}"
            )
        constraints, owners = _constraints(unsafe)
        cases = (constraints.clauses[owners == case] for case in np.unique(owners))
        are_bare = not (constraints.limits.any() or constraints.rows[:, sizes[1] :].any())
        asks = are_bare and all(
            _asks_the_winner(constraints.rows[:, : sizes[1]], case) for case in cases
        )
        graph, rows, limits = with_outputs_for(graph, *constraints[:2], asks_the_winner=asks)
        return graph, constraints._replace(rows=rows, limits=limits)
