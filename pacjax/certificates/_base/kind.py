"""What a kind of certificate declares. Reading, bundling, flags and checking all follow from it."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax._commands import modules_by_command
from pacjax._progress import Progress
from pacjax.certificates._base.classes import Class
from pacjax.certificates._base.findings import Finding
from pacjax.certificates._base.plan import Plan
from pacjax.certificates._base.record import Record
from pacjax.certificates._base.report import Figure, Report

# A kind's inputs by role. A model is a `ModelUnderTest`, and labelled rows are a `Sample`.
Given = Mapping[str, Any]
# Tells the user of a command something, and adds it to the certificate's notes.
Note = Callable[[str], None]


@dataclass(frozen=True)
class Input:
    """One thing that a certificate is made from.

    Attributes:
        role: Its name in hashes, in bundles and among the arguments of `check`.
        type: A "classifier" has a score for each class, and a "model" any outputs. "rows" are
            inputs of a model, a "matrix" has their columns, and "code" is a function of the
            user's. A record keeps what it needs of "json" or a "matrix" itself.
        labelled: Whether rows or predictions come with their labels. For a command, None takes
            them if the file has them.
        counted: False if it only steers, as design rows do.
        independent: Whether counted rows must be independent draws.
        scored: Whether the confidence of predictions is used.
        plain: Whether labels are a column that is taken as it is, and may hold any numbers.
        check: The finding that covers it, if that is not named after its role. Inputs that share
            one are counted together.
        made_by: For predictions, the model and the rows that `predict` made them from, if it did.
    """

    role: str
    type: Literal[
        "classifier", "model", "rows", "predictions", "labels", "property", "json", "matrix", "code"
    ]
    labelled: bool | None = False
    counted: bool = True
    independent: bool = True
    scored: bool = False
    plain: bool = False
    check: str = ""
    made_by: "Predictor | None" = None

    @property
    def is_a_model(self) -> bool:
        return self.type in ("classifier", "model")

    @property
    def name(self) -> str:
        """That of its finding; for a model, that of its hash too."""
        return self.check or self.role + "_model" * (self.is_a_model and self.role != "model")


@dataclass(frozen=True)
class Predictor:
    """How `predict` gives some predictions again: its `options`, and the model's classes."""

    model: Input
    rows: Input
    classes: Sequence[Class] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def if_recorded_in(self, c: Record) -> "Predictor | None":
        return self if self.model.name in c.hashes else None


CLASSIFIER = Input("model", "classifier")


class Outcome(NamedTuple):
    """Whether a target was met, a sentence that says so, and any advice on further labels."""

    met: bool
    text: str
    advice: str = ""


def against_target(what: str, bound: float, target: float | None) -> Outcome | None:
    if target is None:
        return None
    met = bound <= target
    return Outcome(met, f"{'Met' if met else 'Missed'}: {what} of at most {target:.15g}.")


@dataclass(frozen=True)
class Kind:
    """One kind of certificate. Each function but the commands takes such a certificate first.

    Attributes:
        record: Its class.
        methods: What its `method` can be.
        inputs: What it was made from, with any model first.
        count: Also takes what is given, and `progress`. It returns the record with whatever those
            inputs settle worked out afresh. A check gives it the models and the code, with the
            inputs of one finding at a time.
        conclude: Works out its bounds and its sentences afresh, from its counts.
        report: Also takes some inputs to draw, or None.
        commands: The forms of its command. `pacjax.cli._forms` says how they are written.
        proofs: For what is verified and not counted. It takes every input that was given and is
            the one certified, and `progress`.
        proof_names: Those of the findings that `proofs` gives.
        bound: The finding on its arithmetic, if comparing it with `conclude` will not do.
        regions: The named tuple of arrays in its field `regions`, if it has one.
        plan: The class of its plan, if it can wait for labels.
        other_figures: Those that `pacjax.plot` offers and the report leaves out.
        outcome: Also takes any target that was stated.
        least_target: The lowest that can be stated; None if it was made for a target of its own.
    """

    record: type[Record]
    methods: tuple[str, ...]
    inputs: Callable[[Any], list[Input]]
    count: Callable[[Any, Given, Progress], Record]
    conclude: Callable[[Any], Record]
    report: Callable[[Any, np.ndarray | None], Report]
    commands: Sequence[Callable[..., Any]] = ()
    proofs: Callable[[Any, Given, Progress], Iterable[Finding]] = lambda *_: ()
    proof_names: Callable[[Any], list[str]] = lambda _: []
    bound: Callable[[Any], Finding] | None = None
    regions: Any = None
    plan: type[Plan] | None = None
    other_figures: Callable[[Any], list[Figure]] = lambda _: []
    outcome: Callable[[Any, Any], Outcome | None] = lambda c, target: against_target(
        "a bound", c.risk_upper, target
    )
    least_target: float | None = 0


def kinds(command: str | None = None) -> Iterator[Kind]:
    """Those in the table of commands, or those that one command makes."""
    for name, modules in modules_by_command().items():
        for module in modules if command in (None, name) else ():
            yield pkgutil.resolve_name(f"{module}:KIND")


def kind_of(certificate: Record) -> Kind:
    for kind in kinds():
        if isinstance(certificate, kind.record):
            return kind
    raise TypeError(f"give a certificate, not a {type(certificate).__name__}; see load_certificate")


def kind_named(method: str, whose: object) -> Kind:
    for kind in kinds():
        if method in kind.methods:
            return kind
    raise ValueError(f"{whose} has the unknown method {method!r:.40}; upgrade pacjax")


def sources_of(c: Record) -> dict[str, Input]:
    """By role, what a folder keeps of its inputs: for a model's predictions, it and its rows."""
    found = []
    for one in kind_of(c).inputs(c):
        found += [one.made_by.model, one.made_by.rows] if one.made_by else [one]
    return {one.role: one for one in found}


def plan_of(c: Record) -> Plan | None:
    """The plan that a record waits in or came from, if it rests on the labels of some rows."""
    kind = kind_of(c)
    return plan if kind.plan and len((plan := kind.plan(c)).rows) else None


def waits(c: Record) -> bool:
    """Whether it is a plan's draft, which has a certificate's type but has concluded nothing."""
    if (plan := kind_of(c).plan) is None:
        return False
    is_short = len(plan(c)._record.labels) != len(plan(c).rows) and not plan(c)._in_batches
    return not c.assumptions or is_short


def outcome_of(c: Record) -> Outcome | None:
    """Against its own target, or any that was stated on saving."""
    stated = c.source.get("target")
    return kind_of(c).outcome(c, stated if type(stated) is float else None)
