"""Bounds on how often noise or compression changes a decision."""

from typing import Annotated, Any

from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import CLASSIFIER, Input, Sample
from pacjax.certificates._noise import check, conclusion, report
from pacjax.certificates._noise.certify import certify_noise
from pacjax.certificates._noise.record import NoiseCertificate
from pacjax.verify import Arithmetic, Method, Model


def _command(
    model: Annotated[Model, CLASSIFIER],
    /,
    *,
    data: Annotated[Any, Input("test", "rows", labelled=None)],
    design: Annotated[Any, Input("design", "rows", labelled=None, counted=False)] = None,
    codec: Annotated[Any, Input("codec", "code")] = None,
    noise: Annotated[Any, Input("noise", "code")] = None,
    widths: str | None = None,
    covariance: Annotated[Any, base.COVARIANCE] = None,
    residuals: Annotated[Any, check.RESIDUALS] = None,
    of_class: int | None = None,
    target: float | None = None,
    delta: float = 0.05,
    claims: str | None = None,
    domain: tuple[float, float] | None = None,
    sigmas: str | None = None,
    bits: str | None = None,
    seed: int | None = None,
    method: Method = "crown",
    arithmetic: Arithmetic = "own",
    progress: Progress,
    note: base.Note,
) -> NoiseCertificate:
    """For a random sample: the most noise and fewest bits at which few decisions change.

    For far rarer failures, at a few chosen inputs, use `pacjax tolerance`.

    The quantiser's range comes from --domain, or from --design, or else from a random fifth of the
    data, which is then not counted. With labels, the error on compressed input is bounded too.

    Example: `pacjax noise model.onnx --data held_out.csv --target 0.02 --out certificate`

    Args:
        model: The ONNX file.
        data: Rows drawn at random and never used for anything else, with or without labels.
        design: Other rows, to take the quantiser's range from. The training data will do.
        codec: Your own, as FILE.py:FUNCTION. It takes one input and a rate, and returns the input
            as it would be decoded.
        noise: Your own, in the same way. It takes one input, a sigma and a NumPy RandomState.
        residuals: Logged errors of the inputs, a row each, to draw the noise from.
        target: The flip rate to certify; 0.05 if left out. If it is given and no bit rate meets
            it, the exit status is 1.
        claims: Some of bits,verified,sigma: for one codec, for every codec within half a cell of
            the quantiser, and for Gaussian noise. They share delta, so fewer need fewer points.
        sigmas: The noise levels to test, such as 0.01,0.03,0.1.
        bits: The rates to test, such as 8,6,4; 16 down to 1 if left out.
        seed: Sets rows aside, and draws the noise. By default it is a fresh one, which is recorded.
        method: How to verify the quantiser's cells; crown by default.
    """
    if not isinstance(data, Sample):
        note("With no labels, only flips are bounded; if the data has some, give --label.")
    return certify_noise(
        model,
        data,
        target=0.05 if target is None else target,
        delta=delta,
        claims=None if claims is None else [name.strip() for name in claims.split(",")],
        domain=domain,
        design=design,
        sigmas=None if sigmas is None else base.numbers_in("--sigmas", sigmas),
        bits=None if bits is None else base.numbers_in("--bits", bits),
        noise=noise,
        codec=codec,
        of_class=of_class,
        method=method,
        seed=seed,
        progress=progress,
        arithmetic=arithmetic,
        widths=None if widths is None else base.numbers_in("--widths", widths),
        covariance=covariance,
        residuals=residuals,
    )


KIND = base.Kind(
    NoiseCertificate,
    methods=("noise",),
    inputs=check.inputs,
    count=check.count,
    conclude=conclusion.conclude,
    report=report.report,
    commands=(_command,),
    proofs=check.check_model,
    outcome=report.outcome,
    least_target=None,
)
