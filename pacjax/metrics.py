"""What a certificate from predictions can bound: precision, recall, F1, a share, a cost or a mean.

Each is a ratio of two means over the rows, E a / E b, so one estimator serves them all. Give one as
`metric=` to `stratify`, `compare` or `certify_predictions`, or a list to bound several at once.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, require
from pacjax._escaping import printable

__all__ = [
    "Metric",
    "absolute_error",
    "cost",
    "custom",
    "error_rate",
    "f1",
    "false_positive_rate",
    "mean",
    "parse",
    "precision",
    "recall",
    "share",
    "squared_error",
]

Class = int | str
Side = Literal["high", "low", "both"]

# The terms a and b, from whether a row is predicted to be of the class and whether it truly is.
_OF_A_CLASS: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "precision": lambda said, true: (said * true, said),
    "recall": lambda said, true: (said * true, true),
    "f1": lambda said, true: (said * true, (said + true) / 2),
    "false-positive-rate": lambda said, true: (said * (1 - true), 1 - true),
    "share": lambda said, true: (true, 1 + 0 * true),
}
# The value whose mean is taken, from a prediction and a label that are numbers.
_OF_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda said, true: true,
    "absolute-error": lambda said, true: abs(said - true),
    "squared-error": lambda said, true: (said - true) ** 2,
}
_WORDS = {
    "f1": "F1",
    "false-positive-rate": "false-positive rate",
    "cost": "mean cost",
    "absolute-error": "mean absolute error",
    "squared-error": "mean squared error",
    "custom": "mean of the user's function",
}


@dataclass(frozen=True)
class Metric:
    """A number to bound. Make one with the functions of this module.

    Attributes:
        name: As the command line spells it.
        bad_side: Which values are the worse: that side is bounded.
        of_class: The class that it is about, if any.
        span: The least and the greatest that it can be.
        label_span: The same for labels and predictions, if they are numbers.
        costs: By label and then by prediction, in the order of `classes`.
        at_least: With `at_most`, its target, if it has one.
    """

    name: str
    bad_side: Side
    of_class: Class | None = None
    span: tuple[float, float] = (0.0, 1.0)
    label_span: tuple[float, float] | None = None
    costs: tuple[tuple[float, ...], ...] = ()
    classes: tuple[Class, ...] = ()
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        words = _WORDS.get(self.name, self.name.replace("-", " "))
        return printable(words if self.of_class is None else f"{words} of class {self.of_class}")

    def meeting(self, target: float | tuple[float | None, float | None]) -> "Metric":
        """The same metric with a target, for a gate or to label in batches.

        Args:
            target: The worst value that will do; for a share or a mean, the highest. Or a pair
                (at least, at most), of which either may be None.
        """
        if not isinstance(target, tuple | list):
            target = (target, None) if self.bad_side == "low" else (None, target)
        ends = [None if end is None else float(as_numbers("target", end)) for end in target]
        if len(ends) != 2 or not all(end is None or math.isfinite(end) for end in ends):
            raise ValueError("a target must be a finite number, or a pair (at least, at most)")
        return self._with(at_least=ends[0], at_most=ends[1])

    def _with(self, **changes: Any) -> "Metric":
        """Unlike `replace`, it keeps the user's function, which is no field and is never saved."""
        vars(changed := copy.copy(self)).update(changes)
        return changed

    @property
    def _is_computable(self) -> bool:
        return self.name != "custom" or "_function" in vars(self)

    def _terms(self, said: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's a and b, scaled so that 0 <= a <= b <= 1."""
        if self.of_class is not None:
            return self._given(said, labels == self.of_class)
        if self.name == "error-rate":
            values = said != labels
        elif self.name == "cost":
            values = np.array(self.costs)[self._places(labels), self._places(said)]
        elif self.name == "custom":
            values = np.asarray(vars(self)["_function"](said, labels), float)
            if values.shape != labels.shape:
                raise ValueError("the metric's function must return one number for each row")
            _check_range("the function's values", values, self.span)
        else:
            assert self.label_span is not None
            _check_range("the labels", labels, self.label_span)
            values = _OF_NUMBERS[self.name](said, labels)
        return self._scaled(values)

    def _ends(self, said: np.ndarray) -> np.ndarray:
        """The two ends of the segment on which a row's terms lie, whatever its label."""
        if self.of_class is not None:
            return np.stack([self._given(said, np.full(len(said), true)) for true in (0, 1)])
        low, high = (np.full(len(said), end) for end in self.span)
        if self.name == "cost":
            low, high = np.sort(self.costs, axis=0)[[0, -1]][:, self._places(said)]
        elif self.name in ("absolute-error", "squared-error") and self.label_span:
            _check_range("the predictions", said, self.label_span)
            high = np.maximum(*(_OF_NUMBERS[self.name](said, end) for end in self.label_span))
        return np.stack([self._scaled(low), self._scaled(high)])

    def _given(self, said: np.ndarray, true: np.ndarray) -> np.ndarray:
        return np.stack(_OF_A_CLASS[self.name](1.0 * (said == self.of_class), 1.0 * true))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        low, high = self.span
        return np.stack([((values - low) / (high - low)).clip(0, 1), np.ones(len(values))])

    def _places(self, classes: np.ndarray) -> np.ndarray:
        names, codes = np.unique(classes, return_inverse=True)
        for name in (name for name in names.tolist() if name not in self.classes):
            raise ValueError(f"the costs have no class {name!r}; they are for {[*self.classes]}")
        return np.array([*map(self.classes.index, names.tolist())], int)[codes]


def _check_range(name: str, values: np.ndarray, span: tuple[float, float]) -> None:
    holds = (span[0] <= values) & (values <= span[1])
    require(holds, "{} must lie in the stated range, {:g} to {:g}".format(name, *span), one=values)


def _span(lower: Any, upper: Any) -> tuple[float, float]:
    ends = float(as_numbers("lower", lower)), float(as_numbers("upper", upper))
    if not -1e100 < ends[0] < ends[1] < 1e100:
        raise ValueError(f"lower must be under upper, and both finite, but they are {ends}")
    return ends


def _a_class(given: Any) -> Class:
    found = np.asarray(given).item() if np.ndim(given) == 0 else None
    if isinstance(found, str):
        return found.strip()
    if not isinstance(found, int | float) or found % 1:
        raise ValueError(f"a class must be a whole number or a name, but is {given!r:.40}")
    return int(found)


def error_rate() -> Metric:
    """How often the prediction is not the label."""
    return Metric("error-rate", "high")


def precision(of_class: Class) -> Metric:
    """Of the rows predicted to be of this class, the share that are."""
    return Metric("precision", "low", _a_class(of_class))


def recall(of_class: Class) -> Metric:
    """Of the rows of this class, the share that are predicted to be."""
    return Metric("recall", "low", _a_class(of_class))


def f1(of_class: Class) -> Metric:
    """The harmonic mean of this class's precision and recall."""
    return Metric("f1", "low", _a_class(of_class))


def false_positive_rate(of_class: Class) -> Metric:
    """Of the rows of other classes, the share that are predicted to be of this one."""
    return Metric("false-positive-rate", "high", _a_class(of_class))


def share(of_class: Class) -> Metric:
    """The share of rows that truly are of this class. The predictions are only a guide."""
    return Metric("share", "both", _a_class(of_class))


def mean(lower: float, upper: float) -> Metric:
    """The mean of labels that are numbers in this range. The predictions are only a guide."""
    return Metric("mean", "both", span=_span(lower, upper), label_span=_span(lower, upper))


def absolute_error(lower: float, upper: float) -> Metric:
    """The mean of |prediction - label|, where both are numbers in this range."""
    low, high = span = _span(lower, upper)
    return Metric("absolute-error", "high", span=(0.0, high - low), label_span=span)


def squared_error(lower: float, upper: float) -> Metric:
    """The mean of (prediction - label)², where both are numbers in this range."""
    low, high = span = _span(lower, upper)
    return Metric("squared-error", "high", span=(0.0, (high - low) ** 2), label_span=span)


def cost(matrix: ArrayLike, classes: Sequence[Class] | None = None) -> Metric:
    """The mean of `matrix[label][prediction]`, in the order of `classes`, or else from class 0."""
    table = np.asarray(as_numbers("matrix", matrix), float)
    names = (*map(_a_class, range(len(np.atleast_1d(table))) if classes is None else classes),)
    if table.shape != (len({*names}),) * 2 or len(names) != len(table):
        raise ValueError(f"matrix needs a row and a column for each class, but is {table.shape}")
    span, costs = _span(table.min(), table.max()), (*map(tuple, table.tolist()),)
    return Metric("cost", "high", span=span, costs=costs, classes=names)


def custom(
    function: Callable[[np.ndarray, np.ndarray], ArrayLike],
    lower: float,
    upper: float,
    *,
    bad_side: Side = "both",
) -> Metric:
    """The mean of your own `function(predictions, labels)`, which has a value for each row.

    Each value must depend on its own row alone, and lie in this range. The function is not saved,
    so the check of a saved certificate takes its values on trust.
    """
    if bad_side not in ("high", "low", "both"):
        raise ValueError(f"bad_side must be 'high', 'low' or 'both', but is {bad_side!r}")
    return Metric("custom", bad_side, span=_span(lower, upper))._with(_function=function)


def parse(text: str, classes: Sequence[Class] = ()) -> Metric:
    """A metric as `--metric` spells it, among these classes.

    Examples:
        >>> parse("precision:spam@0.9") == precision("spam").meeting(0.9)
        True
        >>> parse("mean:0:3@1.5..") == mean(0, 3).meeting((1.5, None))
        True
        >>> parse("cost:ham=0,1:spam=9,0") == cost([[0, 1], [9, 0]], ["ham", "spam"])
        True
    """

    def a_class(word: str) -> Class:
        number = int(word) if word.removeprefix("-").isdecimal() else word
        return {str(name): name for name in classes}.get(word, number)

    body, target = text.rsplit("@", 1) if "@" in text else (text, "")
    name, _, rest = body.strip().partition(":")
    name = name.lower().replace("_", "-")
    make = globals().get(name.replace("-", "_"), error_rate)
    try:
        if name in _OF_A_CLASS and rest:
            found: Metric = make(a_class(rest))
        elif name in _OF_NUMBERS:
            found = make(*map(float, rest.split(":")))
        elif name == "cost":
            rows = dict(row.split("=") for row in rest.split(":"))
            table = np.array([row.split(",") for row in rows.values()], float)
            found = cost(table, [*map(a_class, rows)])
        else:
            found = {"error-rate": error_rate()}[name + rest]
        if ".." in target:
            low, high = (float(end) if end else None for end in target.split(".."))
            return found.meeting((low, high))
        return found.meeting(float(target)) if "@" in text else found
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            f"{text!r:.60} is no metric; write error-rate, {':CLASS, '.join(_OF_A_CLASS)}:CLASS, "
            f"{':LOW:HIGH, '.join(_OF_NUMBERS)}:LOW:HIGH or cost:a=0,1:b=9,0, with any target "
            "after it as @0.9"
        ) from None
