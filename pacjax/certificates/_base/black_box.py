"""Models that can only be called: NumPy functions, scikit-learn estimators and PyTorch modules."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import special

from pacjax import _frames
from pacjax._arguments import as_numbers, require
from pacjax._extras import optional
from pacjax._progress import Progress, silent
from pacjax.certificates._base.classes import among, are_names, as_classes, as_names, has_class

_STAGE = "Running the model"


class Said(NamedTuple):
    """The arguments of `Predictions`."""

    classes: np.ndarray
    confidence: np.ndarray | None
    names: np.ndarray | None


def winners(outputs: np.ndarray, names: Any) -> Said:
    """From scores of shape (rows, classes): the first of the highest, and its probability."""
    best, n_classes = outputs.max(axis=1), outputs.shape[1]
    require(np.isfinite(best), "the model's outputs must be finite", **{"the greatest": best})
    known = as_names(np.arange(n_classes) if names is None else names)
    if len(known) != n_classes:
        raise ValueError(f"names must list the model's {n_classes} classes, not {len(known)}")
    # Row by row, so that no row's score depends on another's.
    sum_to_one = (outputs >= 0).all(axis=1) & (abs(outputs.sum(axis=1) - 1) < 1e-4)
    confidence = np.where(sum_to_one, best, special.softmax(outputs, axis=1).max(axis=1))
    return Said(known[outputs.argmax(axis=1)], confidence, known)


def is_an_estimator(model: Any) -> bool:
    """A Keras model has these methods too, but it can be called, as no estimator can."""
    return hasattr(model, "predict") and (hasattr(model, "classes_") or not callable(model))


def as_rows(x: Any) -> Any:
    """One or more rows of anything, in a form that can be sliced."""
    if isinstance(x, str | dict) or not hasattr(x, "__len__") or getattr(x, "ndim", 1) == 0:
        raise TypeError(f"x must stack one or more rows, but is a {type(x).__name__}")
    if not (x.shape[0] if hasattr(x, "shape") else len(x)):
        raise ValueError("x must stack one or more rows, but has none")
    return x.tocsr() if scipy.sparse.issparse(x) else x


def _batches(x: Any, size: int, progress: Progress, call: Callable[[Any], Said]) -> Said:
    """`call` on consecutive rows, of the same type as `x`."""
    n, parts = x.shape[0] if hasattr(x, "shape") else len(x), []
    for start in range(0, n, size):
        progress(_STAGE, start, n)
        asked = min(size, n - start)
        try:
            parts.append(call(getattr(x, "iloc", x)[start : start + size]))
        except Exception as error:
            error.add_note(f"The model was given rows {start:,} to {start + asked - 1:,} of x.")
            raise
        if len(parts[-1].classes) != asked:
            raise ValueError(
                f"the model was given a batch of {asked:,} rows, but answered for "
                f"{len(parts[-1].classes):,}; return one class or one row of scores for each"
            )
    progress(_STAGE, n, n)
    answers = [p for p in parts if has_class(p.classes).any()]
    forms = {(are_names(p.classes), p.confidence is None, str(p.names)) for p in answers}
    if len(forms) > 1:
        raise ValueError("the model must answer in one form, with the same classes, in every batch")
    classes, confidence, _ = zip(*parts, strict=True)
    if len(answers) < len(parts):  # a batch with no class does not show whether they are names
        classes = tuple(np.where(has_class(part), part.astype(object), None) for part in classes)
    scores = None if any(part is None for part in confidence) else np.concatenate(confidence)
    return Said(
        as_classes("the model's classes", np.concatenate(classes), gaps=True),
        scores,
        parts[0].names,
    )


def _names_of(estimator: Any, names: Any) -> np.ndarray:
    """Its own classes, or `names` for those that it only numbers from 0."""
    if not hasattr(estimator, "classes_"):
        raise TypeError(
            f"the {type(estimator).__name__} has no classes_, so it is not a fitted classifier; "
            "fit it, or give a function of a batch with batched=True"
        )
    if isinstance(estimator.classes_, list) and np.ndim(estimator.classes_[0]):
        raise ValueError("the estimator has several outputs; give a function that returns one")
    own = as_names(estimator.classes_)
    if names is None:
        return own
    given = as_names(names)
    renames = given.dtype.kind == "U" and own.tolist() == [*range(len(given))]
    if not (renames or given.tolist() == own.tolist()):
        raise ValueError(f"the estimator's classes are {own.tolist()!r:.200}; leave out names")
    return given


def run_estimator(estimator: Any, x: Any, names: Any, size: int, progress: Progress) -> Said:
    """Its class is that of `predict`, which a tuned threshold can set apart from the likeliest."""
    known = _names_of(estimator, names)
    order = known.argsort()

    def call(rows: Any) -> Said:
        name, confidence = "the estimator's predictions", None
        classes = among(name, as_classes(name, estimator.predict(rows)), known)
        own = np.arange(len(classes)), order[known[order].searchsorted(classes)]
        if hasattr(estimator, "predict_proba"):
            confidence = np.asarray(estimator.predict_proba(rows), np.float64)[own]
        elif hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(rows), np.float64)
            scores = np.c_[np.zeros(len(scores)), scores] if scores.ndim == 1 else scores
            if scores.shape[1] != len(known) or (
                len(known) > 2 and getattr(estimator, "decision_function_shape", "") == "ovo"
            ):
                raise ValueError(
                    "the estimator scores pairs of classes; set decision_function_shape='ovr'"
                )
            confidence = special.softmax(scores, axis=1)[own]
        return Said(classes, confidence, known)

    return _batches(x, size, progress, call)


def _understood(answer: Any, names: Any) -> Said:
    """What a function returned for a batch."""
    if isinstance(answer, tuple | dict) or answer is None:
        raise TypeError(
            f"the model must return an array of classes or of scores, not a {type(answer).__name__}"
        )
    shape = np.shape(answer)
    if len(shape) == 2 and shape[1] > 1:
        if columns := _frames.columns_of(answer):
            names, answer = named_columns(answer, columns, names)
        return winners(np.asarray(as_numbers("the model's scores", answer), np.float64), names)
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(
            f"the model must return the shape (rows,) for classes or (rows, classes) for scores, "
            f"not {shape}"
        )
    if np.asarray(answer).dtype.kind == "f":
        raise ValueError(
            "the model returns one float a row, which could be a class, a probability or a logit; "
            "return .astype(int) for classes, np.c_[1 - p, p] for probabilities, or "
            "np.c_[0 * z, z] for logits"
        )
    classes, known = as_classes("the model's classes", answer, gaps=True), None
    if names is not None:
        classes = among("the model's classes", classes, known := as_names(names))
    return Said(classes, None, known)


def named_columns(scores: Any, columns: tuple[str, ...], names: Any) -> tuple[Any, Any]:
    """The classes of a frame of scores, and the frame in their order. `names` come first."""
    if _frames.are_numbered(columns):
        return names, scores
    if names is not None:
        return names, _frames.in_order_of(tuple(map(str, as_names(names).tolist())), scores)
    are_numbers = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in columns)
    return [*map(int, columns)] if are_numbers else columns, scores


def run_function(function: Any, x: Any, names: Any, size: int, progress: Progress) -> Said:
    """It gets NumPy arrays, but an estimator's own method gets what the estimator would."""
    if not callable(function):
        raise TypeError(f"the model must be a function or an estimator, not {function!r:.60}")
    if hasattr(owner := getattr(function, "__self__", None), "classes_"):
        names = _names_of(owner, names)
    elif _frames.is_frame(x):
        try:
            x = _frames.as_array("x", x)
        except TypeError:  # a model may take text
            x = x.to_numpy()
    elif not scipy.sparse.issparse(x):
        x = np.asanyarray(x)

    def call(rows: Any) -> Said:
        # A copy, since a function may scale its inputs in place.
        return _understood(function(rows.copy() if isinstance(rows, np.ndarray) else rows), names)

    said = _batches(x, size, progress, call)
    # A function of one example can fit a batch by chance, and one that normalises over the batch
    # always does. A few rows on their own show either, in a number that is no other axis' length.
    few = 3 if said.names is not None and len(said.names) == 2 else 2

    def repeats(n: int) -> bool:
        again = _batches(getattr(x, "iloc", x)[:n], n, silent, call)
        if said.confidence is None or again.confidence is None:
            return np.array_equal(again.classes, said.classes[:n])
        return np.allclose(again.confidence, said.confidence[:n], rtol=0, atol=0.01)

    # A model that answers at random is another matter, and does not repeat a whole batch either.
    if (first := min(size, len(said.classes))) > few and not repeats(few) and repeats(first):
        raise ValueError(
            f"the model answered otherwise when given the first {few} rows alone, so what it says "
            "of a row depends on the others in its batch; put it in evaluation mode, and give it "
            "fixed statistics for any scaling"
        )
    return said


def run_module(module: Any, x: Any, names: Any, size: int, progress: Progress) -> Said:
    """In evaluation mode, on its own device and in its own precision. Its modes are put back."""
    torch, modes = optional("torch"), {part: part.training for part in module.modules()}
    like = next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(0))

    def call(rows: np.ndarray) -> Any:
        batch = torch.as_tensor(rows, device=like.device)
        found = module(batch.to(like.dtype) if batch.is_floating_point() else batch)
        if not isinstance(found, torch.Tensor):
            return found
        return (found.double() if found.is_floating_point() else found).cpu().numpy()

    x = x.detach().cpu() if isinstance(x, torch.Tensor) else x
    try:
        module.eval()
        with torch.no_grad():
            return run_function(call, x, names, size, progress)
    finally:
        for part, training in modes.items():
            part.training = training
