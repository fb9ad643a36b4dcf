"""Independent tasks on any `concurrent.futures.Executor`, which does all the scheduling."""

import contextlib
import functools
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any

from pacjax._extras import optional
from pacjax._precision import has_x64, precision

# So many tasks may be under way or waiting to be taken, which bounds the memory of their results.
_AHEAD = 256


@dataclass(frozen=True)
class _Job:
    """Each worker calls `prepare` once, for the function that it then runs on every task."""

    name: str
    x64: bool
    prepare: Callable[[], Callable[[Any], Any]] = field(compare=False)

    def __call__(self, task: Any) -> Any:
        with precision(x64=self.x64):
            return _prepared(self)(task)


@functools.lru_cache(maxsize=2)
def _prepared(job: _Job) -> Callable[[Any], Any]:
    return job.prepare()


def check_executor(executor: Any) -> None:
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}; of "
            "a Dask client, give client.get_executor()"
        )


def in_order(
    executor: Executor, prepare: Callable[[], Callable[[Any], Any]], tasks: Iterable[Any]
) -> Iterator[Any]:
    """prepare()(task) for each task, in the caller's precision."""
    job, pending = _Job(uuid.uuid4().hex, has_x64(), prepare), deque[tuple[Any, Future]]()

    def first() -> Any:
        task, future = pending.popleft()
        # Dask fails a finished task whose worker dies as it is fetched. A true fault comes again.
        return (executor.submit(job, task) if future.exception() else future).result()

    try:
        for task in tasks:
            pending.append((task, executor.submit(job, task)))
            if len(pending) >= _AHEAD:
                yield first()
        while pending:
            yield first()
    finally:
        for _, future in pending:
            future.cancel()


@contextlib.contextmanager
def on_dask(address: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask scheduler at this address, if there is one."""
    if address is None:
        yield None
        return
    with optional("distributed").Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)
