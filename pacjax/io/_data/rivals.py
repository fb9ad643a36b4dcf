"""Whether a file's own values bear out what its headings say of the predictions and the labels.

Some libraries head their prediction `label`, and a class that came from a tuned threshold can have
any heading at all. Neither is guessed at: the file is refused, with the flag that settles it.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacjax._ids import association, codes_of
from pacjax.io._data.ambiguity import CLOSE, AmbiguousError, Rank, rank_of
from pacjax.io._data.classes import class_key
from pacjax.io._data.headings import Headings, only_one
from pacjax.io._data.table import Column
from pacjax.io._data.text import quote

# With fewer rows, labels may match the predictions by chance.
_ENOUGH_ROWS = 20


def _is_settled_by(codes: np.ndarray, *others: np.ndarray) -> bool:
    """Whether rows that are alike in the others are alike in this too."""
    return bool(codes_of(codes, *others).max() == codes_of(*others).max())


def _is_cut_by(codes: np.ndarray, score: np.ndarray) -> bool:
    """Whether a threshold on the score gives these two values, which chance would hardly do."""
    if len(np.unique(codes)) != 2:
        return False
    one, other = sorted((score[codes == codes[0]], score[codes != codes[0]]), key=np.mean)
    # A score that was rounded for the file can fall on both sides.
    below, above = int((one < other.min()).sum()), int((other > one.max()).sum())
    return bool(one.max() <= other.min() and math.comb(below + above, min(below, above, 20)) > 1e4)


def _is_the_highest(places: np.ndarray, scores: np.ndarray) -> bool:
    """Whether each row's score at this place is its highest, perhaps once the classes are weighted.

    If so, the ratio of any two classes' scores sets the rows of one apart from those of the other.
    """
    n_rows, n_classes = scores.shape
    lower = np.count_nonzero(scores[np.arange(n_rows), places] < scores.max(axis=1))
    if not lower:
        return n_rows >= _ENOUGH_ROWS
    rounding = np.diff(np.unique(scores[:1000])).min(initial=0.01) / 2
    least, most, doubt = scores - rounding, scores + rounding, 0.0
    if scores.min() >= 0 and scores.max() <= 1:
        least, most = np.log(least.clip(1e-300)), np.log(most.clip(1e-300))
        doubt = (1 - scores.max(axis=1)).sum()
    # Weights can explain away a few real errors, but not the many that the model itself expects.
    if max(lower, doubt) <= 10 + n_classes:
        return False
    leads = np.full((n_classes, n_classes), np.inf)
    for place in np.unique(places):
        leads[place] = (most[places == place, place, None] - least[places == place]).min(axis=0)
    return bool((leads + leads.T >= 0).all())


class Said(NamedTuple):
    """What the model said, by the headings.

    Attributes:
        codes: Its class in each row, numbered from 0.
        heading: That of its classes; None if they are the classes with the highest scores.
        scores: Gives each column that could be a score, and whether a heading or a flag says so.
        by_class: The scores that its classes came from, if they were; a column for each class.
        order: The class of each of those columns.
    """

    codes: np.ndarray
    heading: str | None
    scores: Callable[[], Iterable[tuple[np.ndarray, bool]]]
    by_class: np.ndarray
    order: np.ndarray

    def gives(self, column: Column) -> bool:
        """Whether a column follows from the scores, as a class that was tuned or rounded does."""
        order = {class_key(str(name)): place for place, name in enumerate(self.order)}
        places = _places(column, order)
        if places.min() >= 0 and _is_the_highest(places, self.by_class):
            return True
        # Moving a threshold cuts the rows of one predicted class in two, and leaves the others.
        pairs = np.unique(codes_of(self.codes, column.codes), return_index=True)[1]
        if len(mixed := np.flatnonzero(np.bincount(self.codes[pairs]) > 1)) != 1:
            return False
        rows = self.codes == mixed[0]
        # A loss can cut the true labels too, but it does not set the predicted classes apart.
        return any(
            _is_cut_by(column.codes[rows], score[rows])
            and (is_known or rows.all() or _is_cut_by(rows, score))
            for score, is_known in self.scores()
        )


def _places(column: Column, order: dict) -> np.ndarray:
    """The place of each row's class, by its key, or -1."""
    places = [order.get(class_key(value), -1) for value in column.values]
    return np.array([*places, -1])[column.codes]


