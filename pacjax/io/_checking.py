"""The check of a saved certificate's folder: find its files, read them again, and check those."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pacjax._progress import Progress
from pacjax.certificates import Finding, Findings, Record
from pacjax.certificates.internal import (
    Input,
    check_inputs,
    kind_of,
    plan_of,
    reconsider,
    sources_of,
    upgrade_advice,
)
from pacjax.io._bundles import BUNDLE, FROM_OBJECTS, examine_bundle
from pacjax.io._certificates import FILES, RECORD, examine
from pacjax.io._files import read_bytes, sha256_of
from pacjax.io._objects import object_in
from pacjax.io._places import locate
from pacjax.io._plans import plan_file, read_labels, shown_on_the_sheet
from pacjax.io._reader import Reader, inputs_for, read_again
from pacjax.io._report import code_flags
from pacjax.io._report_check import report_finding
from pacjax.io._sheets import bare_sheet

Note = Callable[[str], None]


def check_folder(
    folder: Path,
    paths: Mapping[str, Path],
    code: Mapping[str, Callable[[], Any]],
    progress: Progress,
    note: Note,
) -> tuple[Record | None, Findings]:
    """The certificate, if its parts can be put together, and every finding on it.

    Args:
        folder: That in which it was saved.
        paths: By role, files to take in place of those that it names.
        code: By role, what loads a function that the user named. A certificate never causes that.
        progress: Called with a stage's name, the work done and the total.
        note: Called with anything else that the user should know.
    """
    if plan_file(folder) and not (folder / RECORD).exists():
        raise ValueError(f"{folder} waits for labels; give --labels to the command that made it")
    c, findings = examine(folder)
    # What a changed record says of its files cannot be trusted.
    if c is None or findings[0].status != "passed":
        return c, Findings(findings)
    try:
        findings += _against_its_files(c, folder, paths, code, progress, note)
        # A page can be written only from a record whose numbers fit together.
        if Findings(findings).passed and findings[1].status == "passed":
            findings[1] = report_finding(c, folder)
    except (ValueError, TypeError, KeyError) as error:
        if advice := upgrade_advice(c.versions):
            raise ValueError(f"{error}. {advice}") from None
        raise
    return c, reconsider(c, findings)


def _against_its_files(
    c: Record,
    folder: Path,
    named: Mapping[str, Path],
    code: Mapping[str, Callable[[], Any]],
    progress: Progress,
    note: Note,
) -> list[Finding]:
    declared = {one.role: one for one in kind_of(c).inputs(c)} | sources_of(c)
    for role in (role for role in (*named, *code) if role not in declared):
        flags = ", ".join(f"--{r}" for r, one in declared.items() if one.type != "labels")
        raise ValueError(f"a check of this certificate takes {flags}; leave out --{role}")
    own_code = {role for role, one in declared.items() if one.type == "code"}
    findings: list[Finding] = []
    if BUNDLE in c.source:
        of_the_bundle, places = examine_bundle(c, folder)
        findings.append(of_the_bundle)
        if of_the_bundle.status == "failed":
            return findings
        if places.keys() & own_code - code.keys():
            flags = code_flags(c, str(folder))
            note(f"The bundle's code was not run. If you have read and trust it: {flags}")
    else:
        roles = (role for role in (*declared, "sheet") if role not in (*named, *own_code))
        places = {role: path for role in roles if (path := locate(c, role))}
        found = (path.resolve() for path in places.values())
        if outside := [str(path) for path in found if not path.is_relative_to(folder.resolve())]:
            note(f"It is no bundle, and names files outside its folder: {shlex.join(outside)}")

    paths = {r: path for r, path in {**places, **named}.items() if r in declared.keys() - own_code}
    for one in (one for one in kind_of(c).inputs(c) if one.is_a_model and one.role not in paths):
        if (entry := c.source.get("files", {}).get(one.role)) is None:
            raise ValueError(
                f"{folder} was made in Python with no bundle, so check it there with pacjax.check, "
                f"as its report shows; or if the model is an ONNX file, give it with --{one.role}"
            )
        name = entry.get("name", "the model")
        raise ValueError(f"cannot find {name}, which {folder} is about; give it with --{one.role}")
    findings += _recount(c, paths, {role: load() for role, load in code.items()}, progress)
    if "sheet" in c.source.get("files", {}):
        findings.append(_sheet(c, places.get("sheet")))
    read = {path.resolve() for path in (*places.values(), *named.values())}
    own = {*FILES, *[BUNDLE] * (BUNDLE in c.source)}
    if rest := [p.name for p in folder.iterdir() if p.name not in own and p.resolve() not in read]:
        note(f"No part of the certificate, and not checked: {shlex.join(sorted(rest))}")
    return findings


def _recount(
    c: Record, paths: Mapping[str, Path], code: Mapping[str, Any], progress: Progress
) -> list[Finding]:
    """The findings of `pacjax.check`, but for those that a file's own fault settles."""
    given, inputs = dict(code), inputs_for(c, paths)
    arrays = [
        role
        for role, path in paths.items()
        if c.source.get(BUNDLE) == FROM_OBJECTS and path.suffix == ".npz" and _is_it(c, role, path)
    ]
    read, faults = read_again(Reader.again(c), paths, skip=arrays)
    for role in arrays:
        given |= object_in(c, inputs[role], paths[role])
    settled = {}
    for role, error in faults.items():
        found = _unreadable(c, inputs[role], paths[role], error)
        if inputs[role] in kind_of(c).inputs(c) and inputs[role].is_a_model:
            return [found]
        settled[found.name] = found
    findings = check_inputs(c, given | read, progress)
    return [one if one.status == "failed" else settled.get(one.name, one) for one in findings]


