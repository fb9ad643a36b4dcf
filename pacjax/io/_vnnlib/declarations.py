"""The variables that a file declares, which is where the two versions of VNN-LIB differ.

Version 1 declares each element, as X_0 or Y_0. Version 2 declares a network with named tensors,
whose elements are numbered here in row-major order, one tensor after another.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from pacjax.io._vnnlib.syntax import LineError, Node
from pacjax.properties.internal import Interface, Tensor, Variable

_FLAT = re.compile(r"[XY]_(0|[1-9][0-9]{0,8})")
_NAME = r"[A-Za-z]\w*"
_INDEXED = re.compile(rf"({_NAME})\s*(?:\[\s*(\d{{1,9}}(?:\s*,\s*\d{{1,9}})*)?\s*\])?", re.ASCII)
_REAL = ("real", "Real", "float16", "bfloat16", "float32", "float64")
_MOST_ELEMENTS = 10**7


class Version1:
    interfaces: tuple[Interface, ...] = ()

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}
        self._lines: dict[Variable, int] = {}

    def declare(self, node: Node) -> None:
        match node.word, node.arguments:
            case "declare-const", [Node(line, word, None) as name, Node(_, "Real", None)]:
                if not _FLAT.fullmatch(word):
                    raise ValueError(f"{name} is not an input or output; name it like X_0 or Y_0")
                variable = self._variables.setdefault(word, Variable(word[0] == "X", int(word[2:])))
                if earlier := self._lines.get(variable):
                    raise ValueError(f"{name} is already declared on line {earlier}; remove one")
                self._lines[variable] = line
            case "declare-const", _:
                raise ValueError("this is not a real variable; write (declare-const X_0 Real)")
            case "vnnlib-version" | "declare-network", _:
                raise ValueError(
                    f"{node} belongs to VNN-LIB 2; start the file with (vnnlib-version <2.0>), and "
                    "use no declare-const"
                )
            case _:
                raise ValueError(
                    f"{node} is not a declare-const or an assert; "
                    "remove it, or make it a comment with ';'"
                )

    def find(self, node: Node) -> Variable | None:
        return self._variables.get(node.word)

    def count(self, *, is_input: bool) -> int:
        letter = "X" if is_input else "Y"
        found = sorted(variable for variable in self._lines if variable.is_input == is_input)
        if not found:
            raise ValueError(f"no {letter} is declared; add (declare-const {letter}_0 Real)")
        for expected, variable in enumerate(found):
            if variable.position != expected:
                raise LineError(
                    self._lines[variable],
                    f"{letter}_{variable.position} is declared but {letter}_{expected} is not; "
                    "number the variables from 0 without gaps",
                )
        return len(found)

    def locate(self, variable: Variable) -> tuple[str, int]:
        """Its name, and the line that declares it."""
        return f"{'X' if variable.is_input else 'Y'}_{variable.position}", self._lines[variable]


class _Tensor(NamedTuple):
    line: int
    is_input: bool
    start: int
    shape: tuple[int, ...]
    element: str


def _subscript(node: Node) -> tuple[str, tuple[int, ...]] | None:
    """The name and the numbers of a word such as X[0,1]. A scalar has none."""
    match = _INDEXED.fullmatch(node.word) if node.arguments is None else None
    return (match[1], tuple(map(int, re.findall(r"\d+", match[2] or "")))) if match else None


class Version2:
    def __init__(self, version: Node) -> None:
        words = " ".join(node.word for node in version.arguments or ())
        if not re.fullmatch(r"<2\.[0-9]+>", words):
            raise ValueError("this is not a known version; write (vnnlib-version <2.0>)")
        self._tensors: dict[str, _Tensor] = {}
        self._sizes = {True: 0, False: 0}  # of the inputs, and of the outputs

    def declare(self, node: Node) -> None:
        match node.word, node.arguments:
            case "declare-network", [*_] if self._tensors:
                raise ValueError(
                    "a second network is declared, and only one can be verified; join them into "
                    "one model, and declare that"
                )
            case "declare-network", [Node(_, _, None), *parts]:
                for part in parts:
                    self._declare_tensor(part)
                self.count(is_input=True)
                self.count(is_input=False)
            case "declare-network", _:
                raise ValueError("the network has no name; write (declare-network f ...)")
            case _:
                raise ValueError(
                    f"{node} is not a declare-network or an assert, as in VNN-LIB 2; "
                    "remove it, or make it a comment with ';'"
                )

    def _declare_tensor(self, node: Node) -> None:
        match node.word, node.arguments:
            case "declare-input" | "declare-output", [name, kind] if (
                _subscript(name) == (name.word, ())
                and "[" in kind.word
                and (typed := _subscript(kind))
            ):
                element, shape = typed
                complaint = self._objection(name, element, shape)
            case "declare-hidden", _:
                complaint = "a hidden node cannot be constrained; make it an output of the model"
            case "equal-to" | "isomorphic-to", _:
                complaint = f"{node} relates two networks, and only one can be verified; remove it"
            case "declare-input", [*_, Node(_, "initialized", None)]:
                complaint = "an initialized input counts as a weight of the model; remove it"
            case _:
                complaint = (
                    f"{node} is not an input or output with a name, a type and a shape; write it "
                    "like (declare-input X float32 [1,5])"
                )
        if complaint:
            raise LineError(node.line, complaint)
        is_input = node.word == "declare-input"
        start = self._sizes[is_input]
        self._tensors[name.word] = _Tensor(node.line, is_input, start, shape, element)
        self._sizes[is_input] += math.prod(shape)

    def _objection(self, name: Node, element: str, shape: tuple[int, ...]) -> str | None:
        if name.word in self._tensors:
            return f"{name} is already declared on line {self._tensors[name.word].line}; rename one"
        if element not in _REAL:
            return f"{name} does not hold real numbers; give it a type such as float32 or real"
        if len(shape) > 32 or not 0 < math.prod(shape) <= _MOST_ELEMENTS:
            return (
                f"{name} must have 1 to {_MOST_ELEMENTS:,} elements on 32 axes; correct its shape"
            )
        return None

    def find(self, node: Node) -> Variable | None:
        name, indices = _subscript(node) or ("", ())
        if (tensor := self._tensors.get(name)) is None:
            return None
        if len(indices) != len(tensor.shape) or any(map(int.__ge__, indices, tensor.shape)):
            raise LineError(
                node.line,
                f"{node} is not an element of the shape {list(tensor.shape)}; give an index for "
                "each axis, counted from 0",
            )
        position = int(np.ravel_multi_index(indices, tensor.shape)) if indices else 0
        return Variable(tensor.is_input, tensor.start + position)

    def count(self, *, is_input: bool) -> int:
        if not self._sizes[is_input]:
            noun = "input" if is_input else "output"
            raise ValueError(f"no {noun} is declared; put a declare-{noun} in a declare-network")
        return self._sizes[is_input]

    @property
    def interfaces(self) -> tuple[Interface, ...]:
        inputs, outputs = (
            tuple(
                Tensor(n, t.shape, t.element)
                for n, t in self._tensors.items()
                if t.is_input == side
            )
            for side in (True, False)
        )
        return (Interface(inputs, outputs),)

    def locate(self, variable: Variable) -> tuple[str, int]:
        """Its name, and the line that declares it."""
        side, position = variable
        *_, name = (
            n for n, t in self._tensors.items() if t.is_input == side and t.start <= position
        )
        line, _, start, shape, _ = self._tensors[name]
        indices = ",".join(map(str, np.unravel_index(position - start, shape)))
        return f"{name}[{indices}]" if shape else name, line
