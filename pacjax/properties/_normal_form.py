"""Exact linear inequalities, and their conjunctions and disjunctions in disjunctive form."""

import itertools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from pacjax.properties._model import Clause

MAX_CLAUSES = 100_000
MAX_INEQUALITIES = 2_000_000
MAX_ENTRIES = 50_000_000

Atom = TypeVar("Atom")
Form = tuple[tuple[Atom, ...], ...]  # Any of the inner tuples, each with all of its atoms.


class Inequality(NamedTuple):
    """The sum of `weights[j] * y[j]` is at most `limit`."""

    weights: dict[int, float]
    limit: float


def nearest(value: Fraction) -> float:
    """The nearest float64, unless that is infinite or loses the number altogether."""
    try:
        rounded = float(value)
    except OverflowError:
        rounded = 0.0
    if value and not rounded:
        raise ValueError("a number is outside the range of float64; rescale the constraint")
    return rounded


def disjoin(forms: Iterable[Form[Atom]]) -> Form[Atom]:
    clauses: list[tuple[Atom, ...]] = []
    atoms = 0
    for form in forms:
        atoms += sum(map(len, form))
        _check_size(len(clauses) + len(form), atoms)
        clauses.extend(form)
    return tuple(clauses)


def conjoin(forms: Iterable[Form[Atom]]) -> Form[Atom]:
    """Distribute `and` over `or`, counting the result before any of it is built."""
    factors: list[Form[Atom]] = []
    clauses, atoms = 1, 0
    for form in forms:
        clauses, atoms = clauses * len(form), atoms * len(form) + clauses * sum(map(len, form))
        _check_size(clauses, atoms)
        factors.append(form)
    return tuple(tuple(itertools.chain(*choice)) for choice in itertools.product(*factors))


def check_entries(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"the boxes and constraints need over {MAX_ENTRIES:,} numbers; split the property"
        )


def dense(inequalities: Sequence[Inequality], width: int) -> Clause:
    rows = np.zeros((len(inequalities), width))
    for row, (weights, _) in zip(rows, inequalities, strict=True):
        for index, weight in weights.items():
            row[index] = weight
    return Clause(rows, np.array([limit for _, limit in inequalities], np.float64))


def _check_size(clauses: int, atoms: int) -> None:
    if clauses > MAX_CLAUSES or atoms > MAX_INEQUALITIES:
        raise ValueError(
            f"the disjunctive form is over the limit of {MAX_CLAUSES:,} clauses or "
            f"{MAX_INEQUALITIES:,} inequalities; split the property"
        )
