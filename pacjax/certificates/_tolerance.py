"""Noise that each of some inputs can bear, for certain. `docs/proofs/noise.md` has the proof."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pacjax import noise
from pacjax._arguments import as_numbers, float_type, require
from pacjax._branching import prepend_function
from pacjax._outward import rounded
from pacjax._precision import double_precision
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import Class, Finding, Input, ModelUnderTest, Sample
from pacjax.noise.internal import Noise, best_deviations, check_law
from pacjax.verify import Arithmetic, Domain, Graph, Model

# A bound is kept this far under the target, so that another device's last digits still meet it.
_ROOM = 1 - 1e-6
# The search's scale is cut to four digits, and may then just fail. It is tried at these sizes.
_SHRINKAGES = (1, 0.997, 0.98, 0.9)
_LEVELS, _MOST_LISTED = 10, 200
_TEST = Input("test", "rows", labelled=None, independent=False)


@dataclass(frozen=True, kw_only=True)
class ToleranceCertificate(base.NoisyRecord):
    """Under noise of its own scale, each input fails with probability at most `risk_upper`.

    That is certain, so `delta` is 0.

    Attributes:
        law: "gaussian", whose scale is a standard deviation, or "uniform", a half-width.
        domain: The (lower, upper) limits to which noisy inputs are clipped, if any.
        max_scale: The largest scale that was tried.
        labelled: Whether a failure is a wrong class. Otherwise it is a change of class.
        scales: One for each input; 0 where nothing is certified.
        deviations: For each, how far out its polytope's faces are.
        levels: Some scales, in rising order.
        counts: How many inputs are certified at each of those.

    The other attributes are those of `NoisyRecord`, `ClassifierRecord` and `Record`.
    """

    method: str = "tolerance"
    delta: float = 0.0
    law: str
    domain: base.StatedDomain = field(repr=False)
    max_scale: float
    labelled: bool
    input_shape: tuple[int, ...]
    scales: tuple[float, ...] = field(default=(), repr=False)
    deviations: tuple[float, ...] = field(default=(), repr=False)
    levels: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()

    def __str__(self) -> str:
        certified = sorted(scale for scale in self.scales if scale > 0)
        if not certified:
            return f"No noise is certified for any of the {len(self.scales):,} inputs."
        event = "a wrong class" if self.labelled else "a change of class"
        return (
            f"For {len(certified):,} of {len(self.scales):,} inputs, the probability of {event} is "
            f"at most {self.risk_upper:.15g}, for certain, under {_noise(self)} that is given for "
            f"each. The median of those is {certified[(len(certified) - 1) // 2]:.15g}."
        )


def _noise(c: ToleranceCertificate) -> str:
    if c.widths or c.factor:
        return f"the stated {'Gaussian' if c.law == 'gaussian' else 'uniform'} noise at the scale"
    if c.law == "gaussian":
        return "Gaussian noise of the standard deviation"
    return "uniform noise of the half-width"


def _conclude(c: ToleranceCertificate) -> ToleranceCertificate:
    if c.factor and (c.widths or c.law != "gaussian"):
        raise ValueError("a covariance is for Gaussian noise, and needs no widths")
    clipped = "is then clipped to the domain" if c.domain else "is not clipped"
    assumptions = (
        f"{spread} The input {clipped}."
        if (spread := base.spread_in_words(c, "scale"))
        else f"Each feature gets independent noise with a mean of 0, and the input {clipped}.",
        f"{base.what_runs(c)} A tie is a failure.",
    )
    return replace(c, delta=0.0, mass_lower=0.0, assumptions=assumptions)


def _options(c: ToleranceCertificate) -> dict[str, Any]:
    return {"law": c.law, "domain": None if c.factor else base.domain_of(c)}


def _widths(c: ToleranceCertificate) -> Any:
    """Those of the inputs of `_margin_problem`'s graph."""
    if c.factor:
        return np.r_[np.zeros(len(c.factor)), np.ones(len(c.factor[0]))]
    return np.reshape(c.widths, c.input_shape) if c.widths else 1


