"""A second look at a bound on the error rate, by someone who need not trust its maker."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from jax.typing import ArrayLike

from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Finding, ModelUnderTest, finding
from pacjax.certificates._error_rate.certify import protocol_of
from pacjax.certificates._error_rate.record import Certificate
from pacjax.certificates._error_rate.screened import AssumptionRejectedError, ScreenedProtocol
from pacjax.certificates._error_rate.screening import drawn_rows
from pacjax.verify import Method, Model

_ON_TRUST = {
    "test": "the counts of test points and errors",
    "pool": "the counts from the pool",
    "design": "the regions' origin, and any limit on their reach,",
}


def _arithmetic(certificate: Certificate) -> Finding:
    if not protocol_of(certificate).is_consistent():
        return Finding("bound", "failed", "The protocol or the split of delta is inconsistent.")
    try:
        again = protocol_of(certificate).concluded()
    except (ValueError, AssumptionRejectedError) as error:
        return Finding("bound", "failed", f"The counts give no certificate: {error}.")

    def numbers(c: Certificate) -> list[float]:
        return [c.risk_upper, c.mass_lower, *(other.risk_upper for other in c.comparisons)]

    pairs = zip(numbers(certificate), numbers(again), strict=False)
    return finding(
        "bound",
        len(certificate.comparisons) == len(again.comparisons)
        and all(math.isclose(*pair, rel_tol=base.TOLERANCE) for pair in pairs),
        "The counts give the stated bounds.",
        f"The counts do not give the stated numbers: they give a bound of {again.risk_upper:.10g} "
        f"and a mass of {again.mass_lower:.10g}.",
    )


def _regions(certificate: Certificate, model: ModelUnderTest, progress: Progress) -> Finding:
    left = model.checked_regions(certificate.regions)
    # On another device a box can just miss by the method that found it. Any proof will do.
    for method in dict.fromkeys([cast(Method, certificate.verifier), "alpha-crown"]):
        left = left.select(~model.verifies(left, method, "Verifying the regions", progress))
    count = len(certificate.regions.labels)
    return finding(
        "regions",
        not len(left.labels),
        f"All {count:,} regions verify in float64, with rounding allowed for.",
        f"{len(left.labels):,} of the {count:,} regions do not verify for this model.",
    )


def _same_counts(name: str, c: Certificate, again: Certificate) -> Finding:
    which = "is the one certified, and " * (name in c.hashes)
    passed = f"The {name} data {which}gives the stated counts."
    return finding(name, again == c, passed, f"The {name} data gives other counts.")


def _pool(c: Certificate, model: ModelUnderTest, x: np.ndarray, progress: Progress) -> Finding:
    inside, pool = c.regions.contains(x), ScreenedProtocol(c).pool
    again = ScreenedProtocol(c).with_pool(model, x, inside, progress)
    if pool.rows:
        rows = drawn_rows(inside, c.n_inside, c.n - c.n_inside, c.seed or 0)
        if tuple(rows) != pool.rows or len(rows) != len(pool.labels):
            return Finding("pool", "failed", "The labelled rows are not those that the seed draws.")
        picks = model.picks(x[rows], c.regions, progress)
        again = ScreenedProtocol(again).with_labels(inside[rows], picks, np.array(pool.labels))
    return _same_counts("pool", c, again)


def _with_the_model(
    c: Certificate, function: Model, given: dict[str, Any], progress: Progress
) -> Iterator[Finding]:
    model, protocol = ModelUnderTest.as_certified(function, c), protocol_of(c)
    counted = (given[name] is not None for name in protocol.samples() if name != "design")
    yield base.model_finding(c, model, all_recounted=all(counted))
    if len(c.regions.labels):
        yield _regions(c, model, progress)
    certified = {}
    for name, labelled in protocol.samples().items():
        if given[name] is None:
            doubt = f"The {name} data is absent, so {_ON_TRUST[name]} are taken on trust."
            yield Finding(name, "unchecked", doubt)
            continue
        sample: Any = (
            model.checked(name, base.unpack(name, given[name]))
            if labelled
            else (model.checked_inputs(name, base.inputs(name, given[name])),)
        )
        if c.hashes.get(name) not in (None, base.digest(*sample)):
            yield Finding(name, "failed", f"The {name} data is not the one certified.")
            continue
        certified[name] = sample[0]
        if name == "test":
            yield _same_counts(name, c, protocol.with_test(model, sample, progress))
        elif name == "pool":
            yield _pool(c, model, sample[0], progress)
        else:
            yield protocol.design_finding(sample)
    if "design" in certified:
        yield from base.overlap_findings(certified.pop("design"), **certified)


def checks_of(c: Certificate) -> list[str]:
    return ["bound", "model", *["regions"] * bool(len(c.regions.labels)), *protocol_of(c).samples()]


def check(
    c: Certificate,
    model: Model,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    design: tuple[ArrayLike, ArrayLike] | None = None,
    pool: ArrayLike | None = None,
    progress: Progress = silent,
) -> list[Finding]:
    given, protocol = {"test": test, "design": design, "pool": pool}, protocol_of(c)
    again = _with_the_model(c, model, given, progress)
    findings = [_arithmetic(c), *base.gathered(again, c.x64, "The model, the regions and the data")]
    findings += base.unused(given, protocol.samples())
    if lacking := [name for name in protocol.samples() if name not in c.hashes]:
        doubt = f"The certificate has no hash of its {' or '.join(lacking)} data to compare."
        findings.append(Finding("hashes", "unchecked", doubt))
    return [*findings, *protocol.taken_on_trust()]
