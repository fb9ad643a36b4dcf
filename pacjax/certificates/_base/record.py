"""The fields that every certificate has: its claim, its warnings, and how it was made."""

import inspect
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from pacjax import _random
from pacjax._arguments import as_numbers, require
from pacjax._domains import CONFIDENCE
from pacjax._escaping import printable
from pacjax.verify.internal import Precision

FORMAT_VERSION = 1
# The version of each method that bears on a check. To change one, give it a new version here, and
# say in `history` which findings rest on it.
SCHEMES = {
    "model_hash": 2,
    "draws": 1,
    "relaxations": 1,
    "idioms": 3,
    "cell_edges": 2,
    "comparisons": 2,
    "columns": 2,
    "probabilities": 2,
}


@dataclass(frozen=True)
class Comparison:
    """Another bound on the same test sample, at the same delta.

    It is shown, never chosen from: the least of several bounds fails more often than each.
    """

    name: str
    risk_upper: float
    sound: bool
    note: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """What certificates of every kind hold. Each states its claim as its `str`.

    Attributes:
        method: Its kind, or the protocol within that.
        risk_upper: The headline bound.
        delta: The total probability that any part of the claim is false.
        mass_lower: A lower bound on the probability of the inputs that verification settled.
        assumptions: What the claim rests on, in sentences.
        warnings: Signs that an assumption may be false. Each was also a `CertificateWarning`.
        comparisons: Other figures, for the reader.
        x64: Whether JAX had float64 turned on, which bears on the model's derived weights.
        seed: It set every random choice.
        hashes: The SHA-256 of the model, the regions and each sample.
        versions: Those of the software that made it.
        source: The files that it was made from, and how they were read; once it is saved, also any
            title, author, target and bundle.
        schemes: The version of each method that a check repeats; 1 for any that is not named.
    """

    method: str
    risk_upper: float = 1.0
    delta: float
    mass_lower: float = 0.0
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    comparisons: tuple[Any, ...] = ()  # each kind names its own type
    x64: bool | None = None
    seed: int | None = None
    hashes: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    versions: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    source: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    schemes: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    # By role, where on this machine each of the source's files may be. It is never saved.
    _places: dict[str, tuple[Path, ...]] = field(default_factory=dict, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Any regions are counted, not listed."""
        data = {item.name: getattr(self, item.name) for item in fields(self)}
        del data["_places"]
        if "regions" in data:
            data["n_regions"] = len(data.pop("regions")[0])
        return {"format_version": FORMAT_VERSION} | plain_data(data)


@dataclass(frozen=True, kw_only=True)
class ClassifierRecord(Record):
    """What a certificate of a classifier's decisions adds.

    Attributes:
        of_class: If given, every rate is among the inputs of this class.
        verifier: The method behind its proofs; None if the model was only run.
        arithmetic: What those hold for: a run in "float32" or "float64", or the "real" network.
        precision: That in which the model was traced, which fixes its derived weights.
        threshold: For a model with one output, the value above which that means class 1.
    """

    comparisons: tuple[Comparison, ...] = ()
    of_class: int | None = None
    verifier: str | None = "crown"
    arithmetic: Precision = "real"
    precision: str | None = None
    threshold: float | None = None


def plain_data(value: Any) -> Any:
    """As JSON has it: lists for tuples, and dictionaries for records."""
    if is_dataclass(value):
        return {item.name: plain_data(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, tuple | list) else value


def class_name(certificate: Record, label: int) -> str:
    """A class as the user's files name it."""
    names = (certificate.source.get("names") or certificate.source.get("layout", {})).get("classes")
    return printable(f"class {names[label] if names else label}")


def of_the_class(certificate: ClassifierRecord) -> str:
    """For after a noun: " of class cat", if the certificate is about one class alone."""
    label = certificate.of_class
    return "" if label is None else f" of {class_name(certificate, label)}"


def what_runs(c: Any) -> str:
    """The assumption about arithmetic, of a record that has a model."""
    if getattr(c, "verifier", "crown") is None:
        return (
            "The model was only run, not verified, so the claim is about it as it was run here, in "
            f"{c.precision or 'its own precision'}."
        )
    if c.arithmetic == "real":
        return (
            "The claim is about the network in real arithmetic. A floating-point run can differ "
            "where an output is within its rounding error of a limit, or of another."
        )
    return (
        f"The model runs in {c.arithmetic} or better, with its sums in any order, and with or "
        "without fused multiply-adds and folded batch normalisation. Its elementary functions are "
        "within about 32 roundings. TF32, half precision, quantisation and convolution by "
        "Winograd's or Fourier's transform, which GPUs often use by default, are not covered."
    )


def check_seed(seed: Any) -> int:
    """The seed to use and record. None asks for a fresh one."""
    if seed is None:
        return _random.fresh_seed()
    number = as_numbers("seed", seed)
    require(0 <= number < float("inf") and number % 1 == 0, "seed must be 0 or more", it=number)
    return int(seed)


def check_delta(delta: Any) -> float:
    CONFIDENCE.check("delta", delta := float(as_numbers("delta", delta)))
    return delta


class RejectionError(Exception):
    """The data contradicts an assumption, so there is no certificate. That is not bad input."""


class CertificateWarning(UserWarning):
    """A sign that a certificate is not what its maker meant. Its `warnings` hold the text too."""


def announce(sentences: Iterable[str]) -> tuple[str, ...]:
    """Warn of each, at the line of the user's that called pacjax, and return them for a record."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    level = next((i for i, name in enumerate(modules, 1) if not name.startswith("pacjax.")), 1)
    for sentence in (sentences := tuple(sentences)):
        warnings.warn(sentence, CertificateWarning, stacklevel=level)
    return sentences


def delta_warnings(delta: float) -> tuple[str, ...]:
    if delta <= 0.5:
        return ()
    return (
        f"With delta = {delta:.15g}, the claim may be false more often than true. For a confidence "
        f"of {delta:.15g}, delta is {1 - delta:.6g}.",
    )
