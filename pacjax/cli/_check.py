"""`pacjax check`: a saved certificate, verified again."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import pacjax
from pacjax.certificates import Finding, Findings, PoolRecord, PredictionCertificate
from pacjax.certificates.internal import (
    ModelUnderTest,
    finding,
    kind_of,
    upgrade_advice,
    version_of,
    with_the_rest,
)
from pacjax.cli._output import (
    DONE,
    MISSED,
    Flag,
    Json,
    console,
    print_json,
    print_table,
    progress_bars,
    say_notes,
)
from pacjax.cli._user_code import load_codec, load_function
from pacjax.io import OnnxModel
from pacjax.io.internal import (
    BUNDLE,
    CODE,
    FILES,
    FROM_OBJECTS,
    PLAN,
    RECORD,
    SCREENING,
    AmbiguousError,
    NoLabelColumnError,
    check_labels,
    check_objects,
    code_flags,
    examine,
    examined,
    layout_of,
    located,
    model_hash,
    names_in,
    object_in,
    object_roles,
    objects_in,
    read_dataset,
    read_sheet,
    report_finding,
    roles_of,
    sha256_of,
    sheet_labels,
    shown_on_the_sheet,
)


def _sheet(c: Any, path: Path) -> Finding:
    rows, labels, classes = sheet_labels(c)
    try:
        check_labels(read_sheet(path, rows, shown_on_the_sheet(c, rows), []), labels, classes)
    except ValueError as error:
        return Finding("sheet", "failed", f"{error}.")
    return Finding("sheet", "passed", "Its rows and its labels are those that were counted.")


def _property(certificate: Any, path: Path | None, model: Path) -> Finding:
    if path is None:
        absent = "Its file is absent; the certificate's copy was used."
        return Finding("property", "unchecked", absent)
    try:
        unsafe = pacjax.load_vnnlib(path)
        ModelUnderTest.against(pacjax.load_onnx(model), unsafe, certificate.input_shape)
    except ValueError as error:
        return _unreadable(certificate, "property", path, error)
    same = unsafe.to_dict()["cases"] == certificate.unsafe["cases"]
    return finding("property", same, "Its file says the same.", f"{path} says something else.")


def _guesses(certificate: Any, network: OnnxModel, paths: dict[str, Path]) -> list[Finding]:
    """Version 1 of reading columns guessed where a file could be read two ways. Say if it did."""
    choices, labelled = (
        certificate.source.get("choices"),
        kind_of(certificate).samples(certificate),
    )
    if version_of("columns", certificate) > 1 or not choices:
        return []
    listed = {name: names_in(choices.get(name)) for name in ("classes", "features")}
    layout = layout_of(network, label=choices.get("label"), **listed)
    try:
        for role in ("design", "test", "pool"):
            if role in paths:
                layout = read_dataset(paths[role], layout, labelled=labelled[role]).layout
    except (AmbiguousError, NoLabelColumnError) as error:
        guess = "The claim is about the data as it was read then, and that was a guess"
        return [Finding("columns", "unchecked", f"{guess}. To certify it today: {error}.")]
    except ValueError:
        pass  # a file has moved on, which the finding on that file reports
    return []


def _unreadable(c: Any, role: str, path: Path, error: ValueError) -> Finding:
    """A file's fault, under the name of the check that needs it."""
    if isinstance(error.__cause__, OSError):
        raise error  # a file that cannot be read says nothing against the certificate
    name = {"predictions": "test", "old": "pool", "new": "pool"}.get(role, role)
    name = f"{role}_model" if f"{role}_model" in c.hashes else name
    if sha256_of(path) != c.source.get("files", {}).get(role, {}).get("sha256"):
        return Finding(name, "failed", f"It is not the one certified: {error}.")
    doubt = "It is the file that was certified, but this version refuses it"
    return Finding(name, "unchecked", f"{doubt}: {error}. Make the certificate again.")


