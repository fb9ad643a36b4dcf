"""What any model said of some rows, from a file: every row as written, or the file is refused."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from pacjax.certificates import Predictions
from pacjax.io._data.ambiguity import AmbiguousError
from pacjax.io._data.classes import Classes
from pacjax.io._data.headings import Headings, Roles, choose_roles, count_known
from pacjax.io._data.layout import index_columns
from pacjax.io._data.named import named_columns
from pacjax.io._data.text import fold, listed, shown
from pacjax.io._files import read_bytes, unpacked

# Probabilities that were rounded for the file still sum to 1 within this.
_ROUNDING = 0.05
_INDEX = "index"


@dataclass(frozen=True, eq=False)
class PredictionFile:
    """The rows of one file.

    Attributes:
        predictions: What the model said.
        labels: The true classes; None if read without labels.
        ids: By heading, the columns that tell a person which input a row is about.
        sha256: Hash of the file's bytes, in hexadecimal.
        lines: Each row's line in a text file, or its number in an array, from 1.
        notes: A sentence for each decision that the user should see.
        column: That of the predictions; None if they are the classes with the highest scores.
    """

    predictions: Predictions
    labels: np.ndarray | None
    ids: dict[str, list[str]]
    sha256: str
    lines: np.ndarray
    notes: tuple[str, ...]
    column: int | None


def read_predictions(
    path: Path, given: Headings, classes: Classes, *, labelled: bool, scored: bool = False
) -> PredictionFile:
    """Read a table or an NPZ file, compressed or not, whose columns are found by name.

    Args:
        path: The file.
        given: The columns that the user named.
        classes: Those of earlier files, or of --classes. It gains this file's.
        labelled: Read the true labels too. Otherwise any are not looked at.
        scored: The confidence will be used, so it must not be in doubt.

    Raises:
        ValueError: One sentence with the file, the place in it and the remedy.
    """
    data, notes = read_bytes(path, packed=True), list[str]()
    named = [*map(str, classes.names or ())]
    table = named_columns(
        path, unpacked(path, data), lambda cells: count_known(cells, given, named), notes
    )
    names = table.names
    roles = choose_roles(path, names, given, named, labelled=labelled, scored=scored)
    notes.append(f"{path}: took {_described(names, roles)}.")
    words = [c for c in (roles.prediction, roles.label, *roles.ids) if c is not None]
    scores = [c for c in (*roles.by_class, roles.confidence) if c is not None]
    texts, numbers, lines = table.read(words, scores, named)

    def classes_in(column: int, what: str) -> np.ndarray:
        return classes.read(
            path, what, texts[column], functools.partial(table.place, column), notes
        )

    confidence = None
    if roles.by_class:
        by_class, first = numbers[:, : len(roles.by_class)], next(iter(roles.by_class))
        if given.probabilities is None and "logit" not in fold(names[first]):
            _check_probabilities(by_class, functools.partial(table.place, first))
        confidence = _greatest(by_class)
    if roles.prediction is None:
        picks = _winners(path, by_class, [*roles.by_class.values()], classes, notes)
    else:
        picks = classes_in(roles.prediction, "prediction")
    if roles.confidence is not None:
        confidence, heading = numbers[:, -1], names[roles.confidence]
        if roles.of_one_class:
            confidence = _either_way(
                confidence, heading, functools.partial(table.place, scores[-1])
            )
        elif scored and given.confidence is None and _splits_the_classes(confidence, picks):
            raise AmbiguousError(
                f"{path}: {shown(heading)} is high for one class and low for the other; if it is "
                "one class's probability or logit, name it with --probability-columns, and if it "
                "is how sure the model is, with --confidence-column"
            )
    said = Predictions(picks, confidence, names=classes.names)
    labels = None if roles.label is None else classes_in(roles.label, "label")
    index = index_columns(names)
    ids = {
        _INDEX if c in index else names[c]: texts[c]
        for c in roles.ids
        if not _names_the_class(texts[c], picks)
    }
    if given.id is not None and roles.ids and not ids:
        raise ValueError(f"{path}: --id-column {given.id} would show the predictions on the sheet")
    sha256 = hashlib.sha256(data).hexdigest()
    return PredictionFile(said, labels, ids, sha256, lines, tuple(notes), roles.prediction)


def _described(names: dict[int, str], roles: Roles) -> str:
    score = "score of one of two classes" if roles.of_one_class else "confidence"
    single = {"prediction": roles.prediction, "label": roles.label, score: roles.confidence}
    parts = [f"{shown(names[c])} as the {role}" for role, c in single.items() if c is not None]
    if roles.by_class:
        parts.append(f"{listed(names[c] for c in roles.by_class)} as the classes' scores")
    return ", ".join(parts)


def _check_probabilities(scores: np.ndarray, place: Callable[[int], str]) -> None:
    """Headings such as score_a and score_b need not be classes', and one class's may be missing."""
    totals = scores.sum(axis=1)
    for row in np.flatnonzero((scores < 0).any(axis=1) | (abs(totals - 1) > _ROUNDING))[:1]:
        raise AmbiguousError(
            f"{place(int(row))}: this and the like columns are not probabilities that sum to 1 "
            f"(they sum to {totals[row]:.4g}); if there is one for every class, name them with "
            "--probability-columns, or else give --prediction-column and --confidence-column"
        )


def _greatest(scores: np.ndarray) -> np.ndarray:
    """The highest probability in each row. A row of other scores gets a softmax.

    The proofs need a row's confidence to depend on that row alone, and not on the rest of the file.
    """
    are_probabilities = ((scores >= 0) & (scores <= 1)).all(axis=1, keepdims=True)
    return np.where(are_probabilities, scores, special.softmax(scores, axis=1)).max(axis=1)


def _either_way(scores: np.ndarray, heading: str, place: Callable[[int], str]) -> np.ndarray:
    """The probability of the likelier of two classes, from the probability or the logit of one."""
    if re.search("logit|decision|margin", fold(heading)):
        return special.expit(abs(scores))
    for row in np.flatnonzero((scores < 0) | (scores > 1))[:1]:
        raise ValueError(
            f"{place(int(row))}: {scores[row]:g} is no probability; if the column holds logits, "
            "call it logit"
        )
    return np.maximum(scores, 1 - scores)


def _winners(
    path: Path, scores: np.ndarray, headings: list[str], classes: Classes, notes: list[str]
) -> np.ndarray:
    """The class with the highest score in each row. The first file's are then all the classes."""
    is_first = not classes.known
    known = classes.read(path, "class", headings, lambda _: f"{path}, in a heading", notes)
    if len({*known.tolist()}) < len(known):
        raise ValueError(f"{path} has two columns for one class among {listed(headings)}; keep one")
    classes.closed |= is_first
    if ties := np.count_nonzero((scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1):
        notes.append(
            f"{path}: in {ties:,} rows two classes tie, and the first was taken. If the model "
            "chooses otherwise, add a column of its predictions."
        )
    return known[scores.argmax(axis=1)]


def _splits_the_classes(scores: np.ndarray, picks: np.ndarray) -> bool:
    """Whether two classes are predicted, by which side of 0 or of about a half the score is on."""
    one, other = scores[picks == picks[0]], scores[picks != picks[0]]
    if not len(other) or len(np.unique(picks)) > 2 or scores.min() >= 0.5:
        return False
    return bool(one.max() <= other.min() or other.max() <= one.min())


def _names_the_class(ids: list[str], picks: np.ndarray) -> bool:
    """Whether a column, under a heading such as `name`, is the prediction in other words."""
    distinct = len({*ids})
    if distinct == len(ids) or distinct != len(np.unique(picks)):
        return False
    return distinct == len({*zip(ids, picks.tolist(), strict=True)})


def check_same_rows(old: PredictionFile, new: PredictionFile, paths: tuple[Path, Path]) -> str:
    """Refuse two files that are not for the same rows in the same order, and say what showed it."""
    remedy = "give both models' predictions for the same rows in the same order"
    if len(old.lines) != len(new.lines):
        raise ValueError(
            f"{paths[0]} and {paths[1]} have {len(old.lines):,} and {len(new.lines):,} rows; "
            f"{remedy}"
        )
    both, same = f"{paths[0].name} and {paths[1].name}", []
    for a, b in itertools.product(old.ids, new.ids):
        ours, theirs = ([x.removesuffix(".0") for x in ids] for ids in (old.ids[a], new.ids[b]))
        if ours == theirs:
            same.append(a)
        # Two programs may number the rows differently, but the same ids must line up.
        elif fold(a) == fold(b) != _INDEX or {*ours} == {*theirs}:
            row = next(i for i, x in enumerate(ours) if x != theirs[i])
            raise ValueError(
                f"{paths[0]}, line {old.lines[row]} has the {a} {shown(ours[row])}, but "
                f"{paths[1]}, line {new.lines[row]} has the {b} {shown(theirs[row])}; {remedy}, "
                "or name the column of ids with --id-column"
            )
    if same:
        return f"{both} have the same {same[0]} in every row."
    return f"{both} share no column of ids, so their rows are matched by their order alone."
