"""Conditions on a network's inputs and outputs, written with Python's operators.

Each is kept in disjunctive normal form, which the VNN-LIB reader builds too.
"""

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pacjax.properties._model import (
    Case,
    Clause,
    GeneralClause,
    Property,
    check_whole,
    finite_array,
)

MAX_CLAUSES = 100_000
MAX_INEQUALITIES = 2_000_000
MAX_ENTRIES = 50_000_000

Atom = TypeVar("Atom")
Form = tuple[tuple[Atom, ...], ...]  # Any of the inner tuples, each with all of its atoms.


class Variable(NamedTuple):
    """An element of the flattened input or output."""

    is_input: bool
    position: int


class Inequality(NamedTuple):
    """The weighted sum of the variables is at most `limit`, or if `strict` is less than it."""

    weights: dict[Variable, float]
    limit: float
    strict: bool = False

    def negation(self) -> "Inequality":
        opposite = {variable: 0 - weight for variable, weight in self.weights.items()}
        return Inequality(opposite, 0 - self.limit, not self.strict)


# Variables in order, with weights of which the first is 1.
Sum = tuple[tuple[Variable, float], ...]


class Ranges(dict[Sum, tuple[float, float]]):
    """The least and the most that a conjunction's inequalities allow each weighted sum to be.

    Nothing meets an empty range, so any model would pass a property with swapped limits.
    """

    def narrow(self, key: Sum, lower: float, upper: float) -> list[Variable]:
        """Add limits on a sum. Returns its variables if its range is then empty, or else none."""
        least, most = self.get(key, (lower, upper))
        least, most = self[key] = max(least, lower), min(most, upper)
        return [variable for variable, _ in key] if least > most else []

    def add(self, inequality: Inequality) -> list[Variable]:
        """The same for an inequality."""
        terms = sorted(pair for pair in inequality.weights.items() if pair[1])
        if not terms:
            return []
        scale = terms[0][1]
        limit, inwards = inequality.limit / scale, -math.copysign(math.inf, scale)
        limit = math.nextafter(limit, inwards) if inequality.strict else limit
        key = tuple((variable, weight / scale) for variable, weight in terms)
        return self.narrow(key, *sorted((limit, inwards)))


def contradiction(clauses: Iterable[Iterable[Inequality]]) -> list[Variable]:
    """If every clause has an empty range, the variables of one; or else none."""
    found: list[Variable] = []
    for clause in clauses:
        if not (found := next(filter(None, map(Ranges().add, clause)), [])):
            break
    return found


def swap_error(names: Iterable[str]) -> ValueError:
    return ValueError(
        f"the limits on {' and '.join(names)} contradict each other, so nothing can meet them; "
        "put each lower limit at or below its upper limit, or join them with an or"
    )


def _refuse_swapped(variables: list[Variable]) -> None:
    if variables:
        raise swap_error(f"{'x' if is_input else 'y'}[{i}]" for is_input, i in variables)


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


def _is_plain(inequalities: Sequence[Inequality]) -> bool:
    return not any(
        strict or any(v.is_input for v in weights) for weights, _, strict in inequalities
    )


def dense_size(inequalities: Sequence[Inequality], n_inputs: int, n_outputs: int) -> int:
    return len(inequalities) * (n_outputs if _is_plain(inequalities) else n_inputs + n_outputs)


def dense(
    inequalities: Sequence[Inequality], n_inputs: int, n_outputs: int
) -> Clause | GeneralClause:
    count, is_plain = len(inequalities), _is_plain(inequalities)
    rows, input_rows = np.zeros((count, n_outputs)), np.zeros((0 if is_plain else count, n_inputs))
    for k, inequality in enumerate(inequalities):
        for (is_input, position), weight in inequality.weights.items():
            (input_rows if is_input else rows)[k, position] = weight
    limits = np.array([inequality.limit for inequality in inequalities], np.float64)
    strict = np.array([inequality.strict for inequality in inequalities], bool)
    return Clause(rows, limits) if is_plain else GeneralClause(rows, limits, input_rows, strict)


