"""Double precision for work that is never traced, whatever the caller's own setting."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64, on the CPU if the default device has none. Not for use under `jit`."""
    capable = jax.default_backend() in ("cpu", "gpu")
    with jax.enable_x64(True), nullcontext() if capable else jax.default_device("cpu"):
        yield
