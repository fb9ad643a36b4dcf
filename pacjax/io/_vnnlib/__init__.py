"""VNN-LIB files, of version 1 or 2, as properties.

The text is parsed into S-expressions, their terms become exact affine functions of the declared
variables, and the assertions become input boxes with clauses of linear constraints.
"""

import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pacjax.io._files import encoding_of, read_bytes, unpack
from pacjax.io._vnnlib.syntax import (
    LineError,
    Node,
    Term,
    Version1,
    Version2,
    commands,
    difference,
    term,
)
from pacjax.properties import Case, Property
from pacjax.properties.internal import (
    Form,
    Inequality,
    Ranges,
    Variable,
    check_entries,
    conjoin,
    contradiction,
    dense,
    dense_size,
    disjoin,
    nearest,
    swap_error,
)

MAX_BYTES = 32 * 2**20

# Each comparison of a with b, as alternatives of which one must hold.
_COMPARISONS = {"<=": [["<="]], "<": [["<"]], ">=": [[">="]], ">": [[">"]]}
_COMPARISONS |= {"=": [["<=", ">="]], "==": [["<=", ">="]], "!=": [["<"], [">"]]}
_OPPOSITES = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "!=", "==": "!=", "!=": "="}


def load_vnnlib(path: str | os.PathLike[str]) -> Property:
    """Read a VNN-LIB 1 or 2 file, gzipped or not, whose assertions describe the UNSAFE set.

    Arithmetic on the file's decimals is exact, and each bound, weight and limit is then rounded
    once to the nearest float64. A strict bound on one input then moves to the next float64 inside
    it. A box that is empty only once `and` is distributed over `or` is dropped.

    Raises:
        ValueError: With the line and the remedy, for a file that is malformed, non-linear or too
            large, that leaves an input unbounded, that has swapped limits, or that declares hidden
            nodes or two networks.
    """
    path = Path(path)
    given = read_bytes(path, MAX_BYTES, "split the property", packed=True)
    data = unpack(path, given, MAX_BYTES, "split the property")
    # A replaced byte is harmless in a comment, and refused with its line anywhere else.
    text = data.decode(encoding_of(data), errors="replace")
    reader = Reader()
    try:
        return reader.read(text, hashlib.sha256(given).hexdigest())
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}, line {reader.line}: {error}") from None


@dataclass(eq=False)
class _Bounds:
    """Input bounds that all hold, as (index, lower, upper).

    They count as one atom, so that an image's bounds are not copied into every output clause.
    """

    entries: list[tuple[int, float, float]]

    @cached_property
    def columns(self) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
        indices, lower, upper = np.array(self.entries).T
        return indices.astype(np.intp), lower, upper


_Formula = Form[_Bounds | Inequality]


