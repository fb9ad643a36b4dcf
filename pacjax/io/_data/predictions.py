"""What any model said of some rows, from a file: every row as written, or the file is refused."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from pacjax._ids import codes_of
from pacjax.certificates import Predictions
from pacjax.certificates.internal import as_predictions
from pacjax.io._data.ambiguity import AmbiguousError
from pacjax.io._data.arrays import Archive
from pacjax.io._data.classes import Classes, spelling
from pacjax.io._data.formats import read_table
from pacjax.io._data.headers import header_by_name
from pacjax.io._data.headings import (
    Headings,
    Roles,
    choose_roles,
    column_for,
    count_known,
    is_a_score,
)
from pacjax.io._data.layout import index_columns
from pacjax.io._data.rivals import Said, check_roles
from pacjax.io._data.table import FOOTER_ROWS, Column, Table, check_independent
from pacjax.io._data.text import fold, is_missing, is_number, listing, quote, whole
from pacjax.io._files import NPY, is_npz, read_contents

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
        spare: The ids, and any other columns of whole numbers or text.
        others: By role, the further columns that were asked for.
    """

    predictions: Predictions
    labels: np.ndarray | None
    ids: dict[str, list[str]]
    sha256: str
    lines: np.ndarray
    notes: tuple[str, ...]
    column: int | None
    spare: list[Column]
    others: dict[str, np.ndarray]


def read_predictions(
    path: Path,
    given: Headings,
    classes: Classes,
    *,
    labelled: bool,
    scored: bool = False,
    independent: bool = True,
    others: Mapping[str, str] = {},
    numbers: bool | None = False,
) -> PredictionFile:
    """Read a table or an NPZ file, compressed or not, whose columns are found by name.

    Args:
        path: The file.
        given: The columns that the user named.
        classes: Those of earlier files, or of --classes. It gains this file's.
        labelled: Read the true labels too. Otherwise any are not looked at.
        scored: The confidence will be used, so it must not be in doubt.
        independent: The rows must be a sample, in which no id is repeated.
        others: By role, the headings of further columns to read as text.
        numbers: Whether the predictions and labels are numbers, not classes. None goes by whether
            the predictions have fractions.

    Raises:
        ValueError: One sentence with the file, the place in it and the remedy.
    """
    notes, named = list[str](), [*map(str, classes.names or ())]
    table, sha256 = _read_columns(path, lambda cells: count_known(cells, given, named), notes)
    places = {r: column_for(path, table.names, f"the {r}' column", n) for r, n in others.items()}
    further = {role: _filled(table, column) for role, column in places.items()}
    rest = {c: name for c, name in table.names.items() if c not in places.values()}
    table = replace(table, names=rest)
    choose = functools.partial(choose_roles, table, given, named, labelled=labelled)
    if numbers is None:
        column = choose(scored=False).prediction
        numbers = column is not None and table.has_fractions(column, 1000)
    roles = choose(scored=scored and not numbers)
    if numbers:
        said, labels, ids, spare = _read_numbers(table, roles, independent, notes)
    else:
        said, labels, ids, spare = _read_classes(
            table, roles, given, classes, notes, scored=scored, independent=independent
        )
    return PredictionFile(
        said, labels, ids, sha256, table.lines, (*notes,), roles.prediction, spare, further
    )


Contents = tuple[Predictions, np.ndarray | None, dict[str, list[str]], list[Column]]


def _filled(table: Table, column: int) -> np.ndarray:
    if "" in (cells := table.texts(column)):
        raise ValueError(f"{table.place(column, cells.index(''))}: the cell is empty; fill it in")
    table.check_heading(column, cells)
    return np.array([*map(spelling, cells)], object)


def _read_numbers(table: Table, roles: Roles, independent: bool, notes: list[str]) -> Contents:
    """A regressor's values, a judge's grades or one class's probabilities, and any true values."""
    if roles.prediction is None:
        raise ValueError(f"{table.path} has no column of predictions; give --prediction-column")
    roles = roles._replace(confidence=None, by_class={})
    notes.append(f"{table.path}: took {_description(table.names, roles)}, in numbers.")
    used = [c for c in (roles.prediction, roles.label) if c is not None]
    values = table.numbers(used, "a number")
    if not table.arrays:
        table.check_footer(used, values, ())
    spare = table.spare({*used}) | {c: table.column(c).without_missing() for c in roles.ids}
    if independent:
        outcomes = [column > np.median(column) for column in values.T[::-1]]
        check_independent([*spare.values()], outcomes, functools.partial(table.place, None))
    ids = {table.names[c] or _INDEX: table.column(c).cells() for c in roles.ids}
    labels = None if roles.label is None else values[:, 1]
    return as_predictions("the predictions", values[:, 0]), labels, ids, [*spare.values()]


