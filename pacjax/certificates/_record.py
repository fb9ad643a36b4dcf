"""What the records of all kinds of certificate share."""

import platform
from dataclasses import dataclass, fields, is_dataclass
from importlib.metadata import version
from typing import Any

import jax

from pacjax._version import __version__

FORMAT_VERSION = 1


def software() -> dict[str, str]:
    own = {"pacjax": __version__, "python": platform.python_version()}
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy")}
    return own | packages | {"backend": jax.default_backend()}


@dataclass(frozen=True)
class Comparison:
    """Another bound on the same test sample, at the same delta.

    It is shown, never chosen from: the least of several bounds fails more often than each.
    """

    name: str
    risk_upper: float
    sound: bool
    note: str


def plain_data(value: Any) -> Any:
    """As JSON has it: lists for tuples, and dictionaries for records."""
    if is_dataclass(value):
        return {item.name: plain_data(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, tuple | list) else value


def threshold_of(certificate: Any) -> float | None:
    """Above which the model's one output meant class 1, if the command line was told so."""
    return (certificate.source.get("choices") or {}).get("threshold")