class Reader:
    def __init__(self) -> None:
        self.line = 1  # Blamed for the errors that come without a line.
        self.declared: Version1 | Version2 = Version1()
        self.bounded: dict[int, int] = {}  # The line of each input's last bound.

    def read(self, text: str, sha256: str) -> Property:
        formula = conjoin(_factors(self.assertions(text)))
        n_inputs, n_outputs = (self.declared.count(is_input=side) for side in (True, False))
        groups: dict[tuple[_Bounds, ...], list[list[Inequality]]] = {}
        for atoms in formula:
            key = tuple(atom for atom in atoms if isinstance(atom, _Bounds))
            groups.setdefault(key, []).append([a for a in atoms if isinstance(a, Inequality)])
        rows = (dense_size(c, n_inputs, n_outputs) for clauses in groups.values() for c in clauses)
        sizes = (max(2 * n_inputs, sum(len(b.entries) for b in key)) for key in groups)
        check_entries(sum(rows) + sum(sizes))

        cases, kept, empty = [], [], 0
        for key, clauses in groups.items():
            lower, upper = np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf)
            for indices, low, high in (bounds.columns for bounds in key):
                np.maximum.at(lower, indices, low)
                np.minimum.at(upper, indices, high)
            if (lower > upper).any():
                empty = int(np.argmax(lower > upper))
                continue
            self.check_bounded(lower, "lower", ">=")
            self.check_bounded(upper, "upper", "<=")
            cases.append(Case(lower, upper, tuple(dense(c, n_inputs, n_outputs) for c in clauses)))
            kept += clauses
        if not cases:
            name, _ = self.declared.locate(Variable(True, empty))
            raise LineError(
                self.bounded[empty],
                f"the bounds on {name} contradict each other and no input box is left; put each "
                "lower bound at or below its upper bound",
            )
        self.refuse_swapped(contradiction(kept))
        return Property(tuple(cases), n_inputs, n_outputs, sha256, self.declared.interfaces)

    def assertions(self, text: str) -> Iterator[_Formula]:
        ranges = Ranges()
        for count, node in enumerate(commands(text)):
            self.line = node.line
            match node.word, node.arguments:
                case "assert", [body]:
                    yield self.formula(body, ranges)
                case "assert", [*_]:
                    raise ValueError("an assert takes one formula; join several with (and ...)")
                case "vnnlib-version", _ if count == 0:
                    self.declared = Version2(node)
                case _:
                    self.declared.declare(node)

    def formula(self, node: Node, ranges: Ranges | None, negated: bool = False) -> _Formula:
        """A negation is pushed inwards, as far as the comparisons.

        `ranges` are those of the conjunction that the node is written in, if it is in one. Only
        comparisons that stand side by side there, and not negated, can be swapped limits.
        """
        ranges = Ranges() if ranges is None else ranges
        self.line = node.line
        match node.word, node.arguments:
            case "and" | "or", [_, *_] as children:
                if (node.word == "and") == negated:
                    return disjoin(self.children(node, children, None, negated))
                return conjoin(_factors(self.children(node, children, ranges, negated)))
            case "and" | "or", []:
                raise ValueError(f"{node} is empty; give it a constraint or remove it")
            case "not", [child]:
                return self.formula(child, ranges, not negated)
            case "not", [*_]:
                raise ValueError(f"{node} takes one formula; join several with (and ...)")
            case word, [left, right] if word in _COMPARISONS:
                a, b = term(left, self.declared.find), term(right, self.declared.find)
                alternatives = _COMPARISONS[_OPPOSITES[word] if negated else word]
                written = None if negated or len(alternatives) > 1 else ranges
                return tuple(
                    tuple(self.comparison(node, a, sign, b, written) for sign in signs)
                    for signs in alternatives
                )
            case word, [*_] if word in _COMPARISONS:
                raise ValueError(f"{node} needs exactly two terms; write one comparison per pair")
            case _:
                raise ValueError(
                    f"{node} is not a supported formula; use and, or, not, <=, <, >=, >, == or !="
                )

    def children(
        self, parent: Node, children: list[Node], ranges: Ranges | None, negated: bool
    ) -> Iterator[_Formula]:
        """One at a time, so that an oversized formula stops early, at the parent's line."""
        for child in children:
            formula = self.formula(child, ranges, negated)
            self.line = parent.line
            yield formula

    def comparison(
        self, node: Node, a: Term, sign: str, b: Term, ranges: Ranges | None
    ) -> _Bounds | Inequality:
        excess = difference(node, a, b) if sign[0] == "<" else difference(node, b, a)
        weights = {variable: weight for variable, weight in excess.weights.items() if weight}
        strict = "=" not in sign
        if [variable.is_input for variable in weights] != [True]:
            row = {variable: nearest(weight) for variable, weight in weights.items()}
            inequality = Inequality(row, nearest(-excess.constant), strict)
            if ranges is not None:
                self.refuse_swapped(ranges.add(inequality))
            return inequality
        [(variable, weight)] = weights.items()
        limit, inwards = nearest(-excess.constant / weight), -math.inf if weight > 0 else math.inf
        # Boxes are closed. This one holds just the floats that meet the bound.
        limit = math.nextafter(limit, inwards) if strict else limit
        lower, upper = sorted((limit, inwards))
        if ranges is not None:
            self.refuse_swapped(ranges.narrow(((variable, 1.0),), lower, upper))
        self.bounded[variable.position] = self.line
        return _Bounds([(variable.position, lower, upper)])

    def refuse_swapped(self, variables: list[Variable]) -> None:
        if variables:
            raise swap_error(self.declared.locate(variable)[0] for variable in variables)

    def check_bounded(self, limits: NDArray[np.float64], side: str, operator: str) -> None:
        if np.isinf(limits).any():
            name, line = self.declared.locate(Variable(True, int(np.argmax(np.isinf(limits)))))
            raise LineError(
                line,
                f"{name} has no {side} bound; assert ({operator} {name} ...) in every alternative",
            )


def _factors(formulas: Iterable[_Formula]) -> Iterator[_Formula]:
    """The same conjunction, with the input bounds that hold in every alternative as one atom."""
    common: list[_Bounds] = []
    for formula in formulas:
        if len(formula) > 1:
            yield formula
            continue
        common.extend(atom for atom in formula[0] if isinstance(atom, _Bounds))
        if rest := tuple(atom for atom in formula[0] if isinstance(atom, Inequality)):
            yield (rest,)
    if common:
        yield ((_Bounds(list(itertools.chain(*(bounds.entries for bounds in common)))),),)
