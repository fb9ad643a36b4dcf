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


def _supports(c: NoiseCertificate, again: Claim) -> bool:
    """Whether these counts, in place of the stated ones, certify as much as was claimed."""
    claims = tuple(again if one.name == again.name else one for one in c.claims)
    stated, found = (
        c.certified(again.name),
        concluded(replace(c, claims=claims)).certified(again.name),
    )
    at = again.levels.index
    return stated is None or (found is not None and at(found) >= at(stated))


def _flips(c: NoiseCertificate, claim: Claim, counter: Counter) -> Claim:
    """Other relaxations prove other boxes. Then it is enough that their counts bear a claim out."""
    again = counter.flips(claim)
    by_proofs = claim.name == "verified" or (claim.name == "bits" and c.codec is None)
    changed = base.version_of("relaxations", c) != base.SCHEMES["relaxations"]
    if not (by_proofs and changed and c.verifier is not None):
        return again
    if not _supports(c, again):
        again = replace(counter, plan=replace(c, verifier="alpha-crown")).flips(claim)
    return claim if _supports(c, again) else again


def _tried_two_corners(c: NoiseCertificate) -> bool:
    """Whether a bit rate rests on version 1 of the count on cells' edges, which could be short."""
    only_run = c.verifier is None and c.codec is None and c.certified("bits") is not None
    return only_run and base.version_of("cell_edges", c) == 1


_TWO_CORNERS = "Features on the edge of a cell were only rounded all down and all up"


def _edges(c: NoiseCertificate, counter: Counter) -> Finding:
    in_full = replace(counter, plan=replace(c, schemes=base.SCHEMES))
    if _supports(c, in_full.flips(c.claims[0])):
        return Finding("edges", "passed", "The bit rate holds however cells' edges are rounded.")
    if _supports(c, counter.flips_as_run(c.claims[0])):
        doubt = "The bit rate holds for pacjax.noise.quantise, but may not for another rounding"
        return Finding("edges", "unchecked", f"{_TWO_CORNERS}. {doubt}.")
    return Finding(
        "edges",
        "failed",
        f"{_TWO_CORNERS}. The real quantiser flips too many points for the stated bit rate.",
    )


def _recounted(c: NoiseCertificate, points: Points, counter: Counter, lacking: dict) -> Finding:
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
    return ["bound", "model", *samples_of(c), *["edges"] * _tried_two_corners(c)]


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
            if _tried_two_corners(c):
                doubt = "which can miss flips. Only the test data can show whether it did"
                yield Finding("edges", "unchecked", f"{_TWO_CORNERS}, {doubt}.")
        elif points.digest() != c.hashes.get("test"):
            yield Finding("test", "failed", "It is not the data certified.")
        elif not any(found.status == "failed" for found in first):
            counter = Counter(c, model, counted_points(c, points), codec, noise, progress)
            yield _recounted(c, points, counter, lacking)
            if design is not None and c.range_from == "design":
                yield from base.overlap_findings(Points.of("design", design).x, test=points.x)
            if _tried_two_corners(c):
                yield _edges(c, counter)

    arithmetic = base.bound_finding(c, concluded)
    found = [
        arithmetic,
        *base.gathered(findings(), c.x64, "The model, the certificate and the data"),
    ]
    for option in lacking.values():
        doubt = f"The {option} {getattr(c, option)} is absent, so its flips are taken on trust."
        found.append(Finding(option, "unchecked", doubt))
    return found + base.unused({"design": design}, samples_of(c))
