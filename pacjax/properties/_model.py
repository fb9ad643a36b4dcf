"""A property as data: input boxes, each with a union of unsafe output polyhedra.

Its flat inputs and outputs stand for named tensors, which a model has and a property may declare.
"""

import inspect
import itertools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pacjax._jaxprs import sizes_made_in

# The `jax.named_scope` in which a model from a file joins its outputs. No wrapper can hide it.
JOINING = "joining_outputs"
_CHOOSE = "choose one with load_onnx(path, output=...) or --output"


class Tensor(NamedTuple):
    """An input or an output. `element` is the type that a property declares for it."""

    name: str
    shape: tuple[int, ...]
    element: str = "real"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[int]:
        """The lengths over 1. With fewer than two of them, it is flat."""
        return [length for length in self.shape if length != 1]

    def __str__(self) -> str:
        return f"{self.name!r} {list(self.shape)}" if self.name else str(list(self.shape))


Tensors = tuple[Tensor, ...]


class Interface(NamedTuple):
    """A network's tensors, in the order in which they are joined, and the outputs left out."""

    inputs: Tensors
    outputs: Tensors
    left_out: tuple[str, ...] = ()


def _in_words(tensors: Tensors) -> str:
    return ", ".join(map(str, tensors))


def interface_of(model: Any, n_outputs: int) -> Interface | None:
    """That of a model from a file, also behind a wrapper that keeps the number of its outputs."""
    found = getattr(inspect.unwrap(model), "_interface", None)
    is_kept = isinstance(found, Interface) and sum(t.size for t in found.outputs) == n_outputs
    return found if is_kept else None


def check_classifier(model: Any, n_outputs: int, jaxpr: Any = None) -> None:
    """Refuse a model whose output is a vector only because it was flattened and joined."""
    found = interface_of(model, n_outputs)
    if found and (len(found.outputs) > 1 or len(found.outputs[0].axes) > 1):
        raise ValueError(
            f"the model gives {_in_words(found.outputs)}, but a classifier must give one vector of "
            f"scores; {_CHOOSE}, or export it so, with a batch of 1"
        )
    if jaxpr is not None and n_outputs in sizes_made_in(JOINING, jaxpr):
        raise ValueError(
            "the model joins a file's several outputs, but a classifier must give one vector of "
            f"scores; {_CHOOSE}"
        )


def _same_elements(a: Tensor, b: Tensor) -> bool:
    return a.size == b.size and (a.axes == b.axes or min(len(a.axes), len(b.axes)) < 2)


def _agree(declared: Tensors, actual: Tensors, left_out: tuple[str, ...]) -> bool:
    names = [tensor.name for tensor in actual]
    if names == [""] and len(actual[0].axes) < 2:  # a function's vector may join several
        return sum(tensor.size for tensor in declared) == actual[0].size
    return len(declared) == len(actual) and all(
        _same_elements(a, b) and (a.name == b.name or a.name not in (*names, *left_out))
        for a, b in zip(declared, actual, strict=True)
    )


def check_declared(declared: Interface, actual: Interface, whose: str) -> None:
    """Refuse a declaration in which an index could mean another element than it does in `actual`.

    VNN-LIB 2 matches tensors by their order, so names need not agree. But one that is also a name
    in `actual` must be in the same place.
    """
    for side, ours, theirs, left_out, choice in (
        ("inputs", declared.inputs, actual.inputs, (), ""),
        ("outputs", declared.outputs, actual.outputs, actual.left_out, f", or {_CHOOSE}"),
    ):
        if not _agree(ours, theirs, left_out):
            raise ValueError(
                f"the property declares the {side} {_in_words(ours)}, but {whose} has "
                f"{_in_words(theirs)}; declare and index them in that order and those shapes"
                + choice
                * (len(theirs) + len(left_out) > 1)
            )


class Clause(NamedTuple):
    """Holds where all of `rows @ y <= limits` do, so always if there are no rows.

    `rows` has shape (k, n_outputs) and `limits` has shape (k,).
    """

    rows: NDArray[np.float64]
    limits: NDArray[np.float64]


class GeneralClause(NamedTuple):
    """Holds where all of `rows @ y + input_rows @ x <= limits` do, with `<` in the `strict` rows.

    `input_rows` has shape (k, n_inputs), and `strict` has shape (k,). A property keeps a plain
    `Clause` in place of one that needs neither.
    """

    rows: NDArray[np.float64]
    limits: NDArray[np.float64]
    input_rows: NDArray[np.float64]
    strict: NDArray[np.bool_]


