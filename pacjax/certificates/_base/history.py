"""Records that other versions of pacjax wrote. Nothing else in the package knows of those.

An old record is migrated as it is opened, and is then checked by today's methods.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pacjax._version import __version__
from pacjax.certificates._base.findings import Finding, Findings
from pacjax.certificates._base.record import SCHEMES, Record

# For each method, the findings that can fail merely because a record had an older version of it.
_PROOFS = ("regions", "masses", "cells", "samples", "scales")
_RESTING_ON = {
    "model_hash": ("model",),
    "relaxations": _PROOFS,
    "idioms": _PROOFS,
    "probabilities": _PROOFS,
}


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """A saved certificate's or plan's JSON, as this version would have written it."""
    with contextlib.suppress(KeyError, TypeError):
        record = {"threshold": record["source"]["choices"]["threshold"]} | record
    if isinstance(waiting := record.get("waiting"), dict):  # a screening.json
        moved = {"n_classes": record["classes"], "inside": waiting["inside"]}
        moved |= {"picks": waiting["picks"], "waiting": True}
        record = record | moved | {"screened": record["screened"] | {"rows": waiting["rows"]}}
    return record


def require_known(schemes: Mapping[str, Any], whose: object) -> None:
    for name, version in schemes.items():
        if version not in range(1, SCHEMES.get(name, 0) + 1):
            raise ValueError(
                f"{whose} was made with version {version!r:.20} of {name!r:.40}; upgrade pacjax"
            )


def upgrade_advice(versions: Any) -> str:
    """A sentence if a record's `versions` name a later pacjax than this one; otherwise nothing."""

    def release(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d{1,9}", text)[:3]]

    made = str(versions.get("pacjax") if isinstance(versions, dict) else "")
    if release(made) <= release(__version__):
        return ""
    return (
        f"It was made by pacjax {'.'.join(map(str, release(made)))}, and this is {__version__}; "
        "upgrade pacjax, and try again."
    )


def _in_doubt(c: Record) -> set[str]:
    older = {name for name, version in SCHEMES.items() if c.schemes.get(name, 1) < version}
    # A file's hash has never changed.
    older -= {"model_hash"} if "model" in c.source.get("files", {}) else set()
    names = {name for scheme in older for name in _RESTING_ON.get(scheme, ())}
    # These count the points that were proved to keep their class.
    counts_proofs = c.method in ("noise", "robust") and vars(c)["verifier"] and "regions" in names
    # A comparison by the joint bound can be concluded again only by another.
    names |= {"bound"} if vars(c).get("joint") else set()
    return names | ({"test", "pool"} if counts_proofs else set())


def reconsider(c: Record, findings: Iterable[Finding]) -> Findings:
    """The findings, allowing for the version that made the record.

    What today's methods cannot confirm of an older one is unchecked, unless something else shows
    that the record was changed or the inputs are others.
    """
    found, doubted = [one for one in findings if one.name != "version"], _in_doubt(c)
    failures = [one for one in found if one.status == "failed"]
    if all(one.name in doubted and "data is not the one" not in one.detail for one in failures):
        advice = (
            "An older method made it, which today's cannot confirm; make the certificate again."
        )
        again = {one: Finding(one.name, "unchecked", f"{advice} {one.detail}") for one in failures}
        found = [again.get(one, one) for one in found]
    if not Findings(found).complete and (advice := upgrade_advice(c.versions)):
        found.append(Finding("version", "unchecked", advice))
    return Findings(found)