def _holds(
    c: ToleranceCertificate, graph: Graph, row: tuple[Any, Any], scale: float, z: float, room: float
) -> bool:
    """One pass in float64, with all rounding allowed for."""
    if row[1] < 0:
        return False
    found = noise.failure_bound(graph, *row, scale * _widths(c), deviations=z, **_options(c))
    return bool(found <= room * c.risk_upper)


def _largest(c: ToleranceCertificate, graph: Graph, row: tuple[Any, Any]) -> tuple[float, float]:
    if row[1] < 0:
        return 0.0, 0.0
    found = noise.largest_scale(
        graph, *row, c.risk_upper, max_scale=c.max_scale, widths=_widths(c), **_options(c)
    )
    for shrinkage in _SHRINKAGES if found > 0 else ():
        scale = float(rounded(float(found) * shrinkage, up=False))
        z = float(best_deviations(graph, *row, scale * _widths(c), **_options(c)))
        if _holds(c, graph, row, scale, z, _ROOM):
            return scale, z
    return 0.0, 0.0


def _counts(
    c: ToleranceCertificate, graph: Graph, test: Sample, room: float, progress: Progress
) -> tuple[int, ...]:
    """Less noise is not always safer, as clipping shifts its mean. So each level is verified."""
    counts = np.zeros(len(c.levels), int)
    for i, (x, label, scale, z) in enumerate(zip(*test, c.scales, c.deviations, strict=True)):
        counts += np.array(
            [s <= scale and _holds(c, graph, (x, label), s, z, room) for s in c.levels], bool
        )
        progress("Verifying the curve", i + 1, len(test.x))
    return tuple(counts.tolist())


def _margin_problem(
    c: ToleranceCertificate, model: ModelUnderTest, x: np.ndarray, labels: Any
) -> tuple[Graph, Sample, str]:
    """In float64, with the classes that must win, or -1 at a tie; and the sample's hash.

    Correlated noise is a linear map in front of the model, from further independent inputs.
    """
    x = model.check_shape("test", x)
    if labels is None:
        name, labels = base.digest(x), model.picks(x, silent)
    else:
        labels = model.check_sample("test", Sample(x, labels)).y
        name = base.digest(x, labels)
    with double_precision():
        graph = model.graph.astype(np.dtype(np.float64))
        if c.factor:
            size, rank = (factor := np.array(c.factor)).shape

            def noisy(v: jax.Array) -> jax.Array:
                moved = (v[:size] + factor @ v[size:]).reshape(c.input_shape)
                return jnp.clip(moved, *base.domain_of(c)) if c.domain else moved

            graph = prepend_function(graph, noisy, size + rank)
            x = np.pad(x.reshape(len(x), size), [(0, 0), (0, rank)])
        return jax.device_put(graph), Sample(x.astype(np.float64), labels.astype(np.int32)), name


