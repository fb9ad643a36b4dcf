"""From a model and its data to a certificate: check the arguments, fix the regions, then count."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, float_type, require
from pacjax._domains import RATE
from pacjax._precision import double_precision, precision
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, ModelUnderTest, Sample
from pacjax.certificates._error_rate.labelled import LabelledProtocol, PlainProtocol
from pacjax.certificates._error_rate.protocol import Protocol, warn_if_empty
from pacjax.certificates._error_rate.record import Certificate, Screened
from pacjax.certificates._error_rate.screened import ScreenedProtocol
from pacjax.regions import Boxes, Fit, labelled_objective, select_radius
from pacjax.regions import fit as fit_boxes
from pacjax.regions.internal import N_BOXES
from pacjax.verify import Arithmetic, Domain, Method, Model
from pacjax.verify.internal import check_method, check_radius, check_size


def protocol_of(c: Certificate) -> Protocol:
    """By what the record holds. A check then finds out if its `method` says otherwise."""
    if c.screened is not None:
        return ScreenedProtocol(c)
    return PlainProtocol(c) if c.method == PlainProtocol.name else LabelledProtocol(c)


def certify(
    model: Model,
    test: tuple[ArrayLike, ArrayLike],
    *,
    design: tuple[ArrayLike, ArrayLike] | None = None,
    regions: Boxes | Fit | None = None,
    pool: ArrayLike | None = None,
    risk_inside: float | None = None,
    of_class: Class | None = None,
    delta: float = 0.05,
    mass_share: float = 0.1,
    fit: bool = False,
    shared: bool = False,
    max_regions: int = 2000,
    max_radius: ArrayLike | None = None,
    method: Method = "crown",
    domain: Domain | None = None,
    seed: int = 0,
    progress: Progress = silent,
    names: Sequence[Class] | None = None,
    arithmetic: Arithmetic = "own",
) -> Certificate:
    """Bound a classifier's error rate, with confidence 1 - delta.

    With `design` or `regions`, the protocol is `labelled`: regions are verified, and the test
    sample gives both a lower bound on their mass and an upper bound on the error rate outside
    them. With neither, it is `plain`: Clopper-Pearson on the test sample. With a `pool` it is
    `screened`, which takes the mass from there; `screen` does that with far fewer labels.

    Everything is computed in float64, whatever JAX's setting. This function is not traceable.

    Args:
        model: A JAX function from one example to a vector of scores.
        test: (inputs, labels), drawn independently and never used for anything else. The inputs
            must be floats.
        design: (inputs, labels) to put cubes around. The training data will do.
        regions: Your own boxes, or the result of `regions.fit`, chosen without the test sample.
            They are verified here, and those that fail are shrunk a little or left out.
        pool: Unlabelled inputs, drawn like the test points. It needs `design`, `risk_inside` and
            `max_radius`, as `screen` describes.
        risk_inside: With a pool, the share of inputs in the regions that may have another label.
        of_class: Bound how often an input of this class is missed, instead of the error rate.
        delta: The total probability that the certificate is wrong.
        mass_share: The part of delta spent on the mass.
        fit: Fit the boxes by gradient, rather than put cubes around design points. A pool
            always does.
        shared: Choose one radius for all cubes by gradient, rather than the largest for each.
        max_regions: The most regions to make.
        max_radius: The largest radius to try; by default, the widest range of a design feature.
            Fitted boxes may have one for each feature.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.
        seed: Picks the centres.
        progress: Called with a stage's name, the work done and the total.
        arithmetic: What the claim is about: the model as it runs, or with "real" its exact network.
        names: The classes, in the order of the model's outputs. Labels and `of_class` are these.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(2000, 1))
        >>> y = x[:, 0] > 0.05
        >>> model = lambda x: jnp.concatenate([-x, x])
        >>> certificate = certify(model, (x[:1000], y[:1000]), design=(x[1000:], y[1000:]))
        >>> print(certificate.errors, f"{certificate.mass_lower:.2f} {certificate.risk_upper:.3f}")
        15 0.97 0.028
    """
    sample, has_regions = base.unpack("test", test), design is not None or regions is not None
    shape, later, statement = sample.x.shape[1:], {"test": sample.x}, None
    options = Options(
        regions, delta, mass_share, fit or pool is not None, shared, max_regions, max_radius,
        method, domain, of_class, seed, progress,
    )  # fmt: skip
    tested = ModelUnderTest.classifier(
        model, shape, float_type(test[0]), verified=has_regions, arithmetic=arithmetic
    )
    samples = {"test": test, "design": design, "pool": pool}
    tested = tested.with_naming(options.naming(names, samples))
    sample = tested.check_sample("test", sample)
    base.check_drawn("test", *test)
    if pool is not None:
        statement = check_statement(design, risk_inside, max_radius, shape)
        later["pool"] = tested.check_shape("pool", base.inputs("pool", pool))
        base.check_drawn("pool", pool)
    elif risk_inside is not None:
        raise ValueError("risk_inside is an assumption of screening, so it needs a pool")
    fitted_to = (
        None if design is None else tested.check_sample("design", base.unpack("design", design))
    )

    c = draft_of(tested, fitted_to, statement, later, options)
    # Only now do the test points and the pool have any effect.
    if pool is not None:
        c, _ = count_pool(c, tested, later["pool"], progress)
    c = protocol_of(c).with_test(tested, sample, progress)
    # Boxes of the user's own that have no volume were not meant to hold anything.
    if (
        pool is None
        and has_regions
        and (regions is None or (c.regions.lower < c.regions.upper).any())
    ):
        points = "test points" + (of_class is not None) * " of the class"
        c = warn_if_empty(c, c.n_inside, c.n, points)
    progress("Computing the bounds", 0, 1)
    c = protocol_of(c).conclude()
    progress("Computing the bounds", 1, 1)
    return c


@dataclass
class Options:
    """The arguments that `certify` and `screen` share, once checked."""

    regions: Boxes | Fit | None
    delta: float
    mass_share: float
    fit: bool
    shared: bool
    max_regions: int
    max_radius: Any
    method: Method
    domain: Domain | None
    of_class: Class | None
    seed: Any
    progress: Progress

    def __post_init__(self) -> None:
        self.delta, self.seed = base.check_delta(self.delta), base.check_seed(self.seed)
        share = self.mass_share = float(as_numbers("mass_share", self.mass_share))
        require(0 < share < 1, "mass_share must be in (0, 1)", it=share)
        most = self.max_regions
        require(most >= 1 and most % 1 == 0, "max_regions must be 1 or more", it=most)
        self.max_regions = int(most)
        check_method(self.method)
        if self.max_radius is not None:
            check_radius("max_radius", self.max_radius)
        if self.fit and self.shared:
            raise ValueError(
                "fitted boxes have their own radii, so shared=True cannot go with them"
            )

    def naming(self, names: Any, samples: dict[str, Any]) -> base.Naming:
        limits = {name: getattr(self, name) for name in ("domain", "max_radius")}
        boxes = self.regions.boxes if isinstance(self.regions, Fit) else self.regions
        return base.Naming.of(names, samples, regions=boxes, **limits)


def check_statement(design: Any, risk_inside: Any, max_radius: Any, shape: tuple) -> Screened:
    """What the user vouches for. Nothing in it has a default."""
    if design is None or risk_inside is None or max_radius is None:
        raise ValueError(
            "screening needs design data, the share of wrong labels that you allow inside the "
            "regions (risk_inside), and the largest radius that you vouch for (max_radius)"
        )
    RATE.check("risk_inside", risk_inside)
    check_size("max_radius", max_radius, math.inf, shape)
    radii = np.asarray(as_numbers("max_radius", max_radius), np.float64)
    return Screened(
        float(risk_inside), tuple(radii.ravel().tolist()) if radii.ndim else float(radii), 0, 0
    )


def draft_of(
    model: ModelUnderTest,
    design: Sample | None,
    statement: Screened | None,
    later: dict[str, np.ndarray],
    options: Options,
) -> Certificate:
    """A certificate with its regions verified, which has counted nothing and claims nothing.

    Of the `later` samples, only the size has any effect. They are also searched for design rows.
    """
    hashes = {}
    if design is not None:
        hashes["design"] = base.digest(*design)
        for name, x in later.items():
            base.check_held_out(name, design.x, x)
    nowhere = np.zeros((0, *model.example.shape))
    is_plain = design is None and options.regions is None
    c = Certificate(
        method="screened" if statement else "plain" if is_plain else "labelled",
        delta=options.delta,
        delta_mass=0.0,
        delta_risk=0.0,
        n=0,
        n_inside=0,
        errors=0,
        **model.record_fields(options.method, options.of_class),
        **base.provenance(model, **hashes),
        warnings=base.announce(base.delta_warnings(options.delta)),
        regions=Boxes(nowhere, nowhere, np.zeros(0, int)),
        screened=statement,
        seed=options.seed,
    )
    options = replace(options, of_class=c.of_class)
    protocol, offered = protocol_of(c), options.regions
    alpha, rest = protocol.deltas(options.mass_share)
    if offered is None and design is not None:
        n = min(map(len, later.values()))
        with precision(x64=model.x64):
            offered = (
                _fit(model, design, options)
                if options.fit
                else _cubes(model, design, rest, n, options)
            )
    if isinstance(offered, Fit):
        curves = {"step": offered.history_steps.tolist(), "design_mass": offered.history.tolist()}
        c, offered = replace(c, curves=curves), offered.boxes
    prove = functools.partial(
        model.verified_boxes, method=options.method, progress=options.progress
    )
    boxes = protocol.regions(
        model.check_regions(c.regions if offered is None else offered), prove, design
    )
    hashes = c.hashes | {"regions": base.digest(*boxes)}
    return replace(c, delta_mass=alpha, delta_risk=rest, regions=boxes, hashes=hashes)


def _cubes(model: ModelUnderTest, design: Sample, delta: float, n: int, options: Options) -> Boxes:
    """Cubes around some of the design points, with the others to choose a shared radius on."""
    x, y, most = design.x.astype(model.example.dtype), design.y, options.max_regions
    order = np.random.default_rng(options.seed).permutation(len(x))
    count = min(most, (len(order) + 1) // 2 if options.shared else len(order))
    if options.of_class is not None:
        order = order[np.argsort(y[order] != options.of_class, kind="stable")]
    centres, others = order[:count], order[min(count, len(order) - 1) :][: 4 * most]
    objective = None
    if options.shared:
        with double_precision():
            risk = 1 - model.correct(Sample(x[others], y[others])).mean()
            objective = labelled_objective(risk, n, delta)
    widest = float(np.ptp(x.astype(float), axis=0).max())
    return select_radius(
        model.graph,
        *(x[centres], y[centres], x[others], y[others]),
        objective,
        max_radius=widest if options.max_radius is None else options.max_radius,
        shared=options.shared,
        method=options.method,
        domain=options.domain,
        progress=options.progress,
    ).boxes


def _fit(model: ModelUnderTest, design: Sample, options: Options) -> Fit:
    # Gradients through a wide network cost hundreds of times as much.
    is_wide = model.graph.is_wide
    return fit_boxes(
        model.graph,
        *design,
        n_boxes=min(options.max_regions, 16 if is_wide else N_BOXES),
        steps=200 if is_wide else 500,
        max_radius=options.max_radius,
        method=options.method,
        domain=options.domain,
        seed=options.seed,
        progress=options.progress,
    )


def count_pool(
    c: Certificate, model: ModelUnderTest, pool: np.ndarray, progress: Progress
) -> tuple[Certificate, np.ndarray]:
    """The draft with the pool counted, and which of the pool's rows are inside."""
    progress("Screening the pool", 0, 1)
    inside = c.regions.contains(pool)
    c = ScreenedProtocol(c).with_pool(model, pool, inside, progress)
    progress("Screening the pool", 1, 1)
    return warn_if_empty(c, int(inside.sum()), len(pool), "rows of the pool"), inside
