"""VNN-LIB's S-expressions, their terms as exact affine functions, and the declared variables.

The two versions differ in their declarations. Version 1 declares each element, as X_0 or Y_0.
Version 2 declares a network with named tensors, whose elements are numbered here in row-major
order, one tensor after another.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pacjax.properties.internal import Interface, Tensor, Variable

MAX_DEPTH = 64
MAX_TOKENS = 5_000_000
MAX_DIGITS = 1_100  # The exact decimal of any float64 fits.
MAX_EXPONENT = 400
MAX_BITS = 8_192

# Only ASCII blanks separate: a no-break space may be a thousands separator. A comment stops at
# anything that an editor may show as a line break, so it cannot hide a constraint.
_COMMENT = r";[^\r\n\v\f\x85\u2028\u2029]*"
# Version 2's shapes and indices are part of the word before them, as in "X[0, 1]" or "real [2]".
_WORD = r"[^ \t\r\n();][^ \t\r\n();\[]*(?:[ \t\r\n]*\[[^][();]*\])?"
_LINE_END = re.compile(r"\r\n?|\n")
_TOKEN = re.compile(rf"{_LINE_END.pattern}|{_COMMENT}|[()]|{_WORD}")
_DECIMAL = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE]([+-]?\d+))?", re.ASCII)

_ZERO, _ONE = Fraction(0), Fraction(1)
_FLAT = re.compile(r"[XY]_(0|[1-9][0-9]{0,8})")
_NAME = r"[A-Za-z]\w*"
_INDEXED = re.compile(rf"({_NAME})\s*(?:\[\s*(\d{{1,9}}(?:\s*,\s*\d{{1,9}})*)?\s*\])?", re.ASCII)
_REAL = ("real", "Real", "float16", "bfloat16", "float32", "float64")
_MOST_ELEMENTS = 10**7


class LineError(ValueError):
    """What is wrong on a line, and the remedy."""

    def __init__(self, line: int, complaint: str) -> None:
        super().__init__(f"line {line}: {complaint}")


class Node(NamedTuple):
    """`(word *arguments)`, or a bare `word` if `arguments` is None."""

    line: int
    word: str
    arguments: "list[Node] | None"

    def __str__(self) -> str:
        word = ascii(self.word[:30])[1:-1] + "..." * (len(self.word) > 30)
        return f"'{word}'" if self.arguments is None else f"'({word} ...)'"


def commands(text: str) -> Iterator[Node]:
    """The outermost expressions, one at a time, none deeper than `MAX_DEPTH`."""
    unclosed: list[tuple[int, str, list[Node]]] = []
    tokens = _tokens(text)
    for line, token in tokens:
        if token == "(":
            _, word = next(tokens, (line, ")"))
            if word in ("(", ")"):
                raise LineError(line, "'(' has no operator after it; add one or remove the pair")
            if word == "assert" and unclosed:
                break
            if len(unclosed) == MAX_DEPTH:
                raise LineError(line, f"the nesting is over {MAX_DEPTH} deep; flatten the formula")
            unclosed.append((line, word, []))
            continue
        if token != ")":
            node = Node(line, token, None)
        elif unclosed:
            node = Node(*unclosed.pop())
        else:
            raise LineError(line, "')' closes nothing; remove it")
        if unclosed:
            unclosed[-1][2].append(node)
        else:
            yield node
    if unclosed:
        raise LineError(unclosed[-1][0], "'(' is never closed; add the missing ')'")


def decimal(node: Node) -> Fraction | None:
    """The exact value of a bare word, or None if it is not a decimal."""
    match = _DECIMAL.fullmatch(node.word)
    if match is None:
        return None
    if len(node.word) > MAX_DIGITS or abs(int(match[1] or 0)) > MAX_EXPONENT:
        raise LineError(
            node.line,
            f"{node} has over {MAX_DIGITS:,} characters or an exponent beyond {MAX_EXPONENT}; "
            "write a number that float64 can hold",
        )
    return Fraction(node.word)


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for count, match in enumerate(_TOKEN.finditer(text)):
        if count == MAX_TOKENS:
            raise LineError(line, f"the file has over {MAX_TOKENS:,} tokens; split the property")
        token = match[0]
        if token[0] in "\r\n":
            line += 1
        elif token[0] != ";":
            yield line, token
            line += len(_LINE_END.findall(token)) if token[-1] == "]" else 0


class Term(NamedTuple):
    """`constant` plus the weighted variables. One that cancels stays, with weight 0."""

    weights: dict[Variable, Fraction]
    constant: Fraction


def term(node: Node, declared: Callable[[Node], Variable | None]) -> Term:
    """`declared` gives the variable that a bare word names, if it names one."""
    if node.arguments is None:
        if variable := declared(node):
            return Term({variable: _ONE}, _ZERO)
        if (value := decimal(node)) is None:
            raise LineError(
                node.line,
                f"{node} is neither a declared variable nor a number; "
                "declare it earlier, or write a decimal such as -0.5",
            )
        return Term({}, value)
    if node.word not in ("+", "-", "*", "/"):
        raise LineError(node.line, f"{node} is not a linear term; use + - * / only")
    if len(node.arguments) < (1 if node.word in ("+", "-") else 2):
        raise LineError(node.line, f"{node} has too few operands; add the missing one")
    first, *rest = (term(argument, declared) for argument in node.arguments)
    if node.word == "+":
        return _sum(node, first, *rest, subtract=False)
    if node.word == "-":
        return _sum(node, first, *rest, subtract=True) if rest else _scale(node, first, -_ONE)
    return _product(node, first, rest)


def difference(node: Node, first: Term, second: Term) -> Term:
    return _sum(node, first, second, subtract=True)


def _sum(node: Node, first: Term, *rest: Term, subtract: bool) -> Term:
    combine = Fraction.__sub__ if subtract else Fraction.__add__
    weights, constant = dict(first.weights), first.constant
    for other in rest:
        constant = _check_bits(node, combine(constant, other.constant))
        for name, weight in other.weights.items():
            weights[name] = _check_bits(node, combine(weights.get(name, _ZERO), weight))
    return Term(weights, constant)


def _product(node: Node, first: Term, rest: Iterable[Term]) -> Term:
    divide = node.word == "/"
    factor = _ONE
    for other in rest:
        if other.weights and (divide or first.weights):
            raise LineError(node.line, f"{node} is not linear; multiply and divide by numbers only")
        if other.weights:
            first, other = other, first
        if divide and not other.constant:
            raise LineError(node.line, f"{node} divides by zero; correct the divisor")
        factor = _check_bits(node, factor / other.constant if divide else factor * other.constant)
    return _scale(node, first, factor)


def _scale(node: Node, value: Term, factor: Fraction) -> Term:
    weights = {name: _check_bits(node, weight * factor) for name, weight in value.weights.items()}
    return Term(weights, _check_bits(node, value.constant * factor))


def _check_bits(node: Node, value: Fraction) -> Fraction:
    """Exact arithmetic slows down without limit unless its results are kept short."""
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise LineError(node.line, f"{node} needs over {MAX_BITS:,} bits; simplify its numbers")
    return value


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
