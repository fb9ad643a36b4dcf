"""From a model and held-out points to a noise certificate, by `docs/proofs/noise.md`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, check_box, check_finite, float_type, require
from pacjax._outward import rounded
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, ModelUnderTest
from pacjax.certificates._noise.conclusion import check_protocol, conclude, delta_share
from pacjax.certificates._noise.counting import Codec, Counter, Noise, Points, counted_points, split
from pacjax.certificates._noise.linear import is_linear
from pacjax.certificates._noise.record import (
    CLAIMS,
    Claim,
    NoiseCertificate,
    is_isotropic,
    is_stated,
)
from pacjax.noise.internal import BITS
from pacjax.regions.internal import flat
from pacjax.verify import Arithmetic, Domain, Method, Model
from pacjax.verify.internal import check_method

Data = ArrayLike | tuple[ArrayLike, ArrayLike]
Range = tuple[tuple[float, ...], tuple[float, ...]]

# New points fall outside the range of a few rows, so it is widened by this share on each side.
_MARGIN = 0.25
_SIGMAS, _MOST_BITS = 41, 16


def certify_noise(
    model: Model,
    test: Data,
    *,
    target: float = 0.05,
    delta: float = 0.05,
    claims: Sequence[str] | None = None,
    domain: Domain | None = None,
    design: Data | None = None,
    sigmas: ArrayLike | None = None,
    bits: ArrayLike | None = None,
    noise: Noise | None = None,
    codec: Codec | None = None,
    of_class: Class | None = None,
    method: Method = "crown",
    seed: int | None = None,
    progress: Progress = silent,
    names: Sequence[Class] | None = None,
    arithmetic: Arithmetic = "own",
    widths: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    residuals: ArrayLike | None = None,
) -> NoiseCertificate:
    """Find the most noise and the fewest bits at which a classifier's decision rarely changes.

    The quantiser's range, and from it the default `sigmas`, come from `domain`, or from `design`,
    or else from a random fifth of `test`, which is then not counted. Everything is computed in
    float64. This function is not traceable.

    Args:
        model: A JAX function from one example to a vector of scores.
        test: Inputs, drawn independently and never used for anything else. With a tuple (inputs,
            labels), the error rate on noisy and compressed input is bounded too.
        target: The flip rate to certify.
        delta: The total probability that the certificate is wrong. The claims share it equally.
        claims: Some of "sigma", "bits" and "verified". By default all, but the last is left out
            for your own codec, and for a model that cannot be verified.
        domain: (lower, upper) ends of the quantiser's range: numbers, or one for each feature.
        design: Inputs to take the range from. The training data will do.
        sigmas: The noise levels to test. For a linear vote in real arithmetic, bisection adds the
            best among them.
        bits: The rates to test, from the highest down; by default, 16 to 1.
        noise: Your own, as `noise(x, sigma, random)` for one input and a NumPy `RandomState`.
        codec: Your own, as `codec(x, rate)`, which returns one input as it would be decoded.
        of_class: Count only inputs of this class, and bound its miss rate.
        method: How to verify the quantiser's cells: "ibp", "crown" or "alpha-crown".
        seed: Sets rows aside, and draws the noise. By default it is a fresh one, which is recorded.
        progress: Called with a stage's name, the work done and the total.
        arithmetic: What the claim is about: the model as it runs, or with "real" its exact network.
        names: The classes, in the order of the model's outputs. Labels and `of_class` are these.
        widths: A standard deviation for each feature, which sigma then multiplies.
        covariance: That of correlated Gaussian noise on the flat features, at a sigma of 1.
        residuals: Logged errors, stacked as the inputs are. The noise is sigma times one of them,
            drawn at random. With any of these three, the default `sigmas` run from 1/64 to 16.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(-1, 1, size=(1000, 1))
        >>> model = lambda x: jnp.concatenate([-x, x - 0.2])
        >>> certify_noise(model, x, domain=(-1, 1), claims=["bits"]).certified("bits")
        4.0
    """
    check_method(method)
    delta, seed = base.check_delta(delta), base.check_seed(seed)
    if domain is not None and design is not None:
        raise ValueError("domain and design each fix the quantiser's range, so give only one")
    if claims is not None and (not claims or not {*claims} <= {*CLAIMS}):
        raise ValueError(f"claims must list some of {', '.join(CLAIMS)}, but is {claims!r}")
    points = Points.of("test", test)
    shape, dtype = points.x.shape[1:], float_type(test[0] if isinstance(test, tuple) else test)
    tested = ModelUnderTest.classifier(
        model, shape, dtype, verified="verified" in (claims or ()), arithmetic=arithmetic
    )
    tested = tested.with_naming(
        base.Naming.of(
            names,
            {"test": test, "design": design, "residuals": residuals},
            domain=domain,
            widths=widths,
            covariance=covariance,
        )
    )
    points = points.check_sample("test", tested)
    base.check_drawn("test", *(test if isinstance(test, tuple) else [test]))
    if claims is None:
        claims = CLAIMS if codec is None and tested.traced is not None else ("bits", "sigma")
    if codec is not None and "bits" not in claims:
        raise ValueError("your own codec is for the claim bits, which was left out")
    hashes, log = {"test": points.digest()}, None
    if residuals is not None:
        log = tested.check_shape("residuals", base.inputs("residuals", residuals))
        hashes["residuals"] = base.digest(log)

    c = NoiseCertificate(
        delta=delta,
        target=float(target),
        claims=(),
        warnings=base.announce(base.delta_warnings(delta)),
        codec=_name(codec),
        noise=_name(noise),
        seed=seed,
        input_shape=shape,
        n_classes=tested.classes,
        **tested.record_fields(method, of_class),
        n_residuals=0 if log is None else len(log),
        **base.provenance(tested, **hashes),
        **base.spread_fields(shape, widths, covariance),
    )
    c = replace(c, closed_form="sigma" in claims and is_isotropic(c) and is_linear(tested))
    if sigmas is None and is_stated(c):
        sigmas = np.array([float(f"{2 ** (step / 4):.3g}") for step in range(-24, 17)])
    quantised = "verified" in claims or ("bits" in claims and codec is None)
    if quantised or ("sigma" in claims and sigmas is None):
        c = _with_range(c, tested, points, domain, design)
    levels = dict.fromkeys(("bits", "verified"), _rate_levels(bits, of_a_quantiser=quantised))
    if "sigma" in claims:
        levels["sigma"] = _sigma_levels(sigmas, (c.lower, c.upper))
    c = replace(c, claims=tuple(Claim(name, levels[name]) for name in CLAIMS if name in claims))
    check_protocol(c)

    # Only now do the counted points have any effect.
    counter = Counter(c, tested, counted_points(c, points), codec, noise, progress, log)
    c = replace(c, **counter.totals())
    c = replace(c, claims=tuple(counter.flips(_with_root(c, one, counter)) for one in c.claims))
    c = conclude(c)
    alarms = c.warnings + base.announce(counter.edge_warnings(c.claims[0]))
    return replace(c, warnings=alarms, estimates=counter.estimates(c.certified("sigma")))


def _name(function: Any) -> str | None:
    return None if function is None else getattr(function, "__name__", type(function).__name__)


def _with_range(
    c: NoiseCertificate, model: ModelUnderTest, points: Points, domain: Any, design: Any
) -> NoiseCertificate:
    if domain is not None:
        lower, upper = _stated_range(domain, c.input_shape)
        return replace(c, range_from="domain", lower=lower, upper=upper)
    if design is not None:
        x = model.check_shape("design", Points.of("design", design).x)
        c = replace(c, range_from="design", hashes=c.hashes | {"design": base.digest(x)})
        base.check_held_out("test", x, points.x)
    else:
        x, _ = split(points, c.seed)
        c = replace(c, range_from="set aside", n_set_aside=len(x))
    lower, upper = range_of(x)
    return replace(c, lower=lower, upper=upper)


def _with_root(c: NoiseCertificate, claim: Claim, counter: Counter) -> Claim:
    """The flip rate of a linear vote rises with sigma, so a level may be found by bisection."""
    if claim.name != "sigma" or not c.closed_form:
        return claim
    root = counter.margins.largest_sigma(c.target, delta_share(c), claim.levels[-1])
    return replace(claim, levels=tuple(sorted({*claim.levels, root} - {0.0})))


def _as_range(lower: np.ndarray, upper: np.ndarray) -> Range:
    with np.errstate(over="ignore", invalid="ignore"):
        check_finite(**{"the width of the quantiser's range": upper - lower})
    return tuple(lower.ravel().tolist()), tuple(upper.ravel().tolist())


def range_of(x: np.ndarray) -> Range:
    x = flat(x.astype(np.float64))
    lower, upper = x.min(axis=0), x.max(axis=0)
    with np.errstate(over="ignore"):
        margin = _MARGIN * (upper - lower)
        return _as_range(lower - margin, upper + margin)


def _stated_range(domain: Any, shape: tuple[int, ...]) -> Range:
    ends = [np.asarray(as_numbers("domain", end), np.float64) for end in domain]
    if len(ends) != 2 or any(end.shape not in ((), shape) for end in ends):
        raise ValueError(f"domain must be (lower, upper), each a number or of shape {shape}")
    check_box(*ends)
    return _as_range(*np.broadcast_arrays(*ends))


def _check_levels(name: str, values: Any) -> np.ndarray:
    levels = np.unique(np.asarray(as_numbers(name, values), np.float64))
    if not levels.size:
        raise ValueError(f"{name} must list one or more levels")
    check_finite(**{name: levels})
    return levels


def _sigma_levels(sigmas: Any, limits: Range) -> tuple[float, ...]:
    """Rising; by default, from far below the narrowest feature's range up to the widest's."""
    if sigmas is None:
        widths = np.subtract(limits[1], limits[0])
        widths = widths[widths > 0] if widths.any() else np.ones(1)
        grid = np.geomspace(max(widths.min() / 2**14, 1e-300), widths.max(), _SIGMAS)
        sigmas = [float(rounded(sigma, up=False, digits=3)) for sigma in grid]
    levels = _check_levels("sigmas", sigmas)
    require(levels > 0, "sigmas must be above 0", one=levels)
    return tuple(levels.tolist())


def _rate_levels(bits: Any, *, of_a_quantiser: bool) -> tuple[float, ...]:
    """Falling."""
    levels = _check_levels("bits", np.arange(1, _MOST_BITS + 1) if bits is None else bits)
    if of_a_quantiser:
        BITS.check("bits", levels)
    return tuple(levels[::-1].tolist())
