"""S-expressions and exact decimals, each with the line that it stands on."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

MAX_DEPTH = 64
MAX_TOKENS = 5_000_000
MAX_DIGITS = 1_100  # The exact decimal of any float64 fits.
MAX_EXPONENT = 400

# Only ASCII blanks separate: a no-break space may be a thousands separator. A comment stops at
# anything that an editor may show as a line break, so it cannot hide a constraint.
_TOKEN = re.compile(r"\r\n?|\n|;[^\r\n\v\f\x85\u2028\u2029]*|[()]|[^ \t\r\n();]+")
_DECIMAL = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE]([+-]?\d+))?", re.ASCII)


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
