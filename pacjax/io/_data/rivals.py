"""Whether a file's own values bear out what its headings say of the predictions and the labels.

Some libraries head their prediction `label`, and a class that came from a tuned threshold can have
any heading at all. Neither is guessed at: the file is refused, with the flag that settles it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacjax._ids import association
from pacjax.io._data.ambiguity import CLOSE, AmbiguousError, Rank, rank_of
from pacjax.io._data.classes import class_key
from pacjax.io._data.table import Column
from pacjax.io._data.text import listed, shown

# With fewer rows, labels may match the predictions by chance.
_ENOUGH_ROWS = 20


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _is_settled_by(codes: np.ndarray, *others: np.ndarray) -> bool:
    """Whether rows that are alike in the others are alike in this too."""
    groups = np.zeros(len(codes), np.int64)
    for other in others:
        groups = _codes(groups * (other.max() + 1) + other)
    return bool(_codes(groups * (codes.max() + 1) + codes).max() == groups.max())


def _is_cut_by(codes: np.ndarray, score: np.ndarray) -> bool:
    """Whether a threshold on the score gives these two values, which chance would hardly do."""
    one, other = sorted((score[codes == codes[0]], score[codes != codes[0]]), key=np.mean)
    # A score that was rounded for the file can fall on both sides.
    below, above = int((one < other.min()).sum()), int((other > one.max()).sum())
    is_a_cut = len(np.unique(codes)) == 2 and one.max() <= other.min()
    return bool(is_a_cut and math.comb(below + above, min(below, above, 20)) > 1e4)


@dataclass
class Said:
    """What the model said, by the headings.

    Attributes:
        picks: Its class in each row.
        scores: Any columns of its probabilities, logits or confidence.
        heading: That of `picks`; None if they are the classes with the highest scores.
    """

    picks: np.ndarray
    scores: Sequence[np.ndarray]
    heading: str | None

    def __post_init__(self) -> None:
        self.codes = _codes(self.picks)

    def gives_by_a_threshold(self, codes: np.ndarray) -> bool:
        """Moving a threshold cuts the rows of one predicted class in two, and leaves the others."""
        pairs = np.unique(self.codes * (width := codes.max() + 1) + codes) // width
        if len(mixed := pairs[1:][np.diff(pairs) == 0]) != 1:
            return False
        rows = self.codes == mixed[0]
        return any(_is_cut_by(codes[rows], score[rows]) for score in self.scores)

    def gives(self, codes: np.ndarray) -> bool:
        """Whether a column is the model's own output: its class again, or a thresholded one."""
        is_a_copy = len(codes) >= _ENOUGH_ROWS and _is_settled_by(codes, self.codes)
        return is_a_copy or self.gives_by_a_threshold(codes)


def _holds_the_classes(column: Column, classes: set) -> bool:
    """As they are spelt, in nine rows of ten, or else under as many other names."""
    if len(column.values) > 2 * len(classes) + 10:
        return False
    is_a_class = np.array([class_key(value) in classes for value in column.values] + [False])
    filled = column.codes >= 0
    return bool(
        filled.mean() > 0.5
        and (len(column.values) == len(classes) or is_a_class[column.codes][filled].mean() >= 0.9)
    )


def check_roles(
    path: Path,
    said: Said,
    label: tuple[str, np.ndarray] | None,
    spare: Iterable[Column],
    classes: Iterable[object],
    *,
    prediction_is_stated: bool,
    label_is_stated: bool,
) -> None:
    """Refuse a file in which a spare column could be the prediction, or the label.

    Args:
        path: The file.
        said: What was taken for the model's output.
        label: The heading and the classes of what was taken for the truth, if any was.
        spare: The other columns.
        classes: All that are known.
        prediction_is_stated: Whether a flag chose the prediction, so that it is in no doubt.
        label_is_stated: The same for the label.
    """
    keys = {class_key(str(name)) for name in classes}
    truth = None if label is None else _codes(label[1])
    taken = [said.codes] if truth is None else [said.codes, truth]
    # What follows from the two, as `correct` or `label_name` does, gives no other result.
    others = {
        column.heading: column.codes + 1
        for column in spare
        if rank_of(column.heading) != Rank.BOOKKEEPING
        and _holds_the_classes(column, keys)
        and not _is_settled_by(column.codes + 1, *taken)
    }

    def may_be_the_prediction(heading: str, codes: np.ndarray) -> bool:
        rank, closeness = rank_of(heading), association(codes, said.codes)
        if rank >= Rank.LABEL and truth is None and said.heading is not None:
            return False  # a pool may keep its labels
        if rank < Rank.TRUTH and said.gives_by_a_threshold(codes):
            return True
        if rank >= Rank.LABEL and (truth is None or rank == Rank.TRUTH):
            return False
        if said.heading is None:
            return closeness > CLOSE
        # An input with two values often follows the prediction, but hardly one with more.
        is_wide = truth is not None and len(keys) > 2
        return is_wide and closeness > max(CLOSE, association(taken[-1], said.codes))

    if label is not None and not label_is_stated and rank_of(label[0]) < Rank.TRUTH:
        is_the_models = said.gives(taken[-1])
        rivals = [
            heading
            for heading, codes in others.items()
            if rank_of(heading) != Rank.PREDICTION
            and not said.gives_by_a_threshold(codes)
            and (is_the_models or association(codes, taken[-1]) > CLOSE)
        ]
        if rivals:
            raise AmbiguousError(
                f"{path}: the label could be any of {listed([label[0], *rivals])}; choose one with "
                "--label"
            )
        if is_the_models and said.heading is None:
            raise AmbiguousError(
                f"{path}: {shown(label[0])} follows from the scores in every row, so it could be "
                "the model's own class; name the column of true labels with --label"
            )
    for heading, codes in () if prediction_is_stated else others.items():
        if may_be_the_prediction(heading, codes):
            other = "the class with the highest score; choose with --probability-columns or"
            other = other if said.heading is None else f"{shown(said.heading)}; choose one with"
            raise AmbiguousError(
                f"{path}: the prediction could be {shown(heading)} or {other} --prediction-column"
            )
