"""From a model and its data to a certificate. `docs/certificates.md` has the proof."""

import functools
import math
import warnings
from fractions import Fraction
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds
from pacjax._arguments import CONFIDENCE, as_numbers, check_box, float_type, require
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.certificates import _comparisons, _samples
from pacjax.certificates._record import Certificate
from pacjax.certificates._samples import Sample
from pacjax.regions import Boxes, labelled_objective, select_radius
from pacjax.regions._batches import are_verified
from pacjax.verify import Graph, trace
from pacjax.verify._inputs import Limits, check_labels, check_method
from pacjax.verify._propagation import Method
from pacjax.verify._tracing import Model

# A box found in single precision may just fail in double. It is tried again at these sizes.
_SHRINKAGES = (1e-5, 1e-3, 1e-1)

_ASSUMPTIONS = (
    "The test points are independent draws from the distribution that the model will meet, and "
    "their labels are the truth.",
    "The model, the regions, the number of test points and delta were all fixed without looking at "
    "the test points.",
    "The claim is about the network in real arithmetic, where a tie between scores is an error. A "
    "floating-point run can differ where two scores are within its rounding error.",
)


def split_delta(delta: float, mass_share: float) -> tuple[float, float]:
    """(alpha, d) with d + alpha (1 - d) <= delta in exact arithmetic."""
    alpha = delta * mass_share
    rest = (Fraction(delta) - Fraction(alpha)) / (1 - Fraction(alpha))
    return alpha, float(rest) if float(rest) <= rest else math.nextafter(float(rest), 0)