def certify_tolerance(
    model: Model,
    x: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    target: float = 1e-9,
    law: Noise = "gaussian",
    domain: Domain | None = None,
    max_scale: float | None = None,
    progress: Progress = silent,
    names: Sequence[Class] | None = None,
    arithmetic: Arithmetic = "own",
    widths: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
) -> ToleranceCertificate:
    """For each input, certify as much noise as can be proved to keep failures under a target.

    This is `noise.largest_scale` in float64, with all rounding allowed for. It is certain, and says
    nothing of other inputs, so these need not be a random sample.

    Args:
        model: A JAX function from one example to a vector of scores.
        x: The inputs, stacked.
        labels: The class that must win at each. By default it is the model's own, without noise.
        target: The failure probability to allow.
        law: "gaussian", whose scale is a standard deviation, or "uniform", a half-width.
        domain: (lower, upper) limits, to which noisy inputs are clipped.
        max_scale: The largest scale to try; by default, the range of all the values in `x`.
        progress: Called with a stage's name, the work done and the total.
        arithmetic: What the claim is about: the model as it runs, or with "real" its exact network.
        names: The classes, in the order of the model's outputs. Labels may then be these.
        widths: A factor for each feature: its noise has the scale that is certified times this.
        covariance: That of correlated Gaussian noise on the flat features, at a scale of 1.

    Examples:
        >>> import jax.numpy as jnp
        >>> certify_tolerance(lambda x: jnp.concatenate([-x, x]), [[-0.6], [3.0]]).scales
        (0.1, 0.5001)
    """
    check_law(law)
    points, target = base.inputs("the", x), float(as_numbers("target", target))
    require(1e-290 <= target < 1, "target must be at least 1e-290 and under 1", it=target)
    spread = base.spread_fields(points.shape[1:], widths, covariance)
    unit = max((abs(np.array(part)).max() for part in spread.values()), default=1)
    most = float((np.ptp(points.astype(float)) or 1) / unit if max_scale is None else max_scale)
    require(0 < most < np.inf, "max_scale must be positive and finite", it=most)
    tested = ModelUnderTest.classifier(
        model, points.shape[1:], float_type(x), verified=True, arithmetic=arithmetic
    )
    tested = tested.with_naming(
        base.Naming.of(
            names, {"test": (x, labels)}, domain=domain, widths=widths, covariance=covariance
        )
    )
    c = ToleranceCertificate(
        risk_upper=target,
        law=law,
        domain=base.stated_domain(domain, tested.check_shape("test", points)),
        max_scale=most,
        labelled=labels is not None,
        input_shape=points.shape[1:],
        **tested.record_fields("crown", of_class=None),
        **spread,
    )
    graph, test, name = _margin_problem(_conclude(c), tested, points, labels)
    c = replace(c, **base.provenance(tested, test=name))
    with double_precision():
        found: list[tuple[float, float]] = []
        for row in zip(test.x, test.y, strict=True):
            progress("Finding the largest noise", len(found), len(points))
            found.append(_largest(c, graph, row))
        progress("Finding the largest noise", len(found), len(points))
        scales, deviations = zip(*found, strict=True)
        levels: tuple[float, ...] = ()
        if max(scales):
            step = float(rounded(max(scales) / _LEVELS, up=False, digits=2))
            levels = tuple(float(f"{step * i:.12g}") for i in range(1, _LEVELS + 1))
        c = replace(c, scales=scales, deviations=deviations, levels=levels)
        return _conclude(replace(c, counts=_counts(c, graph, test, _ROOM, progress)))


def _scales(c: ToleranceCertificate, given: base.Given, progress: Progress) -> Iterator[Finding]:
    if "test" not in given:
        yield Finding("scales", "unchecked", "Without the inputs, they are taken on trust.")
        return
    x, labels = given["test"] if c.labelled else (given["test"], None)
    graph, sample, _ = _margin_problem(c, given["model"], x, labels)
    with double_precision():
        rows = zip(zip(sample.x, sample.y, strict=True), c.scales, c.deviations, strict=True)
        holds = all(_holds(c, graph, row, scale, z, 1) for row, scale, z in rows if scale)
        pairs = zip(c.counts, _counts(c, graph, sample, 1, progress), strict=True)
    yield base.finding(
        "scales",
        holds and all(stated <= again for stated, again in pairs),
        "Each scale and each count verifies in float64, with rounding allowed for.",
        "Not all the scales and counts verify for this model.",
    )


def _command(
    model: Annotated[Model, base.CLASSIFIER],
    /,
    *,
    data: Annotated[Any, _TEST],
    target: float = 1e-9,
    law: Noise = "gaussian",
    domain: tuple[float, float] | None = None,
    max_scale: float | None = None,
    widths: str | None = None,
    covariance: Annotated[Any, base.COVARIANCE] = None,
    arithmetic: Arithmetic = "own",
    progress: Progress,
    note: base.Note,
) -> ToleranceCertificate:
    """For a few chosen inputs: the noise at which each fails as rarely as once in a billion.

    The bound is certain, and says nothing of other inputs; for those, use `pacjax noise`. With
    labels a failure is a wrong class, and without them a change of class. The status is 1 if no
    input is certified at any noise, or if one does not bear all of the noise that a flag states.

    Example: `pacjax tolerance model.onnx --data images.npz --target 1e-9 --out certificate`

    Args:
        model: The ONNX file.
        data: The inputs, with or without labels.
        target: The probability of a failure to allow, at each input; 1e-9 by default.
        law: The scale is a standard deviation if it is gaussian, and otherwise a half-width.
        domain: The least and the greatest value of any input. Noisy inputs are clipped to it.
        max_scale: The largest scale to try; by default, the range of the data's values.
    """
    x, labels = data if isinstance(data, Sample) else (data, None)
    if labels is None:
        note("With no labels, a failure is a change of class; if the data has some, give --label.")
    return certify_tolerance(
        model,
        x,
        labels,
        target=target,
        law=law,
        domain=domain,
        max_scale=max_scale,
        progress=progress,
        arithmetic=arithmetic,
        widths=None if widths is None else base.numbers_in("--widths", widths),
        covariance=covariance,
    )


