"""The arithmetic of a VNN-LIB file: exact affine functions of the declared variables."""

from collections.abc import Container, Iterable
from fractions import Fraction
from typing import NamedTuple

from pacjax.io._vnnlib.syntax import LineError, Node, decimal

MAX_BITS = 8_192

_ZERO, _ONE = Fraction(0), Fraction(1)


class Term(NamedTuple):
    """`constant` plus the weighted variables, by name. One that cancels stays, with weight 0."""

    weights: dict[str, Fraction]
    constant: Fraction


def term(node: Node, declared: Container[str]) -> Term:
    if node.arguments is None:
        if node.word in declared:
            return Term({node.word: _ONE}, _ZERO)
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
        return _sum(node, first, rest, subtract=False)
    if node.word == "-":
        return difference(node, first, *rest) if rest else _scaled(node, first, -_ONE)
    return _product(node, first, rest)


def difference(node: Node, first: Term, *rest: Term) -> Term:
    return _sum(node, first, rest, subtract=True)


def _sum(node: Node, first: Term, rest: Iterable[Term], *, subtract: bool) -> Term:
    combine = Fraction.__sub__ if subtract else Fraction.__add__
    weights, constant = dict(first.weights), first.constant
    for other in rest:
        constant = _modest(node, combine(constant, other.constant))
        for name, weight in other.weights.items():
            weights[name] = _modest(node, combine(weights.get(name, _ZERO), weight))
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
        factor = _modest(node, factor / other.constant if divide else factor * other.constant)
    return _scaled(node, first, factor)


def _scaled(node: Node, value: Term, factor: Fraction) -> Term:
    weights = {name: _modest(node, weight * factor) for name, weight in value.weights.items()}
    return Term(weights, _modest(node, value.constant * factor))


def _modest(node: Node, value: Fraction) -> Fraction:
    """Exact arithmetic slows down without limit unless its results are kept short."""
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise LineError(node.line, f"{node} needs over {MAX_BITS:,} bits; simplify its numbers")
    return value
