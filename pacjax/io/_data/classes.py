"""The classes in users' files. They are text, and are compared exactly.

Joining two spellings that are two classes, such as o and O or 0389 and 389, would hide errors. So
they are joined only where a whole column is written in another way, or where the user has listed
the classes. `docs/files.md` states the rules.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pacjax.certificates.internal import Class, is_between
from pacjax.io._data.text import fold, is_missing, is_number, listing, quote, whole

_LONGEST_NAME = 200
# Unlike None or -, these are never meant as classes.
_GAPS = ("", "nan", "<na>", "#n/a")
_TRUTH_VALUES = {"false": 0, "true": 1}
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_UNPADDED_NUMBER = re.compile(r"[-+\u2212]?(?:0|[1-9][0-9]{0,14})(?P<rest>[.,eE].*)?")
_THOUSANDS = re.compile(r"\W?[1-9][0-9]{0,2}[.,]000")
_CODED = re.compile(r"(-?[0-9]+) *= *(.+)")


def split_codes(items: Sequence[str]) -> tuple[tuple[str, ...], tuple[int, ...] | None]:
    """The names in --classes, and if it is written as 1=yes,0=no, the number for each."""
    if not all(found := [_CODED.fullmatch(item) for item in items]):
        return tuple(items), None
    return tuple(m[2] for m in found if m), tuple(int(m[1]) for m in found if m)


def spelling(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def class_key(cell: str) -> Class:
    """Equal for spellings that could be one class, such as Cat and cat, or 1 and 1.0."""
    number = whole(cell)
    return fold(cell) if number is None else number


def _in_plain_digits(cells: Collection[str]) -> dict[str, str]:
    """Each cell as 1, if all are whole numbers in one form such as 1.0; and otherwise nothing."""
    forms = {
        m and re.sub(r"\d", "0", m["rest"] or "") for m in map(_UNPADDED_NUMBER.fullmatch, cells)
    }
    numbers = {cell: whole(cell) for cell in cells}
    if None in (*forms, *numbers.values()) or len(forms) > 1:
        return {}
    # A column of 5,000 and 2,000 may hold thousands, but not one that also has 0,000.
    return {} if all(map(_THOUSANDS.fullmatch, cells)) else {c: str(n) for c, n in numbers.items()}


class Classes:
    """Those met so far, which are all whole numbers or all names.

    Args:
        known: Classes to start from.
        closed: Whether those are all that there are.
        stated: Whether the user listed them, so that another spelling cannot be another class.
        codes: The name that each number stands for.
    """

    def __init__(
        self,
        known: Iterable[Class] = (),
        *,
        closed: bool = False,
        stated: bool = False,
        codes: Mapping[int, Class] | None = None,
    ) -> None:
        self.known, self.closed, self._stated = [*known], closed or stated, stated
        self.codes = dict(codes or {})

    @classmethod
    def from_flag(cls, items: Sequence[str] | None) -> "Classes":
        """From the flag --classes, if it was given."""
        if items is None:
            return cls()
        names, numbers = split_codes([*map(spelling, items)])
        digits = _in_plain_digits(names)
        known = [int(digits[name]) for name in names] if digits else [*names]
        if min(len({*known} - {""}), len({*(numbers or known)})) < len(names):
            raise ValueError(f"--classes lists {listing(items)}; give each class one name, once")
        return cls(known, stated=True, codes=dict(zip(numbers or (), known, strict=False)))

    @property
    def names(self) -> list[Class] | None:
        """For `Predictions`, which takes them only if they are all that there are."""
        return self.known if self.closed else None

    def _twins(self) -> dict[Class, Class | None]:
        """The class that has each key, or None where several have it, as a and A do."""
        keys = [class_key(str(name)) for name in self.known]
        counts = Counter(keys)
        return {
            k: name if counts[k] == 1 else None for k, name in zip(keys, self.known, strict=True)
        }

    def find(self, flag: str, text: str) -> Class:
        """The known class that a flag names. The claim will show which that was."""
        key = class_key(text)
        places = self.codes or dict(enumerate(self.known) if self._are_words() else ())
        exact = {str(name): name for name in self.known}
        choices = dict([*places.items(), *self._twins().items(), *exact.items()])
        for wanted in (spelling(text), key, _TRUTH_VALUES.get(str(key), key)):
            if (found := choices.get(wanted)) is not None:
                return found
        raise ValueError(f"{flag} {text} is not a class; they are {listing(self.known)}")

    def _are_words(self) -> bool:
        return bool(self.known) and not any(is_number(str(name)) for name in self.known)

    def answers(self, cells: Sequence[str], *, labelled: bool) -> np.ndarray:
        """Which of a model's predictions are meant as classes. The others count as errors.

        A cell that may be a class under another name or number stays, for `read` to refuse. Were it
        an error, the model could look worse than it is, and one compared with it better.
        """
        counts = Counter(cells)
        keys = {cell: class_key(cell) for cell in counts}
        codes = self.codes or range(len(self.known) * (self._stated and self._are_words()))
        accepted = {*self._twins(), *codes}
        unknown = {cell for cell in counts if keys[cell] not in accepted}
        void = {cell for cell in unknown if fold(cell) in _GAPS or len(cell) > _LONGEST_NAME}
        markers = {cell for cell in unknown if is_missing(cell)}
        numbers = {*filter(is_number, counts)}
        words = counts.keys() - numbers - markers - void
        are_numbers = sum(counts[c] for c in numbers) > sum(counts[c] for c in words)
        # Where None could be a class, a label None would be refused. But a pool has no labels yet.
        if labelled or self.closed or are_numbers:
            void |= markers
        # With no classes to go by, 0, 1 and A are three names, but 0.0 and 1.0 can only be numbers.
        digits = _in_plain_digits(numbers).items()
        takes_numbers = any(isinstance(key, int) for key in accepted) and (
            self.closed or isinstance(self.known[0], int)
        )
        if are_numbers and (takes_numbers or any(cell != plain for cell, plain in digits)):
            void |= words & unknown
        # If every class is predicted too, no stranger is one of them in disguise.
        if self.closed and len({*keys.values()} & accepted) >= len(self.known):
            void |= {cell for cell in unknown if cell not in numbers or whole(cell) is not None}
        return np.array([cell not in void for cell in cells])

    def read(
        self,
        path: Path,
        what: str,
        cells: Sequence[str],
        place: Callable[[int], str],
        notes: list[str],
        *,
        typed: bool = False,
    ) -> np.ndarray:
        """The class in each cell. Any new ones become known.

        Args:
            path: The file, for a note.
            what: What a cell holds: "label", "prediction" or "class".
            cells: A whole column.
            place: Names the file and the line of a cell, from its index.
            notes: Gains a sentence for each decision.
            typed: A person typed them, so a class that is not known is taken for a slip.
        """
        texts = {cell: spelling(cell) for cell in dict.fromkeys(cells)}
        exact, twins = {str(name): name for name in self.known}, self._twins()
        distinct = {*texts.values()} - {""}
        if not distinct <= exact.keys():
            digits = _in_plain_digits(distinct)
            keys = {*map(fold, distinct)}
            if keys <= _TRUTH_VALUES.keys() - twins.keys() and len(keys) == len(distinct):
                digits = {text: str(_TRUTH_VALUES[fold(text)]) for text in distinct}
            texts = {cell: digits.get(text, text) for cell, text in texts.items()}
            distinct = {*texts.values()} - {""}
        all_numbers = all(map(_PLAIN_NUMBER.fullmatch, distinct))
        if all_numbers and self._stated and self._are_words() and what != "label":
            # A model's own numbers are places among its outputs, and a file has one numbering.
            self.codes = self.codes or dict(enumerate(self.known))
        if all_numbers and self.codes and not distinct <= exact.keys():
            exact = {str(number): name for number, name in self.codes.items()}
            pairs = (f"{number}={name}" for number, name in self.codes.items())
            notes.append(f"{path}: took each {what} as a number among {listing(pairs)}.")
        are_numbers = isinstance(self.known[0], int) if self.known else all_numbers

        alike = [class_key(text) for text in distinct if class_key(text) in twins]
        throughout = distinct.isdisjoint(exact) and len({*alike}) == len(alike) > 1
        may_join = throughout or self._stated or (typed and self.closed)
        found, new, respelt = dict[str, Class](), list[Class](), []
        for cell, text in texts.items():
            if what == "label" and text == "[invalid]":
                raise ValueError(
                    f"{place(cells.index(cell))}: the label {text} is no class; fill it in"
                )
            twin = None if _THOUSANDS.fullmatch(text) else twins.get(class_key(text))
            if text not in exact and twin is not None and may_join:
                exact[text] = twin
                respelt.append(text)
            elif text not in exact:
                if problem := self._problem(text, class_key(text) in twins, are_numbers, typed):
                    raise ValueError(f"{place(cells.index(cell))}: the {what} {problem}")
                new.append(exact.setdefault(text, int(text) if are_numbers else text))
            found[cell] = exact[text]
        if respelt:
            notes.append(f"{path}: took {listing(respelt)} for other spellings of known classes.")
        if new and self.known and what == "label":
            notes.append(f"{path}: these labels are never predicted: {listing(new)}.")
        self.known += new
        twins = self._twins()
        if apart := [name for name in new if twins[class_key(str(name))] is None]:
            notes.append(f"{path}: kept {listing(apart)} apart; --classes can list one of each.")
        places = {cell: index for index, cell in enumerate(found)}
        rows = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        # In an array of NumPy's strings, every row would take the room of the longest.
        is_long = any(len(str(name)) > 16 for name in found.values())
        return np.array([*found.values()], object if is_long else None)[rows]

    def _problem(self, text: str, has_twin: bool, are_numbers: bool, typed: bool) -> str | None:
        """Why a cell cannot be a new class."""
        is_plain, remedy = (
            _PLAIN_NUMBER.fullmatch(text),
            "correct it, or list all the classes with --classes",
        )
        if not text:
            return "is empty; fill it in"
        if is_missing(text):
            return f"{quote(text)} marks a missing value; {remedy}"
        if len(text) > _LONGEST_NAME:
            return f"{quote(text)} is over the limit of {_LONGEST_NAME} characters; shorten it"
        if has_twin:
            twin = next(name for name in self.known if class_key(str(name)) == class_key(text))
            return f"{quote(text)} could be the class {quote(str(twin))} or another; {remedy}"
        if is_number(text) and not text.isdecimal() and not is_plain:
            return (
                f"{quote(text)} is no name, nor a whole number in the column's one form; give the "
                "class itself and not a score, or list all the classes with --classes"
            )
        if is_plain and self._are_words() and not self.codes:
            example = ",".join(f"{n}={name}" for n, name in enumerate(self.known[:9]))
            return (
                f"{quote(text)} is a number, but the classes are names; say which number is which, "
                f"as --classes {example}{',...' * bool(self.known[9:])} would"
            )
        if are_numbers and not is_plain and not self.closed:
            return (
                f"{quote(text)} is a name, but other classes are numbers; correct it, or list all "
                "the classes with --classes, in the order of their numbers from 0"
            )
        if self.closed or (typed and not (are_numbers and is_between(int(text), self.known))):
            return f"{quote(text)} is not one of the classes {listing(self.known)}; {remedy}"
        return None