def _check_size(clauses: int, atoms: int) -> None:
    if clauses > MAX_CLAUSES or atoms > MAX_INEQUALITIES:
        raise ValueError(
            f"the disjunctive form is over the limit of {MAX_CLAUSES:,} clauses or "
            f"{MAX_INEQUALITIES:,} inequalities; split the property"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Condition:
    """A set of inputs and outputs. Compare expressions to get one; combine with `&`, `|` and `~`.

    `n_outputs` or `n_inputs` is 0 if it speaks of none.
    """

    _form: Form[Inequality]
    n_outputs: int
    n_inputs: int = 0
    # Those of the comparisons that were joined by `&` alone. Under `|` or `~`, a clause that
    # nothing meets is no mistake, but a product of the expansion.
    _ranges: Ranges = field(default_factory=Ranges)

    def __and__(self, other: "Condition") -> "Condition":
        return all_of(self, other)

    def __or__(self, other: "Condition") -> "Condition":
        return any_of(self, other)

    __rand__ = __and__
    __ror__ = __or__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a condition has no truth value; use &, | and ~ in place of `and`, `or` and `not`, "
            "and write a <= y <= b as (a <= y) & (y <= b)"
        )

    def __invert__(self) -> "Condition":
        """By De Morgan's laws: in every clause, some inequality is broken."""
        broken = (tuple((atom.negation(),) for atom in clause) for clause in self._form)
        return replace(self, _form=conjoin(broken), _ranges=Ranges())

    def __repr__(self) -> str:
        return f"<Condition: {self.n_outputs} outputs, {len(self._form)} clause(s)>"


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """An affine function of inputs and outputs, exact until a comparison rounds it to float64."""

    _weights: dict[Variable, Fraction]
    _constant: Fraction
    n_outputs: int
    n_inputs: int = 0

    # NumPy then leaves `np.float64(2) * y[0]` to the operators below.
    __array_ufunc__ = None

    def __add__(self, other: "Expression | float") -> "Expression":
        if not isinstance(other, Expression):
            return replace(self, _constant=self._constant + _exact(other))
        weights = dict(self._weights)
        for index, weight in other._weights.items():
            weights[index] = weights.get(index, 0) + weight
        return Expression(weights, self._constant + other._constant, *_sizes([self, other]))

    def __mul__(self, other: float | Fraction) -> "Expression":
        factor = _exact(other)
        weights = {index: weight * factor for index, weight in self._weights.items()}
        return replace(self, _weights=weights, _constant=self._constant * factor)

    def __truediv__(self, other: float) -> "Expression":
        return self * (1 / _exact(other))

    def __neg__(self) -> "Expression":
        return self * -1

    def __pos__(self) -> "Expression":
        return self

    def __sub__(self, other: "Expression | float") -> "Expression":
        # Negating `other` would wrap an unsigned NumPy integer around.
        return -(-self + other)

    def __rsub__(self, other: float) -> "Expression":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def _below_zero(self, *, strict: bool) -> Condition:
        weights = {variable: nearest(weight) for variable, weight in self._weights.items()}
        inequality = Inequality(weights, nearest(-self._constant), strict)
        (ranges := Ranges()).add(inequality)
        return Condition(((inequality,),), self.n_outputs, self.n_inputs, ranges)

    def __le__(self, other: "Expression | float") -> Condition:
        return (self - other)._below_zero(strict=False)

    def __lt__(self, other: "Expression | float") -> Condition:
        return (self - other)._below_zero(strict=True)

    def __ge__(self, other: "Expression | float") -> Condition:
        return -self + other <= 0

    def __gt__(self, other: "Expression | float") -> Condition:
        return -self + other < 0

    def _refuse_equality(self, other: object) -> NoReturn:
        raise TypeError("write a tie as (a <= b) & (a >= b), and its absence as (a < b) | (a > b)")

    def _refuse_nonlinear(self, *other: object) -> NoReturn:
        raise TypeError(_NONLINEAR)

    def _refuse_logic(self, *other: object) -> NoReturn:
        raise TypeError("put each comparison in parentheses, as in (y[0] <= 1) & (y[1] >= 2)")

    __eq__ = __ne__ = _refuse_equality
    __pow__ = __rpow__ = __rtruediv__ = __abs__ = _refuse_nonlinear
    __and__ = __rand__ = __or__ = __ror__ = __bool__ = _refuse_logic

    def __repr__(self) -> str:
        terms = [
            f"{w} * {'x' if is_input else 'y'}[{i}]" for (is_input, i), w in self._weights.items()
        ]
        return " + ".join([*terms, str(self._constant)])


class _Variables(Sequence[Expression]):
    """Not a tuple, for which `2 * y` would repeat the outputs and leave them unscaled."""

    def __init__(self, noun: str, items: tuple[Expression, ...]) -> None:
        self._noun, self._items = noun, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Variables(self._noun, self._items[index])
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no {self._noun} {index}; use 0 to {len(self) - 1}")
        return self._items[index]


def outputs(n_outputs: int) -> Sequence[Expression]:
    """The flattened outputs `y` of a network, for conditions such as `y[0] - 2 * y[1] >= 3`."""
    size = check_whole("n_outputs", n_outputs, least=1)
    each = (Expression({Variable(False, j): Fraction(1)}, Fraction(0), size) for j in range(size))
    return _Variables("output", tuple(each))


