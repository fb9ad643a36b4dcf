"""`pacjax tolerance`: noise that each input can bear, for certain."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import pacjax
from pacjax.certificates import ToleranceCertificate
from pacjax.certificates.internal import tolerance_report as report
from pacjax.cli._noise import counted
from pacjax.cli._output import (
    DONE,
    MISSED,
    Flag,
    Handover,
    Json,
    check_out,
    deliver,
    print_assumptions,
    print_table,
    progress_bars,
    say_notes,
)
from pacjax.cli._sources import Domain, Reading, Transpose, stated
from pacjax.noise.internal import Noise
from pacjax.verify import UnsupportedPrimitiveError


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ToleranceChoices(Reading):
    """The noise, and what to certify of it.

    Args:
        target: The probability of a failure to allow, at each input.
        law: The scale is a standard deviation if it is gaussian, and otherwise a half-width.
        domain: The least and the greatest value of any input. Noisy inputs are clipped to it.
        max_scale: The largest scale to try; by default, the range of the data's values.
    """

    target: float = 1e-9
    law: Noise = "gaussian"
    domain: Domain = None
    max_scale: float | None = None
    of_class: Annotated[str | None, Parameter(parse=False)] = None


def _print(certificate: ToleranceCertificate) -> None:
    for table in (report.each_input(certificate, 20), report.curve(certificate)):
        print_table(f"\n{table.title}. {table.preface}".rstrip(". "), table.headings, table.rows)
    print_assumptions(str(certificate), certificate.assumptions)


def tolerance(
    model: Path,
    /,
    *,
    data: Path,
    out: Path | None = None,
    overwrite: Flag = False,
    choices: ToleranceChoices | None = None,
    as_json: Json = False,
    transpose: Transpose = None,
    unlabelled: Flag = False,
    handover: Handover | None = None,
) -> int:
    """Certify, for each input, a level of noise at which a failure is as rare as one in a billion.

    The bound is certain: nothing is sampled. With labels a failure is a wrong class, and without
    them a change of class. The status is 1 if no input is certified at any noise.

    Example: `pacjax tolerance model.onnx --data images.npz --target 1e-9 --out certificate`

    Args:
        model: The ONNX file.
        data: The inputs, with or without labels.
        out: A new folder for the certificate and its report, which has the curve.
        overwrite: Replace a certificate that is already in that folder.
        unlabelled: The data has no labels, whatever its other columns look like.
    """
    c = choices or ToleranceChoices()
    check_out(out, overwrite, handover := handover or Handover())
    classifier, reader = c.start(model, transpose)
    reader.is_sampled = False
    test = counted(reader, data, c, unlabelled=unlabelled)
    try:
        with progress_bars() as progress:
            found = pacjax.certify_tolerance(
                classifier,
                test.x,
                test.y,
                target=c.target,
                law=c.law,
                domain=c.domain,
                max_scale=c.max_scale,
                progress=progress,
            )
    except UnsupportedPrimitiveError as error:
        raise ValueError(f"{model} cannot be verified ({error}); try pacjax noise") from None
    found = reader.behind(found, choices=stated(c))
    say_notes(found.source["notes"])
    deliver(found, _print, handover, as_json=as_json, out=out, overwrite=overwrite)
    return DONE if any(found.scales) else MISSED
