"""The user's own functions, named on the command line. What they print goes to standard error."""

import contextlib
import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _run(failure: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return function(*arguments)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise ValueError(f"{failure}: {type(error).__name__}: {error}") from None


def file_of(text: str | None) -> Path | None:
    """That of FILE.py:FUNCTION. A module has none."""
    source = (text or "").rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def load_function(text: str) -> Callable[..., Any]:
    """The function that FILE.py:FUNCTION or MODULE:FUNCTION names."""
    source, _, name = text.rpartition(":")
    if not source:
        raise ValueError(f"{text} names no function; give it as FILE.py:FUNCTION")
    if source.endswith(".py"):
        names = _run(f"cannot load {source}", runpy.run_path, source)
    else:
        names = vars(_run(f"cannot load {source}", importlib.import_module, source))
    if not callable(names.get(name)):
        raise ValueError(f"{source} has no function {name!r}; give it as FILE.py:FUNCTION")
    return names[name]


def load_code(role: str, text: str) -> Callable[..., Any]:
    """A codec or a noise, which takes an input and then a level."""
    function = load_function(text)

    def run(x: Any, level: float, *more: Any) -> Any:
        return _run(f"the {role} {text} failed at {level}", function, x, level, *more)

    run.__name__ = text.rpartition(":")[2]
    return run
