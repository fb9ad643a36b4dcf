"""`pacjax check`: a saved certificate, verified again."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter

import pacjax
from pacjax import Certificate
from pacjax.certificates import (
    Finding,
    NoiseCertificate,
    Quantification,
    _conclusion,
    _noise_conclusion,
    _quantification,
)
from pacjax.certificates._checking import samples_of
from pacjax.certificates._findings import finding
from pacjax.certificates._noise_checking import noise_samples_of
from pacjax.cli._noise_files import load_codec, read_again
from pacjax.cli._output import DONE, MISSED, Json, console, print_json, print_table, progress_bars
from pacjax.cli._sources import Classifier, located
from pacjax.io._certificates import examine
from pacjax.io._datasets import Layout, read_dataset


class _Checker(NamedTuple):
    """For one class of certificate: the samples that it rests on, their reader, and its words."""

    samples_of: Callable[[Any], list[str]]
    read: Callable[[Any, str, Path, Layout], Any]
    concluded: Callable[[Any], Any]


def _read(certificate: Certificate, role: str, path: Path, layout: Layout) -> Any:
    data = read_dataset(path, layout, labelled=role != "pool")
    x = data.x.reshape(len(data.x), *certificate.regions.lower.shape[1:])
    return x if role == "pool" else (x, data.y)


_CHECKERS = {
    Certificate: _Checker(samples_of, _read, _conclusion.concluded),
    NoiseCertificate: _Checker(noise_samples_of, read_again, _noise_conclusion.concluded),
    Quantification: _Checker(lambda _: [], _read, _quantification.concluded),
}


def _property(certificate: Quantification, path: Path | None) -> Finding:
    if path is None:
        return Finding(
            "property", "unchecked", "Its file is absent; the certificate's copy was used."
        )
    try:
        same = pacjax.load_vnnlib(path).to_dict()["cases"] == certificate.unsafe["cases"]
    except ValueError:
        same = False
    return finding("property", same, "Its file says the same.", f"{path} says something else.")


def _against_the_files(
    certificate: Any, folder: Path, given: dict[str, Path], codec: str | None
) -> list[Finding]:
    checker = _CHECKERS[type(certificate)]
    source, roles = certificate.source, ["model", *checker.samples_of(certificate)]
    if codec is not None and getattr(certificate, "codec", None) is None:
        raise ValueError("this certificate used no codec of your own; leave out --codec")
    if unused := sorted(given.keys() - {*roles}):
        raise ValueError(f"this certificate used no {unused[0]} file; leave out --{unused[0]}")
    files = source.get("files", {})
    paths = {role: given.get(role) or located(files.get(role), folder) for role in roles}
    if (model := paths.pop("model")) is None:
        name = files.get("model", {}).get("name", "the model")
        raise ValueError(f"cannot find {name}, which {folder} is about; give it with --model")
    network: Any
    try:
        if isinstance(certificate, Quantification):
            network = pacjax.load_onnx(model)
        else:
            network = classifier = Classifier.load(
                model, source.get("choices", {}).get("threshold")
            )
    except ValueError as error:
        return [Finding("model", "failed", f"It is not the one certified: {error}.")]

    # Code is run only if the user names it, never because a certificate does.
    samples: dict[str, Any] = {} if codec is None else {"codec": load_codec(codec)}
    unreadable = {}
    for role, path in paths.items():
        try:
            if path is not None:
                layout = (
                    Layout.from_dict(source["layout"])
                    if "layout" in source
                    else classifier.layout()
                )
                samples[role] = checker.read(certificate, role, path, layout)
        except ValueError as error:
            unreadable[role] = Finding(role, "failed", f"It is not the one certified: {error}.")
    with progress_bars() as progress:
        findings = pacjax.check(certificate, network, progress=progress, **samples)
    if isinstance(certificate, Quantification) and "property" in files:
        findings.append(_property(certificate, located(files["property"], folder)))
    return [unreadable.get(found.name, found) for found in findings]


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
) -> int:
    """Verify a saved certificate's regions again, recount its data and recompute its bound.

    Files are looked for where the certificate says that they were, and in its folder. The status
    is 1 if anything was changed. Data that is absent is reported, and is no failure.

    Example: `pacjax check certificate --model model.onnx`

    Args:
        folder: The folder that `--out` wrote.
        model: The ONNX file, if it has moved.
        test: The test file, if it has moved.
        design: The design file, if it has moved.
        pool: The pool's file, if it has moved.
        codec: For a noise certificate of your own codec, its FILE.py:FUNCTION.
    """
    named = {"model": model, "test": test, "design": design, "pool": pool}
    given = {role: path for role, path in named.items() if path is not None}
    for role, path in given.items():
        if not path.is_file():
            raise ValueError(f"{path} is not a file; check the path after --{role}")
    certificate, findings = examine(folder)
    # What a changed record says of its files cannot be trusted.
    if certificate is not None and findings[0].status == "passed":
        findings += _against_the_files(certificate, folder, given, codec)

    failed, unchecked = (
        [f.name for f in findings if f.status == s] for s in ("failed", "unchecked")
    )
    # The sentences are written afresh from the numbers that were checked.
    again = None if failed else _CHECKERS[type(certificate)].concluded(certificate)
    claim = again and str(again)
    words = {name: [*getattr(again, name, ())] for name in ("assumptions", "warnings")}
    if as_json:
        details = [found._asdict() for found in findings]
        print_json(
            {
                "passed": not failed,
                "claim": claim,
                **words,
                "unchecked": unchecked,
                "findings": details,
            }
        )
    else:
        print_table(f"\nChecks on {folder}", ("check", "status", ""), findings)
        verdict = f"The certificate FAILED: {', '.join(failed)}." if failed else f"Passed. {claim}"
        console().print(verdict + (f" Not checked: {', '.join(unchecked)}." if unchecked else ""))
        for name, sentences in words.items():
            for sentence in sentences:
                console().print(f"{name[:-1].title()}: {sentence}")
    return MISSED if failed else DONE