def curve(c: ToleranceCertificate) -> base.Table:
    n, name = len(c.scales), "sigma" if c.law == "gaussian" else "half-width"
    name = "scale" if c.widths or c.factor else name
    rows = [
        (f"{level:.15g}", f"{count:,} of {n:,}", rounded(count / n, up=False))
        for level, count in zip(c.levels, c.counts, strict=True)
    ]
    share = "Certified accuracy" if c.labelled else "Share"
    return base.Table(
        "At each level of noise", (name.capitalize(), "Inputs certified", share), rows
    )


def each_input(c: ToleranceCertificate) -> base.Table:
    most = _MOST_LISTED
    rows = [(f"{i:,}", f"{s:.15g}" if s else "none") for i, s in enumerate(c.scales[:most], 1)]
    rest = f'These are the first {most}; the JSON\'s "scales" has all.' * (len(c.scales) > most)
    return base.Table("Each input", ("Row", "Noise certified"), rows, rest)


def _draw(c: ToleranceCertificate, axes: Any) -> None:
    scales = np.sort(c.scales)
    reached = 1 - np.arange(len(scales)) / len(scales)
    axes.step([0, *scales], [1, *reached], where="pre", color="0.6", label="each input's own scale")
    if c.levels:
        axes.plot(c.levels, np.divide(c.counts, len(scales)), "o", label="verified at this level")
    share = "certified accuracy" if c.labelled else "share of the inputs certified"
    axes.set(xlim=0, ylim=(0, 1.03), ylabel=share, xlabel=re.sub(" (of|at) the", ":", _noise(c)))


def _figure(c: ToleranceCertificate) -> base.Figure:
    caption = f"An input counts if it fails with probability at most {c.risk_upper:.15g}."
    caption += " The line only sorts the inputs' own scales; the dots are claims."
    return base.Figure("Against the noise", {"tolerance": functools.partial(_draw, c)}, caption)


def _report(c: ToleranceCertificate, _: np.ndarray | None) -> base.Report:
    body: list[base.Section] = [
        "Around each certified input, a polytope was proved free of failures, and the probability "
        "that the noise leaves it was bounded. Nothing was sampled. An input may bear more noise "
        "than is certified.",
        base.Bullets("What it assumes", c.assumptions),
    ]
    if c.levels:
        body += [_figure(c), curve(c)]
    settings = {"Largest scale tried": f"{c.max_scale:.15g}"} | base.domain_in_words(c)
    scope = "The certificate says nothing of other inputs, or of other noise."
    return base.Report(str(c), "", [*body, each_input(c)], settings, scope=scope)


def _outcome(c: ToleranceCertificate, _: float) -> base.Outcome:
    wanted, n = f"a failure probability of at most {c.risk_upper:.15g}", len(c.scales)
    if c.widths or c.factor:
        met = sum(scale >= 1 for scale in c.scales)
        under = f"under at least the stated noise; {met:,} of {n:,} inputs have it"
        return base.Outcome(met == n, f"{'Met' if met == n else 'Missed'}: {wanted} {under}.")
    met = sum(scale > 0 for scale in c.scales)
    outcome = f"Met at some noise for {met:,} of {n:,} inputs" if met else "Missed"
    return base.Outcome(met > 0, f"{outcome}: {wanted}.")


KIND = base.Kind(
    ToleranceCertificate,
    methods=("tolerance",),
    inputs=lambda c: [base.CLASSIFIER, replace(_TEST, labelled=c.labelled)],
    count=lambda c, *_: c,
    conclude=_conclude,
    report=_report,
    commands=(_command,),
    proofs=_scales,
    proof_names=lambda _: ["scales"],
    other_figures=lambda c: [] if c.levels else [_figure(c)],
    outcome=_outcome,
    least_target=None,
)
