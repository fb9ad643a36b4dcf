"""Double precision for work that is never traced, whatever the caller's own setting."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax

# True while a model is traced for a certificate, which can always turn to float64. It is part of
# the key of `jit`'s cache, so a float32 trace that was made for another purpose is not reused.
certifying = jax.make_user_context(default_value=False)
# True while a model is traced to be verified as it runs. One from a file then takes the file's own
# steps, in place of any that are equal to them only in real arithmetic.
as_deployed = jax.make_user_context(default_value=False)


class NarrowingError(ValueError):
    """A float64 model was asked to compute in float32."""


@contextmanager
def precision(*, x64: bool) -> Iterator[None]:
    """Turn float64 on or off. With it, compute on the CPU if the default device has none."""
    capable = not x64 or jax.default_backend() in ("cpu", "gpu")
    with jax.enable_x64(x64), nullcontext() if capable else jax.default_device("cpu"):
        yield


# Compute in float64, on a device that has it. Not for use under `jit`.
double_precision = functools.partial(precision, x64=True)


def has_x64() -> bool:
    return jax.dtypes.canonicalize_dtype(float).itemsize == 8


def platform() -> str:
    """Where arrays are computed now. `jax.default_backend` takes no account of a chosen device."""
    chosen = jax.default_device.value
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def multiplies_vectors_slowly() -> bool:
    """After JAX 0.10, a CPU's full-precision product of a matrix and a vector is a scalar loop.

    An elementwise product and a sum then take a tenth of the time.
    """
    return platform() == "cpu" and jax.__version_info__[:2] > (0, 10)
