"""The `pacjax` command. Nothing slow is imported until Ctrl-C has been taken care of."""

import gc
import os
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext

from pacjax._deadline import COMMAND_BEGAN, work_is_abandoned
from pacjax._interrupts import Command

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    interrupts = Command()
    # With arguments, the caller is another program, and the process is not ours to end.
    with interrupts if arguments is None else nullcontext():
        words = sys.argv[1:] if arguments is None else list(arguments)
        if words in ([], ["--help"], ["-h"], ["--version"]):
            from pacjax.cli._app import app

            return app()(words) or 0
        if arguments is None:
            COMMAND_BEGAN.set(time.monotonic())
            # Arrow's own allocator reserves a gigabyte, which counts against a limit on memory.
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
            # Importing and tracing make many lasting objects, which would be scanned over and over.
            gc.set_threshold(200_000, 50, 100)
        from pacjax.cli._running import compile_quickly, run

        if arguments is None:
            compile_quickly(words[0])
        status = run(words, interrupts)
    if arguments is None and work_is_abandoned():
        # Python would wait for the compiler, long after the time limit.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    if arguments is None:
        gc.freeze()  # or Python would take a quarter of a second to scan its objects as it ends
    return status
