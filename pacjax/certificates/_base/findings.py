"""What a check reports."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax._escaping import printable
from pacjax._precision import has_x64, precision
from pacjax.certificates._base.record import Record
from pacjax.certificates._base.samples import check_held_out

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


def differences(stated: Record, again: Record) -> str:
    """The names of the fields that differ. Another version may word the assumptions otherwise."""
    a, b = stated.to_dict(), replace(again, assumptions=stated.assumptions).to_dict()
    return ", ".join(key for key in a if not _agree(a[key], b[key]))


def bound_finding(c: Record, concluded: Callable[[Any], Record]) -> Finding:
    """Whether the record is the one that its counts give."""
    try:
        wrong = differences(c, concluded(c))
    except ValueError as error:
        return Finding("bound", "failed", f"The counts give no certificate: {error}.")
    passed = "The counts give the stated claims."
    return finding("bound", not wrong, passed, f"The counts do not give the stated {wrong}.")


def with_the_rest(found: list[Finding], names: Iterable[str]) -> list[Finding]:
    """The findings, and one for each of these checks that a failure kept from being made."""
    made = {one.name for one in found}
    skipped = "After a failure, this was not checked."
    return [*found, *(Finding(name, "unchecked", skipped) for name in names if name not in made)]


def unused(given: dict[str, Any], used: Iterable[str]) -> list[Finding]:
    """A finding for each sample that was given, though the certificate does not rest on one."""
    names = [name for name, sample in given.items() if sample is not None and name not in used]
    detail = "The certificate rests on no {} data, so what was given was not looked at."
    return [Finding(name, "unchecked", detail.format(name)) for name in names]


def overlap_findings(design: np.ndarray, **later: np.ndarray) -> Iterator[Finding]:
    """A failure for each later sample that repeats the design rows."""
    for name, x in later.items():
        try:
            check_held_out(name, design, x)
        except ValueError as error:
            yield Finding("overlap", "failed", f"The sample was not held out: {error}.")


def gathered(findings: Iterator[Finding], x64: bool | None, parts: str) -> list[Finding]:
    """The findings, up to any error. That is one more, which says that `parts` do not fit."""
    found: list[Finding] = []
    try:
        # The model's derived weights are those of the precision that it was certified in.
        with precision(x64=has_x64() if x64 is None else x64):
            found.extend(findings)
    except (ValueError, TypeError) as error:
        found.append(Finding("inputs", "failed", f"{parts} do not fit together: {error}."))
    return found
