"""The settings that commands run under, and what becomes of their errors."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from cyclopts import CycloptsError, UnusedCliTokensError

from pacjax._extras import MissingExtraError
from pacjax._interrupts import Command
from pacjax._jaxprs import UntraceableError
from pacjax._precision import double_precision
from pacjax.certificates import CertificateWarning
from pacjax.cli._app import app
from pacjax.cli._output import BAD_INPUT, DONE, console

_DAMAGED = "Error reading persistent compilation cache entry for"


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


@contextmanager
def _handling_warnings() -> Iterator[None]:
    """A certificate's warnings are printed with it. One about a damaged cache is acted on.

    JAX compiles such a program again, but stores the result only if no file is in its way.
    """
    show = warnings.showwarning

    def show_or_repair(message: Warning | str, *where: Any, **more: Any) -> None:
        if not (damaged := re.match(rf"{_DAMAGED} '([\w.-]+)'", str(message))):
            return show(message, *where, **more)
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damaged[1]}-*"):
            with suppress(OSError):
                entry.unlink()

    with warnings.catch_warnings(action="ignore", category=CertificateWarning):
        warnings.filterwarnings("always", _DAMAGED)
        warnings.showwarning = show_or_repair
        yield


def compile_quickly(command: str) -> None:
    """JAX 0.10 has an older code generator too, which takes half as long. Later ones have not.

    It is for commands that mostly wait for the compiler, and must come before any computation.
    """
    if jax.__version_info__[:2] == (0, 10) and command in ("certify", "demo", "robust"):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ.setdefault("XLA_FLAGS", flags)


def run(arguments: Sequence[str], interrupts: Command) -> int:
    commands = app(arguments)
    jax.config.update("jax_enable_x64", True)
    _cache_compilations()
    try:
        with double_precision(), _handling_warnings():
            interrupts.started = True
            return commands(arguments) or DONE
    except (CycloptsError, ValueError, OSError, MissingExtraError, UntraceableError) as error:
        if interrupts.pressed:
            raise  # whatever it says, its cause is Ctrl-C
        message = " ".join(str(error).split())
        if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
            message = f"{error.unused_tokens[0]} needs a flag before it; --help lists them"
        console(stderr=True).print(f"pacjax: {message}", soft_wrap=True)
        return BAD_INPUT
