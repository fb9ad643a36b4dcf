"""`pacjax noise`: how much noise, and how few bits, the user's model can take."""

from dataclasses import dataclass, replace
from pathlib import Path

from cyclopts import Parameter

import pacjax
from pacjax._outward import confidence_level
from pacjax.certificates import NoiseCertificate
from pacjax.certificates.internal import noise_report as report
from pacjax.certificates.internal import plain_data
from pacjax.cli._output import (
    Flag,
    Handover,
    Json,
    check_out,
    console,
    deliver,
    print_assumptions,
    print_table,
    progress_bars,
    say_notes,
    status,
)
from pacjax.cli._sources import (
    Classifier,
    Domain,
    Reader,
    Reading,
    Transpose,
    numbers,
)
from pacjax.cli._user_code import file_of, load_codec
from pacjax.io.internal import AmbiguousLabelError, Dataset, names_in, sha256_of
from pacjax.verify import Method, UnsupportedPrimitiveError

_USUAL_TARGET = 0.05


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class NoiseChoices(Reading):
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
        seed: Sets rows aside, and draws the noise. By default it is a fresh one, which is recorded.
        method: How to verify the quantiser's cells.
    """

    target: float | None = None
    delta: float = 0.05
    claims: str | None = None
    domain: Domain = None
    sigmas: str | None = None
    bits: str | None = None
    codec: str | None = None
    seed: int | None = None
    method: Method = "crown"


def counted(reader: Reader, path: Path, c: Reading, *, unlabelled: bool) -> Dataset:
    """The rows to count, with their labels if they have any."""
    if unlabelled:
        if c.of_class is not None:
            raise ValueError("--of-class needs labels, so leave out --unlabelled")
        return reader.read("test", path, labelled=False)
    required = any(option is not None for option in (c.label, c.classes, c.of_class))
    try:
        test = reader.read("test", path, labelled=required or None)
    except AmbiguousLabelError as error:
        raise ValueError(
            f"{error}; if it has no labels, give --unlabelled, and a table's inputs as --features"
        ) from None
    if test.y is None:
        reader.notes.append(f"{path.name}: only flips are bounded; if it has labels, give --label.")
    return test


def _certified(
    classifier: Classifier, reader: Reader, test: Dataset, other: Dataset | None, c: NoiseChoices
) -> NoiseCertificate:
    with progress_bars() as progress:
        found = pacjax.certify_noise(
            classifier,
            test.x if test.y is None else (test.x, test.y),
            target=_USUAL_TARGET if c.target is None else c.target,
            delta=c.delta,
            claims=names_in(c.claims),
            domain=c.domain,
            design=None if other is None else other.x,
            sigmas=numbers("sigmas", c.sigmas),
            bits=numbers("bits", c.bits),
            codec=None if c.codec is None else load_codec(c.codec),
            of_class=c.class_index(reader.layout),
            method=c.method,
            seed=c.seed,
            progress=progress,
        )
    if (file := file_of(c.codec)) is not None:
        reader.record("codec", file, sha256_of(file))
        c = replace(c, codec=f"{file.name}:{found.codec}")
    return reader.behind(found, choices=plain_data(replace(c, seed=found.seed)))


def _print(certificate: NoiseCertificate) -> None:
    say = console().print
    print_table("\nProtocol: noise", ("count", "value"), report.evidence(certificate))
    if rows := report.estimates(certificate):
        print_table(report.ESTIMATES_TITLE, ("code", "bits a feature"), rows)
    for sentence in certificate.sentences():
        say(sentence)
    if report.rests_on_chance(certificate):
        chance = f"\nAll of this holds at once, with {confidence_level(certificate.delta)}."
        print_assumptions(chance, certificate.assumptions)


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
    transpose: Transpose = None,
    unlabelled: Flag = False,
    handover: Handover | None = None,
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
        unlabelled: The data has no labels, whatever its other columns look like.
    """
    choices = choices or NoiseChoices()
    check_out(out, overwrite, handover := handover or Handover())
    if handover.bundle and choices.codec and file_of(choices.codec) is None:
        raise ValueError("--bundle copies a codec's file, so give it as --codec FILE.py:FUNCTION")
    classifier, reader = choices.start(model, transpose)
    # The design file comes first, so that it sets the order of the columns, as in `certify`.
    other = None if design is None else reader.read("design", design, labelled=None)
    test = counted(reader, data, choices, unlabelled=unlabelled)
    try:
        found = _certified(classifier, reader, test, other, choices)
    except UnsupportedPrimitiveError as error:
        raise ValueError(f"{model} cannot be verified ({error}); leave out that claim") from None
    say_notes(found.source["notes"])
    deliver(found, _print, handover, as_json=as_json, out=out, overwrite=overwrite)
    return status(found.risk_upper, choices.target)
