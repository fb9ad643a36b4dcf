"""Files that can be read in two ways. `layout` picks the usual one; this refuses it if in doubt.

A wrong guess would certify the model against its own predictions, or on scrambled inputs, and
nothing later could tell. `docs/files.md` states the rules.
"""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate, islice

import numpy as np

from pacjax._ids import BOOKKEEPING, OWNER, ROW_ID, association, words_of
from pacjax.io._data.classes import class_key
from pacjax.io._data.layout import Layout, NoLabelColumnError, index_columns
from pacjax.io._data.table import Column, Table
from pacjax.io._data.text import fold, is_missing, is_number


class AmbiguousError(ValueError):
    """A file can be read in two ways."""


class AmbiguousLabelError(AmbiguousError):
    """The two ways differ in where the labels are."""


class Rank(IntEnum):
    """How strongly a heading says that its column holds the true labels."""

    PREDICTION = -2
    BOOKKEEPING = -1
    ORDINARY = 0
    HINT = 1
    OUTCOME = 2
    LABEL = 3
    TRUTH = 4


# Words that set a heading's rank wherever they stand in it.
_PREDICTION = (
    r"y?pred(s|ict(?!or)\w*|label|class)?|(y|label|class) ?(hat|est)|ŷ|guess(ed)?|estimated?"
    r"|infer(red|ence)|prob(a|s|ability|abilities)?|forecast(ed)?|argmax|logits?|pseudo(label)?"
    r"|(output|scored) (labels?|class)"
)
_HINT = r"y|labels?|targets?|outcome|diagnosis|true|truth|actual|gt"
# Words that do so only among themselves and the fillers: gold_label is the truth, but not is_gold.
_WHOLE_HEADINGS = {
    Rank.PREDICTION: r"model|net(work)?|[acdr]?nn|mlp|clf|classifier|auto|ml|ai|fitted|top 1",
    Rank.TRUTH: r"y?true|(ground)?truth|actuals?|gt|gold|observed|expected|reference",
    Rank.LABEL: r"y|labels?|targets?",
    Rank.OUTCOME: r"outcome|diagnosis|response|result|answer|species|digit",
    Rank.HINT: r"class(es)?|kind|type|category",
}
_FILLERS = r"\d+|v|test|val|train|id|idx|index|names?|value|encoded|ground|out(put)?s?|decision"
_ANY_ID = rf"(.* )?(id|idx|uu?id)( \d+)?|{OWNER}|index|number"
# Two columns with a closer association may be accounts of one thing. With two classes, that is a
# correlation of a half.
CLOSE = 0.25


def rank_of(name: str) -> Rank:
    words = words_of(name)
    if re.search(rf"\b({_PREDICTION})\b", words):
        return Rank.PREDICTION
    if re.fullmatch(f"{BOOKKEEPING}|{ROW_ID}", words):
        return Rank.BOOKKEEPING
    if re.fullmatch(rf"(({'|'.join(_WHOLE_HEADINGS.values())}|{_FILLERS})\b ?)+", words):
        for rank, pattern in _WHOLE_HEADINGS.items():
            if re.search(rf"\b({pattern})\b", words):
                return rank
    return Rank.HINT if re.search(rf"\b({_HINT})\b", words) else Rank.ORDINARY


def _survey(table: Table, columns: Iterable[int], layout: Layout) -> dict[int, Column]:
    """Those columns that have few enough different cells for labels. The first rows rule out most.

    It reads every row of the others, since a file may be sorted by its labels.
    """
    most = 2 * layout.n_classes + 10
    few = (c for c in columns if len(table.column(c, slice(4 * most)).values) <= most)
    found = ((c, table.column(c, as_input=True)) for c in few)
    return {c: column for c, column in found if len(column.values) <= most}


