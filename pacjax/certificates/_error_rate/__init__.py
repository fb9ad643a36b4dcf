"""A bound on a classifier's error rate, or on one class's miss rate, by one of three protocols."""

from typing import Annotated, Any

import numpy as np

from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import CLASSIFIER, Sample
from pacjax.certificates._error_rate import check, report
from pacjax.certificates._error_rate.certify import certify, protocol_of
from pacjax.certificates._error_rate.check import DESIGN, POOL, TEST
from pacjax.certificates._error_rate.record import Certificate
from pacjax.certificates._error_rate.screening import Screening, screen
from pacjax.regions import Boxes
from pacjax.verify import Arithmetic, Method, Model

_STATEMENT = (
    "--pool needs --design, --risk-inside (the share of wrong labels that you allow inside the "
    "regions) and --max-radius (how far from a design point you vouch for that)"
)


def _radii(text: str | None, design: Sample | None) -> np.ndarray | None:
    if text is None:
        return None
    radii = base.numbers_in("--max-radius", text.removesuffix("sd"))
    if not text.endswith("sd"):
        return radii.squeeze()
    if design is None or len(radii) not in (1, design.x.shape[1]):
        raise ValueError(
            "--max-radius in sd needs --design, no --cubes, and one number or one a feature"
        )
    return radii * design.x.std(axis=0)


def _from_a_test(
    model: Annotated[Model, CLASSIFIER],
    /,
    *,
    test: Annotated[Sample, TEST],
    design: Annotated[Sample | None, DESIGN] = None,
    pool: Annotated[np.ndarray | None, POOL] = None,
    of_class: int | None = None,
    delta: float = 0.05,
    seed: int = 0,
    method: Method = "crown",
    cubes: bool = False,
    domain: tuple[float, float] | None = None,
    max_radius: str | None = None,
    risk_inside: float | None = None,
    max_regions: int = 2000,
    arithmetic: Arithmetic = "own",
    progress: Progress,
    note: base.Note,
) -> Certificate:
    """With a labelled sample: bound the error rate of an ONNX model, or of any predictions.

    The files pick the protocol: plain with --test alone, labelled with --design too, and screened
    with --pool. Without --test, screening writes out the rows to label, and --labels reads them
    back. With --predictions there is no model to give, and no other file.

    Example: `pacjax certify model.onnx --test held_out.csv --design train.csv --out certificate`

    Args:
        model: The ONNX file.
        test: Labelled rows, drawn at random and never used for anything else.
        design: Labelled rows to fit regions to. The training data will do.
        pool: Unlabelled rows, drawn at random and never used for anything else.
        seed: Sets the regions, and any rows to label. By default it is 0, or with rows to label a
            fresh one, which is recorded.
        method: How to verify the regions; crown by default.
        cubes: Put cubes around design points, rather than fit boxes by gradient. They need
            standardised inputs, and hold little beyond about ten of them.
        max_radius: How far a region may reach from a design point: one number, or one for each
            feature, with commas between. With sd after it, as 2sd, it is in standard deviations of
            the design rows.
        risk_inside: With a pool, the share of inputs in the regions that you assume, at most, to
            have another label than their region's.
        max_regions: The most regions to make. Fewer are faster.
    """
    if pool is None and risk_inside is not None:
        raise ValueError("--risk-inside is an assumption of screening, so it needs --pool")
    if pool is not None and (design is None or risk_inside is None or max_radius is None):
        raise ValueError(_STATEMENT)
    if pool is not None and cubes:
        raise ValueError("--pool always fits its regions, so leave out --cubes")
    found = certify(
        model,
        test,
        design=design,
        pool=pool,
        risk_inside=risk_inside,
        of_class=of_class,
        delta=delta,
        fit=not cubes,
        max_regions=max_regions,
        max_radius=_radii(max_radius, None if cubes else design),
        method=method,
        domain=domain,
        seed=seed,
        progress=progress,
        arithmetic=arithmetic,
    )
    if found.screened is None and found.errors > found.n / 2:
        note(
            "The model is wrong on most of the test points that were counted. If that is a "
            "surprise, check the order of the inputs (--features) and of the classes (--classes), "
            "and the inputs' units."
        )
    return found


def _from_a_pool(
    model: Annotated[Model, CLASSIFIER],
    /,
    *,
    pool: Annotated[np.ndarray, POOL],
    design: Annotated[Sample | None, DESIGN] = None,
    of_class: int | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    method: Method = "crown",
    domain: tuple[float, float] | None = None,
    max_radius: str | None = None,
    risk_inside: float | None = None,
    max_regions: int = 2000,
    budget: int = 500,
    arithmetic: Arithmetic = "own",
    progress: Progress,
    note: base.Note,
) -> Screening:
    """Screen a pool, and ask for the labels of some of its rows."""
    radii: Any = _radii(max_radius, design)
    if design is None or risk_inside is None or radii is None:
        raise ValueError(_STATEMENT)
    if budget < 5:
        raise ValueError(f"--budget must be at least 5, but is {budget}")
    plan = screen(
        model,
        pool,
        design=design,
        n_labels=budget,
        risk_inside=risk_inside,
        max_radius=radii,
        of_class=of_class,
        delta=delta,
        max_regions=max_regions,
        method=method,
        domain=domain,
        seed=seed,
        progress=progress,
        arithmetic=arithmetic,
    )
    if 0 < plan.worth <= len(plan.rows):
        note(
            "The regions hold so little that a plain test, of as many random rows, should do "
            "better. --max-radius is in the inputs' own units, or in standard deviations as 2sd; a "
            "screening with another radius needs a fresh pool."
        )
    return plan


KIND = base.Kind(
    Certificate,
    methods=("plain", "labelled", "screened"),
    inputs=check.inputs,
    count=check.count,
    conclude=lambda c: protocol_of(c).conclude(),
    report=report.report,
    commands=(_from_a_test, _from_a_pool),
    proofs=check.proofs,
    proof_names=lambda c: ["regions"] * bool(len(c.regions.labels)),
    regions=Boxes,
    plan=Screening,
    other_figures=report.other_figures,
)
