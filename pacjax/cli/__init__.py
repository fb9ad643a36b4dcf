"""The `pacjax` command."""

import os
from collections.abc import Sequence
from pathlib import Path

import jax
from cyclopts import App, CycloptsError, UnusedCliTokensError

from pacjax import __version__
from pacjax._extras import MissingExtraError
from pacjax.cli._audit import audit
from pacjax.cli._bound import bound
from pacjax.cli._certify import certify
from pacjax.cli._check import check
from pacjax.cli._demo import demo
from pacjax.cli._noise import noise
from pacjax.cli._output import BAD_INPUT, DONE, console
from pacjax.cli._plan import plan_commands
from pacjax.cli._quantify import quantify
from pacjax.cli._sweep import sweep
from pacjax.cli._tables import tables

__all__ = ["main"]


def _cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set up JAX's cache, or cannot."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pacjax"
        # The cache holds code that will be run, so it is private.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Most kernels compile in under the second that JAX asks for by default.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _app() -> App:
    app = App(
        name="pacjax",
        help="How often a neural network can be wrong, and how sure that is.",
        version=__version__,
        result_action="return_value",
        exit_on_error=False,
        print_error=False,
    )
    for command in (
        demo,
        certify,
        quantify,
        noise,
        check,
        bound,
        plan_commands(),
        tables,
        audit,
        sweep,
    ):
        app.command(command)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    jax.config.update("jax_enable_x64", True)
    _cache_compilations()
    try:
        return _app()(arguments) or DONE
    except (CycloptsError, ValueError, OSError, MissingExtraError) as error:
        message = " ".join(str(error).split())
        if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
            message = f"{error.unused_tokens[0]} needs a flag before it; --help lists them"
        console(stderr=True).print(f"pacjax: {message}", soft_wrap=True)
        return BAD_INPUT