def inputs(n_inputs: int) -> Sequence[Expression]:
    """The flattened inputs `x` of a network, for conditions such as `x[0] + x[1] <= y[0]`."""
    size = check_whole("n_inputs", n_inputs, least=1)
    each = (Expression({Variable(True, i): Fraction(1)}, Fraction(0), 0, size) for i in range(size))
    return _Variables("input", tuple(each))


def all_of(*conditions: Condition | Iterable[Condition]) -> Condition:
    """Holds where every condition does. Takes conditions, or iterables of them."""
    parts = _gather(conditions)
    (n_outputs, n_inputs), ranges = _sizes(parts), Ranges(parts[0]._ranges)
    for part in parts[1:]:
        for key, ends in part._ranges.items():
            _refuse_swapped(ranges.narrow(key, *ends))
    return Condition(conjoin(part._form for part in parts), n_outputs, n_inputs, ranges)


def any_of(*conditions: Condition | Iterable[Condition]) -> Condition:
    """Holds where at least one condition does. Takes conditions, or iterables of them."""
    parts = _gather(conditions)
    n_outputs, n_inputs = _sizes(parts)
    return Condition(disjoin(part._form for part in parts), n_outputs, n_inputs)


def misclassified(label: int, n_outputs: int) -> Condition:
    """Holds where the score of some other class is at least that of `label`."""
    y = outputs(check_whole("n_outputs", n_outputs, least=2))
    label = check_whole("label", label, least=0)
    if label >= len(y):
        raise ValueError(f"label is {label}; give a class from 0 to {len(y) - 1}")
    return any_of(y[other] >= y[label] for other in range(len(y)) if other != label)


def unsafe(condition: Condition, lower: ArrayLike, upper: ArrayLike) -> Property:
    """The property that fails at each input in the box where `condition` holds.

    Args:
        condition: What is UNSAFE. It must speak of the outputs, and may speak of the inputs.
        lower: The finite lower limits of the input, of any shape, flattened in row-major order.
        upper: The upper limits, of the same shape. Either may be one number for all inputs.
    """
    if not isinstance(condition, Condition):
        raise TypeError(_NOT_A_CONDITION.format(type(condition).__name__))
    lower, upper = finite_array("lower", lower), finite_array("upper", upper)
    if lower.ndim and upper.ndim and lower.shape != upper.shape:
        raise ValueError(
            f"lower and upper have shapes {lower.shape} and {upper.shape}; give them the same one"
        )
    low, high = (limit.ravel() for limit in np.broadcast_arrays(lower, upper))
    if not condition.n_outputs:
        raise ValueError("the condition speaks of no output; add one, from outputs(n)")
    if not (lower.ndim or upper.ndim):
        low, high = (limit.repeat(condition.n_inputs or 1) for limit in (low, high))
    if condition.n_inputs not in (0, low.size):
        raise ValueError(
            f"the condition has {condition.n_inputs} inputs, but the box has {low.size}; take them "
            f"from inputs({low.size})"
        )
    _refuse_swapped(contradiction(condition._form))
    sizes = low.size, condition.n_outputs
    check_entries(sum(dense_size(inequalities, *sizes) for inequalities in condition._form))
    clauses = tuple(dense(inequalities, *sizes) for inequalities in condition._form)
    return Property((Case(low, high, clauses),), *sizes)


_NONLINEAR = "conditions must be linear; multiply or divide inputs and outputs by numbers only"
_NOT_A_CONDITION = "expected a condition, not {}; compare outputs, as in (y[0] <= 1) & (y[1] >= 2)"


def _exact(number: Any) -> Fraction:
    if isinstance(number, Expression):
        raise TypeError(_NONLINEAR)
    if isinstance(number, numbers.Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    if isinstance(number, Condition) or np.ndim(number):
        raise TypeError(f"an expression combines with single numbers, not {type(number).__name__}")
    return Fraction(float(finite_array("a constant", number)))


def _gather(arguments: Iterable[Any]) -> list[Condition]:
    parts = [p for a in arguments for p in (a if isinstance(a, Iterable) else [a])]
    if not parts:
        raise ValueError("there are no conditions to combine; give at least one")
    for part in parts:
        if not isinstance(part, Condition):
            raise TypeError(_NOT_A_CONDITION.format(type(part).__name__))
    return parts


def _sizes(parts: Sequence[Condition | Expression]) -> list[int]:
    """The numbers of outputs and of inputs that the parts agree on."""
    found = {"outputs": {p.n_outputs for p in parts}, "inputs": {p.n_inputs for p in parts}}
    for name, sizes in found.items():
        if len(known := sorted(sizes - {0})) > 1:
            raise ValueError(f"{name} of sizes {known} are mixed; take them all from one {name}(n)")
    return [max(sizes) for sizes in found.values()]
