"""Which columns of a file of predictions hold what, going by their headings and the user's flags.

A wrong guess at the predictions or the labels would certify something else, so a file with two
candidates for either is refused. `rivals` then holds the choice to the columns' values.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pacjax._ids import ANY_ID, words_of
from pacjax.io._data.ambiguity import AmbiguousError, Rank, rank_of
from pacjax.io._data.classes import class_key
from pacjax.io._data.layout import NoLabelColumnError, index_columns
from pacjax.io._data.table import Table
from pacjax.io._data.text import fold, listing, quote

_SAID = r"y?pred(s|ict|icted|ictions?)?"
_CLASS = r"y|(label|class|category)( (id|idx|index|name))?|labels|classes"
_SCORE = r"p|prob(s|as?|ability|abilities)?|scores?|softmax"
# These are matched with a heading's words, in small letters.
_PREDICTION = rf"(model |y )?({_SAID})( ({_CLASS}))?|({_CLASS}) ?({_SAID}|hat)|ŷ"
_LIKE_A_PREDICTION = rf"(.* )?({_SAID}|y ?hat)\b(?!.*\b(id|time|date|timestamp|correct)\b).*"
_CONFIDENCE = (
    rf"((y|model|{_SAID}) )*(conf|confidences?|certainty|margin)( score)?"
    rf"|(max|top( 1)?) ({_SCORE})|({_SCORE}) max"
)
# It may be the confidence, or the probability of one of two classes.
_SOME_SCORE = rf"((y|model|{_SAID}) )*({_SCORE}|logits?|decision( function)?)"
# A heading for one class, such as p_cat, prob0 or P(dog). It is matched as it is written.
_OF_A_CLASS = re.compile(
    rf"(?P<family>(?:(?:y|{_SAID})[_ .])*(?:{_SCORE}|logits?|conf(?:idence)?|{_SAID}))"
    r"(?:[_ .:]?class(?=[_ .:]?\d|[_ .:]))?(?:[_ .:(\[]+|(?=-?\d+$))(?P<name>.+?)[)\]]?",
    re.IGNORECASE,
)
# R's tidymodels puts the class after .pred_ just as it is, even if it is called Class1.
_OF_A_CLASS_IN_R = re.compile(r"(?P<family>\.pred)_(?P<name>.+)")
_MOST_IDS = 3


@dataclass(frozen=True, kw_only=True)
class Headings:
    """The columns that the user named, each by its heading or by its number from 1.

    Attributes:
        prediction: The model's class.
        label: The true class.
        confidence: How sure the model is.
        probabilities: A column for each class, or the one beginning that their headings share. With
            two classes, the column of one will do.
        id: What tells a person which input a row is about.
    """

    prediction: str | None = None
    label: str | None = None
    confidence: str | None = None
    probabilities: tuple[str, ...] | None = None
    id: str | None = None


class Roles(NamedTuple):
    """Columns by position. `by_class` has, for each column of one class's scores, that class.

    With `of_one_class`, the column `confidence` holds the score of one of two classes.
    """

    prediction: int | None
    label: int | None
    confidence: int | None
    by_class: dict[int, str]
    ids: list[int]
    of_one_class: bool


def _is(pattern: str, heading: str) -> bool:
    # A line that was split at the wrong mark is no heading.
    return not re.search(r"[,;|\t]", heading) and bool(re.fullmatch(pattern, words_of(heading)))


def _of_a_class(heading: str) -> re.Match[str] | None:
    taken = _is(f"{_PREDICTION}|{_CONFIDENCE}|{_SOME_SCORE}", heading)
    if taken or re.search(r"[,;|\t]", heading):
        return None
    return _OF_A_CLASS_IN_R.fullmatch(heading) or _OF_A_CLASS.fullmatch(heading)


def is_a_score(heading: str) -> bool:
    return _is(f"{_CONFIDENCE}|{_SOME_SCORE}", heading) or bool(_of_a_class(heading))


def _is_a_label(heading: str) -> bool:
    return _is(".+", heading) and (rank_of(heading) >= Rank.LABEL or fold(heading) == "class")


def count_known(cells: Sequence[str], given: Headings, classes: Sequence[str]) -> int:
    """How many of a row's cells are headings of some role. The header has the most.

    An example can look like headings too, as `True,True` and `Y,Y` do.
    """
    flags = given.prediction, given.label, given.confidence, given.id, *(given.probabilities or ())
    named = {fold(name) for name in flags if name and not name.isdecimal()}
    keys = {*map(class_key, classes)}
    by_class = len(keys) > 1 and keys <= {*map(class_key, cells)}
    known = sum(
        fold(cell) in named
        or _is(f"{_PREDICTION}|{_CONFIDENCE}|{_SOME_SCORE}", cell)
        or bool(_of_a_class(cell))
        or (_is_a_label(cell) and fold(cell) != "true")
        for cell in {cell.strip().removeprefix("# ") for cell in cells}
        if len(cell) < 100 and re.search(r"[^\W\d]", cell)
    )
    # An example can hold every class too, so that counts for no more than one heading.
    return known or by_class


def column_for(path: Path, names: Mapping[int, str], flag: str, wanted: str) -> int:
    found = [c for c, name in names.items() if fold(name) == fold(wanted)]
    found = found or [c for c in names if str(c + 1) == wanted.strip()]
    if len(found) != 1:
        raise ValueError(
            f"{path}: {flag} {quote(wanted)} matches {'several columns' if found else 'nothing'} "
            f"among {listing(names.values())}; give the heading of one column"
        )
    return found[0]


def only_one(path: Path, what: str, flag: str, found: Mapping[int, str]) -> int | None:
    if len(found) > 1:
        raise AmbiguousError(
            f"{path}: the {what} could be any of {listing(found.values())}; choose one with {flag}"
        )
    return next(iter(found), None)


def _families(free: Mapping[int, str], classes: Sequence[str]) -> dict[str, dict[int, str]]:
    """The sets of columns that each have a score for one class, by how their headings begin."""
    found: dict[str, dict[int, str]] = defaultdict(dict)
    keys = {*map(class_key, classes)}
    for column, name in free.items():
        if class_key(name) in keys:
            found[""][column] = name
        elif match := _of_a_class(name):
            found[fold(match["family"])][column] = match["name"]
    return {start: part for start, part in found.items() if start or len(part) == len(classes)}


def _named_family(
    path: Path, names: Mapping[int, str], wanted: Sequence[str], classes: Sequence[str]
) -> dict[int, str]:
    flag = "--probability-columns"
    if len(wanted) == 1:
        start = re.compile(rf"{re.escape(wanted[0])}[_ .:]*(.+)", re.IGNORECASE)
        found = {c: match[1] for c, name in names.items() if (match := start.fullmatch(name))}
    else:
        columns = [column_for(path, names, flag, name) for name in wanted]
        found = {c: m["name"] if (m := _of_a_class(names[c])) else names[c] for c in columns}
        unnamed = {*map(class_key, found.values())}.isdisjoint(map(class_key, classes))
        if unnamed and len(classes) == len(found):
            found = dict(zip(columns, classes, strict=True))
    if len(found) < max(2, len(wanted)):
        raise ValueError(
            f"{path}: {flag} must name a different column for each of two or more classes, or how "
            f"their headings begin, among {listing(names.values())}"
        )
    return found


def _label(path: Path, names: Mapping[int, str], free: Mapping[int, str]) -> int | None:
    ranks = {column: rank_of(name) for column, name in free.items()}
    if not any(map(_is_a_label, free.values())):
        raise NoLabelColumnError(
            f"{path} has no column of true labels among {listing(names.values())}; call it label, "
            "or name it with --label"
        )
    # A model's own output is saved as `label` or `class` too, perhaps beside `human_label`.
    found = {c: name for c, name in free.items() if ranks[c] >= Rank.HINT}
    if max(ranks.values()) >= Rank.LABEL:
        found = {c: name for c, name in found.items() if not _is("kind|type|category", name)}
    truths = {c: name for c, name in found.items() if ranks[c] == Rank.TRUTH}
    return only_one(path, "label", "--label", truths or found)


def choose_roles(
    table: Table,
    given: Headings,
    classes: Sequence[str],
    *,
    labelled: bool,
    scored: bool,
) -> Roles:
    """With `scored`, the confidence will be used, so a column that is only a score will serve."""
    path, names = table.path, table.names
    one, *more = given.probabilities or [""]
    is_a_heading = bool(fold(one)) and fold(one) in map(fold, names.values())
    of_one_class = is_a_heading and not (more or given.confidence)
    flags = {
        "--prediction-column": given.prediction,
        "--label": given.label if labelled else None,
        "--confidence-column": one if of_one_class else given.confidence,
        # The labelled file beside a pool need not have its ids.
        "--id-column": None if labelled else given.id,
    }
    chosen = [
        None if name is None else column_for(path, names, flag, name)
        for flag, name in flags.items()
    ]
    prediction, label, confidence, id_column = chosen
    by_class = {}
    if given.probabilities is not None and not of_one_class:
        others = {c: name for c, name in names.items() if c not in chosen}
        by_class = _named_family(path, others, given.probabilities, classes)
    if len({*chosen} - {None}) < len(chosen) - chosen.count(None):
        raise ValueError(f"{path}: two flags name the same column; give each its own")
    heading = "" if id_column is None else names[id_column]
    if is_a_score(heading) or rank_of(heading) == Rank.PREDICTION:
        raise ValueError(
            f"{path}: --id-column {given.id} would show the model's output on the sheet"
        )
    index = index_columns(names)
    free = {c: names[c] for c in sorted(names.keys() - {*chosen, *index, *by_class})}

    families = _families(free, classes)
    several = {start: part for start, part in families.items() if len(part) > 1}
    lone = [c for start, part in families.items() if len(part) == 1 for c in part]
    alike = {
        c: name
        for c, name in free.items()
        if _is(_PREDICTION, name)
        or (_is(_LIKE_A_PREDICTION, name) and not _is(rf".*\b({_SCORE}|conf\w*)\b.*", name))
    }
    # Beside pred_class, pred_v2 may be another prediction, but pred_yes is one class's score.
    for column in [c for part in families.values() for c in part if c in alike]:
        if _OF_A_CLASS_IN_R.fullmatch(names[column]) or table.has_fractions(column, 200):
            del alike[column]
    if prediction is None and any(_is(_PREDICTION, name) for name in alike.values()):
        prediction = only_one(path, "prediction", "--prediction-column", alike)
    if confidence is None and not by_class:
        sure = {c: name for c, name in free.items() if _is(_CONFIDENCE, name)}
        if scored or len(sure) == 1:
            confidence = only_one(path, "confidence", "--confidence-column", sure)
    if not (by_class or of_one_class) and (prediction is None or (scored and confidence is None)):
        starts = {min(part): names[min(part)] for part in several.values()}
        only_one(path, "first class's probability", "--probability-columns", starts)
        by_class = next(iter(several.values()), {})
        # A model with a threshold of its own does not always pick the likeliest class.
        others = {c: n for c, n in free.items() if c in alike or _is("output|decision", n)}
        if by_class and prediction is None and (rivals := sorted(others.keys() - by_class.keys())):
            raise AmbiguousError(
                f"{path}: the prediction could be {quote(names[rivals[0]])} or the class with the "
                "highest score; choose with --prediction-column or --probability-columns"
            )
    if scored and confidence is None and not by_class:
        loose = {c: name for c, name in free.items() if _is(_SOME_SCORE, name)}
        loose = loose or {c: free[c] for c in lone if c != prediction}
        confidence = only_one(path, "confidence", "--confidence-column", loose)
    if prediction is None and not by_class:
        raise ValueError(
            f"{path} has no column of predicted classes among {listing(names.values())}; call it "
            "prediction, name it with --prediction-column, or name a column for each class with "
            "--probability-columns"
        )

    free = {c: free[c] for c in sorted(free.keys() - {prediction, confidence, *by_class})}
    if labelled and label is None:
        label = _label(path, names, free)
    # An id of a class or of a prediction would give the answer away.
    plain = (Rank.ORDINARY, Rank.BOOKKEEPING)
    ids = [c for c, name in free.items() if _is(ANY_ID, name) and rank_of(name) in plain]
    ids = [c for c in ids if not _is(r"(.* )?(model|run)\b.*", free[c])][:_MOST_IDS]
    ids = [id_column] if id_column is not None else ids or index[-1:]
    return Roles(prediction, label, confidence, by_class, [] if labelled else ids, of_one_class)