def _recounted(c: Any, paths: Mapping[str, Path], code: Mapping[str, Any]) -> list[Finding]:
    """The findings of `pacjax.check`, but for those that the files themselves settle."""
    arrays = {
        role: object_in(c, role, path)
        for role, path in paths.items()
        if c.source.get(BUNDLE) == FROM_OBJECTS
        and path.suffix == ".npz"
        and sha256_of(path) == c.source["files"].get(role, {}).get("sha256")
    }
    files = {role: path for role, path in paths.items() if role not in arrays}
    given, faults = objects_in(c, files, arrays)
    settled = [_unreadable(c, role, paths[role], error) for role, error in faults.items()]
    if isinstance(c, PoolRecord | PredictionCertificate):
        for role in (role for role in given if isinstance(given[role], OnnxModel)):
            name, same = role if role == "model" else f"{role}_model", model_hash(c, role)
            passed, failed = "Its hash is the one stated.", "It is not the one certified."
            settled.append(finding(name, given[role].sha256 == same, passed, failed))
        given = {} if any(one.status == "failed" for one in settled) else given
    elif "model" in faults:
        return settled
    with progress_bars() as progress:
        findings = check_objects(c, given | dict(code), progress)
    by_name = {found.name: found for found in settled}
    findings = [f if f.status == "failed" else by_name.get(f.name, f) for f in findings]
    return findings + (_guesses(c, given["model"], files) if "model" in given else [])


def _code(certificate: Any, named: dict[str, str]) -> dict[str, Any]:
    """Code is run only if the user names it, never because a certificate does."""
    for role in named:
        if getattr(certificate, role, None) is None:
            raise ValueError(f"this certificate used no {role} of your own; leave out --{role}")
    return {role: (load_codec if role == "codec" else load_function)(named[role]) for role in named}


def _against_the_files(
    certificate: Any, folder: Path, given: dict[str, Path], named: dict[str, str]
) -> list[Finding]:
    source = certificate.source
    files, from_objects = source.get("files", {}), source.get(BUNDLE) == FROM_OBJECTS
    roles = roles_of(certificate)
    roles = [*dict.fromkeys([*roles, *(object_roles(certificate) if from_objects else ())])]
    from_predictions = isinstance(certificate, PoolRecord | PredictionCertificate)
    if unused := sorted(given.keys() - {*roles}):
        if from_predictions:
            flags = ", ".join(f"--{role}" for role in roles)
            raise ValueError(f"a check of this certificate takes {flags}; leave out --{unused[0]}")
        raise ValueError(f"this certificate used no {unused[0]} file; leave out --{unused[0]}")
    findings: list[Finding] = []
    places: Mapping[str, Path | None]
    if BUNDLE in source:
        of_the_bundle, places = examined(certificate, folder)
        findings.append(of_the_bundle)
        if of_the_bundle.status == "failed":
            return findings
        if places.keys() & {*CODE} - named.keys():
            flags = code_flags(certificate, str(folder))
            say_notes([f"The bundle's code was not run. If you have read and trust it: {flags}"])
    else:
        places = {
            role: located(certificate, role) for role in (*roles, "sheet") if role not in given
        }
        found = (place.resolve() for place in places.values() if place is not None)
        if outside := [str(place) for place in found if not place.is_relative_to(folder.resolve())]:
            say_notes(
                [f"It is no bundle, and names files outside its folder: {shlex.join(outside)}"]
            )
    paths = {role: path for role in roles if (path := given.get(role) or places.get(role))}
    if not from_predictions and "model" not in paths:
        if "model" not in files:
            raise ValueError(
                f"{folder} was made in Python with no bundle, so check it there with pacjax.check, "
                "as its report shows; or if the model is an ONNX file, give it with --model"
            )
        name = files["model"].get("name", "the model")
        raise ValueError(f"cannot find {name}, which {folder} is about; give it with --model")
    stated = paths.pop("property", None)
    findings += _recounted(certificate, paths, _code(certificate, named))
    if stated or "property" in files:
        findings.append(_property(certificate, stated, paths["model"]))
    if sheet := places.get("sheet"):
        findings.append(_sheet(certificate, sheet))
    read = {path.resolve() for path in (*places.values(), *given.values()) if path}
    own = {*FILES, *[BUNDLE] * (BUNDLE in source)}
    if others := [
        p.name for p in folder.iterdir() if p.name not in own and p.resolve() not in read
    ]:
        say_notes([f"No part of the certificate, and not checked: {shlex.join(sorted(others))}"])
    return findings


def _target(certificate: Any) -> str | None:
    """Whether any target was met, worked out afresh."""
    kind, stated = kind_of(certificate), certificate.source.get("target")
    return kind.target(certificate, stated) if kind.own_target or type(stated) is float else None