def _is_it(c: Record, role: str, path: Path) -> bool:
    return bool(sha256_of(path) == c.source.get("files", {}).get(role, {}).get("sha256"))


def _unreadable(c: Record, one: Input, path: Path, error: ValueError) -> Finding:
    """A file's fault, under the name of the check that needs it."""
    if isinstance(error.__cause__, OSError):
        raise error  # a file that cannot be read says nothing against the certificate
    made = (other for other in kind_of(c).inputs(c) if other.made_by and other.made_by.rows == one)
    name = next(made, one).name
    if not _is_it(c, one.role, path):
        return Finding(name, "failed", f"It is not the one certified: {error}.")
    doubt = "It is the file that was certified, but this version refuses it"
    return Finding(name, "unchecked", f"{doubt}: {error}. Make the certificate again.")


def _sheet(c: Record, path: Path | None) -> Finding:
    """It is read as the second step read it, and must give the labels that were counted."""
    if path is None or (plan := plan_of(c)) is None:
        return Finding("sheet", "unchecked", "It is absent, so the record's labels are trusted.")
    counted, entry = [*plan._labels()], c.source["files"]["sheet"]
    if read_bytes(path) != bare_sheet(plan._queue, counted):
        try:
            shown = shown_on_the_sheet(c, plan._queue)
            labels = read_labels(path, plan, shown, entry.get("classes"))[0].tolist()
        except ValueError as error:
            # It may be in a code that the record does not give.
            is_open = "classes" not in entry and _is_it(c, "sheet", path)
            return Finding("sheet", "unchecked" if is_open else "failed", f"{error}.")
        if len(labels) < len(counted):
            return Finding("sheet", "failed", f"{path} has fewer labels than were counted.")
        for row, label, own in zip(plan._queue + 1, labels, counted, strict=False):
            if label != own:
                detail = f"{path} has the label {label!r} for row {row}"
                return Finding("sheet", "failed", f"{detail}, but the certificate counts {own!r}.")
    return Finding("sheet", "passed", "Its rows and its labels are those that were counted.")
