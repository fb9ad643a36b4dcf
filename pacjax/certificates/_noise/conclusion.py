"""From a noise certificate's counts to its claims. This needs neither the model nor the data."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy.special import rel_entr

from pacjax import bounds, noise, planning
from pacjax._domains import CONFIDENCE
from pacjax._outward import directed_float
from pacjax._precision import double_precision
from pacjax.certificates._base import Comparison, spread_in_words, what_runs
from pacjax.certificates._noise.record import (
    CLAIMS,
    Claim,
    NoiseCertificate,
    is_isotropic,
    what_changes,
)
from pacjax.noise.internal import ceiling


def delta_share(c: NoiseCertificate) -> float:
    return directed_float(Fraction(c.delta) / (len(c.claims) + (c.errors is not None)), up=False)


def check_protocol(c: NoiseCertificate) -> None:
    CONFIDENCE.check("delta", c.delta)
    if not 0 < c.target < 1:
        raise ValueError(f"target must be in (0, 1), but it is {c.target}")
    names = [claim.name for claim in c.claims]
    if not names or names != [name for name in CLAIMS if name in names]:
        raise ValueError(f"claims must be one or more of {', '.join(CLAIMS)}")
    for claim in c.claims:
        steps = np.diff(claim.levels) * (1 if claim.name == "sigma" else -1)
        if not claim.levels or not (steps > 0).all():
            raise ValueError(f"the levels of {claim.name} must run from the mildest")
    if "" in (c.codec, c.noise):
        raise ValueError("a codec or a noise of your own needs a name")
    if c.closed_form and not is_isotropic(c):
        raise ValueError("the closed form is for isotropic Gaussian noise")
    if (forms := sum(map(bool, (c.noise, c.widths, c.factor, c.n_residuals)))) > 1:
        raise ValueError("give only one of noise, widths, covariance and residuals")
    if forms and "sigma" not in names:
        raise ValueError("the noise that was given is for the claim sigma, which was left out")


def _points_needed(rate: float, target: float, delta: float, most: float | None) -> int | None:
    """`most` is the greatest loss of the closed form, and None for counts."""
    if rate >= target:
        return None
    if most is None and rate > 0:
        needed = float(planning.labels_needed(target, delta, risk=rate))
    else:
        q, p = rate / (most or 1.0), target / (most or 1.0)
        divergence = float(rel_entr(q, p)) + (1 - q) * (math.log1p(-q) - math.log1p(-p))
        needed = -math.log(delta) / divergence if divergence > 0 else math.inf
    return math.ceil(needed) if needed < math.inf else None


def _test_levels(c: NoiseCertificate, claim: Claim) -> Claim:
    if len(claim.flips) != len(claim.levels) or c.n < 1:
        raise ValueError(f"each level of {claim.name} needs a count of flips among some points")
    most = ceiling(c.n_classes) if claim.name == "sigma" and c.closed_form else None
    # One level at a time, so that claims of any length share their compiled kernels.
    if most is None:
        limits = [float(bounds.clopper_pearson(k, c.n, c.delta_each)) for k in claim.flips]
    else:
        rates = np.minimum(np.nextafter(np.divide(claim.flips, c.n), 1), most)
        limits = [float(bounds.kl(rate, c.n, c.delta_each, loss_range=most)) for rate in rates]
    passed = int(noise.fixed_sequence(np.array(limits), c.target))
    needed = None if passed else _points_needed(claim.flips[0] / c.n, c.target, c.delta_each, most)
    return replace(
        claim,
        bounds=tuple(limits),
        certified=claim.levels[passed - 1] if passed else None,
        points_needed=needed,
    )


def _comparisons(c: NoiseCertificate) -> Iterator[Comparison]:
    for claim in c.claims:
        if claim.certified is not None:
            at, what = claim.levels.index(claim.certified), what_changes(c, claim)
            yield Comparison(f"Observed, for {what}", claim.flips[at] / c.n, False, "an estimate")
            note = "not valid, since the level was chosen by it"
            yield Comparison(f"The level's own bound, for {what}", claim.bounds[at], False, note)


def _assumptions(c: NoiseCertificate) -> Iterator[str]:
    yield "The points are independent draws from the distribution that the model will meet."
    yield (
        "The model, the target, delta, the seed, the levels and any range or codec were fixed "
        "without the points that were counted, and this is the only run on them that is reported."
    )
    yield what_runs(c)
    if c.threshold is not None:
        yield f"The decision is whether the model's one output is above {c.threshold:.15g}."
    names = {claim.name for claim in c.claims}
    if c.n_residuals:
        yield (
            f"The noise is sigma times one of the {c.n_residuals:,} logged residuals, drawn at "
            "random and apart from the input, and noisy inputs are not clipped. So the claim is "
            "about that log: noise that is rarer, or that grows with the input, is not covered."
        )
    if spread := spread_in_words(c, "sigma"):
        law = "Gaussian, and " * bool(c.widths)
        yield f"{spread} The noise is {law}independent of the input, which is not clipped."
    if "sigma" in names and is_isotropic(c):
        yield (
            "The noise is Gaussian, independent of the input and between features, with the same "
            "sigma in each, in the units of the model's input. Noisy inputs are not clipped."
        )
    if c.codec is not None or c.noise is not None:
        yield "Your own codec or noise treats each input alike, and keeps nothing between them."
    if "verified" in names or ("bits" in names and c.codec is None):
        rounding = f", or on an edge the one above. It computes in {c.precision} or better"
        if c.verifier is None:
            rounding = (
                f", as pacjax.noise.quantise computes it in {c.precision}. On an edge, to within "
                "the rounding of float64, it may take either cell"
            )
        yield (
            "The quantiser cuts each feature's recorded range into 2^bits equal cells, and gives "
            f"the middle of the nearest{rounding}. The JSON has the ranges, as lower and upper."
        )
    if "verified" in names:
        yield (
            "A codec is within half a cell if it moves no feature of an input in that range by "
            "more. It may do anything to other inputs."
        )


def conclude(c: NoiseCertificate) -> NoiseCertificate:
    """With everything that follows from the counts worked out afresh."""
    check_protocol(c)
    c = replace(c, delta_each=delta_share(c))
    clean = noisy = None
    with double_precision():
        c = replace(c, claims=tuple(_test_levels(c, claim) for claim in c.claims))
        if c.errors is not None:
            clean = float(bounds.clopper_pearson(c.errors, c.n, c.delta_each))
    if clean is not None and any(claim.certified is not None for claim in c.claims):
        noisy = min(1.0, directed_float(Fraction(clean) + Fraction(c.target), up=True))
    proved = c.certified("verified") is not None
    return replace(
        c,
        risk_upper=1.0 if c.claims[0].certified is None else c.target,
        mass_lower=directed_float(1 - Fraction(c.target), up=False) if proved else 0.0,
        clean_error_upper=clean,
        error_upper=noisy,
        assumptions=tuple(_assumptions(c)),
        comparisons=tuple(_comparisons(c)),
    )
