"""What a check of a noise certificate counts again, with the recorded seed."""

from dataclasses import replace

from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Input, Sample
from pacjax.certificates._noise.certify import range_of
from pacjax.certificates._noise.conclusion import check_protocol
from pacjax.certificates._noise.counting import Counter, Points, counted_points, split
from pacjax.certificates._noise.linear import is_linear
from pacjax.certificates._noise.record import Claim, NoiseCertificate

# The user's own function that each claim can rest on.
_CODE = {"bits": "codec", "sigma": "noise"}
RESIDUALS = Input("residuals", "rows", independent=False, check="test")


def inputs(c: NoiseCertificate) -> list[Input]:
    return [
        base.CLASSIFIER,
        *(Input(role, "code") for role in _CODE.values() if getattr(c, role) is not None),
        *[Input("design", "rows", counted=False)] * (c.range_from == "design"),
        Input("test", "rows", labelled=c.errors is not None),
        *[RESIDUALS] * bool(c.n_residuals),
    ]


def _flips(c: NoiseCertificate, claim: Claim, counter: Counter) -> Claim:
    """The claim with its flips counted again.

    Where a flip is a point that was not proved to keep its class, any proof will do. So the stated
    counts stand if the stated method, or else alpha-CROWN, leaves no more unproved at any level.
    """
    by_proofs = claim.name == "verified" or (claim.name == "bits" and c.codec is None)
    if c.verifier is None or not by_proofs:
        return counter.flips(claim)
    for method in dict.fromkeys([c.verifier, "alpha-crown"]):
        again = replace(counter, plan=replace(c, verifier=method)).flips(claim)
        if all(found <= stated for found, stated in zip(again.flips, claim.flips, strict=True)):
            return claim
    return again


def count(c: NoiseCertificate, given: base.Given, progress: Progress) -> NoiseCertificate:
    if "design" in given:
        lower, upper = range_of(given["design"])
        return replace(c, lower=lower, upper=upper)
    check_protocol(c)
    model, test = given["model"], given["test"]
    points = Points(*test) if isinstance(test, Sample) else Points(test, None)
    noise, codec = given.get("noise"), given.get("codec")
    if (log := given.get("residuals")) is not None and len(log) != c.n_residuals:
        raise ValueError("the log has another number of residuals")
    counter = Counter(c, model, counted_points(c, points), codec, noise, progress, log)
    lacking = [name for name, role in _CODE.items() if getattr(c, role) and role not in given]
    again = replace(
        c,
        **counter.totals(),
        claims=tuple(one if one.name in lacking else _flips(c, one, counter) for one in c.claims),
        estimates=counter.estimates(c.certified("sigma")),
        n_set_aside=0,
    )
    if c.range_from != "set aside":
        return again
    aside, _ = split(points, c.seed)
    lower, upper = range_of(aside)
    return replace(again, lower=lower, upper=upper, n_set_aside=len(aside))


def check_model(c: NoiseCertificate, given: base.Given, _: Progress) -> list[base.Finding]:
    """What the record says of the model alone. It raises if that is not so."""
    if given["model"].classes != c.n_classes or (c.closed_form and not is_linear(given["model"])):
        raise ValueError("the model has other classes, or is not the linear vote that is stated")
    if c.verifier is None and any(claim.name == "verified" for claim in c.claims):
        raise ValueError("a verified claim names no verifier")
    return []
