"""From inputs that seem to fail to counterexamples: proved to fail, and failing when really run."""

from collections.abc import Iterable

import numpy as np

from pacjax._branching import PointVerifier, Problem
from pacjax._jaxprs import float_types
from pacjax._precision import double_precision
from pacjax.certificates._base import ModelUnderTest
from pacjax.certificates._quantify.record import Counterexample
from pacjax.properties import Property


def in_single_precision(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Each point moved to a neighbour in float32 within its box, along each axis that has one."""
    moved, (lower, upper, *_) = points.copy(), problem.roots
    for x in moved:
        root = ((lower <= x) & (x <= upper)).all(axis=1).argmax()
        with np.errstate(over="ignore"):
            near = x.astype(np.float32)
        beyond = np.nextafter(near, np.where(near < x, np.inf, -np.inf).astype(np.float32))
        fits = [(lower[root] <= at) & (at <= upper[root]) for at in (near, beyond)]
        x[:] = np.select(fits, [near, beyond], x)
    return moved


def deployed_model(tested: ModelUnderTest) -> ModelUnderTest:
    """The model in float32 if that is its own arithmetic, as an ONNX file's mostly is."""
    kinds = float_types(tested.program, tested.function)
    if tested.example.dtype == np.float32 or "float32" not in kinds:
        return tested
    return ModelUnderTest.of(tested.function, tested.example.shape, np.float32, verified=False)


def confirm_counterexamples(
    problem: Problem,
    model: ModelUnderTest,
    unsafe: Property,
    points: Iterable[np.ndarray],
    most: int,
    proved: bool = True,
) -> tuple[Counterexample, ...]:
    """The first of these points that fail when the model is run, and are `proved` to as well."""
    found, (lower, upper, *_) = [], problem.roots
    unsettled = np.array([[False], [True]])  # not proved to fail, nor to pass
    with double_precision():
        verifier = PointVerifier(problem)
    for point in points:
        x = problem.inputs_at(point)
        (y,) = model.run(x.reshape(1, *model.example.shape))
        if not (np.isfinite(y).all() and unsafe.fails(x, y)):
            continue
        with double_precision():
            roots = np.flatnonzero(((lower <= point) & (point <= upper)).all(axis=1))[:, None]
            if not proved or any(verifier.finish(point[None], r, unsettled)[0, 0] for r in roots):
                found.append(Counterexample(tuple(x.tolist()), tuple(y.tolist())))
        if len(found) == most:
            break
    return tuple(found)
