"""The library's formulas, by their names on the command line."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from pacjax import bounds, planning, published

Functions = Mapping[str, Callable[..., Any]]


def _of(module: ModuleType, prefix: str = "") -> dict[str, Callable[..., Any]]:
    # The betting bounds need every loss, which neither a flag nor an axis can carry.
    names = (name for name in module.__all__ if not name.endswith("betting"))
    return {f"{prefix}{name}".replace("_", "-"): getattr(module, name) for name in names}


SOUND, PLANS, PUBLISHED = _of(bounds), _of(planning), _of(published, "published-")


def named(name: str, functions: Functions, other: str = "") -> Callable[..., Any]:
    if name.replace("_", "-") not in functions:
        raise ValueError(f"there is no bound {name!r}; give {other}one of {', '.join(functions)}")
    return functions[name.replace("_", "-")]
