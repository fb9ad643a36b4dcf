"""A certificate in two steps: which rows of a pool to label, and then their labels."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
from jax.typing import ArrayLike

from pacjax._arguments import as_numbers, require
from pacjax._frames import check_taken
from pacjax._random import stream
from pacjax.certificates._base.classes import GAPS, Class, as_classes, require_names
from pacjax.certificates._base.predictions import as_labels
from pacjax.certificates._base.record import Record, announce

INDEPENDENT_POOL = (
    "The pool's rows are independent draws from the distribution that the model will meet, and the "
    "labels are the truth. If the rows were sorted, the seed was picked at random."
)


@dataclass(frozen=True, kw_only=True)
class PoolRecord(Record):
    """What a certificate adds if it rests on labels for some rows of a pool.

    Attributes:
        n_pool: The rows of the pool that were counted.
        two_sided: Whether there is a lower bound too. Each side then has half of delta.
        rows: The rows to label, from 0.
        labels: Their true classes; none while a plan waits for them.
        classes: The classes that were known when it was planned.
        all_classes: Whether those were said to be all that there are.
        threshold: For ONNX models with one output, the value above which that means class 1.
    """

    n_pool: int
    two_sided: bool = False
    seed: int = field()
    rows: tuple[int, ...] = field(default=(), repr=False)
    labels: tuple[Class, ...] = field(default=(), repr=False)
    classes: tuple[Class, ...] = field(repr=False)
    all_classes: bool = field(repr=False)
    threshold: float | None = None

    @abstractmethod
    def _conclude(self) -> Self:
        """With its counts, bounds and sentences worked out afresh from its labels."""

    @abstractmethod
    def _outlook(self) -> tuple[int, str]:
        """How many random labels the rows should be worth, and a few sentences on the plan."""

    def _label_warnings(self) -> list[str]:
        """They may raise a ValueError instead."""
        return []

    def _counted_labels(self, labels: Any, n: int) -> np.ndarray:
        return as_labels(labels, n, self.classes, self.all_classes)

    @property
    def _in_batches(self) -> bool:
        """Whether `rows` are in a random order, and the labels of the first so many will do."""
        return False


def in_words(advice: str) -> str:
    """For a sheet that is partly filled in."""
    return {
        "stop": "Stop: the target is met, so the other rows need no labels.",
        "go on": "Go on: more labels may meet the target.",
        "give up": "Give up: the other rows' labels are unlikely to meet the target.",
    }[advice]


def count_labelled(labels: Any, place: Callable[[int], str]) -> int:
    """How many labels there are before the first gap. None may follow it."""
    is_given = np.array([str(label).strip() not in GAPS and label is not None for label in labels])
    if not is_given.any():
        raise ValueError("no row has a label yet; fill in the first few at least")
    if not is_given[: (count := int(is_given.sum()))].all():
        raise ValueError(
            f"{place(int(is_given.argmin()))} has no label, but a later one has; label the rows in "
            "the plan's order, since skipping the hard ones would void the bound"
        )
    return count


def side_delta(c: PoolRecord) -> float:
    return c.delta / 2 if c.two_sided else c.delta


def wrong(c: PoolRecord, picks: Sequence[Class]) -> np.ndarray:
    """Which of the labelled rows these predictions get wrong."""
    if not len(c.rows) == len(c.labels) == len(picks):
        raise ValueError("each of the rows needs one label and one prediction")
    return np.array([pick != label for pick, label in zip(picks, c.labels, strict=True)], bool)


Certified = TypeVar("Certified", bound=Record)


@dataclass(frozen=True, eq=False)
class Plan(Generic[Certified]):
    """The rows of a pool to label. It holds all that `certify` needs, and prints what to expect.

    Attributes:
        draft: The settings and the pool's counts, in a certificate that claims nothing yet. It has
            the model's predictions, so do not show it to whoever labels the rows.
    """

    draft: Certified = field(repr=False)
    # The pool's pandas index, if it had one. It is not saved.
    _index: Any = field(default=None, repr=False)

    @property
    def _record(self) -> Any:
        """The draft is a `PoolRecord`, unless a subclass reads it in its own way."""
        return self.draft

    @property
    def rows(self) -> np.ndarray:
        """The rows of the pool to label, by position from 0 and in order."""
        return np.sort(self._queue)

    @property
    def _queue(self) -> np.ndarray:
        """The same as the record has them, which is the order to label them in."""
        return np.array(self._record.rows, np.int64)

    def batches(self, size: int) -> list[np.ndarray]:
        """Places among `rows`, so many at a time, in the order in which to label them.

        Raises:
            ValueError: If the plan needs every label.
        """
        if not self._in_batches:
            raise ValueError(
                "this plan needs every label; for batches, give a metric with a target"
            )
        places, size = self.rows.searchsorted(self._queue), check_budget(size, "size")
        return np.split(places, range(size, len(places), size))

    @property
    def worth(self) -> int:
        """About how many labels on random rows would do as well. It is a forecast, not a claim."""
        return self._outlook()[0]

    def __str__(self) -> str:
        return self._outlook()[1]

    def _outlook(self) -> tuple[int, str]:
        return self._record._outlook()

    @property
    def _in_batches(self) -> bool:
        return isinstance(self._record, PoolRecord) and self._record._in_batches

    def _pool_counts(self) -> dict[str, int]:
        return {"n_pool": self._record.n_pool}

    def _classes(self) -> tuple[Sequence[Class], bool]:
        """Those that are known, and whether they are all that there are."""
        return self._record.classes, self._record.all_classes

    def _labels(self) -> Sequence[Class]:
        """Those that were counted, once the draft is a certificate."""
        return self._record.labels

    def certify(
        self, labels: ArrayLike | Sequence[Class], *, names: Sequence[Class] = ()
    ) -> Certified:
        """The certificate, given the true class of each of `rows`, in their order.

        Args:
            labels: Whole numbers or names, as the predictions were. None may be left out, but
                None or NaN may stand for those of later `batches`.
            names: Any further classes, that no model predicted and the predictions did not list.

        Raises:
            AssumptionRejectedError: After `screen`, if the labels contradict `risk_inside`.
        """
        check_taken(self._index, self.rows, labels)
        places = self.rows.searchsorted(self._queue)
        # Anything else is refused further on, with its cause. A mask would be lost here.
        is_a_column = np.shape(cast(Any, labels)) in (places.shape, (*places.shape, 1))
        if self._in_batches and len(places) and is_a_column and not np.ma.is_masked(labels):
            labels = np.asarray(labels, object).ravel()[places].tolist()
            n = count_labelled(labels, lambda turn: f"the row at index {places[turn]}")
            require_names("the labels", labels[:n], self._classes()[0] or None)
            return self._certify_first(n, labels[:n], names)
        require_names("the labels", labels, self._classes()[0] or None)
        return self._certify(labels, names)

    def _certify(self, labels: Any, names: Sequence[Class]) -> Certified:
        return self._certify_first(len(self.rows), labels, names)

    def _certify_first(self, n: int, labels: Any, names: Sequence[Class]) -> Certified:
        c = self._record
        if c.classes:
            more = as_classes("names", names).tolist()
            c = replace(c, classes=tuple(dict.fromkeys([*c.classes, *more])))
        c = replace(c, labels=tuple(c._counted_labels(labels, n).tolist()))
        return replace(c, warnings=c.warnings + announce(c._label_warnings()))._conclude()


def check_budget(n_labels: Any, name: str = "n_labels") -> int:
    number = as_numbers(name, n_labels)
    holds = 1 <= number < np.inf and number % 1 == 0
    require(holds, f"{name} must be a whole number from 1", it=number)
    return int(n_labels)


def draw_rows(among: np.ndarray, count: int, seed: int, purpose: str) -> np.ndarray:
    """So many of the rows in a mask, at random and in order, in time linear in the pool.

    Each row gets a random key, and the least keys win, so a random seed undoes any sorting.
    """
    rows = np.flatnonzero(among)
    if not 0 < count < len(rows):
        return rows[:count]
    keys = stream(seed, purpose).random_raw(len(among))[rows]
    return np.sort(rows[np.argpartition(keys, count - 1)[:count]])
