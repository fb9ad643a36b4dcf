"""What a verdict holds: its counterexample, or its proof."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax._branching import Lemma, Step
from pacjax.certificates import _base as base
from pacjax.certificates._quantify.record import Counterexample, failure_in_words
from pacjax.properties import Property
from pacjax.verify.internal import Precision

Method = Literal["gradient search", "alpha-crown", "neuron splitting", "input splitting"]
_LEMMA_TYPES = Lemma._make(part.dtype for part in Lemma.empty())


class Proof(NamedTuple):
    """The trees of splits, as `docs/saved.md` describes them.

    The first six hold the arrays of every `Lemma`, end to end. `lemmas` has a row for each: the
    input box that it is about, and the lengths of its arrays. The last three hold every `Step` on
    the inputs.
    """

    leaves: np.ndarray
    slopes: np.ndarray
    nodes: np.ndarray
    neurons: np.ndarray
    jobs: np.ndarray
    kept: np.ndarray
    lemmas: np.ndarray
    axis: np.ndarray
    at: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, by_box: Mapping[int, Sequence[Lemma]], steps: Step) -> "Proof":
        listed = [(box, lemma) for box, lemmas in by_box.items() for lemma in lemmas]
        joined = {
            name: np.concatenate([np.zeros(0, dtype), *(getattr(one, name) for _, one in listed)])
            for name, dtype in _LEMMA_TYPES._asdict().items()
        }
        table = np.array([(box, *map(len, one)) for box, one in listed], np.int64).reshape(-1, 7)
        return cls(**joined, lemmas=table, **steps._asdict())

    def by_box(self) -> dict[int, list[Lemma]]:
        arrays, table = [getattr(self, name) for name in Lemma._fields], self.lemmas
        if not (
            [(part.dtype, part.ndim) for part in arrays] == [(dtype, 1) for dtype in _LEMMA_TYPES]
            and (table.dtype, table.shape[1:]) == (np.int64, (7,))
            and (table >= 0).all()
            and table[:, 1:].sum(axis=0).tolist() == [*map(len, arrays)]
        ):
            raise ValueError("the table of lemmas does not fit their arrays")
        found, pieces = dict[int, list[Lemma]](), map(np.split, arrays, table[:, 1:].cumsum(0).T)
        for box, *parts in zip(table[:, 0].tolist(), *pieces, strict=False):
            found.setdefault(box, []).append(Lemma(*parts))
        return found


@dataclass(frozen=True, kw_only=True)
class Verdict(base.Record):
    """Whether some input breaks a property, in the words of VNN-COMP.

    Attributes:
        verdict: "unsat" if none does, for certain; "sat" if one does; or else "unknown".
        counterexample: With "sat", a flat input `x` and the outputs `y` that running it gave.
        method: What decided it: "gradient search", "alpha-crown", "neuron splitting" or "input
            splitting".
        reason: With "unknown", why.
        timed_out: Whether that is the time limit.
        seconds: How long it took, compiling included.
        boxes: How many boxes of inputs the splitting bounded.
        subproblems: How many the splitting of neurons did.
        arithmetic: What it is about: a run in "float32" or "float64", or the "real" network.
        unsafe: The property, as `Property.to_dict` gives it.
        input_shape: The shape in which the model takes an input.
        regions: With "unsat", the trees of splits.
        provers: The methods that a check of those must repeat.
        risk_upper: 0 with "unsat", whatever the inputs' distribution, and otherwise 1.

    The other attributes are those of `Record`.
    """

    verdict: Literal["unsat", "sat", "unknown"]
    counterexample: Counterexample | None = None
    method: Method | None = None  # type: ignore[assignment]
    reason: str | None = None
    timed_out: bool = False
    seconds: float = 0.0
    boxes: int = 0
    subproblems: int = 0
    arithmetic: Precision = "real"
    unsafe: dict[str, Any] = field(repr=False)
    input_shape: tuple[int, ...]
    regions: Proof = field(repr=False, compare=False)
    provers: tuple[Method, ...] = ()
    delta: float = 0.0

    def __str__(self) -> str:
        is_real = self.arithmetic == "real"
        if self.verdict == "unsat":
            how = "in real arithmetic" if is_real else f"as the model runs in {self.arithmetic}"
            return f"unsat: no input breaks the property, for certain, {how}."
        if self.verdict == "sat":
            also = ", in real arithmetic and" * is_real
            return f"sat: an input breaks the property{also} when it is run."
        return f"unknown: {self.reason}"

    def __bool__(self) -> bool:
        # `if prove(...)` would pass a model that fails.
        raise TypeError("a verdict has no truth value; compare its .verdict with 'unsat'")


def conclude(v: Verdict) -> Verdict:
    """One that is unknown claims nothing, and so assumes nothing."""
    is_safe = v.verdict == "unsat"
    if (v.verdict == "sat") != (v.counterexample is not None):
        raise ValueError("a verdict has a counterexample if it is sat, and only then")
    sentences = [*failure_in_words(Property.from_dict(v.unsafe)), *[base.what_runs(v)] * is_safe]
    assumptions = (*sentences,) * (v.verdict != "unknown")
    return replace(v, risk_upper=1.0 - is_safe, mass_lower=1.0 * is_safe, assumptions=assumptions)
