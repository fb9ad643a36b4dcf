"""A second look at a noise certificate, by someone who need not trust whoever made it."""

from collections.abc import Iterator
from dataclasses import replace

from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Finding, ModelUnderTest, finding
from pacjax.certificates._noise.certify import Data, range_of
from pacjax.certificates._noise.conclusion import concluded
from pacjax.certificates._noise.counting import Codec, Counter, Noise, Points, counted_points, split
from pacjax.certificates._noise.linear import is_linear
from pacjax.certificates._noise.record import Claim, NoiseCertificate
from pacjax.verify import Model


def _model(c: NoiseCertificate, model: ModelUnderTest, *, all_recounted: bool) -> Finding:
    found = base.model_finding(c, model, all_recounted=all_recounted)
    if found.status != "failed" and model.classes != c.n_classes:
        return Finding("model", "failed", "It has another number of classes.")
    if found.status != "failed" and c.closed_form and not is_linear(model):
        return Finding("model", "failed", "It is not linear, so the closed form does not apply.")
    return found


def _design(c: NoiseCertificate, design: Data | None) -> Finding:
    if design is None:
        doubt = "The design data is absent, so the origin of the range is taken on trust."
        return Finding("design", "unchecked", doubt)
    x = Points.of("design", design).x
    return finding(
        "design",
        base.digest(x) == c.hashes.get("design") and range_of(x) == (c.lower, c.upper),
        "The design data is the one certified, and gives the stated range.",
        "The design data is not the one certified, or gives another range.",
    )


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


def _recount(c: NoiseCertificate, points: Points, counter: Counter, lacking: dict) -> Finding:
    again = replace(
        c,
        **counter.totals(),
        claims=tuple(one if one.name in lacking else _flips(c, one, counter) for one in c.claims),
        estimates=counter.estimates(c.certified("sigma")),
        n_set_aside=0,
    )
    if c.range_from == "set aside":
        aside, _ = split(points, c.seed)
        lower, upper = range_of(aside)
        again = replace(again, lower=lower, upper=upper, n_set_aside=len(aside))
    wrong = base.differences(c, again)
    passed = "The test data is the one certified, and with the stated seed gives the stated counts."
    failed = f"The test data does not give the stated {wrong}."
    for option in ("codec", "noise"):
        if getattr(counter, option) is not None:
            failed += f" The {option} may not be the one certified, {getattr(c, option)}."
    return finding("test", not wrong, passed, failed)


def checks_of(c: NoiseCertificate) -> list[str]:
    return ["bound", "model", *samples_of(c)]


def samples_of(c: NoiseCertificate) -> dict[str, bool]:
    return {"test": c.errors is not None} | ({"design": False} if c.range_from == "design" else {})


def check(
    c: NoiseCertificate,
    function: Model,
    *,
    test: Data | None = None,
    design: Data | None = None,
    codec: Codec | None = None,
    noise: Noise | None = None,
    progress: Progress = silent,
) -> list[Finding]:
    """Recompute the claims, and recount the flips with the recorded seed."""
    lacking = {}
    for name, option, given in (("bits", "codec", codec), ("sigma", "noise", noise)):
        if given is not None and getattr(c, option) is None:
            raise ValueError(f"this certificate used no {option} of your own; leave it out")
        if given is None and getattr(c, option) is not None:
            lacking[name] = option

    def findings() -> Iterator[Finding]:
        model = ModelUnderTest.as_certified(function, c)
        first = [arithmetic, _model(c, model, all_recounted=test is not None and not lacking)]
        yield first[-1]
        if c.verifier is None and any(claim.name == "verified" for claim in c.claims):
            raise ValueError("a verified claim names no verifier")
        if c.range_from == "design":
            first.append(_design(c, design))
            yield first[-1]
        points = None if test is None else Points.of("test", test).checked("test", model)
        if points is None:
            doubt = "The test data is absent, so the counts of points and flips are taken on trust."
            yield Finding("test", "unchecked", doubt)
        elif points.digest() != c.hashes.get("test"):
            yield Finding("test", "failed", "It is not the data certified.")
        elif not any(found.status == "failed" for found in first):
            counter = Counter(c, model, counted_points(c, points), codec, noise, progress)
            yield _recount(c, points, counter, lacking)
            if design is not None and c.range_from == "design":
                yield from base.overlap_findings(Points.of("design", design).x, test=points.x)

    arithmetic = base.bound_finding(c, concluded)
    found = [
        arithmetic,
        *base.gathered(findings(), c.x64, "The model, the certificate and the data"),
    ]
    for option in lacking.values():
        doubt = f"The {option} {getattr(c, option)} is absent, so its flips are taken on trust."
        found.append(Finding(option, "unchecked", doubt))
    return found + base.unused({"design": design}, samples_of(c))
