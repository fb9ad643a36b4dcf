"""VNN-LIB's S-expressions, and their terms as exact affine functions. Both versions share them."""

import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from pacjax.properties.internal import Variable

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
