"""What a check reports."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import jax

# The bounds are this accurate, so another device or version may differ by as much.
TOLERANCE = 1e-9


class Finding(NamedTuple):
    """The outcome of one check, and a sentence on what it means."""

    name: str
    status: Literal["passed", "failed", "unchecked"]
    detail: str


class Findings(list[Finding]):
    """A list of findings, which is true only if none has failed."""

    @property
    def passed(self) -> bool:
        """Whether none has failed. Some may be unchecked."""
        return all(found.status != "failed" for found in self)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(f"{name}: {status}. {detail}" for name, status, detail in self)


def finding(name: str, holds: Any, passed: str, failed: str) -> Finding:
    return Finding(name, "passed", passed) if holds else Finding(name, "failed", failed)


def model_finding(same: bool) -> Finding:
    return finding("model", same, "Its hash is the one stated.", "It is not the one certified.")


def gathered(findings: Iterator[Finding], x64: bool | None, parts: str) -> list[Finding]:
    """The findings, up to any error. That is one more, which says that `parts` do not fit."""
    found: list[Finding] = []
    try:
        # The model's derived weights are those of the precision that it was certified in.
        with nullcontext() if x64 is None else jax.enable_x64(x64):
            found.extend(findings)
    except (ValueError, TypeError) as error:
        found.append(Finding("inputs", "failed", f"{parts} do not fit together: {error}."))
    return found