def check(
    folder: Path,
    /,
    *,
    model: Path | None = None,
    test: Annotated[Path | None, Parameter(name=["--test", "--data"])] = None,
    design: Path | None = None,
    pool: Path | None = None,
    codec: str | None = None,
    as_json: Json = False,
    property: Path | None = None,
    strict: Flag = False,
    predictions: Path | None = None,
    old: Path | None = None,
    new: Path | None = None,
    noise: str | None = None,
) -> int:
    """Verify a saved certificate's regions again, recount its data and recompute its bound.

    A bundle's files are taken from its folder alone. Others are also looked for where the
    certificate says that they were. The status is 1 if anything was changed. Data that is absent
    is reported, and is a failure only with --strict. No code is run but what you name.

    Example: `pacjax check certificate --model model.onnx`

    Args:
        folder: The folder that `--out` wrote.
        model: The ONNX file, if it has moved.
        test: The test file, if it has moved.
        design: The design file, if it has moved.
        pool: The pool's file, if it has moved.
        codec: For a noise certificate of your own codec, its FILE.py:FUNCTION.
        property: The VNN-LIB file, if it has moved.
        strict: Exit with status 1 if anything that could be checked was not, such as absent data.
        predictions: The file of predictions and labels, if it has moved.
        old: For a comparison, the old model's predictions or ONNX file, if it has moved.
        new: The new model's.
        noise: For a certificate of your own noise, its FILE.py:FUNCTION.
    """
    named = {"model": model, "test": test, "design": design, "pool": pool, "property": property}
    named |= {"predictions": predictions, "old": old, "new": new}
    given = {role: path for role, path in named.items() if path is not None}
    for role, path in given.items():
        if not path.is_file():
            raise ValueError(f"{path} is not a file; check the path after --{role}")
    folder = folder.parent if folder.name == RECORD and folder.is_file() else folder
    if (folder / SCREENING).exists() and not (folder / RECORD).exists():
        raise ValueError(f"{folder} waits for labels; finish it with pacjax certify --labels")
    if (folder / PLAN).exists() and not (folder / RECORD).exists():
        raise ValueError(f"{folder} waits for labels; give --labels to the command that made it")
    certificate, findings = examine(folder)
    # What a changed record says of its files cannot be trusted.
    if certificate is not None and findings[0].status == "passed":
        code = {role: text for role, text in (("codec", codec), ("noise", noise)) if text}
        advice = upgrade_advice(certificate.versions)
        try:
            findings += _against_the_files(certificate, folder, given, code)
            # A page can be written only from a record whose numbers fit together.
            if Findings(findings).passed and findings[1][:2] == ("report", "passed"):
                findings[1] = report_finding(certificate, folder)
        except (ValueError, TypeError, KeyError) as error:
            if advice:
                raise ValueError(f"{error}. {advice}") from None
            raise
        findings = [found for found in findings if found.name != "version"]
        if advice and not Findings(findings).complete:
            findings.append(Finding("version", "unchecked", advice))
    passed = Findings(findings).complete if strict else Findings(findings).passed
    # A failure can keep the other checks from being made.
    due = ["bound", "model"] if certificate is None else kind_of(certificate).checks(certificate)
    failed, unchecked = (
        [f.name for f in with_the_rest(findings, ["report", *due]) if f.status == status]
        for status in ("failed", "unchecked")
    )
    # The sentences are written afresh from the numbers that were checked.
    again = kind_of(certificate).concluded(certificate) if passed else None
    claim = again and str(again)
    words = {name: [*getattr(again, name, ())] for name in ("assumptions", "warnings")}
    target = again and _target(again)
    if as_json:
        details = [found._asdict() for found in findings]
        print_json(
            {
                "passed": passed,
                "claim": claim,
                **words,
                "unchecked": unchecked,
                "findings": details,
                "target": target,
            }
        )
    else:
        print_table(f"\nChecks on {folder}", ("check", "status", ""), findings)
        verdict = f"Passed. {claim}" if passed else "The check FAILED, since it is strict."
        if failed:
            verdict = f"The certificate FAILED: {', '.join(failed)}."
        console().print(verdict + (f" Not checked: {', '.join(unchecked)}." if unchecked else ""))
        if target:
            console().print(f"Target: {target}")
        for name, sentences in words.items():
            for sentence in sentences:
                console().print(f"{name[:-1].title()}: {sentence}")
    return DONE if passed else MISSED