def _design_regions(
    graph: Graph,
    design: Sample,
    delta: float,
    n: int,
    max_regions: int,
    seed: int,
    **options: Any,
) -> Boxes:
    """Cubes around some of the design points, with the others to choose a shared radius on."""
    order = np.random.default_rng(seed).permutation(len(design.x))
    count = min(max_regions, (len(order) + 1) // 2 if options["shared"] else len(order))
    centres, others = order[:count], order[min(count, len(order) - 1) :][: 4 * max_regions]
    if options["max_radius"] is None:
        options["max_radius"] = float(np.ptp(design.x.astype(float), axis=0).max())
    objective = None
    if options["shared"]:
        with double_precision():
            risk = 1 - _correct(graph, Sample(design.x[others], design.y[others]), silent).mean()
            objective = labelled_objective(risk, n, delta)
    x, y = design
    return select_radius(
        graph, x[centres], y[centres], x[others], y[others], objective, **options
    ).boxes


def _checked_regions(regions: Boxes, graph: Graph) -> Boxes:
    lower, upper = (np.asarray(as_numbers("regions", end), np.float64) for end in regions[:2])
    if not lower.shape == upper.shape == (*lower.shape[:1], *graph.input_shape) or lower.ndim == 0:
        raise ValueError(
            f"regions must stack boxes of shape {graph.input_shape}, but their corners have shapes "
            f"{lower.shape} and {upper.shape}"
        )
    check_box(lower, upper)
    return Boxes(lower, upper, check_labels("region labels", regions[2], lower.shape[:1], graph))


def _proved(graph: Graph, boxes: Boxes, method: Method, progress: Progress) -> Boxes:
    """The boxes that verify with rounding allowed for, some of them shrunk so that they do."""
    graph, kept = graph.astype(np.dtype(np.float64)), []
    report = functools.partial(progress, "Verifying again in float64")
    for shrinkage in (0, *_SHRINKAGES):
        inset = shrinkage * (boxes.upper / 2 - boxes.lower / 2)
        trial = Boxes(boxes.lower + inset, boxes.upper - inset, boxes.labels)
        holds = are_verified(graph, trial, method, report, round_outward=True)
        kept.append(trial.select(holds))
        boxes, report = boxes.select(~holds), functools.partial(silent, "")
    return Boxes(*map(np.concatenate, zip(*kept, strict=True)))


def _correct(graph: Graph, sample: Sample, progress: Progress) -> np.ndarray:
    """Where the label is proved to win. A tie, a NaN or a lead within rounding is an error."""
    x, graph = sample.x.astype(np.float64), graph.astype(np.dtype(np.float64))
    report = functools.partial(progress, "Testing outside the regions")
    return are_verified(graph, Boxes(x, x, sample.y), "ibp", report, round_outward=True)


def certify(
    model: Model,
    test: tuple[ArrayLike, ArrayLike],
    *,
    design: tuple[ArrayLike, ArrayLike] | None = None,
    regions: Boxes | None = None,
    delta: float = 0.05,
    mass_share: float = 0.1,
    shared: bool = False,
    max_regions: int = 2000,
    max_radius: float | None = None,
    method: Method = "crown",
    domain: Limits | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Certificate:
    """Bound a classifier's error rate, with probability at least 1 - delta.

    With `design` or `regions`, the protocol is `labelled`: regions are verified, and the test
    sample gives both a lower bound on their mass and an upper bound on the error rate outside
    them. With neither, it is `plain`: Clopper-Pearson on the test sample.

    Everything is computed in float64, whatever JAX's setting. This function is not traceable.

    Args:
        model: A JAX function from one example to a vector of scores.
        test: (inputs, labels), drawn independently and never used for anything else. The inputs
            must be floats.
        design: (inputs, labels) to put cubes around. The training data will do.
        regions: Your own boxes, chosen without the test sample. They are verified here, and those
            that fail are shrunk a little or left out. `design` then serves only to check for leaks.
        delta: The total probability that the certificate is wrong.
        mass_share: The part of delta spent on the mass.
        shared: Choose one radius for all cubes by gradient, rather than the largest for each.
        max_regions: The most design points to use as centres.
        max_radius: The largest radius to try; by default, the widest range of a design feature.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.
        seed: Picks the centres.
        progress: Called with a stage's name, the work done and the total.

    Examples:
        >>> import jax.numpy as jnp
        >>> x = np.random.default_rng(0).normal(size=(2000, 1))
        >>> y = x[:, 0] > 0.05
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> certificate = certify(model, (x[:1000], y[:1000]), design=(x[1000:], y[1000:]))
        >>> print(certificate.errors, f"{certificate.mass_lower:.2f} {certificate.risk_upper:.3f}")
        15 0.97 0.028
    """
    delta, mass_share = (
        float(as_numbers(*pair)) for pair in (("delta", delta), ("mass_share", mass_share))
    )
    CONFIDENCE.check("delta", delta)
    require(0 < mass_share < 1, "mass_share must be in (0, 1)", it=mass_share)
    require(
        max_regions >= 1 and max_regions % 1 == 0, "max_regions must be 1 or more", it=max_regions
    )
    check_method(method)
    sample = _samples.unpack("test", test)
    # The model is traced once, in the caller's precision, so the weights are those that it runs.
    graph = trace(model, np.zeros(sample.x.shape[1:], float_type(test[0])))
    sample = _samples.checked("test", sample, graph)
    n = len(sample.x)
    alarms: tuple[str, ...] = ()
    labelled = design is not None or regions is not None
    delta_mass, delta_risk = split_delta(delta, mass_share) if labelled else (0.0, delta)

    if design is not None:
        known = _samples.checked("design", _samples.unpack("design", design), graph)
        alarms = _samples.overlap_warnings(known, sample)
        for alarm in alarms:
            warnings.warn(alarm, stacklevel=2)
        if regions is None:
            known = Sample(known.x.astype(float_type(test[0])), known.y)
            regions = _design_regions(
                graph,
                known,
                delta_risk,
                n,
                int(max_regions),
                seed,
                shared=shared,
                max_radius=max_radius,
                method=method,
                domain=domain,
                progress=progress,
            )
    if regions is None:
        regions = Boxes(sample.x[:0], sample.x[:0], sample.y[:0])

    with double_precision():
        regions = _proved(graph, _checked_regions(regions, graph), method, progress)
        # Only now do the test points have any effect.
        outside = ~regions.contains(*sample)
        n_outside = int(outside.sum())
        errors = int(
            (~_correct(graph, Sample(sample.x[outside], sample.y[outside]), progress)).sum()
        )
        progress("Computing the bounds", 0, 1)
        comparisons, mass = _comparisons.plain_bounds(errors, n, delta), 0.0
        if labelled:
            mass = float(bounds.mass_lower(n - n_outside, n, delta_mass))
            comparisons += _comparisons.published_bounds(errors, n, mass, delta_risk)
        risk = float(bounds.verified_clopper_pearson(errors, n_outside, mass, delta_risk))
        progress("Computing the bounds", 1, 1)
    return Certificate(
        method="labelled" if labelled else "plain",
        risk_upper=risk,
        delta=delta,
        delta_mass=delta_mass,
        delta_risk=delta_risk,
        mass_lower=mass,
        n=n,
        n_inside=n - n_outside,
        errors=errors,
        assumptions=_ASSUMPTIONS,
        warnings=alarms,
        comparisons=comparisons,
        regions=regions,
    )