def _read_classes(
    table: Table,
    roles: Roles,
    given: Headings,
    classes: Classes,
    notes: list[str],
    *,
    scored: bool,
    independent: bool,
) -> Contents:
    path, names, named = table.path, table.names, [*map(str, classes.names or ())]
    labelled = roles.label is not None
    notes.append(f"{path}: took {_description(names, roles)}.")
    words = [c for c in (roles.prediction, roles.label, *roles.ids) if c is not None]
    scores = [c for c in (*roles.by_class, roles.confidence) if c is not None]
    texts = {c: table.column(c).cells() if c in roles.ids else table.texts(c) for c in words}
    answered = np.ones(len(table.lines), bool)
    if roles.prediction is not None:
        answered = classes.answers(texts[roles.prediction], labelled=labelled)
    # A model's scores have no thousands, so 0.5 and 1.000 both have a decimal mark.
    numbers = table.numbers(scores, "the model's score", gaps=~answered, thousands=False)
    if not table.arrays:
        _check_rows(table, texts, scores, np.nan_to_num(numbers), named)
    if not labelled and roles.prediction is not None:
        _check_unmarked_rows(table, roles, texts[roles.prediction][-1], answered)
    spare = table.spare({*words, *scores})
    for c, (name, cells, _) in [*spare.items()]:
        if is_a_score(name) and len(cells) > 2 and all(map(is_number, cells)):
            del spare[c]  # scores in whole numbers are neither classes nor ids
    spare |= {c: table.column(c).without_missing() for c in roles.ids}
    columns = [spare[c] for c in sorted(spare)]

    # Only the rows for which the model gave a class can show what its columns mean.
    rows, by_class = np.flatnonzero(answered), numbers[:, : len(roles.by_class)]
    order = np.empty(0)
    if roles.prediction is None:
        order = _classes_of(path, by_class, [*roles.by_class.values()], classes, notes)
        picks = order[by_class.argmax(axis=1)]
    else:
        picks = _picks(table, roles.prediction, texts[roles.prediction], answered, classes, notes)
    confidence = _confidence(table, roles, given, numbers, answered)
    if roles.confidence is not None and scored and not (given.confidence or roles.of_one_class):
        _check_confidence(path, names[roles.confidence], numbers[rows, -1], picks)
    with_gaps = np.full(len(answered), None)
    with_gaps[rows] = picks
    said = Predictions(picks if answered.all() else with_gaps, confidence, names=classes.names)
    labels = truth = None
    if roles.label is not None:
        place = functools.partial(table.place, roles.label)
        labels = classes.read(path, "label", texts[roles.label], place, notes)
        values, codes = np.unique(labels[rows], return_inverse=True)
        truth = Column(names[roles.label], [*map(str, values)], codes)

    def any_scores() -> Iterator[tuple[np.ndarray, bool]]:
        for column in names.keys() - {*words, *spare}:
            with suppress(ValueError):  # it need not have a number in every row
                found = table.numbers([column], "a score", gaps=~answered, thousands=False)
                yield found[rows, 0], column in scores or is_a_score(names[column])

    heading = None if roles.prediction is None else names[roles.prediction]
    outputs = Said(codes_of(picks), heading, any_scores, by_class, order)
    others = (column._replace(codes=column.codes[rows]) for column in columns)
    check_roles(path, outputs, truth, others, classes.known, given)
    index = index_columns(names)
    ids = {
        _INDEX if c in index else names[c]: texts[c]
        for c in roles.ids
        if not _names_the_class(spare[c].codes[rows], outputs.codes)
    }
    if given.id is not None and roles.ids and not ids:
        raise ValueError(f"{path}: --id-column {given.id} would show the predictions on the sheet")
    if independent:
        stated = [names[c] for c in roles.ids if given.id]
        outcomes = [said.classes] if labels is None else [labels, said.classes]
        check_independent(columns, outcomes, functools.partial(table.place, None), stated)
    return said, labels, ids, columns


