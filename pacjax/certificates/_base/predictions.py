"""What any model said of some rows, and how true labels are matched with that."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, check_finite
from pacjax._frames import check_aligned, check_indexes, columns_of, index_of
from pacjax.certificates._base.black_box import named_columns
from pacjax.certificates._base.classes import (
    Class,
    among,
    are_names,
    as_classes,
    as_names,
    has_class,
)
from pacjax.certificates._base.samples import digest
from pacjax.verify.internal import Precision

# The class of every row, where the predictions are not classes but values.
_A_VALUE = 2**62


class Origin(NamedTuple):
    """How `predict` made some predictions. The last four are for verified radii."""

    model_hash: str
    score: str
    verifier: str | None = None
    max_radius: float | None = None
    domain: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    arithmetic: Precision | None = None


@dataclass(frozen=True, eq=False)
class Predictions:
    """What a model said of each row. It can be any model: trees, PyTorch, or a remote service.

    What it says of a row must depend on that row alone. Index it to take some of the rows.

    Attributes:
        classes: The class that it gave each row, as a whole number or a name. Where it gave none,
            give None, NaN or a blank name. That row counts as an error, and its confidence may be
            NaN. It is kept as "" among names, and as the least int64 among numbers.
        confidence: For each row a number that is higher where the model is likelier to be right,
            such as the probability of that class, or a margin. Given a column for each class, it is
            the greatest in the row.
        names: Every class that there is, if you know them. A label that is none of them is then
            refused. If they are names, a number in `classes` is a place in this list, from 0, and
            labels must be names.

    Examples:
        >>> said = Predictions(["cat", "dog", "cat"], [0.9, 0.6, 0.99])
        >>> said[1:].classes.tolist()
        ['dog', 'cat']
    """

    classes: np.ndarray
    confidence: np.ndarray | None
    names: np.ndarray | None
    # Only `predict` sets it, since a certificate takes its word that the radii are verified.
    _origin: Origin | None = field(default=None, init=False, repr=False)
    # That of the pandas object which the rows came from, to refuse labels in another order.
    _index: Any = field(default=None, init=False, repr=False)
    # A hash of the inputs or of their ids. Two sets that have the same one are known to line up.
    _rows: str | None = field(default=None, init=False, repr=False)

    def __init__(
        self,
        classes: ArrayLike | Sequence[Class],
        confidence: ArrayLike | None = None,
        *,
        names: ArrayLike | Sequence[Class] | None = None,
    ) -> None:
        check_aligned(classes=classes, confidence=confidence)
        said, scores, known = as_classes("classes", classes, gaps=True), None, None
        if not len(said):
            raise ValueError("predictions need at least one row")
        if names is not None:
            said = among("classes", said, known := as_names(names))
        if confidence is not None:
            scores = np.array(as_numbers("confidence", confidence), np.float64)
            if scores.shape[:1] != said.shape or scores.ndim > 2 or not scores.size:
                raise ValueError(
                    f"confidence must have a number, or one for each class, for each of the "
                    f"{len(said):,} rows, but has the shape {scores.shape}"
                )
            scores[~has_class(said)] = np.nan_to_num(scores[~has_class(said)], posinf=0, neginf=0)
            check_finite(confidence=scores)
            scores = scores.reshape(len(said), -1).max(axis=1)
        self.__setstate__({"classes": said, "confidence": scores, "names": known})
        self.__setstate__({"_index": index_of(classes)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for array in (value for value in state.values() if isinstance(value, np.ndarray)):
            array.flags.writeable = False

    @classmethod
    def from_probabilities(
        cls, probabilities: ArrayLike, names: ArrayLike | Sequence[Class] | None = None
    ) -> "Predictions":
        """From a column for each class, as `predict_proba` gives. The first wins a tie.

        A frame's columns are the names, unless you give others.
        """
        if columns := columns_of(probabilities):
            names, probabilities = named_columns(probabilities, columns, names)
        check_finite(probabilities=probabilities)
        table = np.asarray(as_numbers("probabilities", probabilities))
        known = as_classes("names", np.arange(table.shape[-1]) if names is None else names)
        if table.ndim != 2 or not 2 <= table.shape[1] == len(known):
            raise ValueError(
                f"probabilities must have a column for each of two or more classes, and names one "
                f"for each column, but they have the shapes {table.shape} and {known.shape}"
            )
        found = cls(known[table.argmax(axis=1)], table, names=known)
        found.__setstate__({"_index": index_of(probabilities)})
        return found

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: Any) -> "Predictions":
        scores = None if self.confidence is None else self.confidence[rows]
        some = Predictions(self.classes[rows], scores, names=self.names)
        index = None if self._index is None else self._index[np.arange(len(self))[rows]]
        taken = self._rows and self._rows + digest(np.arange(len(self))[rows])
        some.__setstate__({"_origin": self._origin, "_index": index, "_rows": taken})
        return some


def origin_of(predictions: Predictions) -> Origin | None:
    return predictions._origin


def for_rows(predictions: Predictions, sha256: str) -> Predictions:
    """Mark them as being for the rows that have this hash."""
    predictions.__setstate__({"_rows": sha256})
    return predictions


def are_aligned(old: Predictions, new: Predictions) -> bool:
    """Whether the inputs themselves, or an index that does more than count them, show it."""
    if old._rows is not None and old._rows == new._rows:
        return True
    ours, theirs = old._index, new._index
    if ours is None or theirs is None or not ours.equals(theirs):
        return False
    return bool(ours.name) or not (ours.dtype.kind == "i" and (np.diff(ours) == 1).all())


def rows_of(given: Any) -> Any:
    """The pandas index of some predictions or labels, if they have one."""
    return given._index if isinstance(given, Predictions) else index_of(given)


def check_rows(**given: Any) -> None:
    """Refuse predictions and labels whose pandas indexes show that their orders differ."""
    check_indexes(**{name: rows_of(value) for name, value in given.items()})


def check_predictions(name: str, given: Any) -> Predictions:
    if not isinstance(given, Predictions):
        raise TypeError(
            f"{name} must be pacjax.Predictions(classes, confidence), or what pacjax.predict "
            f"returns, not a {type(given).__name__}"
        )
    return given


def as_predictions(name: str, given: Any) -> Predictions:
    """Bare classes, or bare numbers with fractions, which are kept in place of the confidence."""
    if isinstance(given, Predictions):
        return given
    if not _has_fractions(given):
        return Predictions(given)
    found = Predictions(np.full(len(values := as_column(name, given)), _A_VALUE), values)
    found.__setstate__({"_index": index_of(given)})
    return found


def _has_fractions(values: Any) -> bool:
    found = np.asarray(values)
    return found.dtype.kind == "f" and bool((found[np.isfinite(found)] % 1).any())


def are_values(said: Predictions) -> bool:
    return bool(said.classes[0] == _A_VALUE)


def values_of(said: Predictions) -> np.ndarray:
    """A regressor's values or a judge's grades."""
    if are_names(said.classes) or not has_class(said.classes).all():
        raise ValueError("for this metric every prediction must be a number")
    return np.asarray(said.confidence if are_values(said) else said.classes, float)


def as_column(name: str, values: Any) -> np.ndarray:
    """A name or a number for each row."""
    if not _has_fractions(values):
        return as_classes(name, values)
    check_finite(**{name: (found := np.array(as_numbers(name, values), float))})
    if found.shape[1:] not in ((), (1,)) or not found.ndim:
        raise ValueError(f"{name} must be one number for each row, but has the shape {found.shape}")
    return found.ravel()


def as_values(labels: Any, n: int) -> np.ndarray:
    """True values."""
    if are_names(found := as_column("labels", labels)) or len(found) != n:
        raise ValueError(f"for this metric the labels must be {n:,} numbers, one for each row")
    return found.astype(float)


def known_classes(*models: Predictions) -> dict[str, Any]:
    """For a record: the classes that are known, and whether those are all that there are."""
    given = [one.classes[has_class(one.classes)] for one in models]
    if not all(map(len, given)):
        raise ValueError("a model gave no class for any row; check where its predictions came from")
    if len({*map(are_names, given)}) > 1:
        raise ValueError("one model's classes are names and the other's numbers; give both names=")
    lists = [
        np.unique(own) if one.names is None else one.names
        for one, own in zip(models, given, strict=True)
    ]
    classes = dict.fromkeys(name for part in lists for name in part.tolist())
    return {"classes": tuple(classes), "all_classes": all(one.names is not None for one in models)}


def as_labels(labels: Any, n: int, classes: Sequence[Class], all_classes: bool) -> np.ndarray:
    """True classes, spelt as the predictions are. One that was never predicted may stand."""
    found, known = as_classes("labels", labels), np.array(classes)
    if len(found) != n:
        raise ValueError(
            f"there must be {n:,} labels, one for each row, but there are {len(found):,}"
        )
    if all_classes or not n:
        return among("labels", found, known) if n else found
    if are_names(found) != are_names(known):
        raise ValueError(
            f"the labels are such as {found.item(0)!r}, but the predictions such as "
            f"{classes[0]!r}; give both as names or both as numbers"
        )
    folded = {str(name).casefold(): name for name in classes}
    for stranger in sorted({*np.unique(found).tolist()} - {*classes}):
        if (twin := folded.get(str(stranger).casefold())) is not None:
            raise ValueError(f"the label {stranger!r} is spelt {twin!r} in the predictions")
    return found


def is_between(label: Class, classes: Sequence[Class]) -> bool:
    """A model may never pick some of many numbered classes, but those lie among the others.

    Two are not many: a 0 between -1 and 1 is likelier to be one of them, numbered another way.
    """
    numbers = [name for name in classes if isinstance(name, int)]
    return isinstance(label, int) and len(numbers) > 2 and min(numbers) < label < max(numbers)


def refuse_strangers(labels: Sequence[Class], classes: Sequence[Class], never: str) -> None:
    """For a claim that a misspelt or misnumbered label could make false, and not just weaker."""
    known = {*classes}
    for label in dict.fromkeys(labels):
        if label not in known and not is_between(label, classes):
            raise ValueError(
                f"{never} the label {label!r}; correct it, or if it is a class, list it in names= "
                "or --classes"
            )


def label_warnings(picks: Any, labels: Any, classes: Sequence[Class]) -> list[str]:
    """Such slips only raise an upper bound, but they waste the labels."""
    picks, labels, known = np.asarray(picks), np.asarray(labels), {*classes}
    strangers = labels[np.array([label not in known for label in labels.tolist()], bool)]
    if len(strangers) > 0.05 * len(labels) and len(labels) > 10 * len(classes):
        return [
            f"{len(strangers):,} labels, such as {strangers.item(0)!r}, are a class that the "
            "model never predicts, so they count as errors. Check their spelling and numbering."
        ]
    if (picks != labels).sum() > 10 + 0.9 * len(labels):
        return ["Nearly every label differs from its prediction. Check that the rows are the same."]
    if unanswered := np.count_nonzero(~has_class(picks)):
        return [f"The model gave no class for {unanswered:,} labelled rows, which count as errors."]
    return []


def hash_of(classes: np.ndarray, *scores: np.ndarray) -> str:
    names, codes = np.unique(classes, return_inverse=True)
    return hashlib.sha256(
        f"{json.dumps(names.tolist())}{digest(codes, *scores)}".encode()
    ).hexdigest()


def hash_of_predictions(said: Predictions, *, scored: bool) -> str:
    """Scores that a check computes again from a model may round otherwise, so are not `scored`."""
    return hash_of(
        said.classes, *([said.confidence] if scored and said.confidence is not None else [])
    )


def model_hashes(**models: Predictions) -> dict[str, str]:
    """Those of the models that `predict` ran."""
    return {name: one._origin.model_hash for name, one in models.items() if one._origin}