def _is_a_name(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def _holds_classes(column: Column, rank: Rank, layout: Layout) -> bool:
    """Whether a column mostly holds no more classes than the model has. It may have some slips."""
    counts: Counter[str | int] = Counter()
    for cell, count in zip(column.values, np.bincount(column.codes).tolist(), strict=True):
        counts[class_key(cell)] += 0 if is_missing(cell) else count
    listed_classes = {*map(class_key, layout.classes or ())}

    def is_a_class(key: str | int) -> bool:
        if isinstance(key, str):
            return _is_a_name(key)
        # Classes count from 0 or 1, or are -1 and 1. Under a label's heading any codes will do.
        return -1 <= key <= layout.n_classes or key in listed_classes or rank >= Rank.OUTCOME

    fitting = sum(n for key, n in counts.most_common(layout.n_classes) if is_a_class(key))
    return fitting >= 0.9 * counts.total()


def _unused_rivals(names: Mapping[int, str], label: int, table: Table, layout: Layout) -> list[int]:
    """The columns that could be the label, among `names`, none of which is an input.

    The label may be the model's output under any heading, even `class` or `label`, so any other
    column of classes is a rival, unless the headings show which is the truth.
    """
    ranks = {column: rank_of(name) for column, name in names.items()}
    others = [c for c in names if c != label and ranks[c] != Rank.BOOKKEEPING]
    found = _survey(table, others, layout)
    labels = table.column(label, as_input=True)
    fits = [column for column in found if _holds_classes(found[column], ranks[column], layout)]
    least = Rank.ORDINARY
    if ranks[label] == Rank.TRUTH:
        least = Rank.LABEL
    elif fold(names[label]) == fold(layout.label_heading or "") != "":
        least = Rank.TRUTH
    elif ranks[label] == Rank.LABEL and any(
        ranks[c] == Rank.PREDICTION and not _are_alike(labels, found[c]) for c in fits
    ):
        least = Rank.OUTCOME

    def is_a_rival(column: int) -> bool:
        if len(found[column].values) == 1:
            return ranks[column] >= max(least, Rank.OUTCOME * (ranks[label] >= Rank.OUTCOME))
        if _are_alike(labels, found[column]):
            return False
        # Whatever its heading, one that mostly agrees with the label is another account of it.
        tracks = association(found[column].codes, labels.codes) > CLOSE
        return ranks[column] >= least or (tracks and ranks[label] < Rank.TRUTH)

    return [*islice((c for c in fits if ranks[c] >= Rank.ORDINARY and is_a_rival(c)), 4)]


def _are_alike(one: Column, other: Column) -> bool:
    """Whether two columns have the same classes, or one has names for the other's numbers."""
    pairs = {
        (class_key(a), class_key(b)) for a, b in {*zip(one.cells(), other.cells(), strict=True)}
    }
    one_to_one = len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
    return one_to_one and all(a == b or type(a) is not type(b) for a, b in pairs)


def _input_rivals(names: Mapping[int, str], label: int, table: Table, layout: Layout) -> list[int]:
    """The columns that could be the label, among `names`, where all but the label are inputs.

    Inputs often hold classes, so a rival needs a label's heading, or a label's place at one end.
    """
    ranks = {column: rank_of(name) for column, name in names.items()}
    if "x" in map(fold, names.values()):
        ranks |= {c: Rank.ORDINARY for c in names if fold(names[c]) == "y" and c != max(names)}
    rivals = [c for c in names if c != label and ranks[c] >= max(ranks[label], Rank.HINT)]
    if ranks[label] <= Rank.HINT:
        # One of a series, such as pixel1, is an input unless the label is of that series too.
        stems = {column: re.sub(r"\d+", "0", fold(name)) for column, name in names.items()}
        series = {stem for stem, n in Counter(stems.values()).items() if n > 1} - {stems[label]}
        ends = {min(names), max(names)} - {label, *rivals}
        rivals += [c for c in ends if ranks[c] >= Rank.ORDINARY and stems[c] not in series]
    found = _survey(table, [label, *sorted(rivals)], layout) if rivals else {}
    if label in found and any(map(_is_a_name, found.pop(label).values)):
        return []  # words cannot be an input in another's place
    return [
        column
        for column, seen in found.items()
        if _holds_classes(seen, ranks[column], layout)
        and (len(seen.values) > 1 or ranks[column] >= Rank.OUTCOME)
    ][:4]


def check_columns(
    table: Table,
    features: list[int],
    label: int | None,
    x: np.ndarray,
    layout: Layout,
    labelled: bool,
) -> None:
    """Refuse a choice of columns that is a guess. `layout` is what was known before this file."""
    path, names = table.path, table.names
    headed, guessed = any(names.values()), label is not None and layout.label is None
    inputs_named = bool(table.arrays) or (headed and layout.features is not None)
    if not inputs_named and (headed or guessed):
        for place, column in enumerate(features):
            if _is_an_identifier(names[column], x[:, place], is_first=place == 0):
                remedy = "name the inputs with --features"
                if not names[column]:
                    remedy = f"give --label if it is an input, or else add a header and {remedy}"
                raise AmbiguousError(
                    f"{path}: {table.name(column)} looks like an identifier of the rows, "
                    f"not an input of the model; {remedy}"
                )
    if label is None or not guessed or (inputs_named and not labelled):
        return
    left_out = {*index_columns(names), *(features if inputs_named else ())} - {label}
    among = {column: name for column, name in names.items() if column not in left_out}
    chosen, rank = table.name(label), rank_of(names[label])
    if rivals := (_unused_rivals if inputs_named else _input_rivals)(among, label, table, layout):
        choices = ", ".join(map(table.name, rivals))
        raise AmbiguousLabelError(
            f"{path}: the label could be {choices} or {chosen}; choose its column with --label"
        )
    if labelled and rank == Rank.PREDICTION:
        raise NoLabelColumnError(
            f"{path}: {chosen} looks like the model's own predictions, not the truth; name the "
            "column of true labels with --label"
        )
    if not (labelled or layout.features) and rank == Rank.ORDINARY:
        seen = _survey(table, [label], layout).get(label)
        if seen is None or not _holds_classes(seen, rank, layout):
            raise AmbiguousError(
                f"{path} has one column more than the model has inputs, but {chosen} holds no "
                "labels; name the inputs with --features, or the spare column with --label"
            )


def _is_an_identifier(name: str, values: np.ndarray, *, is_first: bool) -> bool:
    of_rows, of_anything = (re.fullmatch(p, words_of(name)) for p in (ROW_ID, _ANY_ID))
    if not (of_rows or of_anything or is_first) or (values % 1).any():
        return False
    n, distinct, steps = len(values), len(np.unique(values)), np.diff(values)
    # With few values, store_id is a category. So is class_id with any number.
    if of_rows or (of_anything and distinct > min(20, n / 2) and rank_of(name) < Rank.HINT):
        return True
    if not is_first or n < 3 or distinct < n:
        return False
    # Measurements would have repeated: of n draws from a range r, about n² / 2r pairs are equal.
    in_order = (abs(steps) == 1).all() or (n >= 10 and (steps > 0).all())
    return bool(in_order or n * n / (2 * np.ptp(values)) > 10)


def check_shape(where: str, shape: tuple[int, ...], layout: Layout) -> None:
    """Refuse examples of a shape that flattening may scramble. It is theirs in the file."""
    wanted, order = layout.input_shape, layout.transpose
    as_they_are = tuple(range(len(shape)))
    if wanted is None or order == as_they_are:
        return

    def sizes(axes: Iterable[int]) -> list[int]:
        return [shape[axis] for axis in axes if shape[axis] > 1]

    def lines_up(axes: Iterable[int]) -> bool:
        """Merging neighbouring axes only removes some of the places where an axis ends."""
        ours, theirs = ({1, *accumulate(each, operator.mul)} for each in (sizes(axes), wanted))
        return ours <= theirs or theirs <= ours

    # The channels go from last to first, or from first to last.
    long = [axis for axis in as_they_are if shape[axis] > 1]
    short = [axis for axis in as_they_are if shape[axis] == 1]
    moves = [short + long[cut:] + long[:cut] for cut in (-1, 1) if len(long) > 1]
    target = [size for size in wanted if size > 1]
    fitting = sorted(filter(lines_up, moves), key=lambda move: sizes(move) != target)
    # Merged axes may line up both ways, as (16, 4) does with (4, 4, 4).
    either_way = fitting and len(target) > 1 and sizes(as_they_are) != target
    if lines_up(order or as_they_are) and (order or not either_way):
        return

    def flag(axes: Sequence[int]) -> str:
        return f"--transpose {','.join(map(str, axes))}"

    remedy = (
        f"{flag(fitting[0])} to move the channels" if fitting else "--transpose to reorder axes"
    )
    raise AmbiguousError(
        f"{where} has examples of shape {shape}, but the model takes {wanted}; give {remedy}, or "
        f"{flag(as_they_are)} if the values are already in the model's order"
    )