def _read_columns(
    path: Path, known: Callable[[list[str]], int], notes: list[str]
) -> tuple[Table, str]:
    """The table, and the file's hash."""
    data, sha256 = read_contents(path)
    if isinstance(data, bytes) and data.startswith(NPY):
        raise ValueError(
            f"{path} is one array with no names; use numpy.savez(path, prediction=..., label=..., "
            "confidence=...)"
        )
    if isinstance(data, bytes) and is_npz(path, data):
        table = Archive(path, data).named_table(known)
    else:
        find = functools.partial(header_by_name, path, known)
        table = read_table(path, data, find, known, notes)
    if not len(table.lines):
        raise ValueError(f"{path} has a header but no rows; add the examples")
    return table, sha256


def _check_rows(
    table: Table,
    texts: dict[int, list[str]],
    scores: list[int],
    numbers: np.ndarray,
    classes: list[str],
) -> None:
    """Refuse a second header, or a footer. A word that many rows have is no caption."""
    common = [*classes]
    for column, cells in texts.items():
        table.check_heading(column, cells)
        common += [cell for cell, count in Counter(cells).items() if count > FOOTER_ROWS]
    table.check_footer(scores, numbers, common)


def _check_unmarked_rows(table: Table, roles: Roles, last: str, answered: np.ndarray) -> None:
    """With no label to mark it as an example, a row with no prediction could be a gap or a footer.

    To skip it could hide one of the model's errors. `last` is the last row's prediction.
    """
    if table.skipped is None:
        return
    lines = []
    if table.names.keys() <= {roles.prediction, roles.confidence, *roles.by_class}:
        for line, n_cells in table.skipped.items():
            # A line with no delimiter is a row only of one column, and not at the end.
            is_a_row = n_cells > 1 or len(table.names) == 1
            if is_a_row and (n_cells or line < table.lines[-1]):
                lines.append(line)
    if not answered[-1] and answered[:-FOOTER_ROWS].all() and not (last and is_missing(last)):
        lines.append(table.lines[-1])
    if lines:
        raise ValueError(
            f"{table.path}, line {lines[0]} has no prediction; write NaN there if it is an example "
            "for which the model gave none, or else delete the line"
        )


def _picks(
    table: Table,
    column: int,
    cells: list[str],
    answered: np.ndarray,
    classes: Classes,
    notes: list[str],
) -> np.ndarray:
    """The model's class in each row that it `answered`."""
    rows, others = np.flatnonzero(answered), np.flatnonzero(~answered)
    if not len(rows):
        raise ValueError(
            f"{table.place(column, 0)}: the prediction {quote(cells[0])} is no class, and nor is "
            "any other; choose their column with --prediction-column, or give --classes"
        )
    if len(others):
        notes.append(
            f"{table.path}: counted as errors the predictions that are blank or no class, on these "
            f"lines: {listing(table.lines[others].tolist())}."
        )
    given = [*itertools.compress(cells, answered)]
    return classes.read(
        table.path, "prediction", given, lambda i: table.place(column, rows[i]), notes
    )


def _confidence(
    table: Table, roles: Roles, given: Headings, numbers: np.ndarray, answered: np.ndarray
) -> np.ndarray | None:
    """From the columns of scores. It is NaN where a row with no class lacks them too."""
    confidence = None
    if roles.by_class:
        by_class, first = numbers[:, : len(roles.by_class)], next(iter(roles.by_class))
        if given.probabilities is None and "logit" not in fold(table.names[first]):
            checked = np.where(answered[:, None], by_class, np.nan)
            _check_probabilities(checked, functools.partial(table.place, first))
        confidence = _greatest(by_class)
    if roles.confidence is None:
        return confidence
    heading, place = table.names[roles.confidence], functools.partial(table.place, roles.confidence)
    return _either_way(numbers[:, -1], heading, place) if roles.of_one_class else numbers[:, -1]


def _description(names: dict[int, str], roles: Roles) -> str:
    score = "score of one of two classes" if roles.of_one_class else "confidence"
    single = {"prediction": roles.prediction, "label": roles.label, score: roles.confidence}
    parts = [f"{quote(names[c])} as the {role}" for role, c in single.items() if c is not None]
    if roles.by_class:
        parts.append(f"{listing(names[c] for c in roles.by_class)} as the classes' scores")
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


