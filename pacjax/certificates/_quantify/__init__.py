"""Intervals for the probability of a failure, under a known distribution."""

from typing import Annotated, Any

import numpy as np

from pacjax._branching import Tree
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Input
from pacjax.certificates._quantify import check, report
from pacjax.certificates._quantify.quantify import Method, quantify
from pacjax.certificates._quantify.record import Quantification, conclude
from pacjax.distributions import Distribution, truncated_normal
from pacjax.properties import Property
from pacjax.verify import Arithmetic, Model

MODEL, PROPERTY = Input("model", "model"), Input("property", "property", counted=False)


def _with_normals(specifications: list[str], limits: tuple[Any, Any]) -> Distribution:
    mean, std = np.zeros(len(limits[0])), np.full(len(limits[0]), np.inf)
    for text in specifications:
        name, _, values = text.partition("=")
        try:
            index = range(len(mean)).index(int(name.strip().upper().removeprefix("X").lstrip("_")))
            if std[index] < np.inf:
                raise ValueError("given twice")
            mean[index], std[index] = map(float, values.split(","))
        except ValueError:
            raise ValueError(
                f"cannot use --normal {text}; give INPUT=MEAN,STD once for an input from X_0 to "
                f"X_{len(mean) - 1}, such as X_0=0.5,0.1"
            ) from None
    return truncated_normal(mean, std, lower=limits[0], upper=limits[1])


def _distribution(unsafe: Property, written: Any, normal: list[str] | None) -> Distribution | None:
    if written is not None and normal:
        raise ValueError("give --distribution or --normal, not both")
    if normal and len(unsafe.cases) > 1:
        raise ValueError("--normal needs a property with one input box; use --distribution")
    limits = unsafe.cases[0][:2] if len(unsafe.cases) == 1 else (None, None)
    if written is None:
        return _with_normals(normal, limits) if normal else None
    try:
        return Distribution.from_dict(written, limits, features=unsafe.n_inputs)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file of --distribution is not a distribution: {error}") from None


def _command(
    model: Annotated[Model, MODEL],
    property: Annotated[Property, PROPERTY],
    /,
    *,
    seconds: float | None = None,
    boxes: int | None = None,
    samples: float | None = None,
    delta: float = 0.05,
    seed: int | None = None,
    normal: list[str] | None = None,
    distribution: Annotated[Any, Input("distribution", "json")] = None,
    method: Method = "auto",
    arithmetic: Arithmetic = "own",
    features: str | None = None,
    outputs: str | None = None,
    progress: Progress,
    note: base.Note,
) -> Quantification:
    """If you know the inputs' distribution: bound how often a model breaks a VNN-LIB property.

    Regions of inputs are proved safe or unsafe, and the rest is sampled. The inputs are uniform on
    the property's boxes, unless a flag says otherwise. Ctrl-C ends it early with a valid result.

    Example: `pacjax quantify model.onnx property.vnnlib --seconds 60 --out result`

    Args:
        model: The ONNX file.
        property: The VNN-LIB file, whose assertions describe what is unsafe.
        seconds: The time limit, with start-up and compiling; 60 unless --boxes is given.
        boxes: The most boxes to bound. With --seed and no --seconds, the result is reproducible.
        samples: How many points to draw; by default what the time allows, or else a million.
        seed: Sets the draws. By default it is a fresh one, which is recorded.
        normal: Make one input normal, cut to the property's box, as X_0=MEAN,STD. Repeatable.
        distribution: A JSON file with a mixture of such products, or a mean and a covariance.
        method: Split boxes, or verify a polytope, which suits many inputs; auto chooses.
    """
    inputs = _distribution(property, distribution, normal)
    options: dict[str, Any] = {"seconds": seconds, "boxes": boxes, "samples": samples}
    options |= {"method": method, "arithmetic": arithmetic}
    options |= {"features": base.names_in(features), "outputs": base.names_in(outputs)}
    found = quantify(model, property, inputs, delta=delta, seed=seed, progress=progress, **options)
    if found.mass_lower < 0.01:
        note(
            "Almost nothing was proved, so this is about as good as Monte Carlo. Proofs pay when "
            "few inputs vary or the noise is small."
        )
    return found


KIND = base.Kind(
    Quantification,
    methods=("quantify",),
    inputs=lambda _: [MODEL, PROPERTY],
    count=check.count,
    conclude=conclude,
    report=report.report,
    commands=(_command,),
    proofs=check.proofs,
    proof_names=check.proof_names,
    bound=check.arithmetic,
    regions=Tree,
    other_figures=report.other_figures,
)
