"""A time limit that holds even while XLA compiles, which nothing can interrupt.

Each slow call runs in another thread, and the caller stops waiting when the time is up. The call
itself goes on to its end, so it must change nothing that the caller still reads.
"""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

T = TypeVar("T")

# How often a waiting caller looks for Ctrl-C, in seconds.
_POLL = 0.1
_THREADS = ThreadPoolExecutor(64, "pacjax")
# When a command's own process began, by `time.monotonic`. `cli.main` sets it.
COMMAND_BEGAN: ContextVar[float] = ContextVar("began")
# In a call that a deadline runs, its `seconds`.
LIMIT: ContextVar[float] = ContextVar("limit", default=math.inf)
_STARTED: set[Future] = set()


class OutOfTimeError(Exception):
    """The caller stopped waiting for a call, or did not start it."""


@dataclass(frozen=True)
class Deadline:
    """`seconds` after `start`, or as soon as `stop` says so. It may be infinite."""

    seconds: float = math.inf
    stop: Callable[[], bool] = bool
    start: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    @property
    def passed(self) -> bool:
        return self.left <= 0 or self.stop()

    def at(self, seconds: float) -> "Deadline":
        """Another, counted from the same start."""
        return replace(self, seconds=seconds)

    def in_background(self, work: Callable[..., T], *arguments: Any) -> "Future[T]":
        """Start work(*arguments) in another thread, in the caller's precision and on its device."""
        import jax  # not above, since the command imports this module before it is ready for JAX

        # JAX keeps these settings for each thread.
        x64, device = (jax.config.values[key] for key in ("jax_enable_x64", "jax_default_device"))

        def job() -> T:
            LIMIT.set(self.seconds)
            with jax.enable_x64(x64), jax.default_device(device):
                return jax.block_until_ready(work(*arguments))

        future = _THREADS.submit(job)
        _STARTED.add(future)
        future.add_done_callback(_STARTED.discard)
        return future

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """work(*arguments), if it ends in time."""
        if self.passed:
            raise OutOfTimeError
        if self.seconds == math.inf:
            return work(*arguments)
        future = self.in_background(work, *arguments)
        while not wait([future], min(self.left, _POLL)).done:
            if self.passed:
                raise OutOfTimeError
        return future.result()

    def each(self, items: Iterator[T]) -> Iterator[T]:
        """The items, each of which is made by `run`. None may be None."""
        while (item := self.run(next, items, None)) is not None:
            yield item


NEVER = Deadline()


def work_is_abandoned() -> bool:
    """Whether a call is still running. Python would wait for it before it exits."""
    return not all(future.done() for future in _STARTED.copy())