def check_roles(
    path: Path,
    said: Said,
    label: Column | None,
    spare: Iterable[Column],
    classes: Iterable[object],
    given: Headings,
) -> None:
    """Refuse a file in which a spare column could be the prediction, or the label.

    `said` and `label` are what was taken for those, and `classes` are all that are known. A column
    that a flag has `given` is in no doubt.
    """
    keys = {class_key(str(name)): 0 for name in classes}
    taken = [said.codes] if label is None else [said.codes, label.codes]

    def is_spelt_alike(column: Column) -> bool:
        """Whether it holds the classes as they are spelt, in nine rows of ten."""
        return bool((_places(column, keys)[column.codes >= 0] == 0).mean() >= 0.9)

    def tracks(column: Column, codes: np.ndarray) -> bool:
        # An input is often spelt as two classes are, and follows them, but hardly one with more.
        least = 0 if len(column.values) >= max(len(keys), 3) and is_spelt_alike(column) else CLOSE
        return association(column.codes + 1, codes) > least

    def may_be_the_label(column: Column, label: Column, is_the_models: bool) -> bool:
        rank = rank_of(column.heading)
        least = Rank.HINT if rank_of(label.heading) == Rank.TRUTH else Rank.ORDINARY
        is_likely = is_the_models or rank >= Rank.LABEL or tracks(column, label.codes)
        return rank >= least and is_likely and not said.gives(column)

    def may_be_the_prediction(column: Column) -> bool:
        rank = rank_of(column.heading)
        if rank == Rank.TRUTH or (rank == Rank.LABEL and label is None):
            # A pool may keep its labels.
            return rank == Rank.LABEL and said.heading is None and said.gives(column)
        if said.gives(column) or (said.heading is None and tracks(column, said.codes)):
            return True
        if label is None or len(keys) <= 2:
            return False
        closeness = association(column.codes + 1, said.codes)
        return closeness > max(CLOSE, association(label.codes, said.codes))

    others = [
        column
        for column in spare
        if rank_of(column.heading) != Rank.BOOKKEEPING
        and len(column.values) <= 2 * len(keys) + 10
        and (column.codes >= 0).mean() > 0.5
        and (len(column.values) == len(keys) or is_spelt_alike(column))
        # What follows from the two, as `correct` or `label_name` does, gives no other result.
        and not _is_settled_by(column.codes, *taken)
    ]
    if label is not None and given.label is None:
        is_doubted = rank_of(label.heading) < Rank.TRUTH
        is_a_copy = len(said.codes) >= _ENOUGH_ROWS and _is_settled_by(label.codes, said.codes)
        follows = is_doubted and (said.gives(label) or (is_a_copy and said.heading is None))
        is_the_models = follows or (is_doubted and is_a_copy)
        rivals = [c.heading for c in others if may_be_the_label(c, label, is_the_models)]
        only_one(path, "label", "--label", dict(enumerate([label.heading, *rivals])))
        if follows:
            raise AmbiguousError(
                f"{path}: {quote(label.heading)} follows from the scores in every row, so it could "
                "be the model's own class; name the column of true labels with --label"
            )
    is_stated = given.prediction or (given.probabilities and said.heading is None)
    for column in () if is_stated else filter(may_be_the_prediction, others):
        other = "the class with the highest score; choose with --probability-columns or"
        other = other if said.heading is None else f"{quote(said.heading)}; choose one with"
        raise AmbiguousError(
            f"{path}: the prediction could be {quote(column.heading)} or {other} "
            "--prediction-column"
        )
