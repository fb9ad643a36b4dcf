"""What a check reports."""

from typing import Any, Literal, NamedTuple

# The bounds are this accurate, so another device or version may differ by as much.
TOLERANCE = 1e-9


class Finding(NamedTuple):
    """The outcome of one check, and a sentence on what it means."""

    name: str
    status: Literal["passed", "failed", "unchecked"]
    detail: str


def finding(name: str, holds: Any, passed: str, failed: str) -> Finding:
    return Finding(name, "passed", passed) if holds else Finding(name, "failed", failed)


def model_finding(same: bool) -> Finding:
    return finding("model", same, "Its hash is the one stated.", "It is not the one certified.")
