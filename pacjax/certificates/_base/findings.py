"""What a check reports."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal, NamedTuple

from pacjax._escaping import printable
from pacjax.certificates._base.record import Record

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

    @property
    def complete(self) -> bool:
        """Whether all have passed, but for a screening's own labels, which no check can test."""
        return all(f.status == "passed" or f[:2] == ("labels", "unchecked") for f in self)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return printable("\n".join(f"{name}: {status}. {detail}" for name, status, detail in self))


def finding(name: str, holds: Any, passed: str, failed: str) -> Finding:
    return Finding(name, "passed", passed) if holds else Finding(name, "failed", failed)


def _agree(a: Any, b: Any) -> bool:
    """Whether plain data is equal, but for what another device or version may change."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_agree(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=1e-100)
    return bool(a == b)


def _are_borne_out(stated: Sequence[Any], again: Sequence[Any]) -> bool:
    """Whether the bounds that are shown for comparison are no tighter than those found again."""
    return len(stated) == len(again) and all(
        a.sound == b.sound
        and a.risk_upper >= b.risk_upper * (1 - TOLERANCE)
        and getattr(a, "risk_lower", 0) <= getattr(b, "risk_lower", 0) + TOLERANCE
        for a, b in zip(stated, again, strict=True)
    )


def differences(stated: Record, again: Record) -> str:
    """The names of the fields that differ. Another version may word the assumptions otherwise."""
    again = replace(again, assumptions=stated.assumptions)
    if _are_borne_out(stated.comparisons, again.comparisons):
        again = replace(again, comparisons=stated.comparisons)
    a, b = stated.to_dict(), again.to_dict()
    names = (item.name for item in fields(stated) if item.compare)
    return ", ".join(name for name in names if not _agree(a[name], b[name]))