def _classes_of(
    path: Path, scores: np.ndarray, headings: list[str], classes: Classes, notes: list[str]
) -> np.ndarray:
    """The class of each column of scores. The first file's are then all the classes."""
    is_first = not classes.known
    known = classes.read(path, "class", headings, lambda _: f"{path}, in a heading", notes)
    if len({*known.tolist()}) < len(known):
        raise ValueError(
            f"{path} has two columns for one class among {listing(headings)}; keep one"
        )
    classes.closed |= is_first
    if ties := np.count_nonzero((scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1):
        notes.append(
            f"{path}: in {ties:,} rows two classes tie, and the first was taken. If the model "
            "chooses otherwise, add a column of its predictions."
        )
    return known


def _check_confidence(path: Path, heading: str, scores: np.ndarray, picks: np.ndarray) -> None:
    """Refuse a score that sets two classes apart, on either side of 0 or of about a half."""
    one, other = scores[picks == picks[0]], scores[picks != picks[0]]
    if not len(other) or scores.min() >= 0.5 or len(np.unique(picks)) > 2:
        return
    if one.max() <= other.min() or other.max() <= one.min():
        raise AmbiguousError(
            f"{path}: {quote(heading)} is high for one class and low for the other; if it is one "
            "class's probability or logit, name it with --probability-columns, and if it is how "
            "sure the model is, with --confidence-column"
        )


def _names_the_class(ids: np.ndarray, picks: np.ndarray) -> bool:
    """Whether a column, under a heading such as `name`, is the prediction in other words."""
    return codes_of(ids).max() == picks.max() == codes_of(ids, picks).max() < len(ids) - 1


def _are_ids(column: Column, may_count: bool = False) -> bool:
    """Whether it tells the rows apart. A mere count of them may have been added after a sort."""
    if len(column.values) <= 0.9 * len(column.codes):
        return False
    cells = column.cells()
    return may_count or any(whole(cell) != n for n, cell in enumerate(cells, whole(cells[0]) or 0))


def check_same_rows(
    old: PredictionFile, new: PredictionFile, paths: tuple[Path, Path], *, stated: bool = False
) -> str | None:
    """Refuse two files that are not for the same rows in the same order.

    If the user `stated` which column has the ids, it serves even if it only counts the rows.

    Returns:
        The heading of a column of ids which shows that they are, if there is one.
    """
    remedy = "give both models' predictions for the same rows in the same order"
    if len(old.lines) != len(new.lines):
        raise ValueError(
            f"{paths[0]} and {paths[1]} have {len(old.lines):,} and {len(new.lines):,} rows; "
            f"{remedy}"
        )
    same, apart, many = [], [], min(20, 0.9 * len(old.lines))
    columns = (
        [c for c in f.spare if len(c.values) > many or c.heading in f.ids] for f in (old, new)
    )
    for a, b in itertools.product(*columns):
        is_one_heading = fold(a.heading) == fold(b.heading) not in ("", _INDEX)
        if not is_one_heading and min(len(a.values), len(b.values)) <= 0.9 * len(old.lines):
            continue
        ours, theirs = ([x.removesuffix(".0") for x in one.cells()] for one in (a, b))
        is_stated = stated and [a.cells(), b.cells()] == [*old.ids.values(), *new.ids.values()]
        if ours == theirs:
            same += [a.heading or _INDEX] * _are_ids(a, is_stated)
            continue
        row = next(i for i, x in enumerate(ours) if x != theirs[i])
        complaint = (
            f"{paths[0]}, line {old.lines[row]} has the {a.heading or _INDEX} {quote(ours[row])}, "
            f"but {paths[1]}, line {new.lines[row]} has the {b.heading or _INDEX} "
            f"{quote(theirs[row])}; {remedy}, or remove that column if it is no id"
        )
        if is_stated or (is_one_heading and a.heading in old.ids):
            raise ValueError(complaint)
        # Under any heading, the same values in another order. Two models' own ranks are such too.
        if (Counter(ours) & Counter(theirs)).total() == len(ours) or (
            _are_ids(a) and len({*ours} & {*theirs}) > len(ours) / 2
        ):
            apart.append(complaint)
    if apart and not same:
        raise ValueError(apart[0])
    return same[0] if same else None
