"""`predict`: what a model says of each row, and how sure it is."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from jax import Array

from pacjax._arguments import as_numbers, check_count, float_type, require
from pacjax._frames import index_of
from pacjax._jaxprs import is_a_torch_module
from pacjax._precision import precision
from pacjax._progress import Progress, silent
from pacjax.certificates._base import black_box
from pacjax.certificates._base.classes import Class
from pacjax.certificates._base.model import ModelUnderTest
from pacjax.certificates._base.model_hash import provenance
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.predictions import Origin, Predictions
from pacjax.certificates._base.samples import digest, inputs
from pacjax.regions import Boxes
from pacjax.regions.internal import largest_radii
from pacjax.verify import Arithmetic, Domain, Method, Model
from pacjax.verify.internal import check_domain, check_method, check_radius

# A radius from the search may just fail with rounding allowed for. It is tried at these sizes.
_SHRINKAGES = (1e-4, 1e-2, 0.5)
_ANYWHERE = (-np.inf, np.inf)


def predict(
    model: Any,
    x: Any,
    *,
    score: Literal["confidence", "radius"] = "confidence",
    max_radius: float = 1.0,
    method: Method = "crown",
    domain: Domain | None = None,
    names: Sequence[Class] | None = None,
    progress: Progress = silent,
    batched: bool = False,
    batch_size: int = 1024,
    arithmetic: Arithmetic = "own",
) -> Predictions:
    """Run a classifier on each row, and score how sure it is. This is not traceable.

    Args:
        model: A JAX function from one example to a vector of scores; a fitted scikit-learn
            classifier; a PyTorch module; or with `batched`, any function.
            Of equal scores, the first wins.
        x: The inputs, stacked, or a frame. For JAX they must be floats. An estimator gets them as
            they are, so it may take text or a sparse matrix.
        score: "confidence" is the winning class's probability: its output if the outputs are
            probabilities, and otherwise their softmax. "radius" is the half-width of a cube around
            the input in which the class is proved not to change. It is 0 where nothing is
            proved, and needs a JAX model.
        max_radius: The largest radius to try.
        method: How to verify it: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the cubes are clipped.
        names: The classes, in the order of the model's outputs. An estimator has its own.
        progress: Called with a stage's name, the work done and the total.
        batched: The model is not to be traced. It takes a NumPy array of rows, and returns scores
            of shape (rows, classes), or else one class a row, as an integer or a name.
        batch_size: The most rows that such a function, or an estimator, is given at once.
        arithmetic: What a radius holds for, as in `verify.trace`.

    Examples:
        >>> import jax.numpy as jnp
        >>> said = predict(lambda x: jnp.concatenate([-x, x]), [[0.25], [-3.0]], score="radius")
        >>> said.classes.tolist(), said.confidence.round(2).tolist()
        ([1, 0], [0.25, 1.0])
        >>> in_numpy = lambda rows: np.where(rows[:, 0] > 0, "dog", "cat")
        >>> predict(in_numpy, [[0.25], [-3.0]], batched=True).classes.tolist()
        ['dog', 'cat']
    """
    if score not in ("confidence", "radius"):
        raise ValueError(f'score must be "confidence" or "radius", but is {score!r}')
    check_method(method)
    check_radius("max_radius", max_radius)
    check_count("batch_size", batch_size, 1)
    Naming.of(None, {"x": x}, domain=domain)
    origin = None
    run: Callable[..., Any] | None = black_box.run_function if batched else None
    if is_a_torch_module(model):
        run = black_box.run_module
    elif black_box.is_an_estimator(model):
        run = black_box.run_estimator
    if run is not None:
        if score == "radius":
            raise ValueError(
                "a radius must be proved, so it needs a JAX model; convert this one with "
                "from_torch, or export it to ONNX and open it with load_onnx, or score by "
                "confidence"
            )
        classes, scores, known = run(model, black_box.as_rows(x), names, batch_size, progress)
    else:
        points = inputs("the", x)
        tested = _trace(model, points, float_type(x), score == "radius", arithmetic)
        outputs = tested.run(points)
        classes, scores, known = black_box.winners(outputs, names)
        origin = Origin(provenance(tested)["hashes"]["model"], score)
        if score == "radius":
            most, picks = float(max_radius), outputs.argmax(axis=1)
            ends = tuple(np.asarray(as_numbers("domain", e), float) for e in domain or _ANYWHERE)
            with precision(x64=tested.x64):
                scores = _verified_radii(tested, points, picks, most, method, ends, progress)
            stated: Any = domain and tuple(
                tuple(end.clip(-1e308, 1e308).ravel().tolist()) for end in ends
            )
            origin = Origin(*origin[:2], method, most, stated, tested.arithmetic)
    found, values = Predictions(classes, scores, names=known), getattr(x, "values", x)
    is_numeric = isinstance(values, np.ndarray | Array) and values.dtype.kind in "biuf"
    rows = digest(values) if is_numeric else None
    found.__setstate__({"_origin": origin, "_index": index_of(x), "_rows": rows})
    return found


def _trace(
    model: Model, points: np.ndarray, dtype: Any, verified: bool, arithmetic: Arithmetic
) -> ModelUnderTest:
    """A function that JAX cannot trace is never tried on a batch: it may take either."""
    advice = (
        "if it is not a JAX function of one example, have it take a batch, and give batched=True"
    )
    if hasattr(getattr(model, "__self__", None), "classes_"):
        raise TypeError("give predict the estimator itself, or this method with batched=True")
    try:
        return ModelUnderTest.classifier(
            model, points.shape[1:], dtype, verified=verified, arithmetic=arithmetic
        )
    except Exception as error:
        error.add_note(f"The model was given one example of shape {points.shape[1:]}; {advice}.")
        raise


def _verified_radii(
    model: ModelUnderTest,
    x: np.ndarray,
    picks: np.ndarray,
    most: float,
    method: Method,
    ends: tuple[np.ndarray, ...],
    progress: Progress,
) -> np.ndarray:
    """Search in the model's precision, then prove each cube again as a certificate needs it."""
    lower, upper = ends
    require((lower <= x) & (x <= upper), "the inputs must lie in the domain", one=x)
    centres, x = x.astype(model.example.dtype), x.astype(np.float64)
    domain = check_domain((lower, upper), "x", model.example, centres.dtype)
    searched = largest_radii(
        model.graph.covering(None), centres, picks, most, method, domain, progress
    )
    radii, rows = np.zeros(len(x)), np.flatnonzero(searched > 0)
    for shrinkage in _SHRINKAGES:
        trial = searched[rows].astype(np.float64) * (1 - shrinkage)
        reach = trial.reshape(-1, *[1] * model.example.ndim)
        cubes = Boxes(
            np.maximum(np.nextafter(x[rows] - reach, -math.inf), lower),
            np.minimum(np.nextafter(x[rows] + reach, math.inf), upper),
            picks[rows],
        )
        holds = model.verifies(cubes, method, "Verifying again in float64", progress)
        radii[rows[holds]], rows, progress = trial[holds], rows[~holds], silent
    return radii
