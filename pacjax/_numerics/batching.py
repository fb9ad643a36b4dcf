"""Large batches in pieces of one size, which fit the cache and share one compiled kernel."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._precision import platform

# XLA does not vectorise a loop that its threads cannot share evenly.
_ALIGNMENT = 64


def pieces_of(total: int, size: int) -> np.ndarray:
    """The indices up to `total`, in rows of this size. The last index fills the last row."""
    return np.arange(total + -total % size).clip(max=total - 1).reshape(-1, size)


def in_chunks(kernel: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Lift `kernel`, elementwise over equal vectors, to equal arrays of any shape.

    Axes added by `vmap` join the batch, so they are chunked too. The result has no reverse-mode
    derivative: call it behind a `custom_jvp`, or on values whose gradient is stopped.
    """

    @jax.custom_batching.custom_vmap
    def run_in_chunks(*arrays: Array) -> Any:
        shape, total = arrays[0].shape, arrays[0].size
        flat = [array.ravel() for array in arrays]
        # An accelerator has no cache to fit, only its memory.
        most = size if platform() == "cpu" else 256 * size
        if total <= _ALIGNMENT:
            return jax.tree.map(lambda out: out.reshape(shape), kernel(*flat))
        pieces = -(-total // most)
        # Equal pieces keep to one compiled kernel. The padding repeats a valid entry.
        width = -(-total // (pieces * _ALIGNMENT)) * _ALIGNMENT
        rows = [jnp.pad(x, (0, pieces * width - total), "edge").reshape(-1, width) for x in flat]
        results = lax.map(lambda row: kernel(*row), rows)
        return jax.tree.map(lambda out: out.ravel()[:total].reshape(shape), results)

    @run_in_chunks.def_vmap
    def join_batch(length: int, is_batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        results = run_in_chunks(
            *(
                array if has_axis else jnp.broadcast_to(array, (length, *array.shape))
                for array, has_axis in zip(arrays, is_batched, strict=True)
            )
        )
        return results, jax.tree.map(lambda _: True, results)

    return run_in_chunks
