"""`pacjax noise`: how much noise, and how few bits, the user's model can take."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax.certificates import NoiseCertificate
from pacjax.certificates._noise_conclusion import concluded
from pacjax.certificates._record import plain_data
from pacjax.cli._choices import Choices, Flag, names
from pacjax.cli._noise_files import load_codec, read_with_any_labels
from pacjax.cli._output import Json, console, print_table, progress_bars, status
from pacjax.cli._results import deliver
from pacjax.cli._sources import Classifier, described
from pacjax.io import _certificates, _noise_report
from pacjax.io._folders import require_free
from pacjax.verify import UnsupportedPrimitiveError
from pacjax.verify._propagation import Method

_USUAL_TARGET = 0.05


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class NoiseChoices:
    """What must be fixed before the data is seen.

    Args:
        target: The flip rate to certify; 0.05 if left out. If it is given and no bit rate meets
            it, the exit status is 1.
        delta: The total probability that the certificate is wrong. The claims share it.
        claims: Some of bits,verified,sigma: for one codec, for every codec within half a cell of
            the quantiser, and for Gaussian noise. Fewer claims need fewer points.
        domain: The least and the greatest value of any input, as the quantiser's range.
        sigmas: The noise levels to test, such as 0.01,0.03,0.1.
        bits: The rates to test, such as 8,6,4; 16 down to 1 if left out.
        codec: Your own, as FILE.py:FUNCTION. It takes one input and a rate, and returns the input
            as it would be decoded.
        of_class: Count only inputs of this class, and bound how often it is missed.
        seed: Sets rows aside, and draws the noise.
        method: How to verify the quantiser's cells.
        label: The label's column, by name or by number from 1.
        classes: The classes' names in the order of the model's outputs, such as cat,dog.
        features: The input columns in the model's order, such as width,height.
        threshold: For a model with one output, the value above which it means class 1.
    """

    target: float | None = None
    delta: float = 0.05
    claims: str | None = None
    domain: Annotated[
        tuple[float, float] | None, Parameter(allow_leading_hyphen=True, negative="")
    ] = None
    sigmas: str | None = None
    bits: str | None = None
    codec: str | None = None
    of_class: str | None = None
    seed: int = 0
    method: Method = "crown"
    label: str | None = None
    classes: str | None = None
    features: str | None = None
    threshold: float | None = None


def _numbers(option: str, text: str | None) -> np.ndarray | None:
    try:
        return None if text is None else np.array(names(text), float)
    except ValueError:
        raise ValueError(f"--{option} must be numbers with commas between, but is {text}") from None


def _certified(
    model: Path, data: Path, design: Path | None, c: NoiseChoices, out: Path | None
) -> NoiseCertificate:
    classifier = Classifier.load(model, c.threshold)
    layout = classifier.layout(label=c.label, classes=names(c.classes), features=names(c.features))
    files, notes, other = {"model": described(model, classifier.sha256, out)}, [], None
    # The design file comes first, so that it sets the order of the columns, as in `certify`.
    if design is not None:
        other = read_with_any_labels(design, layout, required=False)
        layout, files["design"] = other.layout, described(design, other.sha256, out)
        notes += [note.replace(str(design), design.name) for note in other.notes]
    required = any(option is not None for option in (c.label, c.classes, c.of_class))
    test = read_with_any_labels(data, layout, required=required)
    layout, files["test"] = test.layout, described(data, test.sha256, out)
    notes += [note.replace(str(data), data.name) for note in test.notes]
    if test.y is None:
        notes.append(f"{data.name}: only flips are bounded; if it has labels, give --label.")
    with progress_bars() as progress:
        found = pacjax.certify_noise(
            classifier,
            test.x if test.y is None else (test.x, test.y),
            target=_USUAL_TARGET if c.target is None else c.target,
            delta=c.delta,
            claims=names(c.claims),
            domain=c.domain,
            design=None if other is None else other.x,
            sigmas=_numbers("sigmas", c.sigmas),
            bits=_numbers("bits", c.bits),
            codec=None if c.codec is None else load_codec(c.codec),
            of_class=Choices(of_class=c.of_class).arguments(layout)["of_class"],
            method=c.method,
            seed=c.seed,
            progress=progress,
        )
    source = {"files": files, "layout": layout.to_dict(), "choices": plain_data(c), "notes": notes}
    return concluded(replace(found, source=source))  # its words name the threshold


def _print(certificate: NoiseCertificate) -> None:
    say = console().print
    print_table("\nProtocol: noise", ("count", "value"), _noise_report.evidence(certificate))
    if rows := _noise_report.estimates(certificate):
        print_table(_noise_report.ESTIMATES_TITLE, ("code", "bits a feature"), rows)
    for sentence in certificate.sentences():
        say(sentence)
    say(f"\nThe chance of any false claim is at most {certificate.delta:.15g}. This assumes:")
    for assumption in certificate.assumptions:
        say(f"- {assumption}")


def noise(
    model: Path,
    /,
    *,
    data: Path,
    design: Path | None = None,
    out: Path | None = None,
    overwrite: Flag = False,
    choices: NoiseChoices | None = None,
    as_json: Json = False,
) -> int:
    """Certify the most noise and the fewest bits at which a classifier's decision rarely changes.

    The quantiser's range comes from --domain, or from --design, or else from a random fifth of the
    data, which is then not counted. With labels, the error on compressed input is bounded too.

    Example: `pacjax noise model.onnx --data held_out.csv --target 0.02 --out certificate`

    Args:
        model: The ONNX file.
        data: Rows drawn at random and never used for anything else, with or without labels.
        design: Other rows, to take the quantiser's range from. The training data will do.
        out: A new folder for the certificate and its report, which has the plots.
        overwrite: Replace a certificate that is already in that folder.
    """
    choices, say = choices or NoiseChoices(), console(stderr=True).print
    if out is not None:
        require_free(out, _certificates.FILES if overwrite else ())
    try:
        found = _certified(model, data, design, choices, out)
    except UnsupportedPrimitiveError as error:
        raise ValueError(f"{model} cannot be verified ({error}); leave out that claim") from None
    for note in found.source["notes"]:
        say(f"Note: {note}", soft_wrap=True)
    deliver(found, _print, as_json=as_json, out=out, overwrite=overwrite)
    return status(found.risk_upper, choices.target)
