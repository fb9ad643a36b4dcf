"""How often a small change to an input can make a classifier wrong."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Annotated, Any, Literal

import numpy as np

from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import CLASSIFIER, Class, Input, Sample
from pacjax.certificates._robust import report
from pacjax.certificates._robust.certify import RobustPlan, certify_robust, count, robust
from pacjax.certificates._robust.record import RobustCertificate
from pacjax.certificates._robust.stability import Stage
from pacjax.verify import Arithmetic, Model

POOL, TEST = Input("pool", "rows"), Input("test", "rows", labelled=True)


def _from_a_pool(
    model: Annotated[Model, CLASSIFIER],
    /,
    *,
    pool: Annotated[np.ndarray, POOL],
    design: Annotated[Any, Input("design", "rows", labelled=True, counted=False)] = None,
    budget: int = 500,
    radius: float | None = None,
    target: float | None = None,
    norm: Literal["inf", "2"] = "inf",
    domain: tuple[float, float] | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    method: Stage = "beta-crown",
    arithmetic: Arithmetic = "own",
    classes: Sequence[Class],
    progress: Progress,
    executor: Executor | None,
) -> RobustPlan:
    """If inputs may be changed a little: bound how often that can make an ONNX model wrong.

    With --pool, the first step writes a sheet of a few rows to label, and the second reads it back
    with --labels. With --test, whose rows are all labelled, there is one step.

    Example: `pacjax robust model.onnx --pool images.npz --target 0.1 --domain 0 1 --out plan`

    Args:
        model: The ONNX file.
        pool: Unlabelled rows, drawn at random and never used for anything else.
        design: Other rows with their labels, to choose the radius on. A validation set will do,
            but not the training data. Without it, a part of the pool is set aside.
        radius: The largest change to an input, in its own units.
        target: The bound that you want; the exit status is 1 if it is missed. With no --radius,
            the largest radius that should meet it is found.
        norm: inf limits the change of each feature, and 2 its Euclidean length.
        method: The last of the verifier's methods to try; beta-crown splits neurons.
    """
    return robust(
        model,
        pool,
        n_labels=base.check_budget(budget, "--budget"),
        radius=radius,
        target=target,
        norm=float(norm),
        domain=domain,
        design=design and (design.x, np.take(classes, design.y)),
        delta=delta,
        seed=seed,
        method=method,
        arithmetic=arithmetic,
        names=classes,
        progress=progress,
        executor=executor,
    )


def _from_a_test(
    model: Annotated[Model, CLASSIFIER],
    /,
    *,
    test: Annotated[Sample, TEST],
    radius: float | None = None,
    target: float | None = None,
    norm: Literal["inf", "2"] = "inf",
    domain: tuple[float, float] | None = None,
    delta: float = 0.05,
    method: Stage = "beta-crown",
    arithmetic: Arithmetic = "own",
    progress: Progress,
    executor: Executor | None,
) -> RobustCertificate:
    """Verify every row at its label.

    Args:
        test: Labelled rows, drawn at random and never used for anything else.
    """
    options: dict[str, Any] = {"domain": domain, "delta": delta, "method": method}
    options |= {"radius": radius, "target": target, "norm": float(norm), "arithmetic": arithmetic}
    return certify_robust(model, test, progress=progress, executor=executor, **options)


KIND = base.Kind(
    RobustCertificate,
    methods=("robust",),
    inputs=lambda c: [CLASSIFIER, TEST if c.labelled else POOL],
    count=count,
    conclude=RobustCertificate._conclude,
    report=report.report,
    commands=(_from_a_pool, _from_a_test),
    plan=RobustPlan,
    outcome=lambda c, _: c.target and base.against_target("a bound", c.risk_upper, c.target),
    least_target=None,
)