def in_general(clause: Clause | GeneralClause, n_inputs: int) -> GeneralClause:
    if isinstance(clause, GeneralClause):
        return clause
    count = len(clause.limits)
    return GeneralClause(*clause, np.broadcast_to(0.0, (count, n_inputs)), np.zeros(count, bool))


class Case(NamedTuple):
    """An input in the closed, flat box fails where any clause holds, so never if there is none."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    clauses: tuple[Clause | GeneralClause, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Property:
    """The unsafe pairs of input and output: the union of the cases.

    Construction checks the cases, copies them into read-only float64 arrays and merges those with
    an identical box. Other boxes may overlap. `a | b` is unsafe where either is.

    Attributes:
        cases: At least one.
        n_inputs: The size of a flattened input.
        n_outputs: The size of a flattened output.
        sha256: The hash of the file that the property was read from, if there is one.
        declared: The inputs and outputs that each VNN-LIB 2 file behind it declares. They serve to
            refuse a model that has others, and are neither saved nor compared.
    """

    cases: tuple[Case, ...]
    n_inputs: int
    n_outputs: int
    sha256: str | None = None
    declared: tuple[Interface, ...] = ()

    def __post_init__(self) -> None:
        for name in ("n_inputs", "n_outputs"):
            object.__setattr__(self, name, check_whole(name, getattr(self, name), least=1))
        digest = self.sha256
        if not (digest is None or (isinstance(digest, str) and re.fullmatch(_SHA256, digest))):
            raise ValueError("sha256 must be None or 64 lower-case hexadecimal digits")
        merged: dict[bytes, tuple[NDArray[np.float64], NDArray[np.float64], list]] = {}
        for lower, upper, clauses in self.cases:
            lower, upper = _box(lower, upper, self.n_inputs)
            # Adding zero gives -0.0 the bytes of 0.0.
            key = (np.stack([lower, upper]) + 0.0).tobytes()
            *_, known = merged.setdefault(key, (lower, upper, []))
            known.extend(_check_clause(clause, self.n_inputs, self.n_outputs) for clause in clauses)
        if not merged:
            raise ValueError("a property needs at least one case; give it an input box")
        cases = tuple(Case(lower, upper, tuple(known)) for lower, upper, known in merged.values())
        object.__setattr__(self, "cases", cases)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape that is declared for its input, if it has just one."""
        tensors = [one.inputs[0] for one in self.declared if len(one.inputs) == 1]
        return max(tensors, key=lambda tensor: len(tensor.axes)).shape if tensors else None

    def fails(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.bool_]:
        """Whether `x` lies in the box of a case that has a clause holding at `y`, in float64.

        A comparison with NaN counts as holding, so that an output which is not finite cannot pass
        for a safe one.

        Args:
            x: Flat inputs, of shape (..., n_inputs).
            y: Flat outputs, of shape (..., n_outputs).

        Returns:
            Booleans, with the leading axes of `x` and `y` broadcast.
        """
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        if x.shape[-1:] != (self.n_inputs,) or y.shape[-1:] != (self.n_outputs,):
            raise ValueError(
                f"x and y have shapes {x.shape} and {y.shape}; reshape them to "
                f"(..., {self.n_inputs}) and (..., {self.n_outputs})"
            )
        failed = np.zeros(np.broadcast_shapes(x.shape[:-1], y.shape[:-1]), bool)
        with np.errstate(invalid="ignore", over="ignore"):
            for lower, upper, clauses in self.cases:
                inside = ~((x < lower) | (x > upper)).any(axis=-1)
                for clause in clauses:
                    rows, limits, input_rows, strict = in_general(clause, self.n_inputs)
                    sums = y @ rows.T + x @ input_rows.T if input_rows.any() else y @ rows.T
                    failed |= inside & ~((sums > limits) | (sums == limits) & strict).any(axis=-1)
        return failed

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, from which `from_dict` restores every bit."""
        cases = [
            {
                "lower": lower.tolist(),
                "upper": upper.tolist(),
                "clauses": [
                    {name: part.tolist() for name, part in c._asdict().items()} for c in clauses
                ],
            }
            for lower, upper, clauses in self.cases
        ]
        return {
            "n_inputs": self.n_inputs,
            "n_outputs": self.n_outputs,
            "sha256": self.sha256,
            "cases": cases,
        }

    @classmethod
    def from_dict(cls, data: Any) -> "Property":
        """The inverse of `to_dict`. Anything that it could not have written is a ValueError."""
        entries, *rest = _saved_fields(data, "cases", "n_inputs", "n_outputs", "sha256")
        cases = []
        for entry in _check_list("cases", entries):
            lower, upper, items = _saved_fields(entry, "lower", "upper", "clauses")
            clauses = map(_saved_clause, _check_list("clauses", items))
            cases.append(Case(_floats("lower", lower), _floats("upper", upper), tuple(clauses)))
        return cls(tuple(cases), *rest)

    def __or__(self, other: "Property") -> "Property":
        if not isinstance(other, Property):
            return NotImplemented
        if (self.n_inputs, self.n_outputs) != (other.n_inputs, other.n_outputs):
            raise ValueError(f"{self} and {other} differ in size; join properties of one network")
        for pair in itertools.product(self.declared, other.declared):
            check_declared(*pair, "the other")
        declared = tuple(dict.fromkeys(self.declared + other.declared))
        return Property(self.cases + other.cases, self.n_inputs, self.n_outputs, None, declared)

    def __bool__(self) -> bool:
        # `a or b` would drop `b` without a word.
        raise TypeError("a property has no truth value; join two with |, and test with `is None`")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Property) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.n_inputs, self.n_outputs, self.sha256, len(self.cases)))

    def __repr__(self) -> str:
        clauses = sum(len(case.clauses) for case in self.cases)
        return (
            f"<Property: {self.n_inputs} inputs, {self.n_outputs} outputs, "
            f"{len(self.cases)} case(s), {clauses} clause(s)>"
        )


_SHA256 = "[0-9a-f]{64}"


def check_whole(name: str, value: Any, *, least: int) -> int:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or value < least:
        raise ValueError(f"{name} is {value!r}; give a whole number of at least {least}")
    return int(value)


def finite_array(name: str, values: Any) -> NDArray[np.float64]:
    """A read-only float64 copy."""
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of real numbers") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or an infinity; give finite numbers")
    array.flags.writeable = False
    return array


def _box(lower: Any, upper: Any, size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    lower, upper = finite_array("lower", lower), finite_array("upper", upper)
    if not lower.shape == upper.shape == (size,):
        raise ValueError(
            f"lower and upper have shapes {lower.shape} and {upper.shape}; make both ({size},)"
        )
    if (lower > upper).any():
        index = np.argmax(lower > upper)
        raise ValueError(f"lower exceeds upper at input {index}, so the box is empty; reorder them")
    return lower, upper


def _check_clause(clause: Any, n_inputs: int, width: int) -> Clause | GeneralClause:
    rows, limits = clause[:2] if isinstance(clause, GeneralClause) else clause
    rows, limits = finite_array("rows", rows), finite_array("limits", limits)
    if rows.shape == (0,):
        rows = rows.reshape(0, width)
    if limits.ndim != 1 or rows.shape != (len(limits), width):
        raise ValueError(
            f"rows and limits have shapes {rows.shape} and {limits.shape}; "
            f"make them (k, {width}) and (k,)"
        )
    if not isinstance(clause, GeneralClause):
        return Clause(rows, limits)
    input_rows, strict = finite_array("input_rows", clause.input_rows), np.array(clause.strict)
    if (input_rows.shape, strict.shape, strict.dtype) != (
        (len(rows), n_inputs),
        limits.shape,
        bool,
    ):
        raise ValueError(
            f"input_rows must have shape {(len(rows), n_inputs)}, and strict must have a boolean "
            "for each row"
        )
    strict.flags.writeable = False
    is_plain = not (input_rows.any() or strict.any())
    return Clause(rows, limits) if is_plain else GeneralClause(rows, limits, input_rows, strict)


def _saved_clause(data: Any) -> Clause | GeneralClause:
    is_general = isinstance(data, dict) and len(data) > len(Clause._fields)
    kind: Any = GeneralClause if is_general else Clause
    named = zip(kind._fields, _saved_fields(data, *kind._fields), strict=True)
    return kind(*(part if name == "strict" else _floats(name, part) for name, part in named))


def _saved_fields(data: Any, *names: str) -> list[Any]:
    if not isinstance(data, dict) or data.keys() != set(names):
        raise ValueError(f"a saved property needs an object with just the keys {', '.join(names)}")
    return [data[name] for name in names]


def _check_list(name: str, data: Any) -> list[Any]:
    if not isinstance(data, list):
        raise ValueError(f"{name} must be a list in a saved property")
    return data


def _floats(name: str, data: Any) -> NDArray[np.float64]:
    rows = (item if isinstance(item, list) else [item] for item in _check_list(name, data))
    if any(isinstance(value, bool) for row in rows for value in row):
        raise ValueError(f"{name} must hold numbers, not true or false")
    return finite_array(name, data)
